"""Tracks a conversation's background commands, which outlive both their turn and an interrupt.

Codex announces a command that needs an approval before it has a process, and does not announce the
start of that process. So the process is looked up when the model continues without the command, or
when the command must be ended.
"""

import asyncio
from dataclasses import dataclass
from functools import partial

from ...types.agent import BackgroundDismissed, BackgroundFinished, BackgroundStarted, WorkStep
from ...types.agent_base import Reports
from ..process import ProcessExited, RpcError
from . import methods, schema, translate
from .rpc import CodexRpc
from .schema import Json
from .server import CodexThread

_Key = tuple[str, str]  # The ids of a command's thread and item.
_Lookup = asyncio.Future[schema.ThreadBackgroundTerminalsListResponse]


@dataclass
class _Command:
    """What is known about one command that Codex has started."""

    thread: CodexThread
    turn: str | None
    root: str | None  # The top-level turn. It differs from `turn` for a sub-agent.
    process: str | None
    step: WorkStep
    detached: bool = False  # The model continued without waiting for it.
    announced: bool = False  # The engine has been sent `BackgroundStarted`.
    unwanted: bool = False  # It is to be ended as soon as its process is known.
    result: WorkStep | None = None

    @property
    def handle(self) -> Json:
        return {"threadId": self.thread.id, "processId": self.process}


class BackgroundTerminals:
    """Follows one conversation's commands, and reports those that run in the background."""

    def __init__(self, conversation: str, reports: Reports) -> None:
        self._conversation = conversation
        self._reports = reports
        self._commands: dict[_Key, _Command] = {}
        self._lookups: set[_Lookup] = set()

    @property
    def running(self) -> int:
        return sum(bool(command.process) and not command.result for command in self._all())

    @property
    def has_results(self) -> bool:
        return any(command.result for command in self._all())

    def holds(self, thread: CodexThread) -> bool:
        """Return whether this thread has a command with a process, and so must stay loaded."""
        return any(command.thread is thread and command.process for command in self._all())

    def started(self, thread: CodexThread, turn: str | None, item: schema.CommandExecution) -> None:
        for key, old in list(self._commands.items()):
            if not old.process and old.turn not in old.thread.roots:
                del self._commands[key]  # Its approval was withdrawn many turns ago.
        if step := translate.step(item, finished=False):
            root = thread.roots.get(turn or "")
            command = _Command(thread, turn, root, item["processId"], step)
            self._commands.setdefault((thread.id, item["id"]), command)

    def detach(self, rpc: CodexRpc, thread: CodexThread, turn: str | None) -> list[str]:
        """Mark a thread's unfinished commands as background ones. Return the newly marked ids."""
        in_thread = [command for command in self._all() if command.thread is thread]
        detached = [command for command in in_thread if not command.detached]
        for command in detached:
            command.detached = True
            self._announce(command)
        if any(not command.process and command.turn == turn for command in in_thread):
            self._look_up(rpc, thread)
        return [command.step.id for command in detached]

    def finished(self, thread: CodexThread, item: schema.CommandExecution) -> bool:
        """Record that a command has ended, and return whether it ran in the background."""
        if command := self._commands.get(key := (thread.id, item["id"])):
            command.process = command.process or item["processId"]
            if item["processId"] not in (None, command.process):
                return False  # It is a later command, whose call has reused the id.
            self._announce(command)
            if command.announced:
                command.result = translate.step(item, finished=True)
                return True
            del self._commands[key]
        return False

    async def wait_for_lookups(self) -> None:
        """Wait for pending process lookups, so that a command is reported before its run ends."""
        if self._lookups:
            await asyncio.wait(self._lookups)

    async def report(self, rpc: CodexRpc, root: str | None) -> None:
        """Report the finished commands of one top-level turn, or of all if `root` is None.

        Each exited process is terminated. If Codex still held it, the model has not read the result
        and now cannot, so the result is reported.
        """
        for key, command in list(self._commands.items()):
            if command.result and root in (None, command.root) and self._commands.pop(key, None):
                try:
                    # Codex keeps an exited process until the model has read its result.
                    reply = await rpc.call(methods.TERMINATE, command.handle)
                    unread = reply["terminated"]
                except ProcessExited:
                    return  # The command is reported as lost, with the others.
                except RpcError:
                    unread = True  # A needless report does less harm than a missing one.
                if unread:
                    self._reports.send(BackgroundFinished(self._conversation, command.result))
                else:
                    self._reports.send(BackgroundDismissed(self._conversation, command.step.id))

    def end(self, rpc: CodexRpc, roots: set[str] | None) -> None:
        """Kill the commands of these top-level turns, or all of them. The model is not told."""
        unwanted = [command for command in self._all() if roots is None or command.root in roots]
        for command in unwanted:
            command.unwanted = True
            if command.process:
                self._end(rpc, command)
        for thread in {command.thread for command in unwanted if not command.process}:
            self._look_up(rpc, thread)

    def end_one(self, rpc: CodexRpc, item: str) -> int:
        """Kill the running command with this item id, and return how many were killed."""
        found = [c for c in self._all() if c.step.id == item and c.process and not c.result]
        for command in found:
            self._end(rpc, command)
        return len(found)

    def _all(self) -> list[_Command]:
        return list(self._commands.values())

    def _announce(self, command: _Command) -> None:
        is_top_level = command.root == command.turn  # A sub-agent's commands are not reported.
        is_detached = command.detached and command.process and not command.unwanted
        if is_top_level and is_detached and not command.announced:
            command.announced = True
            self._reports.send(BackgroundStarted(self._conversation, command.step))

    def _end(self, rpc: CodexRpc, command: _Command) -> None:
        del self._commands[command.thread.id, command.step.id]
        rpc.call_nowait(methods.TERMINATE, command.handle)
        if command.announced:
            self._reports.send(BackgroundDismissed(self._conversation, command.step.id))

    def _look_up(self, rpc: CodexRpc, thread: CodexThread) -> None:
        lookup = rpc.call(methods.TERMINALS_LIST, {"threadId": thread.id, "limit": 1000})
        self._lookups.add(lookup)
        lookup.add_done_callback(partial(self._on_lookup, rpc, thread))

    def _on_lookup(self, rpc: CodexRpc, thread: CodexThread, lookup: _Lookup) -> None:
        self._lookups.discard(lookup)
        if lookup.exception():
            return  # Codex has exited or unloaded the thread, which ends its commands.
        for terminal in lookup.result()["data"]:
            if command := self._commands.get((thread.id, terminal["itemId"])):
                command.process = terminal["processId"]
                if command.unwanted:
                    self._end(rpc, command)
                else:
                    self._announce(command)
