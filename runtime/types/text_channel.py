"""The short way to a channel: one method that shows a message."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace

from .channel import REPEAT_MARK, Channel, Part, Result, Unsendable
from .messages import Address, Outbound, Send

_MARK = f"\n\n{REPEAT_MARK}"


class TextChannel(Channel):
    """It carries Markdown, and files if its abilities say so."""

    max_chars: int | None = None  # a longer text comes as several messages

    @abstractmethod
    async def show(self, address: Address, message: Send, key: str) -> Result:
        """Try once to show it, and say what came of that. A repeat has its mark already."""

    def split(self, outbound: Outbound) -> Sequence[Part]:
        if not isinstance(outbound, Send):
            raise Unsendable(f"{self.name} takes only new messages")
        *first, last = self._pieces(outbound.text.strip())
        sends = [
            *(Send(text, silent=outbound.silent) for text in first),
            replace(outbound, text=last, reply_to=None),
        ]
        sends[0] = replace(sends[0], reply_to=outbound.reply_to)
        return [asdict(each) | {"files": list(each.files), "buttons": []} for each in sends]

    async def send(self, address: Address, part: Part, *, repeat: bool, key: str) -> Result:
        text = (part["text"] + _MARK).strip() if repeat else part["text"]
        message = Send(text, tuple(part["files"]), part["reply_to"], silent=part["silent"])
        return await self.show(address, message, key)

    def _pieces(self, text: str) -> Iterator[str]:
        """Cut at a paragraph, a line or a word, where one ends in the second half."""
        room = max(1, self.max_chars - len(_MARK)) if self.max_chars else len(text)
        start = 0
        while len(text) - start > room:
            ends = (text.rfind(gap, start + room // 2, start + room) for gap in ("\n\n", "\n", " "))
            end = next((each + 1 for each in ends if each > start), start + room)
            if piece := text[start:end].strip("\n").rstrip():
                yield piece
            start = end
        yield text[start:].lstrip("\n")
