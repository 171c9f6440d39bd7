"""The verdict of `ccbench tune`: the data was right, and it is decided for every variant whether it wins."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from ccbench.benchmarks.tune.row import TuneRow, where_measured
from ccbench.benchmarks.tune.variants import CURRENT
from ccbench.core.text import counted, some
from ccbench.results.stored import StoredRun
from ccbench.verdict.assessment import Assessment, Criteria, Symptom
from ccbench.verdict.rows import assess_rows

NO_GAIN = "no_gain"  # a topic
UNTRIED = "the search ended before it"


def assess(run: StoredRun, rows: Sequence[TuneRow], criteria: Criteria) -> Assessment:
    found = assess_rows(run, [row for row in rows if row.status != "inconclusive"], criteria)
    symptoms = [_naming_variants(symptom, rows) for symptom in found.symptoms]
    return replace(found, symptoms=[*symptoms, *_undecided(run, rows)])


def _naming_variants(symptom: Symptom, rows: Sequence[TuneRow]) -> Symptom:
    """Where only variants gave wrong data, the first thing to know is which settings to avoid."""
    wrong = [row for row in rows if row.is_wrong]
    if symptom.topic != "wrong" or not wrong or any(row.variant == str(CURRENT) for row in wrong):
        return symptom
    return replace(
        symptom,
        seen=f"wrong data with {some((row.variant for row in wrong), 3)}",
        evidence=f"{where_measured(wrong[:1])}, {wrong[0].reason}",
        advice="do not use that; `ccbench links` tests whether a host is at fault",
    )


def _undecided(run: StoredRun, rows: Sequence[TuneRow]) -> Iterator[Symptom]:
    for sentence in dict.fromkeys(row.undecided for row in rows if row.undecided):
        # The column holds a statement's sentence: `seen: evidence; advice`.
        rest, _, advice = sentence.rpartition("; ")
        seen, _, evidence = rest.partition(": ")
        yield Symptom("inconclusive", NO_GAIN, seen, evidence=evidence, advice=advice)
    untried = dict.fromkeys(row.variant for row in rows if row.status == "inconclusive")
    if run.complete and untried:
        seen = f"the budget ran out before {counted(len(untried), 'variant')} had run at every size"
        advice = "raise --budget, or tune fewer sizes or variants"
        yield Symptom("inconclusive", NO_GAIN, seen, evidence=some(untried, 2), advice=advice)
