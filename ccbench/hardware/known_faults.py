"""How jobs fail or degrade in known ways: the sign in a log or an error, the cause, the fix, and who says so."""

import re
from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class KnownFault:
    name: str
    sign: str  # a regular expression
    cause: str  # short, since it follows the name of a rank on one line. docs/logs.md says more
    fix: str
    source: str  # a GitHub thread as owner/repository#number, a source file or a manual
    of_host: bool = True  # the fault is on the host that logs it; else it is in the job's setup, or between hosts
    fatal: bool = True

    def __str__(self) -> str:
        return f"{self.cause}; {self.fix}"


def _completion(status: int, vendor_error: int) -> str:
    """A failed work completion, in the layouts of NCCL 2.4 to 2.30."""
    return rf"(?:error|status=?)\s?(?:\w+\()?{status}\b.*vendor[ _]err(?:or)?[ =]{vendor_error}\b"


_RESET_FABRIC = "stop nvidia-fabricmanager, reset the GPUs and start it again; until then, set NCCL_NVLS_ENABLE=0"

KNOWN_FAULTS = (
    KnownFault(
        "device_binding",
        r"invalid device ordinal",
        "it asked for a GPU that it cannot see",
        "check the ranks per host and CUDA_VISIBLE_DEVICES; give srun --gpu-bind=none and --gpus-per-node",
        "NVIDIA/nccl#1948",
        of_host=False,
    ),
    KnownFault(
        "acs",
        _completion(4, 81),
        "the NIC cannot reach the GPU's memory",
        "turn PCIe ACS off, or in a virtual machine turn ATS on",
        "NVIDIA/nccl#928",
    ),
    KnownFault(
        "no_path",
        _completion(12, 129),
        "a peer did not answer over RDMA",
        "check the peer's log, the link, NCCL_IB_GID_INDEX and NCCL_IB_HCA; on unrouted rails, set NCCL_CROSS_NIC=0",
        "NVIDIA/nccl#426, NVIDIA/nccl#1664",
        of_host=False,
    ),
    KnownFault(
        "rails_not_routed",
        r"ibv_modify_qp failed.*Connection timed out",
        "two RoCE NICs cannot reach each other",
        "set NCCL_CROSS_NIC=0, or route between the rails",
        "NVIDIA/nccl#2013",
        of_host=False,
    ),
    KnownFault(
        "no_route",
        r"ibv_modify_qp failed.*Network is unreachable",
        "its RoCE NIC has no route to the peer",
        "check that NIC's address and routes, NCCL_IB_HCA and NCCL_IB_GID_INDEX",
        "NVIDIA/nccl-tests#185",
    ),
    KnownFault(
        "wrong_gid",
        r"ibv_modify_qp failed.*Invalid argument",
        "the NIC refused a connection, often for a wrong GID index",
        "unset NCCL_IB_GID_INDEX (before NCCL 2.21, set it to RoCE v2's); keep NCCL_IB_HCA to one fabric",
        "NCCL's networking_troubleshooting.rst",
        of_host=False,
    ),
    KnownFault(
        "size_mismatch",
        r"collective mismatch error",
        "a message was larger than its receiver expected",
        "compare the ranks' sizes and NCCL settings; rule out forced relaxed ordering (PCI_WR_ORDERING in mlxconfig)",
        "NVIDIA/nccl#531, NVIDIA/nccl#605",
        of_host=False,
    ),
    KnownFault(
        "no_nvls",
        r"Proceeding without NVLS support",
        "NVLS could not be set up, so all_reduce is slower",
        "stop nvidia-fabricmanager, reset the GPUs and start it again",
        "NVIDIA/nccl#1488",
        fatal=False,
    ),
    KnownFault(
        "fabric_manager",
        r"system not yet initialized",
        "the fabric manager is not running, or not ready",
        "start nvidia-fabricmanager, of the same version as the driver",
        "NVIDIA/nccl-tests#264, NVIDIA/nccl-tests#338",
    ),
    KnownFault(
        "fabric_manager_restarted",
        r"nvls\.cc:.*Cuda failure (?:\d+ )?'(?:invalid argument|unknown error)",
        "NVLS broke, as after a fabric manager restart without a GPU reset",
        _RESET_FABRIC,
        "NVIDIA/nccl#976, NVIDIA/nccl#1338, NVIDIA/nccl#1488",
    ),
    KnownFault(
        "nvls_multicast",
        r"nvls\.cc:.*Cuda failure 401|Failed to bind NVLink SHARP(?!.*out of memory)",
        "NVLS multicast could not be set up",
        _RESET_FABRIC,
        "NVIDIA/nccl#1788, pytorch/pytorch#177472",
    ),
    KnownFault(
        "memlock",
        r"ibv_(?:reg_mr\w*|create_[qc][pq]) failed.*Cannot allocate memory",
        "memory cannot be pinned for RDMA",
        "set `ulimit -l unlimited` in the job (docker: --ulimit memlock=-1)",
        "NCCL's networking_troubleshooting.rst",
    ),
    KnownFault(
        "efa_host_memory",
        r"NET/OFI Unable to register memory \(type = 1\).*Cannot allocate memory",
        "libfabric cannot register more host memory",
        "set `ulimit -l unlimited` in the job, or register fewer pages",
        "NVIDIA/nccl#563, ofiwg/libfabric#9739",
        of_host=False,
    ),
    KnownFault(
        "efa_gpu_memory",
        r"NET/OFI Unable to register memory \(type = 2\).*Invalid argument",
        "libfabric cannot register GPU memory",
        "use EFA installer 1.29.1 or later, or FI_EFA_SET_CUDA_SYNC_MEMOPS=0",
        "awslabs/awsome-distributed-ai#203",
        of_host=False,
    ),
    KnownFault(
        "shm",
        r"Error while creating shared memory segment(?!.*error: (?!No space))|failed to extend /dev/shm"
        r"|posix_fallocate failed ?: No space",
        "/dev/shm is too small",
        "give docker --shm-size=1g, or mount a Memory emptyDir there",
        "NVIDIA/nccl#1518",
    ),
    KnownFault(
        "shm_removed",
        r"unlink shared memory \S+ failed, error: No such file",
        "NCCL's files in /dev/shm were removed",
        "set RemoveIPC=no in /etc/systemd/logind.conf",
        "NCCL's runtime_and_mpi_issues.rst",
    ),
    KnownFault(
        "driver_too_old",
        r"driver version is insufficient for CUDA runtime|NVIDIA driver on your system is too old",
        "the NVIDIA driver is too old, or not visible",
        "update the driver, or build for the CUDA that nvidia-smi shows",
        "CUDA's cudaErrorInsufficientDriver",
    ),
    KnownFault(
        "hip_ipc",
        r"hipIpcGetMemHandle failed",
        "ROCm cannot share GPU memory between processes (IPC)",
        "match HSA_ENABLE_IPC_MODE_LEGACY to ROCm and the amdgpu driver, or set NCCL_P2P_DISABLE=1, which is slower",
        "ROCm/rccl#908, ROCm/rocm-systems#2209",
        of_host=False,
    ),
    KnownFault(
        "mixed_versions",
        r"Mismatched NCCL version detected",
        "the ranks load different versions of NCCL",
        "install one version everywhere, and check LD_LIBRARY_PATH",
        "NCCL's src/init.cc",
        of_host=False,
    ),
    KnownFault(
        "shared_gpu",
        r"Duplicate GPU detected|Multiple Ranks are using the same GPU",
        "two ranks chose the same GPU",
        "start one rank for each GPU, and give it the GPU of its local rank",
        "NCCL's src/init.cc",
        of_host=False,
    ),
    KnownFault(
        "no_interface",
        r"[Nn]o socket interface found",
        "NCCL found no network interface to meet on",
        "set NCCL_SOCKET_IFNAME to one that is up on every host",
        "NCCL's src/bootstrap.cc",
        of_host=False,
    ),
)
"""Faults of NCCL and of what lies below it. Our own runs look for these too. The first that matches counts."""

JOB_FAULTS = (
    KnownFault(
        "ecc",
        r"uncorrectable ECC error",
        "its GPU's memory had an uncorrectable ECC error",
        "drain the host, read the Xid in dmesg, and reset or replace the GPU",
        "CUDA's cudaErrorECCUncorrectable",
    ),
    KnownFault(
        "kernel_fault",
        r"misaligned address|illegal memory access|illegal instruction was|device-side assert triggered",
        "a GPU kernel faulted, which is no fault of the network",
        "find it with CUDA_LAUNCH_BLOCKING=1; if it is always the same GPU, test that GPU",
        "pytorch/pytorch#113128",
        of_host=False,
    ),
    KnownFault(
        "gpu_memory",
        r"(?:CUDA|HIP)(?: error:)? out of memory|(?i:cuda|hip) failure.{0,40}'out of memory",
        "CUDA or HIP ran out of memory",
        "leave room for NCCL's buffers; look for other processes on the GPU",
        "CUDA's cudaErrorMemoryAllocation",
        of_host=False,
    ),
    KnownFault(
        "open_files",
        r"Too many open files",
        "the process ran out of file descriptors",
        "raise `ulimit -n` inside the launcher",
        "NCCL's runtime_and_mpi_issues.rst",
        of_host=False,
    ),
    KnownFault(
        "truncated_message",
        r"NET/Socket ?:.*message truncated",
        "a message was larger than its receiver expected",
        "compare the ranks' sizes and NCCL settings",
        "NVIDIA/nccl#605",
        of_host=False,
    ),
    KnownFault(
        "unreachable",
        r"[Ss]ocket(?:\w*Connect|\.\w+:\d+ .*[Cc]onnect\b)"
        r".*(?:No route to host|Network is unreachable|Connection timed out)",
        "a peer cannot be reached over TCP",
        "set NCCL_SOCKET_IFNAME to an interface that connects the hosts, and open all TCP ports between them",
        "NCCL's networking_troubleshooting.rst",
        of_host=False,
    ),
)
"""Looked for only in the logs of other programs. A run of our own judges its devices and its peers by itself."""

# These two leave no warning, so only the path that was taken proves them. Their signs find the line to quote.
SOCKETS = KnownFault(
    "sockets",
    r"NCCL_IB_DISABLE set by environment to 1|NCCL_NET set by environment to Socket|Failed to open libibverbs"
    r"|NET/IB : No device found|Selected [Pp]rovider is (?:tcp|sockets)|via NET/Socket",
    "NCCL crosses the network over TCP, at a fraction of RDMA's rate",
    "give the job libibverbs and /dev/infiniband, and check NCCL_IB_HCA, NCCL_IB_DISABLE and NCCL_NET",
    "NVIDIA/nccl#952",
    fatal=False,
)
NO_GPUDIRECT = KnownFault(
    "no_gpudirect",
    r"\[receive\] via NET/(?!Socket|.*GDRDMA)",
    "GPUDirect RDMA is off, so data is copied through host memory",
    "load nvidia-peermem or use DMA-BUF, and check NCCL_NET_GDR_LEVEL",
    "NVIDIA/nccl#1676",
    fatal=False,
)


def known_fault(text: str, among: Iterable[KnownFault] = KNOWN_FAULTS) -> KnownFault | None:
    return next((fault for fault in among if re.search(fault.sign, text)), None)
