"""`ccbench compare`."""

from typing import Annotated

import typer

from ccbench.cli.options import NranksOption, TestOption, read_runs
from ccbench.compare.comparison import compare, sides
from ccbench.compare.view import grids, last_line
from ccbench.core import units
from ccbench.core.errors import Exit, UsageError, parsed
from ccbench.core.masking import printable
from ccbench.results.outcome import EXIT_WORDS
from ccbench.views.grid import as_text


def command(
    base: Annotated[str, typer.Argument(metavar="BASE", help="Our CSV or JSONL, or a reference tool's log.")],
    new: Annotated[str | None, typer.Argument(metavar="[NEW]", help="Likewise. Without it, BASE's latest run.")] = None,
    tolerance: Annotated[str, typer.Option(metavar="PERCENT", help="How much slower a row may be.")] = "5%",
    base_run: Annotated[str | None, typer.Option(metavar="ID", help="Take only this run of BASE.")] = None,
    new_run: Annotated[str | None, typer.Option(metavar="ID", help="Take only this run of NEW.")] = None,
    test: TestOption = None,
    nranks: NranksOption = None,
) -> int:
    """Shows the ratio of each row of NEW to BASE's, and what differs between the runs.

    NEW's latest run is judged, against the equal runs of BASE. Exits 1 where a row is slower by more than both the
    tolerance and BASE's noise, or is missing, and 5 where the samples cannot decide.
    """

    tolerance_pct = parsed("--tolerance", tolerance, units.percent)
    new = new or base
    old_runs, new_runs = (
        read_runs([name], test, nranks, [run_id] if run_id else None)
        for name, run_id in ((base, base_run), (new, new_run))
    )
    baseline, judged = sides(old_runs, new_runs)
    if baseline is None:
        code = Exit.WRONG_DATA if judged.wrong else Exit.INCONCLUSIVE
        problem = f"{base} holds only the run that is to be judged; give an earlier run as BASE"
        print(printable(f"{EXIT_WORDS[code]}: {problem}; exit {code:d}"))
        return code
    comparison = compare(baseline, judged, tolerance_pct)
    if comparison.exit_code == Exit.USAGE:
        held = [
            next((series.example.title for series in side.series.values()), "no figures") for side in (baseline, judged)
        ]
        problem = f"{base} and {new} have no measurement in common: one has {held[0]}, the other {held[1]}"
        raise UsageError(printable(f"{problem}; compare runs of the same tests, ranks and sizes"))
    for grid in grids(comparison):
        print(as_text(grid), end="\n\n")
    for warning in comparison.warnings:
        print(f"warning: {printable(warning)}")
    print(printable(last_line(comparison, tolerance_pct)))
    return comparison.exit_code
