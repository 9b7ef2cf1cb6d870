"""Tests changes of Codex's login, the account's list of models, and the provider's limits."""

import json
import subprocess

import pytest
from codex_cli_bin import bundled_codex_path

from lastword.testing import Gate, Step, final, hang, prose, provider_error, shell, together, tokens
from tests.e2e.helpers import log_in

UNAVAILABLE = "failed to load configuration: application network policy is unavailable"
ACCOUNTS_MODEL = "gpt-5.5"


@pytest.fixture
def plan(chat):
    """Give Codex a ChatGPT login and its default model, with the scripted model as its backend."""
    log_in(chat)
    provider = {"mock": {"requires_openai_auth": True}}
    chat.configure_codex(model=None, chatgpt_base_url=chat.model.url, model_providers=provider)


# A new login


def cut_off_by_a_login(chat):
    """Return a step that changes the login, and hangs until Codex notices and cancels it."""
    chat.configure_codex(chatgpt_base_url=chat.model.url)

    def step(request):
        log_in(chat)
        return hang()

    return step


@pytest.mark.slow
async def test_a_turn_continues_when_the_login_changes_during_it(chat):
    chat.model.will(shell("echo ran >> count"), cut_off_by_a_login(chat), final("Done."))
    assert (await chat.send("Count once")).outcome == "answered"
    request = chat.model.last
    assert chat.texts == ["Done."]
    assert (request.text.count("Count once"), len(request.results)) == (1, 1)
    assert request.thread == chat.model.requests[0].thread


@pytest.mark.slow
async def test_a_compaction_continues_when_the_login_changes_during_it(chat):
    chat.model.will(final("Hi."), cut_off_by_a_login(chat), prose("THE SUMMARY"))
    await chat.send("Hello")
    await chat.send("/compact")
    await chat.receives("Compacted.")


@pytest.mark.parametrize("method", ["config/read", "thread/start", "turn/start"])
async def test_a_call_that_codex_refuses_during_a_login_is_made_again(chat, shim, method):
    shim(refuse={method: [UNAVAILABLE]})
    chat.model.will(final("Hi."))
    assert (await chat.send("Hello")).outcome == "answered"


@pytest.mark.slow
async def test_a_refusal_that_lasts_ends_in_a_notice(chat, shim):
    shim(refuse={"turn/start": [UNAVAILABLE] * 100})
    assert (await chat.send("Hello")).outcome == "failed"
    assert "network policy is unavailable" in chat.texts[0]


# A stale list of models


@pytest.fixture
def catalog(chat, plan):
    """Return the account's list of one model. Codex uses its own until the test serves this."""
    command = [bundled_codex_path(), "debug", "models", "--bundled"]
    bundled = subprocess.run(command, env=chat.env, capture_output=True, check=True).stdout
    chat.model.respond = refuse_other_models
    return [model for model in json.loads(bundled)["models"] if model["slug"] == ACCOUNTS_MODEL]


def refuse_other_models(request):
    if request.model == ACCOUNTS_MODEL:
        return prose("THE SUMMARY") if "compaction" in kind_of(request) else final("Hi.")
    words = f"The '{request.model}' model is not supported when using Codex with a ChatGPT account."
    return provider_error(400, words)


def kind_of(request):
    return json.loads(request.headers["x-codex-turn-metadata"])["request_kind"]


async def test_a_refused_model_suggests_the_model_command_which_reloads_the_list(chat, catalog):
    assert (await chat.send("Hello")).outcome == "failed"
    assert "/model" in chat.texts[0] and "/new" not in chat.texts[0]
    chat.model.catalog = catalog
    await chat.send("/model")
    assert [*chat.messages[-1].buttons] == [ACCOUNTS_MODEL, "Default"]


async def test_a_new_thread_keeps_the_default_that_codex_gave_it(chat, catalog):
    await chat.send("/model")
    chat.model.catalog = catalog
    assert (await chat.send("Hello")).outcome == "answered"
    assert [request.model for request in chat.model.requests] == [ACCOUNTS_MODEL]


async def test_a_turn_that_is_refused_its_model_moves_to_the_accounts_default(chat, catalog):
    chat.model.will(gate := Gate(), refuse_other_models)
    asked = chat.post("Hello")
    await gate.reached()
    chat.model.catalog = catalog
    gate.open()
    assert (await chat.turn_of(asked)).outcome == "answered"
    assert chat.texts == ["Hi."] and chat.model.last.text.count(">Hello<") == 1


@pytest.mark.slow
async def test_the_model_command_escapes_a_model_that_refuses_even_a_compaction(chat, catalog):
    chat.model.will(final("Noted."))
    await chat.send("The word is heron")
    assert (await chat.send("Hello")).outcome == "failed"
    await chat.send(f"/model {ACCOUNTS_MODEL}")
    for text in ("Again", "Once more"):
        assert (await chat.send(text)).outcome == "answered"
    assert [chat.model.last.text.count(text) for text in ("is heron", ">Again<")] == [1, 1]


# Tokens


@pytest.mark.parametrize("provider", ["OpenAI", "mock"], ids=["by the provider", "by Codex"])
@pytest.mark.parametrize("command", ["/model gpt-6.1-sol", "/compact"])
async def test_a_compactions_tokens_are_counted_once(chat, provider, command):
    def respond(request):
        if kind_of(request) != "compaction":
            return together(final("Hi."), tokens(1000))
        sealed = Step("compact", ({"type": "compaction", "encrypted_content": "SEALED"},))
        return together(sealed if provider == "OpenAI" else prose("SUMMARY"), tokens(70_000))

    chat.configure_codex(model="gpt-5.5", model_providers={"mock": {"name": provider}})
    chat.model.respond = respond
    for text in ("Hello", command, "Again", "/usage"):
        await chat.send(text)
        await chat.settle()
    assert "72,000 tokens in, 30 out" in chat.texts[-1] and "Today: 72,030" in chat.texts[-1]


# Retry-After


async def test_a_rate_limit_notice_invents_no_waiting_time(chat, each_agent):
    chat.model.will(provider_error(429, "Slow down.", retry_after=7200))
    await chat.send("Hello")
    assert "limiting requests" in chat.texts[0] and "minute" not in chat.texts[0]


async def test_a_waiting_time_in_the_providers_message_reaches_the_chat(chat, each_agent):
    kind = 429 if each_agent == "claude" else "rate_limit_exceeded"
    chat.model.will(provider_error(kind, "Please try again in 2 hours."))
    await chat.send("Hello")
    assert "limiting requests" in chat.texts[0] and "in 2 hours" in chat.texts[0]


async def test_codex_waiting_out_a_long_retry_after_is_not_called_a_stall(chat):
    chat.configure_codex(model_providers={"mock": {"stream_max_retries": 5}})  # as by default
    chat.model.will(provider_error(429, retry_after=7200))
    asked = chat.post("Hello")
    await chat.until(lambda: chat.model.count)
    await chat.until(lambda: chat.rows("SELECT 1 FROM turn_events WHERE kind = 'model.error'"))
    server = await chat.codex_supervisor.connected()
    for seconds in (300, 280):  # a wait of just under ten minutes could still succeed
        chat.clock.elapse(seconds)
        await server.probe()
    await chat.flush()
    assert not chat.rows("SELECT 1 FROM turns WHERE outcome IS NOT NULL")
    chat.clock.elapse(20)
    assert (await chat.turn_of(asked)).outcome == "failed"
    assert "limiting requests" in chat.texts[0] and "after 10 min" in chat.texts[0]
    chat.model.will(final("Back."))
    assert (await chat.send("Again")).outcome == "answered"


async def test_a_short_retry_after_does_not_limit_the_request_that_follows(chat):
    chat.configure_codex(model_providers={"mock": {"stream_max_retries": 5}})
    chat.model.will(provider_error(429, retry_after=0), gate := Gate(), final("Hi."))
    asked = chat.post("Hello")
    await gate.reached()
    server = await chat.codex_supervisor.connected()
    await server.probe()  # all that Codex said before the request has now been read
    chat.clock.elapse(400)
    await server.probe()
    gate.open()
    assert (await chat.turn_of(asked)).outcome == "answered"
