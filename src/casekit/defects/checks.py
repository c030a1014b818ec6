"""The checks of one row. Each returns evidence of its defect, or None."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import wraps

from casekit.data.endings import ending
from casekit.data.formats import TEMPLATE_TOKEN
from casekit.data.loops import find_loops
from casekit.data.trace import Trace
from casekit.defects import calls
from casekit.defects.evidence import Evidence, PartName, parts
from casekit.defects.language import language_mix
from casekit.defects.prose import unquoted

Check = Callable[[Trace], Evidence | None]

VERSION = 5
"""Goes up whenever a check or a signature changes, so that stored results are made again."""

_MODELS = (
    "ChatGPT|GPT-?[3-9]|gpt-oss|Claude|Gemini|Gemma|Bard|Qwen|QwQ|Tongyi|Deep[Ss]eek|Llama|LLaMA|Mistral|Magistral|Kimi"
    "|Grok|ChatGLM|GLM|Phi-[1-9]|Nemotron|MiniMax|Doubao|ERNIE|Hunyuan|EXAONE|OLMo|Copilot|通义|千问|文心一言|豆包|混元"
)
_MAKERS = (
    "OpenAI|Anthropic|Google|DeepMind|Alibaba|Meta|Microsoft|NVIDIA|Moonshot|xAI|Zhipu|ByteDance|Baidu|Tencent|Cohere"
    "|阿里|深度求索|月之暗面|智谱|字节跳动|百度|腾讯|アリババ"
)
_NAME, _MODEL = re.compile(f"(?:{_MODELS}|{_MAKERS})(?![a-z])"), re.compile(_MODELS)
_MADE = r"(?:created|developed|trained|made|built|designed)"
# Each pair is what stands right before a name and right after it.
_OWN_NAME = (
    (r"\b(?:I am|I['’]m|my name is|call me|you are|we are|myself as|je suis|ich bin|soy|sou|меня зовут|я [—-])", ""),
    (r"\b(?:I am|I['’]m) (?:an?|the|based on)", r"[\w. -]{0,24}(?:model|assistant|architecture)"),
    (r"\bas", r"[\w. -]{0,16}, (?:I|we|my|an? (?:AI|large|language))\b"),
    (r"我是|我叫|我的名字是|私の名前は", ""),
    (r"私は|저는|나는", r"[\w.-]{0,8}(?:です|と申します|という|입니다)"),
)
_OWN_MAKER = (
    (r"\b(?:I am|I['’]m|as) [\w ,.-]{0,50}\b(?:AI|model|assistant|chatbot|LLM),? (?:\w+ ){0,3}(?:called|named)", ""),
    (r"\b(?:I am|I['’]m) [\w ,.-]{0,50}\b(?:AI|model|assistant|chatbot|LLM),? (?:\w+ ){0,3}(?:by|from)", ""),
    (r"\bas an? [\w -]{0,30}(?:AI|model|assistant|chatbot|LLM) (?:\w+ ){0,3}(?:by|from)", r"[\w ]{0,12},? (?:I|my)\b"),
    (rf"\bI(?: am|['’]m| was| have been) {_MADE} by|\bmy (?:creators?|developers?),?(?: at| is| are)?", ""),
    (r"(?:我是|作为)(?:[^。，\n]{0,8}由)?|私は、?", r"[^。\n]{0,16}(?:开发|研发|训练|创建|開発|トレーニング|訓練)"),
)
_CLAIMS = [
    (re.compile(rf"(?:{before})[* ]{{0,3}}\Z", re.IGNORECASE), re.compile(after), needs_model)
    for pairs, needs_model in ((_OWN_NAME, True), (_OWN_MAKER, False))
    for before, after in pairs
]

_SHOWN = r"(?:provided|given|supplied|reference|ground[- ]truth|gold)"
_LEAK = re.compile(
    rf"\b(?:(?:the|your) (?:already )?{_SHOWN} (?:correct |final )?(?:answer|solution)|the answer key"
    r"|the (?:answer|solution) (?:(?:i|we) (?:was|were) given|you (?:provided|gave)|(?:provided|given) (?:to me|is))"
    r"|the official (?:answer|solution) (?:says|states|shows|gives))\b(?! (?:choice|option|format|template|set|space))"
    r"|\b(?:i|we)(?: was| were| am| are|['’]m|['’]re|['’]ve been| have been) (?:told|given|shown)"
    r"(?: that)? the (?:correct |final )?answer\b(?! (?:choice|option|format|should|must|is an? ))"
    r"|\bthe (?:user|hint|prompt|problem) (?:says|said|gave|gives|provided|states|(?:told|tells) (?:me|us))(?: that)?"
    r" the (?:correct |final )?answer (?:is|as|should be) \W{0,2}\d"
    r"|(?:根据|按照|对照|[与和])(?:参考|标准|给定的|给出的|提供的)答案(?!格式|选项)|(?:参考|给定的|提供的)答案(?:是|为|说|给出|显示)"
)
_LEAK_WORD = re.compile("answer|solution|答案")
_GUESS = re.compile(r"\b(?:if|whether|maybe|perhaps|unless|probably|likely|recall|remember|suppose)\b|可能|如果|也许")
_HOLDS_AN_ANSWER = re.compile(
    rf"{_SHOWN} (?:answer|solution)|answer key|(?:student|my|proposed|following|this)(?:['’]s)? (?:answer|solution)"
    r"|answer(?: is|:) \W{0,2}\d|solution\W{0,2}:\s{0,9}\S|(?:参考|标准)答案|答案[是为：:] ?\d"
)
_BREAK = re.compile(r"[.!?]\s|[\n。！？]")


def loop(trace: Trace) -> Evidence | None:
    """Words, sentences or paragraphs that repeat over and over, also with a changing counter."""
    found = [(each, part) for part, text in parts(trace) for each in find_loops(text)]
    if not found:
        return None
    longest, part = max(found, key=lambda item: item[0].end - item[0].period_end)
    repeated = sum(each.end - each.period_end for each, _ in found)
    return Evidence(f"it repeats itself for {repeated:,} characters", part, longest.start, longest.end)


def cut_off(trace: Trace) -> Evidence | None:
    """A response that was stopped before its end."""
    turn = max((at for at, each in enumerate(trace.turns) if each.role == "assistant"), default=None)
    if (ended := ending(trace)) == "whole" or (turn is not None and not trace.turns[turn].is_trained):
        return None
    if ended == "no_write_up":
        reason = "it ended without a write-up"
    elif trace.thinking.strip() and not (trace.attempt.strip() or trace.thinking_only):
        reason = "it was cut off in its thinking"
    else:
        causes = {"length": "at the token limit", "error": "by a content filter or an error"}
        reason = f"it was cut off {causes.get(trace.finish_reason or '', 'in a loop')}"
    part, text = parts(trace)[bool(trace.attempt.strip())]
    return Evidence(reason, part, max(0, len(text) - 80), len(text), turn)


def template_tokens(trace: Trace) -> Evidence | None:
    """A chat template's tokens or thinking tags, left in the text."""
    prompt = f"{trace.system or ''}\n{trace.question}"
    allowed: set[str] | None = None
    for part, _, token in _said(trace, TEMPLATE_TOKEN):
        if allowed is None:
            allowed = {each.replace("/", "") for each in TEMPLATE_TOKEN.findall(prompt)}
            allowed |= {"<s>"} if any("<s>" in each for each in (prompt, trace.thinking, trace.attempt)) else set()
        if token[0].replace("/", "") not in allowed:
            return Evidence(f"it holds the token {token[0]}", part, *token.span())
    return None


def identity(trace: Trace) -> Evidence | None:
    """A teacher that gives its own name or its maker's."""
    for part, text, name in _said(trace, _NAME):
        for before, after, needs_model in _CLAIMS:
            if (needs_model and not _MODEL.match(name[0])) or not after.match(text, name.end()):
                continue
            if claim := before.search(text, max(0, name.start() - 120), name.start()):
                if name[0].lower() in trace.question.lower():
                    return None
                return Evidence(f"it ties itself to the name {name[0]}", part, claim.start(), name.end())
    return None


def answer_leak(trace: Trace) -> Evidence | None:
    """A reference to an answer that the teacher was shown, and that the question does not hold."""
    for part, text in parts(trace):
        # Only this letter changes its length in lower case.
        lower = text.replace("İ", "I").lower()
        if not any(_leaks(lower)):
            continue
        question = trace.question.lower()
        if _HOLDS_AN_ANSWER.search(question):
            return None
        is_about_solutions = "solution" in question or "equation" in question
        for leak in _leaks(unquoted(lower)):
            sentence = _BREAK.split(lower[max(0, leak.start() - 100) : leak.start()])[-1]
            if not (_GUESS.search(sentence) or (is_about_solutions and "given solution" in leak[0])):
                return Evidence(f"it refers to an answer that it was shown: “{leak[0]}”", part, *leak.span())
    return None


def _leaks(text: str) -> Iterator[re.Match[str]]:
    """Search only around the words that every such phrase has, which is many times faster."""
    for word in _LEAK_WORD.finditer(text):
        leak = _LEAK.search(text, max(0, word.start() - 50), word.end() + 40)
        if leak and leak.start() <= word.start() < leak.end():
            yield leak


def _said(trace: Trace, pattern: re.Pattern[str]) -> Iterator[tuple[PartName, str, re.Match[str]]]:
    """Yield a pattern's matches outside code and quotations."""
    for part, text in parts(trace):
        if pattern.search(text):
            own = unquoted(text)
            yield from ((part, own, match) for match in pattern.finditer(own))


def _in_any_turn(check: Check) -> Check:
    @wraps(check)
    def checked(trace: Trace) -> Evidence | None:
        for reply in trace.replies():
            if evidence := check(reply):
                return replace(evidence, turn=len(reply.turns) - 1) if reply.turns else evidence
        return None

    return checked


def _first_of(check: Callable[[Trace], Iterator[Evidence]]) -> Check:
    return wraps(check)(lambda trace: next(check(trace), None) if trace.turns else None)


CALL_CHECKS = (calls.unknown_tool, calls.bad_arguments, calls.missing_result, calls.repeated_call)
CHECKS: dict[str, Check] = {
    **{
        # Only a conversation's last turn can have been cut off.
        check.__name__: check if check is cut_off else _in_any_turn(check)
        for check in (loop, language_mix, cut_off, template_tokens, identity, answer_leak)
    },
    **{check.__name__: _first_of(check) for check in CALL_CHECKS},
}
