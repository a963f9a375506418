"""How shells, wrappers, parents, kernels and CI systems say that a process has ended."""

import re
from collections.abc import Sequence

from whydied.read.exit_codes import SIGNAL_NUMBERS, TIMEOUT_STATUS, decode
from whydied.read.facts import Fact, Leader, Raised, Reader, Status, Stop, Teller
from whydied.read.node_ids import NODE_ID, OUTCOME
from whydied.read.pages import Page

DESCRIPTIONS = {
    "segmentation fault": "SIGSEGV",
    "segmentation violation": "SIGSEGV",
    "aborted": "SIGABRT",
    "abort trap": "SIGABRT",
    "abort": "SIGABRT",
    "iot instruction": "SIGABRT",
    "bus error": "SIGBUS",
    "illegal instruction": "SIGILL",
    "illegal hardware instruction": "SIGILL",
    "floating point exception": "SIGFPE",
    "trace/breakpoint trap": "SIGTRAP",
    "trace/bpt trap": "SIGTRAP",
    "trace trap": "SIGTRAP",
    "bad system call": "SIGSYS",
    "cpu time limit exceeded": "SIGXCPU",
    "killed": "SIGKILL",
    "terminated": "SIGTERM",
}
_TRANSLATIONS = {
    "SIGSEGV": (
        *("Speicherzugriffsfehler", "Erreur de segmentation", "Violación de segmento", "Errore di segmentazione"),
        *("Falha de segmentação", "Naruszenie ochrony pamięci", "Ошибка сегментирования", "段错误"),
    ),
    "SIGABRT": ("Abgebrochen", "Abandon", "Abortado", "已放弃"),
    "SIGKILL": ("Getötet", "Processus arrêté"),
    "SIGILL": ("Ungültiger Maschinenbefehl", "非法指令"),
}
"""Shells speak the user's language. Some of these are everyday words, so they count only as a line of their own."""
_TRANSLATED = {words: signal for signal, spellings in _TRANSLATIONS.items() for words in spellings}
_TEXT = rf"(?P<text>(?i:{'|'.join(DESCRIPTIONS)}))"
_NAME = rf"(?P<name>{'|'.join(sorted(set(DESCRIPTIONS.values())))})"
_CORE = r"(?:: \d+)?(?: *\(core dumped\))?"
_CODE = r"(?P<code>0x[0-9a-fA-F]{8}|-?\d{1,10})"

REGRTEST = r"\] \S+ (?:process crashed|crashed|worker non-zero exit code) \(Exit code "
"""CPython's own runner prints this above the output of the worker."""
DEAD_KERNEL = (
    r"Kernel died while waiting for|KernelRestarter: restarting kernel|^The Kernel crashed while executing"
    r"|^The [Kk]ernel (?:for .{1,300} )?appears to have died"
)

_SHELL = [
    re.compile(pattern)
    for pattern in (
        rf"(?:: line \d+: +|\[\d+\] *[+-]? +|^(?=\d\d))(?P<pid>\d{{1,9}}) {_TEXT}{_CORE}"
        r"(?:  +|(?<=\)) |$)(?P<command>.*)",
        rf"(?:zsh: |\[\d+\][+-] +){_TEXT}{_CORE}(?: +(?P<command>.*))?$",
        rf"make(?:\[\d+\])?: \*\*\* (?:\[.{{0,300}}\] )?{_TEXT}{_CORE}$",
        rf"fish: .{{0,40}}'(?P<command>.{{0,500}})' terminated by signal {_NAME}",
        # dash says no more than this, straight after whatever the runner had written.
        rf"(?:%\]|^(?:{NODE_ID} (?:PASSED ?)?|\S+\.py |\w+ \([\w.]+\) \.\.\. |collecting .{{0,30}}?)?"
        rf"[.FEsxX]*?)(?=[A-Z]){_TEXT}{_CORE}$",
        rf"{_TEXT}(?:: \d+| *\(core dumped\))(?:  +(?P<command>\S.*))?$",
    )
]
_PARENT = [
    re.compile(pattern)
    for pattern in (
        rf"DataLoader worker \(pid (?P<pid>\d{{1,9}})\) is killed by signal: {_TEXT}",
        r"DataLoader worker \(pid (?P<pid>\d{1,9})\) is killed by signal: (?:(?P<bus>Bus)|(?P<segv>Segmentation))$",
        rf"ERROR: Unexpected {_TEXT} encountered in worker",
        rf"Error: Command .* died with <Signals\.{_NAME}",
        rf"Error: Command .* returned non-zero exit status {_CODE}",
        rf"exit codes of the workers are \{{{_NAME}",
        rf"{REGRTEST}(?:(?=-|\d{{3}}){_CODE})?",
        r"running the test CRASHED with signal (?:0\b|(?P<number>\d{1,2}))",
        rf"(?:Exception|Error): .{{0,80}}(?:terminated with signal|exited prematurely: signal \d+ \() ?{_NAME}",
        rf"^E +\+ +where {_CODE} = .*\.(?:returncode|exitcode)$",
        r"^(?:E +)?[\w.]*(?:BrokenProcessPool: A |TerminatedWorkerError: A worker)",
        r"^(?:E +)?RuntimeError: DataLoader worker \(pid\(s\) [\d, ]+\) exited unexpectedly",
        rf"^(?:E +|(?:FAILED|ERROR) .* - )?[\w.]*DeadKernelError: |{DEAD_KERNEL}",
    )
]
_PARENTS_WORDS = ("error", "exception", "crashed", "workers", "pool", "where", "kernel", "(exit code")
_OTHER = [
    re.compile(pattern)
    for pattern in (
        r"(?i:killed|terminated|died|crashed|interrupted|exited|failed|caught|received|uncaught target|got fatal)"
        rf"(?: (?:by|with|on|due to|from))?(?: (?:fatal|a))? (?:[Ss]ignal:? ?['\"(]?(?:(?P<number>\d{{1,2}})\b|{_TEXT})"
        rf"|(?:[Ss]ignal:? )?[<'\"(]?(?:Signals\.)?{_NAME})",
        rf"^\*\*\* {_NAME} (?:\(@0x\w+\) )?received",
        rf"\*\*\* (?:\[.{{1,200}}\] )?(?:Signal (?P<number>\d{{1,2}})|Error code {_CODE})(?: \(continuing\))?$",
        r"Test +#\d+: (?P<command>\S+) \.*+\*\*\*Exception: +(?:(?P<segv>SegFault)|(?P<ill>Illegal)|(?P<fpe>Numer))",
        rf"\] Signal: {_TEXT} \(\d+\)|\*\*\*Exception: (?P<segv>SegFault)",
        rf"Test +#\d+: (?P<command>\S+) \.*+(?:Subprocess|Child) {_TEXT}\*\*\*Exception",
        rf'^Received "{_TEXT}" signal',
        rf"^FAIL: (?P<command>@?//\S+) \((?:{_TEXT}|Exit {_CODE})\)",
        r"\b(?P<command>py\S{0,20}?)\[\d+\]: (?P<segv>segfault) at ",
        rf"(?:[Ee]xit(?:ed)?|[Rr]eturn(?:ed)?|failed|FAIL|finished)(?: with)?(?: non-zero| error| code)?(?: exit)?"
        rf"(?:[ _]?(?:[Cc]ode|[Ss]tatus|value))?(?: +:|:|=| was| is)? ?['(]?{_CODE}"
        r"(?=$|[.'](?!\w)|[;:,)]| \(| from | in | after | and )",
        rf"make(?:\[\d+\])?: \*\*\* .{{0,300}}Error {_CODE}",
        rf">IF {_CODE} NEQ 0",
        rf"non-zero code: {_CODE}",
    )
]
_WRAPPER = re.compile(
    r"Process (?:completed|finished) with exit code|script returned exit code|Job failed|Exited with (?:code )?exit"
    r"|(?:Bash|Cmd\.exe|PowerShell) exited with|[Tt]he command (?:.{0,2000} )?(?:exited with|returned a non-zero)"
    r"|InvocationError|: exit -?\d+ \(|: FAIL code|Command .{0,2000} failed with (?:exit )?code"
    r'|builder .{0,300}failed|^Received "[a-z ]+" signal'
    r"|did not complete successfully|executor failed running|make(?:\[\d+\])?: \*\*\*|finished with non-zero exit"
    r"|^E: pybuild|dh_auto_test: |Bad exit status from|>IF -?\d+ NEQ|Command exited with code|srun: error"
    r"|\*\*\* (?:\[.{1,200}\] )?(?:Signal|Error code) \d"
)
_NO_REPORT = re.compile(
    rf"{OUTCOME} *(?:\[[ \d/%]+\])?$|\b(?:assert|echo|raise|print|grep|printf)[ (]|^(?:if|elif|case|#(?! +SIG)|//)\s"
    r"|\b(?:DEBUG|INFO)\b|[Ee]xpected(?! \w+ \w+ encountered)|\w*Warning: |^(?:SKIPPED|XFAIL|XPASS|PASSED) "
)
_STOPS = re.compile(
    r"""
    (?P<memory>
        [Oo]ut\ of\ memory:\ Kill(?:ed)?\ process\ \d+\ \((?P<command>[^)]{0,40})\)
        |oom-kill:.{0,500}task=(?P<task>[^,]{0,40})|Detected\ [1-9]\d*\ oom[-_]kill\ event|TERM_MEMLIMIT:
        |(?:[Rr]eason"?:?\ +['"]?|\(|\ {2}|^)OOMKilled\b(?!"?[:=]\ ?[Ff]alse)|OOMKilled"?[:=]\ ?[Tt]rue
        |task\ \d+:\ Out\ Of\ Memory|node\ was\ low\ on\ resource:\ memory
    )
    |(?P<time>
        exceeded\ the\ maximum\ (?:execution\ time|time\ limit)|ran\ longer\ than\ the\ maximum\ time
        |Too\ long\ with\ no\ output|No\ output\ has\ been\ received\ in|execution\ took\ longer\ than
        |The\ action\ .{0,200}has\ timed\ out|Cancelling\ nested\ steps\ due\ to\ timeout|DUE\ TO\ TIME\ LIMIT
        |Build\ timed\ out|minutes\ of\ inactivity|timed\ out\ after\ \d+\ seconds\ of\ silence
    )
    |(?P<shutdown>runner\ has\ received\ a\ shutdown\ signal|lost\ communication\ with\ the\ server)
    |(?P<cancel>The\ [Oo]peration\ was\ canceled)
    """,
    re.VERBOSE,
)
_RAISED = re.compile(
    r"(?:[\w.]*\.)?_?(?:Array)?MemoryError(?:: |$)|RuntimeError: can't start new thread|OSError: \[Errno 24\] Too many"
    r"|object type name: MemoryError"
)
_TIMED_OUT = re.compile(r"Test +#\d+: (\S+) \.*+\*\*\*Timeout |^TIMEOUT: (@?//\S+) \(")
_PARAMETERS = re.compile(r"(::[^\s\[]{1,500}+)\[.{0,500}?\](?=\s|$)")
_ASKS_STATUS = re.compile(r"echo \$(?:\?|status|LASTEXITCODE)$")


def read_status(page: Page, start: int) -> tuple[Fact | None, int]:
    line = _PARAMETERS.sub(r"\1", page.line(start))
    if _ASKS_STATUS.search(line):
        answer = page.after(start, 400).lines()[1:2]
        is_number = answer and re.fullmatch(r"-?\d{1,10}", answer[0].text)
        return (_status("wrapper", {"code": answer[0].text}) if is_number else None), start
    if late := _TIMED_OUT.search(line):
        leads: Leader = "ctest" if late[1] else "bazel"
        return Status(teller="other", code=TIMEOUT_STATUS, command=late[1] or late[2], leads=leads), start
    if translated := _in_translation(line):
        return translated, start
    lowered = line.lower()
    parent = _PARENT if any(word in lowered for word in _PARENTS_WORDS) else ()
    shell = _SHELL if any(words in lowered for words in DESCRIPTIONS) or "fish" in line else ()
    tellers: dict[Teller, Sequence[re.Pattern[str]]] = {"parent": parent, "shell": shell, "other": _OTHER}
    for teller, patterns in tellers.items():
        if match := next(filter(None, (pattern.search(line) for pattern in patterns)), None):
            if _WRAPPER.search(line) and teller != "parent" and not line.startswith(("E ", "assert")):
                return _status("wrapper", match.groupdict()), start
            doubtful = _NO_REPORT.search(line if teller == "other" else line[: match.start()].removesuffix("PASSED"))
            status = None if doubtful else _status(teller, match.groupdict())
            if status and teller == "other" and status.command:
                status.leads = "ctest" if "***Exception" in line else "bazel" if line.startswith("FAIL: ") else None
            return status, start
    return None, start


def _in_translation(line: str) -> Status | None:
    words, bracket, _ = line.partition(" (")
    signal = _TRANSLATED.get(words)
    is_report = line.endswith(")") if bracket else signal != "SIGABRT"
    return Status(teller="shell", signal=signal) if signal and is_report else None


def _status(teller: Teller, found: dict[str, str | None]) -> Status | None:
    told = {key: value for key, value in found.items() if value}
    signal = told.get("name") or DESCRIPTIONS.get(told.get("text", "").lower())
    signal = signal or next((f"SIG{key.upper()}" for key in ("segv", "bus", "ill", "fpe") if key in told), None)
    signal = signal or SIGNAL_NUMBERS.get(int(told.get("number", 0)))
    code = None
    if digits := told.get("code"):
        signal, code = decode(int(digits, 16 if "x" in digits else 10))
    is_ordinary = signal is None and (code is None or code < 2**31)
    if is_ordinary and (teller == "other" or (teller == "parent" and told)):
        return None
    pid = int(told["pid"]) if "pid" in told else None
    return Status(teller=teller, signal=signal, code=code, pid=pid, command=told.get("command", ""))


def read_stop(page: Page, start: int) -> tuple[Fact | None, int]:
    line = page.line(start)
    stop = _STOPS.search(line)
    if stop is None or re.search(rf"{OUTCOME} *(?:\[[ \d/%]+\])?$|\b(?:assert|echo|grep) |^E  |::test", line):
        return None, start
    return Stop(reason=stop.lastgroup, command=stop["command"] or stop["task"] or ""), start  # type: ignore[arg-type]


def read_raised(page: Page, start: int) -> tuple[Fact | None, int]:
    if not _RAISED.match(page.line(start)):
        return None, start
    return Raised(is_internal="INTERNALERROR>" in page.text[start : page.line_end(start)]), start


def _ending(words: bytes) -> re.Pattern[bytes]:
    """In a report, no sentence goes on after the description of a signal."""
    return re.compile(words + rb"(?! ?[A-Za-z_](?!ncountered))")


STATUSES = Reader(
    (
        re.compile(rb"xit(?:ed)?[ _=CcS(][^\n\d]{0,30}+(?:(?<=-)\d|\d{3}|0x)"),
        re.compile(rb"ignal:? (?:(?:[4-9]|1[015]|24)\b|[A-Z](?!IG)|['\"(])"),
        re.compile(rb"SIG(?:SEGV|ABRT|BUS|ILL|FPE|TRAP|SYS|XCPU|KILL|TERM)"),
        re.compile(rb"eturn code[^\n\d]{0,9}+(?:(?<=-)\d|\d{3}|0x)"),
        *map(_ending, (b"Aborted", b"Abort trap", b"Abort", b"Killed", b"Terminated", b"Bus error", b"bus error")),
        *map(_ending, (b"egmentation fault", b"egmentation violation", b"Illegal instruction", b"point exception")),
        *(b"xited unexp", b"Trace/B", b"BrokenProcessPool", b"TerminatedWorkerError", b"***Exception"),
        *(b"illegal hardw", b"core dumped", b" abort  ", b" killed  ", b"zsh: ", b"echo $"),
        *(b".returncode\n", b".exitcode\n", b"segfault at ", b"DeadKernelError", b"Kernel died while"),
        *(b"appears to have died", b"Kernel crashed", b" (Exit code ", b"CRASHED with"),
        *((f"{words} (" if words[0] > "z" else words).encode("ascii", "replace") for words in _TRANSLATED),
    ),
    read_status,
    unless=re.compile(rb"\b(?:DEBUG|INFO)\b"),
    is_thinned=True,
)
WRAPPERS = Reader(
    (
        *(b"Process completed with", b"Process finished with", b"script returned exit", b"Job failed", b"Exited with"),
        *(b"Bash exited with", b"exe exited with", b"Shell exited with", b"he command ", b"InvocationError"),
        *(
            re.compile(rb": exit -?\d+ \("),
            b"FAIL code",
            b"failed with exit code",
            b"failed with code",
            b"builder ",
            b'Received "',
        ),
        *(b"not complete successfully", b"executor failed", b": *** ", b"*** Signal", b"] Signal ", b" Error code "),
        *(b"finished with non-zero", b"E: pybuild", b"dh_auto_test", b"Bad exit status", b" NEQ 0", b"non-zero code"),
        *(re.compile(rb": exit -?\d+ \("), b"Command exited with", b"srun: error", b"KernelRestarter: "),
        *(b"***Timeout ", b"TIMEOUT: "),
    ),
    read_status,
)
"""Only a wrapper's status matters when it is an ordinary one, or comes from a logger."""
RAISED = Reader(
    (re.compile(rb"MemoryError(?::|\s*\n)"), b"Error: can't start new thread", b"Error: [Errno 24]"),
    read_raised,
    unless=re.compile(rb"\b(?:DEBUG|INFO|WARNING)\b"),
    is_thinned=True,
)
STOPS = Reader(
    (
        *(b"OOMKilled", b"Out Of Memory", b"TERM_MEMLIMIT", b"of memory: Kill", b"oom-kill", b"oom_kill"),
        *(b"resource: memory", b" the maximum ", b"with no output", b"output has been received", b"took longer than"),
        *(b"has timed out", b"Build timed out", b"seconds of silence"),
        *(b"due to timeout", b"DUE TO TIME LIMIT", b"minutes of inactivity", b"a shutdown signal"),
        *(b"lost communication", b"peration was canceled"),
    ),
    read_stop,
    is_thinned=True,
)
