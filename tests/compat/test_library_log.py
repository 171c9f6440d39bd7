"""`ccbench report` on logs with NCCL's lines: each known fault, and none where there is none."""

import gzip

import pytest

from ccbench.hardware.known_faults import JOB_FAULTS, KNOWN_FAULTS
from tests.support import nccl_logs
from tests.support.harness import ROOT, SHARED
from tests.support.stored_runs import cli

_COMPLETION = "NET/IB: Got completion from peer 10.0.0.2<4321> with"
SIGNS = [
    ("device_binding", "WARN Cuda failure 101 'invalid device ordinal'"),
    ("acs", f"WARN {_COMPLETION} error 4, opcode 0, len 32, vendor err 81"),
    ("acs", f"WARN {_COMPLETION} status=IBV_WC_LOC_PROT_ERR(4) opcode=IBV_WC_SEND(0) reqSize=0 vendor_err=81 hca x"),
    ("no_path", f"WARN {_COMPLETION} error 12, opcode 0, len 0, vendor err 129 (Recv)"),
    ("no_path", f"WARN {_COMPLETION} status=12 opcode=0 len=0 vendor err 129 (Send) hca mlx5_1"),
    ("no_path", f"WARN {_COMPLETION} status=IBV_WC_RETRY_EXC_ERR(12) opcode=IBV_WC_SEND(0) reqSize=0 vendor_err=129"),
    ("fabric_manager", "WARN Cuda failure 802 'system not yet initialized'"),
    ("nvls_multicast", "WARN Failed to bind NVLink SHARP (NVLS) Multicast memory of size 2097152 : CUDA error 1"),
    ("no_nvls", "INFO Failed to bind NVLink SHARP (NVLS) Multicast memory. Proceeding without NVLS support."),
    ("memlock", "WARN Call to ibv_reg_mr_iova2 failed with error Cannot allocate memory"),
    ("shm", "WARN Error while creating shared memory segment /dev/shm/nccl-x (size 9637888)"),
    ("mixed_versions", "WARN Mismatched NCCL version detected : rank 1 version 22809 rank 0 version 22707"),
    ("shared_gpu", "WARN Duplicate GPU detected : rank 0 and rank 1 both on CUDA device 1000"),
    ("no_interface", "WARN Bootstrap : no socket interface found"),
    ("rails_not_routed", "WARN Call to ibv_modify_qp failed with 110 Connection timed out, on dev mlx5_3:1"),
    ("no_route", "WARN Call to ibv_modify_qp failed with error Network is unreachable"),
    ("wrong_gid", "WARN Call to ibv_modify_qp failed with error Invalid argument"),
    ("size_mismatch", "WARN NET/IB : req 0/1 collective mismatch error, local size 4096 remote size 1024"),
    ("fabric_manager_restarted", "WARN transport/nvls.cc:9 Cuda failure 1 'invalid argument'"),
    ("nvls_multicast", "WARN transport/nvls.cc:9 Cuda failure 401 'the operation cannot be performed'"),
    (
        "efa_host_memory",
        "WARN NET/OFI Unable to register memory (type = 1) for device 1. Error: Cannot allocate memory",
    ),
    ("efa_gpu_memory", "WARN NET/OFI Unable to register memory (type = 2) for device 1. Error: Invalid argument"),
    ("shm_removed", "WARN unlink shared memory /dev/shm/nccl-x failed, error: No such file or directory"),
    ("driver_too_old", "WARN Cuda failure 'CUDA driver version is insufficient for CUDA runtime version'"),
    ("hip_ipc", "WARN hipIpcGetMemHandle failed : invalid argument"),
    ("shared_gpu", "WARN Multiple Ranks are using the same GPU/Partition."),
    ("ecc", "WARN Cuda failure 214 'uncorrectable ECC error encountered'"),
    ("kernel_fault", "WARN Cuda failure 700 'an illegal memory access was encountered'"),
    ("gpu_memory", "WARN transport/nvls.cc:9 Cuda failure 2 'out of memory'"),
    ("open_files", "WARN Call to socket failed : Too many open files"),
    ("truncated_message", "WARN NET/Socket : peer 10.0.0.2<1> message truncated : receiving 8 bytes instead of 4"),
    ("unreachable", "WARN socketPollConnect: Connect to 10.0.0.2<1> returned 113(No route to host)"),
]
TRAINING = ["step 100 | loss 2.31 | 4096 tokens", "INFO on RuntimeError: CUDA out of memory we halve the batch"]
FAULTS = {fault.name: fault for fault in (*KNOWN_FAULTS, *JOB_FAULTS)}


def line(host, message):
    return f" 3: {host}:10:11 [0] NCCL {message}"


def edge(host, via):
    return line(host, f"INFO Channel 00/0 : 0[0] -> 1[0] [receive] via {via}")


@pytest.fixture
def report(tmp_path):
    def report(*lines):
        (tmp_path / "job.log").write_text("\n".join(lines))
        return cli("report", tmp_path / "job.log")

    return report


def test_every_known_fault_has_a_line_here_and_its_source_in_the_manual():
    assert {name for name, _ in SIGNS} == set(FAULTS)
    manual = (ROOT / "docs/logs.md").read_text()
    assert [fault.name for fault in FAULTS.values() if f"| {fault.source} |" not in manual] == []


@pytest.mark.parametrize(("name", "message"), SIGNS)
def test_a_training_job_s_fault_has_its_cause_host_fix_and_line(report, name, message):
    fault, said = FAULTS[name], report(*TRAINING, edge("node1", "P2P/IPC"), line("node2", message))
    assert said.code == 0 and said.out.startswith("FAIL" if fault.fatal else "INCONCLUSIVE")
    assert all(part in said.out for part in ("node2", fault.cause, fault.fix, f'"{message[5:]}"'))
    assert ("task 3 on node2 failed first" in said.out and "job.log line 4:" in said.out) == fault.fatal


def test_what_nccl_survives_and_what_is_not_nccl_s_blame_nobody(report):
    noted = line("node1", "INFO Call to ibv_reg_mr failed with error Cannot allocate memory")
    said = report(*TRAINING, noted, line("node1", "INFO NET/IB : No device found."), edge("node1", "P2P/IPC"))
    assert said.out.startswith("INCONCLUSIVE") and "shows no error" in said.out and "path: no network; P2P" in said.out
    assert report(*TRAINING).code == 2


def test_torch_s_quote_of_the_last_warning_is_enough(report):
    said = report(
        "[rank5]: ncclSystemError: System call failed.", "[rank5]: Last error:", f"[rank5]: {SIGNS[9][1][5:]}"
    )
    assert said.out.startswith("FAIL") and "rank 5 failed first: memory cannot be pinned" in said.out


def test_a_log_pasted_from_a_terminal_or_a_page_reads_the_same(report):
    said = report("\x1b[31m" + line("node2", SIGNS[9][1]).replace(" ", "\u00a0") + "\x1b[0m")
    assert "task 3 on node2 failed first: memory cannot be pinned" in said.out and 'allocate memory"' in said.out


def test_the_files_of_all_ranks_are_one_job(tmp_path):
    for host, via in zip("abc", ["NET/IB/0/GDRDMA", "NET/IB/0", "NET/IB/0/GDRDMA"], strict=True):
        (tmp_path / f"{host}.log.gz").write_bytes(gzip.compress(f"\ufeff{edge(host, via)}\r\n".encode()))
    for names in ([tmp_path], sorted(tmp_path.iterdir())):
        said = cli("report", *names)
        assert "GPUDirect on, but GPUDirect off for b" in said.out and "b: GPUDirect RDMA is off" in said.out


def test_gpudirect_on_some_edges_is_counted_and_is_not_called_off(report):
    said = report(edge("a", "NET/IB/0/GDRDMA"), edge("a", "NET/IB/0/GDRDMA"), edge("a", "NET/IB/1"))
    assert "GPUDirect on for 2 of 3 edges" in said.out and "peermem" not in said.out


def test_each_run_of_nccl_tests_gets_its_own_path(read):
    def run(via):
        return [*nccl_logs.preamble(), edge("node0", via), edge("node1", via), *nccl_logs.table(), *nccl_logs.FOOTER]

    runs = read([*run("NET/Socket/0"), *run("NET/IB/0/GDRDMA"), *nccl_logs.log()])
    assert [stored.rows[0].network for stored in runs] == ["Socket", "IB", ""]
    assert [[finding.cause for finding in stored.findings if finding.cause] for stored in runs] == [["sockets"], [], []]


def test_a_real_log():
    if not (path := SHARED / "peer-logs/nccl-allreduce-2xt4-mpirun-info-2023.log").exists():
        pytest.skip(f"{path} is absent")
    assert "path: network Libfabric/efa; NICs #0; GPUDirect off" in cli("report", path).out
