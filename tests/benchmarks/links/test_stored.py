"""`ccbench links --results`: one log for each pair of hosts."""

import csv
import random
from collections import defaultdict
from itertools import combinations

import pytest

from tests.support.harness import SHARED
from tests.support.nccl_logs import pair_log
from tests.support.stored_runs import cli

HOSTS_17 = [f"n{number:02}" for number in range(1, 18)]


def diagnosed(folder, rates, seed=0):
    logs = [pair_log(folder, *pair, busbw) for pair, busbw in rates.items()]
    random.Random(seed).shuffle(logs)
    for name in ("rows.csv", "bad"):
        (folder / name).unlink(missing_ok=True)
    said = cli("links", "--results", *logs, "--csv", folder / "rows.csv", "--exclude-file", folder / "bad")
    said.excluded, said.pairs = (folder / "bad").read_text().split(), defaultdict(set)
    for row in csv.DictReader((folder / "rows.csv").read_text().splitlines()):
        said.pairs[row["status"]].add(tuple(sorted((row["src_host"], row["dst_host"]))))
    return said


def real_rates():
    if not (path := SHARED / "samples/pairs-17-hosts.tsv").exists():
        pytest.skip("needs ../shared/samples")
    return {(a, b): float(rate) if rate else None for a, b, rate in list(csv.reader(path.open(), delimiter="\t"))[1:]}


def made_up_rates():
    rng = random.Random(3)
    rates = {pair: rng.gauss(13.5, 0.1) for pair in combinations(HOSTS_17, 2)}
    return rates | dict(zip(rng.sample(list(rates), 13), [0.97] * 8 + [None] * 5, strict=True))


@pytest.mark.parametrize("source", [real_rates, made_up_rates])
def test_scattered_pairs_fail_in_any_order_and_blame_no_host(tmp_path, source):
    rates = source()
    slow, broken = {pair for pair, rate in rates.items() if rate and rate < 2}, {p for p in rates if not rates[p]}
    for seed in range(3):
        said = diagnosed(tmp_path, rates, seed)
        assert (said.code, said.excluded, said.pairs["slow"], said.pairs["failed"]) == (1, [], slow, broken)
        assert (len(slow), len(broken)) == (8, 5) and "scattered" in said.out
        assert all(f"{one}-{other}" in said.out for one, other in slow | broken)
    (tmp_path / "suite.yaml").write_text("checks: [{size: 1G, min_busbw: 10}]")
    said = cli(
        "accept", tmp_path / "suite.yaml", "--results", *tmp_path.glob("*.log"), "--exclude-file", tmp_path / "bad"
    )
    assert (said.code, (tmp_path / "bad").read_text()) == (1, "unknown\n")


@pytest.mark.parametrize("bad_pairs", [16, 10])
def test_a_host_in_far_more_slow_pairs_than_chance_allows_is_blamed(tmp_path, bad_pairs):
    own = [pair for pair in combinations(HOSTS_17, 2) if "n05" in pair][:bad_pairs]
    assert diagnosed(tmp_path, made_up_rates() | dict.fromkeys(own, 3.0)).excluded == ["n05"]


def test_healthy_pairs_pass(tmp_path):
    said = diagnosed(tmp_path, dict.fromkeys(combinations(HOSTS_17[:5], 2), 13.5))
    assert (said.code, said.excluded, len(said.pairs["ok"])) == (0, [], 10)


@pytest.mark.parametrize(
    ("limit", "evidence", "floor"),
    [
        ("100Gb/s", "24.00 Gb/s in 8 pairs, 24% of --scaleout-bw 100Gb/s", " 95.00"),
        ("12.5", "3.000 GB/s in 8 pairs, 24% of --scaleout-bw 12.5 GB/s", " 11.88"),
    ],
)
def test_a_limit_comes_back_in_the_user_s_own_key_and_unit(tmp_path, monkeypatch, limit, evidence, floor):
    monkeypatch.setenv("COLUMNS", "80")
    logs = [pair_log(tmp_path, *pair, 3.0 if "n02" in pair else 13.5) for pair in combinations(HOSTS_17[:5], 2)]
    said = cli("links", "--results", *logs, "--scaleout-bw", limit, "--jsonl", tmp_path / "scan.jsonl")
    assert f"  evidence: {evidence}\n" in said.out and floor in said.out, said
    assert f"held to --scaleout-bw {limit}" in said.out.splitlines()[-1]
    assert max(map(len, said.out.splitlines())) <= 80
    (tmp_path / "suite.yaml").write_text(f"checks: [{{links: {{scaleout_bw: {limit}}}}}]")
    monkeypatch.delenv("COLUMNS")
    said = cli("accept", tmp_path / "suite.yaml", "--results", tmp_path / "scan.jsonl")
    assert evidence.replace("--scaleout-bw", "scaleout_bw") in said.out, said
