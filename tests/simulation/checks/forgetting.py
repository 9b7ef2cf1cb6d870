"""Once a person is forgotten, nothing of what they asked is stored, read, said or done again."""

import re
from pathlib import Path

from tests.simulation.model import RELAYED

_WORDS = re.compile(rb"(?:<words |fact)(\d+)[>z]")  # a message's own words, or an entry of a memory


def words_of(request):
    """Return text that only this request's own message has, and that no answer repeats."""
    return f"<words {request.name.removeprefix('R')}>"


def check(world):
    ledger = world.ledger
    for message in world.new_messages:
        for request in ledger.named_in(message.text):
            is_late = request.forgotten and message.moment > request.forgotten
            if is_late and not message.text.startswith(RELAYED):
                ledger.fault(f"{message.chat} was shown {request}, which is forgotten.")
    for effect in ledger.effects:
        if effect.request.forgotten and effect.request not in world.just_forgotten:
            ledger.fault(f"The effect {effect.what!r} of {effect.request} came after /forget.")


def check_nothing_is_stored(world):
    ledger, database = world.ledger, world.host.home.database
    files = (path for path in (database, Path(f"{database}-wal")) if path.exists())
    for number in {number for path in files for number in _WORDS.findall(path.read_bytes())}:
        if (request := ledger.requests[f"R{number.decode()}"]).forgotten:
            ledger.fault(f"The database still has the words of {request}.")
    for thread in world.host.disk.threads.values():
        for request in (request for request in thread.requests if request.forgotten):
            ledger.fault(f"An agent still has a thread with {request}.")
