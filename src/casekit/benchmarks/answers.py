"""Finding the value or the words that a text gives as its answer, without being led by the gold answer's value."""

import re

from casekit.benchmarks.marks import Announcement, announcements, boxes, last_boxes, sentences
from casekit.benchmarks.time_limit import extract_in_time
from casekit.benchmarks.vocabulary import OR, OTHER_SCRIPT

# An unmarked answer is sought only this near the end.
_REACH = 2000
_CLOSING_SENTENCES = 3
_LONGEST_PHRASE = 3

_NUMBER = r"(?:\d{1,3}(?:(?:[,. \u00a0\u202f]|\{,\})\d{3})++(?![\d-])|\d++)(?:\.\d++|,\d\d?(?![\d,]))?|\.\d++"
_GROUP = r"\{(?:[^{}]|\{[^{}]{0,99}+\}){0,99}+\}"
_TERM = rf"(?:(?:{_NUMBER})(?:[eE][-+]?\d+)?|\\(?:[dt]?frac|sqrt|pi)(?:{_GROUP})*+|[π½⅓⅔¼¾]|√\d++)"
_VALUE = re.compile(
    rf"""\$\$(?P<dollars>[^$]{{1,600}}+)\$\$ | \\\[(?P<display>.{{1,600}}?)\\\] | \\\((?P<inline>.{{1,600}}?)\\\)
      | (?<![\\\d])\$ (?![\d.,]++\**(?:\ [a-zA-Z]{{2}}|[.,]\ [A-Z]))    # "$5 for the pen and $6" is no formula.
        (?P<dollar>(?:\\.|[^$\n\\]){{1,600}}+) \$(?!\d)
      | (?P<tuple>[(\[]-?[\d./]++(?:,\ ?-?[\d./]++)++[)\]])
      | (?P<number>(?:(?<![a-zA-Z\d_)])[-−])? (?:\\?\$|[€£¥₹]|Rp\.?)? (?<![a-oq-zA-Z\d_^.])
        (?:\d++\ (?=\d++/\d))? {_TERM}++ (?:(?:/|\^-?){_TERM}++)*+     # 2 1/2
        (?:\ ?\\?%|\ (?:million|billion|trillion)\b|[万亿])?)""",
    re.VERBOSE | re.DOTALL,
)
_LISTED = re.compile(rf"\s*(?:[,;，、；]|[,，]? ?{OR})\s*(?:[a-zA-Z] ?= ?)?")
_BOLD = re.compile(r"\*\*([^*\n]{0,200}[^*\n:：])\*\*")
_REMARK = re.compile(r"(?<=\s)\((?=[^()]*[a-z]{2})[^()\\]{1,200}\)|（[^（）]{4,200}）|<<[^<>]*>>|\b(?:not|[Ss]tep) \d+")
_RESULT = re.compile(rf"= ?(?:\\?\$)?(-?(?:{_NUMBER}))")
_PREPOSITION = re.compile(r"\b(?:in|for|over|after|during|within|on|from|with|per|every) (?:the |all |a )?$")
_FONT = re.compile(r"\\(?:text[a-z]{0,2}|mbox|mathrm|begin|end)\{[^{}]{0,200}\}")
_PROSE = re.compile(
    r"(?<![\\a-zA-Z])(?!(?:sqrt|sin|cos|tan|cot|sec|csc|log|exp|and|inf)\b)[a-zA-Z]{3,}"
    rf"|\b(?:[Ss]o|is|of|to|in|at)\b|[{OTHER_SCRIPT}$]|\\[][()]|<<|:\s"
)


Answer = tuple[str, ...]
"""One value, or several that were given together. It is empty where none was found."""


def marked_value(text: str) -> Answer:
    """Find the last box, unless a later final answer overrules it, or else the announced answer."""
    announced = announcements(text)
    if boxed := last_boxes(text):
        final = [each.statement for each in announced if each.is_final and each.start > boxed[-1].end]
        # Only a bare value overrules a box, with its unit at most.
        if (
            final
            and re.fullmatch(r"°?(?: ?[^\W\d]{2,}){0,2}", _VALUE.sub("", _bare(final[-1])))
            and _opening(final[-1])
        ):
            return _opening(final[-1])
        return tuple(dict.fromkeys(box.content for box in boxed))
    surest_first = sorted(announced, key=lambda each: (each.is_final, each.start), reverse=True)
    return next(filter(None, (_announced(each, text[-_REACH:]) for each in surest_first)), ())


def find_value(text: str, marked_only: bool) -> Answer:
    """Find the marked value, or else the one that the text ends on. Failing that, Math-Verify gets its turn."""
    if (marked := marked_value(text)) or marked_only:
        return marked
    if closing := closing_value(text):
        return closing
    ending = text.rstrip()[-_REACH:]
    extracted = extract_in_time(_REMARK.sub("", ending))
    return (extracted,) if extracted else _phrase("".join(sentences(ending)[-1:]))


def closing_value(text: str) -> Answer:
    ending = text.rstrip()[-_REACH:]
    closing = reversed(sentences(ending)[-_CLOSING_SENTENCES:])
    return next(filter(None, (_formula(each) or _stressed(each) or _concluded(each, ending) for each in closing)), ())


def find_words(text: str, marked_only: bool) -> Answer:
    """Find the answer to a question that is answered in words, where the numbers of the working do not count."""
    announced = announcements(text)
    if boxes(text) or (marked_only and not announced):
        return marked_value(text)
    sentence = announced[-1].statement if announced else "".join(sentences(text.rstrip()[-_REACH:])[-1:])
    stressed = _BOLD.findall(sentence)
    words = _bare(stressed[-1] if stressed else re.split(r"[,;，]| because ", sentence)[0])
    return (words,) if words and (announced or stressed or words in ("Yes", "No")) else _phrase(sentence)


def _announced(announcement: Announcement, working: str) -> Answer:
    statement = announcement.statement
    stated = _formula(statement) or _stressed(statement) or _opening(statement)
    if announcement.is_last or statement.startswith("【"):
        return stated or _concluded(statement, working) or _phrase(statement)
    # "Answer:" may also head a whole solution, so a sum or a value in mid-sentence may be only its first step.
    return () if re.search(r"\d.{0,200}=", statement) else stated


def _formula(sentence: str) -> Answer:
    """Return a sentence that is all mathematics, though it has no delimiters. Of a sum, return the result."""
    bare = _bare(sentence)
    if not re.search(r"\d|\\[a-z]|[+^=π]", bare) or _PROSE.search(_FONT.sub("", bare)):
        return ()
    return (re.sub(r"^[^a-zA-Z]*= *(?=.)", "", bare),)


def _stressed(sentence: str) -> Answer:
    runs = [run for bold in _BOLD.findall(sentence) for run in _runs(bold)[-1:]]
    return _contents(runs[-1]) if runs else ()


def _opening(sentence: str) -> Answer:
    """Return the value that a sentence opens with, as in "18 eggs a day for 3 days", unless it starts a sum."""
    bare = re.sub(r"^(?:(?:about|approximately|exactly|therefore|thus|then|that),? )+", "", _bare(sentence))
    runs = _runs(bare)
    if not runs or runs[0][0].start() > 0 or re.match(r"\s*[-+*/×x÷].*=", bare[runs[0][-1].end() :]):
        return ()
    return _contents(runs[0])


def _concluded(sentence: str, working: str) -> Answer:
    """Return the value that a sentence ends on, or the list of them."""
    plain = _REMARK.sub("", sentence)
    if not (runs := _runs(plain)):
        return ()
    # A lone comma parts clauses as often as values: "For $n = 3$, $x = 5$".
    first, last = runs[-1][0], runs[-1][-1]
    if re.search(OR, plain[first.end() : last.start()]):
        return _contents(runs[-1])
    # In "14 + 20 = 34. So she spends 34 hours in 4 weeks", the last value is only a circumstance.
    results = _RESULT.findall(working) if _PREPOSITION.search(plain, 0, last.start()) else []
    repeats = [value for run in runs for value in _contents(run) if [value.lstrip("\\$")] == results[-1:]]
    return tuple(repeats[-1:]) or _contents([last])


def _phrase(sentence: str) -> Answer:
    bare = _bare(sentence)
    return (bare,) if re.search(r"\w", bare) and len(bare.split()) <= _LONGEST_PHRASE and len(bare) < 30 else ()


def _runs(sentence: str) -> list[list[re.Match[str]]]:
    """Return a sentence's values, with those that are listed together in one run."""
    runs: list[list[re.Match[str]]] = []
    for value in _VALUE.finditer(sentence):
        if runs and _LISTED.fullmatch(sentence, runs[-1][-1].end(), value.start()):
            runs[-1].append(value)
        else:
            runs.append([value])
    return runs


def _contents(run: list[re.Match[str]]) -> Answer:
    return tuple(dict.fromkeys(value[value.lastgroup or 0].strip() for value in run))


def _bare(sentence: str) -> str:
    return re.sub(r"\*\*(?![\d(])|(?<![\w)])\*\*", "", sentence).rstrip(". ").strip("*_`#:。.【】「」 \n")
