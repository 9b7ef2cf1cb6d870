"""Runs `lastword` commands as separate processes, through a pipe or a terminal."""

import asyncio
import fcntl
import os
import re
import termios
from dataclasses import dataclass
from pathlib import Path
from subprocess import PIPE, STDOUT

from lastword.testing import Stage


@dataclass
class Result:
    code: int
    text: str

    def refuses(self, *words):
        """Assert that the command failed with a message of one or two lines with these words."""
        assert self.code != 0
        assert 1 <= len(self.text.splitlines()) <= 2, self.text
        assert all(word in self.text for word in words), self.text


class Screen:
    """The pseudo-terminal of a process, for a test to read and type into."""

    def __init__(self, stage, process, master):
        self.process = process
        self._stage = stage
        self._master = master
        self._bytes = b""
        self._read = 0
        self._closed = asyncio.Event()
        asyncio.get_running_loop().add_reader(master, self._read_output)

    @property
    def text(self):
        return self._bytes.decode(errors="replace").replace("\r\n", "\n")

    async def shows(self, pattern):
        """Wait for the next match of a pattern after the previous match, and return it."""
        try:
            found = await self._stage.until(
                lambda: re.compile(pattern).search(self.text, self._read), repr(pattern)
            )
        except AssertionError as error:
            raise AssertionError(f"{error} The screen shows:\n{self.text}") from None
        self._read = found.end()
        return found

    def type(self, keys):
        os.write(self._master, keys.encode())

    async def answer(self, pattern, line):
        await self.shows(pattern)
        self.type(f"{line}\n")

    async def exit_code(self):
        await asyncio.wait_for(self._closed.wait(), self._stage.patience_s)
        assert "Traceback" not in self.text
        return await self.process.wait()

    def _read_output(self):
        try:
            self._bytes += os.read(self._master, 65536)
        except OSError:  # the process has gone
            asyncio.get_running_loop().remove_reader(self._master)
            os.close(self._master)
            self._closed.set()


class Machine(Stage):
    """A stage on which a test runs `lastword` commands, as a user would from a shell."""

    async def lastword(self, *arguments, input="", **options):
        """Run a command to its end, and assert that it shows no traceback and no token."""
        process = await self.spawn(*arguments, stdin=PIPE, stdout=PIPE, stderr=STDOUT, **options)
        output, _ = await asyncio.wait_for(process.communicate(input.encode()), self.patience_s)
        text = output.decode()
        assert "Traceback" not in text and self.telegram.token.partition(":")[2] not in text
        return Result(process.returncode, text)

    async def terminal(self, *arguments, **options):
        master, slave = os.openpty()
        process = await self.spawn(
            *arguments,
            **dict.fromkeys(("stdin", "stdout", "stderr"), slave),
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
            **options,
        )
        os.close(slave)
        return Screen(self, process, master)

    def remove_config(self):
        """Remove the config, so that only the environment says where the fake Telegram is."""
        self.home.config.unlink()
        self.env["LASTWORD_TELEGRAM__API_URL"] = self.telegram.url

    def need_login(self):
        self.configure_codex(model_providers={"mock": {"requires_openai_auth": True}})

    def break_sandbox(self):
        """Put a bwrap on PATH that fails as if user namespaces were off. Codex prefers it."""
        bwrap = self.folder / "bin" / "bwrap"
        bwrap.parent.mkdir()
        bwrap.write_text(
            '#!/bin/sh\n[ "$1" = --help ] && echo --argv0 --perms --as-pid-1 --ro-bind-fd && exit\n'
            "echo 'bwrap: No permissions to create new namespace' >&2; exit 1\n"
        )
        bwrap.chmod(0o755)
        self.env["PATH"] = f"{bwrap.parent}:{self.env['PATH']}"

    def processes(self):
        """Return the command line of each live process that was started on this stage."""
        found = []
        for process in Path("/proc").glob("[0-9]*"):
            try:
                if f"={self.folder}/".encode() in (process / "environ").read_bytes():
                    found.append((process / "cmdline").read_bytes().decode().replace("\0", " "))
            except OSError:
                continue
        return found

    def sleeping(self):
        return "sleep 600 " in self.processes()


async def doctor(stage):
    """Run `lastword doctor`, and return its exit code and each check's verdict and text."""
    result = await stage.lastword("doctor")
    found = re.findall(r"^(\S+) +(\w+) +(.*(?:\n .*)*)", result.text, re.MULTILINE)
    return result.code, {name: (verdict, text) for verdict, name, text in found}
