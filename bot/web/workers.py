"""Serves `/workers`, where remote workers connect to the bot and download and upload files."""

from aiohttp import web
from aiohttp.typedefs import Handler

from ..runtime.workers.messages import VERSION, VERSION_HEADER
from ..runtime.workers.server.server import WorkerServer
from .server import has_bearer_token


def routes(token: str, worker_server: WorkerServer) -> list[web.RouteDef]:
    def guarded(handler: Handler) -> Handler:
        """Require the workers' token and the same protocol version."""

        async def handle(request: web.Request) -> web.StreamResponse:
            if not has_bearer_token(request, token):
                raise web.HTTPUnauthorized
            if request.headers.get(VERSION_HEADER) != VERSION:
                raise web.HTTPConflict(headers={VERSION_HEADER: VERSION})
            return await handler(request)

        return handle

    async def listing(request: web.Request) -> web.StreamResponse:
        return web.json_response(worker_server.listing(), headers={VERSION_HEADER: VERSION})

    return [
        web.get("/workers", guarded(listing)),
        web.get("/workers/socket", guarded(worker_server.connect)),
        web.get("/workers/runs/{run}/file", guarded(worker_server.attachment)),
        web.put("/workers/files/{id}", guarded(worker_server.upload)),
    ]
