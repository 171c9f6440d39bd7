"""Messages on stderr, and each rank's full log under --log-dir."""

import contextlib
import fcntl
import logging
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from ccbench.core.errors import Failure, FailureKind, UsageError
from ccbench.core.masking import masked, masked_output
from ccbench.core.statement import Statement
from ccbench.core.text import joined, printable
from ccbench.core.width import folded
from ccbench.job.launchers import own_rank
from ccbench.results.write_timeout import write_timeout
from ccbench.settings.resolve import Settings

log = logging.getLogger("ccbench")
log.addHandler(logging.NullHandler())

_LOGGED_FAILURES = (
    FailureKind.ERROR,
    FailureKind.DEVICE_ERROR,
    FailureKind.LOST,
    FailureKind.STUCK,
    FailureKind.NOT_STARTED,
)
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


class _MaskingFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return "\n".join(map(printable, masked_output(super().format(record)).split("\n")))


def open_log(settings: Settings, rank: int) -> None:
    """For this process and the workers that it forks."""
    if folder := settings.values["log_dir"]:
        try:
            Path(folder).mkdir(parents=True, exist_ok=True)
            handler = logging.FileHandler(_log_path(folder, rank), encoding="utf-8", errors="backslashreplace")
        except OSError as error:
            raise settings.refuse("log_dir", f"cannot be written: {error.strerror}; name another folder") from None
        formatter = _MaskingFormatter("%(asctime)s.%(msecs)03dZ pid %(process)d %(message)s", "%Y-%m-%dT%H:%M:%S")
        formatter.converter = time.gmtime
        handler.setFormatter(formatter)
        logging.raiseExceptions = False  # a full disk must not bury the run under complaints about its log
        log.addHandler(handler)
        log.setLevel(logging.INFO)


def _log_path(folder: str, rank: int) -> Path:
    return Path(folder, f"rank{rank}.log")


def report(failure: Failure, log_folder: str | None) -> None:
    """Says why the run broke, and points to a worker's log where that tells more, such as the stack of a hang."""
    advice = failure.advice
    if failure.kind in _LOGGED_FAILURES and log_folder:
        rank = failure.ranks[0] if failure.ranks else 0
        advice = joined(advice, f"see {_log_path(log_folder, rank)}", by="; ")
    elif failure.kind in _LOGGED_FAILURES and not advice:
        advice = "add --log-dir DIR for each rank's full log"
    say(replace(failure.statement, advice=advice))


@contextlib.contextmanager
def output_masked() -> Iterator[None]:
    """What this process prints meanwhile, as while a library loads, goes to stderr afterwards and without secrets."""
    sys.stdout.flush()
    streams = {number: os.dup(number) for number in (1, 2)}
    with tempfile.TemporaryFile("r+", errors="replace") as held:
        for number in streams:
            os.dup2(held.fileno(), number)
        try:
            yield
        finally:
            sys.stdout.flush()
            for number, stream in streams.items():
                os.dup2(stream, number)
                os.close(stream)
            held.seek(0)
            sys.stderr.write(masked_output(held.read()))


def say(said: str | Statement) -> None:
    lines = said.lines if isinstance(said, Statement) else [said]
    text = masked("\n".join(map(printable, lines)))
    log.warning("%s", text)
    with contextlib.suppress(OSError), write_timeout.limited():
        sys.stderr.write(folded(f"ccbench: {text}") + "\n")
        sys.stderr.flush()


def say_once(said: str | Statement, key: str = "") -> None:
    """For what every rank of a host would say, when rank 0 cannot. Messages with the same `key` count as one."""
    if not _said_lately(key or str(said)):
        say(said)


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
        say_once(str(error))


def open_own(path: str, flags: int) -> int:
    """An opener for our files in the shared temporary folder, where another user may have put a link."""
    return os.open(path, flags | os.O_CREAT | os.O_NOFOLLOW, 0o600)


def _said_lately(text: str) -> bool:
    """Whether a rank of this job on this host has just said the same. It also records that this rank says it."""
    job = [os.environ.get(name, "") for name in _JOB_VARIABLES]
    entry = printable(masked(f"{job} {text}"))
    path = Path(tempfile.gettempdir(), f"ccbench-{os.getuid()}.said")
    try:
        with open(path, "r+", errors="replace", opener=open_own) as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            lines = [line.rstrip("\n").partition(" ") for line in file]
            recent = {said: when for when, _, said in lines if abs(time.time() - float(when)) < _RECENT_S}
            file.seek(0)
            file.truncate()
            file.writelines(f"{when} {said}\n" for said, when in ({entry: str(time.time())} | recent).items())
            return entry in recent
    except (OSError, ValueError):
        return False
