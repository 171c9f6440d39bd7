"""Counts the control traffic of simulated ranks, each a thread with its own connections to the real store and hub.

python perf/control_traffic.py 64 512 4096

torch looks up a name for each connection, so a slow resolver makes this crawl: run it under `unshare -n`, with lo up.
"""

import selectors
import socket
import sys
import threading
import time

import torch.distributed as dist

from ccbench.job.control import Control
from ccbench.job.hub import Heartbeat, Hub
from ccbench.job.launchers import LOOPBACK
from ccbench.job.messages import Beat, Channel, Hello, listen
from ccbench.job.progress import Position, Progress

ROUNDS = 5
BLOCK_TIMES = [[1.2345678901234e-05] * 5, False]


class CountingStore:
    def __init__(self, port, requests):
        self._store, self._requests = dist.TCPStore(LOOPBACK, port), requests

    def __getattr__(self, name):
        self._requests.append(name)
        return getattr(self._store, name)


def agreements(nranks):
    """Requests and seconds for one agreement on a round of block times, and the keys left after all."""
    listening = listen(LOOPBACK, 0, 2 * nranks)
    port, requests = listening.getsockname()[1], []
    server = dist.TCPStore(LOOPBACK, port, is_master=True, wait_for_workers=False, master_listen_fd=listening.detach())
    controls = [Control(CountingStore(port, requests), rank, nranks, Progress()) for rank in range(nranks)]

    def be(control):
        for _ in range(ROUNDS):
            assert control.decide(BLOCK_TIMES, len) == nranks

    threads = [threading.Thread(target=be, args=(control,)) for control in controls]
    began = time.monotonic()
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    return len(requests) / ROUNDS, (time.monotonic() - began) / ROUNDS, server.num_keys()


def heartbeats(nranks):
    """The hub's CPU seconds for one beat of every rank."""
    server, selector = listen(LOOPBACK, 0, 2 * nranks), selectors.DefaultSelector()
    hub = Hub(server, "head", nranks, Heartbeat(120), selector, time.monotonic)

    def serve():
        began = time.thread_time()
        while events := selector.select(0.05):
            for key, _ in events:
                key.data()
        return time.thread_time() - began

    ranks = [Channel(socket.create_connection(server.getsockname())) for _ in range(nranks)]
    for rank, line in enumerate(ranks):
        line.send(Hello(rank, f"node{rank // 8}", {}))
    serve()
    assert hub.all_ready
    for line in ranks:
        line.send(Beat(Position()))
    return serve()


if __name__ == "__main__":
    for nranks in map(int, sys.argv[1:]):
        requests, seconds, keys = agreements(nranks)
        print(
            f"{nranks} ranks: {requests:.0f} requests an agreement ({requests / nranks:.2f} a rank), {seconds:.3f} s, "
            f"{keys} keys left; a beat of all costs the hub {heartbeats(nranks) * 1e3:.1f} ms",
            flush=True,
        )
