"""A suite as the stages of one launch. Checks that follow each other with the same variables share their workers."""

from __future__ import annotations

import gc
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from typing import TYPE_CHECKING

from ccbench.analysis.links.schedule import Cluster
from ccbench.benchmarks.links import plan as links_plan
from ccbench.benchmarks.plan import Sweep
from ccbench.config.job import JobSettings
from ccbench.config.links import LinkSettings
from ccbench.config.overlap import refuse_contradictions
from ccbench.config.probe import PROBES, checked_cases
from ccbench.config.suite import Check, Suite
from ccbench.errors import Exit, UsageError
from ccbench.job.stage import Planned, Stage
from ccbench.results.records import Finding, Row
from ccbench.results.stored import FINISHED

if TYPE_CHECKING:
    from ccbench.job.join import Job

Records = Iterable[Planned | Row | Finding]


@dataclass(frozen=True)
class Measurement:
    check: Check
    work: Callable[[Job], Records]
    vet: Callable[[int], object] = lambda nranks: None


def _refused(error: UsageError) -> Finding:
    """What all ranks refuse together, such as a size that does not fit beside a leftover process, fails one check."""
    return Finding(topic="refused", text=str(error), exit_code=Exit.VERDICT)


def _sweep(check: Check) -> Measurement:
    sweep = Sweep.of(check.settings)
    if "scale_validation" in sweep.options.test:
        raise check.settings.refuse("test", "is a scan of links; write `links: {}` instead")
    sweep.sizes(on_cpu=True)

    def work(job: Job) -> Records:
        from ccbench.benchmarks.sweep import run_sweep

        records = run_sweep(job, sweep)
        try:
            yield next(records)
        except UsageError as error:
            yield _refused(error)
        yield from records

    return Measurement(check, work, sweep.vet)


def _probe(check: Check) -> Measurement:
    cases = checked_cases(check.settings)
    if check.limits and len(units := {PROBES[case.probe].unit for case in cases}) > 1:
        raise UsageError(f"{check.where}: the figures are in {', '.join(sorted(units))}; name one probe for a limit")

    def work(job: Job) -> Records:
        from ccbench.benchmarks.probes.run import probe

        return probe(job, check.settings, cases)

    return Measurement(check, work)


def _overlap(check: Check) -> Measurement:
    refuse_contradictions(check.settings)

    def work(job: Job) -> Records:
        from ccbench.benchmarks.overlap.run import overlap

        return overlap(job, check.settings)

    return Measurement(check, work)


def _links(check: Check) -> Measurement:
    def work(job: Job) -> Records:
        from ccbench.benchmarks.links.run import scan

        try:
            links_plan.refuse_empty(check.settings, Cluster(job.topology, check.settings.of(LinkSettings)))
        except UsageError as error:
            return [_refused(error)]
        return scan(job, check.settings)

    return Measurement(check, work)


_MEASUREMENTS = {"run": _sweep, "links": _links, "overlap": _overlap, "probe": _probe}


def measurements_of(suite: Suite) -> list[Measurement]:
    """Raises UsageError for a check whose settings contradict each other."""
    return [_MEASUREMENTS[check.command](check) for check in suite.checks]


def vet(suite: Suite, measurements: Sequence[Measurement], nranks: int) -> None:
    if nranks >= (suite.min_ranks or 0):  # with fewer, a rank that is not there is the verdict and not a slip
        for measurement in measurements:
            measurement.vet(nranks)


def stages_of(measurements: Sequence[Measurement], job: JobSettings, notes: Sequence[str]) -> list[Stage]:
    def variables(measurement: Measurement) -> tuple[Mapping[str, str], Mapping[str, str]]:
        return measurement.check.env, links_plan.default_env(job) if measurement.check.command == "links" else {}

    stages: list[Stage] = []
    for (env, default_env), alike in groupby(measurements, variables):
        planned = Planned(len(measurements), () if stages else tuple(notes))
        stages.append(Stage(partial(_work, planned, list(alike)), env, default_env))
    return stages


def _work(planned: Planned, measurements: Sequence[Measurement], job: Job) -> Iterator[Planned | Row | Finding]:
    yield planned
    for measurement in measurements:
        name = measurement.check.name
        for record in measurement.work(job):
            if isinstance(record, Planned):
                yield from (Finding(topic="note", text=note, stage=name) for note in record.notes)
            else:
                yield replace(record, stage=name)
        yield Finding(topic=FINISHED, text=f"{name} was measured to its end", stage=name)
        # The next check sizes its buffers by what the driver calls free.
        gc.collect()
        getattr(job.device.module, "empty_cache", lambda: None)()
