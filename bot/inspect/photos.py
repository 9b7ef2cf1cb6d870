"""The pictures among a turn's files, for as long as they are on this machine."""

import re
from contextlib import suppress
from pathlib import Path

from ..runtime.store.tables import DeliveryRow, InboxRow
from ..runtime.workspace.attachment_files import workspace_of
from ..runtime.workspace.safe_paths import open_regular_file

MOST_BYTES = 20_000_000
# By content, and only kinds that can hold no script.
_KINDS = re.compile(
    rb"(?P<png>\x89PNG\r\n)|(?P<jpeg>\xff\xd8\xff)|(?P<gif>GIF8[79]a)|(?P<webp>RIFF....WEBP)", re.S
)


def is_photo(row: InboxRow | DeliveryRow, number: int) -> bool:
    return bool(_KINDS.match(_read(row, number, 16)))


def photo(row: InboxRow | DeliveryRow, number: int) -> tuple[str, bytes] | None:
    """With its content type."""
    content = _read(row, number, MOST_BYTES)
    return (f"image/{kind.lastgroup}", content) if (kind := _KINDS.match(content)) else None


def _read(row: InboxRow | DeliveryRow, number: int, size: int) -> bytes:
    """The agent can write where attachments are, so no link inside the workspace is followed."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        if isinstance(row, InboxRow):
            path = Path(row.details["attachments"][number]["path"])
            if not (root := workspace_of(path)):
                return b""
        else:
            path = Path(row.details["files"][number])
            root = path.parent
        with open_regular_file(root, path.relative_to(root)) as file:
            return file.read(size) if path.stat().st_size <= MOST_BYTES else b""
    return b""
