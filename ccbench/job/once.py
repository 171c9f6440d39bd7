"""A line that every rank of a host has to say, said once, when there is no rank 0 to say it for them."""

import contextlib
import fcntl
import os
import re
import sys
import tempfile
import time
from pathlib import Path

from ccbench.errors import FlagError, UsageError
from ccbench.job.launchers import own_rank

_RECENT_S = 5.0
_HEAD_START_S = 1.0
_JOB_VARIABLES = (
    "MASTER_ADDR",
    "MASTER_PORT",
    "TORCHELASTIC_RUN_ID",
    "PMIX_NAMESPACE",
    "SLURM_JOB_ID",
    "SLURM_STEP_ID",
)


def say(text: str) -> None:
    with contextlib.suppress(OSError):
        sys.stderr.write(f"ccbench: {text}\n")
        sys.stderr.flush()


def say_once(text: str) -> None:
    if not _said_lately(text):
        say(text)


def refuse(error: UsageError) -> None:
    """Reports bad input that was found before the ranks have met."""
    rank = own_rank(os.environ)
    if rank is None:
        say(str(error))
    elif rank == 0:
        _said_lately(str(error))
        say(str(error))
    else:
        time.sleep(_HEAD_START_S)  # once a rank exits, its launcher kills rank 0, whether or not it has spoken
        if not isinstance(error, FlagError):
            say_once(str(error))


def _said_lately(text: str) -> bool:
    """Whether a rank of this job on this host has just said the same; notes that this one does."""
    job = [os.environ.get(name, "") for name in _JOB_VARIABLES]
    entry = f"{job} {re.sub(r'[0-9]+ s ago', '', text)}"
    path = Path(tempfile.gettempdir(), f"ccbench-{os.getuid()}.said")
    try:
        with os.fdopen(os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600), "r+", errors="replace") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            lines = [line.rstrip("\n").partition(" ") for line in file]
            recent = {said: when for when, _, said in lines if abs(time.time() - float(when)) < _RECENT_S}
            file.seek(0)
            file.truncate()
            file.writelines(f"{when} {said}\n" for said, when in ({entry: str(time.time())} | recent).items())
            return entry in recent
    except (OSError, ValueError):
        return False
