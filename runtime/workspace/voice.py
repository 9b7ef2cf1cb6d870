"""Transcribes voice notes through an OpenAI-compatible endpoint."""

import json
import re
from contextlib import suppress
from urllib.parse import urlsplit

import aiohttp

from ..config import VoiceOptions
from ..utils import http_client, proxy
from ..utils.errors import LastwordError
from ..utils.secrets import MASK, scrub
from ..utils.text import shortened

TIMEOUT_S = 120
ROUTE = "/audio/transcriptions"
_ERROR_CHARS = 400


class NotTranscribed(Exception):
    """A voice note could not be transcribed. The message tells the model why."""


def model(options: VoiceOptions) -> str:
    """Return the configured transcription model, or the default for the endpoint.

    OpenAI retires whisper-1 on 2027-02-26, but other servers still go by that name.
    """
    host = urlsplit(options.url).hostname or ""
    # This includes regions, such as eu.api.openai.com.
    openai = f".{host}".endswith(".api.openai.com")
    return options.model or ("gpt-transcribe" if openai else "whisper-1")


async def transcribe(options: VoiceOptions, name: str, audio: bytes) -> str:
    """Return the text of an audio file. Raises `NotTranscribed`."""
    form = aiohttp.FormData({"model": model(options)})
    form.add_field("file", audio, filename=name)
    key = options.api_key
    try:
        async with (
            http_client.session(proxy.from_environment(options.url)) as http,
            http.post(
                options.url.rstrip("/").removesuffix(ROUTE) + ROUTE,
                data=form,
                headers={"Authorization": f"Bearer {key.get_secret_value()}"} if key else {},
                timeout=aiohttp.ClientTimeout(total=TIMEOUT_S),
            ) as response,
        ):
            body = (await response.read()).decode("utf-8-sig", "replace")
    except (http_client.ProxyFailed, LastwordError) as error:
        raise NotTranscribed(f"{str(error).rstrip('.')}.") from None
    except (aiohttp.ClientError, TimeoutError):
        raise NotTranscribed("the endpoint could not be reached.") from None
    except ValueError:  # The error's text might quote the key.
        raise NotTranscribed("voice.url or voice.api_key cannot be put in a request.") from None
    answer: object = body
    with suppress(ValueError):
        answer = json.loads(body)
    match answer:
        case {"text": str(text)} if response.ok:
            return text.strip()
    what = "the endpoint's answer held no text"
    if not response.ok:
        what = f"the endpoint answered with status {response.status}"
    why = _explanation(answer, response.request_info.headers.get("Authorization", ""))
    raise NotTranscribed(f"{what}: {why}" if why else f"{what}.")


def _explanation(answer: object, authorization: str) -> str:
    """Return the endpoint's error message on one short line, with the API key masked."""
    match answer:
        case {"error": {"message": str(text)}} | {"error": str(text)} | {"detail": str(text)}:
            pass
        case str(text):
            pass
        case _:
            text = json.dumps(answer, ensure_ascii=False)
    text = scrub(text)
    if credential := authorization.partition(" ")[2]:  # `scrub` ignores a short key.
        text = re.sub(rf"(?<!\w){re.escape(credential)}(?!\w)", MASK, text)
    return shortened("".join(char if char.isprintable() else " " for char in text), _ERROR_CHARS)
