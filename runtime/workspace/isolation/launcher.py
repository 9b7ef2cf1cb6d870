"""Connects a command's own loopback to Lastword's proxy. It runs inside the sandbox.

`launcher.py run TICKET PORTS NAME PROGRAM ARGUMENT...` runs a command. It listens on a port for
the command's HTTP_PROXY, and on each of PORTS, which are in use on the machine's own loopback.
`launcher.py connect HOST PORT` is ssh's ProxyCommand. Both use only the standard library.

Nothing here is trusted: the proxy decides what each connection may reach.
"""

import _thread
import os
import select
import signal
import socket
import sys
from collections.abc import Callable

_SOCKET = "/dev/.lastword/proxy"
_CHUNK_BYTES = 1 << 16


def run(ticket: str, ports: str, name: str, program: str, *arguments: str) -> None:
    """Start the loopback listeners in the background, and replace this process with the command."""
    greetings = {}  # Each connection begins with a line that tells the proxy what it is for.
    for port in map(int, filter(None, ports.split(","))):
        for family, address in ((socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1")):
            try:
                greetings[socket.create_server((address, port), family=family)] = f"{ticket} {port}"
            except OSError:
                continue  # The port is privileged, or the machine has no IPv6.
    proxy = socket.create_server(("127.0.0.1", 0))
    greetings[proxy] = ticket
    _in_background(lambda: _serve(greetings))

    env = {key: value for key, value in os.environ.items() if not key.upper().endswith("_PROXY")}
    url = f"http://127.0.0.1:{proxy.getsockname()[1]}"
    for key in ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"):
        env[key] = env[key.lower()] = url
    env["NO_PROXY"] = env["no_proxy"] = "localhost,127.0.0.1,::1,0.0.0.0"
    env["NODE_USE_ENV_PROXY"] = "1"
    # Python ignores these signals, and the command would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execve(program, [name, *arguments], env)


def connect(host: str, port: str) -> None:
    """Tunnel standard input and output to a host through the proxy."""
    proxy_port = int(os.environ["ALL_PROXY"].rpartition(":")[2])
    proxy = socket.create_connection(("127.0.0.1", proxy_port))
    target = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    proxy.sendall(f"CONNECT {target} HTTP/1.1\r\n\r\n".encode())
    answer = proxy.makefile("rb")
    status = answer.readline()
    while answer.readline().strip():
        pass
    if b" 200 " not in status:
        sys.exit(answer.read().decode().strip())
    _thread.start_new_thread(_copy, (sys.stdin.buffer.raw.read, proxy))  # type: ignore[union-attr]
    while chunk := answer.read1(_CHUNK_BYTES):
        sys.stdout.buffer.write(chunk)
        sys.stdout.buffer.flush()


def _in_background(work: Callable[[], None]) -> None:
    """Call `work` in a process that the command cannot wait for, and that ends with the sandbox."""
    if child := os.fork():
        os.waitpid(child, 0)
        return
    try:
        if not os.fork():
            os.setsid()
            nothing = os.open(os.devnull, os.O_RDWR)
            for stream in range(3):
                os.dup2(nothing, stream)
            work()
    finally:
        os._exit(0)


def _serve(greetings: dict[socket.socket, str]) -> None:
    while True:
        for listener in select.select(greetings, [], [])[0]:
            try:
                client = listener.accept()[0]
            except OSError:
                continue
            _thread.start_new_thread(_relay, (client, greetings[listener]))


def _relay(client: socket.socket, greeting: str) -> None:
    with client, socket.socket(socket.AF_UNIX) as proxy:
        proxy.connect(_SOCKET)
        proxy.sendall(f"{greeting}\n".encode())
        sending = _thread.allocate_lock()
        sending.acquire()

        def send() -> None:
            _copy(client.recv, proxy)
            sending.release()

        _thread.start_new_thread(send, ())
        _copy(proxy.recv, client)
        sending.acquire()


def _copy(read: Callable[[int], bytes], target: socket.socket) -> None:
    """Copy until the source ends, and then end the target's stream."""
    try:
        try:
            while chunk := read(_CHUNK_BYTES):
                target.sendall(chunk)
        finally:
            target.shutdown(socket.SHUT_WR)
    except OSError:
        return  # One side has gone, which the other learns from its own socket.


if __name__ == "__main__":
    if sys.argv[1] == "run":
        run(*sys.argv[2:])
    else:
        connect(*sys.argv[2:])
