"""Attachments are saved in their conversation's folder, and edits to them are kept."""

import io
from pathlib import Path

import pytest

from lastword.runtime.workspace import attachment_files
from lastword.runtime.workspace.safe_paths import attachments_of


def receive(workspace, content, conversation="telegram:1"):
    source = io.BytesIO(content)
    relative = attachment_files.path_for(conversation, "7", "a.txt", source)
    return attachment_files.save(workspace, relative, source)


def test_each_conversation_has_its_own_folder(tmp_path):
    for conversation in ("telegram:1", "telegram:2"):
        path = receive(tmp_path, b"hello", conversation)
        assert path.parent.parent == tmp_path.joinpath(*attachments_of(conversation))
        assert path.read_bytes() == b"hello" and attachment_files.is_unedited(path)


def test_saving_again_keeps_the_edits(tmp_path):
    """A worker fetches again when a turn is recovered, and ids are used again after a restore."""
    path = receive(tmp_path, b"hello")
    path.write_text("edited")

    assert receive(tmp_path, b"hello") == path
    assert receive(tmp_path, b"another file").read_bytes() == b"another file"
    assert path.read_text() == "edited" and not attachment_files.is_unedited(path)


def test_a_link_at_an_attachments_path_is_replaced_and_not_followed(tmp_path):
    path, other = receive(tmp_path, b"hello"), tmp_path / "other"
    other.write_text("keep")
    path.unlink()
    path.symlink_to(other)

    assert receive(tmp_path, b"hello").read_bytes() == b"hello"
    assert other.read_text() == "keep"


@pytest.mark.parametrize(
    "name",
    ["a.txt", ".lastword/attachments/../../a", "/.lastword/attachments/1/a", "src/a/b/c/d"],
)
def test_nothing_is_saved_outside_the_attachments(tmp_path, name):
    with pytest.raises(ValueError, match="not the path of an attachment"):
        attachment_files.save(tmp_path, Path(name), io.BytesIO(b"x"))
