"""Prints the names that scripts depend on. Each release keeps its list in tests/released."""

import dataclasses
import inspect

import typer

import ccbench
from ccbench.accept import suite
from ccbench.accept.outputs import AcceptSettings
from ccbench.benchmarks.registry import BENCHMARKS, row_kinds
from ccbench.cli import commands
from ccbench.compat import DROP_INS
from ccbench.compat.hccl_demo import flags as hccl_flags
from ccbench.compat.nccl_tests import flags as nccl_flags
from ccbench.core.errors import Exit, Finding
from ccbench.results import csv_format, records
from ccbench.results.stored import StoredRun
from ccbench.settings.job import JobSettings
from ccbench.settings.resolve import settings_of


def settings_groups():
    groups = {command: benchmark.groups for command, benchmark in BENCHMARKS.items()}
    return groups | {"accept": (AcceptSettings, JobSettings), "info": (JobSettings,)}


def names():
    for name, command in typer.main.get_command(commands.build(commands.commands())).commands.items():
        flags = (flag for option in command.params for flag in (*option.opts, *option.secondary_opts))
        yield f"flags of {name}", [flag for flag in flags if flag.startswith("-")]
    yield "drop-ins", DROP_INS
    for tool, parser in (("nccl-tests", nccl_flags._parser("all_reduce_perf")), ("hccl_demo", hccl_flags._parser())):
        yield f"flags of {tool}", parser._option_string_actions
    for command, groups in settings_groups().items():
        settings = settings_of(*groups).values()
        yield f"variables of {command}", [name for s in settings for name in (s.variable, *s.declared.hccl)]
    yield "limits", [limit for benchmark in BENCHMARKS.values() for limit in benchmark.limits]
    yield "suites", suite.shipped()
    yield "exit codes", [f"{code.name}={code.value}" for code in Exit]
    for command, kind in row_kinds().items():
        yield f"columns of {command}", csv_format.columns(kind)
    yield "exports", ccbench.__all__
    for function in (ccbench.sweep, ccbench.preflight, ccbench.read_results):
        yield f"arguments of {function.__name__}", inspect.signature(function).parameters
    for kind in (StoredRun, records.Run, records.RankInfo, records.HostInfo, Finding, records.Outcome):
        yield f"fields of {kind.__name__}", [field.name for field in dataclasses.fields(kind)]


if __name__ == "__main__":
    for topic, listed in names():
        print(f"{topic}:", *sorted(listed))
