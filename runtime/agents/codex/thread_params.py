"""Computes the parameters with which Codex loads a thread: its folder, sandbox and network."""

import os
from dataclasses import dataclass
from pathlib import Path

from ...types.agent import Setup
from ...workspace.effective_policy import EffectivePolicy
from ...workspace.isolation import wrapper
from ...workspace.isolation.hosts import HostAccess
from ...workspace.isolation.scripts import LaunchScripts
from ...workspace.policy import Policy
from ...workspace.read_rules import ReadRules
from . import launch, project_config, schema
from .sandbox import CodexSandbox
from .schema import Json

SYSTEM_CONFIG = Path("/etc/codex")


@dataclass(frozen=True)
class ThreadParams:
    """Everything about a thread's sandbox that is fixed when Codex loads the thread."""

    workspace: Path
    opens_in: str  # The thread opens here, and moves to the workspace before its first turn.
    config: Json
    access: EffectivePolicy
    granted: set[str]  # The keys of the conversation's grants. The set grows during a turn.
    read_only: bool
    policy: Policy
    hosts: HostAccess
    scripts: LaunchScripts
    planning: bool = False

    def loads_like(self, other: "ThreadParams") -> bool:
        """Return whether Codex would be told the same for both, so that no reload is needed."""
        return self.config == other.config and self.scripts == other.scripts

    def is_enforced_by(self, sandbox: schema.SandboxPolicy) -> bool:
        """Return whether the sandbox that Codex reports is no wider than these parameters."""
        roots = {*map(Path, sandbox.get("writableRoots") or ())}
        return sandbox["type"] != "dangerFullAccess" and roots <= {*self.access.writable}


def with_scripts(request: Json, folder: Path) -> Json:
    """Return a request to load a thread whose commands start through this folder's scripts.

    Codex looks for bwrap on the commands' PATH. Our wrapper then gives each command its own PATH.
    """
    config, key = request["config"], "shell_environment_policy.set"
    if wrapper.COMMAND_PATH not in (values := config.get(key, {})):
        return request
    path = os.pathsep.join([str(folder), values["PATH"]])
    return request | {"config": config | {key: values | {"PATH": path}}}


def for_assistant(sandbox: CodexSandbox, config: Json, setup: Setup) -> ThreadParams:
    """Return the parameters of the assistant profile, given the overrides in `config`."""
    policy, network, folder = sandbox.policy, sandbox.network, launch.NEUTRAL_FOLDER
    return ThreadParams(
        workspace=Path(folder),
        opens_in=folder,
        config=config,
        access=EffectivePolicy(ReadRules((), ()), (), (), (), ()),
        granted=set(),
        read_only=True,
        policy=policy,
        hosts=network.hosts(policy, setup),
        scripts=network.scripts(policy, setup),
    )


def build(
    sandbox: CodexSandbox, config: Json, setup: Setup, previous: ThreadParams | None
) -> ThreadParams:
    """Return the parameters for a setup, given Codex's own `config`.

    This reads the disk, and raises `LastwordError`.
    """
    workspace, known = setup.workspace, previous.access if previous else None
    sandbox = sandbox.for_setup(setup)
    access, allowed = sandbox.for_thread(config, setup, known)
    opens_in, trusted = project_config.thread_params(sandbox, config, workspace, access.reading)
    if setup.is_narrowed or not sandbox.options.mcp_servers:
        servers = {name: {"enabled": False} for name in config.get("mcp_servers") or {}}
        allowed |= {"mcp_servers": servers}
    if setup.is_narrowed:
        # A sub-agent that an earlier turn started has that turn's sandbox, so a guest gets none.
        allowed |= launch.NO_CONNECTORS | (launch.NO_SUB_AGENTS if setup.read_only else {})
        # A saved rule would give a command the access that it names, and nobody would be asked.
        if any(any(folder.glob("rules/*.rules")) for folder in (sandbox.codex_home, SYSTEM_CONFIG)):
            allowed["features.exec_permission_approvals"] = False
    granted = {grant.key for grant in setup.grants}
    policy, network = sandbox.policy, sandbox.network
    return ThreadParams(
        workspace,
        opens_in,
        allowed | trusted,
        access,
        granted,
        setup.read_only,
        policy,
        network.hosts(policy, setup),
        network.scripts(policy, setup),
        setup.planning,
    )
