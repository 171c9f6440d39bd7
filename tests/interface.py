"""Prints the names that scripts depend on. Each release keeps its list in tests/released."""

import dataclasses
import inspect

import typer

import ccbench
from ccbench.cli import main
from ccbench.cli.compat import hccl_flags, nccl_flags
from ccbench.config import catalog, suite
from ccbench.config.declare import settings_of
from ccbench.errors import Exit
from ccbench.results import encode, records
from ccbench.results.stored import StoredRun


def names():
    for name, command in typer.main.get_command(main.build(list(main.COMMANDS))).commands.items():
        flags = (flag for option in command.params for flag in (*option.opts, *option.secondary_opts))
        yield f"flags of {name}", [flag for flag in flags if flag.startswith("-")]
    yield "drop-ins", main.DROP_INS
    for peer, parser in (("nccl-tests", nccl_flags._parser("all_reduce_perf")), ("hccl_demo", hccl_flags._parser())):
        yield f"flags of {peer}", parser._option_string_actions
    for command, groups in catalog.GROUPS.items():
        settings = settings_of(*groups).values()
        yield f"variables of {command}", [name for s in settings for name in (s.variable, *s.declared.hccl)]
    yield "limits", [limit for limits in suite.LIMITS.values() for limit in limits]
    yield "suites", suite.shipped()
    yield "exit codes", [f"{code.name}={code.value}" for code in Exit]
    for command, kind in records.ROWS_OF_COMMAND.items():
        yield f"columns of {command}", encode.columns(kind)
    yield "exports", ccbench.__all__
    for function in (ccbench.sweep, ccbench.read_results):
        yield f"arguments of {function.__name__}", inspect.signature(function).parameters
    for kind in (StoredRun, records.Run, records.RankInfo, records.HostInfo, records.Finding, records.Outcome):
        yield f"fields of {kind.__name__}", [field.name for field in dataclasses.fields(kind)]


if __name__ == "__main__":
    for topic, listed in names():
        print(f"{topic}:", *sorted(listed))
