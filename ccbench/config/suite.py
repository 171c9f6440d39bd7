"""A suite: checks, each a measurement and the limits that its rows must meet."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from ccbench.config import units, yamlfile
from ccbench.config.catalog import GROUPS
from ccbench.config.declare import settings_of
from ccbench.config.job import JobSettings
from ccbench.config.resolve import Layer, Settings, file_layer, plain_key, resolve
from ccbench.config.tuning import HCCL_DEMO_VARIABLES
from ccbench.config.yamlfile import Node, Table
from ccbench.errors import UsageError, suggestion

T = TypeVar("T")
SHIPPED = Path(__file__).parents[1] / "suites"


@dataclass(frozen=True)
class Limit:
    field: str  # of the row; empty where the limit is on rows together
    unit: str
    parse: Callable[[str], float]


_POSITIVE = units.number(above=0)
LIMITS: dict[str, dict[str, Limit]] = {
    "run": {
        "min_busbw": Limit("busbw_GBps", "GB/s", units.rate_GBps),
        "min_algbw": Limit("algbw_GBps", "GB/s", units.rate_GBps),
        "max_time_us": Limit("time_us", "us", _POSITIVE),
        "max_p99_us": Limit("p99_us", "us", _POSITIVE),
        "max_below_median": Limit("", "%", units.share_pct),
    },
    "links": {},  # its own settings hold the limits
    "overlap": {
        "min_speedup": Limit("speedup", "", _POSITIVE),
        "min_overlap": Limit("overlap_pct", "%", units.share_pct),
    },
    "probe": {"min": Limit("value", "", _POSITIVE), "max": Limit("value", "", _POSITIVE)},
}
"""By the command that a check runs."""

_OF_BOTH = ("name", "source", "env", "min_ranks")
_OF_SUITE = (*_OF_BOTH, "device_name", "checks")
# A suite says what to measure. Where files go is for whoever runs it.
_OUTPUTS = ("csv", "jsonl", "label", "host_name", "rank", "data_csv", "exclude_file", "junit")
_VARIABLE = re.compile(r"[A-Za-z_]\w*", re.ASCII)


@dataclass(frozen=True)
class Check:
    name: str
    command: str
    settings: Settings
    limits: Mapping[str, float]
    env: Mapping[str, str]  # the suite's too
    min_ranks: int | None  # of each group
    written: Mapping[str, Any]
    where: str  # the file and line

    @property
    def within_nodes(self) -> bool:
        values = self.settings.values
        return self.command == "probe" or values.get("split") == "node" or values.get("scope") == ("scaleup",)


@dataclass(frozen=True)
class Suite:
    name: str
    checks: tuple[Check, ...]  # in the order in which they run
    job: Layer
    min_ranks: int | None
    device: str  # empty for any, like the next two
    backend: str
    device_name: str
    written: Mapping[str, Any]

    @property
    def record(self) -> dict[str, Any]:
        """What a run stores of it. It is a suite itself."""
        checks = [{**c.written, "name": c.name, **({"env": dict(c.env)} if c.env else {})} for c in self.checks]
        return {**self.written, "name": self.name, "checks": checks}


def shipped() -> dict[str, Path]:
    return {path.stem.lower(): path for path in sorted(SHIPPED.glob("*.yaml"))}


def find(name: str) -> Path:
    """A file, else the shipped suite of that name."""
    path = Path(name)
    if path.is_file() or path.name != name or path.suffix:
        return path
    if name.lower() not in shipped():
        hint = suggestion(name, [path.stem for path in shipped().values()])
        raise UsageError(f"{name[:60]} is neither a file nor a shipped suite; {hint}")
    return shipped()[name.lower()]


def load(path: Path) -> Suite:
    top = _plain(yamlfile.load(path))
    nodes = top.get("checks")
    if not isinstance(nodes, list) or not nodes:
        where = top.where("checks") if "checks" in top else str(path)
        raise UsageError(f"{where}: a suite needs `checks:` with a list of checks, each starting with `- name:`")
    _refuse_misplaced(top, settings_of(GROUPS["run"][0]), "belongs in a check")
    job = file_layer([JobSettings], top, besides=_OF_SUITE)
    pinned = resolve([JobSettings], [job]).of(JobSettings)
    checks: dict[str, Check] = {}
    for place, node in enumerate(nodes, 1):
        if not isinstance(node, Table) or not node:
            raise UsageError(f"{top.where('checks')}: check {place} needs `key: value` lines, such as `test: barrier`")
        check = _check(_plain(node), place, _env(top))
        if checks.setdefault(check.name, check) is not check:
            raise UsageError(f"{check.where}: two checks are named {check.name[:60]!r}; rename one")
    _value(top, "source", str)
    return Suite(
        name=_value(top, "name", str) or path.stem,
        checks=tuple(sorted(checks.values(), key=lambda check: not check.within_nodes)),
        job=job,
        min_ranks=_value(top, "min_ranks", units.rank_count),
        device=pinned.device.removeprefix("auto"),
        backend=pinned.backend.removeprefix("auto"),
        device_name=_value(top, "device_name", str) or "",
        written=_written(top),
    )


def _plain(table: Table) -> Table:
    """With its keys spelt our way."""
    plain = Table(table.path)
    for written, node in table.items():
        if (key := plain_key(written)) in plain:
            raise UsageError(f"{table.where(written)}: {key} is repeated from line {plain.lines[key]}; keep one")
        plain[key], plain.lines[key] = node, table.lines[written]
    _refuse_misplaced(plain, _OUTPUTS, "is not for a suite; pass it on the command line")
    return plain


def _written(node: Node) -> Any:
    if isinstance(node, Table):
        return {key: _written(value) for key, value in node.items()}
    return [_written(item) for item in node] if isinstance(node, list) else node


def _refuse_misplaced(table: Table, keys: Any, mend: str) -> None:
    if key := next((key for key in table if key in keys), None):
        raise UsageError(f"{table.where(key)}: {key} {mend}")


def _value(table: Table, key: str, parse: Callable[[str], T]) -> T | None:
    if key not in table:
        return None
    if not isinstance(text := table[key], str) or not text.strip():
        raise UsageError(f"{table.where(key)}: {key} needs one value; give it or delete the line")
    try:
        return parse(text.strip())
    except ValueError as error:
        raise UsageError(f"{table.where(key)}: {key} {text[:60]!r} {error}") from None


def _env(table: Table) -> dict[str, str]:
    variables = table.get("env", Table(table.path))
    if not isinstance(variables, Table):
        raise UsageError(f"{table.where('env')}: env needs names with values, such as {{NCCL_ALGO: Ring}}")
    for name, value in variables.items():
        if not _VARIABLE.fullmatch(name) or not isinstance(value, str) or "\0" in value:
            raise UsageError(
                f"{variables.where(name)}: {name[:60]!r} is not a variable with one value; write NAME: text"
            )
        if name.startswith("CCBENCH_") or name in HCCL_DEMO_VARIABLES:
            raise UsageError(f"{variables.where(name)}: {name} has no effect on a check; write the setting's own key")
    return {name: str(value) for name, value in variables.items()}


def _check(table: Table, place: int, suite_env: Mapping[str, str]) -> Check:
    _refuse_misplaced(table, settings_of(JobSettings), "holds for the whole launch; move it to the top of the suite")
    command, *others = [key for key in table if key in LIMITS and key != "run"] or ["run"]
    if others:
        raise UsageError(f"{table.where(others[0])}: a check has either {command} or {others[0]}; make two checks")
    known = LIMITS[command]
    own = table if command == "run" else _inner(table, command)
    if own is not table:
        file_layer([], table, besides=[*_OF_BOTH, *known, command])
        _refuse_misplaced(own, [key for key in table if key in known], "is given twice; keep one")
    group = GROUPS[command][0]
    besides = [*known, *_OF_BOTH, *LIMITS] if own is table else known
    settings = resolve([group], [file_layer([group], own, [key for key in besides if key != "run"])])
    values = {key: _value(own if key in own else table, key, limit.parse) for key, limit in known.items()}
    limits = {key: value for key, value in values.items() if value is not None}
    if "max_below_median" in limits and not settings.values["split"]:
        raise UsageError(f"{table.where('max_below_median')}: max_below_median compares groups; add `split: node`")
    _value(table, "source", str)
    return Check(
        name=_value(table, "name", str) or f"check {place}",
        command=command,
        settings=settings,
        limits=limits,
        env={**suite_env, **_env(table)},
        min_ranks=_value(table, "min_ranks", units.rank_count),
        written=_written(table),
        where=table.where(next(iter(table))),
    )


def _inner(table: Table, command: str) -> Table:
    """The mapping under links, overlap or probe. `links:` alone means the defaults, and `probe: gemm` that probe."""
    if isinstance(node := table[command], Table):
        return _plain(node)
    inner = Table(table.path)
    if node is not None and command != "probe":
        raise UsageError(f"{table.where(command)}: {command} takes its settings in braces; write {{}} for the defaults")
    if node is not None:
        inner[command], inner.lines[command] = node, table.lines[command]
    return inner
