"""One conversation's queue: decides when waiting input opens a turn, or is steered into one."""

import asyncio
import os
from collections.abc import Sequence
from dataclasses import replace

from runtime.conversation.runner import Runner
from runtime.conversation.services import Services
from runtime.events.handover import hand_over
from runtime.protocols.agent import Usage, WorkStep
from runtime.protocols.channel import Accept
from runtime.protocols.messages import Inbound, Intent, Kind, Media, Send
from runtime.store.records import Conversation, Item, OpenTurn, Outgoing
from runtime.support import limits
from runtime.turn import notices


class Lane:
    def __init__(self, services: Services, conversation: Conversation, accept: Accept) -> None:
        self.conversation = conversation
        self.session = services.agent.session(self)
        self.runner: Runner | None = None
        self.waiting: list[Item] = []
        self.compacting: asyncio.Task[None] | None = None
        self._services = services
        self._accept = accept
        self._fetching: dict[int, asyncio.Task[None]] = {}
        self._gathering: asyncio.Task[None] | None = None
        self._capped: set[str] = set()
        self._refusal: Outgoing | None = None

    def add(self, item: Item) -> None:
        """Call `pump` after the last of a batch, so that the batch makes one turn."""
        inbound, services = item.inbound, self._services
        if inbound.kind is Kind.MESSAGE:
            if self.runner and services.asks.typed(self.runner.id, inbound):
                self.runner.give([item], as_answer=True)
                return
            if self._is_full() and not item.handed:
                self._refuse(item)
                return
            media = {each.media for each in inbound.attachments}
            only_voice = media == {Media.VOICE} and not inbound.text
            if only_voice and inbound.addressed and not services.attachments.voice:
                self.reply(item, Send(notices.NO_TRANSCRIBER, reply_to=inbound.message_id))
                return
            if self.runner and inbound.addressed:
                services.asks.remind(self.runner.id)
            self._gather(inbound.gather_s)
        self.waiting.append(item)
        if any(not (each.path or each.problem) for each in inbound.attachments):
            fetch = self._fetching[item.id] = services.tasks.spawn(self._fetch(item))
            if inbound.addressed:
                typing = services.tasks.spawn(services.presence.keep_typing(inbound.conversation))
                fetch.add_done_callback(lambda _: typing.cancel())

    def pump(self) -> None:
        if self.runner and self.runner.turn.closed:
            self.waiting[:0] = self.runner.items.values()
            self.runner = None
        if self._fetching or self._gathering or not self._has_room():
            return
        while not (items := self._take()) and self.conversation.switches and not self.runner:
            self._switch()
        if items:
            self.runner = self.runner or self._new_runner()
            self.runner.give(items)

    def resume(self, found: OpenTurn, items: Sequence[Item], *, crashed: bool) -> None:
        self.runner = self._new_runner(found)
        self.runner.resume(found, items, crashed=crashed)

    @property
    def stoppable(self) -> Runner | None:
        return self.runner if self.runner and not self.runner.turn.released else None

    def withdraw(self) -> list[Item]:
        """Takes out the messages that no turn has yet. Events stay."""
        while self._fetching:
            self._fetching.popitem()[1].cancel()
        self._gather(0)
        held = [item for item in self.waiting if item.inbound.kind is Kind.MESSAGE]
        self.waiting = [item for item in self.waiting if item.inbound.kind is not Kind.MESSAGE]
        return held

    def start_afresh(self, command: Item, project: str | None) -> None:
        """Input after the command gets a new thread. Input before it ends where it was sent."""
        self.conversation.switches.append((command.id, project))
        self.save()
        self.pump()

    def save(self) -> None:
        self._services.store.save_conversation(self.conversation)

    def say(self, send: Send) -> Outgoing:
        return self._services.outbox.put(self.conversation.address, send, Intent.NOTICE)

    def reply(self, item: Item, send: Send) -> None:
        """The last word for input that needs no turn."""
        self._services.store.settle([item], reply=self.say(send).id)

    # What the agent reports outside any turn

    def charge(self, usage: Usage) -> None:
        self.conversation.input_tokens += usage.input_tokens
        self.conversation.output_tokens += usage.output_tokens
        self.save()

    def finished_late(self, command: WorkStep) -> None:
        text = self._services.wording(
            "notes.background",
            command=command.text,
            exit_code=command.exit_code,
            output=command.output,
        )
        key = f"background:{os.urandom(12).hex()}"
        event = Inbound(key, self.conversation.address, "background", Kind.EVENT, text)
        self._services.tasks.spawn(hand_over(self._accept, [event], self._services.clock))

    # When input is handed over

    def _new_runner(self, found: OpenTurn | None = None) -> Runner:
        return Runner(self._services, self.conversation, self.session, self.pump, found)

    def _switch(self) -> None:
        conversation = self.conversation
        _, conversation.project = conversation.switches.pop(0)
        conversation.thread = conversation.note = None
        conversation.first_turn = self._services.store.last_turn + 1
        conversation.grants.clear()
        self.save()

    def _has_room(self) -> bool:
        runner = self.runner
        if not (runner and self.waiting):
            return True
        if not runner.turn.takes_input or self._services.options.while_busy == "queue":
            return False
        # A burst of events waits for the model to take in the last steer, and then goes as one.
        return not runner.turn.unseen or self.waiting[-1].inbound.kind is Kind.MESSAGE

    def _take(self) -> list[Item]:
        taken: list[Item] = []
        kept: list[Item] = []
        room, switches = limits.HANDOVER_CHARS, self.conversation.switches
        for item in self.waiting:
            later = room <= 0 or (switches and item.id > switches[0][0])
            if later or (_is_new_event(item) and self._is_capped(item.inbound.source)):
                kept.append(item)
            else:
                taken.append(item)
                room -= len(item.inbound.text)
        self.waiting = kept
        for source in {item.inbound.source for item in taken if _is_new_event(item)}:
            self._services.cap.count(source)
        return taken

    def _is_capped(self, source: str) -> bool:
        cap = self._services.cap
        if source not in self._capped and cap.wait_s(source):
            self._capped.add(source)
            self._services.tasks.spawn(self._uncap(source))
            if cap.is_news(self.conversation.address, source):
                self.say(Send(notices.capped(source, cap.per_hour)))
        return source in self._capped

    async def _uncap(self, source: str) -> None:
        await self._services.cap.room(source)
        self._capped.discard(source)
        self.pump()

    def _gather(self, seconds: float) -> None:
        """Holds the queue while more of an album, or of a long paste, may come."""
        if self._gathering:
            self._gathering.cancel()
        self._gathering = self._services.tasks.later(seconds, self._gathered) if seconds else None

    def _gathered(self) -> None:
        self._gathering = None
        self.pump()

    async def _fetch(self, item: Item) -> None:
        services = self._services
        workspace = services.workspace(self.conversation.chosen_project)
        fetched = await services.attachments.fetch(item.inbound.attachments, workspace, item.id)
        item.inbound = replace(item.inbound, attachments=fetched)
        services.store.save_item(item)
        del self._fetching[item.id]
        self.pump()

    def _is_full(self) -> bool:
        unseen = self.runner.turn.unseen if self.runner else 0
        waiting = sum(item.inbound.kind is Kind.MESSAGE for item in self.waiting)
        if not (full := waiting + unseen >= limits.WAITING_MESSAGES):
            self._refusal = None
        return full

    def _refuse(self, item: Item) -> None:
        """One notice stands for a run of refusals: a flood must not be met with a flood."""
        notice = Send(notices.TOO_MANY, reply_to=item.inbound.message_id)
        self._refusal = self._refusal or self.say(notice)
        self._services.store.settle([item], reply=self._refusal.id)


def _is_new_event(item: Item) -> bool:
    return item.inbound.kind is Kind.EVENT and not item.handed
