"""Finds and opens the files that users give. Every command reads its input through here."""

import gzip
import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, cast

from ccbench.core.errors import UsageError
from ccbench.core.units import format_memory

MOST_LOG_BYTES = 2**31  # of a log or a trace, unpacked. Our own results have no limit
MOST_LINE_CHARS = 64_000_000
_GZIP_MAGIC = b"\x1f\x8b"
_MOST_GZIP_RATIO = 1032  # that deflate can reach
_BLOCK_BYTES = 2**20


def paths_in(folder: Path) -> list[Path]:
    """Everything below a folder but the folders themselves, sorted. Links are followed, and no file comes twice.

    A dangling link and a folder that cannot be listed are among them, so that whoever opens them finds the cause.
    """
    found, seen = [], set()
    pending = [folder]
    while pending:
        path = pending.pop()
        try:
            status = path.stat()
            if (status.st_dev, status.st_ino) in seen and status.st_ino:
                continue
            seen.add((status.st_dev, status.st_ino))
            if path.is_dir():
                pending += sorted(path.iterdir(), reverse=True)
                continue
        except OSError:
            if path == folder:
                raise
        found.append(path)
    return found


def is_passed_over(path: Path) -> bool:
    """Whether to skip this path of a folder: a hidden file, such as an editor's copy, or a pipe, which would block."""
    if os.path.isfile(path):  # noqa: PTH113  # Path's own raises where the folder cannot be entered
        return path.name.startswith(".")
    return os.path.exists(path) and not os.path.isdir(path)  # noqa: PTH110, PTH112


def why_unreadable(path: Path, error: Exception) -> str:
    if path.is_symlink() and not path.exists():
        return f"it is a link to {os.readlink(path)}, which is not there"  # noqa: PTH115
    return str(getattr(error, "strerror", None) or error)


@contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    """Unpacked, if it is gzipped."""
    with path.open("rb") as file:
        yield cast(IO[bytes], gzip.GzipFile(fileobj=file)) if file.peek(2).startswith(_GZIP_MAGIC) else file


def text_lines(path: Path) -> Iterator[str]:
    with open_bytes(path) as data, io.TextIOWrapper(data, encoding="utf-8-sig", errors="replace") as file:
        while line := file.readline(MOST_LINE_CHARS):
            if len(line) == MOST_LINE_CHARS:
                raise UsageError("has a line longer than the limit of 64 MB; is it the right file?")
            yield line


def refuse_huge_log(path: Path, fix: str) -> None:
    """Raises UsageError before anything is parsed. A gzip file is unpacked only up to the limit, to count."""
    size_bytes = path.stat().st_size
    may_unpack_beyond_limit = size_bytes <= MOST_LOG_BYTES < size_bytes * _MOST_GZIP_RATIO
    if path.is_file() and may_unpack_beyond_limit:
        with open_bytes(path) as file:
            while isinstance(file, gzip.GzipFile) and size_bytes <= MOST_LOG_BYTES and file.read(_BLOCK_BYTES):
                size_bytes = file.tell()
    if size_bytes > MOST_LOG_BYTES:
        raise UsageError(f"is larger than the limit of {format_memory(MOST_LOG_BYTES)}, unpacked; {fix}")
