"""A random rank is killed, stopped, signalled or starved at a random moment of a suite."""

import contextlib
import csv
import json
import random
import signal
import time
from dataclasses import dataclass
from xml.etree import ElementTree

import psutil
import pytest

from tests.support.harness import FILES, wait_until

pytestmark = pytest.mark.lab
TIMEOUT_S = 4
IN_TIME_S = 3 * TIMEOUT_S + 10  # from the fault to the last exit
# The second check has other variables, and so fresh workers.
SUITE = """\
checks:
  - {name: first, test: [all_reduce, send_recv], size: 1K, iters: 5, warmup: 1}
  - {name: second, test: all_gather, size: [1K, 64K], iters: 5, warmup: 1, env: {NCCL_ALGO: Ring}}
"""
LAYOUTS = (["a", "b"], ["a", "b", "c"], ["a", "a", "b"])
KINDS = ("SIGKILL", "SIGSEGV", "SIGSTOP", "pause", "starve", "SIGTERM", "SIGINT", "SIGHUP")


@dataclass(frozen=True)
class Fault:
    hosts: list
    rank: int
    kind: str
    whom: str
    after_rows: int  # -1 is as the ranks start, 0 once they have met. So a busy machine tries the same moments
    delay_s: float
    lasts_s: float  # of a pause or a starvation

    @classmethod
    def drawn(cls, seed):
        luck = random.Random(seed)
        hosts, whom = luck.choice(LAYOUTS), luck.choice(["worker", "supervisor", "both"])
        after_rows = luck.randint(-1, 3)
        delay_s = luck.uniform(0, 0.03 if after_rows >= 0 else 1)
        rank, lasts_s = luck.randrange(len(hosts)), luck.uniform(0.1, 2) * TIMEOUT_S
        return cls(hosts, rank, KINDS[seed % len(KINDS)], whom, after_rows, delay_s, lasts_s)


def send(processes, number):
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.send_signal(number)


def strike(fault, ranks, folder):
    """Returns the processes that it hit; None if the run had broken by itself."""
    record, victim = folder / "run.jsonl", psutil.Process(ranks[fault.rank].pid)

    def is_due():
        rows = record.read_text().count('"kind": "sweep"') if record.exists() else -1
        return rows >= fault.after_rows or not ranks[fault.rank].is_alive()

    def targets():
        with contextlib.suppress(psutil.NoSuchProcess):
            workers = [child for child in victim.children() if child.status() != "zombie"]
            return {"worker": workers, "supervisor": [victim], "both": [victim, *workers]}[fault.whom]
        return [victim]

    wait_until(is_due, "the run did not get that far", every_s=0.005)
    time.sleep(fault.delay_s)
    wait_until(lambda: targets() or not ranks[fault.rank].is_alive(), "no worker came", every_s=0.005)
    if record.exists() and '"topic": "failure"' in record.read_text():
        return None
    hit, until = targets(), time.monotonic() + fault.lasts_s
    if fault.kind.startswith("SIG"):
        send(hit, signal.Signals[fault.kind])
        return hit
    while time.monotonic() < until:  # starved, it runs for a fiftieth of the time
        send(hit, signal.SIGSTOP)
        time.sleep(fault.lasts_s if fault.kind == "pause" else 0.5)
        send(hit, signal.SIGCONT)
        time.sleep(0.01)
    return hit


@pytest.mark.parametrize("seed", range(200))
def test_the_run_ends_in_time_leaves_nothing_torn_and_excludes_no_innocent_host(job, tmp_path, seed):
    fault, seen = Fault.drawn(seed), {}
    (tmp_path / "suite.yaml").write_text(SUITE)

    def meanwhile(ranks):
        hit, began = strike(fault, ranks, tmp_path), time.monotonic()
        is_frozen = hit and fault.kind == "SIGSTOP" and fault.whom != "worker"
        for rank in sorted(ranks, key=lambda rank: rank == fault.rank):
            if rank == fault.rank and is_frozen:  # as a launcher wakes it, once the others have gone
                send(hit, signal.SIGCONT)
            ranks[rank].join(max(0, began + IN_TIME_S - time.monotonic()))
        seen.update(hit=hit, took_s=time.monotonic() - began)

    outputs = [*FILES, "--junit", "junit.xml", "--exclude-file", "bad-hosts"]
    arguments = ["accept", "suite.yaml", "--timeout", TIMEOUT_S, *outputs]
    result = job(arguments, len(fault.hosts), hosts=fault.hosts, meanwhile=meanwhile, timeout=0)
    said = fault, result
    print(f"{fault}: exit {result.codes} after {seen['took_s']:.1f} s")
    if seen["hit"] is None:
        pytest.skip(f"this machine is so busy that the run stood still for {TIMEOUT_S} s before the fault")

    assert None not in result.codes and not result.left, said
    others = [code for rank, code in enumerate(result.codes) if rank != fault.rank]
    assert set(others) <= {0, 3} and "internal error" not in result.err and "Traceback" not in result.err, said

    texts = {path.name: path.read_text() for path in tmp_path.iterdir()}
    assert all(text.endswith("\n") for name, text in texts.items() if text), said
    records = [json.loads(line) for line in texts.get("run.jsonl", "").splitlines()]
    assert len({len(row) for row in csv.reader(texts.get("rows.csv", "").splitlines())}) <= 1, said
    totals = ElementTree.fromstring(texts["junit.xml"]).attrib if "junit.xml" in texts else {}
    is_green = totals.get("failures") == totals.get("errors") == "0"

    excluded = set(texts["bad-hosts"].split())
    assert excluded <= {fault.hosts[fault.rank], "unknown"}, said
    checks_passed = [record["status"] for record in records if record["kind"] == "check"] == ["ok", "ok"]
    assert checks_passed or (excluded and not is_green and 0 not in others), said
    if set(result.codes) == {0}:
        assert is_green and not excluded and records[-1]["complete"], said
