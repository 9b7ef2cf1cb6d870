"""The limits that docs/limits.md states. Each is above real use."""

WAITING_MESSAGES = 100  # per conversation
WAITING_EVENTS = 1_000  # per conversation and source
EVENT_CHARS = 16_000  # the rest is cut, visibly
BODY_BYTES = 1024 * 1024  # one HTTP request
HANDOVER_CHARS = 200_000  # input given to the model at once; the rest follows

SENDS_PER_TURN = 60  # a final may still follow
CALLS_PER_TURN = 120  # then the turn is ended
SEND_CHARS = 200_000
SEND_FILES = 10
FILE_BYTES = 50_000_000

RECOVERIES = 2

REPOSITORIES = 100  # in one workspace. Each slows the start of every command
