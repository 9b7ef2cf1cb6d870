"""Tests files that pass through a Bot API server running with `--local` on this machine."""

import os

import pytest

from lastword.testing import final


def saved(chat):
    return [*chat.workspace.glob(".lastword/attachments/*/*/*")]


@pytest.mark.slow
async def test_a_file_over_the_cloud_apis_limits_can_be_received_and_sent(chat):
    chat.telegram.methods.local_folder = chat.folder / "server"
    data = os.urandom(1000) * 53_000
    chat.model.respond = lambda _: final("Here.", files=[str(path) for path in saved(chat)])
    await chat.send("Send it back", file=("video.bin", data))
    assert [message.file.data == data for message in chat.messages] == [True]


async def test_a_hidden_file_is_never_read(chat):
    chat.model.respond = lambda _: final("Seen.")
    await chat.start()
    (link := chat.folder / "link").symlink_to(chat.home.database)
    os.mkfifo(pipe := chat.folder / "pipe")
    reasons = {chat.home.database: "hidden", link: "hidden", pipe: "empty", pipe / "a": "cannot be"}
    for path, reason in reasons.items():
        chat.telegram.methods.table["getFile"] = lambda _, path=path: {"file_path": str(path)}
        await chat.send("Look", file=("a.txt", b"a"))
        assert reason in chat.model.last.news and not saved(chat)
