"""From what the ranks last said to the one report of a run that broke. Pure."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from ccbench.core.errors import Failure, FailureKind
from ccbench.core.text import counted, ranges, ranks_named, some
from ccbench.hardware.known_faults import known_fault
from ccbench.job.heartbeat import Heartbeat
from ccbench.job.messages import MPI_NEVER_STARTED, RankFailure, RankFailureKind
from ccbench.job.progress import CONNECTING, LOADING, NOBODY, STARTING_MPI, Position

LINKS_HINT = "; run `ccbench links` to find the link, or raise --timeout if it is only slow"


@dataclass
class RankState:
    """A rank as rank 0's supervisor knows it."""

    rank: int
    host: str
    settings: Mapping[str, str] = field(default_factory=dict)
    position: Position = field(default_factory=Position)
    heard_at: float = 0.0
    stopped: bool = False  # its worker is, by a signal or a debugger
    done: bool = False
    rank_failure: RankFailure | None = None
    failed_at: float = 0.0

    def __str__(self) -> str:
        return f"rank {self.rank} on {self.host}" + (f" ({self.position.device})" if self.position.device else "")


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
    """After a rank has reported trouble. One that is lost explains the errors and interrupts of the others."""
    troubled: dict[RankFailureKind, list[tuple[RankState, RankFailure]]] = defaultdict(list)
    for member in sorted(members, key=lambda member: member.failed_at):
        if member.rank_failure:
            troubled[member.rank_failure.kind].append((member, member.rank_failure))
    if refused := troubled[RankFailureKind.REFUSED]:
        return _refusal(sorted(refused, key=lambda entry: entry[0].rank), members)
    if died := troubled[RankFailureKind.DIED]:
        first, rank_failure = died[0]
        text = f"died: {rank_failure.text}; last seen {first.position}"
        kind = FailureKind.NOT_STARTED if first.position.phase == LOADING else FailureKind.LOST
        return _blame(kind, [member for member, _ in died], text, members)
    if silent := _silent(members, now, silence_s):
        return silent
    # A scheduler's SIGTERM ends a worker too, and its peers then fail on the closed connection.
    interrupted = troubled[RankFailureKind.INTERRUPTED]
    if errors := [
        (m, rank_failure)
        for m, rank_failure in troubled[RankFailureKind.ERROR]
        if rank_failure.of_device or not interrupted
    ]:
        first, rank_failure = errors[0]
        text = f"failed while {first.position}: {rank_failure.text}{_connect_hint(first.position)}"
        kind = FailureKind.DEVICE_ERROR if rank_failure.of_device else FailureKind.ERROR
        if fault := known_fault(rank_failure.text):
            text += f"; {fault}"
            if not fault.of_host:
                return Failure(FailureKind.ERROR, f"{first} {text}")
        if len(errors) == len(members) > 1 and all(other == rank_failure for _, other in errors):
            return Failure(kind, f"every rank {text}")
        return _blame(kind, [first], text, members)
    first, rank_failure = interrupted[0]
    text = f"interrupted by {rank_failure.text}, while {first.position}"
    if 2 * len(interrupted) > len(members):
        return Failure(FailureKind.INTERRUPTED, text)
    verb = "were" if len(interrupted) > 1 else "was"
    # A signal says nothing against the host that it reached first.
    return replace(_blame(FailureKind.INTERRUPTED, [m for m, _ in interrupted], f"{verb} {text}", members), hosts=())


def may_be_an_echo(members: Sequence[RankState], now: float, silence_s: float) -> bool:
    """Whether there are only errors so far, and a rank that has not spoken since may be the one that caused them."""
    rank_failures = [(member.rank_failure.kind, member.failed_at) for member in members if member.rank_failure]
    if any(kind is not RankFailureKind.ERROR for kind, _ in rank_failures):
        return False
    first_at = min(at for _, at in rank_failures)
    return any(not member.rank_failure and now - silence_s <= member.heard_at <= first_at for member in members)


def _refusal(refused: Sequence[tuple[RankState, RankFailure]], members: Sequence[RankState]) -> Failure:
    first, rank_failure = refused[0]
    alike = [member for member, other in refused if other.text == rank_failure.text]
    everywhere = len(alike) == len(members) or len({member.host for member in members}) == 1
    text = rank_failure.text if everywhere or first.rank == 0 else f"{_named(alike)}: {rank_failure.text}"
    hosts = tuple(dict.fromkeys(host for _, other in refused for host in other.without_device))
    return Failure(FailureKind.NO_DEVICE if hosts else FailureKind.REFUSED, text, hosts)


def blame_leader(members: Sequence[RankState], frozen_s: float) -> Failure:
    """After rank 0's supervisor wakes to find that the others have given it up."""
    text = f"fell silent: it was stopped for {frozen_s:.0f} s"
    return _blame(FailureKind.LOST, members[:1], text)


def blame_stall(members: Sequence[RankState], size: int, now: float, silence_s: float, why: str) -> Failure:
    """After no rank has moved for the timeout. `why` says for how long."""
    if len(members) == size:
        failure = _silent(members, now, silence_s) or _stuck(members)
    elif len(members) == 1 and members[0].position.phase == STARTING_MPI:
        failure = Failure(FailureKind.NEVER_JOINED, MPI_NEVER_STARTED)
    elif refusal := disagreement(members):
        return refusal
    else:
        absent = sorted(set(range(size)) - {member.rank for member in members})
        text = (
            f"{ranks_named(absent)} never joined; only {len(members)} of {size} ranks "
            f"did, on {some(member.host for member in members)}. Check that the launcher started them all"
        )
        failure = Failure(FailureKind.NEVER_JOINED, text, ranks=tuple(absent))
    return replace(failure, text=f"{why}: {failure.text}")


def blame_at_budget(members: Sequence[RankState], now: float, idle_s: float, heartbeat: Heartbeat) -> Failure:
    """The budget has ended, and no rank has moved for `idle_s`. A job that is only slow is OUT_OF_TIME."""
    why = f"the budget of {heartbeat.budget_s:g} s ended"
    if any(member.rank_failure for member in members):
        return blame_rank_failure(members, now, heartbeat.silence_s)
    failure = _silent(members, now, heartbeat.silence_s) if idle_s > heartbeat.silence_s else None
    if not failure and idle_s > heartbeat.stuck_s and (stuck := _stuck(members, "--budget")).kind is FailureKind.STUCK:
        failure = stuck
    if failure:
        return replace(failure, text=f"{why}: {failure.text}")
    last = min(members, key=lambda member: member.position.order)
    return Failure(FailureKind.OUT_OF_TIME, f"{why} while {last.position}")


def _stuck(members: Sequence[RankState], limit: str = "--timeout") -> Failure:
    """All ranks are alive. Where up to half are behind the rest, the rest wait for those."""
    busy = [member for member in members if not member.done] or members
    last = min(member.position.order for member in busy)
    behind = [member for member in busy if member.position.order == last]
    where = behind[0].position
    if 2 * len(behind) <= len(members):
        verb = "are" if len(behind) > 1 else "is"
        failure = _blame(FailureKind.STUCK, behind, f"{verb} behind, still {where}", members)
        if _wait_for_each_other(behind):
            failure = replace(failure, text=f"{failure.text}; either end may be at fault, or their link", hosts=())
    else:
        fix = _connect_hint(where) or LINKS_HINT.replace("--timeout", limit)
        everyone = len(behind) == len(members)
        who = (
            f"all {len(members)} ranks are alive and" if everyone else f"all ranks are alive, and {_named(behind)} are"
        )
        failure = Failure(FailureKind.STUCK, f"{who} stuck {where}{fix}")
    in_transfer = where.peer != NOBODY and not where.agreeing
    if where.is_starting:
        failure = replace(failure, kind=FailureKind.NOT_STARTED)
    return replace(failure, pair=(behind[0].rank, where.peer) if in_transfer else None)


def _wait_for_each_other(behind: Sequence[RankState]) -> bool:
    """Both ends of a transfer between two hosts stand at the same place, so nothing shows which holds up the other."""
    hosts = {member.rank: member.host for member in behind}
    return any(hosts.get(member.position.peer, member.host) != member.host for member in behind)


def _silent(members: Sequence[RankState], now: float, silence_s: float) -> Failure | None:
    if stopped := [member for member in members if member.stopped]:
        text = f"fell silent: its worker was stopped while {stopped[0].position}"
        return _blame(FailureKind.LOST, stopped, text, members)
    silent = [member for member in members if now - member.heard_at > silence_s]
    if not silent:
        return None
    home = members[0].host
    abroad = [member for member in members if member.host != home]
    if silent == abroad and len({member.host for member in abroad}) > 1:
        local = [member for member in members if member.host == home]
        return _blame(FailureKind.LOST, local, f"fell silent: {home} is cut off from every other host")
    first = silent[0]
    text = f"fell silent {now - first.heard_at:.0f} s ago (stopped, frozen or cut off); last seen {first.position}"
    if silent == abroad:
        text += f" (with two hosts, the fault may as well be {home}'s link)"
        return replace(_blame(FailureKind.EITHER_LOST, silent, text, members), hosts=())
    return _blame(FailureKind.LOST, silent, text, members)


def _blame(kind: FailureKind, culprits: Sequence[RankState], text: str, members: Sequence[RankState] = ()) -> Failure:
    culprits = sorted(culprits, key=lambda member: member.rank)
    ranks = dict.fromkeys(member.rank for member in culprits)
    hosts = dict.fromkeys(member.host for member in culprits)
    places = Counter(str(member.position) for member in members if member.rank not in ranks and not member.done)
    listed = "; ".join(f"{count} {place}" for place, count in places.most_common(3))
    waiting = f"{counted(places.total(), 'other rank')} waited: {listed}" if places else ""
    return Failure(kind, f"{_named(culprits)} {text}", tuple(hosts), tuple(ranks), waiting)


def _named(members: Sequence[RankState]) -> str:
    if len(members) == 1:
        return str(members[0])
    return f"ranks {ranges(member.rank for member in members)} on {some(member.host for member in members)}"


def _connect_hint(position: Position) -> str:
    if position.phase != CONNECTING:
        return ""
    return "; check that GLOO_SOCKET_IFNAME or NCCL_SOCKET_IFNAME names an interface that reaches the other hosts"
