"""Which status a host gets from runs that have clocks. Hosts are single letters, so "xabc" is a group of four."""

import random
import time

import pytest

from ccbench.accept.assess import assess_suite
from ccbench.core.errors import Exit
from ccbench.core.text import utc_time
from ccbench.results.records import Outcome
from ccbench.results.stored import StoredRun
from tests.support.fleets import SLOW, fleet, fleet_of, job, noon, wrong_job
from tests.support.links_fabric import Fabric
from tests.support.scorecard.accept import suite_of
from tests.support.stored_runs import nodes, row, run, save


def healthy(day):
    return [job(day, group) for group in ("defg", "hijk", "lmno")]


def x_is_slow():
    return [*healthy(1), job(1, "xabc", SLOW), job(2, "xdef", SLOW), job(2, "abcg")]


def checked(day, hosts, busbw, limit=300):
    first, measured, _ = job(day, hosts, busbw)
    suite = suite_of([{"name": "speed", "test": "all_reduce", "size": "1G"} | ({"min_busbw": limit} if limit else {})])
    verdicts = assess_suite(suite, [StoredRun(run=first, rows=(measured,))]).rows
    return run(measured, *verdicts, hosts=[rank.host for rank in first.ranks], command="accept", started=noon(day))


def suspects(hosts):
    return dict.fromkeys(hosts, "suspect")


def test_healthy_hosts_pass_since_their_first_run(tmp_path):
    found = fleet_of(tmp_path, *healthy(1), *healthy(3))
    assert (found.code, len(found.having("pass"))) == (0, 12)
    assert (found.hosts["d"]["since"], found.hosts["d"]["last_run"]) == (noon(1), noon(3))


def test_a_slow_group_is_suspect_however_often_it_runs(tmp_path):
    found = fleet_of(tmp_path, *healthy(1), job(1, "xabc"), *(job(day, "xabc", SLOW) for day in range(2, 9)))
    assert (found.code, found.not_passing) == (1, suspects("abcx"))
    assert found.hosts["a"]["since"] == noon(2) and "50% of the best level" in found.hosts["a"]["reason"]


@pytest.mark.parametrize("seed", range(3))
def test_the_shared_host_is_blamed_and_its_partners_pass_in_any_order_of_the_file(tmp_path, seed):
    jobs = x_is_slow()
    found = fleet_of(tmp_path, *random.Random(seed).sample(jobs, len(jobs)))
    assert (found.code, found.not_passing) == (1, {"x": "blamed"})
    assert (found.hosts["x"]["since"], found.hosts["x"]["last_run"]) == (noon(1), noon(2))
    assert found.hosts["d"]["last_run"] == noon(1)  # its run with x showed nothing of it


@pytest.mark.parametrize("busbw", [400.0, 355.0], ids=["at the level", "nearly slow"])
def test_a_repaired_hosts_first_run_brings_no_old_partner_back_under_suspicion(tmp_path, busbw):
    found = fleet_of(tmp_path, *x_is_slow(), job(4, "xdeh", busbw), repaired="x 2026-01-03")
    assert (found.code, found.not_passing) == (0, {})


def test_a_partner_that_is_nearly_slow_without_the_host_proves_nothing_against_it(tmp_path):
    found = fleet_of(tmp_path, *x_is_slow(), job(4, "ideh", 355.0))
    assert not found.having("blamed") and "x" in found.having("suspect")


def test_nor_does_one_that_is_nearly_slow_in_another_group_of_the_hosts_own_run(tmp_path):
    groups = [row(busbw, nranks=8, hosts=",".join(hosts)) for hosts, busbw in (("ideh", 355.0), ("xjkl", SLOW))]
    split = run(*groups, hosts=[host for host in "idehxjkl" for _ in range(2)], started=noon(4))
    assert not fleet_of(tmp_path, *healthy(1), job(2, "xdef", SLOW), split, job(5, "jklm")).having("blamed")


def test_a_repair_that_is_dated_before_the_fault_is_shown_as_it_was_read(tmp_path):
    found = fleet_of(tmp_path, *x_is_slow(), repaired="x 2026-01-01")
    assert found.not_passing == {"x": "blamed"} and "after its repair at 2026-01-01T00:00" in found.hosts["x"]["reason"]


def test_a_partner_that_has_never_passed_stays_suspect(tmp_path):
    found = fleet_of(tmp_path, *x_is_slow(), job(3, "xhiy", SLOW))
    assert found.not_passing == {"x": "blamed", "y": "suspect"}


def test_two_hosts_that_are_never_apart_are_not_told_apart(tmp_path):
    jobs = [*healthy(1), job(1, "xyab"), job(2, "xyde", SLOW), job(3, "xyhi", SLOW), *healthy(4)]
    assert fleet_of(tmp_path, *jobs).not_passing == suspects("xy")


def test_a_host_that_is_blamed_in_one_test_explains_no_other(tmp_path):
    gathers = [job(1, group, test="all_gather") for group in ("hijk", "lmno")]
    found = fleet_of(tmp_path, *x_is_slow(), *gathers, job(3, "xhij", SLOW, test="all_gather"), job(4, "ghij"))
    assert found.not_passing == {"x": "blamed"}  # it is shared by this group too, whose other hosts had passed
    found = fleet_of(tmp_path, *x_is_slow(), *gathers, *(job(3, g, SLOW, test="all_gather") for g in ("xhij", "hlmn")))
    assert found.not_passing == {"x": "blamed"} | suspects("hijlmn")


def test_a_fabric_that_went_bad_blames_nobody(tmp_path):
    for before in ([job(1, "xabc")], []):
        found = fleet_of(tmp_path, *healthy(1), *before, job(2, "xdef", SLOW), job(3, "xhij", SLOW))
        assert (found.code, found.not_passing) == (1, suspects("defhijx"))


def test_a_host_that_met_two_bad_ones_is_not_blamed(tmp_path):
    jobs = [*healthy(1), job(1, "xyzi"), job(2, "xide", SLOW), job(3, "yihj", SLOW), job(3, "xlmn", SLOW)]
    found = fleet_of(tmp_path, *jobs, job(3, "defg"))
    assert "i" not in found.having("blamed") and found.hosts["y"]["status"] == "suspect"


def test_where_runs_often_go_bad_by_chance_two_in_a_row_blame_nobody(tmp_path):
    flukes = [job(day, "hijk", SLOW if day % 2 else 400) for day in range(3, 11)]
    assert fleet_of(tmp_path, *x_is_slow(), *flukes).not_passing == suspects("defx")


def test_most_groups_may_be_the_slow_ones(tmp_path):
    found = fleet_of(tmp_path, *(job(1, group, SLOW) for group in ("abcd", "efgh", "ijkl")), job(1, "wxyz"))
    assert found.having("pass") == list("wxyz") and found.code == 1


def test_one_fast_run_of_hosts_that_often_ran_sets_no_level(tmp_path):
    nights = [each for day in range(1, 13) for each in healthy(day)]
    assert fleet_of(tmp_path, *nights, job(13, "defg", 900)).code == 0


def test_a_slow_host_passes_again_after_one_run_with_any_good_partners(tmp_path):
    found = fleet_of(tmp_path, *x_is_slow(), job(3, "xlmn"))
    assert (found.code, found.hosts["x"]["since"], found.hosts["d"]["since"]) == (0, noon(3), noon(1))


@pytest.mark.parametrize(
    "later",
    [
        [job(3, "xlmn", size=2**20), job(3, "hijk", size=2**20)],
        [job(3, "xlmn", status="unchecked", wrong=None)],
        [job(3, "x"), job(3, "l")],
        [job(3, "xlmnoh", SLOW)],
        [job(3, "xlmn", end=Outcome(exit_code=3, text="BROKE", complete=False, interrupted=True))],
    ],
    ids=["a smaller size", "unchecked", "within one host", "no equals", "interrupted"],
)
def test_a_run_that_asks_less_clears_nothing(tmp_path, later):
    assert fleet_of(tmp_path, *x_is_slow(), *later).having("blamed") == ["x"]


def test_a_smaller_job_clears_the_blamed_but_no_suspect(tmp_path):
    assert fleet_of(tmp_path, *x_is_slow(), job(3, "xl"), job(3, "mn")).code == 0
    found = fleet_of(tmp_path, *healthy(1), job(1, "xabc", SLOW), job(2, "xa"), job(2, "bc"))
    assert found.not_passing == suspects("abcx") and "were smaller" in found.hosts["a"]["reason"]


def test_runs_of_a_suite_are_held_to_its_limit_and_a_laxer_one_clears_nothing(tmp_path):
    jobs = [checked(1, "defg", 310), checked(1, "xabc", 290), checked(2, "xdef", 290), checked(2, "abcg", 500)]
    assert fleet_of(tmp_path, *jobs).not_passing == {"x": "blamed"}
    assert fleet_of(tmp_path, *jobs, checked(3, "xabc", 290, limit=280)).not_passing == {"x": "blamed"}
    assert fleet_of(tmp_path, *jobs, checked(3, "xabc", 310)).code == 0


def test_a_host_that_fails_a_suite_alone_is_blamed_only_if_others_pass(tmp_path):
    assert fleet_of(tmp_path, *(checked(1, host, 290) for host in "xab")).not_passing == suspects("abx")
    assert fleet_of(tmp_path, checked(1, "x", 290), checked(1, "a", 310)).not_passing == {"x": "blamed"}


def test_hosts_of_one_run_that_were_measured_apart_are_equals(tmp_path):
    assert fleet_of(tmp_path, run(*nodes(400, 401, 250, 399, 402), hosts="abcde")).not_passing == {"c": "blamed"}


def test_a_scans_own_blame_stands_until_another_scan(tmp_path):
    def scan(day, speed):
        return run(
            *Fabric(4).host(2, speed).scan().rows,
            hosts=[f"node{at}" for at in range(4)],
            command="links",
            started=noon(day),
        )

    sweeps = [job(2, ["node0", "node1"]), job(2, ["node2", "node3"])]
    assert fleet_of(tmp_path, scan(1, 0.3), *sweeps).not_passing == {"node2": "blamed"}
    assert fleet_of(tmp_path, scan(1, 0.3), scan(2, 1.0)).code == 0


@pytest.mark.parametrize("groups", [["abcd"], ["abcd", "abcd"], ["xabc", "xdef"]])
def test_figures_with_no_equal_on_other_hosts_earn_no_pass(tmp_path, groups):
    found = fleet_of(tmp_path, *(job(1 + day, group) for day, group in enumerate(groups)))
    assert found.code == 5 and found.having("untested") == list(found.hosts)


def test_only_the_same_test_on_the_same_model_and_shape_is_an_equal(tmp_path):
    unlike = [{"device_name": "A100"}, {"dtype": "half"}, {"op": "max"}, {"test": "all_gather"}]
    slower = [job(1, group, SLOW, **fields) for fields in unlike for group in ("pqrs", "tuvw")]
    assert fleet_of(tmp_path, *healthy(1), *slower, job(1, "pq", SLOW), job(1, "tu", SLOW)).code == 0


def test_a_hang_follows_its_host_and_a_cancelled_run_accuses_nobody(tmp_path):
    def nights(end):
        return [*healthy(1), job(1, "xabc", end=end), job(2, "xdef", end=end), job(2, "abcg")]

    found = fleet_of(tmp_path, *nights(Outcome(exit_code=3, text="BROKE: it hung", complete=False)))
    assert (found.code, found.not_passing) == (1, {"x": "blamed"})
    found = fleet_of(tmp_path, *nights(Outcome(exit_code=3, text="BROKE", complete=False, interrupted=True)))
    assert (found.code, found.not_passing) == (5, suspects("defx"))


def test_no_later_run_clears_wrong_data_and_a_repair_clears_only_its_hosts(tmp_path):
    jobs = [*healthy(1), wrong_job(1, "xabc"), job(3, "xabc")]
    for repaired, left in (("", "abcx"), ("x 2026-01-02", "abc"), ("x,a,b,c 2026-01-01", "abcx")):
        found = fleet_of(tmp_path, *jobs, repaired=repaired)
        assert (found.code, found.not_passing) == (Exit.WRONG_DATA, suspects(left))
    assert fleet_of(tmp_path, *jobs, repaired="x,a,b,c 2026-01-01 12:01").code == 0


def test_the_repair_of_the_host_that_corrupts_clears_its_partners_too(tmp_path):
    jobs = [*healthy(1), wrong_job(1, "xabc"), wrong_job(2, "xdef"), job(2, "abcg")]
    found = fleet_of(tmp_path, *jobs, job(4, "xlmn"))
    assert (found.code, found.not_passing) == (4, {"x": "blamed"})
    found = fleet_of(tmp_path, *jobs, repaired="x 2026-01-03")
    assert (found.code, found.not_passing) == (5, {"x": "untested"})
    assert fleet_of(tmp_path, *jobs, job(4, "xlmn"), repaired="x 2026-01-03").code == 0
    assert fleet_of(tmp_path, *jobs, wrong_job(4, "xlmn"), repaired="x 2026-01-03").code == 4


def test_a_host_that_corrupts_now_and_then_is_blamed(tmp_path):
    rng, hosts, jobs = random.Random(0), ["x", *(f"n{at}" for at in range(199))], []
    for day in range(1, 25):
        rng.shuffle(hosts)
        groups = [hosts[start : start + 4] for start in range(0, len(hosts), 4)]
        jobs += [(wrong_job if "x" in group and day % 5 == 0 else job)(day, group) for group in groups]
    assert fleet_of(tmp_path, *jobs).not_passing == {"x": "blamed"}


def test_the_librarys_wrong_data_fails_the_fleet_and_no_host(tmp_path):
    library = job(1, "defg", size=999, wrong=1, status="wrong", wrong_at_count=999)
    found = fleet_of(tmp_path, library, *healthy(2))
    assert found.code == 4 and len(found.having("pass")) == 12 and "library" in found.hosts["unknown"]["reason"]


def test_only_max_age_makes_a_pass_stale_and_it_excuses_no_fault(tmp_path):
    recent = [run(row(nranks=8, hosts=",".join(g)), hosts=g, started=utc_time(time.time() - 3600)) for g in ("hijk",)]
    assert fleet_of(tmp_path, *healthy(1), *recent).code == 0
    found = fleet_of(tmp_path, *healthy(1), *recent, flags=["--max-age", "2h"])
    assert (found.code, found.having("pass"), len(found.having("stale"))) == (5, list("hijk"), 8)
    assert found.hosts["d"]["since"] == "2026-01-01T14:00:00+00:00"
    found = fleet_of(tmp_path, *x_is_slow(), flags=["--max-age", "2h"])
    assert (found.code, found.having("blamed")) == (1, ["x"])


def test_a_host_has_the_inventorys_name_and_one_with_no_run_is_untested(tmp_path):
    (tmp_path / "hosts").write_text("n[1-5]\n")
    jobs = [job(1, ["n1.hall", "N2"]), job(1, ["n3", "n4"]), wrong_job(1, ["n4.hall"])]
    found = fleet_of(tmp_path, *jobs, flags=["--inventory", tmp_path / "hosts"])
    assert (sorted(found.hosts), found.not_passing) == (
        ["n1", "n2", "n3", "n4", "n5"],
        {"n4": "blamed", "n5": "untested"},
    )
    found = fleet_of(tmp_path, *jobs, repaired="N4 2026-01-02\nn3.hall 2026-01-02\nn44 2026-01-02")
    assert found.not_passing == {"n3": "untested", "n4.hall": "untested"} and "no inventory: n44" in found.err


def test_a_history_whose_lines_were_doubled_or_sorted_reads_the_same(tmp_path):
    lines = save(tmp_path / "history.jsonl", *x_is_slow()).read_text().splitlines(keepends=True)
    for changed in (lines + lines, lines + lines[1:2], sorted(lines), lines[::-1]):
        (tmp_path / "changed.jsonl").write_text("".join(changed))
        assert fleet(tmp_path / "changed.jsonl").not_passing == {"x": "blamed"}


def test_a_runs_csv_does_not_clear_what_its_jsonl_shows(tmp_path):
    broke = Outcome(exit_code=3, text="BROKE", complete=False)
    records = job(2, "xabc", end=broke, started_at="2026-01-02T12:00:30+00:00")
    save(tmp_path / "rows.csv", records)
    assert fleet_of(tmp_path, *healthy(1), records, flags=[tmp_path / "rows.csv"]).not_passing == suspects("abcx")


def test_a_job_that_is_still_running_gets_no_host_blamed(tmp_path):
    def with_unfinished_run(started):
        unfinished = run(hosts="xxddeeff", end=None, rows_planned=1, started=started)
        return fleet_of(tmp_path, *healthy(1), job(1, "xabc", SLOW), job(2, "abcg"), unfinished)

    found = with_unfinished_run(utc_time(time.time() - 60))
    assert found.not_passing == suspects("defx") and "has not ended yet" in found.hosts["d"]["reason"]
    assert with_unfinished_run(utc_time(time.time() - 3600)).not_passing == {"x": "blamed"}


def test_a_suite_with_no_limit_is_held_to_its_equals(tmp_path):
    def unlimited(hosts, busbw):
        return checked(1, hosts, busbw, limit=None)

    assert fleet_of(tmp_path, unlimited("defg", 400)).code == 0
    found = fleet_of(tmp_path, unlimited("defg", 400), unlimited("xabc", SLOW))
    assert (found.code, found.not_passing) == (1, suspects("abcx"))


def test_a_suite_with_no_limit_and_no_equal_clears_no_slow_host(tmp_path):
    days = [(1, "de", 400), (2, "xd", SLOW), (3, "xe", SLOW), (4, "de", 400)]
    history = [checked(day, hosts, busbw, limit=None) for day, hosts, busbw in days]
    assert fleet_of(tmp_path, *history).not_passing == {"x": "blamed"}
    assert fleet_of(tmp_path, *history, checked(5, "xde", SLOW, limit=None)).not_passing == {"x": "blamed"}


def test_a_fixed_host_is_not_blamed_while_another_fails_the_check_of_all_hosts(tmp_path):
    limit = {"test": "all_reduce", "size": "1G", "min_busbw": 300}
    suite = suite_of([{"name": "each", "split": "node"} | limit, {"name": "all"} | limit])

    def night(day, *speeds):
        rows = [*nodes(*speeds), row(min(speeds), nranks=40, hosts="a,b,c,d,e")]
        hosts = sorted(8 * "abcde")
        checks = assess_suite(suite, [StoredRun(run=run(hosts=hosts)[0], rows=tuple(rows))]).rows
        return run(*rows, *checks, hosts=hosts, command="accept", started=noon(day))

    found = fleet_of(tmp_path, night(1, SLOW, 400, 400, 400, 400), night(2, 400, SLOW, 400, 400, 400))
    assert found.not_passing == {"b": "blamed"} | suspects("acde")
