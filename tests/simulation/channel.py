"""The bot's end of the simulated network. Like Telegram, it redelivers unacknowledged input."""

import asyncio
from dataclasses import dataclass

from lastword.channels import (
    Address,
    Channel,
    ChannelAbilities,
    Delete,
    Edit,
    Inbound,
    Kind,
    React,
    Send,
    Status,
    Toast,
    Typing,
)
from lastword.runtime.events.event import posted
from lastword.runtime.types.messages import Role
from tests.simulation.people import GROUP, LISTED, is_private

NAME = "sim"
SLOW_SEND_S = 5


def address_of(chat):
    return Address.parse(f"{NAME}:{chat}")


def chat_of(address):
    return str(address).removeprefix(f"{NAME}:")


@dataclass
class Update:
    """A message, a press or an outside event, on its way to the bot."""

    id: str
    chat: str
    person: str | None  # None for an event
    text: str
    pressed: str | None = None  # the id of the message that holds the button
    accepted: bool = False


class SimulatedChannel(Channel):
    name = NAME
    abilities = ChannelAbilities(
        buttons=True, edits=True, reactions=True, status=True, status_details=True, typing_s=5
    )

    def __init__(self, chats, updates, life):
        self._chats = chats
        self._updates = updates
        self._life = life
        self.has_updates = asyncio.Event()

    # Who may chat

    def role(self, person):
        if person not in LISTED:
            return None
        return Role.OWNER if person == LISTED[0] else Role.MEMBER

    def people(self):
        return LISTED

    def groups(self):
        return [address_of(GROUP)]

    def private_chat(self, person):
        return address_of(person)

    def is_private(self, address):
        return is_private(address.chat)

    def resolve(self, address):
        is_listed = address.chat in (*LISTED, GROUP)
        return address if is_listed or (self.host and self.host.door.chat(address)) else None

    def invitation(self, code):
        return f"https://example.org/join/{code}"

    # In

    async def run(self):
        while True:
            while self._updates:
                accepted = await self._hand_in(self._updates[0])
                self._updates.popleft().accepted = accepted
            self.has_updates.clear()
            await self.has_updates.wait()

    async def _hand_in(self, update):
        address, door = address_of(update.chat), self.host.door
        if update.person and not update.pressed:
            return await self.receive(
                address.chat,
                update.text,
                person=update.person,
                message_id=update.id,
                topic=address.topic,
            )
        person = update.person and f"{NAME}:{update.person}"
        if not self.resolve(address) or door.chat(address) is False:
            return False
        if not person:
            inbound = posted("ci", address, update.text, update.id)
        elif door.role(person):
            inbound = Inbound(
                update.id,
                address,
                NAME,
                Kind.PRESS,
                update.text,
                sender=update.person,
                person=person,
                message_id=update.pressed,
                press_id=update.id,
            )
        else:
            return False
        await self.host.accept([inbound])
        return True

    # Out

    async def name_topic(self, address, title):
        self._chats[chat_of(address)].titles.append(title)

    def split(self, outbound):
        match outbound:
            case Send(text, buttons=buttons):
                return [{"kind": "send", "text": text, "buttons": _plain(buttons)}]
            case Edit(message_id, buttons=buttons):
                return [{"kind": "edit", "id": message_id, "buttons": _plain(buttons)}]
            case Status(message_id=message_id):
                return [{"kind": "status", "id": message_id, "text": outbound.as_message().text}]
            case React(message_id):
                return [{"kind": "react", "id": message_id}]
            case Delete(message_id):
                return [{"kind": "delete", "id": message_id}]
            case Toast(text=text):
                return [{"kind": "toast", "text": text}]
            case Typing():
                return [{"kind": "typing"}]

    async def send(self, address, part, *, repeat, key):
        self._life.require_alive()
        chat = self._chats[chat_of(address)]
        chat.sending += 1
        try:
            is_slow = part["kind"] == "send" and chat.current_fault() == "slow"
            result = chat.take(part, marked=repeat)
            await asyncio.sleep(SLOW_SEND_S * is_slow)  # a kill can come before the response
            return result
        finally:
            chat.sending -= 1


def _plain(buttons):
    return [(button.label, button.data) for button in buttons]
