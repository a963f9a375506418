"""The lines by which pytest, xdist and unittest mark their course, and CI systems their steps."""

import re
from itertools import islice

from whydied.read.facts import Fact, Milestone, Reader, WorkerDown
from whydied.read.pages import Page

_DOWN = re.compile(
    r"\[(gw\d{1,4})\] node down: Not properly terminated|[Rr]eplacing crashed (?:worker|slave) (gw\d{1,4})$"
    r"|worker (gw\d{1,4}) crashed and worker restarting disabled"
)
_CRASHED = re.compile(r"""(?:[Ww]orker|[Ss]lave) '?(gw\d{1,4})'? crashed while running(?: ['"](.*))?""")
_UNFINISHED = re.compile(r"""[Ww]orker '?gw\d{1,4}'? crashed(?: while(?: running(?: ['"][^'"]*)?)?)?$""")
_FINISHED = re.compile(r"""crashed while running (['"])[^\s'"]+::[^\s\[]+(?:\[.*\])?\1$""")
_QUOTATION = re.compile(r"""(?:SKIPPED|XFAIL|XPASS) \([^)]*$|^(?:SKIPPED|XFAIL|XPASS) |\bassert |reason ?= ?['"]""")
_COUNT = r"\d+ (?:subtests? )?(?:passed|failed|skipped|deselected|xfailed|xpassed|errors?|warnings?|reruns?)"
_MILESTONES = re.compile(
    rf"""
    (?P<step>\#\#\[group\]Run\ |\#\#\[section\]Starting|```|\[Pipeline\]\ (?:sh|bat)$
        |Start\ +\d+:\ \S+$|\d+/\d+\ Test\ +\#\d+:\ |\d+%\ tests\ passed,)
    |(?P<start>(?:=+\ test\ session\ starts\ |Test\ session\ starts\ \())
    |(?P<collected>(?:collecting\ \.\.\.\ )?collected\ \d+\ item)
    |(?P<workers>\d+\ workers?\ \[\d+\ item|gw0\ \[\d+\]|bringing\ up\ nodes)
    |(?P<passes>=+\ (?:PASSES|XFAILURES|XPASSES)\ =)
    |(?P<report>=+\ (?:FAILURES|ERRORS|warnings\ summary|short\ test\ summary|slowest\ |tests\ coverage)|INTERNALERROR>)
    |(?P<interrupt>!+\ (?:KeyboardInterrupt|Interrupted:|_pytest.outcomes.Exit)|(?:\^C)?KeyboardInterrupt$)
    |(?P<passed>
        (?:=+\ )?(?:{_COUNT.replace(" ", "[ ]")}|no\ tests\ ran|\d+\ tests?\ collected).{{0,200}}\ in\ [\d.]+\ ?s
        |Ran\ \d+\ tests?\ in\ [\d.]+s|Results\ \([\d.]+s.{{0,20}}\):$|\[=+\]\ \d+\ tests?\ from\ .{{0,40}}\ ran\.
    )
    """,
    re.VERBOSE,
)
_FAILURES = re.compile(r"\d (?:failed|error)|^FAILED \(", re.MULTILINE)


def read(page: Page, start: int) -> tuple[Fact | None, int]:
    line = page.line(start)
    line = _unwrapped(line, page, start) if "gw" in line and _UNFINISHED.search(line) else line
    down, crashed = (_DOWN.search(line), _CRASHED.search(line)) if "gw" in line else (None, None)
    if down and not _QUOTATION.search(line[: down.start()]):
        return WorkerDown(worker=down[1] or down[2] or down[3]), start
    if crashed and not _QUOTATION.search(line[: crashed.start()]):
        # The short summary cuts the sentence to the terminal's width, but begins with the whole id.
        if line.startswith(("FAILED ", "ERROR ")):
            test = line[: crashed.start()].partition(" ")[2].removesuffix(" - ")
        else:
            test = re.sub(r"""['"][^'"\]]*$""", "", crashed[2] or "")
        return WorkerDown(worker=crashed[1], test=test or None), start
    milestone = _MILESTONES.match(line)
    if milestone is None:
        return None, start
    kind = milestone.lastgroup
    if kind == "passed":
        told_below = line.startswith(("Ran", "Results"))
        verdict = "\n".join(each.text for each in page.after(start, 400).lines()[:3]) if told_below else line
        kind = "failed" if _FAILURES.search(verdict) else kind
    return Milestone(kind=kind), start  # type: ignore[arg-type]


def _unwrapped(line: str, page: Page, start: int) -> str:
    """xdist's sentence, if the next lines complete it. Inside the id, the break took the place of nothing."""
    joined = line
    for _, following in islice(page.lines(start), 1, 4):
        joined += following if re.search("running ['\"]", joined) else f" {following}"
        if _FINISHED.search(joined):
            return joined
    return line


READER = Reader(
    (
        re.compile(rb"=== [a-zA-Z\d]"),
        *(b"##[group]Run ", b"##[section]Starting", b"```", b"[Pipeline] sh", b"session starts (", b" collected in"),
        re.compile(rb"collected \d+ item"),
        *(b" items]", b"bringing up nodes", b"no tests ran", b"Ran ", b"Results (", b" ran. ("),
        *(re.compile(word + rb"(?<=[\ds] [a-z]{6})[^\n]{0,200} in [\d.]+ ?s") for word in (b"passed", b"failed")),
        *(re.compile(rb"Start +\d+: "), re.compile(rb"Test +#"), b"% tests passed"),
        *(
            b"KeyboardInterrupt",
            b"INTERNALERROR>",
            b"] node down: Not",
            re.compile(rb"crashed(?: worker| slave| while| and w| *\n)"),
        ),
    ),
    read,
)
