"""Who is to blame? A part is, if the fault follows it. Otherwise nobody is.

A *trial* is one thing that was measured, such as a pair or a group, with the *parts* that took part in it: hosts, or
the sending and receiving sides of ranks. Being in a bad trial proves nothing, since wrong data spreads and a pair is as
slow as its slower end. The fault follows a part if it is bad with more partners than chance explains, and they are
good without it.

Four hosts, in GB/s from the one on the left to the one on top:

        0    1    2    3
    0   -   48   48   48
    1  48    -   48   20
    2  12   12    -   12
    3  48   48   48    -

Every receiving side has a good trial, and so has every sending side but host 2's. That was slow to three receivers
which are good without it, so it is blamed. The pair from 1 to 3 is slow too, but both of its sides do well elsewhere:
nobody is blamed for it.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from enum import Enum
from typing import Any, NamedTuple

from ccbench.verdict.noise import chance_of_at_least

CHANCE = 0.001  # the accepted chance that any innocent part of a run looks guilty
FEWEST_SCATTERED = 3  # it takes this many bad trials between good parts to show that trials go bad by chance
_FAR_MORE = 5  # a part that is bad at times must be bad this many times as often as the rest
_FEW_PARTS = 4  # with more parts than this, blame needs two good ones to compare with

Part = Hashable


class Pattern(Enum):
    GOOD = "good in every measurement"
    UNCLEAR = "not bad, and not good enough to clear its parts"
    AT_TIMES = "bad in some measurements"
    ALWAYS = "bad in nearly all"


class Trial(NamedTuple):
    parts: tuple[Part, ...]
    pattern: Pattern
    bad: int = 0  # how many of its measurements were bad
    tries: int = 1  # how many it had

    @property
    def is_bad(self) -> bool:
        return self.pattern in (Pattern.AT_TIMES, Pattern.ALWAYS)


def cleared_parts(trials: Iterable[Trial]) -> set[Part]:
    """A trial is only as good as its worst part, so one good trial clears all its parts of a steady fault."""
    return {part for trial in trials if trial.pattern is Pattern.GOOD for part in trial.parts}


def always_at_fault(trials: Sequence[Trial]) -> set[Part]:
    """The parts that are never good, and bad by themselves or with two good partners or more.

    Where nearly all parts are bad by themselves, they share a cause, such as a library or a limit that is too high.
    """
    cleared = cleared_parts(trials)
    parts = {part for trial in trials for part in trial.parts}
    at_fault: set[Part] = set()
    accusations: dict[Part, int] = defaultdict(int)  # the bad trials in which a part is the only one not cleared
    for trial in trials:
        if trial.pattern is not Pattern.ALWAYS:
            continue
        if len(trial.parts) == 1:
            if len(cleared - set(trial.parts)) >= witnesses_needed(len(parts)):
                at_fault.update(trial.parts)
            continue
        doubtful = [part for part in trial.parts if part not in cleared]
        if len(doubtful) == 1:
            accusations[doubtful[0]] += 1
    # Trials whose parts are all cleared show how often a trial goes bad with no part at fault.
    among_cleared = [
        trial for trial in trials if trial.pattern is not Pattern.UNCLEAR and cleared.issuperset(trial.parts)
    ]
    scattered = sum(1 if trial.pattern is Pattern.ALWAYS else trial.bad / trial.tries for trial in among_cleared)
    for part, count in accusations.items():
        if is_beyond_chance(count, len(parts), scattered, len(among_cleared)):
            at_fault.add(part)
    return at_fault


def witnesses_needed(parts: int) -> int:
    """How many good parts it takes to blame one that is bad by itself."""
    if parts == 1:
        return 0
    return 1 if parts <= _FEW_PARTS else 2


def is_beyond_chance(accusations: int, parts: int, scattered: float, trials: int) -> bool:
    """Whether a part that is alone to blame in `accusations` bad trials can have been merely unlucky.

    `scattered` of the `trials` between good parts were bad too, which gives the chance that a trial is bad by itself.
    If that is 10 in 100, and there are 64 parts, some part has 3 accusations with a chance of 64 * 0.1**3 = 6%, which
    proves nothing. It has 5 with a chance of 0.06%, which is below CHANCE.
    """
    by_chance = scattered / trials if round(scattered) >= FEWEST_SCATTERED else 0.0
    return accusations >= 2 and parts * by_chance**accusations <= CHANCE


def at_fault_at_times(trials: Sequence[Trial], owner: Callable[[Any], Hashable]) -> set[Part]:
    """The parts that the bad measurements fall on far more often than chance would have it.

    If one part has a tenth of all measurements and 19 of the 20 bad ones, spread over several partners, the fault
    follows it. If those 19 are all with one partner, it is the link between the two, and no part is returned.

    `owner` gives what a part belongs to, such as the host of a sending side. Parts of one owner may share the fault,
    so they are not compared with each other.
    """
    # A trial that is always bad says the same each time that it is repeated, so it counts once.
    trials = [trial._replace(bad=1, tries=1) if trial.pattern is Pattern.ALWAYS else trial for trial in trials]
    of_part, of_owner = defaultdict(list), defaultdict(list)
    for trial in trials:
        for part in trial.parts:
            of_part[part].append(trial)
        for each in set(map(owner, trial.parts)):
            of_owner[each].append(trial)
    total = _Count.of(trials)

    def chance(part: Part, own: Sequence[Trial]) -> float:
        """The chance that any part would have so many of the bad measurements, had they fallen at random."""
        mine, others = _Count.of(own), total.less(_Count.of(of_owner[owner(part)]))
        share = mine.tries / ((mine.tries + others.tries) or 1)
        return len(of_part) * chance_of_at_least(mine.bad, mine.bad + others.bad, share)

    doubted = {part for part, own in of_part.items() if _Count.of(own).bad >= 2 and chance(part, own) < 1}
    doubted_owners = set(map(owner, doubted))
    rest = _Count.of([trial for trial in trials if doubted_owners.isdisjoint(map(owner, trial.parts))])

    def fault_follows(part: Part) -> bool:
        own = of_part[part]
        rate, bad = _Count.of(own).rate, [trial for trial in own if trial.bad]
        has_enough_partners = len(bad) >= max(2, min(3, len(own)))
        # One bad link is no bad host, so the evidence must hold without its worst partner.
        without_worst = sorted(own, key=lambda trial: trial.bad)[:-1]
        is_too_often = chance(part, without_worst) <= CHANCE and rate >= _FAR_MORE * rest.rate
        # The last two tell a host from its switch. Hosts behind a bad switch are bad with the rest and fine with each
        # other. So a bad host has no partner that it spares for too long to be luck, and is bad with the other
        # doubted hosts too.
        spares_a_partner = any(not trial.bad and (1 - rate) ** trial.tries < CHANCE for trial in own if trial.tries > 2)
        bad_with = {owner(other) for trial in bad for other in trial.parts}
        is_bad_with_other_doubted = len(own[0].parts) == 1 or doubted_owners <= bad_with
        return has_enough_partners and is_too_often and not spares_a_partner and is_bad_with_other_doubted

    return set(filter(fault_follows, doubted))


class _Count(NamedTuple):
    bad: int
    tries: int

    @classmethod
    def of(cls, trials: Sequence[Trial]) -> "_Count":
        return cls(sum(trial.bad for trial in trials), sum(trial.tries for trial in trials))

    def less(self, other: "_Count") -> "_Count":
        return _Count(self.bad - other.bad, self.tries - other.tries)

    @property
    def rate(self) -> float:
        return self.bad / (self.tries or 1)


class Blame(NamedTuple):
    blamed: tuple[str, ...]
    suspects: tuple[str, ...]


def blame_hosts(groups: Iterable[tuple[Sequence[str], Pattern]]) -> Blame:
    """Blame from groups of hosts that were measured together. A group that is given twice counts as its worse entry.

    The suspects are the hosts of a bad group that no good group clears. If all its hosts are cleared and none is
    blamed, the whole group is suspect: something made it bad.
    """
    patterns: dict[tuple[str, ...], Pattern] = {}
    for hosts, pattern in groups:
        if key := tuple(sorted(set(hosts))):
            patterns[key] = max(pattern, patterns.get(key, pattern), key=list(Pattern).index)
    # Whatever goes wrong in a group of one host is that host's, however seldom.
    trials = [
        Trial(hosts, Pattern.ALWAYS if len(hosts) == 1 and pattern is Pattern.AT_TIMES else pattern)
        for hosts, pattern in patterns.items()
    ]
    blamed, cleared = always_at_fault(trials), cleared_parts(trials)
    suspects: set[Part] = set()
    for trial in trials:
        if trial.is_bad:
            not_cleared = set(trial.parts) - cleared
            is_unexplained = not not_cleared and blamed.isdisjoint(trial.parts)
            suspects.update(trial.parts if is_unexplained else not_cleared)
    return Blame(tuple(sorted(map(str, blamed))), tuple(sorted(map(str, suspects - blamed))))
