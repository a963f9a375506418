"""Exact statistics on counts of deaths."""

from collections.abc import Callable
from math import ceil, exp, lgamma, log, log1p

from whydied.model.finding import Rate

# A term this much smaller than a sum no longer changes it.
_NEGLIGIBLE = 1e-17


def interval(deaths: int, trials: int, confidence: float) -> tuple[float, float]:
    """The exact two-sided (Clopper-Pearson) interval for the death rate."""
    _check_counts(deaths, trials)
    tail = error_rate(confidence) / 2
    return _lowest_rate(deaths, trials, tail), 1 - _lowest_rate(trials - deaths, trials, tail)


def rate_of(deaths: int, trials: int, confidence: float) -> Rate:
    return Rate(*interval(deaths, trials, confidence))


def fisher(before_deaths: int, before_trials: int, after_deaths: int, after_trials: int) -> float:
    """Fisher's exact one-sided p-value: the chance of so few deaths after, if nothing changed."""
    _check_counts(before_deaths, before_trials)
    _check_counts(after_deaths, after_trials)
    if before_deaths == 0 or after_deaths == after_trials:
        return 1.0
    if after_deaths * before_trials > before_deaths * after_trials:
        # Terms shrink only away from the mean, so sum the opposite tail.
        return 1 - _fisher_tail(after_deaths + 1, after_trials, before_deaths - 1, before_trials)
    return _fisher_tail(before_deaths, before_trials, after_deaths, after_trials)


def times_rarer(deaths: int, ratio: float, confidence: float) -> float:
    """The least factor by which a death has become rarer, if `ratio` times the trials that had `deaths` had none."""
    return ratio / (error_rate(confidence) ** (-1 / deaths) - 1) if deaths else 0.0


def clean_runs_needed(deaths: int, trials: int, rarer: float, confidence: float) -> int:
    """How many clean runs would show that what died `deaths` times in `trials` is `rarer` times rarer."""
    _check_counts(deaths, trials)
    return ceil(rarer * trials / times_rarer(deaths, 1, confidence))


def error_rate(confidence: float) -> float:
    """The chance of a wrong claim that a confidence allows."""
    if not 0 < confidence < 1:
        raise ValueError(f"A confidence lies between 0 and 1, such as 0.95, and {confidence} does not.")
    return 1 - confidence


def _check_counts(deaths: int, trials: int) -> None:
    if not 0 <= deaths <= trials:
        raise ValueError(f"{deaths} deaths in {trials} trials is impossible.")


def _lowest_rate(deaths: int, trials: int, tail: float) -> float:
    """The rate at which this many deaths or more have the chance `tail`."""
    if deaths == 0:
        return 0.0
    low, high = 0.0, deaths / trials
    while high - low > 1e-13 * high:
        middle = (low + high) / 2
        low, high = (middle, high) if _binomial_tail(deaths, trials, middle) < tail else (low, middle)
    return low


def _binomial_tail(deaths: int, trials: int, rate: float) -> float:
    """The chance of this many deaths or more, at a rate below the one seen."""
    odds = rate / (1 - rate)
    first = _log_choose(trials, deaths) + deaths * log(rate) + (trials - deaths) * log1p(-rate)
    return exp(first) * _series(lambda i: odds * (trials - deaths - i) / (deaths + i + 1))


def _fisher_tail(deaths: int, trials: int, other_deaths: int, other_trials: int) -> float:
    """The chance that this many of all the deaths, or more, fall on the side that has at least its share."""
    first = (
        _log_choose(trials, deaths)
        + _log_choose(other_trials, other_deaths)
        - _log_choose(trials + other_trials, deaths + other_deaths)
    )
    survivals, other_survivals = trials - deaths, other_trials - other_deaths
    total = _series(lambda i: (survivals - i) * (other_deaths - i) / ((deaths + i + 1) * (other_survivals + i + 1)))
    return min(1.0, exp(first) * total)


def _series(ratio: Callable[[int], float]) -> float:
    """The sum of shrinking terms, of which the first is 1 and each next is `ratio(i)` times the i-th."""
    total, term, i = 0.0, 1.0, 0
    while term > total * _NEGLIGIBLE:
        total += term
        term *= ratio(i)
        i += 1
    return total


def _log_choose(n: int, k: int) -> float:
    return lgamma(n + 1) - lgamma(k + 1) - lgamma(n - k + 1)
