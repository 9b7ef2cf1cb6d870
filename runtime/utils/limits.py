"""Defines the limits that docs/reference/limits.md documents. Normal use stays below them all."""

WAITING_MESSAGES = 100  # per conversation
WAITING_EVENTS = 1_000  # per conversation and source
EVENT_CHARS = 16_000  # the rest is cut, visibly
BODY_BYTES = 1024 * 1024  # one HTTP request
# The next three count everything that the model is given: the text, its quote and its envelope.
MESSAGE_CHARS = 400_000  # a longer message is refused
INPUT_BATCH_CHARS = 200_000  # given to the agent at once; the rest follows later
TURN_CHARS = 500_000  # in one turn, since a recovery gives it all again at once

SENDS_PER_TURN = 60  # a final may still follow
CALLS_PER_TURN = 120  # then the turn is ended
SEND_CHARS = 200_000
SEND_FILES = 10
TOOL_RESULT_CHARS = 100_000  # of the bot's own tools; the rest is cut, visibly
INSTRUCTIONS_CHARS = 16_000  # from one `@bot.instructions` function; more ends the turn
FILE_BYTES = 50_000_000
TEXT_FILE_BYTES = 20_000  # of an attachment whose text the assistant profile gives the model

# How many times a crashed turn is recovered. It gets more tries if other turns were running
# concurrently, because one of those may have been the cause.
RECOVERIES = 2  # in a row that reach the agent but make no progress
RECOVERIES_IF_CONCURRENT = 4
TOTAL_RECOVERIES = 8
TOTAL_RECOVERIES_IF_CONCURRENT = 20
RESTARTS = 4  # orderly restarts during one turn, whose own command may be causing them

JOBS = 20  # per conversation
JOB_CHARS = 4_000
JOB_YEARS = 5
JOB_CHAIN = 5  # jobs in a row that were each added by the turn of the one before
RETRIES = 5  # of a job or a continuation, after a limit or an outage
REPEATING_RETRIES = 26  # of a repeating job or a schedule, which covers an outage of a day

MEMORY_ENTRIES = 20  # per person, so that /memory has a button for each
MEMORY_CHARS = 300  # in one entry

# These are for visitors. Their other limits are settings, under `[access]`.
VISITOR_MESSAGE_CHARS = 20_000  # with its quote
VISITOR_RESERVE = 10  # uses of /stop, /forget and buttons, beyond the hourly limit
VISITOR_BACKLOG = 10_000  # waiting inputs and unsent messages, beyond which input is refused
VISITOR_FREE_BYTES = 1_000_000_000  # of the disk, below which visitors' files are refused
VISITOR_APPROVALS = 32  # turns that wait for a person, besides `access.visitor_turns`
VISITOR_DOWNLOADS = 4  # at once, with their transcriptions
VISITOR_SENDS = 8  # at once, on each channel

DIFF_FILES = 300  # the rest are only counted
DIFF_FILE_BYTES = 1_000_000  # a larger file is only named
DIFF_BYTES = 4_000_000  # of all the files that are compared

CHECKPOINT_FILE_BYTES = 20_000_000  # a larger file is left out
CHECKPOINT_FILES = 200_000  # A workspace with more than this or the next has no checkpoints.
CHECKPOINT_BYTES = 2_000_000_000
CHECKPOINT_TURNS = 50  # that can be undone, per conversation and workspace
CHECKPOINT_DAYS = 7

LOW_DISK_BYTES = 1_000_000_000  # free, or a tenth of a smaller disk: the owners are alerted
SERVER_ERRORS_S = 24 * 3600  # how long the outbox retries a send that gets server errors

REPOSITORIES = 500  # in one workspace
GUARDED_REPOSITORIES = 16  # of those; the cost of a command grows with the square of this
