"""What Codex writes on its pipe, at sizes that a model can bring about."""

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
    except ValueError:  # an open quote, or more arguments than a script
        script = command
    assert command_line(command) == script


def test_a_heredoc_that_quadratic_work_would_never_finish():
    script = "cat > notes <<'END'\n" + ("a line " * 100 + "that's long\n") * 20_000 + "END"
    assert command_line(f"/bin/bash -lc {shlex.quote(script)}") == script
    assert command_line(script) == script


@seeded
@given(st.text('[]{}"\\a', max_size=8))
def test_only_what_is_too_deep_is_cut(text):
    def buried(value):
        for _ in range(safe_json.DEPTH - 1):
            value = [text, value, text]
        return value

    line = json.dumps(buried({text: [text, [text]], "b": text})).encode()
    assert safe_json.loads(line) == buried({text: safe_json.TOO_DEEP, "b": text})
