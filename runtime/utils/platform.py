"""Adapts the process to its operating system, and explains how to enable the sandbox there."""

import os
import resource
import sys
from contextlib import suppress
from pathlib import Path

DESCRIPTORS = 10_240  # the most that macOS allows. Its default, 256, is too few for 100 chats
MACOS_ROOTS = Path("/etc/ssl/cert.pem")


def adjust_defaults() -> None:
    """Raise the open-file limit and find macOS's root certificates, before anything connects."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = DESCRIPTORS if hard == resource.RLIM_INFINITY else min(hard, DESCRIPTORS)
    if 0 <= soft < wanted:
        with suppress(OSError, ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
    if sys.platform == "darwin" and MACOS_ROOTS.exists():
        import ssl

        if not ssl.get_default_verify_paths().cafile:  # as with the Python from python.org
            os.environ["SSL_CERT_FILE"] = str(MACOS_ROOTS)


def sandbox_fix(root: Path = Path("/")) -> str:
    """Return advice on enabling the unprivileged user namespaces that the sandbox needs."""
    if any((root / marker).exists() for marker in (".dockerenv", "run/.containerenv")):
        return (
            "A container's default profile forbids user namespaces. Start the "
            "container with `--security-opt seccomp=unconfined`, and where the host has AppArmor, "
            "`--security-opt apparmor=unconfined` too."
        )
    with suppress(OSError):
        switch = root / "proc/sys/kernel/apparmor_restrict_unprivileged_userns"
        if switch.read_text().strip() == "1":
            return (
                "AppArmor restricts user namespaces, as on Ubuntu 24.04. Run `sudo apt install "
                "bubblewrap apparmor-profiles`, copy bwrap-userns-restrict from "
                "/usr/share/apparmor/extra-profiles to /etc/apparmor.d, and run "
                "`sudo systemctl reload apparmor`."
            )
    if sys.platform == "darwin":
        return "macOS allows no sandbox inside another, so start Lastword from a plain shell."
    return (
        "Allow unprivileged user namespaces: the sysctl user.max_user_namespaces must be above 0, "
        "and a systemd unit must not set RestrictNamespaces."
    )
