"""Choosing the columns of a trace, and refusing where the choice would be a guess."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from statistics import median
from typing import Any

from casekit.data.cells import bare_name, parse_list
from casekit.data.columns import KNOWN_NAMES, ColumnMapping, plain_name, same_name
from casekit.data.conversation import is_conversation, roles_of, untemplated
from casekit.data.delimiters import Response, split_response
from casekit.data.fields import Columns, Field, value_at
from casekit.data.options import LETTERS
from casekit.data.settings import TraceField
from casekit.data.turns import as_turns, is_one_exchange, read_exchange, read_tools
from casekit.errors import CasekitError

_RESPONSE_FIELDS: tuple[TraceField, ...] = ("attempt", "response", "steps", "messages")
_CURATED: tuple[TraceField, ...] = ("id", "question", "thinking", "attempt", "gold", "system")
_TURNS: tuple[TraceField, ...] = ("messages", "tools")
_MODELS = ("deepseek", "gemini")

SAMPLE_LISTS = ("generations", "responses", "completions", "resps", "model_response.text", "code")
"""Where generation and evaluation tools list the samples of a question."""
# A tool adds these to a dataset's own columns, so they give the response only where no other column does.
TOOL_OUTPUTS = (*SAMPLE_LISTS[:-1], "model_output", "model_response", "generated_text")
_REFERENCES = ("solution", "answer")
_PREDICTIONS = ("pred", "preds", "predict", "prediction", "predictions", "model_answer", "predicted_answer")

_NAMES_A_RESPONSE = re.compile(
    r"respons|output|generat|complet|repl[yi]|predict|rollout|assistant|answer|solution|candidate|sample|hypothes|llm"
    r"|cot$|^(?:code|content|text|gens?|results?|final|summary)$"
)
_NAMES_A_REFERENCE = re.compile(r"(?:^|_)(?:gt|gold|ground|reference|expected|correct|tests?)(?:_|$)")
_NAMES_EARLIER_TURNS = re.compile("context|history|previous|prior|past|earlier|turns|dialog|chat")
_NAMES_A_THINKING = re.compile("think|thought|reasoning|rationale|cot$")
_STATES_AN_ANSWER = re.compile(r"\\boxed\{[^}]|answer is |answer: |^#### |答案", re.IGNORECASE | re.MULTILINE)
_NUMBER = re.compile(r"[\d.]+|true|false", re.IGNORECASE)
_SWITCH = re.compile(
    r"[a-z\d_/.-]{0,19}[a-z\d]|\w{1,2}|(?:yes|no)\.|[a-z :=]{1,24}\b(?:on|off|low|medium|high|(?:en|dis)abled)",
    re.IGNORECASE,
)
_LONGEST_BARE_ANSWER = 30


@dataclass(frozen=True)
class _Choice:
    """The columns that have been chosen so far."""

    mapping: ColumnMapping
    columns: Columns

    def free(self, known: Iterable[str]) -> list[str]:
        return [name for name in self.mapping.called(known) if name not in self.columns.values()]

    def take(self, field: Field, known: Iterable[str], fits: Callable[[list[Any]], bool] = lambda _: True) -> None:
        """Give an open field the first free column that has one of these names, and values that fit."""
        is_open = field not in self.columns and field not in self.mapping.given
        if is_open and (name := next((each for each in self.free(known) if fits(self.mapping.values(each))), None)):
            self.columns[field] = name


def trace_columns(mapping: ColumnMapping, *, numeric_responses: bool = False, answered: bool = True) -> Columns:
    """Return each field's column. `numeric_responses` lets a column of bare numbers be the response.

    Unless the rows are `answered`, they need no response, and a solution is taken for one only after a thinking.
    """
    given = mapping.given
    columns: Columns = {field: name for field, name in given.items() if name is not None}
    if not given.keys() - {"label"} and is_curated(mapping.names):
        # A curated dataset. What it carries from its own source may bear a known name, such as `steps`.
        samples = (turns for turns in map(parse_list, mapping.values("messages")) if is_conversation(turns))
        has_turns = "tools" in mapping.names or not all(map(is_one_exchange, samples))
        return columns | {field: field for field in (*_CURATED, *_TURNS * has_turns) if field in mapping.names}
    choice = _Choice(mapping, columns)
    _take_known_names(choice, numeric_responses)
    if answered or "thinking" in columns:
        _take_other_responses(choice, numeric_responses)
    choice.take("gold", KNOWN_NAMES["gold"])
    # `correct` is AQuA's letter, and otherwise a verdict on the response.
    choice.take("gold", ["correct"], lambda values: bool(values) and set(map(str, values)) <= set(LETTERS))
    earlier = _earlier_turns(mapping, _response_column(mapping, columns))
    choice.take("history", [*KNOWN_NAMES["history"], *earlier], _not_only_numbers)
    if not columns.keys() & {"question", "messages"}:
        raise mapping.missing("question")
    if answered and given.keys().isdisjoint(_RESPONSE_FIELDS):
        is_bare_answer = bare_name(columns.get("gold", "")) in ("answer", "finalanswer")
        if "thinking" in columns and is_bare_answer and not _response_column(mapping, columns):
            # Thinking and a bare answer: that answer is all the write-up there is.
            columns["response"] = columns["gold"]
        _refuse_rivals(mapping, columns)
    if answered and "thinking" not in columns and not _response_column(mapping, columns):
        raise mapping.missing("response")
    mapping.refuse_two_names({f: n for f, n in columns.items() if answered or f not in (*_RESPONSE_FIELDS, "thinking")})
    return columns


def _take_known_names(choice: _Choice, numeric_responses: bool) -> None:
    # `thinking` may be a switch, `steps` a count and `attempt` a sample's number.
    for field, known in _response_names(choice.columns).items():
        is_only_response = field == "attempt" and not choice.free([*KNOWN_NAMES["response"], *TOOL_OUTPUTS])
        if field == "thinking":
            choice.take(field, known, lambda values: not _is_switch(values))
        elif is_only_response or (field == "response" and numeric_responses):
            choice.take(field, known)
        else:
            choice.take(field, known, _not_only_numbers)
    for field in ("id", "question", "system"):
        choice.take(field, KNOWN_NAMES[field])
    choice.take("tools", KNOWN_NAMES["tools"], _defines_tools)
    asked = choice.mapping.values(choice.columns.get("question", ""))
    if asked and all(is_conversation(each) and roles_of(each)[0] == "system" for each in asked):
        # The turns have their own system prompt, so a column of that name holds something else.
        choice.columns.pop("system", None)
    if "question" not in choice.columns:
        choice.take("messages", KNOWN_NAMES["messages"])
    if plain_name(choice.columns.get("question", "")) == "instruction":
        choice.take("input", ["input"])
    if choice.free(["instructions"]) and any(
        _has_typed_items(parse_list(value)) for name in choice.columns.values() for value in choice.mapping.values(name)
    ):
        # Elsewhere than in the Responses API, a column of this name may hold anything.
        choice.take("system", ["instructions"])


def _has_typed_items(value: Any) -> bool:
    kinds = (item.get("type") for item in value if isinstance(item, dict)) if isinstance(value, list) else ()
    return any(kind in ("message", "function_call") for kind in kinds)


def _defines_tools(values: list[Any]) -> bool:
    """Whether the column says more of a tool than its name, as a list of a task's equipment would not."""
    tools = (tool for value in values for tool in read_tools(parse_list(value)))
    return any(isinstance(function := tool.get("function"), dict) and len(function) > 1 for tool in tools)


def _take_other_responses(choice: _Choice, numeric_responses: bool) -> None:
    """Look among the columns that hold the response only where no better one does."""
    if not _response_column(choice.mapping, choice.columns):
        # Beside `labels`, TRL's `completions` are the steps of one response.
        are_steps = {"completions", "labels"} <= set(choice.mapping.names)
        outputs = [name for name in TOOL_OUTPUTS if not (are_steps and name == "completions")]
        choice.take("response", outputs, lambda values: numeric_responses or _not_only_numbers(values))
        choice.take("response", ["code"], lambda values: any(isinstance(value, list) for value in values))
        choice.take("response", ["content"] if "thinking" in choice.columns else [])
        choice.take("response", _REFERENCES, _is_worked)
    if choice.columns.keys().isdisjoint(_RESPONSE_FIELDS):
        choice.take("messages", ["text"], lambda values: any(map(untemplated, _texts(values))))


def other_columns(names: Sequence[str], columns: Columns) -> list[str]:
    """Return the columns to carry along. A second copy of the response is not one: pruning would leave it stale."""
    read = {name for field, name in columns.items() if field not in ("history", "label")}
    read |= {name.partition(".")[0] for field in _RESPONSE_FIELDS if (name := columns.get(field, "")) not in names}
    return [name for name in names if name not in read and plain_name(name) not in KNOWN_NAMES["messages"]]


def lacks_write_up(mapping: ColumnMapping, columns: Columns) -> bool:
    if _response_column(mapping, columns):
        return False
    return not any(each.format and each.attempt for each in _split(mapping, columns["thinking"]))


def refuse_unread_thinking(mapping: ColumnMapping, columns: Columns) -> None:
    """Refuse a source whose responses have no thinking, while a column that would go unread seems to hold it."""
    taken = _response_column(mapping, columns)
    if not taken or taken == columns.get("messages") or "thinking" in (*columns, *mapping.given):
        return
    for name in mapping.called(KNOWN_NAMES["messages"]) if mapping.given.keys().isdisjoint(_RESPONSE_FIELDS) else ():
        if any(_is_exchange_with_thinking(each, mapping) for each in mapping.values(name)) and not _has_tags(
            mapping, taken
        ):
            raise CasekitError(
                f"In {mapping.source}, the replies in {name!r} have a thinking that {taken!r} lacks. Read them with "
                f"{mapping.key}.messages={name}, or leave them with {mapping.key}.thinking=null."
            )
    for name in other_columns(mapping.names, columns):
        is_named = _NAMES_A_THINKING.search(plain_name(name)) and not _NAMES_A_REFERENCE.search(plain_name(name))
        if is_named and _is_prose(mapping.values(name)) and not _has_tags(mapping, taken):
            raise CasekitError(
                f"In {mapping.source}, {name!r} could be the thinking. Read it with {mapping.key}.thinking={name}, "
                f"or leave it with {mapping.key}.thinking=null."
            )


def _is_exchange_with_thinking(value: Any, mapping: ColumnMapping) -> bool:
    with suppress(CasekitError):
        turns = as_turns((isinstance(value, str) and untemplated(value)) or parse_list(value))
        text, beside = read_exchange(turns).get("assistant", ("", ""))
        return bool(beside or split_response(text, formats=mapping.formats).thinking)
    return False


def label_column(mapping: ColumnMapping) -> str | None:
    """Return the column by which TRL's unpaired preference sets say whether a response is desirable."""
    for name in () if is_curated(mapping.names) else mapping.called(["label"]):
        if (values := mapping.values(name)) and all(str(value).lower() in ("true", "false") for value in values):
            return name
    return None


def may_be_reference(mapping: ColumnMapping, columns: Columns) -> bool:
    """Whether the response comes from a column such as `solution`, and nothing shows that a model wrote it."""
    name = columns.get("response", "")
    is_guess = plain_name(name) in _REFERENCES and "response" not in mapping.given
    return is_guess and "thinking" not in columns and not _has_tags(mapping, name)


def is_curated(names: Iterable[str]) -> bool:
    return {*_CURATED, "messages"} <= set(names)


def _response_names(given: Columns) -> dict[TraceField, Sequence[str]]:
    """Say where to look for the parts of the response, so as not to join the parts of two models' responses."""
    named = [bare_name(given[field]) for field in ("thinking", *_RESPONSE_FIELDS) if field in given]
    model = next((model for model in _MODELS for name in named if name.startswith(model)), None)
    known: dict[TraceField, Sequence[str]] = {
        field: [
            name
            for name in KNOWN_NAMES[field]
            if not named or (name.startswith(model) if model else not name.startswith(_MODELS))
        ]
        for field in ("thinking", *_RESPONSE_FIELDS)
    }
    if "attempt" in given:
        return {"thinking": known["thinking"]}
    if any(field in given for field in _RESPONSE_FIELDS):
        generic = [name for name in known["thinking"] if name in ("reasoning_content", "reasoning", "thinking")]
        return {"thinking": generic}
    return known


def _response_column(mapping: ColumnMapping, columns: Columns) -> str | None:
    """Return the column that gives the write-up. Turns with no assistant's among them give only the question."""
    for field in _RESPONSE_FIELDS:
        if field in columns:
            values = map(parse_list, mapping.values(columns[field]))
            is_prompt = field == "messages" and all(
                is_conversation(v) and "assistant" not in roles_of(v) for v in values
            )
            return None if is_prompt else columns[field]
    return None


def _refuse_rivals(mapping: ColumnMapping, columns: Columns) -> None:
    """Refuse a source in which a column that would go unread could as well be the response."""
    taken = _response_column(mapping, columns)
    is_reference = taken is not None and bare_name(taken) in (*_REFERENCES, "finalanswer")
    has_tags = taken is not None and ("thinking" in columns or _has_tags(mapping, taken))
    known = mapping.called([*KNOWN_NAMES["response"], *TOOL_OUTPUTS, *_PREDICTIONS])
    other_fields = mapping.called(name for field in KNOWN_NAMES if field != "response" for name in KNOWN_NAMES[field])

    def could_be_response(name: str, values: list[Any]) -> bool:
        if name in other_fields or _NAMES_A_REFERENCE.search(plain_name(name)):
            # Two worked solutions, of which either may be the model's.
            return is_reference and not has_tags and plain_name(name) in _REFERENCES and _is_prose(values)
        if _has_tags(mapping, name) and not has_tags:
            return True
        if taken and not is_reference:
            return name in known and (_is_prose(values) or _states_answers(values))
        is_named = bool(_NAMES_A_RESPONSE.search(plain_name(name)))
        is_prediction = bool(values) and any(same_name(name, each) for each in _PREDICTIONS) and not has_tags
        is_reply = is_named and (_is_prose(values) or _is_sentences(values))
        return is_prediction or is_reply or _states_answers(values) or (_is_prose(values) and not taken)

    unread = [*other_columns(mapping.names, columns), *filter(None, [columns.get("gold")])]
    for name in unread:
        if name != taken and could_be_response(name, mapping.values(name)) and not _is_copy(mapping, name, taken):
            field = next((field for field in _RESPONSE_FIELDS if columns.get(field) == taken), None)
            instead = f", or {mapping.key}.{field}={taken}" if taken else ""
            raise CasekitError(
                f"In {mapping.source}, {name!r} could be the response{f' as well as {taken!r}' if taken else ''}. "
                f"Say which column is, with {mapping.key}.response={name}{instead or ' (null for none)'}"
            )


def _is_copy(mapping: ColumnMapping, name: str, taken: str | None) -> bool:
    """Whether, in some row, the column holds the response that is read or a part of it."""
    for row in mapping.sample if taken else ():
        one, other = ("".join(_flat(parse_list(value_at(row, each))).split()) for each in (name, str(taken)))
        # A bare answer is in any response that it was extracted from, and in any reference that it agrees with.
        is_part = any(len(part) > 20 and part[-200:] in whole for part, whole in ((one, other), (other, one)))
        if is_part or (one and one == other):
            return True
    return False


def _flat(value: Any) -> str:
    """Join all the text in a value; of a conversation, that of its last turn."""
    if is_conversation(value):
        return _flat(value[-1].get("content") or value[-1].get("value"))
    if isinstance(value, list | dict):
        return "\n".join(map(_flat, value.values() if isinstance(value, dict) else value))
    return "" if value is None else str(value)


def _texts(values: list[Any]) -> list[str]:
    """Return the values' texts, with each item of a list apart."""
    items = (item for v in values for item in (v if isinstance(v, list) and not is_conversation(v) else [v]))
    return [text for item in items if (text := _flat(item).strip())]


def _not_only_numbers(values: list[Any]) -> bool:
    return not values or not all(_NUMBER.fullmatch(str(value)) for value in values)


def _is_switch(values: list[Any]) -> bool:
    """Whether the column holds a setting, such as on and off: words, mappings, or a few short values repeated."""
    texts = _texts(values)
    is_label = all(len(text) <= _LONGEST_BARE_ANSWER and text[-1].isalpha() for text in texts)
    return bool(texts) and (
        all(isinstance(value, dict) for value in values)
        or all(map(_SWITCH.fullmatch, texts))
        or (is_label and 1 < len(set(texts)) <= min(5, len(texts) // 2))
    )


def _earlier_turns(mapping: ColumnMapping, taken: str | None) -> list[str]:
    """Return the columns that are named like a history and hold exchanges other than the row's own."""
    return [
        plain_name(name)
        for name in mapping.names
        if _NAMES_EARLIER_TURNS.search(plain_name(name))
        and any(_is_exchanges(parse_list(value)) for value in mapping.values(name))
        and not _is_copy(mapping, name, taken)
    ]


def _is_exchanges(value: Any) -> bool:
    """Whether the value lists turns with an assistant's among them, or pairs of a question and its reply."""
    if is_conversation(value):
        return "assistant" in roles_of(value)
    first = value[0] if isinstance(value, list) and value else None
    if isinstance(first, dict):
        return bool(first.keys() & {"user", "human", "query"})
    return isinstance(first, list) and len(first) == 2 and all(isinstance(text, str) for text in first)


def _is_worked(values: list[Any]) -> bool:
    """Whether the column holds worked solutions rather than bare answers."""
    return bool(values) and median(len(str(value)) for value in values) > _LONGEST_BARE_ANSWER


def _is_prose(values: list[Any]) -> bool:
    texts = _texts(values)
    return _is_worked(texts) and any(re.search(r"[a-zA-Z]{2} [a-z]{2}|[\u4e00-\u9fff]", text) for text in texts)


def _is_sentences(values: list[Any]) -> bool:
    """Whether the texts, however short, are replies and not labels."""
    texts = _texts(values)
    return 2 * sum(bool(re.search(r"\w \S+[.!]$|。$", text)) for text in texts) > len(texts)


def _states_answers(values: list[Any]) -> bool:
    texts = _texts(values)
    return 2 * sum(bool(_STATES_AN_ANSWER.search(text)) for text in texts) >= len(texts) > 0


def _split(mapping: ColumnMapping, name: str) -> Iterator[Response]:
    return (split_response(text, formats=mapping.formats) for text in _texts(mapping.values(name)))


def _has_tags(mapping: ColumnMapping, name: str) -> bool:
    return any(each.format for each in _split(mapping, name))
