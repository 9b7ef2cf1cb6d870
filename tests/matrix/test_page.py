"""The inspection page shows a Matrix room as its people saw it."""

from lastword.inspect.chat import chats
from lastword.runtime.store.reports.history import History
from lastword.testing import Gate, final, together

SEND = "PUT .*/send/"


async def bubbles(chat, turn):
    await chat.settle()
    await chat.flush()
    history = History(chat.home.database)
    return chats(history.turn_detail(turn), history)["Chat"]


async def test_formatting_and_a_long_answer(world, direct):
    chat, long = world.chat, "Many words. " * 5000 + "THE END"
    chat.model.will(final("Read."), final(long))
    html = {"format": "org.matrix.custom.html", "formatted_body": "<b>Urgent</b> <img src=x>"}
    await direct.send(msgtype="m.text", body="**Urgent** <img src=x>", **html)
    await direct.shows("Read.")
    await direct.ask("**Plain**", "That was the opening.")

    formatted, _ = await bubbles(chat, 1)
    assert formatted.body == "<p><b>Urgent</b> &lt;img src=x&gt;</p>"
    plain, answer = await bubbles(chat, 2)
    assert plain.body == "<p>**Plain**</p>"
    assert "That was the opening." in answer.body and "THE END" not in answer.body
    assert [(file.name, file.content) for file in answer.files] == [("answer.md", long)]


async def test_an_answer_whose_second_part_is_refused(world, direct):
    chat, proxy = world.chat, world.proxy
    halves = ["First half. " + "One. " * 2500, "Second half. " + "Two. " * 2500]
    chat.model.will(final("\n\n".join(halves)), together(gate := Gate(), final("In short.")))

    def refuse_the_second_send(line):
        if len(proxy.called(SEND)) == 1 and "/send/" in line:
            proxy.answers[SEND] = 413, {"errcode": "M_TOO_LARGE", "error": "Too large"}

    proxy.rule = refuse_the_second_send
    await direct.say("Report")
    await gate.reached()
    del proxy.answers[SEND]
    proxy.rule = lambda line: None
    gate.open()
    await direct.shows("In short.")

    _, first, second, _ = await bubbles(chat, 1)
    assert first.body.startswith("<p>First half.") and first.remark == "Arrived"
    assert "Two. Two." in second.body and second.remark.startswith("Not delivered")
