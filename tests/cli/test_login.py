"""`lastword login`, with the real Codex and a stand-in for the login service."""

import base64
import json

import pytest
from aiohttp import web

from lastword.testing import final
from lastword.testing.http_server import LoopbackServer

pytestmark = pytest.mark.slow

KEY = "sk-test-key-0123456789"


class Issuer(LoopbackServer):
    """A fake login service. It is also Codex's proxy, so no request can reach another host."""

    def __init__(self):
        super().__init__()
        self.url = f"http://127.0.0.1:{self.port}"
        self.verdict = 200

    async def _serve(self, request):
        if request.path.endswith("/deviceauth/usercode"):
            return web.json_response({"device_auth_id": "d", "user_code": "AB-12", "interval": "0"})
        if request.path.endswith("/deviceauth/token"):
            grant = dict.fromkeys(("authorization_code", "code_challenge", "code_verifier"), "x")
            return web.json_response(grant, status=self.verdict)
        if request.path == "/oauth/token":
            plan = {"chatgpt_account_id": "account", "chatgpt_plan_type": "plus"}
            claims = json.dumps({"email": "ann@example.com", "https://api.openai.com/auth": plan})
            token = f"e30.{base64.urlsafe_b64encode(claims.encode()).decode().rstrip('=')}.c2ln"
            names = ("id_token", "access_token", "refresh_token")
            return web.json_response(dict.fromkeys(names, token))
        if request.path.endswith("/accounts/check"):
            origin = f"https://127.0.0.1:{self.port}"
            route = {
                "workspace_backend_origin": origin,
                "account_routing_override": "NO_CONSTRAINT",
            }
            return web.json_response({"accounts": [{"id": "account", **route}]})
        return web.Response(status=404)


@pytest.fixture
async def issuer(stage):
    async with Issuer() as issuer:
        stage.need_login()
        stage.configure_codex(chatgpt_base_url=issuer.url)
        stage.env |= {"CODEX_APP_SERVER_LOGIN_ISSUER": issuer.url, "https_proxy": issuer.url}
        yield issuer


async def test_login_with_a_device_code(stage, issuer):
    issuer.verdict = 400
    refused = await stage.lastword("login", "device-code")
    assert refused.code == 1 and "The login failed" in refused.text
    assert "must first be enabled" in refused.text
    assert not (stage.codex_home / "auth.json").exists()

    issuer.verdict = 200
    screen = await stage.terminal("login")
    await screen.answer(r"must first be enabled.*\nWhich\? \[1\]", "3")
    await screen.answer(r"Answer 1 or 2.\nWhich\?", "")
    await screen.shows(f"Open {issuer.url}.* AB-12")
    assert await screen.exit_code() == 0, screen.text
    assert "logged in with a ChatGPT plan" in (await stage.lastword("doctor")).text


async def test_a_piped_api_key_reaches_the_provider(stage):
    stage.need_login()
    (await stage.lastword("login", "api-key")).refuses("got no answer", "Pipe the key")
    result = await stage.lastword("login", "api-key", input=f" {KEY} \r\n")
    assert result.code == 0 and KEY not in result.text
    stage.model.will(final("Hello."))
    assert (await stage.lastword("chat", input="Hello\n")).text == "Hello.\n"
    assert stage.model.last.headers["Authorization"] == f"Bearer {KEY}"


async def test_nothing_is_asked_if_the_provider_needs_no_login(stage):
    result = await stage.lastword("login")
    assert (result.code, result.text) == (0, "Codex's provider needs no OpenAI login.\n")


async def test_a_running_bot_uses_a_new_login(stage):
    stage.need_login()
    await stage.lastword("login", "api-key", input="sk-the-old-key-0123456789")
    stage.model.will(final("One."), final("Two."))
    ann = stage.telegram.person(1001, "Ann")
    await stage.spawn("run")
    ann.post("Hello")
    await stage.until(lambda: stage.turns and stage.turns[0].outcome)
    result = await stage.lastword("login", "api-key", input=KEY)
    ann.post("Again")
    await stage.until(lambda: len(ann.texts) == 2)
    first, second = stage.model.requests
    assert (second.headers["Authorization"], second.thread) == (f"Bearer {KEY}", first.thread)
    assert "The running bot takes this login up" in result.text
