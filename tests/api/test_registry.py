"""The registry of built-in channels and agents, and what their descriptors do by default."""

import pytest

from lastword import Settings, registry
from lastword.bootstrap.agents import agent_context
from lastword.bootstrap.sandbox import Sandbox
from lastword.channels import Address
from lastword.channels.allowlist import AllowlistChannel
from lastword.channels.descriptor import ChannelDescriptor
from lastword.runtime.access.roles import AccessControl
from lastword.runtime.config import AccessOptions, Section
from lastword.runtime.store.access import stored_access
from lastword.runtime.utils.clock import Clock
from lastword.runtime.utils.home import Home


def test_each_descriptor_is_named_like_its_folder():
    descriptors = registry.channel_descriptors() | registry.agent_descriptors()
    names = [descriptor.name for descriptor in descriptors.values()]
    assert names == [*registry.CHANNELS, *registry.AGENTS]


@pytest.mark.parametrize("trusted", [False, True])
def test_an_agent_cannot_write_the_project_config_that_another_agent_trusts(tmp_path, trusted):
    workspace, home = tmp_path.resolve() / "app", Home(tmp_path / "home")
    settings = Settings(agent={"workspace": workspace}, codex={"trust_projects": trusted})
    sandbox = Sandbox(settings, home, {"HOME": str(tmp_path / "user")})
    policy = agent_context("claude", settings, home, sandbox).current_policy()
    assert policy.can_change(workspace / "main.py")
    assert policy.can_change(workspace / ".codex/config.toml") is not trusted


class RoomsDescriptor(ChannelDescriptor):
    name = "rooms"

    def build(self, options, home):
        return self.allowlist(options)

    def allowlist(self, options):
        return AllowlistChannel(self.name, "rooms:CHAT", ["ann"], ["lobby"])


@pytest.mark.parametrize(
    ("target", "allowed"),
    [("rooms:ann", True), ("rooms:lobby/7", True), ("rooms:eve", False), ("rooms:eve/7", False)],
)
def test_by_default_an_event_may_target_only_a_listed_person_or_group(tmp_path, target, allowed):
    descriptor, options, home = RoomsDescriptor(), Section(), Home(tmp_path)
    channels = [descriptor.allowlist(options)]
    access = AccessControl(channels, AccessOptions(), stored_access(home.database), Clock())
    address = Address.parse(target)
    assert descriptor.resolve_target(options, home, access, address) == (
        address if allowed else None
    )
