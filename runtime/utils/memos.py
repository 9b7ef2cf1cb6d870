"""Small facts that outlive a restart."""

from collections.abc import Callable, Mapping
from typing import Any

# A key that starts with this holds a place in a stream that the far end can replay. A backup
# leaves it out, since all that came after it would be acted on a second time.
POSITION = "position:"
# A random value that a database shares only with its backups.
DATABASE_ID = "outbox:salt"


class Memos:
    """Reads come from memory. A change is committed in order with all else that is stored."""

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
        """The value must be JSON. None forgets the key."""
        if value is None:
            self._known.pop(key, None)
        else:
            self._known[key] = value
        self._save(key, value)

    def under(self, prefix: str) -> dict[str, Any]:
        return {k.removeprefix(prefix): v for k, v in self._known.items() if k.startswith(prefix)}
