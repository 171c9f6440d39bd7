"""An operation as one rank sees it, and where in its buffers the answer must lie.

`count` is nccl-tests' count: a rank's share for the collectives that divide a buffer, else the whole buffer.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Shape:
    count: int
    element_bytes: int
    nranks: int
    rank: int = 0
    root: int = 0
    op: str = "sum"
    pairs: tuple[tuple[int, int], ...] | None = None

    @property
    def total(self) -> int:
        return self.count * self.nranks


@dataclass(frozen=True)
class Piece:
    """A stretch of the output, and the stretch of whose input it must equal (None: of all inputs, reduced)."""

    at: int
    count: int
    source: int | None
    source_at: int = 0


@dataclass(frozen=True)
class Layout:
    send_count: int
    recv_count: int
    pieces: tuple[Piece, ...]  # empty where this rank's output is not defined
    send_at: int = 0  # in place, where the input and output lie in the one buffer
    recv_at: int = 0
