"""Estimates with 95% intervals that treat the question as the unit, and the paired test between two arms."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import nctdtr, stdtr, stdtrit

Rows = NDArray[np.intp]


@dataclass(frozen=True)
class Estimate:
    """A value and its 95% interval; None where the data do not define one."""

    value: float | None
    low: float | None = None
    high: float | None = None


def resample_questions(questions: Sequence[Hashable], draws: int, seed: int = 0) -> Iterator[Rows]:
    """Yield the row numbers of bootstrap samples, in which the rows of one question go together."""
    rows_of: dict[Hashable, list[int]] = {}
    for row, question in enumerate(questions):
        rows_of.setdefault(question, []).append(row)
    groups = [np.array(rows) for rows in rows_of.values()]
    generator = np.random.default_rng(seed)
    for _ in range(draws):
        yield np.concatenate([groups[group] for group in generator.integers(len(groups), size=len(groups))])


def bootstrap_metrics(
    metrics: Callable[[Rows], Mapping[str, float | None]], questions: Sequence[Hashable]
) -> dict[str, Any]:
    """Compute named metrics of some rows, with percentile `intervals`. `questions` has each row's."""
    values = metrics(np.arange(len(questions), dtype=np.intp))
    drawn = [metrics(rows) for rows in resample_questions(questions, 1000)] if len(set(questions)) > 1 else []
    intervals = {
        name: np.percentile(defined, [2.5, 97.5]).tolist()
        for name in values
        if (defined := [value for sample in drawn if (value := sample[name]) is not None])
    }
    # Where every draw is all or nothing, the bootstrap would claim certainty.
    for name in [name for name, (low, high) in intervals.items() if low == high and low in (0, 1)]:
        found = bounded(intervals[name][0], np.ones(1), len(set(questions)))
        intervals[name] = [found.low, found.high]
    return {**values, "intervals": intervals}


def format_estimate(estimate: Mapping[str, Any], style: str = ".3f", scale: float = 1) -> str:
    """Format an `Estimate`'s fields for a table."""
    value, low, high = (estimate.get(key) for key in ("value", "low", "high"))
    interval = "" if low is None or high is None else f" [{scale * low:{style}}, {scale * high:{style}}]"
    return "-" if value is None else f"{scale * value:{style}}{interval}"


def shown(metrics: Mapping[str, Any], name: str) -> str:
    """Format one of the metrics from `bootstrap_metrics`."""
    interval = metrics.get("intervals", {}).get(name, ())
    return format_estimate({"value": metrics.get(name), **dict(zip(("low", "high"), interval, strict=False))})


Observations = Iterable[tuple[str, float]]
"""Values, each with its question. A question counts once, however many values it has."""


def question_means(observations: Observations) -> dict[str, float]:
    values: dict[str, list[float]] = {}
    for question, value in observations:
        values.setdefault(question, []).append(value)
    return {question: sum(each) / len(each) for question, each in sorted(values.items())}


def proportion(observations: Observations) -> Estimate:
    """Estimate the mean of values from 0 to 1.

    The bootstrap is not used, as it has no width where every question scores alike, and too little near there.
    """
    means = np.array(list(question_means(observations).values()))
    if not len(means):
        return Estimate(None)
    return bounded(float(means.mean()), (means - means.mean()) / len(means), len(means))


def bounded(value: float, errors: NDArray[np.float64], questions: int) -> Estimate:
    """Give Wilson's interval for a value from 0 to 1, at the sample size that the questions' spread warrants.

    `errors` is what each question adds to the figure's error, and `questions` how many of them the figure rests on.
    """
    if questions < 2:
        return Estimate(value, 0.0, 1.0)
    widest = value * (1 - value) / questions
    spread = float(errors @ errors) / widest if widest > 1e-12 else 1.0
    # As if two more questions were all or nothing: a small sample often misses the rare question that differs.
    size = (questions + 2) / (spread + 2 / questions)
    pull = _critical(questions) ** 2 / size
    centre = (value + pull / 2) / (1 + pull)
    half = float(np.sqrt(pull * max(0.0, value * (1 - value)) + pull**2 / 4)) / (1 + pull)
    return Estimate(value, max(0.0, min(value, centre - half)), min(1.0, max(value, centre + half)))


def difference(observations: Observations) -> Estimate:
    """Estimate the mean of paired differences from -1 to 1."""
    means = np.array(list(question_means(observations).values()))
    if len(means) < 2:
        return Estimate(float(means[0]), -1.0, 1.0) if len(means) else Estimate(None)
    found = paired_difference(means[None], np.zeros((1, len(means))), fractions=True)
    return Estimate(found.value, found.low, found.high)


def length(observations: Observations) -> Estimate:
    """Estimate the mean of counts or losses, by Student's interval on its logarithm, as both have a long tail."""
    means = np.array(list(question_means(observations).values()))
    if len(means) < 2 or not means.any():
        return Estimate(float(means[0]) if len(means) else None)
    value = float(means.mean())
    factor = float(np.exp(_critical(len(means)) * means.std(ddof=1) / np.sqrt(len(means)) / value))
    return Estimate(value, value / factor, value * factor)


def _critical(questions: int) -> float:
    return float(stdtrit(questions - 1, 0.975))


Runs = NDArray[np.float64]
"""[seed, question]"""

POWER = 0.8


@dataclass(frozen=True)
class Difference:
    value: float
    low: float | None = None
    high: float | None = None
    p: float | None = None
    """How often equal arms would differ by at least as much."""
    detectable: float | None = None
    """The smallest true difference that such an experiment finds with `POWER`."""

    @property
    def differs(self) -> bool:
        return self.p is not None and self.p < 0.05


def paired_difference(ours: Runs, theirs: Runs, fractions: bool) -> Difference:
    """Test the difference between two arms. `fractions` says that the values lie between 0 and 1.

    Two runs of one recipe differ on all questions at once, which no number of questions averages away. So the variance
    has a part from the questions, on which the arms are paired, and a part from each arm's seeds, as in a two-way
    analysis of variance with both effects random. The degrees of freedom are Satterthwaite's. Seeds are not paired
    between arms, which would halve the few that there are.
    """
    gaps = ours.mean(0) - theirs.mean(0)
    value, questions = float(gaps.mean()), len(gaps)
    if questions < 2:
        return Difference(value)
    parts = [(_from_questions(gaps, fractions), questions - 1), _from_seeds(ours), _from_seeds(theirs)]
    variance = sum(part for part, _ in parts)
    if not variance:
        return Difference(value, value, value, p=float(value == 0))
    error = variance**0.5
    freedom = variance**2 / sum(part**2 / freedom for part, freedom in parts)
    critical = float(stdtrit(freedom, 0.975))
    limit = 1.0 if fractions else np.inf
    # A few seeds often hide how much runs vary, so the reach is worked out as if they decided everything.
    seeds_freedom = sum(len(runs) - 1 for runs in (ours, theirs) if (runs != runs[0]).any())
    reach = error * _errors_to_detect(min(freedom, seeds_freedom or freedom))
    return Difference(
        value,
        low=max(-limit, value - critical * error),
        high=min(limit, value + critical * error),
        p=float(2 * stdtr(freedom, -abs(value) / error)),
        detectable=reach if reach <= limit else None,
    )


def _errors_to_detect(freedom: float) -> float:
    from scipy.optimize import brentq

    critical = stdtrit(freedom, 0.975)
    # Even at one degree of freedom, the least there can be, the root is below 1.3 times the critical value.
    return float(brentq(lambda shift: nctdtr(freedom, shift, critical) - (1 - POWER), 0, 1.4 * critical + 1))


def _from_questions(gaps: NDArray[np.float64], fractions: bool) -> float:
    count, squares = len(gaps), float(gaps.var() * len(gaps))
    if not fractions:
        return squares / (count - 1) / count
    # A small sample often misses the rare question that differs, so one is added, of the size of those seen. With one
    # response to a question this is Agresti and Min's interval. The floor is for a sample in which few or none differ.
    seen = gaps[gaps != 0]
    return max(1.0, squares + float(seen @ seen) / max(1, len(seen))) / (count + 1) / count


def _from_seeds(runs: Runs) -> tuple[float, int]:
    """Return the variance between seeds and its degrees of freedom, less the noise of single responses."""
    seeds, questions = runs.shape
    if seeds < 2:
        return 0.0, 1
    centred = runs - runs.mean(0)
    by_seed = centred.mean(1)
    noise = float(((centred - by_seed[:, None]) ** 2).sum()) / (seeds - 1) / (questions - 1)
    return max(0.0, float(by_seed.var(ddof=1)) - noise / questions) / seeds, seeds - 1
