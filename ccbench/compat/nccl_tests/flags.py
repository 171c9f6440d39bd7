"""nccl-tests' flags and variables, as our settings."""

import argparse
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ccbench.backends import accelerators
from ccbench.backends.nccl_library import find_nccl
from ccbench.benchmarks.registry import known_variables
from ccbench.benchmarks.sweep import BENCHMARK as SWEEP
from ccbench.benchmarks.sweep.plan import Convention, SweepPlan
from ccbench.collectives.definitions import ALIASES, COLLECTIVES, Collective
from ccbench.compat.drop_in import DropInParser, defaults_layer, own_layer
from ccbench.core import units
from ccbench.core.dtypes import NCCL_DTYPES, NCCL_OPS
from ccbench.core.errors import FlagError, UsageError, parsed
from ccbench.settings.job import JobSettings
from ccbench.settings.resolve import Given, Layer, refuse_misspelt_variables, resolve, variable_layers

# The letter, the long name, the default, and the help.
_HONOURED = (
    ("t", "nthreads", "1", "Multiplies -g."),
    ("g", "ngpus", "1", "Ranks to start, each a process with its own device."),
    ("b", "minbytes", "32M", "Smallest size."),
    ("e", "maxbytes", "32M", "Largest size."),
    ("i", "stepbytes", "1M", "Add this to the size from row to row."),
    ("f", "stepfactor", "1", "Above 1: multiply the size by this instead."),
    ("n", "iters", "20", "Timed operations."),
    ("w", "warmup_iters", "1", "Untimed operations before each row."),
    ("N", "run_cycles", "1", "Passes through the sweep; 0 runs until interrupted."),
    ("c", "check", "1", "Checks of each row after it was timed; 0 checks nothing."),
    ("o", "op", "sum", "sum, prod, max, min, avg or all."),
    ("d", "datatype", "float", "A type, or all."),
    ("r", "root", "0", "A rank, or all."),
    ("a", "average", "1", "Whose time counts: 0 rank 0, 1 the mean, 2 the least, 3 the most."),
    ("z", "blocking", "0", "After each operation: 1 waits for all ranks, 2 for the device; 3 times each by itself."),
    ("m", "agg_iters", "1", "Calls that an iteration makes as one group."),
    ("y", "stream_null", "0", "1 uses the default stream."),
    ("C", "report_cputime", "0", "1 prints the host's time to make a call instead of the time."),
    ("R", "local_register", "0", "1 registers the buffers; 2 makes them symmetric windows."),
    ("x", "cta_policy", "-1", "NCCL's CTA policy: 0, 1 or 2. A file's name is -X, as in older rccl-tests."),
    ("M", "memory", "0", "1 reports the memory that was taken."),
    ("u", "unalign", "0", "Move every buffer off its alignment by so many elements."),
    ("I", "per_iter_timing", "0", "1 adds the least, the most, the p99 and the variation of single iterations."),
    ("K", "per_iter_skip", "0", "Leave the first so many iterations out of those."),
    ("O", "out_of_place", "1", "0 measures only in place, as in rccl-tests."),
    ("Z", "rccl_output_format", "", "csv or json, for -X."),
    ("X", "rccl_output_file", "", "Also write rccl-tests' results to this file."),
    ("G", "cudagraph", "0", "Capture the operations in a CUDA graph, and replay it so many times."),
    ("T", "timeout", "0", "Seconds without progress that count as a hang; 0 leaves ccbench's 120."),
    ("p", "parallel_init", "0", "0 or 1: ranks always connect in parallel."),
    ("S", "report_timestamps", "0", "1 ends each line with the time of day."),
    ("U", "tuning", "0", "1 ends each line with the algorithm, protocol and channels, from an untimed pass."),
    ("A", "output_algo_proto_channels", "0", "The same, as rccl-tests calls it."),
    ("J", "output_file", "", "Also write nccl-tests' JSON to this .json file."),
)
# The same, with what the flag asks for. Each may be given its default, which asks for nothing.
_REFUSED = (
    ("D", "device_implementation", "0", "nccl-tests' own kernels"),
    ("V", "device_cta_count", "16", "nccl-tests' own kernels"),
    ("H", "host_rma_implementation", "0", "nccl-tests' own one-sided implementation"),
)
_ALLTOALLV_DEFAULTS = {"MATRIX_FILE": "", "MATRIX_SCALE": r"1(\.0*)?", "SPREAD": r"1(\.0*)?", "PRINT_SUMMARY": "0"}
_ALL_DTYPES = ",".join(NCCL_DTYPES)
_ALL_OPS = ",".join(NCCL_OPS)
_SPLITS = {"&": "and", "|": "or", "%": "mod", "/": "div"}
_FOR_EVER = "36500d"


@dataclass(frozen=True)
class NcclCommand:
    """One command line of nccl-tests."""

    program: str
    arguments: Sequence[str]
    sweep: SweepPlan
    threads: int
    gpus: int
    timestamps: bool
    json_file: str | None
    lacks_mulsum: bool  # `-o all` asked for it too
    min_busbw_GBps: float | None
    first_device: int | None
    skipped_iterations: int
    rccl_file: str | None
    rccl_format: str
    env: Mapping[str, str]
    dry_run: bool


def _parser(name: str) -> DropInParser:
    parser = DropInParser(name, f"Runs like nccl-tests' {name}, and prints its layout.", abbreviations=True)
    for letter, word, default, text in _HONOURED:
        shown = f"{text} Default: {default}." if default else text
        parser.add_argument(f"-{letter}", f"--{word}", dest=letter, metavar="X", help=shown)
    for letter, word, _, _ in _REFUSED:
        parser.add_argument(f"-{letter}", f"--{word}", dest=letter, help=argparse.SUPPRESS)
    parser.epilog = "Refused, unless given their default: " + " ".join(f"-{flag[0]}" for flag in _REFUSED)
    parser.add_own_flags()
    return parser


class _Flags:
    """The reference tool's flags by their letter, with its defaults."""

    def __init__(self, given: argparse.Namespace) -> None:
        self._given = given

    def text(self, letter: str) -> str:
        default = next(flag[2] for flag in (*_HONOURED, *_REFUSED) if flag[0] == letter)
        return default if (text := getattr(self._given, letter)) is None else str(text).strip()

    def whole(self, letter: str, least: int, most: int = 10**6) -> int:
        return parsed(f"-{letter}", self.text(letter), units.whole(least, most))

    def given(self, letter: str, text: str | None = None) -> Given:
        source = f"-{letter}" if getattr(self._given, letter) is not None else f"the default of -{letter}"
        return Given(self.text(letter) if text is None else text, "flag", source)


def read(name: str, arguments: Sequence[str], environ: Mapping[str, str]) -> NcclCommand:
    given = _parser(name).parse_args(arguments)
    flags, collective = _Flags(given), COLLECTIVES[ALIASES[name.removesuffix("_perf").replace("_", "")]]
    _refuse_what_cannot_be_honoured(flags, collective, environ)
    every_root = collective.rooted and flags.text("r").lower() in ("all", "-1")
    if not re.fullmatch(r"-?\d+", flags.text("x")):  # a file's name, as older rccl-tests took it
        given.X, given.x = given.x, None
    refuse_misspelt_variables(known_variables(), environ)
    # What is measured comes from the reference tool's command line alone; our variables may say where and how.
    ours = {key: text for key, text in variable_layers([JobSettings], environ)[0].items() if key != "rank"}
    layers = [own_layer(given), _sweep_layer(flags, collective, every_root), _split_layer(environ), ours]
    settings = resolve(SWEEP.groups, layers)
    if settings.values["backend"] == "auto" and settings.values["device"] in ("auto", "cuda") and has_nccl_direct():
        direct = defaults_layer(name, backend="nccl-direct")
        settings = resolve(SWEEP.groups, [direct, *layers])
    convention = Convention(
        empty_rows=True,
        mean_time=True,
        every_root=every_root,
        cycles=flags.whole("N", 0) or 1,
        exact_checks=flags.whole("c", 0),
        aggregate=flags.whole("m", 1, 1024),
        waits=("", "all ranks", "device", "")[flags.whole("z", 0, 3)],
        unalign=flags.whole("u", 0, 4096),
        issue_time=bool(flags.whole("C", 0, 1)),
        iteration_times=bool(flags.whole("I", 0, 1)),
        default_stream=bool(flags.whole("y", 0, 1)),
        memory_report=bool(flags.whole("M", 0, 1)),
        lowers_sizes=True,
        rotates_in_largest=True,
        from_zero=_is_zero(flags.text("b")),
    )
    flags.whole("p", 0, 1)  # it changes nothing, but a bad value is still refused
    limit, device = (environ.get(f"NCCL_TESTS_{word}", "").strip() for word in ("MIN_BW", "DEVICE"))
    return NcclCommand(
        program=name,
        arguments=arguments,
        sweep=replace(SweepPlan.of(settings), convention=convention),
        threads=flags.whole("t", 1, 1024),
        gpus=flags.whole("g", 1, 1024),
        timestamps=bool(flags.whole("S", 0, 1)),
        json_file=flags.text("J") or None,
        lacks_mulsum=collective.reduces and flags.text("o").lower() == "all",
        min_busbw_GBps=parsed("NCCL_TESTS_MIN_BW", limit, units.number(above=-1)) if limit not in ("", "-1") else None,
        first_device=parsed("NCCL_TESTS_DEVICE", device, units.rank) if device not in ("", "-1") else None,
        skipped_iterations=flags.whole("K", 0, settings.values["iters"] - 1),
        rccl_file=flags.text("X") or None,
        rccl_format=parsed("-Z", flags.text("Z") or "json", units.choice(["csv", "json"])),
        env={"NCCL_CTA_POLICY": flags.text("x")} if flags.whole("x", -1, 3) >= 0 else {},
        dry_run=given.dry_run,
    )


def has_nccl_direct(root: Path = Path("/")) -> bool:
    """Whether this host has an NVIDIA GPU and NCCL. It cannot ask torch, which only the worker loads."""
    nvidia = accelerators.candidates("nccl-direct", "auto")[0]
    return accelerators.has_device_file(nvidia, root) and bool(find_nccl())


def _refuse_what_cannot_be_honoured(flags: _Flags, collective: Collective, environ: Mapping[str, str]) -> None:
    for letter, word, default, wish in _REFUSED:
        if (text := flags.text(letter)) != default:
            raise FlagError(f"-{letter} {text[:60]} (--{word}) asks for {wish}, which ccbench lacks; leave it out")
    for letter, values in (("z", (1, 2)), ("y", (1,)), ("I", (1,))):
        if flags.whole(letter, 0, 3) in values and flags.text("G") != "0":
            raise FlagError(f"-{letter} {flags.text(letter)} cannot be captured in the graph of -G; keep one")
    if collective.reduces and flags.text("o").lower() == "mulsum":
        raise FlagError(f"-o mulsum is an op that ccbench lacks; choose from {_ALL_OPS}")
    if flags.text("J") and not flags.text("J").lower().endswith(".json"):
        raise FlagError(f"-J {flags.text('J')} does not end in .json, the only format; rename it")
    for word, default in _ALLTOALLV_DEFAULTS.items():
        name = f"NCCL_TESTS_ALLTOALLV_{word}"
        if collective.name == "all_to_allv" and environ.get(name) and not re.fullmatch(default, environ[name]):
            raise UsageError(f"{name}={environ[name][:60]} cannot be honoured: ccbench has only the default; unset it")


def _is_zero(size: str) -> bool:
    return bool(re.fullmatch(r"0+\.?0*[KMG]?B?", size.upper()))


def _sweep_layer(flags: _Flags, collective: Collective, every_root: bool) -> Layer:
    multiplies = parsed("-f", flags.text("f"), units.number(above=-1)) > 1
    smallest = None
    if _is_zero(flags.text("b")):  # the convention adds the row of 0 bytes, so the range starts at the size after it
        smallest = "1" if multiplies else flags.text("i")
    layer = {
        "test": Given(collective.name, "flag"),
        "min_size": flags.given("b", smallest),
        "max_size": flags.given("e"),
        "factor" if multiplies else "step": flags.given("f" if multiplies else "i"),
        "iters": flags.given("n"),
        "warmup": flags.given("w"),
        "graph": flags.given("G"),
        "dtype": flags.given("d", _ALL_DTYPES if flags.text("d").lower() == "all" else None),
        "op": flags.given("o", _ALL_OPS if flags.text("o").lower() in ("all", "mulsum") else None),
        "check": flags.given("c", "on" if flags.whole("c", 0) else "off"),
        "ranks_time": flags.given("a", ("rank0", "mean", "min", "max")[flags.whole("a", 0, 3)]),
        "measure": flags.given("z", "latency" if flags.whole("z", 0, 3) == 3 else "bw"),
        "placement": Given("both" if flags.whole("O", 0, 1) else "in", "flag"),
    }
    if explaining := [letter for letter in "UA" if flags.whole(letter, 0, 1)]:
        layer["explain"] = flags.given(explaining[0])
    if register := (None, "local", "symmetric")[flags.whole("R", 0, 2)]:
        layer["register"] = flags.given("R", register)
    if collective.rooted and not every_root:
        layer["root"] = flags.given("r")
    if flags.text("T") != "0":
        layer["timeout"] = flags.given("T")
    if not flags.whole("N", 0):
        layer["duration"] = flags.given("N", _FOR_EVER)
    return layer


def _split_layer(environ: Mapping[str, str]) -> Layer:
    for name, parse in (("NCCL_TESTS_SPLIT_MASK", _mask), ("NCCL_TESTS_SPLIT", _split)):
        if text := environ.get(name, "").strip():
            return {"split": Given(parsed(name, text, parse), "variable", name)}
    return {}


def _mask(text: str) -> str:
    """nccl-tests reads the mask as hexadecimal, with or without 0x."""
    if not re.fullmatch(r"(0x)?[0-9a-f]{1,8}", text.lower()):
        raise ValueError("is not a mask; write it in hexadecimal, such as 0x7")
    return f"and:{int(text, 16)}"


def _split(text: str) -> str:
    match = re.fullmatch(
        r"(and|or|mod|div|[&|%/])\s*(0x[0-9a-f]{1,8}|0b[01]{1,32}|0[0-7]{0,9}|[1-9]\d{0,8})", text.lower()
    )
    if not match:
        raise ValueError("is unknown; write AND, OR, MOD or DIV and a number, such as MOD 8")
    rule, octal = _SPLITS.get(match[1], match[1]), match[2].isdecimal() and match[2].startswith("0")
    value = int(match[2], 8 if octal else 0)
    if not value and rule in ("mod", "div"):
        raise ValueError("divides by zero; give 1 or more")
    return f"{rule}:{value}"
