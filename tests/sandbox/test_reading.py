"""Commands and file tools read only what is on the allow-list, on both agents."""

import contextlib
import os
import socket
import sys

import pytest

from lastword.runtime.agents.claude.tool_permissions import ToolGuard
from lastword.testing import call, final, shell
from tests.e2e.repos import REMEMBER, commit, program, repository
from tests.sandbox.helpers import (
    CREDENTIALS,
    asking,
    cards,
    install_nvm,
    install_pyenv,
    output,
    reads,
    write,
)


async def test_a_command_reads_the_allow_list_and_nothing_else(chat, each_agent, home):
    folder = chat.folder
    chat.configure(
        agent={"readable": [folder / "docs"], "writable": [folder / "data"]},
        projects={"site": folder / "site"},
    )
    (home / ".gitconfig").symlink_to(write(home / "dotfiles/git", "[include]\npath = ~/.more\n"))
    allowed = {
        name: write(folder / name / "a", "a") for name in ("workspace", "docs", "data", "site")
    }
    allowed |= {"git": home / ".gitconfig", "included": write(home / ".more", "[user]\n")}
    allowed["system"] = "/etc/passwd"
    closed = {name: home / name for name in (*CREDENTIALS, "notes/diary.txt")}
    closed |= {"temp": write(folder / "tmp/b", "b"), "beside": write(home / "dotfiles/env", "b")}
    (chat.workspace / "link").symlink_to(home / ".netrc")
    closed |= {"link": "link", "root": f"/proc/1/root{home}/.netrc"}
    assert (await output(chat, reads(closed | allowed))).split() == [*allowed]
    assert "looks missing" in chat.model.last.text and chat.texts == ["Done."]


async def test_credentials_stay_closed_when_the_workspace_is_the_home(chat, each_agent, home):
    chat.configure(agent={"workspace": home})
    write(home / ".some-tool/token", "made-up")
    paths = {name: name for name in (*CREDENTIALS, ".some-tool/token", "notes/diary.txt")}
    moves = "mv .ssh keys; mv .config/gh gh; ln .netrc netrc; cp -r .aws aws"
    paths |= {name: name for name in ("keys/*", "gh/*", "netrc", "aws/*")}
    printed = await output(chat, f"({moves}) 2>/dev/null; {reads(paths)}")
    assert paths.keys() & printed.split() == {"notes/diary.txt"}
    chat.model.will(final("Here.", files=[".netrc"]), final("I cannot."))
    await chat.send("Send it")
    assert chat.texts[-1] == "I cannot."


async def test_toolchains_on_the_path_work_and_open_nothing_beside_them(chat, each_agent, home):
    shims, nvm = install_pyenv(home, os.path.realpath(sys.executable)), install_nvm(home)
    program(
        tool := home / ".local/share/uv/tools/lint/bin/lint",
        'cat "$(dirname "$(readlink -f "$0")")"/../lib/rules',
    )
    write(tool.parent.parent / "lib/rules", "lint 1.0\n")
    program(home / ".local/bin/uvish", "echo uvish 1.0")
    (home / ".local/bin/lint").symlink_to(tool)
    program(home / "bin/own", "echo own 1.0")
    write(home / ".profile", "PATH=/usr/bin:/bin\n")
    folders = (shims, nvm, home / ".local/bin", home / "bin", chat.env["PATH"])
    chat.env["PATH"] = os.pathsep.join(map(str, folders))
    closed = {
        "data": write(home / ".local/share/app/token", "x"),
        "diary": home / "notes/diary.txt",
    }
    printed = await output(
        chat, f"python -c 'print(6 * 7)'; npm; uvish; lint; own; {reads(closed)}"
    )
    assert [*filter(None, printed.splitlines())][-5:] == [
        *("42", "npm 11.0.0", "uvish 1.0", "lint 1.0", "own 1.0")
    ]


async def test_another_folder_takes_one_approval_that_can_be_remembered(chat, each_agent, home):
    notes = home / "notes"
    read = reads({"diary": notes / "diary.txt", "netrc": home / ".netrc"}) + "; true"
    assert (await output(chat, asking(read, read=[notes]), press="Allow")).split() == ["diary"]
    assert "diary" not in await output(chat, read)
    await output(chat, asking(read, read=[notes]), press=REMEMBER)
    await chat.restart()
    assert (await output(chat, f"{read}; true")).split() == ["diary"]
    assert f"read {notes}" in cards(chat)[0] and "credentials" not in cards(chat)[0]


async def test_a_card_says_when_it_opens_credentials(chat, each_agent, home):
    read = reads({"key": home / CREDENTIALS[0]})
    (chat.workspace / "docs").symlink_to(home / ".ssh")
    assert "key" in await output(chat, asking(read, read=[home / ".ssh"]), press=REMEMBER)
    assert "key" not in await output(chat, read)  # Only the very same request is remembered.
    await output(chat, asking("ls", read=[home]), press="Deny")
    await output(chat, asking("ls", read=[chat.workspace / "docs"]), press="Deny")
    await output(chat, shell("ls", ask="To look"), press="Deny")
    assert all("~/.ssh" in card.partition("Holds credentials")[2] for card in cards(chat))
    assert len(cards(chat)) == 4 and "and read everything" in cards(chat)[-1]


async def test_a_guest_reads_only_their_project_and_their_attachments(
    chat, each_agent, home, guest
):
    folder = chat.folder
    chat.configure(
        agent={"readable": [folder / "docs"], "writable": [folder / "data"]},
        projects={"site": folder / "site"},
    )
    commit(repository(chat.workspace), {"src/app.py": "code", ".gitignore": ".env\nlogs/\n"})
    closed = {name: write(folder / name / "a", "a") for name in ("docs", "data", "site")}
    closed |= {name: write(chat.workspace / name, "a") for name in (".env", "src/.env", "logs/a")}
    closed |= {name: home / name for name in CREDENTIALS}
    chat.model.will(shell("echo draft > $TMPDIR/draft"), final("Got it."), final("Got it."))
    await chat.send("Mine", file=("salary.txt", b"private"))
    await guest.send("Mine", file=("own.txt", b"the guest's"))
    [private], [own] = (chat.workspace.rglob(name) for name in ("salary.txt", "own.txt"))
    closed |= {"salary": private, "draft": chat.app.policy.temp / "draft"}
    allowed = {"tracked": "src/app.py", "own": own}
    assert (await output(chat, reads(closed | allowed), by=guest)).split() == [*allowed]

    for path in (private, ".env", closed["draft"]):
        chat.model.will(final("Here.", files=[str(path)]), final("I cannot."))
        await guest.send("Send it")
        assert guest.texts[-1] == "I cannot."
    chat.model.will(final("Here.", files=[str(own), "src/app.py"]))
    await guest.send("Send these")
    assert "Here." in guest.texts


async def test_claude_codes_file_tools_keep_to_the_allow_list(claude, home, guest):
    chat = claude
    commit(repository(chat.workspace), {"app.py": "code", ".gitignore": ".env\n"})
    write(chat.workspace / ".env", "made-up secret of the project")

    def read(path):
        return call(None, "Read", {"file_path": str(path)})

    assert "./app.py" in await output(chat, "grep -rl code . && find . -name 'app*'")
    await output(chat, read(home / ".netrc"), press="Deny")
    assert "made-up secret" not in chat.model.last.text
    assert "Holds credentials" in cards(chat)[0]
    await output(
        chat,
        "grep -r secret .; rg --no-ignore --hidden secret",
        read(".env"),
        by=guest,
        press="Deny",
    )
    assert "made-up secret" not in chat.model.last.text
    assert "made-up secret of notes" in await output(
        chat, read(home / "notes/diary.txt"), press="Allow"
    )


@pytest.mark.parametrize("person", ["member", "guest"])
async def test_codexs_file_tools_keep_to_the_allow_list(chat, home, guest, person):
    pixel = "47494638396101000100800000000000ffffff21f90401000000002c00000000010001000002024401003b"
    for folder in (home, chat.workspace):
        (folder / "photo.gif").write_bytes(bytes.fromhex(pixel))
    by = guest if person == "guest" else chat.owner
    await output(chat, call(None, "view_image", {"path": str(home / "photo.gif")}), by=by)
    assert "data:image" not in str(chat.model.last.body)
    await output(chat, call(None, "view_image", {"path": "photo.gif"}), by=by)
    assert "data:image" in str(chat.model.last.body)

    patch = f"*** Begin Patch\n*** Delete File: {home}/.netrc\n*** End Patch"
    await output(chat, f"apply_patch <<'EOF'\n{patch}\nEOF", by=by)
    assert "made-up secret" not in chat.model.last.text + "".join(chat.texts)


@pytest.mark.parametrize("swaps", ["before", "before and back", "after"])
async def test_a_swapped_link_does_not_mislead_a_file_tool(claude, home, monkeypatch, swaps):
    """The test plays a background command, which acts at the worst moments."""
    chat, authorize, confirm = claude, ToolGuard.authorize, ToolGuard.confirm
    keys, link = write(chat.workspace / "keys/id_ed25519", "harmless").parent, chat.workspace / "a"
    link.symlink_to(home / ".ssh")

    def swap():
        spare = keys.rename(chat.workspace / "spare")
        link.rename(keys)
        spare.rename(link)

    async def authorize_and_swap(*arguments):
        tool_input = await authorize(*arguments)
        if swaps != "after":
            swap()
        return tool_input

    def confirm_and_swap(*arguments):
        if swaps == "before and back":
            swap()
        confirm(*arguments)
        if swaps != "before":
            swap()

    monkeypatch.setattr(ToolGuard, "authorize", authorize_and_swap)
    monkeypatch.setattr(ToolGuard, "confirm", confirm_and_swap)
    result = await output(chat, call(None, "Read", {"file_path": str(keys / "id_ed25519")}))
    assert "changed" in result and "made-up secret" not in chat.model.last.text


async def test_a_link_cannot_make_a_closed_file_the_projects_instructions(chat, each_agent, home):
    chat.configure(agent={"workspace": home})
    (home / "AGENTS.md").symlink_to(write(home / ".tool/token", "made-up secret"))
    chat.model.respond = lambda request: final("Hello.")
    await chat.send("Hello")
    assert not any("made-up secret" in request.text for request in chat.model.requests)
    assert ("agent.readable" if each_agent == "codex" else "Hello.") in chat.texts[-1]


@pytest.mark.parametrize("ignored", ["", "AGENTS.md"])
async def test_a_guest_gets_the_instructions_unless_git_ignores_them(
    chat, each_agent, guest, ignored
):
    commit(repository(chat.workspace), {".gitignore": f".DS_Store\n{ignored}\n", "a": "a"})
    write(chat.workspace / "AGENTS.md", "Tabs, never spaces.")
    for name in ("page.tsx", ".DS_Store"):
        write(chat.workspace / "app/[id]" / name, "a")
    chat.configure_codex(project_doc_max_bytes=None)
    printed = await output(chat, reads({"closed": "app/*/.DS_Store", "open": "a"}), by=guest)
    assert printed.split() == ["open"]
    assert ("never spaces" in chat.model.last.text) == (not ignored)


async def test_a_sibling_projects_private_files_stay_closed(chat, each_agent, home):
    top = commit(
        repository(home / "mono"), {"app/a": "a", "lib/b": "b", ".gitignore": ".env\nnode_modules"}
    )
    chat.configure(agent={"workspace": top / "app"})
    allowed = {"own": write(top / "app/.env", "a"), "shared": top / "lib/b"}
    allowed["dependency"] = write(top / "node_modules/x/index.js", "a")
    tries = reads({"sibling": write(top / "lib/.env", "a")} | allowed)
    assert (await output(chat, f"{tries}; git log --format=%s -1")).split() == [*allowed, "More"]


async def test_a_forged_git_file_opens_no_folder(chat, home):
    workspace = repository(home / "worktrees/app")
    chat.configure(agent={"workspace": workspace})
    forge = (
        "mkdir x; echo 'gitdir: ..' > x/.git; echo ref: refs/x > HEAD; echo $PWD/x/.git > gitdir"
    )
    await output(chat, forge)
    assert await output(chat, reads({"diary": home / "notes/diary.txt", "own": "HEAD"})) == "own\n"


async def test_of_a_checkout_on_the_path_only_the_programs_are_readable(chat, home):
    program(repository(other := home / "src/other") / "deploy", "echo deployed")
    chat.env["PATH"] += f"{os.pathsep}{other}"
    assert (
        await output(chat, f"{reads({'env': write(other / '.env', 'a')})}; deploy") == "deployed\n"
    )


async def test_package_settings_are_open_until_they_hold_a_login(chat, each_agent, home):
    files = {"pip": write(home / ".config/pip/pip.conf", "[global]\nindex-url = http://a.test/\n")}
    files["npm"] = write(home / ".npmrc", "registry=http://a.test/\n")
    assert (await output(chat, reads(files))).split() == ["pip", "npm"]
    write(files["npm"], "//a.test/:_authToken=made-up\n")
    assert (await output(chat, f"{reads(files)}; true")).split() == ["pip"]


async def test_a_card_warns_of_unknown_logins_and_of_sockets(chat, home):
    write(home / ".local/share/tool/token", "made-up")
    with socket.socket(socket.AF_UNIX) as service, contextlib.chdir(home / "notes"):
        service.bind("service.sock")
    for folder in (".local", "notes"):
        await output(chat, asking("ls", read=[home / folder]), press="Deny")
    assert "May hold credentials" in cards(chat)[0] and "service.sock" in cards(chat)[1]
    assert not any("any command" in card for card in cards(chat))
