"""Reads the images among a turn's files, so that the inspection page can show them."""

import re
from contextlib import suppress
from pathlib import Path

from ..runtime.store.tables import DeliveryRow, InboxRow
from ..runtime.workspace.attachment_files import workspace_of
from ..runtime.workspace.safe_paths import open_regular_file

MAX_BYTES = 20_000_000
# An image is recognized by its content, and only in formats that cannot hold a script.
_IMAGE_SIGNATURES = re.compile(
    rb"(?P<png>\x89PNG\r\n)|(?P<jpeg>\xff\xd8\xff)|(?P<gif>GIF8[79]a)|(?P<webp>RIFF....WEBP)", re.S
)


def is_photo(row: InboxRow | DeliveryRow, number: int) -> bool:
    return bool(_IMAGE_SIGNATURES.match(_read(row, number, 16)))


def photo(row: InboxRow | DeliveryRow, number: int) -> tuple[str, bytes] | None:
    """Return the content type and bytes of a message's file, if it exists and is an image."""
    content = _read(row, number, MAX_BYTES)
    return (
        (f"image/{kind.lastgroup}", content) if (kind := _IMAGE_SIGNATURES.match(content)) else None
    )


def _read(row: InboxRow | DeliveryRow, number: int, size: int) -> bytes:
    """Read up to `size` bytes of a message's file, or nothing if it is missing or too large.

    The agent can write where attachments are stored, so no link inside the workspace is followed.
    """
    with suppress(OSError, ValueError, LookupError, TypeError):
        if isinstance(row, InboxRow):
            path = Path(row.details["attachments"][number]["path"])
            if not (root := workspace_of(path)):
                return b""
        else:
            path = Path(row.details["files"][number])
            root = path.parent
        with open_regular_file(root, path.relative_to(root)) as file:
            return file.read(size) if path.stat().st_size <= MAX_BYTES else b""
    return b""
