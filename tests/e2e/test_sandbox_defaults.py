"""Checks that everyday work in the sandbox needs at most one approval."""

import hashlib
import json
import shutil
import socket
import sqlite3
import sys
from contextlib import closing

import pytest

from lastword.testing import Gate, final, shell
from tests.e2e.repos import REMEMBER, approvals, attempts, git, repository, run, writing


@pytest.mark.slow
@pytest.mark.parametrize("where", ["top", "nested", "worktree"])
async def test_one_grant_covers_every_commit_until_new(chat, where):
    main = repository(
        {"top": chat.workspace, "nested": chat.workspace / "site"}.get(where, chat.folder / "main")
    )
    folders, checkout = [main / ".git"], main
    if where == "worktree":
        git(main, "worktree", "add", checkout := chat.workspace)
        folders.append(main / ".git/worktrees/workspace")

    def commit(name):
        return f"cd {checkout} && touch {name} && git add -A && git commit -m {name}"

    await run(chat, writing(commit("a"), *folders), writing(commit("b"), *folders), press=REMEMBER)
    await run(chat, commit("c"))
    await chat.restart()
    await run(chat, commit("d"))
    assert git(checkout, "log", "--format=%s").split() == ["d", "c", "b", "a", "Start"]
    assert git(checkout, "ls-files").split() == ["a", "b", "c", "d"]
    granted = f"write {main}/.git, but not its hooks or config"
    (request,) = approvals(chat)
    assert granted in request and len(request.splitlines()) == 5
    await chat.send("/status")
    assert granted in chat.texts[-1]
    await chat.send("/new")
    assert "Read-only file system" in await run(chat, commit("e"))


async def test_commands_still_run_after_the_last_worktree_is_removed(chat):
    git(repository(chat.workspace), "worktree", "add", "../branch")
    remove = shell("git worktree remove ../branch", ask="It is merged")
    assert await run(chat, remove, "echo alive", press="Allow") == "alive\n"
    assert not (chat.folder / "branch").exists()


async def test_a_grant_that_the_first_release_stored_still_holds(chat):
    await run(chat)
    await chat.stop()
    command = f"touch {chat.folder}/mark"
    scope = [
        ["Command", command],
        ["In", str(chat.workspace)],
        ["Access", "write outside the workspace"],
    ]
    key = hashlib.sha256(json.dumps(["Run this command?", scope]).encode()).hexdigest()[:32]
    with closing(sqlite3.connect(chat.home.database)) as db, db:
        db.execute("UPDATE conversations SET grants = ?", [json.dumps([{"key": key, "label": ""}])])
    await chat.start()
    await run(chat, shell(command, ask="Again"))
    assert (chat.folder / "mark").exists() and not approvals(chat)


@pytest.mark.slow
async def test_a_grant_of_the_whole_network_covers_only_its_own_command(chat):
    with socket.create_server(("127.0.0.1", 0)) as server:
        connect = f"import socket; socket.create_connection({server.getsockname()})"
        probe = f'{sys.executable} -c "{connect}" && echo passed'
        asking = shell(probe, ask="Local", additional_permissions={"network": {"enabled": True}})
        assert await run(chat, asking, press=REMEMBER) == await run(chat, asking) == "passed\n"
        assert len(approvals(chat)) == 1
        await run(chat, probe, press="Deny")
        assert any(text.startswith("Let a command connect?") for text in chat.texts)


@pytest.mark.slow
async def test_the_agent_has_lasting_caches_and_the_folders_that_it_is_given(chat):
    data, users = chat.folder / "data", chat.folder / "home/.cache/uv"
    repository(data)
    users.mkdir(parents=True)
    chat.env["UV_CACHE_DIR"] = str(users)
    chat.configure(agent={"writable": [data]})
    caches = ("XDG_CACHE_HOME", "UV_CACHE_DIR", "npm_config_cache", "CARGO_HOME", "GOCACHE")
    tries = {name: f'mkdir -p "${name}" && touch "${name}/kept"' for name in caches}
    tries |= {
        "data": f"touch {data}/x",
        "hook": f"touch {data}/.git/hooks/x",
        "users": f"touch {users}/x",
    }
    assert (await run(chat, attempts(tries))).split() == [*caches, "data"]
    await chat.restart()
    assert await run(chat, 'ls "$UV_CACHE_DIR"') == "kept\n"


async def test_a_passed_credential_is_still_masked(chat):
    chat.env["GH_TOKEN"] = "gh-passed-0123456789"
    chat.configure(agent={"pass_env": ["GH_TOKEN"]})
    chat.model.will(shell("echo $GH_TOKEN"), final("It is gh-passed-0123456789."))
    await chat.send("Go")
    assert "gh-passed-0123456789" in chat.model.last.news and chat.texts[-1] == "It is [secret]."


@pytest.mark.slow
async def test_a_temp_cleaner_does_no_harm_and_files_can_be_sent_from_there(chat):
    await run(chat, "true")
    (temp,) = (chat.folder / "tmp").glob("lastword-*")
    shutil.rmtree(temp)
    gate, draw = Gate(), shell("echo 42 > $TMPDIR/plot.txt && echo drawn")
    chat.model.will(draw, gate, shell("true"), draw, final("Here.", files=[f"{temp}/plot.txt"]))
    asked = chat.post("Plot")
    await gate.reached()
    assert "drawn" in chat.model.last.news
    shutil.rmtree(temp)
    gate.open()
    await chat.turn_of(asked)
    assert [message.file.data for message in chat.messages if message.file] == [b"42\n"]


@pytest.mark.parametrize("cause", ["permission denied", "link is broken", "hidden"])
async def test_instructions_that_cannot_be_read_get_a_notice(chat, cause):
    file = repository(chat.workspace) / "AGENTS.md"
    if cause == "permission denied":
        file.touch(0o000)
    else:
        file.symlink_to(chat.home.config if cause == "hidden" else "gone")
    await chat.send("Hello")
    assert f"{file} cannot be read" in chat.texts[0] and cause in chat.texts[0]
    file.unlink()
    await run(chat)
    assert chat.texts[1:] == ["Done."]


async def test_a_missing_project_is_a_warning(chat, caplog):
    chat.configure(projects={"old": chat.folder / "gone"})
    await run(chat)
    assert chat.texts == ["Done."] and "change projects.old" in caplog.text


async def test_the_model_is_told_the_sandboxs_paths_once(chat):
    chat.model.will(final("One."), final("Two."))
    await chat.send("One")
    await chat.send("Two")
    text = chat.model.last.text
    assert text.count(f'<entry access="write"><path>{chat.workspace}</path>') == 1
    assert text.count(str(chat.codex_home / "session_index.jsonl<")) == 1
    assert "<permissions instructions>" not in text
