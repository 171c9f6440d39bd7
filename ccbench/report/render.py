"""The files that hold a command's verdict. They only render its assessment."""

from collections.abc import Iterator, Sequence

from ccbench.core.text import joined
from ccbench.job.stage import RowCounts
from ccbench.results.files import write_whole
from ccbench.results.junit import JunitCase, junit
from ccbench.results.stored import StoredRun
from ccbench.results.verdict_files import write_hosts
from ccbench.settings.resolve import Settings
from ccbench.verdict.assessment import Assessment
from ccbench.verdict.checks import COMPLETE
from ccbench.verdict.overall import Overall
from ccbench.verdict.runs import judged_run_of
from ccbench.views.verdicts import check_figures


def render(
    settings: Settings, stored: StoredRun, assessment: Assessment, row_counts: RowCounts, results: Sequence[str]
) -> None:
    """Tries every file, and then raises the first error. The page is last, since a launcher may not wait for it."""

    def write(key: str, name: str) -> None:
        if key == "exclude_file":
            return write_hosts(name, assessment.blamed, assessment.is_finished)
        if key == "junit":
            return write_whole(name, junit(str(stored.suite.get("name")), list(_test_cases(stored, assessment))))
        overall = Overall([judged_run_of(stored, assessment)])
        if key == "prometheus":
            from ccbench.report.prometheus import metrics  # late, like the page: only a run with that flag needs it

            return write_whole(name, metrics(name, overall, row_counts))
        from ccbench.report.page import page
        from ccbench.report.tables import Report

        return write_whole(name, page(Report.of(overall), results))

    errors = []
    for key in ("exclude_file", "junit", "prometheus", "html"):
        try:
            if name := settings.values.get(key):
                write(key, name)
        except OSError as error:
            errors.append(OSError(error.errno, error.strerror, name))
    if errors:
        raise errors[0]


def _test_cases(stored: StoredRun, assessment: Assessment) -> Iterator[JunitCase]:
    for row in stored.verdicts:
        said = joined(check_figures(row), row.where, row.reason, by="; ")
        if row.status == "ok":
            yield JunitCase(row.check, "passed", said)
        else:
            yield JunitCase(row.check, "error" if row.status == "inconclusive" else "failure", said, row.status)
    if assessment.faults and all(row.status == "ok" for row in stored.verdicts):
        yield JunitCase(COMPLETE, "error", assessment.text)
