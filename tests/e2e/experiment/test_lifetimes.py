"""`investigate` names an object that is finalized too early or on the wrong thread, and what dropped it."""

from harness import pick
from toy_index import FAST


def investigate(project, source, *options, command=("pytest", "test_it.py")):
    project.write("test_it.py", source)
    result = project.whydied("investigate", *FAST, "--no-downloads", *options, "--", *command)
    return result.json["conclusion"]


def lines(conclusion):
    return {line["role"]: line["code"] for line in conclusion["lines"]}


def test_a_callback_that_nothing_keeps(project):
    source = """
        "With a docstring, pytest adds its own imports further down."

        import ctypes, pathlib
        from native import lib
        def test_it():
            pathlib.Path("unrelated")
            lib.set_listener(ctypes.CFUNCTYPE(ctypes.c_int)(lambda: 1))
            litter = [bytes([255]) * size for size in range(8, 400) for _ in range(20)]
            assert lib.notify() == 2
    """
    conclusion = investigate(project, source)

    assert pick(conclusion, "kind", "where_to_fix", "test") == ("lifetime", "project", "test_it.py::test_it")
    assert lines(conclusion)["allocated"].startswith("lib.set_listener(")
    assert lines(conclusion)["used"] == "assert lib.notify() == 2"
    assert not any(b"__whydied" in file.read_bytes() for file in project.path.glob("__pycache__/*"))


def test_a_cycle_that_another_thread_collects(project):
    source = """
        import gc, threading
        from native import lib
        class Window:
            def __init__(self): lib.open_window()
            def __del__(self): lib.close_window()
        class Form:
            def __init__(self):
                self.window = Window()
                self.actions = [self.submit]
            def submit(self): pass
        gc.disable()
        Form().submit()
        thread = threading.Thread(target=gc.collect)
        thread.start()
        thread.join()
    """
    conclusion = investigate(project, source, command=("python", "test_it.py"))

    assert pick(conclusion, "kind", "where_to_fix") == ("lifetime", "project")
    assert lines(conclusion) == {"allocated": "self.window = Window()"}
    assert "another thread" in conclusion["summary"]
    assert "Form.actions -> list -> method -> Form" in " ".join(conclusion["shown"])


def test_a_finalizer_that_waits_for_its_own_socket(project):
    source = """
        from native import lib
        class Context:
            def __del__(self): lib.end_context()
        def test_it():
            context = Context()
            lib.count_sockets(1)
            del context
            lib.count_sockets(-1)
    """
    conclusion = investigate(project, source, "--hang-timeout", "2", command=("pytest", "test_it.py"))

    assert pick(conclusion, "kind", "where_to_fix") == ("lifetime", "project")
    assert lines(conclusion) == {"allocated": "context = Context()", "freed": "del context"}


def test_a_finalizer_that_always_faults_is_no_lifetime(project):
    source = """
        from native import lib
        class Cache:
            def __del__(self): lib.destroy_cache()
        def use():
            cache = Cache()
        use()
    """
    conclusion = investigate(project, source, command=("python", "test_it.py"))

    assert conclusion["kind"] == "unknown"
    assert "The Cache made at test_it.py:" in " ".join(conclusion["shown"])


def test_a_fatal_message_that_pytest_qt_holds_is_reported(project):
    (project.path / "pytestqt").mkdir()
    plugin = """
        from types import SimpleNamespace
        class _QtMessageCapture:
            _records = []
            def _append_new_record(self, level, message, context):
                self._records.append(SimpleNamespace(log_type_name=level, message=message))
    """
    source = """
        import os
        from pytestqt.logging import _QtMessageCapture
        def test_it():
            _QtMessageCapture()._append_new_record("WARNING", "a timer was left", context=None)
            _QtMessageCapture()._append_new_record("FATAL", "QThread: Destroyed while thread is still running", None)
            os.abort()
    """
    project.write("pytestqt/logging.py", plugin)
    project.write("test_it.py", source)

    death = project.run("python", "-m", "pytest", "-p", "pytestqt.logging", "test_it.py").death

    assert (death["cause"], "QThread" in death["summary"]) == ("failed-check", True)
    assert [record["text"] for record in death["lost_output"]] == ["a timer was left"]
