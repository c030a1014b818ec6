"""The record of one response, from which every metric is worked out."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Self

import pyarrow as pa

from casekit.benchmarks.grading import Outcome
from casekit.benchmarks.questions import Question
from casekit.data.endings import Ending
from casekit.runs.files import read_table, write_table
from casekit.runs.keys import fingerprint

_TEXTS = ("question", "choices", "thinking", "attempt", "given_steps")


@dataclass
class Sample:
    benchmark: str
    seed: int
    question_id: str
    number: int
    """Among the responses to its question."""

    question: str = ""
    choices: list[str] | None = None
    gold: str = ""
    thinking: str = ""
    attempt: str = ""
    given_steps: tuple[str, ...] | None = None
    """The write-up's, where a file has them in a column."""
    truncated: bool = False
    """It ran out of tokens, or has no write-up after its thinking."""
    at_token_limit: bool | None = None
    """Whether it ran out of tokens; None where that was not recorded."""
    loops: bool | None = None
    """Whether it repeats itself over and over, by the check that `inspect` runs; None where that was not recorded."""
    characters: int = 0
    tokens: int | None = None
    confidence: float | None = None

    outcome: Outcome = "unparseable"
    answer: str | None = None
    casekit_correct: bool | None = None
    """The verdict of casekit's grader, where `outcome` is another grader's."""
    vote: int | None = None
    """Shared by the responses to a question whose answers have the same value."""

    steps: int | None = None
    steps_without_verdict: int = 0
    steps_windowed: int = 0
    passing_steps: dict[str, int] | None = None
    """For each aspect of CaSE."""
    judged_steps: dict[str, int] | None = None
    """The steps that have a verdict on each aspect; None where that was not recorded."""

    ratings: list[int] | None = None
    """Faithfulness, coherence, utility and factuality, where the rubric judge was asked and answered."""
    rubric_failure: str | None = None

    @classmethod
    def of(
        cls, benchmark: str, seed: int, question: Question, number: int, thinking: str, attempt: str, truncated: bool
    ) -> Self:
        choices = list(question.choices) if question.choices else None
        texts = (question.text, choices, question.gold, thinking, attempt)
        return cls(
            benchmark, seed, question.id, number, *texts, None, truncated, characters=len(thinking) + len(attempt)
        )

    @property
    def ending(self) -> Ending:
        return "whole" if not self.truncated else "no_write_up" if self.at_token_limit is False else "cut_off"

    @property
    def correct(self) -> bool:
        return self.outcome == "right"

    def judged(self, aspect: str) -> int:
        return self.judged_steps[aspect] if self.judged_steps else (self.steps or 0) - self.steps_without_verdict

    def random_rank(self, purpose: str) -> str:
        """Return a random place in an order, the same whatever the order of rows or the number of processes."""
        return fingerprint([purpose, self.seed, self.question_id, self.number])


def by_question(samples: Iterable[Sample]) -> list[list[Sample]]:
    """Group the responses by benchmark, seed and question."""
    groups: dict[tuple[str, int, str], list[Sample]] = {}
    for sample in samples:
        groups.setdefault((sample.benchmark, sample.seed, sample.question_id), []).append(sample)
    return list(groups.values())


def by_benchmark(samples: Iterable[Sample]) -> dict[str, list[Sample]]:
    groups: dict[str, list[Sample]] = {}
    for sample in samples:
        groups.setdefault(sample.benchmark, []).append(sample)
    return groups


def write_samples(path: Path, samples: Sequence[Sample]) -> None:
    write_table(path, pa.Table.from_pylist([vars(sample) for sample in samples]))


def read_samples(path: Path) -> list[Sample]:
    """Read stored samples without their questions and responses, which no metric needs."""
    # A file from an earlier casekit lacks the newer fields, and Parquet passes over those.
    columns = [field.name for field in fields(Sample) if field.name not in _TEXTS]
    return [Sample(**row) for row in read_table(path, columns).to_pylist()]
