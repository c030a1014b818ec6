"""A head: one linear function from a step's features to the log-odds that it passes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file
from scipy.special import expit

from casekit.errors import CasekitError
from casekit.judge.fitted.features import Features
from casekit.judge.fitted.states import Array


@dataclass(frozen=True)
class Head:
    states: Array
    measures: Array
    bias: Array

    def log_odds(self, features: Features) -> Array:
        states = features.states.reshape(len(features.states), -1)
        return states @ self.states.ravel() + features.measures @ self.measures + self.bias

    def predict(self, features: Features) -> Array:
        return expit(self.log_odds(features).astype(float))


def save_heads(path: Path, heads: Mapping[str, Head]) -> None:
    tensors = {f"{aspect}.{name}": value for aspect, head in heads.items() for name, value in vars(head).items()}
    save_file({name: np.ascontiguousarray(value, dtype=np.float32) for name, value in tensors.items()}, path)


def load_heads(path: Path, aspects: Sequence[str]) -> list[Head]:
    try:
        tensors = load_file(path)
        return [Head(*(tensors[f"{aspect}.{field.name}"] for field in fields(Head))) for aspect in aspects]
    except (OSError, SafetensorError, KeyError) as error:
        raise CasekitError(f"{path} is missing or damaged ({error}). Restore it, or run `casekit fit` again.") from None
