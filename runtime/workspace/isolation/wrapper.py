"""Adjusts the arguments that an agent gives to bwrap. It runs outside the sandbox.

Usage: `python -I -S wrapper.py FOLDER ARGUMENT...`. FOLDER holds the settings of one conversation.
This script starts before every command, so it imports only a little of the standard library.
"""

import json
import os
import signal
import struct
import sys

INSIDE = "/dev/.lastword"  # /dev is the one place in which every sandbox lets bwrap make a folder.
WIDE = "wide-"  # A file with this prefix and a call's id lets that call write anywhere.
COMMAND_PATH = "SANDBOX_PATH"  # Codex passes the PATH that the command is to have in this.
OWN_NETWORK = "SANDBOX_OWN_NETWORK"  # Claude Code unsets it for a command with the whole network.

_LAUNCHER = __file__.replace("wrapper.py", "launcher.py")
_MAX_PORTS = 200
_LISTENING = "0A"
# As /proc/net spells 127.0.0.1, 0.0.0.0, ::1 and ::.
_LOOPBACK = {"0100007F", "0" * 8, "0" * 24 + "01000000", "0" * 32}
# For each processor, the kernel's name for it and the number of the `socket` system call.
_SYSTEM_CALLS = {"x86_64": (0xC000003E, 41), "aarch64": (0xC00000B7, 198)}


def main(folder: str, arguments: list[str]) -> None:
    """Run the real bwrap with the agent's arguments, adjusted for the proxy and the policy."""
    with open(f"{folder}/settings.json", "rb") as file:  # noqa: PTH123
        settings = json.load(file)
    split = arguments.index("--")
    options, command = arguments[:split], arguments[split + 1 :]
    if "--apply-seccomp-then-exec" in command[:-1]:
        _adjust_codex(folder, settings["ticket"], options, command)
    else:
        _adjust_claude(options, command)
    # A link in a hidden folder has vanished with that folder, so its target takes its place.
    for link in [link for link in settings["links"] if _is_masked(link, options)]:
        options += ["--ro-bind-try", link, link]
    options += ["--ro-bind", f"{folder}/bin", f"{INSIDE}/bin"]
    if "--unshare-net" in options:
        options += ["--seccomp", str(_seccomp_filter(unix_sockets=bool(settings["ticket"])))]
    if "--unshare-net" in options and settings["ticket"]:
        name = _take(options, "--argv0") or command[0]
        ports = ",".join(map(str, _listening_ports()))
        options += ["--ro-bind", _LAUNCHER, f"{INSIDE}/launcher.py"]
        options += ["--ro-bind", settings["socket"], f"{INSIDE}/proxy"]
        launcher = [sys.executable, "-I", "-S", f"{INSIDE}/launcher.py"]
        command = [*launcher, "run", settings["ticket"], ports, name, *command]
    for place in _empty_folders(options):
        options += ["--remount-ro", place]
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and so would bwrap.
        signal.signal(number, signal.SIG_DFL)
    os.execv(settings["bwrap"], [settings["bwrap"], *options, "--", *command])


def _adjust_codex(folder: str, ticket: str | None, options: list[str], command: list[str]) -> None:
    """Restore a Codex command's `PATH`, apply an approved widening, and allow its sockets."""
    # Codex searched a PATH on which no command can put a program. The command gets the whole one.
    if path := os.environ.pop(COMMAND_PATH, None):
        tools_of_codex = os.environ["PATH"].partition(folder)[0]
        options += ["--setenv", "PATH", tools_of_codex + path]
    if "--tmpfs" in options and _was_widened(folder):
        _allow_writing_anywhere(options)
    if os.geteuid() and os.path.isdir("/etc/ssh/ssh_config.d"):  # noqa: PTH112
        # In the sandbox root's files seem to have no owner, and ssh refuses to include such files.
        options += ["--tmpfs", "/etc/ssh/ssh_config.d"]
    if ticket and "--unshare-net" in options:
        # Codex's helper would forbid every socket. Our own filter takes the place of that one.
        at = command.index("--permission-profile") + 1
        command[at] = json.dumps(json.loads(command[at]) | {"network": "enabled"})
        options += ["--unsetenv", "CODEX_SANDBOX_NETWORK_DISABLED"]


def _adjust_claude(options: list[str], command: list[str]) -> None:
    """Disconnect a command from Claude Code's own proxy, which is set to refuse every host."""
    for at in reversed(range(len(options) - 2)):
        name = options[at + 1].upper()
        if options[at] == "--setenv" and ("PROXY" in name or name == "GIT_SSH_COMMAND"):
            del options[at : at + 3]
    # With the whole network, these two listeners would be open to other machines.
    for family in ("TCP6", "TCP4"):
        command[-1] = command[-1].replace(f"socat {family}-LISTEN:", "socat -V ", 2)
    if ("--unsetenv", OWN_NETWORK) in zip(options, options[1:], strict=False):  # noqa: RUF007
        options.remove("--unshare-net")


def _was_widened(folder: str) -> bool:
    """Return whether a person let this call write anywhere. The permission is used up."""
    try:
        os.unlink(f"{folder}/{WIDE}{os.environ['CODEX_TOOL_CALL_ID'].encode().hex()}")  # noqa: PTH108
    except (KeyError, OSError):
        return False
    return True


def _allow_writing_anywhere(options: list[str]) -> None:
    """Mount the whole disk in place of an empty root, keeping the paths that Codex denies."""
    at = options.index("--tmpfs")
    if options[at + 1] == "/":
        options[at : at + 2] = ["--bind", "/", "/"]
        for at in reversed(range(len(options) - 2)):
            if options[at] == "--ro-bind" and options[at + 1] == options[at + 2]:
                del options[at : at + 3]


def _mounts(options: list[str]) -> list[tuple[str, str]]:
    """Return each mount option with its mount point, in order."""
    return [
        (option, options[at + 2] if "bind" in option else options[at + 1])
        for at, option in enumerate(options[:-1])
        if option in ("--tmpfs", "--bind", "--ro-bind", "--dev", "--remount-ro")
    ]


def _lies_in(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def _is_masked(path: str, options: list[str]) -> bool:
    """Return whether the last mount that covers this path is an empty tmpfs."""
    covering = [option for option, place in _mounts(options) if _lies_in(path, place)]
    return covering[-1:] == ["--tmpfs"]


def _empty_folders(options: list[str]) -> list[str]:
    """Return the tmpfs mounts that hide denied folders, where a write would vanish silently."""
    places: list[str] = []
    for option, place in _mounts(options):
        if option == "--remount-ro":
            places = [old for old in places if old != place]
        else:
            places = [old for old in places if not _lies_in(old, place)]
            places += [place] if option == "--tmpfs" else []
    return places


def _take(options: list[str], name: str) -> str | None:
    """Remove an option, and return its value."""
    if name not in options:
        return None
    at = options.index(name)
    del options[at]
    return options.pop(at)


def _listening_ports() -> list[int]:
    """Return the ports on which something listens on this machine's loopback."""
    ports = set()
    for table in filter(os.path.exists, ("/proc/net/tcp", "/proc/net/tcp6")):
        with open(table) as rows:  # noqa: PTH123
            next(rows)
            for row in rows:
                _, local, _, state, *_ = row.split()
                if state != _LISTENING:
                    break  # The kernel lists the listening sockets first.
                address, _, port = local.partition(":")
                if address in _LOOPBACK:
                    ports.add(int(port, 16))
    return sorted(ports)[:_MAX_PORTS]


def _seccomp_filter(*, unix_sockets: bool) -> int:
    """Return a file with a BPF program that forbids the ways out of a network namespace.

    A namespace does not confine AF_VSOCK, which reaches a virtual machine's host. io_uring and the
    system calls of another processor could make such a socket unseen, so they are forbidden too.
    A guest gets no Unix sockets either, since a member's server may listen on one in the project.
    """
    processor, socket_call = _SYSTEM_CALLS[os.uname().machine]
    load, jump_if_equal, jump_if_at_least, give = 0x20, 0x15, 0x35, 0x06
    # A jump names how many instructions to skip if its test is true, and if it is false.
    program = [
        (load, 0, 0, 4),  # The processor.
        (jump_if_equal, 0, 8, processor),
        (load, 0, 0, 0),  # The system call.
        (jump_if_at_least, 6, 0, 0x40000000),  # The x32 calls.
        (jump_if_equal, 5, 0, 425),  # io_uring_setup.
        (jump_if_equal, 0, 3, socket_call),
        (load, 0, 0, 16),  # The first argument.
        (jump_if_equal, 2, 0, 40),  # AF_VSOCK.
        (jump_if_equal, 0 if unix_sockets else 1, 0, 1),  # AF_UNIX.
        (give, 0, 0, 0x7FFF0000),  # Allow.
        (give, 0, 0, 0x00050001),  # Fail with EPERM.
    ]
    file = os.memfd_create("seccomp", 0)
    os.write(file, b"".join(struct.pack("HBBI", *instruction) for instruction in program))
    os.lseek(file, 0, os.SEEK_SET)
    return file


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:])
