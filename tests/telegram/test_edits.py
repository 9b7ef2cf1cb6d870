"""Checks that the checksums of a chat's messages take bounded memory."""

from lastword.channels.telegram.edits import EditDeduplicator
from lastword.runtime.utils.memos import Memos


def test_a_long_chat_keeps_only_its_latest_checksums_and_ignores_older_edits():
    memos = Memos()
    edits = EditDeduplicator(memos, is_visitor=lambda chat: False)
    assert edits.is_new(8, 1, "Elsewhere", update=0, edit=False)
    ids = range(1, 7500, 25)
    for message_id in ids:
        assert edits.is_new(7, message_id, "Hello", update=message_id, edit=False)
    assert len(memos.under("telegram:seen:7:")) == 100

    def edited_to(text):
        return [each for each in ids if edits.is_new(7, each, text, update=9000, edit=True)]

    assert edited_to("Hello") == []  # as Telegram reports a reaction
    assert edited_to("Changed") == [*ids[-200:]]
    assert edits.is_new(8, 1, "Changed", update=9001, edit=True)
