"""Every command that the simulated people send: who may use it, and what its reply looks like.

The roles are those of docs/guides/team.md. They are not read from the bot's own menu.
"""

from dataclasses import dataclass

from tests.simulation.people import GUEST, MEMBER, OWNER, is_private

REFUSAL = "^Only (an owner|a member or an owner) can use"
FORGOTTEN = r"^I have deleted our conversation\."
NEW_REQUEST = "{request}"  # an argument that stands for a new request's name
NEW_FACT = "{fact}"  # one that stands for a new entry of the memory


@dataclass(frozen=True)
class Command:
    private: str  # the least role that may use it in a private chat,
    shared: str  # and in the group
    reply: str | None  # a pattern. None if the command is a request, which the model answers
    arguments: tuple[str, ...] = ("",)
    moves: bool = False  # its reply may name the folder that later input goes to

    def needs(self, chat):
        return self.private if is_private(chat) else self.shared


_NO_PROJECT = "project is no longer in config"
_NO_GIT = f"not in a git repository|is missing|{_NO_PROJECT}"
_NO_UNDO = f"^A turn is still running|{_NO_PROJECT}"

BUILT_IN = {
    "start": Command(GUEST, GUEST, "^I am a"),
    "help": Command(GUEST, GUEST, "^I am a"),
    "new": Command(GUEST, MEMBER, "starts a fresh conversation"),
    "resume": Command(
        GUEST,
        MEMBER,
        "earlier conversation|shall go on|^Going on with|no such conversation|that you are in"
        f"|^Its project|{REFUSAL}|{_NO_PROJECT}",
        ("", "", "0", "cli laptop"),
        moves=True,
    ),
    "stop": Command(GUEST, GUEST, r"Stopped|^Nothing (is|of yours is) running"),
    "queue": Command(
        GUEST,
        GUEST,
        "^Nothing is queued|^Queued, in this|^Withdrawn|no longer queued|^A guest can withdraw",
    ),
    "plan": Command(
        MEMBER,
        MEMBER,
        "^No plan is open|no longer (open|queued)|still working on the plan|was not finished"
        "|^Reply to change"
        "|^Dropped the plan|^Withdrawn",
        ("", "drop"),
    ),
    "status": Command(GUEST, GUEST, "Workspace: "),
    "jobs": Command(
        GUEST,
        GUEST,
        r"\*\*(Job|Command) \d|no jobs|^Cancelled job|^Stopped command|just ended|^Only a member"
        "|^I will continue|taken up again|20 jobs here",
        ("", "", "cancel 1", "stop 1"),
    ),
    "last": Command(GUEST, GUEST, "^Answer to|no answer here yet|is the last answer"),
    "why": Command(GUEST, GUEST, r"^\*\*Turn \d|no turn here yet"),
    "model": Command(GUEST, MEMBER, "^Model: ", ("", "small", "small high", "default")),
    "agent": Command(GUEST, MEMBER, "The agent is|answers here", ("", "main", "spare")),
    "project": Command(
        GUEST, MEMBER, "orking in|only one workspace", ("site", "notes", "default", ""), moves=True
    ),
    "branch": Command(
        MEMBER,
        MEMBER,
        f"^Now (on|in)|Main checkout|in use by|^I kept|^Removed the|no folder of its|{_NO_GIT}",
        ("fix", "-", "remove fix", ""),
        moves=True,
    ),
    "diff": Command(
        MEMBER,
        MEMBER,
        rf"^\*\*\d+ files?|Nothing|^Changes by|^I (found|have) no|{_NO_GIT}|{_NO_UNDO}",
        ("", "last"),
    ),
    "undo": Command(MEMBER, MEMBER, f"^Undid|^I could undo no|nothing to undo|{_NO_UNDO}"),
    "redo": Command(MEMBER, MEMBER, f"^Redid|^I could redo no|nothing to redo|{_NO_UNDO}"),
    "review": Command(MEMBER, MEMBER, None, (NEW_REQUEST,)),
    "handoff": Command(OWNER, OWNER, f"^Run this on|nothing to hand off|{_NO_PROJECT}"),
    "compact": Command(GUEST, MEMBER, "[Cc]ompact|at it already|tokens that each person has"),
    "usage": Command(GUEST, GUEST, "^This conversation: "),
    "remember": Command(GUEST, GUEST, "my memory|memory is full|^Memory works only", (NEW_FACT,)),
    "memory": Command(
        GUEST, GUEST, "[Mm]y memory|^What I remember|^Memory works only", ("", "forget 1")
    ),
    "forget": Command(GUEST, GUEST, "^This deletes all|deleted nothing|only a private", ("", "no")),
    "invite": Command(OWNER, OWNER, "^Whoever opens|^Anyone here could", ("", "guest")),
    "people": Command(
        OWNER,
        OWNER,
        r": (owner|member|guest|group)|is removed|the last owner|not on the list",
        ("", "sim:bob", "sim:team", "sim:team remove"),
    ),
    "allow": Command(OWNER, OWNER, "^Send /allow|^This group is allowed"),
    "reload": Command(OWNER, OWNER, "^Nothing has changed|^Reloaded|so that has no effect"),
}
COMMANDS = BUILT_IN | {
    "ship": Command(MEMBER, MEMBER, f"^Shipped|^A restart cut /ship|{_NO_PROJECT}", (NEW_REQUEST,)),
    "tidy": Command(GUEST, GUEST, None, (NEW_REQUEST,)),  # a skill of the agent
}
