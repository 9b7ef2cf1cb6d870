"""Gives tests a readable view of a request that the agent sent to the scripted model."""

import json
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property

from .steps import Json


class Request:
    """One request to the model. It contains the whole history of its thread."""

    def __init__(self, raw: bytes, headers: Mapping[str, str]) -> None:
        self.raw = raw
        self.headers = headers
        self.at = time.perf_counter()
        self.first_in_thread: Request | None = None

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
        """Return every message that the model did not write, including the agent's context."""
        return [_text(item["content"]) for item in self.items if _is_input_message(item)]

    @property
    def results(self) -> list[str]:
        """Return the results of all the tool calls in the thread."""
        return [_text(item["output"]) for item in self.items if "output" in item]

    @property
    def text(self) -> str:
        """Return all input messages and tool results as one string.

        The model's own answers are included only if they were carried over from an earlier thread.
        """
        return _join_texts(self.items, self.first_in_thread.items if self.first_in_thread else [])

    @property
    def news(self) -> str:
        """Return the part of `text` that was added after the model's last output."""
        items = self.items
        start = len(items)
        while start and (_is_input_message(items[start - 1]) or "output" in items[start - 1]):
            start -= 1
        return _join_texts(items[start:], [])

    @property
    def images(self) -> list[str]:
        """Return the images in the thread, as data URLs."""
        contents = (item.get("content") or item.get("output") for item in self.items)
        parts = (part for content in contents if isinstance(content, list) for part in content)
        return [part["image_url"] for part in parts if "image_url" in part]

    @property
    def tools(self) -> dict[str, Json]:
        """Return the tools that the model can call directly, by `name` or `namespace.name`."""
        # A code-mode model is given its tools as an input item.
        holders = [self.body, *(i for i in self.items if i.get("type") == "additional_tools")]
        return dict(
            pair for holder in holders for pair in _tools_by_name(holder.get("tools") or [], "")
        )

    def __repr__(self) -> str:
        return f"<Request …{self.news[-200:]!r}>"


def _is_input_message(item: Json) -> bool:
    return "content" in item and item.get("role") in ("user", "developer", "system")


def _text(content: str | list[Json]) -> str:
    if isinstance(content, str):
        return content
    return "\n".join(part["text"] for part in content if "text" in part)


def _join_texts(items: list[Json], carried_over: list[Json]) -> str:
    texts = []
    for item in items:
        if _is_input_message(item) or "output" in item:
            texts.append(_text(item["output" if "output" in item else "content"]))
        elif item in carried_over and (answer := _assistant_text(item)):
            texts.append(answer)
    return "\n".join(texts)


def _assistant_text(item: Json) -> str | None:
    """Return what the model said in this item, as plain text or through the `message` tool."""
    if item.get("role") == "assistant":
        return _text(item["content"])
    if item.get("name") == "message":
        with suppress(ValueError, KeyError, TypeError):  # a script may call it with anything
            return str(json.loads(item["arguments"])["text"])
    return None


def _tools_by_name(tools: list[Json], prefix: str) -> Iterator[tuple[str, Json]]:
    for tool in tools:
        if tool["type"] == "namespace":
            yield from _tools_by_name(tool["tools"], f"{tool['name']}.")
        else:
            yield f"{prefix}{tool.get('name', tool['type'])}", tool
