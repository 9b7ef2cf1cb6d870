"""The commands that a conversation has running, which outlive both their turn and an interrupt."""

from dataclasses import dataclass

from runtime.agents.codex import items, shapes, wire
from runtime.agents.codex.rpc import Gone, Rpc, RpcError
from runtime.agents.codex.server import Thread
from runtime.agents.codex.shapes import Json
from runtime.protocols.agent import Dismissed, FinishedLate, LeftRunning, WorkStep
from runtime.protocols.agent_base import Reports


@dataclass
class _Command:
    thread: Thread
    root: str | None  # the Codex turn that it goes back to
    process: str
    step: WorkStep
    report: bool  # a sub-agent's are its own affair
    detached: bool = False  # the model went on without it
    result: WorkStep | None = None

    @property
    def handle(self) -> Json:
        return {"threadId": self.thread.id, "processId": self.process}


class Background:
    def __init__(self, conversation: str, reports: Reports) -> None:
        self._conversation = conversation
        self._reports = reports
        self._commands: dict[tuple[str, str], _Command] = {}

    @property
    def running(self) -> int:
        return sum(not each.result for each in self._commands.values())

    @property
    def has_results(self) -> bool:
        return any(each.result for each in self._commands.values())

    def holds(self, thread: Thread) -> bool:
        return any(each.thread is thread for each in self._commands.values())

    def started(self, thread: Thread, turn: str | None, item: shapes.CommandExecution) -> None:
        if (process := item["processId"]) and (step := items.step(item, finished=False)):
            root = thread.roots.get(turn or "")
            command = _Command(thread, root, process, step, report=root == turn)
            self._commands[thread.id, item["id"]] = command

    def detach(self, thread: Thread) -> list[str]:
        """Gives the items that the model has just gone on without."""
        left = [e for e in self._commands.values() if e.thread is thread and not e.detached]
        for each in left:
            each.detached = True
            if each.report:
                self._reports.send(LeftRunning(self._conversation, each.step))
        return [each.step.id for each in left]

    def finished(self, thread: Thread, item: shapes.CommandExecution) -> bool:
        """Whether its result may be news to the model."""
        command = self._commands.get((thread.id, item["id"]))
        if command and command.detached and command.report:
            command.result = items.step(item, finished=True)
            return True
        self._commands.pop((thread.id, item["id"]), None)
        return False

    async def report(self, rpc: Rpc, root: str | None) -> None:
        """Those that have ended, of one turn or of all. Asking takes the result from the model."""
        for key, each in list(self._commands.items()):
            if each.result and root in (None, each.root) and self._commands.pop(key, None):
                try:
                    # Codex keeps an exited process until the model has read its result.
                    reply = await rpc.call(wire.TERMINATE, each.handle)
                    unread = reply["terminated"]
                except Gone:
                    return  # it is reported as lost, with the others
                except RpcError:
                    unread = True  # a report too many does the least harm
                if unread:
                    self._reports.send(FinishedLate(self._conversation, each.result))
                else:
                    self._reports.send(Dismissed(self._conversation, each.step.id))

    def end(self, rpc: Rpc, roots: set[str] | None) -> None:
        """Those that go back to these turns, or with None all. The model is not told."""
        for key, each in list(self._commands.items()):
            if roots is None or each.root in roots:
                self._end(rpc, key)

    def end_one(self, rpc: Rpc, item: str) -> int:
        keys = [key for key, each in self._commands.items() if key[1] == item and not each.result]
        for key in keys:
            self._end(rpc, key)
        return len(keys)

    def _end(self, rpc: Rpc, key: tuple[str, str]) -> None:
        command = self._commands.pop(key)
        rpc.tell("thread/backgroundTerminals/terminate", command.handle)
        if command.detached and command.report:
            self._reports.send(Dismissed(self._conversation, command.step.id))
