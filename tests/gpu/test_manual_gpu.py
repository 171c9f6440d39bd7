"""The manual's commands that need a GPU."""

import os
import shlex

import pytest

from tests.support.harness import CCBENCH
from tests.test_manual import check, pages_with

pytestmark = pytest.mark.gpu


@pytest.fixture
def ccbench_on_path(tmp_path_factory, monkeypatch):
    """With TEST_PYTHON from a vendor's image, the package is not installed, and so there is no such command."""
    program = tmp_path_factory.mktemp("bin") / "ccbench"
    program.write_text(f'#!/bin/sh\nexec {shlex.join(CCBENCH)} "$@"\n')
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(program.parent), prepend=os.pathsep)


@pages_with("gpu")
def test_commands_on_a_gpu(page, tmp_path, ccbench_on_path):
    check(page, ["gpu"], tmp_path)
