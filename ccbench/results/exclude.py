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
