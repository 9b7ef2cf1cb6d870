"""Gives each sandboxed command a network of its own, and one way out: Lastword's proxy.

On Linux, both agents build a command's sandbox by running `bwrap`, which they find on `PATH`.
Neither can ask about a host and also let a command use its own loopback and Unix sockets. So
`scripts.py` puts a `bwrap` first on that `PATH`, and a command starts like this:

1. `wrapper.py` runs outside the sandbox, adjusts the agent's arguments, and runs the real `bwrap`.
2. `launcher.py` runs inside, listens on the command's own loopback, and runs the command.
3. The launcher passes each connection through a Unix socket to `proxy.py`, in Lastword's process.
4. The proxy connects if `hosts.py` allows the host, which may mean asking a person.

The agent itself is told that commands have no network. If it does not run the wrapper, the command
has none.
"""
