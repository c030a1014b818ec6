"""Which column holds which field of a trace."""

import re
from collections.abc import Mapping, Sequence

from casekit.errors import CasekitError
from casekit.settings import suggest
from casekit.traces.settings import TraceField

Columns = dict[TraceField, str]

# In order of preference.
KNOWN_NAMES: dict[TraceField, tuple[str, ...]] = {
    "id": ("id", "unique_id", "uuid", "question_id", "problem_id"),
    "question": ("question", "problem", "prompt", "instruction", "query", "input"),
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
    "response": ("response", "completion", "output", "model_output", "generation", "generated_solution"),
    "steps": ("steps", "model_output_step_format"),
    "messages": ("messages", "conversations", "conversation"),
    "gold": (
        "gold",
        "gold_answer",
        "correct_answer",
        "ground_truth_answer",
        "ground_truth",
        "expected_answer",
        "reference_answer",
        "final_answer",
        "answer",
        "ground_truth_solution",
        "solution",
    ),
    "system": ("system", "system_prompt"),
}
RESPONSE_FIELDS: tuple[TraceField, ...] = ("attempt", "response", "steps", "messages")


def find_columns(names: Sequence[str], given: Mapping[TraceField, str | None], source: str) -> Columns:
    """The columns that the user named, and for the other fields those with a known name."""
    for field, name in given.items():
        if name is not None and name not in names:
            raise CasekitError(f"data.columns.{field}: {source} has no column {name!r}. {suggest(name, names)}")
    columns: Columns = {field: name for field, name in given.items() if name is not None}
    free = [name for name in names if name not in columns.values()]
    settled = set(given)
    if any(field in columns for field in RESPONSE_FIELDS):
        # Whatever else looks like a response may be another model's.
        settled |= {*RESPONSE_FIELDS, "thinking"}
    for field, partner in (("thinking", "attempt"), ("attempt", "thinking")):
        if field in columns and partner not in given and (name := _partner(columns[field], partner, free)):
            columns[partner] = name
            settled.add(partner)

    def claim(field: TraceField, known: Sequence[str]) -> None:
        if name := _first(known, free):
            columns[field] = name
            free.remove(name)

    if not any(
        field in columns or (field not in settled and _first(KNOWN_NAMES[field], free)) for field in RESPONSE_FIELDS
    ):
        # These hold the gold answer, unless nothing else holds a response.
        claim("response", ("solution", "answer"))
        settled.add("response")
    for field, known in KNOWN_NAMES.items():
        if field not in settled:
            claim(field, known)

    for wanted, fields in (("question", ("question", "messages")), ("response", ("thinking", *RESPONSE_FIELDS))):
        if not any(field in columns for field in fields):
            raise CasekitError(
                f"{source} has no column known to hold the {wanted}. Its columns are: {', '.join(names)}. "
                f"Name the right one with data.columns.{wanted}=NAME"
            )
    return columns


def other_columns(names: Sequence[str], columns: Columns) -> list[str]:
    """Those to carry along. A second copy of the response is not one: after pruning it would be stale."""
    copies = {*KNOWN_NAMES["messages"]}
    return [name for name in names if name not in columns.values() and _plain(name) not in copies]


def _plain(name: str) -> str:
    return re.sub(r"[\s-]+", "_", name.strip().lower())


def _first(known: Sequence[str], names: Sequence[str]) -> str | None:
    for wanted in known:
        if matches := [name for name in names if _plain(name) == wanted]:
            return wanted if wanted in matches else matches[0]
    return None


def _partner(name: str, field: TraceField, free: Sequence[str]) -> str | None:
    """The same model's other part: `gemini_attempt` for `gemini_thinking_trajectory`."""
    model = next((model for model in ("gemini_", "deepseek_") if _plain(name).startswith(model)), "")
    known = [known for known in KNOWN_NAMES[field] if known.startswith(model or field)]
    return _first(known, free)
