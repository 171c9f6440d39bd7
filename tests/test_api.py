"""What `import ccbench` offers, on a process group of one rank."""

import pytest
import torch.distributed as dist

import ccbench


@pytest.fixture
def group():
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    yield
    dist.destroy_process_group()


@pytest.mark.parametrize(
    ("call", "said"),
    [
        (lambda: ccbench.sweep("scale_validation"), "scale_validation"),
        (lambda: ccbench.sweep(process_group="world"), "process_group='world'"),
        (lambda: ccbench.read_results(None), "None is no path"),
    ],
)
def test_bad_input_is_a_usage_error(group, call, said):
    with pytest.raises(ccbench.UsageError, match=said):
        call()


def test_the_rows_of_an_mpi_process_group_say_mpi(group, monkeypatch):
    """No wheel of torch is built with MPI, so gloo answers to its name."""
    assert [row.backend for row in ccbench.sweep(size=8, iters=1)] == ["gloo"]
    monkeypatch.setattr(dist, "get_backend", lambda _: "mpi")
    monkeypatch.setattr(dist, "get_backend_config", lambda _: "cpu:mpi,cuda:mpi")
    assert [row.backend for row in ccbench.sweep(size=8, iters=1)] == ["mpi"]
