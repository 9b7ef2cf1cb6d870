"""Defines a notice: a message from the bot itself, as opposed to one from the model."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class Notice:
    """Says what happened. Its words are chosen only when it is known who will read them."""

    key: str  # its section in prompts/notices.md and, if visitors may read it, in visitors.md
    slots: Mapping[str, str] = field(default_factory=dict)  # Markdown
    inner: "Notice | None" = None  # fills the slot {notice}
    for_owners: bool = False  # the owners hear of it even though a visitor has words for it
    # An agent's more exact words. They are used unless the bot's own notices.md has the section.
    agent_text: str | None = None
