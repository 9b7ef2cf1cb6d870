"""The bot's own words can be replaced, and tell a visitor nothing about the bot."""

import re
from pathlib import Path

import pytest

import lastword
from lastword import Bot, LastwordError
from lastword.runtime import notices
from lastword.runtime.commands.registry import BUILT_IN_COMMANDS, visitor_commands
from lastword.runtime.outbox.alerts import REPORT_EVERY_S, Cause
from lastword.runtime.prompting.templates import PromptTemplates
from lastword.runtime.types.agent import FailureKind
from lastword.runtime.types.messages import Address, Button, Send
from lastword.runtime.types.notice import Notice
from lastword.testing import Gate, Stage, final, provider_error, schedule, tool
from tests.api.helpers import Rooms
from tests.waiting.helpers import card, findings, later

BUILT_IN = PromptTemplates()
UNAVAILABLE = BUILT_IN("visitors.unavailable")
VISITOR_COMMANDS = {"forget", "start", "help", "new", "stop", "jobs", "last", "remember", "memory"}
CODING_COMMANDS = {"project", "branch", "diff", "undo", "redo", "review", "handoff"}
# Each of these slots holds a visitor's own input, their own limit or the bot's answer to them.
VISITOR_SLOTS = {"commands", "name", "count", "resets", "wait", "size", "task", "answer", "notice"}
VISITOR_SLOTS |= {"entry", "entries"}  # of their memory
VISITOR_SLOTS |= {"due"}  # of their reminder
INTERNAL = re.compile(
    r"(?i)\b(agent|model|codex|claude|fake|mock|provider|account|machine|config|workspace|folder"
    r"|project|worker|token|owner|member|guest|log|login|tool|skill|ann)s?\b|/tmp|telegram:"
)


def keys(file):
    return re.findall(r"(?m)^## (\w+)$", BUILT_IN(file))


def slots(name):
    return set(re.findall(r"\{(\w+)\}", BUILT_IN(name)))


def shown(person):
    """Return all that a person's chat has shown, with the buttons' labels."""
    return "\n".join(" ".join([message.text, *message.buttons]) for message in person.messages)


def listed(text):
    return set(re.findall(r"(?m)^/(\w+):", text))


def menu(chat):
    calls = chat.telegram.called("setMyCommands")
    return {item["command"] for item in calls[-1].params["commands"]} if calls else None


@pytest.fixture
def bot(chat):
    chat.use(bot := Bot())
    chat.use_fake_agent()
    return bot


@pytest.fixture
def visitor(chat):
    chat.configure(agent={"profile": "assistant"}, access={"open": True})
    return chat.stranger()


# Replacing the words


async def test_start_and_a_notice_are_replaced_for_their_readers_only(chat, bot, visitor):
    chat.prompts(notices="## start\nFor the team.", visitors="## start\nWelcome.\n\n{commands}")
    await chat.send("/start")
    await visitor.send("/start")
    assert chat.texts == ["For the team."]
    assert visitor.texts[0].startswith("Welcome.\n\n/help")
    for file, text in [("notices", "Rien."), ("visitors", "Nada.")]:
        (chat.folder / "prompts" / f"{file}.md").write_text(f"## nothing_running\n{text}")
    await chat.send("/reload")
    await chat.send("/stop")
    await visitor.send("/stop")
    assert (chat.texts[-1], visitor.texts[-1]) == ("Rien.", "Nada.")


@pytest.mark.slow
async def test_a_replaced_section_wins_over_the_agents_own_words(chat):
    chat.prompts(notices="## failure_login\nCall the desk about {machine}.")
    chat.model.respond = lambda request: provider_error(401)
    await chat.send("Hello")
    assert chat.texts == ["Call the desk about the bot's machine."]


@pytest.mark.parametrize(
    ("file", "text", "error"),
    [
        ("notices", "Welcome.", "text outside any section"),
        ("notices", "## stoped\nOk.", "replaces no section. Did you mean '## stopped'"),
        ("notices", "## stopped\nOk.\n## too long\nNo.", "Did you mean '## too_long'"),
        ("notices", "## stopped\n\n## bug\nOh.", "'## stopped' is empty"),
        ("notices", "## stopped\nOk.\n## stopped\nOk!", "appears twice"),
        ("notices", "## too_long\nOver {limt}.", "cannot use {limt}. Its slots: {limit}"),
        ("notices", "## job_unanswered\n{task}", "needs {notice}"),
        ("visitors", "## owner_was_asked\nI asked {owner}.", "cannot use {owner}. Its slots: none"),
        ("visitors", "## failure_other\n{detail}", "replaces no section"),
    ],
)
def test_a_bad_file_is_refused_with_its_name_and_the_cause(tmp_path, file, text, error):
    (tmp_path / f"{file}.md").write_text(text)
    with pytest.raises(LastwordError, match=f"{file}.md.*{re.escape(error)}"):
        PromptTemplates(tmp_path)


def test_a_copy_of_the_built_in_files_is_accepted_with_windows_line_ends(tmp_path):
    for file in ("notices", "visitors"):
        (tmp_path / f"{file}.md").write_text(BUILT_IN(file), "utf-8-sig", newline="\r\n")
    assert PromptTemplates(tmp_path)("notices.stopped") == "Stopped."


async def test_a_reload_with_a_bad_file_keeps_the_words(chat, bot):
    chat.prompts(notices="## nothing_running\nRien.")
    await chat.start()
    (chat.folder / "prompts" / "notices.md").write_text("## nothing_running\n")
    await chat.send("/reload")
    await chat.send("/stop")
    assert "is empty" in chat.texts[0] and chat.texts[1] == "Rien."


def test_the_code_and_the_files_have_the_same_notices():
    files = (Path(lastword.__file__).parent / "runtime").resolve().rglob("*.py")
    source = "\n".join(file.read_text("utf-8") for file in files)
    failures = {f"failure_{kind}" for kind in FailureKind}
    failures |= {f"{state}_{cause}" for state in ("fault", "mended") for cause in Cause}
    named = set(re.findall(r'\b(?:Notice|plain)\(\s*"(\w+)"', source))
    assert named | failures <= {*keys("notices")}
    assert [
        key for key in keys("notices") if f'"{key}"' not in source and key not in failures
    ] == []
    for key in {*keys("visitors")} - {"unavailable"}:
        assert key in keys("notices")


# Every notice


def test_the_visitors_words_name_nothing_of_the_bot():
    for key in keys("visitors"):
        assert not INTERNAL.search(BUILT_IN(f"visitors.{key}")), key
        assert slots(f"visitors.{key}") <= VISITOR_SLOTS, key


async def test_no_notice_shows_a_visitor_its_cause(chat, bot, visitor):
    await visitor.send("/start")
    outbox, address = chat.app.engine.outbox, Address.parse(visitor.address)
    for key in {*keys("notices")} - {"visitor_problem"}:
        values = {
            slot: "theirs" if slot in VISITOR_SLOTS else "PRIVATE"
            for slot in slots(f"notices.{key}") | VISITOR_SLOTS
            if slot != "notice"
        }
        cause = notices.plain("no_folder", folder="PRIVATE")
        outbox.notify(address, Notice(key, values, cause, agent_text="PRIVATE"))
    outbox.notify(address, Send("PRIVATE", buttons=(Button("PRIVATE", "x"),)))
    await chat.settle()
    assert len(visitor.texts) == len(keys("notices")) + 1
    assert "PRIVATE" not in shown(visitor) and not INTERNAL.search(shown(visitor))
    assert "PRIVATE" in shown(chat.owner)


async def test_a_notice_that_answers_nothing_goes_only_to_the_owners(chat, bot, visitor):
    await chat.start()
    notice = notices.thread_open_elsewhere("Codex")
    chat.app.engine.outbox.mention(Address.parse(visitor.address), notice)
    await chat.receives("Another Codex")
    assert visitor.texts == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("error", "cause"), [(401, "lastword login"), ("usage_limit_reached", "usage limit")]
)
async def test_the_real_agents_failure_goes_to_the_owner(chat, visitor, error, cause):
    chat.model.respond = lambda request: provider_error(error)
    await visitor.send("Hello")
    report = await chat.receives(cause)
    assert shown(visitor) == UNAVAILABLE
    assert "will tell you when it is over" in report.text and findings(chat) == []


async def test_a_chat_of_a_bots_own_channel_is_guarded_before_anyone_has_written(
    chat, bot, visitor
):
    bot.add_channel(rooms := Rooms())
    chat.model.respond = lambda request: provider_error(500)
    await chat.start()
    await bot.notify("The parcel has arrived.", target="rooms:lobby")
    await chat.receives("rooms:lobby")
    await chat.settle()
    await rooms.say("Hello")
    await chat.settle()
    assert rooms.lobby == [BUILT_IN("visitors.event_unanswered"), UNAVAILABLE]


async def test_the_owners_hear_of_one_cause_once_an_hour(chat, bot, visitor, caplog):
    @bot.instructions
    def about():
        raise KeyError

    others = [chat.stranger(f"Customer {number}") for number in range(3)]
    for person in (visitor, *others[:2]):
        await person.send("Hello")
    await chat.restart(crash=True)
    await others[2].send("Hello")
    await chat.settle()
    assert all(person.texts == [UNAVAILABLE] for person in (visitor, *others))
    assert len(chat.texts) == 1 and "raised KeyError" in chat.texts[0]
    assert caplog.text.count("A visitor was not told") == 4
    await later(chat, REPORT_EVERY_S)
    await visitor.send("Hello")
    await chat.settle()
    assert len(chat.texts) == 2


async def test_a_failed_job_reminds_the_visitor_but_keeps_their_words_from_the_owner(
    chat, bot, visitor
):
    chat.model.will(schedule("Take the pills", in_s=3600), final("Set."), provider_error(500))
    await visitor.send("Remind me")
    await later(chat, 3600)
    assert (
        visitor.texts[-1]
        == "This was due now: Take the pills\n\nI cannot do it right now, and will try again later."
    )
    assert len(chat.texts) == 1 and "pills" not in chat.texts[0]


# Status messages and cards


async def test_the_status_and_an_approval_name_no_tool_and_no_owner(chat, bot, visitor):
    chat.configure(agent={"status_after_s": 0.05})
    gate = Gate()

    @bot.tool(role="guest", approval=True)
    async def refund():
        """Pay money back."""
        await gate.pass_through()

    chat.model.will(tool("refund"), final("Paid."))
    posted = visitor.post("Pay me back")
    await card(chat, chat.owner)
    await chat.press("Allow")
    await gate.reached()
    status = await chat.until(lambda: visitor.status)
    assert status.text.startswith("Working on it · ")
    gate.open()
    await chat.turn_of(posted)
    assert visitor.texts == ["This needs an approval. I have asked for one.", "Paid."]


# Every command


def test_only_these_commands_are_offered_to_visitors():
    assert visitor_commands().keys() == VISITOR_COMMANDS


@pytest.mark.parametrize("how", ["typed", "pressed"])
async def test_no_command_tells_a_visitor_about_the_bot(chat, bot, visitor, how):
    chat.configure(access={"messages_per_hour": 1000})
    chat.model.will(schedule("Ring them", in_s=3600), final("Set."))
    await visitor.send("Remind me")
    await visitor.send("/jobs")
    with_button = visitor.messages[-1]
    for command in BUILT_IN_COMMANDS:
        for text in (command.name, f"{command.name} default"):
            if how == "typed":
                await visitor.send(f"/{text}")
            else:
                visitor.tap("Cancel job 1", with_button, data=f"run:{text}")
                await chat.settle()
            if command.name in VISITOR_COMMANDS:
                assert not INTERNAL.search(visitor.texts[-1]), text
            else:
                assert visitor.texts[-1].startswith(f"There is no command /{command.name} "), text
    assert (chat.model.count, chat.texts, findings(chat)) == (2, [], [])


async def test_a_typing_mistake_suggests_only_a_visitors_commands(chat, bot, visitor):
    chat.model.will(final("I do not know that."))
    await visitor.send("/modle")
    await visitor.send("/hlep")
    assert visitor.texts[0] == "I do not know that." and "Did you mean /help?" in visitor.texts[1]
    assert not INTERNAL.search(shown(visitor))


async def test_a_bots_own_commands_reach_visitors_only_with_the_guest_role(chat, bot, visitor):
    @bot.command(role="guest")
    def hours():
        """When we are open."""
        raise KeyError

    @bot.command
    def start():
        """Show the takings."""
        return "Takings: 5."

    @bot.command
    def takings():
        """Show the takings."""

    for text in ("/start", "/takings", "/hours"):
        await visitor.send(text)
    assert listed(visitor.texts[0]) == VISITOR_COMMANDS - {"start"} | {"hours"}
    assert visitor.texts[1].startswith("There is no command /takings")
    assert visitor.texts[2] == "Sorry, /hours did not work. Please try again later."
    await chat.receives("/hours failed: it raised KeyError")
    assert await chat.until(lambda: menu(chat)) == VISITOR_COMMANDS | {"hours"}


async def test_the_menu_follows_a_reload_that_opens_the_bot(chat, bot):
    chat.configure(agent={"profile": "assistant"})
    await chat.start()
    assert "model" in await chat.until(lambda: menu(chat))
    Stage.configure(chat, access={"open": True})
    await chat.send("/reload")
    await chat.send("/stop")
    await chat.until(lambda: menu(chat) == VISITOR_COMMANDS)


async def test_the_assistant_profile_has_no_commands_for_code(chat, bot):
    chat.configure(agent={"profile": "assistant"})
    chat.model.will(final("One."))
    for text in ("Hello", "/help", "/status", "/new", "/resume"):
        await chat.send(text)
    await chat.press(*chat.messages[-1].buttons)
    await chat.receives("Going on with")
    assert "model" in await chat.until(lambda: menu(chat))
    assert not CODING_COMMANDS & (listed(chat.texts[1]) | menu(chat))
    assert str(chat.folder) not in shown(chat.owner)
    for name in CODING_COMMANDS:
        await chat.send(f"/{name} x")
        assert chat.texts[-1].startswith(f"There is no command /{name} ")
    assert chat.model.count == 1


@pytest.mark.slow
async def test_the_model_that_a_guest_chose_is_not_used_once_they_are_a_visitor(chat):
    _, gus = chat.user("Ann"), chat.user("Gus")
    chat.configure(agent={"profile": "assistant"}, access={"open": True})
    chat.model.respond = lambda request: final("Done.")
    await chat.send("Hello")
    default = chat.model.last.model
    await gus.send("/model gpt-5.5")
    await gus.send("Hello")
    assert chat.model.last.model == "gpt-5.5" != default
    Stage.configure(chat, telegram={"allow_users": [chat.owner.id]})
    await chat.send("/reload")
    await gus.send("Hello again")
    assert chat.model.last.model == default
