"""One data file as an Arrow file, from which any row can be read without the rest. It lasts while it is in use."""

import fcntl
import hashlib
import socket
import uuid
import weakref
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq
import xxhash
from huggingface_hub import constants

from casekit.data.text_files import CSV_SUFFIXES, JSON_SUFFIXES, damaged, format_suffix, read_records
from casekit.data.values import without_dictionaries
from casekit.errors import CasekitError

TYPED_SUFFIXES = (".parquet", ".arrow")
SUFFIXES = (*JSON_SUFFIXES, *CSV_SUFFIXES, *TYPED_SUFFIXES)

# Raise it with any change to what a cached file holds.
_LAYOUT = 1
# Rows are read a batch at a time. A memory map would do the same, but its pages count towards the process's size.
_BATCH = 16
_LOCK = ".lock"
_RECORDS = pa.schema({"place": pa.string(), "json": pa.large_string()})


class ParsedCopies:
    """A claim on a folder of parsed copies. Processes share the copies, and the last claim to end deletes them."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        try:
            folder.mkdir(parents=True, exist_ok=True)
            lock = (folder / _LOCK).open("a+b")
        except OSError as error:
            raise _unwritable(folder, error) from None
        # On a file system without locks nobody can tell who is last, so the copies stay.
        with suppress(OSError):
            fcntl.flock(lock, fcntl.LOCK_SH)
        weakref.finalize(self, _release, folder, lock)


def _release(folder: Path, lock: IO[bytes]) -> None:
    lock.close()
    with suppress(OSError), (folder / _LOCK).open("a+b") as last:
        fcntl.flock(last, fcntl.LOCK_EX | fcntl.LOCK_NB)
        for file in folder.iterdir():
            if file.name != _LOCK:
                file.unlink()


_claims: weakref.WeakValueDictionary[Path, ParsedCopies] = weakref.WeakValueDictionary()


def keep_parsed_copies() -> ParsedCopies:
    """Keep parsed copies for as long as the result is held, so that opening a file again does not parse it again."""
    # A folder for each machine, as locks on shared storage may not reach the others.
    folder = cache_folder() / "parsed" / socket.gethostname()
    return _claims.get(folder) or _claims.setdefault(folder, ParsedCopies(folder))


@dataclass
class FileShard:
    name: str
    """What messages call the file."""
    cached: Path
    """Named for the content, so never stale."""
    is_text: bool
    """Whether rows are records of `place` and `json`, not the file's own columns."""
    claim: ParsedCopies
    schema: pa.Schema = field(init=False)
    length: int = field(init=False)

    def __post_init__(self) -> None:
        with pa.OSFile(str(self.cached)) as file:
            reader = pa.ipc.open_file(file)
            full = reader.num_record_batches - 1
            self.schema = reader.schema.remove_metadata()
            self.length = full * _BATCH + len(reader.get_batch(full)) if full >= 0 else 0

    @property
    def version(self) -> str:
        return self.cached.name

    def read(self, offsets: Iterable[int]) -> Iterator[dict[str, Any]]:
        with pa.OSFile(str(self.cached)) as file:
            reader = pa.ipc.open_file(file)
            held, batch = -1, None
            for offset in offsets:
                number, row = divmod(offset, _BATCH)
                if batch is None or number != held:
                    held, batch = number, reader.get_batch(number)
                yield batch.slice(row, 1).to_pylist()[0]


def cache_folder() -> Path:
    return Path(constants.HF_ASSETS_CACHE) / "casekit"


def open_shard(path: Path, name: str, limit: int | None) -> FileShard:
    """Return the file's first `limit` rows."""
    suffix = format_suffix(path)
    if suffix not in SUFFIXES:
        raise CasekitError(f"{name} is not a kind of file that casekit reads. Give one of: {', '.join(SUFFIXES)}.")
    try:
        with path.open("rb") as file:
            content = hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()
    except OSError as error:
        raise CasekitError(f"{name} cannot be read ({error.strerror}). Check the path and its permissions.") from None
    claim = keep_parsed_copies()
    cached = claim.folder / f"{content}{suffix}-{limit or 'all'}-v{_LAYOUT}.arrow"
    is_text = suffix not in TYPED_SUFFIXES
    if not cached.exists():
        _store(_record_tables(path, name, limit) if is_text else _typed_tables(path, name), cached, limit)
    return FileShard(name, cached, is_text, claim)


def _record_tables(path: Path, name: str, limit: int | None) -> Iterator[pa.Table]:
    yield _RECORDS.empty_table()
    records = islice(read_records(path, name), limit)
    while batch := list(islice(records, _BATCH)):
        yield pa.table(list(zip(*batch, strict=True)), schema=_RECORDS)


def _typed_tables(path: Path, name: str) -> Iterator[pa.Table]:
    try:
        with path.open("rb") as file:
            if format_suffix(path) == ".parquet":
                parquet = pq.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
                schema, batches = parquet.schema_arrow, parquet.iter_batches(16 * _BATCH)
            else:
                batches = pa.ipc.open_stream(file)
                schema = batches.schema
            plain = without_dictionaries(schema)
            yield pa.Table.from_batches([], plain)
            yield from (pa.Table.from_batches([batch]).cast(plain) for batch in batches)
    except (pa.ArrowException, OSError) as error:
        raise damaged(name, error) from None


def _store(tables: Iterator[pa.Table], cached: Path, limit: int | None) -> None:
    """Write the tables, of which the first is empty, in batches that are all full but the last."""
    scratch = cached.with_name(f".{uuid.uuid4().hex}.tmp")
    pending = next(tables)
    try:
        with pa.ipc.new_file(str(scratch), pending.schema) as writer:
            for table in tables:
                pending = pa.concat_tables([pending, table]).slice(0, limit)
                if len(pending) == limit:
                    break
                if full := len(pending) - len(pending) % _BATCH:
                    writer.write_table(pending.slice(0, full).combine_chunks(), _BATCH)
                    pending, limit = pending.slice(full), limit and limit - full
            if len(pending):
                writer.write_table(pending.combine_chunks(), _BATCH)
        scratch.replace(cached)
    except OSError as error:
        raise _unwritable(cached.parent, error) from None
    finally:
        if scratch.exists():
            scratch.unlink()


def _unwritable(folder: Path, error: OSError) -> CasekitError:
    return CasekitError(f"Cannot write to {folder} ({error}). Make room, or set HF_ASSETS_CACHE to another folder.")
