"""Errors whose message is written for the person who runs Lastword."""


class LastwordError(Exception):
    """Names a cause and its fix in a line or two. The command line shows it with no traceback."""


class InboxFull(LastwordError):
    """The conversation has too many events waiting. Nothing was stored: try again later."""


class Stopped(LastwordError):
    """Nothing was stored."""

    def __init__(self) -> None:
        super().__init__("The bot is not running, so it takes no input. Try again later.")
