"""Lines of JSON between supervisors."""

import contextlib
import json
import resource
import socket
from typing import Any

from ccbench.job.launchers import LOOPBACK

Message = dict[str, Any]
_LONGEST_LINE = 2**24


class Wire:
    def __init__(self, connection: socket.socket) -> None:
        connection.settimeout(2)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket = connection
        self._partial = b""

    def send(self, kind: str, **fields: Any) -> None:
        # A broken connection shows when it is read, or as silence.
        with contextlib.suppress(OSError):
            self.socket.sendall(json.dumps({"kind": kind, **fields}).encode() + b"\n")

    def receive(self) -> list[Message] | None:
        """The whole messages that have come; None once the other end is gone, or is not one of ours."""
        try:
            data = self.socket.recv(2**12)
            *lines, self._partial = (self._partial + data).split(b"\n")
            messages = [json.loads(line) for line in lines]
        except (OSError, ValueError):
            return None
        ours = all(isinstance(message, dict) and "kind" in message for message in messages)
        return messages if data and ours and len(self._partial) < _LONGEST_LINE else None


def listen(master: str, port: int, ranks: int) -> socket.socket:
    """A job that meets on the loopback address listens on no other."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft < (needed := 2 * ranks + 256):
        resource.setrlimit(resource.RLIMIT_NOFILE, (needed if hard < 0 else min(needed, hard), hard))
    if master in (LOOPBACK, "localhost"):
        return socket.create_server((LOOPBACK, port), backlog=ranks + 16)
    both = socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both else socket.AF_INET
    return socket.create_server(("", port), family=family, backlog=ranks + 16, dualstack_ipv6=both)
