"""Many prompts that share their beginnings, laid out as a tree of tokens.

rubric, question ─ step 1 ─────── step 2 ─────── ...    the trunk
                       └ stem ┬ leaf (relevance)        a branch for each step
                              └ leaf (coherence)
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

Result = TypeVar("Result")


@dataclass(frozen=True)
class Branch:
    """The probes of one step. The verdict is read after the last token of each leaf."""

    at: int
    """How many tokens of the trunk come before it."""
    stem: tuple[int, ...]
    leaves: tuple[tuple[int, ...], ...]
    """One for each aspect, none empty."""
    since: int = 0
    """Where in the trunk its step begins."""

    @property
    def tokens(self) -> int:
        return len(self.stem) + sum(map(len, self.leaves))


@dataclass(frozen=True, eq=False)
class PromptTree:
    """Compared by identity, so that an engine can keep what it has read for as long as the tree lives."""

    trunk: list[int]
    branches: list[Branch]
    """In the order of the trunk."""
    shared: int = 0
    """How many tokens at the start of the trunk are the rubric, which other trees begin with too."""

    def prompts(self, branch: Branch) -> list[list[int]]:
        """Return the separate prompts that a branch stands for."""
        return [[*self.trunk[: branch.at], *branch.stem, *leaf] for leaf in branch.leaves]


@dataclass(frozen=True)
class Span:
    """The branches of a tree that are wanted now. Reading is cheapest if a tree's spans come in order."""

    tree: PromptTree
    start: int
    stop: int

    @classmethod
    def whole(cls, tree: PromptTree) -> "Span":
        return cls(tree, 0, len(tree.branches))

    @property
    def branches(self) -> list[Branch]:
        return self.tree.branches[self.start : self.stop]


def separate_prompts(spans: Sequence[Span]) -> list[list[int]]:
    """List the spans' prompts trace by trace and step by step, so that a prefix cache serves them."""
    return [prompt for span in spans for branch in span.branches for prompt in span.tree.prompts(branch)]


def by_span(spans: Sequence[Span], results: Iterable[Result]) -> list[list[list[Result]]]:
    """Return the results of `separate_prompts`, by span, branch and leaf."""
    each = iter(results)
    return [[[next(each) for _ in branch.leaves] for branch in span.branches] for span in spans]


@dataclass(frozen=True)
class Labels:
    """The token ids of the two verdicts."""

    yes: int
    no: int
