"""A sweep in the layout that nccl-tests prints, and as the JSON of its -J.

Parsers take the table to start after the last line that says out-of-place, so no comment below the titles may.
"""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from statistics import fmean, pstdev
from typing import NamedTuple

from ccbench.benchmarks.sweep.row import SweepRow
from ccbench.collectives.definitions import COLLECTIVES
from ccbench.compat.layout import ToolLayout
from ccbench.compat.nccl_tests.flags import NcclCommand
from ccbench.core.errors import Exit, Failure, Finding, Topic
from ccbench.core.masking import masked
from ccbench.core.statement import Statement
from ccbench.core.text import figure, printable
from ccbench.core.topology import Topology
from ccbench.measure.stats import percentile
from ccbench.results.records import Outcome, Run

MIN_BW_SHARE = 0.9  # of NCCL_TESTS_MIN_BW


class Cells(NamedTuple):
    """One column group. The layout has no empty cell, so a bandwidth that does not exist is 0."""

    time_us: float
    algbw_GBps: float
    busbw_GBps: float
    wrong: int | None
    iterations_us: tuple[float, ...] = ()  # under -I


@dataclass(frozen=True)
class NcclLine:
    row: SweepRow  # of rank 0's group, for the size, count and type
    redop: str
    root: int
    out_of_place: Cells
    in_place: Cells


def colours(run: Run) -> list[int]:
    """Each rank's group, as NCCL_TESTS_SPLIT numbers it."""
    if not (rule := run.settings.get("split")):
        return [0] * len(run.ranks)
    groups = Topology.of([""] * len(run.ranks)).split(rule)
    colour = {rank: group.numbers[0] for group, members in groups.items() for rank in members}
    return [colour[rank] for rank in range(len(run.ranks))]


class NcclLines:
    """Joins our rows into nccl-tests' lines. A line has both placements of one size, over all groups of a split.

    It stores the lines only if asked to `keep` them, so that `-N 0` can run for ever.
    """

    def __init__(self, run: Run, keep: bool = False) -> None:
        self.run = run
        self.kept: list[NcclLine] = []
        self.count = 0
        self.out_of_bounds = 0  # rows with wrong data
        self._keep = keep
        self._total_GBps = 0.0
        self._groups = len(set(colours(run)))
        self._rows_each = self._groups * (2 if run.settings["placement"] == "both" else 1)
        self._pending: list[SweepRow] = []

    @property
    def mean_busbw_GBps(self) -> float:
        """Over both column groups, and with the rows of 0 bytes."""
        return self._total_GBps / (2 * self.count) if self.count else 0.0

    def add(self, row: SweepRow) -> NcclLine | None:
        """The line that this row completes."""
        self.out_of_bounds += row.status == "wrong"
        if row.time_us is not None:
            self._pending.append(row)
        if len(self._pending) < self._rows_each:
            return None
        rows, self._pending = self._pending, []
        line = self._line(rows[: self._groups], rows[-self._groups :])
        self.count += 1
        self._total_GBps += line.out_of_place.busbw_GBps + line.in_place.busbw_GBps
        if self._keep:
            self.kept.append(line)
        return line

    def _line(self, first: Sequence[SweepRow], last: Sequence[SweepRow]) -> NcclLine:
        row, settings = first[0], self.run.settings
        redop = row.op or {"send_recv": settings["op"][0], "hypercube": ""}.get(row.test, "none")
        out_of_place = _pooled(first, settings["ranks_time"], counts_wrong=True)
        in_place = _pooled(last, settings["ranks_time"], counts_wrong=COLLECTIVES[row.test].has_in_place)
        return NcclLine(row, redop, -1 if row.root is None else row.root, out_of_place, in_place)


def _pooled(rows: Sequence[SweepRow], ranks_time: str, counts_wrong: bool) -> Cells:
    """nccl-tests takes the time over the ranks of all groups, and works out the bandwidth for rank 0's group."""
    times_us = [row.time_us or 0.0 for row in rows]
    of_each_rank = [time_us for time_us, row in zip(times_us, rows, strict=True) for _ in range(row.nranks or 0)]
    by_choice = {"rank0": times_us[0], "mean": fmean(of_each_rank), "min": min(times_us), "max": max(times_us)}
    time_us = by_choice[ranks_time]
    scale = times_us[0] / time_us
    checked = counts_wrong and all(row.wrong is not None for row in rows)
    wrong = sum(row.wrong or 0 for row in rows) if checked else None
    speeds = (rows[0].algbw_GBps or 0.0) * scale, (rows[0].busbw_GBps or 0.0) * scale
    iterations_us = tuple(map(max, zip(*(row.iteration_times_us for row in rows), strict=True)))
    return Cells(rows[0].issue_us or time_us, *speeds, wrong, iterations_us)


def _per_iteration(times_us: Sequence[float]) -> dict[str, float]:
    """Under the names that the JSON has."""
    shares = {f"p{share}_us": percentile(times_us, share / 100) for share in (50, 95, 99)}
    mean, deviation = fmean(times_us), pstdev(times_us)
    figures = {"min_us": min(times_us), "max_us": max(times_us), "avg_us": mean, **shares, "stdev_us": deviation}
    return figures | {"cv_pct": 100 * deviation / mean if mean else 0.0}


def bandwidth_verdict(lines: NcclLines, min_busbw_GBps: float | None) -> Finding | None:
    """The failure, if the run does not meet NCCL_TESTS_MIN_BW."""
    if not min_busbw_GBps or not lines.count:
        return None
    limit = f"NCCL_TESTS_MIN_BW={min_busbw_GBps:g}"
    if lines.run.settings.get("share_device") and lines.run.device != "cpu":
        said = Statement("ranks that share a device pass no speed limit", limit, "give each rank a device of its own")
    elif lines.mean_busbw_GBps < MIN_BW_SHARE * min_busbw_GBps:
        evidence = f"{lines.mean_busbw_GBps:.4g} GB/s is below {MIN_BW_SHARE:.0%} of {limit}"
        said = Statement("the mean bus bandwidth is too low", evidence, "run `ccbench links` to find a slow host")
    else:
        return None
    return Finding.of(Topic.TOOL_LIMIT, said, exit_code=Exit.VERDICT)


TIME_FORMAT = "%Y-%m-%d %H:%M:%S"
_LEAD_WIDTHS, _GROUP_WIDTHS = (12, 12, 8, 6, 6), (7, 6, 6, 6, 7, 7, 7, 7)
# Each column's name and unit.
_LEAD = [("size", "(B)"), ("count", "(elements)"), ("type", ""), ("redop", ""), ("root", "")]
_GROUP = [("algbw", "(GB/s)"), ("busbw", "(GB/s)"), ("#wrong", "")]  # after the time
_PER_ITERATION = [("i_min", "(us)"), ("i_max", "(us)"), ("i_p99", "(us)"), ("i_cv%", "(%)")]
_JSON_VERSION = 3
_JSON_CELLS = ("alg_bw", "bus_bw", "nwrong")


class DeviceLine(NamedTuple):
    """Under the names that the JSON has."""

    rank: int
    group: int
    pid: int
    hostname: str
    device: int
    device_hex: str
    device_info: str


def devices(run: Run) -> Iterator[DeviceLine]:
    for rank, colour in zip(run.ranks, colours(run), strict=True):
        kind, _, index = rank.device.partition(":")
        name = f"CPU {rank.device_name}" if kind == "cpu" else rank.device_name
        yield DeviceLine(rank.rank, colour, rank.pid or 0, rank.host, int(index or 0), rank.pci[:10] or kind, name)


class NcclTable(ToolLayout[SweepRow]):
    def __init__(self, command: NcclCommand) -> None:
        super().__init__(SweepRow)
        self._command = command
        self._lacks: set[str] = set()

    def begin(self, run: Run) -> None:
        self._lines = NcclLines(run)
        print("#", *map(printable, self._opening(run)), sep="\n")

    def end(self, outcome: Outcome) -> None:
        # Scripts take the footer as the sign of a run that reached its end.
        has_footer = self.rows_seen and self._lines.count and outcome.complete
        self.end_with(self._footer(self._lines) if has_footer else (), outcome)

    def _opening(self, run: Run) -> Iterator[str]:
        command, settings, convention = self._command, run.settings, self._command.sweep.convention
        step = f"{settings['factor']:.12g}(factor)" if settings["factor"] else f"{settings['step']}(bytes)"
        smallest = 0 if convention.from_zero else settings["min_size"]
        yield f"# Collective test starting: {command.program}"
        yield (
            f"# nThread {command.threads} nGpus {command.gpus} minBytes {smallest} "
            f"maxBytes {settings['max_size']} step: {step} warmup iters: {settings['warmup']} "
            f"iters: {settings['iters']} agg iters: {convention.aggregate} validation: {convention.exact_checks} "
            f"graph: {settings['graph']} unalign: {convention.unalign}"
        )
        if settings["measure"] == "latency":
            yield "# Blocking Enabled: an untimed barrier stands before each operation"
        elif convention.waits:
            yield f"# Blocking Enabled: each operation waits for: {convention.waits}"
        yield from ("#", "# Using devices")
        for device in devices(run):
            yield "#  Rank {:2} Group {:2} Pid {:6} on {:>10} device {:2} [{}] {}".format(*device)
        in_place_width = 67 if convention.iteration_times else 31
        titles = f"#{'out-of-place':>74}{'in-place':>{in_place_width}}{'':10}"
        yield from ("#", f"#{'in-place':>72}" if self._only_in_place else titles)
        group = [("cputime" if convention.issue_time else "time", "(us)"), *_GROUP]
        if convention.iteration_times:
            group += _PER_ITERATION
        for line, stamp in enumerate(("timestamp", TIME_FORMAT)):
            cells = [column[line] for column in group]
            titles = self._columns([column[line] for column in _LEAD], cells, cells)
            titles += self._choice(("algo", "proto", "nchannels") if line == 0 else ("", "", ""))
            yield f"#{titles[1:]} " + (f"{stamp:>19}" if command.timestamps else "")

    def _choice(self, cells: Sequence[object]) -> str:
        """Under -U and -A, after both column groups, as rccl-tests prints them."""
        return "  {:>8}  {:>8}  {:>10}".format(*cells) if self.run.settings.get("explain") else ""

    @property
    def _only_in_place(self) -> bool:
        return self._command.sweep.options.placement == "in"

    def _columns(self, lead: Sequence[object], out_of_place: Sequence[object], in_place: Sequence[object]) -> str:
        parts = [
            (lead, _LEAD_WIDTHS),
            *([] if self._only_in_place else [(out_of_place, _GROUP_WIDTHS)]),
            (in_place, _GROUP_WIDTHS),
        ]
        return "  ".join(
            str(cell).rjust(width) for cells, widths in parts for cell, width in zip(cells, widths, strict=False)
        )

    def show(self, row: SweepRow) -> None:
        what = " ".join(filter(None, [row.dtype, row.op]))
        if row.status == "wrong":
            group = f", group {row.group}" if row.group != "all" else ""
            print(f"# wrong data in {what} at {row.size_bytes} bytes{group}: {printable(row.reason)}")
        elif row.status == "unsupported" and what not in self._lacks:
            self._lacks.add(what)
            print(f"# {what} is left out: {row.reason}")
        if line := self._lines.add(row):
            print(self._line(line))

    def _line(self, line: NcclLine) -> str:
        row = line.row
        start = (row.size_bytes, row.count, row.dtype, line.redop, line.root)
        stamp = f"  {datetime.now():{TIME_FORMAT}}" if self._command.timestamps else ""
        groups = (_cells(cells, self._command.skipped_iterations) for cells in (line.out_of_place, line.in_place))
        choice = self._choice([cell or "N/A" for cell in (row.algorithm, row.protocol, row.channels)])
        return self._columns(start, *groups) + choice + stamp

    def _footer(self, lines: NcclLines) -> list[str]:
        limit = self._command.min_busbw_GBps
        verdict = ""
        if limit is not None:
            verdict = "FAILED" if bandwidth_verdict(lines, limit) else "OK"
        return [
            f"# Out of bounds values : {lines.out_of_bounds} {'FAILED' if lines.out_of_bounds else 'OK'}",
            f"# Avg bus bandwidth    : {figure(lines.mean_busbw_GBps, 6)} {verdict}",
            "#",
            f"# Collective test concluded: {self._command.program}",
            "#",
        ]


def _cells(cells: Cells, skipped: int) -> tuple[object, ...]:
    wrong = "N/A" if cells.wrong is None else cells.wrong
    shown = [_fitted(cells.time_us, 7), _fitted(cells.algbw_GBps, 6), _fitted(cells.busbw_GBps, 6), wrong]
    if cells.iterations_us:
        figures = _per_iteration(cells.iterations_us[skipped:])
        shown += [_fitted(figures[name], 7) for name in ("min_us", "max_us", "p99_us", "cv_pct")]
    return tuple(shown)


def _fitted(value: float, width: int) -> str:
    """Two decimals, or one. nccl-tests goes on to none and to an exponent, which PerfKitBenchmarker misreads."""
    return text if len(text := f"{value:.2f}") <= width else f"{value:.1f}"


def json_document(command: NcclCommand, lines: NcclLines, failure: Failure | None) -> str:
    """The file of -J. A broken run's has no verdicts. `env` holds only the libraries' tuning."""
    run, limit = lines.run, command.min_busbw_GBps
    fast_enough = "unchecked" if limit is None else _text(not bandwidth_verdict(lines, limit))
    verdicts = {
        "out_of_bounds": {"count": lines.out_of_bounds, "okay": _text(not lines.out_of_bounds)},
        "average_bus_bandwidth": {"bandwidth": lines.mean_busbw_GBps, "okay": fast_enough},
    }
    whole = {
        "version": _JSON_VERSION,
        "start_time": f"{datetime.fromisoformat(run.started).astimezone():{TIME_FORMAT}}",
        "args": [command.program, *map(masked, command.arguments)],
        "env": [f"{name}={value}" for name, value in run.tuning.items()],
        "nccl_version": _nccl_version(run),
        "config": _config(command, run),
        "results": [_result(command, line) for line in lines.kept],
        **(verdicts if lines.count and not failure else {}),
        "errors": [masked(failure.text) if failure else ""],
        "end_time": f"{datetime.now():{TIME_FORMAT}}",
        "ccbench": {"run_id": run.run_id, "backend": run.backend, "device": run.device, "notes": run.notes},
    }
    return json.dumps(whole) + "\n"


def _text(truth: bool) -> str:
    """The JSON has its booleans as text."""
    return "true" if truth else "false"


def _nccl_version(run: Run) -> int | None:
    if not (dotted := run.versions.get("nccl") or run.versions.get("rccl")):
        return None
    major, minor, patch = (int(part) for part in dotted.split(".")[:3])
    return major * 10000 + minor * 100 + patch


def _config(command: NcclCommand, run: Run) -> dict[str, object]:
    settings = run.settings
    factor = settings["factor"]
    return {
        "nthreads": command.threads,
        "ngpus": command.gpus,
        "minimum_bytes": settings["min_size"],
        "maximum_bytes": settings["max_size"],
        **({"step_factor": factor if factor % 1 else int(factor)} if factor else {"step_bytes": settings["step"]}),
        "warmup_iters": settings["warmup"],
        "iterations": settings["iters"],
        "aggregated_iterations": command.sweep.convention.aggregate,
        "validation": command.sweep.convention.exact_checks,
        "graph": settings["graph"],
        "blocking_collectives": _text(settings["measure"] == "latency" or bool(command.sweep.convention.waits)),
        "per_iter_timing": _text(command.sweep.convention.iteration_times),
        "per_iter_skip": command.skipped_iterations,
        "parallel_init": "true",
        "devices": [device._asdict() for device in devices(run)],
    }


def _result(command: NcclCommand, line: NcclLine) -> dict[str, object]:
    names = ("cpu_time" if command.sweep.convention.issue_time else "time", *_JSON_CELLS)
    skipped = command.skipped_iterations
    groups: dict[str, object] = {}
    for key, cells in (("out_of_place", line.out_of_place), ("in_place", line.in_place)):
        groups[key] = dict(zip(names, cells, strict=False))
        if times_us := cells.iterations_us:
            groups[f"{key}_per_iter"] = {
                "skipped_iterations": skipped,
                **_per_iteration(times_us[skipped:]),
                "times_us": times_us,
            }
    if command.sweep.options.placement == "in":
        groups["out_of_place"] = None
    choice = {"algo": line.row.algorithm, "proto": line.row.protocol, "nchannels": line.row.channels}
    return {
        "size": line.row.size_bytes,
        "count": line.row.count,
        "type": line.row.dtype,
        "redop": line.redop,
        "root": f"{line.root:6}",
        **groups,
        **(choice if command.sweep.settings.values["explain"] else {}),
        "actual_iterations": line.row.iters,
        "experiment_name": "",
    }
