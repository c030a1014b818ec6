"""The evaluate stage: responses, grades, the judges' scores, metrics."""

import shutil
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

from casekit.benchmarks import grading
from casekit.benchmarks.catalog import load_benchmarks
from casekit.benchmarks.overlap import BenchmarkFinder
from casekit.data.scored import ScoredTrace
from casekit.data.trace import Trace
from casekit.defects import checks
from casekit.errors import CasekitError
from casekit.evaluation.frs import use_self_consistency
from casekit.evaluation.judging import RubricJudge, judge_steps
from casekit.evaluation.metrics import benchmark_metrics, grade_samples
from casekit.evaluation.missing import are_many_unread, unread
from casekit.evaluation.outputs import FileResponses
from casekit.evaluation.responses import ModelResponses
from casekit.evaluation.samples import by_benchmark, write_samples
from casekit.evaluation.settings import FITTED_ON, EvaluateSettings
from casekit.judge.judge import Judge
from casekit.judge.labels import question_hash
from casekit.notes import note
from casekit.runs.executors import LOCAL, Executor
from casekit.runs.files import atomic_write
from casekit.runs.folder import Trial
from casekit.runs.keys import fingerprint
from casekit.runs.reader import read_training
from casekit.runs.records import EvaluationRecord, StageRecord, judge_hash
from casekit.runs.set_aside import places_of_seed, replacing


@dataclass(frozen=True)
class TrainingRows:
    """The questions that the model was trained on."""

    questions: Iterable[str]
    decontaminated: bool


def evaluate(
    settings: EvaluateSettings,
    model: str | None,
    trial: Trial,
    executor: Executor = LOCAL,
    begun: StageRecord | None = None,
    trained_on: TrainingRows | None = None,
) -> EvaluationRecord:
    """Evaluate a model, or files of responses, and store the results. What is cached is not made again."""
    evaluation = Evaluation(settings, model)
    evaluation.check()
    _borrow_generations(trial, evaluation.source, any_seed=not evaluation.responses.settings.temperature)
    samples = evaluation.responses.samples(trial, executor)
    grade_samples(samples, executor, settings.grader)
    for sample in samples:
        sample.loops = checks.loop(Trace("", sample.question, sample.thinking, sample.attempt)) is not None
    gated = [each.name for each in evaluation.responses.benchmarks if each.gated]
    for name, some in by_benchmark(samples).items():
        if are_many_unread(some):
            note("%s", unread(some, from_file=bool(settings.outputs), may_quote=name not in gated))
    if evaluation.judge:
        judge_steps(samples, evaluation.judge, settings.part, executor)
    final = not evaluation.judge or evaluation.judge.is_settled
    if settings.frs and evaluation.rubric_judge:
        if settings.frs.confidence == "self_consistency":
            use_self_consistency(samples)
        final &= evaluation.rubric_judge.rate(samples, executor)
    training = read_training(trial) if model == str(trial.model) and not settings.outputs else None
    seen = _copied_questions(evaluation, trained_on.questions) if trained_on else {}
    record = EvaluationRecord(
        **(begun or StageRecord()).begun(final),
        arm=trial.arm,
        seed=trial.seed,
        model=None if settings.outputs else model,
        training=training.fingerprint if training else None,
        settings=evaluation.description,
        setup=evaluation.setup,
        responses=evaluation.source,
        judge=judge_hash(evaluation.judge.fingerprint, settings.part) if evaluation.judge else None,
        rater=evaluation.rubric_judge.fingerprint if evaluation.rubric_judge else None,
        grading=grading.VERSION,
        gated=gated,
        judge_fitted_on=evaluation.judge_fitted_on,
        decontaminated=trained_on is None or trained_on.decontaminated,
        trained_on=seen,
        benchmarks=benchmark_metrics(samples, settings.frs),
    )
    with replacing(trial.folder, "evaluation") as scratch:
        write_samples(scratch / trial.samples.relative_to(trial.folder), samples)
        record.write(scratch / trial.results.relative_to(trial.folder))
    return record


def _copied_questions(evaluation: "Evaluation", questions: Iterable[str]) -> dict[str, list[str]]:
    settings, evaluated = evaluation.settings, evaluation.responses.benchmarks
    # What counts as a stock phrase depends on all of a benchmark's questions, so decontamination reads them all too.
    whole = load_benchmarks(settings.benchmarks) if settings.limit else evaluated
    finder, found = BenchmarkFinder(whole), dict[str, set[str]]()
    asked = {(each.name, question.id) for each in evaluated for question in each.questions}
    for benchmark, match in chain.from_iterable(map(finder.matches, questions)):
        if (benchmark.name, match.question.id) in asked:
            found.setdefault(benchmark.name, set()).add(match.question.id)
    for name, ids in found.items():
        note("The model was trained on %d of the questions of %s, so its accuracy there is too high.", len(ids), name)
    return {name: sorted(ids) for name, ids in found.items()}


def _borrow_generations(trial: Trial, source: str, any_seed: bool) -> None:
    """Copy what the same weights have generated for another trial, or before they were set aside."""
    generations = Path("generations", source)
    donors = (place / trial.evaluation.name for place in places_of_seed(trial, any_seed))
    for donor in [each for each in donors if (each / generations).exists() and each != trial.evaluation]:
        for file in donor.glob(f"{generations}/[!.]*.*"):
            # A cache's files never change, though a job that is running may merge one into another.
            if not (own := trial.evaluation / file.relative_to(donor)).exists():
                with suppress(FileNotFoundError), atomic_write(own) as scratch:
                    shutil.copyfile(file, scratch)


def check_evaluation(settings: EvaluateSettings, model: str | None, is_new: bool = False) -> dict[str, Any]:
    """Describe what `evaluate` would do. Raises what it would for the settings and data, and loads no weights."""
    evaluation = Evaluation(settings, model)
    evaluation.check()
    if is_new and evaluation.judge and not settings.outputs:
        evaluation.judge.scorer.require_judging()
    benchmarks, responses = evaluation.responses.benchmarks, evaluation.responses.count
    return {
        "benchmarks": {benchmark.name: len(benchmark.questions) for benchmark in benchmarks},
        "responses": responses,
        "most_generated_tokens": responses * evaluation.responses.max_tokens,
        "judge": evaluation.description["judge"],
        "frs_judge": evaluation.description["frs_judge"],
    }


class Evaluation:
    """The parts that the settings name, none of them with its weights loaded."""

    def __init__(self, settings: EvaluateSettings, model: str | None) -> None:
        self.settings = settings
        if settings.case and settings.judge is None:
            raise CasekitError("CaSE needs a judge. Set judge.model, or evaluate.case=false for accuracy alone.")
        self.judge = Judge.from_settings(settings.judge) if settings.case and settings.judge else None
        if self.judge:
            # A scorer function shows its aspects only in a result, and they are needed before any response exists.
            self.judge.find_aspects([ScoredTrace.from_steps("What is 1 + 1?", ["1 + 1 = 2."])])
        self.rubric_judge = RubricJudge(settings.frs) if settings.frs else None
        self.responses: FileResponses | ModelResponses
        if settings.outputs:
            self.responses = FileResponses(settings)
        elif model:
            self.responses = ModelResponses(settings, model, load_benchmarks(settings.benchmarks, settings.limit))
        else:
            raise CasekitError(
                "There is nothing to evaluate. Set evaluate.model or evaluate.outputs, or train a model."
            )
        self.setup = self._setup()
        """A hash of how responses are asked for and measured. It opens the judges' files, so a wrong name fails now."""

    def check(self) -> None:
        self.responses.check()
        for name in self.judge_fitted_on:
            note(FITTED_ON, name)

    @cached_property
    def judge_fitted_on(self) -> list[str]:
        if not (judge := self.judge):
            return []
        return [
            benchmark.name
            for benchmark in self.responses.benchmarks
            if any(each in benchmark.name.lower().replace("-", "") for each in judge.seen_benchmarks)
            or not judge.scorer.seen_questions.isdisjoint(question_hash(each.text) for each in benchmark.questions)
        ]

    @cached_property
    def description(self) -> dict[str, Any]:
        """The settings that a reader of the metrics needs. It has no address or engine_args, which may be secret."""
        settings, frs = self.settings, self.rubric_judge and self.rubric_judge.settings
        return {
            **self.responses.description,
            "grader": settings.grader,
            "delimiters": settings.delimiters and list(settings.delimiters),
            "part": settings.part if self.judge else None,
            "judge": settings.judge.model if self.judge and settings.judge else None,
            "thresholds": dict(self.judge.thresholds) if self.judge else None,
            "frs": frs.model_dump(mode="json", exclude={"judge"}) if frs else None,
            "frs_judge": frs.judge.model if frs and frs.judge else None,
        }

    def _setup(self) -> str:
        questions = {each.name: [[q.id, q.gold] for q in each.questions] for each in self.responses.benchmarks}
        judges = [self.judge and self.judge.fingerprint, self.rubric_judge and self.rubric_judge.fingerprint]
        measures = {key: value for key, value in self.description.items() if key not in ("judge", "frs_judge")}
        return fingerprint([grading.VERSION, checks.VERSION, questions, judges, measures])

    @cached_property
    def source(self) -> str:
        """A hash of what gives the responses: the weights, or the files."""
        return fingerprint(self.responses.identity)
