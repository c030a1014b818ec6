"""The one cache on disk: a folder of Parquet files with a `key` column, to which any number of processes add."""

import os
import sqlite3
import tempfile
import time
import uuid
import weakref
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator
from contextvars import ContextVar
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from casekit.errors import CasekitError
from casekit.notes import collected, note
from casekit.runs.files import read_json, read_or_quarantine, remove_leftovers, with_columns, write_json, write_table
from casekit.runs.keys import text_hash

Entry = tuple[str, int, bytes]
"""A key, how complete its row is, and what a look-up returns."""

_FILE_ROWS, _FILE_SECONDS = 2048, 60
# Saving each batch takes at most a twentieth of the time, however slow the storage.
_WORK_PER_WRITE = 20
_EARLIER_NAMES, _WHERE_ABSENT = {"reply": "text"}, {"finish": "end", "tokens": 0}

written_after: ContextVar[int] = ContextVar("written_after", default=0)
"""Caches pass over the files from before this time, in nanoseconds. That is how `--force` asks the models again."""


class _Index:
    """Finds an entry in flat memory. Values go into a temporary file, and their places into a temporary database."""

    def __init__(self) -> None:
        self._values = tempfile.TemporaryFile()  # noqa: SIM115
        self._places = sqlite3.connect("", check_same_thread=False)
        self._places.executescript(
            "PRAGMA cache_size = -131072; PRAGMA journal_mode = OFF;"
            "CREATE TABLE places (key TEXT PRIMARY KEY, rank, start, size) WITHOUT ROWID"
        )
        self._size = 0
        weakref.finalize(self, self._values.close)
        weakref.finalize(self, self._places.close)

    def add(self, entries: Iterable[Entry]) -> None:
        def places() -> Iterator[tuple[str, int, int, int]]:
            for key, rank, value in entries:
                self._size += self._values.write(value)
                yield key, rank, self._size - len(value), len(value)

        try:
            self._places.executemany(
                "INSERT INTO places VALUES (?, ?, ?, ?) ON CONFLICT (key) DO UPDATE"
                " SET (rank, start, size) = (excluded.rank, excluded.start, excluded.size) WHERE excluded.rank >= rank",
                places(),
            )
            self._values.flush()
        except (OSError, sqlite3.OperationalError) as error:
            raise CasekitError(
                f"Cannot write to {tempfile.gettempdir()} ({error}). Make room, or set TMPDIR to another folder."
            ) from None

    def get(self, key: str) -> bytes | None:
        found = self._places.execute("SELECT size, start FROM places WHERE key = ?", (key,)).fetchone()
        return found and os.pread(self._values.fileno(), *found)


class ParquetCache(ABC):
    """Files are never changed. Of the rows with one key the most complete counts, and among equals the latest."""

    def __init__(self, folder: Path | None, schema: pa.Schema, indexed: list[str]) -> None:
        """`indexed` are the columns that `entries` needs. Without a folder, nothing outlasts this object."""
        self.folder, self._schema, self._indexed_columns = folder, schema, indexed
        self._written_after = written_after.get()
        self._indexed_files: set[Path] = set()
        self._unwritten: dict[str, dict[str, Any]] = {}
        self._unmerged: dict[str, dict[str, Any]] = {}
        self._small_files: list[Path] = []
        self._merged_at, self._next_write = time.monotonic(), 0.0

    @abstractmethod
    def entries(self, table: pa.Table) -> Iterable[Entry]:
        """Turn a file's rows into entries of the index."""

    @cached_property
    def index(self) -> _Index:
        """Built at the first look-up, so that writing or scanning does not wait for it."""
        if self.folder:
            remove_leftovers(self.folder)
        return self._read_new_files(_Index())

    def refresh(self) -> None:
        """Index the files that other processes have added."""
        self._read_new_files(self.index)

    def scan(self, columns: list[str], keys: Collection[str] | None = None) -> Iterator[dict[str, Any]]:
        """Yield the rows on disk, or those with these keys, oldest first and without building the index."""
        wanted = None if keys is None else pa.array(list(keys), pa.string())
        for file in self._files():
            table = self._read(file, columns if wanted is None else ["key"])
            if table and wanted is not None:
                hits = pc.is_in(table["key"], wanted)
                table = self._read(file, columns) if pc.any(hits).as_py() else None
                table = table and table.filter(hits)
            yield from table.to_pylist() if table else ()

    def write(self, row: dict[str, Any]) -> None:
        """Queue a row for the disk, where it is after the next `flush`."""
        if self.folder:
            self._unwritten[row["key"]] = self._unmerged[row["key"]] = row

    def flush_if_due(self) -> None:
        """Save a small file against a kill. Each minute they are merged into one, or a day would leave 100,000."""
        began = time.monotonic()
        if len(self._unmerged) >= _FILE_ROWS or began - self._merged_at >= _FILE_SECONDS:
            self.flush()
        elif self._unwritten and began >= self._next_write:
            self._small_files.append(self._write_file(self._unwritten.values()))
            self._next_write = began + _WORK_PER_WRITE * (time.monotonic() - began)

    def flush(self) -> None:
        if self._unmerged:
            self._write_file(self._unmerged.values())
            replaced, self._small_files, self._unmerged = self._small_files, [], {}
            self._indexed_files.difference_update(replaced)
            for file in replaced:
                file.unlink(missing_ok=True)
        self._merged_at, self._next_write = time.monotonic(), 0.0

    def keep_notes(self, before: Collection[str]) -> None:
        """Store what the engine has had to say of its work, which is all that was noted since `before`."""
        for text in collected():
            if self.folder and text not in before:
                write_json(self.folder / f"_note-{text_hash(text)[:12]}.json", {"note": text})

    def repeat_notes(self) -> None:
        for file in sorted(self.folder.glob("_note-*.json")) if self.folder else ():
            note("%s", read_json(file)["note"])

    def _read(self, file: Path, columns: list[str]) -> pa.Table | None:
        """Read a file of any release in today's shape. A store may lie outside the run, so none is migrated."""
        earlier = {old: new for old, new in _EARLIER_NAMES.items() if new in columns}
        if table := read_or_quarantine(file, [*columns, *earlier]):
            table = table.rename_columns([earlier.get(name, name) for name in table.column_names])
            return with_columns(table, [self._schema.field(name) for name in columns], _WHERE_ABSENT)
        return None

    def _files(self) -> list[Path]:
        """List the files in the order of writing, which begins their names."""
        return sorted(self.folder.glob("[!.]*.parquet"), key=lambda file: file.name.lstrip("0")) if self.folder else []

    def _read_new_files(self, index: _Index) -> _Index:
        oldest = self._written_after and _file_name(self._written_after, "0" * 8)
        for file in self._files():
            is_new = file not in self._indexed_files and (not oldest or file.name.zfill(len(oldest)) >= oldest)
            if is_new and (table := self._read(file, self._indexed_columns)):
                index.add(self.entries(table))
            self._indexed_files.add(file)
        return index

    def _write_file(self, rows: Iterable[dict[str, Any]]) -> Path:
        assert self.folder
        file = self.folder / _file_name(max(time.time_ns(), self._written_after), uuid.uuid4().hex[:8])
        write_table(file, pa.Table.from_pylist(list(rows), self._schema))
        self._indexed_files.add(file)
        self._unwritten.clear()
        return file


def _file_name(time_ns: int, suffix: str) -> str:
    return f"{time_ns:020d}-{suffix}.parquet"
