"""Writing the chat template that a trained model is saved with."""

import json
from typing import TYPE_CHECKING, Any

from casekit.data.formats import TextFormat, noted_format, opened_format
from casekit.data.templates import (
    ASKED,
    REPLY,
    own_format,
    probe_prompt,
    probe_turn,
    rest_of_header,
    with_stopped_clock,
)

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

_DEFAULT_SYSTEM = """\
{%- if messages[0]['role'] != 'system' -%}
  {%- set messages = [{'role': 'system', 'content': SYSTEM}] + messages -%}
{%- endif -%}
"""

_CUT_THINK_TAGS = """\
{%- set prompt = namespace(text=rendered) -%}
{%- for tag in TAGS -%}
  {%- if add_generation_prompt and enable_thinking is not false and prompt.text.rstrip().endswith(tag) -%}
    {%- set prompt.text = prompt.text.rstrip()[:-(tag | length)] -%}
  {%- endif -%}
{%- endfor -%}
{{- prompt.text -}}"""


def template_for(tokenizer: "PreTrainedTokenizerBase", text_format: TextFormat) -> str:
    """Return the tokenizer's template, with a prompt that asks for thinking and leaves the whole turn to the model.

    R1's and Qwen3.5's templates open the thinking themselves, which would double or contradict the format's own start.
    """
    template: str = tokenizer.get_chat_template()
    own, switch = own_format(tokenizer), thinking_switch(tokenizer, text_format)
    if own and probe_prompt(tokenizer, **switch).rstrip().endswith(own.tags):
        # Jinja drops the newline that ends a template, but not one that ends a block.
        cut = _CUT_THINK_TAGS.replace("TAGS", repr(list(reversed(own.tags))))
        template = "{% set rendered %}\n" + template.removesuffix("\n") + "{% endset %}\n" + cut
    if text_format != own and (rest := rest_of_header(tokenizer)):
        # The model's own format finishes the header, and another would be written into it.
        template = template.removesuffix("\n") + f"{{% if add_generation_prompt %}}{{{{ {rest!r} }}}}{{% endif %}}"
    template = with_stopped_clock(template)
    for name, value in switch.items():
        template = with_default(template, name, value)
    # Naming the delimiters also makes `ChatTokenizer` keep them as text where a row quotes them.
    return template if noted_format(template) == text_format else text_format.note + template


def thinking_switch(tokenizer: "PreTrainedTokenizerBase", text_format: TextFormat) -> dict[str, Any]:
    """Return the argument that turns this format's thinking on, where the template has it off by default."""
    switch = dict([text_format.switch] if text_format.switch else [])
    return switch if probe_prompt(tokenizer, **switch) != probe_prompt(tokenizer) else {}


def with_default(template: str, name: str, value: Any) -> str:
    """Return a template in which a variable has this value unless the caller gives one."""
    return f"{{%- if {name} is not defined -%}}{{%- set {name} = {value!r} -%}}{{%- endif -%}}\n{template}"


def empty_thinking(tokenizer: "PreTrainedTokenizerBase", prompt: str, text_format: TextFormat) -> str:
    """Return what a thinking student's own template writes between the prompt and a reply that has no thinking."""
    if text_format != own_format(tokenizer):
        return ""
    # Only what follows the question is compared, as SmolLM3's switch also changes its system prompt.
    header = prompt.rpartition(ASKED)[2]
    for rendered in (probe_turn(tokenizer).rpartition(REPLY)[0], probe_prompt(tokenizer, enable_thinking=False)):
        ending = rendered.rpartition(ASKED)[2]
        if ending.startswith(header) and (block := ending.removeprefix(header)).strip():
            # R1's template only opens the thinking, whatever it is told.
            return text_format.open + text_format.close if opened_format(block, [text_format]) else block
    return ""


def with_default_system(template: str, system: str) -> str:
    """Return a template that adds this system prompt to a conversation that has none."""
    return _DEFAULT_SYSTEM.replace("SYSTEM", json.dumps(system, ensure_ascii=False)) + template
