import pytest

from tests.cli.helpers import Machine


@pytest.fixture
async def stage(tmp_path, lastword_template):
    async with Machine(tmp_path) as stage:
        lastword_template.copy_to(stage)
        stage.configure_codex(project_doc_max_bytes=0, skills={"bundled": {"enabled": False}})
        yield stage
