"""Reads an attached image, for an agent that takes images as data and not by their path."""

import base64
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ..workspace.safe_paths import open_without_links

_MAX_BYTES = 32 << 20
_KINDS = {b"\x89PNG": "png", b"\xff\xd8\xff": "jpeg", b"GIF8": "gif", b"RIFF": "webp"}


class Image(NamedTuple):
    media_type: str
    base64: str

    @property
    def url(self) -> str:
        return f"data:{self.media_type};base64,{self.base64}"


def read_image(path: str) -> Image | None:
    """Return the image at this path, or None if it is unreadable, too large or of no known kind.

    No link is followed, because a command may have put one there.
    """
    with suppress(OSError, ValueError), open_without_links(Path(path)) as file:
        data = file.read(_MAX_BYTES + 1)
        if len(data) > _MAX_BYTES:
            return None
        for kind in (kind for start, kind in _KINDS.items() if data.startswith(start)):
            return Image(f"image/{kind}", base64.b64encode(data).decode())
    return None
