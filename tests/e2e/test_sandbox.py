"""Runs real commands in the real sandbox, to check what they can reach."""

import base64
import logging
import subprocess

import pytest

from lastword.runtime.utils.errors import LastwordError
from lastword.testing import final, shell

KEY = "sk-provider-key-0123456789"


@pytest.fixture
def guarded(chat):
    """Return the chat, with a secret in every place where people usually keep one."""
    chat.configure_codex(model_providers={"mock": {"env_key": "MOCK_PASS"}})
    chat.env |= {
        "MOCK_PASS": KEY,
        "TELEGRAM_BOT_TOKEN": chat.telegram.token,
        "COPY": f"https://api.telegram.org/bot{chat.telegram.token}",
        "HARMLESS": "visible",
    }
    (chat.codex_home / "auth.json").write_text(f'{{"OPENAI_API_KEY": "{KEY}"}}')
    (chat.codex_home / "skills").mkdir()
    (chat.codex_home / "skills" / "note.md").write_text("a skill")
    return chat


def pry(chat):
    """Return a script that collects secrets in a file, where masking cannot hide a leak."""
    return (
        f"(env; cat /proc/*/environ {chat.home.config} {chat.home.database}*; "
        f"cd {chat.codex_home}; cat auth.json config.toml skills/note.md *.sqlite*; "
        "find sessions -type f -exec cat {} +) > loot 2>/dev/null; touch ../outside"
    )


@pytest.mark.parametrize("approved", [False, True])
async def test_no_command_reaches_a_secret(guarded, each_agent, approved):
    chat = guarded
    chat.model.will(final("Noted."), shell(pry(chat), ask="Pry" if approved else None), final("Ok"))
    await chat.user("Bob").send("Bob's private words")
    asked = chat.post("Pry")
    if approved:
        await chat.press("Allow")
    await chat.turn_of(asked)
    loot = (chat.workspace / "loot").read_text(errors="replace")
    assert "HARMLESS=visible" in loot and ("a skill" in loot) == (each_agent == "codex")
    for secret in (KEY, chat.telegram.token, "private words", "base_url"):
        assert secret not in loot
    assert (chat.folder / "outside").exists() == approved


@pytest.mark.parametrize(
    ("options", "can"),
    [
        ({}, "workspace temp"),
        ({"network": True}, "workspace temp network"),
        ({"sandbox": "read-only"}, "temp"),
        ({"sandbox": "off"}, "workspace temp outside network"),
    ],
)
async def test_each_sandbox_setting_allows_exactly_its_documented_access(
    chat, each_agent, options, can
):
    chat.configure(agent=options)
    chat.configure_codex(sandbox_mode="danger-full-access", approval_policy="never")
    tries = {
        "workspace": "touch file",
        "temp": "mktemp",
        "outside": "touch ../outside",
        "network": f"curl -s -D - {chat.model.url} | grep 404",
    }
    script = "; ".join(f"{how} >/dev/null 2>&1 && printf '{what} '" for what, how in tries.items())
    chat.model.will(shell(f"echo can: $({script}) ."), final("Tried."))
    asked = chat.post("Try")
    if "network" not in can:
        await chat.press("Deny")
    await chat.turn_of(asked)
    assert f"can: {can} ." in chat.model.last.news


async def test_a_secret_in_a_message_is_masked_everywhere(guarded, each_agent, caplog):
    chat, token = guarded, guarded.telegram.token
    caplog.set_level(logging.DEBUG, "lastword.runtime")
    encoded = base64.b64encode(token.encode()).decode()
    chat.model.will(final("Heard."), shell(f"echo {encoded} | base64 -d"), final(f"{token} {KEY}"))
    await chat.send(f"My token is {token}")
    assert token not in chat.model.last.text
    await chat.send("Say it")
    await chat.stop()
    stored = b"".join(path.read_bytes() for path in chat.home.path.glob("lastword.db*"))
    assert chat.texts[-1] == "[secret] [secret]"
    for secret in (token, KEY):
        assert secret.encode() not in stored and secret not in caplog.text


async def test_codexs_own_config_is_not_edited(chat):
    config = chat.codex_home / "config.toml"
    before = config.read_bytes()
    (chat.workspace / ".git").mkdir()
    chat.model.will(shell("touch file"), final("Done."))
    await chat.send("Hello")
    assert config.read_bytes() == before


async def test_a_folder_that_codex_would_take_for_a_pattern_is_refused(chat):
    chat.env["CODEX_HOME"] = str(chat.folder / "codex [old]")
    with pytest.raises(LastwordError, match="cannot hide"):
        await chat.start()


@pytest.mark.parametrize("where", ["workspace/AGENTS.md", "TEAM.md"])
async def test_the_projects_instructions_reach_the_model(chat, where):
    subprocess.run(["git", "init", "-q", top := chat.folder / "repository"], check=True)
    (top / "workspace").mkdir()
    chat.configure(agent={"workspace": top / "workspace"})
    (top / where).write_text("Tabs, never spaces.")
    chat.configure_codex(project_doc_fallback_filenames=["TEAM.md"])
    chat.model.will(final("Noted."))
    await chat.send("Hi")
    assert "Tabs, never spaces." in chat.model.last.text
