"""Builds the parts of the runtime for one bot, connects them, and starts and stops them."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from .access.budgets import TokenBudget
from .access.invitations import InvitationService
from .access.roles import AccessControl
from .agents.registry import AgentRegistry
from .agents.supervisor import AgentHandle
from .approvals.manager import ApprovalManager
from .approvals.turn import TurnApprovals
from .channels import ChannelManager
from .commands import people
from .commands.base import CommandServices, ExplainTurn
from .commands.registry import all_commands, replaces_memory, visitor_commands
from .config import AgentOptions, EventOptions, VoiceOptions
from .conversation.background import BackgroundTracker
from .conversation.conversation import ConversationServices
from .conversation.visitor_limits import VisitorLimits
from .conversation.visitor_slots import VisitorSlots
from .erasure.eraser import Eraser
from .erasure.service import ErasureService
from .events.rate_limit import SourceRateLimiter
from .inbox import Inbox
from .jobs import schedule_tool
from .jobs.pending import PendingJobs
from .jobs.plain_reminders import PlainReminders
from .jobs.retries import Retries
from .jobs.scheduler import Scheduler
from .memory import tool as remember_tool
from .memory.memories import Memories
from .outbox.alerts import Alerts
from .outbox.audience import Audience
from .outbox.outbox import Outbox
from .outbox.status import StatusIndicator
from .prompting.builder import PromptBuilder
from .prompting.templates import PromptTemplates
from .router import ConversationRouter
from .store.jobs import Job
from .store.memos import STARTED_AT
from .store.recovery import RecoveredState
from .store.store import Store
from .tools import executor
from .tools.dispatcher import ToolDispatcher
from .turn.agent_faults import AgentFaults
from .turn.conflicts import ConflictTracker
from .turn.instructions import TurnInstructions
from .turn.reminders import ReminderTracker
from .types.agent import McpTools
from .types.agent_base import Agent
from .types.extensions import BotCommand, BotInstructions, BotTool
from .types.messages import Address
from .utils.clock import Clock, to_timestamp
from .utils.home import Home
from .utils.tasks import Tasks
from .workspace.attachments import Attachments
from .workspace.policy import Policy
from .workspace.projects import Projects
from .workspace.router import WorkspaceRouter

DRAIN_S = 3  # how long a shutdown waits for sends under way, so that their result is known
_STOPPED_CLEANLY = "engine:stopped cleanly"  # the key of a memo


@dataclass(frozen=True)
class EngineConfig:
    """The settings, channels, agents and extensions from which an engine is built."""

    options: AgentOptions
    events: EventOptions
    voice: VoiceOptions | None
    home: Home
    projects: Projects
    templates: PromptTemplates
    policy: Policy
    workspaces: WorkspaceRouter
    channels: ChannelManager
    access: AccessControl
    invitations: InvitationService
    agents: Mapping[str, AgentHandle]  # the bot's own, by name. They may be running already
    tools: Sequence[BotTool]
    commands: Sequence[BotCommand]
    instructions: Sequence[BotInstructions]
    mcp_tools: McpTools | None  # of the servers under `[sources]`
    reload: Callable[[], str]  # reloads config.toml, and returns a report in plain text
    explain_turn: ExplainTurn  # for /why


class Engine:
    """The runtime of one bot. Input enters through `inbox`, and messages leave through `outbox`."""

    def __init__(
        self,
        config: EngineConfig,
        store: Store,
        recovered: RecoveredState,
        clock: Clock,
        tasks: Tasks,
    ) -> None:
        options, channels, templates = config.options, config.channels, config.templates
        access, workspaces = config.access, config.workspaces
        self._checkpoints = workspaces.local_checkpoints
        new_handle = partial(self._new_handle, clock=clock)
        agents = AgentRegistry(config.agents, options.name, workspaces.workers, new_handle, tasks)
        audience = Audience(access, templates)
        outbox = Outbox(channels, audience, store, clock, tasks)
        alerts = Alerts(access, outbox, store, options.zone, clock, tasks)
        outbox.on_hidden_cause = alerts.report_hidden_cause
        budget = TokenBudget(recovered.spent, access, store, options.zone, clock)
        approvals = ApprovalManager(
            channels, access, outbox, store, options.approval_timeout_s, clock, tasks
        )
        jobs = PendingJobs(
            recovered.jobs, store.job_ids, store.jobs, options.zone, clock, self._on_job_cancelled
        )
        background = BackgroundTracker(recovered.background, agents, store, templates, clock)
        tools = [custom.tool for custom in config.tools]
        offered = all(tool.name != schedule_tool.NAME for tool in tools)  # a bot's own tool wins
        schedule = schedule_tool.ScheduleTool(
            jobs, store, templates, clock, access.is_visitor, offered=offered
        )
        memories = Memories(store.memories, channels, enabled=not replaces_memory(config.commands))
        offered = all(tool.name != remember_tool.NAME for tool in tools)
        remember = remember_tool.RememberTool(memories, outbox, store, templates, offered=offered)
        prompts = PromptBuilder(
            options, templates, [*schedule.tools, *remember.tools, *tools], config.mcp_tools, clock
        )
        rate_limiter = SourceRateLimiter(
            config.events.turns_per_hour, recovered.event_batches, store.memos, clock
        )
        retries = Retries(jobs, clock)
        visitor_slots = VisitorSlots(access)
        visitor_limits = VisitorLimits(
            access, budget, visitor_slots, outbox, store, config.home.path, clock
        )
        inbox = Inbox(
            recovered.items, prompts.add_timestamp, visitor_limits.is_already_refused, store, tasks
        )
        self._services = ConversationServices(
            options=options,
            access=access,
            agents=agents,
            agent_faults=AgentFaults(alerts, retries, options.zone, clock),
            alerts=alerts,
            approvals=approvals,
            attachments=Attachments(
                channels, config.policy, workspaces.attachments_in, config.voice, templates, clock
            ),
            background=background,
            budget=budget,
            channels=channels,
            conflicts=ConflictTracker(workspaces, outbox, store.memos, tasks),
            instructions=TurnInstructions(config.instructions, clock),
            memories=memories,
            outbox=outbox,
            plain_reminders=PlainReminders(outbox, rate_limiter, store),
            projects=config.projects,
            prompts=prompts,
            rate_limiter=rate_limiter,
            remember_tool=remember,
            reminders=ReminderTracker(alerts),
            visitor_limits=visitor_limits,
            visitor_slots=visitor_slots,
            retries=retries,
            schedule_tool=schedule,
            status=StatusIndicator(channels, outbox, store, options.status_after_s, clock, tasks),
            store=store,
            tools=ToolDispatcher(
                config.tools, config.mcp_tools, channels, workspaces, templates, clock
            ),
            new_approvals=partial(
                TurnApprovals,
                manager=approvals,
                project_grants=store.project_grants,
                access=access,
                workspaces=workspaces,
                inbox=inbox,
                tasks=tasks,
            ),
            new_executor=partial(
                executor.ToolExecutor,
                store=store,
                outbox=outbox,
                templates=templates,
                clock=clock,
                tasks=tasks,
            ),
            clock=clock,
            tasks=tasks,
        )
        eraser = Eraser(
            home=config.home,
            store=store,
            channels=channels,
            access=access,
            agents={name: handle.agent for name, handle in config.agents.items()},
            checkpoints=self._checkpoints,
            workers=workspaces.workers,
            workspaces=config.projects.folders,
            clock=clock,
        )
        self.erasures = ErasureService(
            recovered.erasures, eraser, channels=channels, outbox=outbox, store=store, clock=clock
        )
        command_services = CommandServices(
            commands=all_commands(config.commands, assistant=options.is_assistant),
            visitor_commands=visitor_commands(config.commands),
            is_assistant=options.is_assistant,
            has_voice=config.voice is not None,
            reload_config=config.reload,
            explain_turn=config.explain_turn,
            access=access,
            agents=agents,
            background=background,
            budget=budget,
            channels=channels,
            erasures=self.erasures,
            inbox=inbox,
            invitations=config.invitations,
            jobs=jobs,
            memories=memories,
            outbox=outbox,
            projects=config.projects,
            retries=retries,
            store=store,
            workspaces=workspaces,
            clock=clock,
            tasks=tasks,
        )
        self._router = router = ConversationRouter(inbox, self._services, command_services)
        for name, handle in config.agents.items():
            self._connect_agent(name, handle)
        if workspaces.workers:
            workspaces.workers.on_connect = self.erasures.wake
        access.on_change = router.recheck_access
        config.invitations.on_join = partial(people.welcome, outbox=outbox)
        self.scheduler = Scheduler(
            jobs,
            accept=inbox.accept,
            is_unanswered=router.is_job_unanswered,
            channels=channels,
            access=access,
            templates=templates,
            memos=store.memos,
            clock=clock,
        )
        self.prompts = prompts
        self.agents = agents.local
        self.alerts = alerts
        self.inbox = inbox
        self.outbox = outbox
        self._store = store

    @property
    def idle(self) -> bool:
        """Whether no input, turn or delivery is outstanding, and every write is committed."""
        parts = (
            self.inbox,
            self._router,
            self.erasures,
            self._services.conflicts,
            self._checkpoints,
            self.outbox,
            self._store.writer,
        )
        return all(part.idle for part in parts)

    @property
    def asking(self) -> bool:
        """Whether any conversation is waiting for a person's answer."""
        return any(map(self.is_asking, self._router.conversations))

    def count_loaded(self) -> int:
        """Return how many conversations are in memory."""
        return len(self._router.conversations)

    def choose_model(self, address: Address, model: str) -> None:
        """Set a conversation's model. Unlike /model, this takes one that no agent lists."""
        self._router.find_or_create(address).threads.choose_model(model, None)

    def is_idle(self, address: Address) -> bool:
        """Return whether all of that conversation's input has a last word that has gone out."""
        is_waiting = self.outbox.waiting(address) or self.erasures.is_held(address)
        return self._router.is_idle(address) and not is_waiting

    def is_asking(self, address: Address) -> bool:
        """Return whether that conversation has sent a question, and waits for the answer."""
        conversation = self._router.conversations.get(address)
        if not (conversation and conversation.turn) or self.outbox.waiting(address):
            return False
        return self._services.approvals.is_waiting(conversation.turn.id)

    def start(self, recovered: RecoveredState) -> None:
        """Continue everything that was in flight when the bot last stopped."""
        crashed = not self._store.memos.get(_STOPPED_CLEANLY)
        self._store.memos.set(_STOPPED_CLEANLY, None)
        self._store.memos.set(STARTED_AT, to_timestamp(self._services.clock.now()))
        self.outbox.restore(recovered.unsent)
        self.alerts.restore(recovered.unsent)
        self._services.status.remove_stale_messages()
        executor.create_salt(self._store.memos)
        executor.report_interrupted_calls(
            recovered.cut_off_calls, self._services.channels, self._store, self.outbox
        )
        self._router.restore(recovered, crashed=crashed)
        self.erasures.start()

    async def drain(self) -> None:
        """Prepare for an orderly shutdown, so that the next start does not count a crash."""
        await asyncio.gather(self.outbox.pause(DRAIN_S), self._services.status.hide_all(DRAIN_S))
        self._services.background.report_lost()  # the reports wait in the inbox for the next start
        self._store.memos.set(_STOPPED_CLEANLY, True)

    # The agents and the jobs are built before the router, so they reach it through these methods.

    def _new_handle(self, key: str, agent: Agent, clock: Clock) -> AgentHandle:
        """Return a handle for a worker's agent. The worker keeps the checkpoints of its runs."""
        handle = AgentHandle(agent, clock)
        self._connect_agent(key, handle)
        return handle

    def _connect_agent(self, key: str, handle: AgentHandle) -> None:
        router = self._router
        handle.connect(partial(router.on_agent_event, key), partial(router.on_agent_down, key))

    def _on_job_cancelled(self, job: Job) -> None:
        if conversation := self._router.conversations.get(job.conversation):
            conversation.drop_job(job.id)
