"""A progress bar on stderr, only where that is a terminal."""

import sys


class Bar:
    def __init__(self, total: float | None, unit: str = "rows") -> None:
        self._bar = None
        if sys.stderr.isatty() and total:
            from tqdm import tqdm

            tqdm.monitor_interval = 0  # its thread would not survive the fork of a worker
            shape = "{percentage:3.0f}% |{bar}| {n:.0f}/{total:.0f} {unit}, {elapsed}"
            self._bar = tqdm(total=total, unit=unit, leave=False, bar_format=shape, ncols=80)

    def print(self, text: str) -> None:
        """Prints to stdout, above the bar."""
        if self._bar is not None:
            self._bar.clear()
        print(text, flush=True)
        if self._bar is not None:
            self._bar.refresh()

    def reach(self, done: float) -> None:
        if self._bar is not None:
            self._bar.update(min(done, self._bar.total or 0) - self._bar.n)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
        self._bar = None
