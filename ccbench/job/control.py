"""Agreement among the workers, through a store and never through the library under test.

Every rank makes the same calls in the same order. A call costs each rank at most four requests, and leaves no key.
"""

import hashlib
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import msgspec

from ccbench.job.progress import Progress

T = TypeVar("T")
U = TypeVar("U")


class Control:
    """Values travel as JSON. A call's `kind` is the type that they arrive as; plain numbers and text need none."""

    def __init__(self, store: Any, rank: int, size: int, progress: Progress) -> None:
        self.rank = rank
        self.size = size
        self.progress = progress
        self._store = store  # a torch.distributed.Store
        self._calls = 0
        self._spent: list[str] = []
        self._meetings: Counter[str] = Counter()

    def _next_key(self) -> str:
        self._calls += 1
        self.progress.agree(self._calls)
        return str(self._calls)

    def gather(self, value: T, kind: Any = Any) -> list[T]:
        """Every rank's value, in rank order, on rank 0; an empty list on the others, which do not wait."""
        key, store = self._next_key(), self._store
        store.append(key, _encoded([self.rank, value]) + "\n")
        if store.add(f"{key}/count", 1) == self.size:
            store.set(f"{key}/full", "1")
        if self.rank:
            return []
        store.wait([f"{key}/full"])
        values = dict(msgspec.json.Decoder(tuple[int, kind]).decode_lines(store.get(key)))
        # Every rank has come this far, so none still needs an earlier key.
        for spent in (*self._spent, key, f"{key}/count", f"{key}/full"):
            store.delete_key(spent)
        self._spent.clear()
        return [values[rank] for rank in range(self.size)]

    def broadcast(self, value: T | None, kind: Any = Any) -> T:
        """Rank 0's value."""
        key = self._next_key()
        if self.rank == 0:
            self._store.set(key, _encoded(value))
            self._spent.append(key)
        return cast(T, msgspec.json.decode(self._store.get(key), type=kind) if self.rank else value)

    def scatter(self, values: Sequence[T], kind: Any = Any) -> T:
        """This rank's of the values that rank 0 gives. A broadcast of them all would grow with the job."""
        key = self._next_key()
        if self.rank == 0:
            self._store.multi_set([f"{key}/{rank}" for rank in range(self.size)], [_encoded(each) for each in values])
        own = self._store.get(f"{key}/{self.rank}")
        self._store.delete_key(f"{key}/{self.rank}")
        return cast(T, msgspec.json.decode(own, type=kind))

    def decide(self, value: T, choose: Callable[[list[T]], U]) -> U:
        """What rank 0 chooses from every rank's value. No rank returns before all have called."""
        values = self.gather(value)
        return self.broadcast(choose(values) if values else None)

    def barrier(self) -> None:
        self.decide(None, len)

    def tally(self, name: str, amount: int) -> int:
        """Adds to a counter that all ranks share, and returns its total."""
        return int(self._store.add(f"tally/{name}", amount))

    def meeting_place(self, ranks: Sequence[int]) -> tuple[str, Any]:
        """A fresh name for these ranks alone, and the store. Only they call this."""
        members = hashlib.sha256(str(list(ranks)).encode()).hexdigest()[:16]
        self._meetings[members] += 1
        return f"ccbench-{members}-{self._meetings[members]}", self._store


def _encoded(value: object) -> str:
    return msgspec.json.encode(value).decode()
