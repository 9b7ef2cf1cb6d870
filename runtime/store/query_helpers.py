"""Pieces that several queries share. "Turn" in a name means that of the enclosing query."""

import json
from collections.abc import Collection
from functools import cache
from typing import Any

from sqlalchemy import ColumnElement, Insert, case, exists, func, or_
from sqlalchemy.dialects.sqlite import insert
from sqlmodel import col, select

from ..types.messages import COMMAND_BUTTON_PREFIX, Intent, State
from .tables import Base, DeliveryRow, InboxRow, TurnRow


def primary_key(model: type[Base]) -> list[str]:
    return Base.metadata.tables[str(model.__tablename__)].primary_key.columns.keys()


@cache
def upsert(model: type[Base]) -> Insert:
    """Return a statement that inserts a row, or overwrites the one with the same primary key."""
    add, key = insert(model), primary_key(model)
    others = {name: value for name, value in add.excluded.items() if name not in key}
    return add.on_conflict_do_update(index_elements=key, set_=others)


def json_at(column: object, path: str) -> ColumnElement[Any]:
    """Null if it is not there, or if the column holds no JSON at all."""
    return case((func.json_valid(column), func.json_extract(column, path)))


def among(column: Any, ids: Collection[int]) -> ColumnElement[bool]:
    """As `in_`, for more ids than a statement may have parameters."""
    each = func.json_each(json.dumps([*ids])).table_valued("value")
    return col(column).in_(select(each.c.value))


def turn_has_send(*conditions: ColumnElement[bool]) -> ColumnElement[bool]:
    return exists().where(col(DeliveryRow.turn_id) == TurnRow.id, *conditions).correlate(TurnRow)


def turn_has_notice(*conditions: ColumnElement[bool]) -> ColumnElement[bool]:
    """A question is no last word, and neither is the edit that closes one."""
    return turn_has_send(
        col(DeliveryRow.intent) == Intent.NOTICE,
        col(DeliveryRow.action) == "send",
        NO_QUESTION,
        *conditions,
    )


# A question has buttons for its answers. A notice's own only offer a command.
NO_QUESTION = or_(
    json_at(DeliveryRow.details, "$.buttons[0]").is_(None),
    json_at(DeliveryRow.details, "$.buttons[0].data").startswith(COMMAND_BUTTON_PREFIX),
)
TYPED_OR_SPOKEN = col(InboxRow.text) + func.coalesce(
    json_at(InboxRow.details, "$.attachments[0].transcript"), ""
)
UNANSWERED = col(InboxRow.settled_at).is_(None)
CONFIRMED = col(DeliveryRow.state) == State.CONFIRMED
UNSENT = col(DeliveryRow.settled_at).is_(None)
# It was ended with no word to anyone, as when its sender is no longer allowed.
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
