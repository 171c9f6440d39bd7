"""What the page says, and that a browser and a printer show all of it."""

import re
import shutil
import subprocess
from dataclasses import replace

import pytest

from ccbench.benchmarks.links.row import LinkRow
from ccbench.benchmarks.probes.row import ProbeRow
from ccbench.core.errors import Finding, Topic
from ccbench.core.statement import Statement
from ccbench.results.records import CheckRow, Metric
from ccbench.views.chart import SLOW_COLOUR
from tests.support.pages import NOON_S, TimedFabric, accepted, chromium, cluster, look, page_of, part, words
from tests.support.stored_runs import cli, nodes, row, run, save

EVIL = "=<img src=x onerror=\"document.title='owned'\"></text></svg></style>$\\frac{$|`\x1b[2J"
BUSY = "rank 1 waited for a CPU"
LOSS = [
    Finding(topic=Topic.CONTENDED_CPU, text=BUSY),
    Finding(topic="packet_loss", text="node2 retransmitted 3% of its segments", hosts=("node2",)),
    Metric(host="node2", source="tcp", name="RetransSegs", value=4321),
    Metric(host="node1", source="tcp", name="RetransSegs", value=7),
    Finding(topic=Topic.PROGRESS, text="the scan should take about 11 s"),
]


def history(folder, days=30):
    return [
        cluster(folder, TimedFabric(4, seed=day), 350 - day % 3 - 60 * (day >= 20), started_s=NOON_S + 86400 * day)
        for day in range(days)
    ]


def flapping(folder):
    return cluster(folder, TimedFabric(4).flap(0.4, 0.2, sends={2}), passes=12)


@pytest.fixture(scope="module")
def slow_host(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pages")
    return page_of(folder, cluster(folder, TimedFabric(4).host(2, 0.25), busbw=90, more=LOSS), name="slow")


def test_the_first_screen_has_the_suite_the_date_the_verdict_and_the_bad_host(slow_host):
    first = words(part(slow_host, ""))
    assert "Suite: hall B FAIL 2 of 2 checks failed The host to act on FAIL node2" in first and "node1" not in first
    assert re.search("node2 is slow.* To do .* Also found FAIL .*min_busbw.* Evidence .* To do .* Date", first)
    assert "Date 2026-01-15 12:00:00 UTC" in first and "Held to 2 checks" in first


def test_the_first_screen_has_room_for_a_few_hosts_and_the_page_for_all(tmp_path):
    slow = [
        Finding.of("slow_host", Statement(f"{host} is slow", "1 GB/s", "swap it"), hosts=(host,), exit_code=1)
        for host in "abcde"
    ]
    path = page_of(tmp_path, run(row(), *slow, hosts="abcdef"))
    first = words(part(path, ""))
    assert "5 hosts to act on FAIL a a is slow Evidence 1 GB/s To do swap it" in first
    assert "2 more d, e For Slurm --exclude=a,b,c,d,e 2 more findings below" in first and "e is slow" in words(
        part(path, "Failures by cause")
    )


def test_a_host_that_a_later_run_cleared_is_not_to_be_acted_on(tmp_path):
    failed = cluster(tmp_path, TimedFabric(8).host(2, 0.25).host(7, 0.25))
    page = page_of(tmp_path, failed, cluster(tmp_path, TimedFabric(4), started_s=NOON_S + 60))
    first = words(part(page, ""))
    assert "The host to act on FAIL node7" in first and "FAIL node2" not in first
    said = cli("report", *sorted(tmp_path.glob("*.jsonl"))).out
    assert "host node7 is slow" in said and "host node2 is slow" not in said, said


@pytest.mark.parametrize("status", ["ok", "slow"])
def test_a_limit_that_was_met_without_the_blamed_hosts_sends_nobody_searching(tmp_path, status):
    *records, outcome = cluster(tmp_path, TimedFabric(4).host(2, 0.25), busbw=90)
    again = CheckRow(check="again", rerun_of="all_reduce bandwidth", status=status)
    first = words(part(page_of(tmp_path, [*records, again, replace(outcome, rows=outcome.rows + 1)]), ""))
    assert ("the check passed without them" in first) == (status == "ok")
    assert ("ccbench links" in first) == (status == "slow") and "run it again without" not in first


def test_remarks_are_folded_away_and_still_printed(slow_host):
    on_screen, _, on_paper = part(slow_host, "Remarks").partition("</details>")
    assert '<details class="on-screen">' in on_screen and BUSY in on_screen and BUSY in on_paper
    assert slow_host.read_text().count(BUSY) == 2


def test_counters_stand_beside_their_cause(slow_host):
    cause, _, other = words(part(slow_host, "Failures by cause")).partition("A limit was missed")
    assert "Slow host" in cause and "retransmitted 3%" in cause and "node2 tcp RetransSegs 4,321 7" in cause
    assert "720" in other and "Gb/s" in other and "RetransSegs" not in other


def test_a_limit_is_given_in_the_suites_unit(slow_host):
    text = words(slow_host.read_text())
    assert "at least 95% of 280 Gb/s" in text
    assert "min_busbw 720.00 Gb/s at least 2400 Gb/s -70.0%" in text
    assert not re.search(r"\b(35|33\.25|300)(\.0+)? (GB/s|required)", text)


def test_there_is_no_progress_chatter_and_there_are_fields_for_the_parties(slow_host):
    text = words(slow_host.read_text())
    assert "should take" not in text and "measured to its end" not in text
    assert re.search("Supplier .*Signature Customer .*Signature", words(part(slow_host, "Sign-off")))


def test_the_heat_map_writes_in_white_just_the_pairs_that_are_slow(slow_host):
    heat_map = part(slow_host, "Links").split("</figure>")[0]
    on_red = [float(rate) for rate in re.findall(r'<text style="[^"]*fill: #ffffff"[^>]*>([\d.]+)<', heat_map)]
    assert len(on_red) == 6 and all(rate < 110 for rate in on_red)
    assert words(heat_map).endswith(
        "not measured fine slow A figure is the median of the pair's measurements in its round, in Gb/s."
    )


def test_a_lone_point_is_a_bar_against_its_limit(slow_host, tmp_path):
    chart = part(slow_host, "Bandwidth and latency")
    assert "720.00" in words(chart) and "busBW (Gb/s)" in chart and SLOW_COLOUR in chart and "stroke-dasharray" in chart
    assert "Green: the nominal rate, 400 Gb/s" in words(part(slow_host, "Links"))
    probe = ProbeRow(probe="gemm", rank=0, host="a", value=600.0, unit="TFLOP/s", better="higher")
    verdict = CheckRow(check="c", limit="min", measured=600.0, required=500.0, unit="TFLOP/s", margin_pct=20.0)
    chart = part(page_of(tmp_path, run(replace(probe, stage="c"), verdict)), "Figures against their limits")
    assert "600.00" in words(chart) and SLOW_COLOUR not in chart and "stroke-dasharray" in chart


def test_a_share_of_the_expected_rate_is_drawn_with_that_rate(tmp_path):
    rows = [row(busbw, size, expected_GBps=400.0) for busbw, size in ((300, 2**29), (380, 2**30))]
    suite = "checks: [{name: c, min_size: 512M, max_size: 1G, min_busbw: 85%}]"
    path = page_of(tmp_path, accepted(tmp_path, {"c": rows}, "ab", suite))
    assert "min_busbw 300.00 GB/s at least 85% of expected, 340.00 GB/s" in words(part(path, "Checks"))
    caption = "Dashed: the limit. Green: the expected rate, 400.00 GB/s. A cross missed a limit"
    assert caption in words(part(path, "Bandwidth"))


def test_a_flapping_link_is_drawn_against_time_and_a_steady_fault_is_not(slow_host, tmp_path):
    records = flapping(tmp_path)
    links = words(part(page_of(tmp_path, records), "Links"))
    assert "pairs against time" in links and "node2 to node3" in links and "Only" not in links
    assert "pairs against time" not in slow_host.read_text()
    rows = run(*(record for record in records if isinstance(record, LinkRow)), command="links")
    cli("report", save(tmp_path / "rows.csv", rows), "--html", tmp_path / "csv.html")
    assert "Only 0 of" in words(part(tmp_path / "csv.html", "Links"))


def test_an_undecided_run_says_so_and_what_to_run(tmp_path):
    unsteady = row(blocks=20, slow_samples=2, slow_us=2 * row().time_us)
    path = page_of(
        tmp_path, accepted(tmp_path, {"c": [unsteady]}, "ab", "checks: [{name: c, size: 1G, min_busbw: 300}]")
    )
    first = words(part(path, ""))
    assert "INCONCLUSIVE 1 of 1 checks could not be decided" in first and "duration: 1m" in first
    assert "2 INCONCLUSIVE" in first and "FAIL" not in words(path.read_text())


def test_a_history_is_drawn_against_the_date(tmp_path):
    path = page_of(tmp_path, *history(tmp_path, 22))
    assert "passed on 2026-02-03 at 12:00, failed on 2026-02-04 at 12:00 UTC" in words(part(path, ""))
    failing = words(part(path, "History").split("</figure>")[0])
    assert "all_reduce bandwidth: min_busbw" in failing and "Feb" in failing and "did not pass" in failing


def test_the_checksum_can_be_verified_after_more_runs_and_not_after_an_edit(tmp_path):
    found = re.findall("<code>(.*?)</code>", page_of(tmp_path, run(row()), name="a").read_text())
    checksum, command = found

    def verifies():
        return checksum in subprocess.run(command, shell=True, cwd=tmp_path, capture_output=True, text=True).stdout

    results = tmp_path / "a.jsonl"
    results.write_text(2 * results.read_text())
    assert verifies()
    results.write_text(results.read_text().replace("400.0", "401.0", 1))
    assert not verifies()


@pytest.fixture(scope="module")
def pages(slow_host):
    folder, long = slow_host.parent, "gpu-" + "w" * 59
    sizes = [row(size / (20 + size / 1e5) / 1e3, size, test="reduce") for size in (4**power for power in range(2, 16))]
    soak = [row(300 if cycle == 7 else 400, cycle=cycle, elapsed_s=60.0 * cycle) for cycle in range(20)]
    link = LinkRow(src_rank=0, dst_rank=1, src_host=long, dst_host=EVIL, bw_GBps=40.0, path="rail")
    failed = CheckRow(check=EVIL + long, status="slow", reason=9 * long, hosts=f"{long},{EVIL}", where=long)
    alone = [replace(node, hosts=long + node.hosts, test="all_gather") for node in nodes(400, 100)]
    large = TimedFabric(512).host(77, 0.3).host(300, 0.5).link(5, 6, 0.4)
    return [
        slow_host,
        page_of(folder, cluster(folder, TimedFabric(4, 8)), name="pass"),
        page_of(folder, flapping(folder), name="flapping"),
        page_of(folder, *history(folder), name="history"),
        page_of(folder, cluster(folder, large, busbw=120), name="large"),
        page_of(folder, run(*sizes, *soak, *alone, link, failed, hosts=[long, EVIL], label=EVIL), name="odd"),
    ]


@pytest.mark.slow
def test_nothing_overflows_at_1200_px_or_on_a4(pages):
    (wide := pages[0].with_name("wide.html")).write_text(
        pages[0].read_text().replace("nowrap; }", "nowrap; width: 99em; display: block }")
    )
    seen = look(*pages, wide)
    assert len(seen) == 2 * len(pages) + 2
    assert seen.pop("screen wide")["overflowing"] and seen.pop("print wide")["overflowing"]
    for name, page in seen.items():
        assert page["overflowing"] == [], name
        assert page["header_bottom"] < 700 and min(page["charts"]) > 40, name
        assert (page["active"], page["fetched"]) == (0, 0), name
    assert seen["screen odd"]["title"] == "ccbench report: FAIL" and EVIL[:-4] in seen["screen odd"]["text"]


@pytest.mark.slow
def test_512_hosts_print_on_a_few_sheets_of_a4(pages):
    if not shutil.which("pdftotext"):
        pytest.skip("needs pdftotext, of poppler-utils")
    pdf = (large := pages[4]).with_suffix(".pdf")
    chromium(large.parent, f"--print-to-pdf={pdf}", large.as_uri())
    text = subprocess.run(["pdftotext", "-layout", pdf, "-"], capture_output=True, text=True).stdout
    sheets = text.split("\f")[:-1]
    assert len(sheets) <= 8 and "node77 is slow" in sheets[0] and "node300 is slow" in sheets[0]
    assert len(set(re.findall(r"node\d+", text))) == 512 and text.count("Signature") == 2
