"""Checks which commits a message waits for. Each one waits for the disk, but outlives a kill."""

from lastword.runtime.agents.supervisor import AgentHandle
from lastword.runtime.store.writer import Call, Write, Writer
from lastword.runtime.types.agent import Reply
from lastword.testing import final, progress


async def test_a_message_is_committed_together_with_what_its_channel_records(chat, monkeypatch):
    batches, submit = [], Writer._submit_batch

    def record(writer):
        batches.append([*writer._changes])  # The writer may join a later batch to this list.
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


async def test_progress_is_stored_as_the_final_before_the_model_is_told_so(chat, monkeypatch):
    """After a kill in between, the bot would resume a turn that the model knows to be answered."""
    stored_at_release, send = [], AgentHandle.send

    def record(handle, order):
        if isinstance(order, Reply) and order.releases:
            stored_at_release.extend(chat.rows("SELECT intent FROM deliveries"))
        send(handle, order)

    chat.use_fake_agent()
    monkeypatch.setattr(AgentHandle, "send", record)
    chat.model.will(progress("Done."), final("Done."))
    turn = await chat.send("Hello")
    assert [row.intent for row in stored_at_release] == ["final"]
    assert (chat.texts, turn.outcome) == (["Done."], "answered")
