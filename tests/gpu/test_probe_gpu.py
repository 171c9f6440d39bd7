"""The probes on a real GPU: the known effects show, and planted faults are caught."""

import re

import pytest

from ccbench.backends.device import current_device, find
from ccbench.benchmarks.probes import fifo_consumer, gpu
from ccbench.benchmarks.probes.gpu import ProbeContext
from ccbench.benchmarks.probes.settings import PROBES, ProbeSettings, planned_cases
from tests.support.harness import FILES
from tests.support.probe_faults import FAULTS, case_named, inject, measure_case

pytestmark = pytest.mark.gpu


@pytest.fixture
def context():
    return ProbeContext(current_device(*find("auto", "cuda")), ProbeSettings(trials=3, duration=0.3), lambda: None)


def value(context, probe, pattern):
    (case,) = planned_cases(ProbeSettings(probe=(probe,), case=(pattern,)))
    row = measure_case(context, case)
    assert (row.status, row.reason) == ("ok", "")
    return row.value


@pytest.mark.parametrize("probe", PROBES)
def test_every_case_gives_a_figure_or_says_what_the_gpu_lacks(context, probe):
    cases = planned_cases(ProbeSettings(probe=(probe,), ring_size=(3,), producers=(1, 70), size=(2**22 + 16,)))
    rows = [measure_case(context, case) for case in cases]
    assert [(row.case, row.reason) for row in rows if row.status not in ("ok", "unsupported")] == []
    assert any(row.value for row in rows)


@pytest.mark.parametrize(
    ("probe", "cheap", "dear"),
    [
        ("shared_memory", "ways=1", "ways=32"),
        ("modulo", "uint32/compile_time", "uint32/run_time"),
        ("modulo", "uint64/compile_time", "uint64/run_time"),
        ("atomics", "add/blocks=1/plain", "add/blocks=512/plain"),
    ],
)
def test_the_known_effects_show(context, probe, cheap, dear):
    assert value(context, probe, dear) > 1.1 * value(context, probe, cheap)


@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: fault.name)
def test_a_faulty_kernel_is_caught(context, monkeypatch, fault):
    inject(monkeypatch, fault)
    if fault.status == "failed":
        monkeypatch.setattr(gpu, "TIMEOUT_CYCLES", 2 * 10**8)
        monkeypatch.setattr(fifo_consumer, "TIMEOUT_S", 0.3)
    row = measure_case(context, case_named(fault))
    assert (row.status, row.value) == (fault.status, None)
    assert re.search(fault.reason, row.reason)


def test_two_ranks_probe_one_gpu(ccbench):
    """The probes of memory would rightly say that something else is using the device."""
    result = ccbench("probe", "gemm", "modulo", "--trials", 3, "--share-device", "--nranks", 2, *FILES)
    assert result.code == 0 and {row["rank"] for row in result.rows if row["status"] == "ok"} == {"0", "1"}, result
