"""What failures have in common, such as "only avg; only when count % 8 is 4".

A statement holds for every failure. It is made only with proof that the thing matters: a case that passed, and that
differs from a failure in that thing alone. So "only avg" needs every failure to be an avg, and one of those cases to
have passed with another op.
"""

import math
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ccbench.benchmarks.verify.case import MODES, PLAIN, VALUES, Case
from ccbench.core.dtypes import DTYPES
from ccbench.core.text import counted, joined, ranges

_MOST_LISTED = 4
_LEAST_COUNTS = 4  # that must have failed, for a rule about counts


def _either(words: Collection[str]) -> str:
    *others, last = sorted(words)
    return joined(joined(*others), last, by=" or ") if len(words) <= _MOST_LISTED else ""


def _dtypes(names: set[str]) -> str:
    kinds = {"floating dtypes" if DTYPES[name].floating else "integer dtypes" for name in names}
    return _either(names) or (kinds.pop() if len(kinds) == 1 else "")


def _group_sizes(sizes: set[int]) -> str:
    return f"on {counted(min(sizes), 'rank')}" if len(sizes) == 1 else f"on {ranges(sizes)} ranks"


def _modes(modes: set[str]) -> str:
    """A single call has the empty mode."""
    if "" in modes:
        return ""
    return _either([f"with {MODES[mode]}" for mode in modes]) if len(modes) < 3 else "with several calls"


def _one_of(wording: dict[Any, str]) -> Callable[[set[Any]], str]:
    return lambda found: _either([wording[each] for each in found]) if len(found) < 3 else ""


@dataclass(frozen=True)
class _Trait:
    """One thing that failures may have in common, and the fields of a case that make it up."""

    fields: tuple[str, ...]
    of: Callable[[Case], Hashable]
    phrase: Callable[[set[Any]], str]  # for the values that failed, to follow "only"; empty to say nothing


_GROUP = ("ranks", "root", "late")
_TRAITS = (
    _Trait(("op",), lambda case: case.op, _either),
    _Trait(("dtype",), lambda case: case.dtype, _dtypes),
    _Trait(_GROUP, lambda case: case.nranks, _group_sizes),
    _Trait(("placement",), lambda case: case.placement, _one_of({"in": "in place", "out": "out of place"})),
    _Trait(("root",), lambda case: case.root, lambda roots: f"with root {ranges(roots)}"),
    _Trait(
        ("input_offset", "output_offset", "skewed"),
        lambda case: bool(case.input_offset or (case.output_offset and case.placement == "out")),
        _one_of({True: "with buffers at an offset", False: "with aligned buffers"}),
    ),
    _Trait(("uneven",), lambda case: case.uneven, _one_of({True: "with uneven traffic", False: "with even traffic"})),
    _Trait(("values",), lambda case: case.values, _one_of({kind: f"with {words}" for kind, words in VALUES.items()})),
    _Trait(("mode", "calls"), lambda case: case.mode if case.calls > 1 or case.mode != "serial" else "", _modes),
    _Trait(("late",), lambda case: case.late is not None, _one_of({True: "with a late rank", False: "with none late"})),
)


def _counterparts(failures: Sequence[Case], passes: Sequence[Case], fields: Sequence[str]) -> list[Case]:
    """The passes that differ from some failure in these fields alone."""
    plain = {name: PLAIN[name] for name in fields}
    failed = {replace(case, **plain) for case in failures}
    return [case for case in passes if replace(case, **plain) in failed]


def in_common(failures: Sequence[Case], passes: Sequence[Case]) -> str:
    """All cases are of one test. Empty if nothing is proven."""
    found = []
    for trait in _TRAITS:
        failed = {trait.of(case) for case in failures}
        counterparts = _counterparts(failures, passes, trait.fields)
        if trait.fields == _GROUP:  # a pass on one rank, where nothing is sent, proves nothing
            counterparts = [case for case in counterparts if case.nranks > 1]
        if trait.fields == ("dtype",):  # a narrower dtype may pass only because its message is smaller
            counterparts = [case for case in counterparts if case.size_bytes >= min(f.size_bytes for f in failures)]
        if any(trait.of(case) not in failed for case in counterparts):
            found.append(trait.phrase(failed))
    if not any(case.ranks == tuple(range(case.nranks)) for case in failures):
        sizes = {case.nranks for case in failures}
        in_order = (case for case in _counterparts(failures, passes, _GROUP) if case.nranks in sizes)
        if any(case.ranks == tuple(range(case.nranks)) for case in in_order):
            found.append("where the group numbers its ranks unlike the job")
    found += _of_counts(failures, passes)
    return joined(*(f"only {phrase}" for phrase in found if phrase), by="; ")


def _of_counts(failures: Sequence[Case], passes: Sequence[Case]) -> Iterator[str]:
    """Rules about the count.

    If 4, 12, 20 and 36 fail, their distances share the factor 8. If 13 has passed, the rule is `count % 8 is 4`.
    If 17, 18, 24 and 100 fail, and 32, 48 and 64 pass, it is `count is no multiple of 16`.
    """
    # The calls of these modes have other counts than the case's.
    failures = [case for case in failures if case.mode not in ("mixed", "repeated")]
    failed = sorted({case.count for case in failures})
    passed = {case.count for case in _counterparts(failures, passes, ["count"])}
    if not failed or not passed:
        return
    least, most = failed[0], failed[-1]
    above = [count for count in passed if count > least]
    if least == most and len(above) >= (_LEAST_COUNTS if least else 1):
        yield f"when count is {least}"
        return
    step, first_possible = math.gcd(*(count - least for count in failed)), 1
    if len(failed) >= _LEAST_COUNTS and step > 1 and any(count % step != least % step for count in above):
        yield f"when count % {step} is {least % step}"
        first_possible = least % step or step
    elif len(failed) >= _LEAST_COUNTS:
        for unit in sorted({*(case.nranks for case in failures), *(2**power for power in range(1, 13))}):
            is_shown = sum(count % unit == 0 and count < most for count in above) >= 3
            if is_shown and all(count % unit for count in failed):
                yield f"when count is no multiple of {unit}"
                break
    if least > first_possible and min(passed) < least:
        yield f"from count {least}"
    # Where only some counts fail, a few larger ones may all pass by chance.
    passes_needed = 4 * _LEAST_COUNTS if any(count < most for count in above) else _LEAST_COUNTS
    if sum(count > 2 * most for count in passed) >= passes_needed:
        yield f"up to count {most}"
