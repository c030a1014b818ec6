"""Finding the conversation among a row's columns."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from casekit.data.cells import parse_list
from casekit.data.conversation import is_conversation, roles_of, untemplated
from casekit.data.delimiters import Response, bare_thinking, prompt_opened_thinking, split_verbatim
from casekit.data.endings import shown_finish, split_reply
from casekit.data.fields import (
    TURNS_AS_TEXT,
    TWO_THINKINGS,
    Columns,
    Field,
    Row,
    as_label,
    build_trace,
    check_size,
    finish_of,
    from_api,
    is_content_parts,
    refuse_history,
    thinking_of,
)
from casekit.data.reader import TraceReader
from casekit.data.trace import THINKING_KEYS, Trace, Turn
from casekit.data.trace_columns import is_curated
from casekit.data.turns import Item, is_assistants, is_one_exchange, read_tools, read_turns
from casekit.errors import CasekitError


def conversation_of(row: Row, columns: Columns) -> list[Item] | None:
    """Return the row's messages and items in order, or None if it is a single exchange without tools."""
    has_tools = "tools" in columns and bool(parse_list(row[columns["tools"]]))
    own, asked = _items(row, columns, "messages"), _items(row, columns, "question")
    field = _reply_field(row, columns)
    replied = _items(row, columns, field) if field else []
    if not (own or asked or replied or has_tools):
        return None
    if any(map(is_assistants, own)) and not (field and _is_answered_apart(own, row, columns, field)):
        items = own
    else:
        # As in TRL, the assistant's turns within a prompt are only context.
        prompt = own or asked or _as_items(row, columns, "user", "question")
        items = [item | {"weight": 0} if is_assistants(item) else item for item in prompt]
        items += replied or _as_items(row, columns, "assistant", field)
    return items if has_tools or not is_one_exchange(items) else None


def _reply_field(row: Row, columns: Columns) -> Field | None:
    """Choose among the columns that may hold the last reply. An `attempt` is whole only with the thinking beside it."""
    is_in_parts = "thinking" in columns and not _items(row, columns, "response")
    fields: tuple[Field, ...] = ("attempt", "response", "steps") if is_in_parts else ("response", "attempt", "steps")
    return next((each for each in fields if each in columns and row[columns[each]]), None)


def _is_answered_apart(own: list[Item], row: Row, columns: Columns, field: Field) -> bool:
    """Whether the field holds the reply to these messages, which have earlier replies."""
    if is_assistants(own[-1]) or is_curated(row):
        return False
    if field == "response" or _items(row, columns, field):
        return True
    # Beside an agent's turns, `attempt` and `steps` may as well be a count, a name, a log or a copy.
    texts = parse_list(row[columns[field]]) if field == "steps" else [row[columns[field]]]
    if not (isinstance(texts, list) and all(isinstance(each, str) for each in texts)):
        return False
    # Turns that cannot be read make a bad row when it is built.
    with suppress(CasekitError):
        *_, reply, last = read_turns([*filter(is_assistants, own), own[-1]])
        words = " ".join(texts).split()
        return words != reply.text.split() and (last.role == "user" or (field == "attempt" and len(words) > 1))
    return False


def guess_opened(reader: TraceReader, remedy: str) -> bool:
    """Guess whether the prompt opened the thinking of conversations, which often come from a model of their own."""
    first = [sample for row in reader.mapping.sample for sample in reader.samples(row)]
    spread = _bare_replies(reader.spread_samples, reader)
    # The first rows decide, as they are the same under any limit. In a pile, the conversations may all come later.
    opened = prompt_opened_thinking(_bare_replies(first, reader)[1] or spread[1], of_one_model=False)
    reader.check_guess(opened, remedy, spread)
    return opened


def _bare_replies(rows: list[dict[str, Any]], reader: TraceReader) -> tuple[list[dict[str, Any]], list[Response]]:
    """Return the conversations that end in a bare reply, and those replies."""
    samples, replies = [], []
    for row in rows:
        with suppress(CasekitError):
            turns = read_turns(conversation_of(row, reader.columns) or (), reader.formats)
            if turns and _is_bare_reply(turns[-1]):
                samples.append(row)
                replies.append(split_verbatim(turns[-1].message["content"] or "", formats=reader.formats))
    return samples, replies


def _is_bare_reply(turn: Turn) -> bool:
    """Whether only the tags in its text can tell its thinking from its write-up."""
    return turn.role == "assistant" and not (turn.calls or any(map(turn.message.get, THINKING_KEYS)))


def build_conversation(
    name: str,
    row: Row,
    reader: TraceReader,
    others: dict[str, Any],
    items: list[Item],
    as_single: Callable[[], Trace],
    opened: bool,
) -> Trace:
    """`as_single` reads the row as one exchange. `opened` says that the prompt opened the last reply's thinking."""
    columns, formats = reader.columns, reader.formats
    refuse_history(row, columns)
    if is_one_exchange(items) and not any(map(is_assistants, _items(row, columns, "messages"))):
        items = [
            {key: value for key, value in each.items() if value or key == "content"} for each in as_single().messages
        ]
    elif (
        not _items(row, columns, "messages")
        and _as_items(row, columns, "user", "question") == items[:1]
        and not is_content_parts(items[0]["content"])
    ):
        # A question in columns is read as that of a single response is.
        asked: Columns = {key: each for key, each in columns.items() if key in ("question", "input", "system", "gold")}
        trace = build_trace(name, row, asked, {}, opened=False, formats=formats)
        items = [*reader.asking.completed(trace, row, asked).prompt, *items[1:]]
    # Anthropic's API and the Responses API take the system prompt beside the messages.
    given = row[columns["system"]] if "system" in columns else None
    if given and roles_of(items[:1]) != ["system"]:
        items = [{"role": "system", "content": given}, *items]
    turns = read_turns(items, formats)
    # A list beside turns that have their own thinking is a copy of that.
    is_copy = turns[-1].thinking and isinstance(row.get(columns.get("thinking", "")), list)
    is_read = turns[-1].role == "assistant" and not is_copy
    thinking = bare_thinking(thinking_of(row, columns), formats) if is_read else ""
    if thinking.strip():
        if not turns[-1].thinking:
            turns[-1:] = read_turns([turns[-1].message | {"reasoning_content": thinking}], formats)
        elif " ".join(thinking.split()) not in " ".join(word for turn in turns for word in turn.thinking.split()):
            raise CasekitError(TWO_THINKINGS)
    last, finish = turns[-1], finish_of(row, columns)
    if _is_bare_reply(last):
        reply = split_reply(last.message["content"] or "", finish, opened, formats)
        finish = shown_finish(reply, finish)
        if reply.thinking != last.thinking:
            turns[-1:] = read_turns([last.message | {"content": reply.attempt, "reasoning_content": reply.thinking}])
    question = next((turn.text for turn in turns if turn.role == "user"), "")
    if not question.strip():
        raise CasekitError("the conversation has no question. Give it a user's turn, or remove the row.")
    if not any(turn.is_trained for turn in turns):
        raise CasekitError("the conversation has no assistant's turn that is to be trained on.")
    response = row[columns["response"]] if _reply_field(row, columns) == "response" else None
    is_apart = isinstance(response, str) and _items(row, columns, "messages") and not _items(row, columns, "response")
    if is_apart and not _holds(turns, split_verbatim(str(response), formats=formats).attempt.strip()):
        raise CasekitError(
            f"{columns['response']!r} holds a response that {columns.get('messages')!r} lacks. Put the whole "
            "conversation in the messages, or leave that column unread with data.columns.response=null."
        )
    check_size("".join(turn.thinking + turn.write_up for turn in turns), "", "", [""] * len(turns))
    listed = parse_list(row[columns["tools"]]) if "tools" in columns else None
    if not (tools := read_tools(listed)) and listed:
        raise CasekitError(f"{columns['tools']!r} is not a list of tools, each with a name. Fix or remove the row.")
    gold = as_label(row[columns["gold"]]) if "gold" in columns else None
    system = turns[0].text if turns[0].role == "system" else None
    return Trace(name, question, "", "", gold, system, None, others, finish, tools=tools).with_turns(turns)


def _holds(turns: Sequence[Turn], written: str) -> bool:
    return any(written in turn.write_up or written in turn.thinking for turn in turns if turn.role == "assistant")


def _items(row: Row, columns: Columns, field: Field) -> list[Item]:
    value = row[columns[field]] if field in columns else None
    if isinstance(value, str):
        is_listed = field == "messages" or TURNS_AS_TEXT.match(value)
        value = (field == "messages" and untemplated(value)) or (parse_list(value) if is_listed else None)
    # An API gives its message alone, or within a choice.
    if isinstance(value, dict):
        value = [value]
    if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
        return []
    value = [item["message"] if isinstance(item.get("message"), dict) else item for item in value]
    if is_conversation(value) or any(item.get("type") in ("message", "function_call") for item in value):
        return value
    return [{"role": "assistant", "content": value}] if any(item.get("type") == "tool_use" for item in value) else []


def _as_items(row: Row, columns: Columns, role: str, field: Field | None) -> list[Item]:
    content: Any = row[columns[field]] if field and field in columns else None
    if field == "steps" and isinstance(steps := parse_list(content), list):
        content = "\n\n".join(str(step).strip() for step in steps)
    elif role == "assistant" and is_conversation(content := from_api(content)):
        return list(content)
    return [{"role": role, "content": content}] if content else []
