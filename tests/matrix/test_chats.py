"""What people do in rooms, and what they see. Rooms are encrypted unless a test says otherwise."""

import shutil
from urllib.parse import quote

import pytest

from lastword.channels.matrix.client import MatrixClient
from lastword.testing import Gate, final, hang, message, picture, progress, shell


async def test_a_direct_chat_supports_formatting_edits_reactions_and_commands(world, direct):
    chat, ann = world.chat, world.ann
    chat.model.will(
        final(
            "**Bold** <b>text</b> @room \ud83d [a](https://example.org/?a=1&b=2)\n```py\na<b\n```"
        )
    )
    asked = await direct.say("Show me")
    answer = await direct.shows("Bold")
    assert answer.encrypted and answer.content["m.mentions"] == {}
    html = answer.content["formatted_body"]
    assert html.startswith("<strong>Bold</strong> &lt;b&gt;text&lt;/b&gt; @room ")
    assert html.endswith(
        '<a href="https://example.org/?a=1&amp;b=2">a</a>'
        '<pre><code class="language-py">a&lt;b</code></pre>'
    )

    chat.model.will(
        message(action="react", message_id=asked, emoji="👀", final=False),
        message("Plain", action="edit", message_id=answer.id, final=False),
        message("Mended.", reply_to=asked, final=True),
    )
    assert (await direct.ask("Why bold?", "Mended.", reply_to=answer.id)).reply_to == asked
    assert "Bold <b>" in chat.model.requests[1].news.replace("&lt;", "<").replace("&gt;", ">")
    assert (await ann.read(direct.id))[0].reactions == ["👀"]

    await ann.send(direct.id, {"call_id": "1"}, "m.call.invite")  # encrypted like a message
    await direct.send(msgtype="m.notice", body="From another bot")
    await direct.react(answer, "👍")
    chat.model.will(final("Changed."))
    await ann.edit(direct.id, asked, "Show me more")
    await direct.shows("Changed.")
    assert "Show me more" in chat.model.last.news and "edited" in chat.model.last.news
    assert len(chat.rows("SELECT 1 FROM inbox")) == 3
    await direct.ask("!why", "Turn 1", reply_to=answer.id)
    await direct.ask("!remember I like tea", "Saved to my memory")
    await direct.ask("!memory", "I like tea")

    gate = Gate()
    chat.model.will(gate, hang())
    await direct.say("Work")
    await gate.reached()
    gate.open()
    await direct.ask("!stop", "Stopped")
    assert "!stop" in (await direct.ask("!help", "!new")).text
    assert (await direct.texts())[:3] == ["Plain", "Mended.", "Changed."]


async def test_a_caption_asks_for_a_plan_and_a_number_goes_ahead(world, direct):
    chat, shot = world.chat, await world.ann.upload(picture(), encrypted=True)
    chat.model.will(final("Paint it."), final("Painted."))
    await direct.send(msgtype="m.image", body="!plan Like this", filename="shot.png", **shot)
    await direct.shows("Go ahead")
    assert "shot.png" in chat.model.last.news and "is for planning" in chat.model.last.news
    await direct.ask("1", "Painted.")
    assert 'chose "Go ahead"' in chat.model.last.news


async def test_a_reply_to_an_invalid_event_id_makes_no_request_for_it(world, direct, monkeypatch):
    asked, real = [], MatrixClient.call
    monkeypatch.setattr(MatrixClient, "call", lambda *a, **k: asked.append(a[2]) or real(*a, **k))
    world.chat.model.will(final("Hello."))
    await direct.ask("Hello", "Hello.", reply_to="$" + "x" * 20_000)
    assert 0 < max(map(len, asked)) < 1000


@pytest.mark.parametrize("encrypted", [True, False])
async def test_files_are_received_and_sent_across_a_restart(world, encrypted):
    chat, ann = world.chat, world.ann
    await chat.start()
    room = await world.room(encrypted=encrypted)
    await room.ask("!status", "")
    await chat.crash()
    for data, content in (
        (b"Buy milk", {"msgtype": "m.file", "body": "Read this", "filename": "list.txt"}),
        (picture(), {"msgtype": "m.image", "body": "shot.png"}),
        (b"And bread", {"msgtype": "m.audio", "body": "Voice", "org.matrix.msc3245.voice": {}}),
    ):
        await room.send(**content, **await ann.upload(data, encrypted=encrypted))
    (chat.workspace / "plot.png").write_bytes(picture())
    chat.model.will(message("Here.", files=["plot.png"], final=True))
    await chat.start()
    sent = await room.shows("plot.png")
    assert (sent.content["msgtype"], sent.encrypted) == ("m.image", encrypted)
    assert ("file" in sent.content) == encrypted and await ann.download(sent) == picture()
    assert all(words in chat.model.last.text for words in ("Read this", "list.txt", "And bread"))
    assert next(chat.workspace.rglob("*list.txt")).read_bytes() == b"Buy milk"
    assert next(chat.workspace.rglob("*shot.png")).read_bytes() == picture()

    chat.model.will(progress(wide := "漢字<" * 4_000), final(long := "Many words. " * 5_000))
    file = await room.ask("Tell me all", "answer.md")
    assert "".join((await room.texts())[3:-2]) == wide
    assert (await ann.download(file)).decode().strip() == long.strip()


async def test_a_shared_room_needs_allowing_and_then_a_mention_or_reply(world):
    chat, bot = world.chat, world.bot
    bob, eve = await world.person("bob"), await world.person("eve")
    world.allow(bob)
    await chat.start()
    uninvited = await eve.create(bot)
    room = await world.room(bob, eve, name="Release")
    assert bot not in await eve.members(uninvited)

    await room.say("Not allowed yet", to=bot)
    await room.of(bob).say("!allow")  # a member's
    await room.ask("!allow", "This group is allowed")
    await room.ask("!people", "Release")
    await room.of(eve).say("From a stranger", to=bot)
    root = await room.say("Among ourselves")
    chat.model.will(final("In the room."), final("In the thread."), final("A reply."))
    first = await room.of(bob).ask("Bot: hello", "In the room.", to=bot)
    assert first.thread is None and f'sender_id="{bob.id}"' in chat.model.last.text
    assert (await room.ask("What of it?", "In the thread.", to=bot, thread=root)).thread == root
    assert "Among ourselves" in chat.model.last.text and "hello" not in chat.model.last.text
    await room.ask("Go on", "A reply.", reply_to=first.id)
    taken = chat.rows("SELECT text FROM inbox ORDER BY id")
    assert [row.text for row in taken] == ["allow", "people", "hello", "What of it?", "Go on"]

    # A choice that is too long for a button is a command to type, with this channel's mark.
    menu = await room.ask(f"!people matrix:{room.id}", "Remove")
    assert f"!people matrix:{room.id} remove" in menu.text


async def test_approvals_and_menus_are_answered_by_reaction_or_number(world):
    chat, bot = world.chat, world.bot
    gus = await world.person("gus")
    world.allow(gus)
    chat.configure(access={"guests": [f"matrix:{gus.id}"]})
    await chat.start()
    room = await world.room(gus)
    await room.ask("!allow", "allowed")

    chat.model.will(shell("make docs", ask="To build them"), final("Built."))
    asked = await room.ask("Build", "1. Allow", to=bot)
    await room.of(gus).react(asked, "1️⃣")
    await room.shows("Only a member or an owner")
    await room.react(asked, "1️⃣")
    await room.shows("Built.")
    await room.shows("→ Allowed · Ann")

    chat.model.will(shell("make clean", ask="To tidy"), final("Left."))
    await room.ask("Clean", "make clean", to=bot)
    await room.ask("3", "Left.")
    decisions = chat.rows("SELECT verdict FROM approvals ORDER BY id")
    assert [row.verdict for row in decisions] == ["once", "denied"]

    await room.ask("!people", "2. Gus")
    menu = await room.ask("2", "Make member")
    await room.of(gus).ask("1", "owner", reply_to=menu.id)  # is told who may
    number = next(line[0] for line in menu.text.splitlines() if "Make member" in line)
    await room.ask(number, "member, from now on", reply_to=menu.id)


async def test_a_message_gets_a_last_word_whichever_keys_are_missing(world, direct):
    chat, ann = world.chat, world.ann
    await direct.ask("!status", "")
    olm = ann.client.olm
    olm.create_outbound_group_session(direct.id)
    olm.outbound_group_sessions[direct.id].shared = True  # though nobody was given it
    await direct.say("Secret")
    await chat.until(lambda: chat.rows("SELECT 1 FROM memos WHERE key LIKE 'matrix:locked:%'"))
    await chat.restart(crash=True)
    chat.model.will(final("Please send that again."))
    chat.clock.advance(30)
    await direct.shows("Please send that again.")
    assert "could not be decrypted" in chat.model.last.text

    # With all its keys gone, it takes a new identity, and the chat goes on.
    async def identity():
        return (await ann.call("POST", "keys/query", {"device_keys": {world.bot: []}}))[
            "master_keys"
        ]

    before = await identity()
    await chat.stop()
    shutil.rmtree(world.keys)
    await world.connected()
    chat.model.will(final("I can read you."))
    await direct.ask("Once more", "I can read you.")
    assert "Once more" in chat.model.last.news and await identity() != before


async def test_a_private_answer_avoids_a_room_that_someone_else_was_invited_to(world, direct):
    chat, ann, eve = world.chat, world.ann, await world.person("eve")
    gate = Gate()
    chat.model.will(gate, final("Only for Ann."))
    await direct.say("Tell me")
    await gate.reached()
    await ann.call("POST", f"rooms/{direct.id}/invite", {"user_id": eve.id})
    await chat.until(lambda: not chat.rows("SELECT 1 FROM memos WHERE key LIKE 'matrix:first:%'"))
    gate.open()
    (new,) = await ann.until(ann.invitations, "a new direct chat")
    await ann.join(new)
    assert (await world.seen_by(ann, new).shows("Only for Ann.")).encrypted
    assert await direct.texts() == []


async def test_a_mention_next_to_a_command_is_removed(world):
    chat, bot = world.chat, world.bot
    await chat.start()
    room = await world.room(await world.person("bob"))
    await room.ask("!allow", "allowed")
    link = f"[{bot}](https://matrix.to/#/{bot})"  # as Element X writes it
    named = f"[Bot](https://matrix.to/#/{quote(bot)}?via=test)"
    chat.model.respond = lambda _: final("Heard.")
    for text in (f"{link} !stop", f"{link}:\xa0!stop", f"{named}!stop", f"!stop {link} "):
        await room.ask(text, "", to=bot)
    other = f"[{bot}2](https://matrix.to/#/{bot}2) !stop"
    for text in (f"{link} hello", other):
        await room.ask(text, "Heard.", to=bot)
    taken = [(row.kind, row.text) for row in chat.rows("SELECT kind, text FROM inbox ORDER BY id")]
    assert taken[1:] == [*[("command", "stop")] * 4, ("message", "hello"), ("message", other)]


async def test_the_bots_name_after_a_command_is_dropped_only_if_it_is_a_link(world, direct):
    chat, bot = world.chat, world.bot
    name = "Bot"  # its display name
    plain = {"msgtype": "m.text", "body": f"!stop {name}", "m.mentions": {"user_ids": [bot]}}
    await direct.send(**plain)  # as in a reply to the bot
    pill = f'!stop <a href="https://matrix.to/#/{bot}">{name}</a>'
    await direct.send(**plain, format="org.matrix.custom.html", formatted_body=pill)
    await chat.until(lambda: len(chat.rows("SELECT 1 FROM inbox")) == 2)
    taken = [row.text for row in chat.rows("SELECT text FROM inbox ORDER BY id")]
    assert taken == [f"stop {name}", "stop"]
