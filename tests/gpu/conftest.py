"""Ranks share the GPU under MPS, where that is installed. Without it they take turns, and a call takes milliseconds."""

import pytest

from tests.conftest import STARTS_PROCESSES
from tests.support import harness, mps


def pytest_collection_modifyitems(items):
    """The doctor's tests need a free GPU. Once pytest has opened a context on it, that stays."""
    items.sort(key=lambda item: item.path.name != "test_doctor_gpu.py")


@pytest.fixture(scope="session")
def mps_variables():
    with mps.own_daemon() as variables:
        yield variables


@pytest.fixture(autouse=True)
def under_mps(request, monkeypatch):
    """A client of MPS that is killed can break the next one, so tests that kill ranks are marked `without_mps`."""
    if STARTS_PROCESSES & set(request.fixturenames) and not request.node.get_closest_marker("without_mps"):
        monkeypatch.setattr(harness, "FOR_EVERY_PROCESS", request.getfixturevalue("mps_variables"))


@pytest.fixture
def real_times(under_mps):
    if not harness.FOR_EVERY_PROCESS:
        pytest.skip(f"without {mps.CONTROL}, ranks that share a GPU take turns")


@pytest.fixture
def p2p():
    """Variables for a process."""
    return mps.with_p2p() or pytest.skip("NCCL_2_30 names no folder with a libnccl.so.2 that lets ranks share a GPU")
