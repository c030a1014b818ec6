"""Finding the option that a text chooses. Where it names none, or several at once, there is no choice.

A mention is weighed by its form rather than by the words around it, so that the rules hold in any language.
"""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import pairwise
from string import ascii_uppercase

from casekit.benchmarks.marks import announcements, boxes, last_boxes, sentences
from casekit.benchmarks.vocabulary import ANSWER, BECAUSE, CORRECT, IS, OPTION, OR, OTHER_SCRIPT
from casekit.data.options import LETTERS

Choices = Sequence[str] | None

_REACH = 10_000
_CONTEXT = 40

_DRESSING = re.compile(r"\\(?:text[a-z]{0,2}|math[a-z]{2}|mbox|rm|bf)\b|\\[][(),;! ]|\\q?quad|__|[`${}\"“”«»]")
_CAPITAL = r"(?<![a-zA-Z\d_^\\°'’])(?!I [a-z])[A-J](?![a-zà-ÿA-Z\d_'’]|[-.][a-z])"
# Letters that are listed together, as in "(A) or (C)", are one mention.
_LETTERS = re.compile(rf"{_CAPITAL}(?:[)*]* ?(?:[,/&、]|,? ?{OR}) ?(?:{OPTION} )?[(*]*{_CAPITAL}(?! (?:is|would) ))*+")
_LIST_ITEM = re.compile(rf"(?m)^(?:\d\.)?(?P<bullet>[^\w\n]{{0,8}}(?:{OPTION} \(?)?)(?P<letter>[A-J])[.):*].*")

# Each of these is matched against a mention in its context, where @ stands for the letter.
_NO_OPTION = re.compile(
    r"""@\ ?(?:[=+<>^≈∝×·≤≥]|/\d|-\ ?[A-Z]\b(?!\ ?[a-z])|\\(?![a-z]*arrow)[a-z]|[a-z][_^])   # B = \mu n I
      | @\(\w(?:,\ ?\w)?\) | \b[a-zA-Z]\(@ | [=+]\ ?@                                 # C(5, 2), P(A)""",
    re.VERBOSE,
)
_REJECTED = re.compile(
    rf"""(?:\bnot|n't|\bthan|\bunlike|rule\ out|eliminate|\bbukan|\bnicht|不是?)\ ?(?:be\ )?(?:{OPTION}\ ?)?[(*]*@
      | @[)*]* (?:,\ which)?\ ?
        (?: (?:is|are|can\ be)\ (?:most\ )?(?:\w+ly\ )?
            (?:wrong|incorrect|false|ruled\ out|eliminated|unlikely|less|too)\b
          | (?:is|are|does|can|wo)(?:\ ?not|n?'t)\ (?:be\ )?(?:correct|right|possible|the|fit|work)
          | contradicts | fails | \? | 项?(?:错误|不正确) )""",
    re.VERBOSE,
)
_DECLARED = re.compile(
    rf"""@ (?:\.?[^.,;，。\n]*?\ {IS}\ (?:the\ )?|项?) (?:{CORRECT}(?!-)|{ANSWER})             # B is correct
      | (?<!not\ )(?<!tidak\ )(?<!不) {CORRECT} [^.,;，。\n]*? (?:{IS}|:) [\s:(*]* (?:{OPTION}\ ?)?@(?!\ [a-z])
      | (?:\b(?:I|we)(?:'d|'ll|\ would|\ will)?\ (?:choose|select|pick|go\ with)|故[选選]) [\s:(*]* (?:{OPTION}\ )?@""",
    re.VERBOSE,
)
_STRESSED = re.compile(rf"\*\*(?:{OPTION} )?\(?@[.):*]|(?:^|\n)\W{{0,4}}@(?:[.):]|\W{{0,3}}(?:\n|$))")
_NAMED = re.compile(
    rf"""{OPTION}\ ?:?\ ?[(*]*@ | @[)\]] | @\.\ [a-z] | @\ remains
      | (?:{IS}(?:\ la)?|:|\b(?i:so|thus|therefore|hence|but|leaving|it's|say|think|no|choose|with)),?\ ?[(*]*@
        (?:[.,:。!*]|\ {BECAUSE}|\ \(|\ ?(?:\n|$)|です|입니다)""",
    re.VERBOSE,
)
_WORDED = re.compile(rf"(?!\d).*(?:[a-z]{{3}}|[{OTHER_SCRIPT}])")
# "A" is also a word, and a small letter is an option only as a label.
_OPENS_WITH_LETTER = re.compile(rf"(?!A (?!{BECAUSE}|{OR}|{IS})[a-z])[A-J](?![a-zA-Z])|[(\[]?[a-j](?:[)\]]|\.?$)")


def letters_for(choices: Choices) -> str:
    return LETTERS[: len(choices)] if choices else LETTERS


def find_choice(text: str, choices: Choices, marked_only: bool) -> set[str]:
    """Return the marked option, or else the one singled out most surely, in all the text or at either end of it."""
    if (marked := _marked(_without_lists(text[-_REACH:]), choices)) or marked_only:
        return marked
    whole = _plain(text[-_REACH:])
    if len(whole) <= len("(b).") or not (prose := sentences(_without_lists(whole))):
        return _stated(whole, choices)
    if len(declared := set("".join(_mentions(whole, choices, _DECLARED)))) == 1:
        return declared
    passages = ("\n".join(prose), prose[-1], prose[0])
    stressed, named = (["".join(_mentions(each, choices, form)) for each in passages] for form in (_STRESSED, _NAMED))
    quoted = ["".join(_quoted(each, choices)) for each in passages]
    return next((set(letters) for letters in (*stressed, *named, *quoted) if len(set(letters)) == 1), set())


def _marked(text: str, choices: Choices) -> set[str]:
    """Return the options in the last box or announcement that names any."""
    marks = [(box.start, box.content) for box in boxes(text)[-20:-1]]
    marks += [(each.start, each.statement) for each in announcements(text)]
    if listed := last_boxes(text):
        marks.append((listed[-1].start, ", ".join(box.content for box in listed)))
    stated = (_stated(_plain(statement), choices) for _, statement in sorted(marks, reverse=True))
    return next(filter(None, stated), set())


def _stated(statement: str, choices: Choices) -> set[str]:
    """Return what a marked statement names first."""
    statement = statement.lstrip("* ")
    # Texts come before letters, as "E. coli" and "B cells" may be options.
    clause = _words(re.split(", | because ", statement)[0]).removeprefix("the ")
    if quoted := {letter for letter, text in _texts(choices).items() if text in (clause, _words(statement))}:
        return quoted
    # "Answer:" may also head a discussion: "Option A suggests that".
    if re.match(rf"(?=[A-Z]){OPTION} \(?[A-J]\)? (?!{BECAUSE})[a-z]", statement):
        return set()
    if _OPENS_WITH_LETTER.match(statement):
        statement = f"option {statement[:2].upper()}{statement[2:]}"
    return set(next(_mentions(statement, choices, _STRESSED, _NAMED), ""))


def _mentions(text: str, choices: Choices, *forms: re.Pattern[str]) -> Iterator[str]:
    """Yield the letters of each mention that has one of these forms and is not rejected."""
    texts = _texts(choices)
    for mention in _LETTERS.finditer(text):
        letters, context = "".join(re.findall(_CAPITAL, mention[0])), _context(text, mention)
        if _NO_OPTION.search(context) or _REJECTED.search(context) or not set(letters) <= set(letters_for(choices)):
            continue
        # A label before its own option's text is as sure as a bold one.
        own, following = texts.get(letters), context.partition("@")[2]
        is_label = own and following.startswith((".", ")", ":")) and _words(following).startswith(own[:_CONTEXT])
        if any(form.search(context) for form in forms) or (is_label and _STRESSED in forms):
            yield letters


def _quoted(text: str, choices: Choices) -> Iterator[str]:
    """Yield the letter of each option whose words the text has. A number or formula could be part of the working."""
    worded = {option: letter for letter, option in _texts(choices).items() if _WORDED.match(option)}
    # The longest goes first, so that "no tip" is not also read as "tip".
    options = "|".join(map(re.escape, sorted(worded, key=len, reverse=True)))
    words = _words(text)
    for mention in re.finditer(rf"(?<![a-z])(?:{options})(?![a-z])", words) if worded else ():
        if not _REJECTED.search(_context(words, mention)):
            yield worded[mention[0]]


def _context(text: str, mention: re.Match[str]) -> str:
    before, after = text[max(0, mention.start() - _CONTEXT) : mention.start()], text[mention.end() :][: 2 * _CONTEXT]
    return f"{before.replace('@', '')}@{after.replace('@', '')}"


def _without_lists(text: str) -> str:
    """Blank the lines that go through the options in turn, as those choose none."""
    listed = set()
    for one, following in pairwise(_LIST_ITEM.finditer(text)):
        if one["letter"] < following["letter"] and one["bullet"] == following["bullet"]:
            listed |= {one.start(), following.start()}
    return _LIST_ITEM.sub(lambda item: "…" if item.start() in listed else item[0], text)


def _texts(choices: Choices) -> dict[str, str]:
    """Return the words of each letter's option, unless those are themselves a letter."""
    texts = dict(zip(ascii_uppercase, map(_words, choices or ()), strict=False))
    return {letter: text for letter, text in texts.items() if not re.fullmatch("[a-z]?", text)}


def _plain(text: str) -> str:
    return _DRESSING.sub("", unicodedata.normalize("NFKC", text)).translate(str.maketrans("【】「」", "[][]")).strip()


def _words(text: str) -> str:
    return " ".join(re.sub(r"[*()\[\]:。]|\.(?!\d)", " ", _plain(text).casefold()).split())
