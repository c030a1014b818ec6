"""From a Hub id, file, glob or folder to memory-mapped Arrow tables."""

import glob
import hashlib
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import datasets
import xxhash
from datasets.table import InMemoryTable, Table

from casekit.errors import CasekitError
from casekit.traces.settings import SourceSettings
from casekit.traces.text_files import format_suffix, read_records


@dataclass(frozen=True)
class Shard:
    name: str
    table: Table
    version: str
    is_text: bool = False


def open_shards(source: SourceSettings) -> list[Shard]:
    if source.path is None:
        raise CasekitError("No path is set. Give a Hub id, file, glob or folder, as in data.path=traces.jsonl")
    path = Path(source.path)
    if path.is_dir():
        builder = datasets.load_dataset_builder(str(path), source.name)
        files = list(builder.config.data_files[source.split or "train"])
    else:
        files = [source.path] if path.exists() else sorted(glob.glob(source.path, recursive=True))  # noqa: PTH207
    if not files:
        raise CasekitError(f"{source.path} does not exist. Check the path.")
    shards, left = [], source.limit
    for file in map(Path, files):
        with file.open("rb") as content:
            version = hashlib.file_digest(content, xxhash.xxh3_128).hexdigest()  # type: ignore[arg-type]
        is_text = format_suffix(file) != ".parquet"
        if is_text:
            records = [{"place": place, "json": text} for place, text in islice(read_records(file), left)]
            table = InMemoryTable.from_pylist(records)
        else:
            import pyarrow.parquet as pq

            table = InMemoryTable(pq.read_table(file).slice(0, left))
        shards.append(Shard(str(file), table, version, is_text))
        if left is not None and not (left := left - len(table)):
            break
    return shards
