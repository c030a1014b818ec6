"""Means of hidden states over stretches of a trunk, without keeping a state for each token."""

import torch
from torch import Tensor

from casekit.engines.tree import Branch, PromptTree


class TrunkMeans:
    """Keeps the running sum of the trunk after the rubric, wherever a step begins or branches."""

    def __init__(self) -> None:
        self._first = 0
        self._sums: dict[int, Tensor] = {}
        self._total: Tensor | None = None

    def extend(self, tree: PromptTree, start: int, rows: Tensor) -> None:
        """Take in the next rows of the trunk, which begin at `start`."""
        if self._total is None:
            self._first = start
            self._total = self._sums[start] = rows.new_zeros(rows.shape[1:], dtype=torch.float64)
        stop = start + len(rows)
        marks = {mark for branch in tree.branches for mark in (branch.since, branch.at) if start < mark <= stop}
        done = start
        for mark in sorted(marks | {stop}):
            self._total = self._total + rows[done - start : mark - start].sum(0)
            done = mark
            if mark in marks:
                self._sums[mark] = self._total

    def around(self, branch: Branch) -> Tensor:
        """[2, layer, width]: the mean over the branch's step, and over what came before it."""
        before = self._sums[branch.since]
        step = self._sums[branch.at] - before
        return torch.stack(
            [step / max(1, branch.at - branch.since), before / max(1, branch.since - self._first)]
        ).float()
