"""Reads the log of NCCL or RCCL: the path that a rank's data takes, and what was chosen for each call.

The lines are those of NCCL 2.18 to 2.30. The path needs the subsystem INIT, and the choices need TUNING.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

from ccbench.results.records import TCP_NETWORK

# A launcher or a logger may put anything in front, and a warning has its source file before the level.
_LEVEL = re.compile(r"NCCL (INFO|WARN|TRACE|CALL) ?")
PREFIX = r"([\w.-]{1,255}):(\d{1,9}):\d{1,9} \[(-?\d{1,9})\]"
"""NCCL begins each line with its host, process, thread and device. The thread is not captured."""
_ORIGIN = re.compile(rf"{PREFIX} (?:\S+ ){{0,3}}$")
_SOURCE = re.compile(r"(?:\w+/)?[\w.]+:\d+(?= (?:\(\w+\) )?$)")
_EDGE = re.compile(
    r"Channel [\d/]+ : .{1,80}? (?:\[(?P<side>send|receive)\] )?via (?P<transport>NET|P2P|SHM|direct shared memory)"
    r"(?:/(?P<name>[^/]+?)/(?P<nic>\d{1,4})\b(?P<proxy>\(\d+\))?(?P<gdr>/GDRDMA)?)?"
)
_NICS = re.compile(r"NET/([\w ]{1,40}?) ?: Using")
_NIC = re.compile(r"\[(\d{1,4})\](?:=\{([^}]*)\}|([^\s:/]+))")  # [0]mlx5_0:1/IB, or [0]={[0] a:1/IB, [1] b:1/IB}
_MERGED_NIC = re.compile(r"\] ?([^\s:/]+)")
_VIRTUAL_NIC = re.compile(r"NET/[\w ]{1,40}: Made virtual device \[(\d{1,4})\] name=(\S+)")
_PROVIDER = re.compile(r"NET/OFI Selected [Pp]rovider is (\w+)")
_NVLS_CHANNELS = re.compile(r"\d+ coll channels, .*?(\d{1,4}) nvls channels")
_CALL = re.compile(r"(?:(?P<collective>\w+)(?: \[(?P<kind>[\w ]+)\])?: )?(?P<size>\d{1,20}) Bytes -> (?P<how>.*)")
_ALGORITHM = re.compile(r"Algo (\w{1,30}) proto (\w{1,30})(?: channel\{Lo\.\.Hi\}=\{(\d{1,4})\.\.(\d{1,4})\})?")
_KERNEL = re.compile(r"Kernel (\S+) nchannels (\d{1,4})")
# Before 2.24 the log has their numbers.
_ALGORITHMS = dict(enumerate(("TREE", "RING", "COLLNET_DIRECT", "COLLNET_CHAIN", "NVLS", "NVLS_TREE", "PAT")))
_PROTOCOLS = dict(enumerate(("LL", "LL128", "SIMPLE")))


@dataclass(frozen=True)
class LoggedLine:
    level: str  # INFO, WARN, TRACE or CALL
    message: str
    host: str = ""  # up to its first dot; empty where the line was cut
    pid: int | None = None
    device: int | None = field(default=None, compare=False)  # the thread's current GPU
    source: str = field(default="", compare=False)  # of a warning, such as transport/nvls.cc:158

    @property
    def with_source(self) -> str:
        """Only its source file tells one "Cuda failure" from another."""
        return f"{self.source} {self.message}" if self.source else self.message


def log_line(text: str) -> LoggedLine | None:
    """None for a line that is not NCCL's, or is the second of a warning."""
    if not (level := _LEVEL.search(text)):
        return None
    message = text[level.end() :].strip()
    start, end = max(0, level.start() - 600), level.start()
    found = _SOURCE.search(text, start, end) if level[1] == "WARN" else None
    source = found[0] if found else ""
    if origin := _ORIGIN.search(text, start, end):
        return LoggedLine(level[1], message, origin[1], int(origin[2]), int(origin[3]), source)
    return LoggedLine(level[1], message, source=source)


@dataclass(frozen=True)
class Choice:
    """How NCCL ran one call. Only rank 0 of a communicator logs it, and nobody does for sends and receives."""

    collective: str  # as NCCL spells it, such as AllReduce; empty before 2.23
    size_bytes: int  # from 2.24, one rank's share for AllGather and ReduceScatter
    algorithm: str  # such as RING, NVLS_TREE or SYMMETRIC
    protocol: str  # LL, LL128 or SIMPLE; for SYMMETRIC, the kernel's name
    channels: int | None


def _named(word: str, names: dict[int, str]) -> str:
    return names.get(int(word), word) if word.isdecimal() else word


def choices(lines: Iterable[str]) -> Iterator[Choice]:
    """One for each call, in their order."""
    for line in filter(None, map(log_line, lines)):
        if not (call := _CALL.match(line.message)):
            continue
        algorithm, protocol, channels = (call["kind"] or "").upper().replace(" ", "_"), "", None
        if found := _ALGORITHM.match(call["how"]):
            algorithm, protocol = _named(found[1], _ALGORITHMS), _named(found[2], _PROTOCOLS)
            channels = int(found[4]) - int(found[3]) + 1 if found[3] else None
        elif found := _KERNEL.match(call["how"]):
            protocol, channels = found[1].removeprefix(f"{call['collective']}_"), int(found[2])
        if algorithm:
            yield Choice(call["collective"] or "", int(call["size"]), algorithm, protocol, channels)


@dataclass(frozen=True)
class RankPath:
    """What one process has connected so far. NCCL connects at first use, so this is what its operations took."""

    network: str = ""  # that its connections use, such as IB, Socket or Libfabric/efa; empty if none crosses one
    nics: tuple[str, ...] = ()
    gpudirect: bool | None = None  # None where no connection tells
    pxn: bool = False  # it sends through the NIC of another GPU
    p2p: bool = False
    shm: bool = False
    nvls: str = ""  # no; ready, if it is set up and no operation has chosen it; or yes. Empty if the log is silent
    partly_gpudirect: bool = False  # some connections have it and others do not, as with a NIC far from the GPU

    @property
    def is_known(self) -> bool:
        return bool(self.network or self.p2p or self.shm)

    @property
    def over_tcp(self) -> bool:
        return bool(TCP_NETWORK.search(self.network))


class PathReader:
    """Takes the messages of one process, as they come."""

    def __init__(self) -> None:
        self.path = RankPath()
        self._nic_names: dict[tuple[bool, str], str] = {}  # by whether it is a socket's, and its index
        self._provider = ""
        self._nvls_broke = False

    def forget_connections(self) -> None:
        """For a new communicator. NCCL lists its NICs only once a process, so their names stay."""
        self.path, self._nvls_broke = RankPath(), False

    def see(self, message: str) -> bool:
        """Whether the message told anything new."""
        before = self.path, self._nic_names, self._provider, self._nvls_broke
        self._see(message)
        return before != (self.path, self._nic_names, self._provider, self._nvls_broke)

    def _see(self, message: str) -> None:
        if edge := _EDGE.match(message):
            self._see_edge(edge)
        elif listed := _NICS.match(message):
            for index, merged, name in _NIC.findall(message):
                self._name_nic(listed[1] == "Socket", index, name or "+".join(_MERGED_NIC.findall(merged)))
        elif virtual := _VIRTUAL_NIC.match(message):
            self._name_nic(False, virtual[1], virtual[2])
        elif provider := _PROVIDER.match(message):
            self._provider = provider[1]
        elif "Proceeding without NVLS" in message:
            self._nvls_broke, self.path = True, replace(self.path, nvls="no")
        elif self._nvls_broke:
            return
        elif message.startswith("NVLS comm "):
            self.path = replace(self.path, nvls="yes")
        elif (counts := _NVLS_CHANNELS.match(message)) and self.path.nvls in ("", "no"):
            self.path = replace(self.path, nvls="ready" if int(counts[1]) else "no")

    def _name_nic(self, is_socket: bool, index: str, name: str) -> None:
        self._nic_names = self._nic_names | {(is_socket, index): name}

    def _see_edge(self, edge: re.Match[str]) -> None:
        path = self.path
        if edge["transport"] != "NET":
            is_p2p = edge["transport"] == "P2P"
            self.path = replace(path, p2p=path.p2p or is_p2p, shm=path.shm or not is_p2p)
        elif name := edge["name"]:
            gpudirect = path.gpudirect
            # A healthy GPU may send from host memory, as older ones do by default. So only receiving can deny it.
            if edge["side"] == "receive" or edge["gdr"]:
                gpudirect = bool(edge["gdr"]) and gpudirect is not False
            had_gpudirect = bool(path.gpudirect or path.partly_gpudirect or edge["gdr"])
            is_libfabric = "Libfabric" in name or name == "OFI"
            nic = self._nic_names.get((name == "Socket", edge["nic"]), f"#{edge['nic']}")
            self.path = replace(
                path,
                network=f"Libfabric/{self._provider}" if self._provider and is_libfabric else name,
                nics=path.nics if nic in path.nics else (*path.nics, nic),
                gpudirect=gpudirect,
                partly_gpudirect=had_gpudirect and not gpudirect,
                pxn=path.pxn or bool(edge["proxy"]),
            )


def path_of(lines: Iterable[str]) -> RankPath:
    """From the log of one process."""
    reader = PathReader()
    for line in filter(None, map(log_line, lines)):
        reader.see(line.message)
    return reader.path


def has_gpudirect(message: str) -> bool | None:
    """Whether the network connection that this message states uses GPUDirect. None for any other message."""
    edge = _EDGE.match(message)
    return bool(edge["gdr"]) if edge and edge["transport"] == "NET" else None
