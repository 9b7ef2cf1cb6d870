import ast
import importlib
import re
from collections import defaultdict
from pathlib import Path

import pytest
from aiohttp.test_utils import TestClient as Client
from aiohttp.test_utils import TestServer as Server

from examples import helpdesk, support
from lastword import LastwordError
from lastword.testing import final, tool
from tests.doc_examples import examples

ROOT = Path(__file__).parents[2]
PUBLIC = ("", ".agents", ".channels", ".testing", ".testing.contracts")


async def test_the_support_bot_shows_each_customer_their_own_orders(chat):
    chat.use(support.bot)
    looks = [tool("order_status", order=order) for order in ("A-17", "B-4")]
    chat.model.will(*looks, final("It has left."))
    await chat.send("Where are A-17 and B-4?")
    assert chat.model.last.results == ["shipped on Monday", "They have no such order."]
    bob = chat.user("Bob")
    await bob.send("/orders")
    assert bob.texts == ["B-4: waiting for payment"]


async def test_the_helpdesk_starts_and_stops_with_its_web_app_and_serves_telegram_too(chat, bot):
    app = helpdesk.shop({"one": "bob", "two": "eve"})
    helpdesk.add_chat(app, bot)
    bob, eve = ({"Authorization": f"Bearer {token}"} for token in ("one", "two"))
    chat.model.will(final("Hello, Bob."), final("Hello, Ann."))
    async with Client(Server(app)) as client:
        for text, headers, status in [("Hi", {}, 401), (" ", bob, 400), *[("Hi", bob, 202)] * 2]:
            assert (await client.post("/chat?id=1", data=text, headers=headers)).status == status
        await chat.settle()
        await chat.send("Hi")
        assert await (await client.get("/chat", headers=bob)).json() == ["Hello, Bob."]
        assert await (await client.get("/chat", headers=eve)).json() == []
    assert chat.texts == ["Hello, Ann."]
    with pytest.raises(LastwordError, match="not running"):
        await bot.notify("Anyone there?")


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
    for block in examples("guides/building.md", "python"):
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
    sources += examples("guides/testing.md", "python") + examples("guides/building.md", "python")
    for source in sources:
        assert [*internal_imports(source)] == []
