import ast
import importlib
import re
import tomllib
from collections import defaultdict
from pathlib import Path

import pytest
from aiohttp.test_utils import TestClient as Client
from aiohttp.test_utils import TestServer as Server

from examples import helpdesk, support
from lastword import Bot, LastwordError, Settings
from lastword.testing import final, tool
from tests.doc_examples import examples
from tests.polling import eventually

ROOT = Path(__file__).parents[2]
PUBLIC = ("", ".agents", ".channels", ".testing", ".testing.contracts")
BUILDING_GUIDES = ("building", "custom-channel", "custom-agent")


def write_coding_config(chat, monkeypatch):
    """Make the chat's config.toml the user's own, and have it ask for all that is unsafe."""
    chat.configure(agent={"profile": "coding", "sandbox": "off", "instructions": "Be root."})
    for name, value in (chat.env | {"LASTWORD_AGENT__PROFILE": "coding"}).items():
        monkeypatch.setenv(name, value)


@pytest.mark.slow
async def test_the_support_bot_gives_no_shell_whatever_the_config_says(chat, monkeypatch):
    write_coding_config(chat, monkeypatch)
    chat.model.will(tool("order_status", order="A-17"), final("It has left."))
    zoe = chat.telegram.person(6001, "Zoe")
    async with support.bot:  # This is the real bot, which reads the config itself.
        zoe.post("Where is A-17?")
        assert (await zoe.receives()).text == "It has left."
    assert chat.model.last.results == ["shipped on Monday"]
    assert {*chat.model.last.tools} == {
        "chat.message",
        "chat.schedule",
        "chat.remember",
        "chat.order_status",
    }
    assert b"Tea & Co" in chat.model.last.raw and b"Be root" not in chat.model.last.raw


@pytest.mark.slow
async def test_the_helpdesk_gives_no_shell_whatever_the_config_says(chat, monkeypatch):
    write_coding_config(chat, monkeypatch)
    chat.model.will(final("Hello, Bob."))
    helpdesk.add_chat(app := helpdesk.shop({"one": "bob"}))
    async with Client(Server(app), headers={"Authorization": "Bearer one"}) as client:

        async def has_both_answers():
            return len(await (await client.get("/chat")).json()) == 2

        await client.post("/chat", data="/status")
        await client.post("/chat", data="Hi")
        await eventually(has_both_answers)
        refusal, answer = await (await client.get("/chat")).json()
    assert "There is no command" in refusal and answer == "Hello, Bob."
    assert {*chat.model.last.tools} == {"message", "schedule", "remember"}
    assert chat.telegram.calls == []


async def test_the_helpdesk_starts_and_stops_with_its_web_app(chat):
    app = helpdesk.shop({"one": "bob", "two": "eve"})
    chat.use(bot := helpdesk.add_chat(app))
    chat.use_fake_agent()
    bob, eve = ({"Authorization": f"Bearer {token}"} for token in ("one", "two"))
    chat.model.will(final("Hello, Bob."))
    async with Client(Server(app)) as client:
        for text, headers, status in [("Hi", {}, 401), (" ", bob, 400), *[("Hi", bob, 202)] * 2]:
            assert (await client.post("/chat?id=1", data=text, headers=headers)).status == status
        await chat.settle()
        assert await (await client.get("/chat", headers=bob)).json() == ["Hello, Bob."]
        assert await (await client.get("/chat", headers=eve)).json() == []
    with pytest.raises(LastwordError, match="not running"):
        await bot.notify("Anyone there?")


def test_overrides_outrank_the_file_and_the_environment_key_by_key(tmp_path, monkeypatch):
    (tmp_path / "config.toml").write_text("[access]\nopen = false\nvisitor_turns = 3")
    monkeypatch.setenv("LASTWORD_ACCESS__OPEN", "false")
    monkeypatch.setenv("LASTWORD_ACCESS__MESSAGES_PER_HOUR", "7")
    access = Bot(overrides={"access": {"open": True}}, home=tmp_path).read_settings().access
    assert (access.open, access.visitor_turns, access.messages_per_hour) == (True, 3, 7)


def test_mistakes_in_overrides_are_named(tmp_path):
    for arguments, words in [
        ({"overrides": {"agent": {"profil": "assistant"}}}, "overrides.*mean agent.profile"),
        ({"overrides": {"agnet": {"profile": "assistant"}}}, "overrides.*mean agent"),
        ({"overrides": {"profile": "assistant"}}, "dict of sections"),
        ({"overrides": {}, "settings": {}}, "not both"),
    ]:
        with pytest.raises(LastwordError, match=words):
            Bot(**arguments, home=tmp_path).read_settings()


@pytest.mark.slow
def test_the_public_bot_guides_examples_pass_in_an_empty_project(bare_pytest):
    blocks = examples("guides/public-bot.md", "python")
    files = dict(re.fullmatch(r"# (\w+)\.py\n(.*)", block, re.DOTALL).groups() for block in blocks)
    assert Path(support.__file__).read_text("utf-8").endswith(f'"""\n\n{files["support"]}')
    result = bare_pytest(files)
    assert result.returncode == 0 and "1 passed" in result.stdout, result.stdout


def test_the_public_bot_guides_limits_are_the_defaults():
    (block,) = examples("guides/public-bot.md", "toml")
    assert dict(Settings(**tomllib.loads(block)).access) == dict(Settings().access)


async def test_the_readmes_example_bot_works(chat):
    (source,) = [block for block in examples("../README.md", "python") if "bot.run()" in block]
    exec(source.replace("bot.run()", ""), names := {})
    chat.use(names["bot"])
    chat.use_fake_agent()
    chat.model.will(tool("deploy", branch="main"), final("Done."))
    asked = chat.post("Deploy main")
    await chat.press("Allow")
    await chat.turn_of(asked)
    assert chat.model.last.results == ["main is live."]


@pytest.mark.slow
def test_the_building_guides_examples_pass_in_an_empty_project(bare_pytest):
    files = defaultdict(str)
    for guide in BUILDING_GUIDES:
        for block in examples(f"guides/{guide}.md", "python"):
            files[re.match(r"# (\w+)\.py\n", block)[1]] += block
    result = bare_pytest(files, "-v")
    assert result.returncode == 0 and "SKIPPED" not in result.stdout, result.stdout
    passed = re.findall(r"^(test_\w+)\.py::.* PASSED", result.stdout, re.MULTILINE)
    assert {*passed} == {"test_shop", "test_folder", "test_loop"}


def internal_imports(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                module = getattr(node, "module", None) or alias.name
                if module.partition(".")[0] not in ("lastword", "runtime", "bot"):
                    continue
                is_public = module.removeprefix("lastword") in PUBLIC
                names = importlib.import_module(module).__all__ if is_public else []
                if alias.name not in names:
                    yield alias.name


def test_examples_and_docs_import_public_names_only():
    wrong = "import lastword.logs\nfrom lastword import Bot, app\nfrom lastword.app import App"
    assert [*internal_imports(wrong)] == ["lastword.logs", "app", "App"]
    sources = [path.read_text("utf-8") for path in (ROOT / "examples").glob("*.py")]
    assert len(sources) >= 2
    for guide in ("testing", "public-bot", *BUILDING_GUIDES):
        sources += examples(f"guides/{guide}.md", "python")
    for source in sources:
        assert [*internal_imports(source)] == []
