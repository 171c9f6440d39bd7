"""Each vendor's quirks, on real ranks whose torch behaves as that vendor's source does."""

import pytest

from ccbench.benchmarks.registry import BENCHMARKS
from ccbench.settings.job import JobSettings
from ccbench.settings.resolve import resolve
from tests.support.harness import FILES, free_port
from tests.support.sweeps import QUICK, assert_checked
from tests.support.vendors import journal

DEVICES = {"gaudi": "hpu", "ascend": "npu", "intel": "xpu", "amd": "cuda", "nvidia": "cuda"}
SILENT_HARM = ("sent ", "resized ", "widened ")


@pytest.fixture
def on(job):
    def run(vendor, arguments, nranks=2, **options):
        result = job(
            [*arguments, "--device", DEVICES[vendor.split(":")[0]]], nranks, inject=f"vendors:{vendor}", **options
        )
        assert not [line for line in journal(result) if line.startswith(SILENT_HARM)]
        return result

    return run


@pytest.mark.parametrize("vendor", ["gaudi", "ascend", "intel"])
def test_smoke_passes(on, vendor):
    result = on(vendor, ["accept", "smoke", *FILES])
    assert result.code == 0 and result.records("run")[0]["device"] == DEVICES[vendor], result
    assert {row["test"] for row in result.records("sweep") if row["status"] == "ok"} >= {"gather", "send_recv"}


@pytest.mark.parametrize("vendor", ["gaudi", "intel"])
def test_a_rings_sends_and_receives_are_coalesced(on, vendor):
    result = on(vendor, ["send_recv", "--size", "1K", *QUICK], 3)
    assert_checked(result, 3, ["send_recv"])
    assert "coalesced" in journal(result) and "posted alone" not in journal(result)


def test_gaudis_library_is_not_left_to_bind_the_port_of_hccl_comm_id(on):
    env = {"MASTER_ADDR": "", "HCCL_COMM_ID": f"127.0.0.1:{free_port()}"}
    assert_checked(on("gaudi", ["--size", "1K", *QUICK], env=env), 2, ["all_reduce"])


def test_gaudi_moves_the_bytes_that_a_row_names(on):
    result = on("gaudi", ["all_to_all", "broadcast", "--dtype", "uint8,int64,half", "--size", "6,4K", *QUICK])
    assert result.code == 0 and {row["wrong"] for row in result.rows if row["status"] == "ok"} == {"0"}, result
    assert {row["status"] for row in result.rows if row["size_bytes"] == "4096"} == {"ok"}


def test_gaudi_scans_links(on):
    result = on("gaudi", ["links", "--size", "64K", "-n", 2, "--share-device", *FILES], hosts=["a", "b"])
    assert [row["wrong"] for row in result.rows] == ["0", "0"], result


def test_ascend_under_a_rank_table_has_real_rank_lists_and_no_ring_that_deadlocks(on):
    arguments = ["send_recv", "gather", "--size", "1K", "--dtype", "uint8", "--group", "1,2,3", *QUICK]
    result = on("ascend", arguments, 4, env={"RANK_TABLE_FILE": "table.json"})
    assert_checked(result, 3, ["send_recv", "gather"])
    assert [rank["uuid"] for rank in result.records("run")[0]["ranks"]] == [""] * 4


def test_an_mi300x_is_known_by_its_pci_id_and_gets_the_variable_that_rccl_needs(job, tmp_path):
    for bus in (1, 2):
        (folder := tmp_path / f"sys/bus/pci/devices/0000:0{bus}:00.0").mkdir(parents=True)
        (folder / "device").write_text("0x74a1\n")
    (tmp_path / "suite.yaml").write_text("device_name: MI300X\nchecks: [{test: all_reduce, size: 1K, iters: 2}]\n")
    result = job(["accept", "suite.yaml", "--backend", "rccl", *FILES], inject="vendors:amd")
    assert result.code == 0 and "HSA_NO_SCRATCH_RECLAIM=1" in journal(result), result
    assert result.records("run")[0]["tuning"]["HSA_NO_SCRATCH_RECLAIM"] == "1"


@pytest.mark.parametrize(("release", "told"), [("2.15", "cuda:1"), ("2.14", "None")])
def test_a_torch_that_would_pick_a_gpu_itself_is_told_ours(on, release, told):
    result = on(f"nvidia:{release}", ["--size", "1K", *QUICK])
    assert_checked(result, 2, ["all_reduce"])
    assert f"device_id {told}" in journal(result, 1)


def test_an_error_in_nccls_background_ends_the_run_before_the_timeout(job):
    arguments = ["--size", "1K", "--device", "cuda", "--timeout", 100, *QUICK]
    result = job(arguments, inject="vendors:nvidia_whose_link_fails:1024", timeout=50)
    assert result.code == 3 and "rank 1" in result.err and "NCCL error" in result.err, result


@pytest.mark.parametrize(
    ("backend", "variables"),
    [("nccl", {"TORCH_NCCL_HIGH_PRIORITY": "1"}), ("xccl", {"TORCH_XCCL_HIGH_PRIORITY": "1"}), ("gloo", {})],
)
def test_overlap_raises_the_priority_of_torchs_own_stream(backend, variables):
    overlap = BENCHMARKS["overlap"]
    stage = overlap.stage(overlap.plan(resolve(overlap.groups, [])), JobSettings(backend=backend))
    assert stage.default_env == variables
