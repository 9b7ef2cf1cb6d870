"""One turn: the state machine that holds its rules, and the runner that performs its effects."""
