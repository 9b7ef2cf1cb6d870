"""`lastword doctor --model`: one real turn, to see whether the model can speak to a chat."""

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

CALLS = 10  # then the model is cut off

_AUTOMATIC = 'Choose another model, or set agent.delivery = "automatic".'


class _Nowhere(TextChannel):
    """The model is told of it. Nothing is sent."""

    name = "terminal"

    async def show(self, address: Address, message: Send, key: str) -> Result:
        raise NotImplementedError


async def check_model(settings: Settings, home: Home, own: Extensions) -> Finding:
    """It shares no folder with a running bot, and runs none of the bot's own tools."""
    clock, templates, options = Clock(), PromptTemplates(settings.agent.prompts), settings.agent
    with tempfile.TemporaryDirectory(prefix="lastword-trial-") as name:
        folder = Path(name).resolve()
        (workspace := folder / "workspace").mkdir()
        sandbox = Sandbox(settings, home, {**os.environ, "TMPDIR": str(folder)})
        agents = build_agents(settings, own, Home(folder), sandbox, templates, clock)
        chosen = agents[options.name]
        tools = [each.tool for each in own.tools.values()]
        briefing = PromptBuilder(options, templates, tools, None, clock)
        address = Address.parse(f"{_Nowhere.name}:doctor")
        setup, _ = briefing.setup(ConversationState(address), chosen, _Nowhere(), workspace)
        hello = Inbound("doctor", address, _Nowhere.name, Kind.MESSAGE, "Please say hello.")
        start = Start(new_id(), str(address), 1, setup, (briefing.input(InboxItem(1, hello)),))
        link = AgentHandle(chosen, lambda news: None, lambda: None, clock)
        running = asyncio.create_task(link.run(essential=True))
        rules = DeliveryRules(address, options.delivery, strict=options.omitted_final == "progress")
        turn = asyncio.create_task(_play(link, start, templates, rules))
        try:
            ends, stall_s = [running, turn], options.stall_timeout_s
            await asyncio.wait(ends, timeout=stall_s, return_when=asyncio.FIRST_COMPLETED)
            if running.done():
                running.result()
            if not turn.done():
                raise LastwordError(f"The model gave no answer in {stall_s:g} s.")
            return _judge(turn.result(), rules)
        finally:
            running.cancel()
            turn.cancel()
            await asyncio.gather(running, turn, return_exceptions=True)


async def _play(
    link: AgentHandle, start: Start, templates: PromptTemplates, rules: DeliveryRules
) -> list[AgentEvent]:
    """Stands in for the engine: each valid send is confirmed, and all else is refused."""
    queue: asyncio.Queue[AgentEvent] = asyncio.Queue()
    link.begin(start, queue.put_nowait)
    heard: list[AgentEvent] = []
    while sum(isinstance(each, agent.ToolCall | agent.WorkStep) for each in heard) < CALLS:
        heard.append(news := await queue.get())
        match news:
            case agent.ToolCall(id) if is_message(news):
                if isinstance(call := _read(news, rules), BadCall):
                    link.send(Reply(start.id, id, False, call.invalid(templates).why))
                    continue
                ends = rules.classify(call)[1] is not None
                text = templates(
                    "results.released" if ends else "results.delivered", ids=len(heard)
                )
                link.send(Reply(start.id, id, True, text, releases=ends))
            case agent.ToolCall(id):
                link.send(Reply(start.id, id, False, templates("results.tool_denied")))
            case agent.ApprovalWanted(id) | agent.QuestionAsked(id) | agent.TranscriptWanted(id):
                link.send(Reply(start.id, id, False))
            case agent.Ended() | agent.Died():
                break
    return heard


def _read(call: agent.ToolCall, rules: DeliveryRules) -> MessageCall | BadCall:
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


def _judge(heard: list[AgentEvent], rules: DeliveryRules) -> Finding:
    model = next((news.model for news in heard if isinstance(news, agent.Opened)), "The model")
    calls = [
        _read(news, rules)
        for news in heard
        if isinstance(news, agent.ToolCall) and is_message(news)
    ]
    sends = [
        call for call in calls if isinstance(call, MessageCall) and isinstance(call.speech, Send)
    ]
    if any(send.final for send in sends):
        return Finding("model", "ok", f"{model} used the message tool, and set final.")
    match heard[-1]:
        case agent.Ended(agent.Failure(detail=detail)):
            return Finding("model", "fail", f"{model} could not answer: {detail}")
        case agent.Died():
            return Finding("model", "fail", "The agent stopped in mid-turn. Try again.")
    if rules.mode is DeliveryMode.AUTOMATIC:
        if any(isinstance(each, agent.Said) and each.closing for each in heard):
            return Finding("model", "ok", f"{model} wrote a closing message, which is its answer.")
        return Finding("model", "fail", f"{model} wrote no closing message. Choose another model.")
    if sends:
        text = f"{model} used the message tool, but did not set final to true.\n{_AUTOMATIC}"
        return Finding("model", "warn", text)
    if calls:
        text = f"{model} called the message tool, but sent no message with it.\n{_AUTOMATIC}"
        return Finding("model", "fail", text)
    return Finding("model", "fail", f"{model} did not use the message tool.\n{_AUTOMATIC}")
