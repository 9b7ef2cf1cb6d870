"""Who should have which role, and which chats should be open, by docs/guides/team.md."""

OWNER, MEMBER, GUEST = "owner", "member", "guest"
RANKS = (None, GUEST, MEMBER, OWNER)

LISTED = ("ann", "bob", "cat", "gus")  # the channel's allowlist. Eve needs an invitation
PEOPLE = (*LISTED, "eve")
GROUP, TOPIC = "team", "team/topic"
CHATS = (*PEOPLE, GROUP, TOPIC)  # a private chat has the name of its person


def covers(role, needed):
    return RANKS.index(role) >= RANKS.index(needed)


def is_private(chat):
    return chat in PEOPLE


class People:
    def __init__(self):
        self.configured = {"ann": OWNER, "bob": MEMBER, "cat": MEMBER, "gus": GUEST}
        self.roles = {**self.configured, "eve": None}
        self.group_is_open = True

    @property
    def owners(self):
        return [person for person, role in self.roles.items() if role == OWNER]

    def is_open(self, chat):
        return bool(self.roles[chat]) if is_private(chat) else self.group_is_open

    def role_in(self, chat, person):
        """Return the role that input acts with, or None if it is not allowed.

        An event has no person. It acts as a member, except in a guest's private chat.
        """
        if not self.is_open(chat):
            return None
        if person:
            return self.roles[person]
        return GUEST if is_private(chat) and self.roles[chat] == GUEST else MEMBER

    def decide(self, who, action):
        """Apply an owner's `/people WHO ACTION`."""
        if who == GROUP:
            self.group_is_open &= action != "remove"
        elif self.roles[who] and (action == OWNER or self.owners != [who]):
            self.roles[who] = None if action == "remove" else action

    def configure(self, person, role):
        """Apply a change to `[access]`. Return False if it would leave no owner."""
        if role != self.configured[person] and self.roles[person]:
            if self.owners == [person] and role != OWNER:
                return False
            self.roles[person] = role
        self.configured[person] = role
        return True

    def admit(self, person, role):
        self.roles[person] = GUEST if self.configured.get(person) == GUEST else role
