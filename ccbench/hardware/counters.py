"""The counters that say why a link is slow, what each means, and how those of Linux are read.

A counter that is missing or unreadable has no value, and one that falls was reset. Only a rise is ever reported.
"""

import contextlib
import os
import re
import socket
import stat
import struct
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from ccbench.hardware.host import cgroup_folders, interfaces
from ccbench.hardware.pci import device_at
from ccbench.hardware.ports import Port
from ccbench.hardware.sysfs import read_file, system_path

RDMA, ETHERNET, TCP, PCIE, GPU, CGROUP = "rdma", "ethernet", "tcp", "pcie", "gpu", "cgroup"
XID = "xid_"  # and its number
# NVIDIA's Kubernetes device plugin treats these Xids as the application's errors. Any other makes the GPU unfit.
_APPLICATION_XIDS = ("13", "31", "32", "43", "45", "68", "69", "109")
_NUMBER = re.compile(r"^(?:TOTAL_ERR_\w+ )?([0-9]{1,20})\Z", re.MULTILINE)
_NOT_KEPT = (2**32 - 1, 2**64 - 1)  # what drivers give for a counter that the device lacks


class Severity(Enum):
    FATAL = "any rise is a fault"
    RATED = "a fault above a rate"
    ERROR = "evidence, and no fault by itself"
    LOSS = "packets that were sent again; hosts are compared"
    TOTAL = "it rises on a healthy host, so it is read only as a run begins and ends"


class Meaning(NamedTuple):
    severity: Severity
    noun: str  # of one event; empty for a time
    unit: str = ""
    scale: float = 1  # units for each step of the counter


class Key(NamedTuple):
    source: str
    device: str  # a port, an interface or a PCI address; empty for the whole host
    name: str


_FATAL, _RATED, _ERROR, _LOSS, _TOTAL = Severity
BYTES_SENT = ("port_xmit_data", "tx_bytes")
PACKETS_SENT = ("port_xmit_packets", "tx_pkts", "segments_sent")
MEANINGS: dict[str, dict[str, Meaning]] = {
    RDMA: {
        "link_downed": Meaning(_FATAL, "link failure"),
        "carrier_down_count": Meaning(_FATAL, "link failure"),  # of its interface, for all but InfiniBand
        "excessive_buffer_overrun_errors": Meaning(_FATAL, "buffer overrun"),
        "local_link_integrity_errors": Meaning(_FATAL, "link integrity error"),
        "no_completion_cmds": Meaning(_FATAL, "unanswered firmware command"),
        "symbol_error": Meaning(_RATED, "symbol error"),
        "rnr_nak_retry_err": Meaning(_ERROR, "RNR NAK"),  # a receiver was not ready, and the sender tried again
        "req_rnr_retries_exceeded": Meaning(_ERROR, "exhausted RNR retry limit"),  # the receiver's fault too
        "link_error_recovery": Meaning(_ERROR, "link retraining"),
        "port_rcv_errors": Meaning(_ERROR, "receive error"),
        "port_xmit_discards": Meaning(_ERROR, "discarded packet"),
        "rx_drops": Meaning(_ERROR, "dropped packet"),
        "retrans_timeout_events": Meaning(_ERROR, "retransmit timeout"),
        "packet_seq_err": Meaning(_LOSS, "sequence error"),
        "local_ack_timeout_err": Meaning(_LOSS, "ACK timeout"),
        "retrans_pkts": Meaning(_LOSS, "retransmit"),
        "port_xmit_data": Meaning(_TOTAL, "", "B", 4),
        "port_rcv_data": Meaning(_TOTAL, "", "B", 4),
        "tx_bytes": Meaning(_TOTAL, "", "B"),
        "rx_bytes": Meaning(_TOTAL, "", "B"),
        **dict.fromkeys(
            ("port_xmit_packets", "tx_pkts", "port_xmit_wait", "np_cnp_sent", "rp_cnp_handled"), Meaning(_TOTAL, "")
        ),
    },
    ETHERNET: {
        "carrier_down_count": Meaning(_ERROR, "link failure"),
        "rx_errors": Meaning(_ERROR, "receive error"),
        "rx_missed_errors": Meaning(_ERROR, "missed packet"),
        "tx_errors": Meaning(_ERROR, "send error"),
        "tx_bytes": Meaning(_TOTAL, "", "B"),
        "rx_bytes": Meaning(_TOTAL, "", "B"),
    },
    TCP: {"retransmits": Meaning(_LOSS, "TCP retransmit"), "segments_sent": Meaning(_TOTAL, "")},
    PCIE: {
        "aer_dev_fatal": Meaning(_FATAL, "fatal PCIe error"),
        "aer_dev_nonfatal": Meaning(_ERROR, "uncorrected PCIe error"),
        "aer_dev_correctable": Meaning(_ERROR, "corrected PCIe error"),
    },
    GPU: {
        "ecc_uncorrected": Meaning(_FATAL, "uncorrected ECC error"),
        "ecc_corrected": Meaning(_ERROR, "corrected ECC error"),
        "nvlink_recovery_errors": Meaning(_ERROR, "NVLink recovery error"),
        "nvlink_replay_errors": Meaning(_ERROR, "NVLink replay"),
        "nvlink_crc_errors": Meaning(_ERROR, "NVLink CRC error"),
        "nvlink_receive_errors": Meaning(_ERROR, "NVLink receive error"),
        "nvlink_integrity_errors": Meaning(_ERROR, "NVLink integrity error"),
        "nvlink_recoveries": Meaning(_ERROR, "recovered NVLink fault"),
        "nvlink_recovery_attempts": Meaning(_ERROR, "NVLink recovery attempt"),
        "nvlink_effective_errors": Meaning(_ERROR, "uncorrected NVLink error"),
        "nvlink_symbol_errors": Meaning(_ERROR, "NVLink symbol error"),
        "pcie_replays": Meaning(_ERROR, "PCIe replay"),
        "thermal_throttling": Meaning(_ERROR, "", "ms", 1e-6),
        "power_brake": Meaning(_ERROR, "", "ms", 1e-6),
        "power_capping": Meaning(_TOTAL, "", "ms", 1e-6),
    },
    CGROUP: {"cpu_throttling": Meaning(_ERROR, "", "ms", 1e-3)},
}


def meaning_of(key: Key) -> Meaning | None:
    if key.source == GPU and key.name.startswith(XID):
        number = key.name.removeprefix(XID)
        return Meaning(_ERROR if number in _APPLICATION_XIDS else _FATAL, f"Xid {number} event")
    return MEANINGS.get(key.source, {}).get(key.name)


def is_total(key: Key) -> bool:
    return (meaning := meaning_of(key)) is not None and meaning.severity is _TOTAL


Values = Iterator[tuple[Key, int]]
Reader = Callable[[bool], Values]
"""Gives the counters that it can read now. It is told whether the totals are wanted too."""


class Meter:
    """Says by how much each counter rose since it was last read, in its unit."""

    def __init__(self, readers: Sequence[Reader]) -> None:
        self._readers = readers
        self.known: dict[Key, int] = {}  # each counter's latest value
        self.rises(totals=True)

    def rises(self, totals: bool) -> dict[Key, float]:
        rises = {}
        for key, value in chain.from_iterable(reader(totals) for reader in self._readers):
            meaning = meaning_of(key)
            if not meaning or value in _NOT_KEPT or (is_total(key) and not totals):
                continue
            # Xids are counted from the start of the run. Any other counter may hold an old total when first seen.
            before = self.known.get(key, 0 if key.name.startswith(XID) else value)
            if value > before:
                rises[key] = (value - before) * meaning.scale
            self.known[key] = value
        return rises


@dataclass(frozen=True)
class Files:
    """Counters that have a file each. Those of PCIe list the kinds of error, and end with their sum."""

    paths: dict[Key, Path]

    def __call__(self, totals: bool) -> Values:
        for key, path in self.paths.items():
            if (totals or not is_total(key)) and (number := _NUMBER.search(read_file(path))):
                yield key, int(number[1])


def _present(source: str, device: str, folders: Sequence[Path]) -> dict[Key, Path]:
    found = {path.name: path for folder in folders for path in folder.glob("*")}
    return {Key(source, device, name): found[name] for name in MEANINGS[source] if name in found}


def pcie_reader(address: str) -> Files:
    return Files(_present(PCIE, address, [device_at(address)] if address else []))


def host_readers(ports: Sequence[Port]) -> list[Reader]:
    """Reads only the RDMA `ports` that the job uses, since errors on another port must not fail it."""
    paths: dict[Key, Path] = {}
    for port in ports:
        nic, function = port.nic_folder, Path(port.pci_path or port.nic_folder / "device")
        interface = [] if port.link_layer == "InfiniBand" else sorted(function.glob("net/*"))[:1]
        own = [*interface, nic / "hw_counters", port.folder / "hw_counters", port.folder / "counters"]
        paths |= _present(RDMA, port.name, [nic, nic / "statistics"] if port.kind == "interface" else own)
        if port.physical != port.name:  # a virtual function counts its own traffic, and not its cable's errors
            of_cable = _present(RDMA, port.name, list(function.glob("infiniband/*/ports/*/counters")))
            paths |= {key: path for key, path in of_cable.items() if not is_total(key)}
        paths |= _present(PCIE, port.device, [function])
    for name in {nic.name for nic in interfaces()} - {port.name for port in ports}:
        folder = system_path("sys/class/net", name)
        paths |= _present(ETHERNET, name, [folder, folder / "statistics"])
        if not (folder / "device/infiniband").exists():
            paths |= _present(PCIE, name, [folder / "device"])
    return [Files(paths), _Throttling()]


class OwnSockets:
    """TCP's retransmits and segments on the sockets of this process. The kernel's totals include other programs'.

    Only retransmits that were needed count. A busy CPU makes others, which the receiver then reports as duplicates.
    """

    _TCP_INFO = struct.Struct("100x I 32x I 76x I")  # tcpi_total_retrans, tcpi_segs_out and tcpi_dsack_dups

    def __init__(self) -> None:
        self._latest: dict[int, tuple[int, int]] = {}  # by inode
        self._of_closed = 0, 0  # the retransmits and segments of sockets that have been closed
        self._needed = 0

    def __call__(self, totals: bool) -> Values:
        now = dict(self._read())
        for inode in self._latest.keys() - now.keys():
            self._of_closed = self._of_closed[0] + self._latest[inode][0], self._of_closed[1] + self._latest[inode][1]
        self._latest = now
        needed, sent = map(sum, zip(self._of_closed, *now.values(), strict=True))
        # The report of a duplicate comes after its retransmit, so the sum may fall again. A counter must not.
        self._needed = max(self._needed, needed)
        yield Key(TCP, "", "retransmits"), self._needed
        yield Key(TCP, "", "segments_sent"), sent

    def _read(self) -> Iterator[tuple[int, tuple[int, int]]]:
        for entry in Path("/proc/self/fd").glob("*"):
            with contextlib.suppress(OSError, struct.error):  # it is no TCP socket, or has just been closed
                if stat.S_ISSOCK((status := os.fstat(int(entry.name))).st_mode):
                    with socket.fromfd(int(entry.name), socket.AF_INET, socket.SOCK_STREAM) as own:
                        info = own.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, self._TCP_INFO.size)
                    retransmits, segments, duplicates = self._TCP_INFO.unpack(info)
                    yield status.st_ino, (max(0, retransmits - duplicates), segments)


class _Throttling:
    """The time for which a quota held back this process's cgroup, or one above it, in microseconds."""

    def __init__(self) -> None:
        self._files = [folder / "cpu.stat" for folder, _ in cgroup_folders("cpu")]

    def __call__(self, totals: bool) -> Values:
        found = [re.search(r"^throttled_(usec|time) ([0-9]+)", read_file(file), re.MULTILINE) for file in self._files]
        if times_us := [int(one[2]) // (1 if one[1] == "usec" else 1000) for one in found if one]:
            yield Key(CGROUP, "", "cpu_throttling"), sum(times_us)
