"""The checker's library by itself, with no Python."""

import pytest
from harness import SUITES

from whydied import native


@pytest.fixture(scope="module")
def churn(build):
    return build("churn", "-x", "c", SUITES / "churn.c", "-ldl")


@pytest.mark.parametrize("method", [0, 2], ids=["default", "mprotect"])
@pytest.mark.parametrize(
    ("flags", "budget"),
    [(0, 0), (1, 0), (16, 0), (32, 0), (0, 100)],
    ids=["after", "before", "margin", "padded", "few"],
)
def test_threads_and_forks_get_whole_blocks(project, churn, method, flags, budget):
    flags |= method
    result = project.execute(churn, str(flags), str(budget), env={"LD_PRELOAD": str(native.library("guard"))})

    assert (result.status, result.stderr) == (0, "")
