"""Fakes a model provider: an HTTP server that answers each request with a scripted step.

It speaks OpenAI's Responses API for Codex, and Anthropic's Messages API for Claude Code.
"""

import asyncio
import inspect
import itertools
import json
from collections import deque
from collections.abc import Awaitable, Callable

from aiohttp import web

from . import messages_api
from .http_server import LoopbackServer, drop
from .in_process_model import ScriptedThread
from .messages_api import MessagesRequest
from .model_request import Request
from .steps import (
    HttpError,
    Json,
    Step,
    StepPart,
    StreamCut,
    TokenUsage,
    provider_error,
    together,
    tokens,
)
from .sync import Gate

Responder = Callable[[Request], Step | Awaitable[Step]]
Condition = str | Callable[[Request], object]

# A real model takes time to write each call. Codex may reorder two calls that arrive together.
_BETWEEN_CALLS_S = 0.02


class ScriptedModel(LoopbackServer):
    """A model that follows a script. `respond` handles requests for which it has no step."""

    def __init__(self, respond: Responder | None = None, *, keep_requests: bool = True) -> None:
        super().__init__()
        self.url = f"http://127.0.0.1:{self.port}/v1"
        self.respond = respond
        self.requests: list[Request] = []
        self.count = 0  # the number of requests, even without `keep_requests`
        self.problems: list[str] = []
        self.catalog: list[Json] | None = None  # the response to Codex's request for /models
        self._keep_requests = keep_requests
        self._scripts: dict[Condition | None, deque[Step | Responder | Gate]] = {}
        self._last_failure: tuple[str, list[str], Step] | None = None
        self._ids = itertools.count(1)

    def will(self, *steps: Step | Responder | Gate, when: Condition | None = None) -> None:
        """Add steps to the script, one for each request.

        A gate holds the step after it until the test opens the gate. With `when`, the steps are
        used only for requests whose `text` contains that string, or for which that function returns
        true. This lets several conversations run at once.
        """
        for step in steps:
            if not (isinstance(step, Step | Gate) or callable(step)):
                raise TypeError(f"{step!r} is not a step. Use final(…), progress(…), prose(…)…")
        self._scripts.setdefault(when, deque()).extend(steps)

    @property
    def last(self) -> Request:
        """Return the most recent request."""
        if not self.requests:
            raise AssertionError("The model was sent no request.")
        return self.requests[-1]

    @property
    def unused(self) -> list[Step | Responder | Gate]:
        """Return the steps that no request has consumed yet."""
        return [step for script in self._scripts.values() for step in script]

    def thread(self) -> ScriptedThread:
        """Start a thread that an agent can use in process, without a model API."""
        return ScriptedThread(self._next_step)

    def forget(self) -> None:
        """Discard the remaining steps."""
        self._scripts.clear()

    def verify(self) -> None:
        """Fail if a request had no step, or if a step was never used."""
        __tracebackhide__ = True
        if self.problems:
            raise AssertionError(self.problems[0])
        if self.unused:
            raise AssertionError(
                f"The model was asked {self.count} time(s), which left these steps unused: "
                + ", ".join(map(repr, self.unused))
            )

    async def _serve(self, http: web.Request) -> web.StreamResponse:
        if http.path.endswith("/models") and self.catalog is not None:
            return web.json_response({"models": self.catalog})
        is_messages = http.path.endswith("/messages")
        if http.method != "POST" or not (is_messages or http.path.endswith("/responses")):
            return web.json_response({}, status=404)
        raw = await http.read()
        try:
            if is_messages:
                messages_request = MessagesRequest(raw, http.headers)
                return await messages_api.play(
                    await self._step_unless_retried(messages_request), messages_request, http
                )
            request = Request(raw, http.headers)
            return await self._stream_response(
                _adapt_tool_names(await self._next_step(request), request), http
            )
        except ConnectionError:
            drop(http)

    async def _step_unless_retried(self, request: MessagesRequest) -> Step:
        """Return the next step, or repeat the last one if Claude Code is retrying.

        Claude Code retries after a 400 or an empty response. The retry must not consume a step.
        """
        if self._last_failure and self._last_failure[:2] == (request.thread, request.prompts):
            return self._last_failure[2]
        step = await self._next_step(request)
        errors = (part for part in step.parts if isinstance(part, HttpError))
        is_refusal = any(error.status == 400 or "resets_at" in error.error for error in errors)
        if is_refusal or not step.parts:
            self._last_failure = (request.thread, request.prompts, step)
        return step

    async def _next_step(self, request: Request) -> Step:
        self.count += 1
        if self._keep_requests:
            self.requests.append(request)
            request.first_in_thread = next(r for r in self.requests if r.thread == request.thread)
        try:
            step = await self._choose_step(request)
        except Exception as error:  # raised by the test's responder, so it must fail the test
            step = self._record_problem(f"Choosing the model's step raised {error!r}.")
        self.changes.notify()
        return step

    async def _choose_step(self, request: Request) -> Step:
        script = next(
            (
                script
                for when, script in self._scripts.items()
                if script
                and when
                and (when in request.text if isinstance(when, str) else when(request))
            ),
            self._scripts.get(None, deque()),
        )
        gates: list[Gate] = []
        while script and isinstance(first := script[0], Gate):
            gates.append(first)
            script.popleft()
        step = script.popleft() if script else self.respond
        if step is None:
            return self._record_problem(
                f"The model has no step for request {self.count}. Add one with `model.will(…)`. "
                f"The request ends with:\n{request.news[-600:]}"
            )
        chosen = step(request) if callable(step) else step
        chosen = await chosen if inspect.isawaitable(chosen) else chosen
        if not isinstance(chosen, Step):
            raise TypeError(f"{chosen!r} is not a step")
        return together(*gates, chosen) if gates else chosen

    def _record_problem(self, problem: str) -> Step:
        self.problems.append(problem)
        return provider_error(400, "The test's script has no step for this request.")

    async def _stream_response(self, step: Step, http: web.Request) -> web.StreamResponse:
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        events: list[Json] = []
        usage = None

        async def flush() -> None:
            if events:
                await response.prepare(http)
                await response.write("".join(f"data: {json.dumps(e)}\n\n" for e in events).encode())
                events.clear()

        for part in (*tokens(100).parts, *step.parts):
            match part:
                case Gate():
                    await flush()
                    await part.pass_through()
                case StreamCut():
                    await flush()
                    drop(http)
                case HttpError():
                    headers = messages_api.error_headers(part.error)
                    return web.json_response(
                        {"error": part.error}, status=part.status, headers=headers
                    )
                case TokenUsage():
                    usage = part.usage
                case _:
                    if events and events[-1].get("item", {}).get("call_id") and "name" in part:
                        await flush()
                        await asyncio.sleep(_BETWEEN_CALLS_S)
                    events.append(self._event(part))
        if not any(event["type"] == "response.failed" for event in events):
            done = {"id": f"resp_{next(self._ids)}", "usage": usage}
            events.append({"type": "response.completed", "response": done})
        await flush()
        await response.write_eof()
        return response

    def _event(self, part: Json) -> Json:
        if part["type"].startswith("response."):
            return part
        key, prefix = ("id", "msg") if part["type"] == "message" else ("call_id", "call")
        item = {key: f"{prefix}_{next(self._ids)}", **part}
        return {"type": "response.output_item.done", "item": item}


def _adapt_tool_names(step: Step, request: Request) -> Step:
    """Remove the `chat` namespace from tool calls if `codex.tools = "plain"` is in effect."""
    offered = {name.removeprefix("functions.") for name in request.tools}
    if "message" not in offered:
        return step
    parts: list[StepPart] = []
    for part in step.parts:
        if isinstance(part, dict) and part.get("namespace") == "chat":
            prefixed = f"chat_{part['name']}"  # used when Codex has its own tool of that name
            name = prefixed if prefixed in offered else part["name"]
            parts.append(part | {"namespace": None, "name": name})
        else:
            parts.append(part)
    return Step(step.label, tuple(parts))
