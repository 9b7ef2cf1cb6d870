"""Writes rows as the bot would, for cases that a real chat cannot produce on demand."""

import json
import os
import sqlite3
import time
from contextlib import closing
from itertools import count

from lastword.runtime.utils.clock import to_timestamp
from lastword.runtime.utils.home import Home

CHAT = "telegram:1001"
HOUR = 3600
DAY = 24 * HOUR


class Records:
    def __init__(self, path):
        self.path = path
        self.now = float(int(time.time()))
        self._keys = count()

    def sql(self, query, *values):
        with closing(sqlite3.connect(self.path)) as db, db:
            db.execute("PRAGMA synchronous = OFF")
            return db.execute(query, values).fetchall()

    def insert(self, table, **row):
        values = [json.dumps(v) if isinstance(v, dict | list) else v for v in row.values()]
        marks = ", ".join("?" * len(row))
        query = f"INSERT INTO {table} ({', '.join(row)}) VALUES ({marks}) RETURNING rowid"
        return self.sql(query, *values)[0][0]

    def bot(self):
        """Make it look as if a bot is running, until the returned file is closed."""
        os.mkfifo(fifo := Home(self.path.parent).wakeup_fifo)
        return os.fdopen(os.open(fifo, os.O_RDWR), "rb")

    def ago(self, seconds):
        return to_timestamp(self.now - seconds)

    def input(self, text="hello", *, age=60, **row):
        at = self.ago(age)
        usual = {"key": f"key-{next(self._keys)}", "conversation": CHAT, "source": "telegram"}
        usual |= {"kind": "message", "sender": "Ada", "addressed": True, "details": {}}
        return self.insert("inbox", **usual | {"text": text, "received_at": at} | row)

    def send(self, text="hi", *, age=60, state="confirmed", **row):
        at = self.ago(age)
        usual = {"target": CHAT, "intent": "final", "action": "send", "details": {}, "parts": [{}]}
        usual |= {"message_ids": [], "answers": [], "created_at": at, "state": state}
        if state != "pending":
            usual |= {"attempts": 1, "settled_at": at}
        if state == "confirmed":
            usual |= {"confirmed_at": at, "message_ids": ["7"]}
        return self.insert("deliveries", **usual | {"text": text} | row)

    def event(self, turn, kind, /, *, age=60, **data):
        self.insert("turn_events", turn_id=turn, at=self.ago(age), kind=kind, data=data)

    def attempt(self, turn, send, result, *, age=60, **data):
        data = {
            "delivery_id": send,
            "part": 0,
            "repeat": False,
            "took_s": 0.04,
            "result": result,
        } | data
        self.event(turn, "send.attempt", age=age, **data)

    def turn(self, asked="hello", said="hi", *, outcome="answered", age=60, took=2, **row):
        """Write a turn with its input and its last word. `outcome=None` leaves it open."""
        details = row.pop("details", {})
        ended = self.ago(age - took) if outcome else None
        usual = {"conversation": CHAT, "delivery": "message_tool_only", "model": "gpt-test"}
        usual |= {"started_at": self.ago(age), "ended_at": ended, "outcome": outcome}
        if outcome == "answered":
            usual |= {"released_by": "explicit_final", "first_word_at": ended, "final_at": ended}
        row = usual | row
        turn = self.insert("turns", **row)
        inbox = self.input(
            asked,
            age=age,
            conversation=row["conversation"],
            turn_id=turn,
            settled_at=ended,
            addressed=outcome != "silent",
            details=details,
        )
        self.event(turn, "turn.input", age=age, inbox_id=inbox, how="start")
        if outcome not in (None, "silent"):
            intent = "final" if outcome == "answered" else "notice"
            self.send(said, age=age - took, turn_id=turn, intent=intent, target=row["conversation"])
        if outcome:
            self.event(turn, "turn.ended", age=age - took, outcome=outcome, error=row.get("error"))
        return turn

    def end(self, turn, said="done"):
        now = self.ago(0)
        self.send(said, age=0, turn_id=turn)
        self.sql("UPDATE inbox SET settled_at = ? WHERE turn_id = ?", now, turn)
        self.sql(
            "UPDATE turns SET outcome = 'answered', released_by = 'explicit_final', "
            "ended_at = ?1, first_word_at = ?1, final_at = ?1 WHERE id = ?2",
            now,
            turn,
        )

    def turn_full_of(self, text):
        """A failed turn with this text in every field that a person or a model can write to."""
        details = {"quote": text, "attachments": [{"name": text, "media": "voice"}]}
        details["attachments"][0] |= {"transcript": text, "problem": text}
        turn = self.turn(text, text, outcome=None, details=details, model=text)
        self.sql("UPDATE inbox SET sender = ?1, source = ?1 WHERE turn_id = ?2", text, turn)
        step = {"id": "1", "kind": "command", "text": text}
        for age, (kind, data) in enumerate(
            [
                ("model.request", {}),
                ("model.prose", {"text": text, "closing": False}),
                ("tool.call", {"call": "a", "namespace": text, "name": text, "arguments": [text]}),
                ("tool.result", {"call": "a", "ok": False, "text": text}),
                ("tool.call", {"call": "b", "namespace": "chat", "name": "message"}),
                ("step.started", step),
                ("ask.opened", {"id": 1, "kind": "question", "text": text, "options": [text]}),
                ("ask.closed", {"id": 1, "answer": text, "by": text}),
                ("step.finished", step | {"ok": False, "exit_code": 1, "output": text}),
                ("model.error", {"trouble": "other", "detail": text, "will_retry": False}),
            ]
        ):
            self.event(turn, kind, age=59 - age, **{"arguments": {text: text}} | data)
        details = {"files": [f"/outgoing/1/{text}"], "buttons": [{"label": text, "data": "x"}]}
        self.send(text, age=46, turn_id=turn, intent="progress")
        for _ in ("answered", "open"):
            self.send(text, age=45, turn_id=turn, intent="notice", details=details)
        notice = self.send(text, age=44, turn_id=turn, intent="notice", state="failed", error=text)
        self.attempt(turn, notice, "refused", age=44, reason=text)
        self.event(turn, "turn.ended", age=43, outcome="failed", error=text)
        self.sql(
            "UPDATE turns SET outcome = 'failed', ended_at = ?, error = ? WHERE id = ?",
            self.ago(43),
            text,
            turn,
        )
        return turn
