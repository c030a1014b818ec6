"""Judging the responses: CaSE for every step, and the rubric for the traces that FRS needs."""

from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from functools import cached_property

from casekit.data.steps import steps_of
from casekit.data.trace import Part, Trace
from casekit.engines.base import Failure, Sampling
from casekit.engines.cached import CachedGenerator, Request, may_yet_come
from casekit.engines.registry import open_engine
from casekit.engines.reply_reader import ReplyReader
from casekit.errors import CasekitError
from casekit.evaluation.frs import traces_to_judge
from casekit.evaluation.samples import Sample, by_benchmark
from casekit.evaluation.settings import FrsSettings
from casekit.judge.judge import Judge
from casekit.judge.rubric import Case, note_unrated, read_ratings, rubric_prompt
from casekit.judge.scorers.registry import require_writing
from casekit.judge.sharing import score_many
from casekit.judge.statistics import Statistics, judged_steps, passing_steps, step_count
from casekit.notes import note
from casekit.runs.executors import Executor
from casekit.runs.folder import RATINGS
from casekit.runs.keys import fingerprint


def judge_steps(samples: Sequence[Sample], judge: Judge, part: Part, executor: Executor) -> None:
    """Fill in how many steps each sample has, and how many pass each aspect."""
    statistics = Statistics(judge.thresholds)
    with judge:
        scored = score_many(judge, executor, [(sample.question, _steps(sample, part)) for sample in samples])
    for sample, scores in zip(samples, scored, strict=True):
        statistics.add(scores)
        sample.steps, sample.passing_steps = step_count(scores), passing_steps(scores, judge.thresholds)
        sample.judged_steps = judged_steps(scores)
        sample.steps_without_verdict, sample.steps_windowed = len(scores.unjudged), len(scores.windowed)
    statistics.warn_of_gaps()
    if empty := sum(not sample.steps for sample in samples):
        note("%d responses have no steps to judge with evaluate.part=%s, and do not pass.", empty, part)


def _steps(sample: Sample, part: Part) -> list[str]:
    steps = steps_of(Trace("", sample.question, sample.thinking, sample.attempt, steps=sample.given_steps), part).all
    # A judge finds no fault in white space, which would let a blank response pass.
    return [step for step in steps if step.strip()]


class RubricJudge:
    """The judge of FRS. Making one loads no weights."""

    def __init__(self, settings: FrsSettings) -> None:
        if settings.judge is None:
            raise CasekitError("FRS needs a judge. Set evaluate.frs.judge.model to an instruction-tuned model.")
        require_writing(settings.judge, "FRS", "evaluate.frs.judge.model")
        self.max_tokens, self.engine_settings = settings.max_tokens or settings.judge.max_tokens, settings.judge
        self.settings = settings.model_copy(update={"max_tokens": self.max_tokens})
        self.engine = open_engine(settings.judge.model, settings.judge)
        self.reader = ReplyReader(self.engine, thinking=False)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of all but the case that changes a reply."""
        wording = rubric_prompt(Case("", "", ""))
        return fingerprint([self.engine.identity, self.engine.context, self.max_tokens, wording])

    def rate(self, samples: Sequence[Sample], executor: Executor) -> bool:
        """Fill in the ratings that FRS needs. Return False if the engine failed on some that another run may get."""
        needed = [sample for some in by_benchmark(samples).values() for sample in traces_to_judge(some, self.settings)]
        folder = self.engine_settings.cache_folder(RATINGS, self.fingerprint)
        generator = CachedGenerator(self.engine, folder, self.engine_settings.executor(executor))
        with closing(self.engine):
            replies = generator.replies([[self._request(sample)] for sample in needed], Sampling(), "Rating")
        for sample, reply in zip(needed, replies, strict=True):
            if isinstance(ratings := read_ratings(self.reader.write_up(reply)), Failure):
                sample.rubric_failure = ratings.reason
            else:
                sample.ratings = ratings
        note_unrated(Counter(sample.rubric_failure for sample in needed if sample.rubric_failure), len(needed))
        return not any(map(may_yet_come, replies))

    def _request(self, sample: Sample) -> Request:
        case = Case.of(sample.question, sample.thinking, sample.attempt, sample.gold)
        return Request(fingerprint(vars(case)), self.reader.asking(rubric_prompt(case), self.max_tokens))
