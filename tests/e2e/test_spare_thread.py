"""Checks that a thread that was opened ahead behaves like one that is opened when it is needed."""

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from lastword.runtime.agents.codex import auth, spare
from lastword.testing import Stage, final
from tests.e2e.repos import REMEMBER, repository
from tests.public.traces import MARKER, assert_forgotten, forget
from tests.sandbox.helpers import cards, output, write

pytestmark = pytest.mark.slow


async def spares(chat):
    """Return the ids of the threads that Codex has loaded for no conversation."""
    server = await chat.codex_supervisor.connected()
    await server.spare.wait()
    return {*(await server.rpc.call("thread/loaded/list", {}))["data"]} - {*server.threads}


async def talk(chat, person, text="Hello"):
    """Have one turn, and return the id of its thread."""
    chat.model.will(final("Hello."))
    await person.send(text)
    return chat.model.last.thread


async def first_spare(chat):
    await talk(chat, chat.owner, "THE OWNER'S WORDS")
    [thread] = await spares(chat)
    return thread


async def test_a_new_chat_gets_the_spare_and_nothing_of_another_chat(chat, shim):
    shim(log=str(log := chat.folder / "methods"))
    thread, bob = await first_spare(chat), chat.user("Bob")
    assert await talk(chat, bob, "Good day") == thread
    assert "OWNER'S WORDS" not in chat.model.last.text
    assert await talk(chat, bob) == thread
    assert "thread/resume" not in log.read_text()
    server = await chat.codex_supervisor.connected()
    stored = await server.rpc.call("thread/read", {"threadId": thread})
    assert stored["thread"]["name"] == "Good day"
    await chat.restart()
    assert await talk(chat, bob) == thread and "Good day" in chat.model.last.text


async def test_a_former_spare_has_the_hosts_of_its_own_conversation(chat):
    async def page(request):
        return web.Response(text="the page")

    app, bob = web.Application(), chat.user("Bob")
    app.router.add_get("/", page)
    async with TestServer(app) as site:
        fetch = f"curl -sS http://localhost:{site.port}/"
        assert "the page" in await output(chat, fetch, press=REMEMBER)
        [thread] = await spares(chat)
        assert "the page" not in await output(chat, fetch, by=bob, pressed_by=bob, press="Deny")
        assert chat.model.last.thread == thread
        for link in (chat.home.path / "launch").glob("link-*"):
            link.unlink()  # as a temp cleaner would
        assert "the page" in await output(chat, fetch, by=bob, pressed_by=bob, press="Allow")
    assert (len(cards(chat)), len(cards(bob))) == (1, 2)


async def test_a_spare_reads_instructions_that_changed_after_it_opened(chat):
    files = [chat.workspace / "AGENTS.md", chat.codex_home / "AGENTS.md"]
    for file in files:
        write(file, "OLD RULES")
    thread = await first_spare(chat)
    for file in files:
        write(file, "NEW RULES")
    await chat.send("/new")
    assert await talk(chat, chat.owner) == thread
    assert (chat.model.last.text.count("NEW RULES"), chat.model.last.text.count("OLD R")) == (2, 0)


async def change_codex_config(chat):
    base = write(chat.folder / "base.md", "A NEW BASE")
    Stage.configure_codex(chat, model_instructions_file=base)
    return "A NEW BASE"


async def add_rule(chat):
    write(chat.codex_home / "rules/own.rules", 'prefix_rule(pattern=["rm"], decision="forbidden")')
    return ""


async def add_instructions(chat):
    write(chat.workspace / "AGENTS.md", "NEW RULES")
    return "NEW RULES"


async def add_repository(chat):
    return str(repository(chat.workspace / "inner") / ".git")


async def choose_project(chat):
    await chat.send("/project other")
    return f"<cwd>{chat.folder / 'other'}"


async def choose_model(chat):
    await chat.send("/model gpt-5.5")
    return '"model":"gpt-5.5"'


async def change_setting(chat):
    Stage.configure(chat, agent={"instructions": "BE BRIEF"})
    await chat.send("/reload")
    return "BE BRIEF"


@pytest.mark.parametrize(
    "change",
    [
        change_codex_config,
        add_rule,
        add_instructions,
        add_repository,
        choose_project,
        choose_model,
        change_setting,
    ],
)
async def test_a_spare_is_not_used_after_a_change(chat, change):
    (chat.folder / "other").mkdir()
    chat.configure(projects={"other": chat.folder / "other"})
    thread = await first_spare(chat)
    expected = await change(chat)
    await chat.send("/new")
    assert await talk(chat, chat.owner) != thread
    assert expected.encode() in chat.model.last.raw


async def test_a_new_login_restarts_codex_even_while_the_spare_is_opening(chat, shim):
    shim(delay_reply={"thread/start": 1})
    await talk(chat, chat.owner)
    before = chat.codex_supervisor.pid
    auth.renew_login_stamp(chat.codex_home)
    await talk(chat, chat.owner)
    assert chat.codex_supervisor.pid != before


async def test_forgetting_deletes_a_former_spare(chat):
    thread, bob = await first_spare(chat), chat.user("Bob")
    assert await talk(chat, bob, MARKER) == thread
    await forget(chat, bob)
    assert_forgotten(chat)


async def test_a_plan_does_not_get_a_spare_that_may_write(chat):
    thread = await first_spare(chat)
    assert await talk(chat, chat.user("Bob"), "/plan Tidy up") != thread


async def test_an_unused_spare_expires_and_leaves_no_trace(chat):
    thread = await first_spare(chat)
    server = await chat.codex_supervisor.connected()
    assert len((await server.rpc.call("thread/list", {}))["data"]) == 1
    await chat.until(lambda: chat.clock.elapse(spare.KEPT_S) or server.spare.empty)
    await chat.until(lambda: not [*chat.codex_home.rglob(f"*{thread}*")])
    assert len((await server.rpc.call("thread/list", {}))["data"]) == 1


async def test_no_spare_starts_the_users_mcp_servers(chat):
    chat.configure_codex(mcp_servers={"own": {"command": "true"}})
    await talk(chat, chat.owner)
    assert not await spares(chat)
