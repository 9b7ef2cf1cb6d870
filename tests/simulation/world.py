"""Everything around the bot. Each public method is one step, after which the checks run."""

import copy
import re
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from lastword.runtime.store.reports.audit import audit
from lastword.runtime.types.messages import COMMAND_BUTTON_PREFIX
from tests.simulation.channel import NAME, Update
from tests.simulation.chats import Chat
from tests.simulation.checks import (
    effects,
    forgetting,
    habits,
    last_words,
    memory,
    planning,
    privacy,
    statuses,
    undoing,
)
from tests.simulation.commands import COMMANDS, FORGOTTEN, NEW_FACT, NEW_REQUEST, REFUSAL
from tests.simulation.host import Host
from tests.simulation.ledger import Ledger, Origin
from tests.simulation.model import EPOCH, HOUR_S, ROUNDING_S
from tests.simulation.people import (
    CHATS,
    GROUP,
    GUEST,
    MEMBER,
    OWNER,
    TOPIC,
    People,
    covers,
    is_private,
)
from tests.simulation.scheduling import VirtualLoop

STEP_S = 0.5
JUMPS = 6  # a long wait passes in this many
EFFECTS_OF_TOOLS = ("deploy", "refund", "export", "lookup")
CLOSE_UP_S = 3  # the end of a long wait, in which no timer is late

_AWAITED = ("invite", "agent", "jobs continue", "undo", "redo")
_MOVED_TO = re.compile(
    r"(?:(?:Now|Already) working in|Now on \w+, in|Now in the main checkout,|”, in) `([^`]+)`"
)


@dataclass(eq=False)
class SentCommand:
    chat: str
    text: str
    reply: str  # a pattern
    moment: int

    def find_reply(self, chat):
        later = (message for message in chat.messages if message.moment > self.moment)
        return next((it for it in later if re.search(self.reply, it.text)), None)


class World:
    def __init__(self, template, **agent_settings):
        self.loop = VirtualLoop()
        self.ledger = Ledger(self.loop.time)
        self.people = People()
        self.planning = planning.Planning(self.people)
        self.chats = {name: Chat(name, self.ledger) for name in CHATS}
        group, topic = self.chats[GROUP], self.chats[TOPIC]
        group.sibling, topic.sibling = topic, group
        self.host = Host(template, self.loop, self.ledger, self.chats, self.people, agent_settings)
        self.folders = dict.fromkeys(CHATS, self.host.folder / "default")  # as each was last told
        self.commands = []  # those that are owed a reply
        self.approvals = Counter()  # not used yet, by the name on the card and the effect
        self.granted = set()  # (chat, effect), for "Allow for this conversation"
        self.done_once = set()
        self.repeats_asked = Counter()  # by /last, in each chat
        self.ever_owners = set()
        self.invitations = {}  # the role of each code that has not been used
        self.backup = None
        self.restored = 0  # the moment of the last restore
        self.has_failed = False
        self._checked = dict.fromkeys(CHATS, 0)  # how many messages of each chat
        self.host.run(STEP_S)

    def close(self):
        self.host.close()
        self.loop.close()

    def may(self, request, needed):
        """Whether the request's person has that role."""
        roles = (it.role_in(request.chat, request.person) for it in self.people_in_this_step)
        return any(covers(role, needed) for role in roles)

    # What people do

    def say(self, person, chat, plan):
        with self._step(f"{person} says {plan} in {chat}"):
            request = self._request(Origin.MESSAGE, chat, person, plan)
            self.planning.said(request)
            text = f"{request.name} {forgetting.words_of(request)}"
            self._send(chat, person, text, request=request)

    def say_with(self, command, person, chat, plan):
        """Send a request with /queue or /plan."""
        with self._step(f"{person} sends {plan} with /{command} in {chat}"):
            if covers(self.people.role_in(chat, person), COMMANDS[command].needs(chat)):
                request = self._request(Origin.MESSAGE, chat, person, plan)
                self.planning.asked(request, command)
                text = f"/{command} {request.name} {forgetting.words_of(request)}"
                self._send(chat, person, text)

    def post_event(self, chat, plan):
        with self._step(f"an event {plan} comes for {chat}"):
            self._send(chat, None, self._request(Origin.EVENT, chat, None, plan).name)

    def command(self, person, chat, text):
        with self._step(f"{person} sends /{text} in {chat}"):
            self._command(person, chat, text)

    def press(self, person, message, button):
        label, data = message.buttons[button]
        with self._step(f"{person} presses [{label}] under message {message.id} in {message.chat}"):
            if data.startswith(COMMAND_BUTTON_PREFIX):
                self._command(
                    person, message.chat, data.removeprefix(COMMAND_BUTTON_PREFIX), message.id
                )
            else:
                self._answer_card(person, message, label, data)

    def open_invitation(self, person, code):
        with self._step(f"{person} opens an invitation"):
            was_allowed = self.people.roles[person]
            update = self._send(person, person, f"/start {code}")
            if update.accepted and not was_allowed:
                if code not in self.invitations:
                    self.ledger.fault(f"{person} came in by an invitation that was used.")
                self.people.admit(person, self.invitations.pop(code, MEMBER))

    def edit_by_hand(self, work):
        with self._step(f"a person edits {work.file}"):
            work.file.write_text(undoing.BY_HAND)
            work.is_edited = True

    def forget_from_outside(self, person, how):
        with self._step(f"after a {how}, `lastword forget` is asked to forget {person}"):
            self._shut_down(how)
            self.host.request_erasure(person)
            self._finish_forgetting(person)

    # What happens to the bot

    def wait(self, seconds):
        with self._step(f"{seconds} s pass"):
            self._pass(seconds)

    def break_chat(self, chat, fault):
        with self._step(f"{chat} meets a fault: {fault}"):
            if self.chats[chat].is_calm:
                self.chats[chat].break_down(fault)

    def crash_agent(self):
        with self._step("the agent crashes"):
            self.host.life.agents["main"].crash()

    def kill_soon(self, iterations):
        """The kill lands in the middle of whatever the next steps set off."""
        self.ledger.note(f"STEP: a kill is due in {iterations} iterations of the event loop")
        self.loop.interrupt_after(iterations, self._kill)

    def restart(self, how, down_s):
        with self._step(f"the bot is down for {down_s} s after a {how}"):
            self._shut_down(how)
            self.loop.run_until(self.loop.time() + down_s)
            self.host.run(CLOSE_UP_S)

    def back_up(self):
        with self._step("a backup is made"):
            self.host.back_up()
            requests = {name: replace(it) for name, it in self.ledger.requests.items()}
            self.backup = (requests, dict(self.folders))

    def restore(self):
        """The bot forgets what came after the backup, except for decisions about people."""
        with self._step("the backup is restored"):
            self._shut_down("stop")
            self.host.restore()
            self.planning.restored()
            self.ledger.was_restored = True
            undoing.doubt(self)
            self.restored = self.ledger.moment()
            requests, folders = self.backup
            self.folders, self.commands = dict(folders), []
            self.done_once.clear()  # docs/guides/backups.md: the answers are marked instead
            self.ledger.exports.clear()
            for name, request in self.ledger.requests.items():
                then = requests.get(name)
                request.owed_from, request.stopped = then and then.owed_from, False
                request.turn = then and then.turn
                if then and then.owed_from:
                    request.earliest_at, request.due_at = then.earliest_at, then.due_at
                    request.retry_by = max(request.retry_by, then.retry_by)
                elif request.origin not in (Origin.MESSAGE, Origin.EVENT):
                    request.answers_left = 1  # a restored turn may defer this work anew
                request.opened_turn, request.cancelled = False, bool(then and then.cancelled)
            self.host.run(CLOSE_UP_S)
            forgetting.check_nothing_is_stored(self)

    def configure_role(self, person, role):
        with self._step(f"config.toml makes {person} {role}"):
            self.people.configure(person, role)
            self.host.reload()

    def configure_projects(self, projects):
        with self._step(f"config.toml has the projects {projects}"):
            self.host.projects = projects
            self.host.reload()

    def configure_tokens(self, per_day):
        with self._step(f"config.toml allows {per_day} tokens a day"):
            self.host.tokens_per_day = per_day
            self.host.reload()

    def finish(self):
        """Let every timeout pass. Then nothing may be left, and `audit` must agree."""
        self.loop.cancel_interrupt()
        for _ in range(100):
            waiting = [it for it in self.ledger.owed() if it.origin is not Origin.RULE]
            if not (waiting or self.commands):
                break
            self.wait(HOUR_S + 60)
        with self._step("the end"):
            last_words.check_nothing_is_left(self)
            forgetting.check_nothing_is_stored(self)
            for finding in audit(self.host.home.database, EPOCH + self.loop.time()).findings:
                self.ledger.fault(f"`lastword audit` says: {finding}.")

    # Inside

    @contextmanager
    def _step(self, description):
        self.ledger.note(f"STEP: {description}")
        before, starts, began = copy.deepcopy(self.people), self.host.starts, self.loop.time()
        self.just_forgotten = []
        try:
            yield
            self.host.run(max(0, began + STEP_S - self.loop.time()))
            # After a kill, recovered work may go on before the step's own input arrives again.
            self.was_restarted = self.host.starts > starts
            self.people_in_this_step = [self.people, *[before] * self.was_restarted]
            self._check()
        except Exception:
            self.has_failed = True
            raise

    def _check(self):
        self.new_messages = []
        for name, chat in self.chats.items():
            self.new_messages += chat.messages[self._checked[name] :]
            self._checked[name] = len(chat.messages)
        self.ever_owners.update(self.people.owners)
        for request in self.ledger.owed():
            if request.forgotten or not self.people.role_in(request.chat, request.person):
                request.owed_from = None  # whoever is removed or forgotten gets nothing more
        for checks in (
            last_words,
            effects,
            privacy,
            forgetting,
            memory,
            planning,
            statuses,
            habits,
            undoing,
        ):
            checks.check(self)
        self.ledger.effects.clear()
        if self.ledger.faults:
            raise AssertionError(self.ledger.faults[0])

    def _pass(self, seconds):
        if seconds > CLOSE_UP_S:
            self.host.run(seconds - CLOSE_UP_S, stride=seconds / JUMPS)
        self.host.run(min(seconds, CLOSE_UP_S))

    def _kill(self):
        if self.host.life and self.host.life.is_alive:
            self.ledger.note("the bot is killed")
            self.host.life.kill()
            statuses.excuse_unrecorded(self)

    def _shut_down(self, how):
        self.loop.cancel_interrupt()
        self.host.kill() if how == "kill" else self.host.stop()
        statuses.excuse_unrecorded(self)

    def _request(self, origin, chat, person, plan=()):
        request = self.ledger.add(origin, chat, person, self.folders[chat], plan)
        self.ledger.owe(request)
        return request

    def _send(self, chat, person, text, pressed=None, request=None):
        update = Update(f"update-{self.ledger.moment()}", chat, person, text, pressed)
        if request:
            request.message_id = update.id
        self.host.hand_in(update)
        self.host.run(STEP_S)
        return update

    def _answer_card(self, person, card, label, data):
        chat, role = self.chats[card.chat], self.people.role_in(card.chat, person)
        toasts, starts, moment = len(chat.toasts), self.host.starts, self.ledger.moment()
        is_awaited = any(
            it.waits_for and it.waits_for.name in card.names for it in self.ledger.runs
        )
        choices = self.ledger.named_in(label)
        for choice in (it for it in choices if not it.first_seen and not it.owed_from):
            choice.person = person
        self._send(card.chat, person, data, card.id)
        said, was_killed = " ".join(chat.toasts[toasts:]), self.host.starts > starts
        for choice in choices:
            if f"✓ {label}" in said and not was_killed:
                choice.owed_from = moment
        if label.startswith("Allow") and covers(role, MEMBER) and ("Allowed" in said or was_killed):
            self._allow(person, card, label)
            if not is_awaited:  # the turn has gone on without it, so its input comes again
                request = self.ledger.asked_for[card.names[0]]
                request.stopped, request.answers_left = False, request.answers_left + 1
                if not was_killed and request.origin is not Origin.RULE:
                    request.owed_from = moment

    def _allow(self, person, card, label):
        request = self.ledger.named_in(card.text)[0]
        what = next((it for it in ("curl", *EFFECTS_OF_TOOLS) if it in card.text), None)
        self.approvals[request.name, what] += 1
        for run in self.ledger.runs:
            if run.waits_for is request:  # a slow tool is only now beginning its work
                run.resumed_at = self.ledger.now()
        if label != "Allow":
            self.granted.add((card.chat, what))
        if card.text.startswith("**Schedule this job"):
            request.person = person

    def _command(self, person, chat, text, pressed=None):
        if text == "forget yes" and is_private(chat):
            self._confirm_forgetting(person, pressed)
            return
        name, *arguments = text.split()
        command = COMMANDS[name]
        is_awaited = command.moves or text.startswith(_AWAITED)
        if is_awaited and not self.chats[chat].is_calm:
            return  # people wait for these replies, which say what happens to their next message
        if (name, self.people.roles[person]) == ("allow", OWNER) and not is_private(chat):
            self.people.group_is_open = True
        role = self.people.role_in(chat, person)
        is_allowed = covers(role, command.needs(chat))
        if NEW_FACT in text:
            fact = self.ledger.add(Origin.MESSAGE, chat, person, self.folders[chat], [])
            text = text.replace(NEW_FACT, memory.fact_of(fact))
        if NEW_REQUEST in text:
            request = self.ledger.add(Origin.MESSAGE, chat, person, self.folders[chat], ["write"])
            text = text.replace(NEW_REQUEST, request.name)
            if is_allowed and not command.reply:
                self.ledger.owe(request)
        reply = command.reply if is_allowed else REFUSAL
        if is_allowed and text.startswith("plan go"):
            reply = None  # its work names no request, so only `planning.py` judges it
        self.planning.commanded(chat, name, arguments)
        sent = SentCommand(chat, f"/{text}", reply, self.ledger.moment())
        if role and reply:
            self.commands.append(sent)
        retried = self._expect(person, chat, name, arguments) if is_allowed else []
        starts = self.host.starts
        was_calm = self.chats[chat].is_calm
        self._send(chat, person, COMMAND_BUTTON_PREFIX + text if pressed else sent.text, pressed)
        if (
            (name, role) == ("jobs", GUEST)
            and was_calm
            and (it := sent.find_reply(self.chats[chat]))
        ):
            habits.check_guests_jobs(self, person, it)
        if self.host.starts > starts:  # a send that came before the channel opened is backed off
            self.host.run(CLOSE_UP_S)
        if is_allowed and reply and (answer := sent.find_reply(self.chats[chat])):
            self._learn(sent, arguments, answer, retried)

    def _confirm_forgetting(self, person, pressed):
        if not (self.people.is_open(person) and self.chats[person].is_calm):
            return
        sent = SentCommand(person, "/forget yes", FORGOTTEN, self.ledger.moment())
        text = f"{COMMAND_BUTTON_PREFIX}forget yes" if pressed else sent.text
        self._send(person, person, text, pressed)
        self._finish_forgetting(person)
        self.commands.append(sent)

    def _finish_forgetting(self, chat):
        """Let the bot finish, even through a kill. The chat is then as it was at the start."""
        self.host.run(CLOSE_UP_S)
        moment, requests = self.ledger.moment(), self.ledger.requests.values()
        self.just_forgotten = [it for it in requests if it.chat == chat and not it.forgotten]
        for request in self.just_forgotten:
            request.forgotten = moment
        self.commands = [sent for sent in self.commands if sent.chat != chat]
        undoing.doubt(self, chat)
        self.granted = {(where, what) for where, what in self.granted if where != chat}
        for folders in (self.folders, *([self.backup[1]] if self.backup else [])):
            folders[chat] = self.host.folder / "default"
        forgetting.check_nothing_is_stored(self)

    def _expect(self, person, chat, name, arguments):
        """Note what a command should do. Return the requests that it may try again."""
        here = [request for request in self.ledger.requests.values() if request.chat == chat]
        match name, arguments:
            case "people", [who, action]:
                self.people.decide(who.removeprefix(f"{NAME}:"), action)
            case "last", _:
                self.repeats_asked[chat] += 1
            case "stop", _:
                is_guest = self.people.roles[person] == GUEST
                for request in here:
                    if request.origin is Origin.MESSAGE and request.owed_from and not is_guest:
                        request.stopped = True
            case "agent", [_, turn]:
                retried = [request for request in here if request.turn == int(turn)]
                for request in retried:
                    request.stopped, request.answers_left = False, request.answers_left + 1
                    if request.continued:
                        request.earliest_at = 0
                return retried
        return []

    def _expect_continuations(self, reply):
        """The reply to Continue names the first request of each turn that will go on."""
        for named in self.ledger.named_in(reply.text):
            if not (named.continued and named.owed_from):
                named.owed_from, named.earliest_at = reply.moment, named.resets_at - ROUNDING_S
            for request in (it for it in self.ledger.requests.values() if it.turn == named.turn):
                request.continued, request.stopped, request.retries = True, False, 1
                request.retry_by = max(request.retry_by, named.resets_at, reply.at)

    def _learn(self, sent, arguments, answer, retried):
        if sent.text in ("/undo", "/redo"):
            undoing.check_answer(self, sent.chat, answer.text, redo=sent.text == "/redo")
        later = [it for it in self.chats[sent.chat].messages if it.moment > sent.moment]
        if moved := _MOVED_TO.search(answer.text):
            self.folders[sent.chat] = Path(moved[1])
        if answer.text.startswith("Trying that"):
            for request in (it for it in retried if it.origin is not Origin.RULE):
                request.owed_from = sent.moment
        for message in (it for it in later if it.text.startswith("I will continue")):
            self._expect_continuations(message)
        for message in later:
            for code in privacy.INVITATION.findall(message.text):
                self.invitations[code] = GUEST if arguments == [GUEST] else MEMBER
