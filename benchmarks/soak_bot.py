"""Runs `lastword run` for the soak in scale.py, with idle conversations unloaded within seconds.

On SIGUSR1 it collects garbage, and writes what is still in memory to `census.json` in its home.
It needs glibc 2.33 or later.
"""

import ctypes
import gc
import json
import signal
import sys

from lastword.cli import main
from lastword.runtime import maintenance, monitor, router
from lastword.runtime.agents.codex import session
from lastword.runtime.conversation.conversation import Conversation
from lastword.runtime.utils.home import Home


class MallocInfo(ctypes.Structure):
    """glibc's `struct mallinfo2`."""

    _names = "arena ordblks smblks hblks hblkhd usmblks fsmblks uordblks fordblks keepcost"
    _fields_ = [(name, ctypes.c_size_t) for name in _names.split()]


def heap_kb():
    """Return the heap in use, without the free pages that malloc keeps."""
    mallinfo2 = ctypes.CDLL(None).mallinfo2
    mallinfo2.restype = MallocInfo
    info = mallinfo2()
    return (info.uordblks + info.hblkhd) / 1024


def take_census(*_):
    # The interpreter caches 4,096 attribute lookups with their names. A class pattern in a `match`
    # makes a new name each time, so that cache looks like a leak for thousands of turns.
    sys._clear_type_cache()
    # pathlib interns short-lived names, which makes the table of interned strings double once,
    # by 1.8 MB. This has it happen before the first census.
    for number in range(200_000):
        sys.intern(f"name {number}")
    gc.collect()
    loaded = sum(type(found) in (Conversation, session.CodexSession) for found in gc.get_objects())
    draft = Home.from_environment().path / "census.draft"
    counts = {"loaded": loaded, "blocks": sys.getallocatedblocks(), "heap_kb": heap_kb()}
    draft.write_text(json.dumps(counts))
    draft.rename(draft.with_suffix(".json"))


router.CODING_UNLOAD_EVERY_S, session.IDLE_S = 5, 10
# The first indexing and the first audit fill caches, which must happen during the warm-up.
maintenance.INDEX_EVERY_S = monitor.AUDIT_EVERY_S = 10
signal.signal(signal.SIGUSR1, take_census)
main()
