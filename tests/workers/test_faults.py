"""Messages are still answered when a worker, the bot or Temporal goes down."""

import signal

import pytest

from lastword.runtime.workers.server import pool
from lastword.runtime.workspace.staging import KEEP_S
from lastword.testing import Gate, final, hang, shell, together
from tests.events.helpers import leave_running
from tests.workers.helpers import doctor, on_site, processes

NO_WORKER = "No worker for site is on. This waits until one comes, or until /stop."
RETURN_S = 100


@pytest.fixture(autouse=True)
def only_the_clock_ends_the_wait_for_a_worker(monkeypatch):
    monkeypatch.setattr(pool, "RETURN_S", RETURN_S)


async def elapse_until(bot, seconds, condition):
    """Move the clock forward in steps of `seconds`, until the condition holds."""
    await bot.until(lambda: condition() or bot.clock.elapse(seconds))


async def test_with_no_worker_a_message_waits_through_restarts_until_one_comes(bot, machine):
    bob, kept = bot.user("Bob"), bot.home.incoming
    for person in (bot.owner, bob):
        await person.send("/project site")
    asked, stopped = bot.post("Read this", file=("a.txt", b"quince")), bob.post("Mine")
    await bot.until(lambda: len(bot.turns) == 2)
    await elapse_until(bot, RETURN_S, lambda: NO_WORKER in bot.texts and NO_WORKER in bob.texts)
    await bob.send("/stop")
    assert (await bot.turn_of(stopped)).outcome == "stopped"
    for crash in (False, True):
        await bot.restart(crash=crash)
        bot.clock.elapse(2 * KEEP_S)  # far longer than the stall timeout
        await bot.send("/status")
        assert "Worker: none is connected" in bot.texts[-1]
    more = bot.post("And this")
    await bot.steered(more)

    gate = Gate()
    bot.model.will(
        gate, shell("cat .lastword/attachments/chat-*/*/a.txt"), final("Read."), final("Bob's.")
    )
    await (laptop := machine("laptop", workers={"runs": 1})).start()
    await gate.reached(bot.patience_s)
    again = bob.post("Mine, again")
    await bot.until(lambda: len(bot.turns) == 3)
    _, checks = await doctor(bot, laptop.env)
    assert checks["workers"] == ("ok", "site: laptop (1 of 1 runs)")
    assert {verdict for verdict, _ in checks.values()} == {"ok"}
    assert " ".join(checks) == "settings worker temporal url workers login sandbox workspace"
    assert checks["workspace"] == ("ok", str(laptop.workspace))
    assert bot.model.count == 1, "Bob's run must wait for the one slot."
    gate.open()
    turn = await bot.turn_of(asked)
    assert turn == await bot.turn_of(more) and turn.outcome == "answered"
    assert (await bot.turn_of(again)).outcome == "answered"
    assert "quince" in bot.model.requests[1].results[0]
    assert bot.texts.count(NO_WORKER) == 1 and bot.texts[-1] == "Read."
    await elapse_until(bot, 3600, lambda: not [*kept.rglob("a.txt")])


async def test_turns_survive_a_killed_bot_and_killed_frozen_or_stopped_workers(bot, machine):
    await on_site(bot, laptop := machine("laptop"))
    await (desk := machine("desk")).start()

    async def start_turn(text, *steps):
        bot.model.will(*steps[:-1], together(gate := Gate(), steps[-1]))
        asked = bot.post(text)
        await gate.reached(bot.patience_s)
        return asked, gate

    # The laptop reconnects in time, so it keeps the conversation although the desk is free.
    asked, _ = await start_turn("The word is quince", hang())
    await desk.ready()
    await laptop.kill()
    bot.model.will(final("One."))
    await laptop.start()
    turn = await bot.turn_of(asked)
    assert (turn.worker, turn.recoveries) == ("laptop", 1)

    asked, _ = await start_turn("Two", hang())
    bot.model.will(final("Two."))
    await bot.restart(crash=True)
    assert (await bot.turn_of(asked)).worker == "laptop"
    assert len({request.thread for request in bot.model.requests}) == 1

    # Only the worker process is frozen. Its Codex goes on, and has a stale answer when it wakes.
    asked, gate = await start_turn("Three", leave_running("sleep 303"), final("Stale."))
    laptop.process.send_signal(signal.SIGSTOP)
    bot.model.respond = lambda _: final("Three." if "Three." not in bot.texts else "It was lost.")
    gate.open()
    await bot.until(lambda: [*bot.app.assembly.worker_server.pool.connections] == ["desk"])
    bot.clock.elapse(RETURN_S)
    assert (await bot.turn_of(asked)).worker == "desk"
    assert "quince" in bot.model.last.text and processes(laptop, "303")
    laptop.process.send_signal(signal.SIGCONT)
    await bot.until(lambda: not processes(laptop, "303"))
    await bot.until(lambda: "laptop" in bot.app.assembly.worker_server.pool.connections)
    await bot.settle()

    asked, gate = await start_turn("Four", final("Four."))
    desk.process.terminate()
    await bot.until(lambda: bot.app.assembly.worker_server.pool.connections["desk"].draining)
    bot.model.will(final("Bob's."))
    await bot.user("Bob").send("/project site")
    assert (await bot.user("Bob").send("Mine")).worker == "laptop"
    gate.open()
    turn = await bot.turn_of(asked)
    assert (turn.worker, turn.recoveries, await desk.process.wait()) == ("desk", 0, 0)
    moved = (
        "This conversation has moved from the worker laptop to desk. "
        "Work that was not committed and pushed stayed on laptop."
    )
    texts = [text for text in bot.texts[1:] if text != "It was lost."]
    assert texts == ["One.", "Two.", moved, "Three.", "Four."]


async def test_while_temporal_is_down_runs_go_on_and_new_ones_wait(bot, machine, temporal):
    await on_site(bot, machine("laptop"))
    bob, cy = bot.user("Bob"), bot.user("Cy")
    await bob.send("/project site")
    bot.model.will(gate := Gate(), final("Under way."), final("Local."), final("New."))
    asked = bot.post("One")
    await gate.reached(bot.patience_s)
    temporal.kill()
    try:
        waiting = bob.post("Two")
        await elapse_until(bot, 0.05, lambda: "Temporal" in bob.texts[-1])
        assert temporal.address in bot.app.assembly.worker_server.scheduler.problem
        gate.open()
        assert (await bot.turn_of(asked)).recoveries == 0
        assert (await cy.send("Three")).worker is None
        code, checks = await doctor(bot, bot.env)
        assert (code, checks["temporal"][0], checks["workers"][0]) == (1, "FAIL", "ok")
    finally:
        temporal.start()  # with none of its earlier state
    assert (await bot.turn_of(waiting)).worker == "laptop"
    assert (bot.texts[1:], cy.texts, bob.texts[2:]) == (["Under way."], ["Local."], ["New."])
    await elapse_until(bot, 0.05, lambda: not bot.app.assembly.worker_server.scheduler.problem)
