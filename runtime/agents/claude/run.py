"""One run: sends its prompts, follows the turns that start under them, and ends."""

import asyncio
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from uuid import uuid4

from ...prompting.envelope import element, wrap
from ...prompting.templates import PromptTemplates
from ...types import agent
from ...types.agent import Ended, Failure, FailureKind, Input, Reply, ToolCall, Usage, WorkStep
from ...utils.clock import Clock
from ...utils.text import one_line_error
from ..process import Json, ProcessExited
from ..reporting import AssistantText, Heartbeat
from ..run_context import Line
from . import translate
from .history import ClaudeHistory
from .process import PATIENCE_S, ClaudeProcess

RELEASE_S = 5.0  # the response that held the final may never end
TRIES = 3  # of a prompt that is merged into a turn of Claude Code's own
_CONTENDED = Failure(
    FailureKind.CONTENDED, "the prompt was merged into a turn of Claude Code's own"
)
_COMPACTION = "compaction"


@dataclass
class _Prompt:
    inputs: Sequence[Input]
    started: bool = False


class ClaudeRun:
    """A compaction is one too. It has no turn, and so no tools."""

    def __init__(
        self, line: Line, turn: int | None, templates: PromptTemplates, clock: Clock
    ) -> None:
        self.line = line
        self.turn = turn
        self.owns_turn = False  # the turn under way was started under one of its prompts
        self.calls: set[str] = set()  # the model's own, in those turns
        self._templates = templates
        self._clock = clock
        self._process: ClaudeProcess | None = None
        self._prompts: dict[str, _Prompt] = {}  # by uuid, until the model has seen them
        self._unsent: list[Input] = []
        self._tries = 1
        self._model = ""
        self._steps: dict[str, WorkStep] = {}
        self._text = AssistantText(line.tell)
        self._called = False  # in the response under way
        self._counts: Json = {}
        self._usage: list[Usage] = []
        self._last_request: Usage | None = None
        self._failure: Failure | None = None
        self._released_at: float | None = None
        self._interrupted_at: float | None = None
        self._ending: Ended | None = None
        self._wake = asyncio.Event()

    @property
    def is_over(self) -> bool:
        """The model is to do nothing more."""
        return bool(self._released_at or self.line.aborted or self._ending)

    @property
    def wants_prompt(self) -> bool:
        """What Claude Code is about to give the model belongs to this run."""
        return not self.is_over and (
            self.owns_turn or any(prompt.started for prompt in self._prompts.values())
        )

    @property
    def sending(self) -> bool:
        """It has input that Claude Code was not given yet."""
        return bool(self._unsent) and not self.is_over

    # What the engine asks for

    def steer(self, inputs: Sequence[Input]) -> None:
        self._unsent += inputs
        self._send_steers()

    def reply(self, reply: Reply) -> None:
        if reply.releases and not self._released_at:
            self._cancel_queued_prompts()
            self._released_at = self._clock.monotonic()
            self._wake.set()
        self.line.reply(reply)

    def abort(self) -> None:
        self.line.abort()
        self._interrupt()

    # Its life

    async def work(
        self,
        process: ClaudeProcess,
        history: ClaudeHistory,
        notes: Sequence[str],
        inputs: Sequence[Input],
        stall_timeout_s: float,
    ) -> Ended:
        """Raises `ProcessExited`."""
        if self.line.aborted:
            return Ended()
        self._process, self._history = process, history
        self._heartbeat = Heartbeat(self.line.tell, self._clock, stall_timeout_s)
        if self.turn is None:
            self._send("/compact", (), priority="later")  # the one text that is meant as a command
        else:
            pending, self._unsent = [*inputs, *self._unsent], []
            self._send_prompt(notes, pending)
        while not self._ending:
            self._wake.clear()
            if process.gone:
                raise ProcessExited
            if self._interrupted_at:
                if not await self._wait(self._interrupted_at + PATIENCE_S):
                    process.kill()
                    await self._wake.wait()
            elif self._released_at:
                if not await self._wait(self._released_at + RELEASE_S):
                    self._interrupt()
            elif not await self._clock.wait(stall_timeout_s / 2, self._wake) and self._steps:
                await self._probe(process)
        return self._ending

    def exited(self) -> None:
        self._wake.set()

    async def _wait(self, until: float) -> bool:
        return await self._clock.wait(until - self._clock.monotonic(), self._wake)

    async def _probe(self, process: ClaudeProcess) -> None:
        """Work that makes no sound is no stall, as long as Claude Code itself still answers."""
        try:
            async with self._clock.timeout(PATIENCE_S):
                await process.call("mcp_status")
        except TimeoutError:
            process.kill()

    def _send_prompt(self, notes: Sequence[str], inputs: Sequence[Input]) -> None:
        """With `later`, it waits for a turn of its own."""
        fresh = self._unseen(inputs)
        content = translate.content([*self._history.lost, *notes], fresh)
        content = content or translate.content([self._nudge()], ())
        self._send(content, fresh, "\n".join(notes), priority="later", client_composed=True)

    def _send_steers(self) -> None:
        """Only into our own turn. Without `client_composed`, `@path` would read that file."""
        if self.owns_turn and self.sending:
            fresh, self._unsent = self._unseen(self._unsent), []
            if fresh:
                self._send(translate.content((), fresh), fresh, client_composed=True)

    def _unseen(self, inputs: Sequence[Input]) -> list[Input]:
        if held := [item.id for item in inputs if self._history.holds(item)]:
            self.line.tell(agent.Seen(tuple(held)))
        return [item for item in inputs if item.id not in held]

    def _send(
        self, content: str | list[Json], inputs: Sequence[Input], note: str = "", **options: object
    ) -> None:
        assert self._process
        self._history.write_journal(uuid := str(uuid4()), inputs, note)
        self._prompts[uuid] = _Prompt(inputs)
        message = {"role": "user", "content": content}
        self._process.send(
            type="user", uuid=uuid, message=message, parent_tool_use_id=None, **options
        )

    def _nudge(self) -> str:
        return element("lastword", {}, self._templates("claude.again"))

    def _cancel_queued_prompts(self) -> None:
        """A steer that is left in the queue would open the next turn."""
        for uuid, prompt in self._prompts.items():
            if self._process and not prompt.started:
                self._process.call_nowait("cancel_async_message", message_uuid=uuid)

    def _interrupt(self) -> None:
        if self._process and not (self._ending or self._interrupted_at):
            self._process.call_nowait("interrupt", cancel_queued=True)
            self._interrupted_at = self._clock.monotonic()
            self._wake.set()

    def _end(self, failure: Failure | None = None) -> None:
        self._cancel_queued_prompts()
        self._ending = Ended(failure, intact=not self._interrupted_at)
        self._wake.set()

    # What Claude Code says

    def on_frame(self, frame: Json) -> None:
        if self._ending or not self._process:
            return
        match frame:
            case {"type": "command_lifecycle", "command_uuid": uuid} if uuid in self._prompts:
                self._on_prompt_state(uuid, frame["state"])
            case {"type": "system", "subtype": "init"}:
                self.owns_turn = bool(self._prompts.keys() & frame.get("user_message_uuids", ()))
                if self.owns_turn:
                    self._model = frame["model"]
                    self.line.tell(agent.Opened(frame["session_id"], self._model))
                    self._send_steers()
            case {"type": "result"} if self.owns_turn:
                self._turn_ended(frame)
            case {"type": "result"} if self._prompts.keys() & frame.get("user_message_uuids", ()):
                self._contended()
            case {"parent_tool_use_id": str()} if self.owns_turn:
                self._heartbeat.beat()  # a sub-agent's work is its own affair
            case _ if self.owns_turn:
                self._heartbeat.beat()
                self._on_turn_frame(frame)

    async def call(self, call: ToolCall) -> Reply:
        call_text = wrap(
            "call", {"tool": call.name}, json.dumps(call.arguments, ensure_ascii=False)
        )
        reminder = element("lastword", {}, f"{self._templates('claude.lost_call')}\n{call_text}")
        self._history.write_journal(call.id, if_lost=reminder)
        return await self.line.call(call)

    def take_usage(self) -> list[Usage]:
        """What it has reported since the last result."""
        usage, self._usage = self._usage, []
        return usage

    def step(self, id: str) -> WorkStep | None:
        return self._steps.get(id)

    def _on_prompt_state(self, uuid: str, state: str) -> None:
        prompt = self._prompts[uuid]
        if state == "started":
            prompt.started = True
        elif state == "completed" and prompt.started:
            pass  # the result says whose turn it was
        elif state in ("cancelled", "completed") and not self.owns_turn:
            del self._prompts[uuid]  # no turn will start under it
            if not self._prompts:
                self._end()

    def _on_turn_frame(self, frame: Json) -> None:
        tell = self.line.tell
        match frame:
            case {"subtype": "status", "status": "requesting"}:
                self._text.finish(is_answer=not self._called)
                self._called = False
                self._mark_seen(frame.get("user_message_uuids", ()))
                tell(agent.Requested())
            case {"subtype": "status", "status": "compacting"} if _COMPACTION not in self._steps:
                self._steps[_COMPACTION] = WorkStep(frame["uuid"], _COMPACTION, "")
                tell(self._steps[_COMPACTION])
            case {"subtype": "status", "compact_result": options} if _COMPACTION in self._steps:
                tell(replace(self._steps.pop(_COMPACTION), ok=options == "success"))
                if self.turn is None and options != "success":
                    why = one_line_error(frame.get("compact_error") or "Claude Code failed.")
                    self._failure = Failure(FailureKind.OTHER, why)
            case {"subtype": "api_retry"}:
                tell(translate.retry(frame))
                tell(agent.Requested())
            case {"event": {"type": "message_start", "message": {"usage": counts}}}:
                self._counts = counts
            case {"event": {"type": "message_delta", "usage": counts}}:
                usage = translate.usage(self._counts | {k: v for k, v in counts.items() if v})
                self._usage.append(usage)
                self._last_request = usage
                tell(usage)
            case {"type": "assistant", "error": str()}:
                self._failure = translate.failure(frame)
                tell(self._failure)
            case {"type": "assistant", "message": {"content": blocks}}:
                for block in blocks:
                    self._on_content_block(block)
            case {"type": "user", "message": {"content": [*blocks]}}:
                tool_result = frame.get("tool_use_result")
                is_background = isinstance(tool_result, dict) and "backgroundTaskId" in tool_result
                for block in blocks:
                    if (
                        step := self._steps.pop(block.get("tool_use_id"), None)
                    ) and not is_background:
                        tell(translate.finished(step, block))

    def _on_content_block(self, block: Json) -> None:
        if block["type"] == "text":
            self._text.add(block["text"])
        elif block["type"] == "tool_use":
            self._called = True
            self._text.more_follows()
            self.calls.add(block["id"])
            if not self.is_over and (step := translate.step(block)):
                self._steps[step.id] = step
                self.line.tell(step)

    def _mark_seen(self, uuids: Sequence[str]) -> None:
        for uuid in [uuid for uuid in self._prompts if uuid in uuids]:
            inputs = self._prompts.pop(uuid).inputs
            self._history.mark_seen(inputs)
            if inputs:
                self.line.tell(agent.Seen(tuple(item.id for item in inputs)))

    def _turn_ended(self, result: Json) -> None:
        self.owns_turn = False
        if self._last_request and self.turn is not None:
            self.line.tell(translate.context(self._last_request, result, self._model))
        failure, self._failure = self._failure, None
        if result["is_error"] and not self.is_over:
            why = " ".join(result.get("errors") or ()) or result.get("result") or result["subtype"]
            failure = failure or Failure(FailureKind.OTHER, one_line_error(why))
        elif self.turn is not None:
            failure = None  # it got over it
        self._text.finish(is_answer=not (self._called or result["is_error"]))
        # These are in the history, even if no request was made with them.
        for uuid in [uuid for uuid, prompt in self._prompts.items() if prompt.started]:
            if self.is_over:
                del self._prompts[uuid]
            else:
                self._history.mark_seen(self._prompts.pop(uuid).inputs)
        if failure or self.is_over or not self._prompts:  # else a steer opens the next turn
            self._end(failure)

    def _contended(self) -> None:
        """The text is in the history by now, so the next try only points to it."""
        self._mark_seen([uuid for uuid, prompt in self._prompts.items() if prompt.started])
        again = self._tries < TRIES and not self.is_over
        self.line.tell(replace(_CONTENDED, will_retry=again))
        self._tries += 1
        if again:
            self._send_prompt([self._nudge()], ())
        else:
            self._end(_CONTENDED)
