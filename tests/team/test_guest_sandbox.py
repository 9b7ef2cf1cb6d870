"""What a guest's turn can do in the real Codex, in a thread that members use too."""

import re
import sys
from pathlib import Path

import pytest

from lastword.testing import call, final, hang, prose, shell
from tests.e2e.repos import repository

TESTS = Path(__file__).parents[1]


def attempt(chat):
    files = f"here.txt $DATA/x {chat.app.policy.temp}/x .git/x $TMPDIR/x"
    return shell(f'for f in {files}; do touch $f && echo "wrote $f"; done; echo "stage=$STAGE"')


def reach(chat):
    """What the last attempt could write, and whether it saw the variable that is passed on."""
    result = next(text for text in reversed(chat.model.last.results) if "stage=" in text)
    return len(re.findall("wrote ", result)), "stage=blue" in result


@pytest.fixture
def chat(chat):
    (data := chat.folder / "data").mkdir()
    repository(chat.workspace)
    chat.configure(agent={"writable": [data], "pass_env": ["STAGE"]})
    chat.env |= {"STAGE": "blue", "DATA": str(data)}
    return chat


@pytest.mark.slow
@pytest.mark.parametrize("sandbox", ["workspace", "off"])
async def test_a_guest_only_reads_and_the_next_member_has_all_rights_back(team, sandbox):
    team.configure(agent={"sandbox": sandbox})
    bob, gus = team.user("Bob", group=True), team.user("Gus", group=True)
    await team.start()
    if sandbox == "workspace":
        git = {"file_system": {"write": [str(team.workspace / ".git")]}}
        team.model.will(shell("touch .git/y", ask="Commit", additional_permissions=git), final("."))
        asked = bob.post("@lastword_bot commit")
        await bob.press("Allow for this conversation")
        await team.turn_of(asked)

    for person, expected in ((bob, (5, True)), (gus, (1, False)), (bob, (5, True))):
        team.model.will(attempt(team), final("Tried."))
        await person.send("@lastword_bot try")
        assert reach(team) == expected
    assert len({request.thread for request in team.model.requests}) == 1

    count = team.model.count
    team.model.will(hang(), attempt(team), final("Tried again."))
    asked = gus.post("@lastword_bot once more")
    await team.until(lambda: team.model.count > count)
    await team.restart(crash=True)
    assert ((await team.turn_of(asked)).recoveries, reach(team)) == (1, (1, False))


@pytest.mark.parametrize("sandbox", ["workspace", "off"])
async def test_a_rule_that_codex_has_saved_allows_a_guest_nothing(team, sandbox):
    team.configure(agent={"sandbox": sandbox})
    (team.codex_home / "rules").mkdir()
    (team.codex_home / "rules/default.rules").write_text('prefix_rule(pattern=["touch"])')
    wider = {"file_system": {"write": [str(team.workspace)]}}
    bob, gus = team.user("Bob", group=True), team.user("Gus", group=True)
    team.model.will(final("Hello."))
    await bob.send("@lastword_bot hello")
    team.model.will(
        shell("touch 1.txt"),
        shell("touch 2.txt", ask="Save", additional_permissions=wider),
        shell("touch 3.txt", ask="Save"),
        shell("mkdir 4.txt", ask="Save"),
        final("Tried."),
    )
    asked = gus.post("@lastword_bot try")
    await bob.press("Allow")
    await team.turn_of(asked)
    assert [path.name for path in team.workspace.glob("*.txt")] == ["4.txt"]


async def test_a_guest_can_neither_type_into_a_members_command_nor_end_it(team):
    bob, gus = team.user("Bob", group=True), team.user("Gus", group=True)
    team.model.will(shell("read line; touch $line", tty=True, yield_time_ms=250), final("Waiting."))
    await bob.send("@lastword_bot remember 42, and wait for a name")
    session = int(re.search(r"session ID (\d+)", team.model.last.results[-1])[1])

    typing = call(None, "write_stdin", {"session_id": session, "chars": "typed\n"})
    team.model.will(typing, attempt(team), final("No."))
    await gus.send("@lastword_bot type a name")
    assert "Unknown process" in team.model.last.results[-2]
    assert (reach(team), "remember 42" in team.model.last.text) == ((1, False), True)
    await gus.send("/stop@lastword_bot")
    assert "Nothing of yours" in gus.texts[-1]

    team.model.will(shell("touch back.txt"), final("Back."))
    await bob.send("@lastword_bot write")
    assert [path.name for path in team.workspace.glob("[bt]*")] == ["back.txt"]
    await bob.send("/stop@lastword_bot")
    assert "in the background" in bob.texts[-1]


async def test_the_end_of_a_guests_command_starts_a_guests_turn(team):
    gus = team.user("Gus", group=True)
    (team.workspace / "signs").mkdir()
    await team.start()
    waits = shell("until [ -e signs/go ]; do sleep 0.05; done", yield_time_ms=250)
    team.model.will(waits, final("Started."), attempt(team), final("It ended."))
    await gus.send("@lastword_bot when this ends, write to the workspace")
    (team.workspace / "signs/go").touch()
    await gus.receives("It ended.")
    assert reach(team) == (1, False)


async def test_a_guest_gets_no_sub_agents_and_none_of_codexs_own_servers(team):

    server = {"command": sys.executable, "args": [str(TESTS / "e2e" / "form_server.py")]}
    team.configure_codex(mcp_servers={"forms": server | {"required": True}})
    team.configure(codex={"tools": "namespaced"})
    offered = {}
    for name in ("Bob", "Gus"):
        team.model.will(final("Hello."))
        await team.user(name, group=True).send("@lastword_bot hello")
        tools = " ".join(team.model.last.tools)
        offered[name] = ("forms" in tools, "spawn_agent" in tools)
    assert offered == {"Bob": (True, True), "Gus": (False, False)}


async def test_a_guests_compaction_starts_none_of_codexs_own_servers(team, running):
    script, gus = str(TESTS / "e2e" / "form_server.py"), team.user("Gus")
    server = {"command": sys.executable, "args": [script], "required": True}
    team.configure_codex(mcp_servers={"forms": server})
    team.model.will(final("Hello."), prose("A summary."))
    await gus.send("Hello")
    gus.post("/compact")
    await gus.receives("Compacted")
    assert not running(script)
