"""The file of hosts to keep out of jobs. An empty one says that all is well, so only a finished run may leave one."""

from collections.abc import Sequence
from pathlib import Path


def withdraw_all_clear(name: str) -> None:
    """Before a run, which may be killed: an earlier run's empty file must not pass for this one's."""
    if (path := Path(name)).is_file() and not path.read_bytes().strip():
        path.unlink()


def write_hosts(name: str, hosts: Sequence[str], finished: bool) -> None:
    path = Path(name)
    if hosts or finished:
        path.write_text("".join(f"{host}\n" for host in hosts), encoding="utf-8")
    elif path.is_file():
        path.unlink()


def check_replaceable(name: str) -> None:
    """Raises ValueError for a file that is no list of hosts, and that a slip of the hand would destroy."""
    if (path := Path(name)).is_file():
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            if any(set(line.strip()) & set(" \t,:;{\0") for line in file.read(2**16).splitlines()):
                raise ValueError("exists and is not a list of hosts; name a new file")
