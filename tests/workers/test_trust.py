"""Which workers the bot admits, what they may act on, and which secrets stay on each machine."""

import asyncio
import ssl
import subprocess
import tomllib
from contextlib import suppress
from pathlib import Path

import pytest

from lastword import Bot, LastwordError
from lastword.bootstrap.worker import is_worker
from lastword.runtime.types.agent import BackgroundFinished, Ended, ToolCall, WorkStep
from lastword.runtime.types.agent_base import AgentAbilities
from lastword.runtime.workers import connect
from lastword.runtime.workers.config import WorkerOptions
from lastword.runtime.workers.messages import (
    AgentInfo,
    CallResult,
    Claim,
    Hello,
    Rejected,
    RunGit,
    Welcome,
)
from lastword.runtime.workers.transport import Transport
from lastword.testing import Gate, final, shell
from lastword.testing.workers import TOKEN
from tests.doc_examples import examples
from tests.workers.helpers import doctor, on_site

API_KEY = "a-made-up-key-for-temporal"


def test_plain_http_is_allowed_only_on_loopback_and_private_networks():
    def read(url, **more):
        return Bot({"workers": {"url": url, "token": TOKEN, **more}})

    for url in ("http://bot.example.org", "http://192.0.2.1:8787", "http://localhost.example.org"):
        with pytest.raises(LastwordError, match="private_network"):
            read(url)
        read(url, private_network=True)
    for url in ("https://bot.example.org/lastword/", "http://localhost:1", "http://[::1]:8787"):
        read(url)


def test_the_docs_set_up_a_bot_and_a_worker():
    bots = [Bot(tomllib.loads(text)) for text in examples("guides/workers.md", "toml")]
    assert [is_worker(bot.read_settings(), bot.extensions) for bot in bots] == [False, True]


async def test_a_bot_without_workers_imports_nothing_of_temporal(chat):
    env = chat.env | {"PYTHONPROFILEIMPORTTIME": "1"}
    with (log := chat.folder / "imports").open("w") as file:
        await chat.spawn("run", env=env, stderr=file)
    chat.model.will(final("Hello."))
    chat.telegram.person().post("Hi")
    await chat.receives("Hello.")
    assert "lastword.runtime.engine" in log.read_text() and "temporalio" not in log.read_text()


async def test_a_wrong_token_or_version_ends_the_worker_with_the_reason(bot, machine):
    bot.configure_codex(model_providers={"mock": {"requires_openai_auth": True}})
    await bot.start()
    wrong = machine("wrong", workers={"token": "another-token-of-the-workers"})
    old = machine("old")
    (installed := old.folder / "lib" / "lastword-0.0.1.dist-info").mkdir(parents=True)
    (installed / "METADATA").write_text("Metadata-Version: 2.1\nName: lastword\nVersion: 0.0.1\n")
    old.env["PYTHONPATH"] = str(installed.parent)
    for worker, reason in ((wrong, "refused workers.token"), (old, "and this is 0.0.1")):
        await worker.start()
        assert await worker.process.wait() == 1
        assert reason in worker.log and "Traceback" not in worker.log
    assert bot.texts == []

    code, checks = await doctor(bot, bot.env)  # the bot needs no login of its own
    assert (code, checks["url"][0], checks["login"][0]) == (0, "ok", "warn")
    assert checks["workers"][0] == "warn"
    assert "site: no worker is connected" in checks["workers"][1]


async def test_a_worker_can_act_only_on_the_runs_that_it_was_given(bot, machine):
    await on_site(bot, machine("laptop"))
    bot.model.will(gate := Gate(), final("From the laptop."))
    asked = bot.post("Hello", file=("a.txt", b"quince"))
    await gate.reached(bot.patience_s)
    [run] = bot.app.assembly.worker_server.pool.connections["laptop"].open_orders

    options = WorkerOptions(**bot.settings["workers"])
    async with (
        connect.session(options) as http,
        http.ws_connect(options.endpoint("/socket")) as socket,
        Transport(socket) as transport,
    ):
        frames, info = transport.frames(), AgentInfo("codex", "Codex", AgentAbilities(), "")
        transport.send(Hello("another", {"site": "/site"}, (info,), 1))
        assert (await anext(frames)).body == Welcome(("site",))
        call = ToolCall("1", "chat", "message", {"text": "From another.", "final": True})
        late = BackgroundFinished(bot.owner.address, WorkStep("1", "command", "true", ok=True))
        for event in (call, Ended(), late):
            transport.send(event, run, "codex")
        transport.send(Claim(run))
        assert (await anext(frames)).body == Rejected()
        url = options.endpoint(f"/runs/{run}/file")
        assert (await http.get(url, params={"name": str(bot.home.config)})).status == 404
        assert (await http.put(options.endpoint(f"/files/{run}"), data=b"x")).status == 404

        # Nor can it lead a conversation into a folder of the bot's machine.
        await (bob := bot.user("Bob")).send("/project site")
        bob.post("/branch fix")
        here = {"name": "fix", "top": str(bot.workspace), "workspace": str(bot.workspace)}
        answers = {"checkout": here | {"branch": "main"}, "worktrees": []}
        async for frame in frames:
            assert isinstance(frame.body, RunGit)
            transport.send(
                CallResult(answers.get(frame.body.method, {"worktree": here})), frame.ref
            )
            if frame.body.method == "prepare_worktree":
                break
        await bob.receives(f"in workers:/site@another{bot.workspace}.")
    gate.open()
    assert (await bot.turn_of(asked)).recoveries == 0
    assert len(await bot.settle()) == 1 and bot.texts[1:] == ["From the laptop."]


async def test_tls_and_an_api_key_come_from_temporals_own_config(bot, machine, temporal, tmp_path):
    """Temporal's development server has no TLS, so a proxy adds it. Neither checks the key."""
    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    make += " -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE"
    subprocess.run([*make.split(), "-out", cert, "-keyout", key], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(cert, key)
    tls.set_alpn_protocols(["h2"])

    async def copy(reader, writer):
        with suppress(OSError):
            while piece := await reader.read(65536):
                writer.write(piece)
        writer.close()

    async def carry(reader, writer):
        far_reader, far_writer = await asyncio.open_connection(*temporal.address.split(":"))
        await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))

    proxy = await asyncio.start_server(carry, "127.0.0.1", 0, ssl=tls)
    laptop = machine("laptop", workers={"temporal": None})
    config = Path(laptop.env["HOME"], ".config", "temporalio", "temporal.toml")
    config.parent.mkdir(parents=True)
    config.write_text(
        f'[profile.default]\naddress = "127.0.0.1:{proxy.sockets[0].getsockname()[1]}"\n'
        f'api_key = "{API_KEY}"\ntls = {{server_ca_cert_path = "{cert}"}}\n'
    )
    laptop.env |= {"TEMPORAL_CONFIG_FILE": str(config), "TEMPORAL_GRPC_META_TEAM": API_KEY[::-1]}
    try:
        await on_site(bot, laptop)
        bot.model.will(shell(f"cat {config}; env"), final("Done."))
        assert (await bot.send("Look around")).worker == "laptop"
        [seen] = bot.model.last.results
        assert "PATH=" in seen and API_KEY not in seen and API_KEY[::-1] not in seen
    finally:
        await laptop.kill()
        proxy.close()
