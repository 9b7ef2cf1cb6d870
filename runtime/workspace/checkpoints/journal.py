"""Keeps the checkpoints of one workspace, in a folder of its own. Every method blocks.

The folder holds:

- `snapshot`, the latest scan, and `objects/`, the contents that it and the histories name.
- `running/`, a `Recording` for each run under way, touched while the run may be writing.
- `histories/`, the turns that each conversation can undo and redo.
- `restoring`, the paths that an undo is writing, so that no run is held to have changed them.

Each file is replaced atomically, and in an order that lets any method be repeated after a kill.
"""

import json
import logging
import os
import pickle
import shutil
import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter

from ...utils import limits
from ...utils.secrets import scrub
from ..policy import Policy
from ..safe_paths import folder_name
from .git_facts import GitFacts
from .objects import Objects, write_atomically
from .recording import Recording, Step
from .restore import restore
from .scan import Scan, Snapshot, TooLarge
from .types import Change, CheckpointError, Paths, Restored, TurnChanges

log = logging.getLogger(__name__)

T = TypeVar("T")

HEARTBEAT_S = 1  # how often a run that may be writing calls `Journal.touch`
_ANSWERS_KEPT = 10
_PATHS_NAMED = 20


@dataclass
class History:
    """One conversation's turns in one workspace, with the latest last."""

    done: list[TurnChanges] = field(default_factory=list)
    undone: list[TurnChanges] = field(default_factory=list)
    last_recording: str = ""  # the id of the last one that was added
    # The latest results, by request, so that a request which a restart repeats is done only once.
    answers: dict[str, Restored] = field(default_factory=dict)

    @property
    def has_earlier_part(self) -> bool:
        """Whether the last two turns had the same input, as when a limit cut the work in two.

        They are undone one by one, because a person may have edited files during the pause.
        """
        return len(self.done) > 1 and self.done[-1].title == self.done[-2].title


class Journal:
    """The caller runs one method at a time, except for `touch` and `abandon`."""

    def __init__(self, folder: Path, scratch: Path, policy: Callable[[], Policy]) -> None:
        self.objects = Objects(folder / "objects")
        self.stopping = threading.Event()  # makes a scan give up
        self._folder = folder
        self._running = folder / "running"
        self._histories = folder / "histories"
        self._scratch = scratch
        self._policy = policy
        self._snapshot: Snapshot | None = None
        self._recordings: list[Recording] = []
        self._unsaved: list[Recording] = []  # ended, but not in a history, as on a full disk
        self._too_large: str | None = None  # kept until `prune`, since finding it out is slow

    # Runs

    def begin(self, workspace: Path, recording: Recording, asked_at: float) -> None:
        """Make the checkpoint before a run, unless a scan has begun since `asked_at`."""
        try:
            if not (self._snapshot and self._snapshot.began_at > asked_at):
                self.scan(workspace)
            self._save_recording(recording)
        except (CheckpointError, OSError) as error:
            recording.problem = describe(error)
        for other in [*self._recordings]:
            other.rivals.append(recording.steps)
            recording.rivals.append(other.steps)
        self._recordings.append(recording)

    def touch(self, recording: Recording) -> None:
        with suppress(OSError):
            os.utime(self._running / recording.id)

    def abandon(self, recording: Recording) -> None:
        """Treat a run as cut off by a kill. The next scan adds it to its history."""
        with suppress(ValueError):
            self._recordings.remove(recording)

    def end(self, workspace: Path, recording: Recording) -> None:
        """Add a run's changes to its conversation's history."""
        if recording.steps and not recording.problem:
            try:
                self.scan(workspace)
            except (CheckpointError, OSError) as error:
                recording.problem = describe(error)
        if recording in self._recordings:  # Otherwise its conversation has been forgotten.
            self.abandon(recording)
            self._unsaved.append(recording)
            self._save_ended_runs()

    def scan(self, workspace: Path) -> None:
        """Scan the workspace, and give what has changed to every run that may have changed it."""
        if self._too_large:
            raise TooLarge(self._too_large)
        self._create_folders()
        self._save_ended_runs()
        previous, policy, cut_off = self._load_snapshot(), self._policy(), [*self._cut_off()]
        for recording in cut_off:
            recording.rivals += (other.steps for other in cut_off if other is not recording)
        watching = [it for it in (*self._recordings, *cut_off) if not it.problem]
        git = GitFacts(policy, self._scratch)
        scan = Scan(
            workspace, previous, self.objects, policy, git, self.stopping, new_rules=not watching
        )
        try:
            snapshot = scan.run()
        except TooLarge as error:
            self._too_large = None if watching else str(error)
            raise
        is_changed = (snapshot.folders, snapshot.repositories) != (
            previous.folders,
            previous.repositories,
        )
        if is_changed and watching and previous.began_at:
            restoring = set(_load(self._folder / "restoring", list[str]) or ())
            found = [it for it in scan.observations() if it.path not in restoring]
            for recording in watching if found else ():
                recording.observations += found
                if recording not in cut_off:
                    self._save_recording(recording)
        for recording in cut_off:
            self._add_to_history(recording)
        if is_changed or not previous.began_at:
            write_atomically(self._folder / "snapshot", pickle.dumps(vars(snapshot)))
        self._snapshot = snapshot
        (self._folder / "restoring").unlink(missing_ok=True)

    # Commands

    def current_history(self, workspace: Path, conversation: str) -> History:
        """Return a conversation's history, with any run that was cut off."""
        self._catch_up(workspace)
        return self._history(conversation)

    def restore(
        self, workspace: Path, conversation: str, request: str, *, redo: bool
    ) -> Restored | None:
        """Undo the last turn, or redo the last that was undone. Return None if there is none."""
        history = self.current_history(workspace, conversation)
        has_earlier_part = history.has_earlier_part and not redo
        source, target = (history.undone, history.done) if redo else (history.done, history.undone)
        if request in history.answers or not source:
            return history.answers.get(request)
        turn = source.pop()
        changes = {
            path: change if redo else Change(change.after, change.before)
            for path, change in turn.changes.items()
            if path not in turn.left
        }
        _save(self._folder / "restoring", [*changes])
        left = turn.left | restore(workspace, changes, self.objects, self._policy())
        named = _worth_naming(turn.changes)
        result = Restored(
            turn.title,
            _summarize([path for path in named if path not in left]),
            _summarize([f"{it} ({left[it]})" for it in left if it in named or it in turn.left]),
            turn.changed_git,
            turn.problem,
            has_earlier_part,
        )
        target.append(turn)
        history.answers = dict([*history.answers.items(), (request, result)][-_ANSWERS_KEPT:])
        _save(self._history_file(conversation), history)
        with suppress(CheckpointError, OSError):  # Otherwise the next run's checkpoint does it.
            self.scan(workspace)
        return result

    # Deleting

    def forget(self, conversations: Collection[str]) -> None:
        """Delete the conversations' histories, and the contents that nothing else needs."""
        for recordings in (self._recordings, self._unsaved):
            recordings[:] = [it for it in recordings if it.conversation not in conversations]
        files = [self._history_file(conversation) for conversation in conversations]
        files += (
            self._running / it.id for it in self._cut_off() if it.conversation in conversations
        )
        files = [file for file in files if file.exists()]
        others = [it for it in self._cut_off() if it.conversation not in conversations]
        if files and not (self._recordings or others):
            self._drop_snapshot()  # It may name what they wrote, and what has been deleted since.
        for file in files:
            file.unlink()
        self._collect_garbage(unused_since=0)

    def prune(self, before: float) -> None:
        """Delete the turns that ended before that time, and free the snapshot's memory."""
        for recording in self._cut_off():
            if (self._running / recording.id).stat().st_mtime < before:
                (self._running / recording.id).unlink()
        for file in self._histories.glob("*"):
            history = _load(file, History) or History()
            count = len(history.done) + len(history.undone)
            for turns in (history.done, history.undone):
                turns[:] = [turn for turn in turns if turn.ended_at >= before]
            if not (history.done or history.undone):
                file.unlink()
            elif len(history.done) + len(history.undone) < count:
                _save(file, history)
        self._collect_garbage(unused_since=before)
        if not self._recordings:
            self._snapshot = self._too_large = None

    def _collect_garbage(self, unused_since: float) -> None:
        """Delete unneeded contents, or everything if no run has begun since that time."""
        if not self._running.exists():
            return
        histories = [_load(file, History) or History() for file in self._histories.iterdir()]
        recordings = [*self._recordings, *self._unsaved, *self._cut_off()]
        if not (histories or recordings) and self._running.stat().st_mtime < unused_since:
            self._drop_snapshot()  # It must not outlast its objects.
            shutil.rmtree(self._folder)
            return
        turns = (turn for history in histories for turn in (*history.done, *history.undone))
        changes = [change for turn in turns for change in turn.changes.values()]
        changes += (seen.change for recording in recordings for seen in recording.observations)
        needed = {version.content for change in changes for version in change if version}
        self.objects.keep_only(needed.union(self._load_snapshot().digests()))
        for leftover in (*self._folder.glob("*.tmp"), *self._folder.glob("*/*.tmp")):
            leftover.unlink()

    # The files

    def _catch_up(self, workspace: Path) -> None:
        """Scan if a run was cut off or is under way. An undo needs no scan of its own."""
        self._save_ended_runs()
        if self._recordings or any(self._cut_off()):
            try:
                self.scan(workspace)
            except (CheckpointError, OSError) as error:
                for recording in self._cut_off():
                    recording.problem = describe(error)
                    self._add_to_history(recording)

    def _create_folders(self) -> None:
        for folder in (self.objects.folder, self._running, self._histories):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)

    def _save_ended_runs(self) -> None:
        while self._unsaved:
            self._create_folders()
            self._add_to_history(self._unsaved[0])
            del self._unsaved[0]

    def _drop_snapshot(self) -> None:
        self._snapshot = None
        (self._folder / "snapshot").unlink(missing_ok=True)

    def _cut_off(self) -> Iterator[Recording]:
        """Yield the recordings of the runs that a kill or a shutdown cut off."""
        under_way = {recording.id for recording in (*self._recordings, *self._unsaved)}
        for file in sorted(self._running.glob("*")):
            if file.suffix or file.name in under_way or not (recording := _load(file, Recording)):
                continue
            died_at = file.stat().st_mtime + 2 * HEARTBEAT_S
            # Steps after the last scan were not saved, so the run may have had one at any time.
            saved_at = max((seen.latest for seen in recording.observations), default=0)
            for step in recording.steps:
                step.ended = step.ended or died_at
            recording.steps.append(Step(saved_at, died_at))
            yield recording

    def _add_to_history(self, recording: Recording) -> None:
        history = self._history(recording.conversation) if recording.steps else None
        if history and history.last_recording != recording.id:
            turn = TurnChanges(recording.turn, recording.title)
            if recording.continues and history.done and history.done[-1].turn == turn.turn:
                turn = history.done.pop()
            is_new = turn.is_empty
            recording.add_to(turn)
            turn.ended_at, history.last_recording = time.time(), recording.id
            if not turn.is_empty:
                history.done = [*history.done, turn][-limits.CHECKPOINT_TURNS :]
            if not (is_new and turn.is_empty):
                _save(self._history_file(recording.conversation), history)
        (self._running / recording.id).unlink(missing_ok=True)

    def _save_recording(self, recording: Recording) -> None:
        _save(self._running / recording.id, recording)

    def _history(self, conversation: str) -> History:
        return _load(self._history_file(conversation), History) or History()

    def _history_file(self, conversation: str) -> Path:
        return self._histories / folder_name(conversation)

    def _load_snapshot(self) -> Snapshot:
        if self._snapshot and (self._folder / "snapshot").exists():
            return self._snapshot
        with suppress(FileNotFoundError, pickle.UnpicklingError, EOFError):
            return Snapshot(**pickle.loads((self._folder / "snapshot").read_bytes()))
        return Snapshot()


def describe(error: CheckpointError | OSError) -> str:
    """Return an error's cause as a sentence for the chat."""
    return scrub(f"{error.strerror or error}." if isinstance(error, OSError) else str(error))


def _worth_naming(changes: dict[str, Change]) -> set[str]:
    """Return the changed paths, except for folders that changed along with something in them."""
    parents = {path.rpartition("/")[0] for path in changes}
    return {
        path for path, change in changes.items() if path not in parents or not change.is_of_a_folder
    }


def _summarize(paths: list[str]) -> Paths:
    return Paths(tuple(map(scrub, sorted(paths)[:_PATHS_NAMED])), len(paths))


@cache
def _adapter(kind: type) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def _save(file: Path, value: object) -> None:
    # Unlike pydantic's encoder, `json` can write a file name that is not valid UTF-8.
    write_atomically(file, json.dumps(value, default=_fields).encode())


def _fields(value: Any) -> dict[str, Any]:
    return {name: getattr(value, name) for name in value.__dataclass_fields__}


def _load(file: Path, kind: type[T]) -> T | None:
    """Return a saved value, or None if its file is missing or damaged."""
    try:
        value: T = _adapter(kind).validate_python(json.loads(file.read_bytes()))  # type: ignore[arg-type]
    except FileNotFoundError:
        return None
    except ValueError:
        log.warning("The checkpoint file %s is damaged, so it is passed over.", file)
        return None
    return value
