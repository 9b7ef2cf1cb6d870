import pytest

from runtime.protocols.options import VoiceOptions
from runtime.workspace import voice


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
