"""How NCCL fails or degrades in known ways: the sign in its log or its error, the cause, and the mend."""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class KnownFault:
    name: str
    sign: str  # a regular expression
    cause: str
    mend: str
    of_host: bool = True  # the host that says it has the fault; else it is the job's setup, or lies between hosts
    fatal: bool = True

    def __str__(self) -> str:
        return f"{self.cause}; {self.mend}"


# The numbers are threads of github.com/NVIDIA/nccl.
KNOWN_FAULTS = (
    KnownFault(  # 1948
        "device_binding",
        r"invalid device ordinal",
        "a rank cannot open its neighbour's GPU, as when the scheduler shows each task only its own",
        "pass --gpu-bind=none to srun, and --gpus-per-node for --gpus-per-task",
        of_host=False,
    ),
    KnownFault(  # 928
        "acs",
        r"(?:error|status=?)\s?(?:\w+\()?4\b.*vendor[ _]err(?:or)?[ =]81\b",
        "the NIC cannot reach the GPU's memory, as when PCIe ACS or an IOMMU is in the way",
        "turn ACS off, or in a virtual machine turn ATS on",
    ),
    KnownFault(  # 426, 1664
        "no_path",
        r"(?:error|status=?)\s?(?:\w+\()?12\b.*vendor[ _]err(?:or)?[ =]129\b",
        "a peer did not answer over RDMA: there is no path to it, or the GID is wrong",
        "check the link, NCCL_IB_GID_INDEX and NCCL_IB_HCA; on rails that are not routed, set NCCL_CROSS_NIC=0",
        of_host=False,
    ),
    KnownFault(  # 1488
        "no_nvls",
        r"Proceeding without NVLS support",
        "NVLS could not be set up, so all_reduce is slower",
        "restart nvidia-fabricmanager",
        fatal=False,
    ),
    KnownFault(  # 976
        "fabric_manager",
        r"system not yet initialized|Failed to bind NVLink SHARP",
        "the fabric manager has not set the NVSwitches up",
        "restart nvidia-fabricmanager, of the same version as the driver",
    ),
    KnownFault(
        "memlock",
        r"ibv_(?:reg_mr\w*|create_[qc][pq]) failed.*Cannot allocate memory",
        "memory cannot be pinned for RDMA",
        "make `ulimit -l` unlimited inside the launcher, or pass --ulimit memlock=-1 to docker",
    ),
    KnownFault(  # 1518
        "shm",
        r"Error while creating shared memory segment|failed to extend /dev/shm",
        "/dev/shm is too small",
        "pass --shm-size=1g to docker, or mount an emptyDir of medium Memory there",
    ),
    KnownFault(
        "mixed_versions",
        r"Mismatched NCCL version detected",
        "the ranks load different versions of NCCL",
        "install one version everywhere, and check LD_LIBRARY_PATH",
        of_host=False,
    ),
    KnownFault(
        "shared_gpu",
        r"Duplicate GPU detected",
        "two ranks chose the same GPU",
        "give each rank the GPU of its local rank, and start no more ranks on a host than it has GPUs",
        of_host=False,
    ),
    KnownFault(
        "no_interface",
        r"[Nn]o socket interface found",
        "NCCL found no network interface to meet on",
        "set NCCL_SOCKET_IFNAME to one that is up on every host",
        of_host=False,
    ),
)
# These two leave no warning, so only the path that was taken proves them. Their signs find the line to quote.
SOCKETS = KnownFault(  # 952
    "sockets",
    r"NCCL_IB_DISABLE set by environment to 1|NCCL_NET set by environment to Socket|Failed to open libibverbs"
    r"|NET/IB : No device found|Selected [Pp]rovider is (?:tcp|sockets)|via NET/Socket",
    "NCCL crosses the network over TCP, at a fraction of RDMA's rate",
    "give the job libibverbs and /dev/infiniband, and check NCCL_IB_HCA, NCCL_IB_DISABLE and NCCL_NET",
    fatal=False,
)
NO_GPUDIRECT = KnownFault(  # 1676
    "no_gpudirect",
    r"\[receive\] via NET/(?!Socket|.*GDRDMA)",
    "GPUDirect RDMA is off, so data between hosts is copied through host memory",
    "load nvidia-peermem or use a driver with DMA-BUF, and check NCCL_NET_GDR_LEVEL",
    fatal=False,
)


def known_fault(text: str) -> KnownFault | None:
    return next((fault for fault in KNOWN_FAULTS if re.search(fault.sign, text)), None)
