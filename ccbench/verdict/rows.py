"""Covered and right: what every benchmark's rows are held to, whatever they measure."""

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence

from ccbench.core.errors import Exit
from ccbench.core.text import counted, joined, some
from ccbench.hardware.path import PATH
from ccbench.results.records import FINE, Measurement, Status
from ccbench.results.stored import StoredRun
from ccbench.verdict.assessment import Assessment, Criteria, Symptom
from ccbench.verdict.blame import Blame, Pattern, blame_hosts
from ccbench.verdict.counters import Counters
from ccbench.verdict.limits import Limit, held_to_limits

ROWS = "rows"  # the topic where a benchmark itself called rows slow or failed
IMPLEMENTATION = "implementation"  # one of a race had wrong data, or failed
SETUP = "setup"  # one rank, or a shared device: no limit can be met so


def assess_rows(
    run: StoredRun,
    rows: Sequence[Measurement],
    criteria: Criteria,
    limits: Mapping[str, Limit] | None = None,
    by_host: bool = False,
) -> Assessment:
    """All of `assess` for a benchmark that adds nothing of its own. `limits` are those that its checks may have.

    `by_host` is as for `held_to_limits`.
    """
    margins, missed = held_to_limits(rows, criteria.limits, limits or {}, by_host)
    judges_speed = bool(criteria.limits)
    symptoms = [
        *wrong_data(rows),
        *_by_status(rows),
        *(not_covered(rows, criteria) if criteria.is_check else nothing_measured(rows)),
        *(cannot_be_timed(rows) if judges_speed else ()),
        *missed,
        *Counters(run.measurements).symptoms(judges_speed),
        *fell_back(rows),
    ]
    statuses = Counter(row.status for row in rows)
    others = joined(*(f"{count} {status}" for status, count in statuses.items() if status != "ok"))
    return Assessment(
        symptoms=symptoms,
        hosts=(hosts := measured_hosts(run, rows)),
        untested=untested_hosts(run, hosts),
        held_to=f"held to {some(criteria.limits)}" if criteria.limits else "",
        margins=margins,
        rows=rows,
        asked=_asked(rows),
        ranks=max((row.nranks or 0 for row in rows), default=0),
        all_clear=f"{joined(counted(len(rows), 'row'), others)}; no suite judged them",
    )


def measured_hosts(run: StoredRun, rows: Sequence[Measurement]) -> list[str]:
    """Rows that name no host are the whole job's."""
    measured = [row for row in rows if row.status != "unsupported"]
    named = dict.fromkeys(host for hosts in dict.fromkeys(tuple(row.host_names) for row in measured) for host in hosts)
    return list(named or (run.hosts if measured else ()))


def untested_hosts(run: StoredRun, measured: Sequence[str]) -> list[str]:
    tested = set(measured)
    return [host for host in run.hosts if host not in tested] if tested else []


def crosses_hosts(rows: Sequence[Measurement]) -> dict[str, float]:
    """As something that was asked, so that a run within one host clears no fault of the network."""
    return {"network": 1.0} if any(len(row.host_names) > 1 for row in rows) else {}


def _asked(rows: Sequence[Measurement]) -> dict[Hashable, float]:
    asked: dict[Hashable, float] = {(row.subject, row.point): row.status != "unchecked" for row in rows}
    asked.update(crosses_hosts(rows).items())
    return asked


def _about(problem: str, rows: Sequence[Measurement], status: Status) -> str:
    more = f" and {len(rows) - 1} more" if len(rows) > 1 else ""
    reason = f" ({rows[0].reason})" if rows[0].reason and rows[0].status == status else ""
    return f"{problem}: {rows[0].description}{more}{reason}"


def _hosts_of(rows: Sequence[Measurement]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(host for row in rows for host in row.host_names))


def wrong_data(rows: Sequence[Measurement]) -> Iterator[Symptom]:
    """Corruption spreads to healthy ranks, so where it was seen says nothing. Only which groups had it does."""
    wrong = [row for row in rows if row.is_wrong]
    subjects = {(row.subject, row.point) for row in wrong}
    witnesses = [row for row in rows if row.status == "ok" and (row.subject, row.point) in subjects]
    passed = {(row.subject, row.point, row.nranks) for row in witnesses}

    def follows_input(row: Measurement) -> bool:
        """What other hosts got right does not follow the input alone."""
        return bool(row.wrong_at_count) and (row.subject, row.point, row.nranks) not in passed

    if of_input := list(filter(follows_input, wrong)):
        text = _about("wrong data from the library, and from no host", of_input, "wrong")
        yield Symptom("wrong", "wrong", f"{text}; `ccbench verify` looks for more", of_library=True)
    wrong = [row for row in wrong if not follows_input(row)]
    yield from _of_implementations("wrong", "wrong data", wrong, rows)
    if wrong := [row for row in wrong if not row.impl]:
        subjects = {(row.subject, row.point) for row in wrong}
        witnesses = [row for row in witnesses if (row.subject, row.point) in subjects]
        groups = [(row.host_names, Pattern.ALWAYS) for row in wrong] + [(r.host_names, Pattern.GOOD) for r in witnesses]
        blame = blame_hosts(groups)
        advice = "; `ccbench links` tells which host corrupts it" if len(blame.suspects) > 1 else ""
        yield Symptom("wrong", "wrong", _about("wrong data", wrong, "wrong") + advice, *blame)


def _of_implementations(
    status: Status, problem: str, bad: Sequence[Measurement], rows: Sequence[Measurement]
) -> Iterator[Symptom]:
    """In a race no host is blamed. None is in doubt either, where a rival has had right data on all of them."""
    for impl in dict.fromkeys(row.impl for row in bad if row.impl):
        own, troubled = [row for row in bad if row.impl == impl], {row.impl for row in bad}
        candidates = [row for row in rows if row.impl not in troubled and row.status == "ok"]
        is_alone = bool(candidates) and set(_hosts_of(own)) <= set(_hosts_of(candidates))
        text = _about(problem, own, status)
        yield Symptom(status, IMPLEMENTATION, text, suspects=_hosts_of(own), of_library=is_alone)


def _by_status(rows: Sequence[Measurement]) -> Iterator[Symptom]:
    yield from _of_implementations("failed", "failed", [row for row in rows if row.status == "failed"], rows)
    rows = [row for row in rows if not (row.impl and row.status == "failed")]
    for status in ("missing", "failed", "slow", "inconclusive"):
        if these := [row for row in rows if row.status == status]:
            blame = Blame((), _hosts_of(these))
            if status == "failed":
                tried = (row for row in rows if row.status in (*FINE, "failed"))
                blame = blame_hosts(
                    (r.host_names, Pattern.ALWAYS if r.status == status else Pattern.GOOD) for r in tried
                )
            topic = ROWS if status in ("failed", "slow") else status
            yield Symptom(status, topic, _about(status, these, status), *blame)


def nothing_measured(rows: Sequence[Measurement]) -> Iterator[Symptom]:
    if rows and all(row.status == "unsupported" for row in rows):
        yield Symptom(
            "unsupported", "unsupported", _about("nothing was measured", rows, "unsupported"), code=Exit.USAGE
        )


def not_covered(rows: Sequence[Measurement], criteria: Criteria) -> Iterator[Symptom]:
    """A check needs a checked figure in every row."""
    unsupported = [row for row in rows if row.status == "unsupported"]
    if criteria.allows_unsupported and len(unsupported) < len(rows):
        # What other hosts can run is no lack of the backend's.
        supported = {(row.subject, row.point) for row in rows if row.status != "unsupported"}
        unsupported = [row for row in unsupported if (row.subject, row.point) in supported]
    unchecked = [row for row in rows if row.status == "unchecked" and criteria.settings.get("check", True)]
    problems: list[tuple[Status, str, list[Measurement]]] = [
        ("unsupported", "unsupported", unsupported),
        ("unchecked", "the data was not checked (`check: false` allows that)", unchecked),
        ("missing", "no figure", [row for row in rows if row.status in FINE and not row.figure]),
    ]
    for status, problem, these in problems:
        if these:
            yield Symptom(status, status, _about(problem, these, status), suspects=_hosts_of(these))


def cannot_be_timed(rows: Sequence[Measurement]) -> Iterator[Symptom]:
    for problem, these in (
        ("ranks shared a device, which passes no limit", [row for row in rows if row.shared_device]),
        ("with one rank nothing crossed a link", [row for row in rows if row.nranks == 1]),
    ):
        if these:
            yield Symptom("failed", SETUP, _about(problem, these, "failed"), suspects=_hosts_of(these))


def fell_back(rows: Sequence[Measurement]) -> Iterator[Symptom]:
    """NCCL uses TCP on every host if one lacks RDMA, so using it is no blame. `ccbench doctor` finds the cause."""
    by_hosts = dict.fromkeys(row.fell_back for row in rows if row.fell_back)
    if hosts := dict.fromkeys(host for listed in by_hosts for host in listed.split(",")):
        text = (
            f"NCCL fell back to TCP on {some(hosts)}, though there are RDMA ports; run `ccbench doctor`, "
            "or set NCCL_IB_DISABLE=1 if TCP is meant"
        )
        yield Symptom("failed", PATH, text)
