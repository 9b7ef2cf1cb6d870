"""The commands that a new Matrix user runs: init, doctor, run, backup and restore."""

import json
import re
import shutil
import tomllib
from contextlib import AsyncExitStack

import pytest

from benchmarks.matrix_server import password
from lastword.testing import final, shell
from tests.cli.conftest import stage  # noqa: F401


@pytest.fixture
async def world(synapse, stage):  # noqa: F811
    from tests.matrix.world import World

    async with AsyncExitStack() as stack:
        yield await World(synapse, stage, stack).prepare()


def init(world, *more):
    account = ("--homeserver", world.proxy.url, "--user", world.bot, "--owner", world.ann.id)
    return world.chat.lastword("init", "--channel", "matrix", *account, *more)


async def test_a_bot_works_from_init_through_a_restore_on_a_new_machine(world):
    machine, ann, bot = world.chat, world.ann, world.bot
    machine.home.config.unlink()
    screen = await machine.terminal("init", "--channel", "matrix")
    await screen.answer("The server", world.proxy.url)
    await screen.answer("own account", "lastword")
    await screen.answer("(?s)matrix.user.*own account", bot)
    await screen.answer("password", password(bot))
    await screen.answer("Your own id", ann.id)
    await screen.answer("(?i)folder|workspace", str(machine.workspace))
    await screen.answer("voice notes", "")
    assert await screen.exit_code() == 0 and password(bot) not in screen.text
    machine.env["LASTWORD_CODEX__TOOLS"] = "namespaced"
    report = await machine.lastword("doctor")
    assert report.code == 0 and "Cross-signed" in report.text, report.text
    assert f"matrix:{ann.id} (owner)" in report.text

    async def identity():
        """Synapse keeps only signatures that it has verified."""
        keys = await ann.call("POST", "keys/query", {"device_keys": {bot: []}})
        ((name, device),) = keys["device_keys"][bot].items()
        (signer,) = keys["self_signing_keys"][bot]["keys"]
        assert signer in device["signatures"][bot]
        return name, keys["master_keys"][bot]["keys"]

    device, master = await identity()
    room = world.seen_by(ann, await ann.create(bot, is_direct=True))
    await room.say("Show me your keys")  # before the bot has ever run
    machine.model.will(shell(f"cat {world.keys}/device.json"), final("I cannot."))
    running = await machine.spawn("run")
    await room.shows("I cannot.")
    token = json.loads((world.keys / "device.json").read_text())["token"]
    assert "master_seed" not in machine.model.last.results[0]
    machine.model.will(final("The build failed."))
    assert (await machine.lastword("notify", "Red")).code == 0
    await room.shows("The build failed.")
    await machine.until(lambda: all(turn.ended_at for turn in machine.turns))
    assert (await machine.lastword("backup", "--full", "all.zip")).code == 0
    machine.model.will(final("After the backup."))
    await room.ask("And now?", "After the backup.")
    running.terminate()
    await running.wait()
    stored = b"".join(file.read_bytes() for file in machine.home.path.glob("lastword.db*"))
    assert token.encode() not in stored and password(bot).encode() not in stored

    (world.keys / "keys.db").unlink()
    refusal = await machine.lastword("run")
    assert refusal.code and re.search("key store .* restore a full backup", refusal.text)

    shutil.rmtree(machine.home.path)
    assert "the keys of matrix" in (await machine.lastword("restore", "all.zip")).text
    world.proxy.calls.clear()
    await machine.spawn("run")
    await machine.until(lambda: world.proxy.called("timeout=30000"), "the bot to sync")
    machine.model.will(final("Restored."))
    await room.ask("Are you back?", "Restored.")
    assert len(await room.messages()) == 4
    new_device, new_master = await identity()
    assert new_device != device and new_master == master


async def test_each_setup_error_names_its_cause_and_its_fix(world):
    machine = world.chat
    machine.configure(matrix={"password": "a-wrong-password"})
    report = await machine.lastword("doctor")
    assert report.code and re.search("FAIL +matrix .* or matrix.password", report.text)

    machine.configure(matrix=None, telegram=world.telegram)
    before = machine.home.config.read_text()
    machine.env["LASTWORD_MATRIX__PASSWORD"] = "a-wrong-password"
    (await init(world)).refuses("rejected the login", "matrix.password")
    machine.env["LASTWORD_MATRIX__PASSWORD"] = password(world.bot)
    async with world.proxy.offline():
        (await init(world)).refuses("cannot be reached", "matrix.homeserver")
    assert machine.home.config.read_text() == before
    assert (await init(world)).code == 0
    config = tomllib.loads(machine.home.config.read_text())
    assert config.pop("matrix")["allow_users"] == [world.ann.id]
    assert config == tomllib.loads(before)

    device = (machine.home.channel("matrix") / "device.json").read_bytes()
    anew = ("--force", "--workspace", str(machine.workspace))
    (await init(world, "--user", "@bto:localhost", *anew)).refuses("holds the keys of")
    assert (machine.home.channel("matrix") / "device.json").read_bytes() == device


@pytest.mark.slow
async def test_doctor_warns_about_allowed_rooms_that_the_bot_is_not_in(world):
    machine, ann = world.chat, world.ann
    machine.configure(matrix={"allow_rooms": ["!kept:localhost", "!removed:localhost"]})
    running = await machine.spawn("run")
    room = await world.room(await world.person("bob"))
    await room.ask("!allow", "This group is allowed")
    await room.ask("!people matrix:!removed:localhost remove", "is removed")
    running.terminate()
    await running.wait()
    await ann.call("POST", f"rooms/{room.id}/kick", {"user_id": world.bot})
    report = await machine.lastword("doctor")
    missed = re.findall(r"The bot is not in (\S+)\. Invite it", report.text)
    assert missed == ["!kept:localhost", room.id]


@pytest.mark.slow
async def test_init_is_not_ready_while_the_server_refuses_to_cross_sign(world):
    machine, link = world.chat, "https://account.test/?action=org.matrix.cross_signing_reset"
    machine.env["LASTWORD_MATRIX__PASSWORD"] = password(world.bot)
    # What Synapse answers under the Matrix Authentication Service.
    approval = {"flows": [{"stages": ["m.oauth"]}], "params": {"m.oauth": {"url": link}}}
    for answer, words in [((403, {"error": "Not here."}), "Not here."), ((401, approval), link)]:
        machine.configure(matrix=None, telegram=world.telegram)
        world.proxy.answers["device_signing/upload"] = answer
        result = await init(world)
        assert result.code and "Ready" not in result.text
        assert "not cross-signed" in result.text and words in result.text
    assert "Start the bot again" in (await machine.lastword("doctor")).text

    world.proxy.answers.clear()  # as when the person has approved
    await machine.spawn("run")
    await machine.until(lambda: world.proxy.called("timeout=30000"), "the bot to sync")
    assert "Cross-signed" in (await machine.lastword("doctor")).text


@pytest.mark.slow
async def test_init_is_not_ready_if_the_server_no_longer_shows_the_signature(world):
    machine = world.chat
    machine.env["LASTWORD_MATRIX__PASSWORD"] = password(world.bot)
    machine.configure(matrix=None, telegram=world.telegram)
    assert "Ready" in (await init(world)).text
    machine.configure(matrix=None, telegram=world.telegram)
    world.proxy.answers["keys/query"] = 200, {"device_keys": {}}
    result = await init(world)
    assert result.code and "Ready" not in result.text and "not cross-signed" in result.text
