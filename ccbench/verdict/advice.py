"""What to do about a finding that gives no advice of its own.

docs/findings.md has the same table, and tests/verdict/test_advice.py keeps the two equal.
"""

from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

from ccbench.core.errors import Finding
from ccbench.core.statement import Statement
from ccbench.core.text import some

EXCLUDE = "exclude the host, and run `ccbench doctor` on it"
FIND_SLOW_HOST = "run `ccbench links --tolerance 5`, and then check the limit"
FIND_LOSSY_HOST = "run `ccbench links`: a receiver may be the one at fault"

ADVICE = {
    # Hosts, links and switches
    "*_host": EXCLUDE,
    "*_rank": "reseat or swap that rank's NIC, cable or GPU",
    "*_link": "trace the route between the two; inside a host, look at NVLink",
    "*_cut": "run `ccbench fabric`, which tests the switches",
    "*_rail": "look at that rail's switch, or at a setting of all hosts",
    "*_undecided": "scan more hosts, for longer, with nothing else running",
    "slow_group": "run those hosts again with other partners",
    "borderline_group": "run those hosts again with other partners",
    "slow_uplink": "look for uplinks that are down or degraded",
    "congestion": "look at ECMP hashing, adaptive routing and other jobs",
    "miscabled": "check its cable, or correct the topology",
    "high_latency": "look at the route, and at the CPUs' power saving",
    "unsteady": "match the times to the switches' logs, and to other jobs",
    "scattered": "look at routing and congestion",
    "slow_under_load": "look at routing and congestion",
    "slow_everywhere": "check the path with `--explain`, and then the limit",
    "slow_near_limit": "check the path with `--explain`, and then the limit",
    "port_down": "bring the port up",
    "unrouted_rails": "if the rails are not meant to connect, use `--scope scaleup,rail`",
    # Wrong data
    "wrong": "run `ccbench links`, which tells who corrupts the data",
    "wrong_compute": "exclude the host, and have that device replaced",
    "implementation": "for a collective, `ccbench verify --impl` finds the smallest case",
    # One host's devices and setup
    "set_up": "apply the fix that `ccbench doctor` names",
    "throttle": "check its cooling and power",
    "odd_one_out": "check its cooling and power",
    "slow_compute": "exclude the host; `ccbench probe gemm` shows its clocks",
    "counter": "send the vendor the port and the counts",
    "packet_loss": "send the vendor the port and the counts",
    "path": "run `ccbench doctor`, and apply the fix that it names",
    # Sweeps, races and tuning
    "late": "look at its CPU, its binding and its input, not at the links",
    "dip": "run it again; if it stays, try `--explain` or `ccbench tune`",
    "stall": "match its time to the switches' logs; run `links --duration`",
    "scaling": "run `ccbench links` on the hosts that the step added",
    # A job's traces
    "straggler": "look at its CPU, its binding and its input, not at the links",
    "moving_straggler": "look at the input pipeline",
    "heavy_stage": "split the model more evenly",
    "checkpoint": "save checkpoints in the background",
    "slower_during_job": "look at the switches' logs for that time",
    "slower_now": "run `ccbench links` on these hosts to find the slow one",
    "missing_rank": "look at that rank's stack and log",
    "mismatch": "look at that rank's stack and log",
    "frozen_rank": "look for errors of that rank's device, with `ccbench doctor`",
    # A suite's checks, and runs that are not whole
    "limit": FIND_SLOW_HOST,
    "ranks": "start a rank for each device; look for devices that are gone",
    "platform": "run it on what the suite is for, or choose another suite",
    "setup": "start two ranks or more, each with a device of its own",
    "refused": "change the check, so that it can run on these hosts",
    "rows": "fix the cause that the row gives, and run it again",
    "missing": "measure what is missing, or take it out of the suite",
    "unsupported": "leave it out, or try another `--backend`",
    "unchecked": "measure with the data check on, or write `check: false`",
    "incomplete": "fix what broke the run, and run it again",
    "inconclusive": "measure for longer, or on more hosts, with nothing else running",
    "out_of_time": "raise `--budget`",
}
"""By topic, or by a pattern for several topics. Topics that never fail a run have no entry."""


def usual_advice(topic: str) -> str:
    """A topic's own entry goes before a pattern: `missing_rank` is a hang, and no fault of a NIC as `*_rank` is."""
    if topic in ADVICE:
        return ADVICE[topic]
    return next((advice for pattern, advice in ADVICE.items() if fnmatchcase(topic, pattern)), "")


def statement_of(finding: Finding) -> Statement:
    said = finding.statement
    if said.advice or not finding.exit_code:
        return said
    return replace(said, advice=usual_advice(finding.topic))


def with_advice_on_blamed(said: Statement, blamed: Sequence[str], passed_without_them: bool = False) -> Statement:
    """A check does not send the user in search of a host once another check of the suite has named one."""
    if not blamed or said.advice not in (FIND_SLOW_HOST, FIND_LOSSY_HOST):
        return said
    if passed_without_them:
        return replace(said, advice="exclude the blamed hosts; the check passed without them")
    return replace(said, advice=f"run it again without {some(blamed, 2)}: one bad host can fail it")
