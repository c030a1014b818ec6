"""One process of a launch that casekit made itself; see `pipeline/launcher.py`."""

import errno
import logging
import os
import pickle
import signal
import sys
from contextlib import suppress
from pathlib import Path

from casekit.cli import messages_on_stderr
from casekit.engines.vllm.startup import own_environment
from casekit.errors import CasekitError
from casekit.pipeline.launcher import ERROR, RESULT, WORK
from casekit.runs.files import is_disk_full
from casekit.runs.workers import Workers


def main(folder: Path, own_gpus: int) -> None:
    workers = Workers.current()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _interrupt_once)
    try:
        with messages_on_stderr():
            if not workers.is_main:
                logging.getLogger("casekit").setLevel(logging.WARNING)
            if own_gpus:
                take_own_gpus(workers, own_gpus)
            result = pickle.loads((folder / WORK).read_bytes())(workers)
    except KeyboardInterrupt:
        sys.exit(130)
    except BaseException as error:
        if is_disk_full(error):
            error = OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        elif not isinstance(error, CasekitError | OSError):
            raise
        # The first error is the cause. The other processes only find that this one has gone.
        with suppress(FileExistsError), (folder / ERROR).open("xb") as file:
            file.write(pickle.dumps(error))
        sys.exit(2)
    if workers.is_main:
        (folder / RESULT).write_bytes(pickle.dumps(result))


def take_own_gpus(workers: Workers, gpus: int) -> None:
    """Connect to the other processes, and then let the engines find a machine with only this process's GPUs."""
    # Before torch is imported, as CUDA reads this only once.
    os.environ["CUDA_VISIBLE_DEVICES"] = workers.own_gpus(gpus)
    if workers.count > 1:
        from torch import distributed

        distributed.init_process_group("gloo")
        alone = own_environment(Workers(workers.rank, workers.count, local_rank=0), gpus)
        os.environ.clear()
        os.environ.update(alone)


def _interrupt_once(number: int, frame: object) -> None:
    """Stop as on Ctrl-C. A second signal, passed on by the launcher, must not cut short the storing of scores."""
    for each in (signal.SIGINT, signal.SIGTERM):
        signal.signal(each, signal.SIG_IGN)
    raise KeyboardInterrupt


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
