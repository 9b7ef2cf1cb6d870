"""Cuts what an MCP server sends into pieces that are safe to parse. The SDK sets no such limits."""

from collections.abc import AsyncIterable, AsyncIterator

from ..utils.safe_json import shallow

MESSAGE_BYTES = 32 * 1024 * 1024  # a tool's result may hold images


class TooLarge(ConnectionError):
    def __init__(self) -> None:
        super().__init__(f"it sent a message of more than {MESSAGE_BYTES >> 20} MiB")


async def pieces(chunks: AsyncIterable[bytes], *, by_line: bool) -> AsyncIterator[bytes]:
    """Each line with its ending, or else the whole."""
    piece = bytearray()
    async for chunk in chunks:
        for part in chunk.splitlines(keepends=True) if by_line else [chunk]:
            piece += part
            if len(piece) > MESSAGE_BYTES:
                raise TooLarge
            if by_line and part.endswith((b"\n", b"\r")):
                yield shallow(bytes(piece))
                piece.clear()
    if piece:
        yield shallow(bytes(piece))
