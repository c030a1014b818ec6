"""One spelling for what models and answer keys write in many ways."""

import re
import unicodedata
from typing import Any

_SYMBOLS = str.maketrans(
    {
        **dict.fromkeys("−–", "-"),
        **dict.fromkeys("×·⋅", r"\times "),
        **dict.fromkeys("~\u00a0\u2009\u202f\n", " "),
        **dict.fromkeys("€£¥₹°", ""),
        **{"π": r"\pi ", "∞": r"\infty ", "±": r"\pm ", "≤": r"\le ", "≥": r"\ge ", "∪": r"\cup ", "∈": r"\in "},
        **{"÷": "/", "≈": r"\approx ", "²": "^2", "³": "^3", "，": ","},
        **{digit: f"_{value}" for value, digit in enumerate("₀₁₂₃₄₅₆₇₈₉")},
        **{sign: r"\frac{{{}}}{{{}}}".format(*unicodedata.normalize("NFKD", sign).split("⁄")) for sign in "½⅓⅔¼¾"},
    }
)
_SCALES = {"thousand": 3, "million": 6, "billion": 9, "trillion": 12}
_TEXT = r"\\(?:text(?:bf|it|rm|normal)?|mbox|math(?:rm|bf|it)|boldsymbol) ?\{([^{}]*)\}"
_NAMES = r"(?:sin|cos|tan|cot|sec|csc|log|ln|exp|pi|sqrt|and|or|inf|infinity|percent|[ap]m|more|less|fewer|not)\b"
_POWER = r"(?:\^\{?-?\d\}?)?"

# In order. Text that follows a value is its unit.
_REWRITES: list[tuple[str, Any]] = [
    (r"(?<!\\)\\[][()]|\\?\$|\*\*(?![\d(])|^\*\*|\\(?:left|right|[bB]igg?[lr]?|displaystyle)(?![a-zA-Z])\.?", ""),
    (r"(?<=\d)(?:,\\! ?|\{,\}|\\,)(?=\d{3}(?!\d))", ""),
    (r"(?<!\\)\\[,;: ]|\\q?quad", " "),
    (r"\\!", ""),
    (r"\s+", " "),
    (r"^ |[ .,;]+$", ""),
    (r"\\[dtc]frac", r"\\frac"),
    (r"(?:\^ ?(?:\\circ|\{ ?\\circ ?\})|\\degree)(?: ?[CF]$)?", ""),
    (r"\\(?:text|mathrm) ?\{ ?([ie]) ?\}", r" \1"),
    (rf"(?=\\\w+ ?\{{[ ,]*(?:and|or|percent|[apAP]\.?[mM]|{'|'.join(_SCALES)})\b){_TEXT}", r" \1 "),
    (r"(?i)(?<=[\d ])([ap])\.?m\b\.?", lambda time: f" {time[1].lower()}m"),
    (rf"(?<=[\d}})] ){_TEXT}{_POWER}|(?<=[\d}})])(?<!_\{{){_TEXT}{_POWER}|(?<=\\pi ){_TEXT}{_POWER}", r"\\unit"),
    (r"(?<=\\pi)\\(?:text|mathrm)\{[^{}]*\}(?:\^\d)?|\\unit(?: ?/? ?\\(?:text|mathrm)\{[^{}]*\}(?:\^\d)?)*", ""),
    (_TEXT, r"\1"),
    (r"\s+", " "),
    (r"^ |[ .,;]+$", ""),
    (r"(?:√|(?<!\\)sqrt) ?(?:\(([^()]*)\)|(\d+|[a-z]))", r"\\sqrt{\1\2}"),
    (r"(?<![\\a-zA-Z])pi\b", r"\\pi"),
    # Math-Verify takes an expression for complex only if its i stands apart.
    (r"(?<=\d)i\b", " i"),
    (r"\*\*", "^"),
    (r"^(-?\d+) (\d+)/(\d+)", r"\1\\frac{\2}{\3}"),
    (r"^(?:[a-zA-Z] ?)?\\approx ?|(?<=[\d}a-z]) ?\\approx.*", ""),
    (r"^(-?[\d.]+)[eE]\+?(-?\d+)$", r"\1\\times 10^{\2}"),
    (rf"(?<=[\d}}])(?: (?!{_NAMES}|{'|'.join(_SCALES)})[a-zA-Z][a-zA-Z./]+{_POWER})+$", ""),
    (r"(?<=\d)(?:st|nd|rd|th|cm|km|mm|kg)$|(?<=\d)\^\{?(?:st|nd|rd|th)\}?$", ""),
]
_GROUPED = re.compile(r"(?:[a-zA-Z] ?= ?)?-?[1-9]\d{0,2}(?:(?:,\d{3})+|(?: \d{3})+)(?:\.\d+)?")
_SCALED = re.compile(rf"(-?[\d.]+) ({'|'.join(_SCALES)})(?: [a-z]+)*")
_NUMBER_WORDS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten"]


def normalise(answer: str) -> str:
    """LaTeX without delimiters, spacing, fonts, currency, degrees, units and thousands separators."""
    text = answer.translate(_SYMBOLS)
    for pattern, replacement in _REWRITES:
        text = re.sub(pattern, replacement, text)
    text = text.strip()
    if _GROUPED.fullmatch(text):
        return re.sub("[, ]", "", text)
    return str(_NUMBER_WORDS.index(text.lower())) if text.lower() in _NUMBER_WORDS else text


def readings(answer: str) -> list[str]:
    """What a normalised answer can mean: "3 million" is 3,000,000, or 3 if the question asks how many millions."""
    if scaled := _SCALED.fullmatch(answer):
        return [rf"{scaled[1]}\times 10^{{{_SCALES[scaled[2]]}}}", scaled[1]]
    return [answer]
