"""What the model is told. `UPDATE_SNAPSHOTS=1 pytest tests/engine` takes new snapshots."""

import json
import os
import re
from pathlib import Path

import pytest

from lastword.runtime.config import DeliveryMode
from lastword.runtime.prompting.templates import PromptTemplates
from lastword.runtime.utils.errors import LastwordError
from lastword.testing import final, prose
from tests.engine.helpers import PROMPT_BUDGET_BYTES, lastwords_part_of

SNAPSHOTS = Path(__file__).with_name("snapshots")


def check_snapshot(name, text):
    if os.environ.get("UPDATE_SNAPSHOTS"):
        (SNAPSHOTS / name).write_text(text, "utf-8")
    assert text == (SNAPSHOTS / name).read_text("utf-8")


def start_of(request):
    """Return the part of a model request that comes before its first message."""
    return request.raw[: request.raw.index(b"Question 0")]


@pytest.mark.parametrize("mode", [mode.value for mode in DeliveryMode])
async def test_lastwords_part_of_a_real_request_matches_the_snapshot(chat, mode):
    chat.configure(agent={"delivery": mode})
    answer = prose if mode == "automatic" else final
    chat.model.respond = lambda request: answer(f"Answer {chat.model.count}")
    await chat.send("Question 0")
    await chat.send("Question 1")
    await chat.restart()
    await chat.send("Question 2")
    first, *later = chat.model.requests

    ours = lastwords_part_of(first)
    prompt, tool, _ = json.loads(ours)
    check_snapshot(f"{mode}.md", f"{prompt}\n")
    check_snapshot(f"{mode}.json", json.dumps(tool, indent=2, ensure_ascii=False) + "\n")

    assert len(ours.encode()) < PROMPT_BUDGET_BYTES
    assert ("final" in ours.lower()) == (mode == "message_tool_only")

    assert len(later) == 2
    for request in later:
        assert start_of(request) == start_of(first)
        assert request.body["tools"] == first.body["tools"]
        assert request.body["prompt_cache_key"] == first.body["prompt_cache_key"]
    assert later[1].items[: len(later[0].items)] == later[0].items


def test_automatic_modes_notes_and_results_never_mention_final():
    templates = PromptTemplates()
    mentions = [
        f"{name}.{key}"
        for name in ("notes", "results", "sources")
        for key in re.findall(r"^## (\w+)", templates(name), re.MULTILINE)
        if "final" in templates(f"{name}.{key}").lower()
    ]
    assert mentions == ["notes.reminder_message_tool_only"]


def test_a_misspelt_section_is_refused_but_a_prompts_own_headings_are_not(tmp_path):
    (tmp_path / "chat.md").write_text("## Style\nBe brief.")
    assert PromptTemplates(tmp_path)("chat") == "## Style\nBe brief."
    (tmp_path / "notes.md").write_text("## stoped\nYou were stopped.")
    with pytest.raises(LastwordError, match="'## stoped' replaces no section"):
        PromptTemplates(tmp_path)


async def test_the_rule_of_delivery_comes_first_and_names_what_it_overrides(chat, each_agent):
    chat.model.will(final("Hello."))
    await chat.send("Hello")
    sent = json.dumps(chat.model.last.body)
    order = [
        "This overrides",
        "`commentary` or `final`",
        "Mermaid",
        "To commit, branch",
    ]
    assert sorted(order, key=sent.index) == order
    assert "needs no reply. This is the only way to speak" in sent


async def test_overridden_prompts_are_sent_as_they_were_written(chat):
    chat.prompts(message_tool_only="My rule.", chat="My chat.", tool="## tool\nMy tool.")
    chat.model.will(final("Hello."))
    await chat.send("Hello")
    sent = json.dumps(chat.model.last.body)
    assert r"My rule.\n\nMy chat." in sent and '"description": "My tool."' in sent
    assert "only way to" not in sent
