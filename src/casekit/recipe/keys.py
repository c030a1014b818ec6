"""The recipe's keys with their defaults and meanings, for the help and the docs."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, get_args

from pydantic.fields import FieldInfo

from casekit.judge.settings import JudgeSettings
from casekit.recipe.model import Arm
from casekit.settings import Settings


@dataclass(frozen=True)
class Key:
    name: str
    default: str
    meaning: str


_STRUCTURE = [
    Key("arms", "null", "Names, each with overrides of any section. Without it there is one arm, `default`."),
    Key("arm", "null", "Narrow the command to these arms."),
    Key("extends", "null", "In a file: the recipe that it builds on, relative to that file."),
]


def keys_of(sections: Sequence[str]) -> list[Key]:
    return [key for name in sections for key in (_STRUCTURE if name == "arms" else _walk(name, Arm.model_fields[name]))]


def _walk(name: str, field: FieldInfo) -> Iterator[Key]:
    kinds = [field.annotation, *get_args(field.annotation)]
    section = next((kind for kind in kinds if isinstance(kind, type) and issubclass(kind, Settings)), None)
    if field.description:
        yield Key(name, _shown(field), field.description)
    # The judges of evaluation take the keys of `judge`.
    if section and (section is not JudgeSettings or name == "judge"):
        for inner, inner_field in section.model_fields.items():
            yield from _walk(f"{name}.{inner}", inner_field)


def _shown(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    default: Any = field.get_default(call_default_factory=True)
    return json.dumps(default, default=str).replace('"', "")
