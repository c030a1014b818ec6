"""Reading the options of a multiple-choice row: in one column, in a column each, or in the question's own lines."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import starmap, takewhile
from string import ascii_uppercase
from typing import Any, Self

from casekit.data.cells import parse_list
from casekit.data.columns import same_name
from casekit.data.delimiters import without_end_tokens
from casekit.data.fields import as_label, value_at
from casekit.errors import CasekitError

LETTERS = ascii_uppercase[:10]
"""As many as MMLU-Pro has options."""
_LM_EVAL_PROMPT = "arguments.gen_args_0.arg_0"
_MARK = "[.):．、）：]"
# A small letter in LaTeX is a variable.
_LETTER = re.compile(r"(?:\$?(?:\\text(?:bf)?\{)? ?\(?([A-J])\)? ?\}?\$?|\(?([a-j])\)?)\.?")
_OPTION_KEY = re.compile(r"(?i:option|choice|answer|op)[ _]?\w")
_OPTION_LINE = re.compile(r"^ *\(?([A-J])[.):] *(\S.*)", re.MULTILINE)


@dataclass(frozen=True)
class OptionColumns:
    listed: str | None
    separate: tuple[str, ...]
    """`A`, `B`, ... or `option_a`, `option_b`, ... or `choice1`, `choice2`, ..., as spreadsheets have them."""

    @classmethod
    def of(cls, row: Mapping[str, Any], taken: Collection[str] = ()) -> Self:
        # lm-eval keeps the benchmark's own row under `doc`.
        doc = row["doc"] if isinstance(row.get("doc"), Mapping) and "doc_id" in row else ()
        return cls._among(tuple(name for name in (*row, *(f"doc.{key}" for key in doc)) if name not in taken))

    @classmethod
    @lru_cache(maxsize=64)
    def _among(cls, names: tuple[str, ...]) -> Self:
        def called(*known: str) -> str:
            return next((name for each in known for name in names if same_name(name.removeprefix("doc."), each)), "")

        found = (
            called(f"option_{letter}", f"choice_{letter}", letter, f"option_{number}", f"choice_{number}")
            for number, letter in enumerate(LETTERS.lower(), 1)
        )
        separate = tuple(takewhile(bool, found))
        return cls(called("choices", "options") or None, separate if len(separate) > 1 else ())

    @property
    def names(self) -> tuple[str, ...]:
        return (self.listed,) if self.listed else self.separate

    def read(self, row: Mapping[str, Any], gold: str) -> tuple[str, ...] | None:
        return self._in_columns(row, gold) or options_in(str(value_at(row, _LM_EVAL_PROMPT)), gold)

    def _in_columns(self, row: Mapping[str, Any], gold: str) -> tuple[str, ...] | None:
        is_letter = bool(letter_in(gold))
        if self.listed:
            value = parse_list(value_at(row, self.listed))
            return _texts(value) if value and not _is_servers(value, gold, is_letter) else None
        cells = [value_at(row, name) for name in self.separate]
        # Beside an answer that is no letter, `a` and `b` may be the terms of a sum, and `option1` may be answered as 1.
        if not cells or (re.search(r"(?:^|\.)a$|1$", self.separate[0]) and not is_letter):
            return None
        texts = _texts(cells) if any(map(as_label, cells)) else None
        # Two columns may hold responses, unless the answer names one.
        is_named = is_letter or gold in (texts or ()) or (gold in ("0", "1", "2") and len(self.separate[0]) > 1)
        return texts if texts and (len(texts) > 2 or is_named) else None


def _is_servers(value: Any, gold: str, is_letter: bool) -> bool:
    """Whether a cell holds a request's settings or a server's replies, and no options. In doubt, the answer decides."""
    if isinstance(value, Mapping):
        if "text" in value or all(len(str(key)) <= 2 or _OPTION_KEY.fullmatch(str(key)) for key in value):
            return False
        texts = [each for each in value.values() if isinstance(each, str)]
        return len(texts) < max(2, len(value)) or not (is_letter or gold in texts)
    items = [each for each in value if isinstance(each, Mapping)] if isinstance(value, list) else []
    keys, is_named = {key for each in items for key in each}, is_letter or any(gold in each.values() for each in items)
    return bool(keys & {"message", "finish_reason", "logprobs"}) or (keys - {"index"} == {"text"} and not is_named)


def letter_in(gold: str) -> str:
    """Return the letter that is all of a gold answer, in its own case, or nothing."""
    return letter[1] or letter[2] if (letter := _LETTER.fullmatch(gold)) else ""


def options_in(question: str, gold: str) -> tuple[str, ...] | None:
    """Return the options that a question lists last, a line each, if the gold answer is the letter of one."""
    texts: list[str] = []
    for letter, text in _OPTION_LINE.findall(question):
        if letter == "A":
            texts = []
        if letter == ascii_uppercase[len(texts)]:
            texts.append(without_end_tokens(text).strip())
    is_chosen = letter_in(gold).upper() in list(LETTERS[: len(texts)])
    return tuple(texts) if is_chosen and len(texts) > 1 else None


def with_options(question: str, options: Sequence[str]) -> str:
    """List the options after the question, unless it shows them: a line each in any order, or after their labels."""
    text = " ".join(question.split())

    def is_shown(place: int, option: str) -> bool:
        label = rf"(?<![A-Za-z\d])(?i:{LETTERS[place]}|{place + 1}){_MARK}\W{{0,3}}?"
        return option == LETTERS[place] or bool(re.search(label + re.escape(" ".join(option.split())), text))

    if all(starmap(is_shown, enumerate(options))) or sorted(options_in(question, "A") or ()) == sorted(options):
        return question
    return question.rstrip() + "\n\n" + "\n".join(f"{LETTERS[place]}) {option}" for place, option in enumerate(options))


def before_options(question: str) -> str:
    """Return a question without the options that it lists last."""
    starts = [line.start() for line in _OPTION_LINE.finditer(question) if line[1] == "A"]
    return (question[: starts[-1]].rstrip() if starts else "") or question


def gold_letter(gold: str, choices: Sequence[str]) -> str:
    letters, bare = list(LETTERS[: len(choices)]), letter_in(gold)
    if gold in letters or (bare.upper() in letters and gold not in choices):
        return bare.upper()
    # A small number could be a text, or a place counted from 0 or from 1.
    if choices.count(gold) == 1 and not (gold.isdecimal() and float(gold) <= len(choices)):
        return letters[choices.index(gold)]
    raise CasekitError(f"the answer does not name one option. Give its letter, A to {letters[-1]}.")


def _texts(value: Any) -> tuple[str, ...]:
    """Read options from a list, AQuA's list of "A)...", CommonsenseQA's labels and texts, or a mapping."""
    if isinstance(value, list) and all(isinstance(option, Mapping) and "text" in option for option in value):
        value = {key: [option.get(key) for option in value] for key in value[0]}
    if isinstance(value, Mapping):
        value = _in_order(value)
    if not isinstance(value, list) or any(isinstance(option, list | Mapping) for option in value):
        raise CasekitError('the options are not a list of texts. Write them as ["first", "second"].')
    cells = [as_label(option) for option in value]
    texts = [str(text).strip() for text in takewhile(bool, cells)]
    # Empty cells at the end are those of a question with fewer options than others have.
    if any(cells[len(texts) :]):
        raise CasekitError(f"option {len(texts) + 1} is empty, so those after it would change letters. Fill it in.")
    if not 2 <= len(texts) <= len(LETTERS):
        raise CasekitError(f"it has {len(texts)} options. Give 2 to {len(LETTERS)}.")
    # Only labels that every option has are labels, so "(a + b)(a - b)" and "A. thaliana" stay whole.
    while all(labels := [re.match(rf"\(?{ascii_uppercase[n]}{_MARK}\s*(?=\S)", text) for n, text in enumerate(texts)]):
        texts = [label.string[label.end() :] for label in labels if label]
    return tuple(texts)


def _in_order(options: Mapping[str, Any]) -> Any:
    if "text" in options:
        labels, texts = options.get("label"), options["text"]
        if not (isinstance(labels, list) and isinstance(texts, list) and len(labels) == len(texts)):
            return texts
        options = dict(zip(map(str, labels), texts, strict=True))
    by_letter = {str(label).upper(): text for label, text in options.items()}
    if not by_letter or not set(by_letter) <= set(ascii_uppercase):
        return list(options.values())
    return [by_letter.get(letter) for letter in ascii_uppercase[: ascii_uppercase.index(max(by_letter)) + 1]]
