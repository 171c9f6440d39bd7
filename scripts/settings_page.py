"""Prints docs/settings.md from the declarations of the settings."""

import argparse

from ccbench.accept.outputs import AcceptSettings
from ccbench.benchmarks.registry import BENCHMARKS
from ccbench.compat import DROP_INS
from ccbench.compat.hccl_demo import flags as hccl_flags
from ccbench.compat.nccl_tests import flags as nccl_flags
from ccbench.settings.job import JobSettings
from ccbench.settings.resolve import settings_of

INTRODUCTION = """\
# Settings

`make docs` writes this page from the settings' declarations in the source.

A flag wins over a `CCBENCH_*` variable, that over an hccl_demo variable, that over the YAML file of `--config` (or
`CCBENCH_CONFIG`), and that over the default. `--dry-run` shows each value with its source, and the plan. An empty
variable counts as unset. A switch has a `--no-` form. `configs/` has commented examples.

| kind | spelling |
|---|---|
| list | comma-separated, or a YAML list |
| size | bytes, or `K`, `M`, `G`, `T`: binary, with or without `B` or `iB`, in any case, decimals allowed |
| time | seconds, or with `ms`, `s`, `m`, `h`, `d` |
| rate | GB/s (10^9 bytes a second), or with a unit such as `400Gb/s` |

A size is the larger of a rank's input and output, as in nccl-tests. In an `HCCL_*` variable it is a rank's input, as
in hccl_demo. The highest layer that names a size supplies all of `size`, `min_size` and `max_size`, so the two meanings
never mix; likewise `factor` and `step`.

An unknown or repeated YAML key is an error, and so is a `CCBENCH_*` variable that looks like a misspelt one. A config
is at most 1 MB, 20 levels deep and 20,000 values with its aliases expanded; a sweep is at most 100,000 rows."""


def section(title, settings):
    lines = [f"\n## {title}\n", "| flag | YAML key | variables | default | meaning |", "|---|---|---|---|---|"]
    for key, setting in settings.items():
        flags = " ".join(filter(None, [setting.declared.short, setting.flag]))
        variables = ", ".join(f"`{name}`" for name in (setting.variable, *setting.declared.hccl))
        cells = [f"`{flags}`", f"`{key}`", variables, setting.shown_default, setting.declared.help]
        lines.append("| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |")
    return "\n".join(lines)


def drop_in_section(title, parser):
    lines = [f"\n### {title}\n", "| flag | meaning |", "|---|---|"]
    for action in parser._actions:
        if action.help != argparse.SUPPRESS:
            lines.append(f"| `{' '.join(action.option_strings)}` | {action.help} |")
    return "\n".join([*lines, *(["", parser.epilog] if parser.epilog else [])])


def page():
    parts = [INTRODUCTION, section("Every measuring command", settings_of(JobSettings))]
    commands = {command: benchmark.groups for command, benchmark in BENCHMARKS.items()} | {"accept": [AcceptSettings]}
    for command, groups in commands.items():
        if own := settings_of(*(group for group in groups if group is not JobSettings)):
            parts.append(section(f"`ccbench {command}`", own))
    parts.append(f"\n## The drop-ins\n\n{', '.join(f'`{name}`' for name in DROP_INS)}. See [moving](moving.md).")
    parts.append(drop_in_section("nccl-tests", nccl_flags._parser("all_reduce_perf")))
    parts.append(drop_in_section("hccl_demo", hccl_flags._parser()))
    return "\n".join(parts)


if __name__ == "__main__":
    print(page())
