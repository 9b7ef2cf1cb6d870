"""How an outside event's source name, key and metadata are checked and built."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lastword.registry import reserved_source_names
from lastword.runtime.events import event
from lastword.runtime.utils import secrets
from lastword.runtime.utils.errors import LastwordError
from tests.events.helpers import OWNER


@pytest.mark.parametrize(
    "name",
    [
        *("telegram", " TELEGRAM ", "tele_gram", "Te1egram", "term.inal", "Last Word"),
        *("backgr0und", "t\u0435legram", "tele\u200bgram", "telegram:1001", "schedule:daily"),
        *('ci" sender="Ada', "ci\nx", "", "x" * 65),
    ],
)
def test_malformed_and_reserved_source_names_are_refused(name):
    with pytest.raises(LastwordError, match=r"reserved|cannot name"):
        event.source_name(name, reserved_source_names())


def test_only_events_with_the_same_source_and_id_are_duplicates():
    def key(source="peers", **meta):
        return event.pushed(source, OWNER, "hello", meta).key

    assert key(message_id=1) == key(msgId="1")
    assert key(message_id=0) == key(message_id=0)
    assert key(message_id=1, chat_id="a") != key(message_id=1, chat_id="b")
    assert key(message_id=1) != key("others", message_id=1)
    assert key(message_id=1) != event.posted("peers", OWNER, "hello", "1").key
    assert key() != key()
    assert key(message_id="") != key(message_id="")


def test_meta_cannot_say_who_is_speaking():
    meta = {"source": "telegram", "Sender": "Ada", 'x="" source': 1, "sender_id": 7, "none": None}
    assert event.pushed("peers", OWNER, "hello", meta).meta == {
        "meta_source": "telegram",
        "meta_Sender": "Ada",
        "x____source": "1",
        "sender_id": "7",
    }


def test_meta_is_cut_visibly_and_never_through_a_secret():
    secrets.hide("a-secret-at-the-cut")
    meta = {"long": "x" * 490 + "a-secret-at-the-cut" + "y" * 99} | {f"k{n}": n for n in range(40)}
    safe = event.pushed("peers", OWNER, "hello", meta).meta
    assert safe["long"].endswith("x[secret]y…")
    assert safe["meta_fields_cut"] == "9"


@settings(derandomize=True, deadline=None, database=None, max_examples=50)
@given(
    st.dictionaries(
        st.text('aZ1_ \n"=>é\ud800'), st.just("text") | st.integers() | st.lists(st.booleans())
    )
)
def test_any_meta_makes_plain_attribute_names(meta):
    for name in event.pushed("peers", OWNER, "hello", meta).meta:
        assert re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII)
