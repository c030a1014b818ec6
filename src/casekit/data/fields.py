"""Reading and checking the single values of a row."""

import math
import re
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any, Literal

from casekit.data.cells import MAX_CHARACTERS, parse_list
from casekit.data.settings import TraceField
from casekit.data.steps import split_steps
from casekit.data.trace import Trace, as_json
from casekit.errors import CasekitError

Row = Mapping[str, Any]
Field = TraceField | Literal["input"]
"""`input` is the second half of an Alpaca `instruction`."""
Columns = dict[Field, str]

# A trace of 32,768 tokens has about 1,000 steps.
MAX_STEPS = 20_000

_FIGURE = re.compile(r"[-$€£]?[\d\s.,']*%?|=[A-Z]+\(.*")
_TOTAL = re.compile(
    r"(?:(?:grand |sub-? ?)?total[es]?|sum|summe|gesamt|average|mean|overall|итого|合[计計]|[总總][计計]|小[计計])"
    r"(?: (?:rows|questions|count|score|correct))? ?(?:[:：] ?\d*)?(?:\(\d+(?: \w+)?\))?[:：]?",
    re.IGNORECASE,
)


def refuse_media(row: Row, trace: Trace) -> None:
    for name in ("images", "image", "videos", "audios"):
        if row.get(name) and any(f"<{name.removesuffix('s')}>" in (text or "") for text in trace.content):
            raise CasekitError(f"it refers to what {name!r} holds, and only text is read.")


def refuse_total(question: str, row: Row) -> None:
    """Refuse a spreadsheet's row of totals: a label, as the question or the first cell, and no other words."""
    labels = [text for text in (question.strip(), str(next(iter(row.values()))).strip()) if _TOTAL.fullmatch(text)]
    cells = (str(value).strip() for value in row.values() if value is not None)
    if labels and all(cell in labels or _FIGURE.fullmatch(cell) for cell in cells):
        raise CasekitError("it is a spreadsheet's row of totals, not a question. Remove the row.")


def refuse_history(row: Row, columns: Columns) -> None:
    if "history" in columns and as_label(parse_list(row[columns["history"]])):
        raise CasekitError(
            f"{columns['history']!r} holds earlier turns. Give the whole conversation as one list of `messages`. "
            "If it holds something else, map the field `history` to null."
        )


def check_size(question: str, thinking: str, attempt: str, steps: Sequence[str] | None) -> None:
    if (size := len(question) + len(thinking) + len(attempt)) > MAX_CHARACTERS:
        raise CasekitError(f"it has {size:,} characters, and the limit is {MAX_CHARACTERS:,}. Shorten or remove it.")
    # Lines bound the number of steps, and are much cheaper to count.
    if thinking.count("\n") + attempt.count("\n") + len(steps or ()) + 2 > MAX_STEPS:
        count = len(split_steps(thinking)) + len(steps or split_steps(attempt))
        if count > MAX_STEPS:
            raise CasekitError(f"it has {count:,} steps, and the limit is {MAX_STEPS:,}. Shorten or remove it.")


def is_content_parts(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(part, dict) and "type" in part for part in value)


def as_text(value: Any, column: str) -> str:
    if isinstance(value, list) and len(value) <= 1:
        value = value[0] if value else ""
    if isinstance(value, list):
        raise CasekitError(
            f"{column!r} is a list of {len(value)}. Give one text a row, or name it as data.columns.steps."
        )
    if isinstance(value, dict | bytes):
        raise CasekitError(f"{column!r} is not text. Name the right column, or a field in it as {column}.FIELD.")
    return value if isinstance(value, str) else as_label(value) or ""


def as_label(value: Any) -> str | None:
    """Return an id or a gold answer as text."""
    if isinstance(value, list) and len(value) <= 1:
        return as_label(value[0]) if value else None
    if isinstance(value, float):
        # A column of integers with a gap is often saved as floats, and a grader reads 1e-05 as a multiple of e.
        return None if math.isnan(value) else format(Decimal(str(value)).normalize(), "f")
    if isinstance(value, list | dict):
        return as_json(value)
    return None if value is None or not str(value).strip() else str(value)


def value_at(row: Row, name: str) -> Any:
    """Return a column's value, or a nested field's by its dotted name, in which a number is a place in a list."""
    if name in row:
        return row[name]
    column, _, path = name.partition(".")
    value = row.get(column)
    for key in path.split("."):
        value = _inside(parse_list(value), key)
    return value


def _inside(value: Any, key: str) -> Any:
    if isinstance(value, list) and key.isdecimal():
        return value[int(key)] if int(key) < len(value) else None
    if isinstance(value, list):
        items = [item.get(key) if isinstance(item, dict) else None for item in value]
        return items if any(item is not None for item in items) else None
    return value.get(key) if isinstance(value, dict) else None


def ready_steps(value: Any, attempt: str, column: str) -> tuple[str, ...] | None:
    if not (value := parse_list(value)):
        return None
    if isinstance(value, list):
        value = ["\n".join(map(str, step)) if isinstance(step, list) else step for step in value]
    if not isinstance(value, list) or not all(isinstance(step, str) for step in value):
        raise CasekitError(f"{column!r} is not a list of texts. If it holds no steps, set data.columns.steps=null")
    if "".join(value) == attempt:
        return tuple(value)
    if attempt.strip() and "".join(attempt.split()) != "".join("".join(value).split()):
        raise CasekitError(
            f"the steps in {column!r} are not the response's text. Set data.columns.steps=null to read the response, "
            f"or data.columns.steps={column} to read the steps."
        )
    return (*(step if step.endswith("\n") else step + "\n\n" for step in value[:-1]), value[-1])
