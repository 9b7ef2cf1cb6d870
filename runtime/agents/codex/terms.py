"""The terms that a thread is loaded on: where it works, and what its commands may do there."""

from dataclasses import dataclass
from pathlib import Path

from runtime.agents.codex import projects
from runtime.agents.codex.rpc import Json
from runtime.agents.codex.sandbox import Sandbox
from runtime.protocols.agent import Setup
from runtime.workspace.access import Access


@dataclass(frozen=True)
class Terms:
    workspace: Path
    opens_in: str  # it moves to the workspace before its first turn
    config: Json
    access: Access
    granted: set[str]  # the keys of the conversation's grants. It grows during a turn


def work_out(sandbox: Sandbox, config: Json, setup: Setup, before: Terms | None) -> Terms:
    """`config` is Codex's own. It reads the disk, and raises `LastwordError`."""
    workspace, known = setup.workspace, before.access if before else None
    access, allowed = sandbox.for_thread(config, workspace, setup.grants, known)
    opens_in, trusted = projects.thread_params(sandbox, config, workspace)
    return Terms(workspace, opens_in, allowed | trusted, access, {g.key for g in setup.grants})
