"""A suite's verdicts as rows, and back. A row holds all that its assessment needs, so a CSV says what the run said."""

import json
import re
import zlib
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ccbench.core.errors import Exit, Finding, Topic
from ccbench.core.text import counted, joined
from ccbench.hardware.path import PATH
from ccbench.results.records import CheckRow
from ccbench.results.stored import StoredRun
from ccbench.verdict.assessment import GRAVITY, INCOMPLETE, Assessment, BestLevel, Symptom
from ccbench.verdict.limits import LIMIT
from ccbench.verdict.rows import ROWS, SETUP

RANKS = "ranks"  # too few of them, or of a host's devices
PLATFORM = "platform"  # another device, model or backend than the suite is for
INTERRUPTED = "interrupted"  # a signal kept the check from its verdict
COMPLETE = "the run is complete"  # the name of the check that a run which broke fails
NO_VERDICT = "no verdict: the run was interrupted"
# The topics that the column `causes` may hold. Earlier ones explain later ones, as too few ranks do a missed limit.
_CAUSES = (INCOMPLETE, PLATFORM, SETUP, RANKS, LIMIT, PATH, ROWS, INTERRUPTED)
_MOST_REASONS = 6
_LEVEL = re.compile(r"(?<!\S)([^\s=]+)=(-?\d+\.\d+)/(-?\d+\.\d+)")  # such as H100=-5.9915/-5.8861


def check_row(name: str, assessment: Assessment, **columns: Any) -> CheckRow:
    ordered = sorted(assessment.symptoms, key=lambda symptom: GRAVITY.index(symptom.status))
    findings = list({symptom.text: symptom.finding() for symptom in ordered}.values())
    reasons = [finding.text for finding in findings]
    more = [f"and {len(reasons) - _MOST_REASONS} more"] if len(reasons) > _MOST_REASONS else []
    if tightest := min(assessment.margins, key=lambda margin: margin.margin_pct, default=None):
        columns |= {name: getattr(tightest, name) for name in ("limit", "measured", "required", "unit", "margin_pct")}
        columns["where"] = tightest.row.description
    suspects = (verdict.host for verdict in assessment.host_verdicts if verdict.status == "suspect")
    return CheckRow(
        check=name,
        status=assessment.status,
        reason="; ".join(reasons[:_MOST_REASONS] + more),
        hosts=",".join(assessment.blamed),
        suspects=",".join(suspects),
        covered=",".join(assessment.hosts),
        untested=",".join(assessment.untested),
        levels=" ".join(f"{name}={own.cost:.4f}/{own.slow_above:.4f}" for name, own in assessment.levels.items()),
        findings=_at_most(findings),
        causes="+".join(sorted({fault.topic for fault in assessment.faults}.intersection(_CAUSES))),
        **columns,
    )


def _at_most(findings: Sequence[Finding]) -> tuple[Finding, ...]:
    kept, left_out = tuple(findings[:_MOST_REASONS]), findings[_MOST_REASONS:]
    if not left_out:
        return kept
    return (*kept, Finding(topic=Topic.REMARK, text=f"and {counted(len(left_out), 'more finding')}"))


def asked_column(measurement: Mapping[str, Any], amounts: Mapping[str, float]) -> str:
    """Such as `c1f3a9c07 min_busbw=400 ranks=16`: a digest of what a check measures, and its amounts."""
    digest = zlib.crc32(json.dumps(measurement, sort_keys=True, default=str).encode())
    return joined(f"c{digest:08x}", *(f"{key}={value:.7g}" for key, value in sorted(amounts.items())), by=" ")


def _asked(row: CheckRow) -> Iterator[tuple[Hashable, float]]:
    """Reads the column `asked`. Upper bounds are negated, so that a larger amount is always the stricter one."""
    if row.asked.strip():
        digest, *amounts = row.asked.split()
    else:  # earlier releases stored only the check's name and its tightest limit
        digest = row.check
        amounts = [f"{row.limit}={row.required}"] if row.required else []
    yield digest, 0.0
    for key, _, value in (entry.partition("=") for entry in amounts):
        is_upper_bound = key.startswith(("max", "tolerance"))
        try:
            amount = -float(value) if is_upper_bound else float(value)
        except ValueError:
            yield (digest, key, value), 0.0
        else:
            yield (key if key == RANKS else (digest, key)), amount


def _levels(row: CheckRow) -> dict[str, BestLevel]:
    found = _LEVEL.findall(row.levels)
    return {f"{row.asked.partition(' ')[0]} {name}": BestLevel(float(cost), float(most)) for name, cost, most in found}


def _listed(cell: str) -> tuple[str, ...]:
    return tuple(filter(None, cell.split(",")))


def blamed_by(rows: Sequence[CheckRow]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(host for row in rows for host in _listed(row.hosts)))


def _symptom_of(row: CheckRow, rerun: CheckRow | None, all_blamed: tuple[str, ...]) -> Symptom:
    """A check that did not pass. Its rerun without the blamed hosts, if there is one, says who else is in doubt."""
    last = rerun or row
    suspects: tuple[str, ...] | None = None  # all hosts: earlier releases did not say which
    if last.status == "ok":
        suspects = all_blamed
    elif last.covered or last.suspects:
        suspects = _listed(last.suspects)
    cause = next((cause for cause in _CAUSES if cause in row.causes.split("+")), "a check failed")
    topic = cause if row.status in ("slow", "failed") else row.status
    return Symptom(row.status, topic, row.reason or row.status, _listed(row.hosts), suspects, stage=row.check)


def assess_checks(run: StoredRun, rows: Sequence[CheckRow]) -> Assessment:
    """A suite's verdict. A check that passes when run again without the blamed hosts does not change it."""
    first = [row for row in rows if not row.rerun_of]
    reruns = {row.rerun_of: row for row in rows if row.rerun_of}
    all_blamed = blamed_by(first)
    symptoms = [_symptom_of(row, reruns.get(row.check), all_blamed) for row in rows if row.status != "ok"]
    is_interrupted = any(row.causes == INTERRUPTED for row in rows)
    if is_interrupted:
        symptoms = [s if s.status == "wrong" else replace(s, code=Exit.BROKE) for s in symptoms]
    hosts = dict.fromkeys(host for row in rows for host in _listed(row.covered))
    if not any(row.covered or row.untested for row in rows):
        hosts = dict.fromkeys(run.hosts)
    present = [*run.hosts, *(host for row in rows for host in _listed(row.untested))]
    passed = f"all {len(first)} checks passed" if len(first) > 1 else "its one check passed"
    is_wrong = any(row.status == "wrong" for row in rows)
    asked = [entry for row in first for entry in _asked(row)]
    return Assessment(
        symptoms=symptoms,
        hosts=list(hosts),
        untested=list(dict.fromkeys(host for host in present if host not in hosts)),
        held_to=f"held to {counted(len(first), 'check')}",
        asked={key: amount for key, amount in asked if key != RANKS},
        levels={name: level for row in first for name, level in _levels(row).items()},
        ranks=int(max((amount for key, amount in asked if key == RANKS), default=run.run.nranks or 0)),
        headline=NO_VERDICT if is_interrupted and not is_wrong else tally(first),
        all_clear=passed,
    )


def tally(rows: Sequence[CheckRow]) -> str:
    """Such as `2 of 5 checks failed, 1 of 5 checks could not be decided`."""
    undecided = sum(row.status == "inconclusive" for row in rows)
    failed = sum(row.status != "ok" for row in rows) - undecided
    counts = {"failed": failed, "could not be decided": undecided}
    return joined(*(f"{count} of {len(rows)} checks {fate}" for fate, count in counts.items() if count))
