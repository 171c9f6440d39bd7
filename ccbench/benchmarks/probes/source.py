"""The text of the kernels."""

from dataclasses import dataclass
from importlib.resources import files

PRELUDE = ("platform.cuh", "common.cuh")


@dataclass(frozen=True)
class Source:
    file: str
    kernels: tuple[str, ...]  # as C++ names them, with template arguments
    cooperative: bool = False

    @property
    def text(self) -> str:
        # Joined here, not included: CuPy's cache would not notice a changed header.
        folder = files("ccbench.benchmarks.probes") / "kernels"
        return "".join(f'#line 1 "{name}"\n' + (folder / name).read_text("utf-8") for name in (*PRELUDE, self.file))


HOLD = Source("hold.cu", ("hold_stream",))
