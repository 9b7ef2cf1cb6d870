"""Writes the generated half of docs/reference/tables.md.

uv run python -m tests.inspection.schema_page
"""

import ast
import inspect
from itertools import pairwise

from sqlalchemy.dialects import sqlite

from lastword.runtime.store import tables
from lastword.runtime.store.timeline import TurnEventKind
from tests.doc_examples import DOCS

PAGE = DOCS / "reference/tables.md"
MARK = "<!-- Generated from here on: uv run python -m tests.inspection.schema_page -->\n"
_TYPES = {"VARCHAR": "text", "INTEGER": "integer", "BOOLEAN": "0 or 1", "JSON": "JSON"}


def generated():
    lines = []
    for model in (value for value in vars(tables).values() if hasattr(value, "__table__")):
        table = model.__table__
        lines += ["", f"## {table.name}", "", model.__doc__, ""]
        lines += ["| Column | Type | Meaning |", "|---|---|---|"]
        for column in table.columns:
            kind = _TYPES[column.type.compile(sqlite.dialect())] + " or null" * column.nullable
            meaning = model.model_fields[column.name].description
            lines.append(f"| `{column.name}` | {kind} | {meaning} |")
        if model is tables.TurnEventRow:
            lines += ["", "| Kind | Meaning, and the keys of `data` |", "|---|---|", *_kinds()]
    return "\n".join(lines) + "\n"


def _kinds():
    """A member's docstring exists only in the source."""
    for member, text in pairwise(ast.parse(inspect.getsource(TurnEventKind)).body[0].body):
        if isinstance(member, ast.Assign):
            yield f"| `{member.value.value}` | {' '.join(text.value.value.split())} |"


if __name__ == "__main__":
    PAGE.write_text(PAGE.read_text("utf-8").partition(MARK)[0] + MARK + generated(), "utf-8")
