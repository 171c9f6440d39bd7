"""What the drop-ins' views share: our header before the reference tool's layout, and our outcome after it."""

from collections.abc import Iterable

from ccbench.core.text import printable
from ccbench.results.records import M, Outcome, Run
from ccbench.views.terminal import Terminal, header


class ToolLayout(Terminal[M]):
    """Nothing is fitted to the terminal, because scripts parse these lines.

    So does our own importer: it learns from the header which backend ran, and whether the ranks shared a device.
    """

    def show_header(self, run: Run) -> None:
        print(header(run, fit_width=False), flush=True)

    def begin(self, run: Run) -> None:
        """The reference tools have no progress bar."""

    def end_with(self, footer: Iterable[str], outcome: Outcome) -> None:
        print(*footer, *self.remarks(), f"# {printable(outcome.text)}", sep="\n")
