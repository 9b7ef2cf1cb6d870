"""The simulated bot's own tools and command. Each records its effect in the ledger."""

import asyncio
import threading
from contextlib import contextmanager

from lastword import Bot, Context
from tests.simulation.channel import chat_of
from tests.simulation.chats import Injected
from tests.simulation.ledger import Effect
from tests.simulation.people import GUEST, MEMBER, OWNER

REFUND_S, EXPORT_S = 2, 30


class Tools:
    """They serve one simulation at a time: defining them anew for each would be slow."""

    def __init__(self):
        self.ledger = self.life = None
        bot = Bot()
        bot.tool(self.refund)
        bot.tool(self.export)
        bot.tool(self.broken)
        bot.tool(approval=True, role=OWNER)(self.deploy)
        bot.tool(role=GUEST)(self.lookup)
        bot.command(self.ship)
        self.extensions = bot.extensions

    async def refund(self, context: Context, request: str, action: str):
        """Pay money back. The confirmation takes a moment."""
        with self._at_work(request):
            self._did("refund", context, request, MEMBER, once=action)
            await asyncio.sleep(REFUND_S)

    def export(self, context: Context, request: str, action: str):
        """Export the orders. This runs in a thread, so nothing but a kill can cancel it."""
        life = self.life
        with self._at_work(request):
            self._did("export", context, request, MEMBER, once=action)
            if life.sleep_in_thread(threading.current_thread(), EXPORT_S):
                self.ledger.exports.append((self.ledger.requests[request], self.ledger.moment()))

    async def broken(self, request: str, action: str):
        """Raise an error."""
        raise Injected

    async def deploy(self, context: Context, request: str, action: str):
        """Deploy the site."""
        self._did("deploy", context, request, OWNER, approved=True, once=action)

    async def lookup(self, context: Context, request: str, action: str):
        """Look up an order."""
        self._did("lookup", context, request, GUEST)

    async def ship(self, context: Context):
        """Ship an order."""
        self._did("ship", context, context.arguments, MEMBER, once="command")
        return "Shipped."

    def _did(self, what, context, name, needs, **details):
        self.life.require_alive()
        request = self.ledger.requests[name]
        if chat_of(context.conversation) != request.chat:
            self.ledger.fault(f"The tool was told {context.conversation} for {request}.")
        self.ledger.did(Effect(what, request, context.workspace, needs, **details))

    @contextmanager
    def _at_work(self, name):
        at_work, request = self.ledger.tools_at_work, self.ledger.requests[name]
        at_work.append(request)
        try:
            yield
        finally:
            at_work.remove(request)
