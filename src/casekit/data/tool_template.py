"""What a chat template does with tools, found by rendering small conversations, and what it has to be given."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from jinja2 import TemplateError

from casekit.data.formats import FORMATS
from casekit.data.templates import ASKED, REPLY, own_format
from casekit.data.trace import THINKING_KEYS, Call, Trace, Turn, as_json, results_of

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

_TAGS = {"assistant": re.compile("</?tool_call>"), "tool": re.compile("</?tool_response>")}

# These go before a template that lacks them, in the form that Hermes and Qwen made common.
_WRITE_CALLS = r"""
{%- set with_calls = namespace(turns=[], text='') -%}
{%- for turn in messages -%}
  {%- set with_calls.text = turn.content or '' -%}
  {%- for call in turn.tool_calls or [] -%}
    {%- set given = call.function.arguments -%}
    {%- set with_calls.text = with_calls.text ~ ('\n' if with_calls.text else '') ~ '<tool_call>\n{"name": '
      ~ call.function.name | tojson ~ ', "arguments": ' ~ (given if given is string else given | tojson)
      ~ '}\n</tool_call>' -%}
  {%- endfor -%}
  {%- set with_calls.turns = with_calls.turns + [dict(turn.items() | rejectattr(0, 'eq', 'tool_calls'),
    content=with_calls.text)] -%}
{%- endfor -%}
{%- set messages = with_calls.turns -%}
"""
_SHOW_RESULTS = r"""
{%- set with_results = namespace(turns=[]) -%}
{%- for turn in messages -%}
  {%- set text = '<tool_response>\n' ~ turn.content ~ '\n</tool_response>' -%}
  {%- if turn.role != 'tool' -%}
    {%- set with_results.turns = with_results.turns + [turn] -%}
  {%- elif loop.previtem.role == 'tool' -%}
    {%- set text = with_results.turns[-1].content ~ '\n' ~ text -%}
    {%- set with_results.turns = with_results.turns[:-1] + [dict(role='user', content=text)] -%}
  {%- else -%}
    {%- set with_results.turns = with_results.turns + [dict(role='user', content=text)] -%}
  {%- endif -%}
{%- endfor -%}
{%- set messages = with_results.turns -%}
"""
_LIST_TOOLS = r"""
{%- if tools -%}
  {%- set listed = 'You can call these tools:\n<tools>\n' ~ tools | map('tojson') | join('\n')
    ~ '\n</tools>\n\n' -%}
  {%- set messages = [dict(messages[0], content=listed ~ messages[0].content)] + messages[1:] -%}
{%- endif -%}
"""


class ToolTemplate:
    def __init__(self, tokenizer: "PreTrainedTokenizerBase") -> None:
        self._tokenizer, self._own = tokenizer, tokenizer.get_chat_template()
        self._format = own_format(tokenizer) or FORMATS["think"]
        self._takes_text = False
        # DeepSeek's templates join the arguments to text, where the others write them as JSON.
        self._takes_text = not self._probe(self._own, self._calling())

    @cached_property
    def additions(self) -> str:
        """What the template lacks for tools. Put before it, this changes nothing in a conversation without them."""
        result = {"role": "tool", "name": "probed", "tool_call_id": "call00001", "content": REPLY}
        schema = {"type": "object", "properties": {"key": {"type": "string", "description": "A key."}}}
        tool = {"type": "function", "function": {"name": "listed", "description": "A tool.", "parameters": schema}}
        has = {
            _WRITE_CALLS: "value 1" in self._probe(self._own, self._calling()),
            _SHOW_RESULTS: REPLY in self._probe(self._own, self._calling(), result),
            _LIST_TOOLS: "A tool." in self._probe(self._own, tools=[tool]),
        }
        return "".join(addition.lstrip() for addition, is_there in has.items() if not is_there)

    @property
    def text(self) -> str:
        return self.additions + self._own

    def one_call_a_turn(self, trace: Trace) -> Trace:
        """Put parallel calls one after another, each with its result, if the template would refuse or lose them."""
        if self._takes_parallel_calls or all(turn.has_tags or len(turn.calls) < 2 for turn in trace.turns):
            return trace
        return trace.with_turns(list(_serial(trace.turns)))

    def messages(self, turns: Sequence[Turn], control: Callable[[str], str]) -> list[Any]:
        """Return the turns as a client would send them. `control` marks the tags that are not the user's text."""
        messages, answered, unanswered = [], dict[int, dict[str, Any]](), iter(list[dict[str, Any]]())
        for place, turn in enumerate(turns):
            message: dict[str, Any] = {"role": turn.role, "content": turn.text}
            # Most templates fail on arguments that are no mapping, so such a call is shown as the text that it was.
            if turn.has_tags or not all(isinstance(call.arguments, dict) for call in turn.calls):
                role = "user" if turn.role == "tool" else turn.role
                message = {"role": role, "content": _TAGS[turn.role].sub(lambda tag: control(tag[0]), turn.write_up)}
            elif turn.calls:
                message["tool_calls"] = [self._as_call(each, 10 * place + n) for n, each in enumerate(turn.calls)]
                # A result that answers several calls goes under the first.
                pairs = list(zip(results_of(turns, place), message["tool_calls"], strict=True))
                answered = {id(result): call for result, call in reversed(pairs)}
                unanswered = iter([call for result, call in pairs if result is None])
            # Some templates need a result's name, even where its id matches no call.
            elif turn.role == "tool" and (call := answered.get(id(turn)) or next(unanswered, None)):
                message |= {"tool_call_id": call["id"], "name": call["function"]["name"]}
            messages.append(self._with_thinking(message, turn, control) if turn.thinking else message)
        return messages

    def _with_thinking(self, message: dict[str, Any], turn: Turn, control: Callable[[str], str]) -> dict[str, Any]:
        if self._thinking_key and "tool_calls" in message and not self._takes_text_and_thinking:
            said = "\n\n".join(filter(None, [turn.thinking, turn.text]))
            return message | {self._thinking_key: said, "content": ""}
        if self._thinking_key:
            return message | {self._thinking_key: turn.thinking}
        if any(map(turn.message.get, THINKING_KEYS)):
            return message
        # The source has it in the content, so it is for the template to keep it or cut it.
        thinking = control(self._format.open) + turn.thinking + control(self._format.close)
        return message | {"content": thinking + message["content"]}

    @cached_property
    def _thinking_key(self) -> str | None:
        replies = ((key, {"role": "assistant", "content": ".", key: REPLY}) for key in THINKING_KEYS)
        calls = ((key, self._calling() | {key: REPLY}) for key in THINKING_KEYS)
        return next((key for key, reply in (*replies, *calls) if REPLY in self._probe(self.text, reply)), None)

    @cached_property
    def _takes_parallel_calls(self) -> bool:
        return "value 2" in self._probe(self.text, self._calling(2))

    @cached_property
    def _takes_text_and_thinking(self) -> bool:
        return bool(self._probe(self.text, self._calling() | {"content": ".", str(self._thinking_key): REPLY}))

    def _as_call(self, call: Call, number: int) -> dict[str, Any]:
        is_text = self._takes_text and not isinstance(call.arguments, str)
        function = {"name": call.name, "arguments": as_json(call.arguments) if is_text else call.arguments}
        # Mistral's templates want an id of nine characters.
        return {"id": call.id or f"call{number:05d}", "type": "function", "function": function}

    def _calling(self, count: int = 1) -> dict[str, Any]:
        calls = [self._as_call(Call("probed", {"key": f"value {n}"}), n) for n in range(1, count + 1)]
        return {"role": "assistant", "content": "", "tool_calls": calls}

    def _probe(self, template: str, *turns: dict[str, Any], **arguments: Any) -> str:
        """Render a question and these turns. The result is empty if the template refuses them."""
        with suppress(TemplateError, TypeError):
            asked = [{"role": "user", "content": ASKED}, *turns]
            return str(self._tokenizer.apply_chat_template(asked, chat_template=template, tokenize=False, **arguments))
        return ""


def _serial(turns: Sequence[Turn]) -> Iterator[Turn]:
    moved: set[int] = set()
    for place, turn in enumerate(turns):
        if turn.has_tags or len(turn.calls) < 2:
            yield from () if id(turn) in moved else [turn]
            continue
        results = results_of(turns, place)
        if len({id(result) for result in results if result}) < len(turn.calls):
            raise TemplateError("it takes one call a turn, and the row has parallel calls without a result for each")
        for number, (call, result) in enumerate(zip(turn.calls, results, strict=True)):
            yield replace(turn, calls=(call,), text="", thinking="") if number else replace(turn, calls=(call,))
            moved.add(id(result))
            yield from filter(None, [result])
