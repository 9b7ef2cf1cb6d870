"""Serves `POST /events`, which accepts an outside event and replies once it is committed."""

import json
from collections.abc import Awaitable, Callable
from typing import Annotated, Any

from aiohttp import web
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from ..event_targets import TargetNotAllowed
from ..runtime.utils import limits
from ..runtime.utils.errors import InboxFull, LastwordError, Stopped
from ..runtime.utils.secrets import scrub, scrub_json
from .server import has_bearer_token

Notify = Callable[[str, str, str | None, str | None], Awaitable[None]]  # text, source, target, id


class _EventBody(BaseModel):
    # A misspelt `target` must not send the event to the default one.
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    id: Annotated[str, Field(min_length=1)] | None = None
    source: str
    target: str | None = None
    content: str


def routes(token: str, notify: Notify) -> list[web.RouteDef]:
    async def post(request: web.Request) -> web.Response:
        _authorize(request, token)
        body = await _read_body(request)
        try:
            await notify(body.content, body.source, body.target, body.id)
        except TargetNotAllowed as error:
            raise _json_error(web.HTTPForbidden, error) from None
        except Stopped as error:
            raise _json_error(web.HTTPServiceUnavailable, error) from None
        except InboxFull as error:
            raise _json_error(
                web.HTTPTooManyRequests, error, headers={"Retry-After": "60"}
            ) from None
        except LastwordError as error:
            raise _json_error(web.HTTPBadRequest, error) from None
        return web.json_response({"accepted": True}, status=202)

    return [web.post("/events", post)]


def _authorize(request: web.Request, token: str) -> None:
    if not has_bearer_token(request, token):
        raise _json_error(
            web.HTTPUnauthorized,
            "The token is missing or wrong. Send http.token as 'Authorization: Bearer TOKEN'.",
            headers={"WWW-Authenticate": "Bearer"},
        )


async def _read_body(request: web.Request) -> _EventBody:
    try:
        return _EventBody.model_validate(scrub_json(json.loads(await request.read())))
    except web.HTTPRequestEntityTooLarge:
        cause = f"The body is over {limits.BODY_BYTES:,} bytes. Send less content."
        raise _json_error(
            web.HTTPRequestEntityTooLarge, cause, max_size=limits.BODY_BYTES
        ) from None
    except ValidationError as error:
        problems = " ".join(
            f"{str(details['loc'][0])[:80] if details['loc'] else 'body'}: {details['msg']}."
            for details in error.errors()[:4]
        )
        cause = f"{problems} Send a JSON object with id, source, target and content."
        raise _json_error(web.HTTPBadRequest, cause) from None
    except (ValueError, RecursionError, web.RequestPayloadError) as error:
        raise _json_error(web.HTTPBadRequest, f"body: Invalid JSON: {error}.") from None


def _json_error(kind: type[web.HTTPError], cause: object, **options: Any) -> web.HTTPError:
    text = json.dumps({"error": scrub(str(cause))})
    return kind(text=text, content_type="application/json", **options)
