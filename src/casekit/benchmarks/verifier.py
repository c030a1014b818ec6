"""The program that `time_limit` runs: a line of JSON in, Math-Verify's verdict out."""

import json
import logging
import os
import resource
import signal
import sys
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import Any

import sympy
from math_verify import LatexExtractionConfig, parse, verify

_MEMORY_BYTES = 2**31

# Units are already gone, and Math-Verify's list of them would make 2t and 2ab equal to 2.
_LATEX = LatexExtractionConfig(normalization_config=replace(LatexExtractionConfig().normalization_config, units=False))


@lru_cache(maxsize=4096)
def _parse(latex: str) -> list[Any]:
    parsed: list[Any] = parse(f"\\boxed{{{latex}}}", [_LATEX], extraction_mode="first_match", parsing_timeout=None)
    return parsed


def same_value(answer: str, gold: str) -> bool:
    answers, golds = _parse(answer), _parse(gold)
    if answers and golds and "%" not in answer + gold:
        with suppress(Exception):  # Sympy raises errors of every kind; what is no plain number goes on to Math-Verify.
            if (verdict := _by_magnitude(answers[0], golds[0])) is not None:
                return verdict
    is_interval = bool(golds) and isinstance(golds[0], sympy.Interval | sympy.Union)
    if is_interval and answers and isinstance(answers[0], sympy.FiniteSet):
        with suppress(Exception):  # Only "x < 2 or x > 3" is a union of intervals.
            answers = [sympy.Union(*(part.as_set() for part in answers[0].args))]
    if verify(golds, answers, allow_set_relation_comp=is_interval, timeout_seconds=None):
        return True
    # Math-Verify lets 25% answer 25, but not 12.5% answer 12.5.
    percentages = [latex.removesuffix("%").removesuffix("\\") for latex in (answer, gold)]
    return percentages != [answer, gold] and same_value(*percentages)


def _by_magnitude(answer: Any, gold: Any) -> bool | None:
    """Decides numbers that rounding to six decimal places gets wrong: the tiny, the huge, and unsimplified forms."""
    answer, gold = (each.subs({s: sympy.I for s in each.free_symbols if s.name == "i"}) for each in (answer, gold))
    if not all(isinstance(each, sympy.Expr) and each.is_number for each in (answer, gold)):
        return None
    value, gold_value = answer.doit().evalf(60), gold.doit().evalf(60)
    gap, size = abs(value - gold_value), abs(gold_value)
    if size > 1e-50 and gap > size / 1000:
        return False
    if answer.has(sympy.Float) or gold.has(sympy.Float):
        return True if gap <= size * 1e-14 else None
    return True if size < 1e20 and gap <= size * 1e-50 else None


def serve() -> None:
    logging.disable()
    replies, sys.stdout = sys.stdout, sys.stderr
    if sys.platform == "linux":
        hard_limit = resource.getrlimit(resource.RLIMIT_DATA)[1]
        if hard_limit == resource.RLIM_INFINITY or hard_limit > _MEMORY_BYTES:
            resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY_BYTES, hard_limit))
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    print("ready", file=replies, flush=True)
    for line in sys.stdin:
        answer, gold, seconds = json.loads(line)
        signal.setitimer(signal.ITIMER_PROF, seconds)
        verdict = same_value(answer, gold)
        signal.setitimer(signal.ITIMER_PROF, 0)
        print(verdict, file=replies, flush=True)
    os._exit(0)  # Tearing down sympy takes longer than most comparisons.


if __name__ == "__main__":
    serve()
