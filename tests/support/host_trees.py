"""Made-up /sys and /proc trees of hosts, and the injectors that make a worker read them or change them as it runs."""

import csv
import os
import struct
from pathlib import Path

from tests.support.harness import SHARED

SAMPLE = SHARED / "samples/infiniband-h100.tsv"
INFINIBAND = "sys/class/infiniband"
_COUNTERS = {
    "counters/link_downed": 255,  # saturated
    "counters/excessive_buffer_overrun_errors": 15,
    "counters/symbol_error": 40000,
    "counters/port_rcv_errors": 14,
    "counters/local_link_integrity_errors": "N/A (no PMA)",
    "counters/port_xmit_data": 10**14,
    "counters/port_xmit_packets": 10**11,
    "counters/port_xmit_wait": 10**9,
    "hw_counters/packet_seq_err": 77,
}


def write(root, files):
    for name, content in files.items():
        (path := root / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else f"{content}\n".encode())
    return root


def port(device, name):
    return f"{INFINIBAND}/{device}/ports/1/{name}"


def small_host(root, nics=2):
    files = {"proc/sys/kernel/osrelease": "6.8.0", "dev/shm/empty": ""}
    for device in (f"mlx5_{number}" for number in range(nics)):
        files |= {f"{INFINIBAND}/{device}/board_id": "MT_1", f"{INFINIBAND}/{device}/fw_ver": "28.41.1000"}
        own = {"state": "4: ACTIVE", "rate": "400 Gb/sec (4X NDR)", "link_layer": "InfiniBand"} | _COUNTERS
        files |= {port(device, name): content for name, content in own.items()}
    return write(root, files)


def sample_host(root):
    """With the nine ports of a real H100 host."""
    with SAMPLE.open() as file:
        return write(root, {f"{INFINIBAND}/{e['path']}": e["content"] for e in csv.DictReader(file, delimiter="\t")})


def add_pci_device(root, address, kind=("0x15b3", "0x020700"), nic=None, width=16, speed=32, slot=16, acs=0):
    """Below a switch and a root port. `slot` is the width of the switch's port, and `acs` its control register."""
    bridge = root / "sys/devices/pci0000:00/0000:00:01.0" / address.replace(":00.0", ":01.0")
    config = bytes(0x100) + struct.pack("<I", 0x1401_0001).ljust(0x40, b"\0") + struct.pack("<IHH", 0xD, 0x5F, acs)
    write(bridge, {"max_link_width": slot, "max_link_speed": "32.0 GT/s PCIe", "config": config})
    own = {"max_link_width": 16, "max_link_speed": "32.0 GT/s PCIe", "vendor": kind[0], "class": kind[1]}
    device = write(bridge / address, own | {"current_link_width": width, "current_link_speed": f"{speed}.0 GT/s PCIe"})
    for link in (f"sys/bus/pci/devices/{address}", *([f"{INFINIBAND}/{nic}/device"] if nic else ())):
        (root / link).parent.mkdir(parents=True, exist_ok=True)
        (root / link).symlink_to(device)
    return device


def rise(path, by):
    (beside := path.with_suffix(f".{os.getpid()}")).write_text(f"{int(path.read_text()) + by}\n")
    beside.replace(path)


def _own_tree():
    return Path(os.environ["CCBENCH_HOST_NAME"]).resolve()


def read_own_tree():
    """Each host's is the folder of its name."""
    from ccbench.hardware import sysfs

    sysfs.ROOT = _own_tree()


def during_row(number, *changes):
    """Each change is HOST=DEVICE=COUNTER=RISE. It is made once that row has been timed; `all` is each row."""
    from ccbench.measure.engine import Engine

    read_own_tree()
    run_rounds = Engine._run_rounds

    def run_and_change(engine, *arguments):
        run_rounds(engine, *arguments)
        for host, device, counter, by in (change.split("=") for change in changes):
            if number in ("all", str(engine.rows)) and host == _own_tree().name:
                rise(_own_tree() / port(device, counter), int(by))

    Engine._run_rounds = run_and_change


def read_no_counters():
    from ccbench.measure.engine import Engine

    Engine.of = classmethod(lambda cls, job, own_rounds=False, **_: cls(job.control, job.me.host, own_rounds))


def note_bytes_gathered():
    """Every port carries traffic in every row. Rank 0 writes the size of the other ranks' last message of each."""
    from ccbench.job.control import SocketStar
    from ccbench.measure.engine import Engine

    traffic = [
        f"{_own_tree().name}={nic.name}=counters/port_xmit_data=1000" for nic in (_own_tree() / INFINIBAND).iterdir()
    ]
    during_row("all", *traffic)
    collect, measure, latest = SocketStar.collect, Engine.measure, []

    def collect_and_keep(star, line):
        latest[:] = collect(star, line)
        return list(latest)

    def measure_and_note(engine, *arguments):
        row_state = measure(engine, *arguments)
        with Path("gathered" if latest else os.devnull).open("a") as file:
            print(sum(map(len, latest)), file=file)
        return row_state

    SocketStar.collect, Engine.measure = collect_and_keep, measure_and_note


def change_nothing():
    """So that a run which is compared with an injected one pays for the same imports."""


if __name__ == "__main__":  # the hosts of docs/doctor.md, in the working folder
    for number in range(4):
        write(small_host(Path(f"node{number}")), {"proc/self/status": "CapEff:\t4000"})
    write(Path("node2"), {port("mlx5_1", "rate"): "200 Gb/sec (2X NDR)"})
