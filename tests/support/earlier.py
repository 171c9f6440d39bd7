"""Files that are there before a command runs: other programs', and our own from a run that passed."""

import tempfile
from functools import cache
from pathlib import Path

from tests.support.stored_runs import cli, row, run, save

SUITE = "checks:\n  - {name: speed, test: all_reduce, size: 1G, min_busbw: 100}\n"
JUNIT_OF_0_2_0 = """<?xml version="1.0" encoding="UTF-8"?>
<testsuites tests="1" failures="0" errors="0">
  <testsuite name="suite" tests="1" failures="0" errors="0">
    <testcase name="speed" classname="suite">
      <system-out>min_busbw: measured 400.0 GB/s, required &gt;= 100 GB/s, margin +300.0%</system-out>
    </testcase>
  </testsuite>
</testsuites>
"""
COMPARISON_JUNIT_OF_0_2_0 = """<?xml version="1.0" encoding="UTF-8"?>
<testsuites tests="1" failures="0" errors="0">
  <testsuite name="ccbench compare" tests="1" failures="0" errors="0">
    <testcase name="the latest run" classname="ccbench compare" />
  </testsuite>
</testsuites>
"""
_JUNIT_OF_PYTEST = (
    '<?xml version="1.0" encoding="utf-8"?><testsuites><testsuite name="pytest" errors="0" failures="0" tests="1" '
    'time="0.1"><testcase classname="test_a" name="test_b" time="0.1" /></testsuite></testsuites>'
)
_JUNIT_OF_ANOTHER = JUNIT_OF_0_2_0.replace('classname="suite"', 'classname="com.example.Speed"')

LOOKALIKES = {
    "html": [
        '<!DOCTYPE html>\n<html lang="en">\n<head>\n<title>Our ccbench report: PASS</title></head></html>\n',
        "<!doctype html><p>Made by ccbench, says this blog</p>",
    ],
    "junit": [_JUNIT_OF_PYTEST, _JUNIT_OF_ANOTHER],
    "prometheus": ["# HELP node_load1 Load.\nnode_load1 0.5\n", "#"],
    "exclude_file": ["numpy==2.0\ntorch\n", "10.0.0.1 gpu01\n"],
    "csv": ["name,status\nme,ok\n", "kind,series\n1,2\n"],
    "jsonl": ['{"kind":"Pod","apiVersion":"v1"}\n', '{"step": 1, "loss": 2.5}\n'],
    "export": ["export NCCL_ALGO=Ring\n", "nranks: 8\nsize: 1G\n"],
    "hostfile": ["gpu01 slots=8\n"],
    "tuner_file": ["allreduce,0,1024,ring,simple,2,-1,-1\n"],
    "X": ['[\n  {"name": "mine"}\n]\n'],
    "result_csv": ["#!/bin/sh\nsrun hccl_demo\n"],
    "suite": [SUITE],
}
"""By output: files of the same format that another program, or a person, wrote."""


@cache
def successes():
    """By output: what we wrote when all was well."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "suite.yaml").write_text(SUITE)
        good = save(folder / "good.jsonl", run(row()), run(row()))
        keys = "html", "junit", "prometheus", "exclude_file"
        flags = [word for key in keys for word in ("--" + key.replace("_", "-"), folder / key)]
        assert cli("accept", folder / "suite.yaml", "--results", good, *flags).code == 0
        assert cli("compare", good, good, "--csv", folder / "comparison").code == 0
        return {key: (folder / key).read_text() for key in (*keys, "comparison")}


def page():
    return successes()["html"]
