"""Results as JUnit XML, with a test case for each model."""

from __future__ import annotations

import os
import re
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from poolbuild.errors import UsageError
from poolbuild.report.wording import printable
from poolbuild.results import BuildResult, ModelResult

_OPENING = re.compile(rb"\s*(<\?xml[^>]*>\s*)?<testsuite")


def refuse_to_overwrite(path: str) -> None:
    """Only an earlier report is replaced, so that a slip in a command line costs no file."""
    if os.path.isdir(path):
        raise UsageError("this is a folder", "give --junit the path of a file", file=path)
    if os.path.isfile(path):
        with open(path, "rb") as file:
            head = file.read(1024)
        if head and not _OPENING.match(head):
            cause = "this is not a JUnit report, so it won't be replaced"
            raise UsageError(cause, "give --junit another path, such as junit.xml", file=path)


def write_junit(path: str, result: BuildResult) -> None:
    refuse_to_overwrite(path)
    cases = list(result.models)
    if result.error:
        cases.append(ModelResult("poolbuild", "failed", error=result.error))
    totals = {
        "name": "poolbuild",
        "tests": str(len(cases)),
        "failures": str(sum(case.status == "failed" for case in cases)),
        "errors": "0",
        "skipped": str(sum(case.status == "skipped" for case in cases)),
        "time": f"{sum(case.seconds for case in cases):.3f}",
    }
    document = Element("testsuites", totals)
    SubElement(document, "testsuite", totals).extend(map(_case, cases))
    indent(document)
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    with open(path, "wb") as file:
        file.write(tostring(document, "utf-8", xml_declaration=True) + b"\n")


def _case(result: ModelResult) -> Element:
    # XML can't hold control characters, even escaped.
    name, file = printable(result.model), printable(result.source)
    case = Element(
        "testcase", classname="poolbuild", name=name, file=file, time=f"{result.seconds:.3f}"
    )
    if result.error:
        text = "\n".join(map(printable, result.error.split("\n")))
        SubElement(case, "failure", message=text.partition("\n")[0]).text = text
    elif result.status == "skipped":
        SubElement(case, "skipped", message=printable(result.reason))
    lines = [*result.warnings, *(f"{each.path}: {each}" for each in result.verifications)]
    if lines:
        SubElement(case, "system-out").text = "\n".join(map(printable, lines))
    return case
