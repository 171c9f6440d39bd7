"""Traces and workload files as users have them, and bad ones."""

import gzip
import pickle
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ccbench.benchmarks.replay import workload_file
from ccbench.benchmarks.replay.workload import JobWorkload, Operation, groups_by_rule, in_larger_buckets
from ccbench.core.inputs import MOST_LOG_BYTES
from tests.support import simulated_job as simulated
from tests.support.replays import analysed, refusal
from tests.support.stored_runs import cli

RECORDS = simulated.run(4, simulated.tp_dp(4), steps=3)
WRITERS = [simulated.write_dumps, simulated.write_profiles, simulated.write_logs]
SAVED = {
    "gzipped": gzip.compress,
    "with a BOM and CRLF": lambda data: b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n"),
}


@pytest.mark.parametrize("how", SAVED)
@pytest.mark.parametrize("write", WRITERS)
def test_saved_another_way(tmp_path, write, how):
    clean = analysed(folder := write(tmp_path / "traces", RECORDS))
    for path in folder.iterdir():
        path.write_bytes(SAVED[how](path.read_bytes()))
    (folder / "notes.txt").write_text("slow since Tuesday")
    found = analysed(folder)
    assert (found.workload, found.amounts) == (clean.workload, clean.amounts) and "notes.txt" in found.notes


def test_one_log_with_all_ranks_lines_among_the_jobs_own(tmp_path):
    clean = analysed(folder := simulated.write_logs(tmp_path / "logs", RECORDS))
    logs = [path.read_text().splitlines() for path in folder.iterdir()]
    lines = (
        f"{task}: loss 2.3\n\x1b[32m{line}\x1b[0m" for same in zip(*logs, strict=True) for task, line in enumerate(same)
    )
    (path := tmp_path / "slurm-7.out").write_text("\n".join(lines))
    assert analysed(path).amounts == clean.amounts


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("write", [*WRITERS, lambda *arguments: simulated.write_dumps(*arguments, pickled=True)])
def test_a_truncated_file_is_named(tmp_path, write, packed):
    path = sorted(write(tmp_path / "traces", RECORDS).iterdir())[2]
    data = gzip.compress(path.read_bytes()) if packed else path.read_bytes()
    path.write_bytes(data[:-50])
    said = refusal(path.parent)
    assert str(path) in said and ("truncated" in said or "cut short" in said)


@pytest.mark.slow
def test_many_dumps_are_read_by_several_processes(tmp_path):
    folder = simulated.write_dumps(tmp_path / "dumps", simulated.run(64, simulated.tp_dp(64, tp=8), steps=3))
    assert analysed(folder).amounts["all_reduce", "div:8", 4096] == (18, 6)
    (folder / "trace_40.json").write_text('{"pg_config": {')
    assert "trace_40.json is truncated" in refusal(folder)


def test_a_lone_dump_needs_no_rank_in_its_name(tmp_path):
    folder = simulated.write_dumps(tmp_path / "dumps", RECORDS)
    assert "rank 3 is assumed" in analysed((folder / "trace_3.json").rename(folder / "dump.json")).notes
    assert "has no rank in its name" in refusal(folder)


class Harmful:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_a_pickle_may_load_nothing(tmp_path):
    (path := tmp_path / "trace_0").write_bytes(pickle.dumps({"entries": [Harmful(tmp_path / "touched")]}))
    assert "it was not loaded" in refusal(path) and not (tmp_path / "touched").exists()


@pytest.mark.parametrize(
    ("data", "said"),
    [
        (b"", "is empty"),
        (b"\x89PNG\0\0", "is not a trace"),
        (b'{"kind":"run"}', "is not a trace"),
        (pickle.dumps([1, 2]), "no flight-recorder dump"),
        (b'{"traceEvents": []}', "without distributedInfo"),
        (b'{"pg_config": {}, "entries": [{"profiling_name": 3}]}', "not as torch writes it"),
        (b'{"pg_config": {}, "entries": []}', "hold no call"),
        (b"a:1:1 [0] NCCL INFO Using network IB\n", "NCCL_DEBUG_SUBSYS=INIT,COLL"),
    ],
)
def test_a_foreign_file(tmp_path, data, said):
    (path := tmp_path / "trace_0").write_bytes(data)
    assert said in refusal(path)


def test_a_file_past_the_limit(tmp_path):
    (path := tmp_path / "rank0.json").write_text('{"traceEvents": [')
    with path.open("r+b") as file:
        file.truncate(MOST_LOG_BYTES + 1)
    assert "limit of 2 GiB" in refusal(path)


def test_two_jobs_files_together(tmp_path):
    one, other = (simulated.write_profiles(tmp_path / name, RECORDS) for name in "ab")
    assert "are both of rank 0" in refusal(one, other)


@pytest.mark.parametrize(
    "text", ["checks: []\n", "nranks: 4\nsize: 1M\n", "nranks: 2\nstep:\n  - {test: barrier}  # written by hand\n"]
)
def test_export_destroys_no_other_file(tmp_path, text):
    (path := tmp_path / "mine.yaml").write_text(text)
    assert "is not a workload as --export wrote it" in refusal("tp-decode", "--export", path)
    assert path.read_text() == text


def test_a_long_step_is_exported_and_read_back(tmp_path):
    step = [("all_reduce", simulated.neighbours(2, 2), 64 + call) for call in range(2500)]
    folder = simulated.write_dumps(tmp_path / "job", simulated.run(2, step, steps=3), kept=lambda rank: 10**4)
    exported = analysed(folder).workload
    (again := tmp_path / "again.yaml").write_text(exported)
    assert exported.count("all_reduce") == 2500 and analysed(again).workload == exported


def test_a_path_with_a_comma_is_one_path(tmp_path):
    assert analysed(simulated.write_dumps(tmp_path / "lr=1,bs=2", RECORDS)).rows


def test_the_shipped_workloads_hold_what_their_derivations_say():
    def moved(name):
        return sum(call.size_bytes for call in workload_file.load(workload_file.shipped()[name]).step)

    layer, rest = 2 * 4096**2 + 2 * 4096 * 1024 + 3 * 4096 * 14336 + 2 * 4096, 2 * 128256 * 4096 + 4096
    assert round((32 * layer + rest) / 1e9) == 8 and moved("fsdp-8b") == 2 * (3 * 32 * layer + 2 * rest)
    assert moved("tp-decode") == 160 * 32 * 8192 * 2 + 32 * 128256 * 2
    assert moved("ep-all-to-all") == moved("ep-uneven") == 128 * 4096 * 2 * 4096 * 2


CALLS = [
    Operation("all_reduce", "half", 2050, groups_by_rule("all", 4), "all"),
    Operation("broadcast", "int64", 2**20, groups_by_rule("mod:2", 4), "mod:2", root=1),
    Operation("all_gather", "float", 24, ((3, 0, 1),)),
    Operation("send_recv", "uint8", 7, ((0, 1), (1, 0))),
    Operation("barrier", "", 0, groups_by_rule("div:2", 4), "div:2"),
    Operation("all_to_allv", "float", 10, ((1, 2),), splits=((0, 8), (12, 0))),
]


@given(st.lists(st.sampled_from(CALLS), min_size=1, max_size=40))
def test_an_exported_step_reads_back_whole(tmp_path_factory, step):
    path = tmp_path_factory.getbasetemp() / "round_trip.yaml"
    path.write_text(workload_file.as_text(JobWorkload.of_step(4, step)))
    assert list(workload_file.load(path).step) == step


@given(st.lists(st.sampled_from(CALLS), max_size=40), st.integers(0, 10_000))
def test_larger_buckets_move_the_same_bytes(step, bucket_bytes):
    joined = in_larger_buckets(step, bucket_bytes)
    assert sum(call.size_bytes for call in joined) == sum(call.size_bytes for call in step)
    assert all(call in step or call.size_bytes <= bucket_bytes for call in joined)


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("{test: allreduse, size: 1M}", "did you mean all_reduce"),
        ("{test: all_reduce}", "size needs a value"),
        ("{test: all_reduce, size: 1M, sise: 2}", "did you mean size"),
        ("{test: all_reduce, size: 1M, group: 'div:3'}", "does not divide the 4 ranks"),
        ("{test: all_reduce, size: 1M, group: '0-4'}", "the ranks are 0 to 3"),
        ("{test: all_reduce, size: 1M, group: '0,1;1,2'}", "share a rank"),
        ("{test: send_recv, size: 1M, pairs: '0>0'}", "distinct pairs"),
        ("{test: all_to_allv, splits: '1M,2M'}", "needs 4 sizes"),
        ("{repeat: 999999999, calls: [{test: barrier}]}", "over 100000 calls"),
    ],
)
def test_a_bad_workload_line(tmp_path, line, said):
    (path := tmp_path / "job.yaml").write_text(f"nranks: 4\nstep:\n  - {line}\n")
    assert f"{path} line 3" in (text := refusal(path)) and said in text


def test_rescaling_keeps_rules_and_sizes_or_is_refused(tmp_path):
    (path := tmp_path / "job.yaml").write_text(analysed(simulated.write_logs(tmp_path / "logs", RECORDS)).workload)
    cli("replay", "--analyze", path, "--nranks", 16, "--csv", tmp_path / "rows.csv")
    rows = (tmp_path / "rows.csv").read_text()
    assert "all_gather,float,32768,8,mod:2,6," in rows and "all_reduce,float,4096,2,div:2,6," in rows
    assert "needs a multiple of 2" in refusal(path, "--nranks", 5)
    assert "no second rank" in refusal(path, "--nranks", 2)
    assert cli("replay", "--analyze", "ep-uneven", "--nranks", 16).code == 0
    path.write_text("nranks: 4\nstep: [{test: send_recv, size: 1M, pairs: '0>1'}]")
    assert "names single ranks" in refusal(path, "--nranks", 8)
