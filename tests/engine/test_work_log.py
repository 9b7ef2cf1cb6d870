"""How a command's output, finished steps, plans and links to files are worded."""

import random

import pytest

from lastword.agents import Checklist, Said, StepOutput, WorkStep
from lastword.runtime.agents.reporting import LIVE_BUFFER_CHARS, live_tail, output_tail
from lastword.runtime.turn.work_log import WorkLog
from lastword.runtime.utils import secrets
from lastword.runtime.utils.file_links import shorten_file_links

SECRET = "Zq9_made*up/Value-71"


def activity(*events):
    log = WorkLog()
    for event in events:
        log.observe(event, "/srv/site")
    return log.activity(busy=True)


def shown(output):
    return activity(WorkStep("1", "command", "make"), StepOutput("1", live_tail(output))).output


@pytest.mark.parametrize(
    ("output", "line"),
    [
        ("one\r\ntwo\r\n\n  \n", "`two`"),
        ("\x1b[1;32mok\x1b[0m 3 \x1b]0;title\x07tests\x1b[3", "`ok 3 tests`"),
        (" 10%\r 20%\r 30%\r", "`30%`"),
        ("a `b`\x00\u202e**c**", "`a 'b' **c**`"),
        ("x" * 1_000_000 + " end", f"`…{'x' * 115} end`"),
        ("\n\x07\n", ""),
    ],
    ids=["blank lines", "colours", "redrawn", "markup", "huge", "nothing"],
)
def test_the_last_line_of_output_is_short_plain_text(output, line):
    assert shown(output) == line


@pytest.mark.parametrize("secret", [SECRET, f"{SECRET}\nother-Line-Of-It"])
def test_no_piece_of_a_secret_shows_wherever_the_output_is_cut(secret):
    secrets.hide(secret)
    pieces = {secret[start : start + 4] for start in range(len(secret) - 3)}
    coloured = f"{secret[:9]}\x1b[31m{secret[9:]}\x1b[0m".replace("\n", "\r\n")
    for printed in (secret, coloured):
        outputs = [f"key={printed}\n"[:end] for end in range(len(printed) + 6)]
        outputs += [secret + " " * (LIVE_BUFFER_CHARS - kept) for kept in range(len(secret))]
        for output in outputs:
            assert not any(piece in shown(output) for piece in pieces), output.strip()
    assert shown(f"key={coloured}") == "`key=[secret]`"


def test_the_stored_output_of_a_command_holds_no_secret_that_colour_codes_split():
    secrets.hide(SECRET)
    coloured = f"key={SECRET[:9]}\x1b[01;31m\x1b[K{SECRET[9:12]}\x1b[m\x1b[K{SECRET[12:]}\n"
    assert output_tail(coloured) == "key=[secret]\n"


def test_a_secret_is_masked_before_it_is_shortened_or_escaped():
    secrets.hide(SECRET)
    for padding in range(60, 300, 7):
        text = "x" * padding + SECRET
        step = WorkStep("1", "command", text)
        for event in (step, Said(text, closing=False), Checklist((text,), 0)):
            assert SECRET[:3] not in str(activity(event))


def test_only_the_last_three_finished_steps_are_listed():
    steps = [
        WorkStep("1", "command", "ls", ok=True),
        WorkStep("2", "file_change", "/srv/site/a.py, /srv/site2/b.py", ok=True),
        WorkStep("3", "command", "pytest", ok=False),
        WorkStep("4", "compaction", "", ok=True),
    ]
    assert activity(*steps).finished.splitlines() == [
        "✓ Edited `a.py, /srv/site2/b.py`",
        "✗ Ran `pytest`",
        "✓ Compacted",
    ]


def test_a_checklist_takes_the_place_of_commentary_and_an_answer_never_shows():
    said = Said("I will read\nit first.", closing=False)
    assert activity(said, Said("The answer", closing=True)).plan == "> I will read it first."
    assert activity(Checklist(tuple("abcdefgh"), 2), said).plan.splitlines() == [
        "Plan, 2 of 8 done:",
        *("☑ b", "▸ c", "☐ d", "☐ e", "☐ f"),
    ]


@pytest.mark.parametrize(
    ("text", "short"),
    [
        ("See [app.py](/srv/site/src/app.py:12).", "See `src/app.py:12`."),
        ("[`app.py:7`](file:///srv/site/src/app.py)", "`src/app.py:7`"),
        ("[the parser](</srv/site/my app.py#L3-L9>)", "the parser (`my app.py#L3-L9`)"),
        ("`x` [page.tsx](/srv/site/app/(auth)/page.tsx) `y`", "`x` `app/(auth)/page.tsx` `y`"),
        ("```\nx\n```\n[a](/srv/site/a)", "```\nx\n```\n`a`"),
        ("```md\n[a](/srv/site/a)\n```", None),
        ("Write `[a](/srv/site/a)`, or handlers[0](/srv/site/a)", None),
        ("[a](/srv/site2/a) [b](https://example.org/srv/site/b) [c](/srv/site/)", None),
    ],
)
def test_a_link_to_a_file_of_the_workspace_becomes_its_relative_path(text, short):
    assert shorten_file_links(text, "/srv/site") == (short or text)


def test_text_without_a_link_into_the_workspace_never_changes():
    rng, pieces = random.Random(1), ["`", "```", "[", "]", "(", ")", "\n", "a", " /srv/site/a", "<"]
    for _ in range(2_000):
        text = "".join(rng.choices(pieces, k=20))
        assert shorten_file_links(text, "/srv/site") == text
