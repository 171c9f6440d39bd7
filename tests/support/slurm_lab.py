"""A real Slurm with a munge of its own. Each node is a network namespace, on a switch that reaches nothing else."""

import contextlib
import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support import harness
from tests.support.harness import wait_until

NODE = "node0"
PATH = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"], "/usr/sbin"])
_CONF = """\
ClusterName=lab
SlurmctldHost={node}({address})
SlurmUser=root
AuthInfo=socket={home}/munge.socket
StateSaveLocation={home}/state
SlurmdSpoolDir={home}/spool-%n
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/slurmd-%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0
ReturnToService=2
GresTypes=gpu
MailProg=/bin/true
Prolog={home}/prolog
PrologFlags=Alloc
{nodes}
PartitionName=lab Nodes=ALL Default=YES
"""
_PLUG_IN = """
hostname $0
mount --bind "$1/hosts" /etc/hosts
ip link set lo up
ip link add eth0 type veth peer name $0 netns $3
nsenter --target $3 --net ip link set $0 master br0 up
ip addr add $2/24 dev eth0
ip link set eth0 up
"""


@dataclass(frozen=True)
class Slurm:
    home: Path
    holders: dict  # for each node, the process whose namespaces it lives in

    def inside(self, *argv, node=NODE):
        enter = ["nsenter", "--target", self.holders[node], "--net", "--uts", "--mount", "--wd=."]
        return [str(word) for word in (*enter, "env", f"SLURM_CONF={self.home}/slurm.conf", f"PATH={PATH}", *argv)]

    @property
    def remote_shell(self):
        """In place of ssh, for an mpirun outside Slurm. Like ssh, it sets HOME and passes no variable on."""
        return self.home / "rsh"

    def write_remote_shell(self):
        ways = (
            f'{node}) exec env -i HOME=~ {shlex.join(self.inside(node=node))} sh -c "$*";;' for node in self.holders
        )
        self.remote_shell.write_text(f"#!/bin/sh\nnode=$1; shift\ncase $node in {' '.join(ways)} esac\nexit 255\n")
        self.remote_shell.chmod(0o755)

    def ask(self, *argv):
        done = subprocess.run(self.inside(*argv), env=harness.environment(), capture_output=True, text=True, timeout=60)
        return done.stdout.strip()

    def submit(self, folder, *argv, env=None, inject=None):
        """Waits, and returns the result with the job's log. `sbatch --wait` would sleep for half a minute."""
        start = self.inside("sbatch", "--parsable", *argv)
        job = subprocess.check_output(start, cwd=folder, env=harness.environment(env, inject), text=True).strip()
        wait_until(lambda: not self.ask("squeue", "--noheader"), "the job did not end", 180)
        code = re.search(r"ExitCode=(\d+):0", self.ask("scontrol", "show", "job", job))[1]
        return harness.Result([int(code)], next(folder.glob(f"*-{job}.*")).read_text(), "", folder, [])

    def state(self):
        return self.ask("sinfo", "--noheader", "--format", "%T")

    def set_prolog(self, command):
        (self.home / "prolog").write_text(f"#!/bin/sh\n{command}\n")
        (self.home / "prolog").chmod(0o755)

    def reset(self):
        self.set_prolog("true")
        self.ask("scancel", "--partition", "lab")
        wait_until(lambda: not self.ask("squeue", "--noheader"), "the jobs did not end")
        self.ask("scontrol", "update", f"NodeName={','.join(self.holders)}", "State=RESUME")
        wait_until(lambda: self.state() == "idle", f"a node is not idle; see the logs in {self.home}")


@contextlib.contextmanager
def _running(argv, **options):
    with subprocess.Popen(argv, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextlib.contextmanager
def cluster(count=1, topology=""):
    """`topology` is the text of a topology.conf."""
    programs = ("slurmctld", "slurmd", "srun", "munged", "ip", "nsenter")
    if absent := [name for name in programs if not shutil.which(name, path=PATH)]:
        pytest.skip(f"needs {', '.join(absent)}: Debian's slurm-wlm, munge and iproute2")
    if os.geteuid():
        pytest.skip("needs root, to start Slurm in network namespaces")
    addresses = {f"node{n}": f"10.77.9.{n + 1}" for n in range(count)}
    with contextlib.ExitStack() as stack:
        # Not under pytest's folder: munge wants its socket where all can reach it, and a socket's path is short.
        home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm")))
        _configure(home, addresses)
        if topology:
            (home / "topology.conf").write_text(topology)
            with (home / "slurm.conf").open("a") as conf:
                conf.write("TopologyPlugin=topology/tree\n")

        def hold(node, script, *arguments):
            argv = ["unshare", "--net", "--uts", "--mount", "sh", "-ec", f"{script}\necho ready; exec cat", node]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            holder = stack.enter_context(_running([*argv, *map(str, arguments)], env={"PATH": PATH}, **pipes))
            assert holder.stdout.readline() == b"ready\n"
            return holder.pid

        switch = hold("switch", "ip link add br0 up type bridge")
        slurm = Slurm(home, {node: hold(node, _PLUG_IN, home, address, switch) for node, address in addresses.items()})
        slurm.set_prolog("true")
        slurm.write_remote_shell()

        def start(*argv, node=NODE):
            log = stack.enter_context((home / f"{argv[0]}-{node}.log").open("w"))
            argv = slurm.inside(*argv, node=node)
            stack.enter_context(_running(argv, cwd=home, stdout=log, stderr=log, env={"PATH": PATH}))

        files = [f"--{name}-file={home}/munge.{name}" for name in ("key", "pid", "seed")]
        start("munged", "--foreground", f"--socket={home}/munge.socket", *files)
        wait_until((home / "munge.socket").exists, "munge did not start")
        start("slurmctld", "-D")
        for node in addresses:
            start("slurmd", "-D", node=node)
        slurm.reset()
        yield slurm


def _configure(home, addresses):
    home.chmod(0o755)
    hosts = "".join(f"{address} {node}\n" for node, address in addresses.items())
    (home / "hosts").write_text(f"127.0.0.1 localhost\n{hosts}{addresses[NODE]} {socket.gethostname()}\n")
    nodes = "".join(f"NodeName={node} NodeAddr={address} CPUs=2 Gres=gpu:3\n" for node, address in addresses.items())
    (home / "slurm.conf").write_text(_CONF.format(home=home, node=NODE, address=addresses[NODE], nodes=nodes))
    # Slurm takes any device file for a GPU, and then sets a GPU job's variables.
    (home / "gres.conf").write_text("".join(f"Name=gpu File=/dev/{name}\n" for name in ("null", "zero", "full")))
    (home / "munge.key").touch(0o600)
    (home / "munge.key").write_bytes(os.urandom(128))
