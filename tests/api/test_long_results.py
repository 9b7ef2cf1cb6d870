"""The result of a bot's tool reaches the model whole, up to Lastword's own limit."""

import pytest

from lastword import Bot
from lastword.runtime.utils.limits import TOOL_RESULT_CHARS
from lastword.testing import final, tool


@pytest.mark.parametrize("model", ["mock-model", "gpt-5.5", "code mode", "claude"])
async def test_no_agent_truncates_a_tool_result_below_lastwords_limit(request, chat, model):
    chat.use(bot := Bot())

    @bot.tool
    def repeat(letter: str, times: int) -> str:
        """Repeat a letter."""
        return letter * times

    if model == "claude":
        request.getfixturevalue("claude")
    else:
        chat.configure_codex(model=None if model == "code mode" else model)
    sizes = [("x", 78_000), ("😀", TOOL_RESULT_CHARS), ("😀", TOOL_RESULT_CHARS + 5000)]
    chat.model.will(*(tool("repeat", letter=letter, times=times) for letter, times in sizes))
    chat.model.will(final("Read."))
    await chat.send("Read them")
    short, longest, too_long = chat.model.last.results
    assert (short.count("x"), longest.count("😀")) == (78_000, TOOL_RESULT_CHARS)
    assert too_long.count("😀") == TOOL_RESULT_CHARS and not too_long.endswith("😀")
