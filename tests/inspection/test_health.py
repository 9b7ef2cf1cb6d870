"""The /healthz and /metrics routes report the bot's state."""

import pytest
from aiohttp import web
from aiohttp.test_utils import TestClient, TestServer
from prometheus_client.parser import text_string_to_metric_families

from lastword.runtime.store.pruning import prune
from lastword.runtime.utils.home import Home
from lastword.web.health import routes

BEARER = {"Authorization": "Bearer sesame"}


@pytest.fixture
def parts():
    return dict.fromkeys(["intake", "codex", "outbox", "store"])


@pytest.fixture
async def client(records, parts):
    records.turn("before the bot started")
    records.turn("open when the bot started", outcome=None)
    app = web.Application()
    app.add_routes(routes("sesame", lambda: parts, list, lambda: 0, records.path))
    async with TestClient(TestServer(app)) as client:
        yield client


async def scrape(client):
    text = await (await client.get("/metrics", headers=BEARER)).text()
    return {
        (sample.name.removeprefix("lastword_"), *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }


async def test_health_names_the_failing_part_and_gives_reasons_only_with_the_token(client, parts):
    assert (await client.get("/healthz")).status == 200

    parts["outbox"] = "telegram:1001 is stuck"

    response = await client.get("/healthz")
    assert (response.status, await response.json()) == (503, {"ok": False, "failing": ["outbox"]})
    body = await (await client.get("/healthz", headers=BEARER)).json()
    assert body["reasons"] == {"outbox": "telegram:1001 is stuck"}
    metrics = await scrape(client)
    assert (metrics["healthy", "outbox"], metrics["healthy", "codex"]) == (0, 1)


@pytest.mark.parametrize("offered", ["", "Bearer wrong", "Bearer sésame", "sesame"])
async def test_metrics_need_the_token(client, offered):
    assert (await client.get("/metrics", headers={"Authorization": offered})).status == 401


async def test_each_turn_is_counted_once_and_a_prune_lowers_nothing(client, records):
    records.turn(took=3, input_tokens=100)
    first = await scrape(client)
    assert first["turns_total", "answered"] == 1
    assert first["final_seconds_sum",] == 3
    assert first["open_turns",] == first["unanswered_inputs",] == 1
    assert first["oldest_unanswered_seconds",] >= 60

    records.end(2)
    second = await scrape(client)
    assert prune(Home(records.path.parent), records.now + 1).turns == 3
    records.turn(outcome="failed", input_tokens=11)
    third = await scrape(client)

    assert second["turns_total", "answered"] == third["turns_total", "answered"] == 2
    assert third["turns_total", "failed"] == 1
    assert third["tokens_total", "input"] == 111
    assert third["sends_total", "final", "confirmed"] == 2
    assert third["open_turns",] == third["unanswered_inputs",] == 0


async def test_an_unreadable_database_shows_as_an_unhealthy_store(client, records):
    records.turn()
    records.sql("ALTER TABLE inbox RENAME TO away")
    assert (await scrape(client))["healthy", "store"] == 0
    records.sql("ALTER TABLE away RENAME TO inbox")
    metrics = await scrape(client)
    assert (metrics["healthy", "store"], metrics["turns_total", "answered"]) == (1, 1)


async def test_the_authorization_scheme_is_case_insensitive(client):
    offered = {"Authorization": BEARER["Authorization"].replace("Bearer", "bearer")}
    assert (await client.get("/metrics", headers=offered)).status == 200
