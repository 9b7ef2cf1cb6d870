"""Checks how many commits a message waits for, since each one waits for the disk."""

from lastword.runtime.store.writer import Call, Write, Writer
from lastword.testing import final


async def test_a_message_is_committed_together_with_what_its_channel_records(chat, monkeypatch):
    batches, submit = [], Writer._submit_batch

    def record(writer):
        batches.append(writer._changes)
        submit(writer)

    def has_checksum(batch):
        return any(isinstance(it, Write) and ":seen:" in it.values.get("key", "") for it in batch)

    chat.use_fake_agent()
    monkeypatch.setattr(Writer, "_submit_batch", record)
    chat.model.will(final("Hello."))
    await chat.send("Hello")
    [batch] = filter(has_checksum, batches)
    [accepted] = [change.future.result() for change in batch if isinstance(change, Call)]
    assert [item.inbound.text for item in accepted[1]] == ["Hello"]
