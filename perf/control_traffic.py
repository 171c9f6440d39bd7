"""What rank 0 spends on control, for simulated ranks that each have their own connections to it.

python -m perf.control_traffic 64 512 4096
"""

import multiprocessing
import selectors
import socket
import sys
import threading
import time

from ccbench.job.control import Control, SocketStar
from ccbench.job.heartbeat import Heartbeat
from ccbench.job.hub import Hub
from ccbench.job.launchers import LOOPBACK
from ccbench.job.listener import handshake, listen
from ccbench.job.messages import Beat, Channel, Go, Hello
from ccbench.job.progress import Position, Progress

ROUNDS = 5
BLOCK_TIMES = [[1.2345678901234e-05] * 5, False]


def agreement_s(nranks):
    """Rank 0's CPU seconds for one agreement on a round of block times."""
    server = listen(LOOPBACK, 0, nranks)
    go = Go(LOOPBACK, server.getsockname()[1], "job", 0, nranks)

    def be(rank):
        control = Control(SocketStar(rank, nranks, go, None if rank else server), rank, nranks, Progress())
        began = time.thread_time()
        for _ in range(ROUNDS):
            assert control.decide(BLOCK_TIMES, len) == nranks
        return (time.thread_time() - began) / ROUNDS

    def be_the_others():
        for rank in range(1, nranks):
            threading.Thread(target=be, args=(rank,)).start()

    multiprocessing.get_context("fork").Process(target=be_the_others).start()
    return be(0)


def beat_s(nranks):
    """The hub's CPU seconds for one beat of every rank."""
    server, selector = listen(LOOPBACK, 0, 2 * nranks), selectors.DefaultSelector()
    hub = Hub(server, "job", "head", nranks, Heartbeat(120), selector, time.monotonic)

    def serve(wait_s):
        began = time.thread_time()
        while events := selector.select(wait_s):
            for key, _ in events:
                key.data()
        return time.thread_time() - began

    ranks = []
    for rank in range(nranks):
        ranks.append(channel := Channel(socket.create_connection(server.getsockname())))
        channel.socket.sendall(handshake("job"))
        channel.send(Hello(rank, f"node{rank // 8}", {}))
        serve(0)
    serve(0.05)
    assert hub.all_ready
    for channel in ranks:
        channel.send(Beat(Position()))
    return serve(0.05)


if __name__ == "__main__":
    for nranks in map(int, sys.argv[1:]):
        print(f"{nranks} ranks: an agreement {agreement_s(nranks) * 1e3:.1f} ms, a beat {beat_s(nranks) * 1e3:.1f} ms")
