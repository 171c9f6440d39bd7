"""A suite: checks, each a measurement and the limits that its rows must meet."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from ccbench.accept.require import BETWEEN_HOSTS, Requirement, read_requirement, shows_path
from ccbench.benchmarks.benchmark import Benchmark, Plan
from ccbench.benchmarks.registry import BENCHMARKS, DEFAULT
from ccbench.core import units
from ccbench.core.errors import UsageError, suggestion
from ccbench.core.masking import learn_secrets, masked_settings
from ccbench.results.stored import WITHOUT_BLAMED, flat_check
from ccbench.settings import yamlfile
from ccbench.settings.job import OUTPUT_KEYS, JobSettings
from ccbench.settings.resolve import Given, Layer, file_layer, plain_key, resolve, settings_of
from ccbench.settings.tuning import HCCL_DEMO_VARIABLE
from ccbench.settings.yamlfile import Node, YamlTable
from ccbench.verdict.assessment import Criteria

T = TypeVar("T")
SHIPPED = Path(__file__).parents[1] / "suites"

# The keys that are no settings: of a check or a suite, of a check only, and of a suite only.
_OF_BOTH = ("name", "source", "env", "min_ranks", "require")
_OF_CHECK = (*_OF_BOTH, "allow_unsupported")
_OF_SUITE = (*_OF_BOTH, "device_name", "checks")
_VARIABLE = re.compile(r"[A-Za-z_]\w*", re.ASCII)


@dataclass(frozen=True)
class Check:
    name: str
    limits: Mapping[str, float]
    env: Mapping[str, str]  # including the suite's
    min_ranks: int | None  # that each of its groups must have
    benchmark: Benchmark[Any, Any]
    plan: Plan
    written: Mapping[str, Any]  # its keys as text, as the suite has them
    allows_unsupported: bool = False  # the backend may lack some of its rows, though not all
    require: Requirement = field(default_factory=dict)  # including those keys of the suite's that apply
    rerun_of: str = ""  # the check that it repeats without the blamed hosts

    @property
    def criteria(self) -> Criteria:
        return Criteria(
            self.limits,
            self.plan.settings.values,
            is_check=True,
            allows_unsupported=self.allows_unsupported,
            written=flat_check(dict(self.written)),
        )

    @property
    def record(self) -> dict[str, Any]:
        """What a run stores of it, without secrets."""
        env = {"env": dict(self.env)} if self.env else {}
        return dict(masked_settings({**self.written, "name": self.name, **env}))


@dataclass(frozen=True)
class Suite:
    name: str
    checks: tuple[Check, ...]  # in the order in which they run
    job: Layer  # the settings of the whole launch, such as `timeout`
    min_ranks: int | None
    device: str  # empty for any, like the next two
    backend: str
    device_name: str
    written: Mapping[str, Any]

    @property
    def needs_backend(self) -> bool:
        return any(check.benchmark.needs_backend for check in self.checks)

    @property
    def record(self) -> dict[str, Any]:
        """What a run stores of it. It is a suite itself."""
        return {
            **masked_settings(dict(self.written)),
            "name": self.name,
            "checks": [check.record for check in self.checks],
        }


def shipped() -> dict[str, Path]:
    return {path.stem.lower(): path for path in sorted(SHIPPED.glob("*.yaml"))}


def find(name: str) -> Path:
    """A file, else the shipped suite of that name."""
    path = Path(name)
    if path.name != name or path.suffix or path.is_file():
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
    _refuse_misplaced(top, settings_of(BENCHMARKS[DEFAULT].settings), "belongs in a check")
    job = file_layer([JobSettings], top, besides=_OF_SUITE)
    pinned = resolve([JobSettings], [job]).of(JobSettings)
    checks: dict[str, Check] = {}
    for place, node in enumerate(nodes, 1):
        if not isinstance(node, YamlTable) or not node:
            raise UsageError(f"{top.where('checks')}: check {place} needs `key: value` lines, such as `test: barrier`")
        check = _check(_plain(node), place, top)
        if check.name.endswith(WITHOUT_BLAMED):
            kept = f"{WITHOUT_BLAMED.strip()} ends the names that --without-blamed gives"
            raise UsageError(f"{node.where(next(iter(node)))}: {kept}; rename {check.name[:60]!r}")
        if checks.setdefault(check.name, check) is not check:
            raise UsageError(f"{node.where(next(iter(node)))}: two checks are named {check.name[:60]!r}; rename one")
    _value(top, "source", str)  # only checked: it is a note for readers
    for key in read_requirement(top):
        if not any(key in check.require for check in checks.values()):
            fix = "add one with a `test:`" + (" and without `split: node`" if key in BETWEEN_HOSTS else "")
            raise UsageError(f"{top.where('require')}: no check of this suite can show {key}; {fix}")
    return Suite(
        name=_value(top, "name", str) or path.stem,
        checks=tuple(sorted(checks.values(), key=lambda check: not check.plan.within_nodes)),
        job=job,
        min_ranks=_value(top, "min_ranks", units.rank_count),
        device=pinned.device.removeprefix("auto"),
        backend=pinned.backend.removeprefix("auto"),
        device_name=_value(top, "device_name", str) or "",
        written=_written(top),
    )


def _plain(table: YamlTable) -> YamlTable:
    """A copy with its keys in their standard spelling: `Min-BusBW` becomes `min_busbw`."""
    plain = YamlTable(table.path)
    for written, node in table.items():
        if (key := plain_key(written)) in plain:
            raise UsageError(f"{table.where(written)}: {key} is repeated from line {plain.lines[key]}; keep one")
        plain[key], plain.lines[key] = node, table.lines[written]
    _refuse_misplaced(plain, OUTPUT_KEYS, "is not for a suite; pass it on the command line")
    return plain


def _written(node: Node) -> Any:
    if isinstance(node, YamlTable):
        return {key: _written(value) for key, value in node.items()}
    return [_written(item) for item in node] if isinstance(node, list) else node


def _refuse_misplaced(table: YamlTable, keys: Any, fix: str) -> None:
    if key := next((key for key in table if key in keys), None):
        raise UsageError(f"{table.where(key)}: {key} {fix}")


def _value(table: YamlTable, key: str, parse: Callable[[str], T]) -> T | None:
    if key not in table:
        return None
    if not isinstance(text := table[key], str) or not text.strip():
        raise UsageError(f"{table.where(key)}: {key} needs one value; give it or delete the line")
    try:
        return parse(text.strip())
    except ValueError as error:
        raise UsageError(f"{table.where(key)}: {key} {text[:60]!r} {error}") from None


def _env(table: YamlTable) -> dict[str, str]:
    variables = table.get("env", YamlTable(table.path))
    if not isinstance(variables, YamlTable):
        raise UsageError(f"{table.where('env')}: env needs names with values, such as {{NCCL_ALGO: Ring}}")
    for name, value in variables.items():
        if not _VARIABLE.fullmatch(name) or not isinstance(value, str) or "\0" in value:
            raise UsageError(
                f"{variables.where(name)}: {name[:60]!r} is not a variable with one value; write NAME: text"
            )
        if name.startswith("CCBENCH_") or HCCL_DEMO_VARIABLE.match(name):
            raise UsageError(f"{variables.where(name)}: {name} has no effect on a check; write the setting's own key")
    learn_secrets(env := {name: str(value) for name, value in variables.items()})
    return env


def _check(table: YamlTable, place: int, top: YamlTable) -> Check:
    _refuse_misplaced(table, settings_of(JobSettings), "holds for the whole launch; move it to the top of the suite")
    named = [command for command in BENCHMARKS if command != DEFAULT]
    command, *others = [key for key in table if key in named] or [DEFAULT]
    if others:
        raise UsageError(f"{table.where(others[0])}: a check has either {command} or {others[0]}; make two checks")
    benchmark = BENCHMARKS[command]
    known = benchmark.limits
    # `own` holds the benchmark's settings: the check itself for `run`, and else the mapping under the command's name.
    # A limit may stand in either.
    if command == DEFAULT:
        own, besides = table, [*known, *_OF_CHECK, *named]
    else:
        own, besides = _inner(table, benchmark), list(known)
        misplaced = settings_of(benchmark.settings).keys() - {*_OF_CHECK, *known, command}
        _refuse_misplaced(table, misplaced, f"is a key of {command}; indent it under `{command}:`")
        file_layer([], table, besides=[*_OF_CHECK, *known, command])  # refuses any other key
        _refuse_misplaced(own, [key for key in table if key in known], "is given twice; keep one")
    layers = [file_layer([benchmark.settings], own, besides)]
    # A lone limit brings the settings that it needs, as max_p99_us does `measure: latency`. Beside another limit,
    # those would change the other's figure too.
    given = [key for key in known if key in own or key in table]
    if len(given) == 1:
        layers.append({key: Given(text, "file", given[0]) for key, text in known[given[0]].needs.items()})
    plan = benchmark.plan.of(resolve([benchmark.settings], layers))
    limits = {}
    for key, limit in known.items():
        home = own if key in own else table
        if (value := _value(home, key, limit.parse)) is not None:
            if problem := limit.problem(plan):
                raise UsageError(f"{home.where(key)}: {problem}")
            limits[key] = value
    _value(table, "source", str)
    return Check(
        name=_value(table, "name", str) or f"check {place}",
        benchmark=benchmark,
        plan=plan,
        limits=limits,
        env={**_env(top), **_env(table)},
        min_ranks=_value(table, "min_ranks", units.rank_count),
        written=_written(table),
        allows_unsupported=bool(_value(table, "allow_unsupported", units.boolean)),
        require=_requirement(table, top, benchmark, plan),
    )


def _requirement(table: YamlTable, top: YamlTable, benchmark: Benchmark[Any, Any], plan: Plan) -> Requirement:
    """The suite's keys hold for each check that can show them."""
    own = read_requirement(table)
    if own and not shows_path(benchmark):
        raise UsageError(
            f"{table.where('require')}: {benchmark.command} does not show the path; move require to a test"
        )
    inherited = read_requirement(top) if shows_path(benchmark) else {}
    if plan.within_nodes:  # it uses no network
        inherited = {key: value for key, value in inherited.items() if key not in BETWEEN_HOSTS}
    return inherited | own


def _inner(table: YamlTable, benchmark: Benchmark[Any, Any]) -> YamlTable:
    """The mapping under a benchmark's name. `links:` alone means the defaults, and `probe: gemm` that probe."""
    command, inner = benchmark.command, YamlTable(table.path)
    if isinstance(node := table[command], YamlTable):
        return _plain(node)
    if node is not None:
        if command not in settings_of(benchmark.settings):
            raise UsageError(
                f"{table.where(command)}: {command} takes its settings in braces; write {{}} for the defaults"
            )
        inner[command], inner.lines[command] = node, table.lines[command]
    return inner
