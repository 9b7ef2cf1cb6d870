"""What a turn is given when it opens: its plan, its conversation's state and the engine's parts."""

from collections.abc import Callable
from dataclasses import dataclass

from ..agents.registry import AgentRegistry
from ..agents.supervisor import AgentHandle
from ..approvals.manager import ApprovalManager
from ..approvals.turn import AskingTurn, TurnApprovals
from ..channels import ChannelManager
from ..config import AgentOptions
from ..jobs.retries import Retries
from ..jobs.schedule_tool import ScheduleTool
from ..memory.memories import Memories
from ..memory.tool import RememberTool
from ..message_tool import DeliveryRules
from ..outbox.alerts import Alerts
from ..outbox.outbox import Outbox
from ..outbox.status import StatusIndicator
from ..prompting.builder import PromptBuilder
from ..state.people import Rights, UsageMeter
from ..state.threads import Threads
from ..state.workspaces import Workspaces
from ..store.store import Store
from ..tools.dispatcher import ToolDispatcher
from ..tools.executor import ToolExecutor
from ..types.agent import Setup
from ..types.messages import Address, Origin
from ..utils.clock import Clock
from ..utils.event_queue import EventQueue
from ..utils.tasks import Tasks
from .agent_faults import AgentFaults
from .conflicts import ConflictTracker
from .instructions import TurnInstructions
from .reminders import ReminderTracker


@dataclass(frozen=True)
class TurnPlan:
    """The choices that are made when a turn opens, and that hold until it closes."""

    id: int
    rules: DeliveryRules
    agent: AgentHandle
    setup: Setup
    fingerprint: str  # a hash of the setup, to detect that a thread's setup has changed
    origin: Origin
    guest: str | None  # the guest who owns the turn, if it is a guest's
    review: str | None  # as in `Start`

    @property
    def address(self) -> Address:
        return self.rules.source


@dataclass(frozen=True)
class TurnScope:
    """One conversation's threads, workspaces, rights and event queue, as its turns use them."""

    threads: Threads
    workspaces: Workspaces
    rights: Rights
    meter: UsageMeter
    events: EventQueue
    # Posts the event that makes the conversation look at its turn again. A turn posts it when it
    # can take more input, when it starts to wait for a person, and when it has closed.
    post_changed: Callable[[], None]


@dataclass(frozen=True)
class TurnServices:
    """The parts of the engine that all turns share."""

    options: AgentOptions
    agents: AgentRegistry
    agent_faults: AgentFaults
    alerts: Alerts
    approvals: ApprovalManager
    channels: ChannelManager
    conflicts: ConflictTracker
    instructions: TurnInstructions
    memories: Memories
    outbox: Outbox
    prompts: PromptBuilder
    remember_tool: RememberTool
    reminders: ReminderTracker
    retries: Retries
    schedule_tool: ScheduleTool
    status: StatusIndicator
    store: Store
    tools: ToolDispatcher
    new_approvals: Callable[[AskingTurn, Threads, Callable[[], None]], TurnApprovals]
    new_executor: Callable[[Address, int], ToolExecutor]
    clock: Clock
    tasks: Tasks
