"""The rules of a turn, as a state machine with no clock and no I/O."""
