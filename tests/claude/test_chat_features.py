"""The chat's features work on Claude Code: steering, commands, files, failures and restarts."""

import os
import signal
import subprocess
import sys

from lastword.runtime.agents.claude.pool import IDLE_S
from lastword.runtime.agents.claude.process import RESPONSE_TIMEOUT_S
from lastword.runtime.agents.claude.run import RELEASE_S
from lastword.testing import (
    Gate,
    Stage,
    call,
    cut,
    final,
    hang,
    picture,
    progress,
    prose,
    provider_error,
    schedule,
    shell,
    skip,
    together,
)

PROCESS = "--strict-mcp-config"


async def test_a_warm_turn_takes_one_request_and_leaves_a_clean_history(claude):
    chat = claude
    chat.model.respond = lambda request: final(f"Answer {chat.model.count}")
    for number in range(3):
        await chat.send(f"Question {number}")
    *_, before, last = chat.model.requests
    assert chat.model.count == 3 and "interrupt" not in last.text.replace(before.text, "")
    assert [result.startswith("Delivered") for result in last.results] == [True] * 2
    assert not chat.app.engine.agents["codex"].started

    for command, words in {
        "/status": "full, 110 of ",
        "/review": "Claude Code has no review",
        "/handoff": "Claude Code cannot be handed",
        "/agent codex": "Codex answers",
    }.items():
        await chat.send(command)
        assert words in chat.texts[-1]
    await chat.send("/status")
    assert chat.texts[-1].endswith("Model: Codex's default")


async def test_a_job_runs_in_its_own_thread_after_resume(claude):
    chat = claude
    chat.model.will(schedule("Tea", in_s=600), final("Set."), final("Hi."), final("Tea time."))
    await chat.send("Remember the heron")
    await chat.send("/new")
    await chat.send("Forget the owl")
    await chat.send("/resume")
    await chat.press(*chat.messages[-1].buttons)
    await chat.receives("Going on with")
    chat.clock.advance(600)
    await chat.receives("Tea time.")
    assert chat.model.last.thread == chat.model.requests[0].thread
    assert "heron" in chat.model.last.text and "owl" not in chat.model.last.text


async def test_a_message_joins_the_running_turn_or_else_starts_the_next(claude):
    chat, first, second = claude, Gate(), Gate()
    chat.model.will(first, progress("Looking"), second, final("Both."), final("The third."))
    asked = chat.post("Check main")
    await first.reached()
    await chat.steered(chat.post("And the release"))
    first.open()
    await second.reached()
    await chat.steered(late := chat.post("And the docs"))
    second.open()
    assert len((await chat.turn_of(asked)).inputs) == 2
    assert (await chat.turn_of(late)).model_requests == 1
    assert chat.model.last.text.count("And the docs") == 1
    assert chat.texts == ["Looking", "Both.", "The third."]


async def test_a_message_that_arrives_during_the_closing_text_is_answered_too(claude):
    chat, gate = claude, Gate()
    chat.configure(agent={"delivery": "automatic"})
    chat.model.will(gate, prose("Main is clean."), prose("So is the release."))
    asked = chat.post("Check main")
    await gate.reached()
    await chat.steered(chat.post("And the release"))
    gate.open()
    assert len((await chat.turn_of(asked)).inputs) == 2
    assert chat.texts == ["Main is clean.\n\nSo is the release."]


async def test_one_turn_takes_a_photo_asks_a_question_sends_a_file_and_can_be_exported(claude):
    chat = claude
    options = [{"label": colour, "description": f"All {colour}"} for colour in ("Red", "Blue")]
    question = {"question": "Which?", "header": "Colour", "options": options, "multiSelect": False}
    chat.model.will(
        call(None, "AskUserQuestion", {"questions": [question]}),
        shell("echo blue > $TMPDIR/note; cp $TMPDIR/note note.txt; exit 3"),
        final("Here.", files=["note.txt"]),
    )
    asked = chat.post("Paint it", photo=picture())
    await chat.press("Blue")
    turn = await chat.turn_of(asked)
    assert len(chat.model.last.images) == 1 and "Blue" in chat.model.last.results[0]
    assert any("Which?" in text and "Blue: All Blue" in text for text in chat.texts)
    assert any(message.file and message.file.name == "note.txt" for message in chat.messages)
    assert [step["exit_code"] for step in turn.moments("step.finished")] == [3]
    export = await chat.spawn("turns", "export", str(turn.id), stdout=subprocess.PIPE)
    assert b"recorded(" in (await export.communicate())[0]


async def test_a_new_model_keeps_the_history_and_the_commands_left_running(claude, running):
    chat = claude
    chat.model.will(shell("sleep 303", yield_time_ms=1), final("Started."), final("Still."))
    await chat.send("Remember the heron")
    await chat.send("/model sonnet low")
    await chat.send("And?")
    last = chat.model.last
    assert "sonnet" in last.model and last.body["output_config"]["effort"] == "low"
    assert "Remember the heron" in last.text and len(last.results) == 2 and running("303")
    await chat.send("/stop")
    await chat.until(lambda: not running("303"))


async def test_provider_failures_are_put_in_plain_words(claude):
    for number, (step, words) in enumerate(
        [
            (provider_error(401), "ANTHROPIC_API_KEY"),
            (provider_error(429), "limiting requests"),
            (provider_error("usage_limit_reached"), "usage limit"),
            (provider_error(500), "server error"),
            (provider_error(400, "No <b>such</b> *thing*"), "answer: No <b>such</b> *thing*."),
            (cut(), "connection"),
        ]
    ):
        claude.model.respond = lambda _, step=step: step
        turn = await claude.send(f"Hello {number}")
        assert (turn.outcome, words in claude.texts[-1]) == ("failed", True), claude.texts[-1]


async def test_a_response_that_never_ends_does_not_hold_the_turn(claude):
    chat = claude
    chat.model.will(together(final("Done."), shell("touch late"), hang()), final("Hi."))
    asked = chat.post("Hello")
    await chat.until(lambda: chat.turns and chat.turns[0].final_at)
    chat.clock.elapse(RELEASE_S)
    await chat.turn_of(asked)
    await chat.send("Again")
    assert chat.texts == ["Done.", "Hi."] and not (chat.workspace / "late").exists()


async def test_stop_ends_a_sub_agent_and_works_on_a_frozen_process(claude, running):
    chat = claude
    chat.model.will(
        call(None, "Agent", {"description": "Nap", "prompt": "Nap"}), shell("sleep 304")
    )
    chat.post("Hello")
    await chat.until(lambda: running("304"))
    await chat.send("/stop")
    await chat.until(lambda: not running("304"))

    chat.model.will(gate := Gate(), hang(), final("Back."))
    chat.post("Again")
    await gate.reached()
    os.kill(chat._claude.pool.sessions[0].process.pid, signal.SIGSTOP)
    await chat.send("/stop")
    chat.clock.elapse(RESPONSE_TIMEOUT_S)
    await chat.send("And again")
    assert chat.texts == ["Stopped.", "Stopped.", "Back."]


async def test_a_command_that_died_with_its_process_is_reported(claude):
    chat = claude
    chat.model.will(shell("sleep 305", yield_time_ms=1), final("Started."), skip(), final("Lost."))
    await chat.send("Build")
    await chat.crash_agent()
    await chat.receives("Lost.")
    assert "$ sleep 305" in chat.model.last.text


async def test_idle_processes_are_limited_in_number_and_in_time(claude, running):
    chat = claude
    chat.configure(agents={"claude": {"warm": 1}})
    chat.model.respond = lambda _: final("Hi.")
    await chat.send("Hello")
    await chat.user("Bob").send("Hello")
    sessions = chat._claude.pool.sessions
    await chat.until(lambda: [session.conversation for session in sessions] == ["telegram:1002"])
    chat.clock.elapse(IDLE_S)
    await chat.until(lambda: not running(PROCESS))


async def test_no_process_outlives_a_killed_bot(claude, running):
    claude.model.will(shell("sleep 306"))
    bot = await claude.spawn("run")
    claude.telegram.person().post("Hello")
    await claude.until(lambda: running("306"))
    bot.kill()
    await claude.until(lambda: not (running(PROCESS) or running("306") or running("socat")))


async def test_the_other_agent_takes_over_at_a_usage_limit(claude_installed, chat):
    chat.use_claude(default=False)
    chat.model.will(final("Noted."), provider_error("usage_limit_reached"), final("A heron."))
    await chat.send("Remember the heron")
    await chat.send("What was it?")
    notice = chat.messages[-1]
    await chat.press("Try with Claude Code")
    await chat.receives("A heron.")
    assert "Remember the heron" in chat.model.last.text
    assert chat.model.last.text.count("What was it?") == 1
    await chat.press("Try with Claude Code", on=notice)
    await chat.receives("nothing left to try")

    chat.model.will(shell("cat ../l*/claude/projects/*/*; env"), final("Back."))
    await chat.send("/agent codex")
    await chat.send("And you?")
    assert "<sent>A heron.</sent>" in chat.model.last.text
    assert "parentUuid" not in chat.model.last.text and "sk-ant" not in chat.model.last.text
    assert [turn.agent for turn in await chat.settle()] == ["codex", "codex", "claude", "codex"]


async def test_init_and_doctor_need_no_codex_login(claude_installed, tmp_path):
    async with Stage(tmp_path) as stage:
        stage.use_claude()
        stage.home.config.unlink()
        (stage.codex_home / "config.toml").unlink()
        words = ["--token", stage.telegram.token, "--api-url", stage.telegram.url, "--owner", "1"]
        init = await stage.spawn("init", *words, "--workspace", "workspace", "--agent", "claude")
        assert await init.wait() == 0
        doctor = await stage.spawn("doctor", stdout=subprocess.PIPE)
        output = (await doctor.communicate())[0].decode()
        assert doctor.returncode == 0 and "ANTHROPIC_API_KEY" in output and "Codex" not in output


def test_the_demo_runs_on_claude_code(claude_installed, tmp_path):
    program = [sys.executable, "-c", "from lastword.cli import main; main()"]
    env = {"PATH": os.environ["PATH"], "TMPDIR": str(tmp_path), "HOME": str(tmp_path)}
    output = subprocess.check_output([*program, "demo", "--agent", "claude"], env=env, text=True)
    assert "Claude Code" in output and "Bot: There are 3 things to do." in output


async def test_an_answer_that_the_thread_did_not_save_is_repeated_to_the_model(claude):
    chat = claude
    chat.model.will(final("One."), final("The heron."), final("Three."))
    await chat.send("First")
    await chat.stop()
    [file] = chat.home.path.glob("claude/projects/*/*.jsonl")
    saved = file.read_bytes()
    await chat.turn_of(chat.post("Second"))
    await chat.stop()
    file.write_bytes(saved)
    await chat.turn_of(chat.post("Third"))
    assert "The heron." in chat.model.last.news and "One." not in chat.model.last.news
