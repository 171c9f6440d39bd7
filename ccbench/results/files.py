"""The only two ways in which a user's file is written: whole lines are appended, or a whole new file takes its place.

Nothing is ever deleted, and what was there survives a full disk or a kill.
"""

import contextlib
import errno
import fcntl
import io
import os
import secrets
import shutil
import stat
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from ccbench.results.write_timeout import write_timeout

STDOUT = "-"
_ONLY_THE_FILE_IS_OURS = (errno.EACCES, errno.EPERM, errno.EROFS, errno.EBUSY)  # mounted into a container, or in /tmp


class LineFile:
    def __init__(self, name: str, header: str = "") -> None:
        flags = os.O_CREAT | os.O_APPEND | (os.O_WRONLY if Path(name).is_fifo() else os.O_RDWR)
        self._fd = os.dup(1) if name == STDOUT else os.open(name, flags, 0o666)
        self._seekable = name != STDOUT and stat.S_ISREG(os.fstat(self._fd).st_mode)
        self._header = header

    def append(self, lines: str) -> None:
        self._lock(fcntl.LOCK_EX)
        try:
            size = os.fstat(self._fd).st_size if self._seekable else 0
            if not size:
                lines = self._header + lines
            elif os.pread(self._fd, 1, size - 1) != b"\n":  # a killed run left half a line
                lines = "\n" + lines
            self._write(lines.encode(errors="backslashreplace"), size)
            self._header = ""
        finally:
            self._lock(fcntl.LOCK_UN)

    def close(self) -> None:
        os.close(self._fd)

    def _write(self, data: bytes, size_before: int) -> None:
        """If the disk fills up midway, the half line is removed again, unless another process has appended since."""
        written = 0
        try:
            while written < len(data):
                written += os.write(self._fd, data[written:])
        except OSError:
            if self._seekable and written and os.fstat(self._fd).st_size == size_before + written:
                os.ftruncate(self._fd, size_before)
            raise

    def _lock(self, how: int) -> None:
        # O_APPEND alone is not atomic on NFS. Some cluster file systems have no locks.
        try:
            if self._seekable:
                fcntl.lockf(self._fd, how)
        except TimeoutError:
            raise
        except OSError:
            return


def write_whole(name: str, text: str) -> None:
    with write_timeout.limited():
        if name == STDOUT:
            sys.stdout.write(text)
            return
        with replacing(Path(name)) as file:
            file.write(text.encode(errors="backslashreplace"))


@contextlib.contextmanager
def replacing(named: Path) -> Iterator[IO[bytes]]:
    """A reader sees the old file or the new one, never a part. If anything fails, the old one stays."""
    path = named.resolve()
    try:
        if named.exists() and not path.is_file():  # a pipe or a device
            with named.open("wb") as stream:
                yield stream
        elif path.exists() and not os.access(path.parent, os.W_OK):
            yield (buffer := io.BytesIO())
            overwrite(path, buffer.getvalue())
        else:
            with _renamed_to(path) as file:
                yield file
    except OSError as error:
        raise type(error)(error.errno, error.strerror, str(named)) from None


@contextlib.contextmanager
def _renamed_to(path: Path) -> Iterator[IO[bytes]]:
    beside = path.with_name(f".{path.name[:200]}.{secrets.token_hex(4)}")
    try:
        with beside.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        with contextlib.suppress(OSError):  # there may be no earlier file, and only root can give one away
            shutil.copymode(path, beside)
            os.chown(beside, path.stat().st_uid, path.stat().st_gid)
        try:
            beside.replace(path)
        except OSError as error:
            if error.errno not in _ONLY_THE_FILE_IS_OURS:
                raise
            overwrite(path, beside.read_bytes())
    finally:
        with contextlib.suppress(OSError):
            beside.unlink()


def overwrite(path: Path, data: bytes) -> None:
    """Writes in place, where no temporary file can be made in the folder.

    The bytes beyond the old size are written first. Only they need new blocks, so a full disk spoils nothing.
    """
    with path.open("r+b", buffering=0) as file:
        old_size = file.seek(0, os.SEEK_END)
        try:
            _write_all(file, data[old_size:])
        except OSError:
            file.truncate(old_size)
            raise
        file.seek(0)
        _write_all(file, data[:old_size])
        file.truncate(len(data))


def _write_all(file: io.FileIO, data: bytes) -> None:
    while data:
        data = data[file.write(data) :]
