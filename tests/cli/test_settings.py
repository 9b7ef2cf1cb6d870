"""Reading the settings from config.toml and the environment, and their reference page."""

import json
import os
import re
import tomllib
from pathlib import Path
from typing import get_args, get_origin

import pytest

from lastword.config.settings import Settings, load, parse
from lastword.runtime.config import Section
from lastword.runtime.utils.errors import LastwordError
from tests.doc_examples import DOCS, examples

TOKEN = "7000000002:a-token-for-these-tests"
CLEAN = f"""\
[telegram]
token = "{TOKEN}"
allow_users = [1001]
allow_groups = [-1001234567890]

[agent]
workspace = "HOME/app"
"""


@pytest.fixture
def read(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith(("LASTWORD_", "TELEGRAM_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))

    def read(text=CLEAN, encoding="utf-8", **env):
        config = tmp_path / "config.toml"
        config.write_bytes(text.replace("HOME/", f"{tmp_path}/").encode(encoding))
        with monkeypatch.context() as patch:
            for name, value in env.items():
                patch.setenv(name, value)
            return load(config)

    return read


@pytest.mark.parametrize(
    ("clean", "typed"),
    [
        ("[telegram]", "\ufeff[telegram]"),
        ("\n", "\r\n"),
        ("\n", "  \n"),
        ("[1001]", '["1001"]'),
        ("[1001]", '" 1001 "'),
        ("[1001]", "1001"),
        ("[-1001234567890]", '["-1001234567890"]'),
        ("HOME/app", "~/app"),
        ("HOME/app", " ~/app/ "),
        (TOKEN, f"  {TOKEN}\t"),
        (TOKEN, f"\u00a0{TOKEN}\\n"),
    ],
)
def test_harmless_variations_of_the_file_give_the_same_settings(read, tmp_path, clean, typed):
    assert clean in CLEAN
    settings = read(CLEAN.replace(clean, typed))
    assert settings.telegram.token.get_secret_value() == TOKEN
    assert settings.telegram.allow_users == (1001,)
    assert settings.telegram.allow_groups == (-1001234567890,)
    assert settings.agent.workspace == tmp_path.resolve() / "app"


@pytest.mark.parametrize(
    ("clean", "typed", "cause"),
    [
        (f'"{TOKEN}"', TOKEN, "line 2.*\n.*straight quotes"),
        (f'"{TOKEN}"', f"“{TOKEN}”", "line 2.*\n.*straight quotes"),
        ("token =", "token\u00a0=", "line 2.*\n.*plain spaces"),
        ("[telegram]", "```toml\n[telegram]", "line 1.*\n.*remove that line"),
        ("[telegram]\n", "", "Did you mean telegram.token?"),
        ("[agent]", "[agnet]", "Did you mean agent?"),
        ("[agent]\n", "", "Did you mean agent.workspace?"),
        ("[telegram]", '_env_prefix = "X"\n[telegram]', "unknown key _env_prefix"),
        ("[1001]", '["@ann"]', "allow_users: each id is a number"),
        ("[1001]", "true", "allow_users: each id is a number"),
        ("[-1001234567890]", "[1001234567890]", "allow_groups: .* such as -100"),
        ("HOME/app", "", "agent.workspace: must name a folder"),
        ("HOME/app", "~no-such-user/app", "agent.workspace: .*unknown ~user"),
        ("[agent]", '[agent]\nsandbox = "on"', "agent.sandbox: .*'read-only'"),
    ],
)
def test_a_mistake_in_the_file_is_refused_with_its_cause(read, clean, typed, cause):
    with pytest.raises(LastwordError, match=cause) as refusal:
        read(CLEAN.replace(clean, typed))
    assert TOKEN not in str(refusal.value) and str(refusal.value).count("\n") <= 1


def test_a_utf_16_file_is_refused_with_the_fix(read):
    with pytest.raises(LastwordError, match=r"line 1\. Save it as UTF-8"):
        read(encoding="utf-16")


def test_the_environment_overrides_the_file(read):
    env = {"TELEGRAM_BOT_TOKEN": " 1:other\n", "LASTWORD_TELEGRAM__ALLOW_USERS": "7, 8"}
    telegram = read(**env).telegram
    assert (telegram.token.get_secret_value(), telegram.allow_users) == ("1:other", (7, 8))
    assert telegram.allow_groups == (-1001234567890,)


@pytest.mark.parametrize(
    ("name", "meant"),
    [
        ("LASTWORD_AGENT_SANDBOX", "LASTWORD_AGENT__SANDBOX"),
        ("LASTWORD_AGNET__SANDBOX", "agent"),
        ("LASTWORD_AGENT__SANDBX", "agent.sandbox"),
    ],
)
def test_a_misspelt_variable_is_refused_with_a_suggestion(read, name, meant):
    with pytest.raises(LastwordError, match=f"Did you mean {meant}"):
        read(**{name: "read-only"})


def defaults():
    """Yield each setting's key, with its default as the reference page writes it."""
    for name, field in Settings.model_fields.items():
        prefix = f"{name}.NAME" if get_origin(field.annotation) is dict else name
        kinds = (field.annotation, *get_args(field.annotation))
        section = next((k for k in kinds if isinstance(k, type) and issubclass(k, Section)), None)
        if not section:
            yield prefix, "none"
        for key, setting in section.model_fields.items() if section else ():
            value = setting.get_default(call_default_factory=True)
            shown = "required" if setting.is_required() else None
            yield (
                f"{prefix}.{key}",
                shown or ("none" if value is None else f"`{json.dumps(value)}`"),
            )


def test_the_reference_lists_every_setting_with_its_default_and_variable():
    page = (DOCS / "reference/settings.md").read_text("utf-8")
    rows = re.findall(r"^\| `([\w.]+)`<br>`(\w+)` \| (.+?) \| .+ \|$", page, re.MULTILINE)
    assert {key: default for key, _, default in rows} == dict(defaults())
    for key, variable, _ in rows:
        assert variable == f"LASTWORD_{key.upper().replace('.', '__')}"


def test_variables_can_set_named_tables_and_lists(read):
    settings = read(
        LASTWORD_PROJECTS__SITE="/srv/site",
        LASTWORD_SOURCES__PEERS__COMMAND="bridge",
        LASTWORD_SOURCES__PEERS__ARGS='["--port", "1"]',
        LASTWORD_SOURCES__PEERS__ENV='{"KEY": "value"}',
        LASTWORD_HTTP__PORT="8787",
    )
    peers = settings.sources["peers"]
    assert (peers.command, peers.args, [*peers.env]) == ("bridge", ("--port", "1"), ["KEY"])
    assert (settings.projects, settings.http.port) == ({"site": Path("/srv/site")}, 8787)


@pytest.mark.parametrize(
    "page",
    [
        "guides/getting-started.md",
        "guides/everyday.md",
        "guides/team.md",
        "guides/service.md",
        "reference/settings.md",
    ],
)
def test_each_config_in_the_docs_is_valid(page):
    configs = examples(page, "toml")
    assert configs
    for example in configs:
        assert parse(**tomllib.loads(example)) != Settings()
