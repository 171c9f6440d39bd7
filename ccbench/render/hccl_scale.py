"""A link scan in the layout of hccl_demo's scale_validation."""

from collections.abc import Iterator

from ccbench.config.links import SCALEUP, LinkSettings
from ccbench.render.header import header
from ccbench.results.records import Finding, LinkRow, Outcome, Record, Run
from ccbench.text import printable


class ScaleReport:
    def __init__(self, settings: LinkSettings) -> None:
        self._settings = settings
        self._failed: dict[str, list[LinkRow]] = {}  # by path, with an entry for each path that has pairs
        self._findings: list[str] = []

    def __call__(self, record: Record) -> None:
        if isinstance(record, Run):
            print(header(record))
        elif isinstance(record, LinkRow):
            self._failed.setdefault(record.path, []).extend([record] * (record.status not in ("ok", "unchecked")))
        elif isinstance(record, Finding) and not record.ends_run:
            self._findings.append(f"# {printable(record.text)}")
        elif isinstance(record, Outcome):
            print(*self._lines(record), *self._findings, f"# {printable(record.text)}", sep="\n")

    def _lines(self, outcome: Outcome) -> Iterator[str]:
        for path in sorted(self._failed, key=lambda path: path != SCALEUP):
            limit = self._settings.limit_GBps(path)
            expected = f"{limit:.6f} GB/s" if limit else "no figure: the pairs are compared with each other"
            yield f"{'ScaleUp' if path == SCALEUP else 'ScaleOut'} - Expected {expected}"
            yield from (f"{r.src_rank}-->{r.dst_rank}: Test failed, {_why(r, limit)}" for r in self._failed[path])
            # Scripts look for these words, so a run that failed anywhere never has them.
            if not outcome.exit_code:
                yield "Test passed."


def _why(row: LinkRow, limit_GBps: float | None) -> str:
    if row.status != "slow" or not row.bw_GBps:
        return printable(row.reason or row.status)
    share = f" - {100 * row.bw_GBps / limit_GBps:.4g}% of expected BW" if limit_GBps else ""
    return f"too slow ({row.bw_GBps:.6f} GB/s{share})"
