"""Tests how the agent's files, formatting, edits and reactions appear in the chat."""

import os

from lastword.testing import final, lost_response, message, picture, progress, refusal


def write(chat, files):
    for name, content in files.items():
        (chat.workspace / name).write_bytes(content)
    return [*files]


def shown(person):
    return [(m.file.kind, m.file.name, m.text) for m in person.messages if m.file]


async def test_files_arrive_as_photos_or_documents(chat):
    files = {
        "chart.png": picture(),
        "strip.png": picture(400, 2),
        "broken.jpg": b"not a picture",
        'résumé "v2" 語.txt': b"words",
    }
    names = write(chat, files)
    (chat.workspace / "latest.png").symlink_to("chart.png")
    chat.model.will(
        message(files=[str(chat.workspace / "latest.png")], final=False),
        final("The **chart**", files=names),
    )
    await chat.send("Show me")
    assert shown(chat) == [
        ("photo", "latest.png", ""),
        ("photo", "chart.png", "The chart"),
        *(("document", name.replace('"', "_"), "") for name in names[1:]),
    ]
    assert [m.file.data for m in chat.messages[1:]] == [*files.values()]
    assert chat.messages[1].entities == [{"type": "bold", "offset": 4, "length": 5}]


async def test_only_a_real_file_inside_the_workspace_can_be_sent(chat):
    (chat.folder / "outside.txt").write_text("private")
    (chat.workspace / "link.txt").symlink_to(chat.folder / "outside.txt")
    (chat.workspace / "up").symlink_to(chat.folder)
    (chat.workspace / "loop").symlink_to("loop")
    os.mkfifo(chat.workspace / "pipe")
    write(chat, {"fine.txt": b"fine", "empty": b"", ".env": chat.telegram.token.encode()})
    reasons = {
        "../outside.txt": "not inside the workspace",
        "link.txt": "not inside the workspace",
        "up/outside.txt": "not inside the workspace",
        str(chat.home.config): "not inside the workspace",
        "missing.txt": "No such file",
        "loop": "cannot be read",
        "a\0b": "cannot be read",
        "pipe": "not a regular file",
        ".": "not a regular file",
        "empty": "is empty",
        ".env": "holds a secret",
    }
    tries = (final("Here", files=["fine.txt", name]) for name in reasons)
    chat.model.will(*tries, final("I cannot."))
    await chat.send("Send it")
    for result, reason in zip(chat.model.last.results, reasons.values(), strict=True):
        assert reason in result
    assert chat.texts == ["I cannot."]


async def test_a_final_is_confirmed_only_when_every_file_is(chat):
    names = write(chat, {"a.txt": b"a", "b.txt": b"b", "c.txt": b"c"})
    chat.fail(None, refusal(), None, lost_response())
    chat.model.will(final("All three", files=names), final("The rest", files=names[1:]))
    turn = await chat.send("Send them")
    assert "the first 1 of 3 parts arrived" in chat.model.last.news
    assert [file[1:] for file in shown(chat)] == [
        ("a.txt", "All three"),
        ("b.txt", "The rest"),
        ("c.txt", ""),
        ("c.txt", "↻ may be a repeat"),
    ]
    assert [delivery.state for delivery in turn.deliveries] == ["failed", "confirmed"]


async def test_replies_reactions_and_edits_work_and_invalid_ones_are_explained(chat):
    asked = chat.post("Go")
    chat.model.will(
        message(action="react", message_id=asked.id, emoji="❤️"),
        progress("1 of 2"),
        lambda _: message("**2** of 2", action="edit", message_id=chat.messages[0].id),
        message(action="react", message_id=asked.id, emoji="✅"),
        message("Forged", action="edit", message_id=asked.id),
        message("Nowhere", action="edit", message_id=999),
        final("Done.", reply_to="the last one"),
        final("Done.", reply_to=asked.id),
    )
    await chat.turn_of(asked)
    assert (chat.texts, asked.text, asked.reaction) == (["2 of 2", "Done."], "Go", "❤")
    assert chat.messages[1].reply_to == asked.id
    *_, no_emoji, not_ours, not_there, no_number = chat.model.last.results
    assert "Use one of: 👍" in no_emoji and "reply_to must be the number" in no_number
    assert "can't be edited" in not_ours and "not found" in not_there


async def test_markdown_is_rendered_and_a_long_answer_is_attached_whole(chat):
    source = "Use `List<T>` in [app.py](/srv/app.py:12) if a<b || $X, see [docs](https://a.io/b)."
    chat.model.will(final(source), final(source))
    await chat.send("How?")
    assert chat.texts == ["Use List<T> in app.py (/srv/app.py:12) if a<b || $X, see docs."]
    assert [entity["type"] for entity in chat.messages[0].entities] == ["code", "code", "text_link"]
    chat.fail(refusal("Bad Request: ENTITY_BOUNDS_INVALID"))
    await chat.send("Again")
    assert (chat.texts[1], chat.messages[1].entities) == (source, [])

    long = "# Report\n\n" + "\n\n".join(f"Finding {n}: all is **well**." for n in range(700))
    chat.model.will(final(long, files=write(chat, {"data.csv": b"1,2"})))
    await chat.send("At length")
    opening, whole, data = chat.messages[2:]
    assert opening.text.startswith("Report\n\nFinding 0") and opening.text.endswith("is well.")
    assert (whole.file.name, whole.file.data.decode()) == ("answer.md", long)
    assert f"{len(long):,} characters" in whole.text and data.file.name == "data.csv"
