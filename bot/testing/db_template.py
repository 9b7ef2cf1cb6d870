"""Creates Lastword's and Codex's empty databases once, so that each test can copy them."""

import shutil
import subprocess
from pathlib import Path

from ..runtime.agents.codex import launch
from ..runtime.store.schema import migrate
from .codex_home import write_codex_home
from .stage import Stage
from .sync import PATIENCE_S


class DatabaseTemplate:
    """Migrated, empty databases. Copying them is much faster than migrating in every test."""

    def __init__(self, folder: Path) -> None:
        self._database = folder / "lastword.db"
        self._codex = write_codex_home(folder / "codex", model_url="")
        migrate(self._database)
        # Given no input, Codex creates its databases and exits. A failure is ignored here, because
        # the first test that starts Codex reports it.
        env = dict.fromkeys(("HOME", "CODEX_HOME"), str(self._codex))
        subprocess.run(
            launch.command(), env=env, input=b"", capture_output=True, timeout=PATIENCE_S
        )

    def copy_to(self, stage: Stage) -> None:
        shutil.copyfile(self._database, stage.home.database)
        self.copy_codex_to(stage.codex_home)

    def copy_codex_to(self, codex_home: Path) -> None:
        for file in self._codex.glob("*.sqlite*"):
            shutil.copy(file, codex_home)
