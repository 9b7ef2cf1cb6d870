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

    id: str = _column("`CHANNEL:CHAT` or `CHANNEL:CHAT/TOPIC`", primary_key=True)
    input_tokens: int = _count("All input tokens, including those used outside its turns")
    output_tokens: int = _count("All output tokens, counted the same way")
    thread: str | None = _optional("Internal. The agent's thread")
    fingerprint: str | None = _optional(
        "Internal. A hash of that thread's prompt, tools and workspace"
    )
    first_turn: int = _count(
        "Internal. The id of the first turn since /new, which identifies the thread"
    )
    project: str | None = _optional("The project chosen with /project")
    model: str | None = _optional("The model chosen with /model")
    effort: str | None = _optional("The reasoning effort chosen with /model")
    note: str | None = _optional("Internal. What the model is to be told at its next turn")
    grants: list[dict[str, Any]] = _list("Internal. What was allowed for this conversation")
    switches: list[Any] = _list(
        "Internal. Each /new, /project or /resume that waits for earlier input to be answered"
    )
    agent: str | None = _optional("Internal. The agent that holds the thread")
    chosen_agent: str | None = _optional("The agent chosen with /agent")
    moves: list[Any] = _list("Internal. The worktree chosen with /branch, and from which input on")
    default_model: str | None = _optional("Internal. The last turn's model, if none was chosen")
    context: dict[str, Any] | None = _optional(
        "Internal. How full the model's context was after the last request", sa_type=JSON
    )
    plan: dict[str, Any] | None = _optional(
        "Internal. The /plan that waits for Go ahead or Drop", sa_type=JSON
    )


class ArchivedThreadRow(Base, table=True):
    """Internal. A thread that its chat has left, and that /resume can continue."""

    __tablename__ = "earlier_conversations"

    conversation: str = _column("The chat", primary_key=True)
    first_turn: int = _column("The `first_turn` of the thread's turns", primary_key=True)
    project: str | None = _optional("The project chosen with /project")
    agent: str | None = _optional("The agent that holds the thread")
    thread: str | None = _optional("The agent's thread")
    fingerprint: str | None = _optional("A hash of that thread's prompt, tools and workspace")
    note: str | None = _optional("What the model is to be told at its next turn")


class TurnRow(Base, table=True):
    """A turn: the work from accepted input to its last word."""

    __tablename__ = "turns"
    __table_args__ = (
        _unfinished_index("turns", "ended_at"),
        Index("ix_turns_conversation_outcome", "conversation", "outcome"),
        Index("ix_turns_first_turn", "first_turn", "conversation"),
        _AUTOINCREMENT,
    )

    id: int = _column("Rises with time", primary_key=True)
    conversation: str = _column("Where the input came from", index=True)
    delivery: str = _column("`message_tool_only` or `automatic`")
    started_at: str = _column("When the input was handed over", index=True)
    ended_at: str | None = _optional("Null while open")
    outcome: str | None = _optional(
        "`answered`, `silent`, `stopped` or `failed`; null while open", index=True
    )
    released_by: str | None = _optional(
        "`explicit_final`, `omitted_final`, `automatic`, `fallback` or null"
    )
    model: str | None = _optional("The model that ran")
    model_requests: int = _count("The turn's own requests, failed ones included")
    input_tokens: int = _count("The input tokens of those requests")
    cached_input_tokens: int = _count("The part of the input tokens read from the cache")
    output_tokens: int = _count("The output tokens of those requests")
    error: str | None = _optional("Why it failed")
    first_word_at: str | None = _optional("When the chat first showed progress or an answer")
    final_at: str | None = _optional("When the final was confirmed")
    omitted_finals: int = _count("Sends in which the model left `final` out")
    reminders: int = _count("Times that the model was reminded to answer")
    recoveries: int = _count("Times that the turn was resumed after a crash")
    agent: str | None = _optional("The agent that ran it")
    workspace: str | None = _optional("The folder that it worked in")
    worker: str | None = _optional("The worker that ran it last. Null on the bot's own machine")
    first_turn: int | None = _optional("Internal. The same for all turns from one /new on")
    tries: int = _count("Internal. Runs that the agent began since the turn last made progress")
    restarts: int = _count("Internal. Orderly restarts that came while the agent was at work on it")
    origin: dict[str, Any] | None = _origin()
    resets_at: str | None = _optional("When the usage limit that it met resets, if that is known")


class InboxRow(Base, table=True):
    """Accepted input. It is committed before its sender is told that it arrived."""

    __tablename__ = "inbox"
    __table_args__ = (_unfinished_index("inbox", "settled_at"), _AUTOINCREMENT)

    id: int = _column("In order of arrival", primary_key=True)
    key: str = _column("Internal. A second input with the same key is dropped", unique=True)
    conversation: str = _column("Where it is answered")
    source: str = _column("The channel's name, or that of an event's origin")
    kind: str = _column(
        "`message`, `event`, `job`, `command` or `press`; `pruned` if only the key is left"
    )
    sender: str | None = _optional("The person's name")
    text: str = _column("What was said")
    addressed: bool = _column("A person expects an answer, so the model may not skip it")
    details: dict[str, Any] = _column(
        "Internal. Attachments, quote and envelope fields", sa_type=JSON
    )
    received_at: str = _column("When it was committed")
    handed_at: str | None = _optional("When it was given to a turn", index=True)
    settled_at: str | None = _optional("Null while it is still owed a last word")
    turn_id: int | None = _optional("The turn that answered it, or is at work on it", index=True)
    reply_id: int | None = _optional("The delivery that answered it, if no turn did")
    person: str | None = _optional("Who it came from, as `CHANNEL:ID`. Null for an outside event")
    workspace: str | None = _optional("Internal. The folder that it was meant for")
    dropped: str | None = _optional("Why it gets no last word, such as its sender's removal")
    restored: bool = _flag(
        "Internal. It was unanswered in a backup, and may have been answered since"
    )
    job: int | None = _optional("The job that fired")


class DeliveryRow(Base, table=True):
    """The outbox. A row is committed before its first part is tried."""

    __tablename__ = "deliveries"
    __table_args__ = (_unfinished_index("deliveries", "settled_at"), _AUTOINCREMENT)

    id: int = _column("In order of sending", primary_key=True)
    turn_id: int | None = _optional("Null for a reply to a command", index=True)
    target: str = _column("The conversation that it goes to")
    intent: str = _column("`progress`, `final`, `notice` or `cross_chat`")
    action: str = _column("`send`, `edit` or `react`")
    text: str = _column("The Markdown, or the emoji")
    details: dict[str, Any] = _column(
        "Internal. Files, buttons and the message referred to", sa_type=JSON
    )
    parts: list[dict[str, Any]] = _column(
        "Internal. The channel's calls: chunks and files", sa_type=JSON
    )
    message_ids: list[str | None] = _column(
        "One for each part that is done; null for a part left in doubt", sa_type=JSON
    )
    state: str = _column("`pending`, `sending`, `confirmed`, `failed` or `unknown`")
    attempts: int = _count("Calls to the channel, over all parts")
    lost: int = _count("Internal. Copies of the current part whose response was lost")
    doubt_since: str | None = _optional("Internal. When the current part was first left in doubt")
    answers: list[int] = _column("Internal. The inbox rows that a final answers", sa_type=JSON)
    releases: str | None = _optional(
        "Internal. For a final: the turn's `released_by` once confirmed"
    )
    created_at: str = _column("When it was queued")
    confirmed_at: str | None = _optional("When its last part was confirmed")
    settled_at: str | None = _optional("Null while the outbox is still trying")
    error: str | None = _optional("Why the last attempt failed")
    restored: bool = _flag(
        "Internal. It may have been sent after a backup, so every part is marked"
    )
    about: str | None = _optional("Internal. The visitor's chat that this reports to an owner")


class TurnEventRow(Base, table=True):
    """One event in a turn's timeline."""

    __tablename__ = "turn_events"

    id: int = _column("In order of occurrence", primary_key=True)
    turn_id: int = _column("The turn", index=True)
    at: str = _column("When it happened")
    kind: str = _column("One of the kinds below")
    data: dict[str, Any] = _column("JSON", sa_type=JSON)


class JobRow(Base, table=True):
    """A prompt that the model has scheduled, or a retry. It is committed before anyone is told."""

    __tablename__ = "jobs"
    __table_args__ = (_unfinished_index("jobs", "ended_at"), _AUTOINCREMENT)

    id: int = _column("As /jobs shows it", primary_key=True)
    conversation: str = _column("Where it fires")
    turn_id: int = _column("The turn that added it, which may have been pruned", index=True)
    person: str | None = _optional("Who asked for it or approved it, as `CHANNEL:ID`")
    sender: str | None = _optional("That person's name")
    workspace: str = _column("The folder that the turn worked in")
    prompt: str = _column("What the model is given")
    rule: str = _column(
        "As the model gave it: `in_s`, `at` or `cron`, a space, and the value. "
        "`retry` if it waits out a limit or an outage"
    )
    cron: str | None = _optional("Null if it fires once")
    chain: int = _column("How many jobs in a row led to this one since a person last wrote")
    created_at: str = _column("When it was asked for")
    due_at: str = _column("When it fires next, or was last due")
    counted_at: str = _column("Internal. The time from which `due_at` was calculated")
    fired: int = _count("How often it has fired")
    ended_at: str | None = _optional("Null while it is pending")
    outcome: str | None = _optional(
        "`fired`, `cancelled`, `dropped` if its person or chat was removed, or `unreadable`"
    )
    restored: bool = _flag("Internal. It is from a backup, and may have fired since")
    origin: dict[str, Any] | None = _origin()
    plain: bool = _flag("It is a plain reminder, so `prompt` goes to the chat, not to the model")
    retries: list[Any] = _list("Internal. The input of a failed turn that it gives to the model")


class BackgroundRow(Base, table=True):
    """A command that the model left running in the background."""

    __tablename__ = "background_commands"
    __table_args__ = (_unfinished_index("background_commands", "ended_at"), _AUTOINCREMENT)

    id: int = _column("As /jobs shows it", primary_key=True)
    conversation: str = _column("Where its end is reported")
    turn_id: int | None = _optional("The turn that started it, which may have been pruned")
    person: str | None = _optional("The person whose turn started it, if there was just one")
    sender: str | None = _optional("That person's name")
    agent: str = _column("The agent that runs it")
    step: str = _column("Internal. The agent's id for it")
    command: str = _column("The command line")
    created_at: str = _column("When it was left running")
    ended_at: str | None = _optional("Null while it runs")
    outcome: str | None = _optional(
        "`finished`, or `lost` to a restart, which are both reported; "
        "`closed` if it was stopped or the model read its result; or `unreadable`"
    )
    restored: bool = _flag("Internal. It is from a backup, and may have been reported since")
    origin: dict[str, Any] | None = _origin()


class ToolCallRow(Base, table=True):
    """A call of a bot's own tool or of a source's. A row is committed before the call begins."""

    __tablename__ = "tool_calls"
    __table_args__ = (_unfinished_index("tool_calls", "ended_at"), _AUTOINCREMENT)

    id: int = _column("In order of calling", primary_key=True)
    key: str = _column("`Context.idempotency_key`. A repeat has the same key", index=True)
    turn_id: int = _column("The turn that made the call", index=True)
    conversation: str = _column("That turn's conversation")
    name: str = _column("The tool")
    arguments: str = _column("As the model gave them, in JSON")
    repeatable: bool = _column("The tool says that it is safe to repeat")
    started_at: str = _column("When it began")
    ended_at: str | None = _optional("Null while it runs, and until the next start after a kill")
    outcome: str | None = _optional(
        "`returned`, `failed`, or `in_doubt` if it was cut off and may have taken effect"
    )
    result: str | None = _optional("The text for the model, if it returned or failed")


class ApprovalRow(Base, table=True):
    """A request for a person's approval. A request that a grant covers has no row."""

    __tablename__ = "approvals"

    id: int = _column("In order of asking", primary_key=True)
    token: str = _column("The `id` of its `ask.opened` event", unique=True)
    turn_id: int = _column("The turn that needed it", index=True)
    conversation: str = _column(
        "That turn's conversation. A guest's request may be decided in another"
    )
    what: str = _column("The request, as plain text")
    asked_at: str = _column("When it was queued")
    asked_by: str | None = _optional("The sender of the turn's last input, as `CHANNEL:ID`, if any")
    asker: str | None = _optional("Their name")
    verdict: str | None = _optional(
        "`once`, `granted` (for the conversation), `granted_for_project`, `denied`, `expired`, "
        "`withdrawn` or `undelivered`. Null while it waits, and if a crash cut it off"
    )
    decided_at: str | None = _optional("When it got its verdict")
    decided_by: str | None = _optional("Who gave it, as `CHANNEL:ID`")
    decider: str | None = _optional("Their name")


class ProjectGrantRow(Base, table=True):
    """What "Allow for this project" remembers, until someone takes it back."""

    __tablename__ = "project_grants"

    project_folder: str = _column("The project, with all of its worktrees", primary_key=True)
    key: str = _column("Internal. A request with this key is not asked again", primary_key=True)
    label: str = _column("What is allowed, in words")
    granted_at: str = _column("When it was allowed")
    granted_by: str | None = _optional("Who allowed it, as `CHANNEL:ID`")


class RoleDecisionRow(Base, table=True):
    """Internal. An owner's decision to admit or remove a person, or to change their role."""

    __tablename__ = "role_decisions"

    person: str = _column("`CHANNEL:ID`", primary_key=True)
    role: str | None = _optional("`owner`, `member` or `guest`; null if the person was removed")
    decided_at: str = _column("When the owner decided")
    chat: str | None = _optional("The person's private chat, which is allowed while they are")
    listed: bool = _column("Whether the channel's settings allowed the person at that time")
    configured_role: str | None = _optional("The role that `[access]` gave them at that time")


class GroupDecisionRow(Base, table=True):
    """Internal. An owner's decision to allow or remove a group."""

    __tablename__ = "group_decisions"

    chat: str = _column("`CHANNEL:CHAT`", primary_key=True)
    allowed: bool = _column("Whether the bot answers in the group")
    listed: bool = _column("Whether the channel's settings allowed the group at that time")
    title: str | None = _optional("The group's title")


class ContactRow(Base, table=True):
    """Internal. How to name an allowed person, and where to reach them in private."""

    __tablename__ = "contacts"

    person: str = _column("`CHANNEL:ID`", primary_key=True)
    name: str = _column("The name under which they last wrote")
    chat: str | None = _optional("The private chat in which they last wrote")


class PrivateChatRow(Base, table=True):
    """Internal. Whose a private chat is, in an open bot, unless its channel can tell."""

    __tablename__ = "private_chats"

    chat: str = _column("`CHANNEL:CHAT`", primary_key=True)
    person: str = _column("Who wrote in it first. No other visitor may write there")


class VisitorRow(Base, table=True):
    """Internal. What a visitor has used of their limits. It is deleted once they have all reset."""

    __tablename__ = "visitors"

    person: str = _column("`CHANNEL:ID`", primary_key=True)
    hour_began_at: str = _column("When the first input of their current hour arrived")
    inputs: int = _column("How many messages, commands and presses that hour has had")
    last_input: int = _column("The id of the latest of them")
    notices: dict[str, Any] = _column(
        "For each limit that they are past, its notice and its end", sa_type=JSON
    )


class MemoryRow(Base, table=True):
    """Internal. What the bot remembers about a person. Only an erasure deletes the row."""

    __tablename__ = "memories"

    person: str = _column("`CHANNEL:ID`", primary_key=True)
    entries: list[str] = _list("The text of each entry, oldest first")


class InvitationRow(Base, table=True):
    """Internal. An invitation that nobody has redeemed yet. Backups leave these rows out."""

    __tablename__ = "invitations"

    code_hash: str = _column("The SHA-256 of its code, which is not stored", primary_key=True)
    role: str = _column("The role that it gives")
    invited_by: str = _column("The owner who made it, as `CHANNEL:ID`")
    chat: str = _column("The conversation in which it was made")
    created_at: str = _column("When it was made")


class SpendingRow(Base, table=True):
    """One person's tokens on one day, with those of their jobs, sub-agents and compactions."""

    __tablename__ = "spending"

    day: str = _column("`YYYY-MM-DD`, in UTC", primary_key=True)
    person: str = _column("`CHANNEL:ID`", primary_key=True)
    name: str | None = _optional("Their name")
    input_tokens: int = _count("The input tokens of all requests")
    cached_input_tokens: int = _count("The part of the input tokens read from the cache")
    output_tokens: int = _count("The output tokens of all requests")


class ModelSpendingRow(Base, table=True):
    """The part of a row of `spending` that one model used. The reports price these rows."""

    __tablename__ = "spending_by_model"

    day: str = _column("`YYYY-MM-DD`, in UTC", primary_key=True)
    person: str = _column("`CHANNEL:ID`", primary_key=True)
    model: str = _column("The model of the turn in which the tokens were used", primary_key=True)
    requests: int = _count("The requests that reported their tokens")
    input_tokens: int = _count("The input tokens of those requests")
    cached_input_tokens: int = _count("The part of the input tokens read from the cache")
    output_tokens: int = _count("The output tokens of those requests")


class ErasureRow(Base, table=True):
    """A request to forget a person. It is committed first, and kept for a later restore."""

    __tablename__ = "erasures"
    __table_args__ = (_unfinished_index("erasures", "finished_at"),)

    id: str = _column("Random", primary_key=True)
    person: str = _column("`CHANNEL:ID`")
    requested_at: str = _column("When it was asked for")
    finished_at: str | None = _optional("Null while anything remains to be done")
    problem: str | None = _optional("Why the last attempt left something")
    chats: list[str] = _list("Internal. The person's private chats, once they have been found")
    last_input: int | None = _optional("Internal. Later input that still waits is not deleted")
    remaining: list[str] = _list("Internal. The places that still hold something")
    threads: dict[str, list[str]] = _column(
        "Internal. The known threads of each deleted conversation", sa_type=JSON
    )
    files: list[str] = _list("Internal. The files and folders that are yet to be deleted")
    notify: list[str] = _list("Internal. The conversations that are owed a notice")


class MemoRow(Base, table=True):
    """Internal. Small values that are kept across restarts, such as flood waits."""

    __tablename__ = "memos"

    key: str = _column("Starts with the name of the component that owns it", primary_key=True)
    value: str = _column("JSON")


class SearchQueueRow(Base, table=True):
    """Internal. Entries that are not yet in the FTS5 table `search_index`. Triggers add them."""

    __tablename__ = "search_queue"

    entry: int = _column("A turn's id, or minus that of an input with no turn", primary_key=True)


# SQLite's own record of the highest id that each table has ever used.
LAST_IDS = table("sqlite_sequence", column("name", String), column("seq", Integer))
