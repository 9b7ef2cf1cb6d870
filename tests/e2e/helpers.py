"""Model steps and chat actions that several end-to-end test files share."""

import base64
import json
from datetime import UTC, datetime

from lastword.testing import call, prose

REASONING = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "SEALED"}
_FINDINGS = {
    "findings": [
        {
            "title": "Off by one",
            "body": "The last row is left out.",
            "confidence_score": 0.9,
            "priority": 1,
            "code_location": {"absolute_file_path": "/a.py", "line_range": {"start": 1, "end": 1}},
        }
    ],
    "overall_correctness": "patch is incorrect",
    "overall_explanation": "One bug.",
    "overall_confidence_score": 0.8,
}
REVIEWED = prose(json.dumps(_FINDINGS))  # the response of Codex's reviewer


def question(**more):
    """Return a step in which the model asks which store to use, with two options."""
    options = [{"label": name, "description": f"Use {name}"} for name in ("SQLite", "Postgres")]
    asked = {"id": "db", "header": "Store", "question": "Which store?", "options": options}
    return call(None, "request_user_input", {"questions": [asked | more]})


async def ask(chat, command):
    """Send a command that opens no turn, and return its single answer."""
    shown = len(chat.texts)
    assert await chat.send(command) is None
    [answer] = chat.texts[shown:]
    return answer


async def say(person, *texts):
    """Send each text in turn, and return the bot's last message."""
    for text in texts:
        await person.send(text)
    return person.texts[-1]


def log_in(chat, refresh_token="made-up-refresh-token"):
    """Give Codex a made-up ChatGPT login."""
    account = "made-up-account"
    plan = {"chatgpt_plan_type": "plus", "chatgpt_user_id": account, "chatgpt_account_id": account}
    claims = json.dumps({"https://api.openai.com/auth": plan, "exp": 2**32}).encode()
    token = f"e30.{base64.urlsafe_b64encode(claims).decode().rstrip('=')}.x"
    tokens = {"id_token": token, "access_token": token, "refresh_token": refresh_token}
    login = {"tokens": tokens | {"account_id": account}}
    login["last_refresh"] = datetime.now(UTC).isoformat()
    (chat.codex_home / "auth.json").write_text(json.dumps(login))
