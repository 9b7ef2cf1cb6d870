"""The owners hear of a model that keeps needing reminders."""

import pytest

from lastword.runtime.turn.reminders import REPORT_EVERY_S
from lastword.testing import final, prose

SETTING = 'agent.delivery = "automatic"'


async def take_turns(chat, pattern, send=None):
    """Take a turn for each character: `r` needs a reminder, and `.` does not."""
    for mark in pattern:
        chat.model.will(*[prose("Hm.")] * (mark == "r"), final("Here."))
        await (send or chat.send)("Well?")


def reports(chat):
    return [text for text in chat.texts if SETTING in text]


@pytest.mark.slow
async def test_the_owner_is_told_before_the_answer_and_once_a_week(chat):
    await take_turns(chat, "rr.rr")
    assert not reports(chat)
    await take_turns(chat, "r")
    [report] = reports(chat)
    assert "mock-model" in report and "5 of its last 6 turns" in report
    assert chat.texts[-2:] == [report, "Here."]

    await chat.restart()
    await take_turns(chat, "rrrrr")
    assert len(reports(chat)) == 1
    chat.clock.advance(REPORT_EVERY_S)
    await take_turns(chat, "r")
    assert len(reports(chat)) == 2


@pytest.mark.slow
async def test_occasional_reminders_are_not_reported(chat):
    await take_turns(chat, "rrrr......rr")
    assert chat.texts == ["Here."] * 12


@pytest.mark.slow
async def test_a_visitors_reminders_are_reported_only_to_the_owner(chat):
    chat.configure(agent={"profile": "assistant", "workspace": None}, access={"open": True})
    visitor = chat.stranger()
    await take_turns(chat, "rrrrr", visitor.send)
    await chat.receives(SETTING)
    assert visitor.texts == ["Here."] * 5
