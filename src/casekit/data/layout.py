"""How a model is prompted and writes its reply. Training and the likelihood scores both go by this."""

from typing import TYPE_CHECKING, Any

from casekit.data.formats import FORMATS, TextFormat
from casekit.data.saved_template import empty_thinking, template_for, thinking_switch
from casekit.data.templates import end_of_turn, own_format, probe_prompt
from casekit.data.tokens import ChatTokenizer
from casekit.data.trace import Trace

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase


class ChatLayout:
    """Rewrites the tokenizer's template to the one that a trained model is saved with."""

    def __init__(self, tokenizer: "PreTrainedTokenizerBase", text_format: TextFormat | None = None) -> None:
        self.tokenizer = tokenizer
        self.format = text_format or own_format(tokenizer) or FORMATS["think"]
        self.without_thinking = dict.fromkeys(thinking_switch(tokenizer, self.format))
        """Template arguments for a row without thinking, which leave the template's switch off."""
        template = template_for(tokenizer, self.format)
        prompt = probe_prompt(tokenizer, chat_template=template)
        self.empty_thinking = "" if self.without_thinking else empty_thinking(tokenizer, prompt, self.format)
        """Starts the reply of a row without thinking."""
        tokenizer.chat_template = template
        tokenizer.eos_token = self._end_token()
        self.chat = ChatTokenizer(tokenizer)

    def template_arguments(self, row: Trace) -> dict[str, Any]:
        """For the prompts of all of a row's replies. Thinking is asked for if any of them has some."""
        return {} if row.flat.thinking.strip() else self.without_thinking

    def replies(self, row: Trace) -> list[Trace]:
        """Return the row up to each reply that is trained on. A turn that only thinks is context alone."""
        if not row.turns:
            return [row]
        # Training on it would teach stopping without a reply.
        return [each for each in self.chat.one_call_a_turn(row).replies() if each.attempt.strip()]

    def _end_token(self) -> str | None:
        return end_of_turn(self.tokenizer)
