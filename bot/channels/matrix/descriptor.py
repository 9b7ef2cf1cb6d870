"""Tells the application how to configure, build, check and set up the Matrix channel."""

from collections.abc import Sequence
from importlib.util import find_spec
from typing import TYPE_CHECKING

from ...runtime.types.channel import Channel, Part
from ...runtime.types.messages import Address
from ...runtime.utils.errors import MissingExtra
from ...runtime.utils.home import Home
from ..allowlist import AllowlistChannel
from ..descriptor import ChannelDescriptor, GeneratedFile
from .addresses import ADDRESS_FORM, NAME, MatrixRooms
from .config import MatrixOptions

if TYPE_CHECKING:
    from ...config.wizard import Wizard
    from ...diagnostics import ChannelDiagnosis
    from ...runtime.access.roles import AccessControl


class MatrixDescriptor(ChannelDescriptor[MatrixOptions]):
    name = NAME
    options_type = MatrixOptions
    init_flags = ("homeserver", "user")

    @property
    def allowlist_settings(self) -> str:
        return "matrix.allow_users or allow_rooms"

    def build(self, options: MatrixOptions, home: Home) -> Channel:
        require_extra()
        from .channel import MatrixChannel

        return MatrixChannel(options, home.channel(NAME))

    def as_shown(self, text: str, parts: Sequence[Part]) -> tuple[str, Sequence[GeneratedFile]]:
        from .formatting import as_shown

        return as_shown(text, parts)

    def part_as_shown(self, part: Part) -> tuple[str, str | None]:
        return part.get("content", {}).get("body", ""), part.get("name")

    def allowlist(self, options: MatrixOptions) -> Channel:
        return AllowlistChannel(NAME, ADDRESS_FORM, options.allow_users, options.allow_rooms)

    def resolve_target(
        self, options: MatrixOptions, home: Home, access: "AccessControl", address: Address
    ) -> Address | None:
        from ...runtime.store.memos import stored_memos

        return MatrixRooms(options, stored_memos(home.database, f"{NAME}:"), access).resolve(
            address
        )

    async def diagnose(self, options: MatrixOptions, diagnosis: "ChannelDiagnosis") -> None:
        with diagnosis.report.check(NAME):
            require_extra()
            from .diagnostics import diagnose

            await diagnose(options, diagnosis)

    def set_up(self, wizard: "Wizard[MatrixOptions]") -> None:
        require_extra()
        from .setup import set_up

        set_up(wizard)


def require_extra() -> None:
    """Raise `MissingExtra` unless the libraries for Matrix's encryption are installed."""
    if not (find_spec("nio") and find_spec("vodozemac")):
        raise MissingExtra("Matrix", "matrix")


DESCRIPTOR = MatrixDescriptor()
