"""`lastword doctor`: checks the set-up and prints each result. It is safe beside a running bot."""

import os
import time
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from importlib.util import find_spec

from .. import access, registry
from ..bootstrap import worker
from ..bootstrap.agents import agent_context, build_agents, configure_agents
from ..bootstrap.channels import served_channel_names
from ..bootstrap.sandbox import Sandbox
from ..bot import Bot
from ..config import diff, validation
from ..config.settings import Settings
from ..diagnostics import ChannelDiagnosis, CheckWarning, DoctorReport
from ..event_targets import TargetNotAllowed
from ..registry import Extensions
from ..runtime.access.roles import AccessControl
from ..runtime.channels import ChannelManager
from ..runtime.events import event
from ..runtime.jobs.schedules import Schedule
from ..runtime.prompting.templates import PromptTemplates
from ..runtime.store import schema
from ..runtime.store.access import stored_access
from ..runtime.types.agent_base import Agent
from ..runtime.types.check_result import Finding
from ..runtime.types.messages import Address
from ..runtime.utils.clock import Clock
from ..runtime.utils.errors import LastwordError
from ..runtime.utils.home import Home
from .doctor_model import check_model


async def run_checks(bot: Bot, *, with_model: bool = False) -> bool:
    """Run and print every check, and return whether none failed."""
    report, home, extensions = DoctorReport(), bot.home, bot.extensions
    settings, agents = None, extensions.agents
    with report.check("settings"):
        settings = bot.read_settings()
        if worker.is_worker(settings, extensions):
            settings = worker.as_worker(settings)
        else:
            validation.check_workers(settings)
        templates = PromptTemplates(settings.agent.prompts)
        validation.check_channels(settings)
        validation.check_access(settings)
        sandbox = Sandbox(settings, home, os.environ)
        agents = build_agents(settings, extensions, home, sandbox, templates, Clock())
        configure_agents(agents, settings)
        _check_sources_and_schedules(settings, extensions, home)
        no_file = f"There is no {home.config}, so only the environment applies."
        origin = str(home.config) if home.config.exists() else no_file
        report.ok("Your code passes them to the Bot." if bot.given_settings else origin)
    if not settings:
        return False
    if report.passed and (running := diff.read_published(home)):
        with report.check("running"):
            report.ok(_compare_with_running_bot(settings, running))
    if added := _describe_extensions(extensions):
        report.add(Finding("bot", "ok", added))
    sandbox, is_worker = Sandbox(settings, home, os.environ), worker.is_worker(settings, extensions)
    if not is_worker:
        await _check_channels(report, settings, extensions, home)
    await _check_workers(report, settings, home, is_worker=is_worker)
    # A bot that has workers may never run an agent itself.
    needs_agents = is_worker or not settings.workers
    for finding in await _check_agents(settings, home, sandbox, agents.values()):
        if finding.verdict == "fail" and not needs_agents:
            text = f"{finding.text}\nThe workers' projects do not need this."
            finding = replace(finding, verdict="warn", text=text)
        report.add(finding)
    with report.check("workspace"):
        report.ok(_check_workspaces(settings, sandbox))
    if not is_worker:
        with report.check("database"):
            report.ok(_check_database(home))
    if with_model:
        with report.check("model"):
            report.add(await check_model(settings, extensions, home))
    return report.passed


def _check_sources_and_schedules(settings: Settings, extensions: Extensions, home: Home) -> None:
    reserved = registry.reserved_source_names([*settings.channel_sections(), *extensions.channels])
    for name in settings.sources:
        event.source_name(name, reserved)
    target = access.default_target(settings, home)
    target = target or ChannelManager(extensions.channels.values(), Clock()).default_target()
    for name, options in settings.schedules.items():
        Schedule(name, options, lambda: target, time.time())


def _compare_with_running_bot(settings: Settings, running: diff.Digests) -> str:
    if names := diff.changed_names(running, diff.digests(settings)):
        raise CheckWarning(
            f"The running bot differs from these settings in: {', '.join(names)}.\n"
            "Send it /reload or SIGHUP, and it says whether any of them needs a restart."
        )
    return "The running bot has these settings."


def _describe_extensions(extensions: Extensions) -> str:
    kinds = {
        "Tools": [*extensions.tools],
        "Commands": [f"/{name}" for name in extensions.commands],
        "Instructions": [function.name for function in extensions.instructions],
        "Channels": [*extensions.channels],
        "Agents": [*extensions.agents],
    }
    return " ".join(f"{kind}: {', '.join(names)}." for kind, names in kinds.items() if names)


async def _check_channels(
    report: DoctorReport, settings: Settings, extensions: Extensions, home: Home
) -> None:
    diagnosis = ChannelDiagnosis(
        report,
        home,
        read_access=partial(access.load_access_control, settings, home),
        describe_people=partial(_check_people, settings, extensions, home),
    )
    names = served_channel_names(settings, extensions)
    for name in names:
        await registry.channel_descriptors()[name].diagnose(getattr(settings, name), diagnosis)
    if names and report.passed and "people" not in report.printed:
        with report.check("people"):
            report.ok(diagnosis.describe_people())


def _check_people(settings: Settings, extensions: Extensions, home: Home) -> str:
    """Check the roles and the targets of sources and schedules, and list who is allowed."""
    descriptors = registry.channel_descriptors()
    sections = {
        name: getattr(settings, name) for name in served_channel_names(settings, extensions)
    }
    allowlists = [descriptors[name].allowlist(options) for name, options in sections.items()]
    channels = ChannelManager([*allowlists, *extensions.channels.values()], Clock())
    access_control = AccessControl(channels, settings.access, stored_access(home.database), Clock())

    def is_allowed(target: Address) -> bool:
        if (options := sections.get(target.channel)) is None:
            return bool(channels.resolve(target))
        try:
            descriptor = descriptors[target.channel]
            return bool(descriptor.resolve_target(options, home, access_control, target))
        except ValueError:
            return False

    for section in ("sources", "schedules"):
        for name, entry in getattr(settings, section).items():
            # A chat that an owner has allowed or removed cannot keep the bot from starting.
            target = entry.target
            if target and access_control.chat(target) is None and not is_allowed(target):
                raise TargetNotAllowed(f"{section}.{name}.target", target, channels)
    if warnings := access_control.apply_settings():
        raise CheckWarning("\n".join(warnings))
    people = (f"{person} ({role})" for person, role in access_control.people().items())
    return f"Allowed: {', '.join(people)}."


async def _check_workers(
    report: DoctorReport, settings: Settings, home: Home, *, is_worker: bool
) -> None:
    if not (settings.workers and find_spec("temporalio")):
        return  # The check of the settings has already reported a missing extra.
    from ..runtime.workers.diagnostics import examine

    projects = [*settings.projects] if is_worker else []
    if projects:
        text = f"{settings.workers.worker_name}, for {', '.join(projects)}."
        report.add(Finding("worker", "ok", text))
    bot_is_off = not (is_worker or diff.read_published(home))
    async for finding in examine(settings.workers, os.environ, projects, bot_is_off=bot_is_off):
        report.add(finding)


async def _check_agents(
    settings: Settings, home: Home, sandbox: Sandbox, agents: Iterable[Agent]
) -> list[Finding]:
    findings: list[Finding] = []
    for name, descriptor in registry.agent_descriptors().items():
        findings += await descriptor.diagnose(agent_context(name, settings, home, sandbox))
    for agent in agents:
        try:
            findings += await agent.check()
        except LastwordError as error:
            findings.append(Finding(agent.name, "fail", str(error)))
    return findings


def _check_workspaces(settings: Settings, sandbox: Sandbox) -> str:
    warnings = validation.check_folders(settings, sandbox)
    if settings.agent.is_assistant:
        return "The assistant profile needs no workspace."
    folders = [str(path) for path in sandbox.policy.workspaces if os.path.isdir(path)]  # noqa: PTH112
    for folder in folders:
        if settings.agent.sandbox != "read-only" and not os.access(folder, os.W_OK):
            raise LastwordError(f"This user cannot write to {folder}. Change its owner or mode.")
    if warnings:
        raise CheckWarning("\n".join(warnings))
    return ", ".join(folders)


def _check_database(home: Home) -> str:
    for path in (home.path, home.database):
        if path.exists() and not os.access(path, os.W_OK):
            raise LastwordError(f"This user cannot write to {path}. Change its owner or mode.")
    if schema.examine(home.database):
        return str(home.database)
    action = "upgraded" if home.database.exists() else "created"
    return f"The database will be {action} when the bot starts."
