"""All that depends on a release of pluggy, pytest or pytest-xdist: their versions, and their private parts.

It loads in every pytest process, while pytest is still being imported, so its own imports wait until they are needed.
"""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Generator, Iterable
    from typing import Any, Callable, TypeVar

    Hook = TypeVar("Hook", bound=Callable[..., Any])
    Wrapper = Generator[None, Any, Any]


# pluggy


def hook(**options: bool) -> Callable[[Hook], Hook]:
    """`pytest.hookimpl`, from the pluggy that pytest has already imported."""
    return sys.modules["pluggy"].HookimplMarker("pytest")(**options)  # type: ignore[no-any-return]


def has_new_wrappers() -> bool:
    """From pluggy 1.2 on."""
    try:
        hook(wrapper=True)
    except TypeError:
        return False
    return True


def wrapper(function: Hook) -> Hook:
    """An outermost hook wrapper, which must suit both styles. The newer is the quicker."""
    style = "wrapper" if has_new_wrappers() else "hookwrapper"
    return hook(tryfirst=True, **{style: True})(function)


def has_raised(result: Any) -> bool:
    """For what a `wrapper` gets from its `yield`. In the newer style, the `yield` itself raises."""
    return getattr(result, "excinfo", None) is not None


def filter_hooks(config: Any, lets_through: Callable[[str, dict[str, Any]], bool]) -> None:
    """Ask before each call of a hook, with the hook's name and arguments. Before 1.0, pluggy passes the hook itself."""
    call = config.pluginmanager._inner_hookexec

    def filtered(hook: Any, methods: Any, arguments: dict[str, Any], *more: Any) -> Any:
        __tracebackhide__ = True
        is_wanted = lets_through(getattr(hook, "name", hook), arguments)
        return call(hook, methods if is_wanted else [], arguments, *more)

    config.pluginmanager._inner_hookexec = filtered


def is_wrapper(implementation: Any) -> bool:
    return bool(implementation.wrapper or implementation.hookwrapper)


# pytest: sessions, tests and reports


def items_of(session: Any) -> list[Any]:
    """Before pytest 8, a session has none until it collects, which an xdist controller never does."""
    return getattr(session, "items", [])


def selected_by_marks(expression: str, items: list[Any], config: Any) -> list[Any]:
    """The items that `-m expression` would select. No plugin hears that the others are deselected."""
    from types import SimpleNamespace

    from _pytest.mark import deselect_by_mark

    class QuietConfig:
        """The real one, but for the option and the hook."""

        option = SimpleNamespace(markexpr=expression)
        hook = SimpleNamespace(pytest_deselected=lambda items: None)

        def __getattr__(self, name: str) -> Any:
            return getattr(config, name)

    selected = list(items)
    deselect_by_mark(selected, QuietConfig())  # type: ignore[arg-type]
    return selected


def tear_down_to(session: Any, staying: list[Any]) -> None:
    """Tear down every class, module, package or session but these, which are the outermost."""
    from types import SimpleNamespace

    session._setupstate.teardown_exact(SimpleNamespace(listchain=lambda: staying))


def fixture_info(item: Any) -> Any:
    """One object for all the cases of a parametrised test. None for an item that cannot have fixtures."""
    return getattr(item, "_fixtureinfo", None)


def shared_fixtures(info: Any) -> list[str]:
    """The names of those wider than function scope, in a test's `fixture_info`."""
    shared = []
    for name in info.names_closure if info else ():
        for definition in reversed(info.name2fixturedefs.get(name) or ()):
            if definition.scope != "function":
                if getattr(definition.func, "__name__", "") != "get_direct_param_fixture_func":  # a mere parameter
                    shared.append(name)
                break
            if name not in definition.argnames:  # else it uses the fixture that it overrides
                break
    return sorted(shared)


def will_rerun(item: Any) -> Callable[[], None]:
    """Call this before the test first runs. The function that it returns makes the test forget its last run."""
    properties = list(item.user_properties)
    doctest = getattr(item, "dtest", None)
    names = dict(doctest.globs) if doctest else {}

    def reset() -> None:
        item._report_sections.clear()
        item.user_properties[:] = properties
        if doctest:
            doctest.globs.update(names)
        elif getattr(item, "cls", None) and isinstance(getattr(item._obj, "__self__", None), item.cls):
            item._obj = None  # it is bound to the last instance of the test's class
            vars(item).pop("_instance", None)

    return reset


def temporary_folder(config: Any) -> Any:
    """The folder that holds every `tmp_path`. None until a test has asked for one."""
    return getattr(getattr(config, "_tmp_path_factory", None), "_basetemp", None)


def xunit_teardowns(fixturedef: Any, node: Any) -> list[Any]:
    """The user's functions, if this is the fixture through which pytest calls them."""
    if not fixturedef.argname.lstrip("_").startswith(("xunit_setup_", "unittest_setUpClass")):
        return []
    names = ("teardown_module", "tearDownModule", "teardown_class", "tearDownClass")
    return [getattr(node.obj, name) for name in names if hasattr(node.obj, name)]


def rename_case(item: Any, test: str) -> None:
    """Give a parametrised test the bracketed part of another id. pytest 9.2 keeps an id as a structure."""
    nodeid = test + item.nodeid[len(id_without_group(item)) :]
    item.name = item.name.partition("[")[0] + "".join(test.partition("::")[2].partition("[")[1:])
    vars(item).pop("location", None)  # a cached property
    if hasattr(item, "_id"):
        item._id = type(item._id).parse(nodeid)
    else:
        item._nodeid = nodeid


def captured_stderr(item: Any) -> str:
    return "".join(text for _, stream, text in getattr(item, "_report_sections", ()) if stream == "stderr")


def is_subtest(report: Any) -> bool:
    """Each subtest sends a report of its own for the call: in pytest from 9 on, and with pytest-subtests."""
    return type(report).__name__ in ("SubtestReport", "SubTestReport")


def restore_subtest_arguments(report: Any, serialised: dict[str, Any]) -> None:
    """pytest quotes them for a second time as it deserialises a report."""
    if "_subtest.context" in serialised:
        report.context.kwargs.update(serialised["_subtest.context"]["kwargs"])


# pytest: its own plugins


def cache_writers(config: Any) -> list[Any]:
    """The plugins that write what --lf, --nf and --sw go by."""
    return list(filter(None, map(config.pluginmanager.get_plugin, ("lfplugin", "nfplugin", "stepwiseplugin"))))


def log_handler(config: Any) -> Any:
    """The handler that keeps a test's records for its report. None under `-p no:logging`."""
    return getattr(config.pluginmanager.get_plugin("logging-plugin"), "report_handler", None)


def junit_plugin(config: Any) -> Any:
    """None without --junitxml."""
    for plugin in config.pluginmanager.get_plugins():
        if (type(plugin).__module__, type(plugin).__name__) == ("_pytest.junitxml", "LogXML"):
            return plugin
    return None


def backdate(config: Any, began: float) -> None:
    """Make the summary and the JUnit file count their time from `began`."""
    import dataclasses

    for plugin in config.pluginmanager.get_plugins():
        if type(plugin).__module__ in ("_pytest.terminal", "_pytest.junitxml"):
            for name in {"_session_start", "suite_start"} & vars(plugin).keys():
                instant = getattr(plugin, name)
                earlier = type(instant)()
                for field in dataclasses.fields(earlier):
                    object.__setattr__(earlier, field.name, getattr(instant, field.name) - (instant.time - began))
                setattr(plugin, name, earlier)
            for name in {"_sessionstarttime", "suite_start_time"} & vars(plugin).keys():  # before pytest 8.4
                setattr(plugin, name, began)


def terminal_file(reporter: Any) -> Any:
    """What the terminal reporter writes to, or None if it has no writer."""
    return reporter._tw._file if getattr(reporter, "_tw", None) is not None else None


def set_terminal_file(reporter: Any, file: Any) -> None:
    reporter._tw._file = file


def is_in_mid_line(reporter: Any) -> bool:
    return bool(reporter._tw.width_of_current_line)


# pytest-xdist: in a worker


def is_worker_process() -> bool:
    """Not by xdist's variable: tests inherit it, and a pytest that one of them starts is no worker."""
    return "execnet" in sys.modules and not hasattr(sys.modules["__main__"], "__file__")


def running_index(config: Any) -> Callable[[], int]:
    """A function that tells which of its collected items the worker is running."""
    interactor = next(each for each in config.pluginmanager.get_plugins() if type(each).__name__ == "WorkerInteractor")
    return lambda: interactor.item_index


def id_without_group(item: Any) -> str:
    """Before 3.9, a worker under --dist loadgroup appends "@group". An id may have an "@" of its own."""
    test: str = item.nodeid
    if "@" in test and item.config.getoption("loadgroup", False):
        marks = item.iter_markers("xdist_group")
        groups = [str(mark.args[0] if mark.args else mark.kwargs.get("name", "default")) for mark in marks]
        for suffix in ("_".join(sorted(set(groups))), *groups[:1]) if groups else ():
            if test.endswith(f"@{suffix}"):
                return test[: -len(suffix) - 1]
    return test


# pytest-xdist: in the controller, where `dsession` is its plugin of that name and a `node` stands for a worker

_TEST_EVENTS = ("logstart", "testreport", "logfinish", "runtest_protocol_complete")


def can_replace_workers() -> bool:
    """Whether this xdist has the private parts that the functions below use."""
    from xdist import __version__  # type: ignore[import-untyped]
    from xdist.dsession import DSession  # type: ignore[import-untyped]

    needed = ("_clone_node", "_handlefailures", "worker_errordown", "worker_runtest_protocol_complete")
    return __version__.startswith("3.") and all(hasattr(DSession, name) for name in needed)


def can_stop_a_worker() -> bool:
    """Before 3.6, a worker never looks at `session.shouldstop`."""
    import re

    from xdist import __version__

    return [int(number) for number in re.findall(r"\d+", __version__)[:2]] >= [3, 6]


def scope_function(scheduler: Any) -> Callable[[str], str] | None:
    """What names the unit that a test belongs to, in a scheduler that keeps tests together."""
    return getattr(scheduler, "_split_scope", None)


def active_workers(dsession: Any) -> Iterable[Any]:
    """With those that are still starting."""
    return dsession._active_nodes  # type: ignore[no-any-return]


def limit_restarts(dsession: Any, most: int | None) -> None:
    dsession._max_worker_restart = most


def start_successor(dsession: Any, node: Any) -> None:
    dsession.shuttingdown = False
    dsession._clone_node(node)


def wait_for_exit(node: Any, seconds: float) -> None:
    """Raises if the worker's process is still there."""
    node.ensure_teardown()
    node.gateway._io.popen.wait(seconds)


def count_failure(dsession: Any, report: Any) -> None:
    """Towards --maxfail, and for plugins that stop at a failure, as --sw does."""
    dsession._handlefailures(report)
    dsession.shouldstop = dsession.shouldstop or dsession._session.shouldstop


def intercept_test_events(dsession: Any, receive: Callable[..., None]) -> None:
    """Send what workers say of their tests to `receive(name, handler, node, **event)`, in place of each handler."""
    import functools

    if all(hasattr(dsession, f"worker_{name}") for name in _TEST_EVENTS):
        for name in _TEST_EVENTS:
            handler = getattr(dsession, f"worker_{name}")
            setattr(dsession, f"worker_{name}", functools.partial(receive, name, handler))


def leave_out_summary(config: Any) -> None:
    """Under --no-summary, pytest 9.2 still asks the plugins for theirs."""
    plugins = config.pluginmanager
    config.hook.pytest_terminal_summary = plugins.subset_hook_caller("pytest_terminal_summary", plugins.get_plugins())
