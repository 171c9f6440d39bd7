"""hccl_demo's test scale_validation is our scan of links: all pairs inside a box, and those along the rails."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from ccbench.backends import accelerators
from ccbench.benchmarks.links import BENCHMARK as LINKS
from ccbench.benchmarks.links.plan import LinksPlan
from ccbench.benchmarks.links.row import LinkRow
from ccbench.benchmarks.links.settings import SCALEUP, LinkLimits, LinkSettings
from ccbench.compat.drop_in import defaults_layer, refuse_unasked_cpu
from ccbench.compat.layout import ToolLayout
from ccbench.core.errors import Exit
from ccbench.core.text import printable
from ccbench.job.launch import count_devices, launch
from ccbench.report.render import render
from ccbench.results.records import FINE, Outcome
from ccbench.settings.job import JobSettings
from ccbench.settings.resolve import Given, Settings, resolve, settings_of
from ccbench.views.terminal import settings_table, show

_SCALEUP_GBPS = {"GAUDI": "12.5", "GAUDI2": "37.5", "GAUDI3": "75"}  # what hccl_demo expects of a pair in a box


def as_scan(of_run: Settings) -> Settings | None:
    """The settings of `ccbench links` that `ccbench run scale_validation` means; None for any other test."""
    if "scale_validation" not in of_run.values["test"]:
        for key in settings_of(LinkLimits):
            if key in of_run.given and of_run.given[key].layer == "flag":
                raise of_run.refuse(key, "judges links, not a sweep; use ccbench links, or a suite for ccbench accept")
        return None
    if len(of_run.values["test"]) > 1:
        raise of_run.refuse("test", "has scale_validation beside other tests; run it by itself")
    ours = settings_of(*LINKS.groups)
    for key, given in of_run.given.items():
        # A variable or a file may well be there for the other tests of a script.
        if key not in ours and key != "test" and given.layer == "flag":
            raise of_run.refuse(key, "has no meaning for scale_validation; leave it out, or see ccbench links --help")
    if len(of_run.values["size"] or ()) > 1:
        raise of_run.refuse("size", "is a list, and scale_validation takes one size")
    kept = {key: given for key, given in of_run.given.items() if key in ours}
    return resolve(LINKS.groups, [{"scope": Given("scaleup,rail", "flag", "scale_validation")}, kept])


def of_drop_in(settings: Settings, root: Path = Path("/")) -> Settings:
    """The settings of the scan, from those of `ccbench hccl_demo`."""
    for key in ("min_size", "max_size", "group", "pairs", "data_csv"):
        if key in settings.given:
            raise settings.refuse(key, "does not apply to scale_validation; leave it out")
    groups = LINKS.groups
    shared = {key: given for key, given in settings.given.items() if key in settings_of(*groups)}
    defaults = {"scope": "scaleup,rail"}
    if settings.values["backend"] in ("auto", "hccl") and settings.values["device"] in ("auto", "hpu"):
        for kind in root.glob("sys/class/accel/accel*/device/device_type"):
            if generation := re.match(r"GAUDI\d?", kind.read_text()):
                defaults["scaleup_bw"] = _SCALEUP_GBPS.get(generation[0], _SCALEUP_GBPS["GAUDI2"])
    return resolve(groups, [shared, defaults_layer("hccl_demo", **defaults)])


def validate(name: str, settings: Settings, dry_run: bool) -> int:
    job, plan = settings.of(JobSettings), LinksPlan(settings)
    if dry_run:
        show(settings_table(settings), "", *plan.preview())
        return Exit.OK
    if job.backend == job.device == "auto" and not accelerators.installed():  # with one, a dead driver is refused later
        refuse_unasked_cpu(name, job, on_cpu=not count_devices(job))
    return launch(replace(LINKS.launch_of(plan, render), view=ScaleReport(plan.options)))


class ScaleReport(ToolLayout[LinkRow]):
    def __init__(self, settings: LinkSettings) -> None:
        super().__init__(LinkRow)
        self._settings = settings
        self._failed: dict[str, list[LinkRow]] = {}  # by path, with an entry for each path that has pairs

    def show(self, row: LinkRow) -> None:
        failed = self._failed.setdefault(row.path, [])
        if row.status not in FINE:
            failed.append(row)

    def end(self, outcome: Outcome) -> None:
        self.end_with(self._lines(outcome), outcome)

    def _lines(self, outcome: Outcome) -> Iterator[str]:
        for path in sorted(self._failed, key=lambda path: path != SCALEUP):
            limit = self._settings.limit_GBps(path)
            expected = f"{limit:.6f} GB/s" if limit else "no figure: the pairs are compared with each other"
            yield f"{'ScaleUp' if path == SCALEUP else 'ScaleOut'} - Expected {expected}"
            yield from (f"{r.src_rank}-->{r.dst_rank}: Test failed, {_why(r, limit)}" for r in self._failed[path])
            # Scripts look for these words, so a run that failed anywhere never has them.
            if not outcome.exit_code:
                yield "Test passed."


def _why(row: LinkRow, limit_GBps: float | None) -> str:
    if row.status != "slow" or not row.bw_GBps:
        return printable(row.reason or row.status)
    share = f" - {100 * row.bw_GBps / limit_GBps:.4g}% of expected BW" if limit_GBps else ""
    return f"too slow ({row.bw_GBps:.6f} GB/s{share})"
