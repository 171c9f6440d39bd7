"""A sweep in the layout that nccl-tests prints, and as the JSON of its -J.

Parsers take the table to start after the last line that says out-of-place, so no comment below the titles may.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from ccbench.benchmarks.sweep.row import SweepRow
from ccbench.compat.nccl_tests.lines import Cells, NcclLine, NcclLines, bandwidth_verdict, colours
from ccbench.core.findings import Failure, Finding
from ccbench.core.text import figure, printable
from ccbench.results.records import Outcome, Record, Run
from ccbench.views.header import header

TIME_FORMAT = "%Y-%m-%d %H:%M:%S"
_WIDTHS = (12, 12, 8, 6, 6, 7, 6, 6, 6, 7, 6, 6, 6)
_NAMES = ("size", "count", "type", "redop", "root", *("time", "algbw", "busbw", "#wrong") * 2)
_UNITS = ("(B)", "(elements)", "", "", "", *("(us)", "(GB/s)", "(GB/s)", "") * 2)
_JSON_VERSION = 3


@dataclass(frozen=True)
class Echo:
    """What nccl-tests repeats of its command line, and our settings do not hold."""

    program: str
    arguments: tuple[str, ...]
    threads: int
    gpus: int
    checks: int
    timestamps: bool
    min_busbw_GBps: float | None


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


class NcclTable:
    def __init__(self, echo: Echo) -> None:
        self._echo = echo
        self._lines: NcclLines | None = None
        self._lacks: set[str] = set()
        self._findings: list[str] = []

    def __call__(self, record: Record) -> None:
        if isinstance(record, Run):
            self._lines = NcclLines(record)
            print(header(record), "#", *map(printable, self._opening(record)), sep="\n")
        elif isinstance(record, SweepRow) and self._lines:
            self._remark(record)
            if line := self._lines.add(record):
                print(self._line(line))
        elif isinstance(record, Finding) and not record.ends_run:
            self._findings.append(f"# {printable(record.text)}")
        elif isinstance(record, Outcome):
            # Scripts take the footer as the sign of a run that reached its end.
            footer = self._footer(self._lines) if self._lines and self._lines.count and record.complete else ()
            print(*footer, *self._findings, f"# {printable(record.text)}", sep="\n")

    def _opening(self, run: Run) -> Iterator[str]:
        echo, settings = self._echo, run.settings
        step = f"{settings['factor']:.12g}(factor)" if settings["factor"] else f"{settings['step']}(bytes)"
        yield f"# Collective test starting: {echo.program}"
        yield (
            f"# nThread {echo.threads} nGpus {echo.gpus} minBytes {settings['min_size']} "
            f"maxBytes {settings['max_size']} step: {step} warmup iters: {settings['warmup']} "
            f"iters: {settings['iters']} agg iters: 1 validation: {echo.checks} graph: {settings['graph']} unalign: 0"
        )
        if settings["measure"] == "latency":
            yield "# Blocking Enabled: an untimed barrier stands before each operation"
        yield from ("#", "# Using devices")
        for device in devices(run):
            yield "#  Rank {:2} Group {:2} Pid {:6} on {:>10} device {:2} [{}] {}".format(*device)
        yield from ("#", f"#{'out-of-place':>74}{'in-place':>31}{'':10}")
        for titles, stamp in ((_NAMES, "timestamp"), (_UNITS, TIME_FORMAT)):
            yield f"#{_columns(titles)[1:]} " + (f"{stamp:>19}" if echo.timestamps else "")

    def _remark(self, row: SweepRow) -> None:
        what = " ".join(filter(None, [row.dtype, row.op]))
        if row.status == "wrong":
            group = f", group {row.group}" if row.group != "all" else ""
            print(f"# wrong data in {what} at {row.size_bytes} bytes{group}: {printable(row.reason)}")
        elif row.status == "unsupported" and what not in self._lacks:
            self._lacks.add(what)
            print(f"# {what} is left out: {row.reason}")

    def _line(self, line: NcclLine) -> str:
        row = line.row
        start = (row.size_bytes, row.count, row.dtype, line.redop, line.root)
        stamp = f"  {datetime.now():{TIME_FORMAT}}" if self._echo.timestamps else ""
        return _columns((*start, *_cells(line.out_of_place), *_cells(line.in_place))) + stamp

    def _footer(self, lines: NcclLines) -> list[str]:
        limit = self._echo.min_busbw_GBps
        verdict = "" if limit is None else "FAILED" if bandwidth_verdict(lines, limit) else "OK"
        return [
            f"# Out of bounds values : {lines.out_of_bounds} {'FAILED' if lines.out_of_bounds else 'OK'}",
            f"# Avg bus bandwidth    : {figure(lines.mean_busbw_GBps, 6)} {verdict}",
            "#",
            f"# Collective test concluded: {self._echo.program}",
            "#",
        ]


def _columns(cells: tuple[object, ...]) -> str:
    return "  ".join(str(cell).rjust(width) for cell, width in zip(cells, _WIDTHS, strict=True))


def _cells(cells: Cells) -> tuple[object, ...]:
    wrong = "N/A" if cells.wrong is None else cells.wrong
    return _fitted(cells.time_us, 7), _fitted(cells.algbw_GBps, 6), _fitted(cells.busbw_GBps, 6), wrong


def _fitted(value: float, width: int) -> str:
    """nccl-tests goes on to drop the point and then to an exponent, both of which PerfKitBenchmarker misreads."""
    return text if len(text := f"{value:.2f}") <= width else f"{value:.1f}"


def json_document(echo: Echo, lines: NcclLines, failure: Failure | None) -> str:
    """That of a broken run has no verdicts. `env` holds the libraries' tuning, never the whole environment."""
    run, limit = lines.run, echo.min_busbw_GBps
    fast_enough = "unchecked" if limit is None else _text(not bandwidth_verdict(lines, limit))
    verdicts = {
        "out_of_bounds": {"count": lines.out_of_bounds, "okay": _text(not lines.out_of_bounds)},
        "average_bus_bandwidth": {"bandwidth": lines.mean_busbw_GBps, "okay": fast_enough},
    }
    whole = {
        "version": _JSON_VERSION,
        "start_time": f"{datetime.fromisoformat(run.started).astimezone():{TIME_FORMAT}}",
        "args": [echo.program, *echo.arguments],
        "env": [f"{name}={value}" for name, value in run.tuning.items()],
        "nccl_version": _nccl_version(run),
        "config": _config(echo, run),
        "results": [_result(line) for line in lines.kept],
        **(verdicts if lines.count and not failure else {}),
        "errors": [failure.text if failure else ""],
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


def _config(echo: Echo, run: Run) -> dict[str, object]:
    settings = run.settings
    factor = settings["factor"]
    return {
        "nthreads": echo.threads,
        "ngpus": echo.gpus,
        "minimum_bytes": settings["min_size"],
        "maximum_bytes": settings["max_size"],
        **({"step_factor": factor if factor % 1 else int(factor)} if factor else {"step_bytes": settings["step"]}),
        "warmup_iters": settings["warmup"],
        "iterations": settings["iters"],
        "aggregated_iterations": 1,
        "validation": echo.checks,
        "graph": settings["graph"],
        "blocking_collectives": _text(settings["measure"] == "latency"),
        "per_iter_timing": "false",
        "per_iter_skip": 0,
        "parallel_init": "true",
        "devices": [device._asdict() for device in devices(run)],
    }


def _result(line: NcclLine) -> dict[str, object]:
    return {
        "size": line.row.size_bytes,
        "count": line.row.count,
        "type": line.row.dtype,
        "redop": line.redop,
        "root": f"{line.root:6}",
        "out_of_place": _json_cells(line.out_of_place),
        "in_place": _json_cells(line.in_place),
        "actual_iterations": line.row.iters,
        "experiment_name": "",
    }


def _json_cells(cells: Cells) -> dict[str, float | None]:
    return {"time": cells.time_us, "alg_bw": cells.algbw_GBps, "bus_bw": cells.busbw_GBps, "nwrong": cells.wrong}
