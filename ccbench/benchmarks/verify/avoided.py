"""The cases that the search leaves out after a crash or a hang, since each one costs fresh workers."""

from collections.abc import Sequence
from dataclasses import dataclass

from ccbench.benchmarks.verify.case import PLAIN, Case


def _features(case: Case) -> set[str]:
    """Everything about a case that a crash may depend on, such as `bfloat16`, `offset` or `2 ranks`."""
    found = {case.dtype, case.op, f"{case.nranks} ranks", f"remainder {case.count % 8}" if case.count else "empty"}
    for name in ("placement", "skewed", "uneven", "values", "mode"):
        if getattr(case, name) != PLAIN[name]:
            found.add(f"{name}={getattr(case, name)}")
    flags = {
        "offset": case.input_offset or case.output_offset,
        "root": case.root,
        "calls": case.calls > 1,
        "late": case.late is not None,
        "several ranks": case.nranks > 1,
        "renumbered": case.ranks != tuple(range(case.nranks)),
    }
    return found | {name for name, applies in flags.items() if applies}


@dataclass(frozen=True)
class Avoided:
    """The cases that have every feature which the crashes so far share, and a count at least as large.

    After a crash in half at count 200, float is still tried. If that crashes too, the dtype is no longer shared, and
    such cases are left out in every dtype.
    """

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
