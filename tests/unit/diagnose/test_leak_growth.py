"""Properties of the arithmetic that tells a leak from noise."""

from itertools import accumulate

from hypothesis import given
from hypothesis import strategies as st

from whydied.diagnose.leaks.growth import THRESHOLDS, is_leak, lasting_steps, thin, without_plateaus
from whydied.diagnose.leaks.process import ProcessGrowth
from whydied.model import journal
from whydied.model.run import Sample, Survivor, Survivors
from whydied.model.stack import Frame

readings = st.lists(st.integers(0, 50), min_size=2, max_size=40)
resources = st.sampled_from(sorted(THRESHOLDS))


def cases(values):
    return [None, *(journal.Test(f"test[{index}]", index) for index in range(len(values) - 1))]


def steps_of(values, tests=None):
    return lasting_steps(range(len(values)), tests or cases(values), values)


def survivors_of(births):
    threads = tuple(Survivor(thread, born, None, 0) for thread, born in enumerate(births))
    return Survivors(time=99, pid=7, threads=threads, creators=((Frame(kind="python", function="f", file="f.py"),),))


@given(readings)
def test_steps_lead_from_the_lowest_reading_to_the_end(values):
    steps = steps_of(values)

    assert all(step.amount > 0 and step.end == step.start + 1 for step in steps)
    assert sum(step.amount for step in steps) == max(values[-2:]) - min(values[:-1])


@given(readings)
def test_what_was_given_back_is_no_step(values):
    assert steps_of([0, *values, 0, 0]) == []


@given(readings)
def test_each_rise_that_stays_goes_to_its_test(rises):
    steps = steps_of([0, *accumulate(rises)])

    assert [(step.test.id, step.amount) for step in steps] == [(f"test[{i}]", r) for i, r in enumerate(rises) if r]


@given(resources, st.integers(1, 1 << 40), st.integers(1, 30), st.integers(1, 30))
def test_one_warm_up_of_any_size_is_no_leak(resource, size, before, after):
    values = [0] * before + [size] * after

    assert not is_leak(resource, steps_of(values), len(values))


@given(resources, st.integers(6, 60))
def test_steady_growth_is_a_leak(resource, tests):
    values = [index * THRESHOLDS[resource].total for index in range(tests)]
    steps = without_plateaus(steps_of(values, ran := cases(values)), ran)

    assert is_leak(resource, steps, len(values))


@given(st.integers(1, 10), st.integers(3, 6))
def test_a_cache_that_fills_in_the_first_cases_is_a_plateau(size, times):
    values = [min(index, size) for index in range(size * times + 1)]

    assert without_plateaus(steps_of(values, ran := cases(values)), ran) == []


@given(readings, st.integers(2, 24))
def test_thinning_keeps_both_ends(values, most):
    points = thin(values, most)

    assert (len(points), points[0], points[-1]) == (min(most, len(values)), values[0], values[-1])


@given(st.lists(st.tuples(st.integers(1, 3), st.booleans()), min_size=3, max_size=12))
def test_a_script_leaks_the_same_whether_the_sampler_or_the_tracer_sees_a_thread_first(rounds):
    samples, births = [], []
    for time, (threads, sampler_is_first) in enumerate(rounds, start=1):
        births += [time - 0.5] * (threads - 1) + [time + 0.1 if sampler_is_first else time - 0.1]
        samples.append(Sample(time=time, pid=7, threads=1 + len(births)))
    script = journal.Journal(7, [1], 0.0, "python", "3.11", [], ["python", "serve.py"])

    threads = ProcessGrowth(script, samples, survivors_of(births)).growths[0]

    assert sum(step.amount for step in threads.recurring) == len(births)


@given(st.lists(st.tuples(st.integers(1, 3), st.integers(0, 4)), min_size=3, max_size=12))
def test_each_test_keeps_its_threads_however_many_joined_ones_linger(rounds):
    runner = journal.Journal(7, [1], 0.0, "python", "3.11", [], ["pytest"], runner="pytest")
    runner.readings.add(0, None, (1, 0, 0, 0, -1, -1, -1))
    births = []
    for time, (left, lingering) in enumerate([*rounds, (0, 0), (0, 0)], start=1):
        births += [time - 0.5] * left
        runner.tests.append(journal.Test(f"test_{time}", time - 1))
        runner.readings.add(time, runner.tests[-1], (1 + len(births) + lingering, 0, 0, 0, -1, -1, -1))

    threads = ProcessGrowth(runner, [], survivors_of(births)).growths[0]

    assert [step.amount for step in threads.recurring] == [left for left, _ in rounds]


def recurring_falls(falls):
    counts = list(accumulate([20_000, *(-fall for fall in falls), 0]))
    record = journal.Journal(7, [], 0.0, "python", "3.11", [], [], "pytest")
    for index, count in enumerate(counts):
        record.readings.add(index, journal.Test(f"test_{index}", index), (1, 0, 5, 0, -1, -1, count))
    return [step.amount for growth in ProcessGrowth(record, [], None).growths for step in growth.recurring]


def test_two_large_collections_are_no_drain_on_a_reference_count():
    assert recurring_falls([1488, 40, 1438, 45]) == []
    assert recurring_falls([1488, 40, 1438, 1400]) == [1488, 1438, 1400]
