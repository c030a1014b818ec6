"""Scores of a whole response by its likelihood under a model. One pass gives all four, and they are stored.

The response is read with its thinking tags and without its end token, in the model's own format and not in
`train.format`, which it has yet to learn.
"""

import math
import re
from bisect import bisect_right
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate

import numpy as np
import pyarrow as pa

from casekit.curation.readings import Reading
from casekit.data.layout import ChatLayout
from casekit.data.replies import reply_of
from casekit.data.scored import ScoredTrace
from casekit.data.tokens import ChatTokenizer
from casekit.data.trace import Trace
from casekit.engines.base import Engine, TokenStatistics
from casekit.errors import CasekitError
from casekit.runs.keys import fingerprint

SCORES = ("rsr", "high_entropy_sum", "mean_log_probability", "aslec")

Scores = dict[str, float | None]
"""A value for each of `SCORES`; None where the response has none."""

_MAX_RANK, _HIGH_ENTROPY_FRACTION, _OPENING_TOKENS = 100, 0.005, 2
_SENTENCE_START = re.compile(r"(?:\A\s*|[.!?][\"')\]]*\s+|[。！？\n]\s*)(?=\S)")


@dataclass(frozen=True)
class Tokenised:
    prompt: list[int]
    response: list[int]
    sentence_starts: list[int]
    """The response's tokens that begin a sentence."""
    thinking_ends: list[int]
    """Where each of the response's tokens ends, in characters from the start of the thinking."""


def tokenise(row: Trace, chat: ChatTokenizer) -> list[Tokenised]:
    """Lay out each reply as training would, in the model's own thinking format."""
    layout = _layout(chat)
    arguments = layout.template_arguments(row)
    texts = (_tokenised(reply, layout.chat.prompt_of(reply, **arguments), layout) for reply in layout.replies(row))
    return [text for text in texts if text.response]


@lru_cache(maxsize=1)
def _layout(chat: ChatTokenizer) -> ChatLayout:
    if not chat.tokenizer.chat_template:
        raise CasekitError(f"{chat.tokenizer.name_or_path} has no chat template. Use an instruction-tuned model.")
    return ChatLayout(deepcopy(chat.tokenizer))


def _tokenised(trace: Trace, prompt: str, layout: ChatLayout) -> Tokenised:
    reply = reply_of(trace, prompt, layout)
    thinking, said = reply.thinking, (trace.turns[-1].text if trace.turns else trace.attempt).strip()
    # A thinking that never ended has no closing tag.
    text = reply.text if trace.attempt.strip() else reply.text[: thinking.stop if thinking else 0]
    [(response, offsets)] = layout.chat.encode_with_offsets([text])
    ends = [end for _, end in offsets]
    parts = [(thinking.start, text[thinking.start : thinking.stop]), (text.rfind(said, thinking.stop), said)]
    starts = [
        bisect_right(ends, at + found.end())
        for at, part in parts
        if at >= 0
        for found in _SENTENCE_START.finditer(part)
    ]
    before_thinking = thinking.start - len(trace.thinking) + len(trace.thinking.lstrip())
    return Tokenised(layout.chat.encode(prompt), response, starts, [end - before_thinking for end in ends])


def scores_of(tokens: TokenStatistics, sentence_starts: Sequence[int]) -> Scores:
    """Compute the four scores from the statistics of a response's tokens."""
    count, total = len(tokens.surprisals), float(tokens.surprisals.sum())
    later = np.ones(count, dtype=bool)
    for start in sentence_starts:
        later[start : start + _OPENING_TOKENS] = False
    return {
        "rsr": float(np.minimum(tokens.ranks, _MAX_RANK).sum()) / total if total else None,
        "high_entropy_sum": float(np.sort(tokens.entropies)[-math.ceil(_HIGH_ENTROPY_FRACTION * count) :].sum()),
        "mean_log_probability": -total / count,
        "aslec": -float(tokens.surprisals[later].mean()) if later.any() else None,
    }


def measure(engine: Engine, trace: Trace) -> Scores:
    """Score all trained turns as one. A row that does not fit has no scores, as those of a part would not compare."""
    texts = tokenise(trace, engine.chat)
    if not texts or any(len(text.prompt) + len(text.response) > engine.context for text in texts):
        return dict.fromkeys(SCORES)
    read = ((text.prompt + text.response, len(text.prompt)) for text in texts)
    turns = [vars(engine.token_statistics(tokens, range(start, len(tokens)))) for tokens, start in read]
    statistics = TokenStatistics(**{name: np.concatenate([turn[name] for turn in turns]) for name in turns[0]})
    shifted = zip(texts, accumulate((len(text.response) for text in texts), initial=0), strict=False)
    return scores_of(statistics, [shift + start for text, shift in shifted for start in text.sentence_starts])


class Likelihood(Reading):
    name, columns = "likelihood", dict.fromkeys(SCORES, pa.float64())

    def key(self, row: ScoredTrace) -> str:
        return fingerprint(row.trace.content)

    def measure(self, engine: Engine, row: ScoredTrace) -> Scores:
        return measure(engine, row.trace)

    def tokens(self, engine: Engine, row: ScoredTrace) -> int:
        return sum(len(text.prompt) + len(text.response) for text in tokenise(row.trace, engine.chat))
