"""Settings of `ccbench tune`."""

from dataclasses import dataclass, field, fields
from typing import Any

from ccbench.benchmarks.sweep.settings import SweepSettings
from ccbench.benchmarks.tune.variants import OWN_SETTINGS, Axis, parse_axes
from ccbench.core import units
from ccbench.settings.resolve import setting


def _as_in_run(key: str) -> Any:
    (own,) = (each for each in fields(SweepSettings) if each.name == key)
    return field(default=own.default, metadata=own.metadata)


@dataclass(frozen=True)
class TuneSettings:
    test: tuple[str, ...] = _as_in_run("test")
    vary: tuple[Axis, ...] = setting(
        (),
        parse_axes,
        f"A library's variable, or one of {', '.join(OWN_SETTINGS)}, and the values to try. An empty value unsets it, "
        "and a YAML list holds values with commas. Repeat it to try all combinations.",
        metavar="NAME=A,B",
        shown_default="NCCL's algorithms, protocols and channels, or Open MPI's algorithms",
        repeatable=True,
    )
    budget: float = setting(300.0, units.seconds, "The most time to spend, such as 10m.", metavar="TIME")
    workload: str | None = setting(
        None, str, "Tune the step of this `ccbench replay` workload, instead of tests and sizes.", metavar="FILE"
    )
    dtype: tuple[str, ...] = _as_in_run("dtype")
    op: tuple[str, ...] = _as_in_run("op")
    size: tuple[int, ...] | None = _as_in_run("size")
    min_size: int | None = _as_in_run("min_size")
    max_size: int | None = _as_in_run("max_size")
    factor: float | None = _as_in_run("factor")
    step: int | None = _as_in_run("step")
    iters: int | None = _as_in_run("iters")
    warmup: int | None = _as_in_run("warmup")
    root: int = _as_in_run("root")
    measure: str = _as_in_run("measure")
    placement: str | None = _as_in_run("placement")
    graph: int = _as_in_run("graph")
    register: str | None = _as_in_run("register")
    same_buffers: bool = _as_in_run("same_buffers")
    group: tuple[int, ...] | None = _as_in_run("group")


@dataclass(frozen=True)
class TuneOutputs:
    export: str | None = setting(
        None,
        str,
        "Write the variant that is best over all sizes, for a shell to source.",
        metavar="FILE",
        per_rank=True,
    )
    tuner_file: str | None = setting(
        None,
        str,
        "Write the winner for each range of sizes, as NCCL's tuner CSV or Open MPI's rules file.",
        metavar="FILE",
        per_rank=True,
    )
