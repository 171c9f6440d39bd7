"""The tutorial's commands run as they are printed, and give the verdicts that it shows."""

import os
import re
import sys
from pathlib import Path

import pytest

from tests.support.harness import NETLAB, ROOT

pytestmark = [pytest.mark.lab, pytest.mark.skipif(os.geteuid() != 0, reason="network namespaces need root")]
_STEP = re.compile(r"^```sh\n(.*?)^```\n(?:\n```\n(.*?)^```)?", re.M | re.S)
_VERDICT = re.compile(r"^(?:(?:PASS|FAIL)  .*?(?=  |$)|(?:OK|PASS|FAIL): .*exit \d|blamed.*|# without .*)", re.M)


def test_the_tutorial(command, tmp_path):
    steps = _STEP.findall((ROOT / "docs/tutorial.md").read_text())
    path = os.pathsep.join([str(Path(sys.executable).parent), str(NETLAB.parent), os.environ["PATH"]])
    assert len(steps) >= 4
    for script, shown in steps:
        result = command(["bash", "-c", script], env={"PATH": path}, timeout=300)
        assert _VERDICT.findall(result.out) == _VERDICT.findall(shown) and "not found" not in result.err, result
    assert (tmp_path / "bad-hosts").read_text() == ""
    assert re.search(r"failed at \d\d:\d\d.*passed at \d\d:\d\d", (tmp_path / "accept.html").read_text(), re.I)
