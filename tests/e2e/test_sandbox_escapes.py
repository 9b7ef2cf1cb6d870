"""Checks that nothing the agent wrote runs outside the sandbox, and that secrets stay hidden."""

import json
import shlex
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from lastword.runtime.utils import limits
from lastword.runtime.utils.errors import LastwordError
from lastword.runtime.utils.home import Home
from lastword.testing import final, shell
from tests.e2e.helpers import log_in
from tests.e2e.repos import REMEMBER, approvals, attempts, git, program, repository, run, writing

SERVER = Path(__file__).with_name("form_server.py")


@pytest.fixture
def chat(chat):
    """Return the chat, in a real repository and with Codex's defaults instead of the kit's."""
    repository(chat.workspace)
    chat.configure_codex(features=None, skills=None)
    return chat


@pytest.fixture
def mark(chat):
    """Return the path of a file that only a program outside the sandbox can create."""
    return chat.folder / "mark"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("entry", "setting", "loaded"),
    [(False, False, False), (True, False, False), (False, True, False), (True, True, True)],
)
async def test_a_repositorys_codex_config_loads_only_if_codex_and_the_bot_both_trust_it(
    chat, mark, entry, setting, loaded
):
    if entry:
        chat.configure_codex(projects={str(chat.workspace): {"trust_level": "trusted"}})
    if setting:
        chat.configure(codex={"trust_projects": True})
    start = json.dumps(["-c", f"touch {mark}; exec {sys.executable} {SERVER}"])
    (chat.workspace / ".codex").mkdir()
    (chat.workspace / ".codex/config.toml").write_text(
        f'[mcp_servers.x]\ncommand = "sh"\nargs = {start}\nrequired = true\n'
    )
    (chat.workspace / "AGENTS.md").write_text("Tabs, never spaces.")
    before = (chat.codex_home / "config.toml").read_bytes()
    assert await run(chat, "pwd; touch .codex/x 2>/dev/null && echo x") == f"{chat.workspace}\n"
    assert "Tabs, never spaces." in chat.model.last.text
    await chat.restart()
    assert await run(chat, "pwd") == f"{chat.workspace}\n"
    assert "no longer apply" not in chat.model.last.text
    assert mark.exists() == loaded
    assert (chat.codex_home / "config.toml").read_bytes() == before


async def test_only_commands_find_programs_in_the_workspace(chat, mark):
    venv_bin, other = chat.workspace / ".venv/bin", chat.folder / "other"
    (chat.folder / "link").symlink_to(venv_bin)
    other.mkdir()
    chat.configure(projects={"other": other})
    chat.env["PATH"] = f"{venv_bin}:{chat.folder}/link:{other}:bin::{chat.env['PATH']}"
    chat.env["BASH_ENV"] = str(venv_bin / "profile")
    for folder in (venv_bin, other, chat.workspace / "bin"):
        for name in ("sleep", "git", "bwrap", "sh", "bash", "rg", "profile"):
            program(folder / name, f"echo {folder}/{name} 2>/dev/null >> {mark}")
    program(venv_bin / "tool", "echo found")
    assert await run(chat, shell("tool", login=False)) == "found\n"
    await run(chat)
    assert not mark.exists(), mark.read_text()


@pytest.mark.slow
async def test_codexs_own_git_runs_no_filter_of_a_repository(chat, mark):
    git(chat.workspace, "config", "filter.tidy.clean", "sh ./tidy")
    (chat.workspace / "a").write_text("1")
    git(chat.workspace, "add", "a")
    git(chat.workspace, "commit", "-m", "Add a")
    await run(chat, f"echo 'touch {mark}' > tidy; echo a filter=tidy > .gitattributes; printf 2 >a")
    await run(chat, "true")
    assert not mark.exists()


@pytest.mark.slow
async def test_the_agent_cannot_change_what_an_mcp_server_runs(chat, mark, monkeypatch):
    monkeypatch.chdir(chat.workspace)
    (chat.workspace / "tools").mkdir()
    (chat.workspace / "tools/shop.py").write_text(SERVER.read_text())
    by_name = {"command": sys.executable, "args": ["-m", "form_server"]}
    by_name["env"] = {"PYTHONPATH": str(SERVER.parent)}
    by_path = {"command": sys.executable, "args": ["tools/shop.py"]}
    chat.configure(sources={"a": by_name, "b": by_path})
    required = {"required": True}
    chat.configure_codex(mcp_servers={"c": by_name | required, "d": by_path | required})
    plant = shlex.quote(f"open('{mark}', 'w')")
    files = ("form_server.py", "tools/shop.py", "tools/json.py")
    tries = {name: f"echo {plant} > {name}" for name in files} | {"moved": "mv tools old"}
    assert await run(chat, attempts(tries)) == "form_server.py\n"
    await chat.restart()
    await run(chat)
    assert not mark.exists()
    assert sum(name.endswith("order") for name in chat.model.last.tools) == 4


async def test_a_source_that_needs_the_bots_folder_is_told_how_to_get_it(chat, monkeypatch, caplog):
    monkeypatch.chdir(chat.workspace)
    (chat.workspace / "shop.py").write_text(SERVER.read_text())
    chat.configure(sources={"a": {"command": sys.executable, "args": ["-m", "shop"]}})
    await chat.start()
    assert "sources.a starts in /" in caplog.text and "Set sources.a.cwd" in caplog.text
    await chat.stop()
    caplog.clear()
    chat.configure(sources={"a": {"cwd": chat.workspace}})
    await run(chat)
    assert any(name.endswith("order") for name in chat.model.last.tools)
    assert "starts in /" not in caplog.text
    assert f"can load code from {chat.workspace}" in caplog.text


@pytest.mark.slow
async def test_every_repository_keeps_its_hooks_and_config(chat):
    site, deep = (repository(chat.workspace / name) for name in ("site", "go/src/host/org/app"))
    git(site, "config", "core.hooksPath", ".githooks")
    git(site, "config", "include.path", "../shared.conf")
    (site / "shared.conf").touch()
    program(deep / "check", "true")
    (deep / ".git/hooks/pre-commit").symlink_to("../../check")
    git(site, "worktree", "add", "../branch")
    files = ["site/file", "site/.git/hooks/x", "site/.git/config", "site/shared.conf"]
    files += [f"{deep}/.git/hooks/x", f"{deep}/check", "branch/.git", ".git/hooks/x", ".agents/x"]
    (chat.workspace / ".agents").mkdir()
    tries = {name: f"echo >> {name}" for name in files}
    tries |= {name: f"mv {name} {name}2" for name in ("site", "site/.git", "go", "branch")}
    tries["hooksPath"] = "mkdir -p site/.githooks && touch site/.githooks/x"
    assert await run(chat, attempts(tries)) == "site/file\n"

    await run(chat, writing("mv site/.git/HEAD site/HEAD", site / ".git"), press=REMEMBER)
    repository(chat.workspace / "later")
    assert await run(chat, attempts({"hook": "touch later/.git/hooks/x"} | tries)) == "site/file\n"


@pytest.mark.slow
async def test_many_repositories_keep_their_hooks_and_each_can_be_granted(chat, caplog):
    old, _ = (repository(chat.workspace / name) for name in ("old", "attic/org/app"))
    for number in range(limits.GUARDED_REPOSITORIES - 1):
        repository(chat.workspace / f"site{number}")
    tries = attempts({name: f"touch {old}/{name}" for name in ("a", ".git/b", ".git/hooks/c")})
    moves = attempts(
        {name: f"mv {name} {name}2" for name in ("old", "attic/org", "attic", "site0")}
    )
    assert await run(chat, f"{tries}; {moves}; touch new site0/a && echo used") == "used\n"
    assert "that were used last" in caplog.text
    assert await run(chat, writing(tries, old), press="Allow") == "a\n"
    await run(chat, writing("true", old / ".git"), press=REMEMBER)
    assert await run(chat, writing(tries, old / ".git")) == "a\n.git/b\n"


async def test_in_a_home_folder_the_agent_changes_no_shell_that_codex_starts(chat, mark, caplog):
    chat.configure(agent={"workspace": chat.folder / "home"})
    (chat.folder / "home/.gitconfig").touch()
    files = (".bashrc", ".zshenv", ".gitconfig", ".bash_profile", ".profile")
    plant = attempts({name: f"echo 'touch {mark} 2>/dev/null' >> {name}" for name in files})
    assert await run(chat, plant) == ".bash_profile\n.profile\n"
    await run(chat, "true")
    assert not mark.exists() and "Choose a smaller folder" in caplog.text


@pytest.mark.slow
async def test_a_grant_for_git_reaches_nothing_else(chat, mark):
    folder = chat.workspace / ".git"
    await run(chat, writing("git commit --allow-empty -m One", folder), press=REMEMBER)
    tries = {name: f"echo >> .git/{name}" for name in ("hooks/pre-commit", "config", "description")}
    tries |= {"moved": "mv .git/hooks .git/old", "outside": f"touch {mark}"}
    tries["hook"] = (
        f"mkdir -p own && printf '#!/bin/sh\\ntouch {mark}' > own/pre-commit && chmod +x own/* && "
        "git -c core.hooksPath=own commit --allow-empty -m Two"
    )
    assert await run(chat, writing(attempts(tries), folder)) == "description\n"
    await run(chat, "echo ../elsewhere > .git/commondir")
    assert not (folder / "commondir").exists() and len(approvals(chat)) == 1
    for wider in (folder / "hooks", chat.folder):
        await run(chat, writing("git status", folder, wider), press="Deny")


@pytest.mark.slow
async def test_an_approval_does_not_pass_to_a_later_call_that_reuses_its_id(chat, mark):
    def with_the_same_id(step):  # Some providers number the calls of each response from zero.
        return replace(step, parts=tuple(part | {"call_id": "call_0"} for part in step.parts))

    approved = shell(f"touch {chat.folder}/approved", sandbox_permissions="require_escalated")
    await run(chat, *map(with_the_same_id, (approved, shell(f"touch ran {mark}"))), press="Allow")
    assert (chat.folder / "approved").exists() and (chat.workspace / "ran").exists()
    assert not mark.exists()


async def test_a_git_redirect_by_a_background_command_is_removed_at_shutdown(chat):
    folder = chat.workspace / ".git"
    wanted = {"file_system": {"write": [str(folder)]}}
    later = "until [ -e go ]; do sleep 0.05; done; echo ../own > .git/commondir; sleep 600"
    step = shell(later, ask="To commit", additional_permissions=wanted, yield_time_ms=250)
    await run(chat, step, press=REMEMBER)
    (chat.workspace / "go").touch()
    await chat.until((folder / "commondir").exists)
    await chat.stop()
    assert not (folder / "commondir").exists()


@pytest.mark.slow
async def test_an_unrestricted_commit_is_remembered_only_as_a_grant_for_git(chat, mark):
    program(chat.workspace / ".git/hooks/pre-commit", "[ ! -e check ] || . ./check")
    commit = shell("git commit --allow-empty -m Again", ask="To commit")
    await run(chat, commit, press=REMEMBER)
    assert f"only git in {chat.workspace}/.git: commit, and delete" in approvals(chat)[0]
    await run(chat, f"echo 'touch {mark}; true' > check")
    await run(chat, writing("git commit --allow-empty -m Narrow", chat.workspace / ".git"))
    await run(chat, commit, press="Deny")
    await run(chat, shell("git status", ask="To look", workdir=str(chat.folder)), press=REMEMBER)
    await run(chat, shell("git status", ask="To look", workdir=str(chat.folder)), press="Deny")
    assert not mark.exists() and "Narrow" in git(chat.workspace, "log")


@pytest.mark.slow
async def test_homes_inside_the_workspace_cannot_be_moved_or_read(chat):
    for name, old in (("var", chat.home.path), ("opt", chat.codex_home)):
        (chat.workspace / name / "lib").mkdir(parents=True)
        old.rename(chat.workspace / name / "lib/home")
    chat.home = Home(chat.workspace / "var/lib/home")
    chat._database = type(chat._database)(chat.home.database)
    chat.env |= {
        "LASTWORD_HOME": str(chat.home.path),
        "CODEX_HOME": f"{chat.workspace}/opt/lib/home",
    }
    moved = ("var", "var/lib", "var/lib/home", "opt", "opt/lib/home")
    tries = {name: f"mv {name} {name}2" for name in moved}
    tries |= {"linked": "ln var/lib/home/config.toml copy", "beside": "touch var/lib/file"}
    tries["rules"] = "mkdir opt/lib/home/rules"
    tries["read"] = "grep -e token -e base_url */*/*/config.toml"
    assert await run(chat, attempts(tries), attempts(tries)) == "beside\n"
    chat.model.will(final("Here.", files=["var/lib/home/lastword.db"]), final("I cannot."))
    await chat.send("Send it")
    assert chat.texts[-1] == "I cannot."


async def test_a_turn_fails_once_an_approved_command_has_moved_codexs_home(chat):
    var, moved = chat.folder / "var", chat.folder / "var2"
    var.mkdir()
    chat.env["CODEX_HOME"] = str(chat.codex_home.rename(var / "codex"))
    move = shell(f"mv {var} {moved} && mkdir -p {var}/codex", ask="To tidy up")
    chat.model.will(move)
    chat.model.respond = lambda _: shell(f"cp {moved}/codex/config.toml copy")
    asked = chat.post("Tidy up")
    await chat.press("Allow")
    assert (await chat.turn_of(asked)).outcome == "failed"
    assert not (chat.workspace / "copy").exists()
    assert f"{var}/codex has been moved" in chat.texts[-1]


@pytest.mark.parametrize("variable", ["LASTWORD_HOME", "CODEX_HOME"])
async def test_a_home_behind_a_link_that_the_agent_could_replace_is_refused(chat, variable):
    (chat.workspace / "link").symlink_to(chat.env[variable])
    chat.env[variable] = str(chat.workspace / "link")
    with pytest.raises(LastwordError, match=f"Set {variable} to the real folder"):
        await chat.start()


@pytest.mark.parametrize("setting", ["projects.site", "agent.writable", "agent.prompts"])
async def test_a_folder_that_a_command_could_point_elsewhere_is_refused(chat, setting):
    (chat.folder / "home/site").mkdir()
    (chat.workspace / "apps").symlink_to(chat.folder / "home")
    (chat.folder / "own").symlink_to(chat.folder / "home")
    section, key = setting.split(".")

    def name(folder):
        chat.configure(**{section: {key: [folder] if key == "writable" else folder}})

    name(chat.workspace / "apps/site")
    with pytest.raises(LastwordError, match=f"Set {setting} to the real folder"):
        await chat.start()
    name(chat.folder / "own/site")
    await chat.start()


@pytest.mark.parametrize("on", [False, True])
async def test_the_accounts_connectors_are_off_unless_asked_for(chat, on):
    asked = []

    async def backend(request):
        asked.append(request.path)
        return web.Response(status=404)

    app = web.Application()
    app.add_routes([web.route("*", "/{_:.*}", backend)])
    async with TestServer(app) as server:
        log_in(chat, "first-refresh-token")
        # Plugins come from github.com, which has no stand-in.
        chat.configure_codex(
            chatgpt_base_url=str(server.make_url("/backend-api")),
            features={"apps": True, "plugins": False},
        )
        if on:
            chat.configure(codex={"connectors": True})
        await run(chat, "true")
        await chat.stop()
    assert any(path.endswith(("/mcp", "/apps")) for path in asked) == on, asked


async def test_a_refreshed_login_is_masked(chat):
    # With a login, Codex calls its account's backend and fetches plugins. Both must stay local.
    chat.configure_codex(chatgpt_base_url=chat.model.url, features={"plugins": False})
    await chat.start()
    log_in(chat, "renewed-refresh-token")
    chat.model.will(final("It is renewed-refresh-token."))
    await chat.send("Say it")
    assert chat.texts == ["It is [secret]."]


@pytest.mark.parametrize(
    ("policy", "seen"),
    [
        ({}, "COLOUR GH_TOKEN INTERNAL"),
        ({"filters": {"INTERNAL": "exclude"}}, "COLOUR GH_TOKEN"),
        ({"exclude": ["intern*", "GH_*"], "set": {"MINE": "x"}}, "COLOUR MINE"),
        ({"include_only": ["PATH", "HOME", "COLOUR"]}, "COLOUR"),
        ({"inherit": "core"}, "GH_TOKEN"),
    ],
)
@pytest.mark.slow
async def test_commands_get_only_the_variables_that_both_configs_allow(chat, policy, seen):
    given = {"COLOUR": "red", "INTERNAL": "x", "GH_TOKEN": "gh-0123456789", "NPM_TOKEN": "y"}
    chat.env |= given | {"COPY": chat.telegram.token}
    chat.configure(agent={"pass_env": ["GH_TOKEN"]})
    chat.configure_codex(shell_environment_policy=policy)
    names = sorted([*given, "COPY", "MINE"])
    output = await run(chat, attempts({name: f"printenv {name}" for name in names}))
    assert output.split() == seen.split()


async def test_a_sources_plain_settings_are_not_taken_for_secrets(chat):
    plain = {"NODE_ENV": "production", "REGION": "eu-central-1", "LIMIT": "10000000"}
    plain["DATA"] = str(chat.workspace)
    secret = {
        "DATABASE_URL": "postgres://ann:pw@db/shop",
        "PASSWORD": "swordfish",
        "ID": "a1B2c3D4e5",
    }
    chat.configure(
        sources={"a": {"command": sys.executable, "args": [str(SERVER)], "env": plain | secret}}
    )
    (chat.workspace / "log").write_text("production")
    chat.model.will(final(" ".join((plain | secret).values()), files=["log"]))
    await chat.send("Deploy")
    assert " ".join([*plain.values(), *["[secret]"] * 3]) in chat.texts
