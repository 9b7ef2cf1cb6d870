"""The interface through which the application configures, builds and checks a built-in channel.

Each channel's folder exports one `DESCRIPTOR` from its `descriptor.py`, and `lastword.registry`
lists the folders. Reading the settings imports every descriptor, so a descriptor imports its
channel's client library only inside its methods.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, ClassVar, Generic, NamedTuple, TypeVar

from ..runtime.config import Section
from ..runtime.types.channel import Channel, Part
from ..runtime.types.messages import Address
from ..runtime.utils.errors import LastwordError
from ..runtime.utils.home import Home

if TYPE_CHECKING:
    from ..config.wizard import Wizard
    from ..diagnostics import ChannelDiagnosis
    from ..runtime.access.roles import AccessControl

Options = TypeVar("Options", bound=Section)


class GeneratedFile(NamedTuple):
    """A file in which a channel sent text that it could not show in a message."""

    name: str
    caption: str
    content: str


class ChannelDescriptor(ABC, Generic[Options]):
    """Describes a channel that comes with Lastword.

    `/reload` applies changes to the options named `allow_*`, if the channel has a method
    `update_allowlists(options)`.
    """

    name: ClassVar[str]  # of the folder, the channel and its section of the settings
    options_type: type[Options]
    # Conventional environment variables that set an option: the option's name, by variable.
    variables: ClassVar[Mapping[str, str]] = {}
    library_loggers: ClassVar[Sequence[str]] = ()  # whose records may hold a secret
    init_flags: ClassVar[Sequence[str]] = ()  # the flags of `lastword init` that only it takes

    @property
    def title(self) -> str:
        """Return the channel's name as it appears in a sentence."""
        return self.name.capitalize()

    @property
    def allowlist_settings(self) -> str:
        """Return the settings that allow a chat, to complete the advice "Add it to ..."."""
        return f"{self.name}.allow_users"

    def validate(self, options: Options, *, has_http: bool) -> None:
        """Raise `LastwordError` if the options need something that the other settings lack."""

    @abstractmethod
    def build(self, options: Options, home: Home) -> Channel:
        """Return the channel for a running bot, without connecting. Raises `LastwordError`."""

    @abstractmethod
    def allowlist(self, options: Options) -> Channel:
        """Return a channel that only knows the allowed people and groups, and its address form.

        Commands that run outside the bot use it, so it needs no token, extra or network.
        """

    def resolve_target(
        self, options: Options, home: Home, access: "AccessControl", address: Address
    ) -> Address | None:
        """Return the canonical form of an event's target, or None if that chat is not allowed.

        This too runs outside the bot. Raises `ValueError` for a malformed address. By default,
        a chat is allowed if it is an allowed group, or has the id of an allowed person.
        """
        chat = Address(self.name, address.chat)
        return address if access.role(str(chat)) or chat in access.groups() else None

    def as_shown(self, text: str, parts: Sequence[Part]) -> tuple[str, Sequence[GeneratedFile]]:
        """Return the Markdown that the chat showed for a stored send, and the files made from it.

        The inspection page uses this. By default, the chat showed the whole text.
        """
        return text, ()

    def part_as_shown(self, part: Part) -> tuple[str, str | None]:
        """Return the plain text of one stored part, and the name of its file if it has one.

        The inspection page uses this for a send of which only some parts arrived.
        """
        return part.get("text", ""), part.get("name")

    async def diagnose(self, options: Options, diagnosis: "ChannelDiagnosis") -> None:
        """Add the channel's checks to `lastword doctor`, without disturbing a running bot."""

    def set_up(self, wizard: "Wizard[Options]") -> None:
        """Run the channel's steps of `lastword init`."""
        raise LastwordError(f"{self.title} has no set-up steps. Add [{self.name}] to config.toml.")
