"""Holds back the model request that would follow a release.

Codex has no way to end a turn from a tool, and its next request leaves milliseconds after the
result is stored. It does wait for a `PreModelRequest` hook, so ours sleeps while the turn has a
flag file. The interrupt then always comes first, and kills the hook. A compaction that has fallen
due sends its request past that hook, so the same command runs as a `PreCompact` hook too.
"""

import json
import shlex
import shutil
from contextlib import suppress
from pathlib import Path

from runtime.agents.codex import shapes, wire
from runtime.agents.codex.shapes import Json

_HOLD_S = 60


class ReleaseHook:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        # Shell built-ins only until it has to wait, since it runs before every request.
        # A Codex that is killed cannot end its hooks, so it looks for Codex each second. If the
        # kill came first, its parent is another process, and the flag or the count ends it.
        self._command = (
            'read -r l; t=${l#*\\"turn_id\\":\\"}; t=${t%%\\"*}; '
            f'n={_HOLD_S}; while [ -e {shlex.quote(str(folder))}/"$t" ] && '
            "kill -0 $PPID 2>/dev/null && [ $n -gt 0 ]; do sleep 1; n=$((n-1)); done"
        )

    def reset(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)
        with suppress(OSError):
            self._folder.mkdir()

    def overrides(self) -> list[str]:
        command = json.dumps(self._command, ensure_ascii=False)
        hook = f'{{type="command",command={command},timeout={_HOLD_S}}}'
        return [f"hooks.{each}=[{{hooks=[{hook}]}}]" for each in ("PreModelRequest", "PreCompact")]

    def trust(self, listing: shapes.HooksListResponse) -> Json:
        """Codex skips a hook unless the thread's config holds its hash."""
        hooks = (hook for entry in listing["data"] for hook in entry["hooks"])
        return {
            hook["key"]: {"trusted_hash": hook["currentHash"]}
            for hook in hooks
            if hook.get("command") == self._command
        }

    def hold(self, turn: str) -> None:
        with suppress(OSError):  # on a full disk, the interrupt alone nearly always wins
            (self._folder / turn).touch()

    def let_go(self, turn: str) -> None:
        with suppress(OSError):
            (self._folder / turn).unlink()


def is_ours(hook_event: wire.HookStarted | wire.HookCompleted) -> bool:
    run = hook_event.params["run"]
    return "<session-flags>" in run["id"]


def is_before_a_request(hook_event: wire.HookCompleted) -> bool:
    return is_ours(hook_event) and hook_event.params["run"]["eventName"] == "preModelRequest"
