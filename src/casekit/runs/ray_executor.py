"""The executor on a pool of Ray Data actors, which write their caches to shared storage."""

import os
import pickle
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from pydantic import NonNegativeFloat, PositiveInt

from casekit.errors import CasekitError
from casekit.runs.cache import written_after
from casekit.runs.executors import LOCAL, Chunk, Executor, Result, noted, noting
from casekit.settings import Settings

# A chunk that kills every worker that it meets, as by filling its memory, must not be tried for ever.
_RETRIES = 3


class RaySettings(Settings):
    workers: PositiveInt
    """Judge and generate on Ray with this many copies of the model. The cluster is $RAY_ADDRESS, or else local."""
    gpus: NonNegativeFloat | None = None
    """The GPUs per worker. The default is the model's `tensor_parallel_size`, or 0 for a server, `device=cpu` or a
    cluster without GPUs."""
    cpus: PositiveInt = 1
    """The CPUs per worker. A model on the CPU runs this many threads."""


class RayExecutor(Executor):
    def __init__(self, settings: RaySettings, model_gpus: int | None = None) -> None:
        """`model_gpus` is None for work without a model."""
        if find_spec("ray") is None:
            raise CasekitError('ray.workers needs Ray. In casekit\'s folder, run: pip install ".[ray]"')
        self.settings, self.size, self._model_gpus = settings, settings.workers, model_gpus

    def for_model(self, gpus: int, has_token_cap: bool) -> Executor:
        # A worker that restarts would forget the tokens that it has spent.
        return LOCAL if has_token_cap else RayExecutor(self.settings, gpus)

    def map(self, function: Callable[[Chunk], Result], chunks: Iterable[Chunk]) -> Generator[Result, None, None]:
        if not (work := [{"chunk": pickle.dumps(chunk)} for chunk in chunks]):
            return
        with _connected() as ray:
            results = ray.data.from_items(work, override_num_blocks=len(work)).map_batches(
                _Actor,
                fn_constructor_args=(ray.cloudpickle.dumps(partial(noting, function)), Path.cwd(), written_after.get()),
                batch_size=None,
                compute=ray.data.ActorPoolStrategy(size=min(self.size, len(work)), max_tasks_in_flight_per_actor=1),
                max_task_retries=_RETRIES,
                **self._resources(ray.cluster_resources()),
            )
            batches = iter(results.iter_batches(batch_size=None, prefetch_batches=0))
            try:
                for batch in batches:
                    for result in map(pickle.loads, batch["result"]):
                        if isinstance(result, Exception):
                            raise result
                        yield noted(*result)
            except ray.exceptions.RayActorError as error:
                raise CasekitError(
                    f"Ray's workers keep dying: {error}\nFinished work is kept. If memory ran out, lower "
                    "judge.batch_tokens or ray.workers."
                ) from None
            finally:
                batches.close()

    def _resources(self, cluster: dict[str, float]) -> dict[str, float]:
        gpus = 0 if self._model_gpus is None else self.settings.gpus
        if gpus is None:
            gpus = self._model_gpus if self._model_gpus and cluster.get("GPU") else 0
        # Ray would wait for ever for what the cluster lacks.
        for kind, each in (("CPU", self.settings.cpus), ("GPU", gpus)):
            if (wanted := each * self.settings.workers) > cluster.get(kind, 0):
                raise CasekitError(
                    f"ray.workers={self.settings.workers} takes {wanted:g} {kind}s, but the cluster has "
                    f"{cluster.get(kind, 0):g}. Lower it, or wait until every machine has joined."
                )
        return {"num_cpus": self.settings.cpus, "num_gpus": gpus}


class _Actor:
    def __init__(self, function: bytes, folder: Path, oldest: int) -> None:
        self.function, self.folder, self.oldest = function, folder, oldest

    def __call__(self, batch: dict[str, Any]) -> dict[str, list[bytes]]:
        try:
            # The recipe's relative paths mean what they meant to the main process.
            os.chdir(self.folder)
            written_after.set(self.oldest)
            results = [pickle.loads(self.function)(pickle.loads(chunk)) for chunk in batch["chunk"]]
        except (CasekitError, OSError) as error:
            # As a result, so that the user sees its message and not Ray's traceback.
            results = [error]
        return {"result": list(map(pickle.dumps, results))}


@contextmanager
def _connected() -> Iterator[Any]:
    """Connect to Ray. A connection that the caller's program made is used, and left open."""
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    address = os.environ.get("RAY_ADDRESS") or "local"
    if address == "local":
        # Whatever its name says, this keeps a cluster on the loopback interface. Ray runs any code that it is sent.
        os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    import ray.data

    ours = not ray.is_initialized()
    if ours:
        try:
            ray.init(address, include_dashboard=False)
        except ConnectionError as error:
            raise CasekitError(f"Cannot reach the Ray cluster ({error}). Check RAY_ADDRESS.") from None
    try:
        ray.data.DataContext.get_current().enable_progress_bars = False
        yield ray
    finally:
        if ours:
            ray.shutdown()
