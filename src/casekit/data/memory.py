"""Rows that a program holds in memory, as a source like any file."""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from os import PathLike, fspath
from typing import Any

import pyarrow as pa
import xxhash

from casekit.data.trace import Trace
from casekit.data.values import without_dictionaries
from casekit.errors import CasekitError
from casekit.settings import Bound

Data = Any
"""A Hub id or path, a Dataset, a DataFrame, an Arrow table, or an iterable of dicts or traces."""


@dataclass(frozen=True)
class MemoryShard:
    """A table in memory, with the interface of `FileShard`."""

    name: str
    table: pa.Table
    is_text: bool

    @property
    def schema(self) -> pa.Schema:
        return self.table.schema.remove_metadata()

    @property
    def length(self) -> int:
        return len(self.table)

    @cached_property
    def version(self) -> str:
        digest = xxhash.xxh3_128(self.schema.serialize())
        for batch in self.table.to_batches(1024):
            digest.update(batch.serialize())
        return digest.hexdigest()

    def read(self, offsets: Iterable[int]) -> Iterator[dict[str, Any]]:
        return (self.table.slice(offset, 1).to_pylist()[0] for offset in offsets)


def as_location(data: Data) -> str:
    """Return a path or Hub id as it is, and for rows in memory a name that is bound to them."""
    if isinstance(data, str | PathLike):
        return data if isinstance(data, str) else fspath(data)
    name = f"<{type(data).__name__}>"
    if isinstance(data, Mapping) or not (isinstance(data, Iterable | pa.Table)):
        raise CasekitError(
            f"The data is of type {type(data).__name__}. Give a path, a Hub id, one split of a Dataset, a DataFrame, "
            "or a list of dicts."
        )
    if hasattr(data, "with_format") and hasattr(data, "num_rows"):
        data = data.with_format("arrow")[:]
    if isinstance(data, pa.Table):
        return Bound(name, MemoryShard(name, data.cast(without_dictionaries(data.schema)), is_text=False))
    # As JSON, since a column of Python values may mix types, as one in a JSON Lines file may.
    rows = data.to_dict("records") if hasattr(data, "iloc") else data
    texts = [_as_json(row, f"{name}, row {number}") for number, row in enumerate(rows, 1)]
    places = [f"row {number + 1}" for number in range(len(texts))]
    return Bound(name, MemoryShard(name, pa.table({"place": places, "json": pa.array(texts, pa.large_string())}), True))


def _as_json(row: Any, where: str) -> str:
    if isinstance(row, Trace):
        # A conversation's last reply is in its messages. Beside them it would be read as a further one.
        left = ("columns", "turns", "thinking_only", *("thinking", "attempt") * bool(row.turns))
        own = {name: value for name, value in vars(row).items() if name not in left and value not in (None, ())}
        if row.thinking_only and not row.attempt:
            del own["attempt"]
        own |= {"messages": row.messages, "tools": row.tools} if row.turns else {}
        # The source's own spelling of the finish reason stays.
        row = row.columns | own | {name: row.columns[name] for name in row.columns.keys() & {"finish_reason"}}
    if not isinstance(row, Mapping):
        raise CasekitError(
            f"{where} is a {type(row).__name__}. Give each row as a dict with a question and a response."
        )
    try:
        return json.dumps(dict(row), default=_plain)
    except (TypeError, ValueError, RecursionError) as error:
        raise CasekitError(f"{where} cannot be stored in a dataset ({error}). Remove that column.") from None


def _plain(value: Any) -> Any:
    """Convert NumPy's and pandas' values, and dates, for JSON."""
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    for method in ("tolist", "isoformat"):
        if hasattr(value, method):
            return getattr(value, method)()
    raise TypeError(f"it holds a {type(value).__name__}")
