"""Runs the frequent SQL statements directly on the driver, compiling each one only once.

A turn runs about 25 statements, and a SQLAlchemy session takes several times as long over each as
SQLite does. A statement must be a constant, because the cache finds it by identity.
"""

import json
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any, NamedTuple

from sqlalchemy import JSON, ClauseElement, Select, UpdateBase
from sqlalchemy.dialects import sqlite
from sqlalchemy.sql.compiler import SQLCompiler
from sqlmodel import Session

from .connection import driver, from_json

_DIALECT = sqlite.dialect(paramstyle="named")
to_json = json.JSONEncoder(ensure_ascii=False).encode


class Write(NamedTuple):
    """A compiled statement with its parameters, ready for the driver."""

    sql: str
    values: Mapping[str, Any]


class _Compiled(NamedTuple):
    sql: str
    constants: Mapping[str, Any]
    json_names: list[str]  # of the columns that it writes or reads


def prepare(statement: UpdateBase, values: Mapping[str, Any]) -> Write:
    """Compile a write. `values` holds the columns to write and the statement's named parameters."""
    sql, constants, json_names = _compile(statement, *values)
    encoded = {name: to_json(values[name]) for name in json_names}
    return Write(sql, {**constants, **values, **encoded})


def fetch(db: Session, query: Select[Any], /, **values: Any) -> Iterator[dict[str, Any]]:
    """Run a query, and yield each row as a dict with its JSON columns decoded."""
    sql, constants, json_names = _compile(query)
    cursor = driver(db).execute(sql, {**constants, **values})
    names = [column[0] for column in cursor.description]
    for found in cursor.fetchall():
        row = dict(zip(names, found, strict=True))
        yield row | {name: from_json(row[name]) for name in json_names}


@cache
def _compile(statement: ClauseElement, *names: str) -> _Compiled:
    compiled = statement.compile(dialect=_DIALECT, column_keys=names)
    assert isinstance(compiled, SQLCompiler)
    binds = {name: bind for bind, name in compiled.bind_names.items()}
    constants = {name: bind.value for name, bind in binds.items() if not bind.required}
    if isinstance(statement, Select):
        types = {name: column.type for name, column in statement.selected_columns.items()}
    else:
        types = {name: binds[name].type for name in names}
    json_names = [name for name, kind in types.items() if isinstance(kind, JSON)]
    return _Compiled(str(compiled), constants, json_names)
