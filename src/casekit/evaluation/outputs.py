"""Reading responses that were made elsewhere from files."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from casekit.benchmarks.catalog import Benchmark, name_files
from casekit.benchmarks.questions import Question, check_golds, read_gold
from casekit.data.cells import parse_list
from casekit.data.columns import ColumnMapping
from casekit.data.delimiters import prompt_opened_thinking
from casekit.data.endings import ending
from casekit.data.labelled import is_gated, is_labelled
from casekit.data.reader import TraceReader
from casekit.data.rows import Row, load_rows
from casekit.data.settings import SourceSettings
from casekit.data.trace import Trace
from casekit.data.trace_columns import may_be_reference
from casekit.engines.cached import token_confidence
from casekit.errors import CasekitError
from casekit.evaluation.samples import Sample
from casekit.evaluation.settings import EvaluateSettings
from casekit.runs.executors import Executor
from casekit.runs.folder import Trial
from casekit.runs.keys import fingerprint


class FileResponses:
    """The responses in `evaluate.outputs`. Those to one question are its samples."""

    max_tokens = 0
    """Nothing is generated."""

    def __init__(self, settings: EvaluateSettings) -> None:
        self.settings = settings
        self.benchmarks: list[Benchmark] = []
        self.identity: dict[str, str] = {}
        self.description = {"limit": settings.limit, "columns": settings.columns}
        self._samples: list[Sample] = []
        for name, file in name_files(settings.outputs).items():
            if file is None:
                raise CasekitError(f"evaluate.outputs takes files of responses. Write {name}=FILE.")
            self._read(name, file)
        self.count = len(self._samples)

    def check(self) -> None:
        frs = self.settings.frs
        compares_samples = frs and (frs.selection_gain or frs.confidence == "self_consistency")
        if compares_samples and not any(sample.number for sample in self._samples):
            raise CasekitError(
                "Self-consistency and selection gain compare the samples of a question, and evaluate.outputs has one "
                "of each. Give several rows with the same question."
            )

    def samples(self, trial: Trial, executor: Executor) -> list[Sample]:
        return [replace(sample, seed=trial.seed) for sample in self._samples]

    def _read(self, name: str, file: str) -> None:
        rows = load_rows(SourceSettings(path=file))
        needs = "a `question`, a `response` and a gold `answer` column"
        mapping = ColumnMapping(rows, file, self.settings.columns, "evaluate.columns", needs, self.settings.delimiters)
        reader = _Reader(mapping, self.settings)
        questions: dict[str, Question] = {}
        counts: Counter[str] = Counter()
        for response in _told_apart(list(reader.read())):
            question = response.question
            if question.id not in questions and len(questions) == self.settings.limit:
                continue
            if questions.setdefault(question.id, question).gold != question.gold:
                where = rows.where(response.row)
                raise CasekitError(f"{where}: an earlier row has this question with another answer. Fix one.")
            self._samples.append(response.sample(name, counts[question.id]))
            counts[question.id] += 1
        gated = is_gated(name) or any(map(is_labelled, rows))
        check_golds(questions.values(), file)
        self.benchmarks.append(Benchmark(name, list(questions.values()), gated))
        self.identity[name] = rows.version


@dataclass(frozen=True)
class _Response:
    row: int
    question: Question
    trace: Trace
    tokens: int | None
    confidence: float | None
    doc: str
    """A hash of the benchmark's own row, in a log of lm-eval."""

    def sample(self, benchmark: str, number: int) -> Sample:
        trace = self.trace
        unfinished = ending(trace) != "whole"
        sample = Sample.of(benchmark, 0, self.question, number, trace.thinking, trace.attempt, unfinished)
        at_token_limit = {"length": True, "stop": False}.get(trace.finish_reason or "")
        sample.given_steps = trace.steps
        return replace(sample, at_token_limit=at_token_limit, tokens=self.tokens, confidence=self.confidence)


def _told_apart(responses: list[_Response]) -> Iterator[_Response]:
    """Keep apart the docs that ask one question, as they may ask it of different passages."""
    docs = Counter(question for question, _ in {(each.question.id, each.doc) for each in responses})
    for each in responses:
        yield replace(each, question=replace(each.question, context=each.doc)) if docs[each.question.id] > 1 else each


class _Reader(TraceReader):
    """Reads what evaluation needs beside the trace: the gold answer, options and probabilities."""

    def __init__(self, mapping: ColumnMapping, settings: EvaluateSettings) -> None:
        super().__init__(mapping, numeric_responses=True)
        if "gold" not in self.columns:
            raise mapping.missing("gold")
        if self.columns["gold"] == self.columns.get("response"):
            raise mapping.missing("response")
        self.needs_probabilities = settings.needs_probabilities
        self.logprobs = next(iter(mapping.called(["token_logprobs"])), None)
        self.opened = prompt_opened_thinking(self.responses(mapping.rows))
        if may_be_reference(mapping, self.columns):
            name = self.columns["response"]
            raise CasekitError(
                f"In {mapping.source}, the only response is {name!r}, which may be the reference solution. If a model "
                f"wrote it, say so with evaluate.columns.response={name}."
            )
        self.check_guess(self.opened, "Say which in a `finish_reason` column: `length` if cut off, and `stop` if not.")
        also = [("choices", name) for name in self.asking.options.names]
        self.announce(self.opened, [*also, *([("token_logprobs", self.logprobs)] if self.logprobs else [])])

    def read(self) -> Iterator[_Response]:
        """Yield each response once, though lm-eval logs it again for each of its filters."""
        rows, filters = self.mapping.rows, dict[tuple[str, str], Any]()
        for index, row in enumerate(rows):
            doc = fingerprint(repr(row["doc"])) if "doc_id" in row and "doc" in row else ""
            if doc and filters.setdefault((doc, fingerprint(repr(row.get("resps")))), row.get("filter")) != row.get(
                "filter"
            ):
                continue
            try:
                yield from (self._response(index, sample, doc) for sample in self.samples(row))
            except CasekitError as error:
                raise CasekitError(f"{rows.where(index)}: {error}") from None

    def _response(self, index: int, row: Row, doc: str) -> _Response:
        trace = self.trace("", row, {}, opened=self.is_opened(row, self.opened))
        gold = read_gold(row[self.columns["gold"]])
        choices = self.asking.options.read(row, gold)
        question = Question.of(trace.question.strip(), gold, choices)
        logprobs = parse_list(row[self.logprobs]) if self.logprobs else None
        if (probabilities := _probabilities(logprobs, self.needs_probabilities)) is None:
            return _Response(index, question, trace, None, None, doc)
        return _Response(index, question, trace, len(probabilities), token_confidence(probabilities), doc)


def _probabilities(logprobs: Any, needed: bool) -> list[float] | None:
    if logprobs is None and needed:
        raise CasekitError(
            "FRS takes its confidence from `token_logprobs`, the log-probability of each chosen token, which this row "
            "lacks. Add it, or set evaluate.frs.confidence=self_consistency."
        )
    if logprobs is None:
        return None
    if not isinstance(logprobs, list) or not all(isinstance(each, int | float) and each < 1e-4 for each in logprobs):
        raise CasekitError("`token_logprobs` is not a list of log-probabilities. Give a number up to 0 for each token.")
    return [math.exp(each) for each in logprobs]
