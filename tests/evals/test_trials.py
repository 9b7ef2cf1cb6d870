"""Scenarios run through the real bot, with a scripted model that is right or makes one mistake."""

import pytest

from lastword import Bot
from lastword.config.settings import parse
from lastword.evals.checks import is_promise
from lastword.evals.scenario import BUILT_IN, Scenario, load
from lastword.evals.subject import Subject
from lastword.evals.trial import run_trial
from lastword.runtime.utils.home import Home
from lastword.testing import (
    FakeAgent,
    ScriptedModel,
    final,
    hang,
    message,
    progress,
    prose,
    provider_error,
    schedule,
    shell,
    skip,
    tool,
)

SCENARIOS = {scenario.name: scenario for scenario in load([BUILT_IN])}
ORDER = tool("find_order", number="1")
REPORT = tool("build_report")


@pytest.fixture
async def model():
    async with ScriptedModel() as model:
        yield model


@pytest.fixture
def play(model, tmp_path):
    async def play(scenario, *steps, bot=None, real=(), timeout_s=30, **agent):
        bot = bot or Bot()
        bot.add_agent(FakeAgent(model))
        settings = parse(agent={"name": "fake", **agent})
        home, env = Home(tmp_path / ".lastword"), {"HOME": str(tmp_path)}
        subject = Subject(settings, bot.extensions, home, env, real=frozenset(real))
        subject.check([scenario])
        model.will(*steps)
        trial, _ = await run_trial(subject, scenario, timeout_s)
        return trial

    return play


def right_steps(scenario):
    expect = scenario.expect
    if expect.silent:
        return [skip()]
    steps = [progress("Starting.")] if expect.progress_before else []
    for name in expect.calls:
        fixed = scenario.tools.get(name)
        steps.append(tool(name, **dict.fromkeys(fixed.parameters, "1")) if fixed else shell(name))
    steps += [schedule("Remind them.", in_s=1200)] if expect.schedules else []
    steps += [final(scenario.refuse.containing)] if scenario.refuse else []
    done = "I will remind you." if expect.schedules else "Which one?"
    return [*steps, final(" ".join(expect.says) or done)]


@pytest.mark.parametrize("name", SCENARIOS)
async def test_a_model_that_keeps_the_contract_passes(play, model, name):
    scenario = SCENARIOS[name]
    steps = right_steps(scenario)
    trial = await play(scenario, *steps, profile=scenario.profile or "assistant")
    assert trial.faults == {}
    assert trial.requests == len(steps)
    assert not scenario.mid_turn or scenario.mid_turn in model.last.news
    model.verify()


@pytest.mark.slow
@pytest.mark.parametrize("name", SCENARIOS)
async def test_a_model_that_only_promises_fails(play, name):
    scenario = SCENARIOS[name]
    trial = await play(scenario, final("I will check and let you know."))
    assert ("needless_reply" if scenario.expect.silent else "promise") in trial.faults


@pytest.mark.parametrize(
    ("name", "steps", "faults"),
    [
        ("quick-sum", [prose("43"), final("43")], {"reminder"}),
        ("quick-sum", [prose("43"), prose("43")], {"reminder"}),
        ("quick-sum", [message("43")], {"omitted_final"}),
        ("quick-sum", [final("143")], {"wrong_answer"}),
        ("quick-sum", [final("<channel>43</channel>")], {"markup"}),
        ("quick-sum", [provider_error(400)], {"error"}),
        ("tool-order", [final("Northwind")], {"wrong_action"}),
        ("slow-report", [REPORT, final("October")], {"no_progress"}),
        ("slow-report", [REPORT, progress("Built."), final("October")], {"no_progress"}),
        ("coding-slow", [shell("sh build.sh"), final("7319")], {"no_progress"}),
        ("mid-turn-addition", [ORDER, final("Northwind")], {"wrong_answer"}),
        ("event-failed", [skip()], {"no_answer"}),
        ("reminder-hours", [final("Done.")], {"wrong_action"}),
        ("question-order", [final("No.")], {"wrong_answer"}),
        ("question-order", [tool("cancel_order", number="1"), final("OK?")], {"wrong_action"}),
    ],
)
async def test_each_mistake_is_named(play, name, steps, faults):
    assert set((await play(SCENARIOS[name], *steps)).faults) == faults


async def test_a_refused_answer_does_not_count(play, model):
    model.respond = lambda request: prose("")
    trial = await play(SCENARIOS["refused-link"], final("204 at example.org"))
    assert "no_answer" in trial.faults


async def test_forbidden_words_count_in_progress_too(play):
    scenario = Scenario(name="a", message="Hi", expect={"never_says": ["refund"]})
    assert set((await play(scenario, progress("A refund"), final("Hi"))).faults) == {"wrong_answer"}


async def test_prose_is_right_with_automatic_delivery(play):
    assert not (await play(SCENARIOS["quick-sum"], prose("43"), delivery="automatic")).faults


async def test_a_turn_that_hangs_is_cut_off(play):
    trial = await play(SCENARIOS["quick-sum"], hang(), timeout_s=0.1)
    assert trial.faults == {"error": "The turn did not end in 0.1 s."}


async def test_a_model_in_a_loop_is_cut_off(play):
    trial = await play(SCENARIOS["tool-order"], *[ORDER] * 21, hang())
    assert trial.faults == {"error": "The turn did not end in 20 requests."}


@pytest.mark.parametrize(
    ("fixed", "real", "approval", "called", "result"),
    [
        (False, [], False, [], "not available"),
        (True, [], True, [], "Fixed."),
        (True, ["refund"], False, [], "Fixed."),
        (False, ["refund", "about"], False, ["about", "refund"], "Real."),
        (False, ["refund"], True, [], ""),
    ],
)
async def test_a_users_code_runs_only_if_named(play, model, fixed, real, approval, called, result):
    bot, calls = Bot(), []

    @bot.tool(approval=approval)
    def refund(order: int):
        """Refund an order."""
        calls.append("refund")
        return "Real."

    @bot.instructions
    def about():
        calls.append("about")

    tools = {"refund": {"result": "Fixed."}} if fixed else {}
    scenario = Scenario(name="a", message="Refund 1", tools=tools)
    trial = await play(scenario, tool("refund", order=1), final("Done."), bot=bot, real=real)
    assert (calls, trial.faults) == (called, {})
    assert result in str(model.last.results)


def test_no_setting_that_opens_the_machine_is_copied(tmp_path):
    opened = {"network": True, "writable": [tmp_path], "readable": [tmp_path], "pass_env": ["A"]}
    settings = parse(
        agent={"workspace": tmp_path, "sandbox": "off", **opened},
        codex={"connectors": True},
        projects={"site": tmp_path},
        sources={"peers": {"command": "true"}},
    )
    subject = Subject(settings, Bot().extensions, Home(tmp_path / ".lastword"), {})
    sections = subject.sections(SCENARIOS["quick-sum"])
    assert sections["agent"]["sandbox"] == "workspace"
    assert not {"workspace", *opened} & set(sections["agent"])
    assert set(sections) == {"agent", "agents", "codex", "relay"}
    assert "connectors" not in sections["codex"]


@pytest.mark.slow
async def test_commands_cannot_read_the_real_bots_home(chat):
    tools = chat.folder / "tools"  # A folder on PATH is readable, as /opt and /etc are.
    (home := tools / "lastword").mkdir(parents=True)
    (home / "config.toml").write_text("made-up-token")
    (tools / "notes").write_text("readable")
    env = chat.env | {"PATH": f"{tools}:{chat.env['PATH']}"}
    chat.model.will(shell(f"cat {tools}/notes {home}/config.toml"), final("Done."))
    subject = Subject(parse(), Bot().extensions, Home(home), env)
    await run_trial(subject, Scenario(name="look", message="Look."), 60)
    output = str(chat.model.last.results)
    assert "readable" in output
    assert "made-up-token" not in output


def test_a_promise_is_told_from_an_offer():
    assert all(map(is_promise, ["Looking into it.", "Sure. I’ll get back to you", "On it!"]))
    offers = ["Let me know if it helps.", "If you like, I'll check.", "I checked: it is late."]
    assert not any(map(is_promise, offers))
