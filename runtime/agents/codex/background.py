"""The commands that a conversation has running, which outlive both their turn and an interrupt."""

from contextlib import suppress
from dataclasses import dataclass

from runtime.agents.codex import items
from runtime.agents.codex.rpc import Json, Rpc, RpcError
from runtime.agents.codex.server import Thread
from runtime.protocols.agent import WorkStep


@dataclass
class _Command:
    thread: Thread
    root: str | None  # the Codex turn that it goes back to
    process: str
    report: bool  # a sub-agent's are its own affair
    detached: bool = False  # the model went on without it
    result: WorkStep | None = None

    @property
    def handle(self) -> Json:
        return {"threadId": self.thread.id, "processId": self.process}


class Background:
    def __init__(self) -> None:
        self._commands: dict[tuple[str, str], _Command] = {}

    @property
    def running(self) -> int:
        return sum(not each.result for each in self._commands.values())

    def holds(self, thread: Thread) -> bool:
        return any(each.thread is thread for each in self._commands.values())

    def started(self, thread: Thread, turn: str | None, item: Json) -> None:
        if item.get("processId"):
            root = thread.roots.get(turn or "")
            command = _Command(thread, root, item["processId"], report=root == turn)
            self._commands[thread.id, item["id"]] = command

    def detach(self, thread: Thread) -> None:
        for each in self._commands.values():
            each.detached |= each.thread is thread

    def finished(self, thread: Thread, item: Json) -> bool:
        """Whether its result may be news to the model."""
        command = self._commands.get((thread.id, item["id"]))
        if command and command.detached and command.report:
            command.result = items.step(item, finished=True)
            return True
        self._commands.pop((thread.id, item["id"]), None)
        return False

    async def unread(self, rpc: Rpc) -> list[WorkStep]:
        """Call it between runs: asking takes the result away from the model."""
        results = []
        for key, each in list(self._commands.items()):
            if each.result and self._commands.pop(key, None):
                with suppress(RpcError):
                    # Codex keeps an exited process until the model has read its result.
                    reply = await rpc.call("thread/backgroundTerminals/terminate", each.handle)
                    results += [each.result] if reply["terminated"] else []
        return results

    def end(self, rpc: Rpc, roots: set[str] | None) -> None:
        """Those that go back to these turns, or with None all. Nobody hears of them again."""
        for key, each in list(self._commands.items()):
            if roots is None or each.root in roots:
                del self._commands[key]
                rpc.tell("thread/backgroundTerminals/terminate", each.handle)
