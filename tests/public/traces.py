"""Searches every byte of a test's folders for text that should have been deleted."""

import subprocess
import time

from lastword.runtime.store.reports.audit import audit

MARKER = "zqxjkvbnw"  # what the person who is forgotten says. None of its trigrams is common
OTHERS = "wpfyhgmcd"  # what somebody else says


def files_with(text, *folders):
    """Return the files whose name or content has this text.

    Another process reads them, because closing a database's file here would release its locks.
    """
    command = ["grep", "--recursive", "--text", "--files-with-matches", "--devices=skip", text]
    found = subprocess.run([*command, *folders], capture_output=True, text=True, check=False)
    named = (str(path) for folder in folders for path in folder.rglob(f"*{text}*"))
    return sorted({*found.stdout.splitlines(), *named})


def assert_forgotten(chat, *more_folders):
    __tracebackhide__ = True
    left = files_with(MARKER, chat.folder, *more_folders)
    assert not left, left
    trigrams = {MARKER[start : start + 3] for start in range(len(MARKER) - 2)}
    assert not trigrams & {row.term for row in chat.rows("SELECT term FROM search_terms")}
    findings = audit(chat.home.database, time.time()).findings
    assert not findings, findings


async def forget(chat, person):
    """Confirm /forget as this person, and return the notice of the outcome."""
    await person.send("/forget")
    before = len(person.texts)
    await person.press("Delete everything")
    await chat.until(lambda: person.texts[before:], "the outcome of /forget")
    await chat.settle()
    return person.texts[before]
