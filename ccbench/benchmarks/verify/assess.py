"""A search's verdict: no case failed, and every row that can run had a case."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from ccbench.benchmarks.verify.result import FAILURES, UNFINISHED
from ccbench.benchmarks.verify.row import CHANCE, INPUT, RANKS, REFUSED, VerifyRow
from ccbench.core.text import counted, joined, some
from ccbench.results.stored import StoredRun
from ccbench.verdict.assessment import Assessment, Criteria, Symptom, remark
from ccbench.verdict.rows import crosses_hosts, measured_hosts, nothing_measured, untested_hosts

UNSPECIFIED, LACKING = "unspecified", "lacking"  # topics, like each of FAILURES
_CAUSES = {
    INPUT: "It follows the input, so the fault is in {impl}, and in no host",
    RANKS: "So the cause is those ranks' hardware, or how {impl} numbers them; `ccbench links` tests the hardware",
    CHANCE: "So the cause is a race or stale state in {impl}, or faulty hardware, which `ccbench links` tests",
}
_OPEN_CAUSE = "It is not shown whether {impl} or the hardware is at fault; `ccbench links` tests the hardware"


def assess(run: StoredRun, rows: Sequence[VerifyRow], criteria: Criteria) -> Assessment:
    by_impl: dict[str, list[VerifyRow]] = defaultdict(list)
    for row in rows:
        by_impl[row.impl].append(row)
    checked = [row for row in rows if row.cases]
    symptoms = [*_bugs(rows), *_not_covered(rows)]
    for impl, own in by_impl.items():
        symptoms += [*_liberties(impl, own), *_refusals(impl, own)]
        # The variants of symmetric memory are named together, and few machines have them all.
        is_spared = impl.startswith("symm-mem") and any(row.impl.startswith("symm-mem") for row in checked)
        symptoms += () if is_spared else nothing_measured(own)
    hosts = measured_hosts(run, checked)
    return Assessment(
        symptoms=symptoms,
        hosts=hosts,
        untested=untested_hosts(run, hosts),
        held_to="held to an independent reference",
        rows=rows,
        asked={**dict.fromkeys((row.subject for row in checked), 1.0), **dict(crosses_hosts(checked).items())},
        ranks=max((row.nranks or 0 for row in checked), default=0),
        all_clear=f"no failure in {counted(sum(row.cases for row in rows), 'case')}",
    )


def _bugs(rows: Sequence[VerifyRow]) -> Iterator[Symptom]:
    """None blames a host: wrong data spreads from rank to rank, and `ccbench links` is the search for its source."""
    by_bug: dict[tuple[str, str, str], list[VerifyRow]] = defaultdict(list)
    for row in rows:
        if row.is_wrong or row.crashed or row.status == "failed":
            by_bug[row.impl, row.test, row.failure].append(row)
    for (impl, test, failure), own in by_bug.items():
        row = next((row for row in own if row.shrunk), own[0])
        failed = counted(sum((each.wrong or 0) + (each.crashed or 0) for each in own), "case")
        what = joined(f"{impl}: {test} {FAILURES.get(failure, 'fails')} in {failed}", row.in_common, by="; ")
        cause = _CAUSES.get(row.follows, _OPEN_CAUSE).format(impl=impl)
        repeats = row.repeats[:1].upper() + row.repeats[1:]
        text = joined(what, f"Smallest case: {row.reason}", repeats, cause, f"Reproduce: {row.command}", by=". ")
        # A worker may die of anything, such as a lack of memory. Only a crash that repeats counts as a bug.
        is_bug = failure not in UNFINISHED or sum(each.crashed or 0 for each in own) > 1 or any(r.is_wrong for r in own)
        # Where the case does not tell where the fault lies, its own hosts are no more in doubt than the others.
        suspects = tuple(row.case_hosts.split(",")) if row.follows == RANKS else None
        if row.follows == INPUT:
            yield Symptom("wrong", failure, text, suspects=(), of_library=True)
        else:
            yield Symptom("wrong" if is_bug else "failed", failure or "wrong", text, suspects=suspects)


def _not_covered(rows: Sequence[VerifyRow]) -> Iterator[Symptom]:
    if not rows:
        yield Symptom("inconclusive", "inconclusive", "no case ran")
    settled = ("wrong", "failed", "unsupported")
    untried = [row for row in rows if row.status not in settled and (row.status != "ok" or not row.cases)]
    for impl, test in dict.fromkeys((row.impl, row.test) for row in untried if row.reason.startswith(REFUSED)):
        text = f"{impl}: {test} raises an error in every case on the largest group, so it is not verified"
        yield Symptom("inconclusive", "inconclusive", text, of_library=True)
    if untried := [row for row in untried if not row.reason.startswith(REFUSED)]:
        has_crashed = any(row.crashed for row in rows)
        why = "since cases like a crash are left out" if has_crashed else "so raise --cases or let the run end"
        text = f"no case ran of {some((row.title for row in untried), 3)}, {why}"
        yield Symptom("inconclusive", "inconclusive", text, of_library=True)


def _refusals(impl: str, rows: Sequence[VerifyRow]) -> Iterator[Symptom]:
    by_reason: dict[str, list[str]] = defaultdict(list)
    for row in rows:
        if row.reason.startswith(REFUSED):
            by_reason[row.reason].append(joined(row.test, row.dtype, row.op, by=" "))
    for reason, operations in by_reason.items():
        yield remark(LACKING, f"{impl} lacks {some(operations, 4)}; {reason}")


def _liberties(impl: str, rows: Sequence[VerifyRow]) -> Iterator[Symptom]:
    tests: dict[str, list[str]] = defaultdict(list)
    for row in rows:
        for liberty in filter(None, row.unspecified.split("; ")):
            tests[liberty].append(row.test)
    for liberty, own in tests.items():
        yield remark(UNSPECIFIED, f"{impl}, where no standard binds it: {liberty} ({some(own)})")
