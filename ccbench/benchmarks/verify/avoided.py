"""The cases that the search leaves out after a crash or a hang, since each one costs fresh workers."""

from collections.abc import Sequence
from dataclasses import dataclass

from ccbench.benchmarks.verify.case import PLAIN, Case


def _features(case: Case) -> set[str]:
    """What a crash may depend on."""
    extras = ("placement", "skewed", "uneven", "values", "mode")
    found = {f"{name}={getattr(case, name)}" for name in extras if getattr(case, name) != PLAIN[name]}
    found |= {case.dtype, case.op, f"remainder {case.count % 8}" if case.count else "empty"}
    flags = {
        "offset": case.input_offset or case.output_offset,
        "root": case.root,
        "calls": case.calls > 1,
        "late": case.late is not None,
        "several ranks": case.nranks > 1,
        "renumbered": case.ranks != tuple(range(case.nranks)),
    }
    return found | {f"{case.nranks} ranks"} | {name for name, is_so in flags.items() if is_so}


@dataclass(frozen=True)
class Avoided:
    """Cases with all that the crashes so far have shared. Each further crash widens it."""

    impl: str
    test: str
    features: tuple[str, ...]
    least_count: int

    @classmethod
    def like(cls, crashes: Sequence[Case]) -> "Avoided":
        shared = set.intersection(*map(_features, crashes))
        return cls(crashes[0].impl, crashes[0].test, tuple(sorted(shared)), min(case.count for case in crashes))

    @classmethod
    def whole_test(cls, crashes: Sequence[Case]) -> "Avoided":
        return cls(crashes[0].impl, crashes[0].test, (), 0)

    def covers(self, case: Case) -> bool:
        is_same_test = (case.impl, case.test) == (self.impl, self.test)
        return is_same_test and case.count >= self.least_count and _features(case).issuperset(self.features)
