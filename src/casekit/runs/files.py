"""Files and folders that appear whole or not at all, and carry a format version."""

import errno
import json
import logging
import os
import re
import shutil
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from filelock import FileLock, Timeout
from safetensors import SafetensorError, safe_open

from casekit.data.values import without_json
from casekit.errors import CasekitError

logger = logging.getLogger(__name__)

FORMAT_VERSION = 2
_VERSION_KEY = "casekit_format"
# How the system, torch, NumPy, datasets and SQLite word it. Most libraries' errors carry no number.
_DISK_FULL = re.compile(
    r"No space left|[Dd]isk quota exceeded|File too large|unexpected pos \d|file write failed|basic_ios::clear"
    r"|\d requested and \d+ written|Not enough disk space|disk is full"
)


def is_disk_full(error: BaseException) -> bool:
    """Whether an error, or one that led to it, is a write that found no room."""
    cause: BaseException | None = error
    while cause and not isinstance(cause, KeyboardInterrupt | SystemExit):
        if getattr(cause, "errno", None) in (errno.ENOSPC, errno.EDQUOT) or _DISK_FULL.search(str(cause)):
            return True
        cause = cause.__cause__ or cause.__context__
    return False


def scratch_beside(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.tmp")


def leftovers(folder: Path, name: str = "*") -> list[Path]:
    """List what processes are writing here, or were when they were killed."""
    return sorted(folder.glob(f".{name}.{'[0-9a-f]' * 8}.tmp"))


def remove_leftovers(folder: Path, name: str = "*", seconds: float = 3600) -> None:
    """Remove what killed processes were writing. One written to in the last `seconds` may be a live process's."""
    for scratch in leftovers(folder, name):
        # Another process may be at the same task, or the folder may be read-only.
        with suppress(OSError):
            if time.time() - max(path.stat().st_mtime for path in (scratch, *scratch.rglob("*"))) >= seconds:
                shutil.rmtree(scratch) if scratch.is_dir() else scratch.unlink()


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yields a path to write to, which becomes `path` if the block ends without an error."""
    scratch = scratch_beside(path)
    try:
        yield scratch
        with scratch.open("rb") as written:
            os.fsync(written.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


@contextmanager
def exclusive(file: Path, doing: str) -> Iterator[None]:
    """Hold a lock, waiting for any other job that has it. `doing` says what such a job does."""
    file.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(file)
    try:
        held = lock.acquire(blocking=False)
    except Timeout:
        logger.info("Another job is %s; waiting for it, so as not to do its work again.", doing)
        held = lock.acquire()
    with held:
        yield


def first_damaged(files: Iterable[Path]) -> Path | None:
    """Return the first of these Parquet or safetensors files that is missing or cut short."""
    for file in files:
        try:
            if file.suffix == ".parquet":
                pq.read_metadata(file)
            else:
                safe_open(file, "numpy")
        except (OSError, pa.ArrowInvalid, SafetensorError):
            return file
    return None


def weights_of(model: Path) -> list[Path]:
    """List the files of weights that a model's folder holds, and those that it lacks."""
    index, named = model / "model.safetensors.index.json", []
    with suppress(OSError, ValueError, KeyError):
        named = [model / name for name in json.loads(index.read_bytes())["weight_map"].values()]
    return sorted({*model.glob("model*.safetensors"), *named}) or [model / "model.safetensors"]


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    with atomic_write(path) as scratch:
        text = json.dumps({_VERSION_KEY: FORMAT_VERSION, **content}, indent=2, ensure_ascii=False, default=str)
        scratch.write_text(text + "\n", encoding="utf-8")


def format_of(path: Path) -> int | None:
    """Return the format version of a JSON file, or None if it is not a whole one of casekit's."""
    with suppress(OSError, ValueError, TypeError, KeyError):
        return int(json.loads(path.read_bytes())[_VERSION_KEY])
    return None


def read_json(path: Path) -> dict[str, Any]:
    try:
        content: dict[str, Any] = json.loads(path.read_bytes())
    except ValueError as error:
        raise CasekitError(f"{path} is damaged ({error}). Restore it, or delete it to have it made again.") from None
    _check_version(content.pop(_VERSION_KEY, None), path)
    return content


def versioned(schema: pa.Schema) -> pa.Schema:
    return schema.with_metadata({**(schema.metadata or {}), _VERSION_KEY: str(FORMAT_VERSION)})


def write_table(path: Path, table: pa.Table) -> None:
    with atomic_write(path) as scratch:
        stamped = table.replace_schema_metadata(versioned(table.schema).metadata)
        pq.write_table(stamped, scratch, compression="zstd", write_page_checksum=True)


@contextmanager
def table_writer(
    path: Path, schema: pa.Schema, rows_per_group: int = 1024
) -> Iterator[Callable[[Mapping[str, Any]], None]]:
    """Yields a function that appends a row, for tables too large to hold in memory."""
    schema = versioned(schema)
    # Arrow builds no nested JSON from Python's values, but casts text to it.
    as_text = pa.schema([field.with_type(without_json(field.type)) for field in schema])
    rows: list[Mapping[str, Any]] = []
    with atomic_write(path) as scratch, pq.ParquetWriter(scratch, schema, compression="zstd") as writer:

        def flush() -> None:
            columns = zip(pa.Table.from_pylist(rows, as_text).columns, schema.types, strict=True)
            writer.write_table(
                pa.table([each if each.type == kind else each.cast(kind) for each, kind in columns], schema=schema)
            )
            rows.clear()

        def append(row: Mapping[str, Any]) -> None:
            rows.append(row)
            if len(rows) == rows_per_group:
                flush()

        yield append
        if rows:
            flush()


def read_table(path: Path, columns: list[str] | None = None) -> pa.Table:
    with pq.ParquetFile(path, page_checksum_verification=True) as file:
        _check_version((file.schema_arrow.metadata or {}).get(_VERSION_KEY.encode()), path)
        return file.read(columns, use_threads=False)


def with_columns(table: pa.Table, fields: Iterable[pa.Field], values: Mapping[str, Any] = {}) -> pa.Table:
    """Add the columns that the table lacks, filled with their `values` or else with nulls."""
    for field in (field for field in fields if field.name not in table.column_names):
        value, rows = values.get(field.name), len(table)
        filled = pa.nulls(rows, field.type) if value is None else pa.repeat(pa.scalar(value, field.type), rows)
        table = table.append_column(field, filled)
    return table


def read_or_quarantine(path: Path, columns: list[str]) -> pa.Table | None:
    """Read a cache's file. One that is damaged is renamed, since its content can be made again."""
    try:
        return read_table(path, columns)
    except PermissionError:
        raise CasekitError(f"{path} cannot be read. Ask its owner for access, or use another folder.") from None
    except FileNotFoundError:
        # Another process has just merged it into a later file, or set it aside.
        return None
    except (pa.ArrowInvalid, OSError) as error:
        # Arrow's own complaints carry no number. One that does is the disk's or the network's, not the file's.
        if getattr(error, "errno", None):
            raise
        logger.warning("%s is damaged and is set aside; what it held will be made again. (%s)", path, error)
        with suppress(OSError):
            path.rename(path.with_suffix(".damaged"))
        return None


def read_batches(path: Path, columns: list[str] | None = None, rows: int = 1024) -> Iterator[pa.RecordBatch]:
    """Read a stage's table in flat memory."""
    try:
        with pq.ParquetFile(path, pre_buffer=False) as file:
            yield from file.iter_batches(rows, columns=columns)
    except (pa.ArrowInvalid, OSError) as error:
        verb = "evaluate" if path.parent.name == "eval" else "curate"
        raise CasekitError(f"{path} cannot be read ({error}). Delete it, and run `casekit {verb}` again.") from None


def read_rows(path: Path, columns: list[str]) -> Iterator[dict[str, Any]]:
    return (row for batch in read_batches(path, columns, 256) for row in batch.to_pylist())


def _check_version(version: int | bytes | None, path: Path) -> None:
    if version is None:
        raise CasekitError(f"{path} was not written by casekit. Move it out of the way.")
    if int(version) > FORMAT_VERSION:
        raise CasekitError(f"{path} has format {int(version)}, from a newer casekit. Upgrade casekit to read it.")
