"""Deciding whether two answers are equal. Numbers and words are compared here, and the rest by Math-Verify."""

import re
from fractions import Fraction
from functools import lru_cache
from itertools import zip_longest
from string import ascii_lowercase

from casekit.benchmarks.notation import APART, normalise, readings
from casekit.benchmarks.time_limit import verify_in_time
from casekit.benchmarks.vocabulary import OTHER_SCRIPT

# No answer is longer, and tidying one takes more than linear time.
_LONGEST = 2000

_DECIMAL = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)")
# Much of the world writes 3,5 and 70.000. As a decimal, the second would not end in a zero.
_DECIMAL_COMMA = re.compile(r"-?(?:\d+,\d\d?|0,\d+|[1-9]\d{0,2}(?:\.\d\d0|(?:\.\d{3}){2,}|(?:\.\d{3})+,\d+))")
_RATIO = re.compile(r"(-?)(?:\\frac\{(-?\d+)\}\{(\d*[1-9]\d*)\}|(\d+)/(\d*[1-9]\d*))")
# Not a product such as abc or xyz, nor a figure such as ABC.
_LATIN_WORDS = r"(?=.*[a-zA-Z]{3})(?=.*[aeiouAEIOU])(?![a-e]{3}$|[A-H]{3,4}$)[a-zA-ZÀ-ɏ' ]+"
_WORDS = re.compile(rf"{_LATIN_WORDS}|[Nn][Oo]|[{OTHER_SCRIPT} ]+")
_TIME = re.compile(r"0?(?P<time>\d{1,2}(?::(?!00)\d\d)?)(?::00)?(?: (?P<half>[ap]m))?")
_IN_BASE = re.compile(r"\(?(?P<digits>[\dA-F]+)\)?_\{?(?P<base>\d+|[a-z]{3,})\}?")
_POINT = re.compile(r"\([^(),]+(?:,[^(),]+)+\)")
_ASSIGNMENT = re.compile(r" ?(\\?[a-zA-Z]+(?:_\{?\w\}?)?) ?= ?([^=]+)")
_COLUMN = re.compile(r"\\begin\{[pb]matrix\}([^&]+?)(?:\\\\ ?)?\\end\{[pb]matrix\}")
_PROSE = re.compile(
    r"(?<![\\a-zA-Z{])(?!(?:and|or|sqrt|sin|cos|tan|log|ln|exp)\b)(?=[A-Z]?[a-z]*[aeiou])(?![a-e]+\b)[a-zA-Z]{2,}"
    rf"|[{OTHER_SCRIPT}{APART}]|\\(?:in|mid|equiv|forall|[lc]?dots|mathbb|[bp]?mod)(?![a-z])|\.\.\."
)
_SINGLE_LETTER_UNIT = re.compile(r"(?<=[\d}]) [mgshlLNJKVWATCF](?:\^\{?-?\d\}?)?$")


@lru_cache(maxsize=2**16)
def same_answer(answer: str, gold: str) -> bool | None:
    """Return whether the two have one value, or None where the comparison ran out of time."""
    if max(len(answer), len(gold)) > _LONGEST:
        return answer == gold
    answer, gold = normalise(answer), normalise(gold)
    if not re.search(r"(?<![\\a-zA-Z])[a-zA-Z]", gold):
        # "5 m" is five metres only where the gold has no variable.
        answer = _SINGLE_LETTER_UNIT.sub("", answer)
    answers = readings(answer) + [answer.replace(".", "").replace(",", ".")] * bool(_DECIMAL_COMMA.fullmatch(answer))
    verdicts = [_same(one, other) for one in answers for other in readings(gold)]
    return True if any(verdicts) else None if None in verdicts else False


def _same(answer: str, gold: str) -> bool | None:
    if not answer or not gold:
        return False
    if answer == gold:
        return True
    if parts := _paired_parts(answer, gold):
        return all(_same(one.strip(), other.strip()) for one, other in parts)
    for compare in (_as_words, _as_times, _in_a_base, _as_rationals):
        if (verdict := compare(answer, gold)) is not None:
            return verdict
    return verify_in_time(_as_point(answer, like=gold), _as_point(gold, like=answer))


def _paired_parts(answer: str, gold: str) -> list[tuple[str, str]]:
    """Pair the parts of "2 hours 30 minutes" by place, and those of "a = 5, b = 2" by name."""
    if APART in answer + gold:
        return list(zip_longest(answer.split(APART), gold.split(APART), fillvalue=""))
    named, gold_named = _assignments(answer), _assignments(gold)
    return [(named[name], gold_named[name]) for name in named] if named.keys() == gold_named.keys() else []


def _as_words(answer: str, gold: str) -> bool | None:
    """As products of letters, "east" and "seat" would be equal."""
    if not (_WORDS.fullmatch(answer) and _WORDS.fullmatch(gold)):
        return None
    one, other = (re.sub(r"^(?:an?|the) ", "", each.casefold()) for each in (answer, gold))
    return one == other or {one, other} in ({"yes", "true"}, {"no", "false"})


def _as_times(answer: str, gold: str) -> bool | None:
    """As ratios, 4:30 and 2:15 would be equal."""
    if not ((one := _TIME.fullmatch(answer)) and (other := _TIME.fullmatch(gold))):
        return None
    return one["time"] == other["time"] and {one["half"], other["half"]} != {"am", "pm"}


def _in_a_base(answer: str, gold: str) -> bool | None:
    """The question names the base, so the digits alone answer it."""
    one, other = _IN_BASE.fullmatch(answer), _IN_BASE.fullmatch(gold)
    if not (one or other):
        return None
    bases = {each["base"] for each in (one, other) if each and each["base"].isdigit()}
    return len(bases) < 2 and (one["digits"] if one else answer) == (other["digits"] if other else gold)


def _as_rationals(answer: str, gold: str) -> bool | None:
    """Compare a decimal to six places as Math-Verify does, and to three figures so that tiny numbers differ."""
    one, other = _rational(answer), _rational(gold)
    if one is None or other is None:
        return None
    is_close = round(one, 6) == round(other, 6) and abs(one - other) * 1000 <= abs(other)
    return is_close if "." in answer + gold else one == other


def _as_point(text: str, like: str) -> str:
    """Write a column vector, "x = 4, y = 1" or a bare list as a point if the other is one, so that order counts."""
    if like.startswith("(") and (column := _COLUMN.fullmatch(text)):
        return "({})".format(column[1].replace("\\\\", ","))
    if not _POINT.fullmatch(like):
        return text
    if named := _assignments(text):
        # Neighbours in the alphabet, such as x and y, go in its order.
        are_neighbours = "".join(sorted(named)) in ascii_lowercase or len({name[0] for name in named}) == 1
        return f"({','.join(named[name] for name in (sorted(named) if are_neighbours else named))})"
    return f"({text})" if _POINT.fullmatch(f"({text})") and not re.search(r"[][]|\\[{l]", text) else text


def shows_difference(answer: str, gold: str) -> bool:
    """Return whether rules read both well enough that, where they differ, the answer is wrong."""
    if max(len(answer), len(gold)) > _LONGEST:
        return False
    answer, gold = readings(normalise(answer))[0], readings(normalise(gold))[0]
    if re.fullmatch(r"\(?[A-E]\)?", answer) or answer == gold.replace(",", "."):
        # The option of that letter may have the gold's value, and a comma may be a decimal one.
        return False
    if _rational(gold) is not None and "." not in gold:
        return True
    if _PROSE.search(gold) or _PROSE.search(answer):
        return answer.isascii() and answer.isalpha() and gold.isalpha()
    return bool(verify_in_time(answer, gold, "comparable"))


def _assignments(text: str) -> dict[str, str]:
    """Return each variable's value in "a = 5, b = 2", and nothing for any other text."""
    parts = [_ASSIGNMENT.fullmatch(part) for part in re.split(r",? and |[,;]|(?<=[\d}]) (?=[a-z] ?=)", text)]
    named = {part[1]: part[2] for part in parts if part}
    return named if len(named) == len(parts) > 1 else {}


def is_words(gold: str) -> bool:
    return len(gold) <= _LONGEST and bool(_WORDS.fullmatch(normalise(gold)))


def _rational(text: str) -> Fraction | None:
    if _DECIMAL.fullmatch(text):
        return Fraction(text)
    if ratio := _RATIO.fullmatch(text):
        return Fraction(int(ratio[2] or ratio[4]), int(ratio[3] or ratio[5])) * (-1 if ratio[1] else 1)
    return None
