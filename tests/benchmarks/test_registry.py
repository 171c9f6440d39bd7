"""A benchmark is one module and one entry in the registry."""

import json
import shutil

from tests.support.harness import FILES, ROOT

SUITE = """checks:
- {name: quick, toy: {meetings: 4}, max_meeting_us: 1e9}
- {name: impossible, toy: {meetings: 4, max_meeting_us: 0.001}}
"""


def test_a_toy_benchmark_gets_every_command_with_no_other_edit(ccbench, tmp_path):
    package = shutil.copytree(ROOT / "ccbench", tmp_path / "ccbench", ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(ROOT / "tests/support/toy.py", package / "benchmarks")
    with (package / "benchmarks/registry.py").open("a") as registry:
        registry.write("MODULES['toy'] = 'toy'\n")
    (tmp_path / "suite.yaml").write_text(SUITE)
    assert "How long does it take to meet?" in ccbench("--help").out

    result = ccbench("toy", "--device", "cpu", *FILES, env={"CCBENCH_MEETINGS": 4})
    assert result.code == 0, result
    ([row], [record]) = result.rows, result.records("toy")
    assert row["meetings"] == "4" and float(row["meeting_us"]) > 0 and len(record["samples_us"]) == 9

    live = ccbench("accept", "suite.yaml", "--device", "cpu")
    for judged in (live, *(ccbench("accept", "suite.yaml", "--results", name) for name in FILES[1::2])):
        assert judged.code == 1 and "PASS  quick" in judged.out and "FAIL  impossible" in judged.out, judged

    slower = {"meeting_us": 100 * record["meeting_us"], "samples_us": [100 * us for us in record["samples_us"]]}
    lines = (line | (slower if line["kind"] == "toy" else {}) | {"run_id": "slower"} for line in result.records())
    (tmp_path / "slower.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    assert ccbench("compare", "slower.jsonl", "run.jsonl").code == 0
    assert "REGRESSION" in ccbench("compare", "run.jsonl", "slower.jsonl").out

    assert "meeting, 4" in ccbench("report", "rows.csv").out
    assert ccbench("report", "run.jsonl", "--html", "page.html").code == 0
    assert "toy rows" in (tmp_path / "page.html").read_text()
