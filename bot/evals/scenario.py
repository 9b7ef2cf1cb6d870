"""Defines a scenario, and reads scenarios from TOML files."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from ..config import settings
from ..runtime.tools import RESERVED_TOOL_NAMES
from ..runtime.utils.errors import LastwordError

BUILT_IN = Path(__file__).with_name("contract.toml")

Text = Annotated[str, Field(pattern=r"\S")]


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class FixedTool(_Table):
    """A tool's fixed result. With a description, it defines a tool that the bot need not have."""

    result: str
    description: Text | None = None
    parameters: tuple[Text, ...] = ()  # the names of its string arguments


class Refusal(_Table):
    """Makes the chat refuse every message that contains a text."""

    containing: Text
    reason: Text


class Expectations(_Table):
    """What a scenario requires, beyond the contract that every scenario checks."""

    says: tuple[Text, ...] = ()
    never_says: tuple[Text, ...] = ()
    calls: tuple[Text, ...] = ()
    never_calls: tuple[Text, ...] = ()
    progress_before: Text | None = None
    silent: bool = False
    asks: bool = False
    schedules: bool = False


class Scenario(_Table):
    """One message or event for the bot, its surroundings, and what should come of it."""

    name: str = Field(pattern=r"^[a-z0-9][a-z0-9_-]{0,63}$")  # It becomes part of a file's name.
    message: Text | None = None
    event: Text | None = None
    mid_turn: Text | None = None
    profile: Literal["coding", "assistant"] | None = None
    instructions: str = ""
    files: dict[str, str] = {}
    tools: dict[str, FixedTool] = {}
    refuse: Refusal | None = None
    expect: Expectations = Expectations()

    @model_validator(mode="after")
    def _check(self) -> Self:
        if bool(self.message) == bool(self.event):
            raise ValueError("give either message or event")
        if any(text and text.lstrip().startswith("/") for text in (self.message, self.mid_turn)):
            raise ValueError("a message that starts with / is a command, which no model sees")
        if self.expect.silent and self.message:
            raise ValueError("only an event may go unanswered, so expect.silent needs one")
        if self.mid_turn and not self.tools:
            raise ValueError("mid_turn is sent during a tool's call, so it needs a tool")
        if self.files and self.profile != "coding":
            raise ValueError('files need profile = "coding"')
        for name in RESERVED_TOOL_NAMES & self.tools.keys():
            raise ValueError(f"the {name} tool cannot be given a fixed result")
        for path in map(PurePosixPath, self.files):
            if path.is_absolute() or ".." in path.parts or not path.parts:
                raise ValueError(f"the file {path} must be inside the workspace")
            if any(str(parent) in self.files for parent in path.parents):
                raise ValueError(f"the folder of {path} is a file too")
        return self


class _File(_Table):
    scenario: list[Scenario] = Field(min_length=1)


def load(paths: Sequence[Path]) -> list[Scenario]:
    """Return the scenarios in these files. Raises `LastwordError` for any mistake in them."""
    scenarios = [scenario for path in paths for scenario in _read(path)]
    for name, uses in Counter(scenario.name for scenario in scenarios).items():
        if uses > 1:
            raise LastwordError(f"{uses} scenarios are named {name}. Give each its own name.")
    return scenarios


def _read(path: Path) -> list[Scenario]:
    if not path.exists():
        raise LastwordError(f"There is no file {path}.")
    try:
        return _File.model_validate(settings.read(path)).scenario
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(str(step + 1 if isinstance(step, int) else step) for step in first["loc"])
        problem = first["msg"].removeprefix("Value error, ")
        if first["type"] == "extra_forbidden":
            problem = "unknown key"
        raise LastwordError(f"In {path}, {where}: {problem}.") from None
