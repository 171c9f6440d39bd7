"""How wide the terminal is, and text folded to fit it."""

import re
import shutil
import sys
import textwrap

NARROWEST = 80
_MARGIN = re.compile(r"#? *(?:(?:evidence|to do): +)?")  # continuation lines line up after it
_SHELL_WORD = re.compile(r"""(?:'[^']*'|"[^"]*"|\S)+""")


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
    if "to do:" in margin[0] and line.startswith("ccbench ", margin.end()):  # the advice is a command to paste
        return folded_command(line[margin.end() :], margin[0])
    hanging = "" if margin[0].strip("# ") else "  "  # a label sets its text apart already
    indent = re.sub(r"[^#]", " ", margin[0]) + hanging
    return textwrap.fill(line, terminal_width(), subsequent_indent=indent, break_on_hyphens=False)


def folded_command(command: str, indent: str) -> str:
    """Folded with backslashes, so that it can be pasted into a shell. `indent` may hold a label.

    Inside quotes a backslash would become part of the argument, so a quoted word stays on one line. The exception is
    verify's --case, which is often wider than a line, and which takes a bare line break for a space.
    """
    room, hanging = terminal_width() - len(" \\"), " " * (len(indent) + 2)
    pieces: list[tuple[str, str]] = []  # each with what must end the line, if it starts a new one
    for word in _SHELL_WORD.findall(command):
        is_case = bool(pieces) and pieces[-1][0] == "--case"
        first, *rest = word.split() if is_case else [word]
        pieces += [(first, " \\"), *((piece, "") for piece in rest)]
    lines = [indent + pieces[0][0]]
    for piece, line_end in pieces[1:]:
        if len(f"{lines[-1]} {piece}") <= room:
            lines[-1] += f" {piece}"
        else:
            lines[-1] += line_end
            lines.append(hanging + piece)
    return "\n".join(lines)
