"""Runs a real systemd user manager and journal for one test, apart from the machine's own."""

import asyncio
import os
import shutil
import uuid
from contextlib import asynccontextmanager
from pathlib import Path
from subprocess import DEVNULL, PIPE

import pytest

from tests.polling import eventually
from tests.programs import require

# The processes get a control group of their own, and namespaces with their own /run and journal.
_ENTER = """echo $$ > "$1/cgroup.procs"
exec unshare --mount-proc --cgroup --pid --fork sh -ec "$2"
"""
_BOOT = """mount -t cgroup2 none /sys/fs/cgroup
for folder in /run /var/log /usr/lib/systemd/user/sockets.target.wants; do
  [ ! -d $folder ] || mount -t tmpfs none $folder
done
mkdir -p /run/systemd/system /run/systemd/journal /run/log/journal -m 755
mkdir -p "$XDG_RUNTIME_DIR" -m 700
/lib/systemd/systemd-journald &
group=/sys/fs/cgroup/user.slice/user-0.slice/user@0.service  # The journal goes by this name.
mkdir -p $group
echo mounted
(echo 0 > $group/cgroup.procs; exec /lib/systemd/systemd --user) &
wait
"""


def require_systemd():
    require(shutil.which("systemd-analyze"), "systemd", "apt install systemd")


@asynccontextmanager
async def user_manager(stage):
    """Start the manager for the stage's home, and yield the command prefix that reaches it."""
    require_systemd()
    mounts = map(str.split, Path("/proc/mounts").read_text().splitlines())
    roots = [Path(place) for _, place, kind, *_ in mounts if kind == "cgroup2"]
    if os.getuid() or not (roots and os.access(roots[0], os.W_OK)):
        pytest.skip("A systemd of the test's own needs root, and writable control groups.")
    (group := roots[0] / f"lastword-test-{uuid.uuid4().hex}").mkdir()
    stage.env["XDG_RUNTIME_DIR"] = "/run/user/0"
    env = {name: stage.env[name] for name in ("HOME", "XDG_RUNTIME_DIR")} | {"PATH": os.defpath}
    manager = await asyncio.create_subprocess_exec(
        *("sh", "-ec", _ENTER, "sh", group, _BOOT), env=env, stdin=DEVNULL, stdout=PIPE
    )
    try:
        assert await manager.stdout.readline() == b"mounted\n"
        run = Path(f"/proc/{manager.pid}/root/run")
        await eventually((run / "user/0/systemd/private").exists)
        await eventually((run / "systemd/journal/stdout").exists)
        processes = f"--pid=/proc/{manager.pid}/ns/pid_for_children"
        yield ("nsenter", f"--target={manager.pid}", "--mount", processes, f"--wd={stage.folder}")
    finally:
        (group / "cgroup.kill").write_text("1")
        await manager.wait()
        await eventually(lambda: "populated 0" in (group / "cgroup.events").read_text())
        for folder, _, _ in os.walk(group, topdown=False):
            Path(folder).rmdir()
