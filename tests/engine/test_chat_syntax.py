"""Commands and answers to numbered choices, as every channel recognises them."""

import pytest

from lastword.runtime.types.chat_syntax import find_choice, parse_command, unknown_command

COMMANDS = {"stop", "model"}


@pytest.mark.parametrize(
    ("text", "known", "unknown"),
    [
        ("/stop", "stop", None),
        (" /STOP \n", "stop", None),
        ("/model  GPT high\nand more", "model GPT high\nand more", None),
        ("/deploy now", None, "deploy now"),
        ("/git:commit-all", None, "git:commit-all"),
        ("/stop.", None, "stop."),
        ("/stop/here.py is broken", None, None),
        ("/stop@other_bot", None, None),
        ("!stop", None, None),
        ("please /stop", None, None),
        ("/", None, None),
        ("", None, None),
    ],
)
def test_text_is_a_known_command_an_unknown_one_or_neither(text, known, unknown):
    assert (parse_command(text, COMMANDS), unknown_command(text, COMMANDS)) == (known, unknown)


def test_a_channel_can_accept_several_command_prefixes():
    assert [parse_command(text, COMMANDS, "!/") for text in ("!stop", "/stop")] == ["stop"] * 2
    assert unknown_command("!deploy", COMMANDS, "!/") == "deploy"


@pytest.mark.parametrize(
    ("answer", "number"),
    [
        ("1", 1),
        (" 2. ", 2),
        ("2\ufe0f\u20e3", 2),
        ("🔟", 10),
        ("allow.", 1),
        ("2026", 3),
        ("Deny", None),  # two choices have this label
        ("4", None),
        ("1...", None),
        ("1 more thing", None),
        ("9" * 5000, None),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_choice_is_picked_by_its_number_or_by_a_unique_label(answer, number):
    assert find_choice(answer, {1: "Allow", 2: "Deny", 3: "2026", 10: "Deny"}) == number
