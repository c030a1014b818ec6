"""Lays a trace's prompts out as trees, token for token as the chat template would give each one alone."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, groupby
from typing import Any, NamedTuple

from casekit.data.tokens import ChatTokenizer
from casekit.engines.tree import Branch, Labels, PromptTree, Span
from casekit.errors import CasekitError
from casekit.judge import prompts
from casekit.judge.aspects import Aspect
from casekit.judge.prompts import SEPARATOR, Probe, PromptName
from casekit.runs.keys import fingerprint

_PLACE = "\ue002"


@dataclass(frozen=True)
class Layout:
    """One trace, ready to be judged."""

    question: str
    steps: Sequence[str]
    starts: list[int | None]
    """For each step, the first step shown with it; None where it does not fit."""
    trees: dict[int, PromptTree]
    """One for each window, under the first step that it judges."""

    def spans(self, start: int, stop: int) -> list[tuple[int, Span]]:
        """The spans that cover steps start..stop, each with its first step."""
        found = []
        for offset, tree in self.trees.items():
            first, last = max(start, offset), min(stop, offset + len(tree.branches))
            if first < last:
                found.append((first, Span(tree, first - offset, last - offset)))
        return found

    @property
    def tokens(self) -> int:
        """What the one pass computes for all of it, beyond the rubric."""
        return sum(
            len(tree.trunk) - tree.shared + sum(branch.tokens for branch in tree.branches)
            for tree in self.trees.values()
        )


class _Ending(NamedTuple):
    """What follows a step in the prompts whose probes stand in the same turn."""

    text: str
    """The first such probe with a verdict, to be tokenised together with the step."""
    beyond_stem: int
    """How many of its last tokens the other probes do not share."""


class Planner:
    def __init__(
        self, chat: ChatTokenizer, aspects: Sequence[Aspect], context: int, prompt: PromptName = "plain"
    ) -> None:
        self.chat, self.aspects, self.context, self.prompt = chat, aspects, context, prompt
        self.rubric = prompts.rubric(aspects, prompt)
        self.probes = [prompts.probe(aspect, prompt) for aspect in aspects]
        frame = chat.asking([{"role": "user", "content": _PLACE}], thinking=False)
        self._opening, _, closing = frame.partition(_PLACE)

        texts = [(closing if probe.in_reply else SEPARATOR) + probe.text for probe in self.probes]
        # Where a label is several tokens, those that both share are read as part of the probe.
        answered = [[chat.encode(text + label) for label in (prompts.YES, prompts.NO)] for text in texts]
        asked = [common_start(pair) for pair in answered]
        if any(len(tokens) == len(asked[0]) for tokens in answered[0]):
            raise CasekitError(f"The tokenizer of {chat.tokenizer.name_or_path} cannot tell Yes from No.")
        self.labels = Labels(*(tokens[len(asked[0])] for tokens in answered[0]))

        self._endings: dict[bool, _Ending] = {}
        self._leaves: list[tuple[int, ...]] = []
        for probe, text, tokens, (yes, _) in zip(self.probes, texts, asked, answered, strict=True):
            alike = [other for each, other in zip(self.probes, asked, strict=True) if each.in_reply == probe.in_reply]
            stem = min(len(common_start(alike)), min(map(len, alike)) - 1)
            self._endings.setdefault(probe.in_reply, _Ending(text + prompts.YES, len(yes) - stem))
            self._leaves.append(tuple(tokens[stem:]))

    @property
    def identity(self) -> dict[str, Any]:
        """The wording, as the tokens of a sample prompt, and the window."""
        sample = self.prompts("Q", ["A", "B", "C"], 1)
        return {"rubric": self.rubric, "prompt": fingerprint([sample, self.labels]), "context": self.context}

    def prompts(self, question: str, steps: Sequence[str], first: int) -> list[list[int]]:
        """The reference: for each aspect, the whole prompt about the last of `steps`."""

        def text(probe: Probe) -> str:
            message = prompts.step_message(self.rubric, question, steps, first, "" if probe.in_reply else _PLACE)
            whole = self.chat.asking(message, thinking=False)
            return (whole if probe.in_reply else whole.rpartition(_PLACE)[0]) + probe.text

        return [
            common_start([self.chat.encode(asked + label) for label in (prompts.YES, prompts.NO)])
            for asked in map(text, self.probes)
        ]

    def lay_out(self, question: str, steps: Sequence[str]) -> Layout:
        paragraphs = [prompts.step_paragraph(step) for step in steps]
        opening = [self._opening + self.rubric, prompts.question_paragraph(question)]
        rubric, asked, gap, *earlier, _ = self._paragraph_tokens([*opening, prompts.GAP, *paragraphs, "Step:"])
        last = self._last_tokens(paragraphs)

        longest_leaf = max(map(len, self._leaves))
        token_budget = self.context - len(rubric) - len(asked) - longest_leaf - 1
        lengths = [len(stem) + max(map(len, leaves)) - longest_leaf for stem, leaves in last]
        starts = window_starts(token_budget, len(gap), list(map(len, earlier)), lengths)
        trees = {}
        for first, group in groupby(range(len(steps)), starts.__getitem__):
            if first is None:
                continue
            judged = list(group)
            trunk = [*rubric, *asked, *(gap if first else ())]
            branches = []
            for step in range(first, judged[-1] + 1):
                if step >= judged[0]:
                    # A step's last tokens can differ when a separator follows them, so they belong to the stem.
                    stem, leaves = last[step]
                    shared = len(common_start([earlier[step], stem]))
                    branches.append(Branch(len(trunk) + shared, tuple(stem[shared:]), leaves, len(trunk)))
                trunk += earlier[step]
            trees[judged[0]] = PromptTree(trunk[: branches[-1].at], branches, len(rubric))
        return Layout(question, steps, starts, trees)

    def checked(self) -> "Planner":
        """Refuse a template or tokenizer under which the trees would not be the separate prompts."""
        question, steps = 'What is "2 < 3"?', ["First,\n  compare $2$.\n\n", "So: yes!\n"]
        layout = self.lay_out(question, steps)
        if layout.starts != [0, 0]:
            raise CasekitError(
                f"A context of {self.context} tokens leaves no room beside the judge's rubric. Raise it."
            )
        [tree] = layout.trees.values()
        for step, branch in enumerate(tree.branches):
            if tree.prompts(branch) != self.prompts(question, steps[: step + 1], 0):
                raise CasekitError(
                    f"The chat template of {self.chat.tokenizer.name_or_path} rewrites messages, so steps cannot share "
                    "a prefix. Set judge.method=separate."
                )
        return self

    def _paragraph_tokens(self, paragraphs: list[str]) -> list[list[int]]:
        """Each paragraph with its separator, tokenised in place: alone, the edges would split differently."""
        [(ids, offsets)] = self.chat.encode_with_offsets([SEPARATOR.join(paragraphs)])
        ends = [end for _, end in offsets]
        cuts = [bisect_right(ends, at) for at in accumulate((len(text + SEPARATOR) for text in paragraphs), initial=0)]
        return [ids[cuts[index] : cuts[index + 1]] for index in range(len(paragraphs))]

    def _last_tokens(self, paragraphs: list[str]) -> list[tuple[list[int], tuple[tuple[int, ...], ...]]]:
        """Tokenise each paragraph as the end of a prompt: the tokens that all aspects share, and each aspect's rest."""
        lead, by_turn = f".{SEPARATOR}", {}
        for in_reply, ending in self._endings.items():
            encoded = self.chat.encode_with_offsets([lead + text + ending.text for text in paragraphs])
            by_turn[in_reply] = [
                ids[bisect_right([end for _, end in offsets], len(lead)) : -ending.beyond_stem]
                for ids, offsets in encoded
            ]
        last = []
        for step in range(len(paragraphs)):
            stems = [by_turn[probe.in_reply][step] for probe in self.probes]
            shared = common_start(stems)
            leaves = ((*stem[len(shared) :], *leaf) for stem, leaf in zip(stems, self._leaves, strict=True))
            last.append((shared, tuple(leaves)))
        return last


def common_start(sequences: Sequence[list[int]]) -> list[int]:
    """What all begin with."""
    first, last = min(sequences), max(sequences)
    if first == last:
        return first
    return first[: next((index for index, token in enumerate(first) if token != last[index]), len(first))]


TOO_LONG = "the question and this step alone are longer than the judge's context"
WHOLE_TOO_LONG = "the whole trace is longer than the judge's context"


def window_starts(token_budget: int, gap: int, earlier: Sequence[int], last: Sequence[int]) -> list[int | None]:
    """For each step, the first step shown with it; None where it does not fit even alone.

    `token_budget` is the context less the rubric and the question, and `gap` the note that steps are left out.
    `earlier` and `last` are each step's tokens when others follow it, and when it is judged.

    A full window drops its older half at once. Sliding by one step would mean reading it again for every step. Where a
    window starts depends on no later step.
    """
    before = list(accumulate(earlier, initial=0))

    def length(first: int, step: int) -> int:
        return (gap if first else 0) + before[step] - before[first] + last[step]

    starts: list[int | None] = []
    first = 0
    for step in range(len(last)):
        if length(first, step) > token_budget:
            while first < step and (
                before[step] - before[first] > token_budget // 2 or length(first, step) > token_budget
            ):
                first += 1
        starts.append(first if length(first, step) <= token_budget else None)
    return starts
