"""Preflight's verdict. Each step was judged by its own benchmark's rules, and its row holds that assessment."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from ccbench.benchmarks.preflight.row import ALL_REDUCE, LINKS, OUT_OF_TIME, STEPS, PreflightRow
from ccbench.core.errors import Topic
from ccbench.core.text import counted, some
from ccbench.results.stored import StoredRun
from ccbench.verdict.assessment import Assessment, Criteria, Symptom, combined, remark
from ccbench.verdict.assessment_column import assessment_in


def assess(run: StoredRun, rows: Sequence[PreflightRow], criteria: Criteria) -> Assessment:
    steps: dict[str, Assessment] = {}
    unreached: dict[str, Assessment] = {}
    for row in rows:
        step = assessment_in(row.assessment, "assessment")
        is_unreached = any(fault.topic == OUT_OF_TIME for fault in step.faults)
        (unreached if is_unreached else steps)[row.step] = step
    other_steps = [step for name, step in steps.items() if name != ALL_REDUCE]
    wrong = [fault for step in other_steps for fault in step.faults if fault.status == "wrong"]
    corrupting = sorted({host for fault in wrong for host in fault.blamed})
    if corrupting and ALL_REDUCE in steps:
        steps[ALL_REDUCE] = _explained_by(steps[ALL_REDUCE], tuple(corrupting))
    found = combined(list(steps.values()))
    symptoms = [*found.symptoms, *_out_of_time(unreached)]
    lacking = [name for name in STEPS if name not in steps and name not in unreached]
    if lacking:
        symptoms.append(remark(Topic.REMARK, f"the run broke before the end of {some(lacking)}"))
    hosts = found.hosts or run.hosts
    passed = [name for name, step in steps.items() if step.hosts]
    all_clear = f"nobody is blamed: {counted(len(hosts), 'host')} passed {some(passed)}"
    if run.complete and not lacking and not any(symptom.exit_code for symptom in symptoms):
        symptoms.append(remark(Topic.HEALTHY, all_clear))
    return replace(found, symptoms=symptoms, hosts=hosts, held_to=_held_to(steps), rows=rows, all_clear=all_clear)


def _held_to(steps: Mapping[str, Assessment]) -> str:
    """The links' standard, such as `held to each other`, if their speed was judged."""
    links = steps.get(LINKS)
    return links.held_to if links and links.held_to else "held to a sound setup and right data"


def _out_of_time(unreached: Mapping[str, Assessment]) -> list[Symptom]:
    """Each unreached step has the same symptoms, so they are said once. No host passes a step that never ran."""
    if not unreached:
        return []
    symptoms = []
    for fault in next(iter(unreached.values())).faults:
        if fault.topic == OUT_OF_TIME:
            symptoms.append(replace(fault, seen=f"the budget ended before {some(unreached)}", advice="raise --budget"))
        else:
            symptoms.append(fault)
    return symptoms


def _explained_by(all_reduce: Assessment, corrupting: tuple[str, ...]) -> Assessment:
    """An all_reduce spreads wrong data to every rank. Once its source is known, it casts no doubt on the others."""
    symptoms = []
    for symptom in all_reduce.symptoms:
        if symptom.status == "wrong" and not symptom.of_library:
            explained = replace(
                symptom,
                seen="the all_reduce had wrong data too",
                evidence=f"it spreads to every rank what {some(corrupting)} corrupts",
                advice=f"run preflight again without {some(corrupting)}",
                suspects=corrupting,
            )
            symptoms.append(explained)
        else:
            symptoms.append(symptom)
    return replace(all_reduce, symptoms=symptoms)
