"""Telegram as a channel. Nothing outside this folder knows the Bot API."""

import sys

# python-telegram-bot imports httpx, which loads Rich and Pygments for a command line of its own
# unless that import fails. They would be a fifth of the time to start.
sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
