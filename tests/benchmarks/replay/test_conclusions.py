"""What a replay's times say of a simulated job, whose step has 15 ms of transfer."""

from dataclasses import replace

import pytest

from ccbench.benchmarks.replay import BENCHMARK
from ccbench.benchmarks.replay.analysis import analyze
from ccbench.benchmarks.replay.row import unmeasured_rows
from ccbench.results.records import Run
from ccbench.results.stored import StoredRun
from ccbench.verdict.assessment import Assessment, Symptom
from ccbench.verdict.assessment_column import cell_of
from tests.support import simulated_job as simulated

SLOW = {"transfer_us": lambda group, step: 2000 if 2 in group else 1000}
LATE = {"compute_us": lambda rank, step: 3000 + 40_000 * (rank == 1)}
SLOW_HOST = Assessment(symptoms=[Symptom("slow", "slow_host", "host node2 is slow", ("node2",), ())])
CASES = {  # the job, what differs in the replay, the findings, and words of the last
    "healthy": ({}, {}, [("healthy", 0)], "bound by a network that is working"),
    "compute": ({"compute_us": lambda *_: 90_000}, {}, [("healthy", 0)], "not bound by the network"),
    "slow then and now": (
        {},
        {"link_scan": cell_of(SLOW_HOST)},
        [("slow_host", 1), ("remark", 0)],
        "the job had this fault too",
    ),
    "never scanned": ({}, {"link_scan": ""}, [("remark", 0)], "links were not scanned"),
    "slow link": (SLOW, {}, [("slower_during_job", 1)], "slower during the job than it is now"),
    "straggler": (LATE, {}, [("straggler", 1)], "rank 1 on node1 is a straggler"),
    "a straggler hides no fault of the scan": (
        LATE,
        {"link_scan": cell_of(Assessment(symptoms=[Symptom("wrong", "wrong_host", "node2 corrupts", ("node2",), ())]))},
        [("straggler", 1), ("wrong_host", 4), ("remark", 0)],
        "the links did not pass",
    ),
    "both": (SLOW | LATE, {}, [("straggler", 1), ("slower_during_job", 1)], ""),
    "one slow step": (
        {"transfer_us": lambda _, step: 1000 + 9000 * (step == 3)},
        {},
        [("undecided", 5)],
        "only in some",
    ),
    "unsteady replay": (SLOW, {"step_worst_us": 40_000}, [("undecided", 5)], "up to 40"),
    "slower now": ({}, {"step_us": 30_000}, [("slower_now", 5)], "slower now"),
    "another library": (SLOW, {"backend": "gloo"}, [("remark", 0)], "used nccl"),
    "another size": (SLOW, {"job_ranks": 8}, [("remark", 0)], "had 4 ranks"),
    "shared device": (SLOW, {"shared_device": True}, [], ""),
    "wrong data": ({}, {"wrong": 1}, [("wrong", 4)], ""),
}


def concluded(paths, **here):
    analysis = analyze(list(map(str, paths)))
    here = {"time_us": 1000, "step_us": 15_000, "step_worst_us": 15_500, "backend": "nccl-direct"} | here
    here.setdefault("link_scan", cell_of(Assessment()))
    rows = [replace(row, **here) for row in unmeasured_rows(analysis.workload, analysis)]
    return BENCHMARK.assess_run(StoredRun(run=Run(run_id="", command="replay"), rows=tuple(rows))).findings


@pytest.mark.parametrize("case", CASES)
def test_the_conclusion(tmp_path, case):
    job, here, expected, words = CASES[case]
    found = concluded([simulated.write_profiles(tmp_path, simulated.run(4, simulated.tp_dp(4), **job))], **here)
    assert [(finding.topic, finding.exit_code) for finding in found] == expected
    assert not found or words in found[-1].text


def test_one_ranks_wait_is_not_taken_for_a_slow_network(tmp_path):
    folder = simulated.write_profiles(tmp_path, simulated.run(4, simulated.tp_dp(4), **LATE))
    found = concluded([folder / "rank0.json"])
    assert [finding.exit_code for finding in found] == [5, 5] and "left no file" in found[-1].text


@pytest.mark.parametrize(("transfer_us", "topic"), [(1600, "undecided"), (2500, "slower_during_job")])
def test_a_dump_must_show_more_than_overlap_could_explain(tmp_path, transfer_us, topic):
    records = simulated.run(4, simulated.tp_dp(4), transfer_us=lambda *_: transfer_us)
    assert [finding.topic for finding in concluded([simulated.write_dumps(tmp_path, records)])] == [topic]


@pytest.mark.parametrize(("gain", "topic"), [(True, "buckets"), (False, "remark")])
def test_a_saving_is_claimed_only_beyond_the_scatter(tmp_path, gain, topic):
    folder = simulated.write_logs(tmp_path, simulated.run(4, simulated.tp_dp(4)))
    finding, _ = concluded([folder], bucket_bytes=2**20, bucketed_step_us=9000, buckets_gain=gain)
    assert finding.topic == topic and ("saves 40%" in finding.text) == gain
