"""An aspect's head: one or more linear tests of a step's features, all of which the step must pass."""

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
    """[test, view, layer, width]."""
    measures: Array
    """[test, measure]."""
    bias: Array

    def predict(self, features: Features) -> Array:
        states = features.states.reshape(len(features.states), -1) @ self.states.reshape(len(self.bias), -1).T
        return expit((states + features.measures @ self.measures.T + self.bias).astype(float)).prod(1)


def save_heads(path: Path, heads: Mapping[str, Head]) -> None:
    tensors = {f"{aspect}.{name}": value for aspect, head in heads.items() for name, value in vars(head).items()}
    save_file({name: np.ascontiguousarray(value, dtype=np.float32) for name, value in tensors.items()}, path)


def load_heads(path: Path, aspects: Sequence[str]) -> list[Head]:
    try:
        tensors = load_file(path)
        return [Head(*(tensors[f"{aspect}.{field.name}"] for field in fields(Head))) for aspect in aspects]
    except (OSError, SafetensorError, KeyError) as error:
        raise CasekitError(f"{path} is missing or damaged ({error}). Restore it, or run `casekit fit` again.") from None
