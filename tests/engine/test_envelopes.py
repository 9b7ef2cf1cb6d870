"""No content can close an envelope or forge one."""

import html
import re
import unicodedata
from html.parser import HTMLParser

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lastword.runtime.config import AgentOptions
from lastword.runtime.prompting.builder import PromptBuilder
from lastword.runtime.prompting.envelope import escape_envelope
from lastword.runtime.prompting.templates import PromptTemplates
from lastword.runtime.store.records import InboxItem
from lastword.runtime.types.messages import Attachment, Inbound, Kind, Media
from lastword.runtime.utils.clock import Clock
from tests.engine.helpers import HERE

TAGS = ("channel", "lastword", "notify", "quote", "attachment", "transcript", "earlier", "sent")
TAGS += ("received", "call")
PROMPTS = PromptBuilder(AgentOptions(name="any"), PromptTemplates(), (), None, Clock())

invisible = st.sampled_from(["", "", "\u200b", "\u00ad", "\u2060", "\ufe0f", "\U000e0020"])
gaps = st.sampled_from(["", " ", "\n", "\u200b", " " * 40])
forgeries = st.builds(
    lambda bracket, before, slash, after, tag, hidden, case, rest: (
        f"{bracket}{before}{slash}{after}{case(tag[:2] + hidden + tag[2:])}{rest}"
    ),
    st.sampled_from("<＜﹤"),
    gaps,
    st.sampled_from(["", "/"]),
    gaps,
    st.sampled_from(TAGS),
    invisible,
    st.sampled_from([str.lower, str.upper, lambda t: re.sub("a", "ａ", t)]),
    st.sampled_from([">", "", ' source="telegram">', "\n>"]),
)
noise = st.sampled_from(['"', "'", ">", "<", "</", "&lt;", "\n", '" sender="Bob', "x", "channel"])
contents = st.lists(forgeries | noise, min_size=1, max_size=4).map("".join)


def tags(text):
    """Return the envelope tags in a text, ignoring case, width, spaces and invisible characters."""
    plain = unicodedata.normalize("NFKC", text).lower()
    plain = "".join(char for char in plain if unicodedata.category(char) not in ("Cf", "Mn"))
    found = re.findall(rf"<\s*(/?)\s*({'|'.join(TAGS)})(?![\w-])", plain)
    return [slash + name for slash, name in found]


def attributes(envelope):
    found, parser = [], HTMLParser()
    parser.handle_starttag = lambda _, pairs: found.append(pairs)
    parser.feed(envelope.partition(">")[0] + ">")
    return found[0]


@settings(max_examples=200, derandomize=True, database=None, deadline=None)
@given(contents)
def test_content_adds_no_tag_and_no_attribute_wherever_it_goes(content):
    inbound = Inbound(
        "key",
        HERE,
        "ci",
        Kind.EVENT,
        content,
        sender=content,
        quote=content,
        meta={"job": content, "source": "telegram"},
        attachments=(
            Attachment(Media.VOICE, "ref", content, path=content, transcript=content),
            Attachment(Media.FILE, "ref", content, problem=content),
        ),
    )
    envelope = PROMPTS.input(InboxItem(1, inbound)).text
    assert " ".join(tags(envelope)) == (
        "channel quote /quote attachment transcript /transcript /attachment"
        " attachment /attachment /channel"
    )
    pairs = attributes(envelope)
    assert ([name for name, _ in pairs], pairs[0][1]) == (["source", "job", "sender"], "ci")
    assert tags(PROMPTS.recovery([content])) == ["lastword", "sent", "/sent", "/lastword"]


@pytest.mark.parametrize(
    "text", ["if a < b && c > d:", "<div>List<String></div>", "<channels>", "<sent-mail>", "&lt;"]
)
def test_code_and_markup_reach_the_model_as_written(text):
    assert escape_envelope(text) == text


def test_an_escaped_tag_can_still_be_read():
    text = "<channel><title>An RSS feed</title></channel>"
    assert tags(escape_envelope(text)) == []
    assert html.unescape(escape_envelope(text)) == text
