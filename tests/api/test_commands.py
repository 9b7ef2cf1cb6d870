import pytest

from lastword import Bot, Context, LastwordError
from lastword.testing import Gate, final
from tests.api.helpers import Hang, tracebacks


async def test_a_command_is_listed_and_answered_on_every_channel_during_a_turn(chat, bot, rooms):
    @bot.command
    def echo(context: Context):
        """Say it back.

        Only the first line is for the menu.
        """
        return f"{context.person.name} ({context.person.role}): {context.arguments}"

    gate = Gate()
    chat.model.will(gate, final("Done."))
    chat.post("Work")
    await gate.reached()
    await chat.send("/echo one  two")
    await rooms.say("/ECHO three", name="Bob")
    await chat.send("/help")
    gate.open()
    await chat.settle()
    assert chat.texts[0] == "Ann (owner): one  two"
    assert rooms.lobby == ["Bob (member): three"]
    assert "Say it back" in chat.texts[1] and "first line" not in chat.texts[1]
    menu = chat.telegram.called("setMyCommands")[-1].params["commands"]
    assert {"command": "echo", "description": "Say it back"} in menu
    assert chat.model.count == 1


async def test_a_built_in_command_can_be_replaced_and_an_empty_result_gets_a_reply(chat, bot):
    @bot.command
    async def start():
        """Say hello."""
        return "Welcome."

    @bot.command(name="quiet")
    async def nothing():
        """Do it quietly."""

    await chat.send("/start")
    await chat.send("/quiet")
    assert chat.texts == ["Welcome.", "Done."]


async def test_a_command_that_raises_gets_a_notice_and_is_not_run_again(chat, bot, caplog):
    calls = []

    @bot.command
    async def boom():
        """Fail."""
        calls.append(1)
        raise KeyError("private")

    chat.model.will(final("Still here."))
    await chat.send("/boom")
    await chat.restart(crash=True)
    await chat.send("Hello?")
    assert chat.texts[0] == "/boom failed: it raised KeyError. The bot's log has the details."
    assert (chat.texts[-1], calls) == ("Still here.", [1])
    assert "in boom" in tracebacks(caplog)


@pytest.mark.parametrize("end", ["timeout", "crash", "stop"])
async def test_a_command_that_hangs_gets_a_notice_and_is_not_run_again(chat, bot, caplog, end):
    hang, calls = Gate() if end != "timeout" else Hang(), []

    @bot.command
    async def stuck():
        """Hang."""
        calls.append(1)
        await (hang.forever() if end == "timeout" else hang.pass_through())

    asked = chat.post("/stuck")
    await hang.reached()
    if end == "timeout":
        chat.clock.elapse(60)
    else:
        await chat.restart(crash=end == "crash")
    await chat.turn_of(asked)
    await chat.settle()
    (notice,) = chat.texts
    assert ("within 60 s" if end == "timeout" else "A restart cut /stuck off") in notice
    assert calls == [1]
    assert ("in stuck" in tracebacks(caplog)) == (end == "timeout")
    hang.open()


def stop():
    """Taken."""


def greet(name):
    """It has an argument."""


@pytest.mark.parametrize(
    ("function", "name", "words"),
    [(stop, None, "is taken"), (stop, "Stop!", "needs a name"), (greet, None, "context.arguments")],
)
def test_the_decorator_refuses_a_malformed_command(function, name, words):
    with pytest.raises(LastwordError, match=words):
        Bot().command(name=name)(function)
