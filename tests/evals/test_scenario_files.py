"""Reading scenario files, and writing one from a recorded turn."""

import pytest

from lastword import Bot, LastwordError
from lastword.evals.export import as_scenario
from lastword.evals.scenario import load
from lastword.runtime.store.reports.history import History
from lastword.testing import final, tool

HEAD = '[[scenario]]\nname = "a"\nmessage = "Hi"\n'


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[[", "not valid TOML"),
        ("", "scenario: Field required"),
        (HEAD + "expect.say = []", "scenario.1.expect.say: unknown key"),
        (HEAD + 'event = "Hi"', "either message or event"),
        (HEAD + 'profile = "coding"\nfiles."../a" = ""', "inside the workspace"),
        (HEAD + 'tools.message.result = ""', "cannot be given a fixed result"),
        (HEAD.replace("Hi", "/new"), "is a command"),
        (HEAD.replace('"a"', '"../a"'), "scenario.1.name"),
        (HEAD * 2, "2 scenarios are named a"),
    ],
)
def test_a_mistake_in_a_file_is_named(tmp_path, text, words):
    (path := tmp_path / "mine.toml").write_text(text)
    with pytest.raises(LastwordError, match=words):
        load([path])


@pytest.mark.slow
async def test_a_recorded_turn_becomes_a_scenario(chat, tmp_path):
    bot, text = Bot(), 'Refund "A"\n[[scenario]] \\ é'

    @bot.tool
    def refund():
        """Refund the order."""
        return "Refunded 12."

    chat.use(bot)
    chat.use_fake_agent()
    chat.model.will(tool("refund"), final("Done."))
    turn = await chat.send(text)
    source = as_scenario(History(chat.home.database).turn_detail(turn.id))
    (path := tmp_path / "turn.toml").write_text(source, "utf-8")
    [scenario] = load([path])
    assert (scenario.message, scenario.expect.calls) == (text, ("refund",))
    assert scenario.tools["refund"].result == "Refunded 12."
