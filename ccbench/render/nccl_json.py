"""The JSON of nccl-tests' -J. It has booleans and the root as text, and so must we."""

import json
from datetime import datetime

from ccbench.analysis.nccl_lines import Cells, Line, Lines, bandwidth_verdict
from ccbench.render.nccl_table import TIME_FORMAT, Echo, devices
from ccbench.results.records import Finding, Run

_VERSION = 3


def document(echo: Echo, lines: Lines, failure: Finding | None) -> str:
    """That of a broken run has no verdicts. `env` holds the libraries' tuning, never the whole environment."""
    run, limit = lines.run, echo.min_busbw_GBps
    fast_enough = "unchecked" if limit is None else _text(not bandwidth_verdict(lines, limit))
    verdicts = {
        "out_of_bounds": {"count": lines.out_of_bounds, "okay": _text(not lines.out_of_bounds)},
        "average_bus_bandwidth": {"bandwidth": lines.mean_busbw_GBps, "okay": fast_enough},
    }
    whole = {
        "version": _VERSION,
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


def _result(line: Line) -> dict[str, object]:
    return {
        "size": line.row.size_bytes,
        "count": line.row.count,
        "type": line.row.dtype,
        "redop": line.redop,
        "root": f"{line.root:6}",
        "out_of_place": _cells(line.out_of_place),
        "in_place": _cells(line.in_place),
        "actual_iterations": line.row.iters,
        "experiment_name": "",
    }


def _cells(cells: Cells) -> dict[str, float | None]:
    return {"time": cells.time_us, "alg_bw": cells.algbw_GBps, "bus_bw": cells.busbw_GBps, "nwrong": cells.wrong}
