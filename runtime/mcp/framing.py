"""Limits the size and nesting depth of an MCP server's messages. The MCP SDK sets no limits."""

from collections.abc import AsyncIterable, AsyncIterator

from ..utils.safe_json import shallow

MAX_MESSAGE_BYTES = 32 * 1024 * 1024  # a tool's result may hold images


class MessageTooLarge(ConnectionError):
    def __init__(self) -> None:
        super().__init__(f"it sent a message of more than {MAX_MESSAGE_BYTES >> 20} MiB")


async def frames(chunks: AsyncIterable[bytes], *, by_line: bool) -> AsyncIterator[bytes]:
    """Yield each line of a stream with its ending or, without `by_line`, the whole stream.

    Raise `MessageTooLarge` past the size limit. Too deeply nested JSON gets a placeholder.
    """
    frame = bytearray()
    async for chunk in chunks:
        for part in chunk.splitlines(keepends=True) if by_line else [chunk]:
            frame += part
            if len(frame) > MAX_MESSAGE_BYTES:
                raise MessageTooLarge
            if by_line and part.endswith((b"\n", b"\r")):
                yield shallow(bytes(frame))
                frame.clear()
    if frame:
        yield shallow(bytes(frame))
