"""A value as a CSV cell, and back: as we wrote it, or as a spreadsheet saved it. Parsers raise ValueError."""

import math
import re
from collections.abc import Sequence
from decimal import Decimal
from typing import get_args

from ccbench.results.records import Status

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "'")
"""A text cell that starts so gets a ' in front, which keeps it text in a spreadsheet and which readers take off."""

_GAPS = str.maketrans("", "", " \u00a0\u202f'")
_EITHER = re.compile(r"-?[1-9]\d{0,2}[.,]\d{3}")  # 1,234 is a thousand and more, or one and a bit
_NUMBER = {
    mark: re.compile(rf"[-+]?(\d*|[1-9]\d{{0,2}}(\{other}\d{{3}})+)(\{mark}\d*)?(?<=\d)(e[-+]?\d{{1,3}})?", re.I)
    for mark, other in (".,", ",.")
}


def cell(value: object) -> str:
    if isinstance(value, bool):
        return str(int(value))
    if isinstance(value, float):
        text = f"{value:.7g}"
        return format(Decimal(text), "f") if "e" in text else text
    if isinstance(value, str):
        text = " ".join(value.splitlines())  # a row is one line, so that a torn one costs only itself
        return "'" + text if text.startswith(FORMULA_STARTS) else text
    return "" if value is None else str(value)


def decimal_mark(figures: Sequence[str], delimiter: str) -> str:
    """Each row has its own: we may have appended to what a spreadsheet saved."""
    if "," not in "".join(figures):
        return "."
    for figure in (figure.strip() for figure in figures):
        marks = re.findall("[.,]", figure)
        if marks and not _EITHER.fullmatch(figure):
            grouped = marks.count(marks[-1]) > 1
            return ".,".replace(marks[-1], "") if grouped else marks[-1]
    if delimiter == ",":
        raise ValueError("its commas may mark decimals or thousands; save it without thousands separators")
    return ","


def _plain(cell: str, mark: str) -> str:
    if not _NUMBER[mark].fullmatch(number := cell.translate(_GAPS)):
        raise ValueError("is not a number")
    return number.replace(",", "") if mark == "." else number.replace(".", "").replace(",", ".")


def figure(cell: str, mark: str) -> float:
    try:
        value = float(cell if mark == "." else _plain(cell, mark) if "." in cell else cell.replace(",", "."))
    except ValueError:
        value = float(_plain(cell, mark))
    if not math.isfinite(value):
        raise ValueError("is not a number")
    return value


def whole(cell: str, mark: str) -> int:
    if cell.isdecimal() and len(cell) < 20:
        return int(cell)
    if re.fullmatch(r"[1-9]\d{0,2}([.,]\d{3}){1,5}", cell) and not re.fullmatch(rf"\d+\{mark}000", cell):
        return int(re.sub("[.,]", "", cell))
    value = figure(cell, "," if "," in cell else ".")
    if not value.is_integer() or abs(value) > 2**53:
        raise ValueError("is not a whole number")
    if abs(value) >= 10**7 and re.fullmatch(r"\d([.,]\d{1,5})?e\+?\d+", cell, re.I):
        raise ValueError("was rounded by a spreadsheet; format the column as a plain number")
    return int(value)


def switch(cell: str, mark: str) -> bool:
    return cell.lower() == "true" if cell.lower() in ("true", "false") else bool(whole(cell, mark))


def text(cell: str, mark: str) -> str:
    if "\ufffd" in cell:
        raise UnicodeError("is not UTF-8")
    return cell[1:] if cell.startswith("'") and cell[1:].startswith(FORMULA_STARTS) else cell


def word(cell: str, mark: str) -> str:
    """One of our own names, which are in lower case."""
    return text(cell, mark).lower()


def status(cell: str, mark: str) -> str:
    if cell.lower() not in get_args(Status):
        raise ValueError("is unknown")
    return cell.lower()
