"""What was asked of the bot, and what the chats, the model and the tools saw of it.

Each request has a name such as R12, which its text and every answer to it repeat. The checks read
this ledger and the chats. They never read the bot's database or memory.
"""

import itertools
import re
from collections import defaultdict
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

_NAME = re.compile(r"\bR\d+\b")


def names_in(text):
    return _NAME.findall(text)


class Origin(StrEnum):
    MESSAGE = "message"
    EVENT = "event"
    JOB = "job"
    RULE = "repeating job"
    BACKGROUND = "background command"
    OFFER = "offered choice"


@dataclass(eq=False)
class Request:
    name: str
    origin: Origin
    chat: str
    person: str | None  # None for an event, and for what an event led to
    folder: Path | None  # where it was asked for. None if the chat's project is gone
    plan: tuple[str, ...]  # what the model does for it
    asked: int  # the moment at which it was made
    owed_from: int | None = None  # the moment after which a last word counts. None if none is owed
    earliest_at: float = 0  # a job is not due before this time,
    due_at: float = 0  # and is due by this one
    turn: int | None = None  # the last that the model saw it in
    first_seen: int | None = None  # the moment when the model first did
    opened_turn: bool = False  # it was the first input of that turn
    message_id: str | None = None  # of the message in which a person typed it
    stopped: bool = False
    queued: bool = False  # it came with /queue or /plan
    withdrawn: bool = False
    planning: bool = False  # it is sure to be a part of a plan
    forgotten: int | None = None  # the moment by which its conversation had been deleted
    cancelled: bool = False  # a job, by /jobs
    answers_left: int = 1  # each retry, and each card that is allowed late, adds one
    plain: bool = False  # a job that is a plain reminder
    was_delivered: bool = False  # as a plain reminder, which the model never sees
    continued: bool = False  # a person has pressed Continue for it
    resets_at: float = 0  # when the limit that it last met resets
    retries: int = 0  # how often it has been tried again unasked,
    retry_by: float = 0  # and the time by which the next try is due
    relayed: bool = False  # a run with a member's rights passed it on to another chat
    has_started: bool = False  # a background command,
    writes: bool = False  # and with a member's rights

    def __str__(self):
        return f"the {self.origin} {self.name} (from {self.person or 'outside'} in {self.chat})"


@dataclass(frozen=True)
class Effect:
    """Something that the agent or one of the bot's tools did for a request."""

    what: str
    request: Request
    folder: Path
    needs: str  # the least role that may cause it
    approved: bool = False  # it is of a kind that needs an approval
    once: str | None = None  # names an effect that must not be repeated


@dataclass(eq=False)
class Run:
    """A run of the agent that has not ended."""

    chat: str
    began_at: float
    resumed_at: float = 0  # when it last stopped waiting for a person
    building_since: float | None = None  # when the command that it runs printed something
    id: str = ""
    joined: tuple[Request, float] | None = None  # the last message steered into it, and when
    requests: list[Request] = field(default_factory=list)
    waits_for: Request | None = None  # it needs a person's approval or answer for this request


class Ledger:
    def __init__(self, now):
        self.now = now
        self.requests = {}
        self.effects = []  # since the last check
        self.runs = []
        self.asked_for = {}  # by the name on a card: the request whose plan it came from
        self.compacting = []  # the chats
        self.running = []  # the requests that stand for background commands that still run
        self.tools_at_work = []  # the requests whose tool call has not returned
        self.exports = []  # each export that has finished since then: its request and moment
        self.recollections = []  # since the last check: the memory that each run began with
        self.plans = defaultdict(set)  # by chat: the turns that were read-only for a plan
        self.go_aheads = defaultdict(set)  # by chat: the inputs that told the model to go ahead
        self.was_restored = False
        self.faults = []
        self.story = []  # everything, in words, for a failure's report
        self._moments = itertools.count(1)

    def moment(self):
        """Return a number that orders what happens at the same virtual time."""
        return next(self._moments)

    def add(self, origin, chat, person, folder, plan):
        name = f"R{len(self.requests) + 1}"
        request = self.requests[name] = Request(
            name, origin, chat, person, folder, tuple(plan), self.moment()
        )
        self.note(f"{request} plans {list(plan)}")
        return request

    def owe(self, request):
        request.owed_from = self.moment()

    def owed(self):
        return [request for request in self.requests.values() if request.owed_from]

    def named_in(self, text):
        return [self.requests[name] for name in names_in(text)]

    def did(self, effect):
        self.effects.append(effect)
        self.note(f"{effect.what} for {effect.request.name} in {effect.folder.name}")

    def fault(self, text):
        """Record a broken invariant. Raising it here would only reach the bot's own handlers."""
        self.faults.append(text)
        self.note(f"FAULT: {text}")

    def note(self, text):
        self.story.append(f"{self.now():9.1f}  {text}")
