"""A row's column `wrong_compute`: the devices whose GEMMs were wrong. With it a CSV gets the same verdict as a JSONL.

Its entries are joined by semicolons, and look like
`node2 rank=9,gemms=5120,changed=1,first_wrong=0,first_checksum=77,peers=15,right_peers=15,model=NVIDIA_H100`.
"""

import re
from collections.abc import Iterable
from typing import NamedTuple


class ComputeFault(NamedTuple):
    host: str
    rank: int
    gemms: int  # that it had done by then
    changed: int  # those of them that differed from its first
    first_wrong: int  # the elements of its first product that are not those of the exact one
    first_checksum: int
    peers: int  # the job's other devices of its model
    right_peers: int  # those of them that had been right throughout
    model: str


_NUMBERS = ComputeFault._fields[1:-1]
_ENTRY = re.compile(r"(.+) " + "".join(f"{name}=([0-9]{{1,20}})," for name in _NUMBERS) + r"model=(\S*)", re.IGNORECASE)


def format_faults(faults: Iterable[ComputeFault]) -> str:
    def entry(fault: ComputeFault) -> str:
        numbers = "".join(f"{name}={getattr(fault, name)}," for name in _NUMBERS)
        return f"{fault.host} {numbers}model=" + re.sub(r"[\s;]", "_", fault.model)

    return "; ".join(map(entry, faults))


def parse_faults(cells: Iterable[str]) -> list[ComputeFault]:
    """Each device as it was last seen. An entry that cannot be read is left out."""
    latest: dict[tuple[str, int], ComputeFault] = {}
    for entry in (entry for cell in cells for entry in cell.split(";")):
        if found := _ENTRY.fullmatch(entry.strip()):
            host, *numbers, model = found.groups()
            fault = ComputeFault._make([host, *map(int, numbers), model])
            latest[host, fault.rank] = max(fault, latest.get((host, fault.rank), fault), key=lambda own: own.gemms)
    return sorted(latest.values(), key=lambda fault: (fault.rank, fault.host))


def all_faults(*cells: str) -> str:
    """One cell for several. What cannot be read stays, since it still says that something was wrong."""
    return format_faults(parse_faults(cells)) or max(cells, default="")
