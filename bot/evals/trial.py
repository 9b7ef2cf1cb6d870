"""Runs one scenario once, through a real bot that has a scratch home and a fake Telegram."""

import asyncio
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from ..runtime.store.reports.polling import Turn
from ..runtime.store.timeline import TurnEventKind
from ..runtime.types.messages import Address
from ..testing import report
from ..testing.chat import Chat
from ..testing.fake_telegram.faults import refusal
from .checks import Fault, answers, judge
from .results import Trial
from .scenario import Scenario
from .subject import Subject

MAX_REQUESTS = 20  # A model that is caught in a loop is stopped after about this many.
_WATCH_EVERY_S = 0.5
_START_S = 120


async def run_trial(subject: Subject, scenario: Scenario, timeout_s: float) -> tuple[Trial, str]:
    """Return the trial's result, and its chat and timelines as text.

    Raises `LastwordError` if the bot cannot start.
    """
    with tempfile.TemporaryDirectory(prefix="lastword-", ignore_cleanup_errors=True) as folder:
        async with Chat(Path(folder)) as chat:
            _prepare(chat, subject, scenario)
            await chat.start()
            if subject.model:
                chat.app.engine.choose_model(Address.parse(chat.owner.address), subject.model)
            if refuse := scenario.refuse:
                fault = refusal(f"Bad Request: {refuse.reason}")
                chat.fail(fault, text=refuse.containing, times=None)
            started = time.monotonic()
            if scenario.event:
                await chat.post_event(scenario.event)
            else:
                chat.post(scenario.message or "")
            problem = await _wait(chat, timeout_s)
            seconds = time.monotonic() - started
            await chat.flush()
            scheduled = bool(chat.rows("SELECT id FROM jobs"))
            trial = assess(scenario, chat.turns, seconds, scheduled=scheduled, problem=problem)
            return trial, f"{report.transcript(chat.telegram)}\n\n{report.timelines(chat)}\n"


def assess(
    scenario: Scenario,
    turns: Sequence[Turn],
    seconds: float,
    *,
    scheduled: bool,
    problem: str | None = None,
) -> Trial:
    """Return the result of a scenario's turns. `problem` says why they were cut off."""
    if problem or not turns:
        faults = {Fault.ERROR: problem or "The input opened no turn."}
    else:
        faults = judge(scenario.expect, turns, scheduled=scheduled)
    return Trial(
        scenario=scenario.name,
        faults=faults,
        answer="\n\n".join(answers(turns)),
        model=next((turn.model for turn in turns if turn.model), None),
        requests=sum(turn.model_requests for turn in turns),
        input_tokens=sum(turn.input_tokens for turn in turns),
        output_tokens=sum(turn.output_tokens for turn in turns),
        seconds=round(seconds, 2),
    )


def _prepare(chat: Chat, subject: Subject, scenario: Scenario) -> None:
    unsent = [scenario.mid_turn] if scenario.mid_turn else []

    async def interrupt() -> None:
        if unsent:
            posted = chat.post(unsent.pop())
            if chat.app.engine.agents[subject.settings.agent.name].agent.abilities.steer:
                await chat.steered(posted)

    chat.use(subject.bot(scenario, interrupt))
    chat.configure(voice=None, **subject.sections(scenario))
    # The agent needs the user's environment for its login and provider.
    chat.env = {
        **subject.env,
        "LASTWORD_HOME": chat.env["LASTWORD_HOME"],
        "TMPDIR": chat.env["TMPDIR"],
        "XDG_CACHE_HOME": str(chat.folder / "cache"),
    }
    chat.patience_s = _START_S
    for name, text in scenario.files.items():
        (path := chat.workspace / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, "utf-8")


async def _wait(chat: Chat, timeout_s: float) -> str | None:
    """Wait until the bot is idle. If the trial has to be cut off first, return the reason."""
    deadline = time.monotonic() + timeout_s
    chat.patience_s += timeout_s
    settled = asyncio.create_task(chat.settle())
    try:
        while True:
            await asyncio.wait([settled], timeout=min(_WATCH_EVERY_S, timeout_s))
            if settled.done():
                settled.result()
                return None
            if time.monotonic() > deadline:
                return f"The turn did not end in {timeout_s:g} s."
            await chat.flush()
            if sum(len(turn.moments(TurnEventKind.REQUEST)) for turn in chat.turns) > MAX_REQUESTS:
                return f"The turn did not end in {MAX_REQUESTS} requests."
    finally:
        settled.cancel()
