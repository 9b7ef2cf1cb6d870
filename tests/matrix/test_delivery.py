"""Each message is received once and each answer is shown once, whatever the network does."""

import asyncio
import json
from dataclasses import replace
from functools import partial

from benchmarks.matrix_server import LATE_ERROR, LOST_REQUEST, LOST_RESPONSE, SERVER_ERROR
from lastword.channels import REPEAT_MARK, Address, Button, Retry, Sent, Status
from lastword.runtime.store.reports.audit import audit
from lastword.testing import Gate, final, hang, progress, prose, together

SEND = "PUT .*/send/"


async def test_a_send_with_an_unknown_outcome_is_shown_once_and_unmarked(world, direct):
    chat, proxy = world.chat, world.proxy
    faults = [LOST_RESPONSE] * 4 + [LATE_ERROR, LOST_REQUEST, SERVER_ERROR, None]
    proxy.fail(SEND, *faults, *faults)
    chat.model.will(progress("Looking"), final("Done."))
    await direct.ask("Deploy", "Done.")
    assert await direct.texts() == ["Looking", "Done."]
    assert len(proxy.called(SEND)) == 16 and len({e.line for e in proxy.called(SEND)}) == 2

    await crash_during_send(world, direct, "Across a crash.", LOST_RESPONSE)
    await chat.start()
    assert (await direct.texts())[2:] == ["Across a crash."]
    await chat.flush()
    assert audit(chat.home.database, chat.clock.now()).findings == []


async def test_a_forgotten_transaction_is_found_in_history_or_resent_with_a_mark(world, direct):
    def a_day_passes():
        world.chat.clock.advance(86_400)

    def the_device_is_logged_out():
        token = json.loads((world.keys / "device.json").read_text())["token"]
        world.synapse.call("POST", "_matrix/client/v3/logout", {}, token)

    shown = []
    for forget in (the_device_is_logged_out, a_day_passes):
        for fault, mark in ((LOST_RESPONSE, ""), (LOST_REQUEST, f"\n\n{REPEAT_MARK}")):
            await crash_during_send(world, direct, answer := f"Answer {len(shown)}.", fault)
            forget()
            await world.connected()
            shown.append(answer + mark)
            assert await direct.texts() == shown
            assert len(world.proxy.called(SEND)) == bool(mark)


async def crash_during_send(world, room, answer, fault):
    """Crash the bot while every attempt to send this answer fails with `fault`."""
    world.proxy.calls.clear()
    world.proxy.fail(SEND, *[fault] * 1000)
    world.chat.clock.pause()
    world.chat.model.will(final(answer))
    await room.say("Deploy")
    await world.chat.until(lambda: len(world.proxy.called(SEND)) > 1, "a second try")
    await world.chat.crash()
    world.chat.clock.resume()
    world.proxy.fail(SEND)


async def test_a_gap_is_filled_and_a_first_start_answers_no_history(world):
    chat = world.chat
    await chat.start()
    room = await world.room(encrypted=False)
    await room.ask("!status", "")
    await chat.stop()
    words = [f"Word{number}" for number in range(60)]  # more than one sync holds
    for word in words:
        await room.person.call(
            "PUT",
            f"rooms/{room.id}/send/m.room.message/{word}",
            {"msgtype": "m.text", "body": word},
        )
    chat.model.respond = lambda _: final("Read.")
    await world.connected()
    await chat.settle()
    assert world.proxy.called("/messages")
    assert [row.text for row in chat.rows("SELECT text FROM inbox ORDER BY id")][1:] == words

    await chat.stop()
    await room.say("Before the first start")
    for file in chat.home.path.glob("lastword.db*"):
        file.unlink()
    await world.connected()
    await room.ask("After it", "Read.")
    assert [row.text for row in chat.rows("SELECT text FROM inbox")] == ["After it"]


async def test_the_sync_token_waits_for_the_commit(world, direct, monkeypatch):
    chat = world.chat
    await direct.ask("!status", "")
    await chat.stop()
    await direct.say("Deploy")
    cut_off = []

    async def never_commits(inbounds):
        cut_off.extend(inbounds)
        await asyncio.Event().wait()

    with monkeypatch.context() as patch:
        from lastword.channels.matrix.channel import MatrixChannel

        attach = MatrixChannel.attach
        patch.setattr(
            MatrixChannel,
            "attach",
            lambda self, host: attach(self, replace(host, accept=never_commits)),
        )
        await chat.start()
        await chat.until(lambda: cut_off, "the message to be read")
        await chat.flush()
        await chat.crash()
    chat.model.will(final("Done."))
    await chat.start()
    await direct.shows("Done.")


async def test_answers_obey_the_rate_limit_and_take_priority_over_statuses(world, direct):
    chat, other = world.chat, await world.room()
    await other.ask("!status", "")
    status = Status("Thinking", "5 s", Button("Stop", "stop:1"))
    show_status = partial(chat.app.engine.outbox.send_once, Address("matrix", other.id), status)
    assert isinstance(await show_status(), Sent)

    world.synapse.limit(world.bot, per_second=1, burst=1)
    chat.clock.pause()
    chat.model.will(progress("One"), progress("Two"), final("Three"))
    await direct.say("Count")
    await chat.until(lambda: chat.rows("SELECT 1 FROM memos WHERE key = 'flood:matrix'"), "a 429")
    assert isinstance(await show_status(), Retry)  # in another room too
    await direct.shows("Three")
    assert await direct.texts() == ["One", "Two", "Three"]
    assert await show_status() == Retry("the server's rate is kept for answers")
    assert "flood_wait" in chat.turns[-1].attempts


async def test_an_outage_of_matrix_or_telegram_does_not_block_the_other(world):
    chat = world.chat
    chat.configure(telegram=world.telegram)
    await chat.start()
    room, gates = await world.room(), (Gate(), Gate())
    chat.model.will(gates[0], final("Hello, Telegram."), when="From Telegram")
    chat.model.will(gates[1], final("Hello, Matrix."), when="From Matrix")
    chat.post("From Telegram")
    await room.say("From Matrix")
    for gate in gates:  # both turns are under way at once
        await gate.reached()

    async with chat.telegram.outage():
        for gate in gates:
            gate.open()
        await room.shows("Hello, Matrix.")
        chat.model.will(final("Matrix goes on."), when="Telegram is down")
        await room.ask("Telegram is down", "Matrix goes on.")
        assert chat.texts == []
    await chat.receives("Hello, Telegram.")

    async with world.proxy.offline():
        await room.say("Matrix was down")
        chat.model.will(final("Telegram goes on."), when="Matrix is down")
        await chat.send("Matrix is down")
        assert chat.texts[1:] == ["Telegram goes on."]
        chat.model.will(final("Matrix is back."), when="Matrix was down")
    await room.shows("Matrix is back.")
    assert await room.texts() == ["Hello, Matrix.", "Matrix goes on.", "Matrix is back."]


async def test_a_status_has_no_details_and_is_found_after_a_kill(world, direct, monkeypatch):
    from lastword.channels.matrix.channel import MatrixChannel

    chat, send, parts, shown = world.chat, MatrixChannel.send, [], []

    async def lose_first_status(self, address, part, **options):
        result = await send(self, address, part, **options)
        parts.append(part | {"result": result})
        if "!stop" in str(part) and isinstance(result, Sent) and not shown:
            shown.append(result.message_id)
            await asyncio.Event().wait()
        return result

    await chat.stop()
    chat.configure(agent={"status_after_s": 0.2})
    monkeypatch.setattr(MatrixChannel, "send", lose_first_status)
    await chat.start()
    commentary = together(prose("Thinking aloud", closing=False), progress("Working"))
    chat.model.will(hang(), commentary, gate := Gate(), final("Done."))
    await direct.say("Work")
    await chat.until(lambda: shown and chat.model.count)
    await chat.restart(crash=True)
    await chat.until(lambda: any(it["do"] == "delete" and it["id"] in shown for it in parts))
    await gate.reached()
    parts.clear()
    await chat.until(lambda: any(it["do"] == "edit" for it in parts))
    assert "Thinking aloud" not in str(parts)
    gate.open()
    await direct.shows("Done.")
