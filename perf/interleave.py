"""Runs commands in turn, again and again, and sums up what each reported and what it cost."""

import contextlib
import csv
import io
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

import psutil
from tabulate import tabulate

from ccbench.core.units import format_size

CCBENCH = [sys.executable, "-m", "ccbench"]


@dataclass
class TimedCommand:
    name: str
    argv: list
    read: Callable  # from what it printed to {size in bytes: microseconds}
    env: dict = field(default_factory=dict)
    fine_codes: tuple = (0,)
    runs: list = field(default_factory=list)
    walls_s: list = field(default_factory=list)
    peaks_bytes: list = field(default_factory=list)

    def run(self, memory):
        """`memory` samples the bytes in use, given the command's process; None spares the figures its noise."""
        with tempfile.TemporaryFile("w+") as out:
            began, peak = time.monotonic(), 0
            process = psutil.Popen(
                [*map(str, self.argv)], env=os.environ | self.env, stdout=out, stderr=subprocess.STDOUT
            )
            while memory and process.poll() is None:
                with contextlib.suppress(psutil.Error):
                    peak = max(peak, memory(process))
                time.sleep(0.1)
            code = process.wait()
            out.seek(0)
            printed = out.read()
        if code not in self.fine_codes:
            raise SystemExit(f"{self.name} exited with {code}:\n{printed[-3000:]}")
        if memory:
            self.peaks_bytes.append(peak)
        else:
            self.walls_s.append(time.monotonic() - began)
            self.runs.append(self.read(printed))

    def median(self, size):
        return statistics.median(run[size] for run in self.runs)

    def best(self, size):
        """Where the host's speed changes from second to second, the best runs of two commands share its best state."""
        return min(run[size] for run in self.runs)

    def spread(self, size):
        """The range between runs, over their median."""
        times = [run[size] for run in self.runs]
        return (max(times) - min(times)) / self.median(size)


def interleave(commands, runs, save=None):
    for turn in range(runs):
        # The order rotates, so that none always follows the same other.
        for command in commands[turn % len(commands) :] + commands[: turn % len(commands)]:
            command.run(memory=None)
    if save:
        save.write_text(
            json.dumps({command.name: {"runs": command.runs, "walls_s": command.walls_s} for command in commands})
        )


def show(reference, *ours):
    """Each size's median time, with the range between runs and our ratio to the reference."""
    sizes = [size for size in reference.runs[0] if all(size in command.runs[0] for command in ours)]
    columns = {"size": [format_size(size) for size in sizes]}
    for command in (reference, *ours):
        columns[f"{command.name} us"] = [f"{command.median(size):.2f} ({command.spread(size):.1%})" for size in sizes]
        if command is not reference:
            columns[f"{command.name} / reference"] = [
                f"{command.median(size) / reference.median(size):.3f}" for size in sizes
            ]
            columns[f"best {command.name} / best"] = [
                f"{command.best(size) / reference.best(size):.3f}" for size in sizes
            ]
    print(tabulate(columns, "keys", disable_numparse=True, stralign="right"))
    for command in (reference, *ours):
        small = statistics.median(command.spread(size) for size in sizes if size <= 2**20)
        wall = f", {statistics.median(command.walls_s):.2f} s a sweep" if command.walls_s else ""
        peak = "".join(f", peak memory {peak / 2**20:.0f} MiB" for peak in command.peaks_bytes)
        print(f"{command.name}: range between runs up to 1M {small:.1%}{wall}{peak}", flush=True)
    for command in ours:
        ratios = [command.median(size) / reference.median(size) for size in sizes if size <= 2**23]
        print(f"{command.name} / reference up to 8M: median {statistics.median(ratios):.3f}, most {max(ratios):.3f}")


def host_memory(process):
    return sum(each.memory_full_info().pss for each in [process, *process.children(recursive=True)])


def read_csv(printed):
    lines = printed.splitlines()
    start = next(index for index, line in enumerate(lines) if line.startswith("test,"))
    rows = csv.DictReader(io.StringIO("\n".join(lines[start:])))
    return {int(row["size_bytes"]): float(row["time_us"]) for row in rows if row["status"] in ("ok", "unchecked")}


def read_columns(size_column, time_column):
    """For a table whose rows start with a number."""

    def read(printed):
        rows = (line.split() for line in printed.splitlines())
        times = defaultdict(list)
        for row in rows:
            if len(row) > time_column and row[0].isdigit():
                times[int(row[size_column])].append(float(row[time_column]))
        return {size: statistics.median(cycles) for size, cycles in times.items()}

    return read
