"""Simulates the model for chaos runs. Like a real model, it knows only what each request holds.

It answers every message in the request that it has not answered yet. An answer counts as given when
its tool result or a note from the runtime says that it arrived. A wrong note therefore shows up as
a lost or repeated answer.
"""

import asyncio
import json
import random
import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from chaos_judge import IDLE, PIECE, PROGRESS, QUESTION

from lastword.channels.telegram.formatting import LONG_CHARS, TEXT_ROOM
from lastword.runtime.prompting.templates import PromptTemplates
from lastword.testing import final, message, progress, prose, shell
from lastword.testing.model_request import Request
from lastword.testing.steps import Step

_TEMPLATES = PromptTemplates()


@dataclass
class ThreadState:
    """What a thread's history says about which messages were asked and answered."""

    asked: Counter[int] = field(default_factory=Counter)
    answered: set[int] = field(default_factory=set)
    unconfirmed: set[int] = field(default_factory=set)  # the last answer, until it is confirmed
    announced: set[int] = field(default_factory=set)
    rehearsed: set[int] = field(default_factory=set)  # answers that it has sent as progress
    ran: bool = False
    prompted: bool = False  # by a reminder or a recovery

    @property
    def open(self) -> list[int]:
        return [number for number in self.asked if number not in self.answered]

    def read(self, request: Request) -> "ThreadState":
        calls, commands = {}, set()
        for item in request.items:
            if item.get("type") == "function_call":
                arguments = json.loads(item["arguments"])
                text = arguments.get("text", "")
                if arguments.keys() & {"cmd", "command"}:
                    commands.add(item["call_id"])
                self.announced |= set(map(int, PROGRESS.findall(text)))
                if arguments.get("final") is False:
                    self.rehearsed |= _answers(text)
                else:
                    calls[item["call_id"]] = text
                    self.unconfirmed = _answers(text) or self.unconfirmed
            elif "output" in item:
                text, result = calls.get(item["call_id"], ""), str(item["output"])
                self.ran |= item["call_id"] in commands
                if _answers(text) and "Delivered" in result:
                    self._mark_answered(_answers(text))
            elif item.get("role") in ("user", "system"):
                for part in item["content"]:
                    self._read_input(part.get("text", ""))
        return self

    def _read_input(self, text: str) -> None:
        for envelope in re.findall(r"^<channel .*?</channel>", text, re.DOTALL | re.MULTILINE):
            self.asked.update(map(int, QUESTION.findall(envelope)))
        for note in re.findall(r"^<lastword>(.*?)</lastword>", text, re.DOTALL | re.MULTILINE):
            if _is_note(note, "arrived") or _is_note(note, "undelivered"):
                self._mark_answered(self.unconfirmed)
            elif note.startswith(_TEMPLATES("claude.lost_call")):
                if '"final": false' in note:
                    self.rehearsed |= _answers(note.replace("\\n", " "))
                else:
                    self.unconfirmed = _answers(note.replace("\\n", " ")) or self.unconfirmed
            elif _is_note(note, "recovery"):
                self.announced, self.prompted = set(map(int, PROGRESS.findall(note))), True
            elif _is_note(note, "reminder_message_tool_only"):
                self.prompted = True

    def _mark_answered(self, numbers: set[int]) -> None:
        self.answered |= numbers
        self.unconfirmed, self.ran, self.prompted = set(), False, False


class Model:
    """Chooses the scripted model's next step, with seeded variety in how it answers."""

    def __init__(self, seed: int, workspace: Path) -> None:
        self.workspaces = [workspace]  # each gets a copy of every file that is sent
        self.seen_twice: set[int] = set()
        self.answering = asyncio.Event()  # set as each answer leaves
        self._seed = seed

    async def __call__(self, request: Request) -> Step:
        state = ThreadState().read(request)
        self.seen_twice |= {number for number, times in state.asked.items() if times > 1}
        if not (numbers := state.open):
            return final(IDLE)
        rng = random.Random(f"{self._seed} {numbers[0]}")
        announces, runs, forgets, omits = (rng.random() < p for p in (0.3, 0.25, 0.04, 0.1))
        await asyncio.sleep(rng.uniform(0.02, 0.4))
        if announces and numbers[0] not in state.announced:
            return progress(f"Working on P{numbers[0]}.")
        if runs and not state.ran:
            return shell(f"sleep {rng.uniform(0, 0.5):.2f}", login=False)
        if forgets and not state.prompted:
            return prose("Done, I think.")
        first = numbers[0]
        if self._kind(first) == "rehearsed" and first not in state.rehearsed:
            return progress(self._answer(first))
        self.answering.set()
        files = [self._file(number) for number in numbers if self._kind(number) == "file"]
        answers = [*map(self._answer, numbers)]
        if len("\n\n".join(answers)) > LONG_CHARS and state.rehearsed.intersection(numbers):
            # This would be sent as a file, which would repeat its progress in another form.
            answers = [
                text if number in state.rehearsed else " ".join(_pieces(text))
                for number, text in zip(numbers, answers, strict=True)
            ]
        text = "\n\n".join(answers)
        return (message if omits else final)(text, files=files)

    def _kind(self, number: int) -> str:
        kinds = {"short": 84, "long": 6, "rehearsed": 4, "file": 6}
        return random.Random(f"{self._seed} kind {number}").choices([*kinds], [*kinds.values()])[0]

    def _answer(self, number: int) -> str:
        match self._kind(number):
            case "long":  # two of its pieces do not fit in one message
                return _long(number, pieces=3, chars=2500)
            case "rehearsed":  # each piece fills a message, so later text cannot change its part
                return _long(number, pieces=2, chars=TEXT_ROOM - 2)
            case "file":
                return f"A{number}.1/2"
        return f"A{number}.1/1"

    def _file(self, number: int) -> str:
        name = f"answer-{number}.txt"
        for workspace in self.workspaces:
            (workspace / name).write_text(f"A{number}.2/2")
        return name


def _long(number: int, pieces: int, chars: int) -> str:
    texts = []
    for piece in range(1, pieces + 1):
        start, end = f"A{number}.{piece}/{pieces}{' and so on' * chars}", f" Z{number}.{piece}"
        texts.append(start[: chars - len(end) - 1] + f".{end}")
    return "\n\n".join(texts)


def _answers(text: str) -> set[int]:
    return {int(number) for number, _, _ in PIECE.findall(text)}


def _pieces(text: str) -> list[str]:
    return [found[0] for found in PIECE.finditer(text)]


def _is_note(note: str, key: str) -> bool:
    return note.startswith(_TEMPLATES(f"notes.{key}").partition("{")[0])
