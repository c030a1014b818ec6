"""Figures with 95% intervals that treat the question as the unit."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Rows = NDArray[np.intp]


@dataclass(frozen=True)
class Estimate:
    """A figure and its 95% interval; None where the data do not define one."""

    value: float | None
    low: float | None = None
    high: float | None = None


def resample_questions(questions: Sequence[Hashable], draws: int) -> Iterator[Rows]:
    """Row numbers of bootstrap samples in which the rows of one question come and go together."""
    rows_of: dict[Hashable, list[int]] = {}
    for row, question in enumerate(questions):
        rows_of.setdefault(question, []).append(row)
    groups = [np.array(rows) for rows in rows_of.values()]
    generator = np.random.default_rng(0)
    for _ in range(draws):
        yield np.concatenate([groups[group] for group in generator.integers(len(groups), size=len(groups))])


def bootstrap(statistic: Callable[[Rows], float | None], questions: Sequence[Hashable], draws: int = 1000) -> Estimate:
    """A statistic of rows with its percentile interval. `questions` names each row's question."""
    value = statistic(np.arange(len(questions))) if len(questions) else None
    if value is None or len(set(questions)) < 2:
        return Estimate(value)
    values = [drawn for rows in resample_questions(questions, draws) if (drawn := statistic(rows)) is not None]
    low, high = np.percentile(values, [2.5, 97.5])
    return Estimate(value, float(low), float(high))
