"""Building a trace from a row's conversation and its other fields."""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from casekit.data.cells import bare_name, parse_list
from casekit.data.delimiters import bare_thinking, split_verbatim, without_end_tokens
from casekit.data.endings import as_flag, finish_reason, shown_finish, split_reply
from casekit.data.fields import Columns, Row, as_label, as_text, check_size, ready_steps, refuse_history, refuse_total
from casekit.data.formats import TextFormat
from casekit.data.gathering import Gathered, exchange_of
from casekit.data.settings import TraceField
from casekit.data.trace import THINKING_KEYS, FinishReason, Trace, Turn
from casekit.data.turns import (
    as_turns,
    is_assistants,
    one_thinking,
    read_exchange,
    read_tools,
    read_turns,
    untrained_by,
)
from casekit.errors import CasekitError

_REPLY_FIELDS: tuple[TraceField, ...] = ("attempt", "response", "messages")


def build_trace(
    name: str, row: Row, columns: Columns, others: dict[str, Any], *, opened: bool, formats: Sequence[TextFormat]
) -> Trace:
    """Build a single exchange. Its response may be empty: nothing to train on, yet it counts against accuracy."""
    gathered, finish = exchange_of(row, columns), finish_of(row, columns)
    system, question, text, beside = _texts(gathered)
    thinking = one_thinking(bare_thinking(beside, formats), _thinking_column(row, columns, formats))
    thinking, attempt, finish = _split(text, thinking, gathered, finish, opened, formats)
    steps = ready_steps(row[columns["steps"]], attempt, columns["steps"]) if "steps" in columns else None
    if steps is not None:
        attempt = "".join(steps)
    refuse_total(question, row)
    _check(row, columns, question)
    check_size(system + question, thinking, attempt, steps)
    return Trace(name, question, thinking, attempt, _gold(row, columns), system or None, steps, others, finish)


def build_conversation(
    name: str,
    row: Row,
    columns: Columns,
    others: dict[str, Any],
    gathered: Gathered,
    *,
    opened: bool,
    formats: Sequence[TextFormat],
) -> Trace:
    """`opened` says that the prompt opened the last reply's thinking."""
    turns, finish = read_turns(gathered.items, formats), finish_of(row, columns)
    question = next((turn.text for turn in turns if turn.role == "user"), "")
    _check(row, columns, question)
    if not any(turn.is_trained for turn in turns):
        if gathered.reply or not _thinking_column(row, columns, formats).strip():
            raise CasekitError("the conversation has no assistant's turn that is to be trained on.")
        turns += read_turns([{"role": "assistant", "content": ""}])
    pieces = read_turns(gathered.reply, formats) if len(gathered.reply) == 1 else []
    is_split = len(pieces) > 1 and pieces[-1].message == turns[-1].message
    if is_split and not _is_copy(row, columns, turns, formats):
        # Results in its text made several turns of one reply, whose thinking came before its first call.
        thinking = one_thinking(_thinking_column(row, columns, formats), pieces[0].thinking)
        [turns[-len(pieces)]] = read_turns([pieces[0].message | {"reasoning_content": thinking}], formats)
    if (last := turns[-1]).role == "assistant":
        is_copy = (last.thinking or is_split) and _is_copy(row, columns, turns, formats)
        thinking = "" if is_copy else _thinking_column(row, columns, formats)
        if is_bare_reply(last):
            text = last.message["content"] or ""
            thinking, attempt, finish = _split(text, thinking, gathered, finish, opened, formats)
        else:
            thinking, attempt = one_thinking(thinking, last.thinking), last.text
        if thinking != last.thinking:
            turns[-1:] = read_turns([last.message | {"content": attempt, "reasoning_content": thinking}], formats)
    unread = split_verbatim(gathered.unread, formats=formats)
    written = "".join(turn.thinking + turn.write_up for turn in turns if turn.role == "assistant")
    if unread.attempt.strip() not in written or unread.thinking not in written:
        raise CasekitError(
            f"{columns['response']!r} holds a response that {columns.get('messages') or columns['attempt']!r} lacks. "
            "Put the whole conversation there, or leave that column unread with data.columns.response=null."
        )
    check_size("".join(turn.thinking + turn.write_up for turn in turns), "", "", [""] * len(turns))
    listed = parse_list(row[columns["tools"]]) if "tools" in columns else None
    if not (tools := read_tools(listed)) and listed:
        raise CasekitError(f"{columns['tools']!r} is not a list of tools, each with a name. Fix or remove the row.")
    system = turns[0].text if turns[0].role == "system" else None
    trace = Trace(name, question, "", "", _gold(row, columns), system, None, others, finish, tools=tools)
    return trace.with_turns(turns)


def is_bare_reply(turn: Turn) -> bool:
    """Whether only the tags in its text can tell its thinking from its write-up."""
    return turn.role == "assistant" and not (turn.calls or any(map(turn.message.get, THINKING_KEYS)))


def finish_of(row: Row, columns: Columns) -> FinishReason | None:
    return finish_reason(row, [columns[field] for field in _REPLY_FIELDS if field in columns])


def training_mark(row: Row, columns: Columns, trace: Trace) -> str | None:
    """Say why the row's response is not to be trained on, if it is not. A conversation's turns have their own marks."""
    if "label" in columns and as_flag(row[columns["label"]]) is False:
        return (
            f"{columns['label']!r} is false, which marks a response as not to be trained on. "
            "If the column means something else, set data.columns.label=null."
        )
    for field in (field for field in _REPLY_FIELDS if field in columns and not trace.turns):
        for turn in filter(is_assistants, as_turns(parse_list(row[columns[field]]), "assistant")):
            if key := untrained_by(turn):
                return f"its response is marked as not to be trained on ({key}: {json.dumps(turn[key])})."
    return None


def response_of(row: Row, columns: Columns) -> str:
    """Return the text that may hold delimiters; empty where the row has none, or is bad."""
    with suppress(CasekitError):
        return "" if (gathered := exchange_of(row, columns)).is_write_up else _texts(gathered)[2]
    return ""


def _texts(gathered: Gathered) -> tuple[str, str, str, str]:
    """Return the system prompt, the question, the reply and the thinking beside that."""
    prompt, reply, field, *_ = gathered
    # A prompt may end on the start of the reply.
    is_begun = (reply or field) and any(map(is_assistants, prompt[-1:]))
    turns = read_exchange([*prompt[: -1 if is_begun else None], *reply])
    system, question, (text, thinking) = (turns.get(role, ("", "")) for role in ("system", "user", "assistant"))
    return system[0], question[0], "" if field == "steps" else text, thinking


def _split(
    text: str,
    thinking: str,
    gathered: Gathered,
    finish: FinishReason | None,
    opened: bool,
    formats: Sequence[TextFormat],
) -> tuple[str, str, FinishReason | None]:
    """Return the last reply's thinking, write-up and finish reason, given any thinking that stands beside it."""
    if gathered.is_write_up:
        return thinking, without_end_tokens(text), finish
    if not text and gathered.field != "response" and (whole := split_reply(thinking, finish, formats=formats)).format:
        return whole.thinking, whole.attempt, finish
    reply = split_reply(text, finish, opened and not thinking, formats)
    return one_thinking(thinking, reply.thinking), reply.attempt, shown_finish(reply, finish)


def _thinking_column(row: Row, columns: Columns, formats: Sequence[TextFormat]) -> str:
    if "thinking" not in columns or (value := row[name := columns["thinking"]]) is None:
        return ""
    if bare_name(name) == "thinkingtrajectories" and isinstance(listed := parse_list(value), list):
        value = listed
    return bare_thinking(as_text(value, name), formats)


def _is_copy(row: Row, columns: Columns, turns: Sequence[Turn], formats: Sequence[TextFormat]) -> bool:
    """Whether the column of thinking only lists or repeats what the turns have."""
    if isinstance(row.get(columns.get("thinking", "")), list):
        return True
    words = " ".join(word for turn in turns for word in turn.thinking.split())
    return " ".join(_thinking_column(row, columns, formats).split()) in words


def _check(row: Row, columns: Columns, question: str) -> None:
    if not question.strip():
        raise CasekitError("the question is empty. Fill it in, or remove the row.")
    refuse_history(row, columns)


def _gold(row: Row, columns: Columns) -> str | None:
    return as_label(row[columns["gold"]]) if "gold" in columns else None
