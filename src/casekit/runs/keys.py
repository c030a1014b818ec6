"""Cache keys and seeded orders. Stored runs depend on these hashes, so none may change."""

import hashlib
import json
from pathlib import Path
from typing import Any

import xxhash


def text_hash(text: str) -> str:
    return xxhash.xxh3_128_hexdigest(text.encode())


def fingerprint(value: Any) -> str:
    """Hash JSON-like content to a stable 128-bit name."""
    return text_hash(json.dumps(value, sort_keys=True, default=str))


def file_hash(path: Path, short: bool = False) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_64 if short else xxhash.xxh3_128).hexdigest()


def random_rank(*parts: object) -> int:
    """Return a place in a random order that depends on these parts alone: a purpose, a seed and some content.

    Adding or moving rows therefore leaves the order of the others as it was.
    """
    return xxhash.xxh3_64_intdigest(" ".join(map(str, parts)).encode())


def name_by_content(rows: Path) -> None:
    """Put a file's hash in its name. `load_dataset` caches by folder and file names, and would miss a change."""
    rows.rename(rows.with_stem(f"{rows.stem}-{file_hash(rows, short=True)}"))


def is_named_by_content(rows: Path) -> bool:
    return rows.stem.endswith(f"-{file_hash(rows, short=True)}")
