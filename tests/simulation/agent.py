"""A fake agent with every ability. It has no process, and `model.py` decides what its runs do."""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import replace

from lastword.agents import AgentAbilities, SimpleAgent
from lastword.runtime.types import agent as agents
from tests.simulation.channel import chat_of
from tests.simulation.chats import Injected
from tests.simulation.model import ModelRun

COMPACTION_S = 20
CLI_TITLE = "Notes on the laptop"
SKILL = "tidy"

EVERYTHING = AgentAbilities(**dict.fromkeys(AgentAbilities.__slots__, True))
ABILITIES = {"main": EVERYTHING, "spare": replace(EVERYTHING, steer=False, compact=False)}


class SimulatedAgent(SimpleAgent):
    """`disk` holds its threads, which outlive the bot. `life` is the bot's process."""

    def __init__(self, name, ledger, disk, life):
        self.name, self.abilities = name, ABILITIES[name]
        self.ledger, self.disk, self.life = ledger, disk, life
        self.is_restarting = False
        self._commands = {}  # in the background: the timer of each, by its request
        self._compactions = {}

    async def work(self, start, line):
        self.life.require_alive()
        return await ModelRun(self, start, line).work()

    async def run(self, orders, reports):
        self._reports, self._crashed, self.is_restarting = reports, asyncio.Event(), False
        try:
            async with asyncio.TaskGroup() as self._group:
                self._group.create_task(super().run(self._answer_requests(orders), reports))
                await self._crashed.wait()
                raise Injected
        finally:
            for request in [*self._commands]:
                self._forget(request)

    async def delete_conversations(self, threads):
        self.life.require_alive()
        chats = set(map(chat_of, threads))
        self.disk.threads = {
            id: thread for id, thread in self.disk.threads.items() if thread.chat not in chats
        }

    def crash(self):
        """Cut off its runs and background commands. The bot starts it again."""
        self.is_restarting = True
        self._crashed.set()

    async def _answer_requests(self, orders) -> AsyncIterator:
        """Yield the orders that are about runs, and answer the others."""
        async for order in orders:
            self.life.require_alive()
            if isinstance(order, agents.Steer):
                self._note_steer(order)
            if isinstance(order, agents.Abort) and order.run in self._compactions:
                self._compactions[order.run].cancel()
            elif isinstance(order, agents.Compact):
                self._compactions[order.id] = self._group.create_task(self._compact(order))
            elif answer := self._answer(order):
                self._reports.send(answer, order.id)
            else:
                yield order

    def _note_steer(self, order):
        named = (self.ledger.named_in(given.text_without_note) for given in order.inputs)
        messages = [requests[0] for requests in named if requests and requests[0].message_id]
        for run in self.ledger.runs:
            if run.id == order.run and messages and "<quote>" not in order.inputs[-1].text:
                run.joined = (messages[-1], self.ledger.now())

    def _answer(self, order):
        match order:
            case agents.Close(conversation=conversation, command=name):
                here = (each for each in self._commands if each.chat == chat_of(conversation))
                return agents.Closed(self.end([it for it in here if name in (None, it.name)]))
            case agents.ListModels():
                return agents.Models((agents.Model("small", ("low", "high"), default=True),))
            case agents.ReadLimits():
                return agents.Limits((agents.RateLimitWindow(40, 300, None),))
            case agents.ListSkills():
                return agents.Skills((agents.Skill(SKILL, "Tidy up"),))
            case agents.ListCliThreads():
                return agents.CliThreads((agents.CliThread("laptop", CLI_TITLE, 0),))
            case agents.CopyIn(conversation=conversation):
                return agents.CopiedIn(self.disk.new_thread(chat_of(conversation)).id)
            case agents.HandOff():
                return agents.HandedOff(("/usr/bin/agent", "resume"))
        return None

    async def _compact(self, order):
        self.ledger.compacting.append(chat := chat_of(order.conversation))
        try:
            await asyncio.sleep(COMPACTION_S)
            if thread := self.disk.threads.get(order.setup.thread):
                thread.facts = set()
            self._reports.send(agents.Ended(), order.id)
        finally:
            self.ledger.compacting.remove(chat)
            del self._compactions[order.id]

    # Background commands

    def leave_running(self, request, conversation, seconds):
        step = agents.WorkStep(request.name, "command", f"make {request.name}")

        def finish():
            self._forget(request)
            self._reports.send(agents.BackgroundFinished(conversation, replace(step, ok=True)))

        if request not in self._commands:
            timer = asyncio.get_running_loop().call_later(seconds, finish)
            self._commands[request] = (timer, conversation)
            self.ledger.running.append(request)
            self._reports.send(agents.BackgroundStarted(conversation, step))

    def end(self, requests):
        """End these background commands, and return how many were still running."""
        running = [request for request in requests if request in self._commands]
        for request in running:
            self._reports.send(agents.BackgroundDismissed(self._commands[request][1], request.name))
            self._forget(request)
        return len(running)

    def _forget(self, request):
        self._commands.pop(request)[0].cancel()
        self.ledger.running.remove(request)
        self.ledger.note(f"the command {request.name} is over")
        if request.owed_from:
            self.ledger.owe(request)
