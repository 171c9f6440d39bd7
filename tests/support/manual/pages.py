"""Reads the commands, files and outputs out of a page of the manual, runs them, and compares what they print.

A page's blocks run in order, in one empty folder that has a copy of `examples/`, at 80 columns:

- A `sh` block is run by `bash -e`. A `text` block straight after it is what it must print: those lines in that order,
  with any others between them. Measured numbers may differ, and `...` stands for anything.
- A block of any other language is a file, which a later command must name.

A comment before a block, which readers do not see, has a line for each thing that the test must know:

    file: suite.yaml            write the block to this file
    exit: 1                     the exit code, if it is not 0
    hosts: 4                    the hosts that `srun` pretends to have, if not 2
    netlab: --slow 3=100        `srun` runs on netlab, with these options. This makes it a lab test
    needs: lab                  or `gpu`: make test-lab or make test-gpu runs it
    inject: faults:corrupt:1    a fault of tests/support, as INJECT takes it
    before: cp $TESTS/a.log .   a command that prepares what the reader would already have
    shorten: 10m -> 5s          run it with this text replaced, where the real command would take too long
    wide: yes                   its lines may be wider than the terminal, as a drop-in's or a CSV's are
    tested by: tests/x.py::y    another test runs it, as it needs Slurm, a container or the like
    diagram: yes                it is no command, file or output

`python -m tests.support.manual.pages docs/links.md [LINE]` runs a page, or one block, and prints the real outputs.
"""

import os
import re
import shutil
import sys
import tempfile
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from tests.support import harness

WIDTH = 80
PAGES = [harness.ROOT / "README.md", *sorted((harness.ROOT / "docs").glob("*.md"))]
_KEYS = {"file", "exit", "hosts", "netlab", "needs", "inject", "before", "shorten", "wide", "tested by", "diagram"}
_BLOCK = re.compile(r"(?:^<!--((?:(?!-->).)*)-->\n+)?^```(\w*)\n(.*?)^```$", re.M | re.S)
# A date and time, or a number; but not one in a name such as node3, and not an exit code.
_MEASURED = re.compile(r"\d{4}-\d\d-\d\dT[\d:.+]+|(?<![\w.])(?<!exit )[-+]?\d[\d.]*(?:e[-+]?\d+)?")


@dataclass
class Block:
    line: int
    language: str
    text: str
    notes: dict = field(default_factory=dict)  # the lines of its comment: each key's values
    output: str = ""

    def note(self, key, default=None):
        return self.notes.get(key, [default])[0]

    @property
    def tier(self):
        return self.note("needs", "lab" if "netlab" in self.notes else "cpu")

    @property
    def script(self):
        """Its text as the test runs it."""
        script = self.text
        for change in self.notes.get("shorten", ()):
            long, _, short = (part.strip() for part in change.partition("->"))
            assert long in script, f"line {self.line} has no {long!r} to shorten"
            script = script.replace(long, short)
        return script

    @property
    def is_command(self):
        return self.language == "sh" and not {"file", "tested by", "diagram"} & set(self.notes)


def blocks_of(page):
    blocks, text, previous_end = [], page.read_text(), 0
    for found in _BLOCK.finditer(text):
        notes = defaultdict(list)
        for line in filter(str.strip, (found[1] or "").splitlines()):
            key, _, value = (part.strip() for part in line.partition(":"))
            assert key in _KEYS, f"{page.name}: unknown note {key!r}"
            notes[key].append(value)
        follows_directly = not text[previous_end : found.start()].strip()
        if found[2] == "text" and not notes and follows_directly and blocks and blocks[-1].language == "sh":
            blocks[-1].output = found[3]
        else:
            blocks.append(Block(text.count("\n", 0, found.start(3)), found[2], found[3], dict(notes)))
        previous_end = found.end()
    return blocks


def readme_commands():
    """Those that need no netlab, for the tests of the wheel and the image."""
    return [block for block in blocks_of(PAGES[0]) if block.is_command and block.tier == "cpu"]


def run(block, folder, installed=None):
    """`installed` is the folder of another installation's programs, which then stands in for the checkout."""
    tools = [Path(__file__).with_name("bin"), Path(sys.executable).parent, harness.NETLAB.parent, os.environ["PATH"]]
    env = {"PATH": os.pathsep.join(map(str, tools)), "COLUMNS": WIDTH, "TESTS": harness.ROOT / "tests"}
    if installed:
        env |= {"PATH": f"{installed}{os.pathsep}{env['PATH']}", "PYTHONPATH": ""}
    env |= {"MANUAL_HOSTS": block.note("hosts", 2)}
    env |= {"MANUAL_NETLAB": block.note("netlab")} if "netlab" in block.notes else {}
    env |= dict.fromkeys(("OMPI_ALLOW_RUN_AS_ROOT", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM"), 1)
    env |= {"OMPI_MCA_rmaps_base_oversubscribe": 1, "OMPI_MCA_hwloc_base_binding_policy": "none"}
    for preparation in block.notes.get("before", ()):
        prepared = harness.command(folder, ["bash", "-ec", preparation], env, timeout=300)
        assert prepared.code == 0, prepared
    return harness.command(
        folder, ["bash", "-ec", f"exec 2>&1\n{block.script}"], env, block.note("inject"), timeout=300
    )


def run_page(page, tiers, folder, only_line=None):
    """Yields each command of these tiers with its result."""
    shutil.copytree(harness.ROOT / "examples", folder / "examples")
    for block in blocks_of(page):
        if name := block.note("file"):
            (folder / name).write_text(block.text)
        elif block.is_command and block.tier in tiers and only_line in (None, block.line):
            yield block, run(block, folder)


def _unfolded(text):
    return " ".join(word for word in _MEASURED.sub("0", text).split() if word not in ("#", "\\") and word.strip("-"))


def first_line_not_printed(shown, printed):
    rest = _unfolded(printed)
    for line in shown.splitlines():
        for piece in map(_unfolded, line.split("...")):
            if piece not in rest:
                return line
            rest = rest[rest.index(piece) + len(piece) :]
    return None


def problems(block, result):
    if result.code != int(block.note("exit", 0)):
        yield f"exit {result.code}"
    if line := first_line_not_printed(block.output, result.out):
        yield f"it did not print: {line}"
    if "wide" not in block.notes:
        yield from (f"too wide: {line}" for line in result.out.splitlines() if len(line) > WIDTH and _is_ours(line))


def _is_ours(line):
    return not re.match(r"\[[WEI]\d|[WEI]\d{4} |netlab: |\[Gloo\]|\[rank\d", line)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        line_number = int(sys.argv[2]) if sys.argv[2:] else None
        for command, ran in run_page(Path(sys.argv[1]), ("cpu", "lab"), Path(temporary), line_number):
            print(f"=== line {command.line}: {command.text}{ran.out}", end="")
            print(*(f"!!! {problem}" for problem in problems(command, ran)), sep="\n", flush=True)
