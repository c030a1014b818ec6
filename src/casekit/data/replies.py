"""The text of a reply, as the student is to write it.

Only the prompt goes through the chat template, exactly as it will when the model is used. The reply is written here,
because many templates remove the thinking from an assistant's message. Tool calls are taken from the template, as a
server's parser expects its syntax.
"""

import re
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from casekit.data.formats import opened_format
from casekit.data.layout import ChatLayout
from casekit.data.templates import ASKED, REPLY, own_format
from casekit.data.trace import Trace, Turn
from casekit.errors import CasekitError

Characters = NDArray[np.bool_]


@dataclass(frozen=True)
class Reply:
    text: str
    masked: Characters
    thinking: range
    end: str
    """The token that ends it."""


def reply_of(trace: Trace, prompt: str, layout: ChatLayout) -> Reply:
    """Write the row's last reply."""
    if not trace.turns:
        return _spoken(trace, prompt, layout)
    turn = trace.turns[-1]
    [message] = layout.chat.tool_template.messages([replace(turn, thinking="")], layout.chat.control)
    spoken = _spoken(replace(trace, attempt=message["content"]), prompt, layout)
    return _calling(trace, spoken, layout) if "tool_calls" in message else spoken


def _spoken(trace: Trace, prompt: str, layout: ChatLayout) -> Reply:
    thinking, thinking_masked = _part(trace, "thinking")
    attempt, attempt_masked = _part(trace, "attempt")
    opening: str = layout.chat.control(layout.format.before_thinking(thinking) if thinking else layout.empty_thinking)
    if not thinking and prompt.endswith(opening):
        # A /no_think in the row has made the template write the empty block itself.
        opening = ""
    closing = layout.chat.control(layout.format.before_attempt(thinking, attempt))
    masked = [np.zeros(len(opening), dtype=bool), thinking_masked, np.zeros(len(closing), dtype=bool), attempt_masked]
    return Reply(
        text=opening + thinking + closing + attempt,
        masked=np.concatenate(masked),
        thinking=range(len(opening), len(opening) + len(thinking)),
        end=str(layout.tokenizer.eos_token),
    )


def _calling(trace: Trace, spoken: Reply, layout: ChatLayout) -> Reply:
    """Add the turn's calls to what it says before them."""
    turn, chat = trace.turns[-1], layout.chat
    lead, is_shown, rest = _written(replace(turn, text=REPLY), trace, layout).partition(REPLY)
    if is_shown and opened_format(chat.control(lead)):
        # gpt-oss says nothing before a call but in its thinking.
        said = "\n\n".join(filter(None, [turn.thinking.strip(), turn.text.strip()]))
        text = lead + said + rest if said else _written(replace(turn, text=""), trace, layout)
        spoken = replace(spoken, thinking=range(len(lead), len(lead) + len(said)) if said else range(0))
    elif turn.calls[0].name in lead and is_shown:
        # Gemma 4 writes its calls before its text.
        text = spoken.text.removesuffix(turn.text.strip()) + _written(turn, trace, layout)
    elif is_shown and turn.text.strip():
        text = spoken.text + rest
    else:
        text = spoken.text + "\n" * bool(turn.text.strip()) + _written(replace(turn, text=""), trace, layout)
    if lost := [call.name for call in turn.calls if call.name not in text[spoken.thinking.stop :]]:
        raise CasekitError(
            f"The chat template loses the call of {lost[0]} in row {trace.id}. Set train.chat_template_path to another."
        )
    # A call may end with a token of its own, such as gpt-oss's <|call|>.
    text, added = text.partition(chat.control(spoken.end))[0], layout.tokenizer.added_tokens_decoder.values()
    endings = [token.content for token in added if token.special and chat.control(spoken.end) not in lead + rest]
    end = next((each for each in endings if text.rstrip().endswith(chat.control(each))), spoken.end)
    text = text.rstrip().removesuffix(chat.control(end))
    return Reply(text, np.zeros(len(text), dtype=bool), spoken.thinking, end)


def _written(turn: Turn, trace: Trace, layout: ChatLayout) -> str:
    """Return what the template writes for a turn without its thinking, after the assistant's header."""
    chat, asked = layout.chat, Turn({}, "user", ASKED)
    prompt = chat.render_turns([asked], trace.tools)
    whole = chat.render_turns([asked, replace(turn, thinking="")], trace.tools, add_generation_prompt=False)
    header, written = (chat.control(text).partition(ASKED)[2] for text in (prompt, whole))
    # The prompt may go on past the header, with an empty thinking.
    written = written.removeprefix(
        header.removesuffix(layout.empty_thinking) if not written.startswith(header) else header
    )
    if own := own_format(layout.tokenizer):
        # For the last turn, Qwen3's template writes a thinking even where there is none.
        written = re.sub(r"\A(?:{}\s*)?{}\s*".format(*map(re.escape, own.tags)), "", written)
    return chat.control(written)


def _part(trace: Trace, part: str) -> tuple[str, Characters]:
    """Return a part's text without the white space around it, and which of its characters are out of the loss."""
    text: str = getattr(trace, part)
    masked = np.zeros(len(text), dtype=bool)
    spans = trace.columns.get(f"masked_{part}") or []
    if not isinstance(spans, list) or not all(_is_span(span, len(text)) for span in spans):
        raise CasekitError(
            f"masked_{part} of row {trace.id} is not a list of [start, end) spans within its {len(text)} characters. "
            "If the text was edited after curation, curate again; if the column means something else, rename it."
        )
    for start, end in spans:
        masked[start:end] = True
    return text.strip(), masked[len(text) - len(text.lstrip()) : len(text.rstrip())]


def _is_span(span: object, length: int) -> bool:
    match span:
        case [int(start), int(end)]:
            return 0 <= start <= end <= length
    return False
