"""On rank 0: hands the launch one trial after another, and sums them up as rows, findings and files."""

import random
import shlex
import time
from collections import defaultdict
from collections.abc import Generator, Iterator, Sequence
from dataclasses import fields, replace
from datetime import datetime
from functools import cached_property
from statistics import median

import msgspec

from ccbench.benchmarks.sweep.row import SweepRow
from ccbench.benchmarks.tune import nccl, open_mpi, outputs
from ccbench.benchmarks.tune.assess import NO_GAIN, UNTRIED
from ccbench.benchmarks.tune.plan import Purpose, TunePlan, VariantTrial
from ccbench.benchmarks.tune.row import TuneRow, where_measured
from ccbench.benchmarks.tune.search import Proposal, Search, Times
from ccbench.benchmarks.tune.variants import CURRENT, Variant
from ccbench.core.errors import Failure, FailureKind, Finding, Topic
from ccbench.core.statement import Statement
from ccbench.core.text import counted
from ccbench.job.stage import Controller
from ccbench.results.records import Record, Row, Run, Status
from ccbench.results.stored import median_row

RECOMMENDED, RULED_OUT = "recommended", "ruled_out"  # topics
LEAST_TIMEOUT_S = 10.0
_NOTICEABLE_LOSS = 0.95  # a speedup below this, at any size, is mentioned beside the recommendation
_NOT_THE_VARIANTS_FAULT = (FailureKind.INTERRUPTED, FailureKind.DEADLINE, FailureKind.OUTPUT)
_TRIAL_COLUMNS = [column.name for column in fields(SweepRow) if column.name not in ("stage", "row")]
_WHAT_WAS_MEASURED = ("test", "backend", "device", "nranks", "group", "hosts", "dtype", "op", "root", "placement")

Trials = Generator[VariantTrial, None, None]


class TuneController(Controller):
    def __init__(self, plan: TunePlan) -> None:
        self._plan, self._began_s = plan, time.monotonic()
        self._run = Run(run_id="", command="tune")
        self._trial: VariantTrial | None = VariantTrial()  # the one that is running, or is about to
        self._previous: VariantTrial | None = None  # whose workers may yet fail as they shut down
        self._trials = self._all_trials()
        self._trials_begun = 1
        self._ended_at: float | None = None  # when the previous trial ended, by the wall clock
        self._timeout_s: float | None = None
        # In the keys below, an int is a point: the place of a test and size among the sweep's rows.
        self._latest: dict[int, SweepRow] = {}  # the rows of the running trial
        self._first: dict[int, SweepRow] = {}  # the rows of the first trial, which has the current settings
        self._timed: dict[tuple[Variant, int], list[tuple[Purpose, SweepRow]]] = defaultdict(list)
        self._lacks: dict[tuple[Variant, int], str] = {}  # why a row is unsupported
        self._choices: dict[Variant, dict[int, SweepRow]] = {}  # how NCCL's log says that it ran each point
        self._survey: list[SweepRow] = []  # NCCL's own choices, for --tuner-file
        self._changes_s: dict[Variant, list[float]] = defaultdict(list)
        self._failed: dict[Variant, tuple[Status, str]] = {}
        self._pending_findings: list[Finding] = []
        self._search: Search | None = None

    def _elapsed_s(self) -> float:
        return time.monotonic() - self._began_s

    # The trials

    def see(self, record: Record) -> Iterator[Finding]:
        if isinstance(record, Run):
            self._run = record
        elif isinstance(record, Finding) and record.topic == Topic.ABANDONED:
            yield from self._pending_findings
            self._pending_findings = []
        if not self._trial or getattr(record, "stage", None) != str(self._trial):
            return
        if isinstance(record, SweepRow):
            yield from self._see_row(self._trial, record)
        elif isinstance(record, Finding) and record.topic in (Topic.FINISHED, Topic.ABANDONED):
            self._previous, self._trial = self._trial, next(self._trials, None)
            self._latest, self._ended_at = {}, time.time()

    def _see_row(self, trial: VariantTrial, row: SweepRow) -> Iterator[Finding]:
        """The column `row` holds the point. A row without one says why the whole variant cannot run."""
        if row.row is None:
            yield from self._rule_out(trial, "unsupported", row.reason)
            return
        if not self._latest and self._ended_at and row.started_at:
            self._changes_s[trial.variant].append(datetime.fromisoformat(row.started_at).timestamp() - self._ended_at)
        self._latest[row.row] = row
        if trial.number == 1:
            self._first[row.row] = row
        if row.time_us:
            self._timed[trial.variant, row.row].append((trial.purpose, row))
        elif row.status == "unsupported" and trial.purpose is not Purpose.SURVEY:
            self._lacks[trial.variant, row.row] = row.reason
        if row.is_wrong:
            yield from self._rule_out(trial, "wrong", f"wrong data in {row.description}: {row.reason}")
        elif row.algorithm and (ignored := nccl.disobedience(trial.variant.variables, row)):
            yield from self._rule_out(trial, "unsupported", ignored)

    def _rule_out(self, trial: VariantTrial, status: Status, reason: str) -> list[Finding]:
        if trial.variant in self._failed or trial.purpose is Purpose.SURVEY:
            return []
        self._failed[trial.variant] = status, reason
        if self._search:
            self._search.ruled_out.add(trial.variant)
        return [Finding(topic=RULED_OUT, text=f"{trial.variant} is ruled out: {reason}")]

    def next_stage(self) -> str:
        return msgspec.json.encode(self._trial).decode() if self._trial else ""

    def survives(self, stage: str, failure: Failure) -> bool:
        """A failure of the current settings is the cluster's, and ends the run."""
        trial = next((each for each in (self._trial, self._previous) if str(each) == stage), None)
        if not trial or trial.variant == CURRENT:
            return False
        fate = "hung" if failure.kind.is_hang else "failed"
        self._pending_findings = self._rule_out(trial, "unsupported", f"it {fate}: {failure.text}")
        return True

    def _trial_of(self, variant: Variant, purpose: Purpose, points: Sequence[int] | None) -> VariantTrial:
        self._trials_begun += 1
        left_s, timeout_s = self._plan.options.budget - self._elapsed_s(), self._timeout_s
        own = None if points is None else tuple(points)
        return VariantTrial(
            self._trials_begun, variant, purpose, own, left_s, None if variant == CURRENT else timeout_s
        )

    def _times(self) -> Times:
        return {point: row.time_us for point, row in self._latest.items() if row.time_us}

    def _points_of(self, variant: Variant) -> list[int]:
        return [point for point, row in self._first.items() if variant.only_for in ("", row.test)]

    @cached_property
    def _variants(self) -> list[Variant]:
        return msgspec.convert(self._run.settings.get("variants", []), list[Variant], from_attributes=True)

    def _all_trials(self) -> Trials:
        """Yields every trial after the first. It is resumed as each trial ends, when `_latest` holds its rows."""
        if not (first := self._times()) or self._failed:
            return
        series = defaultdict(list)
        for point in sorted(first, key=lambda point: self._first[point].size_bytes or 0):
            series[self._first[point].series_name].append(point)
        began_at = min(datetime.fromisoformat(self._first[point].started_at).timestamp() for point in first)
        self._timeout_s = round(max(LEAST_TIMEOUT_S, 2 * (time.time() - began_at)))
        candidates = {each: [point for point in self._points_of(each) if point in first] for each in self._variants}
        budget_s = self._plan.options.budget
        self._search = Search(candidates, list(series.values()), first, budget_s, self._elapsed_s, random.Random())
        on_nccl = self._run.backend in nccl.BACKENDS
        if on_nccl:
            yield from self._read_choices(CURRENT, list(first))
        orders = self._search.orders()
        order = next(orders, None)
        while order and CURRENT not in self._failed:
            variant, times = order.variant, {}
            if on_nccl and variant not in self._choices:
                yield from self._read_choices(variant, order.points)
            if variant not in self._failed and order.points:
                yield self._trial_of(variant, Purpose.CONFIRM if order.confirms else Purpose.SCREEN, order.points)
                times = dict(self._times())
            try:
                order = orders.send(times)
            except StopIteration:
                break
        has_winner = any(proposal.of_range and proposal.is_confirmed for proposal in self._search.proposals)
        if on_nccl and has_winner and self._plan.settings.values["tuner_file"]:
            yield replace(self._trial_of(nccl.OWN_CHOICE, Purpose.SURVEY, None), left_s=None)
            self._survey = list(self._latest.values())

    def _read_choices(self, variant: Variant, points: Sequence[int]) -> Trials:
        yield self._trial_of(variant, Purpose.PROVE, points)
        self._choices[variant] = self._latest

    # The result

    def conclude(self, failure: Failure | None) -> Iterator[Row | Finding]:
        # Nothing is recommended from a search that broke, or in which the current settings failed.
        is_sound = self._search is not None and not failure and CURRENT not in self._failed
        proposals = []
        if self._search and is_sound:
            proposals = [proposal for proposal in self._search.proposals if proposal.variant not in self._failed]
        if failure and failure.kind not in _NOT_THE_VARIANTS_FAULT and self._trial and self._trial.variant != CURRENT:
            yield from self._rule_out(self._trial, "failed", f"the launch ended in its trial: {failure.text}")
        rows = {
            (variant, point): self._row(variant, point, proposals, is_sound)
            for variant in (CURRENT, *self._variants)
            for point in self._points_of(variant)
        }
        for proposal in (proposal for proposal in proposals if proposal.is_undecided):
            own = [rows[proposal.variant, point] for point in proposal.points]
            for point, row in zip(proposal.points, own, strict=True):
                rows[proposal.variant, point] = replace(row, undecided=row.undecided or _doubt(proposal, own).sentence)
        yield from rows.values()
        if not is_sound:
            return
        findings = list(self._findings(proposals, rows))
        yield from findings
        try:
            yield from self._write_files(proposals, rows, findings)
        except OSError as error:
            yield Failure(FailureKind.OUTPUT, f"cannot write {error.filename}: {error.strerror}").finding()

    def _trials_at(self, variant: Variant, point: int, purpose: Purpose) -> list[SweepRow]:
        return [row for own, row in self._timed.get((variant, point), ()) if own is purpose]

    def _row(self, variant: Variant, point: int, proposals: Sequence[Proposal], is_sound: bool) -> TuneRow:
        every = [row for _, row in self._timed.get((variant, point), ())]
        fresh = self._trials_at(variant, point, Purpose.CONFIRM)
        if not every:
            return self._unmeasured(variant, point)
        trials = fresh or every
        typical = next((row for row in every if row.is_wrong), median_row(trials))
        ran = self._choices.get(variant, {}).get(point, typical)
        typical = replace(typical, algorithm=ran.algorithm, protocol=ran.protocol, channels=ran.channels)
        row = TuneRow(
            **{name: getattr(typical, name) for name in _TRIAL_COLUMNS},
            variant=str(variant),
            trials=len(trials),
            fresh=bool(fresh),
            trial_times_us=tuple(each.time_us or 0 for each in every),
            changes_s=tuple(round(change_s, 3) for change_s in self._changes_s[variant]),
        )
        if variant in self._failed:
            status, reason = self._failed[variant]
            if row.is_wrong:
                return row
            # Only the row that had wrong data is `wrong`. The variant's other rows are `failed`.
            return replace(row, status="failed" if status == "wrong" else status, reason=reason)
        here = [proposal for proposal in proposals if point in proposal.points]
        winner = next((proposal for proposal in here if proposal.of_range and proposal.is_confirmed), None)
        if variant == CURRENT:
            return replace(row, speedup=1.0, best=is_sound and not winner and self._is_decided(point, here))
        own = [proposal for proposal in here if proposal.variant == variant and proposal.log_ratios]
        if own:
            speedup = max(own, key=lambda proposal: len(proposal.log_ratios)).speedup_at(point)
        else:
            current = self._trials_at(CURRENT, point, Purpose.SCREEN)
            speedup = median(each.time_us or 0 for each in current) / median(each.time_us or 0 for each in trials)
        is_exported = any(proposal.is_single_choice and proposal.is_confirmed for proposal in own)
        row = replace(row, speedup=speedup, exported=is_exported)
        if winner and winner.variant == variant and (gain := winner.gain):
            return replace(
                row, best=True, range_speedup=gain.speedup, range_speedup_low=gain.low, range_speedup_high=gain.high
            )
        return row

    def _is_decided(self, point: int, proposals: Sequence[Proposal]) -> bool:
        """Whether every variant was tried at this point, or cannot run there, and no proposal is left in doubt."""
        for variant in self._variants:
            applies = variant.only_for in ("", self._first[point].test)
            was_tried = (variant, point) in self._timed or (variant, point) in self._lacks or variant in self._failed
            if applies and not was_tried:
                return False
        return not any(proposal.is_undecided for proposal in proposals)

    def _unmeasured(self, variant: Variant, point: int) -> TuneRow:
        first = self._first[point]
        status, reason = self._failed.get(variant, ("inconclusive", UNTRIED))
        if lack := self._lacks.get((variant, point)) or self._lacks.get((CURRENT, point)):
            status, reason = "unsupported", lack
        return TuneRow(
            **{name: getattr(first, name) for name in (*_WHAT_WAS_MEASURED, "measure", "size_bytes", "count")},
            variant=str(variant),
            status="failed" if status == "wrong" else status,
            reason=reason,
        )

    def _findings(self, proposals: Sequence[Proposal], rows: dict[tuple[Variant, int], TuneRow]) -> Iterator[Finding]:
        confirmed = [proposal for proposal in proposals if proposal.is_confirmed]
        yield from self._cautions(confirmed)
        yield Finding(topic=Topic.REMARK, text=self._time_spent())
        for proposal in proposals:
            own = [rows[proposal.variant, point] for point in proposal.points]
            if not proposal.is_confirmed and not proposal.is_undecided:
                text = f"no gain shown for {proposal.variant} {_where_of(proposal, own)}: {proposal.gain} on fresh runs"
                yield Finding(topic=NO_GAIN, text=text)
            elif proposal.is_confirmed and proposal.is_single_choice:
                yield Finding.of(RECOMMENDED, self._recommendation(proposal, own))
        has_untried = any(row.status == "inconclusive" for row in rows.values())
        is_decided = not has_untried and not any(proposal.is_undecided for proposal in proposals)
        if confirmed and not any(proposal.is_single_choice for proposal in confirmed):
            seen = "no single variant beats the current settings over all sizes"
            yield Finding.of(NO_GAIN, Statement(seen, advice="tune only the sizes that your job uses"))
        elif is_decided and not confirmed:
            has_run = any(variant not in self._failed for variant in self._variants)
            seen = "no variant is measurably faster" if has_run else "every variant is ruled out"
            yield Finding.of(NO_GAIN, Statement(seen, advice="keep the current settings"))

    def _recommendation(self, proposal: Proposal, rows: list[TuneRow]) -> Statement:
        evidence = f"{proposal.gain} {_where_of(proposal, rows)}"
        worst = min(rows, key=lambda row: row.speedup or 0)
        if (worst.speedup or 0) < _NOTICEABLE_LOSS:
            evidence += f"; but {worst.speedup:.2f}x {where_measured([worst])}"
        export = self._plan.settings.values["export"]
        advice = f"source {shlex.quote(export)} in your job" if export else "use it in your job; --export writes it"
        return Statement(f"best single choice: {proposal.variant}", evidence, advice)

    def _cautions(self, confirmed: Sequence[Proposal]) -> Iterator[Finding]:
        for variant in dict.fromkeys(proposal.variant for proposal in confirmed):
            if "ll128" in variant.variables.get(nccl.PROTOCOL, "").lower():
                seen = f"{variant} was right here, but LL128 can corrupt data on a path that lacks it"
                yield Finding.of(Topic.REMARK, Statement(seen, advice="soak it first, with `ccbench run --duration`"))
            if set(variant.variables) & set(nccl.VARIABLES) and self._choices.get(variant) == {}:
                yield Finding(topic=Topic.REMARK, text=f"NCCL logged no choice, so it is not proven to obey {variant}")

    def _time_spent(self) -> str:
        text = f"{counted(self._trials_begun, 'trial')} in {self._elapsed_s():.0f} s"
        if changes_s := [change_s for own in self._changes_s.values() for change_s in own]:
            text += f"; changing the variant took {median(changes_s):.2f} s, at most {max(changes_s):.2f}"
        return text

    def _write_files(
        self, proposals: Sequence[Proposal], rows: dict[tuple[Variant, int], TuneRow], findings: Sequence[Finding]
    ) -> Iterator[Finding]:
        export, tuner_file = (self._plan.settings.values[key] for key in ("export", "tuner_file"))
        chosen = [proposal.variant for proposal in proposals if proposal.is_single_choice and proposal.is_confirmed]
        if export:
            recommended = [finding.statement for finding in findings if finding.topic == RECOMMENDED]
            comments = [line for said in recommended for line in (said.seen, said.evidence)]
            outputs.write(export, self._run, comments or ["nothing is recommended"], outputs.export_lines(chosen))
        if tuner_file:
            winners = [(variant, row) for (variant, _), row in rows.items() if row.best]
            try:
                if all(variant == CURRENT for variant, _ in winners):
                    raise ValueError("nothing wins at any size")
                single = [row for each in (*chosen, CURRENT) for (variant, _), row in rows.items() if variant == each]
                comments, lines = outputs.tuner_file(self._run, winners, self._survey, single)
                outputs.write(tuner_file, self._run, comments, lines)
                for comment in comments:
                    if comment.startswith(open_mpi.ONE_RULE):
                        yield Finding(topic=Topic.REMARK, text=f"{tuner_file}: {comment}")
            except ValueError as error:
                yield Finding(
                    topic=Topic.REMARK, text=f"{tuner_file} is not written, so any earlier one stays: {error}"
                )


def _where_of(proposal: Proposal, rows: list[TuneRow]) -> str:
    return where_measured(rows) if proposal.of_range else f"over all {counted(len(rows), 'row')}"


def _doubt(proposal: Proposal, rows: list[TuneRow]) -> Statement:
    where = _where_of(proposal, rows)
    if not proposal.gain:
        seen = f"the budget ran out before {proposal.variant} was confirmed"
        return Statement(seen, f"it looked faster {where}", "raise --budget")
    seen = f"{proposal.variant} may be faster, but its trials scatter too much to tell"
    return Statement(seen, f"{proposal.gain} {where}", "run it on quieter hosts, or with a larger --budget")
