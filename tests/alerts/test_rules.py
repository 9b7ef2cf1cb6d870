"""The example alert rules fire on the metrics that the bot really exports."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from lastword.runtime.outbox.alerts import Cause, Fault
from tests.alerts.helpers import fails, get, works
from tests.programs import require

RULES = Path(__file__).parents[2] / "examples" / "prometheus-rules.yml"
MINUTES = 10  # for which the samples of each scrape hold

pytestmark = pytest.mark.slow


def promtool(*arguments):
    require(shutil.which("promtool"), "promtool", "sudo apt install prometheus")
    result = subprocess.run(["promtool", *arguments], capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr


async def scrape(chat):
    """Return each series with its value, and the series `up` that Prometheus adds."""
    lines = (await get(chat, "/metrics"))[1].splitlines()
    samples = (line.rsplit(" ", 1) for line in lines if not line.startswith("#"))
    return {'up{job="lastword"}': "1", **dict(samples)}


def assert_firing(folder, phases):
    """Give Prometheus each phase's scrape in turn, and check the alerts that fire at its end."""
    series = [
        {
            "series": name,
            "values": " ".join(s.get(name, "_") for s, _ in phases for _ in range(MINUTES)),
        }
        for name in {name for scraped, _ in phases for name in scraped}
    ]
    expectations = [
        {
            "expr": 'count by (alertname, severity, cause) (ALERTS{alertstate="firing"})',
            "eval_time": f"{MINUTES * number - 1}m",
            "exp_samples": [{"labels": labels, "value": 1} for labels in firing],
        }
        for number, (_, firing) in enumerate(phases, 1)
    ]
    test = {"interval": "1m", "input_series": series, "promql_expr_test": expectations}
    (file := folder / "test.yml").write_text(
        json.dumps({"rule_files": [str(RULES)], "tests": [test]})
    )
    promtool("test", "rules", file)


def alert(name, severity, cause=None):
    of_cause = f', cause="{cause}"' if cause else ""
    return f'{{alertname="{name}", severity="{severity}"{of_cause}}}'


async def test_the_rules_fire_for_a_dead_login_and_stop_when_it_is_mended(chat, bob):
    promtool("check", "rules", RULES)
    await works(chat, bob)
    phases = [(await scrape(chat), [])]
    for _ in range(4):
        await fails(chat, bob)
    firing = [
        alert("LastwordCannotAnswer", "critical", "login"),
        alert("LastwordTurnsFail", "warning"),
    ]
    phases.append((await scrape(chat), firing))
    for _ in range(5):
        await works(chat, bob)
    phases.append((await scrape(chat), []))
    assert_firing(chat.folder, phases)


async def test_each_cause_fires_one_rule_and_so_does_a_bot_that_is_gone(chat, bob):
    await chat.start()
    for cause in Cause:
        chat.app.engine.alerts.open(Fault(cause))
    lesser = {"usage_limit", "sandbox", "temporal", "disk", "audit"}
    firing = [alert("LastwordNeedsAnOwner", "warning", cause) for cause in lesser]
    firing += [alert("LastwordCannotAnswer", "critical", cause) for cause in {*Cause} - lesser]
    gone = {'up{job="lastword"}': "0"}, [alert("LastwordDown", "critical")]
    assert_firing(chat.folder, [(await scrape(chat), firing), gone])
