"""`ccbench compare`."""

import gc
from typing import Annotated

import typer

from ccbench.cli import files
from ccbench.errors import Exit, UsageError, parsed


def command(
    base: Annotated[str, typer.Argument(metavar="BASE", help="Our CSV or JSONL, or a peer's log.")],
    new: Annotated[str, typer.Argument(metavar="NEW", help="Likewise.")],
    tolerance: Annotated[str, typer.Option(metavar="PERCENT", help="How much slower a row may be.")] = "5%",
    base_run: Annotated[str | None, typer.Option(metavar="ID", help="Take only this run of BASE.")] = None,
    new_run: Annotated[str | None, typer.Option(metavar="ID", help="Take only this run of NEW.")] = None,
    test: files.Test = None,
    nranks: files.Nranks = None,
) -> int:
    """Shows the ratio of each row of NEW to BASE's, and what differs between the runs.

    Exits 1 where a row is slower by more than both the tolerance and its noise, or is missing from NEW. Equal runs in
    one file are pooled, which lowers the noise.
    """
    from ccbench.analysis.compare import compare, side_of
    from ccbench.analysis.series import describe
    from ccbench.config import units
    from ccbench.render import comparison as render
    from ccbench.render.grid import as_text
    from ccbench.text import printable

    tolerance_pct = parsed("--tolerance", tolerance, units.percent)
    gc.disable()  # nothing here makes cycles, and the collector would walk a million rows again and again
    sides = [
        side_of(files.read_runs([name], test, nranks, [run_id] if run_id else None))
        for name, run_id in ((base, base_run), (new, new_run))
    ]
    comparison = compare(sides[0], sides[1], tolerance_pct)
    if comparison.exit_code == Exit.USAGE:
        held = [next((describe(series.example) for series in side.series.values()), "no figures") for side in sides]
        problem = f"{base} and {new} have no measurement in common: one has {held[0]}, the other {held[1]}"
        raise UsageError(printable(f"{problem}; compare runs of the same tests, ranks and sizes"))
    for grid in render.grids(comparison):
        print(as_text(grid), end="\n\n")
    for warning in comparison.warnings:
        print(f"warning: {printable(warning)}")
    print(printable(render.last_line(comparison, tolerance_pct)))
    return comparison.exit_code
