"""Computes the Prometheus metrics from the database each time they are scraped.

Counters start at 0 with the process, so pruning the database never lowers one.
"""

import logging
import time
from collections.abc import Mapping, Sequence

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest

from ..runtime.outbox.alerts import Fault
from ..runtime.store.reports.counters import Activity, ActivityReader
from ..runtime.turn.effects import Outcome
from ..runtime.utils.clock import from_timestamp
from ..runtime.utils.errors import LastwordError

log = logging.getLogger(__name__)

_SECONDS = (0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 900, 3600)


class Metrics:
    def __init__(self, reader: ActivityReader) -> None:
        self._reader = reader
        self._registry = registry = CollectorRegistry()

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(f"lastword_{name}", meaning, labels, registry=registry)

        def gauge(name: str, meaning: str, *labels: str) -> Gauge:
            return Gauge(f"lastword_{name}", meaning, labels, registry=registry)

        def histogram(name: str, meaning: str) -> Histogram:
            return Histogram(f"lastword_{name}", meaning, buckets=_SECONDS, registry=registry)

        self._healthy = gauge("healthy", "1 if the part works", "part")
        self._fault = gauge("fault", "1 while an owner must mend this", "cause", "subject")
        self._turns = counter("turns", "Ended turns", "outcome")
        self._releases = counter("releases", "Answered turns", "released_by")
        self._reminders = counter("reminders", "Reminders to answer")
        self._requests = counter("model_requests", "Model requests of ended turns")
        self._tokens = counter("tokens", "Tokens of ended turns", "kind")
        self._cached = counter("cached_input_tokens", "The input tokens read from the cache")
        self._first_word = histogram("first_word_seconds", "From a turn's start to its first word")
        self._final = histogram("final_seconds", "From a turn's start to its confirmed final")
        self._sends = counter("sends", "Sends that the outbox is done with", "intent", "state")
        self._attempts = counter("send_attempts", "Calls to the channel for those sends")
        self._open = gauge("open_turns", "Turns under way")
        self._unsent = gauge("unsent_sends", "Sends in the outbox")
        self._unanswered = gauge("unanswered_inputs", "Inputs that are owed a last word")
        self._oldest = gauge("oldest_unanswered_seconds", "How long the oldest of them has waited")
        self._loaded = gauge("loaded_conversations", "Conversations in the bot's memory")
        # increase() misses the first count of a series that did not start at 0.
        for outcome in Outcome:
            self._turns.labels(outcome)

    def scrape(
        self, problems: Mapping[str, str | None], faults: Sequence[Fault], loaded_conversations: int
    ) -> bytes:
        """Update the metrics with the activity since the last scrape, and return their text."""
        self._loaded.set(loaded_conversations)
        self._fault.clear()
        for fault in faults:
            self._fault.labels(fault.cause, fault.subject).set(1)
        for part, problem in problems.items():
            self._healthy.labels(part).set(not problem)
        try:
            self._update(self._reader.poll())
        except LastwordError as error:
            log.warning("The metrics are stale: %s", error)
            self._healthy.labels("store").set(0)
        return generate_latest(self._registry)

    def _update(self, activity: Activity) -> None:
        for turn in activity.turns:
            self._turns.labels(turn["outcome"]).inc()
            self._reminders.inc(turn["reminders"])
            self._requests.inc(turn["model_requests"])
            self._cached.inc(turn["cached_input_tokens"])
            for kind in ("input", "output"):
                self._tokens.labels(kind).inc(turn[f"{kind}_tokens"])
            if turn["released_by"]:
                self._releases.labels(turn["released_by"]).inc()
            if turn["first_word_s"] is not None:
                self._first_word.observe(turn["first_word_s"])
            if turn["final_s"] is not None:
                self._final.observe(turn["final_s"])
        for send in activity.sends:
            self._sends.labels(send["intent"], send["state"]).inc()
            self._attempts.inc(send["attempts"])
        self._open.set(activity.open_turns)
        self._unsent.set(activity.unsent)
        self._unanswered.set(activity.unanswered)
        oldest = activity.oldest_unanswered_at
        self._oldest.set(max(0, time.time() - from_timestamp(oldest)) if oldest else 0)
