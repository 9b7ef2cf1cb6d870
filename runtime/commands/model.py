"""/model and /usage."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime, tzinfo

from ..access.budgets import TokenBudget
from ..conversation.conversation import GLANCE_S, Conversation
from ..notices import who
from ..store.records import InboxItem
from ..store.reports.people import Spending, Tokens
from ..store.store import Store
from ..types.agent import (
    AgentError,
    Model,
    RateLimitWindow,
)
from ..types.menu import Choice, Menu
from ..types.messages import Role
from ..utils.text import escape_markdown


async def model(conversation: Conversation, item: InboxItem, arguments: str) -> str | Menu:
    link = conversation.agent
    if not link.agent.abilities.models:
        return f"{link.agent.title} has no choice of models."
    models = (await link.list_models()).models
    name, effort, *_ = *arguments.casefold().split(), "", ""
    found = next((each for each in models if each.id.casefold() == name), None)
    if name == "default" or (found and effort in ("", *found.efforts)):
        conversation.choose_model(found.id if found else None, effort if found and effort else None)
        text = f"Model: {chosen(conversation)}, from the next turn on."
        return Menu(text, _efforts(found) if found and not effort else ())
    if found:
        return Menu(
            f"The efforts of `{found.id}` are: {', '.join(found.efforts)}.", _efforts(found)
        )
    choices = "\n".join(f"`{each.id}`: {', '.join(each.efforts)}" for each in models)
    unknown = f"{link.agent.title} has no model {escape_markdown(name)}."
    opening = unknown if name else f"Model: {chosen(conversation)}."
    return Menu(
        f"{opening}\nChoose with `/model NAME EFFORT`, or `/model default`.\n\n{choices}",
        [
            *(Choice(each.id, f"model {each.id}") for each in models),
            Choice("Default", "model default"),
        ],
    )


def _efforts(model: Model) -> list[Choice]:
    return [Choice(f"{each} effort", f"model {model.id} {each}") for each in model.efforts]


def chosen(conversation: Conversation) -> str:
    state, default = conversation.state, f"{conversation.agent.agent.title}'s default"
    effort = f", {state.effort} effort" if state.effort else ""
    return (f"`{state.model}`" if state.model else default) + effort


async def in_use(conversation: Conversation) -> str:
    """As `chosen`, with the name of the model that the default stands for."""
    link, name = conversation.agent, conversation.state.default_model
    if conversation.state.model:
        return chosen(conversation)
    if link.up and link.agent.abilities.models:
        with suppress(AgentError):
            listed = await link.list_models(GLANCE_S)
            name = listed.default or name or next((e.id for e in listed.models if e.default), None)
    return f"{escape_markdown(name)}, {chosen(conversation)}" if name else chosen(conversation)


async def usage(
    conversation: Conversation,
    item: InboxItem,
    _: str,
    *,
    store: Store,
    budget: TokenBudget,
    zone: tzinfo,
) -> str:
    link = conversation.agent
    allowances: Sequence[RateLimitWindow] = ()
    if link.agent.abilities.limits:
        with suppress(AgentError):
            allowances = await link.read_limits()
    spent = conversation.state
    total = f"This conversation: {spent.input_tokens:,} tokens in, {spent.output_tokens:,} out."
    sees_all, people = conversation.role([item]) is Role.OWNER, await store.spending()
    shown = [each for each in people if sees_all or each == item.inbound.person]
    by_person = (_spending(each, people[each], budget.limit(each)) for each in shown)
    account = "\n".join([total, *(_line(each, zone) for each in allowances)])
    return "\n\n".join([account, *by_person])


def _spending(person: str, spent: Spending, limit: int | None) -> str:
    return (
        f"{who(person, spent.name)}\nToday: {_tokens(spent.today, limit)}\n"
        f"Last 30 days: {_tokens(spent.last_30_days)}"
    )


def _tokens(spent: Tokens, limit: int | None = None) -> str:
    cached = spent.cached_input_tokens / (spent.input_tokens or 1)
    most = f" of {limit:,}" if limit else ""
    return f"{spent.total:,}{most} tokens, {cached:.0%} of the input cached"


def _line(allowance: RateLimitWindow, zone: tzinfo) -> str:
    minutes, resets_at = allowance.window_minutes, allowance.resets_at
    window = f"{minutes / 60:g}-hour limit" if minutes else "Limit"
    line = f"{window}: {allowance.used_percent:.0f}% used"
    if resets_at:
        line += f", resets {datetime.fromtimestamp(resets_at, zone):%a %d %b, %H:%M %Z}"
    return f"{line}."
