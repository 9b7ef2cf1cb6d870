"""Puts Codex's approvals, questions and MCP elicitations to a person, and words the answer."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from typing import Any, Protocol

from runtime.agents.codex import items
from runtime.agents.codex.rpc import Json
from runtime.agents.codex.server import Server
from runtime.protocols.agent import Question, Setup
from runtime.protocols.approval import Approval, Grant, Verdict
from runtime.turn.notices import literal

_SKIP = "Skip"


class People(Protocol):
    async def approve(self, approval: Approval) -> Verdict: ...

    async def ask(self, question: Question) -> str | None:
        """None if nobody answers."""


async def decide(
    method: str, params: Json, changes: Sequence[Json], person: People, server: Server, setup: Setup
) -> Json | None:
    """None for a request that Lastword does not know. `changes` are those of the item asked about.

    Codex is never told to remember an approval: Lastword does, so that it outlives a restart.
    """
    match method:
        case "item/commandExecution/requestApproval":
            return {"decision": _word(await _allowed(person, _command(params)))}
        case "item/fileChange/requestApproval":
            allowed = bool(changes) and await _allowed(person, _file_change(params, changes))
            return {"decision": _word(allowed)}
        case "item/permissions/requestApproval":
            wanted = {key: value for key, value in params["permissions"].items() if value}
            details = [("Access", "\n".join(_access(wanted))), ("Reason", params.get("reason"))]
            approval = _approval("Allow this access for the turn?", details, wanted)
            return {
                "permissions": wanted if await _allowed(person, approval) else {},
                "scope": "turn",
            }
        case "item/tool/requestUserInput":
            return {"answers": await _answers(params["questions"], person)}
        case "mcpServer/elicitation/request":
            content = await _elicit(params, person)
            return {"action": _word(content is not None), "content": content}
    return None


async def _allowed(person: People, approval: Approval) -> bool:
    return await person.approve(approval) is not Verdict.DENIED


def _word(allowed: bool) -> str:
    return "accept" if allowed else "decline"


def _approval(title: str, details: Sequence[tuple[str, str | None]], scope: object) -> Approval:
    shown = tuple((label, text) for label, text in details if text)
    key = hashlib.sha256(json.dumps([title, scope], sort_keys=True).encode()).hexdigest()[:32]
    return Approval(title, shown, Grant(key, items.sentence(shown[0][1] if shown else title)))


def _command(params: Json) -> Approval:
    access = list(_access(params.get("additionalPermissions") or {}))
    if network := params.get("networkApprovalContext"):
        access.append(f"network: {network['host']}")
    details = [
        ("Command", items.command_line(params.get("command") or "")),
        ("In", params.get("cwd")),
        ("Access", "\n".join(access) or "write outside the workspace"),
    ]
    return _approval("Run this command?", [*details, ("Reason", params.get("reason"))], details)


def _file_change(params: Json, changes: Sequence[Json]) -> Approval:
    details: list[tuple[str, str | None]] = []
    paths = []
    for change in changes:
        moved = change["kind"].get("move_path")
        paths.append(change["path"] + (f" → {moved}" if moved else ""))
        details.append((change["kind"]["type"].capitalize(), f"{paths[-1]}\n{change['diff']}"))
    details += [("Also write under", params.get("grantRoot")), ("Reason", params.get("reason"))]
    return _approval("Make this change?", details, [sorted(paths), params.get("grantRoot")])


def _access(permissions: Json) -> Iterator[str]:
    if (permissions.get("network") or {}).get("enabled"):
        yield "network"
    files = permissions.get("fileSystem") or {}
    lines = [f"{mode} {path}" for mode in ("read", "write") for path in files.get(mode) or ()]
    for entry in files.get("entries") or ():
        where = entry["path"]
        name = (
            where.get("path") or where.get("pattern") or " ".join(map(str, where["value"].values()))
        )
        lines.append(f"{entry['access']} {name}")
    yield from dict.fromkeys(lines)


async def _answers(questions: Sequence[Json], person: People) -> Json:
    answers = {}
    for each in questions:
        if each.get("isSecret"):
            continue  # what is typed in a chat is stored, and is no secret
        options = each.get("options") or ()
        notes = (f"- {o['label']}: {o['description']}" for o in options if o.get("description"))
        text = "\n".join([each["question"], "", *notes]).strip()
        labels = tuple(option["label"] for option in options)
        answer = await person.ask(Question(text, labels, each.get("isOther") or not labels))
        if answer is None:
            break
        answers[each["id"]] = {"answers": [answer]}
    return answers


async def _elicit(params: Json, person: People) -> Json | None:
    """The form's content, or None to decline."""
    server, schema = params["serverName"], params.get("requestedSchema") or {}
    if params["mode"] not in ("form", "url"):
        return None
    if not (fields := schema.get("properties")):
        arguments = (params.get("_meta") or {}).get("tool_params")
        details = [
            ("Request", params["message"]),
            ("Link", params.get("url")),
            ("Arguments", arguments and json.dumps(arguments, indent=1, ensure_ascii=False)),
        ]
        approval = _approval(f"The MCP server {server} asks", details, details)
        return {} if await _allowed(person, approval) else None
    content = {}
    for name, field in fields.items():
        label = " ".join(filter(None, [field.get("title") or name, field.get("description")]))
        text = literal(f"{server} asks: {params['message']}\n\n{label}")
        choices, optional = _choices(field), name not in (schema.get("required") or ())
        question = Question(text, (*choices, _SKIP if optional else "Decline"), not choices)
        while (answer := await person.ask(question)) not in (None, question.options[-1]):
            try:
                content[name] = _value(field, choices, answer or "")
                break
            except ValueError:
                question = Question(f"{text}\n\nThat must be a number.", question.options)
        else:
            if answer != _SKIP:
                return None
    return content


def _choices(field: Json) -> dict[str, Any]:
    if field["type"] == "boolean":
        return {"Yes": True, "No": False}
    among = field.get("items") or field
    titled = among.get("oneOf") or among.get("anyOf") or ()
    return {each["title"]: each["const"] for each in titled} or {
        each: each for each in among.get("enum") or ()
    }


def _value(field: Json, choices: dict[str, Any], answer: str) -> Any:
    match field["type"]:
        case "integer":
            return int(answer)
        case "number":
            return json.loads(json.dumps(float(answer), allow_nan=False))
        case "array":
            return [choices.get(answer, answer)]
    return choices.get(answer, answer)
