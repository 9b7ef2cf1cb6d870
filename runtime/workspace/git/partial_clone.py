"""Fetches the files that a partial clone lacks for a new worktree.

The address comes from the repository's config, which is the agent's work if the agent made the
repository. So a host is reached only if commands may use the network anyway, or once a person has
seen its name and agreed.
"""

import os
import re
from urllib.parse import unquote, urlsplit

from ..policy import Policy
from ..safe_paths import real_path
from .checkout import sparse_patterns
from .isolated import IsolatedGit, is_on
from .types import FetchRequired, GitError


def fetch_missing(
    git: IsolatedGit, policy: Policy, commit: str, *, agreed: bool
) -> FetchRequired | None:
    """Fetch the objects that a checkout of this commit needs.

    Return `FetchRequired` instead if a person must first agree to the host.
    """
    if not (url := _promisor_url(git)):
        return None
    objects = git.repository.common_dir / "objects"
    for link in filter(os.path.islink, (objects, *objects.glob("*"), *objects.glob("pack/*"))):
        raise GitError(f"{link} is a link, and I do not write through one.")
    blobs: list[str] = []
    if (patterns := sparse_patterns(git)) is not None:
        stored = git.run("hash-object", "-w", "--stdin", stdin_data=patterns).strip()
        blobs = [f"--filter=sparse:oid={stored}"]
    # Trees come first, because they name the blobs.
    for filters in (["--filter=blob:none"], blobs):
        arguments = ("rev-list", "--objects", "--no-object-names", "--no-walk", "--missing=print")
        listed = git.run(*arguments, *filters, commit).split()
        if not (missing := [name[1:] for name in listed if name.startswith("?")]):
            continue
        if not (host := _host(url)):
            url = _trusted_folder(git, policy, url)
        elif not (agreed or policy.network or policy.mode == "off"):
            return FetchRequired(host)
        git.fetch(url, missing)
    return None


def _promisor_url(git: IsolatedGit) -> str | None:
    """Return the URL from which a partial clone fetches, or None for a full clone."""
    settings = git.settings
    keys = (re.fullmatch(r"remote\.(.+)\.promisor", key) for key in settings)
    remotes = [key[1] for key in keys if key and is_on(settings[key[0]])]
    remotes += filter(None, [settings.get("extensions.partialclone")])
    return next(filter(None, (settings.get(f"remote.{name}.url") for name in remotes)), None)


def _host(url: str) -> str | None:
    """Return the host that git would reach, or None if the address is a folder."""
    if url.startswith("file://") or not re.match(r"[^/]*:", url):
        return None
    # Only the plain forms are taken, since git and Python could read an odd one differently.
    user, host = r"(?:[\w.~+=:-]+@)?", r"([a-zA-Z0-9][\w.-]*|\[[0-9a-fA-F:]+\])"
    web_user = r"(?:[\w.~+=:%-]+@)?"
    forms = (
        rf"https?://{web_user}{host}(?::\d+)?/.*",
        rf"(?:ssh|git)://{user}{host}(?::\d+)?/(?!.*@\[)[^%]*",
        rf"(?:[\w.-]+@)?{host}:(?!//|:)(?!.*@\[).*",
    )
    for form in forms:
        if found := re.fullmatch(form, url, re.ASCII):
            return found[1]
    raise GitError(
        "This partial clone lacks files of that branch, and I do not fetch from an address like "
        "its remote's. Check the branch out once with git, and try again."
    )


def _trusted_folder(git: IsolatedGit, policy: Policy, url: str) -> str:
    """Return the path of a local remote, after checking that no command can change it.

    Git runs `upload-pack` in that repository, with that repository's config.
    """
    named = unquote(urlsplit(url).path) if url.startswith("file://") else url
    folder = real_path(git.repository.top / named)
    if not folder.is_dir():
        raise GitError(f"This partial clone fetches from {folder}, which is missing.")
    if policy.hides(folder) or policy.can_change(folder):
        raise GitError(
            f"This partial clone lacks files of that branch, and I do not fetch from {folder}, "
            "which is hidden or which the agent can change. Check the branch out once with git, "
            "and try again."
        )
    return str(folder)
