"""Finding a benchmark's questions among a pool's."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import cached_property, lru_cache
from itertools import chain
from typing import Any

from casekit.benchmarks.catalog import Benchmark
from casekit.benchmarks.questions import Question
from casekit.data.options import before_options, options_in

VERSION = 2
"""Raise it with any change that moves matches, so that finished sets are curated again."""

_RUN = 4
_NEARLY_ALL, _MOST = 0.8, 0.6
_SHORT, _VERY_SHORT = 20, 8
_STOCK_WORDS, _STOCK_QUESTIONS = 6, 5
_S1_WORDS = 8

# Only the group is a word. Drawing code and commands that merely typeset differ from one copy to the next.
_WORD = re.compile(
    r"\[asy\](?:(?!\[/?asy\]).)*+\[/asy\]|\\(?:begin|end)\{[a-z*]+\}"
    r"|\\(?:left|right|bigg?[lr]?|[dt]?frac|text[a-z]{0,2}|math[a-z]{2,3}|operatorname|mbox|displaystyle|q?quad"
    r"|[lc]?dots[bcm]?|cdot|times|circ|[lg]eq?|neq?|not|n)(?![a-z])"
    r"|(\d+|[\u3040-\u30ff\u4e00-\u9fff]|[^\W\d_\u3040-\u30ff\u4e00-\u9fff]+|[-+=])",
    re.DOTALL | re.IGNORECASE,
)
_SENTENCE_GAP = re.compile(r"\n\s*\n|(?<=[.?:])\s+|(?<=[.?]\$)\s+|(?<=\.\\\])")
_OPERATOR = re.compile(r"((?<!\*)\*(?!\*)|[×·]|\\times|\\cdot(?![a-z]))|[/÷]|\\div|\\[dt]?frac")
_SHORT_SENTENCE = 200

Words = tuple[str, ...]


@dataclass(frozen=True)
class Match:
    question: Question
    passage: str
    """The part of the pool's question that matches."""
    fraction: float
    """Of the benchmark question's words."""


def stem(question: Question) -> str:
    """Return a question without the options and the request that evaluation adds."""
    if not question.choices:
        return question.text
    return question.text.rpartition(f"\n\nA) {question.choices[0]}")[0] or before_options(question.text)


class SharedWords:
    """s1's rule: any eight words in a row, in lower case."""

    def __init__(self, questions: Iterable[Question]) -> None:
        self._questions = {gram: each for each in questions for gram in _grams(stem(each).lower().split(), _S1_WORDS)}

    def asked_in(self, text: str) -> list[Match]:
        return [match] if (match := self.find(text)) else []

    def find(self, text: str) -> Match | None:
        for gram in _grams(text.lower().split(), _S1_WORDS):
            if question := self._questions.get(gram):
                return Match(question, " ".join(gram), _S1_WORDS / len(stem(question).split()))
        return None


@dataclass(frozen=True)
class _Known:
    question: Question
    words: Words
    own: frozenset[int]
    """The places of the words that are in no stock phrase."""


class Copies:
    """Finds most of a question's words in their order, whatever the typesetting and whatever surrounds them."""

    def __init__(self, questions: Sequence[Question]) -> None:
        worded = [_words_of(question) for question in questions]
        phrases = Counter(gram for words in worded for gram in set(_grams(words, _STOCK_WORDS)))
        stock = {gram for gram, count in phrases.items() if count >= _STOCK_QUESTIONS}
        self._known = []
        self._holders: dict[Words, list[int]] = defaultdict(list)
        self._very_short: dict[tuple[Words, str], Question] = {}
        for number, (question, words) in enumerate(zip(questions, worded, strict=True)):
            places = frozenset(range(len(words)))
            own = places - _covered(words, stock, _STOCK_WORDS) or places
            self._known.append(_Known(question, words, own))
            for place, gram in enumerate(_grams(words, _RUN)):
                if not own.isdisjoint(range(place, place + _RUN)):
                    self._holders[gram].append(number)
            if 0 < len(bare := _words(stem(question))) < _VERY_SHORT:
                self._very_short[bare, _operators(stem(question))] = question

    def find(self, text: str) -> Match | None:
        return next(iter(self.asked_in(text)), None)

    def asked_in(self, text: str) -> list[Match]:
        """Return the best match, and any other question that the text holds whole."""
        ranked = sorted(self.find_all(text), key=lambda match: -match.fraction)
        return ranked[:1] + [each for each in ranked[1:] if each.fraction == 1]

    def find_all(self, text: str) -> list[Match]:
        """The index passes over only questions that could not match."""
        words = _words(text)
        grams = set(_grams(words, _RUN))
        shared = Counter(chain.from_iterable(self._holders[gram] for gram in grams if gram in self._holders))
        likely = []
        for number, count in shared.items():
            known = self._known[number]
            minimum = _MOST * len(known.own)
            if count * _RUN >= minimum and len(known.own & _covered(known.words, grams, _RUN)) >= minimum:
                likely.append(number)
        return _matches(text, words, [self._known[number] for number in sorted(likely)]) or self._as_a_sentence(text)

    def find_plainly(self, text: str) -> list[Match]:
        """Do as `find_all` does without the index, as its reference."""
        return _matches(text, _words(text), self._known) or self._as_a_sentence(text)

    def _as_a_sentence(self, text: str) -> list[Match]:
        """Match a very short question: as all of the text or, with a number and no options, as a sentence of it."""
        if self._very_short and (bare := before_options(text)) != text:
            question = self._very_short.get((_words(bare), _operators(bare)))
            if question and sorted(question.choices or ()) in ([], sorted(options_in(text, "A") or ())):
                return [Match(question, bare, 1.0)]
        for passage in (text, *_SENTENCE_GAP.split(text)) if self._very_short else ():
            if len(passage) < _SHORT_SENTENCE or passage is text:
                question = self._very_short.get((words := _words(passage), _operators(passage)))
                if question and (passage is text or (not question.choices and any(map(str.isdigit, words)))):
                    return [Match(question, passage, 1.0)]
        return []


def _operators(text: str) -> str:
    """Return the signs that are no words, as they may be typeset in many ways, but tell short sums apart."""
    return "".join(sorted("*" if product else "/" for product in _OPERATOR.findall(text)))


def _matches(text: str, words: Words, known: Iterable[_Known]) -> list[Match]:
    return [match for each in known if (match := _compare(text, words, each))]


def _compare(text: str, words: Words, known: _Known) -> Match | None:
    blocks = SequenceMatcher(None, known.words, words, autojunk=False).get_matching_blocks()
    runs = [run for run in blocks if run.size >= _RUN]
    if not runs:
        return None
    found = {place for run in runs for place in range(run.a, run.a + run.size)}
    fraction = len(found & known.own) / len(known.own)
    if len(known.own) < _SHORT:
        fraction = min(fraction, len(found) / len(known.words))
    numbers = Counter(word for place, word in enumerate(known.words) if place in known.own and word.isdigit())
    has_numbers = numbers <= Counter(words)
    if len(found) >= _SHORT:
        is_copy = fraction >= _NEARLY_ALL or (fraction >= _MOST and has_numbers and len(numbers) >= 3)
    else:
        # A few words are soon shared by chance, so they must be the whole question or much of the row's.
        is_whole = runs[0].size == len(known.words) >= _VERY_SHORT
        is_copy = is_whole or (fraction >= _NEARLY_ALL and has_numbers and 2 * len(found) >= len(words))
        is_copy &= len(known.words) >= _VERY_SHORT or _operators(stem(known.question)) in _operators(text)
    if not is_copy:
        return None
    return Match(known.question, _passage(text, runs[0].b, runs[-1].b + runs[-1].size), len(found) / len(known.words))


def _passage(text: str, first: int, stop: int) -> str:
    text = unicodedata.normalize("NFKC", text)
    words = [word for word in _WORD.finditer(text) if word[1]]
    return text[words[first - 1].end() if first else 0 : words[stop].start() if stop < len(words) else None].strip()


# Each benchmark in turn is asked about the same text.
@lru_cache(maxsize=64)
def _words(text: str) -> Words:
    return tuple(word.lower() for word in _WORD.findall(unicodedata.normalize("NFKC", text)) if word)


def _words_of(question: Question) -> Words:
    """Return a question's words. A stem such as "Which of these is true?" gets its options too."""
    words = _words(stem(question))
    options = [f"{letter} {choice}" for letter, choice in zip("abcdefghij", question.choices or (), strict=False)]
    return words + _words(" ".join(options)) if len(words) < _VERY_SHORT else words


def _grams(words: Sequence[str], size: int) -> Iterator[Words]:
    return zip(*(words[start:] for start in range(size)), strict=False)


def _covered(words: Words, grams: set[Words], size: int) -> set[int]:
    return {start + n for start, gram in enumerate(_grams(words, size)) if gram in grams for n in range(size)}


class BenchmarkFinder:
    """Finds the benchmark whose question a text asks."""

    def __init__(self, benchmarks: Iterable[Benchmark], rule: type[Copies | SharedWords] = Copies) -> None:
        # A row that matches a gated benchmark must be found by it, or another's match would store its text.
        self.benchmarks = sorted(benchmarks, key=lambda benchmark: not benchmark.gated)
        self._rule = rule

    @property
    def identity(self) -> list[Any]:
        held = [(each.name, each.gated, [question.id for question in each.questions]) for each in self.benchmarks]
        return [VERSION, self._rule.__name__, held]

    @cached_property
    def _finders(self) -> list[Copies | SharedWords]:
        return [self._rule(benchmark.questions) for benchmark in self.benchmarks]

    def matches(self, text: str) -> Iterator[tuple[Benchmark, Match]]:
        pairs = zip(self.benchmarks, self._finders, strict=True)
        return ((benchmark, match) for benchmark, finder in pairs for match in finder.asked_in(text))
