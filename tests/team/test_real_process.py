"""Invitations, approvals and reloads work with a separate `lastword run` and the real Codex."""

import asyncio
import json
import signal
from subprocess import PIPE

import pytest

from lastword.testing import Gate, final, shell
from tests.cli.helpers import doctor
from tests.e2e.repos import repository
from tests.team.helpers import code_in, costing

pytestmark = pytest.mark.slow


async def test_a_guest_is_invited_approved_limited_and_removed(stage):
    repository(stage.workspace)
    stage.configure(telegram={"allow_users": [1001]}, access={"tokens_per_day": 5000})
    ann, gus = stage.telegram.person(), stage.telegram.person(7001, "Gus")
    bot = await stage.spawn("run")

    async def press(label):
        ann.tap(label, await stage.until(lambda: ann.with_button(label), label))

    ann.post("/invite guest")
    await ann.receives("It works once")
    gus.post(f"/start {code_in(ann.texts)}")
    await ann.receives("Gus (telegram:7001) opened your invitation")

    wider = {"file_system": {"write": [str(stage.workspace)]}}
    asking = shell("touch allowed", ask="To save it", additional_permissions=wider)
    stage.model.will(shell("touch refused"), asking, costing(6000, final("Saved."), cached=3100))
    gus.post("Save a file")
    await gus.receives("I have asked Ann (telegram:1001)")
    assert "touch allowed" in (await ann.receives("The guest Gus")).text
    await press("Allow")
    await gus.receives("Saved.")
    assert [path.name for path in stage.workspace.glob("*ed")] == ["allowed"]

    await stage.until(lambda: stage.turns[0].input_tokens == 6200)
    gus.post("And another")
    await gus.receives("The count resets on")

    ann.post("/people")
    await press("Gus (telegram:7001)")
    await press("Remove")
    await ann.receives("is removed")
    shown = gus.texts
    gus.post("/status")
    ann.post("/usage")
    await ann.receives("Today: 6,220 of 5,000 tokens, 50% of the input cached")
    assert gus.texts == shown and bot.returncode is None

    audit = await stage.lastword("audit")
    assert audit.code == 0 and "No findings" in audit.text
    listed = (await stage.lastword("approvals")).text
    for expected in ("Gus (telegram:7001)", "Ann (telegram:1001)", "once", "touch allowed"):
        assert expected in listed
    (row,) = (
        await stage.lastword("approvals", "--json", "--person", "telegram:1001")
    ).text.splitlines()
    assert json.loads(row)["asked_by"] == "telegram:7001"
    assert "No approvals" in (await stage.lastword("approvals", "--person", "telegram:5")).text
    line = (await stage.lastword("stats")).text.splitlines()[-1]
    assert line.split() == ["Gus", "(telegram:7001)", *["6,220", "50%", "-"] * 2]
    figures = json.loads((await stage.lastword("stats", "--json")).text)
    assert figures["by_person"]["telegram:7001"]["today"]["cached_input_tokens"] == 3100


async def test_sighup_reloads_and_doctor_names_settings_that_are_not_applied_yet(stage):
    ann, nia, gate = stage.telegram.person(), stage.telegram.person(7001, "Nia"), Gate()
    bot = await stage.spawn("run", stderr=PIPE)

    async def hang_up(until):
        bot.send_signal(signal.SIGHUP)
        async with asyncio.timeout(stage.patience_s):
            await bot.stderr.readuntil(until.encode())

    stage.model.will(gate, final("Done."))
    ann.post("Work")
    await gate.reached()
    stage.home.config.write_text("[telegram")
    await hang_up("is not valid TOML")

    stage.configure(telegram={"allow_users": [1001, 7001]}, agent={"network": True})
    verdict, text = (await doctor(stage))[1]["running"]
    assert verdict == "warn" and "telegram.allow_users" in text and "agent.network" in text
    await hang_up("needs a restart: agent.network")
    gate.open()
    await ann.receives("Done.")
    nia.post("/status")
    await nia.receives("Idle.")
    stage.configure(agent={"network": None})
    assert (await doctor(stage))[1]["running"][0] == "ok"
