from lastword.agents import AgentAbilities, Close, Closed, WorkStep
from lastword.runtime.store.reports.audit import audit
from lastword.runtime.types.agent import BackgroundDismissed, BackgroundStarted
from lastword.testing import FakeAgent


class PuppetAgent(FakeAgent):
    """A fake agent that records its runs, and through which a test can report any event."""

    name = "puppet"
    abilities = AgentAbilities(steer=True, guests=True, background=True, planning=True)

    def __init__(self, model):
        super().__init__(model)
        self.starts, self.closed = [], []

    @property
    def setup(self):
        return self.starts[-1].setup

    async def run(self, orders, reports):
        async def without_closes():
            async for order in orders:
                if isinstance(order, Close):
                    self.closed.append(order.command)
                    reports.send(BackgroundDismissed(order.conversation, order.command or ""))
                    reports.send(Closed(1), order.id)
                else:
                    yield order

        self.reports = reports
        await super().run(without_closes(), reports)

    async def work(self, start, line):
        self.starts.append(start)
        self.line = line
        return await super().work(start, line)

    def leaves_running(self, command, then):
        """Return a step of the script that leaves a command running, and then does `then`."""

        def step(request):
            running = WorkStep(command, "command", command)
            self.reports.send(BackgroundStarted(self.starts[-1].conversation, running))
            return then

        return step


def findings(chat):
    """Return the problems that `lastword audit` finds in the database."""
    return [str(finding) for finding in audit(chat.home.database, chat.clock.now()).findings]


async def later(chat, seconds):
    """Move the clock forward, and wait until the bot has done what became due."""
    await chat.start()
    chat.clock.advance(seconds)
    return await chat.settle()


async def card(chat, person):
    """Wait for an approval request in that person's chat, and return it."""
    return await chat.until(lambda: person.with_button("Deny"), "an approval card")
