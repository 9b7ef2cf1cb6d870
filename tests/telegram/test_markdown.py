"""Rendering the model's Markdown as text with spans, without losing content."""

import re

import pytest

from lastword.channels.markdown.rendering import render
from lastword.runtime.utils.text import code_block, escape_markdown


def styled(source):
    result = render(source)
    return [(span.kind, result.text[span.start : span.end]) for span in result.spans]


@pytest.mark.parametrize(
    "text",
    [
        "List<String> and replace <your-token> here",
        "if a<b and c>d",
        "<details>\n<summary>Why</summary>\nBecause\n</details>",
        "<answer>42</answer> <!-- note --> <std::vector> <me@example.com>",
        "[1]: https://example.com/a",
        "PATH=$PATH:$HOME/bin costs $5 and $10",
        "a || b || c",
        "&amp; &lt; &#65;",
        "__init__.py and if __name__ == '__main__'",
        "2*3*4 and 2**3**4 and (a+b)*c*d",
        "src/*.py and tests/*.py",
        "SELECT COUNT(*) FROM a; SELECT COUNT(*) FROM b",
        "f(_) and a[*] or g(_) and b[*]",
        "src/**/a.py or lib/**/b.py",
        "snake_case_name, f(*args, **kwargs)",
        r"me\.config C:\Users\me\_cache \\server\share \(\alpha\)",
        "handlers[name](event) and [x]()",
        "3. three\n7. seven\n9. nine",
        "1. gold\n1. gold too\n3. bronze",
        "+ added",
        "#",
        "profit\n=\nsales\n-\ncosts\n*\nrate\n>\nzero\n#\nend",
        "a\n\n-\n\nb\n\n*\n\nc",
        "<<<<<<< HEAD\nours\n=======\ntheirs\n>>>>>>> main",
        ">>> 1 + 1\n>= 5 is fine\n> 5 GB is not",
        "# of users: 5",
        "- old line\n+ new line",
        "curl -s \\\n    --fail | find . -exec rm {} \\;",
        r"Let $a^* + b^* = \{c\}_i + \{d\}_{j}$ and \( x *y* \) and \[ p \, *q* \]",
        "长*宽*高 и ширина*высота*глубина, α**2 + β**2",
        "f(**a)+g(**b) 和 f（**a）+g（**b）",
        "def f():\n    return 1",
    ],
)
def test_what_is_not_formatting_stays_as_written(text):
    assert render(text).text == text
    assert styled(text) == []


def test_formatting_becomes_entities():
    source = "# Plan\n\n**Bold _both_** ~~old~~ `x<y` __two words__\n\n> quoted\n> > twice"
    assert render(source).text == "Plan\n\nBold both old x<y two words\n\nquoted\n\ntwice"
    assert styled(source) == [
        ("bold", "Plan"),
        ("bold", "Bold both"),
        ("italic", "both"),
        ("strikethrough", "old"),
        ("code", "x<y"),
        ("bold", "two words"),
        ("blockquote", "quoted\n\ntwice"),
    ]


def test_code_is_not_nested_in_emphasis_or_links():
    assert styled("**run `ls` now** [`a.py`](https://a.io)") == [
        ("bold", "run "),
        ("code", "ls"),
        ("bold", " now"),
        ("text_link", "a.py"),
    ]


def test_lists_keep_their_shape():
    source = "Steps:\n1. one\n   - a\n     more\n   - b\n2. two\n   ```\n   ls\n   ```\n\nDone"
    assert render(source).text == (
        "Steps:\n\n1. one\n   • a\n      more\n   • b\n2. two\nls\n\nDone"
    )


@pytest.mark.parametrize(
    ("source", "numbers"),
    [
        ("1. Pack\n- tent\n1. Drive", [1, 2]),
        ("1. Pack\n  - tent\n\n1. Drive\n   - north\n1. Sleep", [1, 2, 3]),
        ("1) Install\n```\nmake\n```\n1) Run", [1, 2]),
        ("1. Step\n" * 12, list(range(1, 13))),
        ("1. Pack\n   1. tent\n   1. pegs\n1. Drive\n   1. north", [1, 1, 2, 2, 1]),
        ("- Ann\n  1. Pack\n- 1. Drive", [1, 1]),
        ("1. Pack\n1. Drive\n\nOr else:\n1. Stay\n# Later\n1. Sleep", [1, 2, 1, 1]),
        ("1. Pack\n2. Drive\n- or\n1. Stay\n2. Sleep", [1, 2, 1, 2]),
    ],
)
def test_a_list_numbered_1_throughout_is_renumbered(source, numbers):
    assert [int(number) for number in re.findall(r"\d+", render(source).text)] == numbers


@pytest.mark.parametrize(
    "code",
    [
        "rm -rf **/*.pyc && echo `date` \\(\\alpha\\) &amp; [a](b) <b>",
        "  indented\n\n    and more  \nend",
        "```\nnested\n````\n~~~",
    ],
)
def test_a_fenced_block_shows_its_content_exactly(code):
    assert styled(f"Run:\n{code_block(code)}\nOk?") == [("pre", code)]


def test_code_cannot_hide_characters():
    assert styled(code_block("rm x\r#\x1b[2K \u202eevil")) == [("pre", "rm x␍#␛[2K ⟨U+202E⟩evil")]


def test_a_fence_keeps_its_language_and_shows_any_other_info_text():
    assert render("```python\nx\n```").spans[0].language == "python"
    assert render("```ls -la\nx").text == "ls -la\nx"


@pytest.mark.parametrize(
    "text", [r"C:\Users\a_b\*.py", "**a** [b](c) `d` <e> a\\.b", "\\x" * 300 + "*"]
)
def test_escaped_text_comes_out_as_it_went_in(text):
    assert render(escape_markdown(text)).text == text


@pytest.mark.parametrize(
    "target",
    ["/srv/app.py:12", "src/a.py", "file:///a/b", "http://localhost:80", "https://a.io:99999"],
)
def test_a_link_that_telegram_refuses_is_shown_as_code(target):
    assert render(f"[app]({target})").text == f"app ({target})"
    assert styled(f"[app]({target})") == [("code", target)]


def test_a_web_link_keeps_its_target_and_title():
    result = render('[Tree](https://a.io/wiki/Tree_(graph) "Wiki") ![](https://a.io/b.png)')
    assert result.text == "Tree (Wiki) https://a.io/b.png"
    assert [s.url for s in result.spans] == ["https://a.io/wiki/Tree_(graph)", "https://a.io/b.png"]


def test_a_narrow_table_is_a_grid_with_every_cell():
    source = "| Op | 名前 |\n|---|---|\n| `a|b` | **or** | extra |\n| c\\|d | x |"
    assert styled(source) == [("pre", "Op   名前\n───  ────  ─────\na|b  or    extra\nc|d  x")]


def test_a_table_with_links_is_labelled_rows():
    source = "| Name | Docs |\n|---|---|\n| a | [here](https://a.io) |\n| b | none | extra |"
    result = render(source)
    assert result.text == "Name: a\nDocs: here\n\nName: b\nDocs: none\nextra"
    assert [span.url for span in result.spans if span.url] == ["https://a.io"]


def test_nesting_too_deep_for_the_parser_is_sent_as_written():
    source = "first\n\n" + "> " * 40 + "deep"
    assert render(source).text == source


@pytest.mark.parametrize(
    "formula",
    [
        "\\[\nprofit\n=\nsales\n-\ncosts\n\\]",
        "$$\na\n- b \\\\\n\n> c_{*} *d*\n$$",
        "\\begin{align*}\nx &= 1 \\\\\n* y\n\\end{align*}",
    ],
)
def test_a_formula_is_shown_as_written(formula):
    assert styled(f"So:\n{formula}\n**Done**") == [("pre", formula), ("bold", "Done")]


def test_a_sum_keeps_its_minus_and_a_list_its_comparisons():
    assert render("100\n- 30\n= 70").text == "100\n- 30\n   = 70"
    assert render("- < 5: fast\n- > 5: slow\n- # of runs").text == (
        "• < 5: fast\n• > 5: slow\n• # of runs"
    )


def test_dollar_signs_in_prices_do_not_start_a_formula():
    assert styled("$5 for *one*, $9 for **two** (in US$), or `$x`") == [
        ("italic", "one"),
        ("bold", "two"),
        ("code", "$x"),
    ]


@pytest.mark.parametrize(
    ("before", "inside", "after"),
    [
        ("", "注意：", "请先备份。"),
        ("请", "“先备份”", "再继续"),
        ("使用Python", "非常", "方便"),
        ("これは", "「重要」", "です"),
        ("", "백업(backup)", "을 하세요"),
        ("", "หมายเหตุ:", "สำรองข้อมูล"),
        ("و", "«مهم»", "جدا"),
        ("", "Note:", "back up first"),
    ],
)
def test_bold_needs_no_space_around_it(before, inside, after):
    source = f"{before}**{inside}**{after}"
    assert render(source).text == before + inside + after
    assert styled(f"{source}，{source}") == [("bold", inside)] * 2


def test_italics_and_strikethrough_need_no_space_around_them():
    assert styled("*注意：*请~~（旧）~~先**甲（*乙*）**备份") == [
        ("italic", "注意："),
        ("strikethrough", "（旧）"),
        ("bold", "甲（乙）"),
        ("italic", "乙"),
    ]
