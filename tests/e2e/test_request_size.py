"""Tests that the parts of Codex's prompt for which a chat has no use are left out."""

import pytest

from lastword.testing import final

pytestmark = pytest.mark.slow

UNUSED = ("<collaboration_mode>", "<current_date>", "clock__curr_time", '"name":"sleep"')
MODEL_LIST = "Available model overrides"


@pytest.fixture
def chat(chat):
    chat.configure(codex=None)
    chat.configure_codex(model=None)
    chat.model.respond = lambda request: final("Here.")
    return chat


async def test_a_listed_model_is_sent_none_of_them_even_after_a_restart(chat):
    await chat.send("One")
    await chat.restart()
    await chat.send("Two")
    first, second = chat.model.requests
    assert [text for text in (*UNUSED, MODEL_LIST) if text in second.raw.decode()] == []
    assert {"chat.message", "collaboration.spawn_agent"} <= first.tools.keys()
    assert second.items[: len(first.items)] == first.items


async def test_plain_tools_keep_the_whole_prompt(chat):
    chat.configure(codex={"tools": "plain"})
    await chat.send("One")
    assert [text for text in UNUSED if text not in chat.model.last.raw.decode()] == []


async def test_the_users_own_settings_for_these_features_hold(chat):
    sub_agents = {"expose_spawn_agent_model_overrides": True}
    code_mode = {"excluded_tool_namespaces": ["functions"]}
    chat.configure_codex(features={"multi_agent_v2": sub_agents, "code_mode": code_mode})
    await chat.send("One")
    sent = chat.model.last.raw.decode()
    assert MODEL_LIST in sent and "### `exec_command`" not in sent
