"""The record says how each figure was made."""

from datetime import datetime, timedelta, timezone
from statistics import median

import pytest

from ccbench import read_results
from tests.support.harness import FILES

SUITE = """checks:
- {name: first, size: 64, env: {NCCL_ALGO: Ring}}
- {name: second, size: 64, measure: latency, iters: 500, ranks_time: mean, same_buffers: on}
"""


def test_each_row_has_its_time_stage_method_and_samples_and_each_stage_its_variables(job, tmp_path):
    (tmp_path / "suite.yaml").write_text(SUITE)
    began = datetime.now(timezone.utc) - timedelta(seconds=1)
    result = job(["accept", "suite.yaml", *FILES], env={"TZ": "Asia/Tokyo"})
    assert result.code == 0, result
    [stored] = read_results(tmp_path / "run.jsonl")
    first, second = stored.measurements
    assert [(row.stage, row.statistic, row.ranks_time, row.buffers) for row in (first, second)] == [
        ("first", "median", "max", "rotating"),
        ("second", "median", "mean", "same"),
    ]
    assert all(began < datetime.fromisoformat(row.started_at) < datetime.now(timezone.utc) for row in stored.rows)
    assert median(first.samples_us) == pytest.approx(first.time_us, rel=1e-4)
    assert (second.blocks, len(second.samples_us)) == (500, 100)
    assert [(stage.name, stage.tuning.get("NCCL_ALGO")) for stage in stored.stages] == [
        ("first", "Ring"),
        ("second", None),
    ]


def test_an_observers_metric_names_its_row_and_rank(job, tmp_path):
    result = job(["--size", "1M", "-n", 10, *FILES], hosts="ab", inject="faults:share_the_cpu:1")
    [row] = result.records("sweep")
    waits = {metric["rank"]: metric for metric in result.records("metric") if metric["name"] == "run_queue_delay"}
    assert (waits[1]["row"], waits[1]["host"]) == (row["row"], "b")
    assert 5 <= waits[1]["value"] <= 100
