"""A run as JUnit XML, from its journals, so that it exists whatever became of the runner."""

from collections.abc import Iterator
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from whydied.diagnose.roles import Family
from whydied.model.death import Death, Report
from whydied.model.journal import Test
from whydied.model.run import Evidence
from whydied.report.death import death_lines, headline
from whydied.report.text import printable


def to_junit(report: Report, evidence: Evidence) -> bytes:
    assert report.run is not None
    suite = Element("testsuite", name="whydied", time=f"{report.run.seconds or 0:.3f}")
    suite.extend(_cases(report, evidence))
    if report.run.status and suite.find("*/failure") is None and suite.find("*/error") is None:
        # A file with no red in it would pass for a green run.
        suite.append(case := _case("whydied.command"))
        _verdict(case, "error", f"The command exited with status {report.run.status}.")
    suite.set("tests", str(len(suite)))
    for attribute, tag in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
        suite.set(attribute, str(len(suite.findall(f"*/{tag}"))))
    root = Element("testsuites")
    root.append(suite)
    indent(root)
    return bytes(tostring(root, encoding="utf-8", xml_declaration=True)) + b"\n"


def _cases(report: Report, evidence: Evidence) -> Iterator[Element]:
    runners, directory = Family(evidence).runners(), evidence.started.directory
    tests = sorted((test for journal in runners for test in journal.tests), key=lambda test: test.start)
    last = {test.id: test for test in tests}
    deaths: dict[str | None, list[Death]] = {}
    for death in report.deaths:
        deaths.setdefault(death.test if death.test in last else None, []).append(death)
    # A generation may retry a victim, or meet a failed setUpClass again.
    repeatable = {id(test) for journal in runners if journal.kept for test in journal.tests if test.call is None}
    for test in tests:
        if last[test.id] is test or not (test.end is None or id(test) in repeatable):
            yield _test_case(test, deaths.get(test.id, []), directory)
    for collector, message in {name: text for each in runners for name, text in each.uncollected.items()}.items():
        yield (case := _case(f"{collector}::"))
        case.attrib |= {"classname": "", "name": case.attrib["classname"]}
        _verdict(case, "error", "collection failure", message)
    for number, death in enumerate(deaths.get(None, ()), 1):
        yield (case := _case(death.test or f"whydied.death-{number}"))
        _verdict(case, "error", headline(death), _explanation([death], directory))


def _test_case(test: Test, deaths: list[Death], directory: str) -> Element:
    case = _case(test.id, (test.end or max((death.time or 0 for death in deaths), default=0)) - test.start)
    if any((death.time or 0) > test.start or test.outcome == "skipped" for death in deaths):
        _verdict(case, "failure", headline(deaths[-1]), _explanation(deaths[-1:], directory))
    elif test.outcome in ("skipped", "xfailed"):
        _verdict(case, "skipped", test.outcome)
    elif test.outcome == "passed":
        if deaths:  # Surefire's name for an attempt that failed before one that passed
            _verdict(case, "flakyFailure", headline(deaths[0]), _explanation(deaths, directory))
    elif test.outcome == "failed":
        _verdict(case, "failure", (test.failure or "failed").partition("\n")[0], test.failure or "")
    else:
        _verdict(case, "error", "The run ended during this test.")
    return case


def _case(test: str, seconds: float = 0.0) -> Element:
    """Named as pytest's own file would name it."""
    path, bracket, parameters = test.partition("[")
    if "::" in path:
        file, *names = path.split("::")
        path = ".".join([file.removesuffix(".py").replace("/", "."), *names])
    owner, _, name = path.rpartition(".")
    return Element(
        "testcase", classname=_text(owner), name=_text(name + bracket + parameters), time=f"{max(seconds, 0):.3f}"
    )


def _verdict(case: Element, tag: str, message: str, details: str = "") -> None:
    SubElement(case, tag, message=_text(message)).text = "\n".join(map(_text, details.split("\n"))) or None


def _explanation(deaths: list[Death], directory: str) -> str:
    return "\n\n".join("\n".join(map(str, death_lines([death], directory))) for death in deaths)


def _text(text: str) -> str:
    return printable(text).replace("\ufffe", "\\ufffe").replace("\uffff", "\\uffff")  # XML cannot hold these
