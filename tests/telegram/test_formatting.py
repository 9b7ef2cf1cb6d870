"""Splitting outgoing messages into parts that Telegram accepts."""

import json
import re
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lastword.channels import REPEAT_MARK
from lastword.channels.markdown.rendering import render
from lastword.channels.markdown.spans import Formatted
from lastword.channels.telegram.formatting import TOPIC_MARK, split
from lastword.runtime.types.channel import Unsendable
from lastword.runtime.types.messages import Button, Edit, React, Send
from lastword.testing.fake_telegram.validation import checked_text


def covered(part, kind):
    wide = part["text"].encode("utf-16-le")
    return [
        wide[2 * e["offset"] : 2 * (e["offset"] + e["length"])].decode("utf-16-le")
        for e in part.get("entities", [])
        if e["type"] == kind
    ]


def assert_valid(part):
    """Check a part against the fake server's rules, with both marks, formatted and plain."""
    assert json.loads(json.dumps(part)) == part
    key = "text" if part["do"] == "text" else "caption"
    marks = f"\n\n{TOPIC_MARK}\n\n{REPEAT_MARK}"
    entities = part.get("entities", [])
    checked_text({key: part["text"]}, key)
    checked_text({key: part.get("plain", "") + marks}, key)
    params = {key: part["text"] + marks, "entities": entities, "caption_entities": entities}
    assert checked_text(params, key)[1] == entities
    spans = [(e["offset"], e["offset"] + e["length"], e["type"]) for e in entities]
    for index, (_, end, kind) in enumerate(spans):
        for inner_start, inner_end, inner in spans[index + 1 :]:
            if inner_start < end:
                assert inner_end <= end
                assert kind not in (inner, "code", "pre")
                assert inner not in ("code", "pre") or kind == "blockquote"


SHAPES = [
    *("W", "W ", "W\n", "W\n\n", "**W** ", "*W*", "__W__", "~~W~~", "`W`", "<W>", "&W;", "$W"),
    *("[W](https://a.io/W)", "[W](/W.py)", '[W](W "W")', "![W](https://a.io/W)", "\n[W]: W\n"),
    *("[![W](https://a.io/W)](https://b.io/W)", "**W `W` [W *W*](https://a.io/W)**"),
    *("\n```W\nW\n```\n", "\n``` W W\n", "\n    W", "\n# W", "\n> W", "\n- W", "\n  - W", "\n7. W"),
    *("\n\n| W | W |\n|-|-|\n| W | `W|W` | W |\n", "| [W](https://a.io/W) ", "\n<div>W</div>\n"),
    *(
        "*",
        "**",
        "_",
        "`",
        "[",
        "]",
        "(",
        ")",
        "|",
        "\\",
        "\n---\n",
        "\r",
        "\t",
        "\u200b",
        "\ud83d",
    ),
    *("😀", "👩‍👩‍👧 ", "漢字 ", "W " + "😀" * 700 + " ", "W" + " lorem" * 200 + " "),
    f"[W](https://a.io/W/{'q' * 1500}) ",
]


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from(SHAPES), min_size=1, max_size=25), st.sampled_from([1, 1, 4, 30]))
def test_no_word_is_lost_and_every_part_is_valid(shapes, times):
    numbers = iter(range(10**6))
    source = re.sub("W", lambda _: f"w{next(numbers)}z", "W " + "".join(shapes) * times)
    parts = split(Send(source))
    for part in parts:
        assert_valid(part)
    words = set(re.findall(r"w\d+z", source))
    for key in ("text", "plain"):
        shown = [part.get(key, part["text"]) + part.get("content", "") for part in parts]
        for entity in (entity for part in parts for entity in part.get("entities", [])):
            shown += [entity.get("language", ""), entity.get("url", "") if key == "text" else ""]
        assert words <= set(re.findall(r"w\d+z", " ".join(shown)))


# Each Markdown sample, with the symbols in it that are not markup.
SIGNED = {
    **{f"W\n{sign}\nW": sign for sign in ("=", "-", "+", "*", ">", "<", "#", "==", "--", "===")},
    **{f"W {sign} W": sign for sign in "=-+*></|^~&%_\\"},
    "\\[\nW\n=\nW\n- W\n\\]": "\\[=-\\]",
    "$$\nW \\\\\n> W\n$$": "$$\\\\>$$",
    "$W^* + (W)^*$": "$^*+()^*$",
    "\\(W *W* \\)": "\\(**\\)",
    "- W\n+ W": "-+",
    "- > 5 W": ">",
    ">= W": ">=",
    "W \\\nW": "\\",
    "W*W*W": "**",
    "**W：**请 -W": "：-",
    "```\nW\n\t-W *W*\n```": "-**",
    "| W | W |\n|-|-|\n| -1 | >W |": "->",
    "## W = W": "=",
    "> W < W": "<",
    "1. W - W": ".-",
}


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(st.sampled_from(list(SIGNED)), st.sampled_from(["\n", "\n\n"]))))
def test_no_symbol_is_lost(pieces):
    source = "Start\n\n" + "".join(shape + gap for shape, gap in pieces)
    shown = "".join(checked_text(part)[0] for part in split(Send(source)) if part["do"] == "text")
    assert not Counter("".join(SIGNED[shape] for shape, _ in pieces)) - Counter(shown)


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from([s for s in SHAPES if s != "\ud83d"]), max_size=60))
def test_cutting_drops_nothing_but_space(shapes):
    whole = render("".join(shapes))
    joined = "".join(piece.text for piece in whole.split(2500))
    assert re.sub(r"[\s\u200b]", "", joined) == re.sub(r"[\s\u200b]", "", whole.text)


def test_cuts_fall_between_paragraphs():
    paragraph = "A sentence of some words. " * 30 + "End."
    parts = split(Send("\n\n".join([paragraph] * 8)))
    assert [part["text"].split("\n\n") for part in parts] == [[paragraph] * 5, [paragraph] * 3]


def test_formatting_continues_after_a_cut():
    lines = [f"    line {n} 😀" for n in range(500)]
    parts = split(Send("```python\n" + "\n".join(lines) + "\n```"))
    assert len(parts) == 2
    assert [line for part in parts for line in covered(part, "pre")[0].split("\n")] == lines
    assert {part["entities"][0]["language"] for part in parts} == {"python"}


def test_code_that_fits_one_message_is_not_cut():
    code = "\n\n".join(["x = 1"] * 400)
    _, second = split(Send("word " * 300 + f"\n```\n{code}\n```"))
    assert covered(second, "pre") == [code]


@pytest.mark.parametrize("symbol", ["👩‍👩‍👧", "🇩🇪", "e\u0301", "👍🏽"])
@pytest.mark.parametrize("lead", ["", "a", "ab", "abc"])
def test_a_cut_with_no_space_keeps_symbols_whole(symbol, lead):
    pieces = list(Formatted(lead + symbol * 2000).split(3000))
    assert len(pieces) > 1
    assert not any(piece.text.removeprefix(lead).replace(symbol, "") for piece in pieces)


def test_links_past_the_entity_limits_keep_their_targets():
    urls = [f"https://a.io/{n}" for n in range(300)] + [f"https://a.io/{'x' * 900}"] * 9
    parts = split(Send(" ".join(f"[l]({url})" for url in urls)))
    for part in parts:
        assert_valid(part)
    assert [entity["url"] for part in parts for entity in part["entities"]] == urls


def test_a_long_answer_becomes_an_excerpt_and_a_file():
    source = "**Summary** first.\n\n" + "word " * 3196
    assert len(source) == 16_000
    assert {part["do"] for part in split(Send(source))} == {"text"}
    opening, file = split(Send(source + "!"))
    assert opening["text"].startswith("Summary first.")
    assert (file["name"], file["content"]) == ("answer.md", source + "!")


def test_a_table_that_would_flood_the_chat_is_a_file():
    source = f"|{'h' * 60}|\n|-|\n" + "|x|\n" * 3000
    assert [part["do"] for part in split(Send(source))] == ["text", "document"]


def test_the_reply_is_on_the_first_part_and_the_buttons_on_the_last():
    parts = split(Send("word " * 2000, reply_to="7", buttons=(Button("Ok", "ok"),), silent=True))
    assert [(part.get("reply_to"), "buttons" in part, part["silent"]) for part in parts] == [
        (7, False, True),
        (None, False, True),
        (None, True, True),
    ]


@pytest.mark.parametrize(
    ("outbound", "reason"),
    [
        (Send(" \n\u200b"), "nothing to send"),
        (Send("hi", reply_to="last"), "reply_to must be the number"),
        (Send("", files=("/no/such/file.txt",)), "file.txt cannot be read"),
        (Edit("1", ""), "needs the new text"),
        (Edit("1", "word " * 900), "must fit one message"),
        (Edit("0", "x"), "message_id must be the number"),
        (React("1", "✅"), "Use one of: 👍"),
    ],
)
def test_a_message_that_telegram_would_refuse_is_rejected_in_advance(outbound, reason):
    with pytest.raises(Unsendable, match=reason):
        split(outbound)


@pytest.mark.parametrize(("size", "reason"), [(0, "is empty"), (50_000_001, "50 MB")])
def test_a_file_of_an_impossible_size_is_refused_beforehand(tmp_path, size, reason):
    with (tmp_path / "a.bin").open("wb") as file:
        file.truncate(size)
    with pytest.raises(Unsendable, match=reason):
        split(Send("", files=(file.name,)))
