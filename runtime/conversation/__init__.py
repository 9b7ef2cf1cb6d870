"""A conversation admits and queues input, and runs one turn at a time."""
