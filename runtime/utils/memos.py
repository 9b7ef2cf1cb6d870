"""Defines `Memos`, a key-value store for small values that must survive a restart."""

from collections.abc import Callable, Mapping
from typing import Any

# A memo with this prefix is true only of the chat service as it is now, such as a position in a
# stream that the server can replay. A backup leaves it out, because a restored bot would act on it
# a second time.
POSITION = "position:"
# This memo holds a random value that a database shares only with its backups.
DATABASE_ID = "outbox:salt"


class Memos:
    """Reads values from memory, and commits each change in order with the bot's other writes."""

    def __init__(
        self,
        known: Mapping[str, Any] | None = None,
        save: Callable[[str, Any], None] = lambda key, value: None,
    ) -> None:
        self._known = dict(known or {})
        self._save = save

    def get(self, key: str) -> Any:
        return self._known.get(key)

    def set(self, key: str, value: Any) -> None:
        """Store a value, which must be serializable as JSON. None deletes the key."""
        if value is None:
            self._known.pop(key, None)
        else:
            self._known[key] = value
        self._save(key, value)

    def under(self, prefix: str) -> dict[str, Any]:
        """Return the memos whose keys have this prefix, with the prefix removed."""
        return {k.removeprefix(prefix): v for k, v in self._known.items() if k.startswith(prefix)}
