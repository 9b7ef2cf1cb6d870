"""Everyday work stays easy inside the sandbox, on both agents."""

import shutil

import pytest

from tests.e2e.repos import commit, git, repository
from tests.programs import require
from tests.sandbox.helpers import (
    asking,
    cards,
    make_gpg_key,
    output,
    ssh_server,
    use_ssh_key_of,
    write,
)
from tests.telegram.proxies import LOGIN, proxy_to


@pytest.mark.slow
async def test_a_signed_commit_and_a_push_over_ssh_take_one_approval_each(chat, each_agent):
    home, dot_git = chat.folder / "home", repository(chat.workspace) / ".git"
    make_gpg_key(home)
    write(home / ".gitconfig", f"[commit]\ngpgsign = true\n{use_ssh_key_of(home)}")
    git(chat.folder, "init", "--bare", "remote.git")
    async with ssh_server(chat.folder, home) as url:
        git(chat.workspace, "remote", "add", "origin", f"{url}{chat.folder}/remote.git")
        signing = asking("git commit --allow-empty -m Signed", write=[dot_git, home / ".gnupg"])
        assert "Signed" in await output(chat, signing, press="Allow")
        pushing = asking("git push origin main", read=[home / ".ssh"], write=[dot_git])
        assert "new branch" in await output(chat, pushing, press="Allow")
    assert "gpgsig" in git(chat.folder / "remote.git", "cat-file", "commit", "main")
    assert len(cards(chat)) == 2 and "connect to localhost:" in cards(chat)[1]


async def test_gh_gets_its_login_and_its_host_with_one_approval(chat, each_agent):
    require(shutil.which("gh"), "gh", "sudo apt install gh")
    config = chat.folder / "home/.config/gh"
    write(config / "hosts.yml", "github.com:\n  user: ann\n  oauth_token: made-up\n")
    write(config / "config.yml", "version: 1\n")
    async with proxy_to(chat.transcriber.port) as proxy:  # It stands in for the way to GitHub.
        chat.env |= {"HTTPS_PROXY": f"http://{LOGIN}@{proxy.address}", "NO_PROXY": "127.0.0.1"}
        assert "gh auth login" in await output(chat, "gh api user")
        await output(chat, asking("gh api user", read=[config]), press="Allow")
    assert "api.github.com" in proxy.hosts and len(cards(chat)) == 1


async def test_git_status_works_after_a_file_under_lfs_has_changed(chat, each_agent):
    require(shutil.which("git-lfs"), "git-lfs", "sudo apt install git-lfs")
    git(repository(chat.workspace), "lfs", "install", "--local")
    commit(chat.workspace, {".gitattributes": "*.bin filter=lfs -text\n", "a.bin": "one"})
    shutil.rmtree(chat.workspace / ".git/lfs/tmp", ignore_errors=True)
    printed = await output(chat, "printf two > a.bin; git status --short && git diff --stat")
    assert "M a.bin" in printed and "1 file changed" in printed


async def test_an_approved_removal_outside_the_workspace_is_carried_out(chat, home):
    old = write(home / "old/build/file", "x").parent
    await output(chat, f"rm -rf {old}", press="Allow")
    assert not old.exists() and "write outside the workspace" in cards(chat)[0]
    assert "made-up" not in await output(chat, f"cat {home}/.netrc")


async def test_claude_code_gets_the_proxy_and_a_gateways_switches(claude):
    chat, port = claude, claude.model.port
    async with proxy_to(port) as proxy:
        chat.env |= {
            "ANTHROPIC_BASE_URL": f"http://gateway.test:{port}",
            "HTTP_PROXY": f"http://{LOGIN}@{proxy.address}",
            "HTTPS_PROXY": f"http://{LOGIN}@{proxy.address}",
            "CLAUDE_CODE_MAX_OUTPUT_TOKENS": "1234",
        }
        await output(chat, "(env; cat /proc/*/environ) > seen")
    assert (set(proxy.hosts), chat.model.last.body["max_tokens"]) == ({"gateway.test"}, 1234)
    assert b"word-123" not in (chat.workspace / "seen").read_bytes()
