"""The one reader of tables: traces, labels and benchmarks all come through `load_rows`.

`datasets` decides which files make up a split. It does not read them, as its loaders change values, lose columns that
the first row or file lacks, and leave a copy on disk.
"""

import math
from bisect import bisect_right
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, groupby
from pathlib import Path
from typing import Any

import pyarrow as pa
import xxhash
from pydantic_core import from_json

from casekit.data.labelled import is_gated, is_labelled
from casekit.data.memory import MemoryShard
from casekit.data.settings import SourceSettings
from casekit.data.shards import FileShard, open_shard
from casekit.data.sources import data_files, refuse_keys
from casekit.data.text_files import TOO_DEEP
from casekit.data.values import Shape, arrow_type, decode_json, needs_decoding, widen, without_json
from casekit.errors import CasekitError
from casekit.settings import Bound

Row = dict[str, Any]
Shard = FileShard | MemoryShard


class Rows:
    """A table that stays on disk. Every row has every column, with None where the source has no value or NaN."""

    def __init__(self, shards: Sequence[Shard], gated: Collection[str] = ()) -> None:
        """The rows of the shards that are named in `gated` get that column."""
        self._shards, self._gated = shards, gated
        self._starts = [0, *accumulate(shard.length for shard in shards)]
        self.layouts: set[frozenset[str]] = set()
        """Each set of columns that some row has in its file."""
        self.schema = self._inferred_schema() if shards[0].is_text else self._stated_schema()
        """A column of mixed types is `string` here, though rows keep each value as the file has it."""
        if gated and "gated" not in self.schema.names:
            self.schema = self.schema.append(pa.field("gated", pa.bool_()))

    def __len__(self) -> int:
        return self._starts[-1]

    def __iter__(self) -> Iterator[Row]:
        return map(_checked, self.scan(range(len(self))))

    def scan(self, indices: Iterable[int]) -> Iterator[Row | CasekitError]:
        """Yield the rows, with the error in place of one that cannot be parsed."""
        empty = dict.fromkeys(self.schema.names)
        return (empty | row if isinstance(row, dict) else row for row in self._parsed(indices))

    def where(self, index: int) -> str:
        """Return the file and row, for messages."""
        number = self._shard_of(index)
        shard, offset = self._shards[number], index - self._starts[number]
        return f"{shard.name}, {next(shard.read([offset]))['place'] if shard.is_text else f'row {offset + 1}'}"

    @property
    def version(self) -> str:
        """Changes whenever the content does."""
        return xxhash.xxh3_128_hexdigest(" ".join(shard.version for shard in self._shards).encode())

    def _parsed(self, indices: Iterable[int]) -> Iterator[Row | CasekitError]:
        for number, run in groupby(map(int, indices), self._shard_of):
            shard, start = self._shards[number], self._starts[number]
            encoded = {field.name: field.type for field in shard.schema if needs_decoding(field.type)}
            for stored in shard.read(index - start for index in run):
                if shard.is_text:
                    row = _from_record(stored, shard.name)
                else:
                    row = _without_nan(stored | {name: decode_json(stored[name], encoded[name]) for name in encoded})
                yield row | {"gated": True} if shard.name in self._gated and isinstance(row, dict) else row

    def _shard_of(self, index: int) -> int:
        if not 0 <= index < len(self):
            raise IndexError(f"no row {index} among {len(self)}")
        return bisect_right(self._starts, index) - 1

    def _stated_schema(self) -> pa.Schema:
        self.layouts.update(frozenset(shard.schema.names) for shard in self._shards)
        schemas = [pa.schema({f.name: without_json(f.type) for f in shard.schema}) for shard in self._shards]
        try:
            return pa.unify_schemas(schemas, promote_options="permissive")
        except pa.ArrowException as error:
            raise CasekitError(
                f"{self._shards[0].name} and the files after it disagree ({error}). Give each column one type."
            ) from None

    def _inferred_schema(self) -> pa.Schema:
        shapes: dict[str, Shape] = {}
        for row in self._parsed(range(len(self))):
            if isinstance(row, dict):
                self.layouts.add(frozenset(row))
                shapes.update({name: widen(shapes.get(name), value) for name, value in row.items()})
        if not shapes:
            _checked(next(self._parsed([0])))
        return pa.schema({name: arrow_type(shape) for name, shape in shapes.items()})


def load_rows(source: SourceSettings) -> Rows:
    """Open a Hub dataset, file, glob or folder, or rows in memory. No file beyond the limit is opened or downloaded."""
    found = list(_open_shards(source))
    if not any(shard.length for shard in found):
        raise CasekitError(f"{source.path} has no rows. Check that it is the right file and was saved whole.")
    if other := next((shard for shard in found if shard.is_text != found[0].is_text), None):
        raise CasekitError(f"{found[0].name} and {other.name} are of different formats. Give files of one format.")
    # A name may be all that marks rows as gated, and a dataset that is made of them has another.
    is_named = is_labelled({}, {"path": str(source.path), "name": source.name, "split": source.split})
    return Rows(found, {shard.name for shard in found if is_named or is_gated(Path(shard.name).name)})


def _open_shards(source: SourceSettings) -> Iterator[Shard]:
    wanted = source.limit
    if isinstance(source.path, Bound):
        refuse_keys(source, "data in memory", "split", "name", "revision")
        yield replace(source.path.value, table=source.path.value.table.slice(0, wanted))
        return
    for path, name in data_files(source):
        yield (shard := open_shard(path, name, wanted))
        if wanted is not None and (wanted := wanted - shard.length) == 0:
            return


def _from_record(record: Row, file: str) -> Row | CasekitError:
    try:
        if isinstance(row := from_json(record["json"].rstrip()), dict):
            return _without_nan(row)
        fault = "not a JSON object"
    except ValueError as error:
        cause = str(error).replace("line 1 ", "")
        fault = TOO_DEEP if cause.startswith("recursion limit") else f"not valid JSON ({cause})"
    return CasekitError(f"{file}, {record['place']}: {fault}. Fix or remove it.")


def _without_nan(row: Row) -> Row:
    """Replace NaN with None, since that is how pandas writes a missing value of any type."""
    return {name: None if isinstance(value, float) and math.isnan(value) else value for name, value in row.items()}


def _checked(row: Row | CasekitError) -> Row:
    if isinstance(row, CasekitError):
        raise row
    return row
