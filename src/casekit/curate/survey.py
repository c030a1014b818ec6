"""Judging rows in full, so that they can stand for the pool."""

import heapq
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import xxhash

from casekit.judge.pool import Pool
from casekit.judge.statistics import Statistics

_MOST_SAMPLED = 500


@dataclass(frozen=True)
class Survey:
    statistics: dict[str, Any]
    sampled: list[str]
    """The content keys of a seeded sample of the rows."""


def survey(pool: Pool, indices: Sequence[int], thresholds: Mapping[str, float], seed: int) -> Survey:
    statistics = Statistics(thresholds)

    def keys() -> Iterator[str]:
        for judged in pool.judged_fully(indices):
            statistics.add(judged.scores)
            yield judged.key

    sampled = heapq.nsmallest(
        _MOST_SAMPLED, keys(), lambda key: xxhash.xxh3_64_intdigest(f"sample {seed} {key}".encode())
    )
    statistics.warn()
    return Survey(statistics.summary(), sampled)
