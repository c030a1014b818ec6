"""Reading one row's values as the fields of a trace."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any, Literal

from casekit.data.cells import MAX_CHARACTERS, bare_name, parse_list
from casekit.data.conversation import is_conversation, read_content, roles_of, split_echo, untemplated
from casekit.data.delimiters import bare_thinking, without_end_tokens
from casekit.data.endings import as_flag, finish_reason, shown_finish, split_reply
from casekit.data.formats import TextFormat, opened_format
from casekit.data.settings import TraceField
from casekit.data.steps import split_steps
from casekit.data.trace import FinishReason, Trace, as_json
from casekit.data.turns import ONE_EXCHANGE, read_exchange, untrained_by
from casekit.errors import CasekitError

Row = Mapping[str, Any]
Field = TraceField | Literal["input"]
"""`input` is the second half of an Alpaca `instruction`."""
Columns = dict[Field, str]

# A trace of 32,768 tokens has about 1,000 steps.
MAX_STEPS = 20_000

TWO_THINKINGS = (
    "it has one thinking in the response's tags and another beside them. Remove one; "
    "data.columns.thinking=null leaves a column of thinking unread."
)

_TEXT_FIELDS: tuple[TraceField, ...] = ("system", "question", "thinking", "attempt", "response")
_REPLY_FIELDS: tuple[TraceField, ...] = ("attempt", "response", "messages")
_FIELD_OF_ROLE: dict[str, TraceField] = {"system": "system", "user": "question", "assistant": "response"}
TURNS_AS_TEXT = re.compile(r"""\s*+\[\s*+\{\s*+["'](?:role|content|from|value)["']\s*+:""")
_FIGURE = re.compile(r"[-$€£]?[\d\s.,']*%?|=[A-Z]+\(.*")
_TOTAL = re.compile(
    r"(?:(?:grand |sub-? ?)?total[es]?|sum|summe|gesamt|average|mean|overall|итого|合[计計]|[总總][计計]|小[计計])"
    r"(?: (?:rows|questions|count|score|correct))? ?(?:[:：] ?\d*)?(?:\(\d+(?: \w+)?\))?[:：]?",
    re.IGNORECASE,
)


def build_trace(
    name: str, row: Row, columns: Columns, others: dict[str, Any], *, opened: bool, formats: Sequence[TextFormat]
) -> Trace:
    """Build a row's trace. Its response may be empty: that is nothing to train on, yet it counts against accuracy."""
    texts, finish = _texts(row, columns), finish_of(row, columns)
    question, attempt = texts.get("question", ""), without_end_tokens(texts.get("attempt", ""))
    thinking = bare_thinking(texts.get("thinking", ""), formats)
    if "response" in texts:
        response = split_reply(texts["response"], finish, opened and not thinking, formats)
        if thinking.strip() and response.thinking and thinking.split() != response.thinking.split():
            raise CasekitError(TWO_THINKINGS)
        thinking, attempt = thinking if thinking.strip() else response.thinking, response.attempt
        finish = shown_finish(response, finish)
    elif "attempt" not in texts and (whole := split_reply(thinking, finish, formats=formats)).format:
        thinking, attempt = whole.thinking, whole.attempt
    steps = _ready_steps(row[columns["steps"]], attempt, columns["steps"]) if "steps" in columns else None
    if steps is not None:
        attempt = "".join(steps)
    refuse_total(question, row)
    if not question.strip():
        raise CasekitError("the question is empty. Fill it in, or remove the row.")
    refuse_history(row, columns)
    # Columns for the question and response take precedence over `messages`, which must not hide earlier turns.
    messages: Any = parse_list(row[columns["messages"]]) if "messages" in columns else None
    if is_conversation(messages) and roles_of(messages).count("user") > 1:
        raise CasekitError(f"{columns['messages']!r} holds several questions, but {ONE_EXCHANGE}")
    check_size(texts.get("system", "") + question, thinking, attempt, steps)
    gold = as_label(row[columns["gold"]]) if "gold" in columns else None
    return Trace(name, question, thinking, attempt, gold, texts.get("system") or None, steps, others, finish)


def finish_of(row: Row, columns: Columns) -> FinishReason | None:
    return finish_reason(row, [columns[field] for field in _REPLY_FIELDS if field in columns])


def refuse_media(row: Row, trace: Trace) -> None:
    for name in ("images", "image", "videos", "audios"):
        if row.get(name) and any(f"<{name.removesuffix('s')}>" in (text or "") for text in trace.content):
            raise CasekitError(f"it refers to what {name!r} holds, and only text is read.")


def training_mark(row: Row, columns: Columns, trace: Trace) -> str | None:
    """Say why the row's response is not to be trained on, if it is not. A conversation's turns have their own marks."""
    if "label" in columns and as_flag(row[columns["label"]]) is False:
        return (
            f"{columns['label']!r} is false, which marks a response as not to be trained on. "
            "If the column means something else, set data.columns.label=null."
        )
    for value in (parse_list(row[columns[field]]) for field in _REPLY_FIELDS if field in columns and not trace.turns):
        turns = [value] if isinstance(value, dict) else value if is_conversation(value) else []
        for turn in (turn for turn in turns if roles_of([turn]) not in (["system"], ["user"])):
            if key := untrained_by(turn):
                return f"its response is marked as not to be trained on ({key}: {json.dumps(turn[key])})."
    return None


def response_of(row: Row, columns: Columns) -> str:
    """Return the text that may hold delimiters; empty where the row has none, or is bad."""
    with suppress(CasekitError):
        return _texts(row, columns).get("response", "")
    return ""


def question_of(row: Row, column: str) -> str:
    """Return the user's text of a question that may be a list of turns, or already templated."""
    return _texts(row, {"question": column}).get("question", "")


def thinking_of(row: Row, columns: Columns) -> str:
    """Return what the column of thinking holds, if there is one."""
    return _texts(row, {"thinking": columns["thinking"]}).get("thinking", "") if "thinking" in columns else ""


def refuse_total(question: str, row: Row) -> None:
    """Refuse a spreadsheet's row of totals: a label, as the question or the first cell, and no other words."""
    labels = [text for text in (question.strip(), str(next(iter(row.values()))).strip()) if _TOTAL.fullmatch(text)]
    cells = (str(value).strip() for value in row.values() if value is not None)
    if labels and all(cell in labels or _FIGURE.fullmatch(cell) for cell in cells):
        raise CasekitError("it is a spreadsheet's row of totals, not a question. Remove the row.")


def refuse_history(row: Row, columns: Columns) -> None:
    if "history" in columns and as_label(parse_list(row[columns["history"]])):
        raise CasekitError(
            f"{columns['history']!r} holds earlier turns. Give the whole conversation as one list of `messages`. "
            "If it holds something else, map the field `history` to null."
        )


def check_size(question: str, thinking: str, attempt: str, steps: Sequence[str] | None) -> None:
    if (size := len(question) + len(thinking) + len(attempt)) > MAX_CHARACTERS:
        raise CasekitError(f"it has {size:,} characters, and the limit is {MAX_CHARACTERS:,}. Shorten or remove it.")
    # Lines bound the number of steps, and are much cheaper to count.
    if thinking.count("\n") + attempt.count("\n") + len(steps or ()) + 2 > MAX_STEPS:
        count = len(split_steps(thinking)) + len(steps or split_steps(attempt))
        if count > MAX_STEPS:
            raise CasekitError(f"it has {count:,} steps, and the limit is {MAX_STEPS:,}. Shorten or remove it.")


def _texts(row: Row, columns: Columns) -> dict[TraceField, str]:
    """Return the row's text fields. A `response` may hold delimiters; an `attempt` beside its thinking does not."""
    texts, messages, reply_start = _column_values(row, columns)
    if "input" in columns and (rest := as_label(row[columns["input"]])):
        texts["question"] = f"{texts['question']}\n\n{rest}" if texts.get("question") else rest
    if "attempt" in texts and "thinking" not in columns:
        texts["response"] = texts.pop("attempt")
    elif "attempt" in texts:
        texts.pop("response", None)
    if "messages" in columns and not ("question" in texts and texts.keys() & {"attempt", "response"}):
        value = row[columns["messages"]]
        own: Any = (isinstance(value, str) and untemplated(value)) or parse_list(value)
        if not is_conversation(own):
            raise CasekitError(f"{columns['messages']!r} is not a list of turns. Give each a role and content.")
        replies = [turn for turn in messages if roles_of([turn]) == ["assistant"]]
        messages = own if "assistant" in roles_of(own) else own + replies
    return _with_turns(texts, messages, reply_start)


def _column_values(row: Row, columns: Columns) -> tuple[dict[TraceField, str], list[Any], str]:
    """Return the fields that are text, the turns of the others, and what a templated question has of the reply."""
    texts: dict[TraceField, str] = {}
    messages: list[Any] = []
    reply_start = ""
    for field in filter(columns.__contains__, _TEXT_FIELDS):
        value: Any = row[columns[field]]
        if isinstance(value, str) and (
            TURNS_AS_TEXT.match(value) or bare_name(columns[field]) == "thinkingtrajectories"
        ):
            value = parsed if isinstance(parsed := parse_list(value), list) else value
        if field == "question" and isinstance(value, str) and (templated := untemplated(value)):
            # What a template writes after the assistant's header, such as <think>, is the start of the response.
            reply_start = templated.pop()["content"] if templated[-1]["role"] == "assistant" else ""
            value = templated
        elif field in ("attempt", "response"):
            value = from_api(value)
        elif field == "system" and is_content_parts(value) and not is_conversation(value):
            value = read_content(value, "system")[0]
        if is_conversation(value):
            messages += value
        elif value is not None:
            texts[field] = _text(value, columns[field])
    return texts, messages, reply_start


def _with_turns(texts: dict[TraceField, str], messages: list[Any], reply_start: str) -> dict[TraceField, str]:
    """Add the fields that turns give, and leave in the response only what follows the assistant's header."""
    answered, turns = "attempt" in texts or "response" in texts, read_exchange(messages)
    for role, field in _FIELD_OF_ROLE.items():
        if role in turns and not (role == "assistant" and answered):
            texts[field] = turns[role][0]
    if "assistant" in turns and (thinking := turns["assistant"][1]):
        if bare_thinking(texts.get("thinking", "")).split() not in ([], bare_thinking(thinking).split()):
            raise CasekitError(TWO_THINKINGS)
        texts["thinking"] = thinking
    if echo := split_echo(texts.get("response", ""), texts.get("question", "")):
        texts["system"], texts["response"] = texts.get("system") or echo[0], echo[1]
    if opened_format(reply_start) and "response" in texts and not texts.get("thinking"):
        texts["response"] = f"{reply_start}\n{texts['response']}"
    return texts


def is_content_parts(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(part, dict) and "type" in part for part in value)


def from_api(value: Any) -> Any:
    """Unwrap a response as an API gives it: a choice, a message, or a message's content parts."""
    if isinstance(value, dict) and "content" not in value and value.keys() & {"message", "text", "response"}:
        value = value.get("message") or value.get("text") or value.get("response")
    if is_content_parts(value) and not is_conversation(value):
        value = {"content": value}
    return [{"role": "assistant", **value}] if isinstance(value, dict) and "content" in value else value


def _text(value: Any, column: str) -> str:
    if isinstance(value, list) and len(value) <= 1:
        value = value[0] if value else ""
    if isinstance(value, list):
        raise CasekitError(
            f"{column!r} is a list of {len(value)}. Give one text a row, or name it as data.columns.steps."
        )
    if isinstance(value, dict | bytes):
        raise CasekitError(f"{column!r} is not text. Name the right column, or a field in it as {column}.FIELD.")
    return value if isinstance(value, str) else as_label(value) or ""


def as_label(value: Any) -> str | None:
    """Return an id or a gold answer as text."""
    if isinstance(value, list) and len(value) <= 1:
        return as_label(value[0]) if value else None
    if isinstance(value, float):
        # A column of integers with a gap is often saved as floats, and a grader reads 1e-05 as a multiple of e.
        return None if math.isnan(value) else format(Decimal(repr(value)).normalize(), "f")
    if isinstance(value, list | dict):
        return as_json(value)
    return None if value is None or not str(value).strip() else str(value)


def value_at(row: Row, name: str) -> Any:
    """Return a column's value, or a nested field's by its dotted name, in which a number is a place in a list."""
    if name in row:
        return row[name]
    column, _, path = name.partition(".")
    value = row.get(column)
    for key in path.split("."):
        value = _inside(parse_list(value), key)
    return value


def _inside(value: Any, key: str) -> Any:
    if isinstance(value, list) and key.isdecimal():
        return value[int(key)] if int(key) < len(value) else None
    if isinstance(value, list):
        items = [item.get(key) if isinstance(item, dict) else None for item in value]
        return items if any(item is not None for item in items) else None
    return value.get(key) if isinstance(value, dict) else None


def _ready_steps(value: Any, attempt: str, column: str) -> tuple[str, ...] | None:
    if not (value := parse_list(value)):
        return None
    if isinstance(value, list):
        value = ["\n".join(map(str, step)) if isinstance(step, list) else step for step in value]
    if not isinstance(value, list) or not all(isinstance(step, str) for step in value):
        raise CasekitError(f"{column!r} is not a list of texts. If it holds no steps, set data.columns.steps=null")
    if "".join(value) == attempt:
        return tuple(value)
    if attempt.strip() and "".join(attempt.split()) != "".join("".join(value).split()):
        raise CasekitError(
            f"the steps in {column!r} are not the response's text. Set data.columns.steps=null to read the response, "
            f"or data.columns.steps={column} to read the steps."
        )
    return (*(step if step.endswith("\n") else step + "\n\n" for step in value[:-1]), value[-1])
