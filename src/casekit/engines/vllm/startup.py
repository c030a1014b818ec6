"""Starting vLLM so that it keeps off standard output, and out of the launch that this process may be part of."""

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

from casekit.errors import CasekitError
from casekit.runs.workers import Workers

# With these, vLLM's own processes would look for each other at the launcher's rendezvous, and wait for ever.
_OF_THE_LAUNCH = ("RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "MASTER_", "TORCHELASTIC_")


def require_vllm() -> None:
    if find_spec("vllm") is None:
        raise CasekitError('engine=vllm needs vLLM. In casekit\'s folder, run: pip install ".[vllm]"')


def start(arguments: Mapping[str, Any]) -> Any:
    """Start vLLM's `LLMEngine`, which unlike `LLM` gives each result as soon as it is done."""
    os.environ.setdefault("VLLM_LOGGING_STREAM", "ext://sys.stderr")
    os.environ.setdefault("VLLM_NO_USAGE_STATS", "1")
    with _stdout_to_stderr(), _environment(own_environment(Workers.current(), arguments["tensor_parallel_size"])):
        from vllm import LLM

        try:
            return LLM(**arguments).llm_engine
        except (TypeError, ValueError, RuntimeError) as error:
            raise CasekitError(
                f"vLLM could not start {arguments['model']}: {error}\nIts log is above. Check engine_args; if memory "
                "is short, lower `context` or raise `tensor_parallel_size`."
            ) from error


def own_environment(workers: Workers, gpus: int) -> dict[str, str]:
    """Return the environment that gives each launched process an engine of its own, on its own GPUs."""
    if workers.count == 1:
        return dict(os.environ)
    environment = {name: value for name, value in os.environ.items() if not name.startswith(_OF_THE_LAUNCH)}
    environment |= {"VLLM_ENABLE_V1_MULTIPROCESSING": "1", "VLLM_WORKER_MULTIPROC_METHOD": "spawn"}
    import torch

    if count := torch.cuda.device_count():
        if (workers.local_rank + 1) * gpus > count:
            raise CasekitError(
                f"With tensor_parallel_size={gpus}, {count} GPUs are enough for {count // gpus} processes. "
                "Lower --num_processes."
            )
        environment["CUDA_VISIBLE_DEVICES"] = workers.own_gpus(gpus)
    return environment


@contextmanager
def _environment(during: dict[str, str]) -> Iterator[None]:
    before = dict(os.environ)
    changed = {name for name in {*before, *during} if before.get(name) != during.get(name)}

    def take(values: dict[str, str]) -> None:
        for name in changed:
            os.environ.pop(name, None)
        os.environ.update({name: values[name] for name in changed & values.keys()})

    take(during)
    try:
        yield
    finally:
        take(before)


@contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """Redirect at the descriptor, which compiled libraries write to and child processes inherit."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)
