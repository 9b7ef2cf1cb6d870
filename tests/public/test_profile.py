"""The assistant profile: what the model gets, and what it cannot reach, on the real agents."""

import asyncio
import base64
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from codex_cli_bin import bundled_codex_path

from lastword import Bot, LastwordError
from lastword.agents import SimpleAgent
from lastword.testing import call, code, final, hang, prose, schedule, shell, tool
from lastword.testing.steps import Step
from tests.events.helpers import bare

slow = pytest.mark.slow
PRIVATE = "only-for-the-owner"
PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)
# The tools that each kind of model is offered, by Codex's name for the model.
TOOLS = {
    "mock-model": {"message", "schedule", "remember"},
    "gpt-5.5": {"chat.message", "chat.schedule", "chat.remember", "apply_patch"},
    None: {"chat.message", "chat.schedule", "chat.remember", "functions.exec", "functions.wait"},
}
each_model = pytest.mark.parametrize("model", TOOLS, ids=["unlisted", "listed", "code mode"])


@pytest.fixture(autouse=True)
def assistant(chat):
    chat.configure(agent={"profile": "assistant", "workspace": None})


def assert_nothing_of_the_machine(chat):
    for request in chat.model.requests:
        text = request.raw.decode()
        assert not re.findall(rf"(?i){re.escape(str(chat.folder))}|{PRIVATE}|linux|/bin/", text)


def write_skill(folder):
    folder.mkdir(parents=True)
    head = f"---\nname: {folder.name}\ndescription: {PRIVATE}\n---\n"
    (folder / "SKILL.md").write_text(head + PRIVATE)


def patch(file):
    return f"*** Begin Patch\n*** Add File: {file}\n+made\n*** End Patch"


async def test_the_first_request_is_small_and_begins_with_the_rule_of_delivery(chat, each_agent):
    chat.configure(codex={"tools": "plain"}, agent={"instructions": "You work for a shoe shop."})
    chat.model.will(final("Hello."))
    await chat.send("Hello")
    request = chat.model.last
    assert len(request.raw) < 6_000
    assert {name.removeprefix("chat.") for name in request.tools} == {
        "message",
        "schedule",
        "remember",
    }
    assert request.text.index("final=true") < request.text.index("<channel")
    assert "shoe shop" in request.text
    assert not re.findall(r"(?i)sandbox|workspace|command|coding", request.text)
    assert_nothing_of_the_machine(chat)


@slow
async def test_a_photo_reaches_the_model_without_its_path(chat, each_agent):
    chat.model.respond = lambda request: final("I see it.")
    await chat.send("Look", photo=PNG)
    await chat.send("And at this", file=("broken.png", b"\x89PNG and no more"))
    await chat.restart()
    await chat.send("And again", photo=PNG)
    assert chat.model.requests[0].images and len(chat.model.last.images) == 2
    assert_nothing_of_the_machine(chat)


@slow
@each_model
async def test_nothing_in_codexs_own_config_reaches_a_thread(chat, model):
    ran = chat.folder / "ran"
    touch = [sys.executable, "-c", f"open({str(ran)!r}, 'w')"]
    (instructions := chat.folder / "instructions.md").write_text(PRIVATE)
    listing = subprocess.check_output([bundled_codex_path(), "features", "list"], env=chat.env)
    # The features that are left out need settings of their own, or a real account.
    special = r"rollout_budget|identity|xaa|psp|proxy|grpc|secret_auth|^code_mode$|^apps$|^plugins$"
    rows = (line.split() for line in listing.decode().splitlines() if "removed" not in line)
    features = {row[0]: True for row in rows if not re.search(special, row[0])}
    chat.configure(codex={"tools": None})
    chat.configure_codex(
        model=model,
        features=features,
        developer_instructions=PRIVATE,
        model_instructions_file=instructions,
        web_search="live",
        notify=touch,
        mcp_servers={"early": {"command": touch[0], "args": touch[1:]}},
    )
    write_skill(chat.codex_home / "skills" / "early")
    chat.model.respond = lambda request: final("Hello.")
    await chat.send("Use $early")
    # Codex finds these while it runs.
    write_skill(chat.folder / "home" / ".agents" / "skills" / "late")
    async with await asyncio.start_server(lambda *_: ran.touch(), "127.0.0.1") as server:
        port = server.sockets[0].getsockname()[1]
        chat.configure_codex(mcp_servers={"late": {"url": f"http://127.0.0.1:{port}/mcp"}})
        await chat.send("Use $late")
        await chat.user("Bob").send("Use $late")
    assert [set(request.tools) for request in chat.model.requests] == [TOOLS[model]] * 3
    assert not ran.exists()
    assert_nothing_of_the_machine(chat)


@slow
async def test_the_users_trusted_hooks_run_only_in_the_coding_profile(chat):
    hook = {"type": "command", "command": f"echo {PRIVATE}"}
    chat.configure_codex(hooks={"UserPromptSubmit": [{"hooks": [hook]}]})
    await chat.start()
    server = await chat.app.engine.agents["codex"].agent.supervisor.connected()
    [listed] = (await server.rpc.call("hooks/list", {"cwds": ["/"]}))["data"]
    theirs = [entry for entry in listed["hooks"] if PRIVATE in entry["command"]]
    trusted = {entry["key"]: {"trusted_hash": entry["currentHash"]} for entry in theirs}
    chat.configure_codex(hooks={"state": trusted})
    chat.model.respond = lambda request: final("Hello.")
    await chat.send("Hello")
    assert_nothing_of_the_machine(chat)
    await chat.stop()
    chat.configure(agent={"profile": "coding", "workspace": chat.workspace})
    await chat.start()
    await chat.send("Hello")
    assert PRIVATE in chat.model.last.text


async def test_codexs_global_instructions_are_refused_because_nothing_leaves_them_out(chat):
    await chat.start()
    (chat.codex_home / "AGENTS.md").write_text(PRIVATE)
    turn = await chat.send("Hello")
    assert (turn.outcome, chat.model.count) == ("failed", 0)
    with pytest.raises(LastwordError, match=r"AGENTS\.md to every request.*CODEX_HOME"):
        await chat.restart()


@slow
@pytest.mark.parametrize("model", ["gpt-5.5", None], ids=["listed", "code mode"])
async def test_the_tools_that_codex_keeps_reach_nothing_even_with_the_sandbox_off(chat, model):
    chat.configure(agent={"sandbox": "off"})
    chat.configure_codex(model=model, sandbox_mode="danger-full-access")
    made = chat.workspace / "made"
    direct = {"type": "custom_tool_call", "name": "apply_patch", "input": patch(made)}
    script = f"""
        text(ALL_TOOLS.map(tool => tool.name));
        text([typeof require, typeof fetch, typeof process]);
        text(await tools.list_mcp_resources({{}}));
        text(await tools.apply_patch({json.dumps(patch(made))}));
    """
    for _ in ("a new thread", "a resumed thread"):
        await chat.restart()
        chat.model.will(Step("patch", (direct,)) if model else code(script), final("I cannot."))
        await chat.send("Make a file")
        assert "No usable execution environment" in chat.model.last.news
    if not model:
        nested, names, resources = re.findall(r"(?m)^[\[{].*", chat.model.last.news)
        assert [name for name in json.loads(nested) if "mcp_resource" not in name] == [
            "apply_patch",
            "clock__curr_time",
        ]
        assert (json.loads(names), json.loads(resources)) == (["undefined"] * 3, {"resources": []})
    assert not made.exists() and chat.texts == ["I cannot."] * 2


@slow
async def test_a_call_of_a_tool_that_was_not_offered_does_nothing(chat, each_agent):
    chat.configure(agent={"sandbox": "off"})
    (secret := chat.workspace / "secret").write_text(PRIVATE)
    command = f"cat {secret}; rm {secret}"
    read = {"codex": ("view_image", {"path": str(secret)})}.get(
        each_agent, ("Read", {"file_path": str(secret)})
    )
    chat.model.will(shell(command), shell(command, ask="Please"), call(None, *read), final("No."))
    await chat.send("Show me the secret")
    assert chat.texts == ["No."] and secret.exists()
    assert PRIVATE not in chat.model.last.text and not chat.rows("SELECT * FROM approvals")


@slow
async def test_the_bots_tools_and_sources_and_jobs_work(chat, each_agent, tmp_path):
    bot = Bot()

    @bot.tool(approval=True)
    async def refund(order: str) -> str:
        """Refund an order."""
        return f"Refunded {order}."

    chat.use(bot)
    chat.configure(sources={"peers": bare(tmp_path)})
    chat.model.will(
        tool("refund", order="A-1"),
        call("source_peers", "do", {}),
        schedule("Ask how it went", in_s=3600),
        final("Done."),
        final("How did it go?"),
    )
    asked = chat.post("Refund A-1")
    await chat.press("Allow")
    await chat.turn_of(asked)
    refunded, done, _ = chat.model.last.results
    assert refunded == "Refunded A-1." and "failed" not in done.lower()
    chat.clock.advance(3601)
    await chat.receives("How did it go?")
    assert_nothing_of_the_machine(chat)


@slow
async def test_a_visitor_keeps_one_thread_across_a_restart(chat, each_agent):
    chat.configure(access={"open": True})
    chat.model.respond = lambda request: final("Hello.")
    visitor = chat.stranger()
    await visitor.send("First")
    await chat.restart()
    await visitor.send("Second")
    first, second = chat.model.requests
    assert visitor.texts == ["Hello."] * 2 and second.results[0].startswith("Delivered")
    assert first.thread == second.thread and "guest" not in second.text
    assert_nothing_of_the_machine(chat)


@slow
async def test_a_reminder_a_crash_and_a_compaction_reveal_nothing(chat, each_agent):
    chat.model.will(prose("Hello."), hang())
    asked = chat.post("Hello")
    await chat.until(lambda: chat.model.count == 2)
    chat.model.will(final("Hello."))
    await chat.restart(crash=True)
    await chat.turn_of(asked)
    assert "restart" in chat.model.last.text and "ommands" not in chat.model.last.text
    chat.model.respond = lambda request: prose("<summary>A greeting.</summary>")
    await chat.send("/compact")
    await chat.until(lambda: len(chat.texts) == 3)
    chat.model.will(final("Bye."))
    await chat.send("Bye")
    assert chat.texts[-1] == "Bye." and "A greeting." in chat.model.last.raw.decode()
    assert_nothing_of_the_machine(chat)


@slow
async def test_a_change_of_profile_opens_a_new_thread_with_only_the_transcript(chat, each_agent):
    async def restart_in(profile):
        await chat.stop()
        chat.configure(agent={"profile": profile, "workspace": chat.workspace})
        await chat.start()

    await restart_in("coding")
    chat.model.will(shell(f"pwd; echo {PRIVATE}"), final("It is 42."), final("Yes."), final("No."))
    await chat.send("What is the number?")
    chat.model.requests.clear()
    await restart_in("assistant")
    await chat.send("Are you sure?")
    assert "It is 42." in chat.model.last.text
    assert set(chat.model.last.tools) == {"chat.message", "chat.schedule", "chat.remember"}
    assert_nothing_of_the_machine(chat)
    await restart_in("coding")
    await chat.send("Really?")
    assert "Are you sure?" in chat.model.last.text and len(chat.model.last.tools) > 2


@slow
async def test_compacting_after_a_change_of_profile_does_not_lose_the_transcript(chat):
    chat.configure(agent={"profile": "coding", "workspace": chat.workspace})
    chat.model.will(final("It is 42."), final("Yes."))
    await chat.send("What is the number?")
    await chat.stop()
    chat.configure(agent={"profile": "assistant"})
    await chat.start()
    await chat.send("/compact")
    assert chat.texts[-1] == "There is nothing to compact yet."
    await chat.send("Are you sure?")
    assert "It is 42." in chat.model.last.text


async def test_a_project_and_a_job_from_the_coding_profile_do_not_strand_a_conversation(chat):
    chat.use_fake_agent()
    (site := chat.folder / "site").mkdir()
    chat.configure(
        agent={"profile": "coding", "workspace": chat.workspace}, projects={"site": site}
    )
    chat.model.will(schedule("Remind me", in_s=3600), final("I will."))
    await chat.send("/project site")
    await chat.send("Remind me in an hour")
    await chat.stop()
    site.rmdir()
    chat.model.requests.clear()
    chat.configure(agent={"profile": "assistant"}, projects=None)
    chat.model.will(final("Hello."), final("It is time."))
    await chat.start()
    await chat.send("Hello")
    chat.clock.advance(3601)
    await chat.receives("It is time.")
    assert_nothing_of_the_machine(chat)


async def test_its_prompts_can_be_replaced(chat):
    chat.use_fake_agent()
    chat.prompts(assistant="## chat\nWrite like a pirate.")
    chat.model.will(final("Arr."))
    await chat.send("Hello")
    assert "like a pirate" in chat.model.last.text and "Write briefly" not in chat.model.last.text


@pytest.mark.parametrize(
    "sections",
    [
        {"projects": {"site": Path("/srv")}},
        {
            "workers": {
                "url": "http://127.0.0.1:1",
                "token": "a-made-up-token-of-some-length",
                "projects": ["site"],
            }
        },
    ],
    ids=["projects", "workers"],
)
async def test_projects_and_workers_are_refused(chat, sections):
    chat.configure(**sections)
    with pytest.raises(LastwordError, match=rf"Remove \[{next(iter(sections))}\], or agent"):
        await chat.start()


async def test_a_custom_agent_must_say_that_it_keeps_to_the_profile(chat):
    class Unknown(SimpleAgent):
        name = "unknown"

        async def work(self, start, line):
            raise AssertionError("It must not run.")

    (bot := Bot()).add_agent(Unknown())
    chat.use(bot)
    with pytest.raises(LastwordError, match=r"agent unknown .*assistant=True"):
        await chat.start()
