"""The model of a chaos run. Like a real one, it knows only what its request holds.

It answers every message there that it has not answered yet. An answer counts as given when its
result or a note from the runtime says that it arrived, so a wrong note shows as a loss or a repeat.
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

_WORDING = PromptTemplates()


@dataclass
class Reading:
    """What a thread's history says."""

    asked: Counter[int] = field(default_factory=Counter)
    answered: set[int] = field(default_factory=set)
    unconfirmed: set[int] = field(default_factory=set)  # its last answer, with no word on it yet
    announced: set[int] = field(default_factory=set)
    rehearsed: set[int] = field(default_factory=set)  # answers that it has sent as progress
    ran: bool = False
    prompted: bool = False  # by a reminder or a recovery

    @property
    def open(self) -> list[int]:
        return [number for number in self.asked if number not in self.answered]

    def read(self, request: Request) -> "Reading":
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
                    self._close(_answers(text))
            elif item.get("role") in ("user", "system"):
                for part in item["content"]:
                    self._told(part.get("text", ""))
        return self

    def _told(self, text: str) -> None:
        for said in re.findall(r"^<channel .*?</channel>", text, re.DOTALL | re.MULTILINE):
            self.asked.update(map(int, QUESTION.findall(said)))
        for note in re.findall(r"^<lastword>(.*?)</lastword>", text, re.DOTALL | re.MULTILINE):
            if _says(note, "arrived") or _says(note, "undelivered"):
                self._close(self.unconfirmed)
            elif note.startswith(_WORDING("claude.lost_call")):
                if '"final": false' in note:
                    self.rehearsed |= _answers(note.replace("\\n", " "))
                else:
                    self.unconfirmed = _answers(note.replace("\\n", " ")) or self.unconfirmed
            elif _says(note, "recovery"):
                self.announced, self.prompted = set(map(int, PROGRESS.findall(note))), True
            elif _says(note, "reminder_message_tool_only"):
                self.prompted = True

    def _close(self, numbers: set[int]) -> None:
        self.answered |= numbers
        self.unconfirmed, self.ran, self.prompted = set(), False, False


class Model:
    def __init__(self, seed: int, workspace: Path) -> None:
        self.workspaces = [workspace]  # a file that it sends is put in each
        self.seen_twice: set[int] = set()
        self.answering = asyncio.Event()  # set as each answer leaves
        self._seed = seed

    async def __call__(self, request: Request) -> Step:
        reading = Reading().read(request)
        self.seen_twice |= {number for number, times in reading.asked.items() if times > 1}
        if not (numbers := reading.open):
            return final(IDLE)
        dice = random.Random(f"{self._seed} {numbers[0]}")
        announces, runs, forgets, omits = (dice.random() < p for p in (0.3, 0.25, 0.04, 0.1))
        await asyncio.sleep(dice.uniform(0.02, 0.4))
        if announces and numbers[0] not in reading.announced:
            return progress(f"Working on P{numbers[0]}.")
        if runs and not reading.ran:
            return shell(f"sleep {dice.uniform(0, 0.5):.2f}", login=False)
        if forgets and not reading.prompted:
            return prose("Done, I think.")
        first = numbers[0]
        if self._kind(first) == "rehearsed" and first not in reading.rehearsed:
            return progress(self._answer(first))
        self.answering.set()
        files = [self._file(each) for each in numbers if self._kind(each) == "file"]
        answers = [*map(self._answer, numbers)]
        if len("\n\n".join(answers)) > LONG_CHARS and reading.rehearsed.intersection(numbers):
            # It would go as a file, and so say again in another form what it has sent as progress.
            answers = [
                text if number in reading.rehearsed else " ".join(_pieces(text))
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
            case (
                "rehearsed"
            ):  # each piece fills a message, so it is the same part whatever follows it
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
    return [each[0] for each in PIECE.finditer(text)]


def _says(note: str, key: str) -> bool:
    return note.startswith(_WORDING(f"notes.{key}").partition("{")[0])
