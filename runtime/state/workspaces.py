"""Decides in which folder each input of a conversation is worked on.

A message is worked on in the project and worktree that the chat had chosen when it was sent. Input
that an earlier turn caused, such as a job, carries that turn's `Origin` and is worked on there.
"""

import sys
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from .. import notices
from ..store.records import InboxItem, WorktreeChange
from ..types.messages import Kind, Origin
from ..types.notice import Notice
from ..workspace.projects import Projects, is_missing
from .threads import Threads


class WorkspaceProblem(NamedTuple):
    """The reason why a turn cannot run in its workspace."""

    notice: Notice  # for the chat
    error: str  # for the database


class Workspaces:
    """Maps the input of one conversation to folders."""

    def __init__(self, threads: Threads, projects: Projects) -> None:
        self.sent_from: str | None = None  # the workspace of the last message that named one
        self._threads = threads
        self._projects = projects

    def of(self, item: InboxItem) -> Path:
        """Return the input's workspace: a worktree, or else its project's folder."""
        if self._projects.only_default:
            return self._projects.default
        if origin := item.inbound.origin:
            return Path(origin.folder)
        return self._threads.state.folder_for(self.project_folder(item), item.id)

    def project_folder(self, item: InboxItem) -> Path:
        """Return the main folder of the project that the input belongs to."""
        if origin := item.inbound.origin:
            return Path(origin.project_folder)
        state = self._threads.state
        earlier = [change.project for change in state.switches if change.at < item.id]
        project = earlier[-1] if earlier else state.project
        return self._projects.folder(project, item.inbound.workspace or self.sent_from)

    def origin(self, item: InboxItem) -> Origin:
        """Return the project, folder and thread that a turn for this input would use now."""
        origin = self._place(item)
        return replace(origin, planning=True) if item.inbound.planning else origin

    def _place(self, item: InboxItem) -> Origin:
        state, origin = self._threads.state, item.inbound.origin
        if self._projects.only_default:
            folder, first_turn = str(self._projects.default), (origin or state).first_turn
            origin = Origin(state.project, folder, folder, first_turn)
        if not origin:
            folders = str(self.project_folder(item)), str(self.of(item))
            return Origin(state.project, *folders, state.first_turn)
        # A job's prompt needs no history, but a person's reply to a reminder should find the
        # reminder in theirs. So a job runs in the current thread, unless the project has changed.
        # Its retry stays where the first try ran, since that thread knows what is already done.
        is_new_job = item.inbound.kind is Kind.JOB and not item.inbound.repeats
        if is_new_job and origin.project == state.project:
            return replace(origin, first_turn=state.first_turn)
        return origin

    def has_left(self, origin: Origin) -> bool:
        """Return whether a message sent now would go to another thread or folder than this."""
        state = self._threads.state
        folder = state.folder_for(Path(origin.project_folder), sys.maxsize)
        return origin.first_turn != state.chosen.first_turn or origin.folder != str(folder)

    def problem(self, origin: Origin) -> WorkspaceProblem | None:
        """Return why no turn can run at this origin, or None if one can.

        Such a turn must fail. In any other folder, "delete the build folder" would do harm.
        """
        workspace, project_is_gone = Path(origin.folder), self._projects.is_gone(origin.project)
        if self.has_left(origin) and (project_is_gone or is_missing(workspace)):
            return WorkspaceProblem(notices.origin_gone(workspace), "its folder is gone")
        if project_is_gone:
            return WorkspaceProblem(notices.NO_PROJECT, "no such project")
        if not self._projects.has(workspace):
            return WorkspaceProblem(
                notices.folder_not_allowed(workspace), "the workspace was given up"
            )
        if is_missing(workspace):
            is_worktree = self._projects.is_worktree(workspace)
            notice = notices.no_worktree if is_worktree else notices.no_folder
            return WorkspaceProblem(notice(workspace), "the workspace is missing")
        return None

    def move(self, command: InboxItem, worktree: Path | None, *, idle: bool) -> None:
        """Send the input after this command to a worktree, or for None to the main checkout.

        Earlier moves are kept for earlier input, unless the conversation is `idle` and has none.
        """
        state = self._threads.state
        sent_from = command.inbound.workspace or self.sent_from
        folder = str(self._projects.folder(state.chosen_project, sent_from))
        move = WorktreeChange(command.id, folder, str(worktree) if worktree else None)
        self._threads.update(moves=(move,) if idle else (*state.moves, move))
