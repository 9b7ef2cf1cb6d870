"""Lists the kinds of event in a turn's timeline, each with the keys of its `data`."""

from enum import StrEnum


class TurnEventKind(StrEnum):
    INPUT = "turn.input"
    """The turn got input: `inbox_id`, `how` (`start`, `steer` or `answer`)."""
    RUN = "agent.run"
    """The agent began a run: `reason` (`start`, `reminder` or `recovery`)."""
    QUEUED = "worker.awaited"
    """No worker could take the run, and the chat was told: `notice`."""
    PLACED = "worker.placed"
    """A worker took the run: `worker`, `moved_from` (the conversation's previous worker, or
    null)."""
    DIED = "agent.died"
    """The agent's process exited, or its worker went away."""
    STALLED = "agent.stalled"
    """The agent showed no activity for `agent.stall_timeout_s`."""
    REQUEST = "model.request"
    """A request was sent to the model."""
    RESPONSE = "model.response"
    """The model's response was complete, though its calls may still run. Only Codex reports it."""
    USAGE = "model.usage"
    """A response and its calls ended: `input_tokens`, `cached_input_tokens`, `output_tokens`."""
    PROSE = "model.prose"
    """The model wrote plain text: `text`, `closing` (false for commentary)."""
    ERROR = "model.error"
    """The provider failed: `trouble`, `detail`, `will_retry`."""
    CALL = "tool.call"
    """The model called a tool that Lastword offers: `call`, `namespace`, `name`, `arguments`."""
    RESULT = "tool.result"
    """A tool answered: `call`, `ok`, `invalid` (its arguments were refused), `text`."""
    STEP_STARTED = "step.started"
    """The agent began a step: `id`, `kind` (`command`, `file_change`, `tool`, `search`, `agent` or
    `compaction`), `text`."""
    STEP_FINISHED = "step.finished"
    """A step ended: the keys of `step.started`, and `ok`, `exit_code` and `output` (the last part
    of the output)."""
    ASKED = "ask.opened"
    """A person was asked: `id`, `kind` (`approval` or `question`), `text`, `options`."""
    ANSWERED = "ask.closed"
    """The approval or question was closed: `id`, `answer` (the option or typed text; null if it
    expired or was withdrawn), the `verdict` that the chat showed, and who gave it: `by` (their
    name) and `person`."""
    ATTEMPT = "send.attempt"
    """One call to the channel ended: `delivery_id`, `part` (from 0), its `digest`, `repeat`,
    `took_s`, `result` (`confirmed`, `never_left`, `flood_wait`, `refused`, `unreachable`, `lost`,
    `server_error`, `crash`), and `message_id`, `reason` or `wait_s` where they apply. `same_key`
    means that all attempts at the part share a key, so the channel shows the part only once."""
    RESTARTED = "turn.restarted"
    """Lastword started and found the turn open."""
    RELEASE = "turn.dynamic_tool_terminal_release"
    """A confirmed final from the `message` tool released the turn: `released_by`."""
    ENDED = "turn.ended"
    """The turn ended: `outcome`, `released_by`, `error`."""
