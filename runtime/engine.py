"""Builds the engine's parts and joins them. Each is given just what it needs."""

from collections.abc import Callable, Sequence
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
from .commands.base import CommandServices
from .commands.registry import all_commands
from .config import AgentOptions, EventOptions, VoiceOptions
from .conversation.background import BackgroundTracker
from .conversation.conversation import ConversationServices
from .events.rate_limit import SourceRateLimiter
from .inbox import Inbox
from .jobs import schedule_tool
from .jobs.pending import PendingJobs
from .jobs.scheduler import Scheduler
from .outbox.outbox import Outbox
from .outbox.status import StatusIndicator
from .prompting.builder import PromptBuilder
from .prompting.templates import PromptTemplates
from .router import ConversationRouter
from .store.jobs import Job
from .store.recovery import RecoveredState
from .store.store import Store
from .tools import executor
from .tools.dispatcher import ToolDispatcher
from .turn.conflicts import ConflictTracker
from .types.agent import Toolbox
from .types.agent_base import Agent
from .types.extensions import BotCommand, BotTool
from .types.messages import Address
from .utils.clock import Clock
from .utils.tasks import Tasks
from .workspace.attachments import Attachments
from .workspace.policy import Policy
from .workspace.projects import Projects
from .workspace.router import WorkspaceRouter

DRAIN_S = 3  # a shutdown waits this long for calls under way, so that none is left in doubt
_CLEAN = "engine:stopped cleanly"


@dataclass(frozen=True)
class EngineConfig:
    """What one bot is made of."""

    options: AgentOptions
    events: EventOptions
    voice: VoiceOptions | None
    projects: Projects
    templates: PromptTemplates
    policy: Policy
    machines: WorkspaceRouter
    channels: ChannelManager
    roster: AccessControl
    door: InvitationService
    agents: Sequence[Agent]
    tools: Sequence[BotTool]
    commands: Sequence[BotCommand]
    sources: Toolbox | None
    reload: Callable[[], str]  # gives what came of it, as plain text


class Engine:
    def __init__(
        self, bot: EngineConfig, store: Store, found: RecoveredState, clock: Clock, tasks: Tasks
    ) -> None:
        options, channels, templates = bot.options, bot.channels, bot.templates
        access, workspaces = bot.roster, bot.machines
        new_handle = partial(self._new_handle, clock=clock)
        agents = AgentRegistry(bot.agents, options.name, workspaces.workers, new_handle, tasks)
        outbox = Outbox(channels, store, clock, tasks)
        budget = TokenBudget(found.spent, access, store, options.zone, clock)
        approvals = ApprovalManager(
            channels, access, outbox, store, options.approval_timeout_s, clock, tasks
        )
        jobs = PendingJobs(
            found.jobs, store.job_ids, store.jobs, options.zone, clock, self._cancelled
        )
        background = BackgroundTracker(found.background, agents, store, templates, clock)
        tools = [each.tool for each in bot.tools]
        is_free = all(each.name != schedule_tool.NAME for each in tools)
        schedule = schedule_tool.ScheduleTool(jobs, store, templates, clock, offered=is_free)
        briefing = PromptBuilder(options, templates, [*schedule.tools, *tools], bot.sources, clock)
        inbox = Inbox(found.items, briefing.add_timestamp, store, tasks)
        self._services = ConversationServices(
            options=options,
            access=access,
            agents=agents,
            approvals=approvals,
            attachments=Attachments(
                channels, bot.policy, workspaces.attachments_in, bot.voice, templates, clock
            ),
            background=background,
            budget=budget,
            channels=channels,
            conflicts=ConflictTracker(workspaces, outbox, store.memos, tasks),
            outbox=outbox,
            projects=bot.projects,
            prompts=briefing,
            rate_limiter=SourceRateLimiter(
                bot.events.turns_per_hour, found.handovers, store.memos, clock
            ),
            schedule_tool=schedule,
            status=StatusIndicator(
                channels, outbox, store.memos, options.status_after_s, clock, tasks
            ),
            store=store,
            tools=ToolDispatcher(bot.tools, bot.sources, channels, workspaces, templates, clock),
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
        command_services = CommandServices(
            commands=all_commands(bot.commands),
            has_voice=bot.voice is not None,
            reload_config=bot.reload,
            access=access,
            agents=agents,
            background=background,
            budget=budget,
            channels=channels,
            inbox=inbox,
            invitations=bot.door,
            jobs=jobs,
            outbox=outbox,
            projects=bot.projects,
            store=store,
            workspaces=workspaces,
            clock=clock,
            tasks=tasks,
        )
        self._router = router = ConversationRouter(inbox, self._services, command_services)
        access.on_change = router.recheck_access
        bot.door.on_join = partial(people.welcome, outbox=outbox)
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
        self.briefing = briefing
        self.agents = agents.local
        self.inbox = inbox
        self.outbox = outbox
        self._store = store

    @property
    def idle(self) -> bool:
        """Whether no input, turn or delivery is outstanding, and every write is committed."""
        parts = (
            self.inbox,
            self._router,
            self._services.conflicts,
            self.outbox,
            self._store.writer,
        )
        return all(part.idle for part in parts)

    @property
    def asking(self) -> bool:
        """Whether any conversation is waiting for a person's answer."""
        return any(map(self.is_asking, self._router.conversations))

    def is_idle(self, address: Address) -> bool:
        """Return whether all of that conversation's input has a last word that has gone out."""
        return self._router.is_idle(address) and not self.outbox.waiting(address)

    def is_asking(self, address: Address) -> bool:
        """Return whether that conversation has sent a question, and waits for the answer."""
        conversation = self._router.conversations.get(address)
        if not (conversation and conversation.turn) or self.outbox.waiting(address):
            return False
        return self._services.approvals.is_waiting(conversation.turn.id)

    def start(self, found: RecoveredState) -> None:
        """Continue everything that was in flight when the bot last stopped."""
        crashed = not self._store.memos.get(_CLEAN)
        self._store.memos.set(_CLEAN, None)
        self.outbox.restore(found.unsent)
        self._services.status.remove_stale_messages()
        executor.report_interrupted_calls(
            found.cut_off_calls, self._services.channels, self._store, self.outbox
        )
        self._router.restore(found, crashed=crashed)

    async def drain(self) -> None:
        """Prepare for an orderly shutdown, so that the next start does not count a crash."""
        await self.outbox.pause(DRAIN_S)
        self._services.background.lost()  # the reports wait in the inbox for the next start
        self._store.memos.set(_CLEAN, True)

    # The agents and the jobs are built before the router, so they reach it through these methods.

    def _new_handle(self, key: str, agent: Agent, clock: Clock) -> AgentHandle:
        return AgentHandle(
            agent,
            lambda event: self._router.on_agent_event(key, event),
            lambda: self._router.on_agent_down(key),
            clock,
        )

    def _cancelled(self, job: Job) -> None:
        self._router.conversations[job.conversation].drop_job(job.id)
