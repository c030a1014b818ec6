"""A model's grades and metrics on each benchmark, from its samples under one seed or several."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from math import comb
from typing import Any, get_args

from casekit.benchmarks.equivalence import same_answer
from casekit.benchmarks.grading import Grade, Grader, Outcome, grade_parts, with_math_verify
from casekit.evaluation.frs import frs
from casekit.evaluation.missing import MAX_UNDECIDED, are_many_unread
from casekit.evaluation.samples import Sample, by_benchmark, by_question
from casekit.evaluation.settings import FrsSettings
from casekit.progress import progress
from casekit.runs.executors import Executor
from casekit.stats import Estimate, length, proportion


def grade_samples(samples: Sequence[Sample], executor: Executor, grader: Grader = "casekit") -> None:
    """Fill in each sample's outcome, answer and vote."""
    groups = by_question(samples)
    graded = executor.map_items(partial(_grade_all, grader), groups)
    for group, results in zip(groups, graded, strict=True):
        for sample, (own, grade, vote) in zip(group, results, strict=True):
            sample.outcome, sample.answer, sample.vote = grade.outcome, grade.answer, vote
            sample.casekit_correct = None if grader == "casekit" else own.correct


def _grade_all(grader: Grader, groups: list[list[Sample]]) -> list[list[tuple[Grade, Grade, int | None]]]:
    return [_grade(grader, group) for group in progress("Grading", "questions", items=groups)]


def _grade(grader: Grader, group: Sequence[Sample]) -> list[tuple[Grade, Grade, int | None]]:
    """Return for each sample casekit's grade, the chosen grader's, and the vote."""
    own = grades = [grade_parts(s.thinking, s.attempt, s.gold, s.choices, s.ending) for s in group]
    if grader == "math_verify":
        grades = [
            with_math_verify(grade, f"{s.thinking}\n\n{s.attempt}", s.gold) for grade, s in zip(own, group, strict=True)
        ]
    wrong: list[str] = []

    def vote(grade: Grade) -> int | None:
        """Number an answer. Answers of one value share a number, and the right one's is 0."""
        if grade.answer is None or grade.correct:
            return 0 if grade.correct else None
        for number, other in enumerate(wrong, 1):
            if grade.answer == other or (not group[0].choices and same_answer(grade.answer, other)):
                return number
        wrong.append(grade.answer)
        return len(wrong)

    return [(first, grade, vote(grade)) for first, grade in zip(own, grades, strict=True)]


def pass_at(k: int, samples: int, right: int) -> float:
    """Return the chance that k of the samples, drawn without replacement, include a right one."""
    return 1 - comb(samples - right, k) / comb(samples, k)


def majority(group: Sequence[Sample]) -> float:
    """Return the chance that the commonest answer is right, if a tie is settled by lot."""
    votes = Counter(sample.vote for sample in group if sample.vote is not None)
    leaders = [vote for vote, count in votes.items() if count == max(votes.values())]
    return 1 / len(leaders) if 0 in leaders else 0.0


def accuracy(samples: Sequence[Sample]) -> dict[str, Any]:
    groups = by_question(samples)
    outcomes = Counter(sample.outcome for sample in samples)
    metrics: dict[str, Any] = {
        "outcomes": {outcome: outcomes[outcome] for outcome in get_args(Outcome)},
        "truncated": sum(sample.truncated for sample in samples),
        "at_token_limit": sum(sample.at_token_limit is True for sample in samples),
        "thinking_unclosed": sum(sample.truncated and sample.at_token_limit is False for sample in samples),
        "accuracy": proportion((sample.question_id, sample.correct) for sample in samples),
        "accuracy_is_lower_bound": are_many_unread(samples),
    }
    if samples[0].casekit_correct is not None:
        metrics["graders_differ"] = sum(sample.correct != sample.casekit_correct for sample in samples)
    if (fewest := min(map(len, groups))) > 1:
        counts = [(group[0].question_id, len(group), sum(sample.correct for sample in group)) for group in groups]
        metrics["pass_at"] = {
            str(k): proportion((question, pass_at(k, size, right)) for question, size, right in counts)
            for k in sorted({*(2**power for power in range(fewest.bit_length())), fewest})
        }
        metrics["majority"] = proportion((group[0].question_id, majority(group)) for group in groups)
    return metrics


def benchmark_metrics(samples: Sequence[Sample], frs_settings: FrsSettings | None) -> dict[str, Any]:
    return as_json({name: _metrics(some, frs_settings) for name, some in by_benchmark(samples).items()})


def as_json(metrics: dict[str, Any]) -> dict[str, Any]:
    """Convert metrics to plain JSON values, with each `Estimate` as a mapping."""
    plain: dict[str, Any] = json.loads(json.dumps(metrics, default=asdict))
    return plain


def solutions_passing(samples: Sequence[Sample], aspect: str) -> list[tuple[str, bool]]:
    """Return each response's question, and whether it has steps and all of them pass.

    As in the paper, a closing line counts like any step. A response is left out if a missing verdict would decide.
    """
    counts = [(s, (s.passing_steps or {})[aspect], s.steps or 0) for s in samples]
    return [
        (sample.question_id, 0 < steps == passing)
        for sample, passing, steps in counts
        if not sample.judged(aspect) <= passing < steps
    ]


def costs(samples: Sequence[Sample]) -> dict[str, list[tuple[str, Any]]]:
    """Return each response's question and value, for every cost that is known of all of them."""
    fields = {"characters": "characters", "tokens": "tokens", "unfinished": "truncated", "loops": "loops"}
    found = {name: [(each.question_id, getattr(each, field)) for each in samples] for name, field in fields.items()}
    return {name: values for name, values in found.items() if all(value is not None for _, value in values)}


def _metrics(samples: Sequence[Sample], frs_settings: FrsSettings | None) -> dict[str, Any]:
    metrics = {"questions": len({sample.question_id for sample in samples}), "responses": len(samples)}
    measured = costs(samples)
    steps = [(sample.question_id, sample.steps) for sample in samples if sample.steps is not None]
    lengths = {unit: measured.pop(unit, []) for unit in ("characters", "tokens")} | {"steps": steps}
    return {
        **metrics,
        **accuracy(samples),
        "length": {unit: length(values) for unit, values in lengths.items() if len(values) == len(samples)},
        **{name: proportion(values) for name, values in measured.items()},
        **(_case(samples) if samples[0].passing_steps else {}),
        **({"frs": frs(samples, frs_settings)} if frs_settings else {}),
    }


def _case(samples: Sequence[Sample]) -> dict[str, Any]:
    return {
        "aspects": {aspect: _aspect(samples, aspect) for aspect in samples[0].passing_steps or ()},
        "responses_without_steps": sum(not sample.steps for sample in samples),
        "steps_without_verdict": sum(sample.steps_without_verdict for sample in samples),
        "steps_windowed": sum(sample.steps_windowed for sample in samples),
    }


def _aspect(samples: Sequence[Sample], aspect: str) -> dict[str, Estimate]:
    decided = solutions_passing(samples, aspect)
    too_few = len(samples) - len(decided) > MAX_UNDECIDED * len(samples)
    # Without `judged_steps`, more can pass than are known to be judged.
    steps = (
        (sample.question_id, min(1, sample.passing_steps[aspect] / judged))
        for sample in samples
        if sample.passing_steps and (judged := sample.judged(aspect))
    )
    return {"solutions": Estimate(None) if too_few else proportion(decided), "steps": proportion(steps)}
