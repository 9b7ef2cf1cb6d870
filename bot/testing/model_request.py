"""What the model was sent."""

import json
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any

Json = dict[str, Any]


class Request:
    """One model request. Each carries its thread's whole history."""

    def __init__(self, raw: bytes, headers: Mapping[str, str]) -> None:
        self.raw = raw
        self.headers = headers
        self.at = time.perf_counter()
        self.opening: Request | None = None  # the first request of its thread

    @cached_property
    def body(self) -> Json:
        return dict(json.loads(self.raw))

    @property
    def thread(self) -> str:
        return self.headers.get("thread-id", "")

    @property
    def model(self) -> str:
        return str(self.body["model"])

    @property
    def items(self) -> list[Json]:
        return list(self.body["input"])

    @property
    def texts(self) -> list[str]:
        """Each message that the model did not write itself, Codex's own context included."""
        return [_text(item["content"]) for item in self.items if _is_told(item)]

    @property
    def results(self) -> list[str]:
        """What its tool calls returned."""
        return [_text(item["output"]) for item in self.items if "output" in item]

    @property
    def text(self) -> str:
        """All the messages and tool results, joined, with the answers from an earlier thread."""
        return _joined(self.items, self.opening.items if self.opening else [])

    @property
    def news(self) -> str:
        """The part of `text` that came after the model last wrote anything."""
        items = self.items
        start = len(items)
        while start and (_is_told(items[start - 1]) or "output" in items[start - 1]):
            start -= 1
        return _joined(items[start:], [])

    @property
    def images(self) -> list[str]:
        """As data URLs."""
        contents = (item.get("content") or item.get("output") for item in self.items)
        parts = (part for each in contents if isinstance(each, list) for part in each)
        return [part["image_url"] for part in parts if "image_url" in part]

    @property
    def tools(self) -> dict[str, Json]:
        """The tools offered directly, by `name` or `namespace.name`."""
        # A code-mode model is given its tools as an input item.
        holders = [self.body, *(i for i in self.items if i.get("type") == "additional_tools")]
        return dict(pair for holder in holders for pair in _named(holder.get("tools") or [], ""))

    def __repr__(self) -> str:
        return f"<Request …{self.news[-200:]!r}>"


def _is_told(item: Json) -> bool:
    return "content" in item and item.get("role") in ("user", "developer", "system")


def _text(content: str | list[Json]) -> str:
    if isinstance(content, str):
        return content
    return "\n".join(part["text"] for part in content if "text" in part)


def _joined(items: list[Json], carried_over: list[Json]) -> str:
    texts = []
    for item in items:
        if _is_told(item) or "output" in item:
            texts.append(_text(item["output" if "output" in item else "content"]))
        elif item in carried_over and (answer := _answer(item)):
            texts.append(answer)
    return "\n".join(texts)


def _answer(item: Json) -> str | None:
    """What the model said with this item, in prose or through the `message` tool."""
    if item.get("role") == "assistant":
        return _text(item["content"])
    if item.get("name") == "message":
        with suppress(ValueError, KeyError, TypeError):  # a script may call it with anything
            return str(json.loads(item["arguments"])["text"])
    return None


def _named(tools: list[Json], prefix: str) -> Iterator[tuple[str, Json]]:
    for tool in tools:
        if tool["type"] == "namespace":
            yield from _named(tool["tools"], f"{tool['name']}.")
        else:
            yield f"{prefix}{tool.get('name', tool['type'])}", tool
