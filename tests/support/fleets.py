"""Made-up nights of a fleet for the tests of `ccbench fleet`, and a way to read its answer."""

import csv
from dataclasses import dataclass

from tests.support.stored_runs import cli, row, run, save

SLOW = 200.0


def job(day, hosts, busbw=400.0, *more, end=True, **fields):
    """The records of a plain all_reduce on two ranks of each host, at noon on that day of January 2026."""
    ranks = [host for host in hosts for _ in range(2)]
    measured = row(busbw, nranks=len(ranks), hosts=",".join(hosts), **fields)
    return run(measured, *more, hosts=ranks, end=end, started=noon(day))


def wrong_job(day, hosts):
    return job(day, hosts, wrong=3, status="wrong")


def noon(day):
    return f"2026-01-{day:02}T12:00:00+00:00"


@dataclass
class Answer:
    code: int
    hosts: dict  # each one's line of the CSV
    err: str

    def having(self, status):
        return [host for host, line in self.hosts.items() if line["status"] == status]

    @property
    def not_passing(self):
        return {host: line["status"] for host, line in self.hosts.items() if line["status"] != "pass"}


def fleet(*arguments):
    said = cli("fleet", *arguments, "--csv", "-")
    assert said.code != 2, said.err
    return Answer(said.code, {line["host"]: line for line in csv.DictReader(said.out.splitlines())}, said.err)


def fleet_of(folder, *jobs, repaired="", flags=()):
    (folder / "repaired").write_text(repaired)
    return fleet(save(folder / "history.jsonl", *jobs), "--repaired", folder / "repaired", *flags)
