"""Runs git on a worker for the bot, and transfers files between the two."""

import asyncio
import tempfile
import time
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import aiohttp
from pydantic_core import to_jsonable_python

from ... import notices
from ...message_tool import BadCall
from ...types.agent import Input
from ...types.agent_base import Agent
from ...utils.errors import LastwordError
from ...utils.http_client import cause
from ...utils.secrets import scrub
from ...workspace import attachment_files
from ...workspace.checkpoints import Checkpoints
from ...workspace.git import Git
from ...workspace.git.types import GitError
from ...workspace.staging import Staging, remove_copy
from ..config import WorkerOptions
from ..messages import (
    BadFile,
    CallResult,
    DeleteConversations,
    Rejected,
    RunGit,
    SendFile,
    UseCheckpoints,
)
from .folders import WorkerFolders


class RemoteCallHandler:
    def __init__(
        self,
        options: WorkerOptions,
        http: aiohttp.ClientSession,
        folders: WorkerFolders,
        git: Git,
        checkpoints: Checkpoints,
        staging: Staging,
    ) -> None:
        self._options = options
        self._http = http
        self._folders = folders
        self._git = git
        self._checkpoints = checkpoints
        self._staging = staging
        self._staging_lock = asyncio.Lock()

    async def run_git(self, call: RunGit) -> CallResult | Rejected:
        try:
            value = await self._call_git(call)
        except (GitError, LastwordError) as error:
            return Rejected(notices.on_worker(str(error), self._options.worker_name))
        return CallResult(to_jsonable_python(value))

    async def use_checkpoints(self, call: UseCheckpoints) -> CallResult | Rejected:
        value: object
        try:
            workspace = self._folders.workspace(call.workspace)
            if call.action == "diff":
                value = await self._checkpoints.last_diff(workspace, call.conversation)
            else:
                value = await self._checkpoints.restore(
                    workspace, call.conversation, call.request, redo=call.action == "redo"
                )
        except LastwordError as error:
            return Rejected(notices.on_worker(str(error), self._options.worker_name))
        return CallResult(to_jsonable_python(value))

    async def send_file(self, call: SendFile, id: str) -> CallResult | BadFile:
        """Upload a file to the bot, if this machine's policy allows it and it holds no secret.

        The bot checks the file again, against its own secrets.
        """
        try:
            workspace = self._folders.workspace(call.workspace)
            with await self._open_copy(workspace, call) as file:
                async with self._http.put(
                    self._options.endpoint(f"/files/{id}"), data=file
                ) as response:
                    response.raise_for_status()
            await asyncio.to_thread(self._staging.prune, ())
        except BadCall as error:
            return BadFile(error.key, {name: str(value) for name, value in error.slots.items()})
        except (LastwordError, OSError, aiohttp.ClientError) as error:
            reason = str(error) if isinstance(error, LastwordError) else cause(error)
            return BadFile("file_unreadable", {"path": call.name, "reason": reason})
        return CallResult()

    async def _open_copy(self, workspace: Path, call: SendFile) -> IO[bytes]:
        """Open a checked copy of the file. It has no name left, so it ends with the upload."""
        async with self._staging_lock:  # Two copies of one file would have the same path.
            copy = await asyncio.to_thread(
                self._staging.stage, workspace, call.name, call.limit, call.guest_of
            )
            file = Path(copy).open("rb")  # noqa: SIM115
            remove_copy(Path(copy))
            return file

    async def delete_conversations(
        self, call: DeleteConversations, agents: Sequence[Agent]
    ) -> CallResult | Rejected:
        """Delete the conversations' attachments, checkpoints, and threads in each agent."""
        try:
            await asyncio.to_thread(self._delete_attachments, call.threads)
            await self._checkpoints.forget(call.threads)
            for agent in agents:
                await agent.delete_conversations(call.threads)
        except (LastwordError, OSError) as error:
            return Rejected(scrub(str(error)))
        return CallResult()

    def _delete_attachments(self, conversations: Iterable[str]) -> None:
        for workspace in self._folders.all_workspaces():
            for conversation in conversations:
                attachment_files.remove_folder(attachment_files.folder_of(workspace, conversation))

    async def download_attachments(
        self, run: str, inputs: Sequence[Input], workspace: Path
    ) -> tuple[Input, ...]:
        """Save the inputs' attachments in the workspace, and return the inputs with local paths.

        Raises `LastwordError` if a download fails.
        """
        for name in (name for item in inputs for name in item.files):
            try:
                await self._download(run, name, workspace)
            except (OSError, ValueError, aiohttp.ClientError) as error:
                raise LastwordError(
                    f"The worker {self._options.worker_name} could not get {Path(name).name}: "
                    f"{cause(error)}."
                ) from None

        def absolute(names: Sequence[str]) -> tuple[str, ...]:
            return tuple(str(workspace / name) for name in names)

        return tuple(
            replace(item, images=absolute(item.images), files=absolute(item.files))
            for item in inputs
        )

    async def _download(self, run: str, name: str, workspace: Path) -> None:
        url = self._options.endpoint(f"/runs/{run}/file")
        with tempfile.TemporaryFile() as file:
            async with self._http.get(
                url, params={"name": name}, raise_for_status=True
            ) as response:
                async for chunk in response.content.iter_any():
                    file.write(chunk)
            await asyncio.to_thread(attachment_files.save, workspace, Path(name), file)

    async def _call_git(self, call: RunGit) -> Any:
        git, folder = self._git, self._folders.checkout(call.workspace)
        match call.method:
            case "top":
                return await git.top(folder)
            case "checkout":
                return await git.checkout(folder)
            case "changes":
                return await git.changes(folder)
            case "change_times":
                return [time.time() - mtime for mtime in await git.change_times(folder)]
            case "worktrees":
                return await git.worktrees(folder)
            case "prepare_worktree":
                taken = self._folders.local_paths(call.taken or ())
                return await git.prepare_worktree(folder, call.name or "", taken, fetch=call.fetch)
            case "remove":
                return await git.remove(folder, call.name or "")
        raise GitError(f"Git has no {call.method}.")
