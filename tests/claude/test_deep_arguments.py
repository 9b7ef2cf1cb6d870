"""Deeply nested JSON from the model does not cut off a run of Claude Code."""

from lastword.testing import call, final


async def test_the_turn_goes_on_after_a_call_with_deeply_nested_arguments(claude):
    deep = "[" * 600 + "]" * 600
    claude.model.will(call("chat", "message", f'{{"text": {deep}}}'), final("Done."))
    turn = await claude.send("Hi")
    assert (turn.outcome, turn.recoveries, claude.texts) == ("answered", 0, ["Done."])
