"""The verdict of `ccbench verify`: it passes if no case failed, and every row that can run had a case."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from ccbench.benchmarks.verify.result import FAILURES, UNFINISHED
from ccbench.benchmarks.verify.row import INPUT, RANKS, REFUSED, VerifyRow
from ccbench.core.errors import Topic
from ccbench.core.text import counted, joined, some
from ccbench.results.stored import StoredRun
from ccbench.settings.implementations import SYMM_MEM
from ccbench.verdict.assessment import Assessment, Criteria, Symptom, remark
from ccbench.verdict.rows import crosses_hosts, measured_hosts, nothing_measured, untested_hosts

UNSPECIFIED, LACKING = "unspecified", "lacking"  # topics. Each key of FAILURES is one too


def assess(run: StoredRun, rows: Sequence[VerifyRow], criteria: Criteria) -> Assessment:
    by_impl: dict[str, list[VerifyRow]] = defaultdict(list)
    for row in rows:
        by_impl[row.impl].append(row)
    checked = [row for row in rows if row.cases]
    symptoms = [*_failures(rows), *_not_covered(rows)]
    # `symm-mem` names three kernels at once, and few machines have them all, so it is enough that one of them ran.
    has_run_symm_mem = any(row.impl.startswith(SYMM_MEM) for row in checked)
    for impl, own in by_impl.items():
        symptoms += [*_unspecified(impl, own), *_refusals(impl, own)]
        if not (impl.startswith(SYMM_MEM) and has_run_symm_mem):
            symptoms += nothing_measured(own)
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


def _failures(rows: Sequence[VerifyRow]) -> Iterator[Symptom]:
    """None blames a host: wrong data spreads from rank to rank, and finding its source is the job of `links`."""
    by_bug: dict[tuple[str, str, str], list[VerifyRow]] = defaultdict(list)
    for row in rows:
        if row.is_wrong or row.crashed or row.status == "failed":
            by_bug[row.impl, row.test, row.failure].append(row)
    unexplained = []
    for (impl, test, _), own in by_bug.items():
        yield (symptom := _failure(own))
        if not symptom.of_library:
            unexplained.append(f"{impl}'s {test}")
    if unexplained:
        seen = f"the fault in {some(unexplained, 3)} may lie in the code or in the hardware"
        yield Symptom("ok", Topic.REMARK, seen, advice="run `ccbench links` on these hosts to test the hardware")


def _failure(rows: Sequence[VerifyRow]) -> Symptom:
    """Sums up the rows of one implementation and test that failed in the same way."""
    smallest = next((row for row in rows if row.shrunk), rows[0])
    wrong, crashed = sum(row.wrong or 0 for row in rows), sum(row.crashed or 0 for row in rows)
    what = f"{smallest.test} {FAILURES.get(smallest.failure, 'fails')} in {counted(wrong + crashed, 'case')}"
    evidence = joined(smallest.in_common, smallest.repeats, f"smallest case: {smallest.reason}", by="; ")
    topic, command = smallest.failure or "wrong", smallest.command
    if smallest.follows == INPUT:
        seen = f"{smallest.impl} has a bug: {what}"
        return Symptom("wrong", topic, seen, suspects=(), of_library=True, evidence=evidence, advice=command)
    # A worker may die of anything, such as a lack of memory. Only a crash that repeats counts as wrong.
    is_wrong = smallest.failure not in UNFINISHED or crashed > 1 or any(row.is_wrong for row in rows)
    # Unless the failure stays with its ranks, their hosts are no more in doubt than the others.
    suspects = tuple(smallest.case_hosts.split(",")) if smallest.follows == RANKS else None
    seen = f"{smallest.impl}: {what}"
    return Symptom("wrong" if is_wrong else "failed", topic, seen, suspects=suspects, evidence=evidence, advice=command)


def _not_covered(rows: Sequence[VerifyRow]) -> Iterator[Symptom]:
    if not rows:
        yield Symptom("inconclusive", "inconclusive", "no case ran", advice="run it again, and let it finish")
    settled = ("wrong", "failed", "unsupported")
    unverified = [row for row in rows if row.status not in settled and (row.status != "ok" or not row.cases)]
    refused = {(row.impl, row.test): row.reason for row in unverified if row.reason.startswith(REFUSED)}
    for (impl, test), reason in refused.items():
        seen = f"{impl}: {test} is not verified, since every case raised an error"
        yield _inconclusive(seen, reason, "fix that error, or name only the other tests")
    if untried := [row for row in unverified if not row.reason.startswith(REFUSED)]:
        seen = f"no case ran in {len(untried)} of {counted(len(rows), 'row')}"
        titles = some((row.title for row in untried), 2)
        if any(row.crashed for row in rows):
            yield _inconclusive(seen, titles, "fix the crash or hang first: cases like it were left out")
        else:
            yield _inconclusive(seen, titles, "raise --cases, or let the run finish")


def _inconclusive(seen: str, evidence: str, advice: str) -> Symptom:
    return Symptom("inconclusive", "inconclusive", seen, of_library=True, evidence=evidence, advice=advice)


def _refusals(impl: str, rows: Sequence[VerifyRow]) -> Iterator[Symptom]:
    by_reason: dict[str, list[str]] = defaultdict(list)
    for row in rows:
        if row.reason.startswith(REFUSED) and row.status != "inconclusive":  # that one has a finding of its own
            by_reason[row.reason].append(joined(row.test, row.dtype, row.op, by=" "))
    for reason, operations in by_reason.items():
        yield remark(LACKING, f"{impl} lacks {some(operations, 4)}; {reason}")


def _unspecified(impl: str, rows: Sequence[VerifyRow]) -> Iterator[Symptom]:
    """Remarks on what the library did where no standard says what is right."""
    tests: dict[str, list[str]] = defaultdict(list)
    for row in rows:
        for behaviour in filter(None, row.unspecified.split("; ")):
            tests[behaviour].append(row.test)
    for behaviour, own in tests.items():
        yield remark(UNSPECIFIED, f"not a failure: {behaviour} ({impl}'s {some(own)})")
