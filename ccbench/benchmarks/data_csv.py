"""--data-csv: each rank's input and output of the ramp, a value a line."""

from pathlib import Path

from ccbench.benchmarks.plan import Case
from ccbench.measure import tiles
from ccbench.measure.buffers import Buffers


def write_side(folder: str, case: Case, buffers: Buffers, rank: int, side: str) -> None:
    """`side` is input or output."""
    if side == "output" and not buffers.layout.pieces:
        return
    data = (buffers.inputs if side == "input" else buffers.outputs)[0]
    Path(folder).mkdir(parents=True, exist_ok=True)
    with Path(folder, f"{'_'.join(str(case).split())}_{case.placement}_{side}_{rank}.csv").open("w") as file:
        for part in data.split(2**20):
            file.writelines(f"{value:.17g}\n" for value in tiles.decoded(part, case.dtype))
