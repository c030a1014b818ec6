"""Dividing what a model wrote into its thinking and its write-up, for teachers, students, judges and graders alike."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from casekit.data.delimiters import prompt_opened_thinking, split_response
from casekit.data.endings import ending_of, is_opened, split_reply
from casekit.data.formats import TextFormat, known_formats, opened_format
from casekit.data.templates import own_format
from casekit.engines.base import CUT_OFF, Engine, Failure, Generation, Prompt


@dataclass(frozen=True)
class Answer:
    """A reply, divided into its parts."""

    thinking: str
    attempt: str
    is_finished: bool
    """False if it reached the token limit, or has no write-up after its thinking."""


class ReplyReader:
    def __init__(self, engine: Engine, thinking: bool | None, delimiters: Sequence[str] | None = None) -> None:
        """`thinking` is what the prompts tell the chat template."""
        self.engine, self.thinking, self._delimiters = engine, thinking, delimiters

    def asking(self, text: str, max_tokens: int) -> Prompt:
        return Prompt([{"role": "user", "content": text}], max_tokens, thinking=self.thinking)

    @cached_property
    def formats(self) -> Sequence[TextFormat]:
        """The formats that a response may be in, the model's own first."""
        own = own_format(self.engine.chat.tokenizer) if self.engine.takes_tokens else None
        return [*filter(None, [own]), *known_formats(self._delimiters)]

    @cached_property
    def opens_thinking(self) -> bool:
        """Whether the chat template opens the thinking, so that a response with no tags never finished it."""
        tokens = self.engine.prompt_tokens(self.asking("Why?", 1))
        return opened_format(self.engine.chat.tokenizer.decode(tokens[-16:]), self.formats) is not None

    def answers(self, replies: Sequence[Generation]) -> list[Answer]:
        """Divide the replies. Only they can tell whether a server's template opened their thinking."""
        unopened = (split_response(reply.text, formats=self.formats) for reply in replies)
        is_known, found = self.engine.takes_tokens, []
        opened = self.opens_thinking if is_known else prompt_opened_thinking(unopened)
        for reply in replies:
            finish = reply.finish_reason
            parts = split_reply(reply.text, finish, is_opened(opened, not is_known, finish), self.formats)
            found.append(
                Answer(parts.thinking, parts.attempt, ending_of(parts.thinking, parts.attempt, finish) == "whole")
            )
        return found

    def write_up(self, reply: Generation | Failure) -> str | Failure:
        """Return what follows the thinking, if the reply is whole."""
        if isinstance(reply, Failure):
            return reply
        return answer.attempt if (answer := self.answers([reply])[0]).is_finished else CUT_OFF
