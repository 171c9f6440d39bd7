"""Runs ccbench as real processes and reads back what they left."""

import contextlib
import csv
import json
import multiprocessing
import multiprocessing.forkserver
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

from ccbench.job.listener import reserve_port

ROOT = Path(__file__).parents[2]
SHARED = ROOT.parent / "shared"
NETLAB = ROOT / "tests/support/netlab"
CCBENCH = [sys.executable, "-m", "ccbench"]
TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node"]
MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "-np"]
FILES = ["--csv", "rows.csv", "--jsonl", "run.jsonl"]
FOR_EVERY_PROCESS = {}  # variables that a fixture gives the processes of a test, and not pytest's own
_RESERVATIONS = []
_FOREIGN = (
    "COLUMNS",
    "CCBENCH_",
    "HCCL_",
    "NCCL_TESTS_",
    "SLURM_",
    "OMPI_COMM",
    "PMI",
    "MASTER_",
    "RANK",
    "WORLD_SIZE",
    "LOCAL_",
)


@dataclass
class Result:
    codes: list  # one for each process that the test started; None for one that it had to kill
    out: str
    err: str
    folder: Path
    left: list  # the ids of the processes that outlived the run

    @property
    def code(self):
        (code,) = set(self.codes)
        return code

    @property
    def rows(self):
        """Of rows.csv, as text."""
        with (self.folder / "rows.csv").open(newline="") as file:
            return list(csv.DictReader(file))

    def records(self, kind=None):
        """Of run.jsonl."""
        records = [json.loads(line) for line in (self.folder / "run.jsonl").read_text().splitlines()]
        return [record for record in records if kind in (None, record["kind"])]

    def __repr__(self):
        return f"exit {self.codes}\n{self.out[-3000:]}\n{self.err[-3000:]}"


def environment(extra=None, inject=None):
    env = {name: value for name, value in os.environ.items() if not name.startswith(_FOREIGN)}
    paths = [ROOT, env.get("PYTHONPATH"), ROOT / "tests/support/inject" if inject else None]
    env |= FOR_EVERY_PROCESS
    env["PYTHONPATH"] = os.pathsep.join(str(path) for path in paths if path)
    return env | ({"INJECT": inject} if inject else {}) | {name: str(value) for name, value in (extra or {}).items()}


def free_port():
    """It stays reserved for the next few tests, so that no test that runs beside this one is given it."""
    if len(_RESERVATIONS) == 8:
        _RESERVATIONS.pop(0).close()
    _RESERVATIONS.append(reserve_port())
    return _RESERVATIONS[-1].getsockname()[1]


def wait_until(holds, otherwise, limit_s=90, every_s=0.2):
    deadline = time.monotonic() + limit_s
    while not holds():
        assert time.monotonic() < deadline, otherwise
        time.sleep(every_s)


def rank_variables(rank, nranks, port):
    return {"RANK": rank, "WORLD_SIZE": nranks, "LOCAL_RANK": rank, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port}


def _leftovers(folder):
    """Ends the processes that this test started in its own folder and that are still there."""

    def there():
        found = psutil.process_iter(["cwd", "status"])
        return [
            p for p in found if p.info["cwd"] == str(folder) and p.info["status"] != "zombie" and p.pid != os.getpid()
        ]

    deadline = time.monotonic() + 3
    while any(p.info["status"] != "stopped" for p in there()) and time.monotonic() < deadline:
        time.sleep(0.1)
    left = there()
    pids = [process.pid for process in left]
    for process in left:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    return pids


def command(folder, argv, env=None, inject=None, timeout=180):
    """Runs any command line in the folder, as a user would."""
    with (folder / "stdout").open("w+") as out, (folder / "stderr").open("w+") as err:
        argv = [str(word) for word in argv]
        process = subprocess.Popen(argv, cwd=folder, env=environment(env, inject), stdout=out, stderr=err)
        try:
            code = process.wait(timeout)
        except subprocess.TimeoutExpired:
            code = None
        left = _leftovers(folder)
        process.wait()
    return Result([code], (folder / "stdout").read_text(), (folder / "stderr").read_text(), folder, left)


def be_rank(folder, arguments, env):
    os.environ.clear()
    os.environ.update(env)
    os.chdir(folder)
    for number, name in ((1, "stdout"), (2, "stderr")):
        os.dup2(os.open(name, os.O_WRONLY | os.O_APPEND), number)
    if env.get("INJECT"):
        from tests.support import faults

        faults.arm()
    from ccbench.cli.main import main

    sys.argv = ["ccbench", *arguments]
    main()


def fork_server():
    """Its processes start with torch loaded."""
    os.environ["OMP_NUM_THREADS"] = "1"
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(
        [
            "torch.distributed",
            "numpy",
            "typer",
            "yaml",
            "tabulate",
            "psutil",
            "msgspec",
            "pydantic.types",
            "typer._adapters",
        ]
    )
    here = Path.cwd()
    os.chdir(ROOT)  # started in a test's folder, the server would be ended as that test's leftover
    multiprocessing.forkserver.ensure_running()
    os.chdir(here)
    return context


def result_in(folder, codes):
    left = _leftovers(folder)
    return Result(codes, (folder / "stdout").read_text(), (folder / "stderr").read_text(), folder, left)


def job(
    folder,
    arguments,
    nranks=2,
    env=None,
    inject=None,
    each=None,
    absent=(),
    stuck=(),
    hosts=None,
    timeout=120,
    meanwhile=None,
):
    """Runs the ranks under plain RANK and WORLD_SIZE, forked from a process that has torch loaded: ten times quicker.

    `each` gives single ranks further variables, `hosts` names each rank's host, `absent` ranks are not started and
    `stuck` ones not waited for. `meanwhile` is called with each rank's process, once all are started.
    """
    context = fork_server()
    for name in ("stdout", "stderr"):
        (folder / name).write_text("")
    port, ranks = free_port(), {}
    for rank in set(range(nranks)) - set(absent):
        own = rank_variables(rank, nranks, port) | ({"CCBENCH_HOST_NAME": hosts[rank]} if hosts else {})
        own = environment(own | (env or {}) | (each or {}).get(rank, {}), inject)
        ranks[rank] = context.Process(target=be_rank, args=(folder, [str(word) for word in arguments], own))
        ranks[rank].start()
    if meanwhile:
        meanwhile(ranks)
    deadline = time.monotonic() + timeout
    for rank in set(ranks) - set(stuck):
        ranks[rank].join(max(0, deadline - time.monotonic()))
    codes = [ranks[rank].exitcode for rank in sorted(set(ranks) - set(stuck))]
    return result_in(folder, codes)
