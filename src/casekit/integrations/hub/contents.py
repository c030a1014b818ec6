"""The files that go to a repository, and the licences on its card."""

import json
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from huggingface_hub import HfApi
from huggingface_hub.errors import RepositoryNotFoundError, RevisionNotFoundError

from casekit.errors import CasekitError
from casekit.integrations.hub.repos import Item
from casekit.runs.cards import CARD, Licence, dataset_card, model_card
from casekit.runs.files import read_batches
from casekit.runs.folder import CURATION, TRAINING
from casekit.runs.provenance import Provenance, notes_of
from casekit.runs.records import CurationRecord, TrainingRecord


@dataclass(frozen=True)
class Contents:
    files: dict[str, Path | bytes]
    """By their paths in the repository."""
    card: str
    warnings: list[str]
    gated_rows: int = 0
    """How many of the set's rows are from a gated benchmark. Only a private repository gets them."""

    @property
    def sizes(self) -> dict[str, int]:
        return {
            name: len(file) if isinstance(file, bytes) else file.stat().st_size for name, file in self.files.items()
        }


def contents_of(item: Item, repos: Mapping[Item, str], api: HfApi | None) -> Contents:
    """Collect an item's files, card and warnings. Without `api`, licences are not looked up."""
    provenance, folder = _origin(item), item.folder / item.kind
    licence = licence_of(provenance["source"], "dataset", api, item.settings.license)
    if item.kind == "dataset":
        return _dataset_contents(item, repos[item], provenance, licence)
    student = licence_of(provenance["student"], "model", api)
    # Only current results are pushed, so the trial's dataset is the one that the model was trained on.
    datasets = (repo for each, repo in repos.items() if (each.kind, each.folder) == ("dataset", item.trial.curated))
    dataset_repo = next(datasets, None) if provenance["dataset"] else None
    card = model_card(repos[item], provenance, student, licence, dataset_repo)
    warnings = notes_of(provenance)
    if student.restricted and not item.settings.private:
        warnings.append("The student is gated or private. Check that its terms allow a public fine-tune.")
    return Contents({CARD: card.encode(), **dict(_model_files(folder))}, card, warnings)


def _origin(item: Item) -> Provenance:
    is_dataset = item.kind == "dataset"
    record = (
        CurationRecord.read(item.folder / CURATION) if is_dataset else TrainingRecord.read(item.trial.model / TRAINING)
    )
    if not (record and record.origin):
        raise CasekitError(
            f"{item.folder / item.kind} has no record of the recipe that made it, which its card needs. Repeat the "
            f"`casekit {'curate' if is_dataset else 'train'}` command that made it; finished work is skipped."
        )
    return record.origin


def _dataset_contents(item: Item, repo: str, provenance: Provenance, licence: Licence) -> Contents:
    # Only the rows are sent, as decisions and counts may quote the benchmark questions that rows were dropped for.
    folder = item.folder / "dataset"
    rows = sorted(folder.glob("data/*.parquet"))
    gated = item.gated_text.rows(item.folder)
    left_out = set() if item.settings.private else gated
    if len(left_out) == provenance["counts"]["rows_out"]:
        raise CasekitError(
            f"Every row of {item.label} is from a gated benchmark, by its id, a column, its question or the source's "
            "name, so none may be public. Set hub.private=true or hub.dataset=false."
        )
    files = {f"data/{file.name}": _without_rows(file, left_out) if left_out else file for file in rows}
    card = dataset_card(repo, provenance, licence, list(files), pq.read_schema(rows[0]).names, len(left_out))
    return Contents(
        {CARD: card.encode(), **files},
        card,
        [*notes_of(provenance), *_dataset_warnings(item, licence, gated)],
        len(gated),
    )


def _without_rows(file: Path, ids: Collection[str]) -> bytes:
    unwanted, written = pa.array(list(ids)), pa.BufferOutputStream()
    with pq.ParquetWriter(written, pq.read_schema(file), compression="zstd") as writer:
        for batch in read_batches(file):
            if kept := batch.filter(pc.invert(pc.is_in(batch["id"], unwanted))):
                writer.write_batch(kept)
    return bytes(written.getvalue())


def _dataset_warnings(item: Item, licence: Licence, gated: Collection[str]) -> Iterator[str]:
    if licence.is_unknown:
        yield "The source's licence is unknown, and the card says so. If you know it, set hub.license."
    if licence.restricted and not item.settings.private:
        yield "The source is gated or private. Check that its terms allow you to publish its rows."
    if gated:
        fate = "Keep this repository private." if item.settings.private else "They are left out, and the card says so."
        yield f"{len(gated):,} rows name a gated benchmark or ask its questions, such as id {min(gated)}. {fate}"


def _model_files(folder: Path) -> Iterator[tuple[str, Path | bytes]]:
    for file in sorted(folder.rglob("*")):
        name = file.relative_to(folder).as_posix()
        # The training record holds local paths, and the ids of rows that were left out.
        if not file.is_file() or name in (TRAINING, CARD) or "/." in f"/{name}":
            continue
        if name.endswith("config.json") and (config := json.loads(file.read_bytes())) != _without_paths(config):
            yield name, json.dumps(_without_paths(config), indent=2).encode()
        else:
            yield name, file


def _without_paths(config: Any) -> Any:
    """Remove the local paths that transformers notes in a config, and ignores when it loads one."""
    if not isinstance(config, dict):
        return config
    return {
        key: _without_paths(value)
        for key, value in config.items()
        if not (key.endswith(("name_or_path", "_file", "cache_dir")) and isinstance(value, str) and "/" in value)
    }


def licence_of(original: Mapping[str, Any], kind: str, api: HfApi | None, given: str | None = None) -> Licence:
    """Look up a licence, if `api` is given. A fault of the network is raised, and not recorded as "unknown"."""
    found = _look_up(original, kind, api)
    return Licence(f"{given}, as the recipe states", {"license": given}, found.restricted) if given else found


def _look_up(original: Mapping[str, Any], kind: str, api: HfApi | None) -> Licence:
    if parts := original.get("parts"):
        return Licence.of_mixture([(part["name"], _look_up(part, kind, api)) for part in parts])
    if not original["on_hub"]:
        return Licence("unknown, as it was read from local files")
    if api is None:
        return Licence("to be read from its card when this is pushed", {"license": "(to be read)"})
    describe = api.dataset_info if kind == "dataset" else api.model_info
    try:
        info = describe(original["name"], revision=original["revision"])
    except (RepositoryNotFoundError, RevisionNotFoundError):
        return Licence("unknown, as its card could not be read")
    card, restricted = info.card_data.to_dict() if info.card_data else {}, bool(info.gated or info.private)
    if not card.get("license"):
        return Licence("unknown, as its card states none", restricted=restricted)
    metadata = {key: card[key] for key in ("license", "license_name", "license_link") if card.get(key)}
    # A link may be to a file beside the card.
    if "://" not in metadata.get("license_link", "://"):
        home = f"https://huggingface.co/{'datasets/' if kind == 'dataset' else ''}{original['name']}"
        metadata["license_link"] = f"{home}/blob/{info.sha}/{metadata['license_link']}"
    names = metadata.get("license_name") or metadata["license"]
    return Licence(f"{', '.join(names) if isinstance(names, list) else names}, by its card", metadata, restricted)
