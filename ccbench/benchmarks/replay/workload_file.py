"""A workload as short YAML: reading it, writing it, and those that ship with the package."""

import hashlib
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from ccbench.benchmarks.replay.workload import TESTS, Groups, JobWorkload, Operation, groups_by_rule, padded
from ccbench.collectives.definitions import ALIASES, COLLECTIVES
from ccbench.core import units
from ccbench.core.dtypes import DTYPE_ALIASES, DTYPES
from ccbench.core.errors import UsageError, suggestion
from ccbench.core.text import ranges
from ccbench.settings import yamlfile
from ccbench.settings.yamlfile import YamlTable

T = TypeVar("T")
SHIPPED = Path(__file__).with_name("workloads")
SUFFIXES = (".yaml", ".yml")
MOST_CALLS = 100_000  # in a step, with repeats written out
MOST_BYTES = 64_000_000
_MOST_VALUES = 20 * MOST_CALLS
_MOST_SIZE_BYTES = 2**40
_LONGEST_BLOCK = 64  # calls in a repeat that --export looks for
_RULE = re.compile(r"all|(div|mod):[1-9]\d{0,6}")
_test = units.choice(TESTS, {alias: name for alias, name in ALIASES.items() if name in TESTS})
_dtype = units.choice(DTYPES, DTYPE_ALIASES)


def shipped() -> dict[str, Path]:
    return {path.stem: path for path in sorted(SHIPPED.glob("*.yaml"))}


def find(names: Sequence[str]) -> Path | None:
    """The workload file that these arguments name; None where they name traces."""
    path = Path(names[0])
    if len(names) == 1 and path.name == names[0] and not path.suffix and not path.exists():
        if path.name.lower() not in shipped():
            raise UsageError(
                f"{path.name[:60]} is neither a file nor a shipped workload; {suggestion(path.name, shipped())}"
            )
        return shipped()[path.name.lower()]
    files = [name for name in names if name.lower().endswith(SUFFIXES)]
    if files and len(names) > 1:
        raise UsageError(f"{files[0]} is a workload file, which is replayed alone; leave out the other files")
    return path if files else None


def load(path: Path) -> JobWorkload:
    top = yamlfile.load(path, MOST_BYTES, _MOST_VALUES)
    _refuse_unknown(top, ("nranks", "groups", "step"))
    if "nranks" not in top or "step" not in top:
        raise UsageError(f"{path} is no workload: it needs `nranks:` and `step:`; --export writes one from a trace")
    nranks = _value(top, "nranks", units.whole(2, units.MOST_RANKS))
    table = top.get("groups") or YamlTable(path)
    if not isinstance(table, YamlTable):
        raise UsageError(f"{top.where('groups')}: groups needs names with their ranks, such as {{tp: 'div:8'}}")
    named = {name: _value(table, name, lambda text: _groups(text, nranks)) for name in table}
    return JobWorkload.of_step(nranks, _calls(top, "step", nranks, named))


def _refuse_unknown(table: YamlTable, known: Sequence[str]) -> None:
    if (key := next((key for key in table if key not in known), None)) is not None:
        raise UsageError(f"{table.where(key)}: {key[:60]!r} is no key here; {suggestion(key, known)}")


def _value(table: YamlTable, key: str, parse: Callable[[str], T], default: str | None = None) -> T:
    """A list's items are joined by semicolons."""
    node = table.get(key, default)
    where = table.where(key if key in table else next(iter(table)))
    texts = node if isinstance(node, list) else [node]
    if not texts or not all(isinstance(text, str) for text in texts):
        raise UsageError(f"{where}: {key} needs a value; give it")
    text = ";".join(map(str, texts)).strip()
    try:
        return parse(text)
    except ValueError as error:
        raise UsageError(f"{where}: {key} {text[:60]!r} {error}") from None


def _calls(table: YamlTable, key: str, nranks: int, named: Mapping[str, tuple[Groups, str]]) -> list[Operation]:
    nodes, calls = table[key], list[Operation]()
    if not isinstance(nodes, list) or not nodes:
        raise UsageError(f"{table.where(key)}: {key} needs a list of calls, such as - {{test: all_reduce, size: 1M}}")
    for node in nodes:
        if not isinstance(node, YamlTable) or not node:
            raise UsageError(f"{table.where(key)}: each call needs keys, as in - {{test: all_reduce, size: 1M}}")
        if "calls" in node:
            _refuse_unknown(node, ("repeat", "calls"))
        once = _calls(node, "calls", nranks, named) if "calls" in node else [_operation(node, nranks, named)]
        repeat = _value(node, "repeat", units.whole(1), "1")
        if len(calls) + repeat * len(once) > MOST_CALLS:
            raise UsageError(f"{node.where(next(iter(node)))}: the step has over {MOST_CALLS} calls; repeat fewer")
        calls += once * repeat
    return calls


def _operation(line: YamlTable, nranks: int, named: Mapping[str, tuple[Groups, str]]) -> Operation:
    test = _value(line, "test", _test)
    data = () if test == "barrier" else ("dtype", "splits" if test == "all_to_allv" else "size")
    root = ("root",) if COLLECTIVES[test].rooted else ()
    _refuse_unknown(line, ("test", "pairs" if test == "send_recv" else "group", *data, *root, "repeat"))
    if test == "send_recv":
        groups, rule = _value(line, "pairs", lambda text: _pairs(text, nranks)), ""
    else:
        groups, rule = _value(line, "group", lambda text: named.get(text) or _groups(text, nranks), "all")
    operation = Operation(test, _value(line, "dtype", _dtype, "float") if data else "", 0, groups, rule)
    if test == "all_to_allv":
        splits = _value(line, "splits", lambda text: _splits(text, operation))
        return replace(operation, splits=splits, size_bytes=sum(map(sum, splits)) // len(splits))
    size_bytes = _value(line, "size", _size) if data else 0
    at = _value(line, "root", units.whole(0, operation.nranks - 1), "0")
    return padded(replace(operation, size_bytes=size_bytes, root=at))


def _size(text: str) -> int:
    if (size := units.size_bytes(text.strip())) > _MOST_SIZE_BYTES:
        raise ValueError("is over 1T; give bytes, or a number with K, M or G")
    return size


def _groups(text: str, nranks: int) -> tuple[Groups, str]:
    rule = text if _RULE.fullmatch(text) else ""
    if rule:
        try:
            groups = groups_by_rule(rule, nranks)
        except ValueError:
            raise ValueError(f"does not divide the {nranks} ranks; change it or nranks") from None
    else:
        groups = tuple(_members(part, nranks) for part in text.split(";"))
    every = [rank for members in groups for rank in members]
    if len(set(every)) < len(every) or len(set(map(len, groups))) > 1:
        raise ValueError("has groups that share a rank or differ in size; give those a line of their own")
    if len(groups[0]) < 2:
        raise ValueError("has groups of one rank; write a group's ranks as one text, such as '0,2'")
    return groups, rule


def _members(text: str, nranks: int) -> tuple[int, ...]:
    members: list[int] = []
    for part in text.split(","):
        if not (span := re.fullmatch(r"\s*(\d{1,7})(?:-(\d{1,7}))?\s*", part)):
            raise ValueError("is not a name under groups:, all, div:N, mod:N, or ranks such as '0-3;4-7'")
        first, last = int(span[1]), int(span[2] or span[1])
        if not first <= last < nranks or len(members) > nranks:
            raise ValueError(f"has {part.strip()}, and the ranks are 0 to {nranks - 1}; change it or nranks")
        members += range(first, last + 1)
    return tuple(members)


def _pairs(text: str, nranks: int) -> Groups:
    found = [re.fullmatch(r"\s*(\d{1,7})\s*>\s*(\d{1,7})\s*", part) for part in re.split("[,;]", text)]
    pairs = tuple((int(pair[1]), int(pair[2])) for pair in found if pair)
    if len(set(pairs)) < len(found) or any(src == dst or max(src, dst) >= nranks for src, dst in pairs):
        raise ValueError(f"is not a list of distinct pairs among ranks 0 to {nranks - 1}; write such as '0>1,2>3'")
    return pairs


def _splits(text: str, operation: Operation) -> Groups:
    rows = tuple(tuple(map(_size, row.split(","))) for row in text.split(";"))
    size, senders = operation.nranks, operation.nranks * len(operation.groups)
    if len(rows) not in (1, size, senders) or any(len(row) != size for row in rows):
        raise ValueError(f"needs {size} sizes in one text, such as '1M,2M'; give one such text, or one for each sender")
    if any(nbytes % operation.element_bytes for row in rows for nbytes in row):
        raise ValueError(f"has a size that is not whole elements of {operation.dtype}; round it")
    return rows * (senders // len(rows))


def as_text(workload: JobWorkload) -> str:
    """The same for the same calls, whatever they were read from. It holds no time, host or name of the job's."""
    unruled = (each.groups for each in workload.step if not each.rule and each.test != "send_recv")
    names = {groups: f"group{number}" for number, groups in enumerate(dict.fromkeys(unruled), 1)}
    lines = [f"nranks: {workload.nranks}", *(["groups:"] if names else [])]
    lines += [f"  {name}: '{';'.join(map(_spelt, groups))}'" for groups, name in names.items()]
    spelt = {operation: _line(operation, names) for operation in set(workload.step)}
    return "\n".join([*lines, "step:", *_folded([spelt[operation] for operation in workload.step], "  "), ""])


def exported(workload: JobWorkload) -> str:
    """Raises ValueError where `load` would refuse it."""
    if len(workload.step) > MOST_CALLS or len(text := as_text(workload)) > MOST_BYTES:
        limits = f"{MOST_CALLS} calls and {MOST_BYTES // 10**6} MB"
        raise ValueError(f"cannot hold this step of {len(workload.step)} calls: a workload file has at most {limits}")
    return text


def is_as_exported(path: Path) -> bool:
    """False for a workload that somebody wrote or edited."""
    return as_text(load(path)).encode() == path.read_bytes()


def digest(workload: JobWorkload) -> str:
    return hashlib.sha256(as_text(workload).encode()).hexdigest()[:12]


def _spelt(members: tuple[int, ...]) -> str:
    return ranges(members) if list(members) == sorted(members) else ",".join(map(str, members))


def _line(operation: Operation, names: Mapping[Groups, str]) -> str:
    keys = {"test": operation.test}
    if operation.test == "send_recv":
        keys["pairs"] = "'" + ",".join(f"{src}>{dst}" for src, dst in operation.groups) + "'"
    else:
        keys["group"] = f"'{operation.rule}'" if ":" in operation.rule else operation.rule or names[operation.groups]
    if operation.dtype:
        keys["dtype"] = operation.dtype
    if operation.splits:
        rows = operation.splits if len(set(operation.splits)) > 1 else operation.splits[:1]
        keys["splits"] = "'" + ";".join(",".join(map(units.format_size, row)) for row in rows) + "'"
    elif operation.dtype:
        keys["size"] = units.format_size(operation.size_bytes)
    if operation.root:
        keys["root"] = str(operation.root)
    return ", ".join(f"{key}: {value}" for key, value in keys.items())


def _folded(lines: list[str], indent: str) -> Iterator[str]:
    """With each run of a repeated block, such as a layer's calls, written once."""
    at = 0
    while at < len(lines):
        lengths = (n for n in range(1, _LONGEST_BLOCK + 1) if lines[at + n : at + n + 1] == [lines[at]])
        runs = ((length, _repeats(lines, at, length)) for length in lengths)
        length, repeats = max(runs, key=lambda run: run[0] * (run[1] - 1), default=(1, 1))
        if repeats == 1 or length == 1:
            length = 1
            keys = lines[at] + (f", repeat: {repeats}" if repeats > 1 else "")
            yield indent + "- {" + keys + "}"
        else:
            yield from (f"{indent}- repeat: {repeats}", f"{indent}  calls:")
            yield from _folded(lines[at : at + length], indent + "    ")
        at += length * repeats


def _repeats(lines: list[str], at: int, length: int) -> int:
    block, repeats = lines[at : at + length], 1
    while lines[at + repeats * length : at + (repeats + 1) * length] == block:
        repeats += 1
    return repeats
