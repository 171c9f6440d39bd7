"""Figures and names as a terminal shows them."""

import math


def figure(value: float | None, digits: int = 4) -> str:
    """At least so many significant digits and never an exponent; a dash for what was not measured."""
    if value is None:
        return "-"
    whole_digits = math.floor(math.log10(abs(value))) + 1 if value else 1
    return f"{value:.{max(0, digits - whole_digits)}f}"


def printable(text: str) -> str:
    """Users' text, without the control characters that a terminal would obey."""
    return "".join(" " if c.isspace() else c if c.isprintable() else "?" for c in text)
