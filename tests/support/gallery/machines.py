"""Healthy machines, as their vendors' documents describe them. None was at hand, so nothing here was measured.

The documents give the counts, rates, names and variables. PCI addresses, board ids and versions are made up.
"""

from dataclasses import dataclass, field, replace

INFINIBAND, ETHERNET, EFA, INTERFACE = "InfiniBand", "Ethernet", "Unknown", "no verbs"
NVSENTINEL = "github.com/NVIDIA/NVSentinel, docs/nic-health-monitor/link-state-detection.md"
GOOGLE = "github.com/GoogleCloudPlatform/container-engine-accelerators"


@dataclass(frozen=True)
class MachineNic:
    name: str
    rate_Gbps: int
    layer: str
    board: str
    gpu: int | None = None  # whose data it carries; None for storage and management
    socket: int = 0  # where it has no GPU
    state: str = "4: ACTIVE"


@dataclass(frozen=True, repr=False)
class Machine:
    name: str
    source: str
    nics: tuple[MachineNic, ...]
    network: str  # as NCCL's log names it
    gpu_model: str = "NVIDIA H100 80GB HBM3"
    gpus: int = 8
    nvlink_version: int | None = 6  # NVML's code; None for AMD
    scaleup_GBps: float = 450.0  # from one GPU to another
    variables: dict[str, str] = field(default_factory=dict)
    has_switches: bool = True  # in sysfs, each above a GPU and its NICs
    has_topology_file: bool = False
    is_virtual: bool = False
    virtual_functions: int = 0  # of each compute NIC. A pod can open one of them
    hosts_in_domain: int = 1  # that NVLink joins
    domains: int = 1
    suite: str = ""  # that we ship for one such node

    def __repr__(self):
        return self.name

    @property
    def compute_nics(self):
        return [nic for nic in self.nics if nic.gpu is not None]

    @property
    def host_GBps(self):
        return sum(nic.rate_Gbps for nic in self.compute_nics) / 8

    @property
    def gpu_GBps(self):
        return self.host_GBps / self.gpus


def _compute(names, rate_Gbps, layer, board, each=1):
    return tuple(MachineNic(name, rate_Gbps, layer, board, at // each) for at, name in enumerate(names))


_DGX_COMPUTE = [f"mlx5_{number}" for number in (0, 3, 4, 5, 6, 9, 10, 11)]
DGX_H100 = Machine(
    "DGX H100",
    f"{NVSENTINEL}; github.com/Mellanox/nccl-rdma-sharp-plugins, src/ib_plugin.c",
    (
        *_compute(_DGX_COMPUTE, 400, INFINIBAND, "CX7"),
        # Its storage ports look like the others, and the second of each NIC need not be cabled.
        MachineNic("mlx5_1", 400, INFINIBAND, "CX7"),
        MachineNic("mlx5_2", 400, INFINIBAND, "CX7", state="1: DOWN"),
        MachineNic("mlx5_7", 400, INFINIBAND, "CX7", socket=1),
        MachineNic("mlx5_8", 400, INFINIBAND, "CX7", socket=1, state="2: INIT"),
    ),
    "NCCL RDMA Plugin v9",
    variables={"NCCL_IB_HCA": "mlx5"},
    suite="8xH100",
)
SRIOV_POD = Machine(
    "SR-IOV pod",
    "NVIDIA's DGX BasePOD deployment guide, sriov.html; github.com/Mellanox/k8s-rdma-sriov-dev-plugin, issue 3",
    _compute(_DGX_COMPUTE, 400, INFINIBAND, "CX7"),
    "IBext_v8",
    virtual_functions=8,
    suite="8xH100",
)
ROCE = Machine(
    "RoCE",
    "github.com/coreweave/nccl-tests, mpi-operator/*gb300-roce*, for the names; the node is an HGX H200",
    (
        *_compute([f"ibp{n}" for n in range(8)], 400, ETHERNET, "BF3-SuperNIC"),
        MachineNic("mlx5_bond_0", 100, ETHERNET, "BF3"),
    ),
    "SPCX",
    gpu_model="NVIDIA H200",
    variables={"NCCL_IB_HCA": "ibp", "NCCL_SOCKET_IFNAME": "eth0"},
    suite="8xH200",
)
P5 = Machine(
    "AWS p5",
    "github.com/aws/aws-ofi-nccl, src/platform-aws.cpp; github.com/stas00/ml-engineering, network/README.md",
    _compute([f"rdmap{79 + n}s0" for n in range(32)], 100, EFA, "", each=4),
    "Libfabric",
    variables={"FI_PROVIDER": "efa", "NCCL_IB_HCA": "mlx5"},  # which the plugin ignores
    is_virtual=True,
    suite="8xH100",
)
A3_MEGA = Machine(
    "A3 Mega",
    f"{GOOGLE}, gpudirect-tcpxo/README.md; github.com/google/nccl-plugin-gpudirect-tcpxo, fastrak_plugin.cc",
    _compute([f"eth{n}" for n in range(1, 9)], 200, INTERFACE, ""),
    "FasTrak",
    variables={"NCCL_FASTRAK_IFNAME": ",".join(f"eth{n}" for n in range(1, 9)), "NCCL_SOCKET_IFNAME": "eth0"},
    is_virtual=True,
    suite="8xH100",
)
A3_ULTRA = Machine(
    "A3 Ultra",
    f"{GOOGLE}, gpudirect-rdma/nccl-test.yaml",
    _compute([f"mlx5_{n}" for n in range(8)], 400, ETHERNET, "CX7"),
    "gIB",
    gpu_model="NVIDIA H200",
    variables={"NCCL_NET": "gIB"},
    is_virtual=True,
    suite="8xH200",
)
NDV5 = Machine(
    "NDv5",
    "github.com/Azure/azurehpc-health-checks, conf/nd96isr_h100_v5.conf; Azure/azhpc-images, topology/ndv5-topo.xml",
    (
        *_compute([f"mlx5_ib{n}" for n in range(8)], 400, INFINIBAND, "CX7"),
        MachineNic("mlx5_an0", 100, ETHERNET, "CX5"),
    ),
    "IBext_v8",
    has_switches=False,
    has_topology_file=True,
    is_virtual=True,
    suite="8xH100",
)
MI300X = Machine(
    "MI300X",
    "github.com/ROCm/system-acceptance-docs, docs/network/validation.md; github.com/ROCm/rccl, issue 419",
    _compute([f"bnxt_re{n}" for n in range(8)], 400, ETHERNET, "Thor2"),
    "IB",
    gpu_model="AMD Instinct MI300X",
    nvlink_version=None,
    scaleup_GBps=64.0,
    suite="8xMI300X",
)
GB200 = Machine(
    "GB200",
    NVSENTINEL,
    (
        # By their names, the NICs of the second socket come first.
        *_compute(["mlx5_4", "mlx5_5", "mlx5_0", "mlx5_1"], 400, INFINIBAND, "CX7"),
        MachineNic("mlx5_2", 400, ETHERNET, "BF3", socket=1),
        MachineNic("mlx5_6", 400, ETHERNET, "BF3"),
    ),
    "IB",
    gpu_model="NVIDIA GB200",
    gpus=4,
    nvlink_version=7,
    scaleup_GBps=900.0,
    has_switches=False,
    hosts_in_domain=18,
)
RACKS = [replace(GB200, name=f"GB200 x{racks}", domains=racks) for racks in (1, 2, 4)]
GALLERY = [DGX_H100, SRIOV_POD, ROCE, P5, A3_MEGA, A3_ULTRA, NDV5, MI300X, *RACKS]
