"""`lastword doctor --model`: runs one real turn, to check that the model uses the message tool."""

import asyncio
import os
import tempfile
from pathlib import Path

from ..bootstrap.agents import build_agents
from ..bootstrap.sandbox import Sandbox
from ..config.settings import Settings
from ..registry import Extensions
from ..runtime import message_tool
from ..runtime.agents.supervisor import AgentHandle, new_id
from ..runtime.config import DeliveryMode
from ..runtime.message_tool import BadCall, DeliveryRules, MessageCall
from ..runtime.prompting.builder import PromptBuilder
from ..runtime.prompting.templates import PromptTemplates
from ..runtime.store.records import ConversationState, InboxItem
from ..runtime.tools.dispatcher import is_message
from ..runtime.types import agent
from ..runtime.types.agent import AgentEvent, Reply, Start
from ..runtime.types.channel import Result
from ..runtime.types.check_result import Finding
from ..runtime.types.messages import Address, Inbound, Kind, Send
from ..runtime.types.text_channel import TextChannel
from ..runtime.utils.clock import Clock
from ..runtime.utils.errors import LastwordError
from ..runtime.utils.home import Home

MAX_CALLS = 10  # The trial ends after this many tool calls and work steps.

_ADVICE = 'Choose another model, or set agent.delivery = "automatic".'


class _NullChannel(TextChannel):
    """A channel for the prompt to describe. The trial never sends anything through it."""

    name = "terminal"

    async def show(self, address: Address, message: Send, key: str) -> Result:
        raise NotImplementedError


async def check_model(settings: Settings, home: Home, extensions: Extensions) -> Finding:
    """Ask the default agent's model to say hello, and report how it answered.

    The trial shares no folder with a running bot, and runs none of the bot's custom tools.
    """
    clock, options = Clock(), settings.agent
    templates = PromptTemplates(options.prompts, assistant=options.is_assistant)
    with tempfile.TemporaryDirectory(prefix="lastword-trial-") as name:
        folder = Path(name).resolve()
        (workspace := folder / "workspace").mkdir()
        sandbox = Sandbox(settings, home, {**os.environ, "TMPDIR": str(folder)})
        agents = build_agents(settings, extensions, Home(folder), sandbox, templates, clock)
        if not (chosen := agents.get(options.name)):
            raise LastwordError(f"There is no agent {options.name}. Correct agent.name.")
        tools = [custom.tool for custom in extensions.tools.values()]
        prompts = PromptBuilder(options, templates, tools, None, clock)
        address = Address.parse(f"{_NullChannel.name}:doctor")
        setup, _ = prompts.setup(ConversationState(address), chosen, _NullChannel(), workspace)
        hello = Inbound("doctor", address, _NullChannel.name, Kind.MESSAGE, "Please say hello.")
        start = Start(new_id(), str(address), 1, setup, (prompts.input(InboxItem(1, hello)),))
        handle = AgentHandle(chosen, lambda event: None, lambda: None, clock)
        running = asyncio.create_task(handle.run(essential=True))
        rules = DeliveryRules(address, options.delivery, strict=options.omitted_final == "progress")
        turn = asyncio.create_task(_run_turn(handle, start, templates, rules))
        try:
            ends, stall_s = [running, turn], options.stall_timeout_s
            await asyncio.wait(ends, timeout=stall_s, return_when=asyncio.FIRST_COMPLETED)
            if running.done():
                running.result()
            if not turn.done():
                raise LastwordError(f"The model gave no answer in {stall_s:g} s.")
            return _evaluate(turn.result(), rules)
        finally:
            running.cancel()
            turn.cancel()
            await asyncio.gather(running, turn, return_exceptions=True)


async def _run_turn(
    handle: AgentHandle, start: Start, templates: PromptTemplates, rules: DeliveryRules
) -> list[AgentEvent]:
    """Stand in for the engine: confirm each valid send, refuse all else, and return the events."""
    queue: asyncio.Queue[AgentEvent] = asyncio.Queue()
    handle.begin(start, queue.put_nowait)
    events: list[AgentEvent] = []
    while sum(isinstance(event, agent.ToolCall | agent.WorkStep) for event in events) < MAX_CALLS:
        events.append(event := await queue.get())
        match event:
            case agent.ToolCall(id) if is_message(event):
                if isinstance(call := _parse_call(event, rules), BadCall):
                    handle.send(Reply(start.id, id, False, call.invalid(templates).why))
                    continue
                ends = rules.classify(call)[1] is not None
                text = templates(
                    "results.released" if ends else "results.delivered", ids=len(events)
                )
                handle.send(Reply(start.id, id, True, text, releases=ends))
            case agent.ToolCall(id):
                handle.send(Reply(start.id, id, False, templates("results.tool_denied")))
            case agent.ApprovalWanted(id) | agent.QuestionAsked(id) | agent.TranscriptWanted(id):
                handle.send(Reply(start.id, id, False))
            case agent.Ended() | agent.Died():
                break
    return events


def _parse_call(call: agent.ToolCall, rules: DeliveryRules) -> MessageCall | BadCall:
    """Parse a call of the message tool as the engine does, with only one chat allowed."""

    def resolve(address: Address) -> Address | None:
        return address if address == rules.source else None

    try:
        request = message_tool.parse(
            call.arguments, rules.mode, rules.source, resolve, str(rules.source)
        )
    except BadCall as bad:
        return bad
    return request if isinstance(request, MessageCall) else BadCall("skip_addressed")


def _evaluate(events: list[AgentEvent], rules: DeliveryRules) -> Finding:
    """Decide from the trial's events whether the model can deliver an answer."""
    model = next((event.model for event in events if isinstance(event, agent.Opened)), "The model")
    calls = [
        _parse_call(event, rules)
        for event in events
        if isinstance(event, agent.ToolCall) and is_message(event)
    ]
    sends = [
        call for call in calls if isinstance(call, MessageCall) and isinstance(call.outbound, Send)
    ]
    if any(send.final for send in sends):
        return Finding("model", "ok", f"{model} used the message tool, and set final.")
    match events[-1]:
        case agent.Ended(agent.Failure(detail=detail)):
            return Finding("model", "fail", f"{model} could not answer: {detail}")
        case agent.Died():
            return Finding("model", "fail", "The agent stopped in mid-turn. Try again.")
    if rules.mode is DeliveryMode.AUTOMATIC:
        if any(isinstance(event, agent.Said) and event.closing for event in events):
            return Finding("model", "ok", f"{model} wrote a closing message, which is its answer.")
        return Finding("model", "fail", f"{model} wrote no closing message. Choose another model.")
    if sends:
        text = f"{model} used the message tool, but did not set final to true.\n{_ADVICE}"
        return Finding("model", "warn", text)
    if calls:
        text = f"{model} called the message tool, but sent no message with it.\n{_ADVICE}"
        return Finding("model", "fail", text)
    return Finding("model", "fail", f"{model} did not use the message tool.\n{_ADVICE}")
