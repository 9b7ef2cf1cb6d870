"""The steps that Hypothesis chooses among. Its report of a failure is a program that replays it."""

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

from tests.simulation import model
from tests.simulation.channel import NAME
from tests.simulation.chats import FAULTS
from tests.simulation.checks.privacy import INVITATION
from tests.simulation.commands import COMMANDS
from tests.simulation.host import PROJECTS
from tests.simulation.people import GROUP, GUEST, LISTED, MEMBER, OWNER, PEOPLE, TOPIC, is_private
from tests.simulation.world import World

# Who speaks, and where. Few chats get most of the input, since faults lie where things meet.
SEATS = (
    *[("bob", "bob")] * 4,
    *[("ann", "ann"), ("gus", "gus"), ("ann", GROUP), ("bob", GROUP)] * 2,
    *[("gus", GROUP), ("cat", GROUP), ("cat", TOPIC), ("eve", "eve"), ("eve", GROUP)],
)
UNDOING = (["undo"], ["diff last", "undo"], ["undo", "redo"], ["undo", "undo", "redo"])
SAME = "the same"  # as in the step before
CHEAP_STEPS = 12  # at least, between two that start the bot or read its settings

seats = st.sampled_from([*[SAME] * len(SEATS), *SEATS])
work = st.sampled_from([*model.WORK, *model.TOOLS])
actions = st.sampled_from([*model.WORK, *model.TOOLS, *model.DEFERRALS, *model.TROUBLES[:6]])
plans = st.lists(actions, max_size=3)
troubles = st.sampled_from([*["usage_limit", "limit_until_reset"] * 4, *model.TROUBLES])
small_numbers = st.sampled_from([0, 0, 0, 0, 1, 1, 2, 3, 5])


def typed(*names):
    texts = [f"{name} {words}".strip() for name in names for words in COMMANDS[name].arguments]
    return st.sampled_from(texts)


def has_run_a_while(simulation):
    return simulation.steps >= simulation.restarted_at + CHEAP_STEPS


class Simulation(RuleBasedStateMachine):
    def __init__(self, template):
        super().__init__()
        self.template, self.world = template, None
        self.seat, self.steps, self.restarted_at = SEATS[0], 0, 0

    @initialize(
        while_busy=st.sampled_from(["steer", "steer", "queue"]),
        delivery=st.sampled_from([*["message_tool_only"] * 3, "automatic"]),
    )
    def start(self, while_busy="steer", delivery="message_tool_only"):
        self.world = World(self.template, while_busy=while_busy, delivery=delivery)

    @property
    def has_failed(self):
        return bool(self.world and self.world.has_failed)

    def teardown(self):
        if self.world:
            try:
                if not self.has_failed:
                    self.world.finish()
            finally:
                self.world.close()

    def check_invariants(self, *arguments):
        """Hypothesis calls this after each step. The world has run its checks by then."""
        self.steps += 1

    def _sit(self, seat):
        self.seat = self.seat if seat == SAME else seat
        return self.seat

    # Messages and events

    @rule(seat=seats, plan=plans)
    def say(self, seat, plan):
        self.world.say(*self._sit(seat), plan)

    @rule(seat=seats, action=work)
    def ask_for_work(self, seat, action):
        self.say(seat, [action])

    @rule(seat=seats, action=st.sampled_from(["ask_to_run", "use deploy", "question"]))
    def ask_for_work_that_needs_a_person(self, seat, action):
        self.say(seat, [action])

    @rule(seat=seats, deferral=st.sampled_from(model.DEFERRALS), then=actions)
    def ask_for_work_later(self, seat, deferral, then):
        self.say(seat, [deferral, then])

    @rule(seat=seats, before=st.lists(work, max_size=1), trouble=troubles)
    def ask_and_meet_trouble(self, seat, before, trouble):
        self.say(seat, [*before, trouble, "write"])

    @rule(seat=seats, command=st.sampled_from(["queue", "plan"]), plan=plans)
    def say_with(self, seat, command, plan):
        self.world.say_with(command, *self._sit(seat), plan)

    @rule(seat=seats, first=work, then=st.lists(st.sampled_from(["queue", "plan"]), max_size=3))
    def line_up_work(self, seat, first, then):
        self.say(seat, ["think 20", first])
        for command in then:
            self.say_with(SAME, command, [first])

    @rule(seat=seats, plan=plans)
    def post_event(self, seat, plan):
        self.world.post_event(self._sit(seat)[1], plan)

    # Commands and buttons

    @rule(seat=seats, text=typed(*COMMANDS))
    def command(self, seat, text):
        self.world.command(*self._sit(seat), text)

    @rule(seat=seats, text=typed("project", "project", "branch", "new", "resume"))
    def move(self, seat, text):
        self.command(seat, text)

    @rule(seat=seats, text=st.sampled_from(["stop", "stop", "jobs", "compact", "invite"]))
    def interrupt(self, seat, text):
        self.command(seat, text)

    @rule(seat=seats, text=typed("remember", "remember", "memory"))
    def use_memory(self, seat, text):
        self.command(seat, text)

    def _work(self):
        """Return the files that the model has written, the newest first."""
        return [work for work in reversed(self.world.host.disk.work) if work.exists]

    @precondition(lambda self: self._work())
    @rule(age=small_numbers, by_hand=st.booleans(), texts=st.sampled_from(UNDOING))
    def undo(self, age, by_hand, texts):
        work = self._work()[age % len(self._work())]
        if by_hand and not self.world.ledger.runs:  # during a step, it would pass for the model's
            self.world.edit_by_hand(work)
        for text in texts:
            self.command((work.chat if is_private(work.chat) else "ann", work.chat), text)

    @rule(
        person=st.sampled_from(PEOPLE),
        action=st.sampled_from([GUEST, MEMBER, MEMBER, OWNER, OWNER, "remove"]),
    )
    def change_role(self, person, action):
        owner = self.world.people.owners[0]
        self.world.command(owner, owner, f"people {NAME}:{person} {action}")

    @precondition(lambda self: not all(map(self.world.people.is_open, (*PEOPLE, GROUP))))
    @rule(which=small_numbers, role=st.sampled_from(["", GUEST]), reuse=st.booleans())
    def let_in(self, which, role, reuse):
        world, owner = self.world, self.world.people.owners[0]
        closed = [chat for chat in (GROUP, *PEOPLE) if not world.people.is_open(chat)]
        if (chat := closed[which % len(closed)]) == GROUP:
            world.command(owner, GROUP, "allow")
            return
        if not reuse:
            world.command(owner, owner, f"invite {role}".strip())
        texts = " ".join(message.text for message in world.chats[owner].messages)
        world.open_invitation(chat, (INVITATION.findall(texts) or ["guessed"])[-1])

    @rule(seat=seats, how=st.sampled_from([*["command"] * 4, "kill", "stop"]))
    def forget(self, seat, how):
        person, chat = self._sit(seat)
        if how == "command":
            self.world.command(person, chat, "forget yes")
        else:
            self.restarted_at = self.steps
            self.world.forget_from_outside(person, how)

    def _cards(self):
        """Return the messages that offer buttons, the newest first."""
        shown = (message for chat in self.world.chats.values() for message in chat.messages)
        cards = (it for it in shown if it.buttons and it.buttons[0][1] != "done")
        return sorted(cards, key=lambda message: -message.moment)

    @precondition(lambda self: self._cards())
    @rule(age=small_numbers, button=small_numbers, person=st.sampled_from(["ann", *PEOPLE]))
    def press(self, age, button, person):
        cards = self._cards()
        card = cards[age % len(cards)]
        person = card.chat if is_private(card.chat) else person
        self.world.press(person, card, button % len(card.buttons))

    @precondition(lambda self: self._cards())
    @rule(age=small_numbers)
    def press_first_button(self, age):
        self.press(age, 0, "ann")

    @rule(seat=seats, before=st.lists(work, max_size=1), after=work)
    def meet_a_limit_and_continue(self, seat, before, after):
        self.say(seat, [*before, "limit_until_reset", after])
        person, chat = self.seat
        for notice in self.world.chats[chat].messages[-1:]:
            if notice.buttons and notice.buttons[0][0].startswith("Continue"):
                self.world.press(person, notice, 0)

    # Time and faults

    @rule(seconds=st.sampled_from([2, 8, 8, 35, 35, 100, 100, 700, 4000, 90_000]))
    def wait(self, seconds):
        self.world.wait(seconds)

    @rule(seat=seats, fault=st.sampled_from(FAULTS))
    def break_chat(self, seat, fault):
        self.world.break_chat(self._sit(seat)[1], fault)

    @precondition(has_run_a_while)
    @rule(iterations=st.integers(0, 60))
    def kill_soon(self, iterations):
        self.restarted_at = self.steps
        self.world.kill_soon(iterations)

    @precondition(has_run_a_while)
    @rule(
        how=st.sampled_from(["kill", "stop", "crash of the agent", "backup", "restore"]),
        down_s=st.sampled_from([0, 0, 200, 10_000]),
    )
    def operate(self, how, down_s):
        if how == "crash of the agent":
            self.world.crash_agent()
        elif how == "backup" or (how == "restore" and not self.world.backup):
            self.world.back_up()
        else:
            self.restarted_at = self.steps
            self.world.restore() if how == "restore" else self.world.restart(how, down_s)

    @precondition(has_run_a_while)
    @rule(
        change=st.one_of(
            st.tuples(st.sampled_from(LISTED[1:]), st.sampled_from([GUEST, MEMBER, OWNER])),
            st.sampled_from([PROJECTS, PROJECTS, PROJECTS[:1], PROJECTS[1:]]).map(list),
            st.sampled_from([None, 3_000]),
        )
    )
    def reload(self, change):
        self.restarted_at = self.steps
        if isinstance(change, tuple):
            self.world.configure_role(*change)
        elif isinstance(change, list):
            self.world.configure_projects(change)
        else:
            self.world.configure_tokens(change)
