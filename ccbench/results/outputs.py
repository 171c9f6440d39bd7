"""The one guard of every output: which file may be written, and what becomes of an earlier verdict in it."""

import contextlib
import errno
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from ccbench.core.errors import BrokenError, FlagError, UsageError
from ccbench.results.files import STDOUT, overwrite, write_whole
from ccbench.settings.resolve import Settings

_PACKED = (".gz", ".bz2", ".xz", ".zst", ".zip")
_HEAD_CHARS = 2**16


@dataclass(frozen=True)
class FileKind:
    """What an output flag writes. An existing file is touched only if it is empty, or of the same kind."""

    refusal: str  # completes "FILE exists and ...", for a file of another kind
    holds: Callable[[Path], bool]  # whether the file at a path is of this kind
    may_be_stdout: bool = False
    reads_as_success: Callable[[Path], bool] = lambda path: False  # whether its verdict is a success
    without_verdict: Callable[[str], str] = lambda name: ""  # the text that replaces an outdated success
    while_running: Callable[[str], str] | None = None  # replaces it instead while a command is running

    def is_at(self, path: Path) -> bool:
        try:
            return path.is_file() and self.holds(path)
        except (OSError, ValueError, UsageError):
            return False


@dataclass(frozen=True)
class Output:
    name: str
    kind: FileKind
    refuse: Callable[[str], UsageError]  # makes the error from a problem, naming the file and where it was given

    @classmethod
    def of_flag(cls, flag: str, name: str, kind: FileKind) -> "Output":
        shown = name if len(name) <= 60 else f"{name[:25]}...{name[-32:]}"
        return cls(name, kind, lambda problem: FlagError(f"{flag} {shown!r} {problem}"))


def outputs_of_flags(**named: tuple[str | None, FileKind]) -> list[Output]:
    return [Output.of_flag(f"--{key}", name, kind) for key, (name, kind) in named.items() if name]


def outputs_of(settings: Settings, **kinds: FileKind) -> list[Output]:
    """The outputs that the user named. `kinds` has the kind of file for each setting that may name one."""

    def output(key: str) -> Output:
        return Output(settings.values[key], kinds[key], lambda problem: settings.refuse(key, problem))

    return [output(key) for key in kinds if settings.values.get(key)]


def head(path: Path) -> str:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return file.read(_HEAD_CHARS)


def first_line(name: str) -> str:
    """Empty where there is no such file yet."""
    is_file = name != STDOUT and Path(name).is_file()
    return "".join(head(Path(name)).splitlines()[:1]) if is_file else ""


def prepare(outputs: Sequence[Output], inputs: Iterable[str | None] = ()) -> None:
    """Refuses what cannot be written without harm. Then it takes back earlier successes, since we may be killed."""
    taken = {file_identity(name) for name in inputs if name and name != STDOUT}
    for output in outputs:
        if file_identity(output.name) in taken:
            raise output.refuse("is also used for something else here; give each its own file")
        taken.add(file_identity(output.name))
        if problem := _problem_with(output):
            raise output.refuse(problem)
    for output in outputs:
        try:
            withdraw_success(output.name, output.kind, is_running=True)
        except OSError as error:
            raise BrokenError(f"cannot write {output.name}: {error.strerror}; do not trust the verdict in it") from None


def withdraw_success(name: str, kind: FileKind, is_running: bool = False) -> None:
    """Puts "no verdict" in the place of an earlier verdict of ours that reads as success. Any other file stays."""
    path = Path(name)
    if name == STDOUT or not kind.is_at(path) or not kind.reads_as_success(path):
        return
    text = kind.while_running(name) if is_running and kind.while_running else kind.without_verdict(name)
    try:
        write_whole(name, text)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        overwrite(path, text.encode())  # it is short, and fits into the blocks that the file has


def file_identity(name: str) -> object:
    """Equal for two names of one file."""
    with contextlib.suppress(OSError, ValueError):
        if Path(name).is_file():
            status = Path(name).stat()
            return status.st_dev, status.st_ino
    return os.path.realpath(name.replace("\0", ""))


def _problem_with(output: Output) -> str:
    """Why it cannot be written; empty if it can. The file is not created, so a refused command leaves nothing."""
    if output.name == STDOUT:
        return "" if output.kind.may_be_stdout else "must be a file; name one"
    if output.name.endswith("/") or "\0" in output.name:
        return "is no file's name; name a file"
    path = Path(output.name)
    if path.suffix.lower() in _PACKED:
        return f"would hold plain text; leave out {path.suffix}, and pack the file afterwards"
    try:
        if path.is_dir():
            return "is a folder; name a file"
        if not path.exists():
            trial = Path(os.path.realpath(path)).with_name(f".ccbench-{os.getpid()}")
            trial.touch()
            trial.unlink()
        elif not path.is_fifo():
            os.close(os.open(path, os.O_WRONLY | os.O_APPEND))
        is_empty = not path.is_file() or (path.stat().st_size < _HEAD_CHARS and not head(path).strip())
    except OSError as error:
        return f"cannot be written: {error.strerror}; name a file in a folder that you can write"
    return "" if is_empty or output.kind.is_at(path) else f"exists and {output.kind.refusal}; name a new file"
