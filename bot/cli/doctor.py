"""`lastword doctor`: a line for each check, with the fix. It is safe beside a running bot."""

import os
import textwrap
import time
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec

from .. import access, event_targets
from ..bootstrap import sandboxing, worker
from ..bootstrap.agents import Lineup
from ..bot import Bot
from ..channels import BUILT_IN, Channel, matrix
from ..channels.telegram import diagnostics
from ..channels.telegram.channel import TelegramChannel
from ..channels.telegram.config import TelegramOptions
from ..channels.telegram.diagnostics import BotProfile
from ..config import diff, validation
from ..config.settings import Settings
from ..registry import Extensions
from ..runtime.access.roles import AccessControl
from ..runtime.agents.codex import diagnostics as codex
from ..runtime.channels import ChannelManager
from ..runtime.events import event
from ..runtime.jobs.schedules import Schedule
from ..runtime.prompting.templates import PromptTemplates
from ..runtime.store import schema
from ..runtime.store.reports.memos import stored_memos
from ..runtime.types.check_result import Finding
from ..runtime.utils.clock import Clock
from ..runtime.utils.console import say
from ..runtime.utils.errors import LastwordError
from ..runtime.utils.home import Home
from ..runtime.workspace.policy import Policy
from .doctor_model import try_model


class _Doubt(LastwordError):
    """The bot can run, but perhaps not as its owner expects."""


class _Report:
    def __init__(self) -> None:
        self.passed = True
        self.optional = False  # a finding that fails is only a warning
        self._name = ""

    @contextmanager
    def check(self, name: str) -> Iterator[None]:
        """An error inside is this check's finding."""
        self._name = name
        try:
            yield
        except LastwordError as error:
            self._name = name
            self.passed &= isinstance(error, _Doubt)
            self.line("warn" if isinstance(error, _Doubt) else "FAIL", str(error))

    def ok(self, text: str) -> None:
        self.line("ok", text)

    def add(self, finding: Finding) -> None:
        if self.optional and finding.verdict == "fail":
            text = f"{finding.text}\nThe workers' projects do not need this."
            finding = Finding(finding.check, "warn", text)
        self._name = finding.check
        self.passed &= finding.verdict != "fail"
        shown = {"fail": "FAIL", "skipped": "-"}.get(finding.verdict, finding.verdict)
        self.line(shown, finding.text)

    def skip(self, names: tuple[str, ...], until: str) -> None:
        for self._name in names:
            self.line("-", f"Not checked until {until}.")

    def line(self, verdict: str, text: str) -> None:
        say(f"{verdict:6}{self._name:11}{textwrap.indent(text, ' ' * 17).lstrip()}")


async def examine(bot: Bot, *, model: bool = False) -> bool:
    """Whether nothing failed."""
    report, home, own = _Report(), bot.home, bot.extensions
    settings, agents = None, [*own.agents.values()]
    with report.check("settings"):
        settings = bot.read_settings()
        if worker.is_worker(settings, own):
            settings = worker.as_worker(settings)
        else:
            validation.check_workers(settings)
        templates = PromptTemplates(settings.agent.prompts)
        validation.check_webhook(settings)
        sandbox = sandboxing.build(settings, home, os.environ)
        lineup = Lineup(settings, own, home, sandbox, os.environ, templates, Clock())
        agents = lineup.beside_codex
        lineup.configure()
        _events(settings, own, home)
        found = str(home.config) if home.config.exists() else "From the environment alone."
        report.ok("As the bot gives them." if bot.given_settings else found)
    if not settings:
        return False
    if report.passed and (running := diff.published(home)):
        with report.check("running"):
            report.ok(_running(settings, running))
    sandbox = sandboxing.build(settings, home, os.environ)
    if added := _added(own):
        report.add(Finding("bot", "ok", added))
    is_worker = worker.is_worker(settings, own)
    others = [*await _matrix(report, settings, home), *own.channels.values()]
    if own.serves_telegram(settings) and not is_worker:
        await _telegram(report, settings, others, home)
    elif settings.matrix and report.passed:
        with report.check("people"):
            report.ok(_people(settings, others, home))
    await _workers(report, settings, home, is_worker=is_worker)
    report.optional = bool(settings.workers and not is_worker)  # it may never run an agent itself
    if settings.agent.name == "codex":
        async for finding in codex.examine(sandbox):
            report.add(finding)
    for agent in agents:
        with report.check(agent.name):
            for finding in await agent.check():
                report.add(finding)
    report.optional = False
    with report.check("workspace"):
        report.ok(_workspace(settings, sandbox.policy, home))
    if not is_worker:
        with report.check("database"):
            report.ok(_database(home))
    if model:
        with report.check("model"):
            report.add(await try_model(settings, home, own))
    return report.passed


async def _workers(report: _Report, settings: Settings, home: Home, *, is_worker: bool) -> None:
    if not (settings.workers and find_spec("temporalio")):  # the settings' check has said so
        return
    from ..runtime.workers.diagnostics import examine

    serves = [*settings.projects] if is_worker else []
    if serves:
        report.add(
            Finding("worker", "ok", f"{settings.workers.worker_name}, for {', '.join(serves)}.")
        )
    is_off = not (is_worker or diff.published(home))
    async for finding in examine(settings.workers, os.environ, serves, bot_is_off=is_off):
        report.add(finding)


def _running(settings: Settings, running: diff.Digests) -> str:
    if names := diff.between(running, diff.digests(settings)):
        raise _Doubt(
            f"The running bot differs from these settings in: {', '.join(names)}.\n"
            "Send it /reload or SIGHUP, and it says whether any of them needs a restart."
        )
    return "The running bot has these settings."


def _events(settings: Settings, own: Extensions, home: Home) -> None:
    for name in settings.sources:
        event.source_name(name, (*BUILT_IN, *settings.further_channels, *own.channels))
    target = access.default_target(settings, home)
    target = target or ChannelManager(own.channels.values(), Clock()).default_target()
    for name, options in settings.schedules.items():
        Schedule(name, options, lambda: target, time.time())


def _added(own: Extensions) -> str:
    kinds = {
        "Tools": [*own.tools],
        "Commands": [f"/{name}" for name in own.commands],
        "Channels": [*own.channels],
        "Agents": [*own.agents],
    }
    return " ".join(f"{kind}: {', '.join(names)}." for kind, names in kinds.items() if names)


async def _matrix(report: _Report, settings: Settings, home: Home) -> list[Channel]:
    """Gives the channel, if the bot would serve it."""
    served: list[Channel] = []
    if options := settings.matrix:
        with report.check("matrix"):
            matrix.require_extra()
            from ..channels.matrix import channel
            from ..channels.matrix import diagnostics as matrix_diagnostics

            folder = home.channel("matrix")
            served.append(
                channel.MatrixChannel(options, folder, stored_memos(home.database, "matrix:"))
            )
            groups = access.roster(settings, home).groups()
            rooms = [each.chat for each in groups if each.channel == "matrix"]
            async for finding in matrix_diagnostics.examine(options, folder, rooms):
                report.add(finding)
            if not options.allow_users:
                raise LastwordError("Nobody is allowed. Set matrix.allow_users.")
    return served


async def _telegram(report: _Report, settings: Settings, others: list[Channel], home: Home) -> None:
    bot = None
    with report.check("token"):
        bot = await diagnostics.read(settings.telegram)
        report.ok(f"@{bot.username}")
    if not bot:
        report.skip(("people", "webhook", "groups"), "the token works")
        return
    with report.check("people"):
        if not settings.telegram.allow_users:
            raise LastwordError(
                "Nobody is allowed. Run `lastword init`, or set telegram.allow_users."
            )
        report.ok(
            _people(
                settings,
                [
                    TelegramChannel(
                        settings.telegram, stored_memos(home.database, "telegram:moved:")
                    ),
                    *others,
                ],
                home,
            )
        )
    with report.check("webhook"):
        report.ok(_webhook(settings.telegram, bot))
    with report.check("groups"):
        report.ok(_groups(access.roster(settings, home), bot))


def _people(settings: Settings, served: list[Channel], home: Home) -> str:
    channels = ChannelManager(served, Clock())
    roster = AccessControl(channels, settings.access, stored_memos(home.database), Clock())
    for section in ("sources", "schedules"):
        for name, each in getattr(settings, section).items():
            if each.target and roster.chat(each.target) is None:
                event_targets.resolved(section, {name: each}, channels)
    if warnings := roster.apply_settings():
        raise _Doubt("\n".join(warnings))
    return f"Allowed: {', '.join(f'{who} ({role})' for who, role in roster.people().items())}."


def _webhook(options: TelegramOptions, bot: BotProfile) -> str:
    if not bot.webhook_url:
        return "It is set when the bot starts." if options.webhook_url else "None. The bot polls."
    if bot.webhook_url != options.webhook_url:
        raise LastwordError(
            f"The bot's messages go to another webhook, at {bot.webhook_host}. `lastword run` "
            "takes them over.\nIf another program needs them, give Lastword a bot of its own."
        )
    if bot.webhook_error:
        raise LastwordError(
            f"Telegram cannot deliver to it: {bot.webhook_error}.\n"
            "Check that the bot runs, and that the proxy leads to /telegram on http.port."
        )
    return f"Set, at {bot.webhook_host}."


def _groups(roster: AccessControl, bot: BotProfile) -> str:
    if not bot.privacy_mode:
        return "Privacy mode is off, so mentions reach the bot."
    if not any(each.channel == "telegram" for each in roster.groups()):
        return "Privacy mode is on, which matters only once you allow a group."
    raise _Doubt(
        "Privacy mode is on, so a mention reaches the bot only where it is an admin.\n"
        "Send /setprivacy to @BotFather, choose Disable, and add the bot to each group again."
    )


def _workspace(settings: Settings, policy: Policy, home: Home) -> str:
    doubts = validation.check_folders(settings, policy, home, os.environ)
    folders = [str(each) for each in policy.workspaces if os.path.isdir(each)]  # noqa: PTH112
    for folder in folders:
        if settings.agent.sandbox != "read-only" and not os.access(folder, os.W_OK):
            raise LastwordError(f"This user cannot write to {folder}. Change its owner or mode.")
    if doubts:
        raise _Doubt("\n".join(doubts))
    return ", ".join(folders)


def _database(home: Home) -> str:
    for path in (home.path, home.database):
        if path.exists() and not os.access(path, os.W_OK):
            raise LastwordError(f"This user cannot write to {path}. Change its owner or mode.")
    if schema.examine(home.database):
        return str(home.database)
    return f"It is {'upgraded' if home.database.exists() else 'made'} when the bot starts."
