from lastword.testing import final, picture
from lastword.testing.telegram_rooms import File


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
    saved = {path.name for path in chat.workspace.glob(".lastword/attachments/*/*")}
    assert saved == {*names, "𠮷" * 56 + ".txt", "photo.jpg"}
    assert all(name in chat.model.last.text for name in names)
    assert len(chat.model.last.images) == 1
