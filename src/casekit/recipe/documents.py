"""Recipes as nested mappings: from YAML files, from `key=value` words, and merged."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError

from casekit.errors import CasekitError

Document = dict[str, Any]

_WORDS = {"null": None, "true": True, "false": False}
# Only spellings that a number keeps: 007 and 1.10 may be names, and a numeric key converts them itself.
_NUMBER = re.compile(r"-?(?:0|[1-9]\d*)(?:\.\d*[1-9]|\.0|(?:\.\d+)?e-\d+)?")


def yaml() -> YAML:
    """YAML 1.2, in which `1e-5` is a number, `no` is a word and a repeated key is an error."""
    codec = YAML(typ="safe", pure=True)
    codec.default_flow_style = False
    codec.representer.sort_base_mapping_type_on_output = False
    return codec


def read_document(path: Path, extended_by: tuple[Path, ...] = ()) -> Document:
    if path.resolve() in extended_by:
        raise CasekitError(f"{path} extends itself, by way of {extended_by[-1]}. Remove one `extends`.")
    try:
        document = yaml().load(path.read_bytes())
    except OSError as error:
        raise CasekitError(f"Cannot read the recipe {path}: {error.strerror}. `casekit init` writes one.") from None
    except YAMLError as error:
        raise CasekitError(f"{path} is not valid YAML: {_problem(error)}") from None
    if not isinstance(document, dict):
        raise CasekitError(f"{path} is not a recipe: it must hold sections such as `data:` and `judge:`.")
    document = _placed(document, path.resolve().parent)
    bases = document.pop("extends", None) or []
    merged: Document = {}
    for base in bases if isinstance(bases, list) else [bases]:
        merged = merge(
            merged, read_document(path.parent / Path(str(base)).expanduser(), (*extended_by, path.resolve()))
        )
    return merge(merged, document)


def parse_overrides(words: Sequence[str]) -> Document:
    document: Document = {}
    for word in words:
        key, equals, text = word.partition("=")
        if not equals or not key:
            raise CasekitError(
                f"{word!r} is not of the form section.key=value. Only one recipe is taken, and it comes first."
            )
        value = _parse_value(key, text)
        for name in reversed(key.split(".")):
            value = {name: value}
        document = merge(document, value)
    return document


def merge(base: Mapping[str, Any], over: Mapping[str, Any]) -> Document:
    """Sections merge key by key; any other value, a list or null included, replaces."""
    merged = dict(base)
    for key, value in over.items():
        both = isinstance(value, Mapping) and isinstance(base.get(key), Mapping)
        merged[key] = merge(base[key], value) if both else value
    return merged


def _parse_value(key: str, text: str) -> Any:
    if not text:
        raise CasekitError(f"{key}= has no value. To unset it, write {key}=null.")
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    if _NUMBER.fullmatch(text) or (text[0] + text[-1]) in ("[]", "{}"):
        try:
            return yaml().load(text)
        except YAMLError as error:
            raise CasekitError(f"{key}: {text} is not a valid list or mapping: {_problem(error)}") from None
    return text


def _placed(value: Any, folder: Path) -> Any:
    """Paths are relative to where the command runs, unless they start from ${recipe_dir}."""
    if isinstance(value, dict):
        return {str(key): _placed(item, folder) for key, item in value.items()}
    if isinstance(value, list):
        return [_placed(item, folder) for item in value]
    return value.replace("${recipe_dir}", str(folder)) if isinstance(value, str) else value


def _problem(error: YAMLError) -> str:
    mark = getattr(error, "problem_mark", None)
    return f"{error.problem} (line {mark.line + 1})." if mark else str(error)  # type: ignore[attr-defined]
