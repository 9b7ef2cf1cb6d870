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
from .commands.dispatcher import CommandDispatcher
from .commands.registry import all_commands
from .config import AgentOptions, EventOptions, VoiceOptions
from .conversation.background import BackgroundTracker
from .conversation.conversation import Conversation
from .conversation.queue import InputQueue
from .events.rate_limit import SourceRateLimiter
from .inbox import Inbox
from .jobs import schedule_tool
from .jobs.pending import PendingJobs
from .jobs.scheduler import Scheduler
from .outbox.outbox import Outbox
from .outbox.status import StatusIndicator
from .prompting.builder import PromptBuilder
from .prompting.templates import PromptTemplates
from .store.jobs import Job
from .store.recovery import RecoveredState
from .store.store import Store
from .tools import executor
from .tools.dispatcher import ToolDispatcher
from .turn.conflicts import ConflictTracker
from .turn.factory import TurnFactory
from .turn.runner import TurnRunner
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
        machines, new_link = bot.machines, partial(self._link, clock=clock)
        self.links = AgentRegistry(bot.agents, options.name, machines.workers, new_link, tasks)
        self.agents = self.links.local
        self.outbox = outbox = Outbox(channels, store, clock, tasks)
        presence = StatusIndicator(
            channels, outbox, store.memos, options.status_after_s, clock, tasks
        )
        budget = TokenBudget(found.spent, bot.roster, store, options.zone, clock)
        asks = ApprovalManager(
            channels, bot.roster, outbox, store, options.approval_timeout_s, clock, tasks
        )
        jobs = PendingJobs(
            found.jobs, store.job_ids, store.jobs, options.zone, clock, self._cancelled
        )
        background = BackgroundTracker(
            found.background, store.background_ids, store.jobs, templates, clock
        )
        tools = [each.tool for each in bot.tools]
        is_free = all(each.name != schedule_tool.NAME for each in tools)
        schedule = schedule_tool.ScheduleTool(jobs, store, templates, clock, offered=is_free)
        briefing = PromptBuilder(options, templates, [*schedule.tools, *tools], bot.sources, clock)
        self._checkouts = ConflictTracker(machines, outbox, store.memos, tasks)
        new_runner = partial(
            TurnRunner,
            outbox=outbox,
            presence=presence,
            asks=asks,
            new_approvals=partial(
                TurnApprovals,
                asks=asks,
                checkouts=self._checkouts,
                project_grants=store.project_grants,
                roster=bot.roster,
                submit=lambda inbound: self.inbox.submit(inbound),
                tasks=tasks,
            ),
            new_tool_runs=partial(
                executor.ToolExecutor,
                store=store,
                outbox=outbox,
                templates=templates,
                clock=clock,
                tasks=tasks,
            ),
            calls=ToolDispatcher(bot.tools, bot.sources, channels, machines, templates, clock),
            schedule=schedule,
            briefing=briefing,
            checkouts=self._checkouts,
            stall_timeout_s=options.stall_timeout_s,
            clock=clock,
            tasks=tasks,
        )
        new_waiting = partial(
            InputQueue,
            attachments=Attachments(
                channels, bot.policy, machines.attachments_in, bot.voice, templates, clock
            ),
            briefing=briefing,
            cap=SourceRateLimiter(bot.events.turns_per_hour, found.handovers, store.memos, clock),
            outbox=outbox,
            presence=presence,
            store=store,
            tasks=tasks,
        )
        new_conversation = partial(
            Conversation,
            new_waiting=new_waiting,
            turns=TurnFactory(options, self.links, channels, briefing, store, new_runner),
            projects=bot.projects,
            roster=bot.roster,
            budget=budget,
            asks=asks,
            background=background,
            outbox=outbox,
            store=store,
            tasks=tasks,
        )
        services = CommandServices(
            commands=all_commands(bot.commands),
            options=options,
            has_voice=bot.voice is not None,
            reload_config=bot.reload,
            access=bot.roster,
            agents=self.links,
            background=background,
            budget=budget,
            channels=channels,
            invitations=bot.door,
            jobs=jobs,
            outbox=outbox,
            projects=bot.projects,
            store=store,
            workspaces=machines,
            clock=clock,
            tasks=tasks,
        )
        self.inbox: Inbox = Inbox(
            new_conversation,
            partial(CommandDispatcher, services, asks),
            channels,
            bot.roster,
            store,
            background,
            briefing.add_timestamp,
            tasks,
        )
        bot.roster.changed = self._recheck_rights
        bot.door.joined = partial(people.welcome, outbox=outbox)
        self.scheduler = Scheduler(
            jobs,
            accept=self.inbox.accept,
            is_unanswered=self._job_is_unanswered,
            channels=channels,
            access=bot.roster,
            templates=templates,
            memos=store.memos,
            clock=clock,
        )
        self.briefing = briefing
        self._background = background
        self._asks = asks
        self._channels = channels
        self._presence = presence
        self._store = store

    @property
    def idle(self) -> bool:
        """No input waits, no turn is open, no delivery is unsettled, and all is committed."""
        at_rest = self.inbox.idle and not self._checkouts.looking
        return at_rest and self.outbox.idle and self._store.writer.idle

    @property
    def asking(self) -> bool:
        return any(map(self.is_asking, self.inbox.conversations))

    def is_idle(self, address: Address) -> bool:
        """All that this conversation was given has its last word, and that has gone out."""
        return self.inbox.is_idle(address) and not self.outbox.waiting(address)

    def is_asking(self, address: Address) -> bool:
        """Its turn waits for a person's answer, and the question has gone out."""
        conversation = self.inbox.conversations.get(address)
        turn = conversation.turn if conversation else None
        return bool(turn and self._asks.waiting(turn.id)) and not self.outbox.waiting(address)

    def start(self, found: RecoveredState) -> None:
        """Takes up all that was in flight when Lastword last stopped."""
        crashed = not self._store.memos.get(_CLEAN)
        self._store.memos.set(_CLEAN, None)
        self.outbox.restore(found.unsent)
        self._presence.remove_stale_messages()
        executor.report_interrupted_calls(
            found.cut_off_calls, self._channels, self._store, self.outbox
        )
        self.inbox.start(found, crashed=crashed)

    async def drain(self) -> None:
        await self.outbox.pause(DRAIN_S)
        self._background.lost()  # the reports wait in the inbox for the next start
        self._store.memos.set(_CLEAN, True)

    def _recheck_rights(self) -> None:
        self.inbox.recheck()
        self._asks.recheck()

    def _link(self, key: str, agent: Agent, clock: Clock) -> AgentHandle:
        return AgentHandle(
            agent,
            lambda news: self.inbox.hear(key, news),
            lambda: self.inbox.commands_lost(key),
            clock,
        )

    def _job_is_unanswered(self, job: Job) -> bool:
        conversation = self.inbox.conversations.get(job.conversation)
        return conversation is not None and conversation.has_pending_job(job.id)

    def _cancelled(self, job: Job) -> None:
        self.inbox.conversations[job.conversation].job_cancelled(job.id)
