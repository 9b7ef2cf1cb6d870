"""The chat's commands and buttons. Each is answered at once, during a turn too."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime

from runtime.conversation.lane import Lane
from runtime.conversation.services import Services
from runtime.outbox import presence
from runtime.protocols.agent import AgentError, Allowance, Model
from runtime.protocols.messages import Kind, Send
from runtime.store.records import Item
from runtime.turn import turn_io
from runtime.turn.notices import STOPPED, dropped, literal

MENU = {
    "start": "What this bot is",
    "help": "List the commands",
    "new": "Start a fresh conversation",
    "stop": "Stop the work under way",
    "status": "What is going on",
    "last": "Send the last answer again",
    "model": "Show or choose the model and effort",
    "project": "Show or choose the project",
    "compact": "Shorten the model's memory of this conversation",
    "usage": "Tokens used, and the account's limits",
}


class Commands:
    def __init__(self, services: Services) -> None:
        self.under_way = 0
        self._services = services

    def run(self, lane: Lane, item: Item) -> None:
        name, *words = item.inbound.text.split() or [""]
        if name == "stop":
            self._stop(lane, item)
        elif name in ("last", "model", "usage"):
            self.under_way += 1
            self._services.tasks.spawn(self._look_up(lane, item, name, words))
        else:
            lane.reply(item, Send(self._answer(lane, item, name, words)))

    def press(self, lane: Lane, item: Item) -> None:
        asks, store, press = self._services.asks, self._services.store, item.inbound
        if press.text.startswith(presence.STOP):
            if lane.stoppable and press.text == f"{presence.STOP}{lane.stoppable.id}":
                asks.toast(press, "Stopping.")
                self._stop(lane, item)
                return
            asks.toast(press, "That turn is over.")
        elif late := asks.press(press):
            quote, answer = late
            item.inbound = replace(
                press, kind=Kind.MESSAGE, text=answer, quote=quote, addressed=True
            )
            store.save_item(item)
            lane.add(item)
            return
        store.settle([item])

    def _stop(self, lane: Lane, item: Item) -> None:
        runner, store, held = lane.stoppable, self._services.store, lane.withdraw()
        compacting = lane.compacting and lane.compacting.cancel()
        if runner:
            runner.feed(turn_io.Stop())
            store.hand([item], runner.id)  # the turn's notice answers it
            store.settle([item])
            if held:
                store.settle(held, reply=lane.say(Send(dropped(len(held)))).id)
        elif held or compacting:
            lane.session.stop_background()
            store.settle([*held, item], reply=lane.say(Send(STOPPED)).id)
        elif lane.session.stop_background():
            lane.reply(item, Send("Stopped what was running in the background."))
        else:
            lane.reply(item, Send("Nothing is running."))
        lane.pump()

    def _answer(self, lane: Lane, item: Item, name: str, words: Sequence[str]) -> str:
        match name:
            case "new":
                lane.start_afresh(item, lane.conversation.chosen_project)
                return "Your next message starts a fresh conversation." + _meanwhile(lane)
            case "status":
                return self._status(lane)
            case "project":
                return self._project(lane, item, " ".join(words))
            case "compact":
                return self._compact(lane)
        commands = "\n".join(f"/{each}: {what}" for each, what in MENU.items() if each != "start")
        return (
            f"I am a Codex agent, at work in {self._workspace(lane)}. "
            f"Send me a task, a screenshot, a file or a voice note.\n\n{commands}"
        )

    async def _look_up(self, lane: Lane, item: Item, name: str, words: Sequence[str]) -> None:
        try:
            if name == "last":
                send = await self._last(lane)
            elif name == "model":
                send = Send(self._model(lane, words, await self._services.agent.models()))
            else:
                send = Send(_usage(lane, await self._services.agent.allowances()))
        except AgentError as error:
            send = Send(literal(str(error)))
        lane.reply(item, send)
        self.under_way -= 1

    async def _last(self, lane: Lane) -> Send:
        last = await self._services.store.last_final(lane.conversation.address)
        if not last or not isinstance(last.speech, Send):
            return Send("There is no answer here yet.")
        if not last.settled:
            return Send("That is the last answer, just above.")  # this queues behind it
        files = await asyncio.to_thread(self._services.staging.still_kept, last.speech.files)
        gone = "\n\nIts files are no longer kept." if files != last.speech.files else ""
        return Send(last.speech.text + gone, files)

    def _status(self, lane: Lane) -> str:
        runner, conversation = lane.runner, lane.conversation
        lines = [f"{runner.activity()[0]} (turn {runner.id})."] if runner else []
        if lane.compacting:
            lines.append("Compacting.")
        elif not runner:
            lines.append("Idle.")
        if lane.waiting:
            lines.append(f"Waiting for their turn: {len(lane.waiting)}")
        lines += [f"Workspace: {self._workspace(lane)}", f"Model: {_chosen(lane)}"]
        if conversation.grants and not conversation.switches:
            lines += [
                "Allowed until /new:",
                *(f"- {literal(g.label)}" for g in conversation.grants),
            ]
        return "\n".join(lines)

    def _project(self, lane: Lane, item: Item, wanted: str) -> str:
        projects, chosen = self._services.projects, lane.conversation.chosen_project
        names = {name.casefold(): name for name in ("default", *projects)}
        if not (projects or chosen):
            return "There is only one workspace. Name more under `[projects]` in config.toml."
        if name := names.get(wanted.casefold()):
            if (project := name if name in projects else None) != chosen:
                lane.start_afresh(item, project)
            return f"Now working in {self._workspace(lane)}." + _meanwhile(lane)
        choices = "\n".join(f"`/project {name}`" for name in names.values())
        opening = f"There is no project {literal(wanted)}." if wanted else ""
        return f"{opening} Working in {self._workspace(lane)}. Choose with:\n{choices}".strip()

    def _model(self, lane: Lane, words: Sequence[str], models: Sequence[Model]) -> str:
        conversation, by_id = lane.conversation, {model.id.casefold(): model for model in models}
        name, effort = [*map(str.casefold, words), "", ""][:2]
        model = by_id.get(name)
        if name == "default" or (model and effort in ("", *model.efforts)):
            conversation.model = model.id if model else None
            conversation.effort = effort if model and effort else None
            lane.save()
            return f"Model: {_chosen(lane)}, from the next turn on."
        if model:
            return f"The efforts of `{model.id}` are: {', '.join(model.efforts)}."
        choices = "\n".join(f"`{each.id}`: {', '.join(each.efforts)}" for each in models)
        opening = f"Codex has no model {literal(name)}." if name else f"Model: {_chosen(lane)}."
        return f"{opening}\nChoose with `/model NAME EFFORT`, or `/model default`.\n\n{choices}"

    def _compact(self, lane: Lane) -> str:
        services, conversation = self._services, lane.conversation
        setup = services.briefing.setup(conversation, services.workspace(conversation.project))
        if not setup.thread or conversation.switches:
            return "There is nothing to compact yet."
        if lane.compacting:
            return "I am at it already."

        async def compact() -> None:
            try:
                await lane.session.compact(setup)
                lane.say(Send("Compacted.", silent=True))
            except AgentError as error:
                lane.say(Send(f"Compacting failed: {literal(str(error))}"))

        lane.compacting = services.tasks.spawn(compact())
        lane.compacting.add_done_callback(lambda _: setattr(lane, "compacting", None))
        return "I will compact when this turn ends." if lane.runner else "Compacting."

    def _workspace(self, lane: Lane) -> str:
        project = lane.conversation.chosen_project
        if project and project not in self._services.projects:
            return f"{literal(project)}, a project that is no longer in config.toml"
        return f"`{self._services.workspace(project)}`"


def _meanwhile(lane: Lane) -> str:
    busy = lane.runner and not lane.runner.turn.released
    return " The work under way will finish first; /stop ends it." if busy else ""


def _chosen(lane: Lane) -> str:
    model, effort = lane.conversation.model, lane.conversation.effort
    return (f"`{model}`" if model else "Codex's default") + (f", {effort} effort" if effort else "")


def _usage(lane: Lane, allowances: Sequence[Allowance]) -> str:
    spent = lane.conversation
    lines = [f"This conversation: {spent.input_tokens:,} tokens in, {spent.output_tokens:,} out."]
    for each in allowances:
        window = f"{each.window_minutes / 60:g}-hour limit" if each.window_minutes else "Limit"
        line = f"{window}: {each.used_percent:.0f}% used"
        if each.resets_at:
            line += f", resets {datetime.fromtimestamp(each.resets_at, UTC):%a %d %b, %H:%M} UTC"
        lines.append(f"{line}.")
    return "\n".join(lines)
