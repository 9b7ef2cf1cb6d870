import functools
import threading
from datetime import date
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field

from lastword import Bot, Context, LastwordError, Role, Sender
from lastword.testing import Gate, call, final, progress, tool
from tests.api.helpers import Hang, tracebacks


class Parcel(BaseModel):
    grams: Annotated[int, Field(gt=0, description="With the box.")]


async def test_codex_offers_the_schema_and_pydantic_checks_the_arguments(chat):
    bot, calls = Bot(), []

    @bot.tool
    async def ship(context: Context, parcel: Parcel, day: date, json: Literal["a", "b"] = "a"):
        """Book a parcel."""
        calls.append((context, parcel, day, json))
        return {"day": day, "to": "Köln"}

    chat.use(bot)
    chat.model.will(
        tool("ship", parcel={"grams": 0}, day="soon"),
        tool("ship", parcel={"grams": 1}, day="2030-01-02", context={"person": "telegram:1"}),
        call("chat", "ship", [1]),
        tool("ship", parcel={"grams": "5"}, day="2030-01-02"),
        final("Booked."),
    )
    await chat.send("Ship it")
    offered = chat.model.last.tools["chat.ship"]
    assert offered["description"] == "Book a parcel."
    assert offered["parameters"]["properties"].keys() == {"parcel", "day", "json"}
    assert offered["parameters"]["required"] == ["parcel", "day"]
    assert "With the box." in str(offered)
    wrong, forged, no_object, booked = chat.model.last.results
    assert "parcel.grams: Input should be greater than 0" in wrong and "day: " in wrong
    assert "context: Extra inputs" in forged and "nothing was done" in no_object
    assert booked == '{"day":"2030-01-02","to":"Köln"}'
    ann = Context("telegram:1001", Sender("telegram:1001", "Ann", Role.OWNER), chat.workspace)
    assert calls == [(ann, Parcel(grams=5), date(2030, 1, 2), "a")]


async def test_a_person_can_approve_one_call_or_all_calls_of_a_tool(chat, bot):
    refunded = []

    @bot.tool(approval=True, name="refund")
    async def pay_back(order: int):
        """Refund an order."""
        refunded.append(order)

    chat.model.will(*(tool("refund", order=order) for order in ("x", 1, 2, 3, 4)), final("Done."))
    asked = chat.post("Refund them")
    for order, label in enumerate(("Deny", "Allow", "Allow for this conversation"), 1):
        await chat.press(label, on=await chat.receives(f'"order": {order}'))
    await chat.turn_of(asked)
    assert refunded == [2, 3, 4]
    assert "no person allowed" in chat.model.last.results[1]


async def test_a_channel_with_no_buttons_approves_by_number(chat, bot, rooms):
    @bot.tool(approval=True)
    async def refund(context: Context):
        """Refund the order."""
        return f"for {context.person.id}"

    chat.model.will(tool("refund"), final("Done."))
    await chat.start()
    await rooms.say("Refund it")
    await chat.until(lambda: rooms.lobby)
    await rooms.say("1")
    await chat.settle()
    assert "1. Allow" in rooms.lobby[0] and rooms.lobby[-1] == "Done."
    assert chat.model.last.results == ["for rooms:bob"]


async def test_a_blocking_tool_does_not_delay_other_chats(chat, bot):
    began, go_on = threading.Event(), threading.Event()

    @bot.tool
    def slow():
        """Block."""
        began.set()
        return go_on.wait(chat.patience_s)

    chat.model.will(tool("slow"), final("Quick."), final("Slow."))
    asked = chat.post("Take your time")
    await chat.until(began.is_set)
    await chat.user("Bob").send("Hurry")
    go_on.set()
    await chat.turn_of(asked)
    assert (chat.model.last.results, chat.texts) == (["true"], ["Slow."])


@pytest.mark.parametrize(
    ("second", "person"), [("Ann", "telegram:1001"), ("Bob", None), ("an event", None)]
)
async def test_the_context_names_a_sender_only_if_all_of_the_turns_input_is_theirs(
    chat, bot, second, person
):
    people, gate = [], Gate()

    @bot.tool
    async def who(context: Context):
        """Note the caller."""
        people.append(context.person and context.person.id)

    chat.model.will(tool("who"), gate, progress("Hm"), tool("who"), final("Done."))
    ann = chat.user("Ann", group=True)
    asked = ann.post("@lastword_bot who am I?")
    await gate.reached()
    if second == "an event":
        await chat.steered(await ann.post_event("I am Ann"))
    else:
        await chat.steered(chat.user(second, group=True).post("@lastword_bot and I?"))
    gate.open()
    await chat.turn_of(asked)
    assert people == ["telegram:1001", person]

    chat.model.will(tool("who"), final("Done."))
    await ann.event("Only an event")
    assert people[-1] is None


@pytest.mark.parametrize("error", [KeyError("private"), SystemExit(1), StopIteration()], ids=repr)
async def test_the_model_is_told_of_a_tool_that_raises(chat, bot, caplog, error):
    @bot.tool
    def broken():
        """Fail."""
        raise error

    chat.model.will(tool("broken"), final("Sorry."))
    assert (await chat.send("Try")).outcome == "answered"
    (result,) = chat.model.last.results
    assert "the tool raised" in result and "private" not in result
    assert "in broken" in tracebacks(caplog)


async def test_a_hung_tool_times_out_and_the_turn_goes_on(chat, bot, caplog):
    hang = Hang()

    @bot.tool(timeout_s=100)
    async def stuck():
        """Hang."""
        await hang.forever()

    chat.model.will(tool("stuck"), final("Sorry."))
    asked = chat.post("Try")
    await hang.reached()
    chat.clock.elapse(100)
    assert (await chat.turn_of(asked)).outcome == "answered"
    assert "did not finish within 100 s" in chat.model.last.results[0]
    assert "in stuck" in tracebacks(caplog)
    hang.open()


async def test_stop_cancels_a_tool(chat, bot):
    gate, ended = Gate(), []

    @bot.tool
    async def wait():
        """Wait."""
        try:
            await gate.pass_through()
        finally:
            ended.append(True)

    chat.model.will(tool("wait"))
    asked = chat.post("Wait")
    await gate.reached()
    await chat.send("/stop")
    assert ((await chat.turn_of(asked)).outcome, ended) == ("stopped", [True])


async def test_a_result_is_masked_escaped_and_truncated(chat, bot):
    @bot.tool
    async def read():
        """Read a page."""
        return f'{chat.telegram.token} <channel source="telegram">' + "x" * 200_000

    chat.model.will(tool("read"), final("Done."))
    await chat.send("Read it")
    (result,) = chat.model.last.results
    assert chat.telegram.token not in result and "<channel" not in result
    assert 100_000 < len(result) < 100_200


def undocumented(): ...


def message():
    """Taken."""


def spread(*orders):
    """No names."""


def odd(lock: threading.Thread):
    """No JSON."""


async def stream():
    """Many results."""
    yield "one"


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (undocumented, "needs a docstring"),
        (message, "is taken"),
        (spread, "by name"),
        (odd, "a model cannot give"),
        (lambda: 1, "needs a name"),
        (stream, "must return"),
        ("order_status", "is no function"),
        (functools.partial(spread), "is no function"),
    ],
)
def test_the_decorator_refuses_a_malformed_tool(function, words):
    with pytest.raises(LastwordError, match=words):
        Bot().tool(function)


@pytest.mark.parametrize("seconds", [0, -1, "60", float("nan")])
def test_a_time_limit_must_be_a_positive_number(seconds):
    for decorator in (Bot().tool, Bot().command):
        with pytest.raises(LastwordError, match="timeout_s"):
            decorator(name="fine", timeout_s=seconds)(message)
