import os
from functools import partial

import harness
import pytest
from hypothesis import settings

pytest.register_assert_rewrite("sweeps")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture
def job(tmp_path):
    """job(arguments, nranks=2, ...): see harness.job."""
    return partial(harness.job, tmp_path)


@pytest.fixture
def command(tmp_path):
    """command(argv, env=None, inject=None): any command line."""
    return partial(harness.command, tmp_path)


@pytest.fixture
def ccbench(command):
    """ccbench(*arguments, env=None, inject=None): the command, with no launcher."""
    return lambda *arguments, **options: command([*harness.CCBENCH, *arguments], **options)


@pytest.fixture
def netlab(command):
    """netlab([its options], [ccbench's arguments]): a cluster whose links have known rates."""
    program = harness.SHARED / "lab/netlab"
    if not program.exists() or os.geteuid():
        pytest.skip("needs root, and ../shared/lab/netlab")
    return lambda options, arguments, **more: command([program, *options, "--", *harness.CCBENCH, *arguments], **more)
