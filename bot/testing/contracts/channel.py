"""Defines the tests that every `Channel` implementation must pass."""

import asyncio
import json
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from uuid import uuid4

import pytest
import pytest_asyncio

from ...bot import Bot
from ...channels import (
    REPEAT_MARK,
    Address,
    Button,
    Channel,
    Delete,
    Edit,
    Outbound,
    React,
    Result,
    Retry,
    Send,
    Sent,
    Status,
    Typing,
    Unknown,
)
from ...registry import BUILT_IN_CHANNEL_NAMES
from ...runtime.types.extensions import Context
from ..chat import Chat
from ..steps import final, progress

_POLL_S = 0.01


class ChannelContract:
    """A reusable test suite for a channel, which runs it in a real bot with the fake agent.

    Subclass it as `Test…`, with a fixture `channel`, and implement `say` and `shown` to act as the
    person in the chat.
    """

    async def say(self, text: str) -> None:
        """Send `text` to the bot as an allowed person, always in the same conversation."""
        raise NotImplementedError("A channel's contract needs `say`.")

    async def shown(self) -> Sequence[str]:
        """Return the bot's messages that the person sees, oldest first. The list may lag."""
        raise NotImplementedError("A channel's contract needs `shown`.")

    async def say_as_stranger(self, text: str) -> None:
        """Send `text` to the bot as someone who is not allowed. Implementing this is optional."""
        pytest.skip("It needs `say_as_stranger`.")

    def outage(self) -> AbstractAsyncContextManager[object]:
        """Return a context in which the channel cannot reach its server. This is optional."""
        pytest.skip("It needs `outage`.")

    @pytest_asyncio.fixture(loop_scope="function")
    async def context(self, channel: Channel, chat: Chat) -> AsyncIterator[Context]:
        """Start the bot, and return a command's context, which names the person's conversation."""
        bot, found = Bot(), []

        @bot.command
        async def where(context: Context) -> str:
            """Note the context."""
            found.append(context)
            return "Noted."

        if channel.name in BUILT_IN_CHANNEL_NAMES:
            bot.extensions.channels[channel.name] = channel
        else:
            bot.add_channel(channel)
        chat.use(bot)
        chat.use_fake_agent()
        chat.configure(telegram=None)
        await chat.start()
        await self.say("/where am I")
        await self._wait_for_text("Noted.", chat)
        yield found[0]
        await chat.crash()  # before the fixtures stop the channel's server

    async def _wait_until_shown(
        self, ready: Callable[[list[str]], bool], chat: Chat, failure: str
    ) -> list[str]:
        """Poll `shown` until `ready` accepts it, because a sent message may arrive late."""
        __tracebackhide__ = True
        deadline = asyncio.get_running_loop().time() + chat.patience_s
        while not ready(shown := list(await self.shown())):
            await chat.until(lambda: True)  # raises what has gone wrong meanwhile
            if asyncio.get_running_loop().time() > deadline:
                raise AssertionError(f"{failure} It shows {shown}.")
            await asyncio.sleep(_POLL_S)
        return shown[1:]  # without the answer to /where

    async def _wait_for_text(self, words: str, chat: Chat) -> list[str]:
        __tracebackhide__ = True
        failure = f"{words!r} never came."
        await self._wait_until_shown(
            lambda shown: any(words in text for text in shown), chat, failure
        )
        await chat.settle()
        return list(await self.shown())[1:]

    async def test_a_person_is_known_and_answered_once(
        self, channel: Channel, context: Context, chat: Chat
    ) -> None:
        address = Address.parse(context.conversation)
        assert channel.resolve(address) == address, "Input must come under the one spelling."
        assert context.arguments == "am I"
        assert context.person and context.person.id.startswith(f"{channel.name}:")
        chat.model.will(progress("Looking"), final("1 < 2 & 3 > 2, Grüße 👋"), final("Again."))
        await self.say("Is a < b & c? 🙂")
        await self._wait_for_text("Grüße", chat)
        assert f'<channel source="{channel.name}"' in chat.model.last.text
        assert "Is a < b & c? 🙂" in chat.model.last.text
        assert chat.turns[0].attempts == ["confirmed"] * 2, "A send that is shown gives Sent."
        await chat.restart()
        await self.say("Is a < b & c? 🙂")  # the same words are a new message
        shown = await self._wait_for_text("Again.", chat)
        assert list(shown) == ["Looking", "1 < 2 & 3 > 2, Grüße 👋", "Again."]

    async def test_a_long_answer_arrives_whole_and_in_order(
        self, context: Context, chat: Chat
    ) -> None:
        words = [f"word{number}" for number in range(1_200)]
        chat.model.will(final(" ".join(words)))
        await self.say("Tell me all")
        shown = await self._wait_for_text(words[-1], chat)
        assert " ".join(shown).split() == words

    async def test_a_repeat_is_marked_on_every_part(
        self, channel: Channel, context: Context, chat: Chat
    ) -> None:
        results = await _send(channel, context, Send("x" * 9_000), repeat=True)
        assert all(isinstance(result, Sent) for result in results), (
            f"No room for the mark? {results}"
        )
        shown = await self._wait_until_shown(
            lambda s: len(s) > len(results), chat, "A part is missing."
        )
        assert [REPEAT_MARK in text for text in shown] == [True] * len(results), "No repeat mark."

    async def test_it_does_what_its_abilities_say(
        self, channel: Channel, context: Context, chat: Chat, tmp_path: Path
    ) -> None:
        async def sent(outbound: Outbound, key: str | None = None) -> str:
            *_, last = results = await _send(channel, context, outbound, key=key)
            assert isinstance(last, Sent), f"{outbound} gave {results}."
            return last.message_id

        abilities, stop = channel.abilities, Button("Stop", "stop:1")
        first = await sent(Send("First"), "a key")
        if abilities.dedup_s:
            await sent(Send("First"), "a key")
        await sent(Send("Second"))
        shown = await self._wait_for_text("Second", chat)
        assert shown == ["First", "Second"], "With dedup_s, a key shows only once."
        if abilities.edits:
            await sent(Edit(first, "Edited"))
            shown = await self._wait_for_text("Edited", chat)
            assert shown == ["Edited", "Second"], "An edit replaces its message."
        if abilities.reactions:
            await sent(React(first, "👍"))
        if abilities.typing_s:
            await sent(Typing())
        if abilities.status:
            status = await sent(Status("Thinking", "5 s", stop))
            await sent(Status("Thinking", "10 s", stop, status))
            await sent(Delete(status))
            await sent(Send("Third"))
            left = [*shown, "Third"]
            await self._wait_until_shown(
                lambda s: s[1:] == left, chat, "A deleted status must be gone."
            )
        if abilities.buttons:
            assert await sent(Send("Choose", buttons=(stop,))), "A press needs the message's id."
        if abilities.files:
            (file := tmp_path / "notes.txt").write_text("Notes")
            await sent(Send("A file", (str(file),)))

    async def test_a_stranger_is_not_heard(self, context: Context, chat: Chat) -> None:
        chat.model.respond = lambda _: final("Hello.")
        await self.say_as_stranger("Let me in")
        await self.say("It is me")
        await self._wait_for_text("Hello.", chat)
        prompts = [request.text for request in chat.model.requests]
        assert not any("Let me in" in text for text in prompts), "A stranger reached the model."

    async def test_an_outage_is_a_result_and_passes(
        self, channel: Channel, context: Context, chat: Chat
    ) -> None:
        async with self.outage():
            (result,) = await _send(channel, context, Send("Lost"))
        assert isinstance(result, Retry | Unknown), "An outage gives Retry or Unknown."
        chat.model.will(final("Back."))
        await self.say("Are you there?")
        await self._wait_for_text("Back.", chat)


async def _send(
    channel: Channel,
    context: Context,
    outbound: Outbound,
    *,
    repeat: bool = False,
    key: str | None = None,
) -> list[Result]:
    """Send each part of `outbound`, after a round trip through JSON as in the outbox."""
    parts = json.loads(json.dumps([dict(part) for part in channel.split(outbound)]))
    assert parts, "`split` gives at least one part."
    address = Address.parse(context.conversation)
    return [await channel.send(address, p, repeat=repeat, key=key or uuid4().hex) for p in parts]
