"""Nothing that a stranger sends to rank 0's ports, or holds open there, stops the job."""

import contextlib
import resource
import socket

import psutil
import pytest

from tests.support.harness import free_port, wait_until
from tests.support.sweeps import QUICK, assert_checked

JUNK = [
    b'{"kind":"hello"}\n',
    b'{"kind":"hello","rank":1,"host":"stranger","settings":{}}\n',
    b'{"kind":"end","code":0}\n',
    b"GET / HTTP/1.1\r\n\r\n",
    b"ccbench ",
    b"ccbench " + b"0" * 64 + b"\n",
    b"\xff" * 5000,
    b"[" * 5000,
]


@pytest.fixture
def visited(job):
    """Runs a job whose rank 1 is held back until the strangers have called at each port of rank 0's."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))

    def run(messages):
        port = free_port()

        def visit(ranks):
            leader, other = (psutil.Process(ranks[rank].pid) for rank in (0, 1))
            other.suspend()
            leader.rlimit(psutil.RLIMIT_NOFILE, (1024, 1024))

            def ports():
                connections = (each for process in (leader, *leader.children()) for each in process.net_connections())
                return {each.laddr.port for each in connections if each.status == "LISTEN"}

            try:
                wait_until(lambda: port in ports() and leader.children(), "rank 0 did not listen", every_s=0.02)
                for each in ports():
                    for message in messages if each == port else messages[:300]:
                        stranger = held.enter_context(socket.create_connection(("127.0.0.1", each), timeout=30))
                        stranger.sendall(message)
            finally:
                other.resume()

        with contextlib.ExitStack() as held:
            return job(["--size", "1K", *QUICK], env={"MASTER_PORT": port}, meanwhile=visit)

    yield run
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


@pytest.mark.parametrize("messages", [[b""] * 1030, JUNK], ids=["more idle connections than descriptors", "junk"])
def test_the_job_goes_on(visited, messages):
    result = visited(messages)
    assert_checked(result, 2, ["all_reduce"])
    assert not result.err
