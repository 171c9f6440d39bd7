"""Reads a job's files with `ccbench replay --analyze`, in this process."""

import json
import shutil
from dataclasses import dataclass

import pytest

from tests.support.harness import SHARED
from tests.support.stored_runs import cli

EVERY_CALL = """nranks: 4
groups: {tp: 'div:2', dp: 'mod:2', odd: '3,1,0'}
step:
  - {test: all_reduce, group: tp, dtype: bfloat16, size: 2K, repeat: 2}
  - {test: all_reduce, group: dp, size: 2K}
  - {test: all_reduce, group: odd, size: 1000}
  - {test: all_gather, group: dp, size: 6K}
  - {test: reduce_scatter, group: dp, size: 6K}
  - {test: broadcast, dtype: int64, size: 1K, root: 2}
  - {test: reduce, group: tp, size: 1K, root: 1}
  - {test: gather, size: 4K, root: 1}
  - {test: scatter, size: 4K, root: 3}
  - {test: all_to_all, size: 4K}
  - {test: all_to_allv, group: tp, splits: '0,1K;3K,2K;512,0;4,4'}
  - {test: send_recv, pairs: '0>1,1>0,1>3', size: 3K}
  - {test: barrier, group: dp}
"""


@dataclass
class Analysed:
    code: int
    rows: list
    findings: list  # without remarks
    notes: str
    workload: str

    @property
    def blamed(self):
        return [(finding["topic"], finding["ranks"]) for finding in self.findings]

    @property
    def amounts(self):
        """The calls in all and in a step, by test, group and size."""
        return {(r["test"], r["group"], r["size_bytes"]): (r["calls"], r["calls_a_step"]) for r in self.rows}


def analysed(*paths, exports=True):
    export, results = paths[0].parent / "exported.yaml", paths[0].parent / "analysed.jsonl"
    results.write_text("")
    said = cli("replay", "--analyze", *paths, "--jsonl", results, *(("--export", export) if exports else ()))
    records = [json.loads(line) for line in results.read_text().splitlines()]
    assert records, said.err
    rows, findings = ([record for record in records if record["kind"] == kind] for kind in ("replay", "finding"))
    findings = [finding for finding in findings if finding["topic"] != "remark"]
    return Analysed(said.code, rows, findings, "\n".join(records[0]["notes"]), export.read_text() if exports else "")


def shared_copy(name, tmp_path):
    """A folder of ../shared, where results may be written beside it."""
    if not (SHARED / name).exists():
        pytest.skip(f"needs ../shared/{name}")
    return shutil.copytree(SHARED / name, tmp_path / "files")


def refusal(*arguments):
    said = cli("replay", "--analyze", *arguments)
    assert said.code == 2 and said.err.count("\n") == 1, said
    return said.err


def implied_code(result):
    """The exit code that a replay's findings imply, where the machine's load decides what it concludes of the job."""
    codes = {finding["exit_code"] for finding in result.records("finding")}
    assert codes <= {0, 1, 5}, result
    return 1 if 1 in codes else max(codes, default=0)
