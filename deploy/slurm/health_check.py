#!/usr/bin/env python3
"""Runs a suite on this node if it is idle, and drains it for a fault of its own. Exits 75 for a fault, else 0.

It imports nothing of ccbench, so that a broken installation is a line in the log and not a drained cluster.
"""

import argparse
import contextlib
import fcntl
import json
import os
import re
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any, TextIO

FAULT = 75
# Slurm narrows these to the coming job's devices. The suite is for the whole node, which nobody else is using.
JOBS_DEVICES = ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL", "ZE_AFFINITY_MASK")
HOLDING_STATES = "RUNNING,SUSPENDED,STOPPED,CONFIGURING,COMPLETING"

# Only these are held against the node. Any other failure may come from the suite, a neighbour or the installation.
# A start that stalls is not among them, since eight cold GPUs look just the same for most of a minute.
_FAULTY_RUN = {"no_device", "lost", "stuck", "device_error"}
_FAULTY_CHECK = {"limit", "rows", "ranks"}
_EXCUSED_CHECK = {"platform", "setup"}


class UndecidedError(Exception):
    """The node was not judged, for the reason given."""


def fault_in(records: list[dict[str, Any]]) -> str:
    """The reason to drain, from the JSONL of `ccbench accept`; empty for a pass."""
    findings = [record for record in records if record["kind"] == "finding"]
    failed = [record for record in records if record["kind"] == "check" and record["status"] != "ok"]
    for check in (check for check in failed if check["status"] != "inconclusive"):
        causes = set(check.get("causes", "").split("+"))
        faulty = check["status"] == "slow" or causes & _FAULTY_CHECK
        if check["status"] == "wrong" or (faulty and not causes & _EXCUSED_CHECK):
            return f"{check['check']}: {check['reason']}"
    for finding in findings:
        if finding.get("cause") in _FAULTY_RUN:
            return str(finding["text"]).partition("\n")[0]
    if failed:
        raise UndecidedError(f"{failed[0]['check']}: {failed[0]['reason']}")
    if not records or records[-1]["kind"] != "outcome" or records[-1]["exit_code"]:
        raise UndecidedError("ccbench gave no verdict")
    return ""


def run(command: list[str], limit_s: float) -> tuple[int, str]:
    """The exit code and output. It never waits for what it has killed, which inside a hung driver cannot die."""
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True
        )
        try:
            code = process.wait(limit_s)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            return -signal.SIGKILL, f"{command[0]} did not end in {limit_s:.0f} s"
        output.seek(0)
        return code, output.read().strip()


def require_no_other_job(node: str, limit_s: float) -> None:
    code, text = run(["squeue", "--noheader", "--all", "-w", node, "-t", HOLDING_STATES, "-o", "%A"], limit_s)
    if code:
        raise UndecidedError(f"cannot tell whether the node is idle: {text}")
    if others := sorted(set(text.split()) - {os.environ.get("SLURM_JOB_ID")}):
        raise UndecidedError(f"in use by job {', '.join(others)}")


def require_free_gpus(limit_s: float) -> None:
    """For users that Slurm does not know. Where nvidia-smi fails or hangs, the suite will say why."""
    with contextlib.suppress(FileNotFoundError):
        code, text = run(["nvidia-smi", "--query-compute-apps=pid", "--format=csv,noheader"], limit_s)
        if not code and (pids := re.findall(r"^\d+$", text, re.MULTILINE)):
            raise UndecidedError(f"a GPU is held by process {', '.join(sorted(set(pids)))}")


def find_fault(node: str, suite: str, limit_s: float) -> str:
    """Of the limit, the suite gets up to 75%, and each of the four short commands 5%."""
    require_no_other_job(node, 0.05 * limit_s)
    require_free_gpus(0.05 * limit_s)
    for name in JOBS_DEVICES:
        os.environ.pop(name, None)
    with tempfile.TemporaryDirectory() as folder:
        jsonl = Path(folder, "run.jsonl")
        limits = ["--timeout", f"{limit_s / 3:g}", "--deadline", f"{0.7 * limit_s:g}"]
        code, text = run(["ccbench", "accept", suite, "--jsonl", str(jsonl), *limits], 0.75 * limit_s)
        # What follows the last newline is a line that was cut off.
        lines = jsonl.read_text(encoding="utf-8").split("\n")[:-1] if jsonl.exists() else []
    if not lines:
        raise UndecidedError(text.rpartition("\n")[2] or f"ccbench exited with {code}")
    if fault := fault_in([json.loads(line) for line in lines]):
        require_no_other_job(node, 0.05 * limit_s)  # one that came meanwhile may be the cause
    return fault


def drain(node: str, fault: str, limit_s: float) -> str:
    """Returns a remark if it fails. A prolog's exit code then drains the node still, with Slurm's own reason."""
    reason = "ccbench: " + " ".join(fault.split())[:250]
    code, text = run(["scontrol", "update", f"NodeName={node}", "State=DRAIN", f"Reason={reason}"], limit_s)
    return f" (but scontrol failed: {text})" if code else ""


def take_turn(lock: TextIO, limit_s: float) -> None:
    """A job that arrives during a check waits here, so that it does not start on GPUs that the check has filled."""
    give_up_at, waited = time.monotonic() + limit_s, False
    while time.monotonic() < give_up_at:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            break
        except BlockingIOError:
            waited = True
            time.sleep(0.1)
    if waited:
        raise UndecidedError("another check was running")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite")
    parser.add_argument("--log", required=True, type=Path, help="gets a line for each check")
    parser.add_argument("--within", type=float, default=60, metavar="SECONDS", help="the limit on all of it (60)")
    options = parser.parse_args()
    node = os.environ.get("SLURMD_NODENAME") or socket.gethostname().partition(".")[0]
    options.log.touch(0o600)  # it is the lock too, which no user may take
    with options.log.open("a", encoding="utf-8") as log:
        try:
            take_turn(log, 0.95 * options.within)
            fault = find_fault(node, options.suite, options.within)
            verdict = f"DRAINED: {fault}" if fault else "passed"
        except (UndecidedError, OSError) as error:
            fault, verdict = "", f"not judged: {error}"
        if fault:
            verdict += drain(node, fault, 0.05 * options.within)
        line = f"{time.strftime('%Y-%m-%dT%H:%M:%S')} {node} job {os.environ.get('SLURM_JOB_ID', '-')}: {verdict}"
        print(line)
        log.write(line + "\n")
    return FAULT if fault else 0


if __name__ == "__main__":
    raise SystemExit(main())
