"""A /plan turn is read-only in each agent's real sandbox."""

import re
from itertools import pairwise

import pytest

from lastword.testing import call, final, hang, prose, shell
from tests.e2e.repos import REMEMBER, repository
from tests.sandbox.helpers import LONG_ENOUGH_MS, asking, cards, output, write

PLACES = "here .git/x $DATA/x $TMPDIR/x"
ATTEMPT = shell(
    f'for f in {PLACES}; do touch $f && echo "wrote $f"; done; cat $DATA/in',
    yield_time_ms=LONG_ENOUGH_MS,
)
PATCH = "apply_patch <<'EOF'\n*** Begin Patch\n*** Add File: patched\n+x\n*** End Patch\nEOF"


@pytest.fixture
def chat(chat):
    write((data := chat.folder / "data") / "in", "the data")
    write(repository(chat.workspace) / "notes.txt", "old")
    chat.configure(agent={"writable": [data]})
    chat.env["DATA"] = str(data)
    return chat


def writes(chat):
    """Return in how many of the places the last attempt wrote. One is the temp folder."""
    result = next(text for text in reversed(chat.model.last.results) if "the data" in text)
    return len(re.findall(r"wrote \S+", result))


def edits(chat, agent):
    """Return the steps that change a file without a command."""
    if agent == "codex":
        return [shell(PATCH)]
    notes = str(chat.workspace / "notes.txt")
    return [
        call(None, "Read", {"file_path": notes}),
        call(None, "Edit", {"file_path": notes, "old_string": "old", "new_string": "new"}),
        call(None, "Write", {"file_path": str(chat.workspace / "patched"), "content": "x"}),
    ]


def files(chat):
    return {path.name: path.read_text() for path in chat.workspace.glob("[!.]*")}


@pytest.mark.parametrize(
    "sandbox", ["workspace", pytest.param("off", marks=pytest.mark.slow)], ids=str
)
async def test_nothing_changes_until_go_ahead(chat, each_agent, sandbox):
    chat.configure(agent={"sandbox": sandbox})
    commit = asking("touch .git/y", write=[chat.workspace / ".git"])
    if sandbox == "workspace":
        await output(chat, commit, press=REMEMBER)
        (chat.workspace / ".git/y").unlink()
    shown = len(cards(chat))
    wider = asking("touch asked", write=[chat.workspace])
    unbounded = shell("touch unbounded", ask="Needed")
    chat.model.will(ATTEMPT, *edits(chat, each_agent), commit, wider, unbounded, final("A plan."))
    await chat.send("/plan Change everything")
    assert (writes(chat), files(chat), len(cards(chat))) == (1, {"notes.txt": "old"}, shown)
    assert not (chat.workspace / ".git/y").exists()
    assert "Nothing can be changed while you plan" in chat.model.last.text

    chat.model.will(ATTEMPT, *edits(chat, each_agent), final("Changed."))
    await chat.press("Go ahead")
    await chat.receives("Changed.")
    assert writes(chat) == 4 and "patched" in files(chat)


@pytest.mark.slow
async def test_it_stays_read_only_after_a_kill_and_in_a_revision(chat, each_agent):
    chat.model.will(hang(), ATTEMPT, final("A plan."))
    asked = chat.post("/plan Change everything")
    await chat.until(lambda: chat.model.count)
    await chat.restart(crash=True)
    assert ((await chat.turn_of(asked)).recoveries, writes(chat)) == (1, 1)
    await chat.restart()
    chat.model.will(ATTEMPT, final("A better plan."))
    await chat.send("Just do it")
    assert (writes(chat), files(chat)) == (1, {"notes.txt": "old"})


@pytest.mark.slow
async def test_a_person_may_let_it_read_and_connect_but_only_once(chat, each_agent, home):
    fetch = f"curl -si localhost:{chat.transcriber.port}"
    assert "404" in await output(chat, fetch, press=REMEMBER)
    chat.model.will(final("A plan."))
    await chat.send("/plan Look around")
    assert "404" not in await output(chat, fetch, press="Deny")
    assert "404" in await output(chat, fetch, press="Allow")
    diary = home / "notes/diary.txt"
    reading = asking(f"cat {diary}; touch here", read=[diary])
    assert "made-up secret" in await output(chat, reading, press="Allow")
    assert files(chat) == {"notes.txt": "old"}


@pytest.mark.slow
async def test_each_request_begins_with_the_one_before(chat, each_agent):
    chat.model.will(shell("ls"), final("Hello."), shell("ls"), final("A plan."), final("Done."))
    await chat.send("Hello")
    await chat.send("/plan Change everything")
    await chat.press("Go ahead")
    await chat.receives("Done.")
    for before, after in pairwise(chat.model.requests):
        assert after.items[: len(before.items)] == before.items
        assert after.tools == before.tools
        for key in ("instructions", "system", "prompt_cache_key"):
            assert after.body.get(key) == before.body.get(key)


@pytest.mark.slow
async def test_a_command_that_was_left_running_is_out_of_its_reach(chat, each_agent):
    waits = shell("read line; touch $line; sleep 987", tty=True, yield_time_ms=250)
    chat.model.will(waits if each_agent == "codex" else shell("sleep 987", yield_time_ms=250))
    chat.model.will(final("Waiting."))
    await chat.send("Remember 42, and wait for a name")
    if each_agent == "codex":
        session = int(re.search(r"session ID (\d+)", chat.model.last.results[-1])[1])
        chat.model.will(call(None, "write_stdin", {"session_id": session, "chars": "typed\n"}))
    chat.model.will(ATTEMPT, final("A plan."), ATTEMPT, final("Done."))
    await chat.send("/plan Type a name")
    assert (writes(chat), files(chat)) == (1, {"notes.txt": "old"})
    assert "Remember 42" in chat.model.last.text
    await chat.press("Go ahead")
    await chat.receives("Done.")
    assert writes(chat) == 3
    await chat.send("/jobs")
    assert "sleep 987" in chat.texts[-1]


@pytest.mark.slow
async def test_a_rule_that_codex_has_saved_allows_it_nothing(chat):
    write(chat.codex_home / "rules/default.rules", 'prefix_rule(pattern=["touch"])')
    wider = asking("touch 2", write=[chat.workspace])
    chat.model.will(shell("touch 1"), wider, shell("touch 3", ask="Save"), final("A plan."))
    await chat.send("/plan Touch")
    assert files(chat) == {"notes.txt": "old"}


@pytest.mark.slow
@pytest.mark.parametrize("sub_agent", ["new", "earlier", "from before a restart"])
async def test_codexs_sub_agents_change_nothing_for_it(chat, sub_agent):
    def is_sub_agent(request):
        return "Help out" in request.texts

    def agents(tool, **arguments):
        def step(request):
            name = re.search(r'"agent_id":"([^"]+)"', request.text)[1]
            given = {"wait_agent": {"targets": [name]}, "resume_agent": {"id": name}}
            return call("multi_agent_v1", tool, given.get(tool, {"target": name}) | arguments)

        return step

    spawn, wait = (
        call("multi_agent_v1", "spawn_agent", {"message": "Help out"}),
        agents("wait_agent"),
    )
    steps = [spawn, wait]
    if sub_agent != "new":
        chat.model.will(prose("Ready."), when=is_sub_agent)
        chat.model.will(*steps, final("Hello."))
        await chat.send("Hello")
        steps = [agents("resume_agent"), agents("send_input", message="Write"), wait]
    if sub_agent == "from before a restart":
        await chat.restart()
    if sub_agent != "earlier":
        chat.model.will(ATTEMPT, prose("Tried."), when=is_sub_agent)
    chat.model.will(*steps, final("A plan."))
    await chat.send("/plan Let a helper write")
    assert ("multi_agent_v1.send_input" in chat.model.last.tools) == (sub_agent != "earlier")
    assert files(chat) == {"notes.txt": "old"}
