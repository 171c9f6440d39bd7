"""All that differs between vendors, one entry each. Reading this table needs no torch."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from ccbench.core.dtypes import DTYPES, OPS
from ccbench.core.errors import DeviceError
from ccbench.core.text import counted

_TORCH_DTYPES = tuple(name for name in DTYPES if name not in ("uint32", "uint64"))
_PLAIN_DTYPES = tuple(name for name in _TORCH_DTYPES if not name.startswith("f8"))


@dataclass(frozen=True)
class Accelerator:
    vendor: str
    device_type: str
    backend: str  # as --backend spells it
    torch_backend: str
    dtypes: tuple[str, ...]  # what the backend reduces as it is; any other is moved as bytes
    ops: tuple[str, ...] = OPS
    plugin: str = ""  # the import that gives torch this device
    visible_variables: tuple[str, ...] = ()
    device_files: tuple[str, ...] = ()  # under /dev; if one exists, torch may find such a device
    pci: tuple[tuple[str, str], ...] = ()  # PCI vendor and class ids that no integrated graphics have
    interface_variable: str = ""
    own_ports: bool = False  # each device has network ports to itself
    lazy_module: str = ""  # if this module is loaded, no operation starts until its mark_step is called
    module_variable: str = ""  # the variable that holds the sysfs module_id of this process's device
    # Set if importing torch opens the device, so that workers cannot share an import. Counting these files then
    # gives the number of devices.
    counted_by: str = ""
    default_env: Mapping[str, str] = field(default_factory=dict)  # set unless the user has
    priority_variable: str = ""  # gives the stream that torch keeps for sending and receiving a high priority
    coalesces: bool = True  # sends and receives can be posted as one; else they run one after another on its stream
    carriers: Mapping[int, str] = field(default_factory=dict)  # by width in bytes, the type that moves other dtypes
    word_bytes: int = 8  # the widest integer that the device stores without loss
    built_from_sends: tuple[str, ...] = ()  # collectives that its backend lacks, or runs as another
    needs_rank_lists: bool = False  # it takes a group without a list of ranks for the whole job
    models: Mapping[str, str] = field(default_factory=dict)  # by PCI device id, where torch's name may not tell


CPU = Accelerator("CPU", "cpu", "gloo", "gloo", _PLAIN_DTYPES, interface_variable="GLOO_SOCKET_IFNAME", coalesces=False)

ACCELERATORS = (
    Accelerator(
        "NVIDIA",
        "cuda",
        "nccl",
        "nccl",
        _TORCH_DTYPES,
        visible_variables=("CUDA_VISIBLE_DEVICES",),
        device_files=("nvidia[0-9]*", "dxg"),
        pci=(("0x10de", "0x0300"), ("0x10de", "0x0302")),
        priority_variable="TORCH_NCCL_HIGH_PRIORITY",
        interface_variable="NCCL_SOCKET_IFNAME",
    ),
    Accelerator(
        "AMD",
        "cuda",
        "rccl",
        "nccl",
        _PLAIN_DTYPES,
        visible_variables=("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"),
        device_files=("kfd",),
        pci=(("0x1002", "0x1200"),),
        default_env={"HSA_NO_SCRATCH_RECLAIM": "1"},  # RCCL refuses to start on an older HIP without it
        priority_variable="TORCH_NCCL_HIGH_PRIORITY",
        models={
            "0x74a0": "AMD Instinct MI300A",
            "0x74a1": "AMD Instinct MI300X",
            "0x74a2": "AMD Instinct MI308X",
            "0x74a5": "AMD Instinct MI325X",
            "0x74b5": "AMD Instinct MI300X VF",
        },
        interface_variable="NCCL_SOCKET_IFNAME",
    ),
    # Gaudi converts any other dtype to float to reduce it, so such a row would time other bytes than it names.
    Accelerator(
        "Gaudi",
        "hpu",
        "hccl",
        "hccl",
        ("float", "bfloat16"),
        ops=("sum", "min", "max"),
        plugin="habana_frameworks.torch.distributed.hccl",
        visible_variables=("HABANA_VISIBLE_MODULES",),
        pci=(("0x1da3", "0x1200"),),
        own_ports=True,
        lazy_module="habana_frameworks.torch.core",
        module_variable="HLS_MODULE_ID",
        counted_by="sys/class/accel/accel[0-9]*",
        carriers={1: "bfloat16", 2: "bfloat16", 4: "float", 8: "float"},  # it would widen each byte to a float
        word_bytes=4,  # its lazy mode holds int64 as int32
    ),
    # Ascend mostly lacks double, and widens uint8.
    Accelerator(
        "Ascend",
        "npu",
        "hccl",
        "hccl",
        ("float", "bfloat16", "half", "int8", "int32", "int64"),
        ops=("sum", "prod", "min", "max"),
        plugin="torch_npu",
        visible_variables=("ASCEND_RT_VISIBLE_DEVICES",),
        device_files=("davinci[0-9]*",),
        pci=(("0x19e5", "0x1200"),),
        coalesces=False,
        carriers=dict.fromkeys((1, 2, 4, 8), "int8"),
        built_from_sends=("gather",),
        needs_rank_lists=True,  # under RANK_TABLE_FILE
        own_ports=True,
    ),
    # Intel's integrated graphics share the PCI classes of its accelerators, so only torch can tell them apart.
    Accelerator(
        "Intel",
        "xpu",
        "xccl",
        "xccl",
        _PLAIN_DTYPES,
        visible_variables=("ZE_AFFINITY_MASK",),
        device_files=("dri/renderD*",),
        priority_variable="TORCH_XCCL_HIGH_PRIORITY",
    ),
)


def candidates(backend: str, device: str) -> list[Accelerator]:
    """The accelerators that these two settings allow; none means the CPU."""
    wanted = "nccl" if backend == "nccl-direct" else backend
    return [
        accelerator
        for accelerator in ACCELERATORS
        if wanted in ("auto", accelerator.backend, accelerator.torch_backend)
        and device in ("auto", accelerator.device_type)
        and (backend != "nccl-direct" or accelerator.backend == "nccl")
    ]


def installed(root: Path = Path("/")) -> list[Accelerator]:
    """The accelerators on the PCI bus, whether or not their driver lives."""
    on_bus = {
        ((entry / "vendor").read_text().strip(), (entry / "class").read_text()[:6])
        for entry in root.glob("sys/bus/pci/devices/*")
    }
    return [accelerator for accelerator in ACCELERATORS if on_bus.intersection(accelerator.pci)]


def any_sign(root: Path = Path("/")) -> bool:
    """Whether it is worth the seconds that asking torch takes."""
    return bool(installed(root)) or any(has_device_file(accelerator, root) for accelerator in ACCELERATORS)


def has_device_file(accelerator: Accelerator, root: Path = Path("/")) -> bool:
    return any(any(root.glob(f"dev/{pattern}")) for pattern in accelerator.device_files)


def likely(backend: str, device: str, root: Path = Path("/")) -> list[Accelerator]:
    """The accelerators that a run may use here, as far as can be told without torch."""
    if is_cpu(backend, device):
        return []
    allowed, on_bus = candidates(backend, device), installed(root)
    present = [accelerator for accelerator in allowed if accelerator in on_bus or has_device_file(accelerator, root)]
    return present or ([] if backend == device == "auto" else allowed)


def is_cpu(backend: str, device: str) -> bool:
    """Whether the settings choose the CPU whatever this host has."""
    return backend in ("auto", "gloo", "mpi") and device in ("auto", "cpu") and not backend == device == "auto"


def count_by_files(accelerator: Accelerator, environ: Mapping[str, str], root: Path = Path("/")) -> int:
    listed = [environ[name] for name in accelerator.visible_variables if environ.get(name)]
    return len(listed[0].split(",")) if listed else len(list(root.glob(accelerator.counted_by)))


def model_name(accelerator: Accelerator, pci: str, reported: str, root: Path = Path("/")) -> str:
    with contextlib.suppress(OSError):
        return accelerator.models.get((root / "sys/bus/pci/devices" / pci / "device").read_text().strip(), reported)
    return reported


def hidden_by(accelerator: Accelerator, environ: Mapping[str, str]) -> str:
    return ", ".join(f"{name}={environ[name]!r}" for name in accelerator.visible_variables if name in environ)


def too_many_ranks(ranks: int, devices: int, host: str) -> DeviceError:
    return DeviceError(
        f"{host} has {ranks} ranks and {counted(devices, 'device')} for them; "
        "start one rank a device, or pass --share-device to check correctness only",
        [host],
    )
