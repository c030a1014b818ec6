"""Reading a conversation, from any API's form, into OpenAI's messages and turns."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from typing import Any

from pydantic_core import from_json

from casekit.data.cells import parse_list
from casekit.data.conversation import is_conversation, read_content, roles_of, speaker_of
from casekit.data.delimiters import bare_thinking, split_verbatim
from casekit.data.endings import as_flag
from casekit.data.fields import is_content_parts
from casekit.data.formats import THINKING_FORMATS, TextFormat
from casekit.data.trace import THINKING_KEYS, Call, Turn, as_json
from casekit.errors import CasekitError

Item = dict[str, Any]
"""A message of any form, or an item of OpenAI's Responses API."""

_ROLES = ("system", "user", "assistant")
# OpenAI's and Mistral's fine-tuning files, ms-swift and Axolotl each have a key that keeps a turn out of the loss.
_TRAINING_MARKS = ("weight", "loss", "train")
# ShareGPT, ms-swift and Llama give calls and results roles of their own.
_CALLERS = ("function_call", "tool_call")
_RESULTS = ("tool", "function", "observation", "tool_response", "ipython")
_TOOL_PARTS = ("tool_use", "tool_result", "function_call", "function_call_output")
_SCHEMA_KEYS = {"input_schema": "parameters"}
# A call is only tried up to the next one, which keeps the search linear. Hermes's data writes its line breaks as \n.
_TAGGED_CALL = re.compile(r"<tool_call>(?:\s|\\n)*+((?:\{|<function=)(?:(?!<tool_call>).)*?)(?:\\n)?</tool_call>", re.S)
_INLINE_RESULTS = re.compile(
    r"(?<=</tool_call>)((?:\s*+<tool_response>(?:(?!<tool_response>).)*?</tool_response>)+)", re.S
)
_LISTED_TOOLS = re.compile(r"<tools>\s*+([\[{](?:(?!<tools>).)*?)</tools>", re.DOTALL)
_PART_TYPES = re.compile(r"(?:input_|output_)?(?:text|image|audio)(?:_url)?")


def as_turns(value: Any, role: str | None = None) -> list[Item]:
    """Read a list of turns or of the Responses API's items, or one message of this role or its content parts."""
    if isinstance(value, dict):
        value = [{"role": role, **value} if "content" in value and role == "assistant" else value]
    if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
        return []
    value = [item["message"] if isinstance(item.get("message"), dict) else item for item in value]
    if is_conversation(value) or any(item.get("type") in ("message", "function_call") for item in value):
        return value
    return [{"role": role, "content": value}] if role and is_content_parts(value) else []


def is_one_exchange(items: Sequence[Item]) -> bool:
    """Whether these hold no call, and at most a system prompt, a question and its response."""
    roles = roles_of([item for item in items if item.get("role") or item.get("from")])
    blocks = [block for item in items for block in [item, *_blocks(item)]]
    if not _is_in_order(roles) or any(
        block.get("tool_calls") or block.get("function_call") or block.get("type") in _TOOL_PARTS for block in blocks
    ):
        return False
    *asked, last = [str(item.get("content") or item.get("value")) for item in items] or [""]
    return not (any("<tools>" in text for text in asked) and _TAGGED_CALL.search(split_verbatim(last).attempt))


def is_assistants(item: Item) -> bool:
    return roles_of([item]) == ["assistant"] or _is_piece(item)


def read_turns(items: Sequence[Item], formats: Sequence[TextFormat] = THINKING_FORMATS) -> list[Turn]:
    if any(map(_is_padded, items)):
        # These went through a table, which gave every message, and every call, the keys of all the others.
        items = _without_nulls(list(items))
    messages = _joined_messages(items, formats)
    turns = [_turn(message, formats) for message in messages]
    # Where results have turns of their own, one in the assistant's text is something that it made up.
    if not any(turn.role == "tool" for turn in turns):
        parts = [part for message in messages for part in _split_at_results(message)]
        turns = turns if parts == messages else [_turn(part, formats) for part in parts]
    asked = next((place for place, turn in enumerate(turns) if turn.role == "user"), 0)
    return [*(replace(turn, is_greeting=True) for turn in turns[:asked]), *turns[asked:]]


def _joined_messages(items: Iterable[Item], formats: Sequence[TextFormat]) -> list[Item]:
    messages: list[Item] = []
    was_piece = False
    for item in items:
        if not was_piece and _is_plain(item):
            messages.append(dict(item))
            continue
        for message in _messages(item, formats):
            is_alike = messages and all(messages[-1].get(key) == message.get(key) for key in ("role", "weight"))
            # The Responses API and ShareGPT give one turn's thinking, text and calls as items of their own.
            if (_is_piece(item) or was_piece) and is_alike and message["role"] == "assistant":
                message = _joined(messages.pop(), message)
            messages.append(message)
        was_piece = _is_piece(item)
    return messages


def _is_plain(item: Item) -> bool:
    """Whether it is a message already, with nothing to convert, as most are."""
    return len(item) == 2 and item.get("role") in _ROLES and isinstance(item.get("content"), str)


def _is_padded(item: Item) -> bool:
    """Whether a user's turn has the null key of a call, which no API would give it."""
    has_null = item.get("tool_calls", ()) is None or any(block.get("input", ()) is None for block in _blocks(item))
    return has_null and roles_of([item]) == ["user"]


def read_exchange(items: Sequence[Item]) -> dict[str | None, tuple[str, str]]:
    """Return the text of each role in a single exchange, and any thinking beside it. Refuse any other conversation."""
    # A reply without content is an empty response, which counts against accuracy.
    filled = (item if _content(item) is not None else item | {"content": ""} for item in items)
    messages = _joined_messages(filled, ())
    roles = roles_of(messages)
    if any("tool_calls" in message or message["role"] == "tool" for message in messages):
        raise CasekitError("the conversation has tool calls. Keep only system, user and assistant text.")
    if not _is_in_order(roles):
        listed = ", ".join(map(str, roles[:8])) + ", ..." * (len(roles) > 8)
        raise CasekitError(
            f"the conversation's turns are {listed}, but only one exchange can be read here. "
            "Give each its own row, with any history in the question."
        )
    return {role: (each["content"], _thinking_beside(each)) for role, each in zip(roles, messages, strict=True)}


def one_thinking(beside: str, other: str) -> str:
    """Return a reply's thinking, of which two places may each hold a copy."""
    if beside.strip() and other.strip() and beside.split() != other.split():
        raise CasekitError(
            "a reply has one thinking in its tags or its message, and another beside them. Remove one; "
            "data.columns.thinking=null leaves a column of thinking unread."
        )
    return beside if beside.strip() else other


def untrained_by(item: Item) -> str | None:
    """Return the key that keeps this message out of the loss, if one does."""
    return next((key for key in _TRAINING_MARKS if as_flag(item.get(key)) is False), None)


def read_tools(value: Any) -> tuple[dict[str, Any], ...]:
    """Return the definitions in OpenAI's form, or nothing for a value that is not a list of them."""
    tools = [_parsed(each) for each in value] if isinstance(value, list) else []
    if not all(isinstance(each, dict) and (each.get("name") or each.get("type")) for each in tools):
        return ()
    return tuple(map(_tool, tools))


def listed_tools(prompt: str) -> dict[str, Any]:
    """Return the schemas of the tools that a prompt lists itself, as one does that asks for calls in tags."""
    tools: tuple[Item, ...] = ()
    for listed in _LISTED_TOOLS.findall(prompt):
        objects = re.sub(r"\}\s*\n(?=\{)", "},", listed)
        tools = read_tools(parse_list(objects if objects.startswith("[") else f"[{objects}]")) or tools
    return schemas_of(tools)


def schemas_of(tools: Iterable[Item]) -> dict[str, Any]:
    """Return each tool's schema by its name."""
    functions = (
        tool["function"] if isinstance(tool.get("function"), dict) else {"name": tool["type"]} for tool in tools
    )
    return {str(function.get("name")): function.get("parameters") for function in functions}


def _tool(tool: Item) -> Item:
    if not (tool.get("function") or tool.get("name")):
        return tool
    flat = {_SCHEMA_KEYS.get(key, key): value for key, value in tool.items() if key != "type"}
    if not isinstance(function := _parsed(tool.get("function")) or flat, dict):
        return tool
    if isinstance(schema := _parsed(function.get("parameters")), dict):
        # No property's schema is null, so a table has added it.
        is_padded = isinstance(schema.get("properties"), dict) and None in schema["properties"].values()
        function = function | {"parameters": _without_nulls(schema) if is_padded else schema}
    return (tool if tool.get("function") else {"type": "function"}) | {"function": function}


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nulls(inner) for key, inner in value.items() if inner is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value


def _is_in_order(roles: Sequence[str | None]) -> bool:
    return roles == [role for role in _ROLES if role in roles]


def _content(item: Item) -> Any:
    given = [item[key] for key in ("content", "value", "parts") if item.get(key) is not None]
    return next(chain(filter(None, given), given), None)


def _thinking_beside(message: Item) -> str:
    if not isinstance(thinking := next(filter(None, map(message.get, THINKING_KEYS)), ""), str):
        raise CasekitError("a turn's thinking is not text. Give a string.")
    return thinking


def _is_piece(item: Item) -> bool:
    return item.get("type") in ("reasoning", "function_call") or speaker_of(item) in _CALLERS


def _split_at_results(message: Item) -> list[Item]:
    """Give results that stand in the assistant's own text a turn of their own, as it did not write them."""
    pieces = _INLINE_RESULTS.split(message["content"] or "") if message["role"] == "assistant" else []
    if len(pieces) < 2:
        return [message]
    later = {key: value for key, value in message.items() if key not in THINKING_KEYS}
    shapes = [message, *[{"role": "user"}, later] * (len(pieces) // 2)]
    return [shape | {"content": text.strip()} for shape, text in zip(shapes, pieces, strict=True) if text.strip()]


def _messages(item: Item, formats: Sequence[TextFormat]) -> Iterator[Item]:
    speaker, kind = speaker_of(item), item.get("type")
    content = _content(item)
    marks = {"weight": 0} if untrained_by(item) else {}
    if kind == "reasoning":
        yield {"role": "assistant", "content": "", "reasoning_content": read_content([item], "assistant")[1], **marks}
    elif kind == "function_call":
        yield {"role": "assistant", "content": "", "tool_calls": [_tool_call(item)], **marks}
    elif kind == "function_call_output":
        yield {"role": "tool", "tool_call_id": item.get("call_id"), "content": _result(item.get("output"))}
    elif speaker in _CALLERS:
        yield _calling(content, formats) | marks
    elif speaker in _RESULTS:
        yield _own_keys(item) | {"role": "tool", "content": _result(content)}
    elif role := roles_of([item])[0]:
        yield from _spoken(item, "developer" if speaker == "developer" else role, content, marks)
    else:
        what = f"an item of type {kind!r}" if speaker == "none" else f"a {speaker!r} turn"
        raise CasekitError(f"the conversation has {what}. Keep only system, user, assistant and tool turns.")


def _spoken(item: Item, role: str, content: Any, marks: Item) -> Iterator[Item]:
    """Yield a message of the user or the assistant. Anthropic's blocks may hold its calls, or results before it."""
    blocks, message = _blocks(item), _own_keys(item) | {"role": role, "content": content}
    results = [block for block in blocks if block.get("type") == "tool_result"]
    for block in results:
        failed = {"is_error": True} if block.get("is_error") else {}
        yield {
            "role": "tool",
            "tool_call_id": block.get("tool_use_id"),
            "content": _result(block.get("content")),
            **failed,
        }
    if not isinstance(content, str | None):
        parts = [part for part in content if not _is_tool_part(part)] if isinstance(content, list) else content
        message["content"], thinking = read_content(parts, role)
        if thinking:
            distinct = dict.fromkeys(filter(None, [_thinking_beside(message), thinking]))
            message["reasoning_content"] = "\n\n".join(distinct)
    listed = _parsed(message.pop("tool_calls", None)) or []
    if not isinstance(listed, list):
        raise CasekitError("`tool_calls` is not a list. Give a list of calls, each with a name and arguments.")
    calls = [*listed, *filter(None, [message.pop("function_call", None)])]
    if calls := [*calls, *(block for block in blocks if block.get("type") == "tool_use")]:
        message["tool_calls"] = list(map(_tool_call, calls))
    if content is None and not (calls or any(map(message.get, THINKING_KEYS))):
        raise CasekitError(f"a turn has no content and no `tool_calls`, but only: {', '.join(_own_keys(item))}.")
    if message["content"] or not results:
        yield message | (marks if role == "assistant" else {})


def _calling(content: Any, formats: Sequence[TextFormat]) -> Item:
    """Read a turn whose content is a call or a list of calls, after any thinking."""
    reply = split_verbatim(content, formats=formats) if isinstance(content, str) else None
    calls = ([*map(parse_list, _TAGGED_CALL.findall(reply.attempt))] or _parsed(reply.attempt)) if reply else content
    thinking = {"reasoning_content": reply.thinking} if reply and reply.thinking else {}
    listed = list(map(_tool_call, calls if isinstance(calls, list) else [calls]))
    return {"role": "assistant", "content": "", **thinking, "tool_calls": listed}


def _tool_call(call: Any) -> Item:
    call = _parsed(call)
    function = call.get("function") or call if isinstance(call, dict) else None
    if not isinstance(function, dict) or not isinstance(function.get("name"), str):
        raise CasekitError(f"a tool call is not a mapping with a name: {as_json(call)[:80]}. Fix or remove the row.")
    if function is not call:
        return dict(call)
    arguments: Any = next((call[key] for key in ("arguments", "input", "parameters") if key in call), {})
    named = {"id": name} if (name := call.get("call_id") or call.get("id")) else {}
    return {**named, "type": "function", "function": {"name": call["name"], "arguments": arguments}}


def _joined(first: Item, second: Item) -> Item:
    joined = first | second
    for key in ("reasoning_content", "content"):
        if first.get(key):
            joined[key] = "\n\n".join(filter(None, [first[key], second.get(key)]))
    if "tool_calls" in first:
        joined["tool_calls"] = first["tool_calls"] + second.get("tool_calls", [])
    return joined


def _turn(message: Item, formats: Sequence[TextFormat]) -> Turn:
    role, text = "system" if message["role"] == "developer" else message["role"], message["content"] or ""
    if role != "assistant":
        has_tags = role != "system" and text.lstrip().startswith("<tool_response>")
        return Turn(message, "tool" if has_tags else role, text, has_tags=has_tags)
    reply = split_verbatim(text, formats=formats)
    thinking = one_thinking(bare_thinking(_thinking_beside(message), formats), reply.thinking)
    if listed := message.get("tool_calls"):
        calls = tuple(_call(each["function"], each.get("id")) for each in listed)
        return Turn(message, role, reply.attempt, thinking, calls)
    calls = tuple(map(_tagged_call, _TAGGED_CALL.findall(reply.attempt)))
    return Turn(message, role, reply.attempt, thinking, calls, has_tags=bool(calls))


def _call(function: Item, name: str | None = None) -> Call:
    return Call(function["name"], _parsed(function.get("arguments") or {}), name)


def _tagged_call(text: str) -> Call:
    """Read the JSON between a call's tags. Where it is broken, that is the model's fault and not the row's."""
    with suppress(CasekitError):
        return _call(_tool_call(parse_list(text.strip()))["function"])
    if named := re.match(r"<function=([^>]*)>", text):
        return Call(named[1], None)
    name = re.search(r'"name"\s*:\s*"([^"]*)"', text)
    return Call(name[1] if name else "", text.strip())


def _result(content: Any) -> str:
    """Return a tool's result as text. One that is a value of another kind becomes its JSON."""
    kinds = (
        {part.get("type") if isinstance(part, dict) else None for part in content} if isinstance(content, list) else ()
    )
    if kinds and all(isinstance(kind, str) and _PART_TYPES.fullmatch(kind) for kind in kinds):
        return read_content(content, "tool")[0]
    return content if isinstance(content, str) else "" if content is None else as_json(content)


def _own_keys(item: Item) -> Item:
    """Return a message's keys, without the nulls that a table pads it with, and those that only another form has."""
    foreign = ("from", "value", "parts", *(("type", "id", "status") if item.get("type") == "message" else ()))
    return {key: value for key, value in item.items() if value is not None and key not in foreign}


def _blocks(item: Item) -> list[Item]:
    return (
        [part for part in content if isinstance(part, dict)] if isinstance(content := item.get("content"), list) else []
    )


def _is_tool_part(part: Any) -> bool:
    return isinstance(part, dict) and part.get("type") in _TOOL_PARTS


def _parsed(value: Any) -> Any:
    with suppress(ValueError):
        return from_json(value) if isinstance(value, str) and value.lstrip().startswith(("{", "[")) else value
    return value
