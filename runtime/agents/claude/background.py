"""Tracks and reports the background commands of one Claude Code process."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from ...types.agent import (
    BackgroundDismissed,
    BackgroundFinished,
    BackgroundLost,
    BackgroundStarted,
    WorkStep,
)
from ...types.agent_base import Reports
from ...workspace.safe_paths import open_without_links
from ..process import Json
from ..reporting import OUTPUT_CHARS, output_tail
from .process import ClaudeProcess


@dataclass
class _Command:
    """A background command, the turn that started it, and its result once it has ended."""

    step: WorkStep
    turn: int
    result: WorkStep | None = None


class BackgroundTasks:
    """The background commands of one process. It is true while there are any."""

    def __init__(self, conversation: str, reports: Reports) -> None:
        self._conversation = conversation
        self._reports = reports
        self._commands: dict[str, _Command] = {}  # By Claude Code's task id.
        self._known: set[str] = set()

    def __bool__(self) -> bool:
        return bool(self._commands)

    def started(self, task: str, step: WorkStep, turn: int) -> None:
        """Record and report that a command has gone to the background."""
        if task not in self._known:
            self._known.add(task)
            self._commands[task] = _Command(step, turn)
            self._reports.send(BackgroundStarted(self._conversation, step))

    def ended(self, notification: Json) -> None:
        """Record a command's result. `report` sends it later, as the model may yet read it."""
        if not (command := self._commands.get(task := notification["task_id"])):
            return
        if notification["status"] == "stopped":
            self._dismiss(task)
            return
        ok = notification["status"] == "completed"
        codes = re.findall(r"exit code (\d+)", notification["summary"])
        code = int(codes[-1]) if codes else None
        output = output_tail(read_output(Path(notification["output_file"])))
        command.result = replace(command.step, ok=ok, exit_code=code, output=output)

    def dismiss_mentioned(self, prompt: str) -> None:
        """Drop the finished commands whose results this prompt is about to give to the model."""
        for task in [
            task_id
            for task_id, command in self._commands.items()
            if command.result and task_id in prompt
        ]:
            self._dismiss(task)

    def report(self) -> None:
        """Send the engine the results that the model has not read."""
        for task, command in [*self._commands.items()]:
            if command.result:
                del self._commands[task]
                self._reports.send(BackgroundFinished(self._conversation, command.result))

    def stop(
        self, process: ClaudeProcess, *, step: str | None = None, turn: int | None = None
    ) -> int:
        """Stop all running commands, or one step's or one turn's, and return how many."""
        tasks = [
            task
            for task, command in self._commands.items()
            if step in (None, command.step.id)
            and turn in (None, command.turn)
            and not command.result
        ]
        for task in tasks:
            process.call_nowait("stop_task", task_id=task)
            self._dismiss(task)
        return len(tasks)

    def report_lost(self) -> None:
        """Report the remaining results, and the other commands as lost with the process."""
        self.report()
        while self._commands:
            self._reports.send(
                BackgroundLost(self._conversation, self._commands.popitem()[1].step.id)
            )

    def _dismiss(self, task: str) -> None:
        self._reports.send(
            BackgroundDismissed(self._conversation, self._commands.pop(task).step.id)
        )


def read_output(path: Path) -> str:
    """Return the end of a command's output file, or an empty string if it cannot be read."""
    with suppress(OSError, ValueError), open_without_links(path) as file:
        file.seek(max(0, os.fstat(file.fileno()).st_size - 8 * OUTPUT_CHARS))
        return file.read(8 * OUTPUT_CHARS).decode(errors="replace")
    return ""
