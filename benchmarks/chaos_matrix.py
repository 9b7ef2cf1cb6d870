"""Checks that each message on Matrix is answered exactly once, despite kills and faults.

Usage: `python benchmarks/chaos_matrix.py [--seed N]`. It needs Linux.
It exits with 1 if anything was lost, misrouted, repeated or marked as a repeat.

Simulated users write in encrypted rooms to a real `lastword run` with the real Codex. The bot
reaches a real Synapse through a proxy that fails at random, and both the bot and Synapse are
killed. The verdict rests on what the users' own clients can read and decrypt afterwards.
"""

import argparse
import asyncio
import random
import sys
import time
from collections import Counter
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from pathlib import Path

import matrix_server as faults
from chaos_common import (
    BotProcess,
    argument_parser,
    format_message,
    kill_orphans,
    measure_and_print,
    run_audit,
)
from chaos_judge import judge
from chaos_model import Model
from matrix_people import Person
from matrix_server import Proxy, Synapse, password

from lastword.testing import ScriptedModel, Stage
from lastword.testing.fake_telegram.state import File, Message, Room

FAULTS = {  # the probability of each fault, for every call that the bot makes
    faults.LOST_REQUEST: 0.03,
    faults.LOST_RESPONSE: 0.03,
    faults.SERVER_ERROR: 0.01,
    faults.LATE_ERROR: 0.01,
}
PATIENCE_S = 180  # after this long with no change, unanswered messages count as lost
SEND = "PUT .*/send/"


class NeverRepeats(Model):
    """A model that never sends an answer as progress first, so any repeat is Lastword's fault."""

    def _kind(self, number: int) -> str:
        return super()._kind(number).replace("rehearsed", "short")

    def _answer(self, number: int) -> str:
        if self._kind(number) != "long":
            return super()._answer(number)
        # Two pieces do not fit in one message, because each of these takes six bytes there.
        return "\n\n".join(f"A{number}.{piece}/2{' усы' * 1000}" for piece in (1, 2))


@dataclass
class Conversation:
    person: Person
    room: str
    mention: str | None = None
    in_thread: bool = False
    thread: str | None = None  # its root, which is written once the bot can decrypt it
    in_order: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def ask(self, number: int) -> None:
        async with self.in_order:
            await self.person.say(self.room, f"Q{number}", to=self.mention, thread=self.thread)


class Chaos:
    def __init__(self, stage: Stage, synapse: Synapse, proxy: Proxy, options: argparse.Namespace):
        self.stage, self.synapse, self.proxy, self.options = stage, synapse, proxy, options
        self.kills: Counter[str] = Counter()
        self.bot = BotProcess(stage)
        self._conversations: list[Conversation] = []
        self._bot_id = synapse.register("bot")["user_id"]

    async def prepare(self, stack: AsyncExitStack) -> None:
        """Give each user two direct chats, a shared room and a thread in that room."""
        people, shared = [], []
        for _ in range(-(-self.options.conversations // 4)):
            person = Person(self.synapse.url, self.synapse.register("user"))
            people.append(await stack.enter_async_context(person))
        bot, bystander = self._bot_id, self.synapse.register("bystander")["user_id"]
        for person in people:
            shared.append(room := await person.create(bot, bystander))
            self._conversations += [
                Conversation(person, await person.create(bot, is_direct=True)),
                Conversation(person, room, mention=bot),
                Conversation(person, room, mention=bot, in_thread=True),
                Conversation(person, await person.create(bot, is_direct=True)),
            ]
        matrix = {"homeserver": self.proxy.url, "user": bot, "password": password(bot)}
        allowed = {"allow_users": [person.id for person in people], "allow_rooms": shared}
        self.stage.configure(telegram=None, matrix=matrix | allowed)

    async def run(self) -> None:
        await self.bot.start()
        for conversation in self._conversations:
            while self._bot_id not in await conversation.person.members(conversation.room):
                assert self.bot.process.returncode is None, (
                    "Lastword did not start. See lastword.log."
                )
                await asyncio.sleep(0.2)
            if conversation.in_thread:
                conversation.thread = await conversation.person.say(conversation.room, "A topic")
        self.proxy.fail_randomly(FAULTS, self.options.seed)
        await self._write_and_kill()
        await self._settle()
        await self.bot.stop()

    async def _write_and_kill(self) -> None:
        """Post the messages and kill processes between them.

        Each kill waits for the previous one, so that they interleave with messages on a slow
        machine too.
        """
        options, rng = self.options, random.Random(self.options.seed)
        victims = [
            ("Lastword", "Synapse", "Lastword", "both", "Lastword")[n % 5]
            for n in range(options.kills)
        ]
        kills = dict(
            zip(sorted(rng.sample(range(1, options.messages), options.kills)), victims, strict=True)
        )
        conversation, killing = self._conversations[0], None
        async with asyncio.TaskGroup() as group:
            for number in range(1, options.messages + 1):
                if rng.random() > 1 / 3:  # the others closely follow the previous one
                    conversation = rng.choice(self._conversations[: options.conversations])
                    await asyncio.sleep(rng.expovariate(options.rate * 2 / 3))
                group.create_task(conversation.ask(number))
                if number in kills:
                    if killing:
                        await killing
                    killing = group.create_task(self._kill(kills[number], rng.uniform(0, 0.05)))

    async def _kill(self, target: str, delay_s: float) -> None:
        """Kill `target` just after a send has left, so that the send's outcome is unknown."""
        await self.bot.restart_if_exited()
        calls, deadline = self.proxy.calls, time.monotonic() + 60
        before = len(calls)
        while time.monotonic() < deadline and not any("/send/" in c.line for c in calls[before:]):
            await asyncio.sleep(0.005)
        await asyncio.sleep(delay_s)
        await self.bot.restart_if_exited()
        if target != "Lastword":
            self.synapse.kill()
        if target != "Synapse":
            await self.bot.kill()
            await self.bot.start()
        if target != "Lastword":
            await asyncio.to_thread(self.synapse.start)
        self.kills[target] += 1

    async def _settle(self) -> None:
        """Wait until the bot has every message and nothing, not even a repeat, is left to send."""
        query = (
            "SELECT (SELECT count(*) FROM inbox) AS taken,"
            " (SELECT count(*) FROM inbox WHERE settled_at IS NULL)"
            " + (SELECT count(*) FROM deliveries WHERE settled_at IS NULL) AS unsettled"
        )
        before, changed = None, time.monotonic()
        while time.monotonic() - changed < PATIENCE_S:
            (row,) = self.stage.rows(query)
            if row.taken >= self.options.messages and not row.unsettled:
                return
            if (row.taken, row.unsettled) != before:
                before, changed = (row.taken, row.unsettled), time.monotonic()
            await self.bot.restart_if_exited()
            await asyncio.sleep(0.25)

    async def read(self) -> tuple[list[Message], list[Message], list[Message]]:
        """Return the users' messages, the bot's readable messages, and its unreadable ones."""
        asked, shown, unreadable = [], [], []
        readers = {conversation.room: conversation.person for conversation in self._conversations}
        for number, (room_id, person) in enumerate(readers.items()):
            room, threads = Room(number, room_id), {None: None}
            for event in await person.read(room_id):
                if event.text.endswith("ends it"):  # a leftover status message
                    continue
                message = room.add({}, event.at)
                message.text, message.topic = (
                    event.text,
                    threads.setdefault(event.thread, len(threads)),
                )
                if "file" in event.content:
                    message.file = File("document", event.text, await person.download(event))
                if event.sender == self._bot_id:
                    (shown if event.encrypted else unreadable).append(message)
                elif event.text.startswith("Q"):
                    asked.append(message)
        return asked, shown, unreadable


async def measure(folder: Path, options: argparse.Namespace) -> dict:
    stage, synapse, began = Stage(folder), Synapse(folder / "synapse"), time.monotonic()
    await stage.model.close()
    stage.model = ScriptedModel(NeverRepeats(options.seed, stage.workspace), keep_requests=False)
    stage.configure_codex()
    async with AsyncExitStack() as stack:
        stack.callback(kill_orphans, stage.folder)
        synapse.start()
        stack.callback(synapse.kill)
        proxy = await stack.enter_async_context(Proxy(synapse.url))
        chaos = Chaos(await stack.enter_async_context(stage), synapse, proxy, options)
        await chaos.prepare(stack)
        await chaos.run()
        asked, shown, unreadable = await chaos.read()
        audit = await run_audit(stage)
    verdict, sends = judge(asked, shown), Counter(call.line for call in proxy.called(SEND))
    arrived = Counter(call.line for call in proxy.called(SEND) if call.status == 200)
    everything = sorted([*asked, *shown, *unreadable], key=lambda each: each.date)
    (folder / "chats.txt").write_text(
        "".join(f"{format_message(e)[:200]}\n" for e in everything), "utf-8"
    )
    return {
        "seconds": round(time.monotonic() - began),
        "messages": len(asked),
        "kills": dict(chaos.kills),
        "faults": dict(proxy.faults),
        "answered": len(verdict.answered),
        "ended in a notice": len(verdict.noticed),
        "notices": dict(Counter(notice.text[:40] for notice in verdict.notices)),
        "the bot's messages": len(shown),
        "files": sum(bool(message.file) for message in shown),
        "sends tried again": sum(tries > 1 for tries in sends.values()),
        "sends that arrived twice": sum(times > 1 for times in arrived.values()),
        "audit": audit["inputs"],
        "broken": {
            "lost": [f"Q{number}" for number in sorted(verdict.lost)],
            "repeats": [*map(format_message, verdict.unmarked + verdict.marked)],
            "marks": [*map(format_message, verdict.marked + verdict.marked_firsts)],
            "misrouted": [*map(format_message, verdict.misrouted)],
            "unreadable or in the clear": [*map(format_message, unreadable)],
            "needless answers": [*map(format_message, verdict.needless)],
            "exits of its own": chaos.bot.exits,
            "faults of the model": stage.model.problems,
            "audit findings": audit["findings"],
        },
    }


def main() -> int:
    parser = argument_parser(__doc__, kills=30, rate=2)
    options = parser.parse_args()
    if not faults.PYTHON.exists():
        parser.error(f"it needs Synapse: {faults.INSTALL}")
    return int(any(measure_and_print(measure, options)["broken"].values()))


if __name__ == "__main__":
    sys.exit(main())
