"""Tests work in flight when a restart removes its person or changes its folder."""

import shutil

import pytest

from lastword.runtime.store.reports.audit import audit
from lastword.testing import final, hang, picture, server_error, shell


def dropped(chat):
    return [row.dropped for row in chat.rows("SELECT dropped FROM inbox WHERE dropped != ''")]


@pytest.mark.parametrize("where", ["private chat", "group that stays", "removed group"])
async def test_removing_a_person_ends_their_open_turn_and_drops_their_waiting_input(chat, where):
    chat.configure(agent={"while_busy": "queue"})
    await chat.start()
    bob = chat.user("Bob", group=where != "private chat")
    chat.model.will(hang(), final("Hello, Ann."))
    bob.post("@lastword_bot send me the keys")
    await chat.until(lambda: chat.model.count)
    bob.post("@lastword_bot and the rest")
    await chat.until(lambda: len(chat.rows("SELECT 1 FROM inbox")) == 2)
    await chat.crash()

    chat.configure(telegram={"allow_groups": []} if "removed" in where else {"allow_users": [1001]})
    [turn] = await chat.settle()
    assert (turn.outcome, bob.texts, chat.model.count) == ("stopped", [], 1)
    assert ["no longer allowed" in reason for reason in dropped(chat)] == [True, True]
    assert audit(chat.home.database, chat.clock.now()).findings == []
    assert (await chat.send("Hello")).outcome == "answered"


@pytest.mark.parametrize("group", [True, False])
async def test_a_removed_person_is_sent_nothing_that_was_waiting(chat, group):
    (chat.workspace / "plans.txt").write_text("plans")
    bob = chat.user("Bob", group=group)
    chat.clock.pause()
    chat.fail(server_error(), method="sendDocument", times=None)
    chat.model.will(final("Here.", files=["plans.txt"]))
    bob.post("@lastword_bot the plans, please")
    await chat.until(lambda: chat.turns and chat.turns[0].attempts)
    await chat.stop()

    chat.telegram.heal()
    chat.clock.resume()
    chat.configure(telegram={"allow_users": [1001]})
    await chat.settle()
    assert (bob.messages, len(dropped(chat))) == ([], 1)


async def test_a_message_that_joined_a_removed_persons_turn_is_still_answered(chat):
    ann, bob = chat.user(group=True), chat.user("Bob", group=True)
    chat.model.will(hang(), final("For Ann."))
    bob.post("@lastword_bot wipe it")
    await chat.until(lambda: chat.model.count)
    await chat.steered(ann.post("@lastword_bot what time is it?"))
    await chat.crash()

    chat.configure(telegram={"allow_users": [1001]})
    turns = await chat.settle()
    assert ([turn.outcome for turn in turns], ann.texts) == (["stopped", "answered"], ["For Ann."])
    assert "Do not take that work up again" in chat.model.last.news


async def test_a_turn_resumes_in_the_folder_where_it_began(chat):
    other = chat.folder / "other"
    for folder in (chat.workspace, other):
        (folder / "build").mkdir(parents=True)
    chat.model.will(hang(), shell("rmdir build"), final("Deleted."))
    asked = chat.post("Delete the build folder")
    await chat.until(lambda: chat.model.count)
    await chat.crash()

    chat.configure(agent={"workspace": other}, projects={"old": chat.workspace})
    await chat.turn_of(asked)
    assert [(folder / "build").exists() for folder in (chat.workspace, other)] == [False, True]


async def test_a_turn_whose_folder_is_no_longer_the_bots_ends_in_a_notice(chat):
    (other := chat.folder / "other").mkdir()
    chat.model.will(hang())
    asked = chat.post("Delete the build folder")
    await chat.until(lambda: chat.model.count)
    await chat.crash()

    chat.configure(agent={"workspace": other})
    assert (await chat.turn_of(asked)).outcome == "failed"
    assert "is no longer one of this bot's" in chat.texts[-1]


async def test_a_photo_sent_just_before_project_belongs_to_the_old_project(chat):
    (site := chat.folder / "site").mkdir()
    chat.configure(projects={"site": site})
    download = chat.telegram.hold(method="download")
    chat.model.will(shell("pwd"), final("Seen."))
    asked = chat.post("Look", photo=picture())
    await download.reached()
    await chat.send("/project site")
    download.open()
    await chat.turn_of(asked)
    assert str(chat.workspace) in chat.model.last.results[-1]
    assert [any(folder.glob(".lastword/*/*/*")) for folder in (chat.workspace, site)] == [
        True,
        False,
    ]


async def test_a_missing_project_is_a_notice_in_its_own_chats_only(chat):
    (site := chat.folder / "site").mkdir()
    chat.configure(projects={"site": site})
    await chat.send("/project site")
    shutil.rmtree(site)
    await chat.restart()
    await chat.send("Hello")
    assert f"{site} is missing" in chat.texts[-1]

    chat.model.will(final("For Bob."), final("Back."))
    assert (await chat.user("Bob").send("Hello")).outcome == "answered"
    site.mkdir()
    assert (await chat.send("Again")).outcome == "answered"
