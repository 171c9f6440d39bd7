"""Reads how many tokens each expert of one layer got. What is wrong is a ValueError that names the fix.

The file is a list of counts, a table of experts and counts, or either as JSON. What could be read in two ways is
refused, since a misread file would give the figures of another routing.
"""

import codecs
import csv
import json
import math
import re
import zlib
from collections.abc import Sequence
from pathlib import Path

from ccbench.core.inputs import open_bytes, why_unreadable
from ccbench.core.text import counted

Table = list[list[str]]
_MOST_BYTES = 2**24
_FORMS = "write one count a line, or lines of expert,count"
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_NO_VALUE = ("nan", "inf", "infinity", "null", "none", "n/a")
_COUNT_HEADING = re.compile(r"count|token|load|hits|freq", re.IGNORECASE)
_EXPERT_HEADING = re.compile(r"experts?([ _-]?(id|idx|index))?|id", re.IGNORECASE)
_NUMBERED_TITLE = re.compile(r"(?!expert)[a-z].*\d", re.IGNORECASE)  # such as Layer 3
_PRINTED_LIST = re.compile(r"(?:\w+\()?\[+([^\[\]]*)\]+(?:[^\[\]]*\))?")  # as Python, numpy and torch print one


def read_counts(path: Path, experts: int) -> list[float]:
    table = _table(_text(path))
    if not table:
        raise ValueError(f"holds no counts; {_FORMS}")
    experts_run_across = len(table) <= 2 < len(table[0]) and len(table[0]) == len(table[-1])
    if experts_run_across:
        table = [list(column) for column in zip(*table, strict=True)]
    table = _without_heading(table)
    widths = {len(row) for row in table}
    if len(widths) > 1:
        shortest, longest = (" ".join(row)[:30] for row in (min(table, key=len), max(table, key=len)))
        raise ValueError(f"has lines of unequal length, {shortest!r} and {longest!r}; {_FORMS}")
    if max(widths, default=0) > 2:
        raise ValueError(f"holds {counted(len(table), 'line')} of {max(widths)} values; keep the counts of one layer")
    counts = _counts([row[-1] for row in table])
    if len(counts) != experts:
        fix = f"give --experts {len(counts)}, or one layer's count for every expert" if counts else _FORMS
        raise ValueError(f"holds {counted(len(counts), 'count')} for {experts} experts; {fix}")
    return _by_expert([row[0] for row in table], counts) if widths == {2} else counts


def _text(path: Path) -> str:
    """The file's text, without comments and blank lines."""
    try:
        with open_bytes(path) as file:
            data = file.read(_MOST_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        problem = f"is neither uniform, zipf:S nor a file that can be read: {why_unreadable(path, error)}"
        raise ValueError(f"{problem}; check it") from None
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = data.decode("utf-16" if is_utf16 else "utf-8-sig", errors="replace")
    if "\0" in text or len(data) > _MOST_BYTES:
        raise ValueError(f"is no small text file; {_FORMS}")
    lines = (re.sub(r"(^|\s)#.*", "", line).rstrip() for line in text.splitlines())
    return "\n".join(line for line in lines if line and not line.lower().startswith("sep="))


def _table(text: str) -> Table:
    if "{" not in text and (listed := _PRINTED_LIST.fullmatch(text.strip())):
        return [[cell.strip("\"'")] for cell in listed[1].replace(",", " ").split()]
    if text.lstrip().startswith(("{", "[")):
        return _json_table(text)
    lines = [line.strip(" ") for line in text.splitlines()]
    delimiter = next((mark for mark in "\t;,:" if mark in text), " ")
    try:
        rows = [[cell.strip() for cell in row] for row in csv.reader(lines, delimiter=delimiter, skipinitialspace=True)]
    except csv.Error as error:
        raise ValueError(f"is no table ({error}); {_FORMS}") from None
    for row in rows:
        while row and not row[-1]:
            row.pop()
    return [row for row in rows if row]


def _json_table(text: str) -> Table:
    try:
        found = json.loads(re.sub(r"([{,]\s*)(\d+)\s*:", r'\1"\2":', text))  # Python prints a dict's numbers bare
    except (ValueError, RecursionError):
        raise ValueError(f"is no whole JSON list or object; {_FORMS}") from None
    if isinstance(found, dict):
        nested = [value for value in found.values() if isinstance(value, list | dict)]
        if len(nested) == 1:
            return _json_table(json.dumps(nested[0]))
        found = nested or [[key, value] for key, value in found.items()]
    if found and all(isinstance(entry, dict) for entry in found):
        return [list(found[0]), *([str(entry.get(key)) for key in found[0]] for entry in found)]
    rows = [list(map(str, entry)) if isinstance(entry, list) else [str(entry)] for entry in found]
    if len(rows) > 1 and len(rows[0]) > 2:
        raise ValueError(f"holds {len(rows)} lists of {len(rows[0])} values; keep the counts of one layer")
    return [row for row in rows if row]


def _without_heading(table: Table) -> Table:
    """Drops headings and titles. Where a heading names the counts' column, only that and the experts' are kept."""
    while len(table[0]) != len(table[-1]) and _NUMBERED_TITLE.fullmatch(" ".join(table[0])):
        table = table[1:]
    first = next((place for place, row in enumerate(table) if not _is_heading(row)), len(table))
    rows = table[first:]
    for heading in table[:first]:
        counts = [place for place, name in enumerate(heading) if _COUNT_HEADING.search(name)]
        experts = [place for place, name in enumerate(heading) if _EXPERT_HEADING.fullmatch(name)]
        if len(counts) == len(experts) == 1 and all(len(row) == len(heading) for row in rows):
            return [[row[experts[0]], row[counts[0]]] for row in rows]
    return rows


def _is_heading(row: Sequence[str]) -> bool:
    if not row[0]:  # pandas names no index, and numbers the columns
        return row[1:] == ["0"] or not any(map(_NUMBER.fullmatch, row))
    return not any(_NUMBER.fullmatch(cell) or cell.lower() in _NO_VALUE for cell in row)


def _counts(cells: Sequence[str]) -> list[float]:
    counts = list(map(_count, cells))
    with_point = [cell for cell in cells if "." in cell]
    if 0 < len(with_point) < len(cells) and all(re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", cell) for cell in with_point):
        raise ValueError(f"holds {with_point[0]}, whose point may mark thousands; write whole numbers without one")
    if len(counts) > 2 and counts == list(range(len(counts))):
        raise ValueError(f"holds the experts' numbers where their counts should be; {_FORMS}")
    return counts


def _count(cell: str) -> float:
    if not _NUMBER.fullmatch(cell) or not 0 <= float(cell) < math.inf:
        raise ValueError(f"holds {cell[:30]!r}, which is no count; write plain numbers from 0, as in 12345")
    return float(cell)


def _by_expert(names: Sequence[str], counts: Sequence[float]) -> list[float]:
    """A name is a number, or ends in one as `expert_7` does."""
    endings = [re.sub(r"^[A-Za-z_ ]*", "", name) for name in names]
    numbers = [float(ending) if _NUMBER.fullmatch(ending) else -1 for ending in endings]
    if sorted(numbers) not in (list(range(len(names))), list(range(1, len(names) + 1))):
        raise ValueError(f"does not number its experts 0 to {len(names) - 1}, each once, in its first column; {_FORMS}")
    return [count for _, count in sorted(zip(numbers, counts, strict=True))]
