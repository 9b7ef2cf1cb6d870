"""Turns and commands work on a worker that shares no folder with the bot."""

import json
import re
import subprocess
from base64 import b64decode

import aiohttp

from lastword import Bot, Context
from lastword.inspect.server import serving
from lastword.testing import Gate, final, progress, prose, schedule, shell, tool
from lastword.testing.fake_telegram.users import picture
from lastword.testing.workers import TOKEN
from tests.e2e.helpers import REVIEWED
from tests.e2e.repos import attempts, commit, git, repository, run, writing
from tests.events.helpers import after, leave_running
from tests.workers.helpers import on_site, processes, without

KEY = "a-key-that-only-the-worker-has"


def hold_downloads(monkeypatch):
    """Return a gate at which every download of an attachment by a worker waits."""
    from lastword.runtime.workers.server.server import WorkerServer  # It needs the workers extra.

    gate, attachment = Gate(), WorkerServer.attachment

    async def held(server, request):
        await gate.pass_through()
        return await attachment(server, request)

    monkeypatch.setattr(WorkerServer, "attachment", held)
    return gate


async def test_a_tool_result_waits_for_earlier_input_to_be_downloaded(bot, machine, monkeypatch):
    download = hold_downloads(monkeypatch)
    await on_site(bot, machine("laptop"))
    bot.model.will(gate := Gate(), progress("Working"), final("Both."))
    asked = bot.post("First")
    await gate.reached()
    bot.post("And this", file=("a.txt", b"a"))
    await download.reached()
    gate.open()
    await bot.receives("Working")
    # Orders reach the worker in sequence, so once it has listed its models, it has the result too.
    bot.post("/model")
    await bot.receives("Choose with")
    download.open()
    await bot.turn_of(asked)
    assert "a.txt" in bot.model.requests[1].text


async def test_a_final_does_not_wait_for_a_download(bot, machine, monkeypatch):
    download = hold_downloads(monkeypatch)
    await on_site(bot, machine("laptop"))
    bot.model.will(gate := Gate(), final("One."), final("Two."))
    asked = bot.post("First")
    await gate.reached()
    later = bot.post("And this", file=("a.txt", b"a"))
    await download.reached()
    gate.open()
    await bot.turn_of(asked)
    download.open()
    await bot.turn_of(later)
    assert (bot.texts[-2:], bot.model.last.text.count("And this")) == (["One.", "Two."], 1)


async def test_files_tools_approvals_and_secrets_work_in_a_remote_turn(bot, machine, temporal):
    custom = Bot()

    @custom.tool
    def where(context: Context) -> str:
        """Says where the turn works."""
        return str(context.workspace)

    bot.use(custom)
    bot.configure_codex(model_provider="none of these")  # the bot needs no agent of its own
    laptop = machine("laptop", agent={"pass_env": ["SITE_KEY"]})
    laptop.env["SITE_KEY"] = KEY
    await on_site(bot, laptop, inside=without(bot.folder))

    def read_both(request):
        paths = re.findall(r'path="(\S+\.txt)"', request.text)
        return shell(f"cat {' '.join(paths)} > both.txt; echo $SITE_KEY | tee key.txt; env")

    bot.model.will(gate := Gate(), tool("where"), read_both)
    bot.model.will(shell(f"touch {laptop.folder}/mark", ask="To leave a mark"))
    bot.model.will(progress("No", files=["key.txt"]), progress("No", files=["../log"]))
    bot.model.will(final(f"A heron, and {KEY}", files=["both.txt"]))
    asked = bot.post(f"Whose is {bot.telegram.token}?", photo=picture())
    await gate.reached()
    assert len(bot.model.last.images) == 1
    for name, content in (("a.txt", b"one "), ("b.txt", bytes(range(256)) * 4000)):
        steer = bot.post("And this", file=(name, content))
    await bot.steered(steer)
    gate.open()
    await bot.press("Allow")
    turn = await bot.turn_of(asked)

    results = bot.model.last.results
    assert "workers:/site" in results
    assert "secret" in results[-2] and "not inside" in results[-1]
    assert (laptop.folder / "mark").exists()
    assert bot.messages[-1].file.data == b"one " + bytes(range(256)) * 4000
    assert "A heron, and [secret]" in bot.texts[-2] + bot.texts[-1]
    assert (turn.worker, turn.agent, turn.outcome) == ("laptop", "codex", "answered")
    assert turn.input_tokens and "To leave a mark" in str(turn.events)
    assert bot.telegram.token not in bot.model.last.text and TOKEN not in bot.model.last.text
    assert KEY not in str(bot.rows("SELECT * FROM turn_events"))
    async with serving(bot.home.database) as link, aiohttp.ClientSession() as http:
        page = await (await http.get(f"{link}turns/{turn.id}")).text()
    assert "<li>on laptop</li>" in page and "On the worker laptop" in page

    def temporal_cli(*words):
        flags = ("--address", temporal.address, "--output", "json")
        return json.loads(subprocess.check_output(["temporal", "workflow", *words, *flags]))

    newest = temporal_cli("list", "--limit", "1")[0]["execution"]["workflowId"]
    history = json.dumps(temporal_cli("show", "--workflow-id", newest))
    given = {json.loads(b64decode(data)) for data in re.findall(r'"data": "(.*?)"', history)}
    [ticket] = given - {"lastword/project/site", "ended"}
    assert re.fullmatch("[0-9a-f]{16}", ticket)

    for command, words in {
        "/status": "Worker: laptop",
        "/model": "Choose with",
        "/usage": "tokens in",
        "/resume": "no earlier conversation.",
        "/help": "/compact",
        "/handoff": f"on the worker laptop:\ncd {laptop.workspace} &&",
    }.items():
        await bot.send(command)
        assert words in bot.texts[-1].replace("\n\n", "\n")


async def test_background_commands_jobs_and_stop_work_on_a_worker(bot, machine):
    await on_site(bot, laptop := machine("laptop"))
    bot.model.will(leave_running(f"{after('go')}; echo built-$((6*7))"))
    bot.model.will(schedule("Look again", in_s=3600), final("Started."))
    await bot.send("Build")
    await bot.send("/status")
    assert "background" in bot.texts[-1]
    bot.model.will(final("Built."))
    (laptop.workspace / "go").touch()
    await bot.receives("Built.")
    assert "built-42" in bot.model.last.news
    await bot.settle()

    bot.model.will(final("I looked."))
    bot.clock.advance(3600)
    await bot.receives("I looked.")
    await bot.settle()

    bot.model.will(leave_running("sleep 301"), final("Started."), shell("sleep 302"))
    await bot.send("One")
    asked = bot.post("Two")
    await bot.until(lambda: processes(laptop, "302"))
    await bot.send("/stop")
    assert (await bot.turn_of(asked)).outcome == "stopped"
    await bot.until(lambda: not processes(laptop, "302"))
    await bot.send("/stop")
    await bot.until(lambda: not processes(laptop, "301"))
    assert {turn.worker for turn in await bot.settle()} == {"laptop"}


async def test_diff_undo_review_branch_and_guests_work_on_a_worker(bot, machine):
    bot.configure(access={"guests": [f"telegram:{(gus := bot.user('Gus', group=True)).id}"]})
    laptop = machine("laptop")
    commit(repository(laptop.workspace), {"a.txt": "old\n"})
    await on_site(bot, laptop, inside=without(bot.folder))
    await run(bot, "echo new > a.txt")
    await bot.send("/diff")
    assert "-old\n+new" in bot.texts[-1]
    await bot.send("/diff last")
    assert bot.texts[-1].startswith("Changes by") and "-old\n+new" in bot.texts[-1]
    for command, text in (("/undo", "old\n"), ("/redo", "new\n")):
        await bot.send(command)
        assert (laptop.workspace / "a.txt").read_text() == text

    bot.model.will(REVIEWED, prose("A summary."))
    await bot.send("/review")
    assert "Off by one" in bot.texts[-1]
    await bot.send("/compact")
    await bot.receives("Compacted")

    await bot.user("Ann", group=True).send("/project@lastword_bot site")
    bot.model.will(shell(attempts({"reads": "cat a.txt", "writes": "touch b.txt"})), final("."))
    await gus.send("@lastword_bot try")
    assert bot.model.last.results[-1].endswith("Output:\nreads\n")

    await bot.send("/branch fix")
    assert "Now on fix" in bot.texts[-1]
    folder = (await run(bot, "echo fixed > a.txt; pwd")).strip()
    assert folder.startswith(str(laptop.folder / "home")) and folder.endswith("fix")
    await bot.send("/status")
    assert "Branch: fix" in bot.texts[-1]
    await bot.send("/branch remove fix")
    assert "I kept fix" in bot.texts[-1]
    shared = laptop.workspace / ".git"
    await run(bot, writing("git commit -am Fix", shared, shared / "worktrees/fix"), press="Allow")
    assert any("Uncommitted" in text and "a.txt" in text for text in bot.texts)
    git(laptop.workspace, "checkout", "a.txt")
    git(laptop.workspace, "merge", "fix")
    await bot.send("/branch remove fix")
    assert "Now in the main checkout" in bot.texts[-1]
    assert await run(bot, "pwd; cat a.txt") == f"{laptop.workspace}\nfixed\n"


async def test_a_worker_serves_the_agents_of_its_own_config(bot, machine, claude_installed):
    bot.use_claude()
    laptop = machine("laptop", agent={"name": "claude"})
    bot.configure(agent={"name": "codex"})
    bot.env = {name: value for name, value in bot.env.items() if "ANTHROPIC" not in name}
    await bot.send("/project site")
    bot.model.will(final("One."), final("Two."), final("Three."))
    asked = bot.post("Before any worker has been on")
    await laptop.start()
    first = await bot.turn_of(asked)
    second = await bot.send("And now")
    assert bot.model.requests[0].thread == bot.model.requests[1].thread
    await bot.send("/agent codex")
    third = await bot.send("And with the other")
    assert [turn.agent for turn in (first, second, third)] == ["claude", "claude", "codex"]


async def test_the_status_shows_output_and_links_are_relative_to_the_workers_folder(bot, machine):
    bot.configure(agent={"status_after_s": 0.2})
    await on_site(bot, machine("laptop"))
    bot.model.will(shell("sleep 0.3; pwd; sleep 600", yield_time_ms=30_000))
    bot.post("Where are you?")
    status = await bot.until(lambda: (it := bot.owner.status) and "\n" in it.text and it)
    folder = status.text.splitlines()[1]
    await bot.press("Stop")
    bot.model.will(final(f"See [a.py]({folder}/src/a.py)."))
    await bot.send("Which file?")
    assert bot.texts[-1] == "See src/a.py." and status.deleted
