"""Reads the table of nccl-tests' layout by its fixed columns, as `cut` would."""

import re

from tests.support.harness import SHARED

ORACLE = SHARED / "peer-logs/oracle"


def oracle_commands():
    """The log, the ranks and the words of each command that the real nccl-tests ran."""
    if not ORACLE.exists():
        return []
    lines = (line.split("\t") for line in (ORACLE / "COMMANDS.tsv").read_text().splitlines()[1:])
    return [(log, int(nranks), command.split()) for log, nranks, command in lines]


def table(text):
    return [line for line in text.splitlines() if re.match(r" *\d+ ", line)]


def what_ran(text):
    """Size, count, type, redop and root of each line, with their spacing."""
    return [line[:52] for line in table(text)]


def figures(text):
    """Time, algbw, busbw and #wrong, twice."""
    return [line[52:].split()[:8] for line in table(text)]
