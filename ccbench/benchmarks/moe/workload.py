"""One rank's side of a case: every iteration is a dispatch and a combine, each timed and checked."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch

from ccbench.benchmarks.moe.plan import COMBINE, DISPATCH, PHASES, MoeCase
from ccbench.benchmarks.moe.routing import Routing
from ccbench.benchmarks.moe.row import ROUTED, TRANSFER, UNSKEWED, MoeResult
from ccbench.benchmarks.moe.timer import CallTimer
from ccbench.benchmarks.moe.tokens import RoutedTokens
from ccbench.core.communicator import Communicator, complete
from ccbench.core.errors import BrokenError
from ccbench.job.stage import Job
from ccbench.measure.engine import TIMING, Round, Workload
from ccbench.results.records import Fault


@dataclass
class MoeWorkload(Workload[MoeResult]):
    """Each block ends with the calls that explain its time: under uniform routing, and as a bare transfer."""

    _job: Job
    _case: MoeCase
    _routing: Routing
    _uniform: Routing  # the same object as _routing, if that is uniform
    _comm: Communicator
    _functions: Any
    _group: Any  # the last argument of each of those functions
    _times_transfer: bool  # the functions are `AllToAll`'s, which can also move bare bytes
    _calls: int = 0
    _handles: dict[str, Any] = field(default_factory=dict)  # of each way's first dispatch, under a cached layout
    _times_s: dict[str, dict[str, list[float]]] = field(default_factory=lambda: {p: defaultdict(list) for p in PHASES})
    _faults: dict[str, Fault] = field(default_factory=dict)

    def prepare(self) -> None:
        job = self._job
        routings = {ROUTED: self._routing} | ({} if self._uniform is self._routing else {UNSKEWED: self._uniform})
        self._timer = CallTimer(job.device, self._comm)
        self._tokens = {
            way: RoutedTokens(self._case, routing, job.me, job.size, job.device.where)
            for way, routing in routings.items()
        }
        if self._times_transfer:
            to_ranks = self._uniform.traffic.to_ranks
            self._counts = to_ranks[job.rank].tolist(), to_ranks[:, job.rank].tolist()
            self._bare_buffers = [
                torch.zeros(sum(counts) * self._case.hidden, dtype=torch.bfloat16, device=job.device.where)
                for counts in self._counts
            ]
        for way in self._tokens:
            self._iterate(way)  # even with --warmup 0, since the first call connects and makes the layout

    def run(self, block: int, of: Round) -> Sequence[float]:
        self._iterate(ROUTED)  # not timed: a block's first call is cold, and would look like skew or inflate the p99
        ways, timed = [ROUTED] * block, []
        if UNSKEWED in self._tokens:
            ways.append(UNSKEWED)
        for way in ways:
            self._job.progress.mark(of.phase, operation=self._calls)
            timed.append((way, self._iterate(way)))
        if self._times_transfer:
            timed.append((TRANSFER, {phase: self._transfer(phase) for phase in PHASES}))
        if of.phase == TIMING:
            for way, times_s in timed:
                for phase in PHASES:
                    self._times_s[phase][way].append(times_s[phase])
        return [sum(times_s.values()) for way, times_s in timed if way == ROUTED]

    def _iterate(self, way: str) -> dict[str, float]:
        self._calls += 1
        tokens, call, functions, time = self._tokens[way], self._calls, self._functions, self._timer.time
        if way in self._handles:
            handle, choices = self._handles[way], None
            received, dispatch_s = time(partial(functions.redispatch, tokens.payload(call), handle, self._group))
        else:
            inputs = tokens.payload(call), tokens.topk_idx.clone(), tokens.topk_weights(call)
            returned, dispatch_s = time(
                partial(functions.dispatch, *inputs, self._case.experts, self._group), _tokens_of
            )
            received, choices, handle = returned[0], (returned[1], returned[2]), returned[3]
            if self._case.cached_layout:
                self._handles[way] = handle
        arrival = tokens.check_dispatch(call, received, choices)
        combined, combine_s = time(partial(functions.combine, tokens.answers(arrival, call), handle, self._group))
        self._note(DISPATCH, arrival.fault)
        fault = tokens.check_combine(call, combined)
        if fault and arrival.fault:
            fault = replace(fault, cause=f"{fault.cause}; the dispatch before it was wrong, which may be the cause")
        self._note(COMBINE, fault)
        return {DISPATCH: dispatch_s, COMBINE: combine_s}

    def _transfer(self, phase: str) -> float:
        """The seconds of an all_to_allv of the uniform routing's bytes, with no permutation and no sum."""
        width = self._case.token_bytes(phase) // torch.bfloat16.itemsize  # the buffers' elements for a token
        sends, recvs = ([count * width for count in counts] for counts in self._counts)
        send, recv = self._bare_buffers
        if phase == COMBINE:  # the same way back
            sends, recvs, send, recv = recvs, sends, recv, send
        launch = self._functions.transfer(send[: sum(sends)], recv[: sum(recvs)], sends, recvs, self._comm)
        return self._timer.time(partial(complete, launch))[1]

    def _note(self, phase: str, fault: Fault | None) -> None:
        """Keeps the first fault of each phase, with the wrong tokens of all calls."""
        if fault:
            first = self._faults.get(phase, replace(fault, wrong=0))
            self._faults[phase] = replace(first, wrong=first.wrong + fault.wrong)

    def verify(self) -> MoeResult:
        return MoeResult(self._times_s, self._faults)


def _tokens_of(dispatched: object) -> object:
    if not isinstance(dispatched, tuple | list) or len(dispatched) != 4:
        raise BrokenError("its dispatch must return the tokens, their topk_idx and topk_weights, and a handle")
    return dispatched[0]
