"""The relay forwards HTTP faithfully, and keeps the provider's credentials safe."""

import asyncio
import gzip
import logging
from contextlib import asynccontextmanager

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from lastword.runtime.agents.codex.relay import upstream
from lastword.runtime.agents.codex.relay.server import Relay
from lastword.runtime.utils.errors import LastwordError

CREDENTIALS = {"Authorization": "Bearer sk-provider", "X-Api-Key": "sk-other"}


def custom(url, **fields):
    return {"model_provider": "own", "model_providers": {"own": {"base_url": url, **fields}}}


@asynccontextmanager
async def relayed(handler):
    """Start a provider behind a relay, and yield a client and the URL that Codex would use."""
    provider = RawTestServer(handler)
    await provider.start_server()
    async with Relay("attribute") as relay, aiohttp.ClientSession(headers=CREDENTIALS) as client:
        overrides = relay.reroute(custom(str(provider.make_url("/v1"))), {})
        yield client, overrides["model_providers"]["own"]["base_url"] + "/responses"
    await provider.close()


async def test_a_request_and_its_answer_pass_untouched():
    seen, body = {}, b'{"input": [ {"type": "custom_tool_call_output", "output": "\xc3\xa9"} ]}'

    async def provider(request):
        seen.update(request.headers, path=request.raw_path, body=await request.read())
        headers = {"Retry-After": "7", "Content-Encoding": "gzip"}
        return web.Response(status=429, body=gzip.compress(b"slow down"), headers=headers)

    async with relayed(provider) as (client, url):
        answer = await client.post(f"{url}?api-version=1", data=body)
        assert (answer.status, answer.headers["Retry-After"]) == (429, "7")
        assert await answer.read() == b"slow down"
    expected = {"path": "/v1/responses?api-version=1", "body": body, **CREDENTIALS}
    assert seen.items() >= expected.items()


async def test_the_relay_streams_and_disconnects_when_codex_does():
    hung_up = asyncio.Event()

    async def provider(request):
        response = web.StreamResponse()
        await response.prepare(request)
        await response.write(b"data: first\n\n")
        try:
            await asyncio.Future()
        finally:
            hung_up.set()

    async with asyncio.timeout(30), relayed(provider) as (client, url):
        answer = await client.post(url, json={})
        assert await answer.content.readline() == b"data: first\n"
        answer.close()
        await hung_up.wait()


async def test_a_stream_that_the_provider_cuts_is_cut_for_codex_too():
    async def provider(request):
        response = web.StreamResponse()
        await response.prepare(request)
        await response.write(b"data: first\n\n")
        request.transport.close()
        return response

    async with relayed(provider) as (client, url):
        with pytest.raises(aiohttp.ClientPayloadError):
            await (await client.post(url, json={})).read()


async def test_a_redirect_is_not_followed_with_the_credentials():
    paths = []

    async def provider(request):
        paths.append(request.path)
        raise web.HTTPTemporaryRedirect(request.url.with_path("/elsewhere"))

    async with relayed(provider) as (client, url):
        answer = await client.post(url, json={})
        assert "redirects" in (await answer.json())["error"]["message"]
    assert paths == ["/v1/responses"]


async def test_a_provider_that_hangs_up_is_named_and_no_credential_is_logged(caplog):
    caplog.set_level(logging.DEBUG, "lastword.runtime")

    async def provider(request):
        request.transport.close()
        return web.Response()

    async with relayed(provider) as (client, url):
        assert (await client.post(f"{url}?key=sk-query", json={})).status == 502
    assert "cannot reach 127.0.0.1" in caplog.text
    assert "sk-" not in caplog.text


async def test_a_proxy_that_would_see_the_credentials_is_refused(monkeypatch, unused_tcp_port):
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{unused_tcp_port}")
    monkeypatch.setenv("no_proxy", "")
    async with Relay("merge") as relay:
        with pytest.raises(LastwordError, match="NO_PROXY"):
            relay.reroute(custom("https://provider.invalid/v1"), {})


def chatgpt(region):
    routing = {"backendOrigin": "https://backend.invalid", "accountRoutingOverride": region}
    return {"account": {"type": "chatgpt"}, "workspaceRouting": routing}


@pytest.mark.parametrize(
    ("config", "account", "url"),
    [
        ({}, {"account": {"type": "apiKey"}}, "https://api.openai.com/v1"),
        ({}, {"account": {"type": "chatgpt"}}, "https://chatgpt.com/backend-api/codex"),
        ({}, chatgpt("NO_CONSTRAINT"), "https://backend.invalid/backend-api/codex"),
        ({"openai_base_url": "https://own.invalid/v1"}, {}, "https://own.invalid/v1"),
    ],
)
def test_the_built_in_provider_is_found(config, account, url):
    assert str(upstream.base_url(config, account)) == url


@pytest.mark.parametrize(
    ("config", "account", "cause"),
    [
        ({}, {"account": None}, "not logged in"),
        ({}, chatgpt("us"), "one region"),
        ({"model_provider": "ollama"}, {}, "no model_providers.ollama.base_url"),
        (custom("https://own.invalid", aws={"region": "x"}), {}, "signed"),
        (custom("own.invalid/v1"), {}, "not an http"),
    ],
)
def test_a_provider_that_cannot_be_relayed_is_refused_with_the_cause(config, account, cause):
    with pytest.raises(LastwordError, match=cause):
        upstream.base_url(config, account)
