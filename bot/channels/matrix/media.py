"""Downloads and uploads Matrix files, which are encrypted if their room is."""

import asyncio
import mimetypes

from nio.crypto import decrypt_attachment, encrypt_attachment
from nio.exceptions import EncryptionError

from ...runtime.types.channel import Unfetchable
from ...runtime.types.messages import Attachment, Media
from .client import Json, RequestRejected
from .session import MatrixSession

_FILES = ("m.image", "m.audio", "m.video", "m.file")
_PICTURES = ("image/png", "image/jpeg", "image/webp", "image/gif")
_BYTES = "application/octet-stream"


def attachments(room: str, event: Json) -> tuple[Attachment, ...]:
    """Return the file in an event, if any.

    The attachment refers to the event, so that the file's key is not stored in the database.
    """
    content = event["content"]
    if content.get("msgtype") not in _FILES and event["type"] != "m.sticker":
        return ()
    info = content["info"] if isinstance(content.get("info"), dict) else {}
    media = Media.FILE
    if "org.matrix.msc3245.voice" in content:
        media = Media.VOICE
    elif content.get("msgtype", "m.image") == "m.image":
        media = Media.IMAGE if info.get("mimetype", "image/png") in _PICTURES else Media.FILE
    name, size = content.get("filename") or content.get("body") or "file", info.get("size")
    size = size if isinstance(size, int) else None
    # Transcription services rely on the extension.
    if media is Media.VOICE and "." not in str(name):
        name = f"{name}.ogg"
    return (Attachment(media, f"{room} {event['event_id']}", str(name), size),)


async def download(session: MatrixSession, attachment: Attachment) -> bytes:
    """Return an attachment's decrypted content. Raises `Unfetchable` or `HomeserverUnreachable`."""
    if not (event := await session.event(*attachment.ref.split())):
        raise Unfetchable("its message is gone")
    try:
        if not (file := event["content"].get("file")):
            return await session.client.download(event["content"]["url"])
        ciphertext = await session.client.download(file["url"])
        secrets = file["key"]["k"], file["hashes"]["sha256"], file["iv"]
        return bytes(await asyncio.to_thread(decrypt_attachment, ciphertext, *secrets))
    except RequestRejected as error:
        raise Unfetchable(f"the server does not give it: {error.reason}") from None
    except (EncryptionError, KeyError, TypeError, ValueError, AttributeError):
        raise Unfetchable("it was deleted, or is damaged") from None


async def upload(session: MatrixSession, room: str, name: str, data: bytes) -> Json:
    """Upload a file, and return the content of a message that shows it."""
    mime_type = mimetypes.guess_type(name)[0] or _BYTES
    playable = {"audio": "m.audio", "video": "m.video"}.get(mime_type.partition("/")[0], "m.file")
    content = {
        "msgtype": "m.image" if mime_type in _PICTURES else playable,
        "body": name,
        "filename": name,
        "info": {"mimetype": mime_type, "size": len(data)},
    }
    if not (await session.room(room)).encrypted:
        return content | {"url": await session.client.upload(data, mime_type)}
    ciphertext, key = await asyncio.to_thread(encrypt_attachment, data)
    return content | {"file": key | {"url": await session.client.upload(ciphertext, _BYTES)}}
