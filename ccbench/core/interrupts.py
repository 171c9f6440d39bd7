"""Ctrl-C, SIGTERM and SIGHUP all interrupt a command."""

import contextlib
import os
import signal
import sys
import threading
from collections.abc import Callable
from typing import Any

from ccbench.core.errors import Exit

IGNORED_AT_START = [number for number in (signal.SIGINT, signal.SIGTERM) if signal.getsignal(number) == signal.SIG_IGN]
"""A shell ignores SIGINT for a command in the background. We handle it anyway, but a job that we start must not."""


def handle_interrupts(handler: Callable[[int, Any], None]) -> None:
    signal.signal(signal.SIGINT, handler)
    signal.signal(signal.SIGTERM, handler)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup
        signal.signal(signal.SIGHUP, handler)


def raise_on_interrupts() -> None:
    """Each becomes a KeyboardInterrupt with the signal's number, until a launch sets a handler of its own."""
    own_pid, report = os.getpid(), sys.unraisablehook

    def interrupt(number: int, _: object) -> None:
        if os.getpid() != own_pid:  # just forked; its parent speaks for it
            os._exit(Exit.BROKE)
        handle_interrupts(lambda *_: None)  # a second signal must not cut the clearing up short
        raise KeyboardInterrupt(number)

    def send_again(lost: Any) -> None:
        """Python drops an exception that is raised in a finalizer or in a hook of fork."""
        if isinstance(lost.exc_value, KeyboardInterrupt):
            handle_interrupts(interrupt)
            threading.Timer(0.01, os.kill, [own_pid, signal.SIGINT]).start()
        else:
            report(lost)

    sys.unraisablehook = send_again
    handle_interrupts(interrupt)


def end_children() -> None:
    import psutil

    for child in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            child.kill()
