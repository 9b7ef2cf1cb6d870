"""Provides `Chat`, which runs the real bot in the test's process and lets the test talk to it."""

import asyncio
import os
import signal
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from ..agents import Agent
from ..app import App
from ..bootstrap.channels import build_channels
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

_REAL_MODEL_PATIENCE_S = 600
_FIRST_STRANGER = 6001
# `use` takes these sections from a bot, but for the keys about the workspace and the named people.
_BOTS_SECTIONS = {"agent", "agents", "access"}
_CHATS_SETTINGS = {"agent": {"workspace"}, "access": {"owners", "guests", "tokens_per_day"}}


class User(Person):
    """A fake Telegram user who can also wait for the bot to finish a turn."""

    def __init__(self, chat: "Chat", person: Person) -> None:
        super().__init__(person.telegram, person.user, person.room, person.topic)
        self._chat = chat

    def post(self, text: str = "", **content: Any) -> Message:
        """Send a message to the bot without waiting for its answer."""
        self._chat.start_once()
        return super().post(text, **content)

    async def send(self, text: str = "", **content: Any) -> Turn | None:
        """Send a message, and return its turn once that ends. Return None if it opened no turn."""
        __tracebackhide__ = True
        return await self._chat.turn_of(self.post(text, **content))

    async def press(self, label: str, on: Message | None = None) -> Press:
        """Wait for a button with this label, press it, and wait for the bot to acknowledge it."""
        __tracebackhide__ = True
        holder = on or await self._chat.until(lambda: self.with_button(label), f"{label!r}")
        press = self.tap(label, holder)
        await self._chat.until(lambda: press.toast is not None, f"an answer to {label!r}")
        return press

    async def post_event(self, text: str, *, source: str = "ci", id: str | None = None) -> str:
        """Submit an external event for this conversation, and return its key once accepted."""
        event = posted(source, Address.parse(self.address), text, id)
        await self._chat.start()
        await self._chat.app.accept([event])
        return event.key

    async def event(self, text: str, *, source: str = "ci", id: str | None = None) -> Turn | None:
        """Submit an external event for this conversation, and return its turn once that ends."""
        __tracebackhide__ = True
        return await self._chat.turn_of(await self.post_event(text, source=source, id=id))


class Chat(Stage):
    """A simulated chat with an in-process bot, which starts when it is first needed.

    Methods such as `send` and `press` act as Ann, the owner, in her private chat.
    """

    def __init__(self, folder: Path) -> None:
        self.clock = SkippingClock()
        super().__init__(folder, self.clock)
        self.configure_codex(skills={"bundled": {"enabled": False}})  # unpacking them is slow
        self._ids: dict[str, int] = {}
        self._stranger_ids: dict[str, int] = {}
        self._bot = Bot()
        self._agents: dict[str, Agent] = {}
        self._app: App | None = None
        self._task: asyncio.Task[None] | None = None
        self.owner = owner = self.user("Ann")
        self.send, self.post, self.receives = owner.send, owner.post, owner.receives
        self.event, self.post_event = owner.event, owner.post_event
        self.press, self.block, self.unblock = owner.press, owner.block, owner.unblock
        self.fail = self.telegram.fail

    async def __aenter__(self) -> Self:
        self._cleanup.enter_context(_loopback_without_proxy())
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
        """Return an allowed user, in their private chat or in the allowed group."""
        if name not in self._ids:
            if len(self._ids) == len(USERS):
                raise ValueError(f"A chat has {len(USERS)} users. Use telegram.person for more.")
            self._ids[name] = USERS[len(self._ids)]
        return self._person(self._ids[name], name, group, topic)

    def stranger(
        self, name: str = "Stranger", *, group: bool = False, topic: int | None = None
    ) -> User:
        """Return a user whom the settings do not list. Each name is another person.

        The bot ignores a stranger, unless `access.open` lets them in as a visitor.
        """
        id = self._stranger_ids.setdefault(name, _FIRST_STRANGER + len(self._stranger_ids))
        return self._person(id, name, group, topic)

    def _person(self, id: int, name: str, group: bool, topic: int | None) -> User:
        person = self.telegram.person(id, name, group=GROUP if group else None, topic=topic)
        return User(self, person)

    # Settings

    def configure(self, **sections: dict[str, Any] | None) -> None:
        self._require_stopped()
        super().configure(**sections)

    def use(self, bot: Bot) -> None:
        """Run this bot's tools, commands, channels and agents, with the settings in its code.

        Those of its agents and its visitors apply. The workspace and the people are the chat's.
        Until the test ends, `async with bot` starts this chat instead of a real bot.
        """
        self._require_stopped()
        self._bot, bot.lifecycle_override = bot, self._lifespan
        self._cleanup.callback(setattr, bot, "lifecycle_override", None)
        given = parse(**{name: bot.overrides.get(name, {}) for name in _BOTS_SECTIONS})
        sections = (bot.given_settings or given).model_dump(
            include=_BOTS_SECTIONS, exclude=_CHATS_SETTINGS, exclude_unset=True, mode="json"
        )
        self.configure(**{name: section for name, section in sections.items() if section})

    def use_fake_agent(self) -> FakeAgent:
        """Replace Codex with an in-process agent, which follows the same script much faster."""
        self.configure(agent={"name": FakeAgent.name})
        agent = self._agents[FakeAgent.name] = FakeAgent(self.model)
        return agent

    def use_real_model(self) -> None:
        """Give Codex the user's real environment, login and model. Such a test spends tokens."""
        self._require_stopped()
        if self.settings.get("codex", {}).get("tools") == "namespaced":
            self.configure(codex={"tools": None})
        self.env = dict(os.environ)
        self.patience_s = _REAL_MODEL_PATIENCE_S

    def _require_stopped(self) -> None:
        if self._task:
            raise RuntimeError("The bot is running. Do this first, or after `await chat.stop()`.")

    # Starting and stopping the bot

    @property
    def app(self) -> App:
        if not self._app:
            raise RuntimeError("The bot has not started. Use `await chat.start()`.")
        return self._app

    def start_once(self) -> None:
        """Start the bot if it has never run. A bot that the test has stopped stays stopped."""
        if not self._app:
            self._launch()

    async def start(self) -> None:
        """Start the bot and wait until it is ready, or raise the error that stopped it."""
        __tracebackhide__ = True
        if not self._task:
            self._launch()
        await self.until(self.app.ready.is_set, "the bot to start")

    async def stop(self) -> None:
        """Stop the bot gracefully, as SIGTERM does."""
        task, self._task = self._task, None
        if task:
            self.app.stop()
            await asyncio.wait_for(task, self.patience_s)

    async def crash(self) -> None:
        """Stop the bot abruptly, so that it loses whatever it has not committed."""
        task, self._task = self._task, None
        if task:
            task.cancel()
            await asyncio.gather(task, return_exceptions=True)

    async def restart(self, *, crash: bool = False) -> None:
        """Stop the bot, abruptly if `crash` is true, and start it again."""
        await (self.crash() if crash else self.stop())
        await self.start()

    async def crash_codex(self) -> None:
        """Kill the Codex process, and wait until the bot has noticed."""
        await self.start()
        codex = self.codex_supervisor
        pid = await self.until(lambda: codex.pid if codex.up else None, "Codex to start")
        os.kill(pid, signal.SIGKILL)
        await self.until(lambda: not codex.up or codex.pid != pid, "the bot to notice the crash")

    async def crash_agent(self) -> None:
        """Kill every process of the default agent, and wait until the bot has noticed."""
        await self.start()
        handle = self.app.engine.agents[self.settings["agent"].get("name", "codex")]
        if isinstance(fake := handle.agent, FakeAgent):
            await self.until(lambda: handle.up, "the fake agent to start")
            fake.crash()
            await self.until(lambda: not fake.crashed, "the fake agent to restart")
        elif handle.agent.name == "claude":
            pool = self._claude.pool
            sessions = await self.until(lambda: [*pool.sessions], "Claude Code to start")
            for session in sessions:
                session.process.kill()
            await self.until(
                lambda: all(session.main_task.done() for session in sessions),
                "the bot to notice the crash",
            )
        elif handle.agent.name == "codex":
            await self.crash_codex()
        else:
            raise TypeError(f"The kit cannot crash {handle.agent.title}. Use restart(crash=True).")

    @property
    def codex_supervisor(self) -> Any:
        """Return the supervisor of the running bot's Codex process. This is not public API."""
        return vars(self.app.engine.agents["codex"].agent)["supervisor"]

    @property
    def _claude(self) -> Any:
        """Return Claude Code's dispatcher, untyped because the kit may not import it."""
        return vars(self.app.engine.agents["claude"].agent)["dispatcher"]

    @asynccontextmanager
    async def _lifespan(self) -> AsyncIterator[None]:
        await self.start()
        try:
            yield
        finally:
            await self.stop()

    def _launch(self) -> None:
        settings, read = Settings.model_validate(self.settings), lambda: parse(**self.settings)
        bot = self._bot
        extensions = replace(bot.extensions, agents=bot.extensions.agents | self._agents)
        channels = build_channels(settings, extensions, self.home)
        app = App(
            settings, self.home, channels, extensions, env=self.env, read=read, clock=self.clock
        )
        bot.bind_app(app)
        self._app, self._task = app, asyncio.create_task(app.run())
        self._task.add_done_callback(lambda _: bot.bind_app(None))

    def _raise_if_failed(self) -> None:
        __tracebackhide__ = True
        if (task := self._task) and task.done():
            self._task = None
            task.result()
            raise AssertionError("The bot stopped by itself.")
        super()._raise_if_failed()

    # Waiting

    async def turn_of(self, posted: Message | str) -> Turn | None:
        """Wait until a message or event has its last word, and return its turn, if any.

        All the turn's deliveries have settled by then.
        """
        __tracebackhide__ = True
        await self.start()
        key, what = _identify(posted)

        def is_done() -> bool:
            # If the bot has confirmed every update and stored no row, it ignored the message.
            row = self._database.input(key)
            return bool(row.done) if row else not self.telegram.updates.pending

        await self.until(is_done, f"the last word on {what}")
        row = self._database.input(key)
        return self._database.turns(row.turn_id)[0] if row and row.turn_id else None

    async def steered(self, posted: Message | str) -> None:
        """Wait until a message or event that was posted mid-turn has reached the agent."""
        __tracebackhide__ = True
        await self.start()
        key, what = _identify(posted)
        await self.until(lambda: self._database.input(key), f"{what} to arrive")
        await self.flush()
        await self.until(
            lambda: (row := self._database.input(key)) and row.turn_id, f"{what} to join a turn"
        )
        handles = self.app.engine.agents
        await self.until(
            lambda: all(handle.idle for handle in handles.values()), f"{what} to be passed on"
        )
        if handles["codex"].started:
            server = await self.codex_supervisor.connected()
            await self.until(lambda: server.rpc.idle, f"Codex to take {what}")
        if "claude" in handles and handles["claude"].up:
            runs = self._claude.runs.values()
            await self.until(
                lambda: not any(run.sending for run in runs), f"Claude Code to take {what}"
            )

    async def settle(self) -> list[Turn]:
        """Wait until the bot is idle in every conversation, and return all turns."""
        __tracebackhide__ = True
        await self.start()
        await self.app.accept([])  # picks up input that another process has stored
        await self.until(
            lambda: not self.telegram.updates.pending and self.app.engine.idle, "the bot to be idle"
        )
        return self.turns

    async def flush(self) -> None:
        """Commit the bot's pending writes now, so that the test can read them from the database."""
        if self._task and not self._task.done() and self.app.ready.is_set():
            with suppress(TimeoutError, Stopped):
                await asyncio.wait_for(self.app.accept([]), 2)

    def verify(self) -> None:
        """Fail if the bot crashed, or if the model's script did not match the requests."""
        __tracebackhide__ = True
        self._raise_if_failed()
        self.model.verify()


@contextmanager
def _loopback_without_proxy() -> Iterator[None]:
    """Add 127.0.0.1 to this process's `no_proxy`, because a proxy cannot reach the fake servers."""
    before = os.environ.get("no_proxy")
    hosts = (before or os.environ.get("NO_PROXY"), "127.0.0.1")
    os.environ["no_proxy"] = ",".join(filter(None, hosts))
    try:
        yield
    finally:
        os.environ.pop("no_proxy", None)
        if before is not None:
            os.environ["no_proxy"] = before


def _identify(posted: Message | str) -> tuple[str, str]:
    """Return a glob for a message's or event's inbox key, and a name for error messages."""
    if isinstance(posted, str):
        return posted, "the event"
    return f"telegram:*:{posted.room.id}:{posted.id}", repr(posted.text[:80])
