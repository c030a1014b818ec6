"""Chat templating and tokenising in which a control token that a user wrote stays text.

A tokenizer turns `<|im_end|>` into the end of a turn wherever it stands, and some templates cut a message at
`</think>`. So each control token gets an unguessable alias. Users' text goes through the template with its control
strings swapped for aliases; a second swap on the result restores that text and leaves the template's own tokens as
aliases, the only spelling that the private copy of the tokenizer reads as control tokens.
"""

import re
import secrets
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NewType

from jinja2 import TemplateError
from tokenizers import AddedToken, Tokenizer

from casekit.data.formats import opened_format
from casekit.data.templates import own_format, rest_of_header, with_stopped_clock
from casekit.data.tool_template import ToolTemplate
from casekit.data.trace import Message, Trace, Turn
from casekit.data.turns import listed_tools, schemas_of
from casekit.errors import CasekitError

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

Marked = NewType("Marked", str)
"""Text for `ChatTokenizer.encode`. Users' text stands in it unchanged, and may be joined to it as it is."""


class TemplateFailure(CasekitError, TemplateError):
    """Still Jinja's error too, for a caller that can add which row it was."""


class ChatTokenizer:
    """Gives the tokens of `apply_chat_template`, but for control strings inside messages."""

    def __init__(self, tokenizer: "PreTrainedTokenizerBase") -> None:
        self.tokenizer = tokenizer
        if not hasattr(tokenizer, "backend_tokenizer"):
            raise CasekitError(f"{tokenizer.name_or_path} has no tokenizer.json. Use a model with a fast tokenizer.")
        template = str(tokenizer.chat_template or "")
        controls = {
            token_id: token
            for token_id, token in tokenizer.added_tokens_decoder.items()
            # Qwen3's <think> is an added token that is not flagged special, and so are Gemma's runs of newlines.
            if token.special or (token.content.strip() and token.content in template)
        }
        nonce = secrets.token_hex(8)
        aliases = {token_id: f"\ue000{nonce}:{token_id}\ue001" for token_id in controls}

        self._backend = Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
        self._backend.no_truncation()
        self._backend.no_padding()
        self._backend.add_special_tokens([token.content for token in controls.values()])
        self._backend.add_tokens([_alias_of(controls[token_id], alias) for token_id, alias in aliases.items()])
        self._backend.encode_special_tokens = True

        self._real_ids = {self._backend.token_to_id(alias): token_id for token_id, alias in aliases.items()}
        self._swaps = {controls[token_id].content: alias for token_id, alias in aliases.items()}
        self._swaps |= {alias: control for control, alias in self._swaps.items()}
        longest_first = sorted(self._swaps, key=len, reverse=True)
        self._swappable = re.compile("|".join(map(re.escape, longest_first)) or "(?!)")

    def control(self, text: str) -> Marked:
        """Mark text of our own, so that the control tokens in it are encoded as such."""
        return Marked(self._swappable.sub(lambda match: self._swaps[match.group()], text))

    def render(self, messages: Sequence[Message], **template_arguments: Any) -> Marked:
        """Apply the model's chat template, up to the start of the assistant's reply."""
        if not self.tokenizer.chat_template:
            raise CasekitError(f"{self.tokenizer.name_or_path} has no chat template. Use an instruction-tuned model.")
        hidden, tools = self._hidden(messages), self._hidden(template_arguments.get("tools")) or None
        template = with_stopped_clock(template_arguments.get("chat_template") or self.tokenizer.get_chat_template())
        arguments = {"add_generation_prompt": True, **template_arguments, "chat_template": template, "tools": tools}
        try:
            return self.control(self.tokenizer.apply_chat_template(hidden, tokenize=False, **arguments))
        except (TemplateError, TypeError) as error:
            raise TemplateFailure(f"{error} (in the chat template of {self.tokenizer.name_or_path})") from error

    def asking(self, messages: Sequence[Message], thinking: bool | None) -> Marked:
        """Render a prompt with the model's thinking on or off, or for None as its template has it."""
        if thinking is None:
            return self.render(messages)
        switch = {name: value if thinking else None for name, value in self._switch.items()}
        text = self.render(messages, **switch | {"enable_thinking": thinking})
        if thinking:
            return text
        # R1's and QwQ's templates open the thinking whatever they are told.
        if opened := opened_format(self.control(text)):
            return Marked(text.rstrip() + self.control(opened.open.removeprefix(opened.tags[0]) + opened.close))
        return Marked(text.removesuffix(self._rest_of_header) + self._rest_of_header)

    @cached_property
    def _switch(self) -> dict[str, Any]:
        return dict([own.switch] if (own := own_format(self.tokenizer)) and own.switch else [])

    @cached_property
    def _rest_of_header(self) -> str:
        return self.control(rest_of_header(self.tokenizer))

    def prompt_of(self, trace: Trace, **template_arguments: Any) -> Marked:
        """Render a row up to the start of its last response, as training, likelihoods and budgets must all see it."""
        if not trace.turns:
            return self.render(trace.prompt, **template_arguments)
        turns = self.one_call_a_turn(trace).turns
        last = max(place for place, turn in enumerate(turns) if turn.role == "assistant")
        return self.render_turns(turns[:last], _unlisted_tools(trace), **template_arguments)

    def one_call_a_turn(self, trace: Trace) -> Trace:
        try:
            return self.tool_template.one_call_a_turn(trace)
        except TemplateError as error:
            raise TemplateFailure(f"{error} (in the chat template of {self.tokenizer.name_or_path})") from error

    def render_turns(self, turns: Sequence[Turn], tools: Sequence[Any], **template_arguments: Any) -> Marked:
        messages = self.tool_template.messages(turns, self.control)
        return self.render(messages, tools=tools, chat_template=self.tool_template.text, **template_arguments)

    @cached_property
    def tool_template(self) -> ToolTemplate:
        return ToolTemplate(self.tokenizer)

    def encode(self, text: str) -> list[int]:
        """Return token ids, with no BOS added: a template writes its own."""
        return self._restore(self._backend.encode(text, add_special_tokens=False).ids)

    def encode_with_offsets(self, texts: Sequence[str]) -> list[tuple[list[int], list[tuple[int, int]]]]:
        """Return each text's token ids, and the characters that each token covers."""
        encodings = self._backend.encode_batch(list(texts), add_special_tokens=False)
        return [(self._restore(encoding.ids), encoding.offsets) for encoding in encodings]

    def _hidden(self, value: Any) -> Any:
        if isinstance(value, str):
            return self.control(value)
        if isinstance(value, dict):
            return {self._hidden(key): self._hidden(inner) for key, inner in value.items()}
        return list(map(self._hidden, value)) if isinstance(value, list | tuple) else value

    def _restore(self, ids: list[int]) -> list[int]:
        return [self._real_ids.get(token_id, token_id) for token_id in ids]


def _unlisted_tools(trace: Trace) -> Sequence[Any]:
    """Return the tools for the template to list. Where calls are written as tags, the prompt may list them itself."""
    prompt = f"{trace.system or ''}{trace.questions[0]}"
    # Not every list can be parsed, or stands between tags.
    unquoted = {name for name in schemas_of(trace.tools) if f'"{name}"' not in prompt}
    return () if "<tool_call>" in prompt and unquoted <= listed_tools(prompt).keys() else trace.tools


def _alias_of(token: AddedToken, alias: str) -> AddedToken:
    return AddedToken(alias, lstrip=token.lstrip, rstrip=token.rstrip, normalized=token.normalized, special=False)
