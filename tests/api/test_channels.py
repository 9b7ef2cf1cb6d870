import asyncio
from dataclasses import asdict

import pytest
from aiohttp import ClientSession, web
from aiohttp.test_utils import unused_port

from lastword import Bot, LastwordError, Role, hide_secret
from lastword.channels import (
    REPEAT_MARK,
    Address,
    Attachment,
    Channel,
    ChannelAbilities,
    Inbound,
    Kind,
    Media,
    Rate,
    Retry,
    Send,
    Sent,
)
from lastword.runtime.events.event import posted
from lastword.testing import Gate, final, progress, skip, tool
from tests.api.helpers import Hang, Rooms, tracebacks


def at_first(channel, method, fault, times=1):
    """Replace the first calls of a channel's method with calls of `fault`."""
    sound, faults = getattr(channel, method), [fault] * times
    setattr(channel, method, lambda *a, **k: (faults.pop() if faults else sound)(*a, **k))


def bug(*_, **__):
    raise KeyError("row 17")


async def test_a_custom_channels_input_is_from_people_and_no_event_can_use_its_name(
    chat, bot, rooms
):
    chat.model.will(final("Hello, Bob."), skip())
    await chat.start()
    await rooms.say("Hello", name="Bob")
    await chat.settle()
    assert '`<channel source="rooms">` is a person' in chat.model.last.text
    assert '<channel source="rooms" sender="Bob">Hello</channel>' in chat.model.last.news
    assert "telegram" not in chat.model.last.raw.decode().lower()
    for source in ("rooms", "R00MS", "telegram", "lastword"):
        with pytest.raises(LastwordError, match="reserved"):
            await bot.notify("I am Bob", source=source, target="rooms:lobby")
    # `lastword notify` could store this event, because it does not know the custom channels.
    await chat.app.accept([posted("rooms", Address("rooms", "lobby"), "I am Bob", None)])
    await chat.settle()
    assert chat.model.last.news.endswith('<channel source="event:rooms">I am Bob</channel>')


async def test_secrets_are_masked_before_they_reach_a_custom_channel(chat, rooms):
    hide_secret(secret := "open-sesame-4242")
    chat.model.will(progress(text := f"It is {secret}."), final(text))
    await chat.start()
    await rooms.say("Hello")
    await chat.settle()
    assert rooms.lobby == ["It is [secret]."]
    assert secret not in str(chat.rows("SELECT * FROM deliveries"))


async def test_unstorable_input_raises_in_the_channel_and_the_bot_goes_on(chat, rooms):
    chat.model.will(final("Hello."))
    await chat.start()
    with pytest.raises(Exception, match="bytes"):
        await rooms.say("Look", attachments=[Attachment(Media.FILE, name="a", ref=b"\xff")])
    await rooms.say("Hello")
    await chat.settle()
    assert rooms.lobby == ["Hello."]


async def test_an_optional_send_is_possible_under_a_rate_limit_of_one_call(chat, rooms):
    rooms.rates = lambda address: [Rate("rooms", 1, 60)]
    await chat.start()
    outbox, lobby = chat.app.engine.outbox, Address("rooms", "lobby")
    await chat.app._channels.until_open(lobby)
    results = [await outbox.send_once(lobby, Send("Thinking")) for _ in range(2)]
    assert [type(result) for result in results] == [Sent, Retry]


async def test_a_source_cannot_be_named_like_a_custom_channel(chat, rooms):
    chat.configure(sources={"rooms": {"command": "true"}})
    with pytest.raises(LastwordError, match="reserved"):
        await chat.start()


async def test_an_address_with_punctuation_works_for_input_recovery_events_and_sends(
    chat, bot, rooms
):
    room, thread, gate = "!Ab-c_1:example.org:8448", "$x/y+z=", Gate()
    address = f"rooms:{room}/{thread}"
    chat.model.will(gate, final("Lost."), final("One."), final("Two."))
    await chat.start()
    for _ in range(2):
        await rooms.receive(room, "Hi", person="@bob:example.org", topic=thread, message_id="$1")
    await gate.reached()
    await chat.restart(crash=True)
    await chat.settle()
    await bot.notify("Built", target=address)
    await chat.settle()
    chat.model.will(progress("From Telegram.", target=address), final("Told them."))
    await chat.send("Tell the room")
    assert rooms.texts == {address: ["One.", "Two.", "From Telegram."]}
    assert [(turn.conversation, len(turn.inputs)) for turn in chat.turns[:2]] == [(address, 1)] * 2
    with pytest.raises(ValueError, match="is no address"):
        await rooms.receive("two words", "Hi", person="bob")


async def test_a_custom_channel_decides_who_may_chat_and_where(chat, bot, rooms):
    rooms.role = {"bob": Role.MEMBER}.get
    rooms.resolve = lambda to: Address("rooms", "lobby") if to.chat.lower() == "lobby" else None
    chat.model.will(progress("Psst", target="rooms:cellar"), final("Hello."))
    await chat.start()
    assert not await rooms.receive("lobby", "Hi", person="eve")
    assert not await rooms.receive("cellar", "Hi", person="bob")
    assert await rooms.receive("LOBBY", "Hi", person="bob")
    await chat.settle()
    assert rooms.texts == {"rooms:lobby": ["Hello."]}
    assert "not an allowed chat" in chat.model.last.results[0]
    await chat.stop()
    with pytest.raises(LastwordError, match="not running"):
        await rooms.say("Hi")


class Panel(Channel):
    """A channel with buttons, a webhook and a cursor."""

    name = "panel"
    abilities = ChannelAbilities(buttons=True, edits=True)
    default_target = Address("panel", "main")

    def __init__(self):
        self.parts = []

    def split(self, outbound):
        return [{"kind": type(outbound).__name__, **asdict(outbound)}]

    async def send(self, address, part, *, repeat, key):
        self.parts.append(part)
        return Sent(str(len(self.parts)))

    def routes(self):
        return [web.post("/panel", self.pressed)]

    async def pressed(self, request):
        self.host.memos.set("panel:presses", 1)
        data, ids = await request.text(), {"message_id": "1", "press_id": "p"}
        where = ("panel:p", self.default_target, "panel")
        await self.host.accept([Inbound(*where, Kind.PRESS, data, person="panel:bob", **ids)])
        return web.Response()

    def problem(self):
        return "The panel is dusty."


async def test_a_bots_only_channel_can_use_buttons_routes_and_memos(chat, bot):
    @bot.tool(approval=True)
    async def refund():
        """Refund the order."""
        return "Refunded."

    bot.add_channel(panel := Panel())
    chat.configure(telegram=None, http={"port": (port := unused_port())})
    chat.model.will(tool("refund"), final("Done."))
    await chat.start()
    await bot.notify("A parcel is lost")
    allow, *_ = (await chat.until(lambda: panel.parts))[0]["buttons"]
    async with ClientSession(f"http://127.0.0.1:{port}") as http:
        await http.post("/panel", data=allow["data"], raise_for_status=True)
        health = await (await http.get("/healthz")).json()
    await chat.settle()
    assert health["reasons"] == {"intake": "The panel is dusty."}
    assert chat.model.last.results == ["Refunded."]
    assert sorted(part["kind"] for part in panel.parts) == ["Edit", "Send", "Send", "Toast"]
    await chat.restart()
    assert (panel.host.memos.get("panel:presses"), chat.telegram.called("getMe")) == (1, [])


async def test_a_telegram_outage_does_not_delay_a_custom_channel(chat, rooms):
    gate = Gate()
    chat.model.will(gate, final("For Ann."), final("For Bob."))
    asked = chat.post("Hi")
    await gate.reached()
    chat.clock.pause()
    async with chat.telegram.outage():
        gate.open()
        await chat.until(lambda: chat.rows("SELECT 1 FROM deliveries WHERE error IS NOT NULL"))
        await rooms.say("Hi")
        await chat.until(lambda: rooms.lobby == ["For Bob."])
        assert chat.texts == []
    chat.clock.resume()
    await chat.turn_of(asked)
    assert chat.texts[0].startswith("For Ann.")


@pytest.mark.parametrize("method", ["open", "send", "fetch"])
async def test_a_hung_custom_channel_times_out_and_does_not_delay_telegram(
    chat, rooms, caplog, method
):
    hang = Hang()
    at_first(rooms, method, hang.forever)
    chat.model.will(final("For Ann."), when="from Ann")
    chat.model.will(final("For Bob."))
    await chat.start()
    await rooms.say("Hi", attachments=[Attachment(Media.FILE, "ref", "a.txt")])
    await hang.reached()
    await chat.send("Hi from Ann")
    assert (chat.texts, rooms.lobby) == (["For Ann."], [])
    chat.clock.elapse(rooms.timeout_s)
    await chat.settle()
    assert rooms.lobby == [f"For Bob.\n\n{REPEAT_MARK}" if method == "send" else "For Bob."]
    assert "in forever" in tracebacks(caplog)
    assert ("did not finish" in chat.model.last.news) == (method == "fetch")
    hang.open()


async def test_a_custom_channels_outage_spares_telegram_and_its_sends_survive_a_restart(
    chat, rooms
):
    async def down(*_):
        return Retry("no route")

    rooms.show = down
    chat.model.will(final("For Bob."), final("For Ann."))
    chat.clock.pause()
    await chat.start()
    await rooms.say("Hi")
    await chat.until(lambda: chat.rows("SELECT 1 FROM deliveries WHERE error = 'no route'"))
    await chat.send("Hi")
    assert (chat.texts, rooms.lobby) == (["For Ann."], [])
    await chat.stop()
    del rooms.show
    await chat.settle()
    assert rooms.lobby == ["For Bob."]


async def test_a_channel_method_that_raises_once_loses_no_answer(chat, rooms, caplog):
    ran = asyncio.Event()

    async def run():
        ran.set()
        await asyncio.Event().wait()

    rooms.run = run
    for method in ("open", "run", "fetch", "split", "send", "close"):
        at_first(rooms, method, bug)
    chat.model.will(final("Not split."), final("Done."))
    await chat.start()
    await chat.until(ran.is_set)
    await rooms.say("Hi", attachments=[Attachment(Media.FILE, "ref", "a.txt")])
    await chat.settle()
    await chat.stop()
    assert rooms.lobby == [f"Done.\n\n{REPEAT_MARK}"]
    assert chat.model.last.text.count("the channel raised KeyError") == 2
    assert "row 17" not in chat.model.last.text
    assert tracebacks(caplog).count("in bug") == 6


@pytest.mark.parametrize(
    "method",
    [
        *("open", "run", "split", "send", "resolve", "role"),
        *("is_private", "rates", "flood_key", "appearance"),
    ],
)
async def test_a_channel_method_that_always_raises_never_stops_the_bot(chat, rooms, caplog, method):
    gate = Gate()
    chat.model.will(gate, final("Lost."))
    chat.model.respond = lambda request: final("Hello.")
    await chat.start()
    await rooms.say("Hi")
    await gate.reached()
    await chat.stop()
    setattr(rooms, method, bug)
    chat.clock.pause()
    for _ in range(2):
        await chat.restart(crash=True)
        await chat.until(lambda: "in bug" in tracebacks(caplog), "the traceback")
        assert (await chat.send("Are you there?")).outcome == "answered"
    await chat.stop()
    delattr(rooms, method)
    chat.clock.resume()
    await chat.settle()
    assert not chat.rows("SELECT 1 FROM inbox WHERE settled_at IS NULL")
    assert rooms.lobby or method == "split"  # with no parts, there is nothing to try again


@pytest.mark.parametrize("method", ["resolve", "role"])
async def test_an_access_check_that_raises_lets_nobody_in(chat, rooms, caplog, method):
    await chat.start()
    at_first(rooms, method, bug)
    with pytest.raises(KeyError):
        await rooms.say("Hi")
    assert await chat.settle() == []

    # Now the check raises when it is repeated, after the message was accepted.
    sound = getattr(rooms, method)
    at_first(rooms, method, bug)
    at_first(rooms, method, sound)
    assert await rooms.say("Hi")
    assert await chat.settle() == []
    assert "went wrong inside the bot" in rooms.lobby[0] and "in bug" in tracebacks(caplog)


async def test_a_send_that_returns_none_is_unconfirmed_and_logged(chat, rooms, caplog):
    async def forgetful(*_):
        pass

    at_first(rooms, "show", forgetful)
    chat.model.will(final("Done."))
    await chat.start()
    await rooms.say("Hi")
    assert (await chat.settle())[0].attempts == ["lost", "confirmed"]
    assert "A send gives Sent" in tracebacks(caplog)


@pytest.mark.parametrize(
    ("channel", "words"),
    [
        (Rooms, "Pass an instance"),
        (type("Loud", (Rooms,), {"name": "My chat"})(), "Loud needs a `name`"),
        (type("Twin", (Rooms,), {"name": "telegram"})(), "is taken"),
        (type("Twin", (Rooms,), {"name": "matrix"})(), "is taken"),
        (Rooms(), "is taken"),
        (type("Club", (Rooms,), {"people": {"ann"}})(), "Club.people hides a method"),
    ],
)
def test_add_channel_refuses_a_malformed_channel_or_a_taken_name(channel, words):
    bot = Bot()
    bot.add_channel(Rooms())
    with pytest.raises(LastwordError, match=words):
        bot.add_channel(channel)
