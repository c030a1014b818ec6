"""What a model besides the judge finds by reading each row. The rows are shared out, and what is found is stored."""

import json
import random
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

import pyarrow as pa
from pydantic import PositiveInt

from casekit.curation.models import TOKENISED_ROWS
from casekit.data.reading import TraceSource
from casekit.data.scored import ScoredTrace
from casekit.data.trace import Trace
from casekit.engines.base import Engine
from casekit.engines.registry import open_engine
from casekit.engines.settings import EngineSettings
from casekit.errors import CasekitError
from casekit.judge.pool import Pool
from casekit.progress import progress
from casekit.runs.cache import Entry, ParquetCache
from casekit.runs.keys import fingerprint
from casekit.settings import Incidental, Location, Settings

Found = dict[str, Any]

_VERSION = 2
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


class Reading(ABC):
    """One thing to find in each row."""

    name: ClassVar[str]
    """That of its folder in the store, and of the key of `curate` that names the model."""
    columns: ClassVar[Mapping[str, pa.DataType]]

    @abstractmethod
    def key(self, row: ScoredTrace) -> str:
        """Hash all of the row that decides what is found."""

    @abstractmethod
    def measure(self, engine: Engine, row: ScoredTrace) -> Found:
        """Return a value for each column."""

    @abstractmethod
    def tokens(self, engine: Engine, row: ScoredTrace) -> int:
        """Count what the model has to read."""


class _Cache(ParquetCache):
    def __init__(self, folder: Path | None, columns: Mapping[str, pa.DataType]) -> None:
        super().__init__(folder, pa.schema({"key": pa.string(), **columns}), ["key", *columns])

    def entries(self, table: pa.Table) -> Iterable[Entry]:
        return (_entry(row.pop("key"), row) for row in table.to_pylist())

    def get(self, key: str) -> Found | None:
        return None if (value := self.index.get(key)) is None else dict(json.loads(value))

    def put(self, key: str, found: Found) -> None:
        self.index.add([_entry(key, found)])
        self.write({"key": key, **found})


class Readings:
    """One reading of a pool's rows by one model. Making one loads no weights."""

    def __init__(self, reading: Reading, settings: LikelihoodSettings, pool: Pool) -> None:
        self.reading, self.pool, self.engine = reading, pool, settings.open()
        self.executor = settings.engine_settings.executor(pool.executor)
        self.cache = _Cache(
            pool.judge.settings.cache_folder(reading.name, reader_fingerprint(self.engine)), reading.columns
        )

    def of(self, indices: Sequence[int]) -> Iterator[tuple[int, Found]]:
        """Yield what is found in these rows, having measured those that are not stored."""
        keys = self._keys(indices)
        if missing := self._missing(keys):
            self._measure(missing)
        for index, key in keys.items():
            found = self.cache.get(key)
            assert found
            yield index, found

    def cost(self) -> dict[str, int]:
        """Estimate what the model has yet to read of the pool."""
        waiting = self._missing(self._keys(self.pool.indices))
        drawn = sorted(random.Random(0).sample(waiting, min(len(waiting), TOKENISED_ROWS)))
        tokens = sum(self.reading.tokens(self.engine, row) for row in self.pool.usable(drawn))
        return {
            "likelihood_traces": len(waiting),
            "likelihood_tokens": round(tokens * len(waiting) / (len(drawn) or 1)),
        }

    def _keys(self, indices: Sequence[int]) -> dict[int, str]:
        return {row.index: self.reading.key(row) for row in self.pool.usable(indices)}

    def _missing(self, keys: dict[int, str]) -> list[int]:
        return sorted({key: index for index, key in keys.items() if self.cache.get(key) is None}.values())

    def _measure(self, indices: Sequence[int]) -> None:
        # An earlier arm may have left the judge's weights where this model's must go.
        self.pool.judge.close()
        chunks = (indices[start : start + _CHUNK_ROWS] for start in range(0, len(indices), _CHUNK_ROWS))
        results = self.executor.map(partial(_measure_chunk, self.reading, self.pool.source, self.engine), chunks)
        try:
            with closing(results), progress(f"Measuring {self.reading.name}", "traces", len(indices)) as bar:
                for measured in results:
                    for key, found in measured:
                        self.cache.put(key, found)
                    self.cache.flush_if_due()
                    bar.update(len(measured))
        finally:
            self.cache.flush()
            self.engine.close()


def reader_fingerprint(engine: Engine) -> str:
    """Hash all but the row that changes what is found."""
    return fingerprint([_VERSION, engine.identity, engine.context])[:16]


def _measure_chunk(
    reading: Reading, source: TraceSource, engine: Engine, indices: Sequence[int]
) -> list[tuple[str, Found]]:
    traces = zip(indices, source.take(indices), strict=True)
    rows = (source.split(index, trace) for index, trace in traces if isinstance(trace, Trace))
    return [(reading.key(row), reading.measure(engine, row)) for row in rows]


def _entry(key: str, found: Found) -> Entry:
    return key, 0, json.dumps(found).encode()
