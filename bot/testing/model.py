"""A model's server that plays a script, in the Responses API and in the Messages API."""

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
from .steps import HttpError, Json, Step, StreamCut, TokenUsage, provider_error, together, tokens
from .sync import Gate

Responder = Callable[[Request], Step | Awaitable[Step]]
Condition = str | Callable[[Request], object]

# A model takes time to write a call. Codex may swap two that reach it in the same instant.
_WRITING_S = 0.02


class ScriptedModel(LoopbackServer):
    """`respond` answers the requests for which the script has no step."""

    def __init__(self, respond: Responder | None = None, *, keep_requests: bool = True) -> None:
        super().__init__()
        self.url = f"http://127.0.0.1:{self.port}/v1"
        self.respond = respond
        self.requests: list[Request] = []
        self.count = 0  # of requests, kept or not
        self.played: list[Step] = []
        self.problems: list[str] = []
        self.catalog: list[Json] | None = None  # what Codex gets when it asks for the models
        self._keep = keep_requests
        self._scripts: dict[Condition | None, deque[Step | Responder | Gate]] = {}
        self._fruitless: tuple[str, list[str], Step] | None = None
        self._ids = itertools.count(1)

    def will(self, *steps: Step | Responder | Gate, when: Condition | None = None) -> None:
        """Adds steps, one for each request. A gate holds the step after it until it is opened.

        Steps with `when` are kept for requests whose `text` has that in it, or that pass that
        test. They let conversations run side by side.
        """
        for step in steps:
            if not (isinstance(step, Step | Gate) or callable(step)):
                raise TypeError(f"{step!r} is not a step. Use final(…), progress(…), prose(…)…")
        self._scripts.setdefault(when, deque()).extend(steps)

    @property
    def last(self) -> Request:
        if not self.requests:
            raise AssertionError("The model was sent no request.")
        return self.requests[-1]

    @property
    def unused(self) -> list[Step | Responder | Gate]:
        return [step for script in self._scripts.values() for step in script]

    def thread(self) -> ScriptedThread:
        """For an agent to ask in its own process, in place of its model's API."""
        return ScriptedThread(self._next_step)

    def forget(self) -> None:
        """Drops the steps that are left."""
        self._scripts.clear()

    def verify(self) -> None:
        """Fails if a request found no step, or a step was never asked for."""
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
                asked = MessagesRequest(raw, http.headers)
                return await messages_api.play(await self._step_unless_retried(asked), asked, http)
            request = Request(raw, http.headers)
            return await self._play(_as_offered(await self._next_step(request), request), http)
        except ConnectionError:
            drop(http)

    async def _step_unless_retried(self, request: MessagesRequest) -> Step:
        """Claude Code asks again after a 400 or an empty response, and gets the same once more."""
        if self._fruitless and self._fruitless[:2] == (request.thread, request.prompts):
            return self._fruitless[2]
        step = await self._next_step(request)
        is_refusal = any(isinstance(each, HttpError) and each.status == 400 for each in step.parts)
        if is_refusal or not step.parts:
            self._fruitless = (request.thread, request.prompts, step)
        return step

    async def _next_step(self, request: Request) -> Step:
        self.count += 1
        if self._keep:
            self.requests.append(request)
            request.opening = next(each for each in self.requests if each.thread == request.thread)
        try:
            step = await self._choose(request)
        except Exception as error:  # from the test's own function, so the test has to hear of it
            step = self._complain(f"Choosing the model's step raised {error!r}.")
        if self._keep:
            self.played.append(step)
        self.changes.notify()
        return step

    async def _choose(self, request: Request) -> Step:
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
            return self._complain(
                f"The model has no step for request {self.count}. Add one with `model.will(…)`. "
                f"The request ends with:\n{request.news[-600:]}"
            )
        chosen = step(request) if callable(step) else step
        chosen = await chosen if inspect.isawaitable(chosen) else chosen
        if not isinstance(chosen, Step):
            raise TypeError(f"{chosen!r} is not a step")
        return together(*gates, chosen) if gates else chosen

    def _complain(self, problem: str) -> Step:
        self.problems.append(problem)
        return provider_error(400, "The test's script has no step for this request.")

    async def _play(self, step: Step, http: web.Request) -> web.StreamResponse:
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
                        await asyncio.sleep(_WRITING_S)
                    events.append(self._event(part))
        if not any(each["type"] == "response.failed" for each in events):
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


def _as_offered(step: Step, request: Request) -> Step:
    """With `codex.tools = "plain"`, a model calls the chat's tools without their namespace."""
    offered = {name.removeprefix("functions.") for name in request.tools}
    if "message" not in offered:
        return step
    parts: list[Json | Gate | StreamCut | HttpError | TokenUsage] = []
    for part in step.parts:
        if isinstance(part, dict) and part.get("namespace") == "chat":
            prefixed = f"chat_{part['name']}"  # where Codex has a tool of that name
            name = prefixed if prefixed in offered else part["name"]
            parts.append(part | {"namespace": None, "name": name})
        else:
            parts.append(part)
    return Step(step.label, tuple(parts))
