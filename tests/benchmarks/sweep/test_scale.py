"""--scale, and ranges in --group."""

import pytest

from ccbench.benchmarks.sweep.scale import falls
from tests.support.harness import FILES
from tests.support.stored_runs import cli, row, run, save
from tests.support.sweeps import QUICK


def steps(speeds, each=8, **fields):
    """A row for each number of hosts. The last has them all."""
    first = next(speed for nhosts, speed in speeds.items() if nhosts > 1)
    return [
        row(
            speed,
            nranks=each * nhosts,
            nhosts=nhosts,
            hosts=",".join("abcdefgh"[:nhosts]),
            group=f"hosts:{nhosts}" if nhosts < max(speeds) else "all",
            efficiency_pct=100 * speed / first,
            **fields,
        )
        for nhosts, speed in speeds.items()
    ]


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        (steps({2: 390, 4: 380, 6: 100, 8: 70}), "380.0 GB/s on 4 hosts to 100.0 on 6, which adds e, f"),
        (steps({2: 390, 4: 360, 8: 330}), None),
        (steps({1: 480, 2: 90, 4: 88}), None),
        (steps({2: 93, 4: 64, 8: 56}, test="all_to_all"), None),
        (steps({2: 93, 4: 64, 8: 30}, test="all_to_all"), "on 4 hosts to 30.00 on 8"),
        (steps({2: 2, 4: 1}, size=2**16), None),
        (steps({2: 390, 4: 250}, spread_pct=60), None),
    ],
)
def test_the_steepest_fall_that_nothing_else_explains(rows, words):
    found = list(falls(rows))
    assert [words in finding.text and not finding.blamed for finding in found] == ([True] if words else [])


def test_growing_sets_of_hosts_in_one_launch(job, tmp_path):
    arguments = ["all_gather,barrier", "--size", "1K,96K", "--scale", "all,1,2,8", *QUICK]
    result = job(arguments, nranks=4, hosts="abac")
    rows = [row for row in result.rows if row["size_bytes"] == str(96 * 1024)]
    assert result.code == 0 and len(result.rows) == int(rows[0]["rows_planned"]) == 9, result
    assert [(r["nhosts"], r["nranks"], r["hosts"]) for r in rows] == [
        ("1", "2", "a"),
        ("2", "3", "a,b"),
        ("3", "4", "a,b,c"),
    ]
    share_pct = 100 * float(rows[2]["busbw_GBps"]) / float(rows[1]["busbw_GBps"])
    assert [float(row["efficiency_pct"] or 0) for row in rows] == pytest.approx([0, 100, share_pct], rel=1e-4)
    assert "leaves out 8" in result.out and "latency (us)" in result.out
    assert len({record["row"] for record in result.records("sweep")}) == 9
    cli("report", tmp_path / "rows.csv", "--html", tmp_path / "page.html")
    assert "efficiency (%)" in (tmp_path / "page.html").read_text()


def test_more_hosts_than_the_job_has_are_refused(job):
    result = job(["--scale", "2,4", *QUICK], hosts="ab")
    assert result.code == 2 and "asks for 4 hosts and the job has 2" in result.err, result


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("--scale 2,half", "neither a number of hosts nor all"),
        ("--scale 2 --split node", "exclude each other"),
        ("--group 7-3", "write 3-7"),
        ("--group 0-99999999999", "not a whole number"),
        ("--group 0-4 --nranks 4", "names rank 4"),
    ],
)
def test_bad_input(arguments, words):
    said = cli("run", *arguments.split(), "--dry-run", "--device", "cpu")
    assert said.code == 2 and words in said.err


def test_a_group_takes_ranges():
    assert "0,1,2,3,4,7 " in cli("run", "--group", "7,2-4,0-3,1", "--nranks", 8, "--device", "cpu", "--dry-run").out


@pytest.mark.parametrize(
    ("check", "speeds", "code"),
    [
        ("scale: [2, 4, 16, all], min_efficiency: 80%", {2: 400, 4: 380, 6: 330}, 0),
        ("scale: [2, 4, all], min_efficiency: 80%", {2: 400, 4: 380, 6: 310}, 1),
        ("scale: [2, 4], min_busbw: 350", {2: 400, 4: 380, 6: 100}, 0),
        ("scale: [2, 4, all], min_busbw: 350", {2: 400, 6: 400}, 1),
        ("scale: [2, all], min_efficiency: 80%", {2: 400}, 5),
        ("min_efficiency: 80%", {2: 400}, 2),
    ],
)
def test_a_suite_holds_every_step(tmp_path, check, speeds, code):
    (tmp_path / "suite.yaml").write_text(f"checks:\n  - {{size: 1G, {check}}}\n")
    stored = save(tmp_path / "rows.csv", run(*steps(speeds)))
    assert (said := cli("accept", tmp_path / "suite.yaml", "--results", stored)).code == code, said


@pytest.mark.lab
@pytest.mark.parametrize("slow", [["--slow", "4=100"], []])
def test_the_step_that_takes_in_a_slow_host_falls(netlab, tmp_path, slow):
    result = netlab(["--hosts", 6, *slow], ["run", "--size", "4M", "--scale", "2,4,all", "--device", "cpu", *FILES])
    found = [finding["text"] for finding in result.records("finding") if finding["topic"] == "scaling"]
    assert result.code == 0 and len(found) == bool(slow), result
    assert all("on 4 hosts to" in text and "adds node4, node5; run `ccbench links`" in text for text in found)
    assert (float(result.rows[-1]["efficiency_pct"]) < 40) == bool(slow)
