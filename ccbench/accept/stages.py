"""A stored run, cut into what each of its checks measured, with the settings and variables of each."""

from collections import defaultdict
from collections.abc import Mapping

from ccbench.benchmarks.matched_rows import StageRows
from ccbench.benchmarks.registry import BENCHMARKS
from ccbench.core.errors import Topic
from ccbench.core.masking import masked_variable
from ccbench.results.records import Measurement
from ccbench.results.stored import StoredRun
from ccbench.settings.resolve import show
from ccbench.settings.tuning import TUNING_OF_DEVICES, is_tuning


def stages_of(stored: StoredRun) -> list[StageRows]:
    run, checks = stored.run, stored.written_checks
    rows: dict[str, list[Measurement]] = defaultdict(list)
    for row in stored.measurements:
        rows[row.stage].append(row)
    if not checks:
        settings = _mapping(run.settings)
        return [
            StageRows(stored, name, own_rows, stored.findings, stored.lacks, settings, run.tuning)
            for name, own_rows in (rows or {"": []}).items()
        ]
    tunings = {stage.name: stage.tuning for stage in stored.stages}
    # Files of 0.1.0 have only the variables of the first workers, with the first check's own among them.
    inherited = {name: value for name, value in run.tuning.items() if name not in _mapping(checks[0].get("env"))}
    stages = []
    for check in checks:
        name = str(check.get("name"))
        findings = [finding for finding in stored.findings if finding.stage == name]
        finished = any(finding.topic == Topic.FINISHED for finding in findings)
        lacks = "" if finished else stored.lacks or "the check did not finish"
        tuning = tunings.get(name, inherited) | _mapping(check.get("env"))
        settings = _mapping(next((check[key] for key in BENCHMARKS if key in check), check))
        stages.append(StageRows(stored, name, rows[name], findings, lacks, settings, tuning))
    return stages


def _mapping(node: object) -> dict[str, str]:
    return {str(key): show(value) for key, value in node.items()} if isinstance(node, dict) else {}


def other_env(stage: StageRows, env: Mapping[str, str]) -> str:
    """Such as `NCCL_ALGO=Tree`: a variable that the stage is known to have had otherwise than `env`. Else empty."""
    for name, wanted in env.items():
        had = masked_variable(name, stage.tuning.get(name, ""))
        if had.lower() == masked_variable(name, wanted).lower():
            continue
        if name in stage.tuning:
            return f"{name}={had}"
        if _would_have_recorded(stage.stored, name):
            return f"{name} unset"
    return ""


def _would_have_recorded(stored: StoredRun, variable: str) -> bool:
    """Only our own JSONL proves that a variable was not set. Files without stages lack those that tune devices."""
    is_our_jsonl = stored.run.tool == "ccbench" and bool(stored.run.ranks)
    return is_our_jsonl and is_tuning(variable) and (bool(stored.stages) or not TUNING_OF_DEVICES.match(variable))
