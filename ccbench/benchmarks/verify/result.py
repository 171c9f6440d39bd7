"""What became of a case, on one rank and in its whole group."""

from collections.abc import Sequence
from dataclasses import dataclass

from ccbench.core.text import ranks_named, some

FAILURES = {
    "wrong_result": "gives a wrong result",
    "out_of_bounds": "writes outside its output",
    "input_changed": "changes its input",
    "ranks_disagree": "gives the ranks different results",
    "early_exit": "lets a rank leave before all have entered",
    "raised": "raises an error",
    "crash": "crashes",
    "hang": "hangs",
}
"""The kinds of failure. A case that shows several counts as the one that comes first here."""
FATAL = ("crash", "hang")  # after these, the search needs fresh workers
UNFINISHED = ("raised", *FATAL)  # these leave no result to judge


@dataclass(frozen=True)
class Result:
    failure: str = ""  # one of FAILURES
    text: str = ""  # where it was seen, and what
    digest: int | None = None  # a checksum of this rank's outputs, where every rank must have the same
    error: float | None = None  # the largest relative error; only with `normal` values
    repeatable: bool | None = None
    size_dependent: bool | None = None
    unspecified: tuple[str, ...] = ()  # what the library did where no standard says what is right
    may_be_refusal: bool = False  # it raised an error such as a library gives for what it lacks
    refusal: str = ""  # the error's text, once plain cases of the same operation and group size have all raised too


def of_group(ranks: Sequence[int], results: Sequence[Result]) -> Result:
    """The group's result, from the result of each of its ranks."""
    if failed := [(rank, result) for rank, result in zip(ranks, results, strict=True) if result.failure]:
        rank, first = min(failed, key=lambda entry: list(FAILURES).index(entry[1].failure))
        if first.failure == "raised":  # every member raised, so no rank is named
            return first
        return Result(first.failure, f"on rank {rank}, {first.text}")
    if others := [rank for rank, result in zip(ranks, results, strict=True) if result.digest != results[0].digest]:
        named = ranks_named(others) if len(others) < 7 else f"ranks {some(map(str, others))}"
        return Result("ranks_disagree", f"rank {ranks[0]} and {named} hold different bits, each within the error bound")
    repeats = [result.repeatable for result in results if result.repeatable is not None]
    changes = [result.size_dependent for result in results if result.size_dependent is not None]
    return Result(
        error=max((result.error for result in results if result.error is not None), default=None),
        repeatable=all(repeats) if repeats else None,
        size_dependent=any(changes) if changes else None,
        unspecified=tuple(dict.fromkeys(behaviour for result in results for behaviour in result.unspecified)),
    )
