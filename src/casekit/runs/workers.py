"""The processes that `accelerate launch` or `torchrun` started for one command."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import timedelta
from functools import cache
from itertools import islice
from typing import Any, TypeVar

from casekit.errors import CasekitError

Item = TypeVar("Item")

DDP_TIMEOUT = 1800
"""Seconds that a training's processes wait for each other, as in transformers."""


@dataclass(frozen=True)
class Workers:
    rank: int = 0
    count: int = 1
    local_rank: int = 0

    @classmethod
    def current(cls) -> "Workers":
        environment = os.environ
        return cls(
            int(environment.get("RANK", 0)),
            int(environment.get("WORLD_SIZE", 1)),
            int(environment.get("LOCAL_RANK", 0)),
        )

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def shard(self, items: Iterable[Item]) -> Iterator[Item]:
        """Return this process's part of the items."""
        return islice(items, self.rank, None, self.count)

    def own_gpus(self, gpus: int) -> str:
        """Return this process's share of the visible GPUs, as a value of CUDA_VISIBLE_DEVICES."""
        visible = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(self.count * gpus))))
        return ",".join(visible.split(",")[self.local_rank * gpus :][:gpus])

    def join(self, timeout: int = DDP_TIMEOUT) -> None:
        """Connect to the other processes. Only the first call counts, so the trainer's own time-out comes too late."""
        if self.count == 1:
            return
        import torch
        from accelerate import PartialState

        if not torch.distributed.is_initialized():
            PartialState(cpu=not torch.cuda.is_available(), timeout=timedelta(seconds=timeout))

    def wait(self) -> None:
        """Wait until every process has come this far."""
        self.gather(None)

    def gather(self, item: Item) -> list[Item]:
        """Return every process's item, by rank."""
        if self.count == 1:
            return [item]
        from torch import distributed

        items: list[Any] = [None] * self.count
        self.join()
        group = _long_timeout_group()
        try:
            distributed.all_gather_object(items, item, group=group)
        except RuntimeError as error:
            # A process that ends closes its connections, which is what releases the others.
            raise CasekitError(
                f"Process {self.rank} stops, as another process of this launch has; see that one's message. "
                "Finished work is kept."
            ) from error
        return items


@cache
def _long_timeout_group() -> Any:
    """Make a group without the usual time-out, as processes wait for hours of each other's judging."""
    from torch import distributed

    return distributed.new_group(backend="gloo", timeout=timedelta(days=30))
