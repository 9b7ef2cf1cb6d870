"""Errors whose message is written for the person who runs Lastword."""


class LastwordError(Exception):
    """Names a cause and its fix in a line or two. The command line shows it with no traceback."""


class MissingExtra(LastwordError):
    def __init__(self, what: str, extra: str) -> None:
        super().__init__(
            f"{what} needs the `{extra}` extra, which is not installed. In Lastword's folder, "
            f"run `uv tool install '.[{extra}]'`, or start it as `uv run --extra {extra} lastword`."
        )


class InboxFull(LastwordError):
    """The conversation has too many events waiting. Nothing was stored: try again later."""


class Stopped(LastwordError):
    """Nothing was stored."""

    def __init__(self) -> None:
        super().__init__("The bot is not running, so it takes no input. Try again later.")
