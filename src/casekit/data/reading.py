"""Reading traces from a Hub dataset or files."""

import pickle
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import accumulate, groupby, islice, pairwise
from typing import Any

import pyarrow as pa
import xxhash

from casekit.data.building import training_mark
from casekit.data.columns import ColumnMapping
from casekit.data.delimiters import prompt_opened_thinking
from casekit.data.fields import as_label, refuse_media
from casekit.data.gathering import conversation_of
from casekit.data.memory import Data, as_location
from casekit.data.reader import THINKING_ONLY, TraceReader, refuse_unknown_template, spread
from casekit.data.rows import Row
from casekit.data.scored import ScoredTrace, Split
from casekit.data.settings import DataSettings
from casekit.data.trace import BadRow, Trace
from casekit.data.trace_columns import label_column, other_columns
from casekit.data.values import conform
from casekit.errors import CasekitError

_STARTS_IN_THINKING = "Set data.starts_in_thinking=true to read them as cut off, or false to read them as solutions."
_ROWS_AT_ONCE = 256
_STRAYS = 0.05

CACHE_BYTES = 32 << 20
"""The most that a source keeps of its parsed rows, and again of where their steps end."""
_BYTES_AN_ENTRY = 120


class _Cache(dict[int, bytes]):
    """Keeps the first values that fit. Rows are read in passes, so one that evicted would miss every time.

    Values are pickled, which gives their size and keeps a plugin's edit of a row out of the next pass.
    """

    size = 0

    def offer(self, index: int, value: Any) -> None:
        if self.size < CACHE_BYTES:
            self[index] = pickle.dumps(value)
            self.size += len(self[index]) + _BYTES_AN_ENTRY


class TraceSource:
    """One `Trace` or `BadRow` for each response in a source."""

    def __init__(self, settings: DataSettings) -> None:
        self.settings = settings
        self._parsed, self._step_ends = _Cache(), _Cache()
        self._open()

    def _open(self) -> None:
        settings, mapping = self.settings, ColumnMapping.of(self.settings)
        self._rows = mapping.rows
        self._row_count = min(len(self._rows), settings.limit or len(self._rows))
        self._reader = reader = TraceReader(mapping)
        refuse_unknown_template(mapping, reader.columns)
        if "label" not in settings.columns and (label := label_column(mapping)):
            reader.columns["label"] = label
        self.columns = reader.columns
        """The column that each field is read from."""
        self._column_types = {name: self._type_of(name) for name in other_columns(mapping.names, self.columns)}
        self._marks = {THINKING_ONLY: True} if reader.thinking_only else {}
        self.columns_schema = pa.schema(self._column_types | dict.fromkeys(self._marks, pa.bool_()))
        """The types of `Trace.columns`."""
        self._opened = self._opened_last = bool(settings.starts_in_thinking)
        if settings.starts_in_thinking is None:
            self._opened = prompt_opened_thinking(reader.first_responses, of_one_model=False)
            reader.check_guess(self._opened, _STARTS_IN_THINKING)
            self._opened_last = reader.guess_for_conversations(_STARTS_IN_THINKING)
        reader.announce(self._opened or self._opened_last)
        # They have decided how the source is read, and rows that list many long responses are large.
        del mapping.sample, reader.first_responses
        vars(reader).pop("spread_samples", None)

    def __reduce__(self) -> tuple[Any, ...]:
        """Travel to a worker as settings, to be opened there once."""
        return _reopen, (type(self), self.settings, self.version)

    def __len__(self) -> int:
        return self._starts[-1]

    def __iter__(self) -> Iterator[Trace | BadRow]:
        for start in range(0, len(self), _ROWS_AT_ONCE):
            yield from self.take(range(len(self))[start : start + _ROWS_AT_ONCE])

    def take(self, indices: Iterable[int]) -> list[Trace | BadRow]:
        wanted = [int(index) for index in indices]
        if max(wanted, default=0) >= len(self):
            raise IndexError(f"no row {max(wanted)} among {len(self)}")
        rows = zip(wanted, self._read(wanted), strict=True)
        return [replace(row, id=self._renamed[index]) if index in self._renamed else row for index, row in rows]

    def sample(self) -> Iterator[Trace | BadRow]:
        """Read rows from all over the source. Their ids may repeat, as making them unique reads every row."""
        return self._read(spread(len(self)))

    def split(self, index: int, trace: Trace) -> ScoredTrace:
        """Split the judged part of one of this source's rows into steps, which costs far more than reading it."""
        part = self.settings.part
        if trace.turns:
            return ScoredTrace.of(trace, part, index)
        if index not in self._step_ends:
            scored = ScoredTrace.of(trace, part, index)
            self.remember_split(index, scored.split)
            return scored
        ends, thinking_steps, closing = pickle.loads(self._step_ends[index])
        text = trace.attempt if part == "attempt" else trace.thinking + trace.attempt
        steps = [text[start:end] for start, end in pairwise(ends)]
        return ScoredTrace(trace, steps, thinking_steps, index=index, closing=closing)

    def remember_split(self, index: int, split: Split) -> None:
        """Keep where a row's steps end, also if another process has found that."""
        if index not in self._step_ends:
            self._step_ends.offer(index, split)

    @property
    def name(self) -> str:
        """What messages call it."""
        return str(self.settings.path)

    @property
    def has_conversations(self) -> bool:
        """Whether any row has tools or several exchanges."""
        return self._conversations > 0

    @property
    def is_conversational(self) -> bool:
        """Whether they are more than a few strays among single responses."""
        return self._conversations > _STRAYS * len(self)

    @cached_property
    def _conversations(self) -> int:
        """Count the usable ones, as far as matters."""
        indices = self._may_be_conversations()
        # Each read opens the file, so rows are read in batches.
        batches = iter(lambda: list(islice(indices, _ROWS_AT_ONCE)), [])
        rows = (row for batch in batches for row in self._read(batch))
        found = (row for row in rows if isinstance(row, Trace) and row.turns)
        return sum(1 for _ in islice(found, int(_STRAYS * len(self)) + 1))

    def _may_be_conversations(self) -> Iterator[int]:
        rows = self._samples(range(len(self)))
        return (index for index, row in rows if isinstance(row, dict) and conversation_of(row, self.columns))

    @property
    def version(self) -> str:
        """A hash of the rows, and of how they are read."""
        reading = [self._rows.version, len(self), sorted(self.columns.items()), self._opened or self._opened_last]
        reading += filter(
            None, [self.settings.delimiters, self.settings.starts_in_thinking, self._reader.asking.columns]
        )
        return xxhash.xxh3_128_hexdigest(repr(tuple(reading)).encode())

    def _type_of(self, name: str) -> pa.DataType:
        kind = self._rows.schema.field(name).type
        return getattr(kind, "value_type", kind) if name in self._reader.per_sample else kind

    @cached_property
    def _starts(self) -> range | list[int]:
        """The index of each row's first trace, and then the number of traces."""
        if not self._reader.listed:
            return range(self._row_count + 1)
        rows = self._rows.scan(range(self._row_count))
        return [0, *accumulate(len(self._reader.samples(row)) if isinstance(row, dict) else 1 for row in rows)]

    def _row_of(self, index: int) -> int:
        return bisect_right(self._starts, index) - 1

    def _samples(self, indices: Sequence[int]) -> Iterator[tuple[int, Row | CasekitError]]:
        rows = self._rows.scan(number for number, _ in groupby(indices, self._row_of))
        for row, (number, run) in zip(rows, groupby(indices, self._row_of), strict=True):
            samples = self._reader.samples(row) if isinstance(row, dict) else [row]
            yield from ((index, samples[index - self._starts[number]]) for index in run)

    def _read(self, indices: Sequence[int]) -> Iterator[Trace | BadRow]:
        """Yield these rows under their own ids, and parse only those that are not kept."""
        missing = {index for index in indices if index not in self._parsed}
        parsed = self._parse([index for index in indices if index in missing])
        for index in indices:
            if index not in missing:
                yield pickle.loads(self._parsed[index])
            else:
                self._parsed.offer(index, row := next(parsed))
                yield row

    def _parse(self, indices: Sequence[int]) -> Iterator[Trace | BadRow]:
        for index, row in self._samples(indices):
            name = self._own_id(index, row)
            if isinstance(row, CasekitError):
                yield BadRow(name, str(row))
                continue
            others = {column: conform(row[column], kind) for column, kind in self._column_types.items()} | self._marks
            try:
                items, guessed = conversation_of(row, self.columns), self.settings.starts_in_thinking is None
                opened = self._reader.is_opened(row, self._opened_last if items else self._opened, guessed)
                if items:
                    trace = self._reader.conversation(name, row, others, items, opened=opened)
                else:
                    trace = self._reader.trace(name, row, others, opened=opened)
                refuse_media(row, trace)
                if mark := training_mark(row, self.columns, trace):
                    raise CasekitError(mark)
                if not ((flat := trace.flat).thinking.strip() or flat.attempt.strip()):
                    raise CasekitError("the response is empty. Fill it in, or remove the row.")
            except CasekitError as error:
                yield BadRow(name, f"{self._rows.where(self._row_of(index))}: {error}")
            else:
                yield trace

    def _own_id(self, index: int, row: Row | CasekitError) -> str:
        return (isinstance(row, dict) and "id" in self.columns and as_label(row[self.columns["id"]])) or str(index)

    @cached_property
    def _renamed(self) -> dict[int, str]:
        """New ids for the rows whose own an earlier row has."""
        renamed: dict[int, str] = {}
        seen: set[str] = set()
        for index, row in self._samples(range(len(self) if "id" in self.columns else 0)):
            name = self._own_id(index, row)
            while name in seen:
                name = renamed[index] = f"{name}#{index}"
            seen.add(name)
        return renamed


_reopened: dict[str, TraceSource] = {}


def _reopen(kind: type[TraceSource], settings: DataSettings, version: str) -> TraceSource:
    if (key := repr((settings, version))) not in _reopened:
        if (source := kind(settings)).version != version:
            raise CasekitError(
                f"A worker finds another {source.name} than the main process did. "
                "Give every machine the same files, and leave them as they are while the run lasts."
            )
        _reopened.clear()
        _reopened[key] = source
    return _reopened[key]


def read_traces(path: Data, **data_keys: Any) -> Iterator[Trace]:
    """Read the traces of a Hub id, file, glob, folder, Dataset, DataFrame or list of dicts.

    Keyword arguments are the recipe's `data` keys. Raises `CasekitError` on reaching a row that holds no trace.
    """
    settings = DataSettings.parse({"path": as_location(path), **data_keys}, "data")
    # Reading is not training, so a row's label stays an ordinary column.
    return map(_usable, TraceSource(settings.model_copy(update={"columns": {"label": None, **settings.columns}})))


def _usable(trace: Trace | BadRow) -> Trace:
    if isinstance(trace, BadRow):
        raise CasekitError(trace.reason)
    return trace
