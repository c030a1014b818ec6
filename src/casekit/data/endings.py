"""How a response ended, by its finish reason and its tags."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

from casekit.data.cells import bare_name
from casekit.data.delimiters import Response, split_verbatim
from casekit.data.formats import THINKING_FORMATS, TextFormat
from casekit.data.loops import find_loops
from casekit.data.trace import FinishReason, Trace

# A token limit falls no earlier than the first, and the second holds several copies of the longest loop.
_RUNAWAY, _TAIL = 2000, 24_000

Ending = Literal["whole", "no_write_up", "cut_off"]
"""`no_write_up`: the model stopped by itself after its thinking."""

# Names and values are compared in lower case and without underscores, so `stopReason` is `stop_reason`.
REASON_KEYS = (
    "finish_reason",
    "finish_reasons",
    "stop_reason",
    "done_reason",
    "completion_reason",
    "incomplete_details",
)
TRUNCATED_KEYS = ("truncated", "is_truncated", "was_truncated", "cut_off", "is_cut_off")
# Where providers nest the reason. Any other mapping may be another model's reply, such as a grader's.
_HOLDERS = ("body", "choices", "candidates", "message", "results", "details", "meta_info", "response_metadata")
_REFUSALS = (
    *("content_filter", "refusal", "content_filtered", "guardrail_intervened"),
    *("safety", "recitation", "blocklist", "prohibited_content", "spii"),
)
SPELLINGS: dict[FinishReason, tuple[str, ...]] = {
    "length": ("length", "max_tokens", "max_output_tokens", "model_length", "model_context_window_exceeded"),
    "error": (*_REFUSALS, "pause_turn", "abort", "error", "repetition"),
    "stop": ("stop", "end_turn", "stop_sequence", "eos", "eos_token", "finish"),
}

_FINAL_ANSWER = re.compile(r"(?:\*\*)?Final Answer(?::|\*\*)")
# Not every language ends a sentence with a mark, so a box near the end, or an answer of one short line, is enough.
_COMPLETE_END = re.compile(
    r"(?:[.!。！।۔}$*]|\\[\])]|\\boxed\{[^\n]{1,80}\}\$? ?\S{0,20}|\AFinal Answer:[^\n{]{0,60}\d[^\n{]{0,20})\Z"
)
# A model that goes on for longer after its answer was forced has gone back to thinking.
_LONGEST_FORCED_ANSWER = 4000


_PLAIN_REASON_KEYS = set(map(bare_name, REASON_KEYS))
_PLAIN_TRUNCATED_KEYS = set(map(bare_name, TRUNCATED_KEYS))
_PLAIN_HOLDERS = set(map(bare_name, _HOLDERS))
_PLAIN_SPELLINGS = {reason: set(map(bare_name, names)) for reason, names in SPELLINGS.items()}


def finish_reason(row: Mapping[str, Any], response_columns: Collection[str]) -> FinishReason | None:
    """Return why the row says that generation ended. Where it says several things, the worst holds."""
    own = {bare_name(name) for column in response_columns for name in (column, column.partition(".")[0])}
    return reason_of(*_stated(row, own | _PLAIN_HOLDERS))


def reason_of(*spelt: str) -> FinishReason | None:
    """Read providers' finish reasons."""
    stated = set(map(bare_name, spelt))
    return next((reason for reason, spellings in _PLAIN_SPELLINGS.items() if stated & spellings), None)


def is_refusal(spelt: str) -> bool:
    """Whether a finish reason says that a provider's filter ended the reply, as it would again."""
    return bare_name(spelt) in map(bare_name, _REFUSALS)


def _runs_away(attempt: str) -> bool:
    """Whether a write-up loops to its end and has no box, and so never stopped."""
    if len(attempt) < _RUNAWAY or "\\boxed" in attempt:
        return False
    tail = attempt.rstrip()[-_TAIL:]
    last = next((tail[each.start :] for each in find_loops(tail) if each.end >= len(tail)), "")
    # An answer may end on a sparse grid of digits.
    return len(last) > 2 * _RUNAWAY or any(map(str.isalpha, last))


def ending_of(thinking: str, attempt: str, finish: FinishReason | None, thinking_only: bool = False) -> Ending:
    if finish in ("length", "error") or (not finish and _runs_away(attempt)):
        return "cut_off"
    if attempt.strip() or thinking_only or not thinking.strip():
        return "whole"
    return "no_write_up" if finish else "cut_off"


def ending(trace: Trace) -> Ending:
    return ending_of(trace.thinking, trace.attempt, trace.finish_reason, trace.thinking_only)


def shown_finish(response: Response, finish: FinishReason | None) -> FinishReason | None:
    """Without a finish reason, a reply that ends on the close of its thinking has stopped by itself."""
    return finish or ("stop" if response.finished and response.thinking and not response.attempt else None)


def is_opened(opened: bool, guessed: bool, finish: FinishReason | None) -> bool:
    """If it is only `guessed` that the prompt opened the thinking, an untagged reply that ended well is a write-up."""
    return opened and not (guessed and finish == "stop")


def split_reply(
    text: str, finish: FinishReason | None, opened: bool = False, formats: Sequence[TextFormat] = THINKING_FORMATS
) -> Response:
    """Split the reply that ends a row, or that a model has just written."""
    return _with_forced_answer(split_verbatim(text, opened=opened, formats=formats), finish)


def _with_forced_answer(response: Response, finish: FinishReason | None) -> Response:
    """Take the answer that ends an unclosed thinking for the write-up, unless the response was cut off.

    s1's budget forcing appends `Final Answer:` to the thinking, and the model often answers without closing it.
    """
    if response.finished:
        return response
    text = response.thinking
    start = max((mark.start() for mark in _FINAL_ANSWER.finditer(text)), default=-1)
    if finish == "stop":
        last_paragraph = text.rpartition("\n\n")[2]
        if start < 0 and "\\boxed{" in last_paragraph:
            start = len(text) - len(last_paragraph)
    elif finish or not (response.format and response.format.name == "s1" and _looks_complete(text[start:])):
        return response
    if start < 0:
        return response
    return replace(response, thinking=text[:start].rstrip(), attempt=text[start:].lstrip(), finished=True)


def _looks_complete(answer: str) -> bool:
    return len(answer) <= _LONGEST_FORCED_ANSWER and bool(_COMPLETE_END.search(answer))


def _stated(value: Any, holders: Collection[str]) -> Iterator[str]:
    if isinstance(value, list) and value:
        # A list of several items holds other samples' reasons too, unless it is the turns of a conversation.
        is_own = len(value) == 1 or (isinstance(value[0], dict) and value[0].get("role") in ("system", "user"))
        value = value[-1] if is_own else None
    for key, inner in value.items() if isinstance(value, Mapping) else ():
        name = bare_name(key)
        if name in _PLAIN_REASON_KEYS:
            yield _spelling(inner)
        elif name in _PLAIN_TRUNCATED_KEYS and (flag := as_flag(inner)) is not None:
            yield "length" if flag else "stop"
        elif name in holders:
            yield from _stated(inner, holders)


def _spelling(reason: Any) -> str:
    if isinstance(reason, list) and len(reason) == 1:
        reason = reason[0]
    if isinstance(reason, dict):
        # SGLang gives {"type": "length"}, and OpenAI's Responses API {"reason": "max_output_tokens"}.
        reason = reason.get("type") or reason.get("reason")
    # A Python enum prints as FinishReason.MAX_TOKENS.
    return bare_name(reason.rpartition(".")[2]) if isinstance(reason, str) else ""


def as_flag(value: Any) -> bool | None:
    """Read a true or false value, however JSON, pandas or a spreadsheet wrote it."""
    text = str(value).strip().lower() if isinstance(value, str | int | float) else ""
    return True if text in ("true", "yes", "1", "1.0") else False if text in ("false", "no", "0", "0.0") else None
