"""Measures how long a test with the `chat` fixture takes.

Usage: `python benchmarks/kit.py [TESTS]`. It runs plain pytest in an empty project. A test's time
covers setup, call and teardown, so it includes starting and stopping Codex. It exits with 1 if the
tests after the first take a second or more on average.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from xml.etree import ElementTree

TEST = """
import pytest
from lastword.testing import final, progress, shell

@pytest.mark.parametrize("number", range({tests}))
async def test_progress_then_answer(chat, number):
    chat.model.will(progress("Looking"), shell("true"), final("Clean."))
    turn = await chat.send("Is the repo clean?")
    assert chat.texts == ["Looking", "Clean."]
    assert turn.released_by == "explicit_final"
"""


def main(tests: int) -> int:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "test_chat.py").write_text(TEST.format(tests=tests))
        pytest = [sys.executable, "-m", "pytest", "-q", "--basetemp=runs", "--junitxml=times.xml"]
        began = time.perf_counter()
        run = subprocess.run(pytest, cwd=folder, capture_output=True, text=True)
        whole = time.perf_counter() - began
        if run.returncode:
            sys.exit(run.stdout + run.stderr)
        cases = ElementTree.parse(Path(folder, "times.xml")).iter("testcase")
        first, *rest = (float(case.attrib["time"]) for case in cases)
    print(f"first test, with imports and the template databases {first:.2f} s")
    print(f"each later test, mean                               {statistics.mean(rest):.2f} s")
    print(f"each later test, slowest                            {max(rest):.2f} s")
    print(f"whole run, pytest's start included, per test        {whole / tests:.2f} s")
    return int(statistics.mean(rest) >= 1)


if __name__ == "__main__":
    sys.exit(main(max(2, int(sys.argv[1])) if sys.argv[1:] else 30))
