"""Installs, inspects and removes a home's service, through systemd's own commands."""

import getpass
import os
import shutil
import subprocess
import time
from pathlib import Path

from ..bootstrap.sandbox import Sandbox
from ..config import diff, validation
from ..config.settings import Settings
from ..runtime.utils import secrets
from ..runtime.utils.console import say
from ..runtime.utils.errors import LastwordError
from ..runtime.utils.home import Home, replace_private_file
from . import unit

_START_S = 60  # how long `install` waits for the bot to come up
_SETTLE_S = 3  # A bot whose token is rejected has exited by then.


class Service:
    """The systemd user service of the bot in one home."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._name = unit.unit_name(home)
        config = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
        self._file = config / "systemd" / "user" / self._name

    def install(self, settings: Settings, app: str | None) -> None:
        """Write the unit, and start or restart the bot. Raises if the bot does not stay up."""
        home = self._home
        validation.check(settings, Sandbox(settings, home, os.environ))
        text = unit.unit_text(home, app, os.environ)
        _require_user_manager()
        self._require_own_file()
        if not app:
            self._require_no_app()
        if home.has_bot() and not self._is_active():
            raise LastwordError(f"Another Lastword is running on {home.path}. Stop it first.")
        try:
            self._save_variables(settings)
            self._file.parent.mkdir(parents=True, exist_ok=True)
            self._file.write_text(text, "utf-8")
        except OSError as error:
            raise LastwordError(f"Cannot write {error.filename}: {error.strerror}.") from None
        say(f"Wrote {self._file}.")
        _systemctl("daemon-reload")
        _systemctl("enable", self._name)
        _systemctl("restart", self._name)
        self._wait_until_up()
        say(f"The bot is running as {self._name}. `lastword service logs` shows its log.")
        _explain_lingering()

    def uninstall(self) -> None:
        """Stop the bot and remove its unit. Everything in the home stays."""
        self._require_installed()
        self._require_own_file()
        _systemctl("disable", "--now", self._name)
        self._file.unlink()
        _systemctl("daemon-reload")
        say(f"Stopped the bot, and removed {self._file}.")
        if self._home.service_variables.exists():
            say(f"Its variables are still in {self._home.service_variables}.")

    def show_status(self) -> int:
        """Print systemd's status of the service, and return 0 if it is running."""
        self._require_installed()
        code = subprocess.call(["systemctl", "--user", "--no-pager", "status", self._name])
        _explain_lingering()
        return code

    def show_logs(self, lines: int, *, follow: bool) -> int:
        self._require_installed()
        options = [f"--user-unit={self._name}", f"--lines={lines}", "--no-pager"]
        return subprocess.call(["journalctl", *options, *(["--follow"] if follow else [])])

    def _save_variables(self, settings: Settings) -> None:
        """Copy the variables that the bot needs to a private file, and name the keys left out."""
        file, needed = self._home.service_variables, unit.needed_variables(settings, os.environ)
        self._home.create()
        existing = file.read_text("utf-8-sig", "surrogateescape") if file.exists() else ""
        if needed:
            text = unit.variables_text(existing, needed)
            replace_private_file(file, text.encode(errors="surrogateescape"))
            say(f"Saved in {file}: {', '.join(needed)}.")
        saved = {*needed, *map(unit.variable_in, existing.splitlines())}
        keys = {name for name, value in os.environ.items() if secrets.holds_credential(name, value)}
        if left_out := sorted(keys - saved):
            say(f"The service will not have {', '.join(left_out)}. Add any it needs to {file}.")

    def _wait_until_up(self) -> None:
        deadline = time.monotonic() + _START_S
        while self._is_active() and not diff.read_published(self._home):
            if time.monotonic() > deadline:
                raise LastwordError("The bot is still starting. See `lastword service logs`.")
            time.sleep(0.2)
        time.sleep(_SETTLE_S)
        if not self._is_active():
            self.show_logs(10, follow=False)
            raise LastwordError(
                "The bot exited, and systemd will keep trying it. `lastword doctor` names the "
                "cause, as does `lastword service logs`. `lastword service uninstall` stops it."
            )

    def _is_active(self) -> bool:
        return _run("systemctl", "--user", "is-active", self._name).returncode == 0

    def _require_installed(self) -> None:
        if not self._file.exists():
            raise LastwordError(
                f"{self._home.path} has no service. `lastword service install` makes one."
            )
        _require_user_manager()

    def _require_no_app(self) -> None:
        """Refuse to put the plain bot in the place of the user's own, which has other rules."""
        if self._file.exists() and (app := unit.app_in(self._file.read_text("utf-8", "replace"))):
            raise LastwordError(
                f"The service runs `--app {app}`. Give that option again, or run "
                "`lastword service uninstall` first to change to the plain bot."
            )

    def _require_own_file(self) -> None:
        if self._file.exists() and not self._file.read_bytes().startswith(unit.HEADER.encode()):
            raise LastwordError(f"Lastword did not write {self._file}. Move it away first.")


def has_user_manager() -> bool:
    """Return whether this user's systemd is running and can be reached."""
    found = shutil.which("systemctl")
    return bool(found) and _run("systemctl", "--user", "show-environment").returncode == 0


def _require_user_manager() -> None:
    if not shutil.which("systemctl"):
        raise LastwordError(
            "This machine has no systemd. Have its own service manager start `lastword run`."
        )
    if not has_user_manager():
        raise LastwordError(
            "This user's systemd cannot be reached, as in a container, or after su or sudo. Log "
            "in as this user, such as by SSH. `lastword service install --print` shows the unit."
        )


def _explain_lingering() -> None:
    found = _run("loginctl", "show-user", str(os.getuid()), "--property=Linger", "--value")
    if found.stdout.strip() != "yes":
        say(
            "systemd stops the bot when you log out, and does not start it at boot. To change "
            f"that, run `sudo loginctl enable-linger {getpass.getuser()}`."
        )


def _systemctl(*arguments: str) -> None:
    done = _run("systemctl", "--user", *arguments)
    if done.returncode:
        raise LastwordError(f"systemctl --user {' '.join(arguments)} failed: {done.stderr.strip()}")


def _run(*command: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
