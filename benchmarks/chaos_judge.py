"""Judges a chaos run by what the chats showed. It knows nothing of Lastword's tables.

Message 7 reads "Q7". Its answer is the pieces "A7.1/2" and "A7.2/2", in messages or in files,
and progress on it is "P7". A long piece ends with "Z7.1", so its tail has a name of its own when
it is cut in two. No piece or tail may show twice unless the part that holds it is marked.
Whatever else the bot shows is a notice, but for the model's `IDLE`.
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


@dataclass
class Verdict:
    """Messages are named by their numbers."""

    answered: list[int] = field(default_factory=list)
    noticed: list[int] = field(default_factory=list)  # their last word was a notice
    lost: list[int] = field(default_factory=list)
    unmarked: list[Message] = field(default_factory=list)  # repeats
    marked: list[Message] = field(default_factory=list)  # repeats
    marked_firsts: list[Message] = field(default_factory=list)  # the copy in doubt never showed
    misrouted: list[Message] = field(default_factory=list)
    needless: list[Message] = field(default_factory=list)  # the model was run for nothing
    notices: list[Message] = field(default_factory=list)


def judge(asked: Sequence[Message], shown: Sequence[Message]) -> Verdict:
    """`asked` is what people posted, and `shown` is what the bot did. Both are oldest first."""
    verdict = Verdict()
    questions, replies = defaultdict(dict), defaultdict(list)
    for message in asked:
        questions[place(message)][int(QUESTION.search(message.text)[1])] = message
    for message in shown:
        if not message.is_status:
            replies[place(message)].append(message)
    for where in questions.keys() | replies.keys():
        _conversation(questions[where], replies[where], verdict)
    return verdict


def carries(call: ApiCall, answer: str) -> bool:
    """Whether the call holds a part of that answer, which may be only a tail or a file."""
    files = (each.data.decode() for each in call.params.values() if isinstance(each, File))
    return bool(_answered(" ".join([call.text, *files])) & _answered(answer))


def _answered(text: str) -> set[str]:
    return {each[0] for each in (*PIECE.findall(text), *TAIL.findall(text))}


def place(message: Message) -> tuple[int, int | None]:
    return message.room.id, message.topic


def _conversation(questions: dict[int, Message], replies: list[Message], verdict: Verdict) -> None:
    said = set()
    missing = {}  # by message: the pieces of its answer that have not shown
    passed = set()  # over, for a later message: no notice can be theirs any more
    noticed = set()
    last_notice, room_for_notices = None, 0
    for reply in replies:
        text = reply.text.removesuffix(MARK).strip()
        text += f" {reply.file.data.decode()}" if reply.file else ""
        pieces = [tuple(map(int, each)) for each in PIECE.findall(text)]
        tails = {(int(number), f"tail {piece}") for number, piece in TAIL.findall(text)}
        about = {each[0] for each in (*pieces, *tails)} | set(map(int, PROGRESS.findall(text)))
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
                passed |= {each for each in questions if each < number and each not in missing}
        elif text == IDLE:
            verdict.needless.append(reply)
            continue
        else:
            # A notice names no message, so it stands for those that were waiting when it showed.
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
