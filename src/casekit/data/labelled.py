"""Whether a name, or the labels of a row, say that it is from a gated benchmark."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from casekit.data.cells import bare_name
from casekit.data.endings import as_flag

_LONGEST_LABEL = 100
_QUOTED_LABEL = re.compile(r"""["']([^"'\s]{1,100})["']""")
# These name another benchmark, or say that GPQA's rows were taken out.
_NOT_THE_SOURCE = re.compile(r"super.?gpqa|(?<![a-z])(?:non?|wo|without).?gpqa", re.IGNORECASE)
RESPONSE_COLUMNS = ("thinking", "attempt", "messages", "prompt", "completion", "chosen", "rejected", "tools")


def is_gated(name: str) -> bool:
    """Whether the name holds that of GPQA, the one gated benchmark."""
    return "gpqa" in name.lower() and "gpqa" in _NOT_THE_SOURCE.sub("", name).lower()


def is_labelled(row: Mapping[str, Any], data: Mapping[str, Any] | None = None) -> bool:
    """Whether a row's id, another column or its source names a gated benchmark. `data` are the source's keys."""
    data = data or {}
    # In a mixture, an id begins with the name of the row's source.
    source = (data.get("sources") or {}).get(str(row.get("id")).partition("/")[0]) or data
    names = [Path(source.get("path") or "").name, source.get("name"), source.get("split")]
    labels = [value for name, value in row.items() if name not in ("question", *RESPONSE_COLUMNS)]
    has_its_columns = any(
        bare_name(name) == "incorrectanswer3" and value not in (None, "") for name, value in row.items()
    )
    return as_flag(row.get("gated")) is True or has_its_columns or _names_gated([*names, *labels])


def _names_gated(value: Any) -> bool:
    """Whether a value is a label that names a gated benchmark, or holds one, as a column of metadata may."""
    if isinstance(value, Mapping | list | tuple):
        return any(map(_names_gated, value.values() if isinstance(value, Mapping) else value))
    if not isinstance(value, str) or not is_gated(value):
        return False
    if len(value) <= _LONGEST_LABEL:
        return True
    return value.startswith(("{", "[")) and _names_gated(_QUOTED_LABEL.findall(value))
