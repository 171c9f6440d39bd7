"""Records real training jobs on four shaped hosts, replays them there, and holds the result to what is known.

accuracy:    DDP, FSDP2 and tensor by data parallelism, from the profiler and from the flight recorder. The step must be
             within 10% of the job's transfer time, and calls and bytes as the model's shape gives them.
conclusions: a delayed rank, a link that was slow during the job, and healthy jobs.

Needs root. Exits 1 on a miss.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[2]
WIDTH, BATCH, STEPS, LAYERS = 512, 256, 5, 3
LAYER_BYTES, ACTIVATION_BYTES = 2 * WIDTH * WIDTH * 4, BATCH * WIDTH * 4
A_STEP = {  # calls and bytes. FSDP gathers each layer twice and reduces it once; the input needs no gradient
    "ddp": (LAYERS, LAYERS * LAYER_BYTES),
    "fsdp": (3 * LAYERS, 3 * LAYERS * LAYER_BYTES),
    "tp_dp": (5 * LAYERS - 1, 3 * LAYERS * LAYER_BYTES // 2 + (2 * LAYERS - 1) * ACTIVATION_BYTES),
}
EXPECTED = {"late-rank": [("straggler", [1])], "slow-link": [("slower_during_job", [])], "healthy": []}
BLAMES = ("straggler", "slower_during_job")


def on_netlab(rate: str, faults: list[str], *arguments: object) -> subprocess.CompletedProcess[str]:
    command = [
        ROOT / "tests/support/netlab",
        "--rate",
        rate,
        "--timeout",
        900,
        *faults,
        "--",
        sys.executable,
        "-m",
        *arguments,
    ]
    return subprocess.run(list(map(str, command)), cwd=ROOT, capture_output=True, text=True)


def record(rate: str, job: str, folder: Path, faults: list[str], *more: str) -> None:
    shape = "--width", WIDTH, "--batch", BATCH, "--steps", STEPS, "--bucket-mb", 2
    if (done := on_netlab(rate, faults, "tests.support.training_job", job, folder, *shape, *more)).returncode:
        sys.exit(f"exit {done.returncode}: {done.stderr}")


def replay(rate: str, traces: Path) -> tuple[list[dict], list[dict]]:
    done = on_netlab(rate, [], "ccbench", "replay", traces, "--bucket", 0, "--jsonl", "-")
    records = [json.loads(line) for line in done.stdout.splitlines()]
    rows, findings = ([record for record in records if record["kind"] == kind] for kind in ("replay", "finding"))
    if not rows or any(row["wrong"] for row in rows):
        sys.exit(f"exit {done.returncode}: {done.stderr}")
    return [row for row in rows if row["calls_a_step"]], findings


def accuracy(rate: str, job: str, folder: Path) -> bool:
    record(rate, job, folder, [])
    met, job_us = True, None
    for way in ("profiler", "dump"):
        rows, _ = replay(rate, folder / way)
        job_us = job_us or rows[0]["observed_step_us"]  # gloo's dumps have no durations
        # A dump has two more steps, from before the profiler. In the first of them DDP has one bucket for all.
        steps = STEPS if way == "profiler" else STEPS + (1 if job == "ddp" else 2)
        found = sum(row["calls"] for row in rows), sum(row["calls"] * row["size_bytes"] for row in rows)
        exact = found == tuple(steps * amount for amount in A_STEP[job])
        # Nor does a dump mark steps, so DDP's equal buckets each look like one.
        here_us = rows[0]["step_us"] * A_STEP[job][0] / sum(row["calls_a_step"] for row in rows)
        off = here_us / job_us - 1
        print(
            f"{job} from the {way}: {here_us / 1e3:.1f} ms against {job_us / 1e3:.1f} ({off:+.1%}); "
            f"{found[0]} calls, {found[1]} bytes: {'exact' if exact else 'WRONG'}",
            flush=True,
        )
        met &= exact and abs(off) <= 0.1
    return met


def conclusions(rate: str, jobs: list[str], fault: str, folder: Path) -> list[bool]:
    names = [f"{job}.{number}" for number, job in enumerate(jobs)]
    slow_link = ["--slow", f"2={float(rate) / 2}"] if fault == "slow-link" else []
    folders = [folder / name for name in names] if len(names) > 1 else [folder]
    record(rate, ",".join(names), folder, slow_link, *(["--late", "1=0.3"] if fault == "late-rank" else []))
    done = on_netlab(rate, [], "perf.replay.in_turn", *folders)
    if not all((own / "replay.jsonl").exists() for own in folders):
        sys.exit(done.stderr)
    met = []
    for name, own in zip(names, folders, strict=True):
        records = map(json.loads, (own / "replay.jsonl").read_text().splitlines())
        findings = [record for record in records if record["kind"] == "finding"]
        blamed = [(finding["topic"], finding["ranks"]) for finding in findings if finding["topic"] in BLAMES]
        met.append(blamed == EXPECTED[fault] and all(finding["topic"] != "failure" for finding in findings))
        said = [f"{finding['topic']}: {finding['text']}" for finding in findings if "cpu" not in finding["topic"]]
        print(f"{name}, {fault}: {'right' if met[-1] else 'WRONG'}", *said, sep="\n  ", flush=True)
    return met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["accuracy", "conclusions"])
    parser.add_argument("--jobs", default=",".join(A_STEP))
    parser.add_argument("--faults", default="late-rank,slow-link,healthy")
    parser.add_argument("--healthy-runs", type=int, default=10, help="in all, taking the jobs in turn")
    parser.add_argument("--rate", default="400", help="of the links, in Mbit/s")
    parser.add_argument("--keep", type=Path, help="a folder for the traces")
    options = parser.parse_args()
    jobs, faults = options.jobs.split(","), options.faults.split(",")
    with tempfile.TemporaryDirectory() as scratch:
        top = options.keep or Path(scratch)
        if options.what == "accuracy":
            met = [accuracy(options.rate, job, top / job) for job in jobs]
        else:
            healthy = [jobs[number % len(jobs)] for number in range(options.healthy_runs)]
            cases = ((healthy if fault == "healthy" else jobs, fault, top / fault) for fault in faults)
            met = [right for case in cases for right in conclusions(options.rate, *case)]
    print(f"{sum(met)} of {len(met)} met")
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
