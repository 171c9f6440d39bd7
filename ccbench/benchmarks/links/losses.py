"""Lost packets in a scan. A sender counts what is lost anywhere on the way, so the pairs must tell who loses it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ccbench.benchmarks.links.causes import Cause, explain, merged
from ccbench.benchmarks.links.row import LinkRow
from ccbench.benchmarks.links.settings import SCALEUP
from ccbench.benchmarks.links.wording import NO_HOST, Wording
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
        if not (losses := counters.losses(source)).lossy:
            continue
        between_hosts, lossy = _by_hosts(rows), losses.far_above_the_best
        causes = merged(explain("loss", [own[0] for own in between_hosts], _loss_verdicts(between_hosts, source)))
        if causes := [cause for cause in causes if lossy or cause.blames_hosts]:
            yield from (_loss_symptom(cause, losses, wording) for cause in causes)
        elif lossy:
            yield Symptom("failed", PACKET_LOSS, f"packets are lost from {some(lossy)}: {losses.evidence(lossy)}")
        else:
            yield from losses.everywhere()


def _by_hosts(rows: Sequence[LinkRow]) -> list[list[LinkRow]]:
    """Counters are a host's. The first row of each pair of hosts stands for all, with each host's first rank."""
    first_ranks: dict[str, int] = {}
    pairs: dict[tuple[str, str], list[LinkRow]] = defaultdict(list)
    for row in (row for row in rows if row.src_host != row.dst_host and row.path != SCALEUP):
        src, dst = (
            first_ranks.setdefault(*end) for end in ((row.src_host, row.src_rank), (row.dst_host, row.dst_rank))
        )
        pairs[row.src_host, row.dst_host].append(replace(row, src_rank=src, dst_rank=dst))
    return list(pairs.values())


def _loss_verdicts(between_hosts: Sequence[Sequence[LinkRow]], source: str) -> dict[Pair, FigureVerdict]:
    lost = {own[0].ends: sum(lost_by(row.counters, source) for row in own) for own in between_hosts}
    times = {own[0].ends: sum(max(1, row.times_loaded + row.times_alone) for row in own) for own in between_hosts}
    most = max((lost[ends] / times[ends] for ends in lost), default=0.0)

    def figure_verdict(ends: Pair) -> FigureVerdict:
        each = lost[ends] / times[ends]
        if lost[ends] >= _FEWEST_LOST_BY_PAIR and each >= most / FAR_MORE:
            return FigureVerdict(Pattern.ALWAYS, 1)
        return FigureVerdict(Pattern.GOOD if each <= most / FAR_MORE else Pattern.UNCLEAR)

    return {ends: figure_verdict(ends) for ends in lost}


def _loss_symptom(cause: Cause, losses: Losses, wording: Wording) -> Symptom:
    hosts = wording.hosts(cause.ranks)
    senders = [row.src_host for row in cause.rows if row.src_host in losses.sent] or losses.lossy
    said = f"{wording.claim(cause)}: {losses.evidence(senders)}"
    if cause.blames_hosts:
        return Symptom("failed", PACKET_LOSS, said, hosts, ())
    return Symptom("failed", PACKET_LOSS, f"{said}; {NO_HOST[cause.kind]}", (), hosts)
