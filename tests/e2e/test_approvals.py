"""Tests what an approval request shows, who may answer it, and what an approval allows."""

import shlex
import subprocess
import sys
import zipfile

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from lastword.runtime import notices
from lastword.runtime.notices import words
from lastword.testing import call, final, lost_request, shell
from tests.e2e.repos import git

BUTTONS = ["Allow", "Allow for this conversation", "Deny"]
NETWORK = {"network": {"enabled": True}}


def touch(path, why="To leave a mark"):
    return shell(f"echo x >> {path}", ask=why)


async def decide(chat, label, *steps):
    chat.model.will(*steps, final("Done."))
    asked = chat.post("Go")
    request = await chat.until(lambda: chat.owner.with_button(label))
    await chat.press(label)
    await chat.turn_of(asked)
    return request


async def test_only_the_first_press_of_an_allowed_person_counts(chat):
    team, mark = chat.user(group=True), chat.folder / "mark"
    command = f"echo '<b>*x*</b> ```' >> {mark} # \u202egnp.txt\n" + "true; " * 900
    chat.model.will(shell(command, ask="**Trust** [me](https://example.com)"), final("Done."))
    asked = team.post("@lastword_bot go")
    request = await chat.until(lambda: team.with_button("Allow"))
    shown, allow = "".join(team.texts), request.buttons["Allow"]
    assert [*request.buttons] == BUTTONS
    assert f"echo '<b>*x*</b> ```' >> {mark} # \\u202egnp.txt" in shown
    assert shown.count("true;") == 900
    assert "**Trust** [me](https://example.com)" in shown

    chat.stranger(group=True).tap("Allow", request)
    await chat.until(lambda: not chat.telegram.updates.pending)
    await chat.flush()
    assert not mark.exists()
    presses = [person.tap("Allow", request, data=allow) for person in (team, team)]
    await chat.turn_of(asked)
    await chat.until(lambda: all(press.toast for press in presses))
    assert [press.toast for press in presses] == ["Allowed", "This is already settled."]
    assert mark.read_text() == "<b>*x*</b> ```\n"
    await chat.until(lambda: [*request.buttons] == ["Allowed · Ann"])


@pytest.mark.slow
async def test_deny_runs_nothing_and_a_grant_lasts_until_new(chat):
    mark = chat.folder / "mark"
    await decide(chat, "Deny", touch(mark))
    assert not mark.exists()
    assert "rejected" in chat.model.last.results[-1]

    await decide(chat, "Allow for this conversation", touch(mark))
    await chat.restart()
    chat.model.will(touch(mark, "Another reason"), final("Again."))
    await chat.send("Once more")
    assert mark.read_text() == "x\n" * 2
    await decide(chat, "Deny", touch(chat.folder / "other"))
    await chat.send("/new")
    await decide(chat, "Deny", touch(mark))
    assert mark.read_text() == "x\n" * 2


async def test_a_request_that_nobody_answers_expires_and_the_model_is_told(chat, each_agent):
    chat.configure(agent={"approval_timeout_s": 0.3})
    chat.model.will(touch(chat.folder / "mark"), final("I could not."))
    await chat.send("Go")
    await chat.until(lambda: [*chat.messages[0].buttons] == ["Expired"])
    assert not (chat.folder / "mark").exists()
    assert "so it expired" in chat.model.last.news and chat.model.count == 2
    if each_agent == "claude":  # Codex words the result itself, so there only a note can correct it
        result = chat.model.last.results[-1]
        assert "so it expired" in result and "Denied" not in result


async def test_a_button_from_before_a_restart_or_a_stop_approves_nothing(chat):
    mark = chat.folder / "mark"
    chat.model.will(touch(mark), touch(mark))
    chat.post("Go")
    old = await chat.receives("Run this command?")
    await chat.until(lambda: chat.rows("SELECT 1 FROM deliveries WHERE state = 'confirmed'"))
    await chat.restart(crash=True)
    new = await chat.receives("Run this command?")
    assert "expired" in (await chat.press("Allow", old)).toast
    await chat.until(lambda: [*old.buttons] == ["Expired"])

    allow = new.buttons["Allow"]
    await chat.send("/stop")
    late = chat.owner.tap("Allow", new, data=allow)
    await chat.until(lambda: late.toast and [*new.buttons] == ["No longer needed"])
    assert not mark.exists()


async def test_a_file_change_shows_its_diff(chat):
    chat.configure(agent={"sandbox": "read-only"})
    file = chat.workspace / "a.txt"
    file.write_text("old\n")
    patch = "*** Begin Patch\n*** Update File: a.txt\n@@\n-old\n+new\n*** End Patch"
    step = shell(f"apply_patch <<'EOF'\n{patch}\nEOF")
    request = await decide(chat, "Deny", step)
    assert all(text in request.text for text in ("Make this change?", "a.txt", "-old\n+new"))
    assert file.read_text() == "old\n"
    await decide(chat, "Allow", step)
    assert file.read_text() == "new\n"


async def test_a_permission_holds_for_the_turn_that_asked(chat):
    chat.configure_codex(features={"request_permissions_tool": True})
    (outside := chat.folder / "outside").mkdir()
    wanted = {"permissions": {"file_system": {"write": [str(outside)]}}, "reason": "For logs"}
    ask, write = call(None, "request_permissions", wanted), shell(f"echo x >> {outside}/log")
    request = await decide(chat, "Allow", ask, write)
    assert f"write {outside}" in request.text
    await decide(chat, "Deny", ask, write)
    assert (outside / "log").read_text() == "x\n"


@pytest.fixture
async def remote(tmp_path):
    """A git remote and a package, served over loopback HTTP."""
    bare = tmp_path / "remote.git"
    git(tmp_path, "init", "--bare", bare)
    with zipfile.ZipFile(tmp_path / "tiny-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tiny.py", "")
        wheel.writestr("tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1")
        wheel.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        wheel.writestr("tiny-1.dist-info/RECORD", "")

    async def receive_pack(request):
        command = ["git", "receive-pack", "--stateless-rpc", bare]
        if request.method == "GET":
            refs = subprocess.check_output([*command, "--advertise-refs"])
            body, kind = b"001f# service=git-receive-pack\n0000" + refs, "advertisement"
        else:
            body, kind = subprocess.check_output(command, input=await request.read()), "result"
        return web.Response(body=body, content_type=f"application/x-git-receive-pack-{kind}")

    app = web.Application()
    app.add_routes([web.route("*", "/git/{_:.*}", receive_pack), web.static("/files", tmp_path)])
    async with TestServer(app) as server:
        yield str(server.make_url("/")), bare


@pytest.mark.slow
async def test_one_approval_is_enough_to_commit_push_or_install(chat, remote):
    url, bare = remote
    git(chat.workspace, "init", "-b", "main")
    (chat.workspace / "a.txt").write_text("a")
    writable = {"file_system": {"write": [str(chat.workspace / ".git")]}}
    commit = "git add a.txt && git -c user.name=A -c user.email=a@example.com commit -m First"
    push = f"git push {url}git main"
    install = (
        f"{shlex.quote(sys.executable)} -m pip install --isolated --no-index --retries 0"
        f" --disable-pip-version-check --target site {url}files/tiny-1-py3-none-any.whl"
    )
    for command, needs, worked in [
        (commit, writable, lambda: "First" in git(chat.workspace, "log", "--all")),
        (push, writable | NETWORK, lambda: "First" in git(bare, "log", "--all")),
        (install, NETWORK, (chat.workspace / "site/tiny.py").exists),
    ]:
        chat.model.will(shell(command, yield_time_ms=30_000), final("That needs approval."))
        asked = chat.post("Try")
        if "network" in needs:
            await chat.press("Deny")
        await chat.turn_of(asked)
        assert not worked()
        step = shell(command, ask="Needed", additional_permissions=needs, yield_time_ms=30_000)
        await decide(chat, "Allow", step)
        assert worked(), chat.model.last.results[-1]
    assert sum("Run this command?" in text for text in chat.texts) == 3


async def test_a_message_sent_instead_of_a_press_gets_one_hint_and_is_delivered_afterwards(chat):
    chat.model.will(touch(chat.folder / "mark"), final("As you say."))
    asked = chat.post("Go")
    await chat.until(lambda: chat.rows("SELECT id FROM deliveries WHERE state = 'confirmed'"))
    await chat.steered(chat.post("No, not there"))
    await chat.steered(chat.post("Use the other folder"))
    await chat.press("Deny")
    await chat.turn_of(asked)
    assert chat.texts[1:] == [words(notices.ANSWER_FIRST), "As you say."]
    assert "Use the other folder" in chat.model.last.text


async def test_a_request_that_may_never_have_arrived_is_denied(chat):
    chat.fail(lost_request(), text="Run this command?", times=3)
    chat.model.will(touch(chat.folder / "mark"), final("I could not."))
    await chat.send("Go")
    assert chat.texts == ["I could not."]
    assert not (chat.folder / "mark").exists()


async def test_a_very_long_command_is_shown_to_its_end(chat):
    chat.model.will(shell("true; " * 3000 + "echo TAIL", ask="To run it"), final("Denied."))
    asked = chat.post("Go")
    await chat.press("Deny")
    await chat.turn_of(asked)
    assert any("echo TAIL" in text for text in chat.texts)
