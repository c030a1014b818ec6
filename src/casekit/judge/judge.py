"""The judge: a scorer together with the store of its scores."""

import re
from collections import Counter
from collections.abc import Generator, Iterable, Mapping, Sequence
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self

from casekit.data.memory import Data
from casekit.data.reading import read_traces
from casekit.data.scored import ScoredTrace, StepScores, TraceRef, content_key
from casekit.data.trace import Part
from casekit.errors import CasekitError
from casekit.judge import prompts
from casekit.judge.aspects import Aspect
from casekit.judge.schedule import Schedule, StopRule
from casekit.judge.scorers.base import StepScorer
from casekit.judge.scorers.function import FunctionScorer
from casekit.judge.scorers.registry import open_scorer
from casekit.judge.settings import JudgeSettings
from casekit.judge.store import UNNAMED_ID, ScoreStore
from casekit.plugins import Plugin
from casekit.progress import progress
from casekit.runs.executors import resident
from casekit.runs.keys import fingerprint


class Judge:
    """Scores each step of a trace from the question and the steps before it.

    `model` is a chat model, a reward model, a fitted judge or a scorer function. The keywords are the recipe's `judge`
    keys, and None stands for a key's default. Weights are loaded when a step first needs them, and freed at the end of
    a `with` block.
    """

    def __init__(
        self,
        model: str | Path | Plugin | None = None,
        *,
        aspects: str | Sequence[str] | Mapping[str, str | None] | None = None,
        method: Literal["one_pass", "separate", "reasoning", "best_of_n"] | None = None,
        prompt: prompts.PromptName | None = None,
        step_separator: str | None = None,
        store: str | Path | None = None,
        samples: int | None = None,
        temperature: float | None = None,
        max_tokens: int | None = None,
        engine: Literal["transformers", "vllm", "openai"] | None = None,
        revision: str | None = None,
        dtype: Literal["auto", "bfloat16", "float16", "float32"] | str | None = None,
        device: str | None = None,
        context: int | None = None,
        batch_tokens: int | None = None,
        batch_size: int | None = None,
        trust_remote_code: bool | None = None,
        tensor_parallel_size: int | None = None,
        engine_args: dict[str, Any] | None = None,
        base_url: str | None = None,
        tokenizer: str | Path | None = None,
        concurrency: int | None = None,
        timeout: float | None = None,
        token_cap: int | None = None,
        **keys: Any,
    ) -> None:
        named = {key: value for key, value in locals().items() if key not in ("self", "keys") and value is not None}
        self.settings = JudgeSettings.parse(named | keys, "judge")

    @classmethod
    def from_settings(cls, settings: JudgeSettings) -> Self:
        return cls(**dict(settings))

    def score(self, question: str, steps: Sequence[str]) -> StepScores:
        """Return, for each aspect, each step's probability of passing."""
        [trace] = self._score_all([trace_of(question, steps)], in_bulk=False)
        return trace.scores

    __call__ = score

    def score_many(self, traces: Iterable[tuple[str, Sequence[str]]]) -> list[StepScores]:
        """Score many (question, steps) pairs in batches, and return the results in order."""
        return [trace.scores for trace in self._score_all([trace_of(*pair) for pair in traces])]

    def score_traces(self, data: Data, part: Part = "both", **data_keys: Any) -> list[ScoredTrace]:
        """Split and score the traces of anything that `read_traces` takes."""
        traces = read_traces(data, part=part, **data_keys)
        return self._score_all([ScoredTrace.of(trace, part, index) for index, trace in enumerate(traces)])

    def _score_all(self, traces: list[ScoredTrace], in_bulk: bool = True) -> list[ScoredTrace]:
        self.find_aspects(traces)
        if in_bulk:
            self.store.repeat_notes()
        judged = self.stream(traces)
        for trace in progress("Judging", "traces", len(traces), judged) if in_bulk else judged:
            trace.thresholds = self.thresholds
        return traces

    def find_aspects(self, traces: Iterable[ScoredTrace]) -> None:
        """Let a scorer function, whose aspects may show only in its results, try the first of these traces."""
        if isinstance(self.scorer, FunctionScorer):
            self.scorer.find_aspects(traces)

    def close(self) -> None:
        """Free the weights. Judging again loads them again."""
        if "scorer" in self.__dict__:
            self.scorer.engine.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        """Travel to a worker as settings, to be opened there once."""
        return _reopen, (self.settings, self.settings.instance_key, self.scorer.aspects, self.fingerprint)

    def stream(self, traces: Iterable[ScoredTrace], stop: StopRule | None = None) -> Generator[ScoredTrace, None, None]:
        """Fill in the traces' scores, and yield each when it is done or `stop` says so. Memory stays flat."""
        return self._schedule.run(traces, stop)

    def stored(self, ref: TraceRef) -> StepScores:
        """Return the scores that are known so far."""
        return self.store.get(ref.key) or StepScores(self.aspects, ref.steps)

    def merge(self, traces: Iterable[tuple[str, StepScores]], judged_traces: int, usage: Counter[str]) -> None:
        """Count as our own what another process has judged and stored."""
        for key, scores in traces:
            self.store.remember(key, scores)
            self._schedule.count_failures(scores)
        self._schedule.judged_traces += judged_traces
        self.usage.update(usage)

    @property
    def usage(self) -> Counter[str]:
        """The requests and tokens that a server has counted so far. Empty for other engines."""
        return self.scorer.engine.usage

    @property
    def aspects(self) -> list[str]:
        return [aspect.name for aspect in self.scorer.aspects]

    @property
    def thresholds(self) -> dict[str, float]:
        """For each aspect, the score at which a step passes."""
        return {aspect: self.scorer.thresholds.get(aspect, 0.5) for aspect in self.aspects}

    @property
    def seen_benchmarks(self) -> list[str]:
        """The benchmarks whose test questions a fitted judge was fitted on."""
        return list(self.scorer.seen_benchmarks)

    @property
    def judged_traces(self) -> int:
        """How many traces so far were not found in the store."""
        return self._schedule.judged_traces

    @property
    def met_failures(self) -> bool:
        """Whether some step so far was left without a verdict."""
        return self._schedule.met_failures

    @property
    def is_settled(self) -> bool:
        """Whether judging again would give the same: the scores are stored, and no missing one may yet come."""
        return self.scorer.cacheable and not self._schedule.may_yet_come

    @property
    def identity(self) -> dict[str, Any]:
        """All that decides a score. A function's aspects are part of it once they have shown."""
        return {"method": self.settings.method, "aspects": self.aspects, **self._made_of}

    @cached_property
    def _made_of(self) -> dict[str, Any]:
        return {**self.scorer.engine.identity, **self.scorer.identity}

    @property
    def fingerprint(self) -> str:
        return fingerprint(self.identity)[:16]

    def describe(self) -> dict[str, Any]:
        """Describe the judge and its prompts for a dataset's card."""
        identity = self.identity
        rubric, prompt = identity.get("rubric"), self.scorer.prompt or "plain"
        asked = [prompts.step_message(rubric, "Q", ["A", "B"], 0)] if rubric else identity.get("prompts", [])
        return {
            "revision": commit_of(identity),
            "heads": identity.get("heads"),
            "method": "function" if "function" in identity else self.settings.method,
            "aspects": self.aspects,
            "prompts": [message["content"] for messages in asked for message in messages],
            "probes": [prompts.probe(aspect, prompt).text for aspect in self.scorer.aspects] if rubric else [],
        }

    @cached_property
    def store(self) -> ScoreStore:
        folder = self.settings.store / self.fingerprint if self.settings.store and self.scorer.cacheable else None
        definitions = list(map(asdict, self.scorer.aspects))
        about = {"model": self.settings.model, "thresholds": self.thresholds, "definitions": definitions}
        return ScoreStore(folder, self.aspects, {**about, "prompt_name": self.scorer.prompt, **self.identity})

    @cached_property
    def scorer(self) -> StepScorer[Any]:
        return open_scorer(self.settings)

    @cached_property
    def _schedule(self) -> Schedule:
        return Schedule(self.scorer, self.store)


def commit_of(identity: Mapping[str, Any]) -> str | None:
    """Return the Hub commit that an engine of this identity runs, if that is known."""
    is_known = identity.get("engine") != "openai" and not identity.get("adapter")
    return weights if is_known and re.fullmatch("[0-9a-f]{40}", weights := str(identity.get("weights"))) else None


def _reopen(settings: JudgeSettings, key: str, aspects: Sequence[Aspect], expected: str) -> Judge:
    judge = resident(key, lambda: Judge.from_settings(settings))
    judge.scorer.aspects = aspects
    if judge.fingerprint != expected:
        raise CasekitError(
            f"A worker finds another {settings.model} than the main process did. "
            "Give every machine the same files, and leave them as they are while the run lasts."
        )
    return judge


def trace_of(question: str, steps: Sequence[str]) -> ScoredTrace:
    if isinstance(steps, str):
        raise CasekitError("`steps` is one text, but must be a list of steps. Pass split_steps(text).")
    steps = list(steps)
    if not all(isinstance(text, str) for text in (question, *steps)):
        raise CasekitError("The question and each step must be text.")
    return ScoredTrace.from_steps(question, steps, content_key(question, steps)[:UNNAMED_ID])
