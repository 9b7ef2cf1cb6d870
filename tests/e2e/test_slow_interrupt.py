import asyncio
import os
import signal

from lastword.testing import Gate, final, hang


async def test_a_codex_that_is_slow_to_end_a_turn_is_waited_for(chat):
    gate = Gate()
    chat.model.will(gate, hang(), final("Still here."))
    chat.post("Work")
    await gate.reached()
    pid = chat.codex_supervisor.pid
    os.kill(pid, signal.SIGSTOP)
    await chat.send("/stop")
    await asyncio.sleep(0.3)  # long enough for the interrupt to be repeated
    os.kill(pid, signal.SIGCONT)
    await chat.send("Hello?")
    assert (chat.texts[-1], chat.codex_supervisor.pid) == ("Still here.", pid)
