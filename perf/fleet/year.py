"""Time and memory of `ccbench fleet` on a year of nightly runs on 1,000 hosts of 8 GPUs, in each form that it may have.

python -m perf.fleet.year FOLDER [--nights 365] [FORM...]

Each night a host goes bad, and is fixed 20 nights later, so 2% are bad at any time. The files are made once.
"""

import argparse
import contextlib
import json
import os
import random
import subprocess
import sys
import time
from dataclasses import replace
from datetime import datetime, timedelta, timezone
from pathlib import Path

import psutil

from ccbench.accept.assess import assess_suite
from ccbench.core.errors import Finding, Topic
from ccbench.results.jsonl_format import jsonl_line
from ccbench.results.records import HostInfo, HostVerdict, Outcome, RankInfo, Run
from ccbench.results.stored import StoredRun
from tests.support.nccl_logs import group_log
from tests.support.scorecard.accept import suite_of
from tests.support.stored_runs import row

HOSTS = [f"gpu{number:04}" for number in range(1000)]
NIGHTS_BAD = 20
SUITE = [
    {"name": "each host", "test": "all_reduce", "size": "1G", "split": "node", "min_busbw": 340},
    {"name": "all hosts", "test": "all_reduce", "size": "1G", "min_busbw": 340},
]


def nights(count):
    """Each with its time, its random numbers, and each host's share of the usual speed."""
    rng = random.Random(0)
    going_bad = rng.choices(HOSTS, k=count + NIGHTS_BAD)
    for night in range(count):
        began = datetime.now(timezone.utc) - timedelta(days=count - night)
        yield began, rng, dict.fromkeys(HOSTS, 1.0) | dict.fromkeys(going_bad[night : night + NIGHTS_BAD], 0.6)


def groups(rng, speeds):
    hosts = rng.sample(HOSTS, len(HOSTS))
    for start in range(0, len(hosts), 4):
        group = hosts[start : start + 4]
        yield group, min(map(speeds.get, group)) * rng.gauss(1, 0.01)


def described(hosts, began, run_id, **fields):
    ranks = (
        RankInfo(rank=8 * at + gpu, host=host, local_rank=gpu, pid=1000 + gpu, device=f"cuda:{gpu}", device_name="H100")
        for at, host in enumerate(hosts)
        for gpu in range(8)
    )
    inventory = tuple(HostInfo(name=host, devices=8, versions={"nccl": "2.28.9", "driver": "580.65"}) for host in hosts)
    job = {"backend": "nccl", "device": "cuda", "nranks": 8 * len(hosts), "hosts": inventory, "ranks": tuple(ranks)}
    return Run(run_id=run_id, started=began.isoformat(timespec="seconds"), **{"command": "run"} | job | fields)


def as_lines(run, records, rows):
    records = [run, *records, Outcome(exit_code=0, text="", complete=True, rows=rows)]
    return "".join(jsonl_line(run.run_id, record) for record in records)


def whole_cluster(count, with_suite):
    suite, template = suite_of(SUITE), None
    for night, (began, rng, speeds) in enumerate(nights(count)):
        template = template or described(HOSTS, began, "")
        run = replace(template, run_id=f"night{night}", started=began.isoformat(timespec="seconds"))
        rows = [
            row(400 * speeds[host] * rng.gauss(1, 0.01), nranks=8, group=f"node:{at}", hosts=host, device_name="H100")
            for at, host in enumerate(HOSTS)
        ]
        if with_suite:
            run = replace(run, command="accept", settings={"suite": suite.record})
            rows = [replace(own, stage="each host") for own in rows]
            rows.append(row(400 * min(speeds.values()), nranks=8000, hosts=",".join(HOSTS), stage="all hosts"))
            ends = tuple(Finding(topic=Topic.FINISHED, text="", stage=check["name"]) for check in SUITE)
            stored = StoredRun(run=run, rows=tuple(rows), findings=ends)
            rows += assess_suite(suite, [stored]).rows
        verdicts = [HostVerdict(host=host, status="pass") for host in HOSTS]  # for their bulk; fleet does not use them
        yield as_lines(run, [*rows, *verdicts], len(rows))


def suite_files(folder, count):
    for night, text in enumerate(whole_cluster(count, with_suite=True)):
        (folder / f"{night}.jsonl").write_text(text)


def one_history(folder, count):
    with (folder / "history.jsonl").open("w") as file:
        file.writelines(whole_cluster(count, with_suite=False))


def group_files(folder, count):
    names = [f"HOST{at}" for at in range(4)]
    records = [
        row(nranks=32, hosts=",".join(names), device_name="H100"),
        *(HostVerdict(host=n, status="pass") for n in names),
    ]
    first, measured, rest = as_lines(described(names, datetime(2000, 1, 1), "RUN_ID"), records, 1).split("\n", 2)
    for night, (began, rng, speeds) in enumerate(nights(count)):
        (folder / str(night)).mkdir()
        for at, (group, speed) in enumerate(groups(rng, speeds)):
            own = json.loads(measured)
            own |= {"time_us": own["time_us"] / speed, "busbw_GBps": 400 * speed}
            text = "\n".join([first, json.dumps(own), rest]).replace("RUN_ID", f"{night}-{at}")
            for name, host in zip(names, group, strict=True):
                text = text.replace(name, host)
            (folder / str(night) / f"{at}.jsonl").write_text(text.replace("2000-01-01T00:00:00", began.isoformat()))


def group_logs(folder, count, sizes=(2**33,)):
    for night, (_, rng, speeds) in enumerate(nights(count)):
        (folder / str(night)).mkdir()
        for at, (group, speed) in enumerate(groups(rng, speeds)):
            group_log(folder / str(night) / f"{at}.log", group, speed, sizes, per_host=8)


FORMS = {
    "suites": suite_files,  # a whole-cluster `accept` a night
    "history": one_history,  # a whole-cluster `run --split node` a night, all in one file
    "groups": group_files,  # 250 four-host runs a night, a JSONL file each
    "logs": group_logs,  # likewise, as logs of nccl-tests with one size
    "sweeps": lambda folder, count: group_logs(folder, count, [2**power for power in range(3, 34)]),  # with 31 sizes
}


def _cpu_of_children_s():
    return os.times().children_user + os.times().children_system


def measure(folder):
    """The memory is the peak of the sum over all of its processes, with shared pages counted once."""
    began, peak, cpu_before_s = time.perf_counter(), 0, _cpu_of_children_s()
    process = psutil.Popen(
        [sys.executable, "-m", "ccbench", "fleet", folder, "--next", "4"],
        stderr=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        text=True,
    )
    while process.poll() is None:
        with contextlib.suppress(psutil.Error):
            peak = max(peak, sum(own.memory_full_info().pss for own in (process, *process.children())))
        time.sleep(0.25)
    took = f"{time.perf_counter() - began:.0f} s ({_cpu_of_children_s() - cpu_before_s:.0f} s of CPU)"
    return f"{took}, {peak / 1e6:.0f} MB; {process.stderr.read().splitlines()[-1]}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("forms", nargs="*", default=list(FORMS))
    parser.add_argument("--nights", type=int, default=365)
    options = parser.parse_intermixed_args()
    for form in options.forms:
        if not (folder := options.folder / f"{form}-{options.nights}").exists():
            folder.mkdir(parents=True)
            FORMS[form](folder, options.nights)
        sizes = [path.stat().st_size for path in folder.rglob("*") if path.is_file()]
        print(f"{form}: {len(sizes)} files of {sum(sizes) / 1e6:.0f} MB: {measure(folder)}", flush=True)


if __name__ == "__main__":
    main()
