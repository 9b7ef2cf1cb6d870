import pytest

from lastword.runtime.utils.citations import strip_citations


def marker(kind, *fields):
    return "\ue200" + "\ue202".join([kind, *fields]) + "\ue201"


CITE = marker("cite", "turn0search3")


@pytest.mark.parametrize(
    ("written", "shown"),
    [
        (f"It rains.{CITE}", "It rains."),
        (f"It rains. {CITE}\nTake a coat {CITE}{CITE}.", "It rains.\nTake a coat."),
        (f"One {CITE} two {CITE}three", "One two three"),
        (f"**It rains {marker('cite', 'turn0news1', 'turn1view0')}**", "**It rains**"),
        (f"See{marker('filecite', 'turn0file0', 'L1-L4')}{marker('memcite')}", "See"),
        (marker("image_group", '{\n"query": ["cats"]\n}'), ""),
        ("Go to " + marker("entity", '["city", "K\\u00f6ln", 0]') + ".", "Go to Köln."),
        ("Read " + marker("url", "the docs", "turn0search0"), "Read the docs"),
        (marker("url", "Docs", "https://example.org"), "Docs (https://example.org)"),
        ("It rains\ue200cite\ue202turn0search3 and it is cold.", "It rains and it is cold."),
        (f"\ue203It rains.\ue204{CITE}\ue206", "It rains."),
        ("It rains【4:0†source】 here【F:app.py†L1-L4】.", "It rains here."),
    ],
)
def test_markers_are_removed_and_the_sentence_stays_intact(written, shown):
    assert strip_citations(written) == shown


@pytest.mark.parametrize(
    "text", ["", "  plain  \n", "【注意】 Smith† died", 'icons = ["\ue200", "\ue201", "\ue204"]']
)
def test_other_text_is_untouched(text):
    assert strip_citations(text) == text
