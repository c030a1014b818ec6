"""A recipe file is data: without the user's consent it runs no code, and chooses no server for their key."""

from collections.abc import Mapping
from typing import Any

from casekit.errors import CasekitError
from casekit.recipe.values import SWITCHES
from casekit.settings import FromRecipeFile

# The arguments of transformers and vLLM that run a model's or the recipe's code, each with its harmless value.
_RUNS_CODE = {
    "trust_remote_code": False,
    "allow_all_kernels": False,
    "weights_only": True,
    **dict.fromkeys(["logits_processors", "worker_cls", "worker_extension_cls", "scheduler_cls"]),
}


def marked(value: Any, allow_code: bool, key: str = "") -> Any:
    """Mark a file's servers, and the keys that would run code. An override then replaces the mark with the value."""
    if isinstance(value, Mapping):
        return {name: marked(inner, allow_code, name) for name, inner in value.items()}
    runs_code = key in _RUNS_CODE and SWITCHES.get(str(value).lower(), value) not in (_RUNS_CODE[key], None)
    if (key == "base_url" and isinstance(value, str)) or (runs_code and not allow_code):
        return FromRecipeFile(value)
    return [marked(item, allow_code) for item in value] if isinstance(value, list) else value


def refuse_code(value: Any, key: str = "") -> None:
    if isinstance(value, Mapping | list):
        for name, inner in value.items() if isinstance(value, Mapping) else enumerate(value):
            refuse_code(inner, f"{key}.{name}".lstrip("."))
    elif isinstance(value, FromRecipeFile) and key.rpartition(".")[2] in _RUNS_CODE:
        raise CasekitError(
            f"The recipe sets {key}, which runs code that is not casekit's. If you have read and trust "
            "that code, add --allow-code to the command, or allow_code=True to casekit.run."
        )
