"""The ways in for those who are not allowed yet: an invitation, and an owner's /allow."""

import hashlib
import logging
import os
from collections.abc import Callable

from ..types.messages import Address, Role
from ..utils import secrets
from ..utils.clock import Clock
from ..utils.memos import Memos
from .roles import AccessControl

log = logging.getLogger(__name__)

VALID_S = 86_400
GUESSES, GUESSES_S = 5, 3600  # for each person
_INVITATION = "access:invitation:"


class InvitationService:
    """Implements `ChannelAccess`: it redeems invitations and tells channels who is allowed."""

    def __init__(
        self, roster: AccessControl, memos: Memos, clock: Clock, *, allows: bool = True
    ) -> None:
        # Called with the newcomer, their name and role, and the chat that invited them.
        self.joined: Callable[[str, str, Role, Address], None] = lambda *_: None
        self._roster = roster
        self._memos = memos
        self._clock = clock
        self._allows = allows
        self._guesses: dict[str, list[float]] = {}

    def role(self, person: str) -> Role | None:
        return self._roster.role(person)

    def chat(self, address: Address) -> bool | None:
        return self._roster.chat(address)

    def preprocess_command(
        self, command: str, address: Address, person: str, name: str, *, private: bool
    ) -> str:
        match command.split():
            case ["start", code] if self._redeem(code, address, person, name, private):
                return "start"
            case ["allow"] if self._allows and not private and self.role(person) is Role.OWNER:
                self._roster.set_group_allowed(address, True)
        return command

    def invite(self, code: str, role: Role, by: str, chat: Address) -> None:
        """Only a hash of the code is kept."""
        now = self._clock.now()
        for key, each in self._memos.under(_INVITATION).items():
            if now - each["at"] > VALID_S:
                self._memos.set(_INVITATION + key, None)
        self._memos.set(_key(code), {"role": role, "by": by, "chat": str(chat), "at": now})

    def _redeem(self, code: str, address: Address, person: str, name: str, private: bool) -> bool:
        """Whether it is an invitation's code. One who is allowed already does not use it up."""
        invitation, now = self._memos.get(_key(code)), self._clock.now()
        if invitation:
            secrets.hide(code)
        if self.role(person) or not private:
            return bool(invitation)
        self._guesses = {
            who: recent
            for who, times in self._guesses.items()
            if (recent := [each for each in times if now - each < GUESSES_S])
        }
        if len(self._guesses.setdefault(person, [])) >= GUESSES:
            return bool(invitation)
        if not (
            invitation
            and now - invitation["at"] <= VALID_S
            and invitation["at"] > (self._roster.removed_at(person) or 0)
            and self.role(invitation["by"]) is Role.OWNER
        ):
            self._guesses[person].append(now)
            log.warning("%s tried an invitation that is not valid.", person)
            return bool(invitation)
        role = Role.GUEST if person in self._roster.options.guests else Role(invitation["role"])
        self._memos.set(_key(code), None)
        self._roster.set_role(person, role, address)
        log.info("%s joined as a %s, invited by %s.", person, role, invitation["by"])
        self.joined(person, name, role, Address.parse(invitation["chat"]))
        return True


def new_code() -> str:
    return os.urandom(16).hex()


def _key(code: str) -> str:
    return _INVITATION + hashlib.sha256(code.encode(errors="replace")).hexdigest()
