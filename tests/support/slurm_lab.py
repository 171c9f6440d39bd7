"""A real one-node Slurm with a munge of its own, in a network namespace that reaches nothing else."""

import contextlib
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support import harness

NODE = "node0"
PATH = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"], "/usr/sbin"])
_ADDRESS = "10.77.9.1"  # Slurm resolves no name where there is only loopback
_CONF = """\
ClusterName=lab
SlurmctldHost={node}({address})
SlurmUser=root
AuthInfo=socket={home}/munge.socket
StateSaveLocation={home}/state
SlurmdSpoolDir={home}/spool
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/slurmd.pid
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
NodeName={node} NodeAddr={address} CPUs=2 Gres=gpu:3
PartitionName=lab Nodes={node} Default=YES
"""
_SETUP = f"""
hostname {NODE}
mount --bind "$1/hosts" /etc/hosts
ip link set lo up
ip link add eth0 type veth peer name eth1
ip addr add {_ADDRESS}/24 dev eth0
ip link set eth0 up
ip link set eth1 up
echo ready
exec cat
"""


@dataclass(frozen=True)
class Slurm:
    home: Path
    holder: int  # the process whose namespaces it lives in

    def inside(self, *argv):
        enter = ["nsenter", "--target", self.holder, "--net", "--uts", "--mount", "--wd=."]
        return [str(word) for word in (*enter, "env", f"SLURM_CONF={self.home}/slurm.conf", f"PATH={PATH}", *argv)]

    def ask(self, *argv):
        done = subprocess.run(self.inside(*argv), env=harness.environment(), capture_output=True, text=True, timeout=60)
        return done.stdout.strip()

    def state(self):
        return self.ask("sinfo", "--noheader", "--format", "%T")

    def set_prolog(self, command):
        (self.home / "prolog").write_text(f"#!/bin/sh\n{command}\n")
        (self.home / "prolog").chmod(0o755)

    def reset(self):
        self.set_prolog("true")
        self.ask("scancel", "--partition", "lab")
        wait_until(lambda: not self.ask("squeue", "--noheader"), "the jobs did not end")
        self.ask("scontrol", "update", f"NodeName={NODE}", "State=RESUME")
        wait_until(lambda: self.state() == "idle", f"the node is not idle; see the logs in {self.home}")


def wait_until(holds, otherwise, limit_s=90):
    deadline = time.monotonic() + limit_s
    while not holds():
        assert time.monotonic() < deadline, otherwise
        time.sleep(0.2)


@contextlib.contextmanager
def _running(argv, **options):
    with subprocess.Popen(argv, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextlib.contextmanager
def one_node():
    programs = ("slurmctld", "slurmd", "srun", "munged", "ip", "nsenter")
    if absent := [name for name in programs if not shutil.which(name, path=PATH)]:
        pytest.skip(f"needs {', '.join(absent)}: Debian's slurm-wlm, munge and iproute2")
    if os.geteuid():
        pytest.skip("needs root, to start Slurm in a network namespace")
    with contextlib.ExitStack() as stack:
        # Not under pytest's folder: munge wants its socket where all can reach it, and a socket's path is short.
        home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm")))
        home.chmod(0o755)
        (home / "hosts").write_text(f"127.0.0.1 localhost\n{_ADDRESS} {NODE} {socket.gethostname()}\n")
        (home / "slurm.conf").write_text(_CONF.format(home=home, node=NODE, address=_ADDRESS))
        # Slurm takes any device file for a GPU, and then sets a GPU job's variables.
        (home / "gres.conf").write_text("".join(f"Name=gpu File=/dev/{name}\n" for name in ("null", "zero", "full")))
        (home / "munge.key").touch(0o600)
        (home / "munge.key").write_bytes(os.urandom(128))
        setup = ["unshare", "--net", "--uts", "--mount", "sh", "-ec", _SETUP, "sh", home]
        holder = stack.enter_context(_running(setup, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env={"PATH": PATH}))
        assert holder.stdout.readline() == b"ready\n"
        slurm = Slurm(home, holder.pid)
        slurm.set_prolog("true")

        def start(*argv):
            log = stack.enter_context((home / f"{argv[0]}.log").open("w"))
            stack.enter_context(_running(slurm.inside(*argv), cwd=home, stdout=log, stderr=log, env={"PATH": PATH}))

        files = [f"--{name}-file={home}/munge.{name}" for name in ("key", "pid", "seed")]
        start("munged", "--foreground", f"--socket={home}/munge.socket", *files)
        wait_until((home / "munge.socket").exists, "munge did not start")
        start("slurmctld", "-D")
        start("slurmd", "-D")
        slurm.reset()
        yield slurm
