import tomllib
from pathlib import Path


async def test_the_version_is_that_of_the_project(stage):
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    assert (await stage.lastword("--version")).text == f"lastword {project['version']}\n"
