"""A server that takes a request and stays silent, as a local one does while it reads a prompt."""

import asyncio

import pytest

HEADERS = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\n"


@pytest.fixture
async def silent_server():
    """Return a function that starts a server which sends only the given bytes, and its URL."""
    servers, writers = [], []

    async def start(opening):
        async def serve(reader, writer):
            writers.append(writer)
            await reader.readuntil(b"\r\n\r\n")
            writer.write(opening)
            await reader.read()

        servers.append(await asyncio.start_server(serve, "127.0.0.1", 0))
        return f"http://127.0.0.1:{servers[-1].sockets[0].getsockname()[1]}"

    yield start
    for each in (*servers, *writers):
        each.close()


def assert_blames_the_wait(chat, setting):
    [notice] = chat.texts
    assert "reading a long prompt" in notice and setting in notice and "connection" not in notice


@pytest.mark.parametrize("retries", [0, 1])
async def test_codexs_idle_timeout_is_no_failed_connection(chat, silent_server, retries):
    provider = {
        "base_url": await silent_server(HEADERS),
        "stream_idle_timeout_ms": 200,
        "stream_max_retries": retries,
    }
    chat.configure_codex(model_providers={"mock": provider})
    turn = await chat.send("Hello")
    assert_blames_the_wait(chat, "stream_idle_timeout_ms")
    causes = chat.rows(
        "SELECT data ->> 'trouble' AS cause FROM turn_events WHERE kind = 'model.error'"
    )
    assert turn.outcome == "failed" and len(causes) > retries
    assert {row.cause for row in causes} == {"timeout"}


async def test_claude_codes_timeout_is_no_server_error(claude, silent_server):
    claude.env |= {"ANTHROPIC_BASE_URL": await silent_server(b""), "API_TIMEOUT_MS": "500"}
    await claude.send("Hello")
    assert_blames_the_wait(claude, "API_TIMEOUT_MS")
