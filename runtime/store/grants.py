"""The grants that hold for a whole project, in every conversation and across restarts."""

from collections import defaultdict
from collections.abc import Iterable

from sqlalchemy import bindparam
from sqlalchemy.dialects.sqlite import insert
from sqlmodel import col, delete

from ..types.approval import Grant
from ..utils.clock import Clock, to_timestamp
from ..utils.secrets import scrub
from .tables import ProjectGrantRow
from .writer import Writer

_ADD = insert(ProjectGrantRow).on_conflict_do_nothing()
_DELETE = delete(ProjectGrantRow).where(
    col(ProjectGrantRow.project_folder) == bindparam("project_folder"),
    col(ProjectGrantRow.key) == bindparam("key"),
)


class ProjectGrants:
    """A project is identified by its main folder, so its worktrees share its grants."""

    def __init__(self, found: Iterable[tuple[str, Grant]], writer: Writer, clock: Clock) -> None:
        self._grants: defaultdict[str, dict[str, Grant]] = defaultdict(dict)
        for project_folder, grant in found:
            self._grants[project_folder][grant.key] = grant
        self._writer = writer
        self._clock = clock

    def of(self, project_folder: str) -> tuple[Grant, ...]:
        return tuple(self._grants.get(project_folder, {}).values())

    def add(self, project_folder: str, grant: Grant, person: str | None) -> None:
        self._grants[project_folder][grant.key] = grant
        self._writer.write(
            _ADD,
            project_folder=project_folder,
            key=grant.key,
            label=scrub(grant.label),
            granted_at=to_timestamp(self._clock.now()),
            granted_by=person,
        )
        self._writer.flush_soon()

    def remove(self, project_folder: str, grant: Grant) -> None:
        del self._grants[project_folder][grant.key]
        self._writer.write(_DELETE, project_folder=project_folder, key=grant.key)
        self._writer.flush_soon()
