"""Lost packets in a scan. A sender counts what is lost anywhere on the way, so the pairs must tell who loses it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ccbench.benchmarks.links.causes import Cause, explain, merged
from ccbench.benchmarks.links.row import LinkRow
from ccbench.benchmarks.links.settings import SCALEUP
from ccbench.benchmarks.links.wording import Wording
from ccbench.core.text import some
from ccbench.core.topology import Pair
from ccbench.hardware.counters import RDMA, TCP
from ccbench.verdict.assessment import Symptom
from ccbench.verdict.blame import Pattern
from ccbench.verdict.counters import FAR_MORE, PACKET_LOSS, Counters, Losses, lost_by
from ccbench.verdict.equals import FigureVerdict

_FEWEST_LOST_BY_PAIR = 5


def loss_symptoms(rows: Sequence[LinkRow], counters: Counters, wording: Wording) -> Iterator[Symptom]:
    for source in (RDMA, TCP):
        losses = counters.losses(source)
        if not losses.lossy:
            continue
        host_pairs, outliers = _by_host_pair(rows), losses.far_above_the_best
        causes = merged(explain("loss", [own[0] for own in host_pairs], _loss_verdicts(host_pairs, source)))
        # Where all hosts lose alike, only a fault that follows one host is more than congestion.
        causes = [cause for cause in causes if outliers or cause.blames_hosts]
        if causes:
            yield from (_loss_symptom(cause, losses, wording) for cause in causes)
        elif outliers:
            yield Symptom(
                "failed",
                PACKET_LOSS,
                f"packets are lost from {some(outliers)}",
                evidence=losses.evidence(outliers),
                advice="check the error counters of the switch ports on their routes",
            )
        else:
            yield from losses.everywhere()


def with_loss_advice(symptom: Symptom, cause: Cause, losses: Sequence[Symptom]) -> Symptom:
    """Lost packets slow a transfer. So slow pairs that all have a host which loses them need no search of their own."""
    if not losses or cause.fault not in ("slow", "latency") or not symptom.exit_code:
        return symptom
    involved = {host for row in cause.rows for host in row.host_names}
    lossy = dict.fromkeys(host for loss in losses for host in loss.blamed if host in involved)
    blames_another_host = any(host not in lossy for host in symptom.blamed)
    if blames_another_host or any(lossy.keys().isdisjoint(row.host_names) for row in cause.rows):
        return symptom
    return replace(symptom, advice=f"stop the packet loss of {some(lossy, 2)} first: it slows transfers")


def _by_host_pair(rows: Sequence[LinkRow]) -> list[list[LinkRow]]:
    """Counters belong to a host and not to a rank, so every rank is renumbered as the first of its host."""
    first_ranks: dict[str, int] = {}
    pairs: dict[tuple[str, str], list[LinkRow]] = defaultdict(list)
    for row in rows:
        if row.src_host != row.dst_host and row.path != SCALEUP:
            src = first_ranks.setdefault(row.src_host, row.src_rank)
            dst = first_ranks.setdefault(row.dst_host, row.dst_rank)
            pairs[row.src_host, row.dst_host].append(replace(row, src_rank=src, dst_rank=dst))
    return list(pairs.values())


def _loss_verdicts(host_pairs: Sequence[Sequence[LinkRow]], source: str) -> dict[Pair, FigureVerdict]:
    """A pair is bad if it loses at least a tenth as many packets in a measurement as the worst pair does."""
    lost = {own[0].ends: sum(lost_by(row.counters, source) for row in own) for own in host_pairs}
    times = {own[0].ends: sum(max(1, row.times_loaded + row.times_alone) for row in own) for own in host_pairs}
    threshold = max((lost[ends] / times[ends] for ends in lost), default=0.0) / FAR_MORE

    def verdict(ends: Pair) -> FigureVerdict:
        per_measurement = lost[ends] / times[ends]
        if lost[ends] >= _FEWEST_LOST_BY_PAIR and per_measurement >= threshold:
            return FigureVerdict(Pattern.ALWAYS, 1)
        return FigureVerdict(Pattern.GOOD if per_measurement <= threshold else Pattern.UNCLEAR)

    return {ends: verdict(ends) for ends in lost}


def _loss_symptom(cause: Cause, losses: Losses, wording: Wording) -> Symptom:
    hosts = wording.hosts(cause.ranks)
    senders = [row.src_host for row in cause.rows if row.src_host in losses.sent] or losses.lossy
    return Symptom(
        "failed",
        PACKET_LOSS,
        wording.claim(cause),
        blamed=hosts if cause.blames_hosts else (),
        suspects=() if cause.blames_hosts else hosts,
        evidence=wording.with_places(cause, losses.evidence(senders)),
        advice=wording.advice(cause),
    )
