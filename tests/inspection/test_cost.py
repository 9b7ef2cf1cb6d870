"""The reports estimate what the API would charge. The price library is the tests' reference."""

import json
import socket

import aiohttp
import pytest
from genai_prices import Usage, calc_price

from lastword.runtime.store.reports import people
from lastword.runtime.utils import prices
from lastword.testing import final, together, tokens

MODEL = "gpt-5.5"


def price(input, output, *, cached=0, model=MODEL, **more):
    usage = Usage(input_tokens=input, cache_read_tokens=cached, output_tokens=output, **more)
    return float(calc_price(usage, model).total_price)


def spend(records, input, output, *, cached=0, requests=1, model=MODEL):
    counts = {"input_tokens": input, "cached_input_tokens": cached, "output_tokens": output}
    records.turn(model=model, model_requests=requests, **counts)


def figures(lastword):
    return json.loads(lastword("stats", "--json"))


def test_many_short_requests_are_not_priced_as_one_long_request(records, lastword):
    spend(records, 1_000_000, 5_000, cached=900_000, requests=10)
    expected = 10 * price(100_000, 500, cached=90_000)
    assert expected < price(1_000_000, 5_000, cached=900_000)
    assert figures(lastword)["total"]["cost_usd"] == pytest.approx(expected)
    assert f"${expected:.2f}. Costs are estimates of what the API would charge" in lastword("stats")


@pytest.mark.parametrize("size", [271_999, 272_001])
def test_a_long_request_gets_the_price_of_its_size(records, lastword, size):
    spend(records, size, 100)
    assert figures(lastword)["total"]["cost_usd"] == pytest.approx(price(size, 100))


def test_new_input_is_priced_as_written_to_the_cache(records, lastword):
    model = "claude-opus-4-7"
    spend(records, 50_000, 100, cached=20_000, model=model)
    expected = price(50_000, 100, cached=20_000, cache_write_tokens=30_000, model=model)
    assert figures(lastword)["total"]["cost_usd"] == pytest.approx(expected)


def test_an_unknown_model_has_no_cost_and_makes_a_total_a_lower_bound(records, lastword):
    spend(records, 70, 7, model="smollm3")
    assert "$" not in lastword("stats") and figures(lastword)["total"]["cost_usd"] is None
    spend(records, 100_000, 1_000)
    found = figures(lastword)
    assert found["total"]["unpriced_tokens"] == 77
    assert found["by_model"]["smollm3"]["cost_usd"] is None
    assert "over $" in lastword("stats")


async def test_a_turn_shows_its_own_cost_if_its_model_is_known(records, lastword, link):
    spend(records, 100_000, 1_000)
    spend(records, 100_000, 1_000, model="smollm3")
    async with aiohttp.ClientSession() as http:
        pages = [await (await http.get(f"{link}turns/{turn}")).text() for turn in (1, 2)]
    for known, unknown in (pages, [lastword("turns", "show", turn) for turn in (1, 2)]):
        assert f"${price(100_000, 1_000):.2f} at API prices" in known
        assert "100,000 tokens" in unknown and "API prices" not in unknown


def test_a_gateways_name_for_a_model_has_that_models_price(records, lastword):
    spend(records, 1_000, 10, model=f"openai/{MODEL}")
    assert figures(lastword)["total"]["cost_usd"] == pytest.approx(price(1_000, 10))


def test_pricing_uses_no_network(monkeypatch):
    monkeypatch.delattr(socket, "socket")
    assert prices.cost_usd(MODEL, "2026-06-01", 1, 1_000, 0, 10) > 0


@pytest.mark.slow
async def test_usage_prices_each_request_by_its_own_model(chat):
    chat.model.respond = lambda request: together(final("Done."), tokens(100_000, 2_000))
    await chat.send("On a model without a price")
    await chat.send("/usage")
    assert "$" not in chat.texts[-1] and "API" not in chat.texts[-1]

    await chat.send(f"/model {MODEL}")
    await chat.send("On a known model")
    await chat.restart(crash=True)
    await chat.send("/usage")
    assert "over $" in chat.texts[-1] and "what the API would charge" in chat.texts[-1]
    [spent] = people.by_person(chat.home.database, chat.clock.now()).values()
    assert spent.last_30_days.cost_usd == pytest.approx(price(100_000, 2_000))
    assert spent.last_30_days.unpriced_tokens == 102_000
