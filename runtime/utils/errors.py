"""Defines the errors whose messages are written for the person who runs Lastword."""


class LastwordError(Exception):
    """An error that names its cause and the fix. The command line shows it without a traceback."""


class MissingExtra(LastwordError):
    """A feature needs an optional dependency that is not installed."""

    def __init__(self, what: str, extra: str) -> None:
        super().__init__(
            f"{what} needs the `{extra}` extra, which is not installed. In Lastword's folder, "
            f"run `uv tool install '.[{extra}]'`, or start it as `uv run --extra {extra} lastword`."
        )


class InboxFull(LastwordError):
    """The conversation has too many events waiting. Nothing was stored: try again later."""


class Stopped(LastwordError):
    """The bot is not running, so the input was not stored."""

    def __init__(self) -> None:
        super().__init__("The bot is not running, so it takes no input. Try again later.")
