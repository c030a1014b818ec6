"""A benchmark's rows as questions. The columns decide how a row is read, so a file reads as its Hub original does."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from string import ascii_uppercase
from typing import Any

from casekit.benchmarks.choices import letters_for
from casekit.benchmarks.grading import gold_answer
from casekit.errors import CasekitError
from casekit.runs.files import fingerprint

Row = Mapping[str, Any]

_QUESTION_COLUMNS = ("question", "problem", "prompt")
_GOLD_COLUMNS = ("gold", "correct_answer", "answerKey", "correct", "gt", "final_answer", "answer")
_CHOICE_COLUMNS = ("choices", "options")
_GPQA_CHOICES = ("Correct Answer", "Incorrect Answer 1", "Incorrect Answer 2", "Incorrect Answer 3")


@dataclass(frozen=True)
class Question:
    text: str
    """All that the model is asked, the options included."""
    gold: str
    choices: tuple[str, ...] | None = None
    """In the order shown."""

    @cached_property
    def id(self) -> str:
        """Follows from the text, so that it is the same in every file and arm."""
        return fingerprint(self.text)[:16]


def is_gpqa(columns: Sequence[str]) -> bool:
    return {"Question", *_GPQA_CHOICES} <= set(columns)


def question_reader(columns: Sequence[str], source: str) -> Callable[[Row], Question]:
    if is_gpqa(columns):
        return _read_gpqa
    if {"Body", "Question", "Answer"} <= set(columns):
        return _read_svamp
    question = _column(columns, _QUESTION_COLUMNS)
    gold = _column(columns, _GOLD_COLUMNS)
    choices = _column(columns, _CHOICE_COLUMNS)
    if not question or not gold:
        raise CasekitError(
            f"{source} needs a `question` and an `answer` column. Its columns are: {', '.join(columns)}. Rename them."
        )

    def read(row: Row) -> Question:
        if choices and row[choices]:
            return _multiple_choice(_text(row, question), read_choices(row[choices]), gold_answer(row[gold]))
        if isinstance(row[gold], list | dict):
            raise CasekitError(f"{gold!r} is not one answer. Write it as one text, such as '1, 2'.")
        return Question(_text(row, question), gold_answer(row[gold]))

    return read


def read_choices(value: Any) -> tuple[str, ...]:
    """From a list, AQuA's list of "A)...", CommonsenseQA's labels and texts, or a mapping of letters."""
    if isinstance(value, Mapping):
        value = value["text"] if "text" in value else [text for _, text in sorted(value.items()) if text is not None]
    if not isinstance(value, list) or not 2 <= len(value) <= len(letters_for(None)):
        raise CasekitError(f"the options are not a list of 2 to {len(letters_for(None))} texts. Write them as one.")
    texts = [str(text).strip() for text in value]
    # Only labels that every option has are labels, so "(a + b)(a - b)" and "A. thaliana" stay whole.
    while all(labels := [re.match(rf"\(?{ascii_uppercase[n]}[).:]\s*(?=\S)", text) for n, text in enumerate(texts)]):
        texts = [label.string[label.end() :] for label in labels if label]
    return tuple(texts)


def _column(columns: Sequence[str], known: Sequence[str]) -> str | None:
    return next((column for name in known for column in columns if column.lower() == name.lower()), None)


def _text(row: Row, column: str) -> str:
    if not isinstance(row[column], str | int | float) or not str(row[column]).strip():
        raise CasekitError(f"{column!r} is empty, or is not text. Fill it in, or remove the row.")
    return str(row[column]).strip()


def gold_letter(gold: str, choices: Sequence[str]) -> str:
    letters = list(letters_for(choices))
    if gold.strip("()") in letters:
        return gold.strip("()")
    # A small number could be a text, or a place counted from 0 or from 1.
    if choices.count(gold) == 1 and not (gold.isdigit() and int(gold) <= len(choices)):
        return letters[choices.index(gold)]
    raise CasekitError(f"the answer does not name one option. Give its letter, A to {letters[-1]}.")


def _multiple_choice(question: str, choices: Sequence[str], gold: str) -> Question:
    options = "\n".join(f"{letter}) {choice}" for letter, choice in zip(letters_for(choices), choices, strict=True))
    request = 'End your response with "Answer: X", where X is the letter of the correct option.'
    return Question(f"{question}\n\n{options}\n\n{request}", gold_letter(gold, choices), tuple(choices))


def _read_gpqa(row: Row) -> Question:
    question = _text(row, "Question")
    # Ordered by a hash of the question: the same in every run and Python version, and different between questions.
    order = sorted(range(len(_GPQA_CHOICES)), key=lambda place: fingerprint([question, place]))
    choices = [_text(row, _GPQA_CHOICES[place]) for place in order]
    return _multiple_choice(question, choices, ascii_uppercase[order.index(0)])


def _read_svamp(row: Row) -> Question:
    body = _text(row, "Body")
    return Question(
        f"{body if body[-1] in '.!?,' else body + '.'} {_text(row, 'Question')}", gold_answer(row["Answer"])
    )
