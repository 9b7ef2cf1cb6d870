"""Keeps Codex from making another model request after the final message was delivered.

Codex has no way to end a turn from a tool, and its next request leaves milliseconds after the
result is stored. It does wait for a `PreModelRequest` hook, so ours sleeps while the turn has a
flag file. The interrupt then always comes first, and kills the hook. A compaction that has fallen
due sends its request past that hook, so the same command runs as a `PreCompact` hook too.

The hook also waits while a person is asked about a host. The command that wants the host may give
up meanwhile, and the model must not take that for the answer.

A second hook, `PreToolUse`, holds back the tools that can write. `write_gate.py` describes its flag
files.
"""

import json
import os
import shlex
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from . import methods, schema
from .response_hook import ResponseHook
from .schema import Json

_HOLD_S = 60
_PAUSE_S = 2_000_000  # The engine ends a pause, when its card is answered or expires.
_WRITING_TOOLS = "^(Bash|apply_patch|mcp__.*|.*_agent|send_.*|followup_task)$"


class ReleaseHook:
    """The hook's shell command, and the flag files that make it wait."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.responses = ResponseHook(folder / "responses")  # It is installed along with this one.
        # The hook runs before every request, so it uses only shell built-ins until it has to wait.
        # A Codex that is killed cannot end its hooks, so the hook checks that Codex is alive. If
        # Codex died first, the hook has another parent, and the flag or the count ends it.
        flags = shlex.quote(str(folder))
        self._command = (
            'read -r l; t=${l#*\\"turn_id\\":\\"}; t=${t%%\\"*}; '
            '[ -n "$t" ] || exit 0; '  # Codex died before it wrote, and ".*" would match the folder
            f'[ -e {flags}/writes."$t" ] && echo > {flags}/writes."$t"; '
            f'paused() {{ [ -e "$1" ]; }}; while paused {flags}/"$t".* && '
            "kill -0 $PPID 2>/dev/null; do sleep 0.2; done; "
            f'n={_HOLD_S}; while [ -e {flags}/"$t" ] && '
            "kill -0 $PPID 2>/dev/null && [ $n -gt 0 ]; do sleep 1; n=$((n-1)); done"
        )
        self._write_command = (
            'read -r l; s=${l#*\\"session_id\\":\\"}; s=${s%%\\"*}; '
            't=${l#*\\"turn_id\\":\\"}; t=${t%%\\"*}; '
            f'while {{ [ -e {flags}/writes."$s" ] || [ -s {flags}/writes."$t" ]; }} && '
            "kill -0 $PPID 2>/dev/null; do sleep 0.02; done"
        )

    def reset(self) -> None:
        """Remove the flag files that an earlier run of the bot left."""
        shutil.rmtree(self._folder, ignore_errors=True)
        with suppress(OSError):
            self._folder.mkdir()

    def overrides(self) -> list[str]:
        hook, write_hook = (
            f'{{type="command",command={json.dumps(text, ensure_ascii=False)},timeout={_PAUSE_S}}}'
            for text in (self._command, self._write_command)
        )
        return [
            *(f"hooks.{event}=[{{hooks=[{hook}]}}]" for event in ("PreModelRequest", "PreCompact")),
            f'hooks.PreToolUse=[{{matcher="{_WRITING_TOOLS}",hooks=[{write_hook}]}}]',
            self.responses.override(),
        ]

    def trusted_hashes(self, listing: schema.HooksListResponse) -> Json:
        """Return the thread config that trusts the hook. Codex skips it without that."""
        hooks = (hook for entry in listing["data"] for hook in entry["hooks"])
        return {
            hook["key"]: {"trusted_hash": hook["currentHash"]}
            for hook in hooks
            if hook.get("command") in (self._command, self._write_command, self.responses.command)
        }

    def hold(self, turn: str) -> None:
        """Make the hook wait before this turn's next model request."""
        with suppress(OSError):  # On a full disk, the interrupt alone nearly always comes in time.
            (self._folder / turn).touch()

    def clear_hold(self, turn: str) -> None:
        with suppress(OSError):
            (self._folder / turn).unlink()

    def write_flag(self, thread_or_turn: str) -> Path:
        return self._folder / f"writes.{thread_or_turn}"

    @contextmanager
    def pause(self, turn: str) -> Iterator[None]:
        """Hold back the turn's next model request. Several pauses may overlap."""
        flag = f"{turn}.{os.urandom(4).hex()}"
        self.hold(flag)
        try:
            yield
        finally:
            self.clear_hold(flag)


def is_ours(hook_event: methods.HookStarted | methods.HookCompleted) -> bool:
    """Return whether an event is about the release hook, and not about any other."""
    run = hook_event.params["run"]
    return "<session-flags>" in run["id"] and run["eventName"] != "preToolUse"


def is_before_a_write(hook_event: methods.HookStarted | methods.HookCompleted) -> bool:
    run = hook_event.params["run"]
    return "<session-flags>" in run["id"] and run["eventName"] == "preToolUse"


def is_before_a_request(hook_event: methods.HookCompleted) -> bool:
    return is_ours(hook_event) and hook_event.params["run"]["eventName"] == "preModelRequest"
