"""A row as it is read from a source: a conversation, of which a question with one response is the shortest."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile
from typing import Any, Literal, NotRequired, TypedDict

Part = Literal["attempt", "thinking", "both"]
FinishReason = Literal["stop", "length", "error"]
"""The model ended its turn; it reached the token limit; or a content filter or a failure stopped it."""


class Message(TypedDict):
    """A turn of a conversation, under the keys that chat templates and fine-tuning files use."""

    role: str
    content: str
    reasoning_content: NotRequired[str]
    """An assistant's thinking, without its tags."""
    tool_calls: NotRequired[list[dict[str, Any]]]
    tool_call_id: NotRequired[str]
    weight: NotRequired[int]
    """0 keeps an assistant's turn out of the loss."""


THINKING_KEYS = ("reasoning_content", "reasoning", "thinking")
"""Where a message may hold its thinking beside its content."""


@dataclass(frozen=True)
class Call:
    name: str
    arguments: Any
    """A mapping, or the text that the model wrote in its place. None where they are in a syntax that is not read."""
    id: str | None = None

    @property
    def text(self) -> str:
        """The call in the tags that most open models write."""
        arguments = self.arguments if isinstance(self.arguments, str) else as_json(self.arguments)
        return f'<tool_call>\n{{"name": {as_json(self.name)}, "arguments": {arguments}}}\n</tool_call>'


@dataclass(frozen=True)
class Turn:
    """A message, and what was read from it."""

    message: dict[str, Any]
    """As a dataset holds it: in OpenAI's form, and unchanged if it came so."""
    role: str
    """system, user, assistant, or tool for a result, whichever role carries it."""
    text: str
    """The content without its thinking."""
    thinking: str = ""
    calls: tuple[Call, ...] = ()
    has_tags: bool = False
    """Whether its calls or results stand in `text`, between tags."""
    is_greeting: bool = False
    """Whether the assistant says it before the user has spoken, so that no model is ever asked for it."""

    @property
    def is_trained(self) -> bool:
        return self.role == "assistant" and self.message.get("weight") != 0 and not self.is_greeting

    @property
    def write_up(self) -> str:
        """All that follows the thinking: the text and the calls."""
        return "\n".join(filter(None, [self.text, *(() if self.has_tags else (call.text for call in self.calls))]))

    def with_thinking(self, thinking: str) -> "Turn":
        """Put another thinking where the message has its own."""
        message, content = dict(self.message), self.message.get("content") or ""
        own = "".join(self.thinking.split())
        if keys := [key for key in THINKING_KEYS if own in "".join(str(message.get(key) or "").split())]:
            message |= dict.fromkeys(keys, thinking)
        if self.thinking in content.removesuffix(self.text):
            message["content"] = content.replace(self.thinking, thinking, 1)
        elif not keys:
            # It was in pieces, between repeated tags.
            message |= {"reasoning_content": thinking, "content": self.text}
        return replace(self, message=message, thinking=thinking)


def results_of(turns: Sequence[Turn], index: int) -> list[Turn | None]:
    """Return the turn that answers each call of this turn: by its id, or else by its place."""
    calls, results = turns[index].calls, list(takewhile(lambda turn: turn.role == "tool", turns[index + 1 :]))
    by_id = {turn.message.get("tool_call_id"): turn for turn in results}
    if None not in by_id and all(call.id for call in calls) and len({call.id for call in calls}) == len(calls):
        return [by_id.get(call.id) for call in calls]
    # One turn may hold several results: each in its tags, or all as one observation.
    lone = len(calls) if list(by_id) == [None] and len(results) == 1 else 1
    found = [turn for turn in results for _ in range(turn.text.count("<tool_response>") if turn.has_tags else lone)]
    return [found[place] if place < len(found) else None for place in range(len(calls))]


def rough_tokens(*texts: str) -> int:
    """Count without a tokenizer. Bytes vary far less between languages than characters or words do."""
    return round(sum(len(text.encode(errors="replace")) for text in texts) / 3.3)


def same_question(trace: "Trace") -> str:
    """Return what the responses to one question share, even where sources differ in white space."""
    return " ".join(trace.flat.question.split())


def as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


@dataclass(frozen=True)
class Trace:
    """A question and one response to it, or a conversation.

    Of a conversation, `question` is the user's first turn, and `thinking` and `attempt` are the assistant's last.
    """

    id: str
    """Unique within its source."""
    question: str
    thinking: str
    """Empty where the response has none."""
    attempt: str
    """The write-up, or the whole of a response without thinking. Empty where the thinking never ended."""
    gold: str | None = None
    system: str | None = None
    steps: tuple[str, ...] | None = None
    """The attempt's steps where the source gave them ready split; they join to the attempt."""
    columns: dict[str, Any] = field(default_factory=dict)
    """The source's other columns."""
    finish_reason: FinishReason | None = None
    """Why generation ended, where the source says."""
    turns: tuple[Turn, ...] = ()
    """Empty for a single exchange without tools."""
    tools: tuple[dict[str, Any], ...] = ()
    """The definitions of the tools that may be called, in OpenAI's form."""
    thinking_only: bool = False
    """Whether its source holds no write-ups, so that none is missed."""

    def with_turns(self, turns: Sequence[Turn]) -> "Trace":
        last = next(turn for turn in reversed(turns) if turn.role == "assistant")
        return replace(self, thinking=last.thinking, attempt=last.write_up, turns=tuple(turns))

    @property
    def prompt(self) -> list[Any]:
        """The messages before the first that is trained."""
        if self.turns:
            return [turn.message for turn in takewhile(lambda turn: not turn.is_trained, self.turns)]
        asked = Message(role="user", content=self.question)
        return [Message(role="system", content=self.system), asked] if self.system else [asked]

    @property
    def messages(self) -> list[Any]:
        """The whole conversation."""
        if self.turns:
            return [turn.message for turn in self.turns]
        return [*self.prompt, Message(role="assistant", content=self.attempt, reasoning_content=self.thinking)]

    @property
    def content(self) -> list[str | None]:
        """Every text of the conversation, for telling rows apart. Stored likelihoods are keyed by it."""
        whole = [as_json([self.messages, self.tools])] if self.turns else []
        return [self.system, self.question, self.thinking, self.attempt, *whole]

    @property
    def questions(self) -> list[str]:
        """Each of the user's turns."""
        return [turn.text for turn in self.turns if turn.role == "user"] if self.turns else [self.question]

    @property
    def flat(self) -> "Trace":
        """The row as one exchange of all that the user and the assistant wrote, for measuring and comparing."""
        if not self.turns:
            return self
        own = [turn for turn in self.turns if turn.role == "assistant"]
        parts = (self.questions, [turn.thinking for turn in own], [turn.write_up for turn in own])
        question, thinking, attempt = ("\n\n".join(filter(None, texts)) for texts in parts)
        return replace(self, question=question, thinking=thinking, attempt=attempt, turns=())

    def replies(self) -> list["Trace"]:
        """Return the row as it stood after each trained turn, with all that the user had asked as its question."""
        if not self.turns:
            return [self]
        so_far = (self.with_turns(self.turns[: at + 1]) for at, turn in enumerate(self.turns) if turn.is_trained)
        *earlier, last = (replace(each, question="\n\n".join(each.questions), columns={}) for each in so_far)
        return [*(replace(each, finish_reason="stop") for each in earlier), last]


@dataclass(frozen=True)
class BadRow:
    """A row that holds no usable trace."""

    id: str
    reason: str
    """Names the file, the row and the cause."""
