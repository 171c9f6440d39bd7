"""Every output shows the one verdict."""

import csv
import json
from xml.etree import ElementTree

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.fleets import SLOW, job
from tests.support.pages import words
from tests.support.stored_runs import cli, save

HOSTILE = "=<script>alert(1)</script>"
OUTPUTS = ("csv", "jsonl", "junit", "prometheus", "html", "exclude-file")


def flags_for(folder):
    return [word for key in OUTPUTS for word in (f"--{key}", folder / key)]


@pytest.fixture
def history(tmp_path):
    """1,000 hosts, of which 20 are to blame and 120 are suspects; and one more."""
    names = [f"gpu{at:04}" for at in range(1000)]
    jobs = [job(1, names[at : at + 4], SLOW if at < 200 else 400) for at in range(0, 1000, 4)]
    for at in range(0, 80, 4):
        jobs += [
            job(2, [names[at], *names[500 + at : 503 + at]], SLOW),
            job(2, [*names[at + 1 : at + 4], names[900 + at]]),
        ]
    return save(tmp_path / "history.jsonl", *jobs, job(1, [HOSTILE]))


def test_all_files_agree_and_hold_every_host(tmp_path, history):
    said = cli("fleet", history, *flags_for(tmp_path))
    text = {key: (tmp_path / key).read_text() for key in OUTPUTS}
    assert said.code == 1 and text["exclude-file"].split() == [f"gpu{at:04}" for at in range(0, 80, 4)]

    records = [json.loads(line) for line in text["jsonl"].splitlines()]
    statuses = {record["host"]: record["status"] for record in records if record["kind"] == "host_verdict"}
    assert len(statuses) == 1001 and records[-1]["exit_code"] == 1
    assert "FAIL" in cli("report", tmp_path / "jsonl").out

    table = list(csv.reader(text["csv"].splitlines()))
    assert table[0] == ["host", "status", "since", "last_run", "reason"]
    assert {line[0].removeprefix("'"): line[1] for line in table[1:]} == statuses and f"\n'{HOSTILE}" in text["csv"]

    samples = [sample for family in text_string_to_metric_families(text["prometheus"]) for sample in family.samples]
    assert {s.labels["host"]: s.labels["status"] for s in samples if s.name == "ccbench_host_status"} == statuses
    assert sum(sample.value for sample in samples if sample.name == "ccbench_host_blamed") == 20

    assert ElementTree.fromstring(text["junit"]).attrib == {"tests": "1002", "failures": "21", "errors": "121"}

    top, page = words(text["html"].partition("</header>")[0]), words(text["html"])
    assert "FAIL" in top and "20 blamed, 120 suspect, 1 untested, 860 pass, of 1001 hosts" in top and "gpu0076" in top
    assert all(host in page for host in statuses) and "<script" not in text["html"]


@pytest.mark.parametrize("width", [80, 120])
def test_the_terminal_stays_short_and_names_all_the_blamed(history, monkeypatch, width):
    monkeypatch.setenv("COLUMNS", str(width))
    monkeypatch.chdir(history.parent)
    lines = cli("fleet", history.name).out.splitlines()
    assert max(map(len, lines)) <= width and len(lines) <= 70
    assert all(f"gpu{at:04}" in " ".join(lines) for at in range(0, 80, 4))
    assert "20 blamed, 120 suspect, 1 untested, 860 pass, of 1001 hosts" in " ".join(lines[-2:])
    assert lines[-1].startswith("FAIL: ") and lines[-1].endswith("held to their equals; exit 1")
    finding = lines.index("gpu0000 and 19 more are blamed: all_reduce float sum at 1G is slow")
    assert lines[finding + 1] == "  evidence: 50% of the best level; the only host shared by 2 bad groups"
    assert lines[finding + 2].startswith("  to do:    drain")


def test_a_refused_command_leaves_no_earlier_pass(tmp_path):
    good = save(tmp_path / "good.jsonl", job(1, "ab"), job(1, "cd"))
    assert cli("fleet", good, *flags_for(tmp_path)).code == 0
    assert cli("fleet", good, "--no-such-flag", *flags_for(tmp_path)).code == 2
    text = {key: (tmp_path / key).read_text() for key in OUTPUTS}
    assert ",pass," not in text["csv"] and "NO VERDICT" in text["html"] and text["exclude-file"] == "unknown\n"
    assert "<error" in text["junit"] and 'verdict="pass"} 0' in text["prometheus"]
    assert cli("fleet", good, *flags_for(tmp_path)).code == 0
