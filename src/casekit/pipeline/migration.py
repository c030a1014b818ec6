"""Brings a run folder of `casekit_format` 1 to the current format. Nothing else knows that there was an older one.

Each file is replaced atomically and carries its own version, so the next command carries on after a kill. Datasets,
weights, scores and responses have kept their shape, and are not touched.
"""

import atexit
import logging
import os
import shutil
from contextlib import suppress
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from yaml import YAMLError

from casekit.curation.dropped import DROPPED
from casekit.curation.output import DECISIONS
from casekit.curation.settings import CurateSettings
from casekit.data.labelled import is_gated
from casekit.data.mixture import open_traces
from casekit.data.settings import DataSettings
from casekit.errors import CasekitError
from casekit.evaluation.settings import FITTED_ON
from casekit.judge.settings import MINI, MINI_VERSIONS
from casekit.pipeline.inputs import content_of, given_inputs, inputs_of, locations_of
from casekit.recipe.documents import RECIPE_DIR
from casekit.recipe.loading import load_recipe
from casekit.recipe.model import Arm, within_folder
from casekit.recipe.values import read_yaml, write_yaml
from casekit.runs.files import (
    atomic_write,
    exclusive,
    format_of,
    read_json,
    read_rows,
    table_writer,
    with_columns,
    write_json,
    write_table,
)
from casekit.runs.folder import CURATION, DROPPED_SAMPLE, JUDGE, RATINGS, RECIPE, TRAINING, Trial, claimed
from casekit.runs.keys import fingerprint
from casekit.runs.records import UNSETTLED, StageName, TrainingRecord
from casekit.runs.set_aside import set_aside

logger = logging.getLogger(__name__)

Fields = dict[str, Any]

_STAGES: dict[str, StageName] = {CURATION: "curate", TRAINING: "train", "results.json": "evaluate"}
_GONE = {"splitter", "quantization"}
_SURPRISAL_KEYS = {"model", "revision", "dtype", "device", "context", "trust_remote_code"}
# These could change while a result stayed the same, and so were no part of the hash in its provenance.
_CONFIRMED = {"inputs", "key", "shortcut"}
_FATES = {"unusable_rows": "could not be trained on", "overlong_rows": "were longer than train.max_length"}
_MASKS = (
    "**Failing steps are masked, not removed.** A trainer that reads `messages` trains on them. Only `casekit train` "
    "leaves the spans in `masked_thinking` and `masked_attempt` out of the loss."
)


def migrate(folder: Path, for_work: bool = False) -> Path:
    """Return the folder in the current format. One that cannot be written to is read through a copy made of links."""
    if RECIPE not in claimed(folder):
        return folder
    if _old_records(folder) or _old_recipe(folder):
        if not (for_work or os.access(folder, os.W_OK)):
            atexit.register(shutil.rmtree, links := mkdtemp(prefix="casekit-"), ignore_errors=True)
            folder = _linked_copy(folder.resolve(), Path(links) / folder.resolve().name)
        with exclusive(folder / ".migrating", f"upgrading {folder}"):
            _migrate(folder)
    for file in folder.glob(f"arms/*/seed-*/model/{TRAINING}") if for_work else ():
        _add_tokens_key(folder, file)
    return folder


def migrate_around(source: DataSettings) -> None:
    """Upgrade the run folder whose dataset this source is, as a model's card reads the record beside that."""
    if (folder := Path(str(source.path))).name == "dataset":
        for run in (each for each in folder.resolve().parents if os.access(each, os.W_OK)):
            migrate(run)


def _linked_copy(folder: Path, copy: Path) -> Path:
    for path in sorted(folder.rglob("*")):
        (copy / path.relative_to(folder)).parent.mkdir(parents=True, exist_ok=True)
        if not path.is_dir():
            (copy / path.relative_to(folder)).symlink_to(path)
    return copy


def _migrate(folder: Path) -> None:
    if recipe := _old_recipe(folder):
        with atomic_write(folder / RECIPE) as scratch:
            scratch.write_text(write_yaml(_recipe(recipe, folder)), encoding="utf-8")
    arms: dict[str, Arm] = {}
    with suppress(CasekitError):
        arms = load_recipe(folder / RECIPE, opens_models=False).all_arms
    for seed in sorted(folder.glob("arms/*/seed-*")):
        _settle_curation(seed)
    for file in sorted(folder.glob(f"arms/**/eval/{RATINGS}/*/[!.]*.parquet")):
        _store_ratings(file, arms.get(file.relative_to(folder).parts[1]), folder)
    for file in _old_records(folder):
        old, stage = read_json(file), _STAGES[file.name]
        new = {"curate": _curation, "train": _training, "evaluate": _evaluation}[stage](old, file)
        if new.get("origin") and new["notes"]:
            new["origin"]["notes"] = new["notes"]
        if old.get("inputs") is not None:
            new["inputs"] = _inputs(old["inputs"], arms.get(file.relative_to(folder).parts[1]), stage, folder)
        write_json(file, new)
    for file in folder.glob("arms/**/*.origin.json"):
        file.unlink()
    logger.info("%s has been brought to the current format.", folder)


def _old_records(folder: Path) -> list[Path]:
    """List the records of format 1. Evaluations come first, as they look at the old record of their curation."""
    return [
        file for name in reversed(_STAGES) for file in sorted(folder.glob(f"arms/**/{name}")) if format_of(file) == 1
    ]


def _old_recipe(folder: Path) -> Fields | None:
    with suppress(OSError, ValueError, YAMLError):
        recipe = read_yaml((folder / RECIPE).read_bytes())
        # casekit's own copy spelt out every key, among them one that is gone.
        if isinstance(recipe, dict) and "agreement" in recipe and _mentions(recipe, "quantization"):
            return recipe
    return None


def _mentions(value: Any, key: str) -> bool:
    sections = (each for name, each in value.items() if isinstance(each, dict) and not name.endswith("_args"))
    return key in value or any(_mentions(each, key) for each in sections)


def _recipe(recipe: Fields, folder: Path) -> Fields:
    """Drop the keys that are gone, and spell out what the first release's defaults were."""
    stores = [read_json(file) for file in folder.glob(f"scores/*/{JUDGE}")]
    had_plain_prompt = {each["model"] for each in stores if "rubric" in each and "heads" not in each}

    def section(name: str, keys: Any) -> Any:
        if not isinstance(keys, dict) or name.endswith(("_args", "_kwargs")):
            return keys
        wanted = _SURPRISAL_KEYS if name == "surprisal" else keys.keys() - _GONE
        wanted = wanted - {"part"} if name == "held_out" else wanted
        keys = {key: section(key, value) for key, value in keys.items() if key in wanted}
        if name == "judge" and "method" in keys:
            is_plain = "prompt" not in keys and keys["model"] in had_plain_prompt
            keys["prompt"] = "plain" if is_plain else None if keys.get("prompt") == "thinking" else keys.get("prompt")
            keys["model"] = _judge_name(keys["model"])
        if name == "curate" and "strategy" in keys and "keep_cut_off" not in keys:
            keys["spare_used"] = False
        if name == "curate" and "strategy" in keys:
            # A key that the arms shared was written into each, also where its strategy does not read it.
            with suppress(CasekitError):
                unused = CurateSettings.parse(keys).unused_keys
                keys = {key: value for key, value in keys.items() if key not in unused}
        return keys

    moved = within_folder(section("", recipe), str(recipe.get("output_dir", folder)))
    return moved | {"output_dir": RECIPE_DIR}


def _judge_name(name: str | None) -> str | None:
    """Only the first release stored the name without a version."""
    return MINI_VERSIONS[0] if name == MINI else name


def _inputs(stored: Fields, arm: Arm | None, stage: StageName, run: Path) -> Fields:
    """Drop the keys that are gone or unread, and add a server's address and a budget's tokenizer, not recorded then."""
    unused = {f"curate.{key}" for key in arm.curate.unused_keys} if arm and arm.curate else set()
    thinking = fingerprint("thinking")[:16]
    kept = {
        key: each
        for key, each in stored.items()
        if key.rpartition(".")[2] not in _GONE
        and key != "train.held_out.part"
        and ".".join(key.split(".")[:2]) not in unused
        and not (key.endswith("judge.prompt") and each["value"] == thinking)
    }
    wanted = inputs_of(arm, stage, hashing=False) if arm and getattr(arm, stage) else {}
    for key, value in given_inputs(arm).items() if arm and wanted else ():
        # What the recipe still sets may have been found since to decide nothing, in whole or in part.
        if kept.get(key, {}).get("value") == value and (each := kept.pop(key)) and key in wanted:
            kept[key] = each | {"value": wanted[key].value}
    served = (key for key in wanted if key.endswith(".base_url") and key.replace("base_url", "engine") in stored)
    unjudged = inputs_of(arm, stage, judged=False, hashing=False) if arm and wanted and stage == "curate" else {}
    unknown = {key: {"value": ""} for key in unjudged if key.startswith(("train.", "judge."))}
    named = locations_of(arm, stage) if arm and wanted else {}
    for key, each in kept.items():
        # A folder's logs and scripts were hashed with its data.
        beside = os.path.normpath(run.resolve() / each["path"]) if each.get("path") else None
        for place in filter(None, [beside, beside and named.get(key)]):
            if Path(place).is_dir() and content_of(place, run, ".md") == each["content"]:
                each["content"] = content_of(place, run)
    return unknown | kept | {key: wanted[key].to_dict() for key in served}


def _settle_curation(seed: Path) -> None:
    """Set aside a seed's own dataset where it had given way to the arm's, by a pointer or by its age."""
    pointer, own, shared = seed / ".curation-in-use", seed / CURATION, seed.parent / CURATION
    if format_of(own) == 1:
        is_older = format_of(shared) == 1 and own.stat().st_mtime_ns < shared.stat().st_mtime_ns
        if pointer.read_text(encoding="utf-8").strip() != "seed" if pointer.exists() else is_older:
            set_aside(seed, "dataset")
        elif format_of(shared) == 1 and not pointer.exists():
            # The ages are lost as the records are rewritten.
            with atomic_write(pointer) as scratch:
                scratch.write_text("seed")
    else:
        pointer.unlink(missing_ok=True)


def _store_ratings(file: Path, arm: Arm | None, run: Path) -> None:
    """Copy a trial's ratings to the score store, where all trials now share them."""
    judge = arm and arm.evaluate and arm.evaluate.frs and arm.evaluate.frs.judge
    store = judge.store if judge and judge.store else run / "scores"
    with suppress(OSError), atomic_write(store / RATINGS / file.parent.name / file.name) as scratch:
        shutil.copyfile(file, scratch)


def _origin(file: Path, record: Fields) -> Fields | None:
    origin = read_json(file) if format_of(file) else {}
    is_current = origin.pop("of", None) == fingerprint({key: v for key, v in record.items() if key not in _CONFIRMED})
    return origin if is_current else None


def _curation(old: Fields, file: Path) -> Fields:
    new = {key: value for key, value in old.items() if key not in ("fingerprint", "files")}
    new["origin"] = _origin(file.with_name("dataset.origin.json"), old)
    if new["origin"]:
        new["origin"]["masks"] = _MASKS
    strategy, settings = old["summary"]["strategy"], old["settings"]
    if settings["judge"]:
        settings["judge"]["model"] = _judge_name(settings["judge"]["model"])
    settings["data"].pop("splitter", None)
    settings["curate"].setdefault("spare_used", False)
    for each in new["summary"]["filters"]:
        each.setdefault("gated_reasons", list(filter(is_gated, each["removed"])))
    if strategy == "select":
        new["summary"]["asked_for"] = settings["curate"]["size"]
    with suppress(OSError, pa.ArrowInvalid):
        _add_parts(file.parent, settings["data"]["part"])
        if not (sample := file.with_name(DROPPED_SAMPLE)).exists():
            # The score store has the dropped rows' text, but cannot tell which of them are gated.
            with table_writer(sample, DROPPED):
                pass
        for name, schema in (("decisions.parquet", DECISIONS), (DROPPED_SAMPLE, DROPPED)):
            write_table(file.parent / name, with_columns(pq.read_table(file.parent / name), schema))
    exported = (name.removeprefix("export/") for name in old.get("files") or () if name.startswith("export/"))
    control = bool(old.get("control")) or strategy in ("random", "length_matched", "random_prune")
    return new | {
        "key": old["fingerprint"],
        "control": control,
        "notes": [UNSETTLED] * (old.get("final") is False),
        "pairs": strategy == "pairs",
        "exports": list(exported),
    }


def _add_parts(folder: Path, judged: str) -> None:
    """Say of each removed step whether it was thinking, which the first release left to be worked out."""
    if "part" in pq.read_schema(folder / "decisions.parquet").names:
        return
    table = pq.read_table(folder / "decisions.parquet")
    files, columns = sorted(folder.glob("dataset/data/*.parquet")), ["id", "thinking", "step_lengths"]
    kept = {row["id"]: row for file in files for row in read_rows(file, columns)} if judged == "both" else {}
    parts, gone = [], dict[str, list[bool]]()
    for row in table.select(["id", "action", "step", "text"]).to_pylist():
        is_thinking = judged == "thinking"
        if row["id"] in kept and row["action"].endswith("_step"):
            earlier = gone.setdefault(row["id"], [])
            is_thinking = _was_thinking(kept[row["id"]], row["step"] - len(earlier), row["text"], earlier)
            earlier += [is_thinking and _ends_line(row["text"])] * (row["action"] == "prune_step")
        parts.append(("thinking" if is_thinking else "attempt") if row["action"].endswith("_step") else None)
    write_table(folder / "decisions.parquet", table.append_column("part", pa.array(parts, pa.string())))


def _was_thinking(row: Fields, place: int, text: str, thinking_went_on: list[bool]) -> bool:
    """Place a step among the kept ones. At the thinking's end, only the last step of a part lacks a line break."""
    start, thinking = sum(row["step_lengths"][:place]), row["thinking"]
    if start != len(thinking):
        return start < len(thinking)
    is_open = _ends_line(thinking) if thinking else not _ends_line(text) or any(thinking_went_on)
    return is_open and (not thinking_went_on or thinking_went_on[-1])


def _ends_line(text: str) -> bool:
    return text.rstrip(" \t").endswith("\n")


def _training(old: Fields, file: Path) -> Fields:
    new = {key: value for key, value in old.items() if key != "shortcut"}
    new["origin"] = _origin(file.parent.with_name("model.origin.json"), old)
    if held_out := new["settings"].get("held_out"):
        held_out.pop("splitter", None)
        held_out.pop("part", None)
    from casekit.training.job import deciding_settings
    from casekit.training.settings import TrainSettings

    try:
        new["deciding"] = deciding_settings(TrainSettings.parse(new["settings"]))
    except CasekitError:
        new["deciding"] = new["settings"]
    checkpoints = old.get("checkpoints") or old["fingerprint"][:16]
    return new | {
        "key": old.get("shortcut") or old["fingerprint"],
        "tokens_key": old.get("key"),
        "checkpoints": checkpoints,
        "notes": [f"{count:,} rows {fate}." for key, fate in _FATES.items() if (count := old["check"][key])],
    }


def _evaluation(old: Fields, file: Path) -> Fields:
    new = {key: value for key, value in old.items() if key != "complete"}
    new["settings"] = {"grader": None} | new["settings"] | {"judge": _judge_name(new["settings"].get("judge"))}
    seed = file.parents[1]
    curation = next((each for each in (seed / CURATION, seed.parent / CURATION) if format_of(each)), None)
    is_clean = curation is not None and "decontaminate" in read_json(curation)["settings"]["curate"]
    was_trained = (seed / "model").exists() and str(old["model"]).endswith(f"{seed.name}/model")
    key = fingerprint([old["setup"], old["responses"]])
    new["notes"] = [FITTED_ON % name for name in old["judge_fitted_on"]] + [UNSETTLED] * (not old["complete"])
    return {"grading": 1} | new | {"key": key, "final": old["complete"], "decontaminated": is_clean or not was_trained}


def _add_tokens_key(folder: Path, file: Path) -> None:
    """Let a model of the first release serve again. Its tokens are known only while its data is still in place."""
    with suppress(CasekitError):
        if not (record := TrainingRecord.read(file)) or record.tokens_key:
            return
        from casekit.training.job import TrainingJob
        from casekit.training.settings import TrainSettings
        from casekit.training.student import given_template

        trial = Trial(folder, file.parents[2].name, record.seed)
        arm = load_recipe(folder / RECIPE, opens_models=False).all_arms.get(trial.arm)
        data = DataSettings(path=str(trial.curated / "dataset")) if trial.curated else arm and arm.data
        # A record is no consent to run a model's code.
        if not data or any(_mentions(record.settings, key) for key in ("trust_remote_code", "weights_only")):
            return
        job = TrainingJob(settings := TrainSettings.parse(record.settings), open_traces(data), trial)
        keys = settings.deciding({"model", "held_out", "format"})
        keys |= {} if job.student.format.spec == "think" else {"format": job.student.format.spec}
        made_from = [keys, job.student.checkpoint.version, given_template(settings), job.source.version, trial.seed]
        if fingerprint(made_from) == record.fingerprint:
            record.tokens_key = job.tokens_key
            record.write(file)
