"""Drives one run on Claude Code: sends its prompts, and reports the turns that they start."""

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
from .process import RESPONSE_TIMEOUT_S, ClaudeProcess

RELEASE_S = 5.0  # The response that contains the final may never end.
TRIES = 3  # The attempts for a prompt that Claude Code merges into a turn of its own.
_CONTENDED = Failure(
    FailureKind.CONTENDED, "the prompt was merged into a turn of Claude Code's own"
)
_COMPACTION = "compaction"


@dataclass
class _Prompt:
    """A prompt that was sent to Claude Code, and that the model has not seen yet."""

    inputs: Sequence[Input]
    started: bool = False


class ClaudeRun:
    """One run of the engine, or a compaction, which has no `turn` and so no tools."""

    def __init__(
        self, line: Line, turn: int | None, templates: PromptTemplates, clock: Clock
    ) -> None:
        self.line = line
        self.turn = turn
        self.owns_turn = False  # One of this run's prompts started the turn under way.
        self.calls: set[str] = set()  # The ids of the model's tool calls in those turns.
        self._templates = templates
        self._clock = clock
        self._process: ClaudeProcess | None = None
        self._prompts: dict[str, _Prompt] = {}  # By uuid, until the model has seen them.
        self._unsent: list[Input] = []
        self._tries = 1
        self._model = ""
        self._steps: dict[str, WorkStep] = {}
        self._text = AssistantText(line.tell)
        self._called = False  # The current response contains a tool call.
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
        """Whether the run was released, aborted or ended, so that the model must do no more."""
        return bool(self._released_at or self.line.aborted or self._ending)

    @property
    def wants_prompt(self) -> bool:
        """Whether the prompt that Claude Code is about to give the model belongs to this run."""
        return not self.is_over and (
            self.owns_turn or any(prompt.started for prompt in self._prompts.values())
        )

    @property
    def sending(self) -> bool:
        """Whether the run has input that Claude Code has not been given yet."""
        return bool(self._unsent) and not self.is_over

    # Orders from the engine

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

    # The main task

    async def work(
        self,
        process: ClaudeProcess,
        history: ClaudeHistory,
        notes: Sequence[str],
        inputs: Sequence[Input],
        stall_timeout_s: float,
    ) -> Ended:
        """Send the run's prompt, and wait until the run ends or the process exits."""
        if self.line.aborted:
            return Ended()
        self._process, self._history = process, history
        self._heartbeat = Heartbeat(self.line.tell, self._clock, stall_timeout_s)
        if self.turn is None:
            # This is the only text that is meant as a slash command.
            self._send("/compact", (), priority="later")
        else:
            pending, self._unsent = [*inputs, *self._unsent], []
            self._send_prompt(notes, pending)
        while not self._ending:
            self._wake.clear()
            if process.gone:
                raise ProcessExited
            if self._interrupted_at:
                if not await self._wait(self._interrupted_at + RESPONSE_TIMEOUT_S):
                    process.kill()
                    await self._wake.wait()
            elif self._released_at:
                if not await self._wait(self._released_at + RELEASE_S):
                    self._interrupt()
            elif not await self._clock.wait(stall_timeout_s / 2, self._wake) and self._steps:
                await self._probe(process)
        return self._ending

    def exited(self) -> None:
        """Wake the run, because its process has exited."""
        self._wake.set()

    async def _wait(self, until: float) -> bool:
        return await self._clock.wait(until - self._clock.monotonic(), self._wake)

    async def _probe(self, process: ClaudeProcess) -> None:
        """Kill the process if it no longer answers. Silent work alone is not a stall."""
        try:
            async with self._clock.timeout(RESPONSE_TIMEOUT_S):
                await process.call("mcp_status")
        except TimeoutError:
            process.kill()

    def _send_prompt(self, notes: Sequence[str], inputs: Sequence[Input]) -> None:
        """Send input with the priority `later`, which makes it wait for a turn of its own."""
        fresh = self._unseen(inputs)
        content = translate.content([*self._history.lost, *notes], fresh)
        content = content or translate.content([self._nudge()], ())
        self._send(content, fresh, "\n".join(notes), priority="later", client_composed=True)

    def _send_steers(self) -> None:
        """Send the unsent input, but only into a turn of this run's.

        Without `client_composed`, Claude Code would read the file for any `@path` in the text.
        """
        if self.owns_turn and self.sending:
            fresh, self._unsent = self._unseen(self._unsent), []
            if fresh:
                self._send(translate.content((), fresh), fresh, client_composed=True)

    def _unseen(self, inputs: Sequence[Input]) -> list[Input]:
        """Return the inputs that the thread does not hold yet, and report the others as seen."""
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
        """Withdraw the prompts that have not started, which would otherwise open another turn."""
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

    # Frames from Claude Code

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
                self._heartbeat.beat()  # A sub-agent's steps are not reported.
            case _ if self.owns_turn:
                self._heartbeat.beat()
                self._on_turn_frame(frame)

    async def call(self, call: ToolCall) -> Reply:
        """Pass a tool call to the engine, after writing it to the journal in case of a kill."""
        call_text = wrap(
            "call", {"tool": call.name}, json.dumps(call.arguments, ensure_ascii=False)
        )
        reminder = element("lastword", {}, f"{self._templates('claude.lost_call')}\n{call_text}")
        self._history.write_journal(call.id, if_lost=reminder)
        return await self.line.call(call)

    def take_usage(self) -> list[Usage]:
        """Return the usage that the run has reported since this was last called."""
        usage, self._usage = self._usage, []
        return usage

    def step(self, id: str) -> WorkStep | None:
        return self._steps.get(id)

    def _on_prompt_state(self, uuid: str, state: str) -> None:
        prompt = self._prompts[uuid]
        if state == "started":
            prompt.started = True
        elif state == "completed" and prompt.started:
            pass  # The result frame says whose turn it was.
        elif state in ("cancelled", "completed") and not self.owns_turn:
            del self._prompts[uuid]  # No turn will start for this prompt.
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
            case {"subtype": "status", "compact_result": result} if _COMPACTION in self._steps:
                tell(replace(self._steps.pop(_COMPACTION), ok=result == "success"))
                if self.turn is None and result != "success":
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
            failure = None  # The turn recovered from the error.
        self._text.finish(is_answer=not (self._called or result["is_error"]))
        # These are in the history, even if no request was made with them.
        for uuid in [uuid for uuid, prompt in self._prompts.items() if prompt.started]:
            if self.is_over:
                del self._prompts[uuid]
            else:
                self._history.mark_seen(self._prompts.pop(uuid).inputs)
        if failure or self.is_over or not self._prompts:  # Else steered input starts a turn.
            self._end(failure)

    def _contended(self) -> None:
        """Retry a prompt that Claude Code merged into a turn of its own.

        The text is in the history by now, so the next attempt only refers to it.
        """
        self._mark_seen([uuid for uuid, prompt in self._prompts.items() if prompt.started])
        again = self._tries < TRIES and not self.is_over
        self.line.tell(replace(_CONTENDED, will_retry=again))
        self._tries += 1
        if again:
            self._send_prompt([self._nudge()], ())
        else:
            self._end(_CONTENDED)
