"""Downloads attachments from Telegram, or from a Bot API server that runs with `--local`."""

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
    """Return an attachment's content, or its path on a local server. Raises `Unfetchable`.

    The server chooses the path, so the caller must check that the file may be read.
    """
    if (attachment.size or 0) > _DOWNLOAD_BYTES and not client.on_loopback:
        raise Unfetchable(_TOO_BIG)
    try:
        with suppress(ResponseLost, ServerError):  # worth a second try
            return await _download_once(client, attachment.ref)
        return await _download_once(client, attachment.ref)
    except TelegramError as error:
        if isinstance(error, BadRequest) and errors.mentions(error, "too big"):
            raise Unfetchable(_TOO_BIG) from None
        raise Unfetchable(f"the download failed: {errors.describe(error)}") from None
    except Unfetchable:
        raise
    except Exception as error:
        log.exception("A download from Telegram raised.")
        raise Unfetchable(str(InternalError(error))) from None


async def _download_once(client: TelegramClient, ref: str) -> bytes | Path:
    # A local server responds only once it has fetched the whole file.
    deadline_s = client.transfer_s if client.on_loopback else None
    if not (file_path := (await client.call("getFile", deadline_s, file_id=ref)).get("file_path")):
        raise Unfetchable("the download failed: Telegram does not offer the file")
    if client.on_loopback and Path(file_path).is_absolute():
        return Path(file_path)
    # A remote server must not name files on this machine, so its paths are treated as URLs.
    return await client.request.retrieve(f"{client.base_file_url}/{quote(file_path)}")
