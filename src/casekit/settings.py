"""The base of every recipe section, and plain messages for values that do not fit one."""

import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from difflib import get_close_matches
from glob import iglob
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    PlainSerializer,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    model_validator,
)

from casekit.errors import CasekitError

Fault = Mapping[str, Any]
"""One of the errors in a `ValidationError`."""

_EXPECTS = "Input should be "
_OTHER_TYPE = ("_type", "_parsing", "literal_error")
# pydantic puts the name of each type that it tried among the names of the keys.
_TYPE_NAME = re.compile(r"constrained-\w+|[\w-]*\[.*\]|bool|int|float|str")
_KINDS = {
    "bool": "true or false",
    "int": "a whole number",
    "float": "a number",
    "list": "a list",
    "tuple": "a list",
    "dict": "a mapping",
    "model": "a section of keys",
}


def _expand_home(value: Any) -> Any:
    return str(Path(value).expanduser()) if isinstance(value, Path) or str(value).startswith("~") else value


class Bound(str):
    """A name in a recipe, bound to the Python object that it stands for: a plugin, or data in memory.

    Only the name is saved. One in angle brackets was an object of the caller's, and cannot be opened again.
    """

    value: Any

    def __new__(cls, name: str, value: Any) -> Self:
        bound = super().__new__(cls, name)
        bound.value = value
        return bound

    def __reduce__(self) -> tuple[Any, ...]:
        return Bound, (str(self), self.value)


class Incidental:
    """Marks, in `Annotated`, a key that decides speed, cost or place, and cannot change a result."""


class FromRecipeFile(str):
    """A value that a recipe file set, and not the user's own command. The file may be a stranger's."""


def _keep_bound(value: Any, validate: ValidatorFunctionWrapHandler) -> Any:
    return value if isinstance(value, Bound | FromRecipeFile) else validate(_expand_home(value))


Location = Annotated[str, WrapValidator(_keep_bound), PlainSerializer(str, return_type=str)]
"""A Hub id, a local path or a server's address."""

LocalPath = Annotated[Path, BeforeValidator(lambda value: Path(str(value)).expanduser())]


def is_local(location: str) -> bool:
    """Whether a name is local. `models/student` has the form of a Hub id too, so the disk decides."""
    if re.match(r"/[^/\s]|~/|\.\.?/|<", location) or os.path.lexists(location):
        return True
    return next(iglob(location, recursive=True), None) is not None  # noqa: PTH207


def file_in(value: str) -> tuple[str, str, str]:
    """Return the name, file and function of NAME=FILE or FILE.py:FUNCTION. Any other value is all file."""
    if in_file := re.fullmatch(r"(.+\.py):(\w+)", value):
        return "", in_file[1], in_file[2]
    named = re.fullmatch(r"([\w.-]+)=(.+)", value)
    # A partitioned dataset has folders such as split=train.
    return (named[1], named[2], "") if named and not is_local(value) else ("", value, "")


def as_list(value: Any) -> Any:
    """Let `key=a` and `key=a,b` stand for lists on the command line."""
    if isinstance(value, str):
        return [part.strip() for part in value.split(",")]
    return [value] if isinstance(value, int | float) else value


def as_entries(value: Any) -> Any:
    """Read a list of names or files, in which YAML's `name: path` stands for `name=path`."""
    entries: list[str] = []
    for entry in items if isinstance(items := as_list(value) or [], list | tuple) else [items]:
        entries += [f"{name}={path}" for name, path in entry.items()] if isinstance(entry, Mapping) else [str(entry)]
    return entries


def section_or(key: str | None = None) -> BeforeValidator:
    """Let `true` stand for a section with its defaults, `false` for none, and a plain value for its main key."""

    def section(value: Any) -> Any:
        if isinstance(value, bool):
            return {} if value else None
        return value if key is None or value is None or isinstance(value, Mapping | Settings) else {key: value}

    return BeforeValidator(section)


def suggest(name: str, known: Iterable[str]) -> str:
    """Suggest the nearest known name, or list them all."""
    choices = sorted(known)
    nearest = get_close_matches(name.lower(), choices, n=1)
    return f"Did you mean {nearest[0]!r}?" if nearest else f"The choices are: {', '.join(choices)}."


class Settings(BaseModel):
    """A recipe section. The docstring under a field is its line in `casekit VERB --keys` and in the docs."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        use_attribute_docstrings=True,
        coerce_numbers_to_str=True,
        defer_build=True,
        protected_namespaces=(),
    )

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, values: Any) -> Any:
        if isinstance(values, Mapping) and cls.model_config["extra"] == "forbid":
            for key in values:
                if key not in cls.model_fields:
                    raise ValueError(f"unknown key {key!r}. {suggest(str(key), cls.model_fields)}")
        return values

    def is_incidental(self, key: str) -> bool:
        return key in type(self).model_fields and Incidental in type(self).model_fields[key].metadata

    def given(self, unused: Collection[str] = ()) -> dict[str, Any]:
        """Return the keys that a recipe needs to give these settings."""
        return self.model_dump(mode="json", exclude_defaults=True, exclude=set(unused))

    def deciding(self, unused: Collection[str] = ()) -> dict[str, Any]:
        """Return the keys that can change a result and differ from their defaults, so that a new key changes none."""
        return {
            key: _deciding(getattr(self, key), value)
            for key, value in self.given(unused).items()
            if not self.is_incidental(key)
        }

    @classmethod
    def parse(cls, values: Mapping[str, Any], section: str = "", plugins: dict[str, Bound] | None = None) -> Self:
        """Validate, and on failure raise one message that names each bad key.

        Code from a file runs only if `plugins` is given. That keeps what is loaded, for the recipe's other arms.
        """
        try:
            return cls.model_validate(values, context=plugins)
        except ValidationError as error:
            raise CasekitError("\n".join(_describe_all(error.errors(), section))) from None


def _deciding(inner: Any, given: Any) -> Any:
    if isinstance(inner, tuple):
        return list(map(_deciding, inner, given))
    return inner.deciding() if isinstance(inner, Settings) else given


def _describe_all(faults: Iterable[Fault], section: str) -> Iterator[str]:
    """Describe each bad key once, though pydantic reports it for every type that the key may have."""
    by_key: dict[str, list[Fault]] = {}
    for fault in faults:
        parts = (str(part) for part in (section, *fault["loc"]) if part != "")
        by_key.setdefault(".".join(part for part in parts if not _TYPE_NAME.fullmatch(part)), []).append(fault)
    for key, alternatives in by_key.items():
        # A value with a fault inside it was meant as the mapping or list that it is.
        if not any(other.startswith(f"{key}.") for other in by_key) or alternatives[0]["type"] == "value_error":
            yield _describe(key, alternatives)


def _describe(key: str, alternatives: Sequence[Fault]) -> str:
    if alternatives[0]["loc"][-1:] == ("[key]",):
        section, _, name = key.rpartition(".")
        return f"{section}: unknown key {name!r}. It takes {_expectation(alternatives[0])}."
    fault = next((each for each in alternatives if not each["type"].endswith(_OTHER_TYPE)), None)
    if fault is None:
        kinds = " or ".join(dict.fromkeys(map(_expectation, alternatives)))
        value = alternatives[0]["input"]
        return f"{key} must be {kinds}, not {value!r}.{_as_fraction(value) if 'a number' in kinds else ''}"
    if fault["type"] == "missing":
        return f"{key} is not set. Add it to the recipe, or pass {key}=..."
    if fault["type"] == "value_error":
        return f"{key or 'recipe'}: {fault['ctx']['error']}"
    if not fault["msg"].startswith(_EXPECTS):
        return f"{key}: {fault['msg']}, not {fault['input']!r}."
    is_fraction = 1 in (fault.get("ctx", {}).get(bound) for bound in ("lt", "le"))
    hint = _as_fraction(f"{fault['input']}%") if is_fraction else ""
    return f"{key} must be {_expectation(fault)}, not {fault['input']!r}.{hint}"


def _expectation(fault: Fault) -> str:
    """Say what pydantic expected, without its own and Python's names for things."""
    return _KINDS.get(fault["type"].partition("_")[0]) or str(fault["msg"]).removeprefix(_EXPECTS)


def _as_fraction(value: Any) -> str:
    percent = re.fullmatch(r"([1-9]\d?(?:\.\d+)?)%", str(value))
    return f" For {value}, write {float(percent[1]) / 100:g}." if percent and float(percent[1]) >= 2 else ""
