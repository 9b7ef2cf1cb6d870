"""Defines `Bot`, the public class with which a developer extends and runs Lastword.

The heavy modules are imported only when the bot starts, so that defining one stays quick.
"""

import asyncio
import inspect
import logging
import os
import sys
from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar, overload

from .registry import RESERVED_AGENT_NAMES, RESERVED_CHANNEL_NAMES, Extensions
from .runtime.types.agent_base import Agent
from .runtime.types.channel import Channel
from .runtime.types.messages import CHANNEL_NAME
from .runtime.utils import secrets
from .runtime.utils.errors import LastwordError, Stopped
from .runtime.utils.home import Home

if TYPE_CHECKING:
    from .app import App
    from .config.settings import Settings

F = TypeVar("F", bound=Callable[..., Any])

TIMEOUT_S = 60
INSTRUCTIONS_TIMEOUT_S = 10  # shorter, because every turn waits for them


class Bot:
    """A chat bot, to which you can add tools, commands, channels and agents before running it.

    With no `settings`, it reads config.toml and the environment when it starts. `overrides` are
    the settings that the program insists on, whatever those two say. `home` is the folder for its
    config and database, and each running bot needs a different one.
    """

    def __init__(
        self,
        settings: "Settings | Mapping[str, Any] | None" = None,
        *,
        overrides: Mapping[str, dict[str, Any]] | None = None,
        home: str | os.PathLike[str] | None = None,
    ) -> None:
        if settings is not None:
            from .config.settings import Settings, parse

            settings = parse(**settings) if isinstance(settings, Mapping) else settings
            if not isinstance(settings, Settings):
                raise LastwordError(
                    "A bot's settings are a dict or a Settings. For the folder that holds a "
                    "config.toml, give `home`."
                )
        if overrides is not None:
            if settings is not None:
                raise LastwordError("Give a bot `settings` or `overrides`, and not both.")
            _check_overrides(overrides)
        self.extensions = Extensions()
        self.overrides = overrides or {}
        self.given_settings = settings
        self._home = Home(Path(home).expanduser().resolve()) if home else None
        self._app: App | None = None
        self._stack = AsyncExitStack()
        # Internal: the test kit sets this, so that `async with bot` never starts the real bot.
        self.lifecycle_override: Callable[[], AbstractAsyncContextManager[None]] | None = None

    @property
    def home(self) -> Home:
        return self._home or Home.from_environment()

    def read_settings(self) -> "Settings":
        """Return the settings given to the constructor, or else read them from the file."""
        from .config.settings import load

        return self.given_settings or load(self.home.config, self.overrides)

    # Extensions

    @overload
    def tool(self, function: F, /) -> F: ...
    @overload
    def tool(
        self,
        /,
        *,
        name: str | None = None,
        approval: bool = False,
        timeout_s: float = TIMEOUT_S,
        role: str = "member",
        repeatable: bool = False,
    ) -> Callable[[F], F]: ...
    def tool(
        self,
        function: F | None = None,
        /,
        *,
        name: str | None = None,
        approval: bool = False,
        timeout_s: float = TIMEOUT_S,
        role: str = "member",
        repeatable: bool = False,
    ) -> F | Callable[[F], F]:
        """Register a function as a tool that the model can call.

        With `approval`, a person is asked before each call. A call that a crash or a timeout cut
        off is made again only if the tool is `repeatable`.
        """
        from .decorators import as_tool, name_of
        from .runtime.tools import RESERVED_TOOL_NAMES

        def add(function: F) -> F:
            taken = {*tools, *RESERVED_TOOL_NAMES}
            claimed = self._claim_name("tool", name_of(function, name, "tool"), taken)
            tools[claimed] = as_tool(
                function,
                claimed,
                approval=approval,
                timeout_s=timeout_s,
                role=role,
                repeatable=repeatable,
            )
            return function

        tools = self.extensions.tools
        return add(function) if function else add

    @overload
    def command(self, function: F, /) -> F: ...
    @overload
    def command(
        self, /, *, name: str | None = None, timeout_s: float = TIMEOUT_S, role: str = "member"
    ) -> Callable[[F], F]: ...
    def command(
        self,
        function: F | None = None,
        /,
        *,
        name: str | None = None,
        timeout_s: float = TIMEOUT_S,
        role: str = "member",
    ) -> F | Callable[[F], F]:
        """Register a function as the chat command `/NAME`. Its result is the reply."""
        from .decorators import as_command, name_of
        from .runtime.commands.registry import RESERVED_COMMAND_NAMES

        def add(function: F) -> F:
            taken = {*commands, *RESERVED_COMMAND_NAMES}
            claimed = self._claim_name("command", name_of(function, name, "command"), taken)
            commands[claimed] = as_command(function, claimed, timeout_s=timeout_s, role=role)
            return function

        commands = self.extensions.commands
        return add(function) if function else add

    @overload
    def instructions(self, function: F, /) -> F: ...
    @overload
    def instructions(self, /, *, timeout_s: float = INSTRUCTIONS_TIMEOUT_S) -> Callable[[F], F]: ...
    def instructions(
        self, function: F | None = None, /, *, timeout_s: float = INSTRUCTIONS_TIMEOUT_S
    ) -> F | Callable[[F], F]:
        """Register a function whose result is added to the prompt for each turn's person.

        If it raises or times out, the turn ends in a notice and the model is not asked.
        """
        from .decorators import as_instructions

        def add(function: F) -> F:
            instructions = as_instructions(function, timeout_s=timeout_s)
            self._claim_name("function", instructions.name, taken=())
            self.extensions.instructions.append(instructions)
            return function

        return add if function is None else add(function)

    def add_channel(self, channel: Channel) -> None:
        """Serve a custom channel. Telegram is then served only if the settings have [telegram]."""
        channels = self.extensions.channels
        taken = {*channels, *RESERVED_CHANNEL_NAMES}
        channels[self._claim_name("channel", _checked_name(channel, Channel), taken)] = channel

    def add_agent(self, agent: Agent) -> None:
        """Add a custom agent. Set `agent.name` to its name to make it the default agent."""
        agents = self.extensions.agents
        taken = {*agents, *RESERVED_AGENT_NAMES}
        agents[self._claim_name("agent", _checked_name(agent, Agent), taken)] = agent

    def _claim_name(self, kind: str, name: str, taken: Collection[str]) -> str:
        """Return the name if it is still free and the bot has not started, or else raise."""
        if self._app:
            raise LastwordError(f"The bot is running. Add the {kind} {name} before it starts.")
        if name in taken:
            raise LastwordError(f"The name {name} is taken. Give the {kind} another.")
        return name

    # Running

    def run(self) -> None:
        """Run the bot until Ctrl-C or SIGTERM, reloading its settings on SIGHUP.

        If the bot cannot start, the program exits with a message that gives the cause.
        """
        from . import logs
        from .formatting import for_terminal
        from .runtime.utils import platform

        async def serve() -> None:
            self._require_stopped()
            settings = self.read_settings()
            if not logging.getLogger().handlers:
                logs.configure(settings.log)
            async with self._stack:
                await self._build_app(settings).run_until_signal()

        platform.adjust_defaults()
        try:
            asyncio.run(serve())
        except LastwordError as error:
            sys.exit(for_terminal(error))

    async def __aenter__(self) -> Self:
        """Start the bot in the background and wait until it is ready. Raises `LastwordError`."""
        self._require_stopped()
        try:
            if self.lifecycle_override:
                lifecycle = self.lifecycle_override()
            else:
                lifecycle = self._build_app(self.read_settings()).running()
            await self._stack.enter_async_context(lifecycle)
        except BaseException:
            await self._stack.aclose()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stack.aclose()

    async def notify(
        self, text: str, *, source: str = "app", target: str | None = None, id: str | None = None
    ) -> None:
        """Send the agent an outside event, and return once the event is committed.

        `target` is a chat's address. A second event with the same source and `id` is ignored.
        """
        given = {"text": text, "source": source, "target": target or "", "id": id or ""}
        for name, value in given.items():
            if not isinstance(value, str):
                raise LastwordError(f"{name} must be a str, and is a {type(value).__name__}.")
        if not self._app:
            raise Stopped
        await self._app.notify(text, source, target, id)

    def bind_app(self, app: "App | None") -> None:
        """Record the app that is running this bot, so that `notify` can reach it.

        This is internal, for the command line and the test kit, which build the app themselves.
        """
        self._app = app

    def _build_app(self, settings: "Settings") -> "App":
        from . import logs
        from .app import App
        from .bootstrap.channels import build_channels

        self._stack.enter_context(logs.masked())
        channels = build_channels(settings, self.extensions, self.home)
        app = App(
            settings, self.home, channels, self.extensions, env=os.environ, read=self.read_settings
        )
        self.bind_app(app)
        self._stack.callback(self.bind_app, None)
        return app

    def _require_stopped(self) -> None:
        if self._app:
            raise LastwordError("This bot is running already.")


def hide_secret(value: str) -> None:
    """Mask a credential of your own in chats, the log, the database and the model's input."""
    if not (isinstance(value, str) and len(value.strip()) >= secrets.SHORTEST):
        raise LastwordError(f"A secret is a str of {secrets.SHORTEST} characters or more.")
    secrets.hide(value.strip())


def _check_overrides(overrides: object) -> None:
    """Check the shape of `overrides`. Their values are validated with the rest of the settings."""
    if not (
        isinstance(overrides, Mapping)
        and all(isinstance(section, dict) for section in overrides.values())
    ):
        raise LastwordError(
            '`overrides` is a dict of sections, such as {"agent": {"profile": "assistant"}}.'
        )


def _checked_name(part: object, kind: type) -> str:
    """Check that a custom channel or agent is well formed, and return its name."""
    base = kind.__name__
    if not isinstance(part, kind):
        raise LastwordError(f"{part!r} is no {base}. Pass an instance of a subclass of {base}.")
    name = getattr(part, "name", None)
    if not (isinstance(name, str) and CHANNEL_NAME.fullmatch(name)):
        raise LastwordError(
            f"{type(part).__name__} needs a `name` of up to 32 small ASCII letters, digits and _."
        )
    for method, _ in inspect.getmembers(kind, inspect.isfunction):
        if not callable(getattr(part, method)):
            raise LastwordError(
                f"{type(part).__name__}.{method} hides a method of {base}. Give it another name."
            )
    return name
