import pytest

MATRIX = {"homeserver": "http://127.0.0.1:1", "user": "@a:b", "allow_users": ["@c:b"]}
WORKERS = {"url": "http://127.0.0.1:1", "token": "the-same-on-both-ends", "projects": ["site"]}


@pytest.mark.parametrize(
    ("extra", "module", "sections"),
    [
        ("claude", "claude_agent_sdk", {"agent": {"name": "claude"}}),
        ("matrix", "nio", {"matrix": MATRIX}),
        ("workers", "temporalio", {"workers": WORKERS, "http": {"port": 1}}),
    ],
)
@pytest.mark.slow
async def test_a_missing_extra_is_named_with_the_way_to_get_it(stage, extra, module, sections):
    (bare := stage.folder / "bare").mkdir()
    (bare / "sitecustomize.py").write_text(f"import sys; sys.modules[{module!r}] = None")
    stage.env["PYTHONPATH"] = str(bare)
    stage.configure(**sections)
    (await stage.lastword("run")).refuses(f"`{extra}` extra", f"uv tool install '.[{extra}]'")
