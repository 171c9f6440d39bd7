"""What `ccbench moe` prints."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from ccbench.benchmarks.moe.row import MoeRow
from ccbench.benchmarks.moe.view import UNCLEAR, MoeTable, where_the_time_went
from ccbench.results.records import HostInfo, Outcome, Run

MAIN_COLUMNS = "impl phase tokens time_us p99_us logical_GBps wire_GBps imbalance wrong"
SHAPE = {"tokens": 128, "dtype": "bfloat16", "hidden": 4096, "experts": 16, "top_k": 2, "routing": "zipf:1"}
FIGURES = {
    "time_us": 1084753.0,
    "p99_us": 1109256.0,
    "logical_GBps": 0.002218,
    "wire_GBps": 0.003615,
    "imbalance": 2.16,
}
ROW = MoeRow(phase="dispatch", nranks=4, wrong=0, skew_pct=37.0, transfer_pct=42.0, transfer_us=9.0, **SHAPE, **FIGURES)


@pytest.mark.parametrize(("width", "more"), [(80, ""), (120, " scaleup_GBps network_GBps")])
def test_the_main_columns_fit_and_a_sentence_explains_the_time(capsys, monkeypatch, width, more):
    monkeypatch.setenv("COLUMNS", str(width))
    table = MoeTable(SimpleNamespace(settings=SimpleNamespace(values={"impl": ("all_to_all",)})))
    table(Run(run_id="r", command="moe", nranks=4, hosts=(HostInfo(name="a"), HostInfo(name="b"))))
    table(ROW)
    table(Outcome(exit_code=0, text="OK: 1 row; exit 0", complete=True))
    headings, line, sentence, _ = capsys.readouterr().out.splitlines()[-4:]
    assert headings.split() == (MAIN_COLUMNS + more).split() and len(line.split()) == len(headings.split())
    assert sentence == "# dispatch of 128 tokens: 37% of the time is skew, and 42% is transfer"


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"routing": "uniform", "skew_pct": 0.0}, "42% of the time is transfer, and none is skew"),
        ({"skew_pct": -12.0}, "uniform routing would take 12% longer, and 42% is transfer"),
        ({"skew_pct": None}, "42% of the time is transfer; skew is unclear"),
        ({"transfer_pct": None}, "37% of the time is skew; transfer is unclear"),
        ({"skew_pct": None, "transfer_pct": None}, UNCLEAR),
        ({"transfer_pct": None, "transfer_us": None}, "37% of the time is skew"),
        ({"transfer_pct": None, "transfer_us": None, "routing": "uniform"}, ""),
        ({"status": "wrong"}, ""),
    ],
)
def test_the_sentence_claims_only_what_was_measured(changes, said):
    assert where_the_time_went(replace(ROW, **changes)) == said
