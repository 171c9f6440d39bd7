"""From what the ranks last said to the one report of a run that broke. Pure."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ccbench.errors import Exit
from ccbench.job.progress import CONNECTING, STARTING_MPI, Position
from ccbench.results.records import Finding
from ccbench.text import counted, ranges, ranks_named, some

MPI_NEVER_STARTED = "a rank never joined MPI's start-up, which does not tell which; set MASTER_ADDR to have it named"


@dataclass
class Member:
    """A rank as rank 0's supervisor knows it."""

    rank: int
    host: str
    settings: Mapping[str, str] = field(default_factory=dict)
    position: Position = field(default_factory=Position)
    heard_at: float = 0.0
    stopped: bool = False  # its worker is, by a signal or a debugger
    done: bool = False
    trouble: str = ""  # refused, died, error or interrupted
    detail: str = ""
    trouble_at: float = 0.0
    without_device: Sequence[str] = ()  # the hosts that its refusal names

    def __str__(self) -> str:
        return f"rank {self.rank} on {self.host}" + (f" ({self.position.device})" if self.position.device else "")


def refusal(text: str, without_device: Sequence[str] = ()) -> Finding:
    return Finding(
        topic="device" if without_device else "failure", text=text, hosts=tuple(without_device), exit_code=Exit.USAGE
    )


def breakage(text: str, culprits: Sequence[Member] = (), others: Sequence[Member] = ()) -> Finding:
    hosts = tuple(dict.fromkeys(member.host for member in culprits))
    ranks = tuple(member.rank for member in culprits)
    return Finding(topic="failure", text=text + _waiting(others), hosts=hosts, ranks=ranks, exit_code=Exit.BROKE)


def disagreement(members: Sequence[Member]) -> Finding | None:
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
    return refusal(f"the ranks disagree: {'; '.join(differences[:4])}; give every rank the same settings")


def blame_trouble(members: Sequence[Member], now: float, silence_s: float) -> Finding:
    """After a rank has reported trouble. One that is lost explains the errors and interrupts of the others."""
    troubled = sorted((member for member in members if member.trouble), key=lambda member: member.trouble_at)
    of = {kind: [m for m in troubled if m.trouble == kind] for kind in ("refused", "died", "error", "interrupted")}
    if refused := sorted(of["refused"], key=lambda member: member.rank):
        first = refused[0]
        alike = [member for member in refused if member.detail == first.detail]
        everywhere = len(alike) == len(members) or len({member.host for member in members}) == 1
        hosts = list(dict.fromkeys(host for member in refused for host in member.without_device))
        return refusal(first.detail if everywhere or first.rank == 0 else f"{_named(alike)}: {first.detail}", hosts)
    if died := of["died"]:
        return _blame(died, f"died: {died[0].detail}; last seen {died[0].position}", members)
    if silent := _silent(members, now, silence_s):
        return silent
    if errors := of["error"]:
        first = errors[0]
        text = f"failed while {first.position}: {first.detail}{_connect_hint(first.position)}"
        if len(errors) == len(members) > 1 and len({member.detail for member in errors}) == 1:
            return breakage(f"every rank {text}")
        return _blame([first], text, members)
    interrupted = of["interrupted"]
    if 2 * len(interrupted) > len(members):
        return breakage(f"interrupted by {interrupted[0].detail}, while {interrupted[0].position}")
    return _blame(
        interrupted, f"interrupted by {interrupted[0].detail}, while {interrupted[0].position}", members, "was"
    )


def blame_leader(members: Sequence[Member], frozen_s: float) -> Finding:
    """After rank 0's supervisor wakes to find that the others have given it up."""
    return breakage(
        f"{members[0]} fell silent: it was stopped, or its output blocked, for {frozen_s:.0f} s", members[:1]
    )


def blame_stall(members: Sequence[Member], size: int, now: float, silence_s: float, why: str) -> Finding:
    """After no rank has moved for the timeout. `why` says for how long."""
    if len(members) == 1 < size and members[0].position.phase == STARTING_MPI:
        return breakage(f"{why}: {MPI_NEVER_STARTED}")
    if absent := sorted(set(range(size)) - {member.rank for member in members}):
        text = (
            f"{why}: {ranks_named(absent)} never joined; only {len(members)} of {size} ranks "
            f"did, on {some(member.host for member in members)}. Check that the launcher started them all"
        )
        return disagreement(members) or Finding(topic="failure", text=text, ranks=tuple(absent), exit_code=Exit.BROKE)
    if silent := _silent(members, now, silence_s, f"{why}: "):
        return silent
    busy = [member for member in members if not member.done]
    last = min(member.position.order for member in busy)
    behind = [member for member in busy if member.position.order == last]
    where = behind[0].position
    if 2 * len(behind) <= len(members):
        return _blame(behind, f"behind, still {where}", members, "is", f"{why}: ")
    mend = _connect_hint(where) or "; run `ccbench links` to find the link, or raise --timeout if it is only slow"
    who = f"all {size} ranks are" if len(behind) == size else f"all ranks are alive, and {_named(behind)} are"
    return breakage(f"{why}: {who}{' alive and' * (len(behind) == size)} stuck {where}{mend}")


def _silent(members: Sequence[Member], now: float, silence_s: float, prefix: str = "") -> Finding | None:
    if stopped := [member for member in members if member.stopped]:
        return _blame(stopped, f"fell silent: its worker was stopped while {stopped[0].position}", members, "", prefix)
    silent = [member for member in members if now - member.heard_at > silence_s]
    if not silent:
        return None
    home = members[0].host
    abroad = [member for member in members if member.host != home]
    if silent == abroad and len({member.host for member in abroad}) > 1:
        local = [member for member in members if member.host == home]
        return breakage(f"{prefix}{_named(local)} fell silent: {home} is cut off from every other host", local)
    first = silent[0]
    text = f"fell silent {now - first.heard_at:.0f} s ago (stopped, frozen or cut off); last seen {first.position}"
    if silent == abroad:
        text += f" (with two hosts, the fault may as well be {home}'s link)"
    return _blame(silent, text, members, "", prefix)


def _blame(
    culprits: Sequence[Member], text: str, members: Sequence[Member], verb: str = "", prefix: str = ""
) -> Finding:
    culprits = sorted(culprits, key=lambda member: member.rank)
    ranks = {member.rank for member in culprits}
    verb = {"is": "are", "was": "were"}.get(verb, verb) if len(culprits) > 1 else verb
    sentence = " ".join(filter(None, [_named(culprits), verb, text]))
    return breakage(prefix + sentence, culprits, [m for m in members if m.rank not in ranks and not m.done])


def _named(members: Sequence[Member]) -> str:
    if len(members) == 1:
        return str(members[0])
    return f"ranks {ranges(member.rank for member in members)} on {some(member.host for member in members)}"


def _waiting(members: Sequence[Member]) -> str:
    if not members:
        return ""
    places = Counter(str(member.position) for member in members).most_common(3)
    return f"\n{counted(len(members), 'other rank')} waited: " + "; ".join(f"{n} {at}" for at, n in places)


def _connect_hint(position: Position) -> str:
    if position.phase != CONNECTING:
        return ""
    return "; check that GLOO_SOCKET_IFNAME or NCCL_SOCKET_IFNAME names an interface that reaches the other hosts"
