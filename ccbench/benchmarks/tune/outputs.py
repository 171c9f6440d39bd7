"""The files that carry a recommendation: --export and --tuner-file."""

import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence

from ccbench.benchmarks.sweep.row import SweepRow
from ccbench.benchmarks.sweep.settings import SweepSettings
from ccbench.benchmarks.tune import nccl, open_mpi
from ccbench.benchmarks.tune.variants import Variant
from ccbench.core.text import printable
from ccbench.results.files import write_whole
from ccbench.results.outputs import FileKind, head
from ccbench.results.records import Run
from ccbench.settings.resolve import settings_of

_HEADING = "ccbench tune, run "
RECOMMENDATION = FileKind("was not written by ccbench tune", lambda path: head(path).startswith(f"# {_HEADING}"))


def write(name: str, run: Run, comments: Iterable[str], lines: Iterable[str]) -> None:
    heading = [f"{_HEADING}{run.run_id}: {run.backend}, {run.nranks} ranks", *comments]
    write_whole(name, "".join(f"{line}\n" for line in (*(f"# {printable(text)}" for text in heading), *lines)))


def export_lines(variants: Sequence[Variant]) -> Iterator[str]:
    variables = open_mpi.with_dynamic_rules({n: value for each in variants for n, value in each.variables.items()})
    for variant in variants:
        variables |= {settings_of(SweepSettings)[key].variable: value for key, value in variant.settings.items()}
    for name, value in variables.items():
        yield f"export {name}={shlex.quote(value)}" if value else f"unset {name}"


def tuner_file(
    run: Run, winners: Sequence[tuple[Variant, SweepRow]], survey: Sequence[SweepRow], chosen: Sequence[SweepRow]
) -> tuple[list[str], list[str]]:
    """Its comments and lines, from the best row at each size. Raises ValueError with the reason where there is none.

    `chosen` are the rows of the best single choice, if there is one, and then those of the current settings.
    """
    # Neither library's rules know a dtype or an op, so only the first that was tuned counts for each test.
    first_series: dict[str, str] = {}
    for _, row in winners:
        first_series.setdefault(row.test, row.series_name)
    rows = [row for _, row in winners if row.series_name == first_series[row.test]]
    changed = {name for variant, _ in winners for name, _ in variant.changes}
    algorithms: Mapping[str, Sequence[str]] = run.settings.get("algorithms", {})
    expressible = {open_mpi.COLLECTIVES[test].variable for test in algorithms}
    if run.backend in nccl.BACKENDS:
        expressible = set(nccl.VARIABLES)
    if beyond := sorted(changed - expressible):
        raise ValueError(f"it holds only NCCL's or Open MPI's choice of algorithm, and cannot set {beyond[0]}")
    if run.backend in nccl.BACKENDS:
        lines = list(nccl.tuner_lines(rows, survey))
        most = max(row.channels or 1 for row in (*rows, *survey))
        use = f"for NCCL's example tuner: name it in NCCL_TUNER_CONFIG_FILE, set {nccl.FEWEST_CHANNELS}={most}"
        return [use, f"and unset {nccl.ALGORITHM}, {nccl.PROTOCOL}, {nccl.MOST_CHANNELS}"], lines
    by_test: dict[str, list[tuple[int, int]]] = {}
    for row in sorted((row for row in rows if row.test in algorithms), key=lambda row: row.size_bytes or 0):
        number = algorithms[row.test].index(row.algorithm or open_mpi.OWN_CHOICE)
        by_test.setdefault(row.test, []).append((row.size_bytes or 0, number))
    said = []
    if (test := open_mpi.SIZELESS) in by_test:
        name = _for_every_size([row for row in rows if row.test == test], [row for row in chosen if row.test == test])
        by_test[test] = [(0, algorithms[test].index(name))]
        said.append(f"{open_mpi.ONE_RULE}: here {'its own choice' if name == open_mpi.OWN_CHOICE else name}")
    forced = ", ".join(open_mpi.COLLECTIVES[test].variable for test in by_test)
    use = f"name it in {open_mpi.RULES_FILE}, set {open_mpi.DYNAMIC_RULES}=1"
    return [use, f"and unset {forced}", *said], list(open_mpi.rules_lines(by_test, rows[0].nranks or 0))


def _for_every_size(best: Sequence[SweepRow], chosen: Sequence[SweepRow]) -> str:
    """The algorithm that wins at every size, if one does. Else the algorithm of the first row in `chosen`."""
    wins_everywhere = len({row.algorithm for row in best}) == 1
    return next((row.algorithm for row in (best if wins_everywhere else chosen)), "") or open_mpi.OWN_CHOICE
