"""JUnit XML: the one writer, and how we know a file of our own among those of every other test tool."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple
from xml.etree import ElementTree

from ccbench.core.errors import Exit
from ccbench.core.masking import masked
from ccbench.core.text import printable
from ccbench.results.outputs import FileKind, head

_DECLARATION = '<?xml version="1.0" encoding="UTF-8"?>\n'
_SIGNATURE = "<!-- Made by ccbench -->\n"
_COUNTS = ["tests", "failures", "errors"]
Result = Literal["passed", "failure", "error"]  # CI shows a skipped case as green, so an undecided one is an error


def result_of(code: Exit) -> Result:
    if code == Exit.OK:
        return "passed"
    return "error" if code == Exit.INCONCLUSIVE else "failure"


class JunitCase(NamedTuple):
    name: str
    result: Result
    text: str = ""
    type: str = ""


def junit(suite_name: str, cases: Sequence[JunitCase]) -> str:
    name, results = printable(suite_name), [case.result for case in cases]
    counts = dict(zip(_COUNTS, map(str, (len(cases), results.count("failure"), results.count("error"))), strict=True))
    root = ElementTree.Element("testsuites", counts)
    suite = ElementTree.SubElement(root, "testsuite", {"name": name, **counts})
    for case in cases:
        element = ElementTree.SubElement(suite, "testcase", name=printable(case.name), classname=name)
        text = printable(masked(case.text))
        if case.result != "passed":
            typed = {"type": case.type} if case.type else {}
            ElementTree.SubElement(element, case.result, typed, message=text).text = text
        elif text:
            ElementTree.SubElement(element, "system-out").text = text
    ElementTree.indent(root)
    return f"{_DECLARATION}{_SIGNATURE}{ElementTree.tostring(root, encoding='unicode')}\n"


def _is_ours(path: Path) -> bool:
    start = head(path)
    if start.startswith(_DECLARATION + _SIGNATURE):
        return True
    return start.startswith(f'{_DECLARATION}<testsuites tests="') and _is_as_0_2_0_wrote_it(path)


def _is_as_0_2_0_wrote_it(path: Path) -> bool:
    """Those files have no signature. But only they have no times, and the suite's name as the class of every case."""
    root = _parsed(path)
    if list(root.attrib) != _COUNTS or len(root) != 1 or list(root[0].attrib) != ["name", *_COUNTS] or not len(root[0]):
        return False
    name = root[0].get("name")

    def is_our_case(case: ElementTree.Element) -> bool:
        if list(case.attrib) != ["name", "classname"] or case.get("classname") != name:
            return False
        if name == "ccbench compare":
            return True
        return len(case) == 1 and (case[0].tag == "system-out" or case[0].get("message") == (case[0].text or ""))

    return all(map(is_our_case, root[0]))


def _parsed(path: Path) -> ElementTree.Element:
    try:
        return ElementTree.parse(path).getroot()
    except ElementTree.ParseError as error:
        raise ValueError(error) from None


JUNIT = FileKind(
    "is not a JUnit file that ccbench wrote",
    _is_ours,
    reads_as_success=lambda path: 'failures="0" errors="0">' in head(path).partition("<testsuite ")[0],
    without_verdict=lambda name: junit(
        "ccbench", [JunitCase("the run is complete", "error", "no verdict: the latest command did not give one")]
    ),
)
