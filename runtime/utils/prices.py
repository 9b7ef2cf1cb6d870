"""Estimates what a provider's API would charge for tokens, from the prices in genai-prices.

The prices come with that package, so nothing here uses the network. Reports price the stored token
counts when they are read. A turn therefore never loads the prices, and a newer package also prices
the earlier turns of a model that was unknown then.
"""

import math
import re
from datetime import UTC, datetime
from functools import lru_cache
from typing import NamedTuple

COST_NOTE = "Costs are estimates of what the API would charge, also on a subscription."

# Long requests cost more for each token, from sizes such as 200,000 and 272,000 tokens on. Sizes
# are rounded up to this common divisor of those limits, so that few distinct prices are looked up.
_SIZE_STEP = 8_000
_GATEWAY_PREFIX = re.compile(r"^(openai|anthropic)/")  # as in openai/gpt-5.5


class _Rates(NamedTuple):
    """US dollars for one token."""

    uncached: float
    cached: float
    output: float


def cost_usd(
    model: str | None,
    day: str,
    requests: int,
    input_tokens: int,
    cached_input_tokens: int,
    output_tokens: int,
) -> float | None:
    """Return the cost of some requests on a day (`YYYY-MM-DD`), or None if the model is unknown.

    All are priced as requests of their average size.
    """
    steps = math.ceil(input_tokens / max(requests, 1) / _SIZE_STEP)
    rates = (
        _rates(_GATEWAY_PREFIX.sub("", model), day, max(steps, 1) * _SIZE_STEP) if model else None
    )
    if not rates:
        return None
    return (
        max(input_tokens - cached_input_tokens, 0) * rates.uncached
        + cached_input_tokens * rates.cached
        + output_tokens * rates.output
    )


def format_cost(usd: float | None, unpriced_tokens: int = 0) -> str:
    """Return a cost such as "$1.20", or "" for None. Unpriced tokens make it a lower bound."""
    if usd is None:
        return ""
    if unpriced_tokens:
        return f"over ${math.floor(usd * 100) / 100:,.2f}"
    return "under $0.01" if 0 < usd < 0.005 else f"${usd:,.2f}"


@lru_cache(maxsize=10_000)
def _rates(model: str, day: str, size: int) -> _Rates | None:
    from genai_prices import Usage, calc_price  # It takes 0.1 s and 11 MB.

    when = datetime.fromisoformat(day).replace(tzinfo=UTC)
    try:
        # The agents have every request cached, so input that is not read from the cache is written
        # to it. Some providers charge more for that.
        written = Usage(input_tokens=size, cache_write_tokens=size, output_tokens=size)
        uncached = calc_price(written, model, genai_request_timestamp=when)
        read = Usage(input_tokens=size, cache_read_tokens=size)
        cached = calc_price(read, model, genai_request_timestamp=when)
    except LookupError:
        return None
    prices = (uncached.input_price, cached.input_price, uncached.output_price)
    return _Rates(*(float(price) / size for price in prices))
