"""The terminal's view of `ccbench tune`: failures as they come, then the variants, the winners and the advice."""

import re
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from statistics import geometric_mean

from ccbench.benchmarks.tune.controller import RULED_OUT
from ccbench.benchmarks.tune.gain import CONFIDENCE
from ccbench.benchmarks.tune.plan import TunePlan
from ccbench.benchmarks.tune.row import TuneRow, sizes_of, winning_ranges
from ccbench.benchmarks.tune.variants import CURRENT
from ccbench.core.errors import Finding, Topic
from ccbench.core.text import counted, joined, number, printable, some
from ccbench.results.records import FINE, Outcome, Record, Run
from ccbench.views.grid import Grid, as_text
from ccbench.views.terminal import Bar, Terminal, show

_INTERVAL_NOTE = f"Speedups are from fresh runs, each with its {CONFIDENCE:.0%} interval."


def winners_grid(rows: Iterable[TuneRow]) -> Grid:
    lines = []
    for own in winning_ranges(rows):
        ran_as = some(row.choice for row in own if row.choice)
        lines.append([own[0].tuned, sizes_of(own), own[0].variant, str(own[0].gain or ""), ran_as])
    has_speedups = any(speedup for _, _, _, speedup, _ in lines)
    headers = ["test", "sizes", "winner", "speedup", "ran as"]
    return Grid("Winners", headers, lines, [_INTERVAL_NOTE] if has_speedups else []).trimmed()


def variants_grid(rows: Sequence[TuneRow]) -> Grid:
    """For the rows of one test. `least` and `most` are a variant's speedups at its worst and its best size."""
    by_variant = defaultdict(list)
    for row in rows:
        by_variant[row.variant].append(row)
    lines = []
    for variant, own in by_variant.items():
        timed = sorted((row for row in own if row.speedup), key=lambda row: row.speedup or 0)
        mean = least = most = ""
        if timed:
            mean = f"{geometric_mean([row.speedup or 0 for row in timed]):.2f}"
        if len(timed) > 1 and variant != str(CURRENT):
            least, most = (f"{row.speedup:.2f} at {sizes_of([row])}" for row in (timed[0], timed[-1]))
        statuses = dict.fromkeys(row.status for row in own if row.status not in FINE)
        status = "wrong" if "wrong" in statuses else joined(*statuses)
        time_us = number(own[0].time_us) if len(own) == 1 else ""
        trials = max(len(row.trial_times_us) for row in own)
        lines.append([variant, str(trials), time_us, mean, least, most, status])
    headers = ["variant", "trials", "time (us)", "speedup", "least", "most", "status"]
    note = "These figures are unconfirmed: of equal variants, one always looks best."
    return Grid("Variants", headers, lines, [note]).trimmed()


def _shared_name(rows: Sequence[TuneRow]) -> str:
    """The variable or setting, if every variant changes just that one."""
    variants = {row.variant for row in rows} - {str(CURRENT)}
    names = {re.split("[= ]", variant)[0] for variant in variants}
    changes_one = all(len(variant.removesuffix(" unset").split()) == 1 for variant in variants)
    return names.pop() if len(names) == 1 and changes_one else ""


def _tables(rows: Sequence[TuneRow]) -> Iterator[str]:
    """For the rows of one test. What they share goes into a heading, since a variable's name can fill half a line."""
    name = _shared_name(rows)
    yield printable(joined(rows[0].tuned, name, by="; varying "))
    if name:
        rows = [replace(row, variant=row.variant.removeprefix(name).removeprefix("=").strip()) for row in rows]
    variants = variants_grid(rows).narrowed("trials", "most", "time (us)", "least")
    winners = winners_grid(rows).without("test").narrowed("ran as")
    yield from (as_text(grid) for grid in (variants, winners) if grid.rows)


class TuneTable(Terminal[TuneRow]):
    def __init__(self, plan: TunePlan) -> None:
        super().__init__(TuneRow)
        self._budget_s, self._began_s = plan.options.budget, time.monotonic()
        self._rows: list[TuneRow] = []

    def __call__(self, record: Record) -> None:
        if not isinstance(record, Finding):
            super().__call__(record)
        elif record.topic in (Topic.FINISHED, Topic.ABANDONED):
            self.bar.reach(time.monotonic() - self._began_s)
        elif record.topic == RULED_OUT:
            self.bar.print(f"# {printable(record.text)}")
        elif all(record.text != earlier.text for earlier in self.findings):  # each trial's workers may say the same
            super().__call__(record)

    def begin(self, run: Run) -> None:
        variants = counted(len(run.settings.get("variants", ())), "variant")
        show(f"# trying {variants} against the current settings, for at most {self._budget_s:g} s")
        self.bar = Bar(self._budget_s, "s")

    def show(self, row: TuneRow) -> None:
        self._rows.append(row)

    def end(self, outcome: Outcome) -> None:
        for test in dict.fromkeys(row.tuned for row in self._rows):
            for table in _tables([row for row in self._rows if row.tuned == test]):
                show("", table)
        show("")
        super().end(outcome)
