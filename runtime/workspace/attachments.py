"""Downloads the files that people attach, saves them in the workspace, and transcribes speech."""

import asyncio
import codecs
import io
import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import IO

from ..channels import ChannelManager
from ..config import VoiceOptions
from ..prompting.templates import PromptTemplates
from ..types.channel import Unfetchable
from ..types.messages import Address, Attachment, Inbound, Media
from ..utils import limits
from ..utils.clock import Clock
from ..utils.fault_isolation import IsolatedError, run_isolated
from ..utils.secrets import scrub
from . import attachment_files
from .policy import Policy
from .safe_paths import open_regular_file
from .voice import NotTranscribed, transcribe

log = logging.getLogger(__name__)


class FileTooLarge(Exception):
    """A downloaded file is over its sender's size limit, so it was not saved."""


class Attachments:
    """Turns the attachments of an incoming message into files that the agent can read."""

    def __init__(
        self,
        channels: ChannelManager,
        policy: Policy,
        folder_for: Callable[[Path], Path],
        voice: VoiceOptions | None,
        templates: PromptTemplates,
        clock: Clock,
    ) -> None:
        self.voice = voice
        self._channels = channels
        self._policy = policy
        # Maps a worker's workspace to the local folder in which its attachments wait.
        self._folder_for = folder_for
        self._templates = templates
        self._clock = clock

    async def fetch(
        self, inbound: Inbound, workspace: Path, item: int, max_bytes: int | None = None
    ) -> tuple[Attachment, ...]:
        """Download a message's attachments.

        Each returned attachment has either its path or a description of the problem for the model.
        Raises `FileTooLarge` if one is over `max_bytes`.
        """
        fetched = []
        for number, attachment in enumerate(inbound.attachments):
            label = f"{item}-{number}" if number else str(item)  # Two can have the same name.
            fetched.append(
                await self._fetch(inbound.conversation, attachment, workspace, label, max_bytes)
            )
        return tuple(fetched)

    async def _fetch(
        self,
        conversation: Address,
        attachment: Attachment,
        workspace: Path,
        label: str,
        max_bytes: int | None,
    ) -> Attachment:
        channel = self._channels[conversation]

        async def download() -> bytes | Path:
            content = await channel.fetch(attachment)
            return content if isinstance(content, Path) else bytes(content)

        what = f"A download from {channel.name}"
        try:
            content = await run_isolated(
                what, download, channel.timeout_s, self._clock, expected=(Unfetchable,)
            )
            if max_bytes is not None and await asyncio.to_thread(self._size, content) > max_bytes:
                raise FileTooLarge
            path = await asyncio.to_thread(
                self._save, workspace, conversation, label, attachment.name, content
            )
        except Unfetchable as why:
            return self._problem(attachment, "not_fetched", why)
        except IsolatedError as error:
            return self._problem(attachment, "not_fetched", f"the channel {error}")
        except OSError as error:
            return self._problem(attachment, "not_fetched", f"saving it failed ({error.strerror})")
        attachment = replace(attachment, path=str(path))
        if self._policy.assistant and attachment.media not in (Media.VOICE, Media.IMAGE):
            return await asyncio.to_thread(self._with_text, attachment, path)
        if attachment.media is not Media.VOICE:
            return attachment
        try:
            if not self.voice:
                raise NotTranscribed(self._templates("notes.no_transcriber"))
            audio = await asyncio.to_thread(self._read, content)
            transcript = await transcribe(self.voice, path.name, audio)
        except (NotTranscribed, Unfetchable) as why:
            return self._problem(attachment, "not_transcribed", why)
        return replace(attachment, transcript=scrub(transcript))

    def _with_text(self, attachment: Attachment, path: Path) -> Attachment:
        """Add a small text file's content, for a model that cannot open files."""
        if (text := _read_text(path)) is not None:
            return replace(attachment, text=scrub(text))
        note = self._templates("notes.not_readable", limit=limits.TEXT_FILE_BYTES // 1000)
        return replace(attachment, problem=note)

    def _save(
        self, workspace: Path, conversation: Address, label: str, name: str, content: bytes | Path
    ) -> Path:
        with self._open(content) as source:
            relative = attachment_files.path_for(str(conversation), label, name, source)
            return attachment_files.save(self._folder_for(workspace), relative, source)

    def _size(self, content: bytes | Path) -> int:
        with self._open(content) as source:
            return source.seek(0, io.SEEK_END)

    def _read(self, content: bytes | Path) -> bytes:
        with self._open(content) as source:
            return source.read()

    def _open(self, content: bytes | Path) -> IO[bytes]:
        """Open downloaded content, which is bytes or the path of a local file.

        Such a path comes from the chat server, which must not be able to hand the agent a hidden
        file.
        """
        if isinstance(content, bytes):
            return io.BytesIO(content)
        try:
            path = content.resolve(strict=True)
            if self._policy.hides(path):
                raise Unfetchable("the server named a file that is hidden from the agent")
            # Files in /proc have size 0, and one holds the bot's environment.
            if not path.stat().st_size:
                raise Unfetchable("the server named a file that is empty")
            return open_regular_file(path.parent, Path(path.name))
        except (OSError, ValueError, RuntimeError) as error:
            reason = getattr(error, "strerror", None) or error
            raise Unfetchable(
                f"the server's file cannot be read on this machine ({reason})"
            ) from None

    def _problem(self, attachment: Attachment, note: str, reason: object) -> Attachment:
        """Log why an attachment could not be used, and return it with that reason for the model."""
        log.warning("An attachment was %s: %s", note.replace("_", " "), scrub(str(reason)))
        return replace(attachment, problem=scrub(self._templates(f"notes.{note}", reason=reason)))


def _read_text(path: Path) -> str | None:
    """Return the content of a small file in UTF-8, or in UTF-16 with its mark, or else None."""
    with suppress(OSError, UnicodeError):
        if path.stat().st_size <= limits.TEXT_FILE_BYTES:
            data = path.read_bytes()
            is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
            if "\0" not in (text := data.decode("utf-16" if is_wide else "utf-8-sig")):
                return text
    return None
