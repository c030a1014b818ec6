"""Grading a response: take its final part, set the asides apart, find its answer, and compare that with the gold."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from typing import Literal

from casekit.benchmarks.answers import Answer, closing_value, find_value, find_words, marked_value
from casekit.benchmarks.asides import own_turn, without_asides
from casekit.benchmarks.choices import find_choice, letters_for
from casekit.benchmarks.equivalence import is_words, same_answer
from casekit.benchmarks.marks import boxes, sentences
from casekit.benchmarks.time_limit import verify_in_time
from casekit.data.conversation import split_echo
from casekit.data.delimiters import without_answer_tags
from casekit.data.endings import Ending, ending_of, shown_finish, split_reply
from casekit.data.fields import as_label
from casekit.data.options import gold_letter, letter_in
from casekit.data.trace import FinishReason
from casekit.errors import CasekitError
from casekit.notes import note

VERSION = 6
"""Raise it with any change that moves grades, so that stored results are graded again."""

Outcome = Literal["right", "wrong", "cut_off", "unparseable"]
Grader = Literal["casekit", "math_verify"]
Gold = str | int | float | Decimal | Fraction

_BARE_ANSWER = re.compile(r"(?!1\.\Z)[!-<>-~]+(?<!:)")
"""One word of ASCII that is no equation, heading or first item of a list."""


@dataclass(frozen=True)
class Grade:
    outcome: Outcome
    answer: str | None = None
    """What the response gave as its answer."""

    @property
    def correct(self) -> bool:
        return self.outcome == "right"

    def __bool__(self) -> bool:
        return self.correct


def grade(response: str | None, gold: Gold, *, choices: Sequence[str] | None = None, cut_off: bool = False) -> Grade:
    """Grade the text after the thinking against the gold answer: a number, LaTeX, a word, or an option's letter.

    `choices` are the options' texts, so that an option may be named by its text. `cut_off` says that generation ran
    out of tokens, so that only an answer marked as such counts, and not the last number of an unfinished sum.
    """
    _, reply = split_echo(response or "", question="") or ("", response or "")
    finish: FinishReason | None = "length" if cut_off else None
    parts, answer = split_reply(reply, finish), gold_answer(gold)
    with suppress(CasekitError):
        answer = gold_letter(answer, choices) if choices else answer
    ending = ending_of(parts.thinking, parts.attempt, shown_finish(parts, finish))
    return grade_parts(parts.thinking, parts.attempt, answer, choices, ending)


def grade_parts(thinking: str, attempt: str, gold: str, choices: Sequence[str] | None, ending: Ending) -> Grade:
    """Grade the write-up. A thinking that has none, and was not cut off, may end on its answer."""
    if ending != "cut_off" and not attempt.strip():
        last = thinking.rpartition("\n\n")[2]
        if (found := grade_attempt(f"{last}\n", gold, choices, cut_off=True)).answer:
            return found
    return grade_attempt(attempt, gold, choices, ending != "whole")


def stated_answer(text: str, choices: Sequence[str] | None, marked_only: bool) -> Answer:
    """Find a text's own answer, where no gold says whether that is an option, a value or words."""
    text = without_asides(own_turn(text))
    if choices and (named := find_choice(text, choices, marked_only)):
        return tuple(sorted(named))
    words = tuple(each for each in find_words(text, True) if not re.search(r"\d", each))
    marked = marked_value(text) or tuple(sorted(find_choice(text, None, True))) or words
    return marked or (() if marked_only else closing_value(text))


def gold_answer(gold: Gold | None) -> str:
    """Return the bare answer, also of a worked solution that ends in `#### 18` or has a box."""
    if not (text := (as_label(gold) or "").strip()):
        raise CasekitError("There is no gold answer to grade against. Give one, or leave the question out.")
    if boxes(text):
        return ", ".join(marked_value(text))
    return text.rpartition("####")[2].strip() or text


def grade_attempt(attempt: str, gold: str, choices: Sequence[str] | None, cut_off: bool) -> Grade:
    """Grade a response whose thinking is already set aside."""
    if (inside := without_answer_tags(attempt)) != attempt:
        # Around a phrase such tags mark the answer, and around sentences the whole write-up.
        first, *later = sentences(inside) or [""]
        is_phrase = _BARE_ANSWER.fullmatch(first) or (not later and (is_words(gold) or not first.endswith((".", "。"))))
        attempt = f"<answer>{inside}</answer>" if is_phrase else inside
    if cut_off and not boxes(attempt):
        # The last line may have lost its end: "The answer is 12" of 125.
        attempt = attempt.rpartition("\n")[0]
    text, letter = without_asides(own_turn(attempt)), choice_letter(gold)
    found = _grade_choice(text, letter, choices, cut_off) if letter else _grade_value(text, gold, cut_off)
    return Grade("cut_off" if cut_off else "unparseable") if found is None else found


def _grade_value(text: str, gold: str, marked_only: bool) -> Grade | None:
    if not (parts := (find_words if is_words(gold) else find_value)(text, marked_only)):
        return None
    answer = ", ".join(parts)
    if (verdict := same_answer(answer, gold)) is None:
        note("An answer could not be compared within the time limit, and counts as unparseable.")
        return Grade("unparseable")
    # One value in two forms is no hedge.
    if verdict or all(same_answer(part, gold) for part in parts):
        return Grade("right", answer)
    # Where several values are asked for, each may be boxed in a sentence of its own.
    every_box = ", ".join(dict.fromkeys(box.content for box in boxes(text)))
    if every_box and re.search(r",|\\pm", gold) and same_answer(every_box, gold):
        return Grade("right", every_box)
    return Grade("wrong", answer)


def _grade_choice(text: str, gold: str, choices: Sequence[str] | None, marked_only: bool) -> Grade | None:
    named = find_choice(text, choices, marked_only)
    if not named and choices and (answer := find_value(text, marked_only)):
        options = zip(letters_for(choices), choices, strict=True)
        named = {letter for letter, option in options if same_answer(", ".join(answer), option)}
    return Grade("right" if gold in named else "wrong", *named) if len(named) == 1 else None


def with_math_verify(own: Grade, response: str, gold: str) -> Grade:
    """Grade again as open-r1 and lighteval do: Math-Verify seeks the answer in the whole response, thinking included.

    Multiple choice keeps its grade, as lighteval finds letters with code that Math-Verify lacks.
    """
    if choice_letter(gold) or (correct := bool(verify_in_time(response, gold, "as_published"))) == own.correct:
        return own
    return Grade("right", own.answer) if correct else Grade("wrong")


def choice_letter(gold: str) -> str | None:
    """Return the letter of a gold answer that names an option."""
    return letter if (letter := letter_in(gold)).isupper() else None
