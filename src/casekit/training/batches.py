"""Global batches that hold the same rows on any number of processes.

Left alone, accelerate repeats rows to even out the last batch, and a global batch has to be a multiple of the number of
processes. Here each global batch is filled up with a blank row instead, which has no token in the loss.
The loss is averaged over a global batch's tokens, so its rows can go to the processes in any order.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from casekit.errors import CasekitError
from casekit.hardware.memory import split_batch
from casekit.training.settings import TrainSettings

_DEFAULT_GLOBAL_BATCH = 16


@dataclass(frozen=True)
class BatchLayout:
    global_size: int
    processes: int
    per_device: int
    accumulation: int
    drop_last: bool

    @classmethod
    def of(cls, settings: TrainSettings, processes: int) -> Self:
        maximum = settings.per_device_train_batch_size
        accumulation = settings.passed_through.get("gradient_accumulation_steps")
        size = (
            maximum * accumulation * processes if accumulation else settings.global_batch_size or _DEFAULT_GLOBAL_BATCH
        )
        drop_last = settings.passed_through.get("dataloader_drop_last", False)
        return cls(size, processes, *split_batch(size, maximum, processes), drop_last)

    @property
    def slots(self) -> int:
        """Rows in an optimiser step, blank ones included."""
        return self.per_device * self.processes * self.accumulation

    def batch_sizes(self, rows: int) -> list[int]:
        """Return the real rows in each step of an epoch."""
        whole, rest = divmod(rows, self.global_size)
        if self.drop_last and not whole:
            raise CasekitError(f"dataloader_drop_last would drop all {rows} rows. Lower train.global_batch_size.")
        return [self.global_size] * whole + ([rest] if rest and not self.drop_last else [])

    def blanks(self, batch_size: int) -> int:
        """Return the blank rows that give every process whole forward passes."""
        return -batch_size % (self.per_device * self.processes)

    def balanced(self, rows: list[int], lengths: Sequence[int], blank: int) -> list[int]:
        """Order a step's rows so that no process waits long for another. accelerate deals them out in this order."""
        # FSDP waits in every forward pass, so each pass takes rows of like lengths.
        ranked = sorted(rows, key=lambda row: -lengths[row]) + [blank] * self.blanks(len(rows))
        passes = np.array(ranked).reshape(-1, self.processes, self.per_device)
        # DDP waits once a step, so the process with the longest rows of one pass gets the shortest of the next.
        passes[1::2] = passes[1::2, ::-1].copy()
        return passes.ravel().tolist()


def count_steps(settings: TrainSettings, layout: BatchLayout, rows: int) -> int:
    steps_per_epoch = len(layout.batch_sizes(rows))
    return settings.max_steps if settings.max_steps > 0 else math.ceil(settings.num_train_epochs * steps_per_epoch)


@dataclass(frozen=True)
class GlobalBatchSampler:
    """Row numbers for one epoch. The blank row is the one after the last real row."""

    lengths: Sequence[int]
    """The tokens of each real row."""
    layout: BatchLayout
    seed: int | None
    """None keeps the rows in order."""
    steps_done: Callable[[], int]
    """Tells the epoch. `set_epoch` cannot: it does not reach a sampler that is both sharded and resumed."""

    def __len__(self) -> int:
        return sum(size + self.layout.blanks(size) for size in self.layout.batch_sizes(len(self.lengths)))

    def __iter__(self) -> Iterator[int]:
        sizes = self.layout.batch_sizes(len(self.lengths))
        order = np.arange(len(self.lengths))
        if self.seed is not None:
            np.random.default_rng([self.seed, self.steps_done() // len(sizes)]).shuffle(order)
        for step, size in enumerate(sizes):
            rows = order[step * self.layout.global_size :][:size].tolist()
            yield from self.layout.balanced(rows, self.lengths, blank=len(self.lengths))
