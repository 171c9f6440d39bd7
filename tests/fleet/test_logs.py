"""Logs of nccl-tests, which have no clock, and what else lies in their folder."""

import os
import random
from datetime import datetime, timezone

import pytest

from tests.support.fleets import fleet
from tests.support.nccl_logs import group_log
from tests.support.stored_runs import cli


@pytest.fixture
def logs(tmp_path):
    (tmp_path / "logs").mkdir()
    return tmp_path / "logs"


def write(folder, groups, bad="", **options):
    start = len(list(folder.iterdir()))
    return [
        group_log(folder / f"{start + at}.log", hosts, 0.5 if set(hosts) & set(bad) else 1.0, **options)
        for at, hosts in enumerate(groups)
    ]


def test_94_logs_of_four_hosts_name_the_bad_one(logs):
    rng, hosts = random.Random(0), [f"node{at}" for at in range(188)]
    orders = [rng.sample(hosts, len(hosts)) for _ in range(2)]
    write(logs, [order[at : at + 4] for order in orders for at in range(0, len(hosts), 4)], ["node77"])
    found = fleet(logs)
    assert (found.code, len(found.hosts), found.not_passing) == (1, 188, {"node77": "blamed"})


def test_many_files_are_read_side_by_side_with_the_same_result(logs):
    rng, hosts = random.Random(1), [f"node{at}" for at in range(24)]
    write(logs, [rng.sample(hosts, 4) for _ in range(120)], ["node3", "node9", "node20"])
    found = fleet(logs)
    assert found.not_passing == dict.fromkeys(["node3", "node9", "node20"], "blamed")
    refused = cli("fleet", *logs.iterdir(), logs / "absent.log")
    assert refused.code == 2 and "absent.log" in refused.err


def test_of_one_slow_log_the_hosts_that_pass_nowhere_are_the_suspects(logs):
    write(logs, ["xyab", "abcd", "efgh"], "x")
    assert fleet(logs).not_passing == {"x": "suspect", "y": "suspect"}


def test_a_good_log_replaces_no_slow_one(logs):
    write(logs, ["xabc", "defg"], "x")
    write(logs, ["xabc"])
    found = fleet(logs)
    assert (found.code, found.having("suspect")) == (1, list("abcx")) and "no clock" in found.hosts["x"]["reason"]


def test_a_repair_sets_aside_only_logs_that_were_last_written_before_it(logs, tmp_path):
    old = write(logs, ["xabc", "xdef", "abcg", "defh", "ijkl"], "x")
    write(logs, ["xijk"])
    (repaired := tmp_path / "repaired").write_text("x 2026-01-02\n")
    assert fleet(logs, "--repaired", repaired).code == 1  # as after a copy: nothing shows that they are old
    for path in old:
        os.utime(path, (then := datetime(2026, 1, 1, tzinfo=timezone.utc).timestamp(), then))
    assert fleet(logs, "--repaired", repaired).code == 0


def test_a_log_cannot_show_that_a_pass_is_recent(logs):
    write(logs, ["abcd", "efgh"])
    assert fleet(logs).code == 0
    found = fleet(logs, "--max-age", "7d")
    assert (found.code, len(found.having("stale"))) == (5, 8)


@pytest.mark.parametrize(
    ("slow_sizes", "speed", "code"),
    [([8, 1024], 0.6, 0), ([8, 1024], 0.3, 1), ([2**30], 0.8, 1), ([2**30], 0.9, 0)],
    ids=["a longer path", "high latency", "slow at the largest size", "within the tolerance"],
)
def test_small_sizes_have_a_margin(logs, slow_sizes, speed, code):
    sizes = [8, 1024, 2**20, 2**30]
    write(logs, ["defg", "hijk"], sizes=sizes)
    group_log(logs / "x.log", "xabc", lambda size: speed if size in slow_sizes else 1.0, sizes)
    assert fleet(logs).code == code


def test_a_log_that_broke_is_not_passed_over_and_our_own_files_are(logs):
    write(logs, ["abcd", "efgh"])
    (logs / "hosts.log").write_text("a,b\n")
    outputs = ["csv", "jsonl", "html", "junit", "prometheus", "exclude-file"]
    flags = [
        "--inventory",
        logs / "hosts.log",
        *(word for key in outputs for word in (f"--{key}", logs / f"{key}.out")),
    ]
    assert [cli("fleet", logs, *flags).code for _ in range(2)] == [0, 0]
    (logs / "empty.log").write_text("")
    said = cli("fleet", logs, *flags)
    assert said.code == 5 and "empty.log" in said.out
    group_log(logs / "cut.log", "abxy", has_footer=False)
    assert cli("fleet", logs, *flags).code == 1


def test_a_log_of_localhost_is_no_host_and_no_pass(logs):
    write(logs, ["abcd", "efgh", ["localhost"]])
    found = fleet(logs)
    assert found.code == 5 and "localhost" not in found.hosts and "2.log" in found.hosts["unknown"]["reason"]


def test_where_more_runs_cannot_clear_a_log_it_does_not_ask_for_them(logs):
    write(logs, ["abcd"], "a")
    write(logs, ["abcd", "efgh"])
    said = cli("fleet", logs)
    assert said.code == 1 and "move that log out" in said.out and "--next" not in said.out
