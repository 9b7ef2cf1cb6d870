"""`lastword notify`: stores an event from a shell, for the bot to handle now or at its start."""

import io
import os
import sys
from typing import TYPE_CHECKING, Annotated, TextIO

import typer

from .. import registry
from ..runtime.utils.errors import LastwordError

if TYPE_CHECKING:
    from ..config.settings import Settings
    from ..runtime.types.messages import Address
    from ..runtime.utils.home import Home

commands = typer.Typer()


@commands.command()
def notify(
    text: Annotated[
        str | None,
        typer.Argument(help="What happened. With none, or -, standard input is read."),
    ] = None,
    source: Annotated[str, typer.Option(help="Where it comes from, such as ci.")] = "shell",
    target: Annotated[
        str | None,
        typer.Option(
            help="Such as telegram:CHAT/TOPIC or matrix:@USER:SERVER. Default: the first owner."
        ),
    ] = None,
    event_id: Annotated[
        str | None, typer.Option("--id", help="A second event with this source and id is ignored.")
    ] = None,
) -> None:
    """Tell the agent of an event, as in: make test 2>&1 | lastword notify --source ci"""
    import time

    from ..bootstrap.sandbox import Sandbox
    from ..config.settings import load
    from ..runtime.events import event
    from ..runtime.store import inbox
    from ..runtime.utils.home import Home

    home = Home.from_environment()
    # Check the arguments before reading input, since a piped command may run for an hour.
    settings = load(home.config)
    address = _resolve_target(target, settings, home)
    name = event.source_name(source, registry.reserved_source_names(settings.channel_sections()))
    Sandbox(settings, home, os.environ)  # This registers the secrets that a log may quote.
    inbound = event.posted(name, address, _read_content(text), event_id or None)
    home.create()
    inbox.put_from_outside(home.database, inbound, time.time())
    if not home.wake_bot():
        print("Stored. The bot is not running, and will take it when it starts.", file=sys.stderr)


def _resolve_target(target: str | None, settings: "Settings", home: "Home") -> "Address":
    """Return the allowed chat that `--target` names, or by default the first owner's."""
    from .. import access
    from ..runtime.types.messages import Address

    descriptors, sections = registry.channel_descriptors(), settings.channel_sections()
    default = registry.DEFAULT_CHANNEL
    try:
        form = descriptors[default].allowlist(sections[default]).address_form
        address = (
            access.default_target(settings, home) if target is None else Address.parse(target, form)
        )
        if address is None:
            raise LastwordError(
                f"There is nobody to tell: {default}.allow_users is empty. "
                "Run `lastword init`, or give --target."
            )
        access_control = access.load_access_control(settings, home)
        if access_control.chat(address) is False:
            raise LastwordError(f"{address} was removed with /people. Give another --target.")
        if address.channel not in sections:
            known = " and ".join(descriptor.title for descriptor in descriptors.values())
            raise LastwordError(
                f"--target {address} is not allowed. This command knows {known}. "
                "For another channel, use POST /events."
            )
        descriptor, options = descriptors[address.channel], sections[address.channel]
        if resolved := descriptor.resolve_target(options, home, access_control, address):
            return resolved
    except ValueError as error:
        raise LastwordError(f"--target: {error}.") from None
    raise LastwordError(
        f"--target {address} is not allowed. Add it to {descriptor.allowlist_settings}."
    )


def _read_content(text: str | None) -> str:
    """Return the event's text from the argument, or else from standard input.

    With an argument, standard input is left alone, because the calling script may be reading it.
    """
    if sys.stdin and not sys.stdin.isatty() and text in (None, "-"):
        text = _read_tail(io.TextIOWrapper(sys.stdin.buffer, "utf-8", errors="replace"))
    if not (text and text.strip()):
        raise LastwordError("There is nothing to tell. Give the text, or pipe some output in.")
    return text


def _read_tail(output: TextIO) -> str:
    """Read piped output in constant memory and keep its end, which is where a log's result is."""
    from ..runtime.utils.limits import EVENT_CHARS
    from ..runtime.utils.secrets import scrub

    dropped, end = 0, ""
    while chunk := output.read(1 << 20):
        end += chunk
        dropped += max(0, len(end) - 2 * EVENT_CHARS)
        end = end[-2 * EVENT_CHARS :]
    end = scrub(end)  # Mask first, because the cut could leave half of a secret.
    if not dropped and len(end) <= EVENT_CHARS:
        return end
    kept = end[-(EVENT_CHARS - 100) :]
    return f"[cut: the first {dropped + len(end) - len(kept):,} characters]\n{kept}"
