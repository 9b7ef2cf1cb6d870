"""A tool's effect happens once, or the chat and the model are told that it is in doubt."""

import shutil
import threading

import pytest

from lastword import Context
from lastword.runtime import notices
from lastword.runtime.notices import words
from lastword.runtime.store import backup
from lastword.testing import Gate, final, hang, provider_error, schedule, shell, tool
from tests.waiting.helpers import PuppetAgent, card, findings

REFUND = tool("refund", order="A-17")


class Shop:
    """Adds a `refund` tool, which takes effect and then waits at the gate if there is one."""

    def __init__(self, bot, gate=None, **options):
        self.keys, self.gate = [], gate

        @bot.tool(**options)
        async def refund(context: Context, order: str) -> str:
            """Pay money back."""
            self.keys.append(context.idempotency_key)
            if self.gate and len(self.keys) == 1:
                await self.gate.pass_through()
            return f"Refund {len(self.keys)} of {order}"


def outcomes(chat):
    return [row.outcome for row in chat.rows("SELECT outcome FROM tool_calls ORDER BY id")]


@pytest.mark.parametrize("crash", [True, False])
async def test_a_call_that_a_restart_cut_off_is_not_made_again_unasked(chat, bot, crash):
    shop = Shop(bot, Gate())
    chat.model.will(REFUND, REFUND, REFUND, final("I am not sure."))
    asked = chat.post("Refund A-17")
    await shop.gate.reached()
    await chat.restart(crash=crash)
    await chat.turn_of(asked)
    assert len(shop.keys) == 1 and 'outcome="in_doubt"' in chat.model.requests[1].news
    assert chat.model.last.news.startswith("Not run")
    assert chat.texts == [words(notices.tool_in_doubt("refund", by_restart=True)), "I am not sure."]
    chat.model.will(REFUND, final("Done."))
    await chat.send("It did not arrive. Do it again")
    await chat.restart()
    assert (len({*shop.keys}), len(chat.texts)) == (2, 3)
    assert (outcomes(chat), findings(chat)) == (["in_doubt", "returned"], [])


async def test_a_repeatable_tool_is_called_again_with_the_same_key(chat, bot):
    shop = Shop(bot, Gate(), repeatable=True)
    chat.model.will(REFUND, REFUND, final("Done."))
    asked = chat.post("Refund A-17")
    await shop.gate.reached()
    await chat.restart(crash=True)
    await chat.turn_of(asked)
    assert (len(shop.keys), len({*shop.keys}), chat.texts) == (2, 1, ["Done."])


@pytest.mark.parametrize("who", ["bot", "agent"])
async def test_a_finished_call_gives_its_stored_result_and_needs_no_new_approval(chat, bot, who):
    shop = Shop(bot, approval=True)
    chat.model.will(REFUND, gate := Gate(), hang(), REFUND, final("Done."))
    asked = chat.post("Refund A-17")
    await chat.press("Allow")
    await gate.reached()
    await chat.flush()
    await (chat.restart(crash=True) if who == "bot" else chat.crash_agent())
    await chat.turn_of(asked)
    assert len(shop.keys) == 1 and chat.model.last.news.endswith("\nRefund 1 of A-17")


async def test_a_recovery_waits_for_the_call_that_outlived_the_agent(chat, bot):
    shop = Shop(bot, Gate())
    chat.model.will(REFUND, REFUND, final("Done."))
    asked = chat.post("Refund A-17")
    await shop.gate.reached()
    await chat.crash_agent()
    await chat.until(lambda: len(chat.turns[0].moments("tool.call")) == 2)
    shop.gate.open()
    await chat.turn_of(asked)
    assert (len(shop.keys), chat.model.last.news) == (1, "Refund 1 of A-17")


async def test_two_identical_calls_are_two_calls(chat, bot):
    shop = Shop(bot)
    chat.model.will(REFUND, REFUND, final("Done."))
    await chat.send("Refund it twice")
    assert len({*shop.keys}) == 2


async def test_a_retry_with_another_agent_repeats_no_call(chat, bot):
    shop, other = Shop(bot), PuppetAgent(chat.model)
    other.name = "other"
    bot.add_agent(other)
    chat.model.will(REFUND, provider_error("usage_limit_reached"), REFUND, final("Done."))
    await chat.send("Refund A-17")
    await chat.press("Try with Other")
    await chat.receives("Done.")
    assert len(shop.keys) == 1


@pytest.mark.parametrize("waiting", [False, True])
async def test_a_retry_shares_no_turn_with_other_input(chat, bot, waiting):
    shop, other = Shop(bot), PuppetAgent(chat.model)
    other.name = "other"
    bot.add_agent(other)
    chat.configure(agent={"while_busy": "queue" if waiting else "steer"})
    chat.model.will(REFUND, provider_error("usage_limit_reached"), gate := Gate(), final("Hi."))
    await chat.send("Refund A-17")
    chat.post("Hello")
    await gate.reached()
    if waiting:
        chat.post("Hello again")
        chat.model.will(final("Hi again."))
    chat.model.will(REFUND, final("Done."))
    await chat.press("Try with Other")
    await chat.receives("Trying that")
    gate.open()
    await chat.receives("Done.")
    assert len(shop.keys) == 1 and chat.model.last.news.endswith("\nRefund 1 of A-17")


async def test_a_job_that_is_allowed_late_repeats_no_call(chat, bot):
    shop, deploy = Shop(bot), shell("./deploy", ask="To deploy")
    chat.model.will(schedule("Refund and deploy", in_s=600), final("Yes."), REFUND, deploy)
    await chat.send("Later")
    chat.clock.advance(600)
    pending = await card(chat, chat.owner)
    chat.model.will(final("Hello."), REFUND, deploy, final("Done."))
    await chat.send("Hello")
    await chat.press("Allow", pending)
    await chat.receives("Done.")
    assert len(shop.keys) == 1


async def test_a_call_that_timed_out_is_in_doubt(chat, bot):
    shop = Shop(bot, Gate(), timeout_s=100)
    chat.model.will(REFUND, REFUND, final("I am not sure."))
    asked = chat.post("Refund A-17")
    await shop.gate.reached()
    chat.clock.elapse(100)
    await chat.turn_of(asked)
    assert len(shop.keys) == 1 and "may or may not" in chat.texts[0]


async def test_a_request_from_a_backup_needs_an_approval_for_its_call(chat, bot, tmp_path):
    shop = Shop(bot)
    chat.model.will(gate := Gate(), REFUND, final("Done."), REFUND, final("Left as it is."))
    asked = chat.post("Refund A-17")
    await gate.reached()
    await chat.flush()
    (copy := tmp_path / "copy.db").touch()
    backup.snapshot(chat.home.database, copy)
    gate.open()
    await chat.turn_of(asked)
    await chat.stop()
    for file in chat.home.database.parent.glob(f"{chat.home.database.name}*"):
        file.unlink()
    shutil.copy(copy, chat.home.database)
    await chat.start()
    assert "restored backup" in (await card(chat, chat.owner)).text
    await chat.press("Deny")
    await chat.settle()
    assert len(shop.keys) == 1


@pytest.mark.parametrize("fails", [False, True])
@pytest.mark.parametrize("cause", ["/stop", "timeout"])
async def test_the_chat_is_told_how_a_sync_tool_that_was_cut_off_ends(chat, bot, cause, fails):
    began, may_end = threading.Event(), threading.Event()

    @bot.tool(timeout_s=100)
    def refund(order: str):
        """Pay money back."""
        began.set()
        may_end.wait()
        if fails:
            raise KeyError(order)

    chat.model.will(REFUND)
    asked = chat.post("Refund A-17")
    await chat.until(began.is_set)
    if cause == "timeout":
        chat.model.will(final("It is slow."))
        chat.clock.elapse(100)
    else:
        await chat.send("/stop")
    await chat.turn_of(asked)
    await chat.receives("is still running")
    may_end.set()
    await chat.receives("has failed" if fails else "has finished")
    await chat.settle()
    assert (outcomes(chat), findings(chat)) == (["failed" if fails else "returned"], [])


@pytest.mark.parametrize("fails", [False, True])
async def test_a_call_that_outlasts_the_answer_is_reported_only_if_it_fails(chat, bot, fails):
    gate = Gate()

    @bot.tool
    async def refund(order: str):
        """Pay money back."""
        await gate.pass_through()
        if fails:
            raise KeyError(order)

    chat.model.will(REFUND, final("It is on its way."))
    asked = chat.post("Refund A-17")
    await gate.reached()
    await chat.crash_agent()
    await chat.turn_of(asked)
    gate.open()
    await chat.until(lambda: outcomes(chat) != [None])
    await chat.settle()
    assert chat.texts[1:] == [words(notices.tool_ended("refund", ok=False))] * fails


async def test_the_chat_gets_the_late_answer_of_a_sync_command_that_timed_out(chat, bot):
    began, may_end = threading.Event(), threading.Event()

    @bot.command(timeout_s=100)
    def export():
        """Export the orders."""
        began.set()
        may_end.wait()
        return "Exported."

    chat.post("/export")
    await chat.until(began.is_set)
    chat.clock.elapse(100)
    await chat.receives("is still running")
    may_end.set()
    await chat.receives("Exported.")


async def test_a_turn_that_restarts_the_bot_is_given_up_and_the_model_is_told(chat):
    chat.model.respond = lambda request: hang()
    chat.post("Restart yourself")
    for count in range(1, 6):
        await chat.until(lambda count=count: chat.model.count == count)
        await chat.restart()
    await chat.settle()
    assert (chat.texts, chat.model.count) == ([words(notices.RESTARTED)], 5)
    assert "that may be the cause" in chat.model.requests[1].news


@pytest.mark.parametrize("repeatable", [False, True])
async def test_removing_someone_from_a_shared_turn_does_not_repeat_its_call(chat, bot, repeatable):
    shop = Shop(bot, repeatable=repeatable)
    ann, bob = chat.user("Ann", group=True), chat.user("Bob", group=True)
    chat.model.will(first := Gate(), REFUND, second := Gate(), hang())
    if repeatable:
        chat.model.will(REFUND, final("Done."))
    ann.post("@lastword_bot Refund A-17")
    await first.reached()
    await chat.steered(bob.post("@lastword_bot Yes, do"))
    first.open()
    await second.reached()
    await chat.send(f"/people telegram:{bob.id} remove")
    await chat.settle()
    expected = (2, "Done.") if repeatable else (1, words(notices.SHARED_WITH_REMOVED))
    assert (len(shop.keys), ann.texts[-1], findings(chat)) == (*expected, [])


async def test_a_custom_command_does_not_run_in_another_folder_when_its_project_is_gone(chat, bot):
    folders = []

    @bot.command
    async def clean(context: Context) -> None:
        """Delete the build folder."""
        folders.append(context.workspace)

    await chat.send("/project site")
    await chat.stop()
    chat.configure(projects={"site": None, "notes": chat.folder / "site"})
    await chat.send("/clean")
    assert (folders, chat.texts[-1]) == ([], words(notices.NO_PROJECT))


async def test_an_older_event_does_not_change_the_keys_of_a_turns_calls(chat, bot):
    shop = Shop(bot, Gate())
    chat.configure(events={"turns_per_hour": 1})
    chat.model.will(final("Seen."), REFUND, REFUND, final("I am not sure."))
    chat.clock.pause()
    await chat.event("First")
    await chat.post_event("Second")
    asked = chat.post("Refund A-17")
    await shop.gate.reached()
    await chat.stop()
    chat.clock.advance(3601)
    chat.model.respond = lambda request: final("Seen too.")
    await chat.start()
    await chat.turn_of(asked)
    await chat.settle()
    assert (len(shop.keys), chat.texts[-1]) == (1, "Seen too.")
