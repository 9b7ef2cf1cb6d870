"""Tests `lastword turns export` by running the tests that it writes."""

from subprocess import PIPE

import pytest

from lastword import Bot
from lastword.runtime.store.reports.history import History
from lastword.runtime.utils.errors import LastwordError
from lastword.testing import (
    Chat,
    Gate,
    call,
    final,
    flood_wait,
    hang,
    lost_response,
    message,
    picture,
    progress,
    prose,
    provider_error,
    recorded,
    refusal,
    schedule,
    server_error,
    shell,
    skip,
    together,
)
from lastword.testing.export import as_test
from tests.api.helpers import Rooms

pytestmark = pytest.mark.slow

AWKWARD = "\"\"\" ''' \\ {x} \x1b[2J \u2028 😀\n# raise SystemExit"


@pytest.fixture
def replayed(chat, lastword_template, tmp_path):
    """Return a function that exports a turn and replays it, giving the new chat and the source."""

    async def replay(turn, **options):
        source = as_test(History(chat.home.database).turn_detail(turn.id), **options)
        print(source)
        exec(source, names := {})
        async with Chat(tmp_path / f"replay{len([*tmp_path.iterdir()])}") as again:
            lastword_template.copy_to(again)
            await names[f"test_turn_{turn.id}"](again)
            again.verify()
        return again, source

    return replay


async def test_an_export_passes_and_then_fails_when_the_retry_rule_is_broken(chat, bare_pytest):
    chat.model.will(progress("Looking"), shell("true"), final("**Clean.**"))
    chat.fail(None, flood_wait(30), lost_response())
    turn = await chat.send("Is the repo clean?")
    assert turn.attempts == ["confirmed", "flood_wait", "lost", "confirmed"]
    export = await chat.spawn("turns", "export", str(turn.id), stdout=PIPE)
    files = {"test_turn": (await export.communicate())[0].decode()}

    result = bare_pytest(files)
    assert result.returncode == 0, result.stdout
    broken = "from lastword.runtime.outbox import outbox\noutbox.MAX_COPIES = 1\n"
    result = bare_pytest(files | {"conftest": broken})
    assert "1 failed" in result.stdout
    assert "assert ann.texts == " in result.stdout


async def test_any_text_survives_and_commands_run_only_when_asked(chat, replayed):
    odd = call("chat", "message", {"not a name": [1.5], AWKWARD: None})
    chat.model.will(shell("echo ran > proof # '\"\\"), odd, final(AWKWARD))
    turn = await chat.send(AWKWARD)
    again, _ = await replayed(turn)
    assert again.texts == chat.texts
    assert again.turns[0].inputs[0].text == turn.inputs[0].text
    assert list(again.workspace.glob("proof")) == []
    again, _ = await replayed(turn, run_commands=True)
    assert (again.workspace / "proof").read_text() == "ran\n"


async def test_a_turn_with_edits_files_faults_and_a_steer_replays_in_a_topic(chat, replayed):
    bob, other = chat.user("Bob", group=True, topic=40), chat.user("Cy")
    (chat.workspace / "plot.png").write_bytes(picture())
    gate = Gate()
    chat.model.will(
        together(progress("One"), message(action="react", message_id="41", emoji="👍")),
        gate,
        message(action="edit", message_id=42, text="One, done"),
        message("For Cy", target=other.address),
        final("*Refused*"),
        final("Here.", files=[str(chat.workspace / "plot.png")], reply_to="41"),
    )
    chat.fail(refusal(), times=2, text="Refused")
    chat.fail(*[server_error()] * 5, text="Here.")
    first = bob.post("@lastword_bot plot it", photo=picture())
    await gate.reached()
    await chat.steered(bob.post("@lastword_bot in red"))
    gate.open()
    turn = await chat.turn_of(first)

    again, _ = await replayed(turn)
    assert again.user(group=True, topic=7).texts == bob.texts
    assert bob.texts[0] == "One, done"
    assert again.turns[0].attempts == turn.attempts
    assert len(again.turns[0].inputs) == 2


async def test_a_turn_that_crashed_twice_and_was_stopped_replays(chat, replayed):
    gates = [Gate(), Gate(), Gate()]
    chat.model.will(progress("On it"), *(step for gate in gates for step in (gate, hang())))
    chat.post("Work")
    await gates[0].reached()
    await chat.crash_codex()
    await gates[1].reached()
    await chat.flush()
    await chat.restart(crash=True)
    await gates[2].reached()
    await chat.flush()
    with pytest.raises(LastwordError, match="still under way"):
        await replayed(chat.turns[0])
    again, _ = await replayed(await chat.send("/stop"))
    assert (again.texts, again.turns[0].recoveries) == (chat.texts, 2)


@pytest.mark.parametrize(
    ("agent", "steps", "ending"),
    [
        ({}, [recorded("x"), provider_error("usage_limit_reached")], ("failed", None)),
        ({}, [prose("Hm."), prose("Yes.")], ("answered", "fallback")),
        ({}, [skip()], ("silent", None)),
        ({"delivery": "automatic"}, [message("Wait"), prose("Yes.")], ("answered", "automatic")),
        ({"omitted_final": "progress"}, [message("A"), final("B")], ("answered", "explicit_final")),
    ],
)
async def test_each_way_of_ending_a_turn_replays(chat, replayed, agent, steps, ending):
    chat.configure(agent=agent)
    chat.model.will(*steps)
    turn = await chat.event("The build broke")
    assert (turn.outcome, turn.released_by) == ending
    again, _ = await replayed(turn)
    assert (again.texts, again.model.count) == (chat.texts, len(steps))


async def test_a_denied_command_is_never_run(chat, replayed):
    wider = {"network": {"enabled": True}}
    chat.model.will(shell("touch proof", ask="May I?", additional_permissions=wider), final("No."))
    asked = chat.post("Do it")
    await chat.press("Deny")
    again, source = await replayed(await chat.turn_of(asked), run_commands=True)
    assert "# Not replayed: approvals and questions." in source
    assert again.texts == ["No."]
    assert list(again.workspace.glob("proof")) == []


async def test_a_path_that_the_model_corrected_is_refused_again(chat, replayed):
    (chat.workspace / "out").mkdir()
    (chat.workspace / "out/a.txt").write_text("a")
    chat.model.will(final("Here.", files=["a.txt"]), final("Here it is.", files=["out/a.txt"]))
    again, _ = await replayed(await chat.send("Send it"))
    assert again.texts == ["Here it is."]


async def test_a_turn_that_adds_a_job_and_the_jobs_own_turn_replay(chat, replayed):
    chat.model.will(schedule("Tea", in_s=600), final("Will do."), skip(), provider_error(400))
    await chat.send("Remind me")
    chat.clock.advance(600)
    for turn in await chat.settle():
        again, source = await replayed(turn)
        assert "# Not replayed: " in source and again.rows("SELECT * FROM jobs") == []
    assert turn.outcome == "failed"


async def test_a_turn_of_another_channel_is_replayed_on_telegram_or_refused(chat, replayed):
    chat.use(bot := Bot())
    bot.add_channel(rooms := Rooms())
    chat.model.will(final("**Bold**"), final("word " * 1000))
    await chat.start()
    for _ in range(2):
        await rooms.say("Hello")
        turns = await chat.settle()
    again, _ = await replayed(turns[0])
    assert again.texts == ["Bold"]
    with pytest.raises(LastwordError, match="replays a turn on Telegram"):
        await replayed(turns[1])
