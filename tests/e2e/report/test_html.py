"""The page of `show --format html`, from real runs and in real browsers."""

import hashlib
import os
import signal
from contextlib import closing
from functools import cache

import pytest
from browser import CHROMIUM, FIREFOX, Chromium, Firefox, centre
from harness import Project
from msgspec.structs import replace

from whydied.diagnose.run import diagnose
from whydied.model import journal as journals
from whydied.model.conclusion import Conclusion, Lead, Line
from whydied.model.death import Suspect
from whydied.model.finding import Culprit, Finding, Rate, Tally
from whydied.model.growth import Allocation, Growth, Holder, Link
from whydied.model.run import Environment
from whydied.model.stack import Frame, Thread
from whydied.report.html import to_html
from whydied.store.run import load_run

HOSTILE = "</script></pre></title><!--<img src=x onerror=document.body.remove()>\"'&amp;{{7*7}}é"
SEGFAULT = ("python", "-m", "unittest", "cases.Call")
BROWSERS = {"chromium": (CHROMIUM, Chromium), "firefox": (FIREFOX, Firefox)}
SPACED = "test_it.py::test_spaced[a  b]"
SUITE = """
    import os, threading, time, pytest
    from native import lib

    time.sleep(1)

    @pytest.mark.parametrize("case", range(12))
    def test_case(case):
        time.sleep(0.01)
        for _ in range(4 * (case % 3 == 1)):
            threading.Thread(target=threading.Event().wait, daemon=True).start()

    @pytest.mark.parametrize("case", ["a  b"])
    def test_spaced(case):
        time.sleep(0.05)
        lib.parse_block(8)
"""
LONG = "x" * 80
SEVERAL = f"""
    import os, threading, time, pytest
    from native import lib

    @pytest.fixture(autouse=True)
    def pause(): time.sleep(0.3)

    @pytest.mark.parametrize("case", ["{LONG}"])
    def test_long_named(case): pass
    def test_aborts(): os.abort()
    def test_header(): os.write(2, b"first words\\n"); lib.parse_block(8)
    def test_footer(): os.write(2, b"second words\\n"); lib.parse_block(16)
    def test_elsewhere(): lib.prefetch()
"""

in_chromium = pytest.mark.parametrize("browser", ["chromium"], indirect=True, scope="module")
"""For what needs its emulation, or is the same in any browser."""


@pytest.fixture(scope="module", params=BROWSERS)
def browser(request, tmp_path_factory):
    program, start = BROWSERS[request.param]
    if program is None:
        pytest.skip(f"needs {request.param}")
    with start(tmp_path_factory.mktemp("profile")) as browser:
        yield browser


@pytest.fixture
def visit(browser, tmp_path):
    """`visit(html)` opens a page. Whatever a test then does with it, it may log nothing and fetch nothing."""
    tabs = []

    def visit(html, **how):
        path = tmp_path / f"page{len(tabs)}.html"
        path.write_text(html, encoding="ascii")
        tabs.append(browser.open(path, **how))
        assert (tabs[-1].errors, tabs[-1].requests) == ([], [])
        return tabs[-1]

    yield visit
    for tab in tabs:
        tab.close()
    assert [(tab.errors, tab.requests) for tab in tabs] == [([], [])] * len(tabs)


def stored(project):
    evidence = load_run(project.store / "runs" / "1")
    return diagnose(evidence), evidence


def page_of(project, *command, **how):
    project.run(*command, **how)
    return to_html(*stored(project))


@pytest.fixture(scope="module")
def recorded(tmp_path_factory, python, library):
    """`recorded(source, *options)` runs a suite once, for all the tests that only read its page."""

    @cache
    def recorded(source, *options):
        with closing(Project(tmp_path_factory.mktemp("project"), python, library)) as project:
            project.write("test_it.py", source)
            project.run("pytest", "test_it.py", options=list(options))
            return stored(project)

    return recorded


@pytest.fixture
def leaky(recorded, visit):
    """A slow collection, four tests in twelve that leak threads, and a silent death. The window is a laptop's."""
    tab = visit(to_html(*recorded(SUITE)), height=600)
    tab.evaluate("document.querySelector('#timeline').scrollIntoView()")
    return tab


@pytest.fixture
def several(recorded):
    """Three kinds of death, the second of them twice, and the last in a native thread."""
    return to_html(*recorded(SEVERAL, "--keep-going"))


def click_on(tab, selector, index):
    """One of several shapes of the drawing, from the left."""
    boxes = f"[...document.querySelectorAll({selector!r})].map(each => each.getBoundingClientRect().toJSON())"
    x, y = centre(sorted(tab.evaluate(boxes), key=centre)[index])
    tab.drag(x, x, y)


def is_in_window(tab, selector):
    return 0 <= tab.box(selector)["top"] < tab.evaluate("innerHeight") - 20


@in_chromium
def test_a_death_reads_without_javascript_in_a_narrow_window(project, visit):
    project.run("pytest", "faults.py::test_failed_check")
    tab = visit(project.whydied("show", "--format", "html", json=False).stdout, script=False, width=360)

    assert "SIGABRT in faults.py::test_failed_check (call)" in tab.text("h1")
    assert "check_rank" in tab.text("#stacks")
    assert "Check failed: rank == 2" in tab.text("#words")
    assert "needs JavaScript" in tab.text("#timeline")
    assert tab.evaluate("document.documentElement.scrollWidth") <= 360


def test_the_pointer_and_the_keys_name_tests(project, visit):
    project.write(
        "slow.py",
        """
        import time
        from native import lib
        def test_first(): time.sleep(0.1)
        def test_leaks(): lib.require_descriptors(5); time.sleep(0.1); assert False
        def test_dies(): time.sleep(0.1); lib.parse_block(8)
        """,
    )
    tab = visit(page_of(project, "pytest", "slow.py"))
    assert tab.text("#subject") == "Died: SIGSEGV in slow.py::test_dies (call)"

    x, y = centre(bar := tab.box("#lanes .failed"))
    tab.hover(x, y)
    assert tab.text("#subject") == "slow.py::test_leaks"
    assert "failed" in tab.text("#particulars") and "descriptors (+5)" in tab.text("#particulars")

    tab.hover(centre(tab.box("#lanes .passed"))[0], centre(tab.box("#plot-memory"))[1])
    assert tab.text("#subject") == "slow.py::test_first"

    tab.drag(bar["left"], bar["right"], y)
    assert tab.box("#lanes .failed")["width"] > 1000

    tab.focus("#charts")
    tab.press("t", "d", "ArrowLeft", "ArrowLeft")
    assert tab.text("#subject") == "slow.py::test_leaks"
    assert tab.box("#lanes .failed")["width"] == pytest.approx(bar["width"])


@in_chromium
def test_workers_get_a_lane_each(project, visit):
    tab = visit(page_of(project, "pytest", "-n2", "--max-worker-restart=0", "cases.py::Call"), scheme="dark")

    labels = tab.evaluate("[...document.querySelectorAll('#lanes .label')].map(each => each.textContent)")
    assert labels == ["controller", "gw0", "gw1"]
    assert tab.count("#lanes .death") == 1
    assert tab.evaluate("getComputedStyle(document.body).backgroundColor") != "rgb(255, 255, 255)"


def test_a_leak_is_drawn_against_its_limit(project, visit):
    command = "ulimit -n 50; exec pytest leaky.py::test_files"
    tab = visit(page_of(project, "bash", "-c", command, env={"CASES": "60"}), width=360)

    assert "limit 50 (ulimit -n)" in tab.text("#charts")
    assert centre(tab.box("#plot-files .death"))[1] == pytest.approx(tab.box("#plot-files .limit")["y"], abs=5)
    assert "leaky.py::test_files[0]" in tab.text("#leaks")
    assert tab.evaluate("document.documentElement.scrollWidth") <= 360


def test_users_text_stays_text(project, visit):
    project.write(
        "<b>.py",
        f"""
        import os, pytest
        @pytest.mark.parametrize("case", [{HOSTILE!r}, {HOSTILE + "2"!r}])
        def test_it(case):
            if case.endswith("2"):
                os.write(2, case.encode() + "\\u202e\\x1b[31m".encode() + b"\\xff")
                os.abort()
        """,
    )
    tab = visit(page_of(project, "pytest", "<b>.py", options=["--record-env", "NOTE"], env={"NOTE": HOSTILE}))
    tab.focus("#find")
    tab.type("<IMG")
    tab.press("Enter")

    assert tab.text("#subject") == f"<b>.py::test_it[{HOSTILE}]"
    assert HOSTILE in tab.text("h1") and HOSTILE in tab.evaluate("document.title")
    assert f"{HOSTILE}2\\u202e\\x1b[31m" in tab.text("#words")
    assert (tab.count("img"), tab.count("script")) == (0, 3)


def test_commands_and_settings_come_from_the_report(project):
    """So that masking the report masks the page."""
    project.run("true", "hunter2", options=["--record-env", "NOTE"], env={"NOTE": "hunter2"})
    report, evidence = stored(project)
    run = replace(report.run, command=("true", "***"), environment=Environment())

    assert "hunter2" in to_html(report, evidence)
    assert "hunter2" not in to_html(replace(report, run=run), evidence)


def test_the_policy_refuses_loads_and_other_scripts(project, browser, tmp_path):
    (path := tmp_path / "page.html").write_text(
        page_of(project, *SEGFAULT).replace("</main>", "</main><script>window.ran = true</script>")
    )
    tab = browser.open(path)

    assert tab.evaluate("window.ran") is None
    assert tab.evaluate("fetch('data:,text').then(() => 'loaded', () => 'refused')") == "refused"
    tab.close()


@pytest.mark.parametrize("command", [("python", "-m", "unittest", "cases.Call.test_a_passes"), ("true",)])
@in_chromium
def test_no_death(project, visit, command):
    tab = visit(page_of(project, *command))

    assert tab.text("h1") == "No death was recorded."
    assert tab.count("#stacks") == 0


@in_chromium
def test_a_death_outside_python(project, visit, mode):
    tab = visit(page_of(project, "sh", "-c", "kill -SEGV $$", options=mode))

    assert "SIGSEGV" in tab.text("h1")
    assert tab.count("#lanes .death") == 1


@in_chromium
def test_a_run_cut_short(project, visit):
    project.write(
        "waits.py",
        """
        import sys
        def test_it():
            print("waiting", flush=True)
            sys.stdin.read()
        """,
    )
    with project.start("run", "--", "pytest", "-s", "waits.py") as run:
        run.expect("waiting")
        os.killpg(run.process.pid, signal.SIGKILL)
        run.wait()
        tab = visit(to_html(*stored(project)))
    tab.focus("#charts")
    tab.press("ArrowRight")

    assert "cut short" in tab.text("h1")
    assert "In flight: waits.py::test_it" in tab.text("#verdict")
    assert "never ended" in tab.text("#particulars")


@in_chromium
def test_threads_with_the_same_stack_are_shown_once(project, visit):
    script = "from native import lib; lib.require_pool(40); lib.parse_block(8)"
    tab = visit(page_of(project, "python", "-c", script))

    assert "40 other threads" in tab.text("#stacks")
    assert "idle_thread" in tab.text("#stacks")
    assert tab.count(".crowd") < 10  # a few may not have reached their wait


def test_intervals_are_drawn_to_scale(project, visit):
    project.run(*SEGFAULT)
    report, evidence = stored(project)
    tallies = Tally("before", 5, 10, Rate(0.25, 0.75)), Tally("after", 0, 30, Rate(0, 0.1))
    finding = Finding(question="deps", verdict="found", summary=HOSTILE, tallies=tallies, p_value=0.001)
    finding = replace(finding, culprits=(Culprit("jaxlib", "0.4.24", "0.4.25"),))
    tab = visit(to_html(replace(report, findings=(finding,)), evidence))

    assert "jaxlib: good 0.4.24, bad 0.4.25" in tab.text("#verdict")
    assert "25% to 75% · 5 deaths in 10 trials" in tab.text("#experiments")
    scale, interval = tab.box(".arm svg"), tab.box(".interval")
    assert centre(interval)[0] == pytest.approx(centre(scale)[0], abs=1)
    assert interval["width"] == pytest.approx(scale["width"] / 2, abs=8)


class TestHandingOver:
    def test_tab_reaches_a_button_that_copies_the_command_exactly(self, recorded, visit):
        report, evidence = recorded(SUITE)
        command = f"pytest '{SPACED}'"
        conclusion = Conclusion(summary=HOSTILE, test=SPACED, fix="Run it alone.", command=command)
        tab = visit(to_html(replace(report, conclusions=(conclusion,)), evidence))
        assert HOSTILE in tab.text("#bug-1 h1") and SPACED in tab.text("#death-1 h1")
        assert tab.text("#bug-1 .command") == command
        assert tab.count(".command") == tab.count(".command + .copy") > 1

        tab.focus("nav a:last-child")
        tab.press("Tab", "Enter")
        tab.wait_for("document.activeElement.innerText === 'Copied'")
        assert tab.clipboard() == command

    @pytest.mark.parametrize("has_clipboard", [True, False])
    def test_the_script_is_copied_exactly(self, recorded, visit, has_clipboard):
        report, evidence = recorded(SUITE)
        script = f"# {has_clipboard}\n\nif True:\n\tprint('''{HOSTILE}  ''')\n"
        finding = Finding(question="shrink", verdict="found", summary="", deaths=5, trials=5, script=script)
        tab = visit(to_html(replace(report, findings=(finding,)), evidence), width=360)
        if not has_clipboard:
            tab.evaluate("delete Navigator.prototype.clipboard")
        tab.click("#script .copy")
        tab.wait_for("document.querySelector('#script .copy').innerText === 'Copied'")

        assert tab.count("img") == 0 and tab.evaluate("document.documentElement.scrollWidth") <= 360
        assert tab.clipboard().rstrip("\n") == script.rstrip("\n")

    def test_each_death_leads_to_its_own_words(self, recorded, visit):
        source = """
            import os
            from native import lib
            def test_silent(): lib.parse_block(8)
            def test_speaks(): os.write(2, b"goodbye\\n"); os.abort()
        """
        tab = visit(to_html(*recorded(source, "--keep-going")), height=600)
        assert "It printed no message" in tab.text("#death-1") and "It printed no message" in tab.text("#words-1")
        assert "goodbye" not in tab.text("#words")

        tab.click("#death-2 summary")
        tab.click("#death-2 a[href^='#words']")
        assert "goodbye" in tab.text("#words-2")
        assert tab.has_focus("#words-2") and is_in_window(tab, "details:has(> #words-2)")

    def test_a_misused_block_has_its_three_stacks(self, recorded, visit):
        source = "from misuse import test_frees, test_uses"
        tab = visit(to_html(*recorded(source, "--check-memory")), width=360)

        assert all(part in tab.text("#death-1") for part in ("It was read in", "It was freed in", "libc.malloc(72)"))
        assert tab.evaluate("document.documentElement.scrollWidth") <= 360


class TestMovingAbout:
    def test_the_tests_have_most_of_the_width(self, leaky):
        def share():
            return (leaky.box("#lanes .death")["x"] - leaky.box("#lanes .passed")["x"]) / leaky.box("#lanes")["width"]

        first = share()
        leaky.click("#zoom-all")
        assert share() < 0.5 < 0.75 < first
        leaky.click("#zoom-tests")
        assert share() == pytest.approx(first)

    def test_the_victims_bar_ends_at_its_death_however_long_the_process_lingers(self, recorded, visit):
        report, evidence = recorded(SUITE)
        (journal,) = evidence.journals
        lingering = replace(evidence, journals=[replace(journal, last_entry=journal.last_entry + 60)])
        tab = visit(to_html(report, lingering))

        assert centre(tab.box("#lanes .death"))[0] - tab.box("#lanes")["x"] > 0.9 * tab.box("#lanes")["width"]

    def test_a_step_names_the_test_that_leaked(self, leaky):
        assert leaky.evaluate("document.querySelector('#lanes .leaked').getAttribute('d')").count("M") == 4
        assert leaky.count("#plot-files .leaked") == 0
        step = leaky.box("#plot-threads .leaked")["left"] + 3.5
        for beside in (-2, 0, 2):
            leaky.hover(step + beside, centre(leaky.box("#plot-threads"))[1])
            assert leaky.text("#subject") == "test_it.py::test_case[1]"
            assert "leaked 4 threads" in leaky.text("#particulars")

    def test_zooming_in_keeps_the_selected_death(self, leaky):
        leaky.hover(*centre(leaky.box("#lanes .passed")))
        for _ in range(3):
            leaky.click("#zoom-in")

        assert leaky.count("#lanes .death") == 1
        assert leaky.text("#subject") == f"Died: SIGSEGV in {SPACED} (call)"

    def test_enter_takes_the_focus_to_the_first_death(self, leaky):
        leaky.focus("#charts")
        leaky.press("d", "Enter")

        assert leaky.has_focus("#death-1") and is_in_window(leaky, "#death-1")

    def test_the_arrows_work_after_next_death(self, leaky):
        leaky.click("#next-death")
        leaky.press("ArrowLeft")
        assert leaky.text("#subject") == SPACED

        leaky.focus("#next-death")
        leaky.press("Enter", "ArrowLeft", "ArrowLeft")
        assert leaky.text("#subject") == "test_it.py::test_case[11]"

    def test_a_tap_near_a_death_opens_it(self, leaky):
        x, y = centre(leaky.box("#lanes .death"))
        leaky.tap(x - 10, y)

        leaky.wait_for("document.activeElement.id === 'death-1'")
        assert is_in_window(leaky, "#death-1")

    def test_back_returns_to_the_timeline(self, leaky):
        leaky.click("#lanes .death")
        assert leaky.has_focus("#death-1") and is_in_window(leaky, "#death-1")

        leaky.evaluate("history.back()")
        leaky.wait_for("document.activeElement.id === 'charts' && scrollY > 100")
        assert is_in_window(leaky, "#lanes") and not is_in_window(leaky, "#death-1")

    def test_find_ignores_spaces_at_the_ends_only(self, leaky):
        leaky.focus("#find")
        leaky.type(" spaced[a  b] ")
        leaky.press("Enter")

        assert leaky.text("#subject") == SPACED


class TestSeveralDeaths:
    def test_the_readout_has_room_for_any_test_and_keeps_its_height(self, several, visit):
        tab = visit(several)
        for width in (360, 740, 1000):
            tab.resize(width, 900)
            tab.settle()
            tab.focus("#charts")
            heights = set()
            for key in ["0", *["ArrowUp"] * 4, *["ArrowLeft"] * 3, "d", "d", *["ArrowUp"] * 4, *["ArrowLeft"] * 3]:
                tab.press(key)
                heights.add(tab.box("#readout")["height"])

            assert tab.text("#subject") == f"test_it.py::test_long_named[{LONG}]"
            assert tab.box("#subject")["bottom"] <= tab.box("#readout")["bottom"]
            assert len(heights) == 1

    def test_back_returns_to_the_same_place_each_time(self, several, visit):
        tab = visit(several, height=600)
        tab.evaluate("document.querySelector('#timeline').scrollIntoView()")
        top = tab.box("#charts")["top"]
        for index, card in [(1, "#death-2"), (3, "#death-3"), (2, "#death-2-2"), (2, "#death-2-2")]:
            click_on(tab, "#lanes .death", index)
            assert tab.has_focus(f"{card} > summary") and is_in_window(tab, card)

            tab.evaluate("history.back()")
            tab.wait_for("document.activeElement.id === 'charts'")
            tab.settle()
            assert tab.box("#charts")["top"] == pytest.approx(top, abs=2)

    def test_a_repeated_death_shows_its_own_line_address_and_words(self, several, visit):
        tab = visit(several)
        click_on(tab, "#lanes .death", 2)
        own = tab.text("#death-2-2")

        assert all(part in own for part in ("test_footer", "parse_block(16)", "0x10"))
        assert not any(part in own for part in ("test_header", "parse_block(8)", "0x8", "first words"))
        tab.click("#death-2-2 a[href^='#words']")
        assert tab.has_focus("#words-2-2") and "second words" in tab.text("#words-2-2 + .words")

    def test_a_red_number_opens_its_death(self, several, visit):
        tab = visit(several)
        click_on(tab, "#lanes .number", 3)

        assert tab.has_focus("#death-3 > summary") and tab.is_shown("#death-3 dl")

    def test_the_address_opens_a_death(self, several, visit):
        tab = visit(several, height=600, fragment="#death-3")
        assert tab.is_shown("#death-3 dl") and is_in_window(tab, "#death-3")

        tab.evaluate("location.hash = '#words-2'")
        tab.wait_for("document.activeElement.id === 'words-2'")
        assert is_in_window(tab, "#words-2")

    def test_enter_opens_the_death_that_was_found(self, several, visit):
        tab = visit(several)
        tab.focus("#find")
        tab.type("elsewhere")
        tab.press("Enter")
        assert tab.has_focus("#find") and "died" in tab.text("#particulars")

        tab.press("Enter")
        assert tab.has_focus("#death-3 > summary") and tab.is_shown("#death-3 dl")

    @in_chromium
    def test_the_python_line_and_the_count_of_deaths_are_in_view(self, several, visit):
        tab = visit(several, fragment="#death-3")

        assert "lib.prefetch()" in tab.text("#death-3")
        assert "4 died, 1 passed" in tab.text("#outcome")

    @in_chromium
    def test_a_death_with_no_room_on_the_page_is_not_taken_for_another(self, recorded, visit):
        report, evidence = recorded(SUITE)
        (death,) = report.deaths
        earlier = replace(death, test="test_it.py::test_earlier", time=death.time - 0.1)
        tab = visit(to_html(replace(report, deaths=(*[earlier] * 300, death)), evidence))
        click_on(tab, "#lanes .death", -1)

        assert tab.has_focus("#death-1-more")


def test_what_experiments_found_is_in_view_with_its_spaces(recorded, visit):
    report, evidence = recorded(SUITE)
    line = Line("python", "load", "app.py", 3, code="CACHE[key] = data", role="allocated")
    holder = Holder(chain=(Link("app.CACHE", "dict"), Link("[...]", "bytes")), amount=90 << 20)
    site = Allocation(amount=90 << 20, stack=(line,), types={"bytes": 9}, holder=holder)
    growth = Growth(resource="memory", tests=9, in_run=90 << 20, sites=(site,))
    findings = (
        Finding(question="input", verdict="found", summary="It dies with x='a  b'."),
        Finding(question="holders", verdict="found", summary="It grows.", growth=growth),
        Finding(question="fix", verdict="fixed", summary="It no longer dies.", command="OMP_NUM_THREADS=1 pytest"),
    )
    lead = Lead(summary="It may be the cache.")
    conclusion = Conclusion(summary="A leak", where_to_fix="project", lines=(line,), leads=(lead,))
    death = replace(report.deaths[0], suspects=(Suspect("test_earlier", "shares a fixture"),))
    tab = visit(to_html(replace(report, deaths=(death,), findings=findings, conclusions=(conclusion,)), evidence))
    tab.click("#timeline summary")

    assert all(part in tab.text("#bug-1") for part in ("in your project", "Made", line.code, lead.summary))
    assert "shares a fixture" in tab.text("#death-1")
    assert all(part in tab.text(".overview") for part in ("x='a  b'", "OMP_NUM_THREADS=1 pytest"))
    assert all(part in tab.text("#finding-2") for part in ("90 MiB", "app.py:3", "app.CACHE"))
    assert "x='a  b'" in tab.text("#finding-1") and SPACED in tab.text("#timeline table")


def test_the_size_is_bounded(project):
    """50,000 ids that do not compress, and 2,000 threads with no two stacks alike."""
    project.run(*SEGFAULT)
    report, evidence = stored(project)
    (journal,) = evidence.journals
    ids = (hashlib.sha512(b"%d" % number).hexdigest() for number in range(50_000))
    journal.tests[:0] = [journals.Test(name, journal.start, end=journal.start, outcome="passed") for name in ids]
    stacks = ([Frame("python", f"step_{n}", "app.py", line) for line in range(20)] for n in range(2000))
    threads = tuple(Thread(number, None, tuple(stack)) for number, stack in enumerate(stacks))

    page = to_html(replace(report, deaths=(replace(report.deaths[0], threads=threads),)), evidence)

    assert len(page) < 5_000_000
    assert "are shortened here" in page and "more threads, see" in page
