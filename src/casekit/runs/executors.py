"""Where work runs: in this process, on the processes of a launch, or on Ray (`ray_executor.py`).

The main process cuts the work into chunks and alone decides what becomes of the results. A function reaches a worker
by pickling. Judges and engines pickle as their settings, and `resident` keeps one loaded from chunk to chunk.
"""

import pickle
from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice, starmap
from typing import Any, TypeVar

from casekit.notes import collecting, note
from casekit.runs.workers import Workers

Chunk = TypeVar("Chunk")
Result = TypeVar("Result")

_resident: dict[str, Any] = {}


def resident(key: str, open_model: Callable[[], Result]) -> Result:
    """Return the worker's model of this key. Any other is closed first, so that two never share the memory."""
    if key not in _resident:
        _close_resident()
        _resident[key] = open_model()
    return _resident[key]


def _close_resident() -> None:
    while _resident:
        _resident.popitem()[1].close()


def noting(function: Callable[[Chunk], Result], chunk: Chunk) -> tuple[Result, list[str]]:
    """Do a worker's chunk, and return its notes with the result."""
    with collecting(notes := list[str](), quietly=True):
        return function(chunk), notes


def noted(result: Result, notes: list[str]) -> Result:
    for text in notes:
        note(text)
    return result


class Executor:
    """Runs work in this process. Subclasses share it out."""

    size = 1
    """The number of workers."""

    def run_on_main(self, work: Callable[[], Result]) -> Result:
        """Run work that calls `map`. Every process of a launch calls this, and all get the result."""
        return work()

    def map(self, function: Callable[[Chunk], Result], chunks: Iterable[Chunk]) -> Generator[Result, None, None]:
        """Yield the result of each chunk, in any order. Closing the generator stops the work."""
        yield from map(function, chunks)

    def map_items(self, function: Callable[[list[Chunk]], Iterable[Result]], items: Sequence[Chunk]) -> list[Result]:
        """Give each worker a list of items, and return every item's result in order."""
        numbered = list(enumerate(items))
        shards = [numbered[rank :: self.size] for rank in range(min(self.size, len(items)))]
        results = dict(pair for part in self.map(partial(_numbered, function), shards) for pair in part)
        return [results[number] for number in range(len(items))]

    def for_model(self, gpus: int, has_token_cap: bool) -> "Executor":
        """Return the executor for work with a model that takes this many GPUs."""
        return self


LOCAL = Executor()


def _numbered(function: Callable[[list[Any]], Iterable[Any]], shard: list[tuple[int, Any]]) -> list[tuple[int, Any]]:
    numbers, items = zip(*shard, strict=True)
    return list(zip(numbers, function(list(items)), strict=True))


@dataclass(frozen=True)
class _Round:
    function: bytes
    chunks: list[Any]


class LaunchedExecutor(Executor):
    """Runs chunks on the processes of `accelerate launch` or `torchrun`, in rounds of one each."""

    def __init__(self, workers: Workers) -> None:
        self.workers, self.size = workers, workers.count

    def run_on_main(self, work: Callable[[], Result]) -> Result:
        try:
            if self.workers.is_main:
                return self.workers.gather(work())[0]
            while isinstance(message := self.workers.gather(None)[0], _Round):
                self._take_part(message)
            return message  # type: ignore[return-value]
        finally:
            _close_resident()

    def map(self, function: Callable[[Chunk], Result], chunks: Iterable[Chunk]) -> Generator[Result, None, None]:
        waiting = iter(chunks)
        while some := list(islice(waiting, self.size)):
            # Pickled for each round, so that workers see an early-stopping rule as it now stands.
            self.workers.gather(this_round := _Round(pickle.dumps(partial(noting, function)), some))
            yield from starmap(noted, self._take_part(this_round))

    def _take_part(self, this_round: _Round) -> list[Any]:
        own = [pickle.loads(this_round.function)(chunk) for chunk in self.workers.shard(this_round.chunks)]
        return [result for results in self.workers.gather(own) for result in results]
