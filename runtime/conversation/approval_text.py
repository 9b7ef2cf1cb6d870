"""An approval as the chat shows it."""

import unicodedata

from runtime.protocols.approval import Approval
from runtime.turn import notices


def approval_text(approval: Approval) -> str:
    details = (f"{label}\n{notices.block(_visible(text))}" for label, text in approval.details)
    return "\n\n".join([f"**{notices.literal(approval.title)}**", *details])


def _visible(text: str) -> str:
    """No invisible character may hide or reorder a part of what is being approved."""
    return "".join(
        ascii(each)[1:-1]
        if unicodedata.category(each) in ("Cc", "Cf") and each not in "\n\t"
        else each
        for each in text
    )
