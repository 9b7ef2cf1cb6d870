"""A simulated chat: the real bot, in this process, with the real Codex."""

import asyncio
import os
import signal
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from ..agents import Agent
from ..app import App, served_channels
from ..bot import Bot
from ..config.settings import Settings, parse
from ..runtime.events.event import posted
from ..runtime.store.reports.polling import Turn
from ..runtime.types.messages import Address
from ..runtime.utils.errors import Stopped
from .clock import SkippingClock
from .fake_agent import FakeAgent
from .fake_telegram.methods import Press
from .fake_telegram.state import Message
from .fake_telegram.users import Person
from .stage import GROUP, USERS, Stage

_REAL_PATIENCE_S = 600


class User(Person):
    """A person who can wait for the bot."""

    def __init__(self, chat: "Chat", person: Person) -> None:
        super().__init__(person.telegram, person.user, person.room, person.topic)
        self._chat = chat

    def post(self, text: str = "", **content: Any) -> Message:
        """Says something, and does not wait."""
        self._chat.start_once()
        return super().post(text, **content)

    async def send(self, text: str = "", **content: Any) -> Turn | None:
        """Says something, and waits for its last word. None if that took no turn."""
        __tracebackhide__ = True
        return await self._chat.turn_of(self.post(text, **content))

    async def press(self, label: str, on: Message | None = None) -> Press:
        """Waits for a button with this label, presses it, and waits for the bot's toast."""
        __tracebackhide__ = True
        holder = on or await self._chat.until(lambda: self.with_button(label), f"{label!r}")
        press = self.tap(label, holder)
        await self._chat.until(lambda: press.toast is not None, f"an answer to {label!r}")
        return press

    async def post_event(self, text: str, *, source: str = "ci", id: str | None = None) -> str:
        """An outside event for this conversation. Returns its key once it is accepted."""
        event = posted(source, Address.parse(self.address), text, id)
        await self._chat.start()
        await self._chat.app.accept([event])
        return event.key

    async def event(self, text: str, *, source: str = "ci", id: str | None = None) -> Turn | None:
        """The same, and waits for its turn."""
        __tracebackhide__ = True
        return await self._chat.turn_of(await self.post_event(text, source=source, id=id))


class Chat(Stage):
    """It speaks as Ann, the owner, in her private chat. The bot starts when it is first needed."""

    def __init__(self, folder: Path) -> None:
        self.clock = SkippingClock()
        super().__init__(folder, self.clock)
        self.configure_codex(skills={"bundled": {"enabled": False}})  # unpacking them is slow
        self._ids: dict[str, int] = {}
        self._bot = Bot()
        self._agents: dict[str, Agent] = {}
        self._app: App | None = None
        self._running: asyncio.Task[None] | None = None
        self.owner = owner = self.user("Ann")
        self.send, self.post, self.receives = owner.send, owner.post, owner.receives
        self.event, self.post_event = owner.event, owner.post_event
        self.press, self.block, self.unblock = owner.press, owner.block, owner.unblock
        self.fail = self.telegram.fail

    async def __aenter__(self) -> Self:
        await super().__aenter__()
        self.loop = asyncio.get_running_loop()
        self._cleanup.push_async_callback(self.crash)
        return self

    # People

    @property
    def texts(self) -> list[str]:
        return self.owner.texts

    @property
    def messages(self) -> list[Message]:
        return self.owner.messages

    def user(self, name: str = "Ann", *, group: bool = False, topic: int | None = None) -> User:
        """An allowed person, in their private chat or in the allowed group."""
        if name not in self._ids:
            if len(self._ids) == len(USERS):
                raise ValueError(f"A chat has {len(USERS)} users. Use telegram.person for more.")
            self._ids[name] = USERS[len(self._ids)]
        return self._person(self._ids[name], name, group, topic)

    def stranger(self, *, group: bool = False, topic: int | None = None) -> User:
        return self._person(6001, "Stranger", group, topic)

    def _person(self, id: int, name: str, group: bool, topic: int | None) -> User:
        person = self.telegram.person(id, name, group=GROUP if group else None, topic=topic)
        return User(self, person)

    # Settings

    def configure(self, **sections: dict[str, Any] | None) -> None:
        self._require_down()
        super().configure(**sections)

    def use(self, bot: Bot) -> None:
        """Its tools, commands, channels and agents, with the agents' settings that it was given.

        Until the test ends, `async with bot` starts this chat, and never the real thing.
        """
        self._require_down()
        self._bot, bot.lifecycle_override = bot, self._life
        self._cleanup.callback(setattr, bot, "lifecycle_override", None)
        if given := bot.given_settings:
            own = given.model_dump(include={"agent", "agents"}, exclude_unset=True, mode="json")
            own.get("agent", {}).pop("workspace", None)
            self.configure(**own)

    def use_fake_agent(self) -> FakeAgent:
        """It answers in place of Codex, from the same script, in a fraction of the time."""
        self.configure(agent={"name": FakeAgent.name})
        agent = self._agents[FakeAgent.name] = FakeAgent(self.model)
        return agent

    def use_real_model(self) -> None:
        """Codex gets your own environment, and so your login, config and model. It costs tokens."""
        self._require_down()
        if self.settings.get("codex", {}).get("tools") == "namespaced":
            self.configure(codex={"tools": None})
        self.env = dict(os.environ)
        self.patience_s = _REAL_PATIENCE_S

    def _require_down(self) -> None:
        if self._running:
            raise RuntimeError("The bot is running. Do this first, or after `await chat.stop()`.")

    # The bot's life

    @property
    def app(self) -> App:
        if not self._app:
            raise RuntimeError("The bot has not started. Use `await chat.start()`.")
        return self._app

    def start_once(self) -> None:
        """A bot that the test has stopped stays down."""
        if not self._app:
            self._launch()

    async def start(self) -> None:
        """Raises what keeps the bot from starting."""
        __tracebackhide__ = True
        if not self._running:
            self._launch()
        await self.until(self.app.ready.is_set, "the bot to start")

    async def stop(self) -> None:
        """As SIGTERM does."""
        running, self._running = self._running, None
        if running:
            self.app.stop()
            await asyncio.wait_for(running, self.patience_s)

    async def crash(self) -> None:
        """The bot is cut off: what it had not committed is lost."""
        running, self._running = self._running, None
        if running:
            running.cancel()
            await asyncio.gather(running, return_exceptions=True)

    async def restart(self, *, crash: bool = False) -> None:
        await (self.crash() if crash else self.stop())
        await self.start()

    async def crash_codex(self) -> None:
        """Kills it, and returns once the bot has noticed."""
        await self.start()
        agent = self.app.agent
        pid = await self.until(lambda: agent.pid if agent.up else None, "Codex to start")
        os.kill(pid, signal.SIGKILL)
        await self.until(lambda: not agent.up or agent.pid != pid, "the bot to miss Codex")

    async def crash_agent(self) -> None:
        """The same for the default agent. Of Claude Code, it kills every process."""
        await self.start()
        link = self.app.engine.agents[self.settings["agent"].get("name", "codex")]
        if isinstance(fake := link.agent, FakeAgent):
            await self.until(lambda: link.up, "the fake agent to start")
            fake.crash()
            await self.until(lambda: not fake.crashed, "it to be started again")
        elif link.agent.name == "claude":
            pool = self._claude.pool
            sessions = await self.until(lambda: [*pool.sessions], "Claude Code to start")
            for each in sessions:
                each.process.kill()
            await self.until(lambda: all(e.life.done() for e in sessions), "the bot to miss it")
        elif link.agent.name == "codex":
            await self.crash_codex()
        else:
            raise TypeError(f"The kit cannot crash {link.agent.title}. Use restart(crash=True).")

    @property
    def _claude(self) -> Any:
        """Its dispatcher. The kit does not import it."""
        return vars(self.app.engine.agents["claude"].agent)["dispatcher"]

    @asynccontextmanager
    async def _life(self) -> AsyncIterator[None]:
        await self.start()
        try:
            yield
        finally:
            await self.stop()

    def _launch(self) -> None:
        settings, read = Settings.model_validate(self.settings), lambda: parse(**self.settings)
        bot = self._bot
        extensions = replace(bot.extensions, agents=bot.extensions.agents | self._agents)
        channels = served_channels(settings, extensions, self.home)
        app = App(
            settings, self.home, channels, extensions, env=self.env, read=read, clock=self.clock
        )
        bot.bind_app(app)
        self._app, self._running = app, asyncio.create_task(app.run())
        self._running.add_done_callback(lambda _: bot.bind_app(None))

    def _check(self) -> None:
        __tracebackhide__ = True
        if (running := self._running) and running.done():
            self._running = None
            running.result()
            raise AssertionError("The bot stopped by itself.")
        super()._check()

    # Waiting

    async def turn_of(self, posted: Message | str) -> Turn | None:
        """Waits until a message or event has its last word, and all of that turn's sends settle."""
        __tracebackhide__ = True
        await self.start()
        key, what = _identify(posted)

        def over() -> bool:
            # With no row, it was ignored once the bot has confirmed every update.
            row = self._watch.input(key)
            return bool(row.done) if row else not self.telegram.updates.pending

        await self.until(over, f"the last word on {what}")
        row = self._watch.input(key)
        return self._watch.turns(row.turn_id)[0] if row and row.turn_id else None

    async def steered(self, posted: Message | str) -> None:
        """Waits until the agent holds a message or event that was posted mid-turn."""
        __tracebackhide__ = True
        await self.start()
        key, what = _identify(posted)
        await self.until(lambda: self._watch.input(key), f"{what} to arrive")
        await self.flush()
        await self.until(lambda: (row := self._watch.input(key)) and row.turn_id, f"{what} to join")
        links = self.app.engine.agents
        await self.until(lambda: all(each.idle for each in links.values()), f"{what} to leave")
        if links["codex"].started:
            server = await self.app.agent.connected()
            await self.until(lambda: server.rpc.idle, f"Codex to take {what}")
        if "claude" in links and links["claude"].up:
            runs = self._claude.runs.values()
            await self.until(lambda: not any(e.sending for e in runs), f"it to take {what}")

    async def settle(self) -> list[Turn]:
        """Waits until nothing is in flight in any conversation, and returns all turns."""
        __tracebackhide__ = True
        await self.start()
        await self.app.accept([])  # what another process has stored
        await self.until(
            lambda: not self.telegram.updates.pending and self.app.engine.idle, "the bot to be idle"
        )
        return self.turns

    async def flush(self) -> None:
        """Commits the bot's latest writes, which otherwise reach the database a moment later."""
        if self._running and not self._running.done() and self.app.ready.is_set():
            with suppress(TimeoutError, Stopped):
                await asyncio.wait_for(self.app.accept([]), 2)

    def verify(self) -> None:
        """Fails if the bot fell over, or the model's script did not fit what happened."""
        __tracebackhide__ = True
        self._check()
        self.model.verify()


def _identify(posted: Message | str) -> tuple[str, str]:
    """A glob for its inbox key, and a name for it."""
    if isinstance(posted, str):
        return posted, "the event"
    return f"telegram:*:{posted.room.id}:{posted.id}", repr(posted.text[:80])
