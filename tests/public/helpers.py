import asyncio
from collections import defaultdict

from lastword.channels import Inbound, Kind, Sent, TextChannel
from lastword.runtime.store.reports.audit import audit
from lastword.runtime.types.messages import Address
from lastword.testing import Stage


class Desk(TextChannel):
    """A user's own channel, in memory, with no allowlist. The chat "hall" is a group."""

    name = "desk"

    def __init__(self):
        self.texts = defaultdict(list)
        self.order = []  # the chat of each message that was shown
        self.results = []  # what the next sends return, in place of being shown
        self.files = {}  # each attachment's content, by its reference
        self.fetching = []
        self.gate = None  # holds every download
        self.sends_may_end = asyncio.Event()
        self.sends_may_end.set()

    def is_private(self, address):
        return address.chat != "hall"

    async def show(self, address, message, key):
        self.order.append(address.chat)
        if self.results:
            return self.results.pop()
        if address.chat != "boss":
            await self.sends_may_end.wait()
        self.texts[address.chat].append(message.text)
        return Sent(key)

    async def fetch(self, attachment):
        self.fetching.append(attachment.ref)
        if self.gate and attachment.ref != "boss":
            await self.gate.pass_through()
        return self.files.get(attachment.ref, b"text")

    async def say(self, person, text, **more):
        return await self.receive(person, text, person=person, **more)

    async def crowd(self, people, text="Hello", kind=Kind.MESSAGE):
        """Pass on one input from each of these people, in one batch."""
        await self.host.accept(
            [
                Inbound(
                    f"{person} {text}",
                    Address(self.name, person),
                    self.name,
                    kind,
                    text,
                    sender=person.title(),
                    person=f"{self.name}:{person}",
                    addressed=True,
                )
                for person in people
            ]
        )


async def reload(chat, **sections):
    """Change the settings under the running bot, and return its answer to /reload."""
    await chat.start()
    Stage.configure(chat, **sections)
    await chat.send("/reload")
    return chat.texts[-1]


async def audited(chat):
    """Return the audit of the idle bot, which must have no findings."""
    await chat.settle()
    report = audit(chat.home.database, chat.clock.now())
    assert report.findings == []
    return report
