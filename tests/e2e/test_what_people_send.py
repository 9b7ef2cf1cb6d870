from lastword.testing import Gate, final, picture
from lastword.testing.fake_telegram.state import File


async def test_file_names_in_any_script_survive_and_a_rich_message_shows_its_photo(chat):
    names = ["किराया.pdf", "ใบเสร็จ.pdf", "نامه\u200cها.pdf", "cafe\u0301.pdf"]
    chat.telegram.methods.files["roof"] = File("photo", "roof.png", picture())
    size = {"file_id": "roof", "file_unique_id": "roof", "width": 8, "height": 8}
    chat.model.will(final("Got them."))
    ann = chat.telegram.person()
    for name in [*names, "../$(rm) \u202e" + "𠮷" * 99 + ".txt"]:
        ann.post(file=(name, b"data"))
    last = ann.post(rich_message={"blocks": [{"type": "photo", "photo": [size]}]})
    await chat.start()
    await chat.turn_of(last)
    saved = {path.name for path in chat.workspace.glob(".lastword/attachments/*/*/*")}
    assert saved == {*names, "𠮷" * 56 + ".txt", "photo.jpg"}
    assert all(name in chat.model.last.text for name in names)
    assert len(chat.model.last.images) == 1


async def test_a_stop_after_the_bot_s_name_stops_the_work_in_a_group(chat):
    ann, gate = chat.user(group=True), Gate()
    chat.model.will(gate, final("Too late."))
    question = ann.post("@lastword_bot count the files")
    await gate.reached()
    ann.post("@lastword_bot /stop")
    assert (await chat.turn_of(question)).outcome == "stopped"
