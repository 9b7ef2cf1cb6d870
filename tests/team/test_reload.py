"""/reload applies changed settings to a running bot."""

import pytest

from lastword.testing import Gate, Stage, final, prose, shell
from tests.team.helpers import answers, outsider


async def reload(chat, **sections):
    await chat.start()
    Stage.configure(chat, **sections)  # the file alone, under the running bot
    await chat.send("/reload")
    return chat.texts[-1]


def folder(parent, name):
    (parent / name).mkdir()
    return parent / name


async def test_reloading_people_and_access_interrupts_no_turn(chat, bot):
    bob, cy, nia, gate = chat.user("Bob"), chat.user("Cy"), outsider(chat), Gate()
    chat.model.will(gate, final("Done."))
    asked = bob.post("Work")
    await gate.reached()
    said = await reload(
        chat, telegram={"allow_users": [1001, 1002, 7001]}, access={"guests": ["telegram:7001"]}
    )
    assert said == "Reloaded: access.guests, telegram.allow_users."
    gate.open()
    assert (await chat.turn_of(asked)).outcome == "answered"
    await nia.send("/diff")
    assert "member" in nia.texts[0] and not await answers(chat, cy)
    assert await reload(chat) == "Nothing has changed."


async def test_the_config_overrules_an_owners_decision_only_where_it_has_changed(chat, bot):
    for person in (1002, 1003):
        await chat.send(f"/people telegram:{person} guest")
    await reload(chat, access={"owners": ["telegram:1001", "telegram:1003"]})
    await chat.send("/people")
    assert "telegram:1002: guest" in chat.texts[-1] and "telegram:1003: owner" in chat.texts[-1]


@pytest.mark.slow
async def test_a_new_project_and_new_prompts_reach_codex_with_the_history(chat):
    site, prompts = folder(chat.folder, "site"), folder(chat.folder, "words")
    bob = chat.user("Bob")
    chat.model.will(final("Noted."), final("Ahoy."), shell("touch made"), final("Made."))
    await bob.send("Remember 42")
    (prompts / "codex.md").write_text("Speak like a captain.")
    agent = {"prompts": prompts, "instructions": "Be brief."}
    said = await reload(chat, projects={"site": site}, agent=agent)
    assert "projects.site" in said and "restart" not in said
    await bob.send("Hello")
    assert all(text in chat.model.last.text for text in ("a captain", "Be brief.", "Remember 42"))
    await bob.send("/project site")
    await bob.send("Make a file")
    assert (site / "made").exists()
    (prompts / "codex.md").write_text("Speak like a cook.")
    assert await reload(chat) == "Reloaded: prompts."


async def test_a_running_turn_finishes_in_a_project_that_a_reload_removes(chat, bot):
    bob, gate = chat.user("Bob"), Gate()
    chat.configure(projects={"site": folder(chat.folder, "site")})
    await bob.send("/project site")
    chat.model.will(gate, prose("Needs a reminder."), final("Done."))
    asked = bob.post("Work")
    await gate.reached()
    await reload(chat, projects=None)
    gate.open()
    assert (await chat.turn_of(asked)).outcome == "answered"
    await bob.send("More")
    assert "/project" in bob.texts[-1]


async def test_a_reload_adds_and_removes_schedules(chat, bot):
    await reload(chat, schedules={"tea": {"cron": "0 * * * *", "prompt": "Tea"}})
    chat.model.will(final("Tea time."), when="Tea")
    chat.clock.advance(3600)
    await chat.receives("Tea time.")
    await reload(chat, schedules={"tea": None, "cake": {"cron": "0 * * * *", "prompt": "Cake"}})
    chat.model.will(final("Cake time."), when="Cake")
    chat.clock.advance(3600)
    await chat.receives("Cake time.")
    assert [len(turn.inputs) for turn in await chat.settle()] == [1, 1]


async def test_a_schedule_that_is_named_like_an_allowlist_is_reloaded(chat, bot):
    said = await reload(chat, schedules={"allow_time": {"cron": "0 * * * *", "prompt": "Rest"}})
    assert said == "Reloaded: schedules.allow_time."


async def test_settings_that_need_a_restart_are_named_until_the_restart(chat, bot):
    inner = folder(folder(chat.workspace, "a"), "b")  # a command could swap it for a link
    agent = {"network": True, "prompts": folder(chat.workspace, "words")}
    for _ in range(2):
        said = await reload(chat, agent=agent, projects={"inner": inner})
        assert said.endswith("needs a restart: agent.network, agent.prompts, projects.inner.")
    await chat.send("/project inner")
    assert "only one workspace" in chat.texts[-1]
    await chat.restart()
    assert await reload(chat) == "Nothing has changed."


BROKEN = {
    "Did you mean access.guests?": {"access": {"guest": []}},
    "CHANNEL:ID": {"access": {"guests": [1002]}},
    "schedules.tea.cron": {"schedules": {"tea": {"cron": "soon", "prompt": "Tea"}}},
    "telegram:1002 is not allowed": {
        "schedules": {"tea": {"cron": "0 9 * * *", "prompt": "Tea", "target": "telegram:1002"}}
    },
    "is not a folder": {"agent": {"prompts": "/no/such/folder"}},
    "No workspace": {"agent": {"workspace": None}},
    "no owner": {"access": {"owners": ["telegram:4242"]}},
}


@pytest.mark.parametrize("cause", BROKEN)
async def test_a_broken_file_changes_nothing(chat, bot, cause):
    bob = chat.user("Bob")
    said = await reload(chat, telegram={"allow_users": [1001, 7001]}, **BROKEN[cause])
    assert said.startswith("Nothing was changed.") and cause in said
    assert await answers(chat, bob) and not await answers(chat, outsider(chat))
