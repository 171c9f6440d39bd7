"""Which runs count, as `accept`, `report` and `compare` all see it."""

import random
from dataclasses import replace
from itertools import combinations, permutations

import pytest

from ccbench.benchmarks.probes.row import ProbeRow
from ccbench.results.records import Outcome
from tests.support.links_fabric import Fabric
from tests.support.nccl_logs import pair_log
from tests.support.stored_runs import G, cli, nodes, row, run, save

DOWNED = "{} rdma/mlx5_0:1/link_downed=1".format


@pytest.fixture
def accept(tmp_path):
    def accept(*files, check="{size: 1G, min_busbw: 10}", top="", more=()):
        (tmp_path / "suite.yaml").write_text(f"{top}\nchecks: [{check}]\n")
        said = cli("accept", tmp_path / "suite.yaml", "--results", *files, "--exclude-file", tmp_path / "bad", *more)
        said.excluded = sorted((tmp_path / "bad").read_text().split())
        return said

    return accept


def log_in(folder, *hosts, **fate):
    folder.mkdir(exist_ok=True)
    return pair_log(folder, *hosts, **fate)


@pytest.mark.parametrize(("fate", "code"), [({"busbw": 1.0}, 1), ({"wrong": "3"}, 4), ({"busbw": None}, 1)])
@pytest.mark.parametrize("hosts", [("a", "b"), ("localhost", "localhost")])
def test_logs_have_no_clock_so_all_count(accept, tmp_path, hosts, fate, code):
    for bad, good in ("12", "43"):
        logs = [log_in(tmp_path / bad, *hosts, **fate), log_in(tmp_path / good, *hosts)]
        assert {accept(*order).code for order in (logs, logs[::-1])} == {code}


def test_two_hosts_of_one_short_name_both_count(accept, tmp_path):
    runs = [
        run(row(speed, nranks=8, hosts=host), hosts=[host] * 8) for speed, host in ((1, "g1.rack1"), (400, "g1.rack2"))
    ]
    said = accept(save(tmp_path / "a.jsonl", *runs), check="{size: 1G, split: node, min_busbw: 10}")
    assert (said.code, said.excluded) == (1, ["g1.rack1"])


def test_a_short_name_is_the_long_one_where_just_one_fits(accept, tmp_path):
    runs = [run(row(speed, nranks=8, hosts=host), hosts=[host] * 8) for speed, host in ((1, "g1"), (400, "g1.rack2"))]
    assert accept(save(tmp_path / "a.jsonl", *runs)).code == 0


def test_a_host_is_cleared_by_a_later_run_whoever_its_partners_are(accept, tmp_path):
    def pair(hosts, speed):
        return run(row(speed, hosts=",".join(hosts)), hosts=sorted(8 * hosts))

    slow, first, second = pair("ab", 1), pair("ac", 400), pair("bd", 400)
    assert [accept(save(tmp_path / "a.jsonl", slow, *later)).code for later in ([first], [first, second])] == [1, 0]


def test_a_laxer_limit_clears_nothing_and_the_same_one_does(accept, tmp_path):
    def verdict_after(speed, limit, second):
        measured = save(tmp_path / "a.jsonl", run(row(speed)))
        accept(measured, check=f"{{size: 1G, min_busbw: {limit}}}", more=["--jsonl", tmp_path / f"{second}.json"])
        return cli("report", *tmp_path.glob("*.json")).out.partition(":")[0]

    assert [verdict_after(*each) for each in ((100, 300, 1), (100, 50, 2), (400, 300, 3))] == ["FAIL", "FAIL", "PASS"]


def test_wrong_data_then_a_good_run_is_wrong_data_everywhere(accept, tmp_path):
    file = save(tmp_path / "a.jsonl", run(row(status="wrong", wrong=1)), run(row()), run(row()))
    assert accept(file).code == cli("compare", file).code == 4
    assert cli("report", file, "--prometheus", tmp_path / "a.prom", "--markdown").out.startswith("## WRONG DATA")
    assert 'verdict="wrong_data"} 1' in (tmp_path / "a.prom").read_text()
    assert cli("accept", "--from-baseline", file).code == 2


@pytest.mark.parametrize("top", ["device_name: B200", "env: {NCCL_ALGO: Ring}"])
def test_what_the_results_do_not_show_is_not_passed(accept, tmp_path, top):
    assert accept(save(tmp_path / "a.csv", run(row())), top=top).code == 5


def test_nccl_direct_is_nccl(accept, tmp_path):
    assert accept(save(tmp_path / "a.jsonl", run(row(backend="nccl-direct"))), top="backend: nccl").code == 0


def test_a_host_that_cannot_run_what_the_others_pass_is_not_passed(accept, tmp_path):
    rows = [*nodes(400, 400), *nodes(400, 400, dtype="half")]
    rows[3] = replace(rows[3], status="unsupported", time_us=None, busbw_GBps=None)
    check = "{size: 1G, dtype: 'float,half', split: node, allow_unsupported: true}"
    assert accept(save(tmp_path / "a.jsonl", run(*rows)), check=check).code == 1


def test_logs_that_all_share_one_host_show_nothing_without_a_limit(tmp_path):
    logs = [pair_log(tmp_path, "a", other) for other in "bcde"]
    assert [cli("links", "--results", *logs, *limit).code for limit in ([], ["--scaleout-bw", 10])] == [5, 0]


def test_the_blame_of_links_results_is_kept_in_its_own_files(tmp_path):
    logs = [pair_log(tmp_path, a, b, 1.0 if "c" in a + b else 13.0) for a in "abcd" for b in "abcd" if a < b]
    cli("links", "--results", *logs, "--jsonl", tmp_path / "o.jsonl", "--csv", tmp_path / "o.csv")
    assert all("--exclude=c\n" in cli("links", "--results", tmp_path / name).out for name in ("o.jsonl", "o.csv"))


def reported(*files):
    return cli("report", *files).out.partition(":")[0]


def test_old_results_that_are_judged_again_replace_no_newer_verdict(accept, tmp_path):
    old, new = save(tmp_path / "old.jsonl", run(row())), save(tmp_path / "new.jsonl", run(row(1)))
    for suffix in ("csv", "jsonl"):
        for measured in (new, old):
            accept(measured, more=[f"--{suffix}", tmp_path / f"verdicts.{suffix}"])
        assert reported(tmp_path / f"verdicts.{suffix}") == "FAIL"


@pytest.mark.parametrize(("passes", "each_s", "code"), [(1, 36, 1), (2, 36, 1), (100, 4, 0), (50, 72, 0)])
def test_a_soak_is_cleared_only_by_one_as_long(accept, tmp_path, passes, each_s, code):
    bad = run(*(row(cycle=at, elapsed_s=36.0 * at, counters=DOWNED("b") * (at == 70)) for at in range(100)))
    file = save(tmp_path / "a.jsonl", bad, run(*(row(cycle=at, elapsed_s=1.0 * each_s * at) for at in range(passes))))
    assert (accept(file).code, reported(file)) == (code, "FAIL" if code else "MEASURED")


def test_a_host_that_a_run_did_not_measure_is_not_cleared(tmp_path):
    bad = run(row(hosts="a,c", counters=DOWNED("c")), hosts=sorted(8 * "ac"))
    assert reported(save(tmp_path / "a.jsonl", bad, run(row(hosts="a,b"), hosts=sorted(8 * "abc")))) == "FAIL"


def test_a_run_within_one_host_clears_no_fault_of_the_network(accept, tmp_path):
    for number, fabric in enumerate([Fabric(4, 4, noise=0.005).host(0, 0.25), Fabric(1, 4, noise=0.005)]):
        hosts = sorted(4 * [f"node{at}" for at in range(1 if number else 4)])
        scan = save(tmp_path / f"{number}.jsonl", run(*fabric.scan().rows, command="links", hosts=hosts))
        assert accept(scan, check="{links: {}}", more=["--csv", tmp_path / "verdicts.csv"]).code == 1 - number
    assert reported(tmp_path / "verdicts.csv") == "FAIL"


def test_a_repaired_host_loses_its_old_counters(accept, tmp_path):
    *others, ill = nodes(400, 400, 400)
    before = run(*others, replace(ill, counters=DOWNED("c")), hosts=sorted(8 * "abc"))
    for later, excluded in (([], ["c"]), ([run(ill, hosts=8 * "c")], [])):
        said = accept(save(tmp_path / "a.jsonl", before, *later), check="{size: 1G, split: node, min_busbw: 300}")
        assert (said.code, said.excluded) == (len(excluded), excluded)


def test_a_counter_follows_its_host_s_spelling(tmp_path):
    bad = run(row(hosts="g1,g2", counters=DOWNED("g1")), hosts=8 * ["g1", "g2"])
    later = run(row(hosts="g2,g3"), hosts=8 * ["g2", "g3"]), run(row(hosts="g1.r", size=8), hosts=8 * ["g1.r"])
    said = cli("report", save(tmp_path / "a.jsonl", bad, *later)).out
    assert "g1.r had hardware errors" in said.splitlines()[0] and "mlx5_0" in said


@pytest.mark.parametrize("order", [1, -1])
def test_two_stages_that_fit_a_check_both_count(accept, tmp_path, order):
    assert accept(save(tmp_path / "a.csv", run(*[row(stage="x"), row(1, stage="y")][::order]))).code == 1


@pytest.mark.parametrize(
    "fault", [{"status": "failed", "time_us": None}, {"counters": DOWNED("b")}, {"fell_back": "a,b"}], ids=str
)
def test_a_failure_in_a_row_that_nothing_asks_for_counts_until_it_is_run_again(accept, tmp_path, fault):
    base, runs = save(tmp_path / "base.jsonl", run(row())), [run(row(), replace(row(size=8), **fault))]
    for code in (1, 0):
        file = save(tmp_path / "a.jsonl", *runs)
        assert accept(file).code == cli("compare", base, file).code == code
        runs.append(run(row(), row(size=8)))


def test_each_file_s_localhost_is_compared_with_the_others(accept, tmp_path):
    runs = [run(row(speed, nranks=8, hosts="localhost"), hosts=["localhost"] * 8) for speed in (400, 400, 400, 100)]
    files = [save(tmp_path / f"{at}.jsonl", records) for at, records in enumerate(runs)]
    assert accept(*files, check="{size: 1G, split: node, max_below_median: 10%, min_busbw: 50}").code == 1


def test_a_host_with_no_equal_was_compared_with_nothing(accept, tmp_path):
    *others, odd = nodes(400, 400, 100)
    runs = [run(own, hosts=8 * own.hosts) for own in (*others, replace(odd, placement="in"))]
    assert accept(save(tmp_path / "a.jsonl", *runs), check="{size: 1G, split: node, max_below_median: 10%}").code == 5


def test_small_hosts_beside_a_large_one_are_not_excluded(accept, tmp_path):
    rows = [replace(own, nranks=8 if own.hosts == "d" else 4) for own in nodes(400, 400, 400, 400)]
    file = save(tmp_path / "a.jsonl", run(*rows, hosts=sorted(4 * "abcdd")))
    said = accept(file, check="{size: 1G, split: node, min_busbw: 300}")
    assert (said.code, said.excluded) == (5, [])


def links_of(tmp_path, *runs, more=()):
    said = cli("links", "--results", save(tmp_path / "a.jsonl", *runs), "--exclude-file", tmp_path / "bad", *more)
    return said.code, (tmp_path / "bad").read_text().split()


@pytest.mark.parametrize(
    ("fate", "blamed"),
    [
        (lambda at: {"counters": DOWNED("c")}, ["c"]),
        (lambda at: {"busbw": 40 if at < 4 else 400}, ["c"]),
        (lambda at: {"fell_back": "c"}, []),
        (lambda at: {"shared_device": True}, []),
    ],
    ids=["counter", "slow passes", "TCP", "shared device"],
)
def test_runs_on_two_hosts_keep_all_their_symptoms(tmp_path, fate, blamed):
    def soak(two):
        rows = (row(hosts=",".join(two), cycle=at, **(fate(at) if "c" in two else {})) for at in range(10))
        return run(*rows, hosts=sorted(8 * two))

    assert links_of(tmp_path, *map(soak, combinations("abcd", 2)), more=["--scaleout-bw", 300]) == (1, blamed)


@pytest.mark.parametrize(
    ("slowdown", "blamed"),
    [
        (lambda test, size: 1, []),
        (lambda test, size: 3 if size == 2**23 else 1, []),  # a hiccup of one size
        (lambda test, size: 3 if 2**19 <= size <= 2**27 else 1, ["c"]),
        (lambda test, size: 10 if size <= 2**11 else 1, ["c"]),
        (lambda test, size: 3 if test == "all_reduce" else 1, ["c"]),
        (lambda test, size: 3 if test == "all_gather" else 1, ["c"]),
    ],
)
def test_runs_on_two_hosts_are_judged_at_every_size_and_test(tmp_path, slowdown, blamed):
    def sweep(two, test):
        times = {size: 25 + size / 2e5 for size in (2**power for power in range(3, 32, 4))}
        times = {size: us * (slowdown(test, size) if "c" in two else 1) for size, us in times.items()}
        rows = (
            replace(row(size / us / 1e3, size=size, test=test, hosts=",".join(two)), time_us=us)
            for size, us in times.items()
        )
        return run(*rows, hosts=sorted(8 * two), started="")

    runs = (sweep(two, test) for two in combinations("abcd", 2) for test in ("all_reduce", "all_gather"))
    assert links_of(tmp_path, *runs) == (len(blamed), blamed)


def scan_of(fabric, names, **fields):
    rows = (replace(own, src_host=names[own.src_rank], dst_host=names[own.dst_rank]) for own in fabric.scan().rows)
    return run(*rows, command="links", hosts=names, **fields)


def test_a_host_is_cleared_by_a_scan_in_which_it_has_another_rank(tmp_path):
    before, after = scan_of(Fabric(5, noise=0.005).host(4, 0.25), "abcde"), scan_of(Fabric(4, noise=0.005), "ebcd")
    assert [links_of(tmp_path, before), links_of(tmp_path, before, after)] == [(1, ["e"]), (0, [])]


def test_slow_hosts_are_not_cleared_by_being_equally_slow(accept, tmp_path):
    def three(share):
        fabric = Fabric(3, noise=0.005)
        return [fabric.host(host, share) for host in range(3)][-1]

    before = Fabric(5, noise=0.005).host(0, 0.3).host(1, 0.3).host(2, 0.3)
    for share, excluded in ((0.3, ["a", "b", "c"]), (1, [])):
        files = [
            save(tmp_path / f"{len(names)}.jsonl", scan_of(fabric, names))
            for fabric, names in ((before, "abcde"), (three(share), "abc"))
        ]
        for file in files:
            accept(file, check="{links: {}}", more=["--csv", tmp_path / f"{share}.csv"])
        assert accept(*files, check="{links: {}}").excluded == excluded
        assert reported(*files) == reported(tmp_path / f"{share}.csv") == ("FAIL" if excluded else "PASS")


def test_a_rack_that_is_slow_as_a_whole_shows_beside_another(accept, tmp_path):
    fast = scan_of(Fabric(4, noise=0.005), "abcd")
    slow = scan_of(Fabric(4, noise=0.005).plant(0.35, set(range(4)), set(range(4))), "efgh")
    file = save(tmp_path / "racks.jsonl", fast, slow)
    assert (accept(file, check="{links: {}}").code, reported(file)) == (5, "INCONCLUSIVE")
    assert links_of(tmp_path, fast, slow) == (1, [])


def test_another_model_of_device_is_no_equal(accept, tmp_path):
    rows = [replace(own, device_name="A100" if own.busbw_GBps < 300 else "H100") for own in nodes(480, 480, 230, 230)]
    file = save(tmp_path / "a.csv", run(*rows))
    assert accept(file, check="{size: 1G, split: node, max_below_median: 10%}").code == 0


def fleet(path, **speeds):
    return save(path, *(run(row(speed, nranks=8, hosts=host), hosts=8 * host) for host, speed in speeds.items()))


@pytest.mark.parametrize(
    ("changed", "code", "excluded"),
    [({}, 0, ""), ({"b": 200, "e": 400}, 1, "b\n"), ({"b": None}, 1, ""), ({"z": 100}, 1, "z\n")],
)
def test_compare_holds_each_host_of_a_fleet_to_its_own_past(tmp_path, changed, code, excluded):
    before = {"a": 400, "b": 400, "c": 400, "d": 400, "e": 200}
    after = {host: speed for host, speed in (before | changed).items() if speed}
    files = fleet(tmp_path / "base.jsonl", **before), fleet(tmp_path / "new.jsonl", **after)
    assert cli("compare", *files, "--exclude-file", tmp_path / "bad").code == code
    assert (tmp_path / "bad").read_text() == excluded


def test_compare_follows_a_host_to_its_new_rank(tmp_path):
    def night(order):
        rows = (replace(own, hosts=host) for own, host in zip(nodes(400, 400, 200, 400), order, strict=True))
        return run(*rows, hosts=[host for host in order for _ in range(8)])

    said = history(tmp_path, night("abcd"), night("cbad"), more=["--exclude-file", tmp_path / "bad"])
    assert (said.code, (tmp_path / "bad").read_text()) == (1, "a\n")


def test_compare_follows_a_probed_device_to_its_new_rank(tmp_path):
    def probed(hosts):
        speeds = {"a": 3000.0, "b": 2000.0}
        rows = (
            ProbeRow(probe="memory", rank=rank, host=host, value=speeds[host], unit="GB/s", better="higher")
            for rank, host in enumerate(hosts)
        )
        return save(tmp_path / f"{hosts}.jsonl", run(*rows, hosts=hosts, command="probe"))

    assert cli("compare", probed("ab"), probed("ba")).code == 0


def test_compare_sees_the_latency_of_a_whole_fabric_rise(tmp_path):
    def scan(latency_us):
        rows = (replace(own, latency_us=latency_us, latencies_us="") for own in Fabric(4, noise=0.005).scan().rows)
        return run(*rows, command="links", hosts=[f"node{at}" for at in range(4)])

    assert [history(tmp_path, scan(5.0), scan(us)).code for us in (6.0, 15.0)] == [0, 1]


def test_one_slow_pass_among_a_few_does_not_pass(tmp_path):
    def soak(*speeds):
        return run(*(row(speed, cycle=at) for at, speed in enumerate(speeds)))

    assert history(tmp_path, soak(*[400] * 7), soak(*[400] * 6, 200)).code == 5


def test_a_fleet_with_a_slow_host_is_no_baseline(tmp_path):
    said = cli("accept", "--from-baseline", fleet(tmp_path / "a.jsonl", a=400, b=400, c=200))
    assert said.code == 2 and "c reaches 200" in said.err


def test_a_stored_scan_that_broke_has_the_culprit_that_it_had(tmp_path):
    end = Outcome(exit_code=3, text="BROKE", complete=False, hosts=("e",))
    assert links_of(tmp_path, scan_of(Fabric(5, noise=0.005).host(2, 0.25), "abcde", end=end)) == (3, ["e"])


def history(tmp_path, *runs, suffix=".jsonl", more=()):
    return cli("compare", save(tmp_path / f"history{suffix}", *runs), *more)


def test_a_history_goes_by_its_clocks(tmp_path):
    nights = [run(row(400 if night < 11 else 200), label=f"night{night}") for night in range(1, 13)]
    assert history(tmp_path, *reversed(nights), suffix=".csv").code == 1
    (folder := tmp_path / "nights").mkdir()
    for night, records in enumerate(nights, 1):
        save(folder / f"night{night}.csv", records)
    assert cli("compare", folder).code == 1


@pytest.mark.parametrize("nights", [3, 6, 12, 30])
def test_slow_one_night_in_three_and_tonight(tmp_path, nights):
    assert history(tmp_path, *(run(row(200 if night % 3 == 2 else 400)) for night in range(nights))).code == 1


@pytest.mark.parametrize("nights", [10, 11])
def test_two_sets_of_hosts_in_turn(tmp_path, nights):
    def night(number, speed):
        hosts = ("ab", "cd")[number % 2]
        return run(row(speed if number % 2 else 400, hosts=",".join(hosts)), hosts=sorted(8 * hosts))

    assert [history(tmp_path, *(night(at, speed) for at in range(nights))).code for speed in (200, 400)] == [1, 0]


@pytest.mark.parametrize("ago", [1, 2, 9])
def test_what_was_lost_some_nights_ago_is_still_missing(tmp_path, ago):
    def whole():
        return run(row(), row(size=G // 2))

    def one_host():
        return run(*(row(nranks=8, hosts="a", size=size) for size in (G, G // 2)), hosts="a" * 8)

    for lacking in (one_host, lambda: run(row())):
        said = history(tmp_path, *(whole() for _ in range(5)), *(lacking() for _ in range(ago)))
        assert said.code == 1 and "MISSING" in said.out
    assert history(tmp_path, *(make() for _ in range(4) for make in (whole, one_host))).code == 0
    assert history(tmp_path, one_host(), one_host(), whole(), whole()).code == 0


@pytest.mark.parametrize("runs", [2, 3, 5])
def test_a_few_healthy_runs_that_scatter_hardly_ever_fail(tmp_path, runs):
    rng = random.Random(runs)

    def night():
        luck = rng.gauss(1, 0.03)
        return run(*(row(400 * luck, size=G >> at) for at in range(3)))

    assert sum(history(tmp_path, *(night() for _ in range(runs))).code == 1 for _ in range(100)) <= 3


def test_compare_names_the_host_that_got_slower(tmp_path):
    def scan(fabric):
        return run(*fabric.scan().rows, command="links", hosts=[f"node{at}" for at in range(5)])

    nights = scan(Fabric(5, noise=0.005)), scan(Fabric(5, noise=0.005, seed=1).host(3, 0.6))
    said = history(tmp_path, *nights, more=["--exclude-file", tmp_path / "bad"])
    assert (said.code, (tmp_path / "bad").read_text()) == (1, "node3\n")


@pytest.mark.parametrize("bad", [{"busbw": None}, {"wrong": "3"}, "dangling"])
def test_a_bad_log_in_a_folder_is_never_passed_over(tmp_path, bad):
    base, new = tmp_path / "base", tmp_path / "new"
    for folder in (base, new):
        log_in(folder, "y", "z")
    (new / "a.log").symlink_to("absent") if bad == "dangling" else pair_log(new, "a", "b", **bad)
    assert cli("compare", base, new).code == (4 if bad == {"wrong": "3"} else 1)
    assert cli("accept", "--from-baseline", new).code == 2


@pytest.mark.parametrize(
    "death",
    [
        "c: Test CUDA failure common.cu:891 'system not yet initialized'",
        "srun: error: c: task 3: Exited with exit code 2",
        "ssh: connect to host c port 22: No route to host",
    ],
)
@pytest.mark.parametrize("place", range(4))
def test_a_job_that_died_outside_any_table_counts(accept, tmp_path, death, place):
    tables = [log_in(tmp_path / "each", *two).read_text() for two in combinations("abd", 2)]
    (log := tmp_path / "job.out").write_text("".join(tables))
    assert accept(log).code == cli("links", "--results", log, "--scaleout-bw", 10).code == 0
    log.write_text("".join([*tables[:place], f"{death}\n", *tables[place:]]))
    for said in (accept(log), cli("links", "--results", log, "--scaleout-bw", 10)):
        assert said.code == 1 and death in said.out, said.out


def test_a_job_that_got_one_host_shows_nothing_of_the_network(accept, tmp_path):
    across, packed = log_in(tmp_path, "a", "b"), log_in(tmp_path, "c", "c", busbw=300)
    packed.write_text(packed.read_text().replace("0000:10:00", "0000:20:00", 1))
    assert [accept(packed).code, accept(across, packed).code, cli("compare", across, packed).code] == [0, 5, 5]


@pytest.mark.parametrize("suffix", [".jsonl", ".csv"])
def test_a_doubled_row_does_not_stand_in_for_a_lost_one(accept, tmp_path, suffix):
    path, check = (
        save(tmp_path / f"a{suffix}", run(*nodes(400, 400, 1), hosts="abc")),
        "{size: 1G, split: node, min_busbw: 10}",
    )
    lines = path.read_text().splitlines(keepends=True)
    path.write_text("".join([*lines[:3], lines[2], *lines[4:]]))
    said = accept(path, check=check)
    assert said.code == 1 and "2 of 3 rows" in " ".join(said.out.split())


def test_a_run_that_is_dated_in_the_future_replaces_nothing(accept, tmp_path):
    runs = [run(row(400), run_id="a", started="2136-01-01T00:00:00+00:00"), run(row(1), run_id="b")]
    said = accept(save(tmp_path / "a.jsonl", *runs))
    assert said.code == 1 and "future" in said.out + said.err


def test_a_pair_that_lacks_a_size_does_not_pass(tmp_path):
    for two in combinations("abcd", 2):
        sizes = [G // 4, G] if two == ("a", "b") else [G // 4, G // 2, G]
        rows = [row(400, size, nranks=2, hosts=",".join(two)) for size in sizes]
        save(tmp_path / f"{'-'.join(two)}.jsonl", run(*rows, hosts=two, run_id="".join(two)))
    said = cli("links", "--results", tmp_path)
    assert said.code == 5 and "at 512M, which most pairs have" in " ".join(said.out.split())


def test_the_quickest_rank_s_time_is_not_compared_with_the_slowest_s(tmp_path):
    base, new = (save(tmp_path / f"{by}.jsonl", run(row(400, ranks_time=by), run_id=by)) for by in ("max", "min"))
    assert [cli("compare", base, new).code, cli("compare", new, base).code] == [5, 0]


def test_a_fault_at_sizes_that_few_pairs_reached_is_found(tmp_path):
    for two in combinations("abcdefgh", 2):
        sizes = [G, 2 * G, 4 * G] if two[1] <= "d" else [G]
        rows = [row(100 if "d" in two and size > G else 400, size, nranks=2, hosts=",".join(two)) for size in sizes]
        save(tmp_path / f"{'-'.join(two)}.jsonl", run(*rows, hosts=two, run_id="".join(two)))
    said = cli("links", "--results", tmp_path)
    assert said.code == 1 and "--exclude=d\n" in said.out


def test_last_night_s_log_does_not_pass_for_tonight_s(tmp_path):
    for side, rates in (("base", (20, 21, 22)), ("new", (20.1, 21.1, 22))):
        for host, rate in zip("abc", rates, strict=True):
            log_in(tmp_path / side, host, "z", busbw=rate)
    said = cli("compare", tmp_path / "base", tmp_path / "new")
    assert said.code == 5 and "c-z.log of NEW is a run that BASE has too" in " ".join(said.out.split())


@pytest.mark.parametrize(
    ("footer", "excluded"),
    [("", ["unknown"]), ("a:7:9 [0] ib.cc:1 NCCL WARN NET/IB : mlx5_3:1 Got async event : port error\n{}", ["a"])],
    ids=["half of the footer is lost", "a port went down"],
)
def test_a_log_whose_figures_are_good_may_still_fail(accept, tmp_path, footer, excluded):
    log, counted = log_in(tmp_path, "a", "b"), "# Out of bounds values : 0 OK"
    log.write_text(log.read_text().replace(counted, footer.format(counted)))
    said = accept(log)
    assert (said.code, said.excluded) == (1, excluded)


def test_hosts_that_fall_off_evenly_are_no_noise(accept, tmp_path):
    noise, hosts = random.Random(0), [f"n{at}" for at in range(256)]
    check = "{size: [512M, 1G], split: node, max_below_median: 10%}"
    for lost, code in ((0, 0), (0.24, 1)):
        rows = [
            row(400 * (1 - lost * at / 256) * noise.gauss(1, 0.01), size, nranks=8, group=f"node:{at}", hosts=host)
            for size in (G // 2, G)
            for at, host in enumerate(hosts)
        ]
        assert accept(save(tmp_path / f"{code}.jsonl", run(*rows, hosts=hosts)), check=check).code == code


def test_a_soak_that_newly_stands_still_does_not_pass_a_comparison(tmp_path):
    soaks = {
        name: [row(400, cycle=at, stall_s=stall_s * (at == 1) or None) for at in range(3)]
        for name, stall_s in (("a", 0), ("b", 20), ("c", 20))
    }
    steady, stalled, again = (save(tmp_path / f"{name}.jsonl", run(*rows, run_id=name)) for name, rows in soaks.items())
    assert [cli("compare", steady, stalled).code, cli("compare", stalled, again).code] == [5, 0]


def save_pairs(folder, speed, tuning=lambda two: {}, **columns):
    for two in permutations("abcde", 2) if columns else combinations("abcde", 2):
        own = row(speed(two), nranks=2, hosts=",".join(two), **columns)
        save(folder / f"{'-'.join(two)}.jsonl", run(own, hosts=two, run_id="".join(two), tuning=tuning(two)))
    return cli("links", "--results", folder)


def test_a_host_is_not_blamed_for_the_settings_of_its_jobs(tmp_path):
    said = save_pairs(
        tmp_path, lambda two: 100 if "a" in two else 400, lambda two: {"NCCL_ALGO": "Tree"} if "a" in two else {}
    )
    assert said.code == 5 and "NCCL_ALGO=Tree" in said.out and "--exclude" not in said.out


def test_a_broadcast_tells_the_sender_from_the_receiver(tmp_path):
    said = save_pairs(tmp_path, lambda two: 100 if two[0] in "ab" else 400, test="broadcast", op="", root=0)
    assert said.code == 1 and "--exclude=a,b\n" in said.out and "when sending" in said.out
