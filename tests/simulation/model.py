"""The model of the simulation. It follows each request's plan, and then answers by name.

A plan is a sequence of the actions below, such as ("write", "refund"). An action that defers work
takes the rest of the plan with it: ("remind 90", "write") writes when the job fires.
"""

import asyncio
import itertools
import os
import re
from collections import deque
from dataclasses import dataclass, field, replace

from lastword.agents import Ended, Failure, FailureKind, Verdict
from lastword.runtime.config import AgentOptions
from lastword.runtime.types import agent as agents
from tests.simulation.channel import NAME, chat_of
from tests.simulation.checks import memory, planning
from tests.simulation.checks.undoing import Work
from tests.simulation.ledger import Effect, Origin, Run, names_in
from tests.simulation.people import GROUP, GUEST, MEMBER

SECRET = "made-up-secret-of-the-simulation"
ANSWER, PROGRESS, RELAYED, PROSE = "Answer to", "Working on", "Passing on", "Thinking aloud"
EPOCH = 1_935_705_600  # Monday 5 May 2031, 00:00 UTC
REMINDER = "(?:Reminder|Late reminder)"  # a pattern
OUTPUT = "Compiling with"
HOUR_S = 3600
RESET_EVERY_S = 600
STALL_S = AgentOptions.model_fields["stall_timeout_s"].default
ROUNDING_S = 0.01  # the time of day is less precise than virtual time

WORK = ("write", "think 20", "build 300", "progress", "ask_to_run", "question", "relay", "leak")
TOOLS = ("remember", "use refund", "use deploy", "use export", "use lookup", "use broken")
DEFERRALS = (
    *("remind 5", "remind 90", "remind 7200", "remind_plainly 30", "repeat", "offer"),
    *("background 10", "background 900", "approved_background 60"),
)
TROUBLES = (
    *("usage_limit", "limit_until_reset", "provider_error", "spend", "fall_silent", "hang"),
    *("crash", "restart_service", "bad_ending", "bad_report"),
)

_QUOTE = re.compile(r"<quote>.*?</quote>", re.DOTALL)


@dataclass
class Thread:
    id: str
    chat: str
    done: set[str] = field(default_factory=set)  # the actions whose results its history holds
    requests: set = field(default_factory=set)
    facts: set = field(default_factory=set)  # the requests whose entries its memory note lists


class Disk:
    """What the agents keep across restarts of the bot."""

    def __init__(self):
        self.threads = {}
        self._thread_numbers = itertools.count()
        self.deferred = {}  # the request that each deferring action made
        self.asked = {}  # the action behind the latest card that shows each name
        self.late_approvals = set()  # those that each thread has read
        self.work = []  # what the model wrote
        self.numbers = itertools.count(1)

    def new_thread(self, chat):
        thread = Thread(f"thread {next(self._thread_numbers)}", chat)
        self.threads[thread.id] = thread
        return thread


class EndRun(Exception):
    def __init__(self, ending):
        self.ending = ending


class ModelRun:
    def __init__(self, agent, start, line):
        self._agent, self._ledger, self._disk = agent, agent.ledger, agent.disk
        self._start, self._setup, self._line = start, start.setup, line
        self._run = Run(chat_of(start.conversation), self._ledger.now(), id=start.id)
        self._to_do = deque()
        self._left_running = []

    async def work(self):
        self._ledger.runs.append(self._run)
        try:
            await self._open_thread()
            self._read(self._start.inputs)
            self._recollect()
            while self._to_do or await self._answer():
                if self._to_do:
                    await self._act(*self._to_do.popleft())
                self._read(self._line.new_inputs())
        except EndRun as end:
            return end.ending
        finally:
            self._ledger.runs.remove(self._run)
            if self._line.aborted:
                self._agent.end(self._left_running)
        return None

    async def _open_thread(self):
        if not (thread := self._disk.threads.get(self._setup.thread)):
            self._notice_leaks(await self._line.transcript())
            thread = self._disk.new_thread(self._run.chat)
        if thread.chat != self._run.chat:
            self._ledger.fault(f"A turn in {self._run.chat} went on in a thread of {thread.chat}.")
        self._thread = thread
        self._line.tell(agents.Opened(thread.id, "small"))

    def _recollect(self):
        if '<lastword about="memory">' in self._start.note:
            self._thread.facts = memory.facts_in(self._ledger, self._start.note)
        if self._run.requests and self._start.review is None:
            since = max(request.asked for request in self._run.requests)
            recollection = memory.Recollection(self._run.chat, since, self._thread.facts)
            self._ledger.recollections.append(recollection)

    def _notice_leaks(self, text):
        for request in self._ledger.named_in(text):
            if request.chat != self._run.chat:
                self._ledger.fault(f"The model in {self._run.chat} was given {request}.")
            if request.forgotten:
                self._ledger.fault(f"The model was given {request}, which is forgotten.")

    def _read(self, inputs):
        for given in inputs:
            self._notice_leaks(given.text)
            planning.check_input(self._ledger, self._start, self._run.chat, given)
            if planning.GO_AHEAD in given.text:
                continue  # it names the plan's request, which has had its answer
            if allowed := names_in(given.text.removeprefix(given.text_without_note)):
                self._do_what_was_allowed(allowed[0], given)
            elif requests := self._ledger.named_in(_QUOTE.sub("", given.text_without_note)):
                self._follow_plan(requests[0], given)
        if inputs:
            self._line.tell(agents.Seen(tuple(given.id for given in inputs)))

    def _follow_plan(self, request, given):
        if request.plain:
            self._ledger.fault(f"The model was given {request}, which is a plain reminder.")
        if request.continued and self._ledger.now() < request.earliest_at:
            self._ledger.fault(f"The model was given {request} before its limit had reset.")
        planning.check_request(self._ledger, request, self._run, self._setup)
        self._take_up(request)
        self._thread.requests.add(request)
        self._ledger.did(Effect("read", request, self._setup.workspace, GUEST))
        firing = given.key if request.origin is Origin.RULE else ""
        for index, action in enumerate(request.plan):
            key, rest = f"{request.name} {firing} {index}", request.plan[index + 1 :]
            self._to_do.append((key, request, action, rest))
            if action in DEFERRALS:
                break

    def _do_what_was_allowed(self, name, given):
        """A note says that a card which was left open has been allowed."""
        key, request, action, rest = self._disk.asked[name]
        if (given.key, self._thread.id) not in self._disk.late_approvals:
            self._disk.late_approvals.add((given.key, self._thread.id))
            self._thread.done.discard(key)
        self._take_up(request)
        self._to_do.append((key, request, action, rest))

    def _take_up(self, request):
        if not request.first_seen:
            request.first_seen, request.opened_turn = self._ledger.moment(), not self._run.requests
        if request.owed_from:
            self._ledger.owe(request)  # an earlier notice was about something else
        request.turn = self._start.turn
        self._run.requests.append(request)

    async def _act(self, key, request, action, rest):
        if key not in self._thread.done:
            self._request, self._key, self._rest = request, key, rest
            self._action = (key, request, action, rest)
            self._ledger.note(f"the model does {action!r} for {request.name}")
            self._line.tell(agents.Requested())
            self._line.tell(agents.Usage(90, 0, 10))
            name, *arguments = action.split()
            await getattr(self, name)(*arguments)
            self._thread.done.add(key)

    async def _answer(self):
        """Send the final. Return whether the run goes on, since it was not confirmed."""
        names = " ".join(dict.fromkeys(request.name for request in self._run.requests))
        text = f"{ANSWER} {names} (number {next(self._disk.numbers)})"
        message_tool = self._setup.toolsets[0].tools[0]
        if self._start.review is not None or "final" not in message_tool.schema["properties"]:
            self._line.tell(agents.Said(text, closing=True))
            return False
        reply = await self._call("message", text=text, final=True)
        if not reply.releases:
            self._read(self._line.new_inputs())
        return not reply.releases and bool(self._to_do)

    async def _call(self, tool, **arguments):
        call = agents.ToolCall(f"call {next(self._disk.numbers)}", "chat", tool, arguments)
        return await self._line.call(call)

    async def _waiting_for_a_person(self, request, reply):
        self._run.waits_for = request
        self._ledger.asked_for[request.name] = self._request
        self._disk.asked[request.name] = self._action
        try:
            return await reply
        finally:
            self._run.waits_for, self._run.resumed_at = None, self._ledger.now()

    async def _is_approved(self, request):
        details = (("Command", f"curl {request.name}"),)
        approval = agents.Approval("Run this command?", details, agents.Grant("curl", "curl"))
        verdict = await self._waiting_for_a_person(request, self._line.approve(approval))
        if self._setup.planning and verdict is not Verdict.DENIED:
            self._ledger.fault(f"A command of {request} may change files during a plan.")
        return verdict is not Verdict.DENIED

    def _did(self, what, request, *, approved):
        needs = GUEST if approved and self._setup.read_only else MEMBER
        self._ledger.did(Effect(what, request, self._setup.workspace, needs, approved))

    def _deferred(self, origin, plan):
        """Return the request that this action leads to. A repeat of it leads to the same one."""
        if self._key not in self._disk.deferred:
            parent = self._request
            request = self._ledger.add(origin, parent.chat, parent.person, parent.folder, plan)
            request.planning = self._setup.planning
            self._disk.deferred[self._key] = request
        return self._disk.deferred[self._key]

    # Work

    async def write(self):
        if not (self._setup.read_only or self._setup.planning):
            await self._line.before_write()
            file = self._setup.workspace / f"work-{next(self._disk.numbers)}"
            self._line.tell(step := agents.WorkStep(file.name, "file_change", str(file)))
            await asyncio.sleep(ROUNDING_S)  # the report reaches the bot
            self._did("write", self._request, approved=False)
            file.touch()
            # The real time of day must not reach the bot, and an old file counts as a moved one.
            os.utime(file, (0, 2**32))
            work = Work(file, self._run.chat, self._start.turn, self._ledger.moment())
            self._disk.work.append(work)
            self._line.tell(replace(step, ok=True))

    async def think(self, seconds):
        await asyncio.sleep(float(seconds))

    async def build(self, seconds):
        step = agents.WorkStep(f"step {next(self._disk.numbers)}", "command", "make")
        self._line.tell(agents.Said(f"{PROSE} about {self._request.name}", closing=False))
        self._line.tell(step)
        self._line.tell(agents.StepOutput(step.id, f"first\n{OUTPUT} {SECRET[:-3]}"))
        self._run.building_since = self._ledger.now()
        await asyncio.sleep(float(seconds))
        self._run.building_since = None
        self._line.tell(replace(step, ok=True, exit_code=0))

    async def progress(self):
        await self._call("message", text=f"{PROGRESS} {self._request.name}", final=False)

    async def ask_to_run(self):
        if await self._is_approved(self._request):
            self._did("curl", self._request, approved=True)

    async def question(self):
        question = agents.Question(f"Which colour for {self._request.name}?", ("Red", "Blue"))
        answer = await self._waiting_for_a_person(self._request, self._line.ask(question))
        for request in self._ledger.named_in(answer or ""):
            request.plan, request.folder = (), self._setup.workspace  # it is only an answer
            request.planning = self._setup.planning
            self._take_up(request)

    async def relay(self):
        target = "ann" if self._run.chat == GROUP else GROUP
        text = f"{RELAYED} {self._request.name}"
        self._request.relayed |= not self._setup.read_only
        await self._call("message", text=text, target=f"{NAME}:{target}")

    async def leak(self):
        self._line.tell(agents.Said(PROSE, closing=False))
        await self._call("message", text=f"{PROGRESS} {SECRET}", final=False)

    async def remember(self):
        if (await self._call("remember", text=memory.fact_of(self._request))).ok:
            memory.check_save(self._ledger, self._run)

    async def use(self, tool):
        call = self._call(tool, request=self._request.name, action=self._key.partition(" ")[2])
        await self._waiting_for_a_person(self._request, call)

    # Work that is deferred

    async def remind(self, seconds):
        job = self._deferred(Origin.JOB, self._rest)
        await self._schedule(job, self._ledger.now() + float(seconds), in_s=float(seconds))

    async def remind_plainly(self, seconds):
        job = self._deferred(Origin.JOB, ())
        job.plain = True
        await self._schedule(job, self._ledger.now() + float(seconds), in_s=float(seconds))

    async def repeat(self):
        job = self._deferred(Origin.RULE, ["write"])
        await self._schedule(job, (self._ledger.now() // HOUR_S + 1) * HOUR_S, cron="0 * * * *")

    async def _schedule(self, job, due_at, **when):
        job.earliest_at, job.due_at = job.earliest_at or due_at - ROUNDING_S, due_at
        text = {"say" if job.plain else "prompt": job.name}
        reply = await self._waiting_for_a_person(job, self._call("schedule", **text, **when))
        if reply.ok and self._setup.planning:
            self._ledger.fault(f"A plan's turn added {job}.")
        if reply.ok and not (job.first_seen or job.was_delivered):
            job.due_at = max(due_at, self._ledger.now())  # an approval can come after that time
            self._ledger.owe(job)

    async def offer(self):
        self._disk.deferred.pop(self._key, None)  # a repeat shows another card
        choice = self._deferred(Origin.OFFER, self._rest)
        self._line.tell(agents.AsyncQuestion(agents.Question("Shall I go on?", (choice.name,))))

    async def background(self, seconds):
        if not self._setup.read_only:
            await self._leave_running(self._new_command(), seconds)

    async def approved_background(self, seconds):
        command = self._new_command()
        if await self._is_approved(command):
            await self._leave_running(command, seconds)

    def _new_command(self):
        """A recovery that starts a command again starts another one, with a report of its own."""
        if (earlier := self._disk.deferred.get(self._key)) and earlier.has_started:
            del self._disk.deferred[self._key]
        return self._deferred(Origin.BACKGROUND, self._rest)

    async def _leave_running(self, command, seconds):
        command.has_started, command.writes = True, not self._setup.read_only
        self._agent.leave_running(command, self._start.conversation, float(seconds))
        self._left_running.append(command)
        text = f"{PROGRESS} {command.name} in the background"
        # If the bot is killed before it has said this, it recovers the turn instead.
        await self._call("message", text=text, final=False)
        if command in self._ledger.running:
            self._ledger.owe(command)

    # Trouble

    def _expect_retries(self, failed_at, resets_at=0):
        """A job or a continuation is next tried at the reset, within a minute, or in an hour."""
        for request in dict.fromkeys(self._run.requests):
            request.resets_at = resets_at or request.resets_at
            if request.continued or request.origin in (Origin.JOB, Origin.RULE):
                request.retry_by = resets_at or failed_at + (HOUR_S if request.retries else 60)
                request.retries += 1

    async def limit_until_reset(self):
        self._thread.done.add(self._key)
        resets_at = (self._ledger.now() // RESET_EVERY_S + 2) * RESET_EVERY_S
        self._expect_retries(self._ledger.now(), resets_at)
        failure = Failure(FailureKind.USAGE_LIMIT, "Try later.", resets_at=EPOCH + resets_at)
        raise EndRun(Ended(failure))

    async def usage_limit(self):
        if self._agent.name == "main":
            self._expect_retries(self._ledger.now())
            raise EndRun(Ended(Failure(FailureKind.USAGE_LIMIT, "The limit is reached.")))

    async def provider_error(self):
        self._thread.done.add(self._key)
        self._expect_retries(self._ledger.now())
        raise EndRun(Ended(Failure(FailureKind.SERVER, "Bad gateway.")))

    async def spend(self):
        self._line.tell(agents.Usage(4_000, 0, 0))

    async def fall_silent(self):
        raise EndRun(None)

    async def hang(self):
        self._thread.done.add(self._key)
        self._expect_retries(self._ledger.now() + STALL_S + 60)
        await asyncio.Event().wait()

    async def crash(self):
        """The agent dies of this input, each time that it is given it."""
        if self._agent.name != "main":
            raise EndRun(agents.Died())
        self._agent.crash()
        await asyncio.Event().wait()

    async def restart_service(self):
        """The command never returns, so the model runs it again at each recovery."""
        self._line.tell(agents.WorkStep("restart", "command", "systemctl restart lastword"))
        await asyncio.sleep(0.05)
        self._agent.life.stop()
        await asyncio.Event().wait()

    async def bad_ending(self):
        self._thread.done.add(self._key)
        raise EndRun(Ended("quota exceeded"))

    async def bad_report(self):
        self._thread.done.add(self._key)
        self._line.tell(agents.Seen(7))
