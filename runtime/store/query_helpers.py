"""Defines the SQL expressions that several queries share.

An expression with "turn" in its name refers to the turn of the query that contains it.
"""

import json
from collections.abc import Collection
from functools import cache
from typing import Any

from sqlalchemy import ColumnElement, Insert, case, exists, func, or_
from sqlalchemy.dialects.sqlite import insert
from sqlmodel import col, select

from ..types.messages import COMMAND_BUTTON_PREFIX, Intent, State
from .tables import RETRY_RULE, Base, DeliveryRow, InboxRow, JobRow, TurnRow


def primary_key(model: type[Base]) -> list[str]:
    return Base.metadata.tables[str(model.__tablename__)].primary_key.columns.keys()


@cache
def upsert(model: type[Base]) -> Insert:
    """Return a statement that inserts a row, or overwrites the one with the same primary key."""
    add, key = insert(model), primary_key(model)
    others = {name: value for name, value in add.excluded.items() if name not in key}
    return add.on_conflict_do_update(index_elements=key, set_=others)


def json_at(column: object, path: str) -> ColumnElement[Any]:
    """Extract a value from a JSON column. It is null if the path is missing or the JSON damaged."""
    return case((func.json_valid(column), func.json_extract(column, path)))


def among(column: Any, ids: Collection[int | str]) -> ColumnElement[bool]:
    """Test a column like `in_`, but for more ids than a statement may have parameters."""
    values = func.json_each(json.dumps([*ids])).table_valued("value")
    return col(column).in_(select(values.c.value))


def turn_has_send(*conditions: ColumnElement[bool]) -> ColumnElement[bool]:
    """Test whether the turn has a delivery that meets these conditions."""
    return exists().where(col(DeliveryRow.turn_id) == TurnRow.id, *conditions).correlate(TurnRow)


def turn_has_notice(*conditions: ColumnElement[bool]) -> ColumnElement[bool]:
    """Test whether the turn has a notice that counts as its last word.

    A question does not count, and neither does the edit that closes one.
    """
    return turn_has_send(
        col(DeliveryRow.intent) == Intent.NOTICE,
        col(DeliveryRow.action) == "send",
        NO_QUESTION,
        *conditions,
    )


# A question's buttons carry its answers, whereas the buttons of any other notice run a command.
NO_QUESTION = or_(
    json_at(DeliveryRow.details, "$.buttons[0]").is_(None),
    json_at(DeliveryRow.details, "$.buttons[0].data").startswith(COMMAND_BUTTON_PREFIX),
)
TYPED_OR_SPOKEN = col(InboxRow.text) + func.coalesce(
    json_at(InboxRow.details, "$.attachments[0].transcript"), ""
)
IS_RETRY = col(JobRow.rule) == RETRY_RULE
UNANSWERED = col(InboxRow.settled_at).is_(None)
CONFIRMED = col(DeliveryRow.state) == State.CONFIRMED
UNSENT = col(DeliveryRow.settled_at).is_(None)
# The turn was ended without a message, for example because its sender is no longer allowed.
TURN_WAS_DROPPED = (
    exists()
    .where(col(InboxRow.turn_id) == TurnRow.id, col(InboxRow.dropped).is_not(None))
    .correlate(TurnRow)
)
TURNS_CONFIRMED_FINALS = (
    select(func.count())
    .where(DeliveryRow.turn_id == TurnRow.id, DeliveryRow.intent == Intent.FINAL, CONFIRMED)
    .correlate(TurnRow)
    .scalar_subquery()
)
