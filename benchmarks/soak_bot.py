"""Runs `lastword run` for the soak in scale.py, with idle conversations unloaded within seconds.

On SIGUSR1 it collects garbage, and writes what is still in memory to `census.json` in its home.
"""

import gc
import json
import signal
import sys

from lastword.cli import main
from lastword.runtime import router
from lastword.runtime.agents.codex import session
from lastword.runtime.conversation.conversation import Conversation
from lastword.runtime.utils.home import Home


def take_census(*_):
    gc.collect()
    loaded = sum(type(found) in (Conversation, session.CodexSession) for found in gc.get_objects())
    draft = Home.from_environment().path / "census.draft"
    draft.write_text(json.dumps({"loaded": loaded, "blocks": sys.getallocatedblocks()}))
    draft.rename(draft.with_suffix(".json"))


router.CODING_UNLOAD_EVERY_S, session.IDLE_S = 5, 10
signal.signal(signal.SIGUSR1, take_census)
main()
