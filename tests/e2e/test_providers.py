"""Tests recovery from a provider's refusals, and unusual responses of real models."""

import base64

import pytest
from aiohttp import web

from lastword.testing import (
    Gate,
    ScriptedModel,
    Step,
    call,
    final,
    hang,
    picture,
    prose,
    provider_error,
    shell,
    together,
    tokens,
)
from tests.e2e.helpers import REASONING


def refusing(what, refusal):
    return lambda request: refusal if what(request) else final("Here.")


async def with_history(chat):
    chat.model.will(together(Step("think", (REASONING,)), shell("echo $((6 * 707))")), final("Hi."))
    await chat.send("Work it out")


@pytest.mark.parametrize(
    ("refusal", "first"),
    [
        (provider_error(400, "Bad request."), "answered"),
        (provider_error("invalid_image", "Unsupported image."), "answered"),
        (provider_error(500, "image input is not supported"), "failed"),
    ],
    ids=repr,
)
@pytest.mark.slow
async def test_a_refused_photo_is_left_out_and_the_rest_is_kept(chat, refusal, first):
    await with_history(chat)
    chat.model.respond = refusing(lambda request: request.images, refusal)
    assert (await chat.send("Look", photo=picture())).outcome == first
    await chat.restart()
    assert (await chat.send("And now?")).outcome == "answered"
    assert (await chat.send("And then?")).model_requests == 1
    request = chat.model.last
    assert "4242" in request.text and b"SEALED" in request.raw
    assert request.text.count(">Look") == request.text.count("refused the picture") == 1


async def test_compact_gets_past_a_photo_that_is_refused_later(chat):
    chat.model.will(final("A cat."))
    await chat.send("Look", photo=picture())
    chat.model.respond = lambda r: provider_error(400) if r.images else prose("THE SUMMARY")
    await chat.send("/compact")
    await chat.receives("Compacted.")
    chat.model.will(final("Here."))
    await chat.send("And now?")
    assert "THE SUMMARY" in chat.model.last.text and not chat.model.last.images


async def test_reasoning_that_another_account_cannot_read_is_left_out(chat):
    await with_history(chat)
    refusal = provider_error(400, "It could not be verified.", code="invalid_encrypted_content")
    chat.model.respond = refusing(lambda request: b"SEALED" in request.raw, refusal)
    assert (await chat.send("And now?")).outcome == "answered"
    assert "4242" in chat.model.last.text


@pytest.mark.slow
@pytest.mark.parametrize(("poison", "kept"), [("POISON", "4242"), ("4242", "<sent>Hi.</sent>")])
async def test_a_thread_that_keeps_failing_loses_no_more_than_it_must(chat, poison, kept):
    await with_history(chat)
    chat.model.respond = refusing(lambda request: poison in request.text, provider_error(400))
    turns = [await chat.send(text) for text in ("POISON", "And now?", "And then?")]
    assert [turn.outcome for turn in turns] == ["failed", "answered", "answered"]
    text = chat.model.last.text
    assert kept in text and "Tell the person so" in text and text.count("And now?") == 1


@pytest.mark.slow
async def test_a_refusal_with_another_cause_costs_no_history(chat):
    await with_history(chat)
    chat.model.respond = lambda request: provider_error(400, "Unknown parameter.")
    await chat.send("One", photo=picture())
    await chat.send("Two")
    assert ["Unknown parameter" in text for text in chat.texts] == [False, True, True]
    chat.model.will(final("Back."))
    await chat.send("Three")
    assert chat.model.last.thread == chat.model.requests[0].thread and chat.model.last.images
    await chat.until(lambda: len([*chat.codex_home.glob("sessions/*/*/*/*")]) == 1, "no copies")


@pytest.mark.slow
async def test_errors_are_classified_by_code_status_and_message(chat):
    for step, words in [
        (provider_error(400, code="context_length_exceeded"), "no longer fits"),
        (provider_error(429, type="insufficient_quota"), "no credit"),
        (provider_error(400, type="exceed_context_size_error", code=400), "no longer fits"),
        (provider_error("insufficient_quota"), "no credit"),
        (provider_error(429, type="usage_not_included"), "no credit"),
        (provider_error(402), "no credit"),
        (provider_error(400, "Your credit balance is too low."), "no credit"),
        (provider_error(400, code="invalid_api_key"), "lastword login"),
        (provider_error("any", "Incorrect API key provided."), "lastword login"),
        (provider_error(404, "model 'qwen' not found"), "/model"),
        (provider_error(400, code="rate_limit_exceeded"), "limiting requests"),
        (provider_error("usage_limit_reached"), "until the limit resets"),
    ]:
        chat.model.will(step)
        await chat.send("Hello")
        assert words in chat.texts[-1], step.parts


async def test_no_request_leaves_after_a_release_when_compaction_is_due(chat, shim):
    shim(delay={"turn/interrupt": 0.3})
    chat.model.will(together(final("One."), tokens(260_000, 2000)))
    assert ((await chat.send("Hello")).model_requests, chat.model.count) == (1, 1)
    chat.model.will(prose("THE SUMMARY"), final("Two."))
    assert (await chat.send("Again")).model_requests == 1
    assert "THE SUMMARY" in chat.model.last.text


async def test_a_model_that_is_reasoning_has_not_stalled(chat):
    begins = Step("think", ({"type": "response.output_item.added", "item": REASONING},))
    chat.model.will(together(begins, gate := Gate(), Step("end", (REASONING,)), final("Got it.")))
    asked = chat.post("Think hard")
    await gate.reached()
    server = await chat.codex_supervisor.connected()
    for _ in range(12):
        await server.probe()
        await chat.flush()
        chat.clock.elapse(chat.codex_supervisor.stall_timeout_s / 6)
    gate.open()
    assert (await chat.turn_of(asked)).outcome == "answered"


async def test_a_partial_answer_is_joined_to_the_rest_and_never_sent_alone(chat):
    chat.configure(agent={"delivery": "automatic"})
    part = Step("partial", (prose("First.").parts[0] | {"phase": "partial_answer"},))
    chat.model.will(together(part, shell("true")), prose("Second."))
    await chat.send("Hello")
    assert chat.texts == ["First.\n\nSecond."]
    chat.model.will(together(part, shell("true")), provider_error(500))
    assert (await chat.send("Again")).outcome == "failed"


async def test_a_steer_that_codex_does_not_answer_holds_nothing_up_after_stop(chat, shim):
    shim(drop=["turn/steer"], log=str(log := chat.folder / "methods"))
    chat.model.will(hang(), final("Next."))
    chat.post("Work")
    await chat.until(lambda: chat.model.count)
    chat.post("And this")
    await chat.until(lambda: "turn/steer" in log.read_text())
    await chat.send("/stop")
    pid = chat.codex_supervisor.pid
    assert ((await chat.send("Hello")).outcome, chat.codex_supervisor.pid) == ("answered", pid)


class ImageGeneratingModel(ScriptedModel):
    async def _serve(self, http):
        if not http.path.endswith("/images/generations"):
            return await super()._serve(http)
        data = [{"b64_json": base64.b64encode(picture()).decode()}]
        return web.json_response({"created": 1, "data": data})


@pytest.mark.parametrize("by_sub_agent", [False, True])
async def test_a_generated_picture_reaches_the_chat(chat, by_sub_agent):
    async with ImageGeneratingModel() as model:
        headers = {"x-openai-actor-authorization": "made up"}  # so that Codex offers the tool
        provider = {"base_url": model.url, "http_headers": headers}
        chat.configure_codex(model_providers={"mock": provider})
        first = draw = call("image_gen", "imagegen", {"prompt": "A cat"})
        if by_sub_agent:
            model.will(draw, prose("Drawn."), when=lambda request: "Hello" not in request.text)
            first = call("multi_agent_v1", "spawn_agent", {"message": "Draw"})
        model.will(first, gate := Gate(), final("There."))
        asked = chat.post("Hello")
        await chat.until(lambda: chat.messages)
        gate.open()
        await chat.turn_of(asked)
    drawn, answer = chat.messages
    assert (drawn.file.data, answer.text) == (picture(), "There.")
