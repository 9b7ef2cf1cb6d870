"""Judges a chaos run only by what the chats showed, without reading Lastword's tables.

Message 7 reads "Q7", and progress on it reads "P7". Its answer consists of pieces, such as "A7.1/2"
and "A7.2/2", in messages or in files. A long piece ends with "Z7.1", so that its tail can be
identified if it is split. No piece or tail may appear twice unless it is marked as a repeat. Any
other message of the bot's is a notice, except the model's `IDLE`.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from lastword.testing.fake_telegram.server import ApiCall
from lastword.testing.fake_telegram.state import File, Message

MARK = "↻ may be a repeat"
IDLE = "I have answered everything already."
WHOLE = "That was the opening."
QUESTION = re.compile(r"\bQ(\d+)\b")
PIECE = re.compile(r"\bA(\d+)\.(\d+)/(\d+)\b")
TAIL = re.compile(r"\bZ(\d+)\.(\d+)\b")
PROGRESS = re.compile(r"\bP(\d+)\b")
STATUS_LINE = re.compile(r".+ · (\d+ min )?\d+ s")


@dataclass
class Verdict:
    """The outcome of a run. The integers are the numbers of the users' messages."""

    answered: list[int] = field(default_factory=list)
    noticed: list[int] = field(default_factory=list)  # their last word was a notice
    lost: list[int] = field(default_factory=list)
    unmarked: list[Message] = field(default_factory=list)  # repeats without the mark
    marked: list[Message] = field(default_factory=list)  # repeats with the mark
    marked_firsts: list[Message] = field(default_factory=list)  # marked, but the only copy
    misrouted: list[Message] = field(default_factory=list)
    needless: list[Message] = field(default_factory=list)  # the model was run for nothing
    notices: list[Message] = field(default_factory=list)


def judge(asked: Sequence[Message], shown: Sequence[Message]) -> Verdict:
    """Compare the users' messages with the bot's. Both sequences are oldest first."""
    verdict = Verdict()
    questions, replies = defaultdict(dict), defaultdict(list)
    for message in asked:
        questions[place(message)][int(QUESTION.search(message.text)[1])] = message
    for message in shown:
        if not is_status(message):
            replies[place(message)].append(message)
    for where in questions.keys() | replies.keys():
        _judge_conversation(questions[where], replies[where], verdict)
    return verdict


def is_status(message: Message) -> bool:
    """Return whether this is a status message. A search for a lost one takes its button away."""
    return message.is_status or bool(STATUS_LINE.fullmatch(message.text))


def carries(call: ApiCall, answer: str) -> bool:
    """Return whether an API call contains any part of `answer`, even just a tail or a file."""
    files = (value.data.decode() for value in call.params.values() if isinstance(value, File))
    return bool(_answer_numbers(" ".join([call.text, *files])) & _answer_numbers(answer))


def _answer_numbers(text: str) -> set[str]:
    return {found[0] for found in (*PIECE.findall(text), *TAIL.findall(text))}


def place(message: Message) -> tuple[int, int | None]:
    return message.room.id, message.topic


def _judge_conversation(
    questions: dict[int, Message], replies: list[Message], verdict: Verdict
) -> None:
    said = set()
    missing = {}  # by message: the pieces of its answer that have not shown
    passed = set()  # skipped for a later message, so no later notice can belong to them
    noticed = set()
    last_notice, room_for_notices = None, 0
    for reply in replies:
        text = reply.text.removesuffix(MARK).strip()
        text += f" {reply.file.data.decode()}" if reply.file else ""
        pieces = [tuple(map(int, found)) for found in PIECE.findall(text)]
        tails = {(int(number), f"tail {piece}") for number, piece in TAIL.findall(text)}
        about = {found[0] for found in (*pieces, *tails)} | set(map(int, PROGRESS.findall(text)))
        if about - questions.keys():
            verdict.misrouted.append(reply)
            continue
        if about:
            contents = {piece[:2] for piece in pieces} | tails or {text}
            # The file that holds the whole of a long answer has its opening too, by design.
            itself = {text} if text.startswith(WHOLE) else contents
            is_repeat, last_notice = bool(itself & said), None
            said |= contents | itself
            for number, piece, of in pieces:
                missing.setdefault(number, set(range(1, of + 1))).discard(piece)
                passed |= {other for other in questions if other < number and other not in missing}
        elif text == IDLE:
            verdict.needless.append(reply)
            continue
        else:
            # A notice names no message, so it counts for all those that were waiting.
            waiting = {n for n, q in questions.items() if q.id < reply.id and missing.get(n, True)}
            if text != last_notice:
                room_for_notices = 1
            room_for_notices += max(0, len(waiting - passed - noticed) - (text != last_notice))
            is_repeat = text == last_notice and (MARK in reply.text or room_for_notices <= 0)
            room_for_notices -= not is_repeat
            noticed, last_notice = noticed | (waiting - passed), text
            if not is_repeat:
                verdict.notices.append(reply)
        if MARK in reply.text:
            (verdict.marked if is_repeat else verdict.marked_firsts).append(reply)
        elif is_repeat:
            verdict.unmarked.append(reply)
    for number in questions:
        if missing.get(number) == set():
            verdict.answered.append(number)
        else:
            (verdict.noticed if number in noticed else verdict.lost).append(number)
