"""Reading a benchmark's rows as questions. The columns decide how, so a file reads as its Hub original does."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from string import ascii_uppercase
from typing import Any, Self

from casekit.benchmarks.grading import gold_answer
from casekit.data.asking import Asking
from casekit.data.building import build_trace
from casekit.data.columns import KNOWN_NAMES, WHOLE_QUESTION, ColumnMapping
from casekit.data.fields import as_label, check_size, refuse_media, value_at
from casekit.data.options import gold_letter, options_in, with_options
from casekit.data.text_files import CSV_SUFFIXES, format_suffix
from casekit.errors import CasekitError
from casekit.notes import note
from casekit.runs.keys import fingerprint

BOXED_REQUEST = "Please reason step by step, and put your final answer within \\boxed{}."

Row = Mapping[str, Any]

# `correct` is AQuA's letter, but beside any other of these it is a verdict on some response.
_GOLD_COLUMNS = (*KNOWN_NAMES["gold"], "correct")
_GPQA_CHOICES = ("correct_answer", "incorrect_answer_1", "incorrect_answer_2", "incorrect_answer_3")
# To JSON, the starts of \frac, \boxed, \begin, \text and \times are control characters.
_SWALLOWED_BACKSLASH = re.compile(r"\x0crac|\x08(?:oxed|egin|inom)|\t(?:ext|imes)")
_NO_VALUE = re.compile(r"(?i:nan|#?n/a)|#[A-Z/0]+[!?]")
_DECIMAL_COMMA = re.compile(r"-?(?:0,\d+|[\d.\s]*\d,(?:\d\d?|\d{4,}))")
_MAX_WORDS = 30
_REQUEST = '\n\nEnd your response with "Answer: X", where X is the letter of the correct option.'


@dataclass(frozen=True)
class Question:
    text: str
    """All that the model is asked, the options included."""
    gold: str
    choices: tuple[str, ...] | None = None
    """In the order shown."""
    context: str = ""
    """What else tells it from another question of the same text."""

    @classmethod
    def of(cls, text: str, gold: str, choices: Sequence[str] | None = None, request: str = "") -> Self:
        """Make a question whose text shows its options, so that they are part of its identity."""
        if not (options := choices or options_in(text, gold)):
            return cls(text, gold)
        if sorted(listed := options_in(text, "A") or ()) == sorted(options):
            # The order that the model sees decides the letters.
            options = listed
        letter = gold_letter(gold, options)
        return cls(with_options(text, options) + request, letter, tuple(options))

    @cached_property
    def id(self) -> str:
        """A hash of what is asked, so that it is the same in every file and arm."""
        return fingerprint(" ".join(self.text.removesuffix(_REQUEST).split()) + self.context)[:16]


def is_gpqa(mapping: ColumnMapping) -> bool:
    """Whether the options have GPQA's columns, and so no order until they are asked."""
    return len(mapping.called(_GPQA_CHOICES)) == len(_GPQA_CHOICES)


class QuestionReader:
    def __init__(self, mapping: ColumnMapping) -> None:
        self._question = mapping.require("question", WHOLE_QUESTION)[0]
        self._gold = mapping.require("gold", _GOLD_COLUMNS)[0]
        self._asking = Asking(mapping, [self._question, self._gold])
        self._gpqa = mapping.called(_GPQA_CHOICES)
        self.is_gpqa = is_gpqa(mapping)

    @property
    def columns(self) -> list[tuple[str, str]]:
        """Each field, and the column that it is read from."""
        options = self._gpqa[1:] if self.is_gpqa else self._asking.options.names
        return [
            *(("question", name) for name in (self._asking.passage, self._asking.story, self._question) if name),
            ("answer", self._gpqa[0] if self.is_gpqa else self._gold),
            *(("choices", name) for name in options),
        ]

    def read(self, row: Row) -> Question:
        row = {**row, **{name: value_at(row, name) for name in (self._question, self._gold)}}
        trace = build_trace("", row, {"question": self._question}, {}, opened=False, formats=())
        refuse_media(row, trace)
        question = self._asking.with_story(trace.question.strip(), row)
        check_size(question, "", "", None)
        if self.is_gpqa:
            # Ordered by a hash of the question: the same in every run, and different between questions.
            order = sorted(range(len(self._gpqa)), key=lambda place: fingerprint([question, place]))
            shuffled = [_text(row, self._gpqa[place]) for place in order]
            return Question.of(question, ascii_uppercase[order.index(0)], shuffled, _REQUEST)
        gold = read_gold(row[self._gold])
        choices = self._asking.options.read(row, gold)
        return Question.of(question, gold, choices, _REQUEST if choices else "")


def read_gold(value: Any) -> str:
    if isinstance(value, dict) or (isinstance(value, list) and len(value) > 1):
        raise CasekitError("the gold answer is not one answer. Write it as one text, such as '1, 2'.")
    if _SWALLOWED_BACKSLASH.search(text := as_label(value) or ""):
        raise CasekitError(f"the gold answer {text[:40]!r} has a control character. In JSON, double each backslash.")
    if _NO_VALUE.fullmatch(text.strip()):
        raise CasekitError(f"the gold answer is {text!r}, a spreadsheet's mark for none. Give one, or remove the row.")
    return gold_answer(text)


def check_golds(questions: Collection[Question], source: str) -> None:
    """Warn of gold answers that only a grader model can match, and refuse those that have two readings."""
    if prose := sum(len(re.findall(r"(?<![\\\w])[a-zA-Z]{2,}", each.gold)) > _MAX_WORDS for each in questions):
        note(
            "%s: %d of %d gold answers are prose, which no response will match. Give bare or \\boxed answers.",
            source,
            prose,
            len(questions),
        )
    if format_suffix(Path(source)) in CSV_SUFFIXES and (
        commas := [each.gold for each in questions if _DECIMAL_COMMA.fullmatch(each.gold)]
    ):
        raise CasekitError(
            f"{source}: {len(commas)} gold answers, such as {commas[0]}, may be decimals or lists. Write a decimal "
            "with a point, and a list with a space after each comma."
        )


def _text(row: Row, column: str) -> str:
    if not isinstance(row[column], str | int | float) or not str(row[column]).strip():
        raise CasekitError(f"{column!r} is empty, or is not text. Fill it in, or remove the row.")
    return str(row[column]).strip()
