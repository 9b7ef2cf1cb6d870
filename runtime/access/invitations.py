"""Admits new people and groups, through an invitation or an owner's /allow."""

import hashlib
import logging
import os
from collections.abc import Callable

from ..store.access import AccessStore, Invitation
from ..types.messages import Address, Role
from ..utils import secrets
from ..utils.clock import Clock
from .roles import AccessControl

log = logging.getLogger(__name__)

VALID_S = 86_400
GUESSES = 5  # the wrong codes that one person may try within the window
GUESS_WINDOW_S = 3600


class InvitationService:
    """Makes and redeems invitations. Channels see it as `host.door`.

    `handles_allow` is false if the bot defines an /allow command of its own.
    """

    def __init__(
        self, access: AccessControl, store: AccessStore, clock: Clock, *, handles_allow: bool = True
    ) -> None:
        # This is called with the newcomer, their name and role, and the chat that invited them.
        self.on_join: Callable[[str, str, Role, Address], None] = lambda *_: None
        self._access = access
        self._invitations = store.invitations
        self._clock = clock
        self._handles_allow = handles_allow
        self._guesses: dict[str, list[float]] = {}

    def role(self, person: str) -> Role | None:
        return self._access.role(person)

    def is_visitor(self, person: str) -> bool:
        return self._access.is_visitor(person)

    def admits(self, person: str, address: Address) -> bool:
        return self._access.admits(person, address)

    def chat(self, address: Address) -> bool | None:
        return self._access.chat(address)

    def preprocess_command(
        self, command: str, address: Address, person: str, name: str, *, private: bool
    ) -> str:
        """Act on `/start CODE` and /allow, and return the command without any invitation code.

        A channel calls this before authorization, since both come from chats that are not allowed.
        """
        match command.split():
            case ["start", code]:
                is_invitation = _hash(code) in self._invitations
                if is_invitation:
                    secrets.hide(code)
                # A person who is allowed by name already does not consume the invitation.
                if private and (not self.role(person) or self.is_visitor(person)):
                    self._redeem(code, address, person, name)
                return "start" if is_invitation else command
            case ["allow"] if (
                self._handles_allow and not private and self.role(person) is Role.OWNER
            ):
                self._access.set_group_allowed(address, True)
        return command

    def invite(self, code: str, role: Role, by: str, chat: Address) -> None:
        """Store an invitation under the hash of its code, and delete those that have expired."""
        now = self._clock.now()
        for code_hash, invitation in list(self._invitations.items()):
            if now - invitation.created_at > VALID_S:
                del self._invitations[code_hash]
        self._invitations[_hash(code)] = Invitation(role, by, str(chat), now)

    def _redeem(self, code: str, address: Address, person: str, name: str) -> None:
        """Admit the person if the code is valid and they have not guessed too often."""
        guesses = self._recent_guesses(person)
        if len(guesses) >= GUESSES:
            return
        invitation = self._invitations.get(_hash(code))
        if not (invitation and self._is_valid(invitation, person)):
            guesses.append(self._clock.now())
            log.warning("%s tried an invitation that is not valid.", person)
            return
        role = Role.GUEST if person in self._access.options.guests else invitation.role
        del self._invitations[_hash(code)]
        self._access.set_role(person, role, address)
        log.info("%s joined as a %s, invited by %s.", person, role, invitation.invited_by)
        self.on_join(person, name, role, Address.parse(invitation.chat))

    def _is_valid(self, invitation: Invitation, person: str) -> bool:
        return (
            self._clock.now() - invitation.created_at <= VALID_S
            and invitation.created_at > (self._access.removed_at(person) or 0)
            and self.role(invitation.invited_by) is Role.OWNER
        )

    def _recent_guesses(self, person: str) -> list[float]:
        """Forget everyone's old guesses, and return the list of this person's recent ones."""
        now = self._clock.now()
        self._guesses = {
            guesser: recent
            for guesser, times in self._guesses.items()
            if (recent := [time for time in times if now - time < GUESS_WINDOW_S])
        }
        return self._guesses.setdefault(person, [])


def new_code() -> str:
    return os.urandom(16).hex()


def _hash(code: str) -> str:
    return hashlib.sha256(code.encode(errors="replace")).hexdigest()
