"""A replay as a suite's check: the rows of a run that replayed this very step, at whatever rank count."""

from ccbench.benchmarks.matched_rows import MatchedRows, Selection, StageRows
from ccbench.benchmarks.replay import workload_file
from ccbench.benchmarks.replay.plan import ReplayPlan
from ccbench.benchmarks.replay.row import ReplayRow
from ccbench.core.errors import UsageError


def select(plan: ReplayPlan, stage: StageRows) -> Selection:
    name = plan.options.workload[0]
    wanted = f"replay of {name}", ""
    replayed = [row for row in stage.rows if isinstance(row, ReplayRow) and row.backend and row.calls_a_step]
    if not replayed or not (nranks := replayed[0].job_ranks):
        return Selection([wanted])
    try:
        workload = plan.workload_for(nranks)
    except UsageError:
        return Selection([wanted])
    digest, kinds = workload_file.digest(workload), len(workload.kinds)
    if not (rows := [row for row in replayed if row.workload == digest]):
        return Selection([wanted])
    shortfall = f"only {len(rows)} of the {kinds} rows of {name}" if len(rows) < kinds else ""
    return Selection([wanted], [MatchedRows(wanted, rows, nranks, nranks, shortfall, is_whole_run=True)])
