"""The chat network: what each chat shows, and the faults that a send can meet."""

import math
from dataclasses import dataclass

from lastword.channels import Refused, Retry, Sent, Unknown
from tests.simulation.ledger import names_in

FAULTS = ("outage", "flood wait", "blocked", "slow", "lost response", "server error", "exception")
FAULT_S = 20
BACKOFF_S = 31  # the longest that the bot may rest after a send that did not leave
_ONE_SEND_ONLY = ("lost response", "server error", "exception")


class Injected(Exception):
    """An error that the simulation raises on purpose."""


@dataclass(eq=False)
class Message:
    id: str
    chat: str
    moment: int
    at: float
    text: str
    buttons: list[tuple[str, str]]  # the label and the data of each
    marked: bool  # as a possible repeat
    refused: bool  # the bot tried, but the person had blocked it

    @property
    def names(self):
        return names_in(self.text)


@dataclass
class ShownStatus:
    at: float
    updated_at: float
    text: str
    is_lost: bool = False  # the bot has no means of learning its id
    is_stranded: bool = False  # the person had blocked the bot when it tried to delete it


class Chat:
    def __init__(self, name, ledger):
        self.name = name
        self.messages = []
        self.statuses = {}  # the status messages that it shows, by id
        self.status_texts = []  # every version of them since the last check
        self.reactions = set()  # the ids of people's messages that have one
        self.typed_at = self.busy_at = self.no_member_at = -math.inf
        self.toasts = []
        self.titles = []  # the names that the bot has offered for it
        self.fault = None
        self.fault_ends_at = -math.inf
        self.sending = 0
        self.sibling = self  # a group and its topic share a flood wait
        self._retry_by = self._flood_ends_at = -math.inf
        self._ledger = ledger

    @property
    def is_calm(self):
        """Whether nothing keeps the bot's words from showing at once."""
        return not self.sending and self._ledger.now() > self.troubled_until

    @property
    def troubled_until(self):
        floods = (self._flood_ends_at, self.sibling._flood_ends_at)
        return max(self.fault_ends_at, self._retry_by, *floods)

    def break_down(self, fault):
        self.fault, self.fault_ends_at = fault, self._ledger.now() + FAULT_S

    def current_fault(self):
        return self.fault if self._ledger.now() < self.fault_ends_at else None

    def take(self, part, *, marked):
        """Answer one call of the bot, as the current fault allows."""
        fault, now, is_send = self.current_fault(), self._ledger.now(), part["kind"] == "send"
        if part["kind"] in ("typing", "react"):  # a reaction is a sign of life too
            self.typed_at = now
        if part["kind"] == "toast":
            self.toasts.append(part["text"])
        if fault in _ONE_SEND_ONLY:
            fault, self.fault_ends_at = (fault, now) if is_send else (None, self.fault_ends_at)
        if is_send:
            self._retry_by = now + BACKOFF_S if fault else min(self._retry_by, now)
        match fault:
            case "outage":
                return Retry("no connection")
            case "flood wait":
                self._flood_ends_at = self.fault_ends_at + 1
                return Retry("too many requests", math.ceil(self.fault_ends_at - now))
            case "server error":
                return Unknown("bad gateway", server_error=True)
            case "exception":
                raise Injected
            case "blocked":
                if is_send:
                    self._show(part, marked, refused=True)
                if part["kind"] == "delete" and part["id"] in self.statuses:
                    self.statuses[part["id"]].is_stranded = True
                return Refused("blocked", unreachable=True)
        message_id = self._apply(part, marked)
        return Unknown("timed out") if fault == "lost response" else Sent(message_id)

    def _apply(self, part, marked):
        now = self._ledger.now()
        match part["kind"]:
            case "send":
                return self._show(part, marked).id
            case "status":
                self.status_texts.append(part["text"])
                if not part["id"]:
                    message_id = f"status {self._ledger.moment()}"
                    self.statuses[message_id] = ShownStatus(now, now, part["text"])
                    return message_id
                if status := self.statuses.get(part["id"]):
                    status.text, status.updated_at = part["text"], now
            case "react":
                self.reactions.add(part["id"])
            case "delete":
                self.statuses.pop(part["id"], None)
            case "edit":
                self.messages[int(part["id"])].buttons = part["buttons"]
        return ""

    def _show(self, part, marked, *, refused=False):
        ledger, buttons = self._ledger, part["buttons"]
        message = Message(
            id=str(len(self.messages)),
            chat=self.name,
            moment=ledger.moment(),
            at=ledger.now(),
            text=part["text"],
            buttons=[] if refused else buttons,
            marked=marked,
            refused=refused,
        )
        self.messages.append(message)
        how = "refuses" if refused else "shows again" if marked else "shows"
        labels = "".join(f" [{label}]" for label, _ in buttons)
        ledger.note(f"{self.name} {how}: {message.text[:200]!r}{labels}")
        return message
