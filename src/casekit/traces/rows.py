"""The one reader of tables: traces, labels and benchmarks all come through `load_rows`."""

from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import accumulate
from typing import Any

import pyarrow as pa
import xxhash
from pydantic_core import from_json

from casekit.errors import CasekitError
from casekit.traces.settings import SourceSettings
from casekit.traces.sources import Shard, open_shards
from casekit.traces.values import Shape, arrow_type, widen

Row = dict[str, Any]


class Rows(ABC):
    """A memory-mapped table. Every row has every column, with None where the source has no value."""

    def __init__(self, shards: Sequence[Shard]) -> None:
        self._shards = shards
        self._starts = [0, *accumulate(len(shard.table) for shard in shards)]

    def __len__(self) -> int:
        return self._starts[-1]

    def __iter__(self) -> Iterator[Row]:
        return map(_checked, self.scan(range(len(self))))

    def take(self, indices: Iterable[int]) -> list[Row]:
        return [_checked(row) for row in self.scan(indices)]

    @abstractmethod
    def scan(self, indices: Iterable[int]) -> Iterator[Row | CasekitError]:
        """The rows, with the error in place of one that cannot be parsed."""

    @abstractmethod
    def where(self, index: int) -> str:
        """The file and row, for messages."""

    @property
    @abstractmethod
    def schema(self) -> pa.Schema:
        """A JSON column of mixed types is `string` here, though rows keep each value as the file has it."""

    @property
    def column_names(self) -> list[str]:
        return list(self.schema.names)

    @cached_property
    def version(self) -> str:
        """Changes whenever the content does."""
        return xxhash.xxh3_128_hexdigest(
            " ".join(f"{shard.version}:{len(shard.table)}" for shard in self._shards).encode()
        )

    def _locate(self, index: int) -> tuple[Shard, int]:
        if not 0 <= index < len(self):
            raise IndexError(f"row {index} of {len(self)}")
        number = bisect_right(self._starts, index) - 1
        return self._shards[number], index - self._starts[number]

    def _stored(self, index: int) -> Row:
        shard, offset = self._locate(int(index))
        return shard.table.fast_slice(offset, 1).to_pylist()[0]


class _TypedRows(Rows):
    """Parquet, Arrow and the Hub, which state their columns' types."""

    def scan(self, indices: Iterable[int]) -> Iterator[Row | CasekitError]:
        return map(self._stored, indices)

    def where(self, index: int) -> str:
        shard, offset = self._locate(index)
        return f"{shard.name}, row {offset + 1}"

    @cached_property
    def schema(self) -> pa.Schema:
        return self._shards[0].table.schema.remove_metadata()


class _TextRows(Rows):
    """JSON and CSV, kept as one JSON text a row."""

    def scan(self, indices: Iterable[int]) -> Iterator[Row | CasekitError]:
        empty = dict.fromkeys(self.column_names)
        return (empty | row if isinstance(row, dict) else row for row in map(self._parse, indices))

    def where(self, index: int) -> str:
        return f"{self._locate(index)[0].name}, {self._stored(index)['place']}"

    @cached_property
    def schema(self) -> pa.Schema:
        shapes: dict[str, Shape] = {}
        for row in map(self._parse, range(len(self))):
            if isinstance(row, dict):
                for name, value in row.items():
                    shapes[name] = widen(shapes.get(name), value)
        return pa.schema({name: arrow_type(shape) for name, shape in shapes.items()})

    def _parse(self, index: int) -> Row | CasekitError:
        try:
            row = from_json(self._stored(index)["json"])
        except ValueError as error:
            return CasekitError(f"{self.where(index)}: not valid JSON ({error}). Mend or remove it.")
        if not isinstance(row, dict):
            return CasekitError(f"{self.where(index)}: not a JSON object. Mend or remove it.")
        return row


def load_rows(source: SourceSettings) -> Rows:
    shards = open_shards(source)
    if not any(len(shard.table) for shard in shards):
        raise CasekitError(f"{source.path} has no rows. Check the path and the split.")
    return _TextRows(shards) if shards[0].is_text else _TypedRows(shards)


def _checked(row: Row | CasekitError) -> Row:
    if isinstance(row, CasekitError):
        raise row
    return row
