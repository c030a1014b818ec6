"""Responses that were made elsewhere, read from files."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from itertools import islice
from typing import Any

from casekit.benchmarks.catalog import Benchmark, is_gated, name_files
from casekit.benchmarks.grading import gold_answer
from casekit.benchmarks.questions import Question, gold_letter, read_choices
from casekit.errors import CasekitError
from casekit.evaluate.confidence import token_confidence
from casekit.evaluate.samples import Sample
from casekit.evaluate.settings import EvaluateSettings
from casekit.runs.folder import Trial
from casekit.runs.workers import Workers
from casekit.traces.columns import KNOWN_NAMES, Columns, find_columns
from casekit.traces.delimiters import closes_without_opening, split_response
from casekit.traces.fields import build_trace, response_of
from casekit.traces.rows import Row, Rows, load_rows
from casekit.traces.settings import SourceSettings
from casekit.traces.trace import Trace

_ROWS_THAT_DECIDE = 200


class FileResponses:
    """A row is a response, and the rows with one question are its samples."""

    most_tokens = 0
    """Nothing is generated."""

    def __init__(self, settings: EvaluateSettings) -> None:
        self.settings = settings
        self.benchmarks: list[Benchmark] = []
        self.identity: dict[str, str] = {}
        self.description = {"limit": settings.limit}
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

    def samples(self, trial: Trial, workers: Workers) -> list[Sample]:
        return [replace(sample, seed=trial.seed) for sample in self._samples]

    def _read(self, name: str, file: str) -> None:
        rows = load_rows(SourceSettings(path=file))
        columns = _columns(rows, file)
        opened = prompt_opened_thinking(response_of(row, columns) for row in rows)
        questions: dict[str, Question] = {}
        counts: Counter[str] = Counter()
        for index, row in enumerate(rows):
            try:
                trace = _trace(row, columns, opened)
                question = _question(row, trace)
                if question.id not in questions and len(questions) == self.settings.limit:
                    continue
                if questions.setdefault(question.id, question) != question:
                    raise CasekitError("an earlier row has this question with another answer or options. Mend one.")
                probabilities = _probabilities(row, self.settings.needs_probabilities)
            except CasekitError as error:
                raise CasekitError(f"{rows.where(index)}: {error}") from None
            truncated = row.get("finish_reason") == "length" or bool(trace.thinking and not trace.attempt)
            sample = Sample.of(name, 0, question, counts[question.id], trace.thinking, trace.attempt, truncated)
            if probabilities is not None:
                sample.tokens, sample.confidence = len(probabilities), token_confidence(probabilities)
            self._samples.append(sample)
            counts[question.id] += 1
        self.benchmarks.append(Benchmark(name, list(questions.values()), is_gated(name)))
        self.identity[name] = rows.version


def prompt_opened_thinking(responses: Iterable[str]) -> bool:
    """Whether responses close a thinking that none of them opens. One with no tags then never finished it.

    One such response is enough, as on a hard benchmark most may be cut off.
    """
    tagged = [closes_without_opening(text) for text in responses if split_response(text).attempt != text]
    return bool(tagged) and all(tagged)


def _question(row: Row, trace: Trace) -> Question:
    options = row.get("choices") or row.get("options")
    choices = read_choices(options) if options else None
    gold = gold_answer(trace.gold)
    return Question(trace.question.strip(), gold_letter(gold, choices) if choices else gold, choices)


def _columns(rows: Rows, file: str) -> Columns:
    names = rows.column_names
    # The reader of traces takes a column of bare numbers for no response, but here it is one.
    worded = {name: "Text." for name in names if name in KNOWN_NAMES["response"]}
    sample = [row | worded for row in islice(rows, _ROWS_THAT_DECIDE)]
    try:
        columns = find_columns(sample, {}, file)
    except CasekitError:
        columns = {}
    if "gold" not in columns or columns["gold"] == columns.get("response"):
        raise CasekitError(
            f"{file} needs a `question`, a `response` and a gold `answer` column. Its columns are: {', '.join(names)}. "
            "Rename them."
        )
    return columns


def _trace(row: Row, columns: Columns, opened: bool) -> Trace:
    """A null or empty response is no trace to train on, but it is a result: leaving it out would raise accuracy."""
    column = columns.get("response") or columns.get("attempt")
    if column is None or "messages" in columns or str(row[column] or "").strip() or row[column] == 0:
        return build_trace("", row, columns, {}, opened=opened)
    return replace(build_trace("", {**row, column: "-"}, columns, {}, opened=False), attempt="")


def _probabilities(row: Row, needed: bool) -> list[float] | None:
    logprobs: Any = row.get("token_logprobs")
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
