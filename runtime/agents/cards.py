"""Holds the wording and the checks that the built-in agents' approval cards share."""

import hashlib
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from pathlib import Path
from urllib.parse import urlsplit

from ..types.approval import Grant
from ..utils.secrets import scrub
from ..utils.text import one_line_error
from ..workspace.credentials import application_folders
from ..workspace.isolation.hosts import Destination
from ..workspace.isolation.network import is_isolated
from ..workspace.policy import Policy
from ..workspace.repositories import Repository, config_values
from ..workspace.safe_paths import real_path

RUN_TITLE = "Run this command?"
CHANGE_TITLE = "Make this change?"
ANY_COMMAND = "any command with this access"
ANYWHERE = "write outside the workspace, and read everything"
WHOLE_NETWORK = "the whole network: any host, this machine's ports, and serving on them"
GIT_COMMIT = re.compile(r"(?<![\w.-])git\s[^;&|\n]{0,300}?(?<!\S)commit(?![\w-])")

_USES_A_REMOTE = re.compile(
    r"(?<![\w.-])git\s[^;&|\n]{0,300}?\b(push|pull|fetch|clone|ls-remote)\b"
)
_GH = re.compile(r"(?<![\w./-])gh\s")
_REMOTE = re.compile(r"(?:ssh|https?)://[^\s'\";&|]+|\b[\w.-]{1,64}@[\w.-]{1,253}:")
_DEFAULT_PORTS = {"ssh": 22, "http": 80, "https": 443}
_MAX_NAMED = 4
_MAX_ENTRIES = 10_000
_LABEL_CHARS = 80

Details = Iterable[tuple[str, str | None]]


def shown_details(details: Details) -> tuple[tuple[str, str], ...]:
    """Return a card's labelled lines, with empty ones dropped and secrets masked."""
    return tuple((label, scrub(text)) for label, text in details if text)


def exact_grant(scope: object, label: str) -> Grant:
    """Return a grant that covers only requests with an equal `scope`.

    The keys are stored in the database, so the way in which they are computed must not change.
    """
    key = hashlib.sha256(json.dumps(scope, sort_keys=True).encode()).hexdigest()[:32]
    return Grant(key, one_line_error(label))


def access_key(description: str) -> str:
    """Return a card's description of access in the form from which grant keys are computed.

    The keys are stored, so they must not change when a card is reworded.
    """
    for wording, key in ((ANYWHERE, "write outside the workspace"), (WHOLE_NETWORK, "network")):
        description = description.replace(wording, key)
    return description


def command_label(command: str) -> str:
    """Shorten a command line for the list of grants."""
    return command if len(command) <= _LABEL_CHARS else f"{command[:_LABEL_CHARS]}…"


def question_text(question: str, options: Iterable[Mapping[str, object]]) -> str:
    """Return a question with a line for each option's description, since buttons show labels."""
    notes = (f"- {it['label']}: {it['description']}" for it in options if it.get("description"))
    return "\n".join([question, "", *notes]).strip()


def describe_access(mode: str, path: Path) -> str:
    """Describe reading or writing a path, naming a link together with its target."""
    real = real_path(path)
    if real == Path("/") and mode == "write":
        return ANYWHERE
    return f"{mode} {path}" if real == path else f"{mode} {real} (through the link {path})"


def short_path(policy: Policy, path: Path) -> str:
    """Write a path in the user's home with `~`, to keep a card short enough for a phone."""
    home = policy.user_home
    return str("~" / path.relative_to(home) if path.is_relative_to(home) else path)


def credentials_warning(policy: Policy, paths: Iterable[Path]) -> tuple[str, str]:
    """Return the card's label and text for the credentials in these paths, if any."""
    real = [real_path(path) for path in paths]
    stores = [
        store
        for store in filter(os.path.exists, policy.credentials)
        if any(store.is_relative_to(path) or path.is_relative_to(store) for path in real)
    ]
    names = [short_path(policy, store) for store in stores if not policy.hides(store)]
    names += (f"the service at {socket}" for path in real for socket in _sockets_at(path))
    if not names:
        folders = filter(os.path.exists, application_folders(policy.user_home))
        wide = (folder for folder in folders if any(map(folder.is_relative_to, real)))
        return "May hold credentials", ", ".join(short_path(policy, folder) for folder in wide)
    more = f" and {len(names) - _MAX_NAMED} more" if len(names) > _MAX_NAMED else ""
    return "Holds credentials", ", ".join(names[:_MAX_NAMED]) + more


def _sockets_at(path: Path) -> list[Path]:
    """Return the Unix sockets at a path, through which a command could use, say, Docker."""
    try:
        entries = islice(path.iterdir(), _MAX_ENTRIES) if path.is_dir() else [path]
        return [entry for entry in entries if entry.is_socket()]
    except OSError:
        return []


def shareable_paths(policy: Policy, paths: Iterable[Path]) -> list[Path]:
    """Return the real paths if a grant may allow them for every later command, or else none.

    Access to credentials is remembered only for the very same command.
    """
    real = [real_path(path) for path in paths]
    return [] if credentials_warning(policy, real)[1] else real


def hosts_needed(command: str, repository: Repository | None, policy: Policy) -> list[Destination]:
    """Guess the hosts of a git or gh command, so that one card can cover all that it needs.

    A wrong guess does no harm: the card names each host, and any other gets a card of its own.
    """
    uses_gh = bool(_GH.search(command))
    has_proxy = is_isolated(policy) and not policy.network and policy.guest_of is None
    if not (has_proxy and (uses_gh or _USES_A_REMOTE.search(command))):
        return []
    config = repository.common_dir / "config" if repository else None
    remotes = config_values(config, "(?:push)?url") if config else []
    hosts = [*_hosts_in(command)] or [*_hosts_in(" ".join(remotes))]
    if uses_gh:
        hosts.append(Destination("api.github.com", 443))
    return [*{str(host): host for host in hosts}.values()][:_MAX_NAMED]


def _hosts_in(text: str) -> Iterator[Destination]:
    for found in _REMOTE.findall(text):
        try:
            url = urlsplit(found if "://" in found else f"ssh://{found.removesuffix(':')}")
            if url.hostname:
                yield Destination.of(url.hostname, url.port or _DEFAULT_PORTS[url.scheme])
        except ValueError:
            continue
