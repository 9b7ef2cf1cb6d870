"""Drives one run on Codex: starts a turn, steers it, reports its events and ends it."""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import partial

from ...notices import UNEXPECTED_FAILURE
from ...types import agent
from ...types.agent import Died, Ended, Failure, Input, Reply, Setup, Start, Usage
from ...utils.errors import LastwordError
from ...utils.secrets import scrub_json
from ...utils.text import one_line_error
from ...utils.times import format_duration
from ..process import ProcessExited, RpcError
from ..reporting import AssistantText, Heartbeat, LiveOutput
from ..run_context import Line, ReplyQueue
from . import (
    assistant,
    auth,
    errors,
    handlers,
    history,
    history_repair,
    methods,
    release_hook,
    schema,
    tools,
    translate,
)
from . import server as servers
from .schema import Json
from .server import AppServer, CodexThread
from .session import CodexSession
from .write_gate import WriteGate

log = logging.getLogger(__name__)

RELEASE_S = 5.0  # The usage event that triggers a release can be late or missing.
_INTERRUPT_RETRY_S = 0.1  # Codex refuses an interrupt that comes before the turn starts.

StartRequest = tuple[methods.Method[schema.TurnStartResponse], Json]


class CodexRun:
    """One run of the engine, carried out as a Codex turn.

    A run may take several attempts, as after a login change or a repair of the thread's history.
    """

    _thread: CodexThread

    def __init__(self, session: CodexSession, start: Start, line: Line) -> None:
        self._session = session
        self._codex = session.codex
        self._clock = session.codex.clock
        self._roots = session.roots_of(start)
        self._start = start
        self._setup = start.setup
        self._was_locked = False
        self._is_candidate = False  # The thread is a repaired copy that is not accepted yet.
        # This report is held until the thread is sure to be kept.
        self._opened: agent.Opened | None = None
        self._line = line
        self._server: AppServer | None = None
        self._turn = ""
        self._text = AssistantText(line.tell)
        self._output = LiveOutput(line.tell, self._clock)
        self._inputs = [*start.inputs]
        self._unsent = [*start.inputs]
        self._steering: asyncio.Future[object] | None = None
        self._replies = ReplyQueue(self._has_pending_input)
        self._unconfirmed: set[int] = set()  # Inputs that were sent, but not yet echoed by Codex.
        self._calls: dict[str, methods.Message] = {}
        self._asking: dict[int | str | None, asyncio.Task[None]] = {}
        self._active_items: dict[str, schema.ThreadItem] = {}
        self._heartbeat = Heartbeat(line.tell, self._clock, self._codex.stall_timeout_s)
        self._wake = asyncio.Event()
        self._write_gate = WriteGate(self._codex.hook, line, self._codex.tasks)
        self._released_at: float | None = None
        self._interrupted_at: float | None = None
        self._intact = True  # False if the release may have cost the history a tool's result.
        self._aborted = False
        self._failure: Failure | None = None  # Why this run has itself interrupted the turn.
        # When Codex began to wait before it retries a model request, and why.
        self._retry: tuple[float, agent.FailureKind] | None = None
        self._has_responded = False  # The model has answered at least one request.
        self._responses_ahead = 0  # Responses that have ended, less those whose usage has come.
        self._reasoning: set[str] = set()  # The threads in which the model is reasoning.
        self._error: schema.TurnError | None = None
        self._ending: Ended | None = None

    @property
    def connected(self) -> bool:
        """Whether the run has reached Codex, so that an abort must interrupt its turn there."""
        return self._server is not None

    # Orders from the engine

    def steer(self, inputs: Sequence[Input]) -> None:
        self._inputs += inputs
        self._unsent += inputs
        self._wake.set()

    def reply(self, reply: Reply) -> None:
        if self._line.reply(reply):
            return
        if reply.releases and self._turn and not (self._released_at or self._ending):
            self._codex.hook.hold(self._turn)
            self._released_at, self._intact = self._clock.monotonic(), False
            self._wake.set()
        self._replies.add(partial(self._answer_call, reply), releases=bool(self._released_at))

    def _answer_call(self, reply: Reply) -> None:
        if self._server and (request := self._calls.pop(reply.to, None)):
            result = agent.ToolResult(reply.ok, reply.text, reply.images)
            self._server.rpc.answer(request, translate.tool_result(result))

    def _has_pending_input(self) -> bool:
        return bool(self._unsent or self._steering) and not self._aborted

    def abort(self) -> None:
        if self._aborted:
            return
        self._aborted = True
        self._line.abort()
        self._session.end_work(self._roots)
        if self._server:
            self._codex.tasks.spawn(self._server.probe())
            self._interrupt()

    # The main task

    async def run(self) -> Ended | Died:
        session, setup, note = self._session, self._start.setup, self._start.note
        async with session.lock, self._codex.quarantine(session.deaths):
            watchdog = self._codex.tasks.spawn(self._watchdog())
            ending: Ended | Died
            try:
                with self._codex.sandbox.command_network(setup, self._line.approve, self._pause):
                    ending = await self._execute(setup, note)
            except (RpcError, LastwordError) as error:
                ending = Ended(Failure(agent.FailureKind.OTHER, one_line_error(str(error))))
            except ProcessExited:
                ending = Died()
            except Exception:
                log.exception("A Codex run failed unexpectedly.")
                self._interrupt()
                ending = Ended(UNEXPECTED_FAILURE)
            finally:
                for task in (watchdog, *self._asking.values()):
                    task.cancel()
                self._write_gate.close()
                self._output.close()
                if self._turn:
                    self._codex.hook.clear_hold(self._turn)
            session.run_ended(died=isinstance(ending, Died))
            if self._aborted:
                # More may have started while the interrupt was on its way.
                session.end_work(self._roots)
            return ending

    def _pause(self) -> AbstractContextManager[None]:
        return self._codex.hook.pause(self._turn)

    async def _execute(self, setup: Setup, note: str) -> Ended:
        """Load the thread and take a turn. If the provider refuses the history, try repairs."""
        server = self._server = await self._codex.connected()
        threads = self._session.threads(server)
        oldest = min((item.id for item in self._inputs), default=0)
        thread = await threads.load(
            setup, oldest, self._line, busy=self._session.busy(setup.thread)
        )
        self._was_locked = threads.found_locked
        thread.params.scripts.drop_widening()  # An earlier run may have been cut off.
        thread.inputs = {
            input_id: fingerprint
            for input_id, fingerprint in thread.inputs.items()
            if input_id >= oldest
        }
        missing = (item for item in self._inputs if item.id not in thread.inputs)
        thread.inputs |= history.inputs_with_texts(missing, thread.texts_without_id)
        thread.texts_without_id = []
        ending = await self._take_turn(server, thread, note)
        if self._turn:  # These two come after the turn, because either would delay it.
            threads.set_title(thread, setup.title)
            threads.open_spare(setup, thread)
        if not self._error or self._aborted or self._released_at:
            return ending
        if self.compacting and history_repair.names_unknown_model(self._error):
            candidates = history_repair.without_previous_model(threads, thread, setup)
        else:
            candidates = history_repair.candidates(
                threads, thread, setup, self._error, self._line, has_responded=self._has_responded
            )
        async for candidate in candidates:
            self._is_candidate, self._has_responded = True, False
            second_ending = await self._take_turn(server, candidate, note)
            if self._has_responded or not (second_ending.failure or self._aborted):
                log.warning("The provider refused a thread, so a repaired copy replaces it.")
                self._emit_opened()
                return second_ending
            threads.discard(candidate)
            if self._aborted:
                break
        return ending

    async def _take_turn(self, server: AppServer, thread: CodexThread, note: str) -> Ended:
        """Retry, in the same thread, a turn that failed on a login change or a stale model list."""
        ending = await self._try_turn(server, thread, note)
        for retry in range(1, auth.LOGIN_CHANGE_RETRIES + 1):
            if not ending.failure or self._aborted or self._released_at:
                break
            if auth.is_login_change_error(ending.failure.detail):
                await self._clock.wait(auth.login_change_wait_s(retry))
            elif not await self._has_new_default(server, ending.failure):
                break
            ending = await self._try_turn(server, thread, "" if self._has_responded else note)
        return ending

    async def _has_new_default(self, server: AppServer, failure: Failure) -> bool:
        """Return whether the refused model was the default only in an outdated model list."""
        if failure.kind is not agent.FailureKind.UNKNOWN_MODEL:
            return False
        await server.models(fresh=True)
        model, _ = await server.choose(self._setup.model, self._setup.effort)
        return model not in ("", self._thread.model)

    async def _try_turn(self, server: AppServer, thread: CodexThread, note: str) -> Ended:
        """Start one Codex turn in this thread, and wait for it to end."""
        model, effort = await server.choose(self._setup.model, self._setup.effort, thread.model)
        await self._hold_writes(server, thread)
        if self._aborted:
            return Ended()
        self._thread, self._turn, self._ending = thread, "", None
        self._unsent, self._unconfirmed = [*self._inputs], set()
        # Codex never completes the item in which an earlier attempt failed.
        self._active_items.clear()
        self._opened = agent.Opened(thread.id, model or thread.model, self._was_locked)
        # A copied history has no fingerprints until its first message, so it is not reported before
        # then. After a crash it is simply copied again.
        if not (self._is_candidate or (thread.inherited and thread.seed)):
            self._emit_opened()
        is_new = model and (model, effort) != (thread.model, thread.effort)
        request = await self._start_request(
            server, note, {"model": model, "effort": effort} if is_new else {}
        )
        async with self._session.bind(self, server, *request):
            listeners = self._codex.hook.responses.listeners
            listeners[self._turn] = self._on_response_end
            thread.model, thread.effort = model or thread.model, effort
            server.reading.add_done_callback(self._on_exit)
            try:
                return await self._event_loop(server)
            finally:
                del listeners[self._turn]
                server.reading.remove_done_callback(self._on_exit)
                if self._steering:
                    self._steering.cancel()

    async def _hold_writes(self, server: AppServer, thread: CodexThread) -> None:
        """Keep the turn from writing before the checkpoint, with the hook or else by waiting here.

        The hook does not cover a reviewer's thread, or input to a command that is running already.
        """
        if not self._start.hold_writes:
            return
        has_hook = server.hook_trust and self._start.review is None
        is_held = has_hook and self._write_gate.hold_thread(thread.id)
        if not is_held or self._session.busy(thread.id):
            await self._line.before_write()

    async def _start_request(
        self, server: AppServer, note: str, model_options: Json
    ) -> StartRequest:
        """Return the method and parameters that start the turn.

        `model_options` is empty unless the model or the effort has changed.
        """
        wanted = {item.skill for item in self._unsent if item.skill}
        skills = await server.skills(self._setup.workspace) if wanted else ()
        paths = {
            skill["name"]: skill["path"] for skill in reversed(skills) if skill["name"] in wanted
        }
        message = self._next_message(self._thread.seed, note)
        message["input"] += ({"type": "skill", "name": n, "path": p} for n, p in paths.items())
        if self._setup.assistant:
            message |= assistant.NO_ENVIRONMENT
        return methods.TURN_START, {"threadId": self._thread.id} | message | model_options

    @property
    def _turn_to_interrupt(self) -> str:
        return self._turn

    def begin(self, turn: str) -> None:
        """Record the id that Codex gave to this run's turn."""
        self._write_gate.hold_turn(turn)
        self._turn = turn
        self._roots.add(turn)
        if self._aborted:
            self._interrupt()

    async def _event_loop(self, server: AppServer) -> Ended:
        """Send steered input and interrupts as they fall due, until the turn ends."""
        while not self._ending:
            self._wake.clear()
            now, wait = self._clock.monotonic(), None
            if server.rpc.gone:
                raise ProcessExited
            if self._interrupted_at:
                wait, late = _INTERRUPT_RETRY_S, now - self._interrupted_at
                if late > servers.RESPONSE_TIMEOUT_S:
                    server.rpc.kill("it did not end a turn")
                elif late >= _INTERRUPT_RETRY_S:
                    self._interrupt(again=True)
            elif self._released_at:
                if (wait := self._released_at + RELEASE_S - now) <= 0:
                    self._interrupt()
            elif self._unsent and not self._steering and self._thread.active == self._turn:
                self._steer(server)
            if self._retry and wait is None:
                wait = self._limit_retry_wait(*self._retry)
            await self._clock.wait(wait, self._wake)
        return self._ending

    def _limit_retry_wait(self, since: float, kind: agent.FailureKind) -> float:
        """Return how much longer Codex may wait to retry. When that time is up, end the turn.

        Codex obeys a provider's `Retry-After` silently, even one of hours. The wait may last as
        long as any other silence, but the chat is told of its cause and not of a stall.
        """
        patience = self._codex.stall_timeout_s
        if (left := since + patience - self._clock.monotonic()) <= 0:
            cause = f"Codex was still waiting to retry after {format_duration(patience)}"
            self._failure = Failure(kind, cause, notice=errors.NOTICE_BY_KIND.get(kind))
            self._interrupt()
        return left

    def _steer(self, server: AppServer) -> None:
        """Send the unsent input into the turn, without letting the call delay the turn's end."""
        message = self._next_message()
        if not message["input"]:
            self._replies.flush()
            return
        where = {"threadId": self._thread.id, "expectedTurnId": self._turn}
        self._steering = asyncio.ensure_future(server.rpc.call("turn/steer", where | message))
        self._steering.add_done_callback(self._steered)

    def _steered(self, call: asyncio.Future[object]) -> None:
        if not call.cancelled():
            # It fails if the turn has just ended. The engine then sends the input again.
            call.exception()
        self._steering = None
        self._replies.flush()
        self._wake.set()

    def _next_message(self, *notes: str) -> Json:
        """Build a user message from the unsent input, skipping what the history already holds."""
        pending, self._unsent = self._unsent, []
        fresh = [item for item in pending if not self._in_history(item)]
        self._unconfirmed |= {item.id for item in fresh}
        if held := [item for item in pending if item.id not in self._unconfirmed]:
            self._line.tell(agent.Seen(tuple(item.id for item in held)))
        return translate.user_message(notes, fresh, held, hide_paths=self._setup.assistant)

    def _in_history(self, item: Input) -> bool:
        found = self._thread.inputs.get(item.id)
        return found == history.fingerprint(item) or (
            self._start.recovers and found == history.legacy_fingerprint(item)
        )

    def _on_response(self) -> None:
        self._has_responded = True
        self._emit_opened()

    def _on_response_end(self) -> None:
        """Report the end of a response, unless the hook was so late that its usage came first."""
        self._responses_ahead += 1
        if self._responses_ahead > 0 and not (self.compacting or self._ending):
            self._line.tell(agent.Responded())

    def _emit_opened(self) -> None:
        if opened := self._opened:
            self._opened = None
            self._line.tell(opened)

    def _interrupt(self, *, again: bool = False) -> None:
        if self._server and self._turn and not self._ending and (again or not self._interrupted_at):
            self._server.rpc.call_nowait(
                "turn/interrupt", {"threadId": self._thread.id, "turnId": self._turn_to_interrupt}
            )
            if not again:  # `_event_loop` sends the repeats, and would spin if it woke itself.
                self._interrupted_at = self._clock.monotonic()
                self._wake.set()

    async def _watchdog(self) -> None:
        """Keep silent work from counting as a stall, as long as Codex still answers a probe."""
        while True:
            await self._clock.wait(self._codex.stall_timeout_s / 2)
            busy = self._calls or self._asking or self._active_items or self._reasoning
            if self._server and (busy or self._retry):
                self._heartbeat.beat()
                await self._server.probe()

    def _on_exit(self, _: object) -> None:
        self._wake.set()

    # Messages from Codex

    @property
    def compacting(self) -> bool:
        return any(step["type"] == "contextCompaction" for step in self._active_items.values())

    def forget_step(self, item: str) -> None:
        """Stop counting an item as active, because its command has gone to the background."""
        self._active_items.pop(item, None)

    def owns(self, thread: CodexThread, message: methods.Message) -> bool:
        """Return whether a message belongs to this run's own turn."""
        return thread is self._thread and message.turn in (self._turn, None)

    def on_message(self, message: methods.Message, usage: Usage | None) -> None:
        """Handle a message about this run's turn. `usage` is the new token usage in it, if any."""
        assert self._server
        notify, compacting = self._line.tell, self.compacting
        if isinstance(message, methods.HookStarted | methods.TokensUsed | methods.TurnCompleted):
            self._retry = None
        if isinstance(message, methods.HookStarted | methods.HookCompleted):
            self._write_gate.on_hook(message)
        match message:
            case methods.TokensUsed() if not compacting:
                if self._released_at:
                    # The results are in the history. Steered input goes in next, and then the hook
                    # holds.
                    self._intact = not self._calls
                    if not (self._unconfirmed and self._server.hook_trust):
                        self._interrupt()
                if usage:
                    self._responses_ahead -= 1
                    self._on_response()
                    self._count_without_hook()
                    notify(usage)
                    window = message.params["tokenUsage"]["modelContextWindow"]
                    notify(agent.ContextUsed(usage.input_tokens + usage.output_tokens, window))
            case methods.HookStarted() if self._released_at and release_hook.is_ours(message):
                self._intact = not self._calls
                self._interrupt()
            case methods.HookCompleted() if (
                release_hook.is_before_a_request(message) and not compacting
            ):
                if message.params["run"]["status"] == "completed" or not self._interrupted_at:
                    notify(agent.Requested())
            case methods.Error(params=report):
                if self._released_at:
                    self._interrupt()
                self._count_without_hook()
                notify(failed := errors.failure(report["error"], will_retry=report["willRetry"]))
                # Only the hook reveals when the next attempt starts.
                if failed.will_retry and self._server.hook_trust:
                    self._retry = (self._clock.monotonic(), failed.kind)
                    self._wake.set()
            case methods.ToolCall(params=params) if not self._aborted:
                self._on_response()
                self._text.more_follows()
                self._calls[params["callId"]] = message
                called = (params["namespace"] or "", params["tool"])
                if self._thread.plain:
                    called = tools.plain_names(self._setup.toolsets).get(params["tool"], called)
                notify(agent.ToolCall(params["callId"], *called, scrub_json(params["arguments"])))
                self._heartbeat.beat()
                return
            case methods.ItemStarted() | methods.ItemCompleted():
                self._on_item(
                    message.params["item"], finished=isinstance(message, methods.ItemCompleted)
                )
            case methods.OutputDelta():
                self._output.add(message.params["itemId"], message.params["delta"])
            case methods.PlanUpdated():
                notify(translate.checklist(message.params["plan"]))
            case methods.TurnStarted():
                self._wake.set()
            case methods.TurnCompleted():
                error = self._error = message.params["turn"]["error"]
                self._text.finish(is_answer=message.params["turn"]["status"] == "completed")
                failure = self._failure or (errors.failure(error) if error else None)
                self._ending = Ended(failure, self._intact)
                self._wake.set()
        self.on_subagent_message(message)

    def on_subagent_message(self, message: methods.Message) -> None:
        """Handle what matters from any thread: signs of life, generated images and requests."""
        assert self._server
        if isinstance(message, methods.OutputDelta):
            return  # A server that logs in the background must not hide a stall.
        self._heartbeat.beat()
        match message:
            case methods.Error() | methods.TurnCompleted():
                self._reasoning.discard(message.thread)
            case methods.ItemStarted():
                self._reasoning.discard(message.thread)
                item = message.params["item"]
                if item["type"] == "reasoning":
                    self._reasoning.add(message.thread)  # Codex itself ends a dead stream.
                elif translate.step(item, finished=False):
                    self._active_items[item["id"]] = item
            case methods.ItemCompleted():
                self._reasoning.discard(message.thread)
                self._active_items.pop(message.params["item"]["id"], None)
                if picture := translate.picture(message.params["item"]):
                    self._line.tell(picture)
            case methods.RequestResolved():
                if task := self._asking.pop(message.params["requestId"], None):
                    task.cancel()
            case _ if isinstance(message, methods.ToolCall) or self._aborted or self._ending:
                self._server.reject(message)
            case _ if message.id is not None:
                asking = self._ask(self._server, message)
                self._asking[message.id] = self._codex.tasks.spawn(asking)

    def fail(self, *, ended: bool) -> None:
        """End the run as failed, because handling one of Codex's messages raised an exception."""
        self._failure = UNEXPECTED_FAILURE
        self._interrupt()
        if ended:
            self._ending = self._ending or Ended(UNEXPECTED_FAILURE, self._intact)
            self._wake.set()

    def _on_item(self, item: schema.ThreadItem, *, finished: bool) -> None:
        if item["type"] not in ("userMessage", "hookPrompt", "contextCompaction"):
            self._on_response()
        if step := translate.step(item, finished=finished):
            if finished:
                self._output.finish(step.id)
            else:
                self._text.more_follows()
            self._line.tell(step)
        elif finished and item["type"] == "userMessage":
            if not self._is_candidate:
                self._emit_opened()
            seen = history.inputs_named_in(item.get("clientId"))
            self._unconfirmed -= seen.keys()
            self._text.finish(is_answer=True)
            self._line.tell(agent.Seen(tuple(seen)))
        elif finished and item["type"] == "agentMessage":
            for asked in scrub_json(item.get("questions") or []):
                question = agent.Question(asked["title"], (*(asked["options"] or ()),))
                self._line.tell(agent.AsyncQuestion(question))
            if not item.get("questions"):
                self._text.add(item["text"], item.get("phase"))

    async def _ask(self, server: AppServer, request: methods.Message) -> None:
        """Put one of Codex's requests to a person, and send back the answer."""
        try:
            result = await handlers.decide(request, self._active_items, self._line, server)
            due = asyncio.Event()
            self._replies.add(due.set)
            await due.wait()
        except asyncio.CancelledError:
            server.reject(request)  # Otherwise a sub-agent would wait forever.
            raise
        except Exception:
            log.exception("Handling Codex's %s failed, so it is refused.", request.method)
            result = None
        finally:
            self._asking.pop(request.id, None)
            self._heartbeat.beat()
        if result is None or self._aborted:
            server.reject(request)
        else:
            server.rpc.answer(request, result)

    def _count_without_hook(self) -> None:
        """Count a model request as it ends, if there is no hook to report its start."""
        if self._server and not self._server.hook_trust:
            self._line.tell(agent.Requested())
