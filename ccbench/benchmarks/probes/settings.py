"""Settings of `ccbench probe`, and the cases that they select."""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import groupby

from ccbench.benchmarks.benchmark import Plan
from ccbench.core import units
from ccbench.settings.resolve import Settings, setting

Parameters = Mapping[str, str | int]

FIFO_PRODUCERS = {1: (1,), 128: (1, 8, 64, 128), 512: (1, 8, 64, 256, 512)}
WARP_DTYPES = ("int32", "float", "double", "int8", "uint8", "half")
WARP_WIDTHS = (16, 29, 32, 37, 61, 64)
WARP_KINDS = ("reduce", "all_reduce", "segmented")
ATOMIC_OPS = ("add", "inc", "exchange", "max")
# Kernels index elements with 32 bits, and need one whole logical warp or one 16-byte word in each lane of a warp.
SIZE_LIMITS = {"warp_reduce": (64, 2**30), "l2": (512, 2**32)}
_TAKEN_BY = {
    "size": ("warp_reduce", "l2", "copy"),
    "ring_size": ("fifo",),
    "producers": ("fifo",),
    "duration": ("gemm",),
}
_WINDOWS = ("plain", "persisting")


@dataclass(frozen=True)
class Probe:
    """What a probe measures. The module of its name says how."""

    summary: str
    unit: str
    better: str
    cases: Callable[["ProbeSettings"], Iterable[Parameters]]
    tolerance_pct: float = 10.0  # how far healthy devices of one model may lie apart


@dataclass(frozen=True)
class ProbeCase:
    probe: str
    parameters: Parameters

    @property
    def name(self) -> str:
        """Such as `push/ring=128/producers=8`. It is the same on every device, so that rows can be matched by it."""
        return "/".join(
            value if isinstance(value, str) else f"{key}={units.format_size(value) if key == 'size' else value}"
            for key, value in self.parameters.items()
        )


def _each(**axes: Sequence[str | int]) -> list[Parameters]:
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]


def _fifo_cases(settings: "ProbeSettings") -> Iterable[Parameters]:
    for mode, ring in itertools.product(("push", "push_wait"), settings.ring_size or FIFO_PRODUCERS):
        usual = FIFO_PRODUCERS.get(ring) or [count for count in FIFO_PRODUCERS[512] if count <= ring]
        yield from _each(mode=[mode], ring=[ring], producers=settings.producers or usual)


PROBES = {
    "fifo": Probe("GPU threads push triggers to a host thread", "Mtriggers/s", "higher", _fifo_cases),
    "warp_reduce": Probe(
        "Sums across the lanes of a warp",
        "Gitems/s",
        "higher",
        lambda s: _each(kind=WARP_KINDS, warp=WARP_WIDTHS, dtype=WARP_DTYPES, size=s.size or [2**25]),
    ),
    "atomics": Probe(
        "Latency of an atomic, alone and contended",
        "ns",
        "lower",
        lambda _: _each(op=ATOMIC_OPS, blocks=[1, 512], window=_WINDOWS),
    ),
    "grid_barrier": Probe(
        "A barrier across blocks: a counter, and cooperative groups",
        "ns",
        "lower",
        lambda _: _each(kind=["atomic", "library"], blocks=[2, 8, 32, 128, 256, 512, 1024]),
        tolerance_pct=30.0,  # the library's counter stays in one slice of L2, which may be a near or a far one
    ),
    "signal": Probe(
        "The round trip of a flag to polling blocks", "ns", "lower", lambda _: _each(pollers=[1, 128, 256, 512])
    ),
    "scheduler": Probe(
        "One thread hands tasks from a queue to doorbells",
        "ns",
        "lower",
        lambda _: _each(doorbell=["relaxed", "release"], tasks=[4096]),
    ),
    "shared_memory": Probe(
        "Loads with bank conflicts, and a loop on a stop flag",
        "ns",
        "lower",
        lambda _: [*_each(kind=["load"], ways=[1, 2, 8, 32]), *_each(kind=["stop_flag"], threads=[64, 256, 1024])],
    ),
    "l2": Probe(
        "Read-modify-write in L2, with and without persistence",
        "GB/s",
        "higher",
        lambda s: _each(size=s.size or [2**23, 2**24, 2**27], traffic=["alone", "evicted"], window=_WINDOWS),
    ),
    "modulo": Probe(
        "A remainder by a run-time and a compile-time divisor",
        "ns",
        "lower",
        lambda _: _each(dtype=["uint32", "uint64"], divisor=["compile_time", "run_time"]),
    ),
    "copy": Probe(
        "Copies to, from, on and between devices",
        "GB/s",
        "higher",
        lambda s: _each(
            route=["host_to_device", "device_to_host", "on_device", "between_devices"],
            size=s.size or [2**12, 2**16, 2**20, 2**24, 2**28],
        ),
    ),
    "gemm": Probe(
        "A sustained GEMM, with clocks and throttle reasons",
        "TFLOP/s",
        "higher",
        lambda _: _each(dtype=["bfloat16"], n=[8192]),
    ),
}


PROBE_WIDTH = max(map(len, PROBES))


def _probes(text: str) -> tuple[str, ...]:
    names = units.listed(units.choice([*PROBES, "all"]))(",".join(text.split()))
    return tuple(PROBES) if "all" in names else names


@dataclass(frozen=True)
class ProbeSettings:
    probe: tuple[str, ...] = setting(
        tuple(PROBES), _probes, f"{', '.join(PROBES)}, or all.", positional=True, shown_default="all"
    )
    case: tuple[str, ...] | None = setting(
        None,
        units.listed(str),
        "Run only the cases whose names have these words, such as float/warp=32. * is a wildcard.",
        metavar="LIST",
        shown_default="all",
    )
    trials: int = setting(7, units.whole(1, 10**4), "Timed repeats of each case, after a warm-up.", metavar="N")
    size: tuple[int, ...] | None = setting(
        None,
        units.listed(units.positive_size),
        "Elements for warp_reduce; bytes for l2 and copy.",
        metavar="LIST",
        shown_default="each probe's own",
    )
    seed: int = setting(0, units.whole(0, 2**32 - 1), "Seed of the random inputs.", metavar="N")
    ring_size: tuple[int, ...] | None = setting(
        None, units.listed(units.whole(1, 2**16)), "Slots in fifo's ring.", metavar="LIST", shown_default="1,128,512"
    )
    producers: tuple[int, ...] | None = setting(
        None,
        units.listed(units.whole(1, 2**12)),
        "Blocks that push into fifo's ring.",
        metavar="LIST",
        shown_default="from 1 to the ring's size",
    )
    duration: float = setting(10.0, units.seconds, "How long gemm is timed.", metavar="TIME")


def matches(pattern: str, case_name: str) -> bool:
    """Whether each word of the pattern, in any order and letter case, is a word of the name."""
    words = case_name.lower().split("/")
    return all(any(fnmatchcase(word, wanted.strip()) for word in words) for wanted in pattern.lower().split("/"))


def planned_cases(settings: ProbeSettings) -> list[ProbeCase]:
    """Each gives one row on every rank, in this order."""
    cases = (ProbeCase(name, parameters) for name in settings.probe for parameters in PROBES[name].cases(settings))
    return [case for case in cases if any(matches(pattern, case.name) for pattern in settings.case or ["*"])]


@dataclass(frozen=True)
class ProbePlan(Plan):
    cases: Sequence[ProbeCase]

    @classmethod
    def of(cls, settings: Settings) -> "ProbePlan":
        chosen = settings.of(ProbeSettings)
        cases = planned_cases(chosen)
        for pattern in chosen.case or ():
            if not any(matches(pattern, case.name) for case in cases):
                listing = f"ccbench probe --list {' '.join(chosen.probe) if 'probe' in settings.given else 'all'}"
                raise settings.refuse("case", f"has no match for {pattern[:60]!r}; `{listing}` names the cases")
        for key, takers in _TAKEN_BY.items():
            # A variable does not count, since it may be meant for another command.
            is_given = key in settings.given and settings.given[key].layer != "variable"
            if is_given and set(takers).isdisjoint(chosen.probe):
                raise settings.refuse(key, f"is for {', '.join(takers)} only; leave it out")
        for case in cases:
            if case.probe in SIZE_LIMITS:
                least, most = SIZE_LIMITS[case.probe]
                if not least <= int(case.parameters["size"]) <= most:
                    raise settings.refuse(
                        "size", f"does not suit {case.probe}; give {least} to {units.format_size(most)}"
                    )
        return cls(settings, cases)

    @property
    def within_nodes(self) -> bool:
        return True

    def listing(self, with_cases: bool = False) -> str:
        lines = []
        for name, own in groupby(self.cases, lambda case: case.probe):
            lines.append(f"{name:{PROBE_WIDTH}}  {PROBES[name].summary} ({PROBES[name].unit})")
            if with_cases or "probe" in self.settings.given or "case" in self.settings.given:
                lines += [f"  {case.name}" for case in own]
        return "\n".join(lines)

    def preview(self) -> list[str]:
        return [f"plan: {len(self.cases)} rows on each rank", self.listing(with_cases=True)]

    def unit_problem(self) -> str:
        """Why no one limit can serve for all of its cases."""
        found = sorted({PROBES[case.probe].unit for case in self.cases})
        return f"the figures are in {', '.join(found)}; name one probe for a limit" if len(found) > 1 else ""
