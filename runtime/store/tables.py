"""Defines the database's tables. Their descriptions are published in docs/reference/tables.md.

Times are UTC text, `YYYY-MM-DD HH:MM:SS.SSS`, and enumerations are lower-case text.
"""

from typing import Any

from sqlalchemy import JSON, Index, Integer, String, column, table
from sqlalchemy.orm import registry
from sqlmodel import Field, SQLModel

PRUNED = "pruned"  # the kind of an input that was pruned down to its key
# The values that leave nothing of an input but its key, its conversation and its times.
EMPTIED_INPUT: dict[str, Any] = {"kind": PRUNED, "text": "", "details": {}} | dict.fromkeys(
    ("sender", "person", "workspace", "dropped", "turn_id", "reply_id", "job")
)
ABSENT = "absent:"  # the memo prefix for a conversation whose sends wait until someone connects
FLOODED = "flood:"  # the memo prefix for the time at which a flood wait ends
# The key prefixes of the input that a job or a background command causes.
JOB_KEY, BACKGROUND_KEY = "job:", "background:"
RETRY_RULE = "retry"  # the rule of a job that gives a failed turn's input to the model again
# Ids are never reused, so that pruning cannot make an old id mean something new.
_AUTOINCREMENT = {"sqlite_autoincrement": True}


class Base(SQLModel, registry=registry()):
    """Keeps these tables apart from those of an application that uses SQLModel too."""

    model_config = {"defer_build": True}  # Rows are not validated, so no validator is built.


def _column(description: str, **options: Any) -> Any:
    return Field(description=description, **options)


def _optional(description: str, **options: Any) -> Any:
    return _column(description, default=None, **options)


def _server_default(value: str) -> dict[str, Any]:
    """Have SQLite fill in a default, because a prepared write bypasses SQLAlchemy's defaults."""
    return {"server_default": value, "default": None}


def _count(description: str) -> Any:
    return _column(description, default=0, sa_column_kwargs=_server_default("0"))


def _flag(description: str) -> Any:
    return _column(description, default=False, sa_column_kwargs=_server_default("0"))


def _list(description: str) -> Any:
    return _column(
        description, default_factory=list, sa_type=JSON, sa_column_kwargs=_server_default("[]")
    )


def _origin() -> Any:
    return _optional("Internal. The project, folder and conversation of the work", sa_type=JSON)


def _unfinished_index(name: str, closed_at: str) -> Index:
    """Index the unfinished rows, so that a restart finds them quickly in a long history."""
    return Index(f"ix_{name}_open", "id", sqlite_where=column(closed_at).is_(None))


class ConversationRow(Base, table=True):
    """A chat, or one topic of a chat."""

    __tablename__ = "conversations"

    id: str = _column(
        "The conversation's address: `CHANNEL:CHAT` or `CHANNEL:CHAT/TOPIC`", primary_key=True
    )
    input_tokens: int = _count(
        "All input tokens of the conversation, including those used outside its turns"
    )
    output_tokens: int = _count(
        "All output tokens of the conversation, including those used outside its turns"
    )
    thread: str | None = _optional("Internal. The id of the agent's current thread")
    fingerprint: str | None = _optional(
        "Internal. A hash of that thread's prompt, tools and workspace"
    )
    first_turn: int = _count(
        "Internal. The id of the first turn since /new, which identifies the thread"
    )
    project: str | None = _optional("The project chosen with /project")
    model: str | None = _optional("The model chosen with /model")
    effort: str | None = _optional("The reasoning effort chosen with /model")
    note: str | None = _optional("Internal. A note that the model gets at the next turn")
    grants: list[dict[str, Any]] = _list(
        "Internal. The grants that were given for this conversation"
    )
    switches: list[Any] = _list(
        "Internal. Each /new, /project or /resume that waits for earlier input to be answered"
    )
    agent: str | None = _optional("Internal. The agent that holds the thread")
    chosen_agent: str | None = _optional("The agent chosen with /agent")
    moves: list[Any] = _list(
        "Internal. The worktrees chosen with /branch, and the input from which each one applies"
    )
    default_model: str | None = _optional(
        "Internal. The model of the last turn, if no model was chosen"
    )
    context: dict[str, Any] | None = _optional(
        "Internal. How full the model's context was after the last request", sa_type=JSON
    )
    plan: dict[str, Any] | None = _optional(
        "Internal. The plan that waits for Go ahead or Drop", sa_type=JSON
    )


class ArchivedThreadRow(Base, table=True):
    """Internal. A thread that its chat has left, and that /resume can continue."""

    __tablename__ = "earlier_conversations"

    conversation: str = _column("The address of the chat", primary_key=True)
    first_turn: int = _column("The `first_turn` of the thread's turns", primary_key=True)
    project: str | None = _optional("The project chosen with /project")
    agent: str | None = _optional("The agent that holds the thread")
    thread: str | None = _optional("The id of the agent's thread")
    fingerprint: str | None = _optional("A hash of that thread's prompt, tools and workspace")
    note: str | None = _optional("A note that the model gets at the thread's next turn")


class TurnRow(Base, table=True):
    """A turn: the work from accepted input to its last word."""

    __tablename__ = "turns"
    __table_args__ = (
        _unfinished_index("turns", "ended_at"),
        Index("ix_turns_conversation_outcome", "conversation", "outcome"),
        Index("ix_turns_first_turn", "first_turn", "conversation"),
        _AUTOINCREMENT,
    )

    id: int = _column("The turn's id. Later turns have higher ids", primary_key=True)
    conversation: str = _column("The conversation that the input came from", index=True)
    delivery: str = _column("The delivery mode: `message_tool_only` or `automatic`")
    started_at: str = _column("When the turn got its first input", index=True)
    ended_at: str | None = _optional("When the turn ended. Null while it is open")
    outcome: str | None = _optional(
        "`answered`, `silent`, `stopped` or `failed`. Null while the turn is open", index=True
    )
    released_by: str | None = _optional(
        "How the answer was sent: `explicit_final`, `omitted_final`, `automatic` or `fallback`. "
        "Null if there was no answer"
    )
    model: str | None = _optional("The model that ran the turn")
    model_requests: int = _count(
        "The number of the turn's own model requests, including failed requests"
    )
    input_tokens: int = _count("The input tokens of those requests")
    cached_input_tokens: int = _count("The part of the input tokens read from the cache")
    output_tokens: int = _count("The output tokens of those requests")
    error: str | None = _optional("Why the turn failed")
    first_word_at: str | None = _optional("When the chat first showed progress or an answer")
    final_at: str | None = _optional("When the final was confirmed")
    omitted_finals: int = _count("The number of sends in which the model left out `final`")
    reminders: int = _count("How often the model was reminded to answer")
    recoveries: int = _count("How often the turn was resumed after a crash")
    agent: str | None = _optional("The agent that ran the turn")
    workspace: str | None = _optional("The folder that the turn worked in")
    worker: str | None = _optional(
        "The last worker that ran the turn. Null if it ran on the bot's own machine"
    )
    first_turn: int | None = _optional(
        "Internal. The id of the first turn since /new. All turns of a thread share it"
    )
    tries: int = _count(
        "Internal. The number of runs that the agent began since the turn last made progress"
    )
    restarts: int = _count(
        "Internal. The number of orderly restarts while the agent was working on the turn"
    )
    origin: dict[str, Any] | None = _origin()
    resets_at: str | None = _optional(
        "If the turn hit a usage limit, when that limit resets. Null if that is not known"
    )


class InboxRow(Base, table=True):
    """Accepted input. A row is committed before its sender is told that the input arrived."""

    __tablename__ = "inbox"
    __table_args__ = (_unfinished_index("inbox", "settled_at"), _AUTOINCREMENT)

    id: int = _column("The input's id, in order of arrival", primary_key=True)
    key: str = _column("Internal. A second input with the same key is dropped", unique=True)
    conversation: str = _column("The conversation in which the input is answered")
    source: str = _column("The name of the channel, or of the event's source")
    kind: str = _column(
        "`message`, `event`, `job`, `command` or `press`. It is `pruned` if the content has been "
        "deleted and only the key is left"
    )
    sender: str | None = _optional("The name of the person who sent the input")
    text: str = _column("The text of the input")
    addressed: bool = _column(
        "1 if a person expects an answer, so that the model may not skip the input"
    )
    details: dict[str, Any] = _column(
        "Internal. The attachments, the quote and the fields of the envelope", sa_type=JSON
    )
    received_at: str = _column("When the input was committed")
    handed_at: str | None = _optional("When the input was given to a turn", index=True)
    settled_at: str | None = _optional(
        "When the input was settled. Null while it still needs a last word"
    )
    turn_id: int | None = _optional(
        "The turn that answered the input, or is working on it", index=True
    )
    reply_id: int | None = _optional("The delivery that answered the input, if no turn did")
    person: str | None = _optional("The sender, as `CHANNEL:ID`. Null for an outside event")
    workspace: str | None = _optional("Internal. The folder that the input was meant for")
    dropped: str | None = _optional(
        "Why the input gets no last word, for example because its sender was removed"
    )
    restored: bool = _flag(
        "Internal. 1 if the input was unanswered in a restored backup. It may have been answered "
        "after the backup was made"
    )
    job: int | None = _optional("The id of the job that caused the input")


class DeliveryRow(Base, table=True):
    """The outbox, with one row for each outgoing message. A row is committed before it is sent."""

    __tablename__ = "deliveries"
    __table_args__ = (_unfinished_index("deliveries", "settled_at"), _AUTOINCREMENT)

    id: int = _column("The delivery's id, in order of sending", primary_key=True)
    turn_id: int | None = _optional(
        "The turn that sent the message. Null for a reply to a command", index=True
    )
    target: str = _column("The conversation that the message goes to")
    intent: str = _column("`progress`, `final`, `notice` or `cross_chat`")
    action: str = _column("`send`, `edit` or `react`")
    text: str = _column("The message in Markdown, or the emoji of a reaction")
    details: dict[str, Any] = _column(
        "Internal. The files, the buttons, and the message that this one refers to", sa_type=JSON
    )
    parts: list[dict[str, Any]] = _column(
        "Internal. The calls to the channel: pieces of text, and files", sa_type=JSON
    )
    message_ids: list[str | None] = _column(
        "The channel's message id for each finished part, or null for a part that was left in "
        "doubt",
        sa_type=JSON,
    )
    state: str = _column("`pending`, `sending`, `confirmed`, `failed` or `unknown`")
    attempts: int = _count("The number of calls to the channel, for all parts together")
    lost: int = _count("Internal. The number of copies of the current part whose response was lost")
    doubt_since: str | None = _optional("Internal. When the current part was first left in doubt")
    answers: list[int] = _column("Internal. The inbox rows that a final answers", sa_type=JSON)
    releases: str | None = _optional(
        "Internal. For a final: the value that the turn's `released_by` gets once the final is "
        "confirmed"
    )
    created_at: str = _column("When the message was queued")
    confirmed_at: str | None = _optional("When the last part was confirmed")
    settled_at: str | None = _optional(
        "When the outbox finished with the message. Null while it is still trying"
    )
    error: str | None = _optional("Why the last attempt failed")
    restored: bool = _flag(
        "Internal. 1 if the row is from a restored backup. The message may have been sent "
        "already, so every part gets the repeat mark"
    )
    about: str | None = _optional(
        "Internal. For a report to an owner: the visitor's chat that the report is about"
    )


class TurnEventRow(Base, table=True):
    """One event in a turn's timeline."""

    __tablename__ = "turn_events"

    id: int = _column("The event's id, in order of occurrence", primary_key=True)
    turn_id: int = _column("The turn that the event belongs to", index=True)
    at: str = _column("When the event happened")
    kind: str = _column("One of the kinds below")
    data: dict[str, Any] = _column("The event's details. The keys depend on the kind", sa_type=JSON)


class JobRow(Base, table=True):
    """A prompt that the model has scheduled, or a retry. It is committed before anyone is told."""

    __tablename__ = "jobs"
    __table_args__ = (_unfinished_index("jobs", "ended_at"), _AUTOINCREMENT)

    id: int = _column("The job's id, as /jobs shows it", primary_key=True)
    conversation: str = _column("The conversation in which the job fires")
    turn_id: int = _column(
        "The turn that added the job. That turn may have been pruned", index=True
    )
    person: str | None = _optional(
        "The person who asked for the job or approved it, as `CHANNEL:ID`"
    )
    sender: str | None = _optional("That person's name")
    workspace: str = _column("The folder that the turn worked in")
    prompt: str = _column("The text that the model gets when the job fires")
    rule: str = _column(
        "The timing as the model gave it: `in_s`, `at` or `cron`, a space, and the value. It is "
        "`retry` for a job that waits for the end of a usage limit or an outage"
    )
    cron: str | None = _optional(
        "The cron expression of a repeating job. Null if the job fires only once"
    )
    chain: int = _column("How many jobs in a row led to this job since a person last wrote")
    created_at: str = _column("When the job was requested")
    due_at: str = _column("When the job fires next, or when it was last due")
    counted_at: str = _column("Internal. The time from which `due_at` was calculated")
    fired: int = _count("How often the job has fired")
    ended_at: str | None = _optional("When the job ended. Null while it is pending")
    outcome: str | None = _optional(
        "`fired`, `cancelled`, `dropped` (its person or chat was removed) or `unreadable`"
    )
    restored: bool = _flag(
        "Internal. 1 if the job is from a restored backup. It may have fired since the backup"
    )
    origin: dict[str, Any] | None = _origin()
    plain: bool = _flag(
        "1 for a plain reminder, whose `prompt` goes to the chat instead of the model"
    )
    retries: list[Any] = _list(
        "Internal. For a retry: the failed turn's input, which the model gets again"
    )


class BackgroundRow(Base, table=True):
    """A command that the model left running in the background."""

    __tablename__ = "background_commands"
    __table_args__ = (_unfinished_index("background_commands", "ended_at"), _AUTOINCREMENT)

    id: int = _column("The command's id, as /jobs shows it", primary_key=True)
    conversation: str = _column("The conversation in which the command's end is reported")
    turn_id: int | None = _optional(
        "The turn that started the command. That turn may have been pruned"
    )
    person: str | None = _optional(
        "The person whose turn started the command, if the turn had only one person"
    )
    sender: str | None = _optional("That person's name")
    agent: str = _column("The agent that runs the command")
    step: str = _column("Internal. The agent's own id for the command")
    command: str = _column("The command line")
    created_at: str = _column("When the command was left running")
    ended_at: str | None = _optional("When the command ended. Null while it runs")
    outcome: str | None = _optional(
        "`finished`, `lost` (in a restart), `closed` (it was stopped, or the model read its "
        "result) or `unreadable`. The first two are reported in the conversation"
    )
    restored: bool = _flag(
        "Internal. 1 if the row is from a restored backup. The command's end may have been "
        "reported after the backup was made"
    )
    origin: dict[str, Any] | None = _origin()


class ToolCallRow(Base, table=True):
    """A call of a bot's own tool or of a source's tool. A row is committed before the call."""

    __tablename__ = "tool_calls"
    __table_args__ = (_unfinished_index("tool_calls", "ended_at"), _AUTOINCREMENT)

    id: int = _column("The call's id, in order of calling", primary_key=True)
    key: str = _column(
        "The value of `Context.idempotency_key`. A repeated call has the same key", index=True
    )
    turn_id: int = _column("The turn that made the call", index=True)
    conversation: str = _column("That turn's conversation")
    name: str = _column("The tool's name")
    arguments: str = _column("The arguments as the model gave them, in JSON")
    repeatable: bool = _column("1 if the tool declares that a call is safe to repeat")
    started_at: str = _column("When the call began")
    ended_at: str | None = _optional(
        "When the call ended. Null while it runs. After a kill, it stays null until the next start"
    )
    outcome: str | None = _optional(
        "`returned`, `failed`, or `in_doubt` if the call was interrupted and may have taken effect"
    )
    result: str | None = _optional("The text for the model, if the call returned or failed")


class ApprovalRow(Base, table=True):
    """A request for a person's approval. A request that a grant covers has no row."""

    __tablename__ = "approvals"

    id: int = _column("The request's id, in order of asking", primary_key=True)
    token: str = _column("The `id` in the request's `ask.opened` event", unique=True)
    turn_id: int = _column("The turn that needed the approval", index=True)
    conversation: str = _column(
        "That turn's conversation. A guest's request may be decided in another conversation"
    )
    what: str = _column("The request, as plain text")
    asked_at: str = _column("When the request was queued")
    asked_by: str | None = _optional("The sender of the turn's last input, as `CHANNEL:ID`, if any")
    asker: str | None = _optional("The name of the person in `asked_by`")
    verdict: str | None = _optional(
        "`once`, `granted` (for the conversation), `granted_for_project`, `denied`, `expired`, "
        "`withdrawn` or `undelivered`. Null while the request waits, and if a crash interrupted "
        "it"
    )
    decided_at: str | None = _optional("When the request got its verdict")
    decided_by: str | None = _optional("The person who gave the verdict, as `CHANNEL:ID`")
    decider: str | None = _optional("The name of the person in `decided_by`")


class ProjectGrantRow(Base, table=True):
    """A grant from "Allow for this project". It lasts until someone revokes it."""

    __tablename__ = "project_grants"

    project_folder: str = _column(
        "The project's folder. The grant also covers the project's worktrees", primary_key=True
    )
    key: str = _column(
        "Internal. A request with this key needs no further approval", primary_key=True
    )
    label: str = _column("A description of what the grant allows")
    granted_at: str = _column("When the grant was given")
    granted_by: str | None = _optional("The person who gave the grant, as `CHANNEL:ID`")


class RoleDecisionRow(Base, table=True):
    """Internal. An owner's decision to admit or remove a person, or to change their role."""

    __tablename__ = "role_decisions"

    person: str = _column("The person, as `CHANNEL:ID`", primary_key=True)
    role: str | None = _optional("`owner`, `member` or `guest`. Null if the person was removed")
    decided_at: str = _column("When the owner decided")
    chat: str | None = _optional(
        "The person's private chat, which is allowed as long as the person is allowed"
    )
    listed: bool = _column("Whether the channel's settings allowed the person at that time")
    configured_role: str | None = _optional("The role that `[access]` gave the person at that time")


class GroupDecisionRow(Base, table=True):
    """Internal. An owner's decision to allow or remove a group."""

    __tablename__ = "group_decisions"

    chat: str = _column("The group, as `CHANNEL:CHAT`", primary_key=True)
    allowed: bool = _column("Whether the bot answers in the group")
    listed: bool = _column("Whether the channel's settings allowed the group at that time")
    title: str | None = _optional("The group's title")


class ContactRow(Base, table=True):
    """Internal. The name of an allowed person, and the private chat in which to reach them."""

    __tablename__ = "contacts"

    person: str = _column("The person, as `CHANNEL:ID`", primary_key=True)
    name: str = _column("The name under which the person last wrote")
    chat: str | None = _optional("The private chat in which the person last wrote")


class PrivateChatRow(Base, table=True):
    """Internal. The person of a private chat in an open bot, if the channel cannot tell."""

    __tablename__ = "private_chats"

    chat: str = _column("The private chat, as `CHANNEL:CHAT`", primary_key=True)
    person: str = _column(
        "The person who wrote in the chat first. No other visitor may write there"
    )


class VisitorRow(Base, table=True):
    """Internal. A visitor's use of their limits. The row is deleted once all of them have reset."""

    __tablename__ = "visitors"

    person: str = _column("The visitor, as `CHANNEL:ID`", primary_key=True)
    hour_began_at: str = _column("When the first input of the visitor's current hour arrived")
    inputs: int = _column("The number of messages, commands and button presses in that hour")
    last_input: int = _column("The id of the latest of those inputs")
    notices: dict[str, Any] = _column(
        "For each limit that the visitor has exceeded: the notice that was sent, and until when "
        "it applies",
        sa_type=JSON,
    )


class MemoryRow(Base, table=True):
    """Internal. What the bot remembers about a person. Only an erasure deletes the row."""

    __tablename__ = "memories"

    person: str = _column("The person, as `CHANNEL:ID`", primary_key=True)
    entries: list[str] = _list("The text of each entry, oldest first")


class InvitationRow(Base, table=True):
    """Internal. An invitation that nobody has redeemed yet. Backups leave these rows out."""

    __tablename__ = "invitations"

    code_hash: str = _column(
        "The SHA-256 hash of the invitation's code. The code itself is not stored", primary_key=True
    )
    role: str = _column("The role that the invitation gives")
    invited_by: str = _column("The owner who made the invitation, as `CHANNEL:ID`")
    chat: str = _column("The conversation in which the invitation was made")
    created_at: str = _column("When the invitation was made")


class SpendingRow(Base, table=True):
    """One person's tokens on one day, including their jobs, sub-agents and compactions."""

    __tablename__ = "spending"

    day: str = _column("The day in UTC, as `YYYY-MM-DD`", primary_key=True)
    person: str = _column("The person, as `CHANNEL:ID`", primary_key=True)
    name: str | None = _optional("The person's name")
    input_tokens: int = _count("The input tokens of all requests")
    cached_input_tokens: int = _count("The part of the input tokens read from the cache")
    output_tokens: int = _count("The output tokens of all requests")


class ModelSpendingRow(Base, table=True):
    """The part of a `spending` row that one model used. Reports estimate costs from these rows."""

    __tablename__ = "spending_by_model"

    day: str = _column("The day in UTC, as `YYYY-MM-DD`", primary_key=True)
    person: str = _column("The person, as `CHANNEL:ID`", primary_key=True)
    model: str = _column("The model of the turn in which the tokens were used", primary_key=True)
    requests: int = _count("The number of requests that reported their tokens")
    input_tokens: int = _count("The input tokens of those requests")
    cached_input_tokens: int = _count("The part of the input tokens read from the cache")
    output_tokens: int = _count("The output tokens of those requests")


class ErasureRow(Base, table=True):
    """A request to forget a person. It is committed first, and kept so that a restore obeys it."""

    __tablename__ = "erasures"
    __table_args__ = (_unfinished_index("erasures", "finished_at"),)

    id: str = _column("A random id", primary_key=True)
    person: str = _column("The person to forget, as `CHANNEL:ID`")
    requested_at: str = _column("When the erasure was requested")
    finished_at: str | None = _optional(
        "When the erasure was finished. Null while anything remains to be done"
    )
    problem: str | None = _optional("Why the last attempt could not delete everything")
    chats: list[str] = _list("Internal. The person's private chats, once they have been found")
    last_input: int | None = _optional(
        "Internal. The id of the last input to delete. Later input that still waits is kept"
    )
    remaining: list[str] = _list("Internal. The places that still hold some of the person's data")
    threads: dict[str, list[str]] = _column(
        "Internal. The known threads of each deleted conversation", sa_type=JSON
    )
    files: list[str] = _list("Internal. The files and folders that are yet to be deleted")
    notify: list[str] = _list("Internal. The conversations that must still get a notice")


class MemoRow(Base, table=True):
    """Internal. Small values that are kept across restarts, such as flood waits."""

    __tablename__ = "memos"

    key: str = _column(
        "The key, which starts with the name of the component that owns it", primary_key=True
    )
    value: str = _column("The value, as JSON")


class SearchQueueRow(Base, table=True):
    """Internal. Entries that are not yet in the FTS5 table `search_index`. Triggers add them."""

    __tablename__ = "search_queue"

    entry: int = _column(
        "A turn's id. For an input that has no turn, it is the input's id with a minus sign",
        primary_key=True,
    )


# SQLite's own record of the highest id that each table has ever used.
LAST_IDS = table("sqlite_sequence", column("name", String), column("seq", Integer))
