"""One model that is wanted: what decides it, and whether the run folder holds it already."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Any

import xxhash

from casekit.data.reading import TraceSource
from casekit.errors import CasekitError
from casekit.runs.files import first_damaged, weights_of
from casekit.runs.folder import TRAINING, Trial
from casekit.runs.keys import fingerprint
from casekit.runs.records import TrainingRecord
from casekit.runs.set_aside import places_of_seed
from casekit.training.batches import BatchLayout
from casekit.training.examples import Screen, TrainingSet, read_training_set
from casekit.training.held_out import held_out_source
from casekit.training.settings import TrainSettings
from casekit.training.student import Student, given_template

VERSION = 2
"""Raise it with any change to how rows become tokens, so that the tokens of finished models are checked again."""

# What these keys do shows in the trained tokens, or in the student's weights.
_SHOWN_ELSEWHERE = {"model", "format", "max_length", "overlong", "chat_template_path", "eos_token"}


@dataclass(frozen=True)
class TrainingJob:
    settings: TrainSettings
    source: TraceSource
    trial: Trial
    screen: Screen | None = None

    @cached_property
    def student(self) -> Student:
        return Student(self.settings)

    @cached_property
    def rows(self) -> TrainingSet:
        return read_training_set(self.source, self.student, self.screen)

    @property
    def key(self) -> str:
        """A hash of the files and settings as they are given. While it stays the same, nothing is tokenised."""
        settings, held_out = self.settings, held_out_source(self.settings)
        student = [self.student.checkpoint.version, given_template(settings)]
        rows = [self.source.version, self.screen and self.screen.identity, held_out and held_out.version]
        return fingerprint([VERSION, settings.deciding({"model", "held_out"}), student, rows, self.trial.seed])

    @cached_property
    def tokens_key(self) -> str:
        """A hash of the trained tokens, the effective settings, the student's weights and the seed."""
        return self._key_with(self.student.checkpoint.weights_version)

    def _key_with(self, weights: str) -> str:
        student = [weights, self.student.format.spec]
        return fingerprint([self._tokens_hash, effective_settings(self.settings), student, self.trial.seed])

    @cached_property
    def _tokens_hash(self) -> str:
        tokens = xxhash.xxh3_128()
        for example in self.rows.examples:
            tokens.update(len(example).to_bytes(8) + example.tokens.tobytes() + example.trained.tobytes())
        return tokens.hexdigest()

    @property
    def checkpoints(self) -> Path:
        # By the student's commit, which is known offline too, so that a training resumes on any node.
        return self.trial.checkpoints / self._key_with(self.student.checkpoint.version)[:16]

    def record_fields(self, check: Mapping[str, Any]) -> dict[str, Any]:
        """Return what a model's record says of the data and settings that gave its tokens."""
        trained = {example.id for example in self.rows.examples}
        too_long = {name: "it is longer than train.max_length" for name in self.rows.overlong if name not in trained}
        return {
            "key": None,
            "dataset_fingerprint": self.source.version,
            "settings": self.settings.model_dump(mode="json"),
            "deciding": deciding_settings(self.settings),
            # The record travels with the model, and the rows may be private.
            "check": {key: value for key, value in check.items() if key != "example"},
            "left_out": {row.id: row.reason for row in self.rows.unusable} | too_long,
            "overlong": self.rows.overlong,
        }

    def find(self) -> tuple[Path, TrainingRecord] | None:
        """Return where the run holds this very model, whole, and its record. It may be another arm's, or set aside."""
        models = [(place, record) for place in places_of_seed(self.trial) if (record := _whole_model(place / "model"))]
        return next((each for each in models if each[1].tokens_key == self.tokens_key), None)


def _whole_model(folder: Path) -> TrainingRecord | None:
    if first_damaged(weights_of(folder)):
        return None
    # Another arm's damaged record is no reason to stop this one.
    with suppress(CasekitError):
        return TrainingRecord.read(folder / TRAINING)
    return None


def deciding_settings(settings: TrainSettings) -> dict[str, Any]:
    """Return the keys that decide the model, without those that only repeat a default."""
    keys: dict[str, Any] = {"model_init_kwargs": {}, **settings.deciding({"held_out"})}
    if "gradient_accumulation_steps" not in keys:
        keys["global_batch_size"] = BatchLayout.of(settings, processes=1).global_size
    if settings.max_steps > 0:
        keys.pop("num_train_epochs", None)
    if passed := keys.keys() & settings.passed_through.keys() - {"gradient_accumulation_steps", "model_init_kwargs"}:
        from trl import SFTConfig

        keys = _without_defaults(keys, passed, SFTConfig)
    if settings.lora and (passed := set(settings.lora.model_extra or ())):
        from peft import LoraConfig

        keys["lora"] = _without_defaults(keys["lora"], passed, LoraConfig)
    return keys


def effective_settings(settings: TrainSettings) -> dict[str, Any]:
    """Return those of them that decide the optimisation."""
    keys = {key: value for key, value in deciding_settings(settings).items() if key not in _SHOWN_ELSEWHERE}
    keys["model_init_kwargs"].pop("revision", None)
    return keys | ({"max_length": settings.max_length} if keys.get("packing") else {})


def _without_defaults(keys: Mapping[str, Any], passed: set[str], config: type) -> dict[str, Any]:
    defaults = {each.name: each.default for each in fields(config) if each.name in passed}
    return {key: value for key, value in keys.items() if key not in defaults or value != defaults[key]}
