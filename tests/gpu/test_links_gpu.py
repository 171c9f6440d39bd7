"""A link scan on real NCCL ranks that share one GPU."""

import pytest

from tests.support.harness import FILES
from tests.support.scans import HOSTS, excluded, named, with_status

pytestmark = pytest.mark.gpu
SCAN = ["links", "--share-device", "--size", "1M", "-n", 2, "--exclude-file", "bad", *FILES]


@pytest.mark.parametrize("backend", ["nccl", "nccl-direct"])
@pytest.mark.without_mps
def test_wrong_data_is_traced_and_a_hung_pair_is_given_up(job, backend):
    inject, own_choice = "links_faults:several:corrupt=0:swallow=2>1:note_resources", {"NCCL_MIN_P2P_NCHANNELS": "2"}
    result = job([*SCAN, "--backend", backend, "--timeout", 14], 4, own_choice, inject, hosts=HOSTS, timeout=40)
    assert (result.code, excluded(result)) == (4, "a\n"), result
    assert named(result) == [("wrong_host", [0], ["a"]), ("failed_link", [1, 2], [])]
    assert with_status(result, "wrong") == {(1, 0), (2, 0), (3, 0)}
    assert with_status(result, "failed") == {(1, 2), (2, 1)} and len(with_status(result, "ok")) == 7
    tuning = result.records("run")[0]["tuning"]
    assert (tuning["NCCL_PXN_DISABLE"], tuning["NCCL_MIN_P2P_NCHANNELS"]) == ("1", "2")
    # Of the whole GPU, before each round: the first round's communicators were freed like the second's.
    _, second, third, *_ = (int(line.split()[2]) for line in (result.folder / "held-3").read_text().splitlines())
    assert third - second < 2**29
    assert not result.left
