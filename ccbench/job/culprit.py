"""Works out who broke a run, from what each rank last reported. These are pure functions.

One fault makes many ranks complain: when a worker dies, its peers fail on the closed connection. So the causes are
tried in a fixed order, and the first that holds is reported: bad input, a death, silence, an error, a signal. If no
rank complains and none moves, the ranks that are behind the rest are holding up the others.
"""

import signal
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from ccbench.core.errors import Failure, FailureKind
from ccbench.core.statement import Statement
from ccbench.core.text import counted, joined, ranges, ranks_named, some
from ccbench.hardware.known_faults import known_fault
from ccbench.job.heartbeat import Heartbeat
from ccbench.job.messages import CHECK_HOST, MPI_NEVER_STARTED, SUPERVISOR_GONE, RankFailure, RankFailureKind
from ccbench.job.progress import CONNECTING, LOADING, NOBODY, STARTING_MPI, Position

_CHECK_INTERFACE = "check NCCL_SOCKET_IFNAME or GLOO_SOCKET_IFNAME, and the firewall"


@dataclass
class RankState:
    """A rank as rank 0's supervisor knows it."""

    rank: int
    host: str
    settings: Mapping[str, str] = field(default_factory=dict)
    position: Position = field(default_factory=Position)
    heard_at: float = 0.0
    stopped: bool = False  # a signal or a debugger has stopped its worker
    done: bool = False
    rank_failure: RankFailure | None = None
    failed_at: float = 0.0

    def __str__(self) -> str:
        return f"rank {self.rank} on {self.host}" + (f" ({self.position.device})" if self.position.device else "")


class _ReportedFailure(NamedTuple):
    member: RankState
    failure: RankFailure


def disagreement(members: Sequence[RankState]) -> Failure | None:
    differences = []
    for key in dict.fromkeys(key for member in members for key in member.settings):
        holders = defaultdict(list)
        for member in members:
            holders[member.settings.get(key) or "unset"].append(member)
        if len(holders) > 1:
            values = (f"{value[:60]} on {_named(held)}" for value, held in list(holders.items())[:3])
            differences.append(f"{key} is {' but '.join(values)}")
    if not differences:
        return None
    listed = "; ".join(differences[:4])
    return Failure(FailureKind.REFUSED, f"the ranks disagree: {listed}; give every rank the same settings")


def blame_rank_failure(members: Sequence[RankState], now: float, silence_s: float) -> Failure:
    """Called once a rank has reported a failure. A lost rank explains the errors and interrupts of the others."""
    reports: dict[RankFailureKind, list[_ReportedFailure]] = defaultdict(list)  # each list has the earliest first
    for member in sorted(members, key=lambda member: member.failed_at):
        if member.rank_failure:
            reports[member.rank_failure.kind].append(_ReportedFailure(member, member.rank_failure))
    if refusals := reports[RankFailureKind.REFUSED]:
        return _refusal(refusals, members)
    if deaths := reports[RankFailureKind.DIED]:
        return _death(deaths, members)
    if silence := _silence(members, now, silence_s):
        return silence
    interrupts, errors = reports[RankFailureKind.INTERRUPTED], reports[RankFailureKind.ERROR]
    if interrupts:
        # A scheduler's SIGTERM ends a worker too, and its peers then fail on the closed connection.
        errors = [error for error in errors if error.failure.of_device]
    return _error(errors, members) if errors else _interrupt(interrupts, members)


def may_be_an_echo(members: Sequence[RankState], now: float, silence_s: float) -> bool:
    """Whether the errors so far may have been caused by a rank that has not spoken since. If so, it is too early."""
    failures = [(member.rank_failure.kind, member.failed_at) for member in members if member.rank_failure]
    if any(kind is not RankFailureKind.ERROR for kind, _ in failures):
        return False
    first_at = min(at for _, at in failures)
    return any(not member.rank_failure and now - silence_s <= member.heard_at <= first_at for member in members)


def _refusal(refusals: Sequence[_ReportedFailure], members: Sequence[RankState]) -> Failure:
    refusals = sorted(refusals, key=lambda report: report.member.rank)
    first, refusal = refusals[0]
    alike = [member for member, other in refusals if other.text == refusal.text]
    everywhere = len(alike) == len(members) or len(_hosts(members)) == 1
    text = refusal.text if everywhere or first.rank == 0 else f"{_named(alike)}: {refusal.text}"
    hosts = tuple(dict.fromkeys(host for _, other in refusals for host in other.without_device))
    return Failure(FailureKind.NO_DEVICE if hosts else FailureKind.REFUSED, text, hosts)


def _death(deaths: Sequence[_ReportedFailure], members: Sequence[RankState]) -> Failure:
    first, death = deaths[0]
    advice = ""
    if death.signal == signal.SIGKILL:
        advice = "look for the out-of-memory killer in that host's `dmesg`"
    elif death.text == SUPERVISOR_GONE:
        advice = CHECK_HOST
    kind = FailureKind.NOT_STARTED if first.position.phase == LOADING else FailureKind.LOST
    said = Statement(f"died while {first.position.activity}", death.text, advice)
    return _blame(kind, [report.member for report in deaths], said, members)


def _error(errors: Sequence[_ReportedFailure], members: Sequence[RankState]) -> Failure:
    first, error = errors[0]
    kind = FailureKind.DEVICE_ERROR if error.of_device else FailureKind.ERROR
    advice = _CHECK_INTERFACE if first.position.phase == CONNECTING else ""
    said = Statement(f"failed while {first.position.activity}", error.text, advice)
    if fault := known_fault(error.text):
        said = replace(said, evidence=f"{error.text}; {fault.cause}", advice=fault.fix)
        if not fault.of_host:
            return _failure(FailureKind.ERROR, str(first), said)
    if len(errors) == len(members) > 1 and all(report.failure == error for report in errors):
        return _failure(kind, "every rank", said)
    return _blame(kind, [first], said, members)


def _interrupt(interrupts: Sequence[_ReportedFailure], members: Sequence[RankState]) -> Failure:
    first, interrupt = interrupts[0]
    if 2 * len(interrupts) > len(members):
        return Failure(FailureKind.INTERRUPTED, f"interrupted by {interrupt.text} while {first.position.activity}")
    said = Statement(
        f"{_was(len(interrupts))} interrupted by {interrupt.text}",
        f"last seen {first.position.activity}",
        "check the scheduler's time limit, and the launcher's log",
    )
    failure = _blame(FailureKind.INTERRUPTED, [report.member for report in interrupts], said, members)
    return replace(failure, hosts=())  # a signal says nothing against the host that it reached first


def blame_leader(members: Sequence[RankState], frozen_s: float) -> Failure:
    """Called when rank 0's supervisor wakes, and finds that the others have given it up."""
    said = Statement("fell silent", f"it was stopped for {frozen_s:.0f} s", "find out what stopped or froze it")
    return _blame(FailureKind.LOST, members[:1], said)


def blame_stall(members: Sequence[RankState], size: int, now: float, silence_s: float, why: str) -> Failure:
    """Called when no rank has moved for too long. `why` says which limit was passed, such as `no progress for 9 s`."""
    if len(members) == size:
        failure = _silence(members, now, silence_s) or _stuck(members, "--timeout")
    elif len(members) == 1 and members[0].position.phase == STARTING_MPI:
        said = MPI_NEVER_STARTED
        failure = Failure(FailureKind.NEVER_JOINED, said.seen, evidence=said.evidence, advice=said.advice)
    elif refusal := disagreement(members):
        return refusal
    else:
        absent = sorted(set(range(size)) - {member.rank for member in members})
        failure = Failure(
            FailureKind.NEVER_JOINED,
            f"{ranks_named(absent)} never joined",
            ranks=tuple(absent),
            evidence=f"only {len(members)} of {size} ranks joined, on {some(_hosts(members))}",
            advice="check that the launcher started them all",
        )
    return _with_reason(failure, why)


def blame_at_budget(members: Sequence[RankState], now: float, idle_s: float, heartbeat: Heartbeat) -> Failure:
    """Called when a budget has ended, and no rank has moved for `idle_s`. A job that is only slow is OUT_OF_TIME.

    With a budget of 10 s, a rank that has not answered for 1.5 s is lost, and ranks that have stood still for 3.3 s
    hang. But a healthy library can stand still for longer than that while it starts or connects, so that is no hang.
    """
    if any(member.rank_failure for member in members):
        return blame_rank_failure(members, now, heartbeat.silence_s)
    why = f"the budget of {heartbeat.budget_s:g} s ended"
    stands_still = idle_s > heartbeat.silence_s
    if stands_still and (silence := _silence(members, now, heartbeat.silence_s)):
        return _with_reason(silence, why)
    if idle_s > heartbeat.stuck_s and not _no_pair_has_connected(members):
        stuck = _stuck(members, "--budget")
        if stuck.kind is FailureKind.STUCK:
            return _with_reason(stuck, why)
    behind = _furthest_behind(members)
    activity = behind[0].position.activity
    # Among ranks that move, one is always last. It is a suspect only if the rest have stopped to wait for it.
    if stands_still and _is_minority(behind, members):
        evidence = f"{_named(behind)} {_was(len(behind))} still {activity}"
        return Failure(FailureKind.OUT_OF_TIME, why, evidence=evidence, suspects=_hosts(behind))
    return Failure(FailureKind.OUT_OF_TIME, why, evidence=f"the ranks were still {activity}")


def _no_pair_has_connected(members: Sequence[RankState]) -> bool:
    """In this round of a scan. One pair that cannot connect while the others can is a hang; all of them may be slow."""
    paired = [member.position for member in members if member.position.peer != NOBODY]
    return bool(paired) and all(position.phase == CONNECTING and not position.agreeing for position in paired)


def _furthest_behind(members: Sequence[RankState]) -> list[RankState]:
    busy = [member for member in members if not member.done] or members
    last = min(member.position.order for member in busy)
    return [member for member in busy if member.position.order == last]


def _is_minority(behind: Sequence[RankState], members: Sequence[RankState]) -> bool:
    return 2 * len(behind) <= len(members)


def _stuck(members: Sequence[RankState], limit_flag: str) -> Failure:
    """All ranks are alive. If up to half of them are behind the rest, the rest are waiting for those."""
    behind = _furthest_behind(members)
    where = behind[0].position
    kind = FailureKind.NOT_STARTED if where.is_starting else FailureKind.STUCK
    run_links = f"run `ccbench links`, or raise {limit_flag} if it is only slow"
    if _is_minority(behind, members):
        seen = f"{'are' if len(behind) > 1 else 'is'} behind, {where}"
        if _wait_for_each_other(behind):
            said = Statement(seen, "either end may be at fault, or their link", run_links)
            failure = replace(_blame(kind, behind, said, members), hosts=())
        else:
            failure = _blame(kind, behind, Statement(seen, advice="check that host's device and driver"), members)
    else:
        who = f"all {len(members)} ranks" if len(behind) == len(members) else _named(behind)
        advice = _CHECK_INTERFACE if where.phase == CONNECTING else run_links
        operation = f"at operation {where.operation}" if where.operation else ""
        failure = _failure(kind, who, Statement(f"are alive and stuck {where.activity}", operation, advice))
    in_transfer = where.peer != NOBODY and not where.agreeing
    return replace(failure, pair=(behind[0].rank, where.peer) if in_transfer else None)


def _wait_for_each_other(behind: Sequence[RankState]) -> bool:
    """Both ends of a transfer between two hosts stand at the same place, so nothing shows which holds up the other."""
    hosts = {member.rank: member.host for member in behind}
    return any(hosts.get(member.position.peer, member.host) != member.host for member in behind)


def _silence(members: Sequence[RankState], now: float, silence_s: float) -> Failure | None:
    """Rank 0 hears the others, so its own host is the one that is cut off if all other hosts fall silent at once."""
    if stopped := [member for member in members if member.stopped]:
        seen = f"fell silent while {stopped[0].position.activity}"
        said = Statement(seen, "its worker was stopped", "find the signal or the debugger that stopped it")
        return _blame(FailureKind.LOST, stopped, said, members)
    silent = [member for member in members if now - member.heard_at > silence_s]
    if not silent:
        return None
    own_host = members[0].host
    remote = [member for member in members if member.host != own_host]
    if silent == remote and len(_hosts(remote)) > 1:
        local = [member for member in members if member.host == own_host]
        said = Statement("fell silent", f"{own_host} is cut off from every other host", "check that host's link")
        return _blame(FailureKind.LOST, local, said)
    first = silent[0]
    said = Statement(
        f"fell silent while {first.position.activity}",
        f"no answer for {now - first.heard_at:.0f} s",
        "check whether that host is frozen or cut off",
    )
    if silent == remote:
        said = replace(said, advice=f"check both {first.host} and {own_host}: either may be cut off")
        return replace(_blame(FailureKind.EITHER_LOST, silent, said, members), hosts=())
    return _blame(FailureKind.LOST, silent, said, members)


def _with_reason(failure: Failure, why: str) -> Failure:
    return replace(failure, evidence=joined(why, failure.evidence, by="; "))


def _failure(kind: FailureKind, who: str, said: Statement) -> Failure:
    """It blames nobody. `said.seen` lacks its subject, which is `who`."""
    return Failure(kind, f"{who} {said.seen}", evidence=said.evidence, advice=said.advice)


def _blame(
    kind: FailureKind, culprits: Sequence[RankState], said: Statement, members: Sequence[RankState] = ()
) -> Failure:
    """`said.seen` lacks its subject, which is the culprits. Give `members` to tell where the other ranks were."""
    waiting = _where_others_were(culprits, members)
    culprits = sorted(culprits, key=lambda member: member.rank)
    ranks = tuple(member.rank for member in culprits)
    return replace(_failure(kind, _named(culprits), said), hosts=_hosts(culprits), ranks=ranks, waiting=waiting)


def _where_others_were(culprits: Sequence[RankState], members: Sequence[RankState]) -> str:
    """The commonest place, without repeating what the culprit's own says."""
    ranks, own = {member.rank for member in culprits}, culprits[0].position
    places = Counter[str]()
    for member in members:
        if member.rank in ranks or member.done:
            continue
        if str(member.position) == str(own):
            places["there too"] += 1
        elif member.position.subject == own.subject:
            places[str(replace(member.position, subject=""))] += 1
        else:
            places[str(member.position)] += 1
    if not places:
        return ""
    place, count = places.most_common(1)[0]
    return f"{counted(count, 'other rank')} {_was(count)} {place}"


def _hosts(members: Iterable[RankState]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(member.host for member in members))


def _named(members: Sequence[RankState]) -> str:
    if len(members) == 1:
        return str(members[0])
    return f"ranks {ranges(member.rank for member in members)} on {some(_hosts(members))}"


def _was(count: int) -> str:
    return "was" if count == 1 else "were"
