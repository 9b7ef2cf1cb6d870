"""Undoes and shows turns for a conversation whose workspace is on a worker."""

from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from ...workspace.checkpoints.types import CheckpointError, Restored, TurnDiff
from ..messages import Rejected, UseCheckpoints
from .connection import WorkerUnavailable
from .pool import WorkerPool


class RemoteCheckpoints:
    """Has the commands of `Checkpoints`, and forwards each to the conversation's worker."""

    def __init__(self, pool: WorkerPool) -> None:
        self._pool = pool

    async def restore(
        self, workspace: Path, conversation: str, request: str, *, redo: bool
    ) -> Restored | None:
        call = UseCheckpoints("redo" if redo else "undo", workspace, conversation, request)
        restored: Restored | None = await self._run(call, Restored | None)
        return restored

    async def last_diff(self, workspace: Path, conversation: str) -> TurnDiff | None:
        call = UseCheckpoints("diff", workspace, conversation)
        diff: TurnDiff | None = await self._run(call, TurnDiff | None)
        return diff

    async def _run(self, call: UseCheckpoints, result_type: Any) -> Any:
        try:
            worker = self._pool.reach(call.conversation, call.workspace)
        except WorkerUnavailable as error:
            raise CheckpointError(str(error)) from None
        try:
            answer = await worker.call(call)
            if isinstance(answer, Rejected):
                raise CheckpointError(answer.reason)
            return TypeAdapter(result_type).validate_python(getattr(answer, "value", None))
        except WorkerUnavailable:  # A plain "try again" might undo one turn too many.
            raise CheckpointError(
                f"The worker {worker.name} went away before it answered. When it is back, "
                "/diff last shows which turn is now the last."
            ) from None
        except ValidationError:
            raise CheckpointError("The worker's answer was not understood.") from None
