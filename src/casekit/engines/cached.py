"""Cached generation: a model is never sent the same request twice."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from casekit.engines.base import Engine, Failure, Generation, Prompt, Sampling
from casekit.notes import collected
from casekit.progress import progress
from casekit.runs.cache import Entry, ParquetCache
from casekit.runs.executors import LOCAL, Executor

Reply = Generation | Failure

_SCHEMA = pa.schema(
    {
        **dict.fromkeys(["key", "question"], pa.string()),
        "choices": pa.list_(pa.string()),
        "gold": pa.string(),
        "text": pa.large_string(),
        **dict.fromkeys(["finish", "failure"], pa.string()),
        "tokens": pa.int32(),
        "probabilities": pa.large_list(pa.float32()),
        "confidence": pa.float64(),
    }
)


def token_confidence(probabilities: Sequence[float]) -> float:
    """Return the mean probability of the least likely tenth of the tokens."""
    lowest = np.sort(probabilities)[: max(1, len(probabilities) // 10)]
    return float(lowest.mean()) if len(lowest) else 0.0


@dataclass(frozen=True)
class Request:
    key: str
    prompt: Prompt
    columns: Mapping[str, Any] = field(default_factory=dict)
    """The question, choices and gold, to be stored beside the reply."""


class Decoding(Protocol):
    """An engine, or a way of decoding that wraps one."""

    def generate(self, prompts: Sequence[Prompt], sampling: Sampling) -> Iterator[tuple[int, Reply]]: ...


class GenerationCache(ParquetCache):
    def __init__(self, folder: Path | None) -> None:
        super().__init__(folder, _SCHEMA, ["key", "failure", "text", "finish", "tokens", "confidence"])

    def entries(self, table: pa.Table) -> Iterable[Entry]:
        for row in table.to_pylist():
            generation = Generation(row["text"], row["finish"], row["tokens"], confidence=row["confidence"])
            yield _entry(row["key"], Failure(row["failure"], permanent=True) if row["failure"] else generation)

    def get(self, key: str) -> Reply | None:
        if (value := self.index.get(key)) is None:
            return None
        return Failure(**fields) if "reason" in (fields := json.loads(value)) else Generation(**fields)


def _entry(key: str, reply: Reply) -> Entry:
    return key, isinstance(reply, Generation), json.dumps(vars(reply)).encode()


class CachedGenerator:
    """An engine together with the folder of its replies."""

    def __init__(self, engine: Engine, folder: Path | None, executor: Executor = LOCAL) -> None:
        self.engine, self.cache, self.executor = engine, GenerationCache(folder), executor

    def replies(
        self,
        groups: Sequence[Sequence[Request]],
        sampling: Sampling,
        description: str,
        decoding: Decoding | None = None,
        check: Callable[[Generation], None] | None = None,
        serves: Callable[[Reply | None], bool] = bool,
    ) -> list[Reply]:
        """Return the reply to each request in order, and generate only those for which no stored one `serves`.

        The requests of a group go to one worker, which reads their common prompt once. `check` may raise to stop early.
        """
        distinct = {group[0].key: group for group in groups}.values()
        missing = [
            some for group in distinct if (some := [one for one in group if not serves(self.cache.get(one.key))])
        ]
        size = self.executor.size
        shards = ([request for group in missing[rank::size] for request in group] for rank in range(size))
        work = partial(_generate, self.engine, decoding or self.engine, self.cache.folder, sampling, description, check)
        # The replies come back too, as shared storage may be slow to show a worker's new files.
        for part in self.executor.map(work, filter(None, shards)) if missing else ():
            self.cache.index.add(_entry(*pair) for pair in part)
        self.cache.repeat_notes()
        return [self.cache.get(each.key) or Failure("no reply came") for group in groups for each in group]


def may_yet_come(reply: Reply) -> bool:
    """Whether it is a failure that another run may not meet."""
    return isinstance(reply, Failure) and not reply.permanent


def _generate(
    engine: Engine,
    decoding: Decoding,
    folder: Path | None,
    sampling: Sampling,
    description: str,
    check: Callable[[Generation], None] | None,
    requests: list[Request],
) -> list[tuple[str, Reply]]:
    cache, replies, before = GenerationCache(folder), [], collected()
    results = decoding.generate([request.prompt for request in requests], sampling)
    try:
        for index, reply in progress(description, "replies", len(requests), results):
            row = {"key": requests[index].key, **requests[index].columns}
            if isinstance(reply, Generation):
                confidence = None if reply.probabilities is None else token_confidence(reply.probabilities)
                cache.write({**row, **vars(reply), "confidence": confidence})
                reply = replace(reply, probabilities=None, confidence=confidence)
                if check:
                    check(reply)
            elif reply.permanent:
                cache.write({**row, "failure": reply.reason})
            replies.append((row["key"], reply))
            cache.flush_if_due()
    finally:
        cache.flush()
        cache.keep_notes(before)
    engine.raise_if_stopped()
    return replies
