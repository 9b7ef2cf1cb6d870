"""Input, results and token usage that cross each other on their way reach the right place."""

from lastword.agents import Abort, Reply, Steer, Usage
from lastword.runtime.agents.supervisor import AgentHandle
from lastword.testing import final, hang, refusal


async def test_input_that_waited_behind_a_refused_final_is_steered_in_before_the_result(
    chat, monkeypatch
):
    orders, send = [], AgentHandle.send

    def record(handle, order):
        orders.append(type(order))
        send(handle, order)

    gate = chat.telegram.hold(text="First part")
    chat.telegram.fail(refusal(), method="sendDocument")
    (chat.workspace / "report.txt").write_text("Report")
    too_long_for_a_caption = "First part. " * 100
    chat.model.will(final(too_long_for_a_caption, files=["report.txt"]), final("Both."))
    chat.post("First")
    await gate.reached()
    monkeypatch.setattr(AgentHandle, "send", record)
    chat.post("Second")
    await chat.until(
        lambda: len(chat.rows("SELECT id FROM inbox")) == 2 and chat.app.engine.inbox.idle
    )
    assert orders == []

    gate.open()
    await chat.settle()
    assert (orders, chat.texts[-1]) == ([Steer, Reply, Reply], "Both.")


async def test_late_usage_of_a_stopped_run_is_not_charged_to_the_next_turns_person(
    chat, agent, monkeypatch
):
    ann, bob = chat.user("Ann", group=True), chat.user("Bob", group=True)
    send = AgentHandle.send

    def lose_aborts(handle, order):
        if not isinstance(order, Abort):
            send(handle, order)

    monkeypatch.setattr(AgentHandle, "send", lose_aborts)
    chat.model.will(hang(), hang())
    ann.post("@lastword_bot work")
    await chat.until(lambda: chat.model.count == 1)
    stopped_run = agent.line
    await ann.send("/stop")
    bob.post("@lastword_bot work")
    await chat.until(lambda: chat.model.count == 2)

    stopped_run.tell(Usage(7000, 0, 0))
    charged = await chat.until(
        lambda: chat.rows("SELECT * FROM spending WHERE input_tokens >= 7000")
    )
    assert [row.person for row in charged] == [f"telegram:{ann.id}"]
