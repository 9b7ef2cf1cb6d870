"""The limits that docs/reference/limits.md states. Each is above real use."""

WAITING_MESSAGES = 100  # per conversation
WAITING_EVENTS = 1_000  # per conversation and source
EVENT_CHARS = 16_000  # the rest is cut, visibly
BODY_BYTES = 1024 * 1024  # one HTTP request
# These three count all that the model is given: the text, its quote and its envelope.
MESSAGE_CHARS = 400_000  # a longer message is refused
HANDOVER_CHARS = 200_000  # at once; the rest follows
TURN_CHARS = 500_000  # in one turn, which a recovery gives again at once

SENDS_PER_TURN = 60  # a final may still follow
CALLS_PER_TURN = 120  # then the turn is ended
SEND_CHARS = 200_000
SEND_FILES = 10
TOOL_RESULT_CHARS = 100_000  # of the bot's own tools; the rest is cut, visibly
FILE_BYTES = 50_000_000

RECOVERIES = 2  # in a row that reach the agent and get no further
RECOVERIES_AMONG_OTHERS = 4  # the same, while another turn may be the cause
RECOVERIES_IN_ALL = 8
RECOVERIES_IN_ALL_AMONG_OTHERS = 20
RESTARTS = 4  # orderly ones while the agent works on one turn, whose command may be their cause

JOBS = 20  # per conversation
JOB_CHARS = 4_000
JOB_YEARS = 5
JOB_CHAIN = 5  # jobs in a row that were each added by the turn of the one before

DIFF_FILES = 300  # the rest are only counted
DIFF_FILE_BYTES = 1_000_000  # a larger file is only named
DIFF_BYTES = 4_000_000  # of all the files that are compared

SERVER_ERRORS_S = 24 * 3600  # how long the outbox repeats a send that meets them

REPOSITORIES = 500  # in one workspace
GUARDED_REPOSITORIES = 16  # of those, since a command's cost grows with their square
