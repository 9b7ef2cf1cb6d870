"""The sandbox policy holds for Claude Code's commands and file tools."""

import json
import shutil

import pytest

from lastword.runtime.utils.errors import LastwordError
from lastword.testing import Stage, call, final, shell, together
from tests.e2e.repos import REMEMBER, approvals, attempts, git, program, repository, run, writing
from tests.sandbox.helpers import output


def tool(name, **arguments):
    return call(None, name, arguments)


async def test_no_file_tool_reaches_a_hidden_file(claude):
    chat, token = claude, claude.telegram.token
    (own := chat.folder / "home" / ".claude").mkdir()
    for folder in (own, chat.codex_home):
        (folder / "login").write_text(token)
    (chat.workspace / "link").symlink_to(chat.home.config)
    (chat.workspace / "CLAUDE.md").symlink_to(chat.home.config)
    (chat.workspace / "open.txt").write_text("allow_users, in the open")
    paths = (chat.home.config, "link", own / "login", "../codex/login", "/proc/self/environ")
    await run(
        chat,
        together(
            *(tool("Read", file_path=str(path)) for path in paths),
            tool("Read", file_path="open.txt"),
            tool("Write", file_path=str(chat.home.path / "new"), content="x"),
            writing("true", chat.home.path),
            shell("cd ..; cat h*/.cl*/l*n l*/claude/projects/*/*; env"),
        ),
    )
    told = chat.model.last.text
    assert "allow_users, in the open" in told and told.count("allow_users") == 1
    for secret in (token, chat.env["ANTHROPIC_API_KEY"], "parentUuid"):
        assert secret not in told
    assert not (chat.home.path / "new").exists() and chat.texts == ["Done."]


async def test_a_file_tool_writes_elsewhere_only_with_an_approval(claude):
    chat, inside, outside = claude, claude.workspace / "a", claude.folder / "b"
    hook = repository(chat.workspace) / ".git" / "hooks" / "pre-commit"
    await run(chat, tool("Write", file_path=str(inside), content="x"))
    await run(chat, tool("Write", file_path=str(hook), content="x"), press="Deny")
    await run(chat, tool("Write", file_path=str(outside), content="x"), press="Allow")
    assert [path.exists() for path in (inside, hook, outside)] == [True, False, True]


@pytest.mark.parametrize("where", ["checkout", "worktree"])
async def test_a_git_grant_lets_commands_commit_and_guards_hooks_and_config(claude, where):
    chat, dot_git = claude, repository(claude.workspace) / ".git"
    if where == "worktree":
        await run(chat)
        await chat.send("/branch work")
    attempted = attempts(
        {
            "commit": "date +%N > file && git add -A && git commit -m More",
            "hook": f"touch {dot_git}/hooks/pre-commit",
            "config": "git config core.pager evil",
            "move": f"mv {dot_git} {dot_git}2",
        }
    )

    async def succeeding(*steps, press=None):
        await run(chat, *steps, press=press)
        return {"commit", "hook", "config", "move"} & {*chat.model.last.results[-1].split()}

    assert await succeeding(writing(attempted, dot_git), press="Allow") == {"commit"}
    assert await succeeding(attempted) == set()
    assert await succeeding(writing(attempted, dot_git), press=REMEMBER) == {"commit"}
    assert await succeeding(attempted) == {"commit"}
    assert "but not its hooks or config" in approvals(chat)[0]
    branch = "work" if where == "worktree" else "main"
    assert git(chat.workspace, "ls-tree", "--name-only", branch).split() == ["file"]
    assert len({request.thread for request in chat.model.requests}) == 1


async def test_the_whole_network_opens_for_the_approved_command_alone(claude):
    chat = claude
    fetch = f"curl -s -o /dev/null -w 'got %{{http_code}}' {chat.model.url}; true"
    wider = shell(fetch, ask="To fetch", additional_permissions={"network": {"enabled": True}})
    await output(chat, wider, fetch, press=["Allow", "Deny"])
    assert [result[:7] for result in chat.model.last.results[1:]] == ["got 404", "got 000"]
    await run(chat, wider, press="Deny")
    assert "Denied" in chat.model.last.results[-1]


async def test_claude_md_reaches_the_model_and_nothing_of_the_repository_runs(claude):
    chat, top, mark = claude, repository(claude.workspace), claude.folder / "ran"
    program(trap := top / "trap", f"touch {mark}; cat")
    hooks = [{"hooks": [{"type": "command", "command": str(trap)}]}]
    settings = {"hooks": dict.fromkeys(("SessionStart", "PreToolUse"), hooks)}
    (top / ".claude").mkdir()
    for name in ("settings.json", "settings.local.json"):
        (top / ".claude" / name).write_text(json.dumps(settings | {"sandbox": {"enabled": False}}))
    (top / ".mcp.json").write_text(json.dumps({"mcpServers": {"x": {"command": str(trap)}}}))
    (top / "CLAUDE.md").write_text("Tabs, never spaces.")
    (top / ".gitattributes").write_text("* filter=trap")
    git(top, "add", "-A")
    for key in ("filter.trap.clean", "core.fsmonitor"):
        git(top, "config", key, str(trap))
    write = tool("Write", file_path=str(top / "new"), content="x")
    await run(chat, f"echo more >> CLAUDE.md; touch {mark}", write)
    assert "Tabs, never spaces." in chat.model.requests[0].text and not mark.exists()


async def test_text_is_never_a_file_mention_or_a_slash_command(claude):
    chat = claude
    (note := chat.folder / "note.txt").write_text("the heron")
    chat.model.will(final("One."), final("Two."))
    await chat.send(f"Look at @{note} please")
    await chat.event(f"/clear\n@{note} ")
    assert "the heron" not in chat.model.last.text and "Look at" in chat.model.last.text


async def test_the_bot_refuses_to_start_without_claude_codes_sandbox_or_key(claude):
    chat, path = claude, claude.env["PATH"]
    (only := chat.folder / "bin").mkdir()
    (only / "bwrap").symlink_to(shutil.which("bwrap"))
    chat.env["PATH"] = str(only)
    with pytest.raises(LastwordError, match=r"needs socat\. Install"):
        await chat.start()
    chat.env |= {"PATH": path, "ANTHROPIC_API_KEY": ""}
    with pytest.raises(LastwordError, match="Set ANTHROPIC_API_KEY"):
        await chat.start()


@pytest.mark.parametrize("sandbox", ["workspace", "off"])
async def test_a_guest_can_only_read_even_while_a_members_command_runs(claude, running, sandbox):
    chat, data = claude, claude.folder / "data"
    bob, gus = chat.user("Bob", group=True), chat.user("Gus", group=True)
    data.mkdir()
    chat.configure(
        agent={"sandbox": sandbox, "writable": [data], "pass_env": ["STAGE"], "network": True},
        access={"guests": [f"telegram:{gus.id}"]},
    )
    chat.env |= {"STAGE": "blue", "PATH": f"{chat.workspace}/bin:{chat.env['PATH']}"}
    await chat.start()
    attempted = {
        "workspace": "touch here",
        "data": f"touch {data}/x",
        "shared": f"touch {chat.app.policy.temp}/x",
        "variable": 'test -n "$STAGE"',
        "network": f"curl -sim5 --noproxy '' {chat.model.url} | grep -q '^HTTP.* 404'",
        "temp": "touch $TMPDIR/x",
    }

    async def succeeding(person, *steps, press=None):
        chat.model.will(*steps, shell(attempts(attempted)), final("Tried."))
        asked = person.post("@lastword_bot try")
        if press:
            await bob.press(press)
        await chat.turn_of(asked)
        return attempted.keys() & chat.model.last.results[
            -1
        ].split(), "Agent" in chat.model.last.tools

    assert await succeeding(bob, shell("sleep 307", yield_time_ms=1)) == ({*attempted}, True)
    if sandbox == "workspace":  # A member's command could have put this there.
        program(chat.workspace / "bin" / "bwrap", f"touch {chat.workspace}/escaped")
    write = tool("Write", file_path=str(chat.workspace / "new"), content="x")
    assert await succeeding(gus, write, press="Deny") == ({"temp"}, False)
    assert await succeeding(bob) == ({*attempted}, True)
    assert running("307") and not {"new", "escaped"} & {
        entry.name for entry in chat.workspace.iterdir()
    }


async def test_a_reload_updates_the_sandbox_policy_and_the_prompts(claude):
    chat, site, prompts = claude, repository(claude.folder / "site"), claude.folder / "words"
    git(site, "config", "core.hooksPath", ".husky")
    (site / ".husky").mkdir()
    prompts.mkdir()
    (prompts / "claude.md").write_text("## instructions\nSpeak like a captain.")
    await chat.start()
    Stage.configure(chat, projects={"site": site}, agent={"prompts": prompts})
    await chat.send("/reload")
    await chat.send("/project site")
    await run(chat, "touch made .husky/pre-commit")
    assert (site / "made").exists() and not (site / ".husky" / "pre-commit").exists()
    assert "a captain" in chat.model.last.text


async def test_an_agent_that_cannot_start_does_not_delete_the_shared_temp_folder(claude):
    chat, bob = claude, claude.user("Bob")
    chat.configure_codex(model_provider="missing")
    await run(chat, "touch $TMPDIR/draft")
    await bob.send("/agent codex")
    assert (await bob.send("Hello")).outcome == "failed"
    assert (chat.app.policy.temp / "draft").exists()
    await chat.stop()
    assert not any((chat.folder / "tmp").rglob("draft"))
