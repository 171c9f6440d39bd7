"""The rules for every benchmark's rows: all of them were measured and checked, and their data was right."""

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace

from ccbench.core.errors import Exit
from ccbench.core.text import counted, joined, some
from ccbench.hardware.path import PATH
from ccbench.results.records import FINE, Measurement, Status
from ccbench.results.stored import StoredRun
from ccbench.verdict.advice import EXCLUDE, usual_advice
from ccbench.verdict.assessment import Assessment, Criteria, Symptom
from ccbench.verdict.blame import Pattern, blame_hosts
from ccbench.verdict.counters import Counters
from ccbench.verdict.limits import Limit, held_to_limits

# Topics of findings.
ROWS = "rows"  # the benchmark itself marked rows as slow or failed
IMPLEMENTATION = "implementation"  # an implementation in a race had wrong data, or failed
SETUP = "setup"  # the job had one rank, or ranks shared a device, so its figures can meet no limit


def assess_rows(
    run: StoredRun,
    rows: Sequence[Measurement],
    criteria: Criteria,
    limits: Mapping[str, Limit] | None = None,
    by_host: bool = False,
) -> Assessment:
    """The whole verdict of a benchmark that has no rules of its own, and the first step of most others.

    `limits` are the keys that its checks may have. `by_host` is explained at `held_to_limits`.
    """
    margins, missed = held_to_limits(rows, criteria, limits or {}, by_host)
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
    hosts = measured_hosts(run, rows)
    return Assessment(
        symptoms=symptoms,
        hosts=hosts,
        untested=untested_hosts(run, hosts),
        held_to=f"held to {some(criteria.limits)}" if criteria.limits else "",
        margins=margins,
        rows=rows,
        asked=_asked(rows),
        ranks=max((row.nranks or 0 for row in rows), default=0),
        all_clear=f"{joined(counted(len(rows), 'row'), others)}; no suite judged them",
    )


def measured_hosts(run: StoredRun, rows: Sequence[Measurement]) -> list[str]:
    """The hosts that the rows name. If they name none, they were measured on the whole job."""
    measured = [row for row in rows if row.status != "unsupported"]
    named = dict.fromkeys(host for hosts in dict.fromkeys(tuple(row.host_names) for row in measured) for host in hosts)
    return list(named or (run.hosts if measured else ()))


def untested_hosts(run: StoredRun, measured: Sequence[str]) -> list[str]:
    tested = set(measured)
    return [host for host in run.hosts if host not in tested] if tested else []


def crosses_hosts(rows: Sequence[Measurement]) -> dict[str, float]:
    """An entry for `Assessment.asked`, so that a later run within one host clears no fault of the network."""
    return {"network": 1.0} if any(len(row.host_names) > 1 for row in rows) else {}


def _asked(rows: Sequence[Measurement]) -> dict[Hashable, float]:
    asked: dict[Hashable, float] = {(row.subject, row.point): row.status != "unchecked" for row in rows}
    asked.update(crosses_hosts(rows).items())
    return asked


def _hosts_of(rows: Sequence[Measurement]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(host for row in rows for host in row.host_names))


def _about(status: Status, topic: str, rows: Sequence[Measurement], seen: str, advice: str = "") -> Symptom:
    """A symptom that makes suspects of these rows' hosts. Its evidence is the first row's reason.

    In `seen`, `{rows}` stands for the rows and `{are}` for "is" or "are".
    """
    first, others = rows[0], len(rows) - 1
    named = f"{first.description} and {counted(others, 'more row')}" if others else first.description
    return Symptom(
        status,
        topic,
        seen.format(rows=named, are="are" if others else "is"),
        suspects=_hosts_of(rows),
        evidence=first.reason if first.status == status else "",
        advice=advice,
    )


def wrong_data(rows: Sequence[Measurement]) -> Iterator[Symptom]:
    """Corruption spreads to healthy ranks, so the rank that saw it is not blamed. Only which groups had it counts."""
    all_wrong = [row for row in rows if row.is_wrong]
    right_rows = _right_rows_like(all_wrong, rows)
    right_elsewhere = {(row.subject, row.point, row.nranks) for row in right_rows}
    of_library, of_race, of_hosts = [], [], []
    for row in all_wrong:
        # Data that is wrong only at one element count points to the library, unless other hosts got that row right.
        if row.wrong_at_count and (row.subject, row.point, row.nranks) not in right_elsewhere:
            of_library.append(row)
        elif row.impl:
            of_race.append(row)
        else:
            of_hosts.append(row)
    for impl in dict.fromkeys(row.own_impl for row in of_library):
        own = [row for row in of_library if row.own_impl == impl]
        if impl:
            symptom = _about("wrong", "wrong", own, "wrong data in {rows}", usual_advice(IMPLEMENTATION))
        else:
            seen = "wrong data from the library, and from no host, in {rows}"
            symptom = _about("wrong", "wrong", own, seen, "run `ccbench verify`, which looks for more such bugs")
        yield replace(symptom, suspects=None, of_library=True)
    yield from _of_implementations("wrong", "wrong data in {rows}", [*of_race, *of_hosts], rows)
    if of_hosts:
        groups = [(row.host_names, Pattern.ALWAYS) for row in of_hosts]
        groups += [(row.host_names, Pattern.GOOD) for row in _right_rows_like(of_hosts, right_rows)]
        blame = blame_hosts(groups)
        advice = EXCLUDE if blame.blamed else ""
        if len(blame.suspects) > 1:
            advice = "run `ccbench links`, which tells which host corrupts it"
        symptom = _about("wrong", "wrong", of_hosts, "wrong data in {rows}", advice)
        yield replace(symptom, blamed=blame.blamed, suspects=blame.suspects)


def _right_rows_like(wrong: Sequence[Measurement], rows: Sequence[Measurement]) -> list[Measurement]:
    """The rows that measured the same as a wrong one, and had right data."""
    measurements = {(row.subject, row.point) for row in wrong}
    return [row for row in rows if row.status == "ok" and (row.subject, row.point) in measurements]


def _of_implementations(
    status: Status, seen: str, bad: Sequence[Measurement], rows: Sequence[Measurement]
) -> Iterator[Symptom]:
    """In a race no host is blamed. None is a suspect either, if another implementation was right on all of them."""
    troubled = dict.fromkeys(row.impl for row in bad)
    for impl in filter(None, troubled):
        own = [row for row in bad if row.impl == impl]
        right_rows = [row for row in rows if row.impl not in troubled and row.status == "ok"]
        hosts_are_cleared = bool(right_rows) and set(_hosts_of(own)) <= set(_hosts_of(right_rows))
        yield replace(_about(status, IMPLEMENTATION, own, seen), of_library=hosts_are_cleared)


def _by_status(rows: Sequence[Measurement]) -> Iterator[Symptom]:
    """A symptom for each bad status that the benchmark itself gave to rows."""
    yield from _of_implementations("failed", "{rows} failed", [row for row in rows if row.status == "failed"], rows)
    rows = [row for row in rows if not (row.impl and row.status == "failed")]
    if missing := [row for row in rows if row.status == "missing"]:
        yield _about("missing", "missing", missing, "{rows} {are} missing")
    if failed := [row for row in rows if row.status == "failed"]:
        groups = [(row.host_names, Pattern.ALWAYS) for row in failed]
        groups += [(row.host_names, Pattern.GOOD) for row in rows if row.status in FINE]
        blame = blame_hosts(groups)
        yield replace(_about("failed", ROWS, failed, "{rows} failed"), blamed=blame.blamed, suspects=blame.suspects)
    if slow := [row for row in rows if row.status == "slow"]:
        yield _about("slow", ROWS, slow, "{rows} {are} slow")
    if undecided := [row for row in rows if row.status == "inconclusive"]:
        yield _about("inconclusive", "inconclusive", undecided, "{rows} {are} inconclusive")


def nothing_measured(rows: Sequence[Measurement]) -> Iterator[Symptom]:
    if rows and all(row.status == "unsupported" for row in rows):
        symptom = _about("unsupported", "unsupported", rows, "nothing was measured, as {rows} {are} unsupported")
        yield replace(symptom, suspects=None, code=Exit.USAGE)


def not_covered(rows: Sequence[Measurement], criteria: Criteria) -> Iterator[Symptom]:
    """A suite's check needs a figure, with checked data, in every row."""
    unsupported = [row for row in rows if row.status == "unsupported"]
    if criteria.allows_unsupported and len(unsupported) < len(rows):
        # `allow_unsupported` excuses what the backend lacks. It does not lack a row that other hosts could run.
        supported = {(row.subject, row.point) for row in rows if row.status != "unsupported"}
        unsupported = [row for row in unsupported if (row.subject, row.point) in supported]
    if unsupported:
        yield _about("unsupported", "unsupported", unsupported, "{rows} {are} unsupported")
    unchecked = [row for row in rows if row.status == "unchecked"]
    if unchecked and criteria.settings.get("check", True):
        advice = "measure with the data check on, or write `check: false`"
        yield _about("unchecked", "unchecked", unchecked, "the data was not checked in {rows}", advice)
    if without_figure := [row for row in rows if row.status in FINE and not row.figure]:
        yield _about("missing", "missing", without_figure, "no figure for {rows}")


def cannot_be_timed(rows: Sequence[Measurement]) -> Iterator[Symptom]:
    if shared := [row for row in rows if row.shared_device]:
        advice = "give each rank its own device, since a shared one passes no limit"
        yield _about("failed", SETUP, shared, "ranks shared a device in {rows}", advice)
    if alone := [row for row in rows if row.nranks == 1]:
        advice = "start two ranks or more; with `split`, in each group"
        yield _about("failed", SETUP, alone, "only one rank ran {rows}", advice)


def fell_back(rows: Sequence[Measurement]) -> Iterator[Symptom]:
    """NCCL uses TCP on every host if one lacks RDMA, so no host is blamed. `ccbench doctor` finds the cause."""
    cells = dict.fromkeys(row.fell_back for row in rows if row.fell_back)
    if hosts := dict.fromkeys(host for cell in cells for host in cell.split(",")):
        yield Symptom(
            "failed",
            PATH,
            f"NCCL fell back to TCP on {some(hosts)}",
            evidence="its log shows sockets, though there are RDMA ports",
            advice="run `ccbench doctor`, or set NCCL_IB_DISABLE=1 if TCP is meant",
        )
