"""The provenance of a dataset or model: what made it, in a form that can be published.

A card cannot be written from the recipe in hand: the next command on the folder may have other keys.
"""

import re
from collections.abc import Collection, Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

from casekit.data.mixture import Mixture, sources_of
from casekit.data.reading import TraceSource
from casekit.data.settings import DataSettings
from casekit.data.sources import hub_commit
from casekit.runs.folder import GENERATED, GENERATION
from casekit.runs.keys import is_named_by_content
from casekit.runs.records import CurationRecord, GenerationRecord, Source, StageRecord, TrainingRecord
from casekit.settings import Settings, file_in, is_local

Provenance = dict[str, Any]

_COUNTS = (
    *("rows_in", "rows_out", "steps_in", "steps_out", "steps_masked", "steps_without_verdict"),
    *("labels_applied", "funnel"),
)
_FRACTIONS = ("share_of_trained_tokens_judged", "share_of_tokens_pruned")


def dataset_origin(
    record: CurationRecord,
    sections: Mapping[str, Settings],
    strategy: str,
    judge: Provenance | None,
    seed: int | None,
    unused: Collection[str],
) -> Provenance:
    """Describe a dataset from the recipe's `data`, `judge` and `curate`, and the judge's description."""
    recipe, source = _traces(sections["data"], record.source)
    if judge:
        judge = {"name": redact_paths(record.chosen_by), **judge}
        pinned = {"revision": judge["revision"]} if judge["revision"] and not judge["heads"] else {}
        recipe["judge"] = {"model": judge["name"], **_given(sections["judge"]), **pinned}
    keys = {key: value for key, value in _given(sections["curate"]).items() if key not in unused}
    recipe["curate"] = {"strategy": record.summary.strategy, **keys}
    teacher = [{"role": "teacher", "name": recipe["generate"]["model"]}] if "generate" in recipe else []
    helpers = [each for each in record.settings.models if each.role != "rater"]
    return {
        "casekit": version("casekit"),
        "recipe": recipe if seed is None else {**recipe, "seeds": [seed]},
        "source": source,
        "judge": judge,
        "models": teacher + [{"role": each.role, "name": redact_paths(each.model)} for each in helpers],
        "strategy": strategy,
        "thresholds": record.thresholds,
        "notes": _notes(record, record.source),
        "counts": {key: getattr(record.summary, key) for key in (*_COUNTS, *_FRACTIONS)},
    }


def model_origin(
    record: TrainingRecord,
    settings: Settings,
    revision: str,
    data: TraceSource | CurationRecord,
    benchmarks: Sequence[str] = (),
) -> Provenance:
    """Describe a model. `data` is the curation that it was trained on, or else the source, less `benchmarks`."""
    name = record.settings["model"]
    student = {
        "name": redact_paths(name),
        "on_hub": not is_local(name),
        "revision": None if is_local(name) else revision,
    }
    train = {key: value for key, value in _given(settings).items() if key != "held_out"}
    if student["on_hub"]:
        train["model_init_kwargs"] = {**train.get("model_init_kwargs", {}), "revision": revision}
    if isinstance(data, CurationRecord):
        dataset = data.origin
        assert dataset
        recipe, source, notes = dataset["recipe"], dataset["source"], _notes(record, None)
    else:
        dataset, (recipe, source) = {}, _traces(data.settings, source_of(data))
        notes = _notes(record, source_of(data))
        if benchmarks:
            recipe["curate"] = {"strategy": "none", "decontaminate": redact_paths({"benchmarks": list(benchmarks)})}
    return {
        "casekit": version("casekit"),
        "recipe": {**recipe, "train": train, "seeds": [record.seed]},
        "source": source,
        "dataset": dataset or None,
        "student": student,
        "notes": notes,
        "training": {
            **{key: record.check[key] for key in ("rows", "trained_tokens", "global_batch_size", "format")},
            "steps": record.steps,
            "loss": record.losses[-1]["loss"],
            "lora": record.settings["lora"] is not None,
        },
    }


def generation_origin(data: DataSettings, version: str, generate: Settings) -> Provenance:
    questions = Source(path=str(data.path), revision=hub_commit(data), version=version)
    return {"recipe": {"data": _data(data, questions), "generate": _given(generate)}, "source": _source(questions)}


def notes_of(origin: Provenance) -> list[str]:
    """Return the notes that are published with a result: those of what it was made from, and then its own."""
    return list(dict.fromkeys([*(origin.get("dataset") or {}).get("notes", ()), *origin.get("notes", ())]))


def _traces(data: Settings, source: Source) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the recipe's sections that give some traces, and their source: for generated ones, the questions."""
    record, own = _generation(source), _data(data, source)
    if not (record and record.origin) or own.keys() - {"path", "part", "max_unusable_fraction"}:
        return {"data": own}, _source(source)
    recipe = record.origin["recipe"]
    questions = {key: value for key, value in recipe["data"].items() if key != "part"}
    return recipe | {"data": own | questions}, record.origin["source"]


def _notes(record: StageRecord, source: Source | None) -> list[str]:
    """Return a result's notes, after those of the generation that it read."""
    return list(dict.fromkeys(map(without_folders, [*(_generated_notes(source) if source else ()), *record.notes])))


def _generated_notes(source: Source) -> list[str]:
    own = record.notes if (record := _generation(source)) else []
    return [*own, *(text for part in (source.parts or {}).values() for text in _generated_notes(part))]


def _generation(source: Source) -> GenerationRecord | None:
    """Return the record beside generated responses, unless they have been edited."""
    folder = Path(source.path)
    is_theirs = folder.name == GENERATED and all(map(is_named_by_content, folder.glob("*.parquet")))
    return GenerationRecord.read(folder.with_name(GENERATION)) if is_theirs else None


def source_of(source: TraceSource) -> Source:
    if isinstance(source, Mixture):
        parts = {name: source_of(each) for name, each in source.sources.items()}
        return Source(path=source.name, revision=None, version=source.version, parts=parts)
    return Source(path=str(source.settings.path), revision=hub_commit(source.settings), version=source.version)


def _given(settings: Settings) -> dict[str, Any]:
    return dict(redact_paths(settings.given()))


def _data(settings: Settings, source: Source) -> dict[str, Any]:
    if source.parts and isinstance(settings, DataSettings):
        sources = {name: _data(each, source.parts[name]) for name, each in sources_of(settings).items()}
        return _given(settings) | {"sources": sources}
    return _given(settings) | ({"revision": source.revision} if source.revision else {})


def _source(source: Source) -> dict[str, Any]:
    if source.parts:
        return {"name": source.path, "on_hub": False, "revision": None, "parts": [*map(_source, source.parts.values())]}
    return {
        "name": redact_paths(source.path, "path"),
        "on_hub": not is_local(source.path),
        "revision": source.revision,
    }


# An address and an engine's arguments may hold a password or a key.
_WITHHELD = {"base_url", "engine_args", "proxies", "token", "use_auth_token", "store", "device", "cache_dir"}
_FILE = re.compile(r"[\w./*-]+\.(?:jsonl?|parquet|arrow|[ct]sv|gz|py|ya?ml|jinja)")
# Not `model`, as a server's name for one may have any form.
_LOCATIONS = {"path", "student", "tokenizer", "benchmarks", "outputs"}
# These may look like a path, as /no_think does.
_TEXTS = {"system_prompt", "delimiters", "format", "step_separator", "aspects", "columns"}


def without_folders(sentence: str) -> str:
    """Leave only the file's own name of each local path in a sentence."""
    return re.sub(r"[^\s'\"(=]*/[^\s'\",:)]*[\w]", lambda found: redact_paths(found[0]), sentence)


def redact_paths(value: Any, key: str = "") -> Any:
    """Remove this machine's folders, addresses and keys from settings. A local file keeps its own name only."""
    if isinstance(value, Mapping):
        return {k: each if k in _TEXTS else redact_paths(each, k) for k, each in value.items() if k not in _WITHHELD}
    if isinstance(value, list):
        return [redact_paths(each, key) for each in value]
    if not isinstance(value, str) or "/" not in value or value.startswith("<"):
        return value
    file = file_in(value)[1]
    # A Hub id has one slash, and no file's suffix. That tells a relative path from another working directory too.
    is_path = is_local(file) or _FILE.fullmatch(file) or (key in _LOCATIONS and file.count("/") > 1)
    return value.replace(file, Path(file).name, 1) if is_path else value
