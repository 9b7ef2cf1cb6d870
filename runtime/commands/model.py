"""The /model and /usage commands, which choose the model and report token use and rate limits."""

import re
from collections.abc import Awaitable, Sequence
from contextlib import suppress
from datetime import datetime, tzinfo

from ..notices import who
from ..store.reports.people import Spending, Tokens
from ..types.agent import AgentError, Model, RateLimitWindow
from ..types.menu import Choice, Menu
from ..types.messages import Role
from ..utils.prices import COST_NOTE, format_cost
from ..utils.text import escape_markdown
from .base import OPTIONAL_REQUEST_S, Blocking, CommandContext, command

_PEOPLE_LISTED = 30  # in /usage
_MODEL_NAME = re.compile(r"\w[\w.:/@+-]{0,199}", re.ASCII)


@command(
    "model",
    "Show or choose the model and effort",
    role=Role.GUEST,
    shared_role=Role.MEMBER,
    reserved=True,
    listed_if=lambda ctx: ctx.agent.abilities.models,
)
def model(ctx: CommandContext) -> Awaitable[str | Menu] | Blocking:
    answer = _show_or_choose(ctx)
    return Blocking(answer) if ctx.arguments else answer  # The next message must get the choice.


async def _show_or_choose(ctx: CommandContext) -> str | Menu:
    handle = ctx.agent_handle
    if not handle.agent.abilities.models:
        return f"{handle.agent.title} has no choice of models."
    listed = await handle.list_models()
    models = listed.models
    name, effort, *_ = *ctx.arguments.casefold().split(), "", ""
    found = next((option for option in models if option.id.casefold() == name), None)
    if name == "default" or (found and effort in ("", *found.efforts)):
        ctx.conversation.threads.choose_model(
            found.id if found else None, effort if found and effort else None
        )
        text = f"Model: {_describe_choice(ctx)}, from the next turn on."
        return Menu(text, _effort_choices(found) if found and not effort else ())
    if found:
        text = f"The efforts of `{found.id}` are: {', '.join(found.efforts)}."
        return Menu(text, _effort_choices(found))
    # If the default model is unlisted too, the provider has models that the agent does not know.
    has_others = listed.default and all(option.id != listed.default for option in models)
    if has_others and ctx.role is Role.OWNER and _MODEL_NAME.fullmatch(ctx.arguments):
        ctx.conversation.threads.choose_model(ctx.arguments, None)
        return (
            f"Model: {_describe_choice(ctx)}, from the next turn on. {handle.agent.title} does not "
            "list it, so I cannot check the name. `/model default` undoes this."
        )
    listing = "\n".join(f"`{option.id}`: {', '.join(option.efforts)}" for option in models)
    unknown = f"{handle.agent.title} has no model {escape_markdown(name)}."
    opening = unknown if name else f"Model: {_describe_choice(ctx)}."
    choices = [Choice(option.id, f"model {option.id}") for option in models]
    return Menu(
        f"{opening}\nChoose with `/model NAME EFFORT`, or `/model default`.\n\n{listing}",
        [*choices, Choice("Default", "model default")],
    )


def _effort_choices(model: Model) -> list[Choice]:
    return [Choice(f"{effort} effort", f"model {model.id} {effort}") for effort in model.efforts]


def _describe_choice(ctx: CommandContext) -> str:
    state = ctx.conversation.state
    name = f"`{state.model}`" if state.model else f"{ctx.agent.title}'s default"
    return f"{name}, {state.effort} effort" if state.effort else name


async def describe_model_in_use(ctx: CommandContext) -> str:
    """Describe the chosen model and effort, and name the agent's default model if that applies."""
    handle, state = ctx.agent_handle, ctx.conversation.state
    if state.model:
        return _describe_choice(ctx)
    name = state.default_model
    if handle.up and handle.agent.abilities.models:
        with suppress(AgentError):
            listed = await handle.list_models(OPTIONAL_REQUEST_S)
            marked = (option.id for option in listed.models if option.default)
            name = listed.default or name or next(marked, None)
    choice = _describe_choice(ctx)
    return f"{escape_markdown(name)}, {choice}" if name else choice


@command(
    "usage", "Show tokens, their cost, and the account's limits", role=Role.GUEST, reserved=True
)
async def usage(ctx: CommandContext) -> str:
    handle, services = ctx.agent_handle, ctx.services
    windows: Sequence[RateLimitWindow] = ()
    if handle.agent.abilities.limits:
        with suppress(AgentError):
            windows = await handle.read_limits()
    state, sees_everyone = ctx.conversation.state, ctx.role is Role.OWNER
    total = f"This conversation: {state.input_tokens:,} tokens in, {state.output_tokens:,} out."
    limits = [_describe_window(window, services.jobs.zone) for window in windows]
    spending = await services.store.spending(
        None if sees_everyone else ctx.person, _PEOPLE_LISTED + 1
    )
    by_person = [
        _describe_spending(person, spent, services.budget.limit(person))
        for person, spent in spending.items()
        if sees_everyone or person == ctx.person
    ]
    if len(by_person) > _PEOPLE_LISTED:
        by_person[-1] = "The others have used less. `lastword stats --json` lists everyone."
    is_priced = any(spent.last_30_days.cost_usd is not None for spent in spending.values())
    note = [COST_NOTE] if is_priced and by_person else []
    return "\n\n".join(["\n".join([total, *limits]), *by_person, *note])


def _describe_spending(person: str, spent: Spending, limit: int | None) -> str:
    return (
        f"{who(person, spent.name)}\nToday: {_describe_tokens(spent.today, limit)}\n"
        f"Last 30 days: {_describe_tokens(spent.last_30_days)}"
    )


def _describe_tokens(spent: Tokens, limit: int | None = None) -> str:
    cached = spent.cached_input_tokens / (spent.input_tokens or 1)
    of_limit = f" of {limit:,}" if limit else ""
    text = f"{spent.total:,}{of_limit} tokens, {cached:.0%} of the input cached"
    cost = format_cost(spent.cost_usd, spent.unpriced_tokens)
    return f"{text}, {escape_markdown(cost)}" if cost else text


def _describe_window(window: RateLimitWindow, zone: tzinfo) -> str:
    minutes, resets_at = window.window_minutes, window.resets_at
    name = f"{minutes / 60:g}-hour limit" if minutes else "Limit"
    text = f"{name}: {window.used_percent:.0f}% used"
    if resets_at:
        text += f", resets {datetime.fromtimestamp(resets_at, zone):%a %d %b, %H:%M %Z}"
    return f"{text}."
