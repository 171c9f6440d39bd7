"""Rank 0 gives the orders, so that all pairs of a round take each step together and none waits on a lost one."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import median
from typing import Any

from ccbench.analysis.links.inquiry import Step
from ccbench.analysis.links.schedule import Pair, pair_of
from ccbench.benchmarks.links.end import End
from ccbench.benchmarks.links.series import Series
from ccbench.config.links import LinkSettings
from ccbench.job.join import Job
from ccbench.measure.figures import spread_pct
from ccbench.results.link_sample import LinkSample
from ccbench.results.records import Fault

Order = Sequence[Any]  # a method of End and its arguments; empty for a rank that sits out


class Orders:
    """Each rank reads its own order alone: a broadcast of all would grow with the job."""

    def __init__(self, job: Job, end: End) -> None:
        self._job, self._end = job, end
        _, self._store = job.control.meeting_place(range(job.size))

    def give(self, orders: Mapping[int, Order] | None) -> list[Any]:
        """On rank 0. Returns every rank's reply; None sends them home."""
        ranks = range(self._job.size)
        texts = [json.dumps(None if orders is None else orders.get(rank, ())) for rank in ranks]
        self._store.multi_set([str(rank) for rank in ranks], texts)  # type: ignore[attr-defined]
        return self.obey_next() or []

    def obey_next(self) -> list[Any] | None:
        order = json.loads(self._store.get(key := str(self._job.rank)))
        self._store.delete_key(key)
        if order is None:
            return None
        return self._job.control.gather(self._end.obey(order) if order else None)


class Conductor:
    def __init__(self, orders: Orders, options: LinkSettings, size_bytes: int) -> None:
        self._orders, self._options, self._size_bytes = orders, options, size_bytes
        self._rounds = 0
        self._errors: dict[Pair, str] = {}

    def measure(self, step: Step) -> list[LinkSample]:
        self._rounds += 1
        self._errors = {}
        self._ask({(a, b): (["connect", b, self._rounds], ["connect", a, self._rounds]) for a, b in step.pairs})
        samples = [*self._one_way(step, step.pairs), *self._one_way(step, [pair[::-1] for pair in step.pairs])]
        self._orders.give({rank: ["close", pair in self._errors] for pair in step.pairs for rank in pair})
        return [self._unless_failed(sample) for sample in samples]

    def _unless_failed(self, sample: LinkSample) -> LinkSample:
        """Receipts travel the other way, so a failure belongs to both directions."""
        error = self._errors.get(pair_of(sample.src_rank, sample.dst_rank))
        if error is None or sample.status == "wrong":
            return sample
        return replace(
            sample, status="failed", reason=error, bw_GBps=None, latency_us=None, spread_pct=None, wrong=None
        )

    def _ask(self, orders: Mapping[Pair, tuple[Order, Order]]) -> dict[Pair, tuple[Any, Any]]:
        """The answers of both ends, for the pairs that have not failed."""
        live = {pair: both for pair, both in orders.items() if pair_of(*pair) not in self._errors}
        replies = self._orders.give(
            {rank: o for pair, both in live.items() for rank, o in zip(pair, both, strict=True)}
        )
        answers = {}
        for pair in live:
            # The end that gave up first says why; the other may only have seen it leave.
            if failed := sorted((replies[rank]["at"], rank) for rank in pair if "error" in replies[rank]):
                rank, doing = failed[0][1], "cannot connect" if live[pair][0][0] == "connect" else "broke off"
                self._errors[pair_of(*pair)] = f"{doing}, says rank {rank}: {replies[rank]['error']}"
            else:
                answers[pair] = replies[pair[0]]["answer"], replies[pair[1]]["answer"]
        return answers

    def _one_way(self, step: Step, ways: Sequence[Pair]) -> list[LinkSample]:
        pings = self._ask(dict.fromkeys(ways, (["ping", True], ["ping", False])))
        series = {way: Series(self._options.iters) for way in ways}
        faults: dict[Pair, Fault] = {}
        # While one pair needs more, all go on: it is to be measured under the same load.
        while any(not series[way].enough and pair_of(*way) not in self._errors for way in ways):
            blocks = {way: own for way in ways if (own := series[way].next_blocks())}
            orders = {way: (["transfer", True, own], ["transfer", False, own]) for way, own in blocks.items()}
            for way, (sender, receiver) in self._ask(orders).items():
                # The receiver's clock may start with data already in its buffers; the sender's waits for the receipt.
                series[way].add(blocks[way], sender["times_s"])
                if receiver["fault"]:
                    faults.setdefault(way, Fault(**receiver["fault"]))
        return [self._sample(step, way, pings.get(way), series[way].times_s, faults.get(way)) for way in ways]

    def _sample(self, step: Step, way: Pair, pings: Any, times_s: Sequence[float], fault: Fault | None) -> LinkSample:
        checked = self._options.check
        return LinkSample(
            src_rank=way[0],
            dst_rank=way[1],
            phase=step.phase_of(*way),
            concurrent=len(step.pairs),
            size_bytes=self._size_bytes,
            bw_GBps=self._size_bytes / median(times_s) / 1e9 if times_s else None,
            latency_us=median(pings[0]) * 1e6 if pings else None,
            spread_pct=spread_pct(times_s),
            wrong=fault.wrong if fault else 0 if checked else None,
            status="wrong" if fault else "ok" if checked else "unchecked",
            reason=str(fault or ""),
        )
