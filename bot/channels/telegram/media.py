"""Downloads, from Telegram or from a Bot API server that runs with `--local` on this machine."""

import logging
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

from telegram.error import BadRequest, TelegramError

from ...runtime.types.channel import Unfetchable
from ...runtime.types.messages import Attachment
from . import errors
from .client import TelegramClient
from .errors import InternalError, ResponseLost, ServerError

log = logging.getLogger(__name__)

_DOWNLOAD_BYTES = 20 * 1024 * 1024
_TOO_BIG = "it is over 20 MB, the most that Telegram lets a bot download"


async def download(client: TelegramClient, attachment: Attachment) -> bytes | Path:
    """A path is the server's word: whoever reads it must check that it may be read."""
    if (attachment.size or 0) > _DOWNLOAD_BYTES and not client.on_loopback:
        raise Unfetchable(_TOO_BIG)
    try:
        with suppress(ResponseLost, ServerError):  # worth a second try
            return await _download_once(client, attachment.ref)
        return await _download_once(client, attachment.ref)
    except TelegramError as error:
        if isinstance(error, BadRequest) and errors.says(error, "too big"):
            raise Unfetchable(_TOO_BIG) from None
        raise Unfetchable(f"the download failed: {errors.describe(error)}") from None
    except Unfetchable:
        raise
    except Exception as error:
        log.exception("A download from Telegram raised.")
        raise Unfetchable(str(InternalError(error))) from None


async def _download_once(client: TelegramClient, ref: str) -> bytes | Path:
    # A server of one's own answers only once it has the whole file.
    deadline_s = client.transfer_s if client.on_loopback else None
    if not (place := (await client.call("getFile", deadline_s, file_id=ref)).get("file_path")):
        raise Unfetchable("the download failed: Telegram does not offer the file")
    if client.on_loopback and Path(place).is_absolute():
        return Path(place)
    # A server elsewhere has no say over this machine's disk, so its paths stay URLs.
    return await client.request.retrieve(f"{client.base_file_url}/{quote(place)}")
