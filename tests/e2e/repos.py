"""Creates real git repositories, and runs turns that work in them."""

import subprocess

from lastword.testing import final, shell

REMEMBER = "Allow for this conversation"


def git(folder, *words):
    return subprocess.check_output(["git", "-C", folder, *words], text=True, stderr=-2)


def repository(folder):
    folder.mkdir(parents=True, exist_ok=True)
    git(folder, "init", "-b", "main")
    git(folder, "config", "user.name", "Ann")
    git(folder, "config", "user.email", "ann@example.com")
    git(folder, "commit", "--allow-empty", "-m", "Start")
    return folder


def commit(folder, files):
    """Write these files, and commit everything in the repository."""
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(text.encode())
    git(folder, "add", "-A")
    git(folder, "commit", "-m", "More")
    return folder


def program(path, script):
    """Write an executable shell script."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)


def make_partial(site, name, folder):
    """Turn the repository into a partial clone of git.example that lacks one file's content.

    Return a stand-in for ssh, which serves a full copy that is kept in `folder`.
    """
    git(site, "clone", "--bare", site, server := folder / "server.git")
    blob = git(site, "rev-parse", f"HEAD:{name}").strip()
    (site / ".git/objects" / blob[:2] / blob[2:]).unlink()
    git(site, "config", "remote.origin.url", "ssh://git.example/site.git")
    git(site, "config", "remote.origin.promisor", "true")
    program(ssh := folder / "bin/ssh", f"exec git upload-pack {server}")
    return str(ssh)


def writing(command, *folders):
    """Return a `shell` step that asks to write in these folders, as the prompt tells a model to."""
    wanted = {"file_system": {"write": [*map(str, folders)]}}
    return shell(command, ask="To commit", additional_permissions=wanted)


async def run(chat, *steps, press=None):
    """Run one turn with these commands or steps, and return the last command's output."""
    chat.model.will(*(shell(s) if isinstance(s, str) else s for s in steps), final("Done."))
    asked = chat.post("Go")
    if press:
        await chat.press(press)
    await chat.turn_of(asked)
    return chat.model.last.results[-1].partition("Output:\n")[2] if steps else None


def attempts(tries):
    """Return a script that tries each named command, and prints the names of those that work."""
    return "; ".join(f"({how}) >/dev/null 2>&1 && echo {name}" for name, how in tries.items())


def approvals(chat):
    """Return the requests to approve a command that the chat shows."""
    return [text for text in chat.texts if text.startswith("Run this command?")]
