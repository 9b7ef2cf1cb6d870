"""Fakes an OpenAI-compatible speech-to-text endpoint, for tests of voice notes."""

from aiohttp import web

from .http_server import LoopbackServer


class FakeTranscriber(LoopbackServer):
    """Decodes the uploaded bytes as text, so `voice="hello"` is transcribed as "hello"."""

    def __init__(self) -> None:
        super().__init__()
        self.url = f"http://127.0.0.1:{self.port}/v1"
        self.status = 200  # set an error status to make transcription fail
        self.uploads: list[bytes] = []

    async def _serve(self, request: web.Request) -> web.StreamResponse:
        if request.path != "/v1/audio/transcriptions":
            return _error(404, "Unknown URL.")
        form = await request.post()
        if not isinstance(upload := form.get("file"), web.FileField) or not form.get("model"):
            return _error(400, "A file and a model are required.")
        with upload.file as audio:
            self.uploads.append(audio.read())
        self.changes.notify()
        if self.status != 200:
            return _error(self.status, "The transcription failed.")
        return web.json_response({"text": self.uploads[-1].decode(errors="replace")})


def _error(status: int, message: str) -> web.Response:
    return web.json_response({"error": {"message": message}}, status=status)
