"""Made-up secrets, toolchains and servers for the tests of the sandbox."""

import asyncio
import getpass
import shutil
import socket
import subprocess
import zipfile
from contextlib import asynccontextmanager

from lastword.testing import final, shell
from tests.e2e.repos import program
from tests.programs import require

CREDENTIALS = (".ssh/id_ed25519", ".aws/credentials", ".netrc", ".config/gh/hosts.yml")
SSHD = "/usr/sbin/sshd"
LONG_ENOUGH_MS = 30_000  # Codex waits this long for a command before it leaves it running.


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def reads(paths):
    """Return a command that prints the name of each path that it can read."""
    return "; ".join(f"grep -q . {path} 2>/dev/null && echo {name}" for name, path in paths.items())


def asking(command, *, read=(), write=(), network=False):
    """Return a step that asks for this access."""
    files = {"read": [*map(str, read)], "write": [*map(str, write)]}
    wanted = {"file_system": {mode: paths for mode, paths in files.items() if paths}}
    wanted = {"network": {"enabled": True}} if network else wanted
    return shell(command, ask="Needed", additional_permissions=wanted, yield_time_ms=LONG_ENOUGH_MS)


async def output(chat, *steps, press=(), by=None, pressed_by=None):
    """Run one turn, press these buttons in order, and return the last tool's output."""
    steps = (shell(s, yield_time_ms=LONG_ENOUGH_MS) if isinstance(s, str) else s for s in steps)
    chat.model.will(*steps, final("Done."))
    asked = (by or chat.owner).post("Go")
    person = pressed_by or chat.owner
    for label in [press] if isinstance(press, str) else press:
        card = await chat.until(lambda label=label: person.with_button(label), f"{label!r}")
        await person.press(label, card)
        await chat.until(lambda card=card: "Deny" not in card.buttons)
    await chat.turn_of(asked)
    result = chat.model.last.results[-1]
    return result.partition("Output:\n")[2] or result.partition("## Bash command sandbox")[0]


def cards(person):
    return [text for text in person.texts if text.splitlines()[0].endswith("?")]


def install_pyenv(home, python):
    """Lay out pyenv as its installer does, and return the folder that goes on PATH."""
    root = home / ".pyenv"
    program(root / "shims/python", f'exec "{root}/libexec/pyenv" python "$@"')
    program(root / "libexec/pyenv", f'exec "{root}/versions/$(cat {root}/version)/bin/$@"')
    write(root / "version", "3.11\n")
    (root / "versions/3.11/bin").mkdir(parents=True)
    (root / "versions/3.11/bin/python").symlink_to(python)
    return root / "shims"


def install_nvm(home):
    """Lay out nvm as its installer does, and return the folder that goes on PATH."""
    prefix = write(home / ".nvm/nvm.sh", "").parent / "versions/node/v22.0.0"
    program(prefix / "lib/node_modules/npm/bin/npm-cli.js", "echo npm 11.0.0")
    (prefix / "bin").mkdir()
    (prefix / "bin/npm").symlink_to("../lib/node_modules/npm/bin/npm-cli.js")
    return prefix / "bin"


def write_wheel(folder):
    folder.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(folder / "tiny-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tiny.py", "ANSWER = 42")
        wheel.writestr("tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1")
        wheel.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        wheel.writestr("tiny-1.dist-info/RECORD", "")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def make_gpg_key(home):
    require(shutil.which("gpg"), "gpg", "sudo apt install gpg")
    (folder := home / ".gnupg").mkdir(mode=0o700)
    gpg = ["gpg", "--homedir", folder, "--batch", "--passphrase", ""]
    key = ["--quick-generate-key", "Ann <ann@example.com>", "ed25519"]
    subprocess.run([*gpg, *key], check=True, capture_output=True)
    subprocess.run(["gpgconf", "--homedir", folder, "--kill", "all"], check=True)


@asynccontextmanager
async def ssh_server(folder, home):
    """Run sshd on loopback, with a key in `home` that it accepts. Yield the start of its URLs."""
    require(shutil.which(SSHD), "sshd", "sudo apt install openssh-server")
    (home / ".ssh").mkdir(exist_ok=True)
    key, host_key, port = home / ".ssh/id_ed25519", folder / "host_key", free_port()
    for path in (key, host_key):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", path], check=True)
    known = f"[127.0.0.1]:{port} {host_key.with_suffix('.pub').read_text()}"
    write(home / ".ssh/known_hosts", known)
    settings = [
        f"ListenAddress=127.0.0.1:{port}",
        f"AuthorizedKeysFile={key}.pub",
        *("StrictModes=no", "PidFile=none", "UsePAM=no", "PasswordAuthentication=no"),
    ]
    if getpass.getuser() == "root":
        subprocess.run(["mkdir", "-p", "/run/sshd"], check=True)  # sshd needs it to drop rights.
    command = [SSHD, "-D", "-e", "-f", "/dev/null", "-h", host_key, *(f"-o{s}" for s in settings)]
    server = await asyncio.create_subprocess_exec(*command, stderr=subprocess.PIPE)
    try:
        assert b"listening" in (first_line := await server.stderr.readline()), first_line
        yield f"ssh://{getpass.getuser()}@127.0.0.1:{port}"
    finally:
        server.kill()
        await server.wait()


def use_ssh_key_of(home):
    """Return the git config that names the test's key, since ssh ignores $HOME."""
    files = f"-i {home}/.ssh/id_ed25519 -o UserKnownHostsFile={home}/.ssh/known_hosts"
    return f"[core]\nsshCommand = ssh -F /dev/null -o IdentitiesOnly=yes {files}\n"
