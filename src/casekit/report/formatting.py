"""The filters with which the page's templates format numbers and names."""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from casekit.evaluation.measures import HELD_OUT, amount, measure_of
from casekit.report.charts import minus
from casekit.runs.provenance import redact_paths


def figure(value: float | None, style: str = ",.0f", scale: float = 1) -> str:
    return "–" if value is None else minus(f"{scale * value:{style}}")


def percent(fraction: float | None) -> str:
    """Format a fraction. One that is not quite 0 or 1 is not rounded to it."""
    if fraction is None:
        return "–"
    return "<0.1%" if 0 < fraction < 0.0005 else ">99.9%" if 0.9995 <= fraction < 1 else f"{fraction:.1%}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def seeds(numbers: Sequence[int]) -> str:
    return f"seed{'s' if len(numbers) > 1 else ''} {', '.join(map(str, numbers))}"


def measure_name(comparison: Mapping[str, Any]) -> str:
    name = measure_of(comparison["measure"]).name.replace("_", " ")
    return name if comparison["benchmark"] == HELD_OUT else f"{comparison['benchmark']} {name}"


def gap(comparison: Mapping[str, Any]) -> str:
    unit = measure_of(comparison["measure"]).unit.split()[0]
    return f"{minus(amount(comparison, 'value'))}\N{NO-BREAK SPACE}{unit}"


def hue(colour: int | str) -> str:
    """Return the style sheet's class for a colour."""
    return f"arm-{colour % 8}" if isinstance(colour, int) else colour


FILTERS: dict[str, Callable[..., Any]] = {
    "figure": figure,
    "percent": percent,
    "counted": counted,
    "measure_name": measure_name,
    "gap": gap,
    "hue": hue,
    "short_name": redact_paths,
    "published": lambda settings: json.dumps(redact_paths(settings), indent=2, ensure_ascii=False),
}
