"""Scores of a whole response by its likelihood under a model. One pass gives all four, and they are stored.

The response is read with its thinking tags and without its end token, in the model's own format and not in
`train.format`, which it has yet to learn.
"""

import json
import math
import random
import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from copy import deepcopy
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import accumulate
from pathlib import Path
from typing import Annotated, Literal, Self

import numpy as np
import pyarrow as pa
from pydantic import PositiveInt

from casekit.curation.models import TOKENISED_ROWS
from casekit.data.layout import ChatLayout
from casekit.data.reading import TraceSource
from casekit.data.replies import reply_of
from casekit.data.tokens import ChatTokenizer
from casekit.data.trace import Trace
from casekit.engines.base import Engine, TokenStatistics
from casekit.engines.registry import open_engine
from casekit.engines.settings import EngineSettings
from casekit.errors import CasekitError
from casekit.judge.pool import Pool
from casekit.progress import progress
from casekit.runs.cache import Entry, ParquetCache
from casekit.runs.keys import fingerprint
from casekit.settings import Incidental, Location, Settings

SCORES = ("rsr", "high_entropy_sum", "mean_log_probability", "aslec")

Scores = dict[str, float | None]
"""A value for each of `SCORES`; None where the response has none."""

_VERSION = 2
_MAX_RANK, _HIGH_ENTROPY_FRACTION, _OPENING_TOKENS = 100, 0.005, 2
_SENTENCE_START = re.compile(r"(?:\A\s*|[.!?][\"')\]]*\s+|[。！？\n]\s*)(?=\S)")
_CHUNK_ROWS = 8


class LikelihoodSettings(Settings):
    """The model of the likelihood scores. It runs on transformers, as only that gives whole distributions."""

    model: Location | None = None
    """A Hub id or folder of a chat model. By default `curate.student`, else `train.model`."""
    revision: str | None = None
    """A branch, tag or commit of a model on the Hub."""
    dtype: Literal["auto", "bfloat16", "float16", "float32"] = "auto"
    """The precision. `auto` uses the checkpoint's own."""
    device: Annotated[str, Incidental] = "auto"
    """cpu, cuda or cuda:N. auto takes a GPU if there is one."""
    context: PositiveInt | None = None
    """The maximum tokens in a row; by default the model's own limit. A longer row gets no score."""
    trust_remote_code: Annotated[bool, Incidental] = False
    """Allow the model to run code of its own."""

    @property
    def engine_settings(self) -> EngineSettings:
        return EngineSettings(**self.model_dump(exclude={"model"}))

    def or_student(self, student: str | None) -> Self:
        return self if self.model else self.model_copy(update={"model": student})

    def open(self) -> Engine:
        if self.model is None:
            raise CasekitError("This strategy reads the traces with a model. Set curate.student=MODEL, or train.model.")
        return open_engine(self.model, self.engine_settings)


@dataclass(frozen=True)
class Tokenised:
    prompt: list[int]
    response: list[int]
    sentence_starts: list[int]
    """The response's tokens that begin a sentence."""
    thinking_ends: list[int]
    """Where each of the response's tokens ends, in characters from the start of the thinking."""


def tokenise(row: Trace, chat: ChatTokenizer) -> list[Tokenised]:
    """Lay out each reply as training would, in the model's own thinking format."""
    layout = _layout(chat)
    arguments = layout.template_arguments(row)
    texts = (_tokenised(reply, layout.chat.prompt_of(reply, **arguments), layout) for reply in layout.replies(row))
    return [text for text in texts if text.response]


@lru_cache(maxsize=1)
def _layout(chat: ChatTokenizer) -> ChatLayout:
    if not chat.tokenizer.chat_template:
        raise CasekitError(f"{chat.tokenizer.name_or_path} has no chat template. Use an instruction-tuned model.")
    return ChatLayout(deepcopy(chat.tokenizer))


def _tokenised(trace: Trace, prompt: str, layout: ChatLayout) -> Tokenised:
    reply = reply_of(trace, prompt, layout)
    thinking, said = reply.thinking, (trace.turns[-1].text if trace.turns else trace.attempt).strip()
    # A thinking that never ended has no closing tag.
    text = reply.text if trace.attempt.strip() else reply.text[: thinking.stop if thinking else 0]
    [(response, offsets)] = layout.chat.encode_with_offsets([text])
    ends = [end for _, end in offsets]
    parts = [(thinking.start, text[thinking.start : thinking.stop]), (text.rfind(said, thinking.stop), said)]
    starts = [
        bisect_right(ends, at + found.end())
        for at, part in parts
        if at >= 0
        for found in _SENTENCE_START.finditer(part)
    ]
    before_thinking = thinking.start - len(trace.thinking) + len(trace.thinking.lstrip())
    return Tokenised(layout.chat.encode(prompt), response, starts, [end - before_thinking for end in ends])


def scores_of(tokens: TokenStatistics, sentence_starts: Sequence[int]) -> Scores:
    """Compute the four scores from the statistics of a response's tokens."""
    count, total = len(tokens.surprisals), float(tokens.surprisals.sum())
    later = np.ones(count, dtype=bool)
    for start in sentence_starts:
        later[start : start + _OPENING_TOKENS] = False
    return {
        "rsr": float(np.minimum(tokens.ranks, _MAX_RANK).sum()) / total if total else None,
        "high_entropy_sum": float(np.sort(tokens.entropies)[-math.ceil(_HIGH_ENTROPY_FRACTION * count) :].sum()),
        "mean_log_probability": -total / count,
        "aslec": -float(tokens.surprisals[later].mean()) if later.any() else None,
    }


def measure(engine: Engine, trace: Trace) -> Scores:
    """Score all trained turns as one. A row that does not fit has no scores, as those of a part would not compare."""
    texts = tokenise(trace, engine.chat)
    if not texts or any(len(text.prompt) + len(text.response) > engine.context for text in texts):
        return dict.fromkeys(SCORES)
    read = ((text.prompt + text.response, len(text.prompt)) for text in texts)
    turns = [vars(engine.token_statistics(tokens, range(start, len(tokens)))) for tokens, start in read]
    statistics = TokenStatistics(**{name: np.concatenate([turn[name] for turn in turns]) for name in turns[0]})
    shifted = zip(texts, accumulate((len(text.response) for text in texts), initial=0), strict=False)
    return scores_of(statistics, [shift + start for text, shift in shifted for start in text.sentence_starts])


class LikelihoodCache(ParquetCache):
    def __init__(self, folder: Path | None) -> None:
        super().__init__(
            folder, pa.schema({"key": pa.string()} | dict.fromkeys(SCORES, pa.float64())), ["key", *SCORES]
        )

    def entries(self, table: pa.Table) -> Iterable[Entry]:
        return (_entry(row.pop("key"), row) for row in table.to_pylist())

    def get(self, key: str) -> Scores | None:
        return None if (value := self.index.get(key)) is None else dict(json.loads(value))

    def put(self, key: str, scores: Scores) -> None:
        self.index.add([_entry(key, scores)])
        self.write({"key": key, **scores})


class Likelihoods:
    """The likelihood scores of a pool's rows under one model. Making one loads no weights."""

    def __init__(self, settings: LikelihoodSettings, pool: Pool) -> None:
        self.pool, self.engine, self.executor = pool, settings.open(), settings.engine_settings.executor(pool.executor)
        self.cache = LikelihoodCache(pool.cache_folder("likelihood", likelihood_fingerprint(self.engine)))

    def of(self, indices: Sequence[int]) -> Iterator[tuple[int, Scores]]:
        """Yield the scores of these rows, having measured those that are not stored."""
        keys = self._keys(indices)
        if missing := self._missing(keys):
            self._measure(missing)
        for index, key in keys.items():
            scores = self.cache.get(key)
            assert scores
            yield index, scores

    def cost(self) -> dict[str, int]:
        """Estimate what the model has yet to read of the pool."""
        waiting = self._missing(self._keys(self.pool.indices))
        drawn = sorted(random.Random(0).sample(waiting, min(len(waiting), TOKENISED_ROWS)))
        texts = (text for _, trace in self.pool.narrowed(drawn).traces() for text in tokenise(trace, self.engine.chat))
        tokens = sum(len(text.prompt) + len(text.response) for text in texts) * len(waiting) / max(1, len(drawn))
        return {"likelihood_traces": len(waiting), "likelihood_tokens": round(tokens)}

    def _keys(self, indices: Sequence[int]) -> dict[int, str]:
        return {index: _key(trace) for index, trace in self.pool.narrowed(indices).traces()}

    def _missing(self, keys: dict[int, str]) -> list[int]:
        return sorted({key: index for index, key in keys.items() if self.cache.get(key) is None}.values())

    def _measure(self, indices: Sequence[int]) -> None:
        # An earlier arm may have left the judge's weights where this model's must go.
        self.pool.judge.close()
        chunks = (indices[start : start + _CHUNK_ROWS] for start in range(0, len(indices), _CHUNK_ROWS))
        results = self.executor.map(partial(_measure_chunk, self.pool.source, self.engine), chunks)
        try:
            with closing(results), progress("Measuring likelihood", "traces", len(indices)) as bar:
                for measured in results:
                    for key, scores in measured:
                        self.cache.put(key, scores)
                    self.cache.flush_if_due()
                    bar.update(len(measured))
        finally:
            self.cache.flush()
            self.engine.close()


def likelihood_fingerprint(engine: Engine) -> str:
    """Hash all but the trace that changes its scores."""
    return fingerprint([_VERSION, engine.identity, engine.context])[:16]


def _measure_chunk(source: TraceSource, engine: Engine, indices: Sequence[int]) -> list[tuple[str, Scores]]:
    return [(_key(trace), measure(engine, trace)) for trace in source.take(indices) if isinstance(trace, Trace)]


def _key(trace: Trace) -> str:
    return fingerprint(trace.content)


def _entry(key: str, scores: Scores) -> Entry:
    return key, 0, json.dumps(scores).encode()
