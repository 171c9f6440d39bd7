"""Every command, every output flag, whatever file is there and however the command ends: nothing is harmed.

The commands are given wrong data or slow results, so a file that reads as success afterwards is an earlier one's.
"""

import csv
import json
import os
import random
import subprocess
from typing import NamedTuple
from xml.etree import ElementTree

import pytest
import yaml

from ccbench.benchmarks.fabric.outputs import hostfile, topology_conf
from ccbench.benchmarks.registry import BENCHMARKS, row_kinds
from ccbench.cli.commands import commands
from ccbench.results import csv_format
from ccbench.settings.resolve import settings_of
from tests.support import earlier, file_faults
from tests.support import simulated_job as simulated
from tests.support.nccl_logs import pair_log
from tests.support.stored_runs import cli, row, run, save

COMMON = ("csv", "jsonl", "prometheus", "html")
VERDICTS = (*COMMON, "junit", "exclude_file")
FLIP = "faults:flip:1"
INPUTS = ("slow.jsonl", "good.jsonl", "a-b.log", "traces/trace_0.json")


class Command(NamedTuple):
    line: str
    outputs: tuple[str, ...]
    inject: str | None = None
    can_succeed: bool = False  # no fault reaches it, so a new file may say that all is well


COMMANDS = [
    Command("run --size 64 -n 2 -w 0", COMMON, FLIP),
    Command("links --size 64K -n 1", (*COMMON, "exclude_file"), "links_faults:corrupt:1"),
    Command("links --results a-b.log --scaleout-bw 400", (*COMMON, "exclude_file")),
    Command(
        "fabric --ranks-per-node 1 --size 64K --round-time 0.02",
        (*COMMON, "exclude_file", "hostfile", "export"),
        "fabric_faults:corrupt:1",
    ),
    Command("doctor", (*COMMON, "exclude_file"), can_succeed=True),
    Command("overlap --shape 48x32x16 --chunks 2 -n 2 -w 0", COMMON, can_succeed=True),
    Command("moe --tokens 8 --hidden 64 --experts 8 -n 1 -w 0", COMMON, "moe_faults:flip_bit:1:dispatch"),
    Command("probe gemm --duration 0.1 --nranks 1", COMMON, can_succeed=True),
    Command("replay step.yaml --samples 2", (*COMMON, "export"), FLIP),
    Command("replay traces --analyze", (*COMMON, "export"), can_succeed=True),
    Command("tune --size 64 -n 2 -w 0 --vary GLOO_X=1", (*COMMON, "export", "tuner_file"), FLIP),
    Command("preflight", (*COMMON, "exclude_file"), FLIP),
    Command("verify all_gather -d float --cases 1", COMMON, FLIP),
    Command("accept live.yaml", VERDICTS, FLIP),
    Command("accept suite.yaml --results slow.jsonl", VERDICTS),
    Command("accept --from-baseline good.jsonl", ("suite",)),
    Command("compare good.jsonl slow.jsonl", ("csv", "junit", "html")),
    Command("fleet slow.jsonl", VERDICTS),
    Command("report slow.jsonl", ("csv", "html", "prometheus")),
    Command("all_reduce_perf -b 64 -e 64 -g 2 --backend gloo -Z json", (*COMMON, "J", "X"), FLIP),
    Command("hccl_demo --test all_reduce --size 64 --loop 2 --nranks 2 --backend gloo", (*COMMON, "result_csv"), FLIP),
]
ENDS = ("its own end", "refusal", "full disk", "kill")
SUFFIXES = {"J": ".json", "export": ".yaml", "suite": ".yaml"}


def test_every_command_and_output_is_listed():
    assert {each.line.split()[0] for each in COMMANDS} >= set(commands()) - {"info", "shims"}
    for name, benchmark in BENCHMARKS.items():
        files = {key for key, setting in settings_of(*benchmark.groups).items() if setting.declared.metavar == "FILE"}
        assert files - {"workload", "topology"} == set(
            next(each for each in COMMANDS if each.line.startswith(name)).outputs
        )


def our_own(command, key):
    """What an earlier, successful run of this command left; None where it would have refused to touch that."""
    name = command.line.split()[0]
    if key == "csv" and name == "compare":
        return earlier.successes()["comparison"]
    if key == "csv" and name == "fleet":
        return "host,status,since,last_run,reason\na,pass,,,held to 1 check\n"
    if key == "csv":
        return csv_format.csv_line(csv_format.columns(row_kinds().get(name, row_kinds()["run"])))
    if name == "fabric" and key in ("hostfile", "export"):
        return "\n".join({"hostfile": hostfile, "export": topology_conf}[key]([])) + "\n"
    if key in ("export", "tuner_file"):
        step = "nranks: 2\nstep:\n  - {test: barrier, group: all}\n"
        return "# ccbench tune, run 1: gloo, 2 ranks\nexport GLOO_X=2\n" if name == "tune" else step
    others = {
        "jsonl": '{"kind": "finding", "run_id": "1", "topic": "note", "text": ""}\n',
        "J": "{}\n",
        "X": '[\n{"numCycle": 0}\n]\n',
        "result_csv": "all_reduce,0,float,64,2,1.0 GB/s,1.0 GB/s\n",
    }
    return (earlier.successes() | others).get(key)


def is_appended(command, key):
    return key in ("jsonl", "result_csv") or (key == "csv" and not command.line.startswith(("compare", "fleet")))


def assert_whole(key, text):
    assert text.endswith("\n") or not text or key == "html"
    if key == "html":
        assert text.rstrip().endswith("</html>")
    elif key == "junit":
        ElementTree.fromstring(text)
    elif key == "jsonl":
        assert all(json.loads(line)["run_id"] for line in text.splitlines())
    elif key == "csv":
        assert len({len(cells) for cells in csv.reader(text.splitlines())}) <= 1
    elif key in ("J", "X") and text:
        json.loads(text)
    elif key == "suite":
        assert yaml.safe_load(text)["checks"]


def reads_as_success(command, key, text):
    if key == "csv" and command.line.startswith("compare"):
        return text.endswith(",0\n")
    if key == "csv" and command.line.startswith("fleet"):
        return ",pass," in text
    signs = {
        "html": any(f": {word}</title>" in text for word in ("PASS", "MEASURED", "OK")),
        "junit": "<failure" not in text and "<error" not in text,
        "prometheus": any(f'verdict="{word}"}} 1' in text for word in ("pass", "measured")),
    }
    return signs.get(key, False)


@pytest.fixture
def folder(tmp_path):
    """With the inputs. The outputs go into `out`, which can be a disk of its own."""
    (tmp_path / "out").mkdir()
    (tmp_path / "suite.yaml").write_text(earlier.SUITE)
    (tmp_path / "live.yaml").write_text("checks:\n  - {name: a, size: 64, iters: 2, warmup: 0}\n")
    (tmp_path / "step.yaml").write_text("nranks: 2\nstep:\n  - {test: all_reduce, size: 64}\n")
    save(tmp_path / "good.jsonl", run(row()))
    save(tmp_path / "slow.jsonl", run(row(busbw=10, status="slow")))
    pair_log(tmp_path, "a", "b")
    simulated.write_dumps(tmp_path / "traces", simulated.run(2, [("all_reduce", simulated.neighbours(2, 2), 64)]))
    yield tmp_path
    if os.path.ismount(tmp_path / "out"):
        subprocess.run(["umount", tmp_path / "out"], check=True)


def make_small_disk(path):
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", path], capture_output=True).returncode:
        pytest.skip("a disk of its own needs the right to mount")


def fill(path, spare_bytes):
    status = os.statvfs(path)
    (path / "filler").write_bytes(bytes(max(0, status.f_bavail * status.f_frsize - spare_bytes)))


def arguments_of(command, names):
    flags = {"J": ["-J"], "X": ["-X"], "result_csv": ["--result_csv"], "suite": []}
    given = (word for key, name in names.items() for word in (*flags.get(key, ["--" + key.replace("_", "-")]), name))
    return [*command.line.split(), *given]


def names_of(command):
    return {key: f"out/{key}{SUFFIXES.get(key, '')}" for key in command.outputs}


CASES = [
    # Every day: one seed of each end, and two of a kill, of which the first is as early as can be.
    pytest.param(
        command,
        end,
        seed,
        id=f"{command.line[:24]}-{end}-{seed}",
        marks=[pytest.mark.lab] if seed > int(end == "kill") else [],
    )
    for command in COMMANDS
    for end in ENDS
    for seed in range({"kill": 8, "full disk": 4}.get(end, 2))
]


@pytest.mark.slow
@pytest.mark.parametrize(("command", "end", "seed"), CASES)
def test_our_own_files_stay_or_are_whole_and_no_earlier_pass_remains(folder, command, end, seed):
    draw, names = random.Random(f"{command.line} {end} {seed}"), names_of(command)
    if end == "full disk":
        make_small_disk(folder / "out")
    before = {key: text for key in names if (text := our_own(command, key)) is not None and draw.random() < 0.8}
    for key, text in before.items():
        (folder / names[key]).write_text(text)
        os.utime(folder / names[key], (0, 0))
    if end == "full disk":
        fill(folder / "out", draw.choice([0, 0, 4096, 16384]))
    slip = [draw.choice(["--no-such-flag", "--nranks=many"])] if end == "refusal" else []
    kill_step = draw.randrange(1 + 11 * min(seed, 1)) if end == "kill" else None
    result = file_faults.run(folder, [*arguments_of(command, names), *slip], command.inject, kill_step, INPUTS)

    codes = {"refusal": {2}, "full disk": {0, 1, 3, 4, 5}, "kill": {-9, 0, 1, 4, 5} if seed else {-9}}.get(
        end, {0, 1, 4, 5}
    )
    codes |= {2} if command.line.startswith("probe") else set()  # on the CPU its one row is unsupported
    assert result.code in codes and "Traceback" not in result.err and not result.left, result
    for key, name in names.items():
        if not (folder / name).exists():
            assert key not in before, f"{key} was deleted"
            continue
        text = (folder / name).read_text()
        if text != before.get(key):
            assert_whole(key, text)
        if is_appended(command, key) or key == "J":
            assert text.startswith(before.get(key, ""))
        if end == "refusal" and not reads_as_success(command, key, before.get(key, "")) and key != "exclude_file":
            assert text == before.get(key), f"a refused command changed {key}"
        if reads_as_success(command, key, text):
            assert (command.can_succeed and text != before.get(key)) or result.code == 0, (key, result)
        if key == "exclude_file" and end != "full disk":  # an empty file has no block to use
            is_the_earlier = key in before and (folder / name).stat().st_mtime == 0
            assert not is_the_earlier and (result.code not in (2, 3) or text == "unknown\n")


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command.line[:24])
@pytest.mark.parametrize("slip", [[], ["--no-such-flag"]], ids=["as it is", "refused anyway"])
def test_another_programs_file_or_an_input_is_never_touched(folder, monkeypatch, command, slip):
    monkeypatch.chdir(folder)
    inputs = [word for word in command.line.split() if (folder / word).is_file()]
    for key, name in names_of(command).items():
        for text in earlier.LOOKALIKES.get(key, ()):  # -J has none: it gives the new file a number
            (folder / name).write_text(text)
            for target in [name, *inputs]:
                before = {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
                said = cli(*arguments_of(command, {key: target}), *slip)
                assert said.code == 2 and said.err.count("\n") == 1, (key, target, said)
                assert {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()} == before
