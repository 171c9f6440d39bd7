"""The scripts behind the manual's figures that need a GPU still run."""

import pytest

from tests.test_perf import of_tier, run_smallest_case

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("name", of_tier("gpu"))
def test_a_script_runs(command, name):
    run_smallest_case(command, name)
