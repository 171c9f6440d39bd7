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

CHANCE = 0.001  # that any innocent part of a run looks as guilty
FEWEST_SCATTERED = 3  # bad trials between good parts, for them to show that trials go bad by chance
_FAR_MORE = 5
_FEW_PARTS = 4  # with more parts than this, blame needs two good ones to compare with

Part = Hashable


class Pattern(Enum):
    GOOD = "good in every measurement"
    UNCLEAR = "not bad, and not good enough to speak for its parts"
    AT_TIMES = "bad in some measurements"
    ALWAYS = "bad in nearly all"


class Trial(NamedTuple):
    parts: tuple[Part, ...]
    pattern: Pattern
    bad: int = 0  # of its measurements
    tries: int = 1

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
    cleared, accusations = cleared_parts(trials), defaultdict[Part, int](int)
    parts = {part for trial in trials for part in trial.parts}
    at_fault: set[Part] = set()
    for trial in (trial for trial in trials if trial.pattern is Pattern.ALWAYS):
        doubtful = [part for part in trial.parts if part not in cleared]
        if len(trial.parts) == 1 and (len(cleared - set(trial.parts)) >= witnesses_needed(len(parts))):
            at_fault.update(trial.parts)
        elif len(doubtful) == 1 and len(trial.parts) > 1:
            accusations[doubtful[0]] += 1
    among_cleared = [
        trial for trial in trials if trial.pattern is not Pattern.UNCLEAR and cleared.issuperset(trial.parts)
    ]
    bad = sum(1 if trial.pattern is Pattern.ALWAYS else trial.bad / trial.tries for trial in among_cleared)
    return at_fault | {
        part for part, count in accusations.items() if is_beyond_chance(count, len(parts), bad, len(among_cleared))
    }


def witnesses_needed(parts: int) -> int:
    """The good parts that it takes to blame one which is bad by itself."""
    return 0 if parts == 1 else 1 if parts <= _FEW_PARTS else 2


def is_beyond_chance(accusations: int, parts: int, scattered: float, trials: int) -> bool:
    """Of a part in so many bad trials, where `scattered` of the `trials` were bad though all their parts are good."""
    by_chance = scattered / trials if round(scattered) >= FEWEST_SCATTERED else 0.0
    return accusations >= 2 and parts * by_chance**accusations <= CHANCE


def at_fault_at_times(trials: Sequence[Trial], owner: Callable[[Any], Hashable]) -> set[Part]:
    """The parts that the bad measurements fall on far more often than chance would have it.

    `owner` gives what a part belongs to, such as the host of a sending side. A part is not compared with its siblings.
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
        """That any part would have so many of the bad measurements, had they fallen at random."""
        mine, others = _Count.of(own), total.less(_Count.of(of_owner[owner(part)]))
        share = mine.tries / ((mine.tries + others.tries) or 1)
        return len(of_part) * chance_of_at_least(mine.bad, mine.bad + others.bad, share)

    doubted = {part for part, own in of_part.items() if _Count.of(own).bad >= 2 and chance(part, own) < 1}
    doubted_owners = set(map(owner, doubted))
    rest = _Count.of([trial for trial in trials if doubted_owners.isdisjoint(map(owner, trial.parts))])

    def is_followed(part: Part) -> bool:
        own = of_part[part]
        rate, bad = _Count.of(own).rate, [trial for trial in own if trial.bad]
        with_enough_partners = len(bad) >= max(2, min(3, len(own)))
        # One bad link is no bad host, so the evidence must hold without its worst partner.
        but_worst = sorted(own, key=lambda trial: trial.bad)[:-1]
        is_too_often = chance(part, but_worst) <= CHANCE and rate >= _FAR_MORE * rest.rate
        # Hosts behind one switch are all bad with the rest, and fine with each other.
        spares_a_partner = any(not trial.bad and (1 - rate) ** trial.tries < CHANCE for trial in own if trial.tries > 2)
        bad_with = {owner(other) for trial in bad for other in trial.parts}
        is_bad_with_fellows = len(own[0].parts) == 1 or doubted_owners <= bad_with
        return with_enough_partners and is_too_often and not spares_a_partner and is_bad_with_fellows

    return set(filter(is_followed, doubted))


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
    """For groups of hosts that were measured together. A group that stands twice is as bad as its worse entry.

    The suspects are those of a bad group that are not known to be good; all of it, if each one is.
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
    for trial in (trial for trial in trials if trial.is_bad and blamed.isdisjoint(trial.parts)):
        suspects.update(set(trial.parts) - cleared or trial.parts)
    # In a group with a blamed host, the others have shown nothing.
    suspects.update(part for trial in trials if trial.is_bad for part in trial.parts if part not in cleared)
    return Blame(tuple(sorted(map(str, blamed))), tuple(sorted(map(str, suspects - blamed))))
