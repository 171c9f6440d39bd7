"""The verdict of `ccbench.preflight()` when rank 0 has not given one in time, and another rank must."""

from collections.abc import Sequence

from ccbench.core.errors import Failure, FailureKind, Topic
from ccbench.results.records import Row
from ccbench.verdict.assessment import Assessment, Symptom


def fault_of(row: Row) -> Symptom:
    """Rank 0 posts this for a bad row as soon as it has it, so that the fault counts even if its verdict is late."""
    return Symptom(row.status, Topic.VERDICT, row.reason)


def assess_unfinished(failure: Failure, posted_faults: Sequence[Symptom], hosts: Sequence[str]) -> Assessment:
    """Only a posted fault, or a run that broke, stops the job. Running out of time is INCONCLUSIVE."""
    ending = Symptom.of(failure.finding())
    if failure.kind is FailureKind.OUT_OF_TIME:
        seen, evidence = "rank 0 gave no verdict within the budget", failure.evidence if failure.suspects else ""
        ending = Symptom("inconclusive", "out_of_time", seen, evidence=evidence, advice="raise budget_s")
    return Assessment(symptoms=[*posted_faults, ending], hosts=list(dict.fromkeys(hosts)))
