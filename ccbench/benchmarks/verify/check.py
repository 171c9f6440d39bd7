"""A search as a suite's check. A stored run counts for it only if it searched at least as much."""

from collections.abc import Iterator, Sequence

from ccbench.benchmarks.matched_rows import MatchedRows, Selection, StageRows
from ccbench.benchmarks.verify.plan import VerifyPlan, VerifySettings
from ccbench.benchmarks.verify.row import VerifyRow
from ccbench.core.errors import UsageError
from ccbench.core.text import counted, joined, some
from ccbench.settings.resolve import Given, resolve, settings_of

_WANTED = "run of `ccbench verify`", ""


def select(plan: VerifyPlan, stage: StageRows) -> Selection:
    """Only the backend's own rows count. Those of a user's kernel say nothing about it."""
    operations = [case.operation for case in plan.cases] or plan.operations([""])
    asked = {(operation.test, operation.dtype, operation.op) for operation in operations}
    found = [row for row in stage.rows if isinstance(row, VerifyRow)]
    own = [row for row in found if not row.own_impl]
    if not (rows := [row for row in own if (row.test, row.dtype, row.op) in asked]):
        return Selection([_WANTED], near_misses=list(dict.fromkeys(row.own_impl or row.title for row in found)))
    lacks = [*_absent(asked, rows), *_less_than(plan, stage)]
    shortfall = f"run {stage.stored.name} searched less than the check asks: {joined(*lacks, by='; ')}" if lacks else ""
    ranks = rows[0].nranks
    return Selection([_WANTED], [MatchedRows(_WANTED, rows, ranks, ranks, shortfall, is_whole_run=True)])


def _absent(asked: set[tuple[str, str, str]], rows: Sequence[VerifyRow]) -> Iterator[str]:
    if absent := sorted(asked - {(row.test, row.dtype, row.op) for row in rows}):
        yield f"it has no {some((joined(*operation, by=' ') for operation in absent), 3)}"


def _less_than(plan: VerifyPlan, stage: StageRows) -> Iterator[str]:
    """Each way in which the stored run's settings searched less. A CSV holds no settings, so it has none."""
    if not stage.settings and not stage.name:
        return
    written = {key: Given(text, "file") for key in settings_of(VerifySettings) if (text := stage.settings.get(key))}
    try:
        asked, ran = plan.options, resolve([VerifySettings], [written]).of(VerifySettings)
    except UsageError as error:
        yield str(error)
        return
    if asked.case or ran.case:
        if asked.case != ran.case or asked.repeat > ran.repeat:
            yield "it ran another case, or repeated it less often"
        return
    drawn = ran.cases or sum(row.cases for row in stage.rows if isinstance(row, VerifyRow))
    if drawn < (asked.cases or 0):
        yield f"it has {counted(drawn, 'case')}"
    is_less = {
        "cases": bool(ran.cases and not asked.cases),
        "budget": not asked.cases and ran.budget < asked.budget,
        "max_size": ran.max_size < asked.max_size,
        "graphs": asked.graphs and not ran.graphs,
        "group_size": bool(ran.group_size) and not set(ran.group_size or ()) >= set(asked.group_size or [0]),
    }
    yield from (f"it had {key} {stage.settings.get(key, 'at its default')}" for key in is_less if is_less[key])
