"""Notes what a worker asks of its communicator."""

import os
from pathlib import Path

from tests.support.faults import is_rank, phase, wrap_launches


def note_timed_calls():
    """Rank 0 writes a line for each call that it makes while timing: the operation, and its input's address."""

    def wrap(name, launch, *arguments):
        def noted():
            if phase() == "timing":
                with Path("calls" if is_rank(0) else os.devnull).open("a") as file:
                    print(name, arguments[0].data_ptr() if arguments else 0, file=file)
            return launch()

        return noted

    wrap_launches(wrap)
