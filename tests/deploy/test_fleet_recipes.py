"""The recipes that keep a fleet, on made-up results. test_slurm.py runs next-groups.sh on a real Slurm."""

import os
import sys
from pathlib import Path

import pytest
import yaml

from tests.support.harness import ROOT
from tests.support.made_up_results import write_groups
from tests.support.stored_runs import cli

# It notes its arguments, and leaves the result of a job on those hosts. gpu03 is slow.
SBATCH = """#!/bin/bash
echo "$@" >> submitted
for word; do [[ $word != --nodelist=* ]] || hosts=${word#*=}; done
flock submitted python -m tests.support.made_up_results groups "${@: -1}" "$hosts" --slow gpu03
"""


@pytest.fixture
def next_groups(command, tmp_path):
    (tmp_path / "sbatch").write_text(SBATCH)
    (tmp_path / "sbatch").chmod(0o755)
    (tmp_path / "hosts.txt").write_text("gpu[01-06]\n")
    env = {"PATH": os.pathsep.join([str(tmp_path), str(Path(sys.executable).parent), os.environ["PATH"]])}
    return lambda *arguments: command([ROOT / "deploy/slurm/next-groups.sh", *arguments], env=env)


@pytest.mark.slow
def test_next_groups_runs_rounds_until_the_slow_host_is_blamed(next_groups, tmp_path):
    result = next_groups("results", 2, "--inventory", "hosts.txt", "--exclude-file", "bad-hosts")
    assert result.code == 1 and "1 blamed, 5 pass, of 6 hosts" in result.out, result
    assert (tmp_path / "bad-hosts").read_text() == "gpu03\n"
    assert "round 1: 3 groups" in result.err and "round 2: 2 groups" in result.err and "round 3" not in result.err
    jobs = (tmp_path / "submitted").read_text().splitlines()
    assert len(jobs) == 5 and all("--nodes=2" in job and job.endswith("group.sbatch results") for job in jobs)


def test_next_groups_submits_nothing_if_fleet_refuses(next_groups, tmp_path):
    result = next_groups("results", 2, "--inventory", "absent.txt")
    assert result.code == 2 and "absent.txt" in result.err and not (tmp_path / "submitted").exists(), result


def test_the_cronjobs_command_gives_the_same_verdict_hour_after_hour(tmp_path):
    lists, cronjob = yaml.safe_load_all((ROOT / "deploy/kubernetes/fleet-cronjob.yaml").read_text())
    pod = cronjob["spec"]["jobTemplate"]["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    assert {"name": "lists", "configMap": {"name": lists["metadata"]["name"]}} in pod["volumes"]
    program, *arguments = container["args"]
    for folder in (mount["mountPath"] for mount in container["volumeMounts"]):
        (tmp_path / folder[1:]).mkdir()
        arguments = [word.replace(folder, f"{tmp_path}{folder}") for word in arguments]
    for name, text in lists["data"].items():
        (tmp_path / "lists" / name).write_text(text)
    assert program == "ccbench" and cli(*arguments).code == 5  # before the first job

    write_groups(tmp_path / "results", ["gpu[01-08]", "gpu[09-16]"])
    for _ in range(2):  # the second time, its own files lie among the results
        said = cli(*arguments)
        assert (said.code, said.err) == (0, "") and "all 16 hosts pass" in said.out
    assert {"fleet-bad-hosts", "fleet.html", "fleet.prom"} <= {path.name for path in (tmp_path / "results").iterdir()}
