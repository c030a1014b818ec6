"""Where a response reaches its final answer."""

import re
from bisect import bisect_left
from collections.abc import Sequence
from itertools import accumulate

from casekit.benchmarks.asides import own_turn
from casekit.benchmarks.grading import stated_answer
from casekit.benchmarks.marks import boxes
from casekit.curation.episodes.facts import normalise, read_facts
from casekit.data.options import options_in

# A shorter answer, such as 2 or B, turns up by chance.
_DISTINCTIVE_LENGTH = 3
_SAID_IN_PASSING = ("yes", "true", "false")
_WORKING_STEPS = 4
_CLOSING_CHARACTERS = 120
_CONCLUDING = r"\b(?:So|Thus|Therefore|Hence)\b([^.\n]{0,160})"


def final_answer(steps: Sequence[str], write_up: str) -> str | None:
    """Read the response's own answer: the one that it marks, or else the value that it ends on."""
    endings = [write_up, "".join(steps[-2:])]
    found = (stated_answer(ending, None, marked_only) for marked_only in (True, False) for ending in endings)
    return next((answer[-1] for answer in found if answer), None)


def answer_steps(question: str, texts: Sequence[str], steps: range, every_box: bool = False) -> set[int]:
    """Return those of `steps` that the grader needs: the last, the last with a box, and any that states the answer."""
    # The grader stops where a model ran on into another turn or question, so the step that starts that stays too.
    own = len(own_turn("".join(texts[steps.start : steps.stop])))
    end = max(1, bisect_left(list(accumulate((len(texts[step]) for step in steps), initial=0)), own))
    steps, run_on = steps[:end], steps[end : end + 1]
    boxed = [step for step in steps if boxes(texts[step])]
    # Only what follows a box can overrule it.
    later = range(boxed[-1], steps.stop) if boxed else steps
    return {
        *(boxed if every_box else boxed[-1:]),
        *(_read_from(question, texts, later) if later[1:] else ()),
        *steps[-1:],
        *run_on,
    }


def _read_from(question: str, texts: Sequence[str], steps: range) -> range:
    """Return the last step, or else pair of steps, in which the grader finds what it finds in all of them."""
    choices = options_in(question, "A")

    def read(some: range, marked_only: bool) -> tuple[str, ...]:
        return stated_answer("".join(texts[some.start : some.stop]), choices, marked_only)

    for marked_only in (True, False):
        if answer := read(steps, marked_only):
            runs = (steps[start : start + size] for size in (1, 2) for start in reversed(range(len(steps))))
            return next((run for run in runs if read(run, marked_only) == answer), range(0))
    return range(0)


def stating_steps(question: str, steps: Sequence[str], answer: str | None) -> list[int]:
    """List the steps that give `answer` as a result. The first is where the thinking solves the problem."""
    characters = "".join(normalise(answer or "").split()).strip(".")
    if not characters:
        return []
    value = r"\s*+".join(map(re.escape, characters))
    # A result ends its clause: "= 73." and "73 is the answer" count, and "73 + x" does not.
    pattern = re.compile(
        rf"(?<![\d./^*+_-])(?<![A-Z(]){value}(?![\w]*\d)(?!\.\d)(?! *+[-+*/^=(\[])(?![a-z])(?! (?:[b-z]|sqrt|pi)\b)"
    )
    texts = [normalise(step) for step in steps]
    holding = [index for index, text in enumerate(texts) if pattern.search(text)]
    is_distinctive = len(characters) >= _DISTINCTIVE_LENGTH and characters.lower() not in _SAID_IN_PASSING
    if is_distinctive and not pattern.search(normalise(question)):
        return holding
    claimed = re.compile(
        rf"(?i:answer|boxed|答案)[^.\n。]{{0,40}}?{pattern.pattern}|{pattern.pattern} is the \w* ?answer"
    )
    claims = [index for index in holding if claimed.search(texts[index])]
    result = rf"(?:=|\b(?:is|be|equals|gives(?: me| us)?)|[是为])\s*+{pattern.pattern}"
    ends_on_it = re.compile(rf"{result}\D{{0,{_CLOSING_CHARACTERS}}}\Z")
    results = [index for index in holding if ends_on_it.search(texts[index])]
    if len(characters) == 1:
        # Any sum can end on a single digit. It counts just before the answer is claimed, or in the question's words.
        earliest = claims[0] - _WORKING_STEPS if claims else len(steps)
        asked = read_facts(question).terms
        results = [index for index in results if index >= earliest or _names_result(texts[index], value, asked)]
    elif not pattern.search(normalise(question)):
        # A long paragraph goes on to check the result that it has just concluded.
        concludes = re.compile(rf"{_CONCLUDING}{result}[^\d.\n]{{0,20}}\.")
        results += [index for index in holding if concludes.search(texts[index])]
    return sorted({*claims, *results})


def _names_result(text: str, value: str, asked: set[str]) -> bool:
    """Whether the text ends on a sentence such as "So the remainder is 9", with no long word but the question's."""
    sentence = re.search(rf"{_CONCLUDING} is\s*+{value}\W*+\Z", text)
    terms = read_facts(sentence[1]).terms if sentence else set()
    return bool(terms) and terms <= asked
