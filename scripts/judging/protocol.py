"""Each contender is a process of its own, for its environment and its peak memory. They speak in lines of JSON."""

import json
import os
import resource
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO


@dataclass(frozen=True)
class Measured:
    tokens: int
    probabilities: list[float]
    """Trace by trace, step by step, aspect by aspect."""
    seconds: float = 0
    peak_bytes: int = 0


def serve(make: Callable[..., Callable[[dict[str, Any]], Measured]]) -> None:
    """The first line holds the contender's arguments, and each later one some work."""
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    contender = make(**json.loads(sys.stdin.readline()))
    cuda = sys.modules["torch"].cuda
    for line in sys.stdin:
        work = json.loads(line)
        start = time.perf_counter()
        measured = contender(work)
        if cuda.is_initialized():
            cuda.synchronize()
        seconds = time.perf_counter() - start
        peak = cuda.max_memory_allocated() or resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
        print(json.dumps({**vars(measured), "seconds": seconds, "peak_bytes": peak}), file=replies)


class Contender:
    def __init__(self, python: str, script: str, log: TextIO, **arguments: Any) -> None:
        self.log = log
        command = [python, str(Path(__file__).with_name(script))]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log, text=True)
        print(json.dumps(arguments), file=self.process.stdin, flush=True)

    def run(self, work: dict[str, Any]) -> Measured:
        print(json.dumps(work), file=self.process.stdin, flush=True)
        if not (line := self.process.stdout.readline() if self.process.stdout else ""):
            raise SystemExit(f"A contender stopped; see {self.log.name}")
        return Measured(**json.loads(line))

    def close(self) -> None:
        self.process.communicate()
