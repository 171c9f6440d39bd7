"""How wide the terminal is, and text folded to fit it."""

import re
import shutil
import sys
import textwrap

NARROWEST = 80
_MARGIN = re.compile(r"#? *(?:(?:evidence|to do): +)?")  # continuation lines line up after it


def terminal_width() -> int:
    """From COLUMNS, or else the terminal. A file or a pipe has no width, so its lines stay whole for grep."""
    columns = shutil.get_terminal_size(fallback=(0, 0)).columns
    return max(columns, NARROWEST) if columns else sys.maxsize


def fits(text: str, margin: int = 0) -> bool:
    """`margin` is what will be put before each line."""
    return max(map(len, text.splitlines()), default=0) + margin <= terminal_width()


def folded(text: str) -> str:
    """Each line that is too long goes on, indented, in the next. A comment's next lines are comments too."""
    return "\n".join(line if fits(line) else _folded_line(line) for line in text.split("\n"))


def _folded_line(line: str) -> str:
    margin = _MARGIN.match(line)
    assert margin
    hanging = "" if margin[0].strip("# ") else "  "  # a label sets its text apart already
    indent = re.sub(r"[^#]", " ", margin[0]) + hanging
    return textwrap.fill(line, terminal_width(), subsequent_indent=indent, break_on_hyphens=False)


def folded_command(command: str, indent: str) -> str:
    """Folded with backslashes, so that it can be pasted into a shell."""
    room = terminal_width() - len(" \\")
    lines = textwrap.wrap(
        command,
        room,
        initial_indent=indent,
        subsequent_indent=indent + "  ",
        break_long_words=False,
        break_on_hyphens=False,
    )
    return " \\\n".join(lines)
