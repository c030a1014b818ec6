"""Gathering a row's columns into its conversation, whether that is one exchange or many."""

import re
from contextlib import suppress
from itertools import takewhile
from typing import Any, NamedTuple

from casekit.data.cells import parse_list
from casekit.data.conversation import roles_of, split_echo, untemplated
from casekit.data.fields import Columns, Field, Row, as_label, as_text, ready_steps
from casekit.data.formats import opened_format
from casekit.data.trace_columns import is_curated
from casekit.data.turns import Item, as_turns, is_assistants, is_one_exchange, read_exchange, read_turns, untrained_by
from casekit.errors import CasekitError

_FIELDS: tuple[Field, ...] = ("system", "question", "attempt", "response", "steps", "messages")
_ROLE_OF_FIELD = {"system": "system", "question": "user", "attempt": "assistant", "response": "assistant"}
_TURNS_AS_TEXT = re.compile(r"""\s*+\[\s*+\{\s*+["'](?:role|content|from|value)["']\s*+:""")
_OF_A_CHOICE = ("message", "text", "response")
_STEPS: Field = "steps"


class Gathered(NamedTuple):
    prompt: list[Item]
    reply: list[Item]
    field: Field | None
    """The one that gave the reply as text, if any did."""
    is_write_up: bool
    """Whether that text stands beside a column of thinking, and so has no delimiters."""
    unread: str
    """The text of a response column that did not give the reply."""
    is_asked_in_text: bool
    """Whether the question came as text, and not as a turn that the model was sent."""

    @property
    def items(self) -> list[Item]:
        return self.prompt + self.reply


class _Cells:
    """A row's fields, each of which holds either turns or a bare value."""

    def __init__(self, row: Row, columns: Columns) -> None:
        self.row, self.columns = row, columns
        self.turns: dict[Field, list[Item]] = {}
        self.bare: dict[Field, Any] = {}
        self.reply_start = ""
        """What a templated question has after the assistant's header, such as <think>."""
        for field in filter(columns.__contains__, _FIELDS):
            value = self._unwrapped(cell := row[columns[field]], field)
            if field != "steps" and (turns := as_turns(value, _ROLE_OF_FIELD.get(field))):
                self.turns[field] = turns
            elif value is not None:
                self.bare[field] = cell if isinstance(cell, str) else value

    def _unwrapped(self, value: Any, field: Field) -> Any:
        if isinstance(value, str):
            if field in ("question", "messages") and (turns := untemplated(value)):
                if field == "question" and turns[-1]["role"] == "assistant":
                    self.reply_start = turns.pop()["content"]
                return turns
            return parse_list(value) if field == "messages" or _TURNS_AS_TEXT.match(value) else value
        is_choice = isinstance(value, dict) and "content" not in value and value.keys() & set(_OF_A_CHOICE)
        if is_choice and field in ("attempt", "response"):
            return next(filter(None, map(value.get, _OF_A_CHOICE)), None)
        return value

    def text(self, field: Field) -> str:
        if field == "steps":
            return "".join(ready_steps(self.bare[field], "", self.columns[field]) or ())
        text = as_text(self.bare[field], self.columns[field]) if field in self.bare else ""
        if field == "question" and "input" in self.columns and (rest := as_label(self.row[self.columns["input"]])):
            return f"{text}\n\n{rest}" if text else rest
        return text

    def is_filled(self, field: Field) -> bool:
        return self.bare.get(field) not in (None, "", [])

    def reply_field(self) -> Field | None:
        """Choose among those that give the reply as text. An `attempt` is whole only with the thinking beside it."""
        order: list[Field] = ["attempt", "response"] if "thinking" in self.columns else ["response", "attempt"]
        given = [field for field in order if field in self.bare]
        filled = (field for field in (*given, _STEPS) if self.is_filled(field))
        return next(filled, given[0] if given else None)


def conversation_of(row: Row, columns: Columns) -> Gathered | None:
    """Gather the row, or return None if it is a single exchange without tools."""
    cells, has_tools = _Cells(row, columns), "tools" in columns and bool(parse_list(row[columns["tools"]]))
    if cells.turns or has_tools or any(isinstance(each, str) and "<tools>" in each for each in cells.bare.values()):
        # Such a row is found to be bad when it is read as an exchange.
        with suppress(CasekitError):
            gathered = _gather(cells)
            # A curated set without that column holds no conversation, and its masks are spans of the one response.
            is_flat = is_curated(row) and "tools" not in row
            parts = [gathered.prompt, gathered.reply] if is_flat else [gathered.items]
            return gathered if has_tools or not all(map(is_one_exchange, parts)) else None
    return None


def exchange_of(row: Row, columns: Columns) -> Gathered:
    """Gather a row that has to be one exchange, so that a log of calls beside its question and response is not read."""
    cells = _Cells(row, columns)
    field = cells.reply_field()
    is_written_out = "question" in cells.bare and field in ("attempt", "response")
    if is_written_out and roles_of(cells.turns.get("messages", ())).count("user") < 2:
        cells.turns.pop("messages", None)
    gathered = _gather(cells)
    # An empty response is still the model's, and the reply in the messages may be the reference.
    is_empty = field and cells.bare[field] == "" and cells.turns.keys().isdisjoint(("attempt", "response"))
    return gathered._replace(reply=[]) if is_empty else gathered


def _gather(cells: _Cells) -> Gathered:
    prompt, reply, field = _listed(cells)
    if field and (text := cells.text(field)):
        thinking = read_exchange(reply)["assistant"][1] if any(map(is_assistants, reply)) else ""
        marks = {"weight": 0} if any(map(untrained_by, reply)) else {}
        reply = [
            {"role": "assistant", "content": text, **marks} | ({"reasoning_content": thinking} if thinking else {})
        ]
    if question := "" if "user" in roles_of(prompt) else cells.text("question"):
        at = roles_of(prompt[:1]).count("system")
        prompt.insert(at, {"role": "user", "content": question})
    echoed, is_write_up = "", field == "attempt" and "thinking" in cells.columns
    written = reply[0].get("content") or reply[0].get("value") if len(reply) == 1 else None
    if isinstance(written, str) and not is_write_up:
        asking = [item for item in prompt if roles_of([item]) == ["user"]][-1:]
        echoed, said = split_echo(written, "".join(turn.text for turn in read_turns(asking))) or ("", written)
        has_thinking = reply[0].get("reasoning_content") or cells.row.get(cells.columns.get("thinking", ""))
        if field in ("attempt", "response") and opened_format(cells.reply_start) and not has_thinking:
            said = f"{cells.reply_start}\n{said}"
        reply = reply if said == written else [reply[0] | {"content": said, "value": None}]
    # Anthropic's API and the Responses API take the system prompt beside the messages.
    if roles_of(prompt[:1]) != ["system"]:
        system = cells.text("system") or echoed
        prompt = (cells.turns.get("system") or [{"role": "system", "content": system}] * bool(system)) + prompt
    unread = response if isinstance(response := cells.bare.get("response"), str) and not field else ""
    return Gathered(prompt, reply, field, is_write_up, unread, bool(question))


def _listed(cells: _Cells) -> tuple[list[Item], list[Item], Field | None]:
    """Return what is given as turns, as a prompt and a reply, and any field whose text is to be that reply."""
    own, asked = cells.turns.get("messages", []), cells.turns.get("question", [])
    reply, field = cells.turns.get("attempt") or cells.turns.get("response", []), cells.reply_field()
    if "messages" in cells.columns and not (own or ((asked or "question" in cells.bare) and (reply or field))):
        raise CasekitError(f"{cells.columns['messages']!r} is not a list of turns. Give each a role and content.")
    start = own or asked or list(takewhile(lambda item: not is_assistants(item), reply))
    if "user" in roles_of(start) and reply[: len(start)] == start:
        # The response repeats its prompt, as TRL's `chosen` does.
        own, reply = reply, []
    if any(map(is_assistants, own)) and not _is_answered_apart(own, cells, reply, field):
        end = len(own) - len(list(takewhile(is_assistants, reversed(own))))
        prompt, reply = own[:end], own[end:]
        field = field if is_one_exchange(own) and not is_curated(cells.row) else None
    else:
        # As in TRL, the assistant's turns within a prompt are only context.
        prompt = [item | {"weight": 0} if is_assistants(item) else item for item in own or asked]
    is_replaced = field and field != "steps" and cells.is_filled(field) and is_one_exchange(reply)
    return prompt, reply, field if is_replaced or not reply else None


def _is_answered_apart(own: list[Item], cells: _Cells, reply: list[Item], field: Field | None) -> bool:
    """Whether another column holds the reply to these messages, which have earlier replies."""
    if is_assistants(own[-1]) or is_curated(cells.row):
        return False
    if reply or not field or field == "response":
        return bool(reply) or cells.is_filled("response")
    # Beside an agent's turns, `attempt` and `steps` may as well be a count, a name, a log or a copy.
    with suppress(CasekitError):
        *_, earlier, last = read_turns([*filter(is_assistants, own), own[-1]])
        words = cells.text(field).split() if isinstance(cells.bare[field], str | list) else []
        is_new = words not in ([], earlier.text.split())
        return is_new and (last.role == "user" or (field == "attempt" and len(words) > 1))
    return False
