"""Each command and button works only for the roles that may use it."""

import pytest

from lastword import Context
from lastword.runtime.commands.registry import all_commands
from lastword.testing import Gate, final, hang, schedule, shell, tool

pytestmark = pytest.mark.usefixtures("bot")

ROLES = {"guest": "Gus", "member": "Bob", "owner": "Ann"}  # from the fewest rights to the most
# The lowest role that may use each command, in private and in a group. A new command needs a row.
COMMANDS = {
    "start": ("guest", "guest"),
    "help": ("guest", "guest"),
    "stop": ("guest", "guest"),
    "queue": ("guest", "guest"),
    "plan": ("member", "member"),
    "status": ("guest", "guest"),
    "jobs": ("guest", "guest"),
    "last": ("guest", "guest"),
    "why": ("guest", "guest"),
    "usage": ("guest", "guest"),
    "forget": ("guest", "guest"),
    "remember": ("guest", "guest"),
    "memory": ("guest", "guest"),
    "new": ("guest", "member"),
    "resume": ("guest", "member"),
    "model": ("guest", "member"),
    "agent": ("guest", "member"),
    "project": ("guest", "member"),
    "compact": ("guest", "member"),
    "branch": ("member", "member"),
    "diff": ("member", "member"),
    "undo": ("member", "member"),
    "redo": ("member", "member"),
    "review": ("member", "member"),
    "handoff": ("owner", "owner"),
    "invite": ("owner", "owner"),
    "people": ("owner", "owner"),
    "allow": ("owner", "owner"),
    "reload": ("owner", "owner"),
}
# /help leaves out what the fake agent cannot do, and what needs git or a second project.
NOT_OFFERED = {"start", "model", "compact", "review", "handoff", "branch", "diff", "project"}


def covers(role, least):
    return [*ROLES].index(role) >= [*ROLES].index(least)


def is_refusal(text):
    return text.startswith("Only ") and text.endswith(" here.")


def test_every_built_in_command_is_in_the_table_of_roles():
    assert COMMANDS.keys() == all_commands().keys()


@pytest.mark.parametrize("group", [False, True], ids=["private", "group"])
@pytest.mark.parametrize("role", ROLES)
@pytest.mark.slow
async def test_a_command_needs_the_same_role_whether_typed_or_pressed(team, role, group):
    person = team.user(ROLES[role], group=group)
    await person.send("/help@lastword_bot")
    (holder,) = person.messages
    typed, pressed = {}, {}
    for name in COMMANDS:
        await person.send(f"/{name}@lastword_bot")
        typed[name], shown = not is_refusal(person.texts[-1]), len(person.texts)
        person.tap("any", holder, data=f"run:{name}")
        await team.settle()
        pressed[name] = not is_refusal(person.texts[shown:][-1])
    assert (
        typed == pressed == {name: covers(role, least[group]) for name, least in COMMANDS.items()}
    )
    listed = {name for name in COMMANDS if f"/{name}:" in holder.text}
    only_in_private = {"remember", "memory"} if group else set()
    assert listed == {name for name in COMMANDS if typed[name]} - NOT_OFFERED - only_in_private


@pytest.mark.parametrize("label", ["Allow", "Allow for this conversation", "Deny"])
@pytest.mark.parametrize("role", ROLES)
async def test_an_approvals_buttons_obey_the_pressers_role(team, role, label):
    person, asker = team.user(ROLES[role], group=True), team.user("Cy", group=True)
    team.model.will(shell("make", ask="Build"), final("Done."))
    asked = asker.post("@lastword_bot build")
    toast = (await person.press(label)).toast
    if role == "guest":
        assert "Only a member or an owner" in toast
        await asker.press("Deny")
    await team.turn_of(asked)
    (row,) = team.rows("SELECT * FROM approvals")
    assert row.decided_by == f"telegram:{(asker if role == 'guest' else person).id}"
    assert ("denied" in team.model.last.results[-1]) == (role == "guest" or label == "Deny")


@pytest.mark.parametrize("how", ["command", "button"])
@pytest.mark.parametrize(
    ("whose", "by", "stops"),
    [
        ("Gus", "Gus", True),
        ("Gil", "Gus", False),
        ("Bob", "Gus", False),
        ("Gus", "Bob", True),
        ("Bob", "Ann", True),
    ],
)
async def test_the_role_decides_who_may_stop_a_turn(team, whose, by, stops, how):
    asker, person, gate = team.user(whose, group=True), team.user(by, group=True), Gate()
    team.model.will(gate, hang() if stops else final("Done."))
    asked = asker.post("@lastword_bot work")
    await gate.reached()
    if how == "command":
        await person.send("/stop@lastword_bot")
    else:
        team.clock.elapse(5)
        await person.press("Stop")
    gate.open()
    assert (await team.turn_of(asked)).outcome == ("stopped" if stops else "answered")


@pytest.mark.parametrize(
    ("whose", "by", "cancels"),
    [("Gus", "Gus", True), ("Bob", "Gus", False), ("Gus", "Bob", True), ("Bob", "Ann", True)],
)
async def test_the_role_decides_who_may_cancel_a_job(team, whose, by, cancels):
    person = team.user(by, group=True)
    team.model.will(schedule("Tea", in_s=600), final("Noted."))
    await team.user(whose, group=True).send("@lastword_bot remind me")
    await team.user(whose, group=True).send("/jobs@lastword_bot")
    await person.press("Cancel job 1")
    await team.settle()
    await person.send("/jobs@lastword_bot")
    assert ("Tea" not in person.texts[-1]) == cancels


@pytest.mark.parametrize("role", ROLES)
async def test_custom_tools_and_commands_require_their_declared_role(team, bot, role):
    ran = []

    def note(context: Context, what: str = "") -> str:
        """Note it."""
        ran.append((what or context.arguments, context.person.role))
        return "Noted."

    def command(context: Context) -> str:
        """Note it."""
        return note(context)

    least = {"unset": "member", "guest": "guest", "member": "member", "owner": "owner"}
    for name in least:
        options = {} if name == "unset" else {"role": name}
        bot.tool(name=name, **options)(note)
        bot.command(name=name, **options)(command)
    person = team.user(ROLES[role])
    team.model.will(*(tool(name, what=name) for name in least), final("Done."))
    await person.send("Try them")
    for name in least:
        await person.send(f"/{name} {name}")
    assert ran == [(name, role) for name in least if covers(role, least[name])] * 2


async def test_without_an_access_section_a_second_user_keeps_their_usual_rights(chat):
    bob = chat.user("Bob", group=True)
    chat.model.will(shell("make", ask="Build"), final("Done."))
    asked = bob.post("@lastword_bot build")
    await bob.press("Allow for this conversation")
    assert (await chat.turn_of(asked)).outcome == "answered"
    for name in COMMANDS.keys() - {"handoff", "invite", "people", "allow", "reload"}:
        await bob.send(f"/{name}@lastword_bot")
        assert not is_refusal(bob.texts[-1])
