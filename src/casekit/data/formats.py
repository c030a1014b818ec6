"""The table of chat formats: how a turn starts and ends, and how a reply sets its thinking apart.

Reading, grading, judging and training all take their delimiters from here.
"""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from casekit.data.trace import Message
from casekit.errors import CasekitError
from casekit.settings import suggest

CONFIG_KEY = "casekit_text_format"
"""Under this key a trained model's config.json names its format, or gives its two delimiters."""
FORMAT_NOTE = re.compile(r'\{# Replies are written as (".*THINKING.+ATTEMPT") #\}')


@dataclass(frozen=True)
class TextFormat:
    """Delimiters for a reply of `open + thinking + close + attempt`, all of which a trained model writes itself."""

    name: str
    open: str
    """Starts the thinking."""
    close: str
    """Stands between the thinking and the attempt."""
    answer_label: str = ""
    """Goes before an attempt that nowhere contains it."""
    open_pattern: str = ""
    close_pattern: str = ""
    """Patterns for reading, where a delimiter has more than one spelling."""
    other_marks: tuple[str, ...] = ()
    """Texts, besides the two delimiters, of which every other spelling holds one, unless it can only open a text."""
    switch: tuple[str, Any] | None = None
    """Where templates have thinking off by default: the variable and the value that turn it on."""

    @cached_property
    def tags(self) -> tuple[str, str]:
        """The two delimiters without the white space around them."""
        return self.open.strip(), self.close.strip()

    def may_occur_in(self, text: str) -> bool:
        """Rule the format out by plain search, which is many times faster than its patterns."""
        return any(mark in text for mark in (*self.tags, *self.other_marks))

    @cached_property
    def opener(self) -> re.Pattern[str]:
        return re.compile(self.open_pattern or re.escape(self.open.strip()))

    @cached_property
    def closer(self) -> re.Pattern[str]:
        return re.compile(self.close_pattern or re.escape(self.close.strip()))

    @property
    def spec(self) -> str | list[str]:
        """What `text_format` makes this format from."""
        return self.name if self.name in FORMATS else [self.open, self.close]

    @property
    def note(self) -> str:
        """The Jinja comment by which a saved chat template names this format."""
        reply = json.dumps(f"{self.open}THINKING{self.close}ATTEMPT", ensure_ascii=False)
        return "{# Replies are written as " + reply + " #}\n"

    def inline(self, messages: Sequence[Message], is_whole: bool = False) -> list[Message]:
        """Return the turns with their thinking in their content. One without a write-up ends only if it `is_whole`."""
        turns = []
        for message in messages:
            turns.append(turn := message.copy())
            if thinking := turn.pop("reasoning_content", ""):
                close = self.close if turn["content"] or is_whole else ""
                turn["content"] = self.open + thinking + close + (turn["content"] or "")
        return turns

    def before_thinking(self, thinking: str) -> str:
        return self.open if thinking else ""

    def before_attempt(self, thinking: str, attempt: str) -> str:
        """Return the text between the two parts, which is empty without thinking."""
        if not thinking:
            return ""
        return self.close + ("" if self.answer_label.strip() in attempt else self.answer_label)


_NEXT_CHANNEL = r"(?:<\|end\|>\s?)?(?:<\|start\|>assistant)?<\|channel\|>"

FORMATS = {
    each.name: each
    for each in (
        TextFormat("think", "<think>\n", "\n</think>\n\n"),
        TextFormat("s1", "<|im_start|>think\n", "\n<|im_start|>answer\n", answer_label="Answer: "),
        TextFormat(
            "sky_t1",
            "<|begin_of_thought|>\n\n",
            "\n\n<|end_of_thought|>\n\n",
            close_pattern=r"<\|end_of_thought\|>|<\|begin_of_solution\|>",
            other_marks=("<|begin_of_solution|>",),
        ),
        TextFormat(
            "gpt_oss",
            "<|channel|>analysis<|message|>",
            "<|end|><|start|>assistant<|channel|>final<|message|>",
            # Decoded without special tokens, a turn is "analysisTHINKINGassistantfinalATTEMPT".
            open_pattern=rf"{_NEXT_CHANNEL}analysis<\|message\|>|\A(?:assistant)?analysis(?=[A-Z])",
            close_pattern=rf"{_NEXT_CHANNEL}final ?(?:<\|constrain\|>\w+)?<\|message\|>|assistantfinal",
            other_marks=("<|channel|>", "assistantfinal"),
        ),
        TextFormat("gemma4", "<|channel>thought\n", "\n<channel|>", switch=("enable_thinking", True)),
        TextFormat("magistral", "[THINK]", "[/THINK]", switch=("reasoning_effort", "high")),
        TextFormat("seed", "<seed:think>", "</seed:think>"),
        TextFormat("kimi", "◁think▷", "◁/think▷"),
        TextFormat("thinking_tags", "<thinking>\n", "\n</thinking>\n\n"),
        TextFormat("thought_tags", "<thought>\n", "\n</thought>\n\n"),
        TextFormat("plain", "", "\n\n"),
    )
}
THINKING_FORMATS = tuple(each for each in FORMATS.values() if each.open)

WRITE_UP_TAGS = (("<answer>", "</answer>"), ("<output>", "</output>"))
"""Pairs that may enclose the whole of the write-up that follows a thinking."""

END_TOKENS = (
    *("<|im_end|>", "<|endoftext|>", "<｜end▁of▁sentence｜>", "<｜▁pad▁｜>", "<|vision_pad|>"),  # Qwen, DeepSeek
    *("<|eot_id|>", "<|eom_id|>", "<|end_of_text|>", "<|eot|>", "<|finetune_right_pad_id|>"),  # Llama
    *("<|return|>", "<|end|>", "<|user|>"),  # gpt-oss, Phi, GLM
    *("<end_of_turn>", "<turn|>", "<eos>", "<pad>"),  # Gemma
    *("</s>", "[/SYSTEM_PROMPT]", "<seed:eos>", "[EOS]", "[|endofturn|]"),  # Mistral, Seed, Kimi, EXAONE
    *("<|end_of_solution|>", "<|end_of_turn|>", "<|END_OF_TURN_TOKEN|>"),  # Sky-T1, OpenChat, Command
    *("<|eos|>", "<|pad|>", "[PAD]"),
)
"""What ends or pads a turn in text that was decoded with its special tokens."""

START_TOKENS = ("<｜begin▁of▁sentence｜>", "<|begin_of_text|>", "<bos>", "<s>", "[gMASK]<sop>")

TURN_HEADERS = (
    "<|im_start|>{}<|im_sep|>",  # Phi-4
    "<|im_start|>{}\n",  # Qwen and other ChatML
    "<|im_{0}|>{0}<|im_middle|>",  # Kimi
    "<|start_header_id|>{}<|end_header_id|>",  # Llama 3
    "<|header_start|>{}<|header_end|>",  # Llama 4
    "<|start_of_role|>{}<|end_of_role|>",  # Granite
    "[|{}|]",  # EXAONE
    "<start_of_turn>{}\n",  # Gemma
    "<|turn>{}\n",  # Gemma 4
    "<|start|>{}<|message|>",  # gpt-oss
    "<seed:bos>{}\n",  # Seed
    "<|{}|>",  # Phi-3, GLM
)
ROLE_OF_HEADER = {
    **{
        header.format(name): role
        for header in TURN_HEADERS
        for role, names in (("system", "system developer"), ("user", "user"), ("assistant", "assistant model"))
        for name in names.split()
    },
    **{"<｜System｜>": "system", "<｜User｜>": "user", "<｜Assistant｜>": "assistant"},  # DeepSeek
    **{"[SYSTEM_PROMPT]": "system", "[INST]": "user", "[/INST]": "assistant"},  # Mistral
    "<|start|>assistant": "assistant",  # gpt-oss, where a channel follows
}
"""The text that starts a turn, with the turn's role."""

_KNOWN_TOKENS = {*END_TOKENS, *START_TOKENS, *ROLE_OF_HEADER, *(tag for each in THINKING_FORMATS for tag in each.tags)}
TEMPLATE_TOKEN = re.compile(
    "|".join(
        [
            r"<[|｜][A-Za-z▁_/][\w▁/ -]{2,40}[|｜]>|<start_of_turn>|<</?SYS>>",
            # <s> is also HTML, and an average in physics.
            *(re.escape(token.strip()) for token in sorted(_KNOWN_TOKENS - {"<s>"}, key=lambda t: (-len(t), t))),
        ]
    )
)


def text_format(spec: str | Sequence[str]) -> TextFormat:
    """Return the format of this name, or one with this pair of delimiters."""
    if isinstance(spec, str):
        if spec not in FORMATS:
            raise CasekitError(f"unknown format {spec!r}. {suggest(spec, FORMATS)}")
        return FORMATS[spec]
    if len(spec) != 2 or not all(tag.strip() for tag in spec) or spec[0].strip() == spec[1].strip():
        raise CasekitError("give two different delimiters: the one that opens the thinking, and the one that ends it.")
    return TextFormat("custom", spec[0], spec[1])


def known_formats(delimiters: Sequence[str] | None) -> tuple[TextFormat, ...]:
    """Return the formats to read with: a recipe's own pair of delimiters, then the table's."""
    return (text_format(delimiters), *THINKING_FORMATS) if delimiters else THINKING_FORMATS


def noted_format(template: str) -> TextFormat | None:
    """Return the format that a model with this chat template was trained in, if casekit trained it."""
    if not (note := FORMAT_NOTE.search(template)):
        return None
    pair = json.loads(note[1]).removesuffix("ATTEMPT").split("THINKING", 1)
    return next((each for each in FORMATS.values() if note[0] in each.note), None) or text_format(pair)


def template_format(template: str) -> TextFormat | None:
    """Return the thinking format that casekit noted in a chat template, or else the first whose tags it has."""
    if (noted := noted_format(template)) and noted.open:
        return noted
    return next((each for each in THINKING_FORMATS if any(tag in template for tag in each.tags)), None)


def opened_format(prompt: str, formats: Sequence[TextFormat] = THINKING_FORMATS) -> TextFormat | None:
    """Return the format whose thinking the prompt ends by opening."""
    return next((each for each in formats if prompt.rstrip().endswith(each.open.strip())), None)
