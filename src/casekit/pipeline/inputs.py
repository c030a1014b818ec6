"""The recipe keys and local files that each stage depends on, and how they differ from those of a stored result.

A reader must work offline and without the models, so this check is cheap and errs on the safe side: after a change
that decides nothing, the stage runs again from its caches.
"""

import glob
import os
import re
import shlex
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from yaml import YAMLError

from casekit.curation.settings import CurateSettings
from casekit.data.shards import SUFFIXES
from casekit.data.text_files import format_suffix
from casekit.engines.checkpoint import Checkpoint, content_hash
from casekit.recipe.model import Arm, Recipe
from casekit.runs.current import Expectation, read_record
from casekit.runs.files import weights_of
from casekit.runs.folder import CURATION, Trial
from casekit.runs.keys import fingerprint
from casekit.runs.records import CurationRecord, EvaluationRecord, Input, Inputs, StageName, StageRecord
from casekit.settings import Settings, file_in
from casekit.training.settings import TrainSettings

_NAMES_FILES = re.compile(
    r".*\.(path|model|student|tokenizer|benchmarks|outputs|labels|chat_template_path|strategy|filters)(\.\d+)?"
)
_READ = (*SUFFIXES, ".safetensors", ".bin", ".model", ".jinja")


def inputs_of(arm: Arm, stage: StageName, judged: bool = True, hashing: bool = True) -> Inputs:
    """Describe a stage's inputs, for its record. `judged` says whether a curation uses the recipe's judge."""
    found = {}
    for key, value in _keys(arm, stage, judged).items():
        found[key] = Input(value=_short(value))
        if hashing and (location := _location(key, value)) and (content := content_of(location, arm.output_dir)):
            path = os.path.relpath(location, arm.output_dir.resolve())
            found[key] = Input(value=_short(value), path=path, content=content)
            if function := file_in(value)[2]:
                found[key].function = function
    return found


def given_inputs(arm: Arm) -> dict[str, str]:
    """Hash each key that the arm sets, whether or not it decides anything."""
    sections = {name: section.given() for name, section in arm if isinstance(section, Settings)}
    return {key: _short(value) for key, value in _flattened("", sections)}


def locations_of(arm: Arm, stage: StageName, judged: bool = True) -> dict[str, str]:
    """Return the local paths that a stage's keys may name."""
    return {key: place for key, value in _keys(arm, stage, judged).items() if (place := _location(key, value))}


def counting_student(curate: CurateSettings, train: TrainSettings | None) -> TrainSettings | None:
    """Return the training whose tokens a curation counts, if there is a student."""
    if curate.student and (train is None or train.model != curate.student):
        return TrainSettings(model=curate.student, format=train.format if train else None)
    return train


class RecipeExpectation(Expectation):
    """Holds stored results to a recipe, and to the files that it names as they are now."""

    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe
        self._content = cache(lambda location: content_of(location, recipe.output_dir))

    def change(self, trial: Trial, stage: StageName, record: StageRecord) -> str | None:
        if record.inputs is None:
            return self._unlike_latest_seed(trial, stage, record)
        arm, stored = self.recipe.all_arms[trial.arm], record.inputs
        # `casekit curate` needs no section.
        is_implied = stage == "curate" and arm.data and not (arm.train or any(k.startswith("curate.") for k in stored))
        if not (_asks_for(arm, stage) or is_implied):
            # A command for other stages says nothing of this one's keys.
            causes = [self._edit(each, None) for each in stored.values()]
            causes.append(self._unlike_latest_seed(trial, stage, record))
        else:
            wanted = _keys(arm, stage, not isinstance(record, CurationRecord) or record.chosen_by is not None)
            # A value that was the default when the result was made is not among its inputs.
            used = dict(_flattened("", _settings_of(record)))
            new = [key for key, value in wanted.items() if used.get(key) != value]
            causes = [self._difference(key, stored.get(key), wanted) for key in dict.fromkeys([*stored, *new])]
        return ", and ".join(dict.fromkeys(filter(None, causes))) or None

    def remedy(self, trial: Trial, stage: StageName) -> str:
        arm = self.recipe.all_arms[trial.arm]
        if not _asks_for(arm, stage):
            return f"Run its recipe again, or delete {_place(trial, stage)} if you no longer want it."
        words = self.recipe.command or (str(self.recipe.output_dir / "recipe.yaml"),)
        chosen = [f"arm={trial.arm}"] if len(self.recipe.all_arms) > 1 else []
        return f"To renew it: {shlex.join(['casekit', 'run', *words, *chosen])}"

    def _unlike_latest_seed(self, trial: Trial, stage: StageName, record: StageRecord) -> str | None:
        """Where the recipe cannot say what a stage's keys should be, the arm's latest result does."""
        records = (read_record(replace(trial, seed=seed), stage) for seed in self.recipe.all_arms[trial.arm].seeds)
        latest = max(filter(None, records), key=lambda each: each.finished, default=record)
        default = Input(value="default")
        if isinstance(latest, EvaluationRecord) and isinstance(record, EvaluationRecord):
            is_alike = latest.setup == record.setup
        elif (ours := record.inputs) is not None and (theirs := latest.inputs) is not None:
            is_alike = all(ours.get(key, default).is_like(theirs.get(key, default)) for key in ours | theirs)
        else:
            one, other = (each.origin and each.origin["recipe"] | {"seeds": None} for each in (latest, record))
            is_alike = one == other
        return None if is_alike else "it was made with other settings than the arm's latest seed"

    def _difference(self, key: str, stored: Input | None, wanted: Mapping[str, Any]) -> str | None:
        location = _location(key, wanted.get(key))
        if stored and key in wanted and stored.value == _short(wanted[key]):
            return self._edit(stored, location)
        now = Input(value=_short(wanted.get(key)), content=self._content(location) if location else None)
        now.function = (location and file_in(wanted[key])[2]) or None
        if stored and stored.is_like(now) and (key in wanted or not stored.value):
            return None
        return f"{re.sub(r'[.][0-9]+$', '', key)} has changed"

    def _edit(self, stored: Input, location: str | None) -> str | None:
        """Say whether a file was edited. One that is not on this machine cannot be checked."""
        if stored.path is None:
            return None
        beside_run = os.path.normpath(self.recipe.output_dir.resolve() / stored.path)
        now = self._content(beside_run) or (location and self._content(location))
        return f"{Path(stored.path).name} has been edited" if now and now != stored.content else None


def _settings_of(record: StageRecord) -> Mapping[str, Any]:
    if isinstance(record, CurationRecord):
        return record.settings.to_dict()
    return {"evaluate": record.settings} if isinstance(record, EvaluationRecord) else {}


def _place(trial: Trial, stage: StageName) -> Path:
    curation = (trial.curated or trial.folder) / CURATION
    return {"curate": curation, "train": trial.model, "evaluate": trial.results}[stage]


def _asks_for(arm: Arm, stage: StageName) -> bool:
    return getattr(arm, stage) is not None and (stage == "evaluate" or arm.data is not None)


def _keys(arm: Arm, stage: StageName, judged: bool) -> dict[str, Any]:
    """Return the dotted keys that differ from their defaults, so that a key of a later version changes nothing."""
    sections: dict[str, Any]
    if stage == "generate":
        sections = {"data": _given(arm.data, {"part"}), "generate": _given(arm.generate)}
    elif stage == "curate":
        curate = arm.curate_or_default
        sections = {"data": _given(arm.data), "judge": _given(arm.judge if judged else None)}
        sections["curate"] = _given(curate, {"export", *curate.unused_keys})
        if curate.has_budget and arm.train and (student := counting_student(curate, arm.train)):
            deciding = ("model", "format", "chat_template_path") if student is arm.train else ("format",)
            sections["train"] = {key: value for key, value in _given(student).items() if key in deciding}
        elif curate.max_tokens and not (curate.student or judged):
            sections["judge"] = {key: value for key, value in _given(arm.judge).items() if key == "model"}
    elif stage == "train":
        sections = {"train": _given(arm.train), "data": _given(None if arm.curate else arm.data)}
    else:
        assert arm.evaluate
        unused = {"model"} if arm.train else set()
        sections = {"evaluate": _given(arm.evaluate, unused if arm.evaluate.case else {"judge", *unused})}
    if arm.generate and stage != "generate" and sections.get("data"):
        sections["generate"] = _given(arm.generate) | {"path": arm.require_data().path}
    return dict(_flattened("", sections))


def _given(settings: Settings | None, unused: set[str] | None = None) -> dict[str, Any]:
    return settings.deciding(unused or ()) if settings else {}


def _flattened(key: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, Mapping):
        # A section that is on with all its defaults differs from one that is off.
        if "." in key and not key.endswith(".judge"):
            yield key, True
        for name in value:
            yield from _flattened(f"{key}.{name}".lstrip("."), value[name])
    elif isinstance(value, list) and value and _NAMES_FILES.fullmatch(key):
        yield from ((f"{key}.{number}", each) for number, each in enumerate(value))
    else:
        yield key, value


def _short(value: Any) -> str:
    return fingerprint(value)[:16]


def _location(key: str, value: Any) -> str | None:
    """Return what may be a local path in a value: all of it, or the file of `NAME=FILE` or `FILE.py:FUNCTION`."""
    if not isinstance(value, str) or not _NAMES_FILES.fullmatch(key):
        return None
    _, file, function = file_in(value)
    is_built_in = not function and (".strategy" in key or ".filters" in key)
    return None if is_built_in else os.path.expanduser(file)  # noqa: PTH111


def content_of(location: str, run: Path, all_but: str | None = None) -> str | None:
    """Hash a local file, folder or glob. Return None if there is no such thing, as for a Hub id.

    Of a folder, the files of data and of models count, or else `all_but` those of one suffix.
    """
    path = Path(location)
    if (path / "config.json").is_file() and any(map(Path.exists, [*weights_of(path), *path.glob("*.bin")])):
        return Checkpoint(location).version
    if path.is_dir():
        inside = (each for each in path.rglob("*") if "/." not in f"/{each.relative_to(path).as_posix()}")
        files = [each for each in inside if (each.suffix != all_but if all_but else format_suffix(each) in _READ)]
        if run.resolve().is_relative_to(path.resolve()):
            files = [each for each in files if not each.resolve().is_relative_to(run.resolve())]
    else:
        files = [path] if path.exists() else list(map(Path, glob.glob(location, recursive=True)))  # noqa: PTH207
    hashes = [content_hash(file) for file in sorted(files) if file.is_file()]
    if not all_but and (card := path / "README.md").is_file() and (configs := _configs(card)):
        hashes.append(configs)
    return fingerprint(hashes) if hashes else None


def _configs(card: Path) -> Any:
    """Return the part of a dataset's card that says which of its files are read."""
    from huggingface_hub import metadata_load

    with suppress(OSError, ValueError, YAMLError):
        return (metadata_load(card) or {}).get("configs")
    return None
