"""Scorers, strategies and filters from outside the package: Python objects, entry points, or functions in a file."""

import sys
from collections.abc import Callable
from importlib.metadata import entry_points
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ValidationInfo

from casekit.errors import CasekitError
from casekit.settings import Bound, Location, file_in

Kind = Literal["scorers", "strategies", "filters"]
Plugin = Callable[..., Any]


class _FromFile(Bound):
    def __reduce__(self) -> tuple[Any, ...]:
        """Have another process run the file too, as it cannot import it by name."""
        return _load_file, (str(self),)


def _load_file(name: str) -> Bound:
    _, file, function = file_in(name)
    path = Path(file).expanduser()
    spec = spec_from_file_location(f"casekit_plugin_{path.stem}", path)
    if not (spec and spec.loader and path.is_file()):
        raise CasekitError(f"there is no file {file}. Check the path.")
    module = sys.modules[spec.name] = module_from_spec(spec)
    spec.loader.exec_module(module)
    if not callable(getattr(module, function, None)):
        raise CasekitError(f"{file} has no function {function!r}.")
    return _FromFile(name, getattr(module, function))


def _bind(value: Any, info: ValidationInfo) -> Any:
    if callable(value):
        function = getattr(value, "func", value)
        return Bound(f"<{getattr(function, '__qualname__', type(function).__qualname__)}>", value)
    if (loaded := info.context) is None or type(value) is not str or not file_in(value)[2]:
        return value
    return loaded.get(value) or loaded.setdefault(value, _load_file(value))


PluginName = Annotated[Location, BeforeValidator(_bind)]
"""A built-in name, an entry point's name, FILE.py:FUNCTION, or in Python the function itself."""


def installed_plugins(kind: Kind) -> set[str]:
    return entry_points(group=f"casekit.{kind}").names


def is_plugin(kind: Kind, name: str) -> bool:
    """Whether the name is a plugin's. No code is run to find out."""
    return name.startswith("<") or bool(file_in(name)[2]) or name in installed_plugins(kind)


def load_plugin(kind: Kind, name: str) -> Plugin:
    """Return the plugin of this name. Installing a package allows its code; a file needs the user's own consent."""
    if isinstance(name, Bound):
        return name.value
    if name.startswith("<"):
        raise CasekitError(f"{name} was an object of a Python program. Pass it again from Python.")
    if file_in(name)[2]:
        raise CasekitError(
            f"{name} is code, which casekit runs only if you allow it. If you have read and trust it, add "
            "--allow-code to the command, or allow_code=True to casekit.run."
        )
    return entry_points(group=f"casekit.{kind}")[name].load()


def version_of(plugin: Plugin) -> str | None:
    """Return the `version` that the plugin's author gave it. Without one, nothing that it computes is reused."""
    version = getattr(plugin, "version", None)
    return None if version is None else str(version)
