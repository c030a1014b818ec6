"""Splitting a response into its thinking and its write-up. Every scan takes time linear in the text."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum

from casekit.data.formats import END_TOKENS, ROLE_OF_HEADER, START_TOKENS, THINKING_FORMATS, WRITE_UP_TAGS, TextFormat

_ASSISTANT_HEADERS = [header for header, role in ROLE_OF_HEADER.items() if role == "assistant"]
_START = re.compile(rf"[\s\ufeff]*+(?:(?:{'|'.join(map(re.escape, START_TOKENS))})\s*+)*+")

# A write-up starts with neither of these, so a tag before one is being talked about.
_CLOSING_QUOTE = re.compile(r"""[`"'”’](?:[\s.,;:)\]]|\Z)|[」』]""")
_PUNCTUATION = re.compile(r"[,;)，。]|[.?](?![\w.])")
_RUNS_ON = re.compile(r" [a-z]")
_MID_SENTENCE = re.compile(r"(?<=[\w ,>])|(?<=\.\.\.)")
_AFTER_WORD = re.compile(r"(?<=[\w,] )|(?<=[\u4e00-\u9fff])")
_AFTER_STRESS = re.compile(r"(?<=\s\*\*)|(?<=\s[*$_])")
_LINE = 200


class _Standing(IntEnum):
    """How surely a tag is a delimiter, and not a word of the text."""

    QUOTED = 0
    IN_TEXT = 1
    AFTER_WORD = 2
    APART = 3


_UNKNOWN_MARKUP = re.compile(
    r"<[|｜][^<>\s]{1,40}>|<[^<>\s]{1,40}[|｜]>"
    r"|[<\[◁]/?[\w:]{0,20}?(?:think|thought|reason|analysis|scratch|reflect)\w{0,20}[>\]▷]"
    r"|\A\s*+(?:<(?!answer|code|div|html|table|math|pre|span)[\w:]{3,30}>|\[(?!asy)(?P<name>\w{3,30})\](?=.*\[/(?P=name)\]))",
    re.IGNORECASE | re.DOTALL,
)


@dataclass(frozen=True)
class Response:
    thinking: str
    attempt: str
    finished: bool
    """False where the thinking opened and never closed."""
    format: TextFormat | None = field(default=None, compare=False)
    """The format of its tags, if it has any."""
    unopened: bool = field(default=False, compare=False)
    """It closes a thinking that it did not open, as where the prompt opens the thinking."""


def split_response(text: str, *, opened: bool = False, formats: Sequence[TextFormat] = THINKING_FORMATS) -> Response:
    """Split a reply whose answer is to be read, as `split_verbatim` does, and remove any tags around its write-up."""
    response = split_verbatim(text, opened=opened, formats=formats)
    return replace(response, attempt=without_answer_tags(response.attempt)) if response.format else response


def split_verbatim(text: str, *, opened: bool = False, formats: Sequence[TextFormat] = THINKING_FORMATS) -> Response:
    """Return the two parts, without the thinking's tags, end tokens and the white space beside those.

    `opened` says that the prompt opened the thinking, so that text without tags is thinking that never ended.
    """
    text = without_end_tokens(text)
    start = _START.sub("", text, count=1)
    if header := next((header for header in _ASSISTANT_HEADERS if start.startswith(header)), None):
        text = start = start.removeprefix(header).lstrip()
    # Once a format has opened the thinking only its own tags close it, so a trace may quote another format's.
    for each in formats:
        if opener := each.opener.match(start):
            body = start[opener.end() :]
            return _split(body, _delimiters(body, each, opened=True), each, unopened=False)
    found = [(tags, each) for each in formats if each.may_occur_in(text) and (tags := _delimiters(text, each, opened))]
    if found:
        tags, each = min(found, key=lambda pair: pair[0][0].start())
        # gpt-oss names the channel of its write-up even where it did not think.
        is_channel = each.name == "gpt_oss" and tags[0].start() == 0
        return _split(text, tags, each, unopened=tags[0].re is each.closer and not is_channel)
    return Response(text.strip(), "", finished=False) if opened else Response("", text, finished=True)


def _split(body: str, tags: list[re.Match[str]], text_format: TextFormat, unopened: bool) -> Response:
    """Take what follows the last tag for the write-up. Drafts between repeated tags belong to the thinking."""
    starts, ends = [0, *(tag.end() for tag in tags)], [*(tag.start() for tag in tags), len(body)]
    pieces = [body[start:end].strip() for start, end in zip(starts, ends, strict=True)]
    closes = [False, *(tag.re is text_format.closer for tag in tags)]
    first_close = closes.index(True) if any(closes) else len(closes)
    while len(pieces) > first_close + 1 and not pieces[-1]:
        pieces.pop()
    finished = closes[len(pieces) - 1]
    attempt = pieces.pop() if finished else ""
    return Response("\n\n".join(filter(None, pieces)), attempt, finished, text_format, unopened)


def _delimiters(body: str, text_format: TextFormat, opened: bool) -> list[re.Match[str]]:
    """Find a format's tags, other than those that the text talks about. The surest closing tags are the delimiters."""
    found = list(_standings(body, text_format))
    closers = [(tag, standing) for tag, standing in found if tag.re is text_format.closer]
    surest = max((standing for _, standing in closers), default=_Standing.QUOTED)
    openers = [tag for tag, standing in found if tag.re is text_format.opener and standing is _Standing.APART]
    kept = [tag for tag, standing in closers if standing is surest]
    if surest is _Standing.IN_TEXT and opened:
        # A thinking that is known to be open has to end somewhere.
        kept = kept[:1]
    elif surest <= _Standing.IN_TEXT:
        return [tag for tag in openers if opened or _is_own_line(tag)]
    return sorted([*openers, *kept], key=re.Match.start)


def _standings(body: str, text_format: TextFormat) -> Iterator[tuple[re.Match[str], _Standing]]:
    tags = sorted([*text_format.opener.finditer(body), *text_format.closer.finditer(body)], key=re.Match.start)
    fences, end, last_fence = 0, 0, body.rfind("```")
    for tag in tags:
        if (start := tag.start()) < end:
            continue
        fences, end = fences + body.count("```", end, start), tag.end()
        before, after = body[max(0, start - _LINE) : start].rpartition("\n")[2], body[end : end + _LINE]
        in_code = (fences % 2 and end <= last_fence) or (before.count("`") % 2 and "`" in after.partition("\n")[0])
        in_sentence = _PUNCTUATION.match(after) or (_MID_SENTENCE.match(body, start) and _RUNS_ON.match(after))
        # Only a model that puts a space after its opening tag puts one before its closing tag.
        is_a_word = in_sentence and before.endswith(" ") and not body.startswith(" ")
        if is_a_word or _CLOSING_QUOTE.match(after) or (_AFTER_STRESS.match(body, start) and after[:1] == before[-1:]):
            yield tag, _Standing.QUOTED
        elif in_code or in_sentence or (_AFTER_WORD.match(body, start) and not after):
            yield tag, _Standing.IN_TEXT
        elif _AFTER_WORD.match(body, start) and not after.startswith("\n\n"):
            yield tag, _Standing.AFTER_WORD
        else:
            yield tag, _Standing.APART
            fences = 0


def _is_own_line(tag: re.Match[str]) -> bool:
    """Whether the tag is alone on a line that no colon leads into, as one would into an example."""
    before = tag.string[max(0, tag.start() - _LINE) : tag.start()]
    return before.endswith("\n") and tag.string.startswith("\n", tag.end()) and not before.rstrip().endswith(":")


def without_answer_tags(attempt: str) -> str:
    for opening, closing in WRITE_UP_TAGS:
        if (text := attempt.strip()).startswith(opening) and text.endswith(closing):
            return text.removeprefix(opening).removesuffix(closing).strip()
    return attempt


def without_end_tokens(text: str) -> str:
    """Remove the end and padding tokens that close a text. Other text is returned unchanged."""
    # After an <s> in the text, </s> is HTML.
    tokens = [token for token in END_TOKENS if token != "</s>" or text.find("<s>", 1) < 0]
    end = whole = len(text.rstrip())
    while token := next((token for token in tokens if text.endswith(token, 0, end)), None):
        end -= len(token)
        while end and text[end - 1].isspace():
            end -= 1
    return text if end == whole else text[:end]


def bare_thinking(text: str, formats: Sequence[TextFormat] = THINKING_FORMATS) -> str:
    """Remove the tags that a column of thinking may keep around it."""
    if not text:
        # It is asked of every turn, and most have none.
        return text
    response = split_response(text, formats=formats)
    is_enclosed = response.format and response.finished and not (response.attempt or response.unopened)
    return response.thinking if is_enclosed else text


def prompt_opened_thinking(responses: Iterable[Response], of_one_model: bool = True) -> bool:
    """Decide whether responses are to be split as `opened`, from those that close a thinking which they do not open.

    Of one model's, one is enough, as on a hard benchmark most may be cut off. In a pile it may be a stray.
    """
    closing = [response.unopened for response in responses if response.format or not of_one_model]
    return bool(closing) and (all(closing) if of_one_model else 2 * sum(closing) >= len(closing))


def unknown_markup(responses: Iterable[Response]) -> Iterator[str]:
    """Yield, for each response that has one, a tag that was left in the text and looks like a delimiter."""
    for response in responses:
        tags = (tag for part in (response.attempt, response.thinking) for tag in _UNKNOWN_MARKUP.finditer(part))
        if tag := next((tag for tag in tags if not _CLOSING_QUOTE.match(tag.string, tag.end())), None):
            yield tag[0].strip()
