"""Mapping fields to a table's columns, for traces, labels, benchmarks and evaluation outputs alike."""

import logging
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import islice
from typing import Any

from casekit.data.cells import bare_name
from casekit.data.fields import Columns, value_at
from casekit.data.formats import known_formats
from casekit.data.rows import Row, Rows, load_rows
from casekit.data.settings import DataSettings, TraceField
from casekit.errors import CasekitError
from casekit.progress import is_first_process
from casekit.settings import suggest

logger = logging.getLogger(__name__)

SAMPLE_ROWS = 200
"""How many of a source's first rows decide how it is read."""

WHOLE_QUESTION = ("question", "problem", "prompt", "query", "body.messages", "doc.question", "doc.problem", "doc.query")
"""The known names but for `instruction` and `input`, each of which may hold only half of it."""

# In order of preference.
KNOWN_NAMES: dict[TraceField, tuple[str, ...]] = {
    "id": ("id", "unique_id", "uuid", "question_id", "problem_id"),
    "question": (
        "question",
        "problem",
        "prompt",
        "instruction",
        "query",
        "input",
        *WHOLE_QUESTION[4:],
        "responses_create_params.input",
    ),
    "thinking": (
        "thinking",
        "deepseek_thinking_trajectory",
        "gemini_thinking_trajectory",
        "thinking_trajectories",
        "deepseek_reasoning",
        "reasoning_content",
        "reasoning",
        "complex_cot",
    ),
    "attempt": ("attempt", "deepseek_attempt", "gemini_attempt", "deepseek_solution"),
    "response": (
        *("response.body.choices", "response.choices", "response.body.output", "response.output"),
        *("response", "completion", "output", "generation", "generated_solution"),
    ),
    "steps": ("steps", "model_output_step_format"),
    "messages": ("messages", "conversations", "conversation"),
    "gold": (
        "gold",
        "gold_answer",
        "correct_answer",
        "ground_truth_answer",
        "ground_truth.target",
        "ground_truth",
        "expected_answer",
        "reference_answer",
        "answer_key",
        "gt",
        "target",
        "final_answer",
        "answer",
        "ground_truth_solution",
        "solution",
        "reward_model.ground_truth",
        "doc.choices",
        "gts",
    ),
    "system": ("system", "system_prompt", "responses_create_params.instructions"),
    "tools": ("tools", "functions", "body.tools", "metadata.tools", "responses_create_params.tools"),
    "history": ("history", "chat_history", "conversation_history", "dialogue_history", "prev_messages"),
}
_MAX_LISTED = 8
_FIELD_WORDS = {"gold": "reference answer", "attempt": "solution", "system": "system prompt"}


class ColumnMapping:
    """Finds each field's column: the one that the user named, or else the first with a known name."""

    def __init__(
        self,
        rows: Rows,
        source: str,
        given: Mapping[TraceField, str | None],
        key: str = "data.columns",
        needs: str = "",
        delimiters: Sequence[str] | None = None,
    ) -> None:
        """For refusals, `key` is the recipe key of `given`, if any, and `needs` is what the source must have."""
        self.rows, self.source, self.given, self.key, self.needs = rows, source, given, key, needs
        self.names, self.formats = rows.schema.names, known_formats(delimiters)
        self.sample = list(islice((row for row in rows.scan(range(len(rows))) if isinstance(row, dict)), SAMPLE_ROWS))
        for field, name in given.items():
            if name is None:
                continue
            if name not in self.names and not self.values(name):
                raise CasekitError(f"{key}.{field}: {source} has no column {name!r}. {suggest(name, self._paths())}")
            if field == "gold" and (inner := [path for path in self._paths() if path.startswith(f"{name}.")]):
                raise CasekitError(f"{key}.gold: {name!r} holds mappings. Name one of: {', '.join(inner)}.")

    @classmethod
    def of(cls, settings: DataSettings) -> "ColumnMapping":
        """Open a source. Whatever the limit, the same rows decide how it is read: a trial must read as the full run."""
        rows = load_rows(settings.model_copy(update={"limit": settings.limit and max(settings.limit, SAMPLE_ROWS)}))
        return cls(rows, str(settings.path), settings.columns, delimiters=settings.delimiters)

    def values(self, name: str) -> list[Any]:
        """Return the column's values in the sample, without the missing ones."""
        return [value for row in self.sample if (value := value_at(row, name)) is not None]

    def called(self, known: Iterable[str]) -> list[str]:
        """Return the columns with any of these names, in that order. A dotted name is a nested field."""
        found: list[str] = []
        for wanted in known:
            if "." in wanted:
                found += [wanted] if wanted.partition(".")[0] in self.names and self.values(wanted) else []
            else:
                found += sorted((name for name in self.names if same_name(name, wanted)), key=wanted.__ne__)
        return found

    def require(self, field: TraceField, known: Iterable[str]) -> list[str]:
        """Return the columns that may hold the field, in order of preference; refuse a source with none."""
        if found := [name] if (name := self.given.get(field)) else self.called(known):
            return found
        raise self.missing(field)

    def missing(self, field: TraceField) -> CasekitError:
        remedy = f"Name the right one with {self.key}.{field}=NAME" if self.key else "Rename the right one."
        if sum(bool(re.fullmatch(r"column_\d+", name)) for name in self.names) * 2 >= len(self.names) > 1:
            remedy = "Put the column names in the first row, with no title above them."
        if "custom_id" in self.names and self.called(["response.body"]):
            remedy = f"A batch's output holds only responses: join each row's {field} to it by custom_id."
        return CasekitError(
            f"{self.source} {self.needs and f'needs {self.needs}, but '}has no column known to hold the {field}. "
            f"Its columns are: {_listed(self._paths(), 40)}. {remedy}"
        )

    def refuse_two_names(self, columns: Columns) -> None:
        """Refuse joined files that name one field in two ways, as rows with the second name would seem to lack it."""
        for field in KNOWN_NAMES.keys() & columns.keys():
            own = columns[field] if columns[field] in self.names else columns[field].partition(".")[0]
            for rival in self.called(KNOWN_NAMES[field]):
                is_free = rival in self.names and rival not in columns.values()
                if is_free and not any({rival, own} <= layout for layout in self.rows.layouts):
                    raise CasekitError(
                        f"{self.source} has the {field} under {own!r} in some rows and under {rival!r} in others. "
                        "Rename one of them."
                    )

    def announce(self, columns: Iterable[tuple[str, str]], note: str = "") -> None:
        """Say which column was taken for which field, unless that is plain. A wrong guess would show nowhere else."""
        read = list(columns)
        others = [name for name in self.names if all(name != column for _, column in read)]
        if note or any(field != column for field, column in read):
            matched = ", ".join(f"{_FIELD_WORDS.get(field, field)} from {column!r}" for field, column in read)
            rest = f"Other columns: {_listed(others, _MAX_LISTED)}. " if others else ""
            _log_once(f"Reading {self.source}, with the {matched}. {rest}{note}".rstrip())

    def _paths(self) -> list[str]:
        return [*self.names, *dict.fromkeys(path for row in self.sample[:1] for path in _nested_names(row))]


def _nested_names(row: Row, depth: int = 3) -> Iterator[str]:
    for name, value in row.items():
        if isinstance(value, dict) and depth:
            yield from (f"{name}.{inner}" for inner in (*value, *_nested_names(value, depth - 1)))


def _listed(names: Sequence[str], limit: int) -> str:
    return ", ".join(names[:limit]) + ", ..." * (len(names) > limit)


@cache
def _log_once(message: str) -> None:
    """Log a message once, though a command opens a source for each arm and stage, in each of its processes."""
    if is_first_process():
        logger.info(message)


def plain_name(name: str) -> str:
    return re.sub(r"[\s-]+", "_", name.strip().lower())


def same_name(name: str, known: str) -> bool:
    return bare_name(name) == bare_name(known)
