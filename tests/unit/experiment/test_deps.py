"""The pins that `bisect deps` proposes, and the lines that it quotes."""

import pytest
from packaging.requirements import Requirement

from whydied.experiment.fixes.changed_packages import pin_for
from whydied.model import InputError
from whydied.model.finding import Culprit
from whydied.read.packages import read_list

PASSWORD = "opensesame"


@pytest.mark.parametrize(
    ("releases", "last_good", "is_newest", "pin"),
    [
        ("1.0+cpu 1.1+cpu 1.2+cpu", 0, True, "x!=1.1,!=1.2"),
        ("1.0+cpu 1.1+cpu 1.2+cpu", 0, False, "x<=1.0"),
        ("1.0+cpu 1.1+cpu 1.2+cpu 1.3+cpu 1.4+cpu", 0, True, "x<=1.0"),
        ("1.2+cpu 1.1+cpu 1.0+cpu", 1, False, "x>=1.1"),
        ("1.0+cpu 1.0+cu121", 0, True, "x==1.0+cpu"),
        ("1.0 1.0+cu121", 0, True, "x===1.0"),
    ],
)
def test_a_pin_admits_the_good_release_and_no_bad_one(releases, last_good, is_newest, pin):
    releases = releases.split()
    admitted = list(Requirement(pin).specifier.filter(releases))

    release = Culprit("x", *releases[last_good : last_good + 2])
    assert pin_for(release, releases[last_good + 1 :], is_newest=is_newest) == pin
    assert admitted == releases[: last_good + 1]


def test_a_line_that_is_not_understood_is_quoted_without_its_password():
    with pytest.raises(InputError, match="//localhost") as error:
        read_list(f"--index=http://me:{PASSWORD}@localhost\nx==1", "list.txt")

    assert PASSWORD not in str(error.value)
