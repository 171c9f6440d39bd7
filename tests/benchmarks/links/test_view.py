"""What the terminal says while a scan runs."""

import time

from ccbench.benchmarks.links import BENCHMARK
from ccbench.benchmarks.links.plan import LinksPlan
from ccbench.benchmarks.links.row import LinkSample
from ccbench.benchmarks.links.view import LinksView
from ccbench.results.records import Run
from ccbench.settings.resolve import flag_layer, resolve


def test_a_scan_that_runs_well_past_its_duration_says_why_once(monkeypatch, capsys):
    view = LinksView(LinksPlan(resolve(BENCHMARK.groups, [flag_layer({"duration": "30s"})])))
    view.begin(Run(run_id="1", command="links"))
    began_s, told = time.monotonic(), []
    for elapsed_s in (31, 45, 60):
        monkeypatch.setattr(time, "monotonic", lambda elapsed_s=elapsed_s: began_s + elapsed_s)
        view(LinkSample(src_rank=0, dst_rank=1))
        told.append("--duration is over" in capsys.readouterr().out)
    assert told == [False, True, False]
