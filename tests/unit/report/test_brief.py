"""`--brief` stays small however much went wrong."""

from whydied.model.conclusion import Conclusion, Line
from whydied.model.death import Death, Leak, Report, Suspect
from whydied.model.stack import Frame, Thread
from whydied.model.trial import Findings
from whydied.report.brief import brief
from whydied.report.json import to_json

STACK = tuple(Frame("python", f"step_{n}", "/app/steps.py", n + 1, code="go()") for n in range(400))


def death(number):
    return Death(
        test=f"test_{number}",
        stack=STACK,
        threads=(Thread(2, stack=STACK),) * 50,
        last_words="noise\n" * 5000,
        said=("x" * 5000,),
        suspects=(Suspect("test_earlier", "leaked"),) * 200,
        fingerprint=str(number % 10),
    )


def test_many_deep_deaths():
    leaks = (Leak(resource="threads", test="test_0", amount=1, creator=STACK),) * 900
    result = brief(Report(deaths=tuple(map(death, range(100))), leaks=leaks))

    assert len(to_json(result)) < 12_000
    assert [(each["test"], each["count"]) for each in result["deaths"]] == [(f"test_{n}", 10) for n in range(3)]
    assert result["omitted"] == {"deaths": 97, "leaks": 895}


def test_a_conclusion_keeps_every_key():
    line = Line("python", "load", "app.py", 3, code="del thread", role="freed")
    conclusion = brief(Findings(death=death(1), conclusion=Conclusion(summary="A bug.", lines=(line,))))["conclusion"]

    assert tuple(conclusion) == Conclusion.__struct_fields__
    assert [(each["role"], each["code"]) for each in conclusion["lines"]] == [("freed", "del thread")]
