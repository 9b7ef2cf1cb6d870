"""The text of the notices that the bot itself sends to a chat, as opposed to the model's messages.

A notice is Markdown. It names the cause, and then the next step.
"""

from collections.abc import Iterable
from pathlib import Path

from .types.agent import Failure, FailureKind
from .types.messages import Inbound, Role
from .utils import limits
from .utils.text import escape_markdown, excerpt

STOPPED = "Stopped."
NO_ANSWER = "The agent finished without giving an answer. Please ask again."
STALLED = "The agent stopped responding, so I ended this turn. Please send your message again."
CRASHED = (
    "This was cut off by one crash after another, so I have given up on it. "
    "Part of the work may be done. Your next message will start afresh."
)
RESTARTED = (
    "The bot was restarted again and again while it worked on this, so I have given up on it. "
    "One of the agent's own commands may be the cause, and part of the work may be done."
)
FROM_A_BACKUP = "This request is from a restored backup, so the call may have been made already."
LOOPING = "The agent kept sending without finishing, so I stopped it. Please ask again."
TOO_MANY = (
    f"{limits.WAITING_MESSAGES} messages are already waiting here, so I cannot take more. "
    "Please send the rest again once they are answered."
)
TOO_LONG = (
    f"This message is over {limits.MESSAGE_CHARS:,} characters, so I cannot take it. "
    "Please send it as a file."
)
BUG = (
    "Something went wrong inside the bot, so I ended this. Its log has the cause. Please try again."
)
NO_PROJECT = (
    "This chat's project is no longer in config.toml, so I did nothing. "
    "Choose one with /project, then ask again."
)
PROJECT_WAS_GONE = "Its project is no longer in config.toml, so I did nothing."
UNKNOWN_FOLDER = (
    "An earlier request was cut off, and its folder was not recorded, so I went no further. "
    "Part of the work may be done. Ask again for what you still need."
)
DEMOTED = "This turn's sender is a guest from now on, so I ended it. Part of the work may be done."
SHARED_WITH_REMOVED = (
    "Someone who took part in this work was removed, so I went no further. "
    "Part of it is done. Please check, and ask again for the rest."
)
NO_APPROVER = "This needs an owner's approval, and I cannot reach any owner. It is denied."
NOT_YOURS = "Nothing of yours is running. A guest can stop only their own work."
ANSWER_FIRST = "The agent is waiting for your answer here. It will read your message after that."
NO_TEMPORAL = (
    "Temporal, which hands work to the workers, does not answer. "
    "This waits until it is back, or until /stop."
)
NO_TRANSCRIBER = (
    "I cannot listen to voice notes yet. Set `url` under `[voice]` in config.toml to an "
    "OpenAI-compatible transcription endpoint, and restart me. Until then, please type."
)

_FAILURES = {
    FailureKind.LOGIN: "The model provider did not accept the agent's login or key. "
    "Renew it on the bot's machine, then ask again.",
    FailureKind.USAGE_LIMIT: "The account has reached its usage limit. "
    "Wait until the limit resets (/usage says when), then ask again.",
    FailureKind.NO_CREDIT: "The account has no credit left, or its plan does not cover this. "
    "Waiting will not help: add credit or change the plan with the provider, then ask again.",
    FailureKind.CONTEXT_FULL: "This conversation no longer fits in the model's context. "
    "Ask again, and I will compact it first, or use /new to start afresh.",
    FailureKind.UNKNOWN_MODEL: "The provider does not offer this model. Pick another with /model.",
    FailureKind.UNREACHABLE: (
        "The connection to the model provider failed. Please try again shortly."
    ),
    FailureKind.CONTENDED: "The agent was busy with work of its own. Please ask again.",
    FailureKind.SERVER: "The model provider had a server error. Please try again later.",
}


def thread_open_elsewhere(agent: str) -> str:
    return (
        f"Another {agent} has this conversation open, so I go on from a copy. What is said there "
        "from now on does not reach this chat. /handoff makes a copy that is meant for the CLI."
    )


def agent_failure(failure: Failure) -> str:
    """Return the notice for a failure that the agent has reported."""
    if notice := failure.notice or _FAILURES.get(failure.kind):
        return notice
    detail = escape_markdown(failure.detail.rstrip("."))
    if failure.kind is FailureKind.RATE_LIMIT:  # only the provider's text says how long to wait
        return f"The model provider is limiting requests: {detail}.\nAsk again later."
    return f"The agent could not answer: {detail}.\nTry again, or use /new if it keeps happening."


def no_folder(folder: Path) -> str:
    return (
        f"The folder {escape_markdown(str(folder))} is missing, so I did nothing. "
        "Bring it back, or choose another with /project, then ask again."
    )


def no_worktree(folder: Path) -> str:
    return (
        f"This conversation's worktree, {escape_markdown(str(folder))}, has been deleted, so I did "
        "nothing. Use /branch to make it again or to leave it, then ask again."
    )


def origin_gone(folder: Path) -> str:
    return (
        f"This was asked for in {escape_markdown(str(folder))}, which is gone "
        "or no longer a project, "
        "so I did nothing. Ask again if you want it done here."
    )


def command_ended(command: str) -> str:
    return (
        "I ended a background command, because someone who asked for it is no longer a member: "
        f"{excerpt(command, 200)}"
    )


def tool_in_doubt(tool: str, *, by_restart: bool) -> str:
    how = "was cut off by a restart" if by_restart else "was cut off"
    return (
        f"The tool {escape_markdown(tool)} {how}, so it may or may not have taken effect. "
        "I will not run it again unasked. Please check, and ask again if it is still needed."
    )


def tool_running(tool: str) -> str:
    return (
        f"The tool {escape_markdown(tool)} is still running, and may yet take effect. "
        "I will say how it ends."
    )


def tool_ended(tool: str, *, ok: bool) -> str:
    how = "has finished" if ok else "has failed, and may have done part of its work"
    return f"The tool {escape_markdown(tool)}, which was still running, {how}."


def shared_checkout(top: Path) -> str:
    return (
        f"Another conversation is changing files in {escape_markdown(str(top))} "
        "too, so a commit in one "
        "may take the other's unfinished work. `/branch NAME` gives a conversation its own copy."
    )


def folder_not_allowed(folder: Path) -> str:
    return (
        f"This was meant for {escape_markdown(str(folder))}, which is no longer one of this bot's "
        "folders, so I went no further. Part of the work may be done there."
    )


def undelivered(reason: str) -> str:
    return (
        "I could not confirm that the answer arrived "
        f"({escape_markdown(reason)}). /last fetches it."
    )


def about_events(sources: Iterable[str], notice: str) -> str:
    """Prefix a notice with the sources of its events, since nobody in the chat asked for them."""
    return (
        f"An event from {escape_markdown(', '.join(dict.fromkeys(sources)))} "
        f"got no answer. {notice}"
    )


def about_jobs(inputs: Iterable[Inbound], notice: str) -> str:
    """Prefix a notice with the text of any jobs, so that a reminder arrives without the model."""
    lines = (f"Job {job.job} got no answer: {excerpt(job.text, 500)}" for job in inputs if job.job)
    return "\n\n".join([*lines, notice])


def job_held(job: Inbound) -> str:
    return (
        f"Job {job.job} is due: {excerpt(job.text, 500)}\n\n"
        "The agent is waiting for an answer to its request, and will take the job up after that."
    )


def messages_dropped(waiting: int) -> str:
    which = "1 message" if waiting == 1 else f"{waiting} messages"
    return f"I also dropped {which} that had not been started. Send again what you still need."


def jobs_rate_limited(per_hour: int) -> str:
    return (
        f"One person's repeating jobs have reached their hourly limit of turns ({per_hour}), "
        "so some will run late or less often. /jobs lists those of this chat."
    )


def events_rate_limited(source: str, per_hour: int) -> str:
    return (
        f"Events from {escape_markdown(source)} have reached their hourly limit "
        f"of turns ({per_hour}). "
        "I am keeping the rest, and will hand them over together when there is room."
    )


def needs_role(what: str, role: Role) -> str:
    who = "an owner" if role is Role.OWNER else "a member or an owner"
    return f"Only {who} can use {escape_markdown(what)} here."


def who(person: str, name: str | None) -> str:
    """Format a person as their name and their id. The id matters, as anyone can take any name."""
    return (
        f"{escape_markdown(' '.join(name.split()))} ({escape_markdown(person)})"
        if name
        else escape_markdown(person)
    )


def over_limit(name: str, limit: int, resets: str, *, under_way: bool) -> str:
    used = f"{'twice ' * under_way}the {limit:,} tokens that each person has for a day"
    if under_way:
        what = "I ended this turn. Part of the work may be done"
    else:
        what = "I did not start this"
    return f"{name} has used {used}, so {what}. The count resets on {resets}."


def no_guests(agent: str) -> str:
    return f"{agent} cannot be held to a guest's rights, so I did nothing. Ask an owner."


def guest_asks(name: str, *, private: bool) -> str:
    where = " in their private chat." if private else ". A member or an owner decides."
    return f"The guest {name} needs an approval{where}"


def owner_was_asked(owner: str) -> str:
    return f"This needs an approval. I have asked {owner}."


def no_worker(project: str) -> str:
    return (
        f"No worker for {escape_markdown(project)} is on. This waits until one "
        "comes, or until /stop."
    )


def worker_off(worker: str) -> str:
    return (
        f"The worker {escape_markdown(worker)}, which has this branch's folder, is off. "
        "This waits until it is back, or until /stop."
    )


def moved_to_worker(previous: str, worker: str) -> str:
    return (
        f"This conversation has moved from the worker {escape_markdown(previous)} "
        f"to {escape_markdown(worker)}. "
        f"Work that was not committed and pushed stayed on {escape_markdown(previous)}."
    )


def on_worker(text: str, worker: str) -> str:
    """Reword a notice that points to the bot's machine, for something that happened on a worker."""
    return text.replace("the bot's machine", f"the worker {worker}")
