"""Labelled steps, from our plain form and from the public sets."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

from casekit.data.asking import Asking
from casekit.data.cells import parse_list
from casekit.data.columns import KNOWN_NAMES, WHOLE_QUESTION, ColumnMapping
from casekit.data.endings import as_flag
from casekit.data.fields import check_size, value_at
from casekit.data.options import before_options
from casekit.data.reading import TraceSource
from casekit.data.rows import Row, load_rows
from casekit.data.scored import ScoredTrace
from casekit.data.settings import DataSettings
from casekit.data.trace import BadRow, Trace
from casekit.data.turn_steps import InContext
from casekit.errors import CasekitError
from casekit.judge.aspects import ASPECTS
from casekit.notes import note
from casekit.runs.keys import text_hash

Label = float | None
"""1 passes and 0 fails; a judge's probability lies between. None is unlabelled."""

_TURN_LABELS = {"1": 1.0, "0": 1.0, "-1": 0.0, "1.0": 1.0, "0.0": 1.0, "-1.0": 0.0}
_OTHER_COLUMNS = (
    "rating",
    "error_steps",
    "classification",
    "answer_correct",
    "model_output_answer_correctness",
    "final_answer_correct",
    "generator",
    "sections_labeled_info",
    "final_correct",
    "drawn_at_random",
    "contexts",
)


@dataclass(frozen=True)
class LabelledTrace:
    question: str
    steps: tuple[str, ...]
    labels: dict[str, list[Label]]
    source: str = ""
    """The file that it came from."""
    first_error_only: bool = False
    """Correctness is labelled up to the first wrong step, as in ProcessBench."""
    answer_correct: bool | None = None
    planted: Mapping[int, str] = field(default_factory=dict)
    """By step, the kind of fault that was put there on purpose."""
    thresholds: Mapping[str, float] = field(default_factory=dict)
    """The least passing label, where the labels are a judge's probabilities."""
    drawn_at_random: frozenset[tuple[str, int]] | None = None
    """In a file from the report: each (aspect, step) that was drawn at random. The other labels were picked."""
    for_any_aspect: bool = False
    """Whether each step has one label, which stands for every aspect."""

    def drawn_only(self) -> Self:
        """Keep only the labels that were drawn at random, where a review says which those are."""
        if (drawn := self.drawn_at_random) is None:
            return self
        labels = {
            aspect: [label if (aspect, step) in drawn else None for step, label in enumerate(column)]
            for aspect, column in self.labels.items()
        }
        return replace(self, labels=labels)

    def passes(self, aspect: str, step: int) -> bool | None:
        label = self.labels[aspect][step]
        return None if label is None else label >= self.thresholds.get(aspect, 0.5)

    def solution_passes(self, aspect: str) -> bool | None:
        """Whether every step passes; None where the labels leave that open."""
        verdicts = {self.passes(aspect, step) for step in range(len(self.labels.get(aspect, ())))}
        return False if False in verdicts else True if verdicts == {True} else None

    @cached_property
    def group(self) -> str:
        return group_of(self.question)


def group_of(question: str) -> str:
    """Return the same for one question however it is spaced, cased or punctuated, so that no fold leaks it."""
    return "".join(re.findall(r"\w+", question.casefold()))


def question_hash(question: str) -> str:
    return text_hash(group_of(before_options(question)))[:12]


def read_labels(data: DataSettings, aspects: Sequence[str], required: bool = True) -> list[LabelledTrace]:
    """`aspects` are the columns to look for beside the built-in three, and those that the file's `aspects` lists.

    Unless labels are `required`, a row may have none, as before a judge has shown what its aspects are.
    """
    rows = load_rows(data)
    mapping = ColumnMapping(rows, str(data.path), data.columns)
    if {"messages", "step_labels"} <= set(mapping.names):
        return [_labelled_turns(trace, str(data.path), aspects) for trace in TraceSource(data)]
    listed = [name for row in mapping.sample if isinstance(names := row.get("aspects"), list) for name in names]
    wanted = list(dict.fromkeys([*ASPECTS, *aspects, *map(str, listed)]))
    columns = _columns(mapping, wanted)
    mapping.announce(columns)
    unrelated, asking = _unrelated(mapping), Asking(mapping, [column for _, column in columns])
    traces = []
    for index, row in enumerate(rows):
        filled = {name: value for name, at in reversed(columns) if (value := value_at(row, at)) not in (None, "")}
        if isinstance(filled.get("question"), str):
            filled["question"] = asking.whole(filled["question"], row, None)
        try:
            traces.append(_labelled(filled, wanted, rows.where(index), unrelated))
            if required and not traces[-1].labels:
                raise CasekitError(f"it has no labels. Give a list of 0, 1 or null under one of: {', '.join(wanted)}.")
        except CasekitError as error:
            raise CasekitError(f"{rows.where(index)}: {error}") from None
    return traces


def _unrelated(mapping: ColumnMapping) -> set[str]:
    """Name the public sets' columns that mean something else beside the plain form, as their values show."""
    labels, ratings = (
        [row[name] for name in mapping.called([key]) for row in mapping.rows] for key in ("label", "rating")
    )
    is_own = {
        "label": any(str(each) in ("-1", "-1.0") for each in labels),
        "rating": all(_are_labels(parse_list(each)) for each in ratings if each not in (None, "")),
    }
    return {name for name in is_own if not is_own[name]}


def _are_labels(values: Any) -> bool:
    with suppress(CasekitError):
        return isinstance(values, list) and bool(_per_step(values, len(values), "rating"))
    return False


def _labelled_turns(trace: Trace | BadRow, source: str, aspects: Sequence[str]) -> LabelledTrace:
    """Read AgentProcessBench's labels. A turn has one, which stands for every aspect: -1 fails, and 0 and 1 pass."""
    if isinstance(trace, BadRow):
        raise CasekitError(trace.reason)
    scored, given = ScoredTrace.of(trace), parse_list(trace.columns["step_labels"])
    by_turn = (
        {str(place): str(label) for place, label in given.items() if label is not None}
        if isinstance(given, dict)
        else {}
    )
    if not by_turn or by_turn.keys() - set(map(str, scored.turns)) or set(by_turn.values()) - _TURN_LABELS.keys():
        raise CasekitError(
            f"{source}, row {trace.id}: `step_labels` must map the index of an assistant's message to 1, 0 or -1."
        )
    labels = [_TURN_LABELS.get(by_turn.get(str(place), "")) for place in scored.turns]
    by_aspect = dict.fromkeys([*ASPECTS, *aspects], labels)
    return LabelledTrace(scored.question, tuple(scored.steps), by_aspect, source, for_any_aspect=True)


def _columns(mapping: ColumnMapping, aspects: Sequence[str]) -> list[tuple[str, str]]:
    """Pair each name that `_labelled` looks up with its columns: several in order of preference, for a glob of sets."""
    question = mapping.require("question", WHOLE_QUESTION)
    try:
        steps = mapping.require("steps", (*KNOWN_NAMES["steps"], "sections"))
    except CasekitError as error:
        raise CasekitError(
            f"{error}\nA file of labels needs a list of steps in each row, and a label for each step. "
            "To test a judge on traces without labels, use `casekit check`."
        ) from None
    found = {
        "question": question,
        "steps": steps,
        **{name: mapping.called([name]) for name in (*aspects, *_FIRST_ERROR, *_OTHER_COLUMNS)},
    }
    return [(name, column) for name, columns in found.items() for column in columns]


def _labelled(row: Row, aspects: Sequence[str], where: str, unrelated: set[str]) -> LabelledTrace:
    question, steps = row.get("question"), parse_list(row.get("steps"))
    if not isinstance(question, str) or not question.strip() or not isinstance(steps, list) or not steps:
        raise CasekitError("labelled steps need a `question` and a list of `steps`. Fill them in, or remove the row.")
    steps = list(map(_step_text, steps))
    if not all(isinstance(step, str) for step in steps):
        raise CasekitError("every step must be text. Put each in quotes.")
    check_size(question, "", "".join(steps), steps)
    # In any file but the report's, a column of this name holds retrieved passages.
    if "drawn_at_random" in row and (contexts := parse_list(row.get("contexts"))):
        if not (isinstance(contexts, list) and list(map(type, contexts)) == [str] * (len(steps) + 1)):
            raise CasekitError("`contexts` must be a list of texts, one for the question and one for each step.")
        question, *steps = map(InContext, [question, *steps], contexts)

    labels = {aspect: _per_step(row[aspect], len(steps), aspect) for aspect in aspects if aspect in row}
    if labels:
        row = {name: value for name, value in row.items() if name not in unrelated}
    first_error = next((read(row[name]) for name, read in _FIRST_ERROR.items() if name in row), None)
    source = where.rpartition(", ")[0]
    if "rating" in row and "relevance" not in labels:
        labels["relevance"] = _per_step(row["rating"], len(steps), "rating")
    first_error_only = first_error is not None and "correctness" not in labels
    if first_error is not None and first_error_only:
        labels["correctness"] = _up_to_first_error(first_error, len(steps))
    if "error_steps" in row:
        aspect = _planted_aspect(str(row.get("classification", source.rpartition("/")[2])))
        labels[aspect] = _all_but(parse_list(row["error_steps"]), len(steps), where)
    if "sections_labeled_info" in row:
        labels = _section_labels(parse_list(row["sections_labeled_info"]), len(steps)) | labels
    return LabelledTrace(
        question, tuple(steps), labels, source, first_error_only, _answer_correct(row), drawn_at_random=_drawn(row)
    )


def _drawn(row: Row) -> frozenset[tuple[str, int]] | None:
    if "drawn_at_random" not in row:
        return None
    try:
        return frozenset((each["aspect"], int(each["step"])) for each in parse_list(row["drawn_at_random"]))
    except (TypeError, KeyError, ValueError):
        raise CasekitError(
            "`drawn_at_random` must be a list of mappings, each with an `aspect` and a `step`."
        ) from None


def _step_text(step: Any) -> Any:
    """MR-MATH gives a step as a list of lines, and DeltaBench as a section with its `content`."""
    if isinstance(step, list):
        return "\n".join(map(str, step))
    return step.get("content") if isinstance(step, dict) else step


def _section_labels(sections: Any, steps: int) -> dict[str, list[Label]]:
    """Read DeltaBench's labels, in which a usefulness of 1 passes but a correctness of 1 marks an error."""
    if not isinstance(sections, list) or not all(isinstance(section, dict) for section in sections):
        raise CasekitError("`sections_labeled_info` must be a list with a mapping for each section.")
    labels: dict[str, list[Label]] = {"relevance": [None] * steps, "correctness": [None] * steps}
    for section in sections:
        useful, wrong = (
            None if section.get(key) == "" else _label(section.get(key), key)
            for key in ("reasoning_usefulness", "reasoning_correctness")
        )
        if useful is None and wrong is None:
            continue
        number = section.get("section_number")
        if not re.fullmatch(r"\d+(\.0)?", str(number).strip()) or not 1 <= _step_number(number) <= steps:
            raise CasekitError(f"`sections_labeled_info` labels section {number!r}, but the sections are 1 to {steps}.")
        step = _step_number(number) - 1
        labels["relevance"][step] = useful
        labels["correctness"][step] = None if wrong is None else 1 - wrong
    return labels


def _per_step(values: Any, steps: int, column: str) -> list[Label]:
    """A label for each step; in place of one, a list of several raters' labels stands for their majority."""
    values = parse_list(values)
    if not isinstance(values, list) or len(values) != steps:
        found = f"{len(values)} labels" if isinstance(values, list) else repr(values)
        raise CasekitError(
            f"`{column}` has {found} for {steps} steps. Give one label, or one list of raters' labels, a step."
        )
    return [_majority(value, column) if isinstance(value, list) else _label(value, column) for value in values]


def _label(value: Any, column: str) -> Label:
    # NaN is how pandas writes a missing number.
    if value is None or str(value).strip().lower() == "nan":
        return None
    if (passes := as_flag(value)) is None:
        raise CasekitError(f"`{column}` holds {value!r}. A label is 1 (passes), 0 (fails) or null.")
    return float(passes)


def _majority(votes: list[Any], column: str) -> Label:
    cast = [label for vote in votes if (label := _label(vote, column)) is not None]
    return None if 2 * sum(cast) == len(cast) else float(2 * sum(cast) > len(cast))


def _step_number(value: Any) -> int:
    if isinstance(value, bool) or not re.fullmatch(r"-?\d+(\.0)?", str(value).strip()):
        raise CasekitError(f"the first wrong step is given as {value!r}, which is not a step's number.")
    return int(float(value))


def _counted_from_one(value: Any) -> int:
    if str(value).strip().upper() == "N/A":
        return -1
    if (number := _step_number(value)) < 1:
        raise CasekitError(f"the first wrong step is {number}, but this column counts from 1 and has N/A for none.")
    return number - 1


# Each gives the first wrong step counted from 0, or -1 where there is none.
_FIRST_ERROR: dict[str, Callable[[Any], int]] = {
    "label": _step_number,
    "model_output_solution_first_error_step": _counted_from_one,
}


def _up_to_first_error(first: int, steps: int) -> list[Label]:
    if not -1 <= first < steps:
        raise CasekitError(f"its first wrong step is not among its {steps} steps.")
    return [1.0 if first < 0 or step < first else 0.0 if step == first else None for step in range(steps)]


def _planted_aspect(kind: str) -> str:
    """PRMBench names the kind of fault in a column or in the file's name."""
    for word, aspect in {"redunden": "relevance", "redundan": "relevance", "contradiction": "coherence"}.items():
        if word in kind.lower():
            return aspect
    raise CasekitError(
        "`error_steps` does not say which aspect fails. Put `redundancy` or `contradiction` in the file's name or in a "
        "`classification` column, or give a list of labels under the aspect's name."
    )


def _all_but(errors: Any, steps: int, where: str) -> list[Label]:
    if not isinstance(errors, list):
        raise CasekitError(f"`error_steps` is {errors!r}, not a list of step numbers counted from 1.")
    wrong = {_step_number(number) for number in errors}
    if beyond := sorted(number for number in wrong if not 1 <= number <= steps):
        note("%s: `error_steps` names step %s of %d, which is ignored.", where, beyond[0], steps)
    return [float(step not in wrong) for step in range(1, steps + 1)]


def _answer_correct(row: Row) -> bool | None:
    if "model_output_answer_correctness" in row:
        return str(row["model_output_answer_correctness"]).strip().lower() == "correct"
    for column in ("answer_correct", "final_correct"):
        if column in row:
            return as_flag(_label(row[column], column))
    # The ProcessBench-style copy of MR-GSM8K names no generator, and its flag only repeats whether a step is wrong.
    if "final_answer_correct" in row and "generator" in row:
        return as_flag(_label(row["final_answer_correct"], "final_answer_correct"))
    return None
