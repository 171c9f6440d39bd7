"""--data-csv: each rank's input and output of the ramp, a value a line."""

from pathlib import Path
from tempfile import TemporaryFile

from ccbench.benchmarks.case import Case
from ccbench.benchmarks.plan import Sweep
from ccbench.job.join import Job
from ccbench.measure import tiles
from ccbench.measure.buffers import Buffers

_PART_BYTES = 2**20


def make_folder(sweep: Sweep) -> None:
    """On every rank, since hosts need not share it."""
    if folder := sweep.options.data_csv:
        try:
            Path(folder).mkdir(parents=True, exist_ok=True)
            TemporaryFile(dir=folder).close()
        except OSError as error:
            problem = f"cannot be used as a folder: {error.strerror}; name one that you can write"
            raise sweep.settings.refuse("data_csv", problem) from None


def write(job: Job, sweep: Sweep, case: Case, buffers: Buffers, side: str) -> None:
    """`side` is input or output. A rank whose output is not defined writes none."""
    if side == "output" and not buffers.layout.pieces:
        return
    shared_name = sweep.convention.data_file
    name = shared_name or "_".join([*str(case).split(), case.placement, "{side}_{rank}.csv"])
    path = Path(sweep.options.data_csv or "", name.format(side=side, rank=job.rank))
    data = (buffers.inputs if side == "input" else buffers.outputs)[0]
    with path.open("a" if shared_name else "w") as file:
        for start in range(0, len(data), _PART_BYTES):
            job.progress.mark("writing --data-csv")
            values = tiles.decoded(data[start : start + _PART_BYTES], case.dtype)
            lines = {value: f"{value:.20g}\n" for value in set(values)}  # the ramp has few
            file.write("".join(map(lines.__getitem__, values)))
