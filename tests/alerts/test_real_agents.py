"""The faults of the real agents reach the owner."""

import shutil
from subprocess import PIPE

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from lastword.testing import final, provider_error, shell
from lastword.testing.workers import free_port
from tests.alerts.helpers import assert_texts, causes, checks, fails
from tests.cli.helpers import Machine
from tests.e2e.helpers import log_in
from tests.programs import require

pytestmark = pytest.mark.slow


@pytest.fixture
async def stage(tmp_path):
    async with Machine(tmp_path) as stage:
        stage.configure(http={"port": free_port()})
        yield stage


async def until_sent(stage):
    """Wait until the bot has recorded that all its messages arrived."""
    unsent = "SELECT 1 FROM deliveries WHERE settled_at IS NULL"
    await stage.until(lambda: all(t.outcome for t in stage.turns) and not stage.rows(unsent))


@pytest.mark.parametrize(("agent", "fix"), [("codex", "lastword login"), ("claude", "API_KEY")])
async def test_a_dead_login_and_its_mending_each_reach_the_owner_once_across_restarts(
    stage, request, agent, fix
):
    if agent == "claude":
        request.getfixturevalue("claude_installed")
        stage.use_claude()
    stage.configure(access={"guests": ["telegram:1002"]})
    ann, gus = stage.telegram.person(), stage.telegram.person(1002, "Gus")
    log = ""

    async def one_life(step, answer, end):
        """Start the bot, have it answer the guest twice, and end it."""
        nonlocal log
        stage.model.respond = lambda request: step
        bot = await stage.spawn("run", stderr=PIPE)
        for _ in range(2):
            gus.post("Hello")
            await gus.receives(answer)
            await until_sent(stage)
        found = await causes(stage)
        getattr(bot, end)()
        log += (await bot.communicate())[1].decode()
        return found

    for end in ("kill", "terminate"):
        assert await one_life(provider_error(401), "did not accept", end) == ["login"]
        assert_texts(ann, fix)
    for end in ("kill", "terminate"):
        assert await one_life(final("Here."), "Here.", end) == []
        assert_texts(ann, fix, "works again")
    assert [line.split()[2] for line in log.splitlines() if "answer anyone" in line] == ["warning"]


async def test_a_bot_whose_sandbox_stops_it_from_starting_says_so_once(stage):
    ann, bob = stage.telegram.person(), stage.telegram.person(1002, "Bob")
    stage.model.respond = lambda request: final("Here.")

    async def serve_bob():
        bot = await stage.spawn("run")
        bob.post("Hello")
        await bob.receives("Here.")
        await until_sent(stage)
        bot.terminate()
        await bot.wait()

    await serve_bob()
    stage.break_sandbox()
    for _ in range(2):
        result = await stage.lastword("run")
        assert result.code == 1 and "sandbox cannot start" in result.text
    assert_texts(ann, "Codex's sandbox cannot start here: bwrap: No permissions")
    shutil.rmtree(stage.folder / "bin")
    await serve_bob()
    assert_texts(ann, "cannot start", "Codex is running again")


async def test_a_sandbox_that_breaks_while_the_bot_runs(chat, each_agent):
    real = shutil.which("bwrap")
    require(real, "bwrap", "sudo apt install bubblewrap")
    switch, bwrap = chat.folder / "broken", chat.folder / "bin" / "bwrap"
    bwrap.parent.mkdir()
    failure = "echo 'bwrap: No permissions to create new namespace' >&2; exit 1"
    is_broken = f'[ -e {switch} ] && [ "$1" != --help ]'
    bwrap.write_text(f'#!/bin/sh\n{is_broken} && {{ {failure}; }}\nexec {real} "$@"\n')
    bwrap.chmod(0o755)
    chat.env["PATH"] = f"{bwrap.parent}:{chat.env['PATH']}"

    async def run(command):
        chat.model.will(shell(command), final("Ran."))
        await chat.user("Bob").send("Run it")
        await chat.settle()

    await run(failure)  # A command that only says so proves nothing.
    assert chat.texts == []
    switch.touch()
    await run("true")
    await run("true")
    assert_texts(chat.owner, "its commands fail")
    chat.model.will(shell("touch outside", ask="The sandbox fails"), final("Ran."))
    asked = (bob := chat.user("Bob")).post("Run it outside the sandbox")
    await bob.press("Allow", await bob.receives("touch outside"))
    await chat.turn_of(asked)
    await chat.settle()
    assert (chat.workspace / "outside").exists() == (each_agent == "codex")  # Claude stays inside.
    assert_texts(chat.owner, "its commands fail")
    switch.unlink()
    await run("true")
    assert_texts(chat.owner, "its commands fail", "can run commands again")


async def test_codex_that_is_logged_out_when_it_restarts(chat):
    log_in(chat)
    provider = {"mock": {"requires_openai_auth": True}}
    chat.configure_codex(chatgpt_base_url=chat.model.url, model_providers=provider)
    await chat.start()
    handle = chat.app.engine.agents["codex"]
    (chat.codex_home / "auth.json").unlink()
    await chat.crash_codex()
    await chat.until(lambda: handle.problem)
    chat.clock.pause()
    await checks(chat, 90)
    await chat.receives("Codex is not logged in. Run `lastword login`.")
    log_in(chat)
    chat.clock.resume()
    await chat.until(lambda: handle.up)
    await checks(chat, 90)
    await chat.receives("Codex is running again")


@pytest.mark.parametrize(
    ("error", "at_first", "mended"),
    [(401, None, "works again"), ("usage_limit_reached", 100, "no longer at"), (401, 5, None)],
)
async def test_the_account_shows_the_end_of_a_fault_with_no_turn(chat, error, at_first, mended):
    percent = at_first

    async def usage(request):
        if request.path == "/token":
            return web.json_response({"error": {"code": "refresh_token_expired"}}, status=401)
        if not request.path.endswith("/usage"):
            return web.json_response({}, status=404)
        window = {"used_percent": percent, "limit_window_seconds": 18_000}
        window |= {"reset_after_seconds": 60, "reset_at": 2**31 - 1}
        limit = {"allowed": True, "limit_reached": False, "primary_window": window}
        body = {"plan_type": "plus", "rate_limit": limit}
        return web.json_response(body, status=200 if percent else 403)

    async def check_account():
        await chat.app.assembly.monitor.check_accounts()
        await chat.settle()

    app = web.Application()
    app.router.add_route("*", "/{path:.*}", usage)
    async with TestServer(app) as backend:
        log_in(chat)
        chat.env["CODEX_REFRESH_TOKEN_URL_OVERRIDE"] = str(backend.make_url("/token"))
        chat.configure_codex(chatgpt_base_url=str(backend.make_url("")))
        await fails(chat, chat.user("Bob"), error)
        requests = chat.model.count
        await check_account()
        assert len(chat.texts) == 1, chat.turns[0].error
        percent = 5
        await check_account()
    assert_texts(chat.owner, "will tell you", *filter(None, [mended]))
    assert chat.model.count == requests
