"""The status message and links to files, on the real agents."""

import pytest

from lastword.runtime.utils import secrets
from lastword.testing import Gate, final, prose, shell, together
from lastword.testing.steps import call

pytestmark = pytest.mark.slow

SECRET = "made-up-secret-in-two-chunks"
# It floods, prints half of the secret, and prints the rest in colour once the file `go` exists.
BUILD = f"""
seq 300000
printf '10%%\\rkey={SECRET[:12]}'
until [ -e go ]; do sleep 0.1; done
printf '\\033[31m{SECRET[12:]}\\033[0m is set'
until [ -e end ]; do sleep 0.1; done
"""


async def test_the_status_follows_a_command_and_masks_a_split_secret(chat, each_agent):
    secrets.hide(SECRET)
    chat.configure(agent={"status_after_s": 0.2})
    (chat.workspace / "build.sh").write_text(BUILD)
    chat.model.will(
        shell("false"),
        together(
            prose("I will build it.", closing=False), shell("sh build.sh", yield_time_ms=30_000)
        ),
        final(f"See [build.sh]({chat.workspace}/build.sh:2)."),
    )
    asked = chat.post("Build")
    status = await chat.until(lambda: chat.owner.status)
    await chat.until(lambda: "\nkey=[secret]\n" in status.text)
    (chat.workspace / "go").touch()
    await chat.until(lambda: "is set" in status.text)
    headline, *details = status.text.splitlines()
    assert headline.startswith("Running sh build.sh · ")
    assert details == ["key=[secret] is set", "", "✗ Ran false", "", "I will build it."]
    (chat.workspace / "end").touch()
    await chat.turn_of(asked)
    await chat.until(lambda: status.deleted)
    assert chat.texts == ["See build.sh:2."]
    assert not any(SECRET[:8] in sent.text for sent in chat.telegram.calls)


async def test_the_status_shows_the_checklist_of_codex(chat):
    chat.configure(agent={"status_after_s": 0.2})
    with (chat.codex_home / "config.toml").open("a") as config:
        config.write("\n[tools.update_plan]\nenabled = true\n")
    plan = [{"step": "Read", "status": "completed"}, {"step": "Fix", "status": "in_progress"}]
    chat.model.will(call(None, "update_plan", {"plan": plan}), gate := Gate(), final("Done."))
    asked = chat.post("Fix it")
    status = await chat.until(lambda: chat.owner.status)
    await chat.until(lambda: status.text.endswith("Plan, 1 of 2 done:\n☑ Read\n▸ Fix"))
    gate.open()
    await chat.turn_of(asked)
