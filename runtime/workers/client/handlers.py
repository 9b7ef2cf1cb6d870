"""What a worker does for the bot without an agent: git, and files in both directions."""

import asyncio
import tempfile
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import aiohttp
from pydantic_core import to_jsonable_python

from ... import notices
from ...message_tool import BadCall
from ...types.agent import Input
from ...utils.errors import LastwordError
from ...utils.http_client import cause
from ...workspace import attachment_files
from ...workspace.git import Git
from ...workspace.git.types import GitError
from ...workspace.staging import Staging
from ..config import WorkerOptions
from ..messages import BadFile, Done, Refused, RunGit, SendFile
from .folders import Folders


class RemoteCallHandler:
    def __init__(
        self,
        options: WorkerOptions,
        http: aiohttp.ClientSession,
        folders: Folders,
        git: Git,
        staging: Staging,
    ) -> None:
        self._options = options
        self._http = http
        self._folders = folders
        self._git = git
        self._staging = staging

    async def run_git(self, call: RunGit) -> Done | Refused:
        try:
            value = await self._git_says(call)
        except (GitError, LastwordError) as error:
            return Refused(notices.on_worker(str(error), self._options.worker_name))
        return Done(to_jsonable_python(value))

    async def send_file(self, call: SendFile, id: str) -> Done | BadFile:
        """It is vetted here by this machine's policy and secrets, and again by the bot's."""
        try:
            workspace = self._folders.workspace(call.workspace)
            copy = await asyncio.to_thread(
                self._staging.stage, workspace, call.name, call.limit, call.guest_of
            )
            with Path(copy).open("rb") as file:
                async with self._http.put(self._options.endpoint(f"/files/{id}"), data=file) as got:
                    got.raise_for_status()
            await asyncio.to_thread(self._staging.prune, ())
        except BadCall as bad:
            return BadFile(bad.key, {name: str(each) for name, each in bad.slots.items()})
        except (LastwordError, OSError, aiohttp.ClientError) as error:
            reason = str(error) if isinstance(error, LastwordError) else cause(error)
            return BadFile("file_unreadable", {"path": call.name, "reason": reason})
        return Done()

    async def with_files(
        self, run: str, inputs: Sequence[Input], workspace: Path
    ) -> tuple[Input, ...]:
        """Once their attachments are in the workspace. Raises `LastwordError`."""
        for name in (name for each in inputs for name in each.files):
            try:
                await self._fetch(run, name, workspace)
            except (OSError, ValueError, aiohttp.ClientError) as error:
                raise LastwordError(
                    f"The worker {self._options.worker_name} could not get {Path(name).name}: "
                    f"{cause(error)}."
                ) from None

        def here(names: Sequence[str]) -> tuple[str, ...]:
            return tuple(str(workspace / each) for each in names)

        return tuple(replace(e, images=here(e.images), files=here(e.files)) for e in inputs)

    async def _fetch(self, run: str, name: str, workspace: Path) -> None:
        url = self._options.endpoint(f"/runs/{run}/file")
        with tempfile.TemporaryFile() as file:
            async with self._http.get(url, params={"name": name}, raise_for_status=True) as got:
                async for piece in got.content.iter_any():
                    file.write(piece)
            await asyncio.to_thread(attachment_files.save, workspace, Path(name), file)

    async def _git_says(self, call: RunGit) -> Any:
        git, folder = self._git, self._folders.checkout(call.workspace)
        match call.method:
            case "top":
                return await git.top(folder)
            case "checkout":
                return await git.checkout(folder)
            case "changes":
                return await git.changes(folder)
            case "change_times":
                return [time.time() - each for each in await git.change_times(folder)]
            case "worktrees":
                return await git.worktrees(folder)
            case "enter":
                taken = self._folders.own(call.taken or ())
                return await git.enter(folder, call.name or "", taken, fetch=call.fetch)
            case "remove":
                return await git.remove(folder, call.name or "")
        raise GitError(f"Git has no {call.method}.")
