"""The native consumer against a producer on the host, in a thread of its own, that drops and reorders."""

import threading
import time

import numpy as np
import pytest

from ccbench.benchmarks.probes import fifo_consumer
from ccbench.benchmarks.probes.experiment import StalledError, WrongResultError
from ccbench.benchmarks.probes.fifo_consumer import ABANDONED, check_counts, consume

PRODUCERS, EACH = 3, 20
HEALTHY = [(producer, count) for count in range(1, EACH + 1) for producer in range(PRODUCERS)]


def produce(ring, tail, triggers):
    slots = len(ring) // 2
    for position, (producer, count) in enumerate(triggers):
        while position >= tail[0] + slots:
            time.sleep(0)
        ring[2 * (position % slots)] = producer << 32 | count
        ring[2 * (position % slots) + 1] = position + 1


def run(triggers, slots=7):
    ring, tail, counts = np.zeros(2 * slots, np.int64), np.zeros(1, np.int64), np.zeros(PRODUCERS, np.int64)
    producer = threading.Thread(target=produce, args=(ring, tail, triggers), daemon=True)
    producer.start()
    try:
        consume(ring, tail, counts, len(HEALTHY), lambda: None)
    finally:
        producer.join(30)
        assert not producer.is_alive(), "the consumer left the producer waiting"
    check_counts(ring, counts, EACH)
    return tail[0], list(counts)


def swapped(first, second):
    triggers = list(HEALTHY)
    triggers[first], triggers[second] = triggers[second], triggers[first]
    return triggers


@pytest.mark.parametrize("slots", [1, 7, 128])
def test_a_healthy_stream_is_consumed_whole(slots):
    assert run(HEALTHY, slots) == (PRODUCERS * EACH, [EACH] * PRODUCERS)


def test_producers_may_overtake_each_other():
    assert run(sorted(HEALTHY)) == run(swapped(9, 10)) == (PRODUCERS * EACH, [EACH] * PRODUCERS)


@pytest.mark.parametrize(
    ("triggers", "message"),
    [
        (HEALTHY[:10] + HEALTHY[11:], "trigger 13: producer 1 is out of order: expected its number 4, found 5"),
        (swapped(9, 12), "trigger 10: producer 0 is out of order: expected its number 4, found 5"),
        (HEALTHY[:10] + HEALTHY[9:], "trigger 11: producer 0 is out of order: expected its number 5, found 4"),
        ([*HEALTHY[:5], (3, 1)], "trigger 6: from producer 3, and there are 3"),
        ([(-1, 1)], "trigger 1: from producer -1"),
        ([*HEALTHY[:-1], (0, EACH + 1)], "producer 0 sent 21 triggers instead of 20"),
        ([*HEALTHY, (0, EACH + 1)], "61 triggers were pushed instead of 60"),
    ],
    ids=["dropped", "reordered", "repeated", "stranger", "garbage", "uneven", "one too many"],
)
def test_a_faulty_stream_is_wrong_data(triggers, message):
    with pytest.raises(WrongResultError, match=message):
        run(triggers)


def test_a_slot_overwritten_before_it_was_read_is_wrong_data():
    ring, tail = np.array([3, 3, 2, 2]), np.zeros(1, np.int64)
    with pytest.raises(WrongResultError, match="trigger 1: overwritten by trigger 3"):
        consume(ring, tail, np.zeros(1, np.int64), 3, lambda: None)
    assert tail[0] == ABANDONED


def test_a_lost_last_trigger_is_a_stall(monkeypatch):
    monkeypatch.setattr(fifo_consumer, "TIMEOUT_S", 0.1)
    ring, tail = np.zeros(2 * 64, np.int64), np.zeros(1, np.int64)
    produce(ring, tail, HEALTHY[:-1])
    with pytest.raises(StalledError, match=r"stalled: nothing came for 0\.1 s after 59 of 60; producer 2 has sent 19"):
        consume(ring, tail, np.zeros(PRODUCERS, np.int64), len(HEALTHY), lambda: None)
    assert tail[0] == ABANDONED
