"""Preflight's verdict. Each step was judged by its own benchmark's rules, and its row holds that assessment."""

from collections.abc import Sequence
from dataclasses import replace

from ccbench.benchmarks.preflight.row import ALL_REDUCE, OUT_OF_TIME, STEPS, PreflightRow
from ccbench.core.errors import Topic
from ccbench.core.text import counted, some
from ccbench.results.stored import StoredRun
from ccbench.verdict.assessment import Assessment, Criteria, Symptom, combined, remark
from ccbench.verdict.assessment_column import assessment_in


def assess(run: StoredRun, rows: Sequence[PreflightRow], criteria: Criteria) -> Assessment:
    steps = {row.step: assessment_in(row.assessment, "assessment") for row in rows}
    unreached = [step for step, own in steps.items() if any(fault.topic == OUT_OF_TIME for fault in own.faults)]
    steps = {step: own for step, own in steps.items() if step not in unreached}
    corrupting = {host for own in steps.values() for f in own.faults if f.status == "wrong" for host in f.blamed}
    if corrupting and ALL_REDUCE in steps:
        steps[ALL_REDUCE] = _explained_by(steps[ALL_REDUCE], tuple(sorted(corrupting)))
    found = combined(list(steps.values()))
    symptoms = list(found.symptoms)
    if unreached:
        symptoms.append(
            Symptom("inconclusive", OUT_OF_TIME, f"the budget ended before {some(unreached)}; raise --budget")
        )
    if lacking := [step for step in STEPS if step not in {row.step for row in rows}]:
        symptoms.append(remark(Topic.REMARK, f"the run broke before the end of {some(lacking)}"))
    hosts = found.hosts or run.hosts
    all_clear = (
        f"nobody is blamed: {counted(len(hosts), 'host')} passed {some(s for s, own in steps.items() if own.hosts)}"
    )
    if run.complete and not lacking and not any(symptom.exit_code for symptom in symptoms):
        symptoms.append(remark(Topic.HEALTHY, all_clear))
    held_to = "held to a sound setup and right data" + (", and to each other" if found.levels else "")
    return replace(found, symptoms=symptoms, hosts=hosts, held_to=held_to, rows=rows, all_clear=all_clear)


def _explained_by(all_reduce: Assessment, corrupting: tuple[str, ...]) -> Assessment:
    """An all_reduce spreads wrong data to every rank. Once its source is known, it casts no doubt on the others."""
    symptoms = [
        replace(symptom, seen="the all_reduce had wrong data too", evidence="", advice="", suspects=corrupting)
        if symptom.status == "wrong" and not symptom.of_library
        else symptom
        for symptom in all_reduce.symptoms
    ]
    return replace(all_reduce, symptoms=symptoms)
