"""Transcription chooses the right model, and explains errors without leaking the key."""

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from lastword.runtime.config import VoiceOptions
from lastword.runtime.workspace import voice


@pytest.mark.parametrize(
    ("url", "chosen", "model"),
    [
        ("https://api.openai.com/v1", None, "gpt-transcribe"),
        ("https://EU.api.openai.com:443/v1/audio/transcriptions", None, "gpt-transcribe"),
        ("https://api.openai.com/v1", "whisper-1", "whisper-1"),
        ("https://api.openai.com.example.org/v1", None, "whisper-1"),
        ("http://localhost:8000/api.openai.com/v1", None, "whisper-1"),
    ],
)
def test_the_default_model_depends_on_the_address(url, chosen, model):
    assert voice.model(VoiceOptions(url=url, model=chosen)) == model


@pytest.mark.parametrize(
    ("key", "status", "body", "ending"),
    [
        (None, 400, '{"error": {"message": "Audio is too short."}}', "400: Audio is too short."),
        (None, 422, '{"detail": [{"loc": "model"}]}', '422: {"detail": [{"loc": "model"}]}'),
        (None, 502, "Bad\n\x1b[0mgateway", "502: Bad [0mgateway"),
        (None, 500, "", "status 500."),
        (None, 200, '{"text": null, "error": "No model."}', "held no text: No model."),
        ("made/up-voice-key", 401, '{"error": "Bad made\\/up-voice-key"}', "401: Bad [secret]"),
        ("made/up-voice-key", 401, "x" * 390 + " made/up-voice-key and more", "x [secret]…"),
        ("pin42", 401, "Bearer pin42 is wrong", "401: Bearer [secret] is wrong"),
    ],
    ids=lambda value: str(value)[:20],
)
async def test_an_error_quotes_the_endpoints_message_without_secrets(key, status, body, ending):
    async def answer(request):
        await request.read()
        return web.Response(status=status, text=body)

    async with RawTestServer(answer) as server:
        options = VoiceOptions(url=str(server.make_url("/v1")), api_key=key)
        with pytest.raises(voice.NotTranscribed) as failure:
            await voice.transcribe(options, "voice.ogg", b"audio")
    assert str(failure.value).endswith(ending)
