"""Speech to text, through an OpenAI-compatible endpoint."""

from urllib.parse import urlsplit

import aiohttp

from runtime.protocols.options import VoiceOptions
from runtime.support import http_client, proxy
from runtime.support.errors import LastwordError

TIMEOUT_S = 120
ROUTE = "/audio/transcriptions"


class NotTranscribed(Exception):
    """The model reads the reason."""


def model(options: VoiceOptions) -> str:
    """OpenAI ends whisper-1 on 2027-02-26. Other servers go on knowing that name."""
    host = urlsplit(options.url).hostname or ""
    openai = f".{host}".endswith(".api.openai.com")  # with its regions, such as eu.api.openai.com
    return options.model or ("gpt-transcribe" if openai else "whisper-1")


async def transcribe(options: VoiceOptions, name: str, audio: bytes) -> str:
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
            if not response.ok:
                raise NotTranscribed(f"the endpoint answered with status {response.status}.")
            return str((await response.json(content_type=None))["text"]).strip()
    except (http_client.ProxyFailed, LastwordError) as error:
        raise NotTranscribed(f"{str(error).rstrip('.')}.") from None
    except (aiohttp.ClientError, TimeoutError):
        raise NotTranscribed("the endpoint could not be reached.") from None
    except (ValueError, KeyError, TypeError):
        raise NotTranscribed("the endpoint's answer held no text.") from None
