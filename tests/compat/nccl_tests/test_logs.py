"""Logs of nccl-tests and rccl-tests, made here in the layouts that their sources print."""

import csv
import json

import pytest

from ccbench.core.errors import UsageError
from ccbench.read import read_results
from tests.support.harness import SHARED
from tests.support.nccl_logs import FOOTER, SIZES, figures, log, preamble, table

PEER_LOGS = SHARED / "peer-logs"
needs_peer_logs = pytest.mark.skipif(not PEER_LOGS.is_dir(), reason="the peers' logs are not in ../shared/peer-logs")


def test_a_printed_row_becomes_one_row_for_each_placement(read):
    [run] = read(log())
    assert run.complete and not run.warnings and run.hosts == ["node0", "node1"]
    assert [(row.size_bytes, row.placement) for row in run.rows] == [(s, p) for s in SIZES for p in ("out", "in")]
    row = run.rows[-2]
    assert (row.test, row.nranks, row.dtype, row.op, row.root, row.iters) == ("all_reduce", 8, "float", "sum", None, 20)
    assert (row.time_us, row.algbw_GBps, row.busbw_GBps, row.wrong, row.status) == (10757.42, 99.81, 174.67, 0, "ok")


def test_a_bandwidth_with_one_digit_is_worked_out_from_the_time(read):
    assert read(log())[0].rows[0].busbw_GBps == pytest.approx(1024 / 20.01 / 1e3 * 1.75)


@pytest.mark.parametrize(
    "prefix",
    [
        "[1,0]<stdout>:",
        " 0: ",
        "0: [1,0]<stdout>:",
        "[0] ",
        "[default0]:",
        "node7: ",
        "2025-03-04T10:11:12.1234567Z ",
        "[pod/launcher-x2/main] 2025-03-04T10:11:12Z stdout F ",
        "Tue Mar  4 10:11:12 2025<stdout>:",
        "worker-1  | ",
        "(head, rank=0, pid=311) ",
        "\x1b[32m> \x1b[0m",
        "INFO some logger 12 ",
    ],
)
def test_launchers_prefixes_change_nothing(read, prefix):
    assert read([prefix + line for line in log()]) == read(log())


def test_a_pasted_log_that_lost_its_hashes(read):
    assert read([line.removeprefix("#") for line in log()]) == read(log())


def test_rows_alone_are_read_but_are_not_a_whole_run(read):
    [run] = read(table()[3:])
    assert [(row.test, row.nranks, row.busbw_GBps) for row in run.rows[-1:]] == [("all_reduce", 8, 174.67)]
    assert not run.complete


@pytest.mark.parametrize("host", ["node0", "3f2a9c"])
@pytest.mark.parametrize("cut", [52, 85])
def test_a_debug_line_in_the_middle_of_a_row(read, host, cut):
    lines = [f"{host}:1:1 [0] NCCL INFO Bootstrap : Using eth0", *log()]
    row, rest = lines[-4][:cut], lines[-4][cut:]
    assert rest.startswith(" ") and not row.endswith(" ")
    lines[-4:-3] = [f"{row}{host}:7:7 [0] NCCL INFO Connected all rings", "node1:8:8 [1] NCCL INFO 4 channels", rest]
    [run] = read(lines)
    assert run.complete and run.rows == read(log())[0].rows


@pytest.mark.parametrize("damage", [lambda r: r[:70], lambda r: r.replace("99.81", "9x.81"), lambda r: r + "  7"])
def test_a_damaged_row_is_reported_with_its_number_and_spoils_the_run(read, damage):
    lines = log()
    lines[-4] = damage(lines[-4])
    [run] = read(lines)
    assert len(run.rows) == 4 and not run.complete
    assert run.warnings[0].startswith(f"line {len(lines) - 3} cannot be read")


def test_a_table_cut_short_does_not_borrow_the_next_ones_footer(read):
    first, second = read([*log()[:-4], *log()])
    assert (len(first.rows), first.complete, len(second.rows), second.complete) == (4, False, 6, True)
    assert [run.complete for run in read([*table()[:-1], *table(), *FOOTER])] == [False, True]


def test_an_attempt_that_failed_before_its_table_is_a_run_of_its_own(read):
    failed = [*preamble(16), "node3: Test NCCL failure common.cu:1102 'unhandled system error'"]
    assert [(run.complete, len(run.hosts)) for run in read([*failed, *log()])] == [(False, 4), (True, 2)]
    assert [(run.complete, len(run.hosts)) for run in read([*preamble(16), *log()])] == [(False, 4), (True, 2)]


@pytest.mark.parametrize(("cell", "count"), [("3", 3), ("1.04858e+06", 1048580)])
def test_wrong_elements(read, cell, count):
    rows = read(log(wrong=("0", cell)))[0].rows
    assert [(row.status, row.wrong) for row in rows[:2]] == [("ok", 0), ("wrong", count)]


def test_a_failed_footer_spoils_rows_that_look_clean(read):
    [run] = read([*log()[:-3], "# Out of bounds values : 2 FAILED"])
    assert {row.status for row in run.rows} == {"wrong"}


@pytest.mark.parametrize(
    ("error", "footer", "status"),
    [
        ("5e-07", "0 OK", "ok"),
        ("2e-01", "6 FAILED", "wrong"),
        ("1e-03*", "0 OK", "wrong"),
        ("N/A", "0 OK", "unchecked"),
    ],
)
def test_the_old_error_column(read, error, footer, status):
    header = "#  size  count  type  redop  time  algbw  busbw  error  time  algbw  busbw  error"
    row = f"1048576 262144 float sum{figures(2**20, 1.75, error) * 2}"
    [run] = read([*preamble(), header, row, f"# Out of bounds values : {footer}"])
    assert {row.status for row in run.rows} == {status}


def test_the_first_generation_printed_milliseconds_and_another_algbw(read):
    header = "#  bytes  N  type  time  algbw  busbw  res  time  algbw  busbw  res"
    row = "  40000000  2500000  float" + "    2.000  15.00  15.00    0e+00" * 2
    row = read([header, row, " Out of bounds values : 0 OK"], test="all_gather")[0].rows[0]
    assert (row.nranks, row.time_us, row.algbw_GBps, row.busbw_GBps) == (4, 2000, 20, 15)


def test_extra_columns_of_newer_flags(read):
    header = "# size count type redop root" + " time algbw busbw #wrong i_min i_max i_p99 i_cv%" * 2 + " timestamp"
    row = "1048576 262144 float sum -1" + f"{figures(2**20, 1.75)} 29.0 33.0 32.5 1.2" * 2 + " 2026-01-02 03:04:05"
    [run] = read([header, row, *FOOTER])
    assert run.complete and [(row.time_us, row.p99_us) for row in run.rows] == [(30.49, 32.5)] * 2


def test_the_cpus_time_is_not_taken_for_the_operations(read):
    header = "# size count type redop root" + " cputime algbw busbw #wrong" * 2
    [run] = read([header, "1048576 262144 float sum -1" + " 4.00 10.00 17.50 0" * 2, *FOOTER])
    assert run.rows[0].time_us == pytest.approx(104.8576)


def test_rccl_tests_with_only_in_place_figures(read):
    header = ["#        in-place", "# size count type redop root time algbw busbw #wrong algo proto nchannels"]
    row = f"1048576 262144 float sum -1{figures(2**20, 1.75)} RING SIMPLE 56"
    [run] = read([*preamble()[:2], "rccl-tests: Version develop:abc1234", *preamble()[2:], *header, row, *FOOTER])
    assert run.run.versions == {"rccl-tests": "develop:abc1234"}
    assert [(row.backend, row.placement) for row in run.rows] == [("rccl-tests", "in")]


@pytest.mark.parametrize(
    ("options", "test"),
    [
        ({"factor": 7 / 8, "shares": 8}, "reduce_scatter"),
        ({"factor": 7 / 8, "shares": 8, "op": "none"}, "all_gather"),
        ({"factor": 7 / 8, "shares": 8, "op": "none", "wrong": ("0", "N/A")}, ""),
        ({"factor": 7 / 8, "shares": 8, "op": "none", "wrong": ("N/A", "N/A")}, ""),
        ({"factor": 7 / 8, "shares": 8, "op": "none", "root": 0}, ""),
        ({"factor": 1, "op": "none", "root": 0}, "broadcast"),
        ({"factor": 1, "root": 0}, "reduce"),
        ({"factor": 1, "wrong": ("0", "N/A")}, "send_recv"),
        ({"n": 2, "wrong": ("N/A", "N/A")}, ""),
    ],
)
def test_only_what_the_log_proves_is_inferred(read, options, test):
    [run] = read(log(**options))
    assert {row.test for row in run.rows} == {test}
    assert bool(run.warnings) == (not test)


def test_what_the_user_supplies_fills_gaps_and_overrules_nothing(read):
    unnamed = log(factor=7 / 8, shares=8, op="none", wrong=("N/A", "N/A"))
    assert read(unnamed, test="all_to_all")[0].rows[0].test == "all_to_all"
    assert read(["+ mpirun -np 8 ./build/alltoall_perf -b 8", *unnamed])[0].rows[0].test == "all_to_all"
    [run] = read(unnamed, test="all_reduce", nranks=16)
    assert (run.rows[0].test, run.rows[0].nranks, len(run.warnings)) == ("", 8, 2)
    broadcast = [*table(factor=1, op="none", root=0), *FOOTER]
    assert [read(broadcast, nranks=n)[0].rows[0].nranks for n in (None, 16)] == [None, 16]


def test_a_list_of_ranks_that_was_shortened_is_not_believed(read):
    [run] = read([*preamble(2), "...", *table(16), *FOOTER])
    assert run.rows[0].nranks == 16


def test_many_jobs_of_one_rank_are_not_one_job_of_many(read):
    one = preamble(1)
    other = [line.replace("node0", "node1").replace("100", "200") for line in one]
    head, rows = table(1)[:3], table(1)[3:]
    runs = read(
        [*one[:3], *other[:3], one[3], other[3], *head, rows[0], *head, *rows, rows[1], *FOOTER, rows[2], *FOOTER]
    )
    assert sum(len(run.rows) for run in runs) == 12
    assert {(row.nranks, row.busbw_GBps) for run in runs for row in run.rows} == {(1, None)}
    assert "separate jobs" in runs[0].warnings[0]


def test_a_split_run_does_not_stand_for_all_its_ranks(read):
    ranks = [line.replace("Group  0", "Group  1") if "node1" in line else line for line in preamble()]
    [run] = read([*ranks, *table(4), *FOOTER])
    assert {(row.nranks, row.group) for row in run.rows} == {(4, "split")}


def as_json(**changes):
    own = {"time": 30.49, "alg_bw": 34.39, "bus_bw": 51.59, "nwrong": 0.0}
    result = {"size": 2**20, "count": 2**18, "type": "float", "redop": "sum", "root": "  -1"}
    devices = [{"rank": 0, "hostname": "a", "device_info": "H100"}]
    document = {
        "args": ["build/all_reduce_perf"],
        "env": ["NCCL_ALGO=Ring", "AWS_SECRET=x", "NCCL_API_TOKEN=y", "NCCL_PASSCODE=z", "RCCL_PASS_FILE=w"],
        "nccl_version": 22809,
        "config": {"ngpus": 4, "devices": devices},
        "results": [result | {"out_of_place": own, "in_place": own | {"nwrong": None}}] * 2,
        "out_of_bounds": {"count": 0},
    }
    return json.dumps(document | changes)


def test_json_keeps_tuning_and_no_secret(read):
    [run] = read([as_json()])
    masked = dict.fromkeys(["NCCL_API_TOKEN", "NCCL_PASSCODE", "RCCL_PASS_FILE"], "***")
    assert (run.complete, run.run.versions) == (True, {"nccl": "2.28.9"})
    assert run.run.tuning == {"NCCL_ALGO": "Ring"} | masked
    assert [(row.nranks, row.status) for row in run.rows[:2]] == [(4, "ok"), (4, "unchecked")]


def test_json_cut_short_keeps_its_whole_results(read):
    [run] = read([as_json()[:-120]])
    assert (len(run.rows), run.complete) == (2, False)


@pytest.mark.parametrize("text", ['{"a": 1}', '{"a": ', as_json(config=3), '{"a":' + "[" * 100_000])
def test_other_json_is_refused(read, text):
    with pytest.raises(UsageError, match=r"tool\.log .*JSON"):
        read([text])


def expected_tables():
    if not PEER_LOGS.is_dir():
        return []
    with (PEER_LOGS / "EXPECTED.tsv").open() as file:
        lines = [list(line) for line in csv.reader(file, delimiter="\t")][1:]
    return [
        (name, [line[1:] for line in lines if line[0] == name]) for name in dict.fromkeys(line[0] for line in lines)
    ]


@needs_peer_logs
@pytest.mark.parametrize(("name", "tables"), expected_tables())
def test_real_logs_give_their_expected_figures(name, tables):
    ours = {"alltoall": "all_to_all", "osu_allreduce": "all_reduce", "osu_barrier": "barrier"}
    runs = read_results(PEER_LOGS / name)
    printed = (PEER_LOGS / name).read_text().replace("<stdout>:", "\n").splitlines()
    empty = sum(line.split()[:1] == ["0"] for line in printed)
    assert sum(row.placement == "out" for run in runs for row in run.rows) + empty == sum(int(t[3]) for t in tables)
    for run, (tool, test, nranks, count, size, time, busbw) in zip(runs, tables, strict=True):
        assert (run.run.tool, run.complete) == (tool, count != "0")
        assert not nranks or run.run.nranks == int(nranks)
        for row in [row for row in run.rows if row.placement == "out"][-1:]:
            assert row.test in ("", ours.get(test, "send_recv" if tool == "osu" else test))
            assert row.size_bytes == (int(size) if size else None)
            assert not time or row.time_us == float(time)
            assert not busbw or row.busbw_GBps == float(busbw)


@needs_peer_logs
def test_real_json_agrees_with_the_log_of_the_same_run():
    [text], [document] = (read_results(PEER_LOGS / "oracle" / f"all_reduce-json-2.{end}") for end in ("log", "json"))
    assert [(r.test, r.nranks, r.size_bytes, r.placement, r.time_us) for r in text.rows] == [
        (r.test, r.nranks, r.size_bytes, r.placement, round(r.time_us, 2)) for r in document.rows
    ]


@needs_peer_logs
def test_no_real_log_is_given_a_wrong_test_once_its_name_is_gone(read):
    for path in (PEER_LOGS / "oracle").glob("*.log"):
        [named] = read_results(path)
        [bare] = read([line for line in path.read_text().splitlines() if "_perf" not in line])
        assert bare.rows[0].test in ("", named.rows[0].test), path.name
