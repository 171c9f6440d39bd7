"""Agreement among the workers, through a store and never through the library under test.

Every rank makes the same calls in the same order. A call costs each rank at most four requests, and leaves no key.
"""

import hashlib
import json
from collections import Counter
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

import torch.distributed as dist

from ccbench.job.progress import Progress

NEVER = timedelta(days=20)  # the watchdog judges hangs; this is near the most that a timeout in milliseconds holds


class Control:
    """Values travel as JSON, so a tuple arrives as a list."""

    def __init__(self, store: dist.Store, rank: int, size: int, progress: Progress) -> None:
        self.rank = rank
        self.size = size
        self._store = store
        self._progress = progress
        self._calls = 0
        self._spent: list[str] = []
        self._meetings: Counter[str] = Counter()

    def _next_key(self) -> str:
        self._calls += 1
        self._progress.agree(self._calls)
        return str(self._calls)

    def gather(self, value: Any) -> list[Any]:
        """Every rank's value, in rank order, on rank 0; an empty list on the others, which do not wait."""
        key, store = self._next_key(), self._store
        store.append(key, json.dumps([self.rank, value]) + "\n")  # type: ignore[attr-defined]
        if store.add(f"{key}/count", 1) == self.size:
            store.set(f"{key}/full", "1")
        if self.rank:
            return []
        store.wait([f"{key}/full"])
        values = dict(json.loads(line) for line in store.get(key).splitlines())
        # Every rank has come this far, so none still needs an earlier key.
        for spent in (*self._spent, key, f"{key}/count", f"{key}/full"):
            store.delete_key(spent)
        self._spent.clear()
        return [values[rank] for rank in range(self.size)]

    def broadcast(self, value: Any = None) -> Any:
        """Rank 0's value."""
        key = self._next_key()
        if self.rank:
            return json.loads(self._store.get(key))
        self._store.set(key, text := json.dumps(value))
        self._spent.append(key)
        return json.loads(text)

    def decide(self, value: Any, choose: Callable[[list[Any]], Any]) -> Any:
        """What rank 0 chooses from every rank's value. No rank returns before all have called."""
        values = self.gather(value)
        return self.broadcast(choose(values) if values else None)

    def barrier(self) -> None:
        self.decide(None, len)

    def tally(self, name: str, amount: int) -> int:
        """Adds to a counter that all ranks share, and returns its total."""
        return self._store.add(f"tally/{name}", amount)

    def meeting_place(self, ranks: Sequence[int]) -> tuple[str, dist.Store]:
        """A fresh name and part of the store for these ranks alone; only they call this."""
        members = hashlib.sha256(str(list(ranks)).encode()).hexdigest()[:16]
        self._meetings[members] += 1
        name = f"ccbench-{members}-{self._meetings[members]}"
        return name, dist.PrefixStore(name, self._store)
