"""The flags of hccl_demo's run_hccl_demo.py and the variables of its binary, as our settings."""

import argparse
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

from ccbench.benchmarks.links.settings import LinkLimits
from ccbench.benchmarks.registry import known_variables
from ccbench.benchmarks.sweep import BENCHMARK as SWEEP
from ccbench.collectives.definitions import ALIASES
from ccbench.compat.drop_in import DropInParser, defaults_layer, own_layer
from ccbench.compat.hccl_demo.view import DEMO_TESTS
from ccbench.core import units
from ccbench.core.errors import FlagError, parsed
from ccbench.settings.job import JobSettings
from ccbench.settings.resolve import Given, Layer, Settings, refuse_misspelt_variables, resolve, variable_layers

TESTS = (*(test.name for test in DEMO_TESTS.values()), "scale_validation")

# The flags that are a setting as they stand: its key, and the help.
_PLAIN = {
    "--test": ("test", "See --list_tests. Default: broadcast."),
    "--measure": ("measure", "bw or latency. Default: bw."),
    "--size": ("size", "A rank's input, in bytes or with K, M or G. Default: 32M."),
    "--loop": ("iters", "Timed operations. Default: 1000."),
    "--test_root": ("root", "The root, and the rank whose time is reported. Default: 0."),
    "--ranks_list": ("pairs", "Who sends to whom in send_recv: from,to,from,to."),
    "--data_type": ("dtype", "Such as float or bfloat16. Default: float."),
    "--custom_comm": ("group", "The ranks that take part."),
    "--reduction_op": ("op", "Such as sum, min or max. Default: sum."),
    "--ranks_per_node": ("ranks_per_node", "Ranks on each host. Default: its devices, or 8 on the CPU."),
    "--scaleup_group_size": ("scaleup_group_size", "Ranks in a box. Default: those of a host."),
}
_OLDER_NAMES = {"--test_root": ["--broadcast_root"]}
_OTHERS = {
    "--size_range_inc": "Multiply the size by 2 to this power from row to row. Default: 1.",
    "--node_id": "Start this host's ranks of --nranks; HCCL_COMM_ID=HOST:PORT is where node 0 listens.",
    "--scaleout_bw": "For scale_validation: bytes a second, or with a decimal K, M or G.",
    "--result_csv --csv_path": "Append hccl_demo's result lines to this file.",
    "--data_csv -data_csv": "Write each rank's input and output into this folder.",
    "--timeout": "Minutes from the start at which the run is stopped. Default: none.",
}
_SWITCHES = {
    "--mpi -mpi": "Start the ranks with mpirun, which gets all the arguments that are not listed here.",
    "--ignore_mpi_errors -ignore_mpi_errors": "Quieten Open MPI's warnings about the hardware.",
    "--same_buffers": "Use one set of buffers instead of rotating.",
    "--no_correctness": "Do not check the data.",
    "--list_tests -list -l": "List the tests.",
    "--clean -clean": "Does nothing: there is no build, and no file is deleted.",
    "--no_color -no_color": "Does nothing: there is no colour.",
}


@dataclass(frozen=True)
class HcclCommand:
    """One command line of hccl_demo."""

    flags: argparse.Namespace
    settings: Settings  # of `run`
    result_csv: str | None
    node_id: int | None
    for_ranks: tuple[str, ...]  # all arguments but mpirun's and -mpi itself
    for_mpirun: tuple[str, ...]


def _parser() -> DropInParser:
    parser = DropInParser("hccl_demo", "Runs like run_hccl_demo.py, and prints its layout.", abbreviations=False)
    for flag, text in ({flag: text for flag, (_, text) in _PLAIN.items()} | _OTHERS).items():
        parser.add_argument(*flag.split(), *_OLDER_NAMES.get(flag, ()), metavar="X", help=text)
    parser.add_argument("--size_range", nargs=2, metavar=("MIN", "MAX"), help="Sizes to sweep instead of --size.")
    for flag, text in _SWITCHES.items():
        parser.add_argument(*flag.split(), action="store_true", help=text)
    parser.add_argument("--doc", action="help", help="The same as --help.")
    parser.add_own_flags()
    return parser


def _sort_arguments(parser: DropInParser, arguments: Sequence[str]) -> tuple[list[str], list[str]]:
    """Parts our arguments from mpirun's. argparse would read mpirun's -host as -h, and its -n as -no_color."""
    ours: list[str] = []
    others: list[str] = []
    values_due = 0  # that the last of our flags still takes
    for word in arguments:
        if action := parser._option_string_actions.get(word.partition("=")[0]):
            ours.append(word)
            takes = 1 if action.nargs is None else int(action.nargs)
            values_due = 0 if "=" in word else takes
        elif values_due:
            ours.append(word)
            values_due -= 1
        else:
            others.append(word)
    return ours, others


def read(arguments: Sequence[str], environ: Mapping[str, str]) -> HcclCommand:
    parser = _parser()
    ours, others = _sort_arguments(parser, arguments)
    flags = parser.parse_args(ours)
    if others and not flags.mpi:
        parser.error(f"{others[0]} is not a flag of hccl_demo, and without -mpi there is no mpirun to take it")
    node_id = None if flags.node_id in (None, "-1") else parsed("--node_id", flags.node_id, units.rank)
    if flags.mpi and node_id is not None:
        raise FlagError("--node_id and -mpi both say how to start the ranks; keep one")
    if flags.test:  # before our own parser, which would offer tests that hccl_demo lacks
        parsed("--test", flags.test, units.choice(TESTS, ALIASES | {"all_to_all": "all2all"}))
    settings = _settings(flags, environ)
    for key in ("test", "dtype", "op", "size"):
        if len(settings.values[key] or ()) > 1:
            raise settings.refuse(key, "is several, and hccl_demo takes one; use ccbench run for a list")
    if settings.values["test"][0] not in (*DEMO_TESTS, "scale_validation"):
        raise settings.refuse("test", f"is not a test of hccl_demo; choose from {', '.join(TESTS)}")
    result_csv = flags.result_csv or environ.get("HCCL_DEMO_RESULT_CSV") or None
    for_ranks = tuple(word for word in ours if word not in ("-mpi", "--mpi"))
    return HcclCommand(flags, settings, result_csv, node_id, for_ranks, tuple(others))


def _settings(flags: argparse.Namespace, environ: Mapping[str, str]) -> Settings:
    refuse_misspelt_variables(known_variables(), environ)
    # What is measured comes from the reference tool's flags and variables alone; ours may say where and how.
    ours = dict(variable_layers([JobSettings, LinkLimits], environ)[0])
    ours.pop("rank", None)
    theirs = dict(variable_layers(SWEEP.groups, environ)[1])
    theirs.pop("csv", None)  # here that variable names hccl_demo's own CSV
    if environ.get("DISABLE_PROC_AFFINITY", "0") not in ("", "0"):
        theirs["affinity"] = Given("off", "hccl", "DISABLE_PROC_AFFINITY")
    defaults = defaults_layer("hccl_demo", test="broadcast", size="32M", iters="1000", warmup="1")
    # As in hccl_demo, the single size stands for a bound of the range that is not given.
    theirs.setdefault("size", replace(defaults["size"], layer="hccl"))
    return resolve(SWEEP.groups, [own_layer(flags), _flag_layer(flags), ours, theirs, defaults])


def _flag_layer(flags: argparse.Namespace) -> Layer:
    """The flags count as hccl_demo's variables, since they mean the same: a size is a rank's input."""
    texts = {key: (getattr(flags, flag[2:]), flag) for flag, (key, _) in _PLAIN.items()}
    texts["data_csv"] = flags.data_csv, "--data_csv"
    if flags.size_range:
        del texts["size"]
        texts["min_size"], texts["max_size"] = ((bound, "--size_range") for bound in flags.size_range)
    if flags.size_range_inc is not None:
        texts["factor"] = 2 ** parsed("--size_range_inc", flags.size_range_inc, units.whole(1, 62)), "--size_range_inc"
    if flags.timeout is not None and (minutes := parsed("--timeout", flags.timeout, units.number(above=-1))) > 0:
        texts["deadline"] = f"{units.plain(minutes)}m", "--timeout"
    if flags.scaleout_bw is not None:
        texts["scaleout_bw"] = parsed("--scaleout_bw", flags.scaleout_bw, _rate), "--scaleout_bw"
    if flags.same_buffers:
        texts["same_buffers"] = "on", "--same_buffers"
    if flags.no_correctness:
        texts["check"] = "off", "--no_correctness"
    # An empty value counts as unset, as in `--custom_comm "$RANKS"`.
    return {key: Given(str(text), "hccl", flag) for key, (text, flag) in texts.items() if text not in (None, "")}


def _rate(text: str) -> str:
    """hccl_demo's bare number is bytes a second, where ours is GB/s."""
    if not (match := re.fullmatch(r"(\d{1,20}\.?\d{0,20})([KMGB]?)", text.upper())):
        raise ValueError("is not a rate; write bytes a second, or a number with K, M or G, such as 12.5G")
    unit_bytes = 1000 ** "BKMG".index(match[2] or "B")
    return f"{int(Fraction(match[1]) * unit_bytes)}B/s"
