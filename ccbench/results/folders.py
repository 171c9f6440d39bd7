"""What else lies in a folder of results: notes, scripts and our own outputs; or the log of a run that broke early."""

import os
import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from ccbench.results.junit import JUNIT
from ccbench.results.outputs import head
from ccbench.results.verdict_files import COMPARISON, FLEET_TABLE, METRICS, PAGE, UNKNOWN_HOST

_NOTE = re.compile(r"(read_?me|notes?|todo|licen[cs]e|changelog)(\.(txt|md|rst))?", re.IGNORECASE)
_LOG_SUFFIX = re.compile(r"\.(log|(std)?(out|err)|[oe]\d+|\d+|jsonl|tar|tgz|zip)")
_PACKED = re.compile(r"\.(gz|bz2|xz|zst)$")
_STDERR_SUFFIX = re.compile(r"\.((std)?err|e\d+)")
_NO_LOG_SUFFIX = re.compile(r"\.(md|rst|html?|xml|ya?ml|toml|sh|sbatch|slurm|py|png|jpe?g|svg|pdf|docx|xlsx|swp)")
_JOB_OUTPUT = re.compile(
    r"NCCL (INFO|WARN)|\b(srun|slurmstepd|mpirun|mpiexec)\b.*(error|noticed|detected|unable)|Traceback \(most recent"
    r"|Segmentation fault|command not found|error while loading|CUDA (error|failure)"
)
_RANK_LOG = re.compile(r"\S+Z pid \d+ ccbench ")  # of --log-dir


def is_note(path: Path) -> bool:
    """A README or the like. It may quote a table of results, which must not be read as a run."""
    return bool(_NOTE.fullmatch(path.name)) and os.path.isfile(path)  # noqa: PTH113


def is_own_output(path: Path) -> bool:
    """Whether it is a page, JUnit file or other verdict of ours. A page quotes logs, and must not be read as one."""
    return _may_be_own_output(path) and any(
        kind.is_at(path) for kind in (PAGE, JUNIT, METRICS, COMPARISON, FLEET_TABLE)
    )


def _may_be_own_output(path: Path) -> bool:
    """The first bytes rule out JSONL and most logs quickly: a folder may hold a hundred thousand."""
    if not os.path.isfile(path):  # noqa: PTH113  # a pipe can be read only once
        return False
    with suppress(OSError), path.open("rb", buffering=0) as file:
        start = file.read(8)
        return start.startswith(b"# HELP") or not start.startswith((b"{", b"#"))
    return False


def _suffix(path: Path) -> str:
    return Path(_PACKED.sub("", path.name.lower())).suffix


def is_named_like_log(path: Path) -> bool:
    """An archive may hold logs too."""
    return bool(_LOG_SUFFIX.fullmatch(_suffix(path)))


class ResultFolder:
    def __init__(self, results: Collection[Path], hosts: Iterable[str]) -> None:
        """`results` are the files that hold some, and `hosts` those of their runs."""
        self._all_hosts = hosts
        self._suffixes = set(map(_suffix, results))
        self._stems = {path.with_suffix("") for path in results}

    @cached_property
    def _hosts(self) -> set[str]:
        return set(self._all_hosts)

    def may_be_cut_log(self, path: Path) -> bool:
        """Whether a file with no results may be the log of a run that broke, judging by its name and first lines."""
        start = ""
        with suppress(OSError):
            start = head(path)
        suffix = _suffix(path)
        if is_own_output(path) or _RANK_LOG.match(start) or _NO_LOG_SUFFIX.fullmatch(suffix):
            return False
        if _JOB_OUTPUT.search(start):
            return True
        if _STDERR_SUFFIX.fullmatch(suffix) and not start.strip() and path.with_suffix("") in self._stems:
            return False  # the empty job.err beside job.out
        if is_named_like_log(path):
            return True
        is_exclude_file = bool(start.strip()) and set(start.split()) <= {*self._hosts, UNKNOWN_HOST}
        return suffix in self._suffixes and not is_exclude_file
