"""Finding where a text goes round in circles, in time linear in its length.

A loop is five or more copies in a row over 200 characters, 20 copies that differ only in a counter, or 1,500 characters
that say the same few sentences in any order. A matrix, grid or rule under 3,000 characters is none.
"""

import re
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate, groupby

_PROBE, _STRIDE, _LONGEST_PERIOD = 32, 96, 2000
_NUMBER = re.compile(r"[0-9]+")
_SENTENCE_END = re.compile(r"([.!?](?=\s)|[\n。！？।؟])")
_BOUNDARIES = [re.compile(mark) for mark in (r"\n\s*\n\s*", r"\n\s*", r"[.!?]\s+|[。！？]", r"\s+")]
_NOTATION = re.compile(r"[\\\[\]{}|&_^]")
# A number beside an operator is a value that is being tried, and no counter.
_OPERATORS = frozenset("=+*/^<>×÷≡≤≥%$([{")


@dataclass(frozen=True)
class Loop:
    """`text[start:period_end]` is the first copy, and `text[period_end:end]` repeats it."""

    start: int
    end: int
    period_end: int


def find_loops(text: str) -> list[Loop]:
    """Return the loops in order. They do not overlap."""
    loops: list[Loop] = []
    if len(text) < 2 * _STRIDE:
        return loops
    for loop in sorted([*_exact(text), *_counted(text), *_restated(text)], key=lambda loop: loop.period_end):
        while loops and loop.period_end <= loops[-1].end and _repeated(loop) > _repeated(loops[-1]):
            loops.pop()
        free = loops[-1].end if loops else 0
        if loop.period_end > free:
            loops.append(Loop(max(loop.start, free), loop.end, loop.period_end))
    return loops


def _repeated(loop: Loop) -> int:
    return loop.end - loop.period_end


def _exact(text: str) -> Iterator[Loop]:
    """Find a passage that is repeated letter for letter."""
    for loop, period in _periodic(text):
        # Matrices, grids, rules and decimals repeat themselves for good reasons, but they end.
        least = 200 if _is_prose(text[loop.start : loop.start + period]) else 500 if loop.end == len(text) else 3000
        if loop.end - loop.start >= least:
            yield loop


def _counted(text: str) -> Iterator[Loop]:
    """Find a passage that is repeated with other numbers, unless it works through a series of cases."""
    masked = _NUMBER.sub("0", text)
    runs = [run for run in _periodic(masked) if run[0].end - run[0].start >= 10 * run[1] - 2]
    if not runs:
        return
    numbers = list(_NUMBER.finditer(text))
    shifts = [0, *accumulate(len(number[0]) - 1 for number in numbers)]
    places = [number.start() - shift for number, shift in zip(numbers, shifts, strict=False)]
    for run, period in runs:
        first, last, after_copy = (bisect_left(places, place) for place in (run.start, run.end, run.period_end))
        loop = Loop(run.start + shifts[first], run.end + shifts[last], run.period_end + shifts[after_copy])
        unit, slots = masked[run.start : run.start + period], after_copy - first
        columns = [numbers[first + slot : last : slots] for slot in range(slots)]
        changing = [column for column in columns if len({number[0] for number in column}) > 1]
        is_endless = loop.end == len(text) and len(columns and columns[0]) >= 100 and loop.end - loop.start >= 2000
        if changing and (
            is_endless or (len(unit.encode(errors="replace")) >= 20 and _is_prose(unit) and _only_counts(changing))
        ):
            yield loop


def _only_counts(columns: list[list[re.Match[str]]]) -> bool:
    """Whether the numbers that change from copy to copy only count the copies, for longer than a list of cases."""
    for column in columns:
        text, (start, end) = column[0].string, column[0].span()
        beside = text[max(0, start - 2) : start].strip()[-1:] + text[end : end + 2].strip()[:1]
        values = [int(number[0][-9:]) for number in column]
        if len(values) < 20 or _OPERATORS.intersection(beside):
            return False
        if values != list(range(values[0], values[0] + len(values))):
            return False
    return True


def _is_prose(unit: str) -> bool:
    return 2 * sum(map(str.isalpha, unit)) > len(unit) > 1 and not _NOTATION.search(unit)


def _periodic(text: str) -> Iterator[tuple[Loop, int]]:
    """Yield each run of five or more copies, with its period, by looking for where short probes of the text recur."""
    place, backwards = 0, ""
    while place + _PROBE < len(text):
        period = text.find(text[place : place + _PROBE], place + 1, place + _LONGEST_PERIOD) - place
        if period > 0 and text.startswith(text[place : place + period], place + period):
            backwards = backwards or text[::-1]
            end = _run_end(text, place, period)
            start = len(text) - _run_end(backwards, len(text) - place - period, period)
            if end - start >= 5 * period - 2:
                yield _whole_copies(text, start, end, period), period
            place = max(place, end - _STRIDE)
        place += _STRIDE


def _run_end(text: str, start: int, period: int) -> int:
    end, step = start + period, 256
    while step:
        if end + step <= len(text) and text.startswith(text[end : end + step], end - period):
            end += step
        else:
            step //= 2
    return end


def _whole_copies(text: str, start: int, end: int, period: int) -> Loop:
    """Begin the copies at a paragraph, sentence or word, so that one copy reads well without the others."""
    marks = (boundary.search(text, max(0, start - 2), start + period + 2) for boundary in _BOUNDARIES)
    if start and (mark := next((mark for mark in marks if mark and start <= mark.end() <= start + period), None)):
        start = mark.end()
    period_end = start + (len(text[start : start + period].rstrip()) or period)
    is_last = len(text) - end <= 2
    return Loop(start, len(text) if is_last else end - (end - period_end) % period, period_end)


def _restated(text: str) -> Iterator[Loop]:
    """Find long stretches that say the same few sentences again and again, in any order and with little between."""
    pieces = _SENTENCE_END.split(text)
    sentences = [piece.strip() for piece in pieces[::2]]
    starts = [0, *[*accumulate(map(len, pieces))][1::2], len(text)]
    firsts: dict[str, int] = {}
    is_new = [bool(each) and firsts.setdefault(each, index) == index for index, each in enumerate(sentences)]
    # A loop that was cut off ends in a part of a sentence.
    is_new[-1] = is_new[-1] and not any(each.startswith(sentences[-1]) for each in sentences[:-1])
    for stretch in _stale_stretches(sentences, is_new):
        distinct = "".join({sentences[index] for index in stretch})
        size = sum(len(sentences[index]) for index in stretch)
        if size < max(1500, 2.5 * len(distinct)) or 4 * sum(map(str.isalpha, distinct)) < len(distinct):
            continue
        # A new sentence ends a loop, so that nothing is lost with the repeats.
        for has_news, run in groupby(filter(sentences.__getitem__, stretch), is_new.__getitem__):
            if not has_news:
                first, *others = run
                origin = min(firsts[sentences[first]], first - 1)
                start = starts[origin] + len(pieces[2 * origin]) - len(pieces[2 * origin].lstrip())
                period_end, end = (_trimmed(text, starts[index]) for index in (first, max([first, *others]) + 1))
                yield Loop(min(start, period_end - 1), end, period_end)


def _trimmed(text: str, end: int) -> int:
    while end and text[end - 1].isspace():
        end -= 1
    return end


def _stale_stretches(sentences: list[str], is_new: list[bool]) -> Iterator[range]:
    """Yield the stretches in which nearly everything was said before.

    An old sentence earns its length, and a new one costs many times that, however short it is: in a series of cases,
    a short formula is all that is new.
    """
    score = best = first = last = 0
    for index, sentence in enumerate(sentences):
        if sentence and not is_new[index]:
            if not score:
                best, first = 0, index
            score += len(sentence)
            if score > best:
                best, last = score, index
        elif sentence and score:
            score -= 4 * max(len(sentence), 80)
            if score <= max(0, best - 3000):
                score = 0
                yield range(first, last + 1)
    if score:
        yield range(first, last + 1)
