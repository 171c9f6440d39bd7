"""`ccbench report` on logs with NCCL's lines: each known fault, and none where there is none."""

import gzip

import pytest

from ccbench.hardware.known_faults import KNOWN_FAULTS, known_fault
from tests.support import nccl_logs
from tests.support.harness import SHARED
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
    ("fabric_manager", "WARN Failed to bind NVLink SHARP (NVLS) Multicast memory of size 2097152 : CUDA error 1"),
    ("no_nvls", "INFO Failed to bind NVLink SHARP (NVLS) Multicast memory. Proceeding without NVLS support."),
    ("memlock", "WARN Call to ibv_reg_mr_iova2 failed with error Cannot allocate memory"),
    ("shm", "WARN Error while creating shared memory segment /dev/shm/nccl-x (size 9637888)"),
    ("mixed_versions", "WARN Mismatched NCCL version detected : rank 1 version 22809 rank 0 version 22707"),
    ("shared_gpu", "WARN Duplicate GPU detected : rank 0 and rank 1 both on CUDA device 1000"),
    ("no_interface", "WARN Bootstrap : no socket interface found"),
]
TRAINING = ["step 100 | loss 2.31 | 4096 tokens", "RuntimeError: CUDA error: invalid device ordinal"]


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


def test_every_known_fault_has_a_line_here():
    assert {name for name, _ in SIGNS} == {fault.name for fault in KNOWN_FAULTS}


@pytest.mark.parametrize(("name", "message"), SIGNS)
def test_a_training_job_s_fault_has_its_cause_host_mend_and_line(report, name, message):
    fault, said = known_fault(message), report(*TRAINING, edge("node1", "P2P/IPC"), line("node2", message))
    assert fault.name == name and said.code == 0 and said.out.startswith("FAIL" if fault.fatal else "INCONCLUSIVE")
    assert f'node2: {fault.cause}; {fault.mend}. NCCL logged: "{message[5:]}"' in said.out
    assert ("seen from node2" in said.out) != fault.of_host


def test_what_nccl_survives_and_what_is_not_nccl_s_blame_nobody(report):
    noted = line("node1", "INFO Call to ibv_reg_mr failed with error Cannot allocate memory")
    said = report(*TRAINING, noted, line("node1", "INFO NET/IB : No device found."), edge("node1", "P2P/IPC"))
    assert said.out.startswith("INCONCLUSIVE") and "no known fault" in said.out and "path: no network; P2P" in said.out
    assert report(*TRAINING).code == 2


def test_torch_s_quote_of_the_last_warning_is_enough(report):
    said = report(
        "[rank5]: ncclSystemError: System call failed.", "[rank5]: Last error:", f"[rank5]: {SIGNS[9][1][5:]}"
    )
    assert said.out.startswith("FAIL: an unnamed host: memory cannot be pinned")


def test_a_log_pasted_from_a_terminal_or_a_page_reads_the_same(report):
    said = report("\x1b[31m" + line("node2", SIGNS[9][1]).replace(" ", "\u00a0") + "\x1b[0m")
    assert said.out.startswith("FAIL: node2: memory cannot be pinned") and 'allocate memory"' in said.out


def test_the_files_of_all_ranks_are_one_job(tmp_path):
    for host, via in zip("abc", ["NET/IB/0/GDRDMA", "NET/IB/0", "NET/IB/0/GDRDMA"], strict=True):
        (tmp_path / f"{host}.log.gz").write_bytes(gzip.compress(f"\ufeff{edge(host, via)}\r\n".encode()))
    for names in ([tmp_path], sorted(tmp_path.iterdir())):
        said = cli("report", *names)
        assert "GPUDirect on, but GPUDirect off for b" in said.out and "b: GPUDirect RDMA is off" in said.out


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
