"""Wrong compute under `--load`: which devices are to blame. It comes from the rows alone.

A GEMM involves no other rank, so a wrong one points to its own device, unless the software is at fault. That would
be wrong on every device of the model. So, with the exact product as E:

    products of the model's devices     blamed
    E E E X                             the last
    E X                                 the last: the exact product breaks the tie
    E X X                               the last two, though they are the majority
    X                                   it: nothing speaks for it
    X X X Y                             the last: the library gives X, and that device does not
    X X X, or X Y Z                     nobody; all are suspects
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from ccbench.core.errors import Topic
from ccbench.core.text import counted, joined, ranks_named, some
from ccbench.results.compute_column import ComputeFault, parse_faults
from ccbench.results.records import Measurement
from ccbench.verdict.assessment import Symptom


def wrong_compute(rows: Iterable[Measurement]) -> Iterator[Symptom]:
    cells = [row.wrong_compute for row in rows if row.wrong_compute]
    faults = parse_faults(cells)
    if cells and not faults:
        yield Symptom(
            "wrong", Topic.WRONG_COMPUTE, "wrong compute, by a cell that cannot be read", evidence=cells[0][:100]
        )
    # A device is blamed at once if another of its model was right, or if it is the only one of its model.
    blamed, by_model = [], defaultdict(list)
    for fault in faults:
        if fault.right_peers or not fault.peers:
            blamed.append(fault)
        else:
            by_model[fault.model].append(fault)
    unblamed = []  # of each model that no device got right, the devices that may share a cause
    for alike in by_model.values():
        agreeing = _steady_majority(alike)
        if agreeing:
            blamed += [fault for fault in alike if fault not in agreeing]
        unblamed.append(agreeing or alike)
    by_host = defaultdict(list)
    for fault in blamed:
        by_host[fault.host].append(fault)
    for host, own in by_host.items():
        ranks = tuple(fault.rank for fault in own)
        seen = f"wrong compute on {host}, {ranks_named(ranks)}"
        evidence = f"{_evidence(own)}; {_other_devices(own[0])}"
        advice = "exclude the host, and have that device replaced"
        yield Symptom("wrong", Topic.WRONG_COMPUTE, seen, (host,), (), ranks, evidence=evidence, advice=advice)
    for own in unblamed:
        hosts, ranks = tuple(dict.fromkeys(fault.host for fault in own)), tuple(fault.rank for fault in own)
        seen = f"wrong compute on {some(hosts)}, {ranks_named(ranks)}"
        evidence = f"{_evidence(own)}; no {own[0].model} was right, so no host is blamed"
        advice = "check the BLAS library, the driver and the power that they share"
        yield Symptom("wrong", Topic.WRONG_COMPUTE, seen, (), hosts, ranks, evidence=evidence, advice=advice)


def _steady_majority(alike: Sequence[ComputeFault]) -> list[ComputeFault]:
    """The devices that always gave one and the same product, if they are most of their model."""
    steady = [fault for fault in alike if not fault.changed]
    for checksum, count in Counter(fault.first_checksum for fault in steady).most_common(1):
        if 2 * count > max(len(alike), 1 + alike[0].peers):
            return [fault for fault in steady if fault.first_checksum == checksum]
    return []


def _evidence(faults: Sequence[ComputeFault]) -> str:
    """Describes the first of these devices."""
    fault = faults[0]
    changed = f"{fault.changed:,} of {fault.gemms:,} GEMMs differed from its first"
    if fault.first_wrong:
        first = f"its first GEMM had {counted(fault.first_wrong, 'wrong element')}"
        told = joined(first, changed if fault.changed else "the later ones repeated it", by=", and ")
    else:
        told = f"{changed}, which was right"
    return f"on rank {fault.rank}, {told}" if faults[1:] else told


def _other_devices(fault: ComputeFault) -> str:
    if not fault.peers:
        return f"the job has no other {fault.model} to compare it with"
    if not fault.right_peers:
        return f"most {fault.model} devices agree on another product"
    return f"{counted(fault.right_peers, 'other device')} of its model had every GEMM right"
