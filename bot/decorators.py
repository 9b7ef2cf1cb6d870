"""Turns a function under one of `Bot`'s decorators into what the engine calls.

A mistake in such a function is raised when it is decorated, and not when it is first called.
"""

import asyncio
import contextvars
import inspect
import re
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from functools import partial
from typing import Annotated, Any, get_type_hints

from pydantic import ConfigDict, Field, PydanticUserError, ValidationError, create_model
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import to_json

from .runtime.tools.schema_validation import usable_schema
from .runtime.types.agent import Tool
from .runtime.types.extensions import (
    BotCommand,
    BotInstructions,
    BotTool,
    Context,
    File,
    ToolOutput,
)
from .runtime.types.messages import Role
from .runtime.utils.errors import LastwordError

Function = Callable[..., Any]

_TOOL_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_-]{0,63}")
_COMMAND_NAME = re.compile(r"[a-z][a-z0-9_]{0,31}")
_MAX_HELP_CHARS = 256
_BY_KEYWORD = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)


def name_of(function: Function, given: str | None, kind: str) -> str:
    """Return the name that was given for a tool or command, or else the function's own."""
    if not callable(function) or not (name := given or getattr(function, "__name__", None)):
        raise LastwordError(
            f"{function!r} is no function with a name. Use @bot.{kind}, or @bot.{kind}(name=…)."
        )
    return name


def as_tool(
    function: Function, name: str, *, approval: bool, timeout_s: float, role: str, repeatable: bool
) -> BotTool:
    """Return a tool whose description and JSON Schema come from the function's signature."""
    what = f"The tool {name}"
    if not _TOOL_NAME.fullmatch(name):
        raise LastwordError(f"{what} needs a name of up to 64 ASCII letters, digits, _ and -.")
    description = _require_docstring(function, what)
    _check_call(function, timeout_s, what)
    context_name, parameters = _split_parameters(function, what)
    # The fields have aliases, because a pydantic model cannot have one called `json` or `copy`.
    fields: dict[str, Any] = {
        f"field_{param.name}": (
            Annotated[param.annotation, Field(alias=param.name)],
            ... if param.default is param.empty else param.default,
        )
        for param in parameters
    }
    try:
        model = create_model(name, __config__=ConfigDict(extra="forbid"), **fields)
        schema = model.model_json_schema(schema_generator=_WithoutTitles)
        del schema["title"]
        tool = Tool(name, description, usable_schema(schema))
    except (PydanticUserError, ValueError) as error:
        cause = str(error).partition("\n")[0].partition(". ")[0]
        raise LastwordError(f"{what} has arguments that a model cannot give: {cause}.") from None

    def check(arguments: Any) -> dict[str, Any]:
        try:
            checked = model.model_validate(arguments)
        except ValidationError as error:
            raise ValueError(_describe_errors(error)) from None
        return {name.removeprefix("field_"): value for name, value in checked}

    call = partial(_call_tool, function, context_name)
    cancellable = inspect.iscoroutinefunction(function)
    return BotTool(
        tool, check, call, approval, timeout_s, _parse_role(role, what), repeatable, cancellable
    )


def as_command(function: Function, name: str, *, timeout_s: float, role: str) -> BotCommand:
    """Return a chat command whose help line is the first line of the function's docstring."""
    what = f"The command /{name}"
    if not _COMMAND_NAME.fullmatch(name):
        raise LastwordError(f"{what} needs a name of up to 32 small ASCII letters, digits and _.")
    description = (
        _require_docstring(function, what).partition("\n")[0].removesuffix(".")[:_MAX_HELP_CHARS]
    )
    _check_call(function, timeout_s, what)
    context_name, parameters = _split_parameters(function, what)
    if needed := [param.name for param in parameters if param.default is param.empty]:
        raise LastwordError(
            f"{what} cannot be given {needed[0]}. What follows its name is in context.arguments."
        )
    call = partial(_call, function, context_name, arguments={})
    cancellable = inspect.iscoroutinefunction(function)
    return BotCommand(name, description, call, timeout_s, _parse_role(role, what), cancellable)


def as_instructions(function: Function, *, timeout_s: float) -> BotInstructions:
    """Return what the engine calls for a turn's instructions."""
    if not callable(function):
        raise LastwordError(
            "@bot.instructions goes above a function. For fixed text, set agent.instructions."
        )
    name = getattr(function, "__name__", type(function).__name__)
    what = f"The function {name}"
    _check_call(function, timeout_s, what)
    context_name, parameters = _split_parameters(function, what)
    if needed := [param.name for param in parameters if param.default is param.empty]:
        raise LastwordError(f"{what} cannot be given {needed[0]}. It may take only a Context.")
    return BotInstructions(name, partial(_call, function, context_name, arguments={}), timeout_s)


class _WithoutTitles(GenerateJsonSchema):
    """Omits the fields' titles, which would repeat each name in every request to the model."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def _parse_role(role: str, what: str) -> Role:
    try:
        return Role(role)
    except ValueError:
        raise LastwordError(f"{what} has the role {role!r}. Choose: {', '.join(Role)}.") from None


def _require_docstring(function: Function, what: str) -> str:
    if not (text := inspect.getdoc(function)):
        raise LastwordError(f"{what} needs a docstring, which says what it is for.")
    return text


def _check_call(function: Function, timeout_s: float, what: str) -> None:
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise LastwordError(f"{what} must return its result, and not yield it.")
    if not (isinstance(timeout_s, int | float) and timeout_s > 0):
        raise LastwordError(f"{what} needs a timeout_s that is a number above 0.")


def _split_parameters(function: Function, what: str) -> tuple[str | None, list[inspect.Parameter]]:
    """Return the name of the parameter that takes the `Context`, if any, and all the others."""
    try:
        hints = get_type_hints(function, localns={"Context": Context}, include_extras=True)
    except (NameError, TypeError) as error:
        raise LastwordError(f"{what} has annotations that cannot be read: {error}.") from None
    context_name, others = None, []
    for name, param in inspect.signature(function).parameters.items():
        hint = hints.get(name, Context if name == "context" else Any)
        if param.kind not in _BY_KEYWORD:
            raise LastwordError(f"{what} must take its arguments by name, and {name} is not one.")
        if hint in (Context, Context | None):
            context_name = name
        else:
            others.append(param.replace(annotation=hint))
    return context_name, others


def _describe_errors(error: ValidationError) -> str:
    return " ".join(
        f"{'.'.join(map(str, details['loc']))[:80] or 'arguments'}: {details['msg']}."
        for details in error.errors()[:8]
    )


async def _call(
    function: Function, context_name: str | None, context: Context, arguments: Mapping[str, Any]
) -> str:
    """Call one of the developer's functions that is no tool, and return its result as text."""
    text, files = await _call_tool(function, context_name, context, arguments)
    if files:
        raise TypeError("Only a tool can return a File.")
    return text


async def _call_tool(
    function: Function, context_name: str | None, context: Context, arguments: Mapping[str, Any]
) -> ToolOutput:
    """Call the developer's function, sync or async, and return its result as text or JSON.

    In JSON, a `File` is represented by its name.
    """
    call = partial(function, **arguments, **({context_name: context} if context_name else {}))
    result = call() if inspect.iscoroutinefunction(function) else await _run_in_thread(call)
    if inspect.isawaitable(result):
        result = await result
    if result is None or isinstance(result, str):
        return ToolOutput(result or "")
    if isinstance(result, File):
        return ToolOutput("", [result])
    files: list[File] = []

    def describe(value: object) -> str:
        if isinstance(value, File):
            files.append(value)
            return value.name
        return str(value)

    return ToolOutput(to_json(result, fallback=describe).decode(), files)


async def _run_in_thread(call: Callable[[], Any]) -> Any:
    """Run a blocking function in a new daemon thread.

    It avoids asyncio's thread pool, which a few hung calls would exhaust, and which would then hold
    up the exit.
    """
    result: Future[Any] = Future()
    result.set_running_or_notify_cancel()

    def work() -> None:
        try:
            result.set_result(call())
        except StopIteration as error:  # An asyncio future cannot carry this exception.
            result.set_exception(RuntimeError(repr(error)).with_traceback(error.__traceback__))
        except BaseException as error:
            result.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=[work], daemon=True).start()
    return await asyncio.wrap_future(result)
