"""The two promises: what a release stored opens whole, and the names that it offered remain.

Each folder of tests/released holds files that the release wrote, and the output of tests/support/interface.py.
"""

import csv
import json
from dataclasses import asdict

import pytest

from ccbench import read_results
from ccbench.results import csv_format
from tests.support import interface
from tests.support.harness import ROOT
from tests.support.stored_runs import cli

RELEASED = ROOT / "tests/released"


def each(pattern):
    return pytest.mark.parametrize(
        "path", sorted(RELEASED.glob(f"*/{pattern}")), ids=lambda p: f"{p.parent.name}/{p.name}"
    )


@each("interface.txt")
def test_no_name_is_gone(path):
    today = dict(interface.names())
    for topic, _, listed in (line.partition(":") for line in path.read_text().splitlines()):
        assert set(listed.split()) <= set(today[topic]), topic


@each("*.jsonl")
def test_jsonl_opens_with_every_value(path):
    (stored,) = read_results(path)
    lines = [line for line in map(json.loads, path.read_text().splitlines()) if line["kind"] != "link_sample"]
    order = {"run": 0, "stage": 2, "metric": 3, "finding": 4, "host_verdict": 5, "outcome": 6}
    written = sorted(lines, key=lambda line: order.get(line["kind"], 1))
    records = [stored.run, *stored.rows, *stored.stages, *stored.metrics, *stored.findings]
    records += [*stored.host_verdicts, stored.outcome]
    assert stored.complete and not stored.warnings
    for line, record in zip(written, records, strict=True):
        read = json.loads(json.dumps({"kind": record.KIND, "run_id": stored.run.run_id} | asdict(record)))
        assert without_later_fields(read, line) == line


def without_later_fields(read, written):
    if isinstance(written, dict):
        return {key: without_later_fields(read[key], value) for key, value in written.items()}
    if isinstance(written, list):
        return [without_later_fields(*both) for both in zip(read, written, strict=True)]
    return read


@each("*.csv")
def test_csv_opens_with_every_cell(path):
    (stored,) = read_results(path)
    header, *lines = path.read_text().splitlines(keepends=True)
    assert stored.complete and not stored.warnings
    assert [csv_format.csv_row(stored.run, row, next(csv.reader([header]))) for row in stored.rows] == lines


@each("config.yaml")
def test_a_config_measures_the_same_rows_and_appends_to_its_csv(job, tmp_path, path):
    (tmp_path / "rows.csv").write_bytes(path.with_name("run.csv").read_bytes())
    result = job(["--config", path, "--csv", "rows.csv"])
    rows = [[row[key] for key in ("test", "dtype", "size_bytes", "iters", "status")] for row in result.rows]
    assert result.code == 0 and rows[: len(rows) // 2] == rows[len(rows) // 2 :]


@each("workload.yaml")
def test_a_workload_gives_the_rows_that_it_gave(tmp_path, path):
    cli("replay", "--analyze", path, "--csv", tmp_path / "today.csv")
    then, today = (read_results(file)[0].rows for file in (path.with_name("replay.csv"), tmp_path / "today.csv"))
    assert [(row.test, row.size_bytes, row.calls) for row in today] == [(r.test, r.size_bytes, r.calls) for r in then]


@each("suite.yaml")
def test_a_suite_gives_the_verdicts_that_it_gave(tmp_path, path):
    cli("accept", path, "--results", path.with_name("accept.jsonl"), "--csv", tmp_path / "today.csv")
    then, today = (read_results(file)[0].rows for file in (path.with_name("accept.csv"), tmp_path / "today.csv"))
    assert [(row.check, row.status, row.measured) for row in today] == [(r.check, r.status, r.measured) for r in then]
