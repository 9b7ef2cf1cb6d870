"""`lastword doctor`."""

import subprocess

import pytest

from lastword.runtime.utils import platform
from tests.cli.helpers import doctor

pytestmark = pytest.mark.slow


async def test_a_good_setup_passes_and_no_message_is_consumed(stage):
    stage.telegram.privacy_mode = True
    code, checks = await doctor(stage)
    verdict, fix = checks.pop("groups")
    assert code == 0 and verdict == "warn" and "/setprivacy" in fix
    names = ("settings", "token", "people", "webhook", "login", "sandbox", "workspace", "database")
    assert {name: verdict for name, (verdict, _) in checks.items()} == dict.fromkeys(names, "ok")
    assert {call.method for call in stage.telegram.calls} == {"getMe", "getWebhookInfo"}


async def test_every_fault_is_listed_with_its_fix(stage):
    await stage.telegram.updates.set_webhook({"url": f"{stage.transcriber.url}/their-secret"})
    stage.configure(telegram={"allow_users": []})
    stage.need_login()
    stage.break_sandbox()
    stage.workspace.rmdir()
    stage.home.database.write_text("Not a database, but long enough to be read as one.")
    code, checks = await doctor(stage)
    fixes = {
        "people": "allow_users",
        "webhook": "a bot of its own",
        "login": "lastword login",
        "sandbox": "user namespaces",
        "workspace": "agent.workspace",
        "database": "backup",
    }
    assert code == 1 and checks["groups"][0] == "ok" and "their-secret" not in str(checks)
    for name, fix in fixes.items():
        assert checks[name][0] == "FAIL" and fix in checks[name][1]


async def test_checks_that_cannot_run_are_shown_as_skipped(stage):
    stage.configure(telegram={"token": stage.telegram.token + "x"})
    (stage.codex_home / "config.toml").write_text("model = ")
    code, checks = await doctor(stage)
    assert code == 1 and "@BotFather" in checks["token"][1] and "config.toml" in checks["codex"][1]
    assert {checks[name][0] for name in ("webhook", "groups", "login", "sandbox")} == {"-"}


async def test_a_webhook_that_telegram_cannot_deliver_to_fails(stage):
    url = f"{stage.transcriber.url}/telegram"  # answers 404
    stage.configure(telegram={"webhook_url": url}, http={"port": 8787}, agent={"sandbox": "off"})
    await stage.telegram.updates.set_webhook({"url": url})
    stage.telegram.person().post("Hello")
    await stage.until(lambda: stage.telegram.updates.webhook_statuses)
    code, checks = await doctor(stage)
    assert code == 1 and "404" in checks["webhook"][1] and checks["sandbox"][0] == "warn"


@pytest.mark.parametrize(
    ("section", "cause"),
    [
        ({"schedules": {"daily": {"cron": "at nine", "prompt": "Hi"}}}, "schedules.daily.cron"),
        ({"sources": {"telegram": {"command": "true"}}}, "is reserved"),
    ],
)
async def test_an_invalid_schedule_or_source_fails_the_settings_check(stage, section, cause):
    stage.configure(**section)
    code, checks = await doctor(stage)
    assert code == 1 and cause in checks["settings"][1]


async def test_ways_around_the_sandbox_are_warnings(stage):
    (stage.codex_home / "rules").mkdir()
    (stage.codex_home / "rules/default.rules").write_text(
        'prefix_rule(pattern=["npm", "run"], decision="allow")\n'
        'prefix_rule(\n  pattern = ["rm"],\n  decision = "forbidden",\n)\n'
    )
    trusted = {str(stage.workspace): {"trust_level": "trusted"}}
    stage.configure_codex(projects=trusted, notify=["make", "notify"])
    (script := stage.workspace / "server.py").touch()
    stage.configure(sources={"shop": {"command": "python", "args": [script]}})
    code, checks = await doctor(stage)
    found = {
        "trust": str(stage.workspace),
        "rules": "no approval: npm run.",
        "hooks": "notify program",
        "workspace": "sources.shop runs outside the sandbox",
    }
    assert code == 0
    for name, words in found.items():
        assert checks[name][0] == "warn" and words in checks[name][1]


@pytest.mark.parametrize(
    ("file", "fix"),
    [
        (".dockerenv", "seccomp=unconfined"),
        ("proc/sys/kernel/apparmor_restrict_unprivileged_userns", "apt install bubblewrap"),
    ],
)
def test_the_fix_for_a_sandbox_that_cannot_start_fits_the_machine(tmp_path, file, fix):
    assert fix not in platform.sandbox_fix(tmp_path)
    (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / file).write_text("1\n")
    assert fix in platform.sandbox_fix(tmp_path)


async def test_privacy_mode_is_a_warning_for_a_group_allowed_from_the_chat(chat):
    chat.use_fake_agent()
    chat.configure(telegram={"allow_groups": []})
    await chat.user("Ann", group=True).send("/allow@lastword_bot")
    await chat.stop()
    chat.configure(agent={"name": "codex"})
    chat.telegram.privacy_mode = True
    doctor = await chat.spawn("doctor", stdout=subprocess.PIPE)
    assert b"/setprivacy" in (await doctor.communicate())[0]
