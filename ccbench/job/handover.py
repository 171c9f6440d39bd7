"""`preflight -- COMMAND`: after a verdict that lets it start, the job takes this process's place."""

import os
import resource
import shutil
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

from ccbench.core.errors import LETS_JOB_START, BrokenError, Exit, FlagError, UsageError
from ccbench.core.interrupts import IGNORED_AT_START
from ccbench.job.diagnostics import say
from ccbench.job.launchers import Identity


class Handover:
    def __init__(self, command: Sequence[str], backend: str, identity: Identity | None) -> None:
        """Notes what the launcher gave this process, before a launch changes any of it."""
        self._command, self._environment = list(command), dict(os.environ)
        self._speaks = identity is None or identity.rank == 0
        self._open_files = resource.getrlimit(resource.RLIMIT_NOFILE)
        if not shutil.which(command[0]):
            raise FlagError(f"the job's command {command[0][:60]!r} is not on PATH, or is not executable")
        # Under mpirun a process can start MPI only once, and that is the job's to do.
        if backend == "mpi":
            raise UsageError(
                "--backend mpi would use up the job's one start of MPI; run preflight as a step of its own"
            )
        if identity and identity.meet_by == "mpi":
            raise UsageError(
                "the ranks would have to meet through MPI, which the job could then not start; "
                "set MASTER_ADDR to rank 0's host, as with mpirun -x MASTER_ADDR=HOST"
            )

    def code_for(self, code: int) -> int:
        """INCONCLUSIVE lets the job start, so it becomes 0. Otherwise a restart by torchrun would take it as failed."""
        if code == Exit.INCONCLUSIVE and self._speaks:
            say("INCONCLUSIVE does not stop the job, so it starts now")
        return Exit.OK if code in LETS_JOB_START else code

    def start_job(self) -> NoReturn:
        sys.stdout.flush()
        sys.stderr.flush()
        resource.setrlimit(resource.RLIMIT_NOFILE, self._open_files)
        for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and a program would inherit that
            signal.signal(number, signal.SIG_DFL)
        for number in IGNORED_AT_START:
            signal.signal(number, signal.SIG_IGN)
        try:
            os.execvpe(self._command[0], self._command, self._environment)
        except OSError as error:
            raise BrokenError(f"the job's command {self._command[0][:60]!r} cannot start: {error.strerror}") from None
