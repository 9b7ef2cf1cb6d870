"""Codex's output is parsed correctly at the sizes and depths that a model can produce."""

import json
import shlex

from hypothesis import given, settings
from hypothesis import strategies as st

from lastword.runtime.agents.codex.translate import command_line
from lastword.runtime.utils import safe_json

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=150)


@seeded
@given(st.text("a'\"\\$ \n", max_size=10))
def test_a_script_is_unquoted_as_shlex_does_it(word):
    assert command_line(f"/bin/bash -lc {shlex.quote(word)}") == word
    command = f"/usr/bin/zsh -c a{word}a"
    try:
        [_, _, script] = shlex.split(command)
    except ValueError:  # There is an open quote, or more than one argument.
        script = command
    assert command_line(command) == script


def test_a_huge_heredoc_is_unquoted_without_quadratic_work():
    script = "cat > notes <<'END'\n" + ("a line " * 100 + "that's long\n") * 20_000 + "END"
    assert command_line(f"/bin/bash -lc {shlex.quote(script)}") == script
    assert command_line(script) == script


@seeded
@given(st.text('[]{}"\\a', max_size=8))
def test_only_json_that_is_nested_too_deeply_is_replaced(text):
    def buried(value):
        for _ in range(safe_json.DEPTH - 1):
            value = [text, value, text]
        return value

    line = json.dumps(buried({text: [text, [text]], "b": text})).encode()
    assert safe_json.loads(line) == buried({text: safe_json.TOO_DEEP, "b": text})
