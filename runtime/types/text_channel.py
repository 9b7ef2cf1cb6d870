"""Provides `TextChannel`, a base class for channels that only need to show new messages."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace

from .channel import REPEAT_MARK, Channel, Part, Result, Unsendable
from .messages import Address, Outbound, Send

_MARK = f"\n\n{REPEAT_MARK}"


class TextChannel(Channel):
    """A channel that sends Markdown text, and files if its abilities include them.

    A subclass implements `show`. This class splits long text and marks possible repeats.
    """

    max_chars: int | None = None  # longer text is split into several messages

    @abstractmethod
    async def show(self, address: Address, message: Send, key: str) -> Result:
        """Make one attempt to show a message, and return the outcome.

        If the message may be a repeat, its text already carries the repeat mark.
        """

    def split(self, outbound: Outbound) -> Sequence[Part]:
        if not isinstance(outbound, Send):
            raise Unsendable(f"{self.name} takes only new messages")
        *first, last = self._pieces(outbound.text.strip())
        sends = [
            *(Send(text, silent=outbound.silent) for text in first),
            replace(outbound, text=last, reply_to=None),
        ]
        sends[0] = replace(sends[0], reply_to=outbound.reply_to)
        return [asdict(send) | {"files": list(send.files), "buttons": []} for send in sends]

    async def send(self, address: Address, part: Part, *, repeat: bool, key: str) -> Result:
        text = (part["text"] + _MARK).strip() if repeat else part["text"]
        message = Send(text, tuple(part["files"]), part["reply_to"], silent=part["silent"])
        return await self.show(address, message, key)

    def _pieces(self, text: str) -> Iterator[str]:
        """Yield pieces that fit `max_chars`, cut at a paragraph, line or word where possible.

        A boundary counts only if it lies in the second half of the piece.
        """
        limit = max(1, self.max_chars - len(_MARK)) if self.max_chars else len(text)
        start = 0
        while len(text) - start > limit:
            ends = (
                text.rfind(separator, start + limit // 2, start + limit)
                for separator in ("\n\n", "\n", " ")
            )
            end = next((position + 1 for position in ends if position > start), start + limit)
            if piece := text[start:end].strip("\n").rstrip():
                yield piece
            start = end
        yield text[start:].lstrip("\n")
