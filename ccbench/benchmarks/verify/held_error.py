"""An error that a rank holds back until it knows whether the rest of its group has raised one too."""

import signal
import threading
from typing import NoReturn


class HeldError:
    """If only some members raise, the others may wait for them for ever. So after `wait_s` an alarm raises it."""

    def __init__(self, error: Exception, wait_s: float) -> None:
        if threading.current_thread() is not threading.main_thread():  # the only one that an alarm can interrupt
            raise error
        self._error = error
        self._earlier_handler = signal.signal(signal.SIGALRM, self._raise)
        signal.setitimer(signal.ITIMER_REAL, wait_s)

    def _raise(self, *_: object) -> NoReturn:
        raise self.release()

    def release(self) -> Exception:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, self._earlier_handler or signal.SIG_DFL)
        return self._error
