"""Our drop-ins print a peer's layout between a header and an outcome of our own, which tell what really ran."""

import math
import re
from dataclasses import replace

from ccbench.results.peers.table import Line, Table

_HEADER = re.compile(r"ccbench run\b.*: ([\w-]+) on (\w+);")
_ONE_FORM = re.compile(r"has only the (in|out)[-a-z]* form")
_OUTCOME = re.compile(r"[A-Z]+: \d+ .*rows? .*exit (\d)$")


def correct(tables: list[Table], lines: list[Line]) -> None:
    headers = [
        (line.number, found) for line in lines if "ccbench run" in line.text and (found := _HEADER.search(line.text))
    ]
    for (start, header), (end, _) in zip(headers, [*headers[1:], (len(lines) + 1, None)], strict=False):
        own = lines[start : end - 1]
        outcome = next(((line.number, found[1]) for line in own if (found := _OUTCOME.search(line.text))), None)
        last, code = outcome or (math.inf, "")
        said = "\n".join(line.text for line in own if line.number < last and not line.body[:1].isdigit())
        form = _ONE_FORM.search(said)
        for table in (table for table in tables if start < table.line < min(end, last)):
            table.tool, table.device = header[1], header[2]
            table.lacks = table.lacks or ("the run broke" if code == "3" else "")
            shared = "may share a device" in said and table.device != "cpu"
            both = len({row.placement for row in table.rows}) > 1
            table.rows = [
                replace(
                    row,
                    backend=table.tool,
                    device=table.device,
                    shared_device=shared,
                    placement=form[1] if form else row.placement,
                )
                for row in table.rows
                if not (form and both and row.placement != form[1])
            ]
