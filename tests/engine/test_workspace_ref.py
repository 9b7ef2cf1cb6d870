"""A workspace's path says on which machine the folder is."""

from pathlib import Path

import pytest

from lastword.runtime.workspace.git.types import Checkout
from lastword.runtime.workspace.ref import WorkspaceRef, qualify_paths


@pytest.mark.parametrize(
    ("stored", "ref"),
    [
        ("/srv/site", WorkspaceRef(None, path=Path("/srv/site"))),
        ("/workers:/site", WorkspaceRef(None, path=Path("/workers:/site"))),
        ("workers:/site", WorkspaceRef("site")),
        ("workers:/site@laptop/srv/a@b", WorkspaceRef("site", "laptop", Path("/srv/a@b"))),
    ],
)
def test_a_stored_workspace_is_decoded_and_encoded_unchanged(stored, ref):
    assert WorkspaceRef.parse(Path(stored)) == ref
    assert str(ref.encode()) == stored


def test_a_path_in_a_workers_answer_never_names_a_file_of_the_bot():
    [checkout] = qualify_paths("laptop", "site", [Checkout(Path("/etc"), "main")])
    assert WorkspaceRef.parse(checkout.top) == WorkspaceRef("site", "laptop", Path("/etc"))
    assert checkout.branch == "main"
