import os
from functools import partial

import pytest
from hypothesis import settings

from ccbench.read import read_results
from tests.support import harness

pytest.register_assert_rewrite("tests.support.sweeps")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")
os.environ.pop("COLUMNS", None)  # or lines would be folded to the width of whoever runs the tests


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
    if os.geteuid():
        pytest.skip("network namespaces need root")
    return lambda options, arguments, **more: command(
        [harness.NETLAB, *options, "--", *harness.CCBENCH, *arguments], **more
    )


@pytest.fixture
def read(tmp_path):
    """read(lines, test=None, nranks=None): the runs in a reference tool's log."""

    def read(lines, **supplied):
        (path := tmp_path / "tool.log").write_text("\n".join(lines) + "\n")
        return read_results(path, **supplied)

    return read


STARTS_PROCESSES = {"job", "command", "ccbench", "netlab"}


def pytest_collection_modifyitems(items):
    for item in items:
        if STARTS_PROCESSES & set(item.fixturenames):
            item.add_marker("slow")
