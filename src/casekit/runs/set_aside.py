"""Replaced work is moved to `set-aside/` beside it, and is never deleted unless the user asks."""

import logging
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from casekit.runs.files import scratch_beside
from casekit.runs.folder import CURATION, DROPPED_SAMPLE, EXPORTS, GENERATED, GENERATION, Trial
from casekit.runs.keys import file_hash

logger = logging.getLogger(__name__)

SET_ASIDE = "set-aside"

# What a stage writes, in the order in which it goes, and comes in reverse. A kill then never leaves a record without
# its files, nor results without their model.
RESULTS = {
    "generation": (GENERATION, GENERATED),
    "dataset": (CURATION, "dataset", EXPORTS, "decisions.parquet", DROPPED_SAMPLE),
    "model": ("eval", "held_out.parquet", "model", "adapter"),
    "evaluation": ("eval/results.json", "eval/samples.parquet"),
    "losses": ("held_out.parquet",),
}


def set_aside(folder: Path, kind: str, names: Sequence[str] = ()) -> None:
    """Move a result of this kind out of the way, with any of the user's files in it."""
    if not (present := [name for name in names or RESULTS[kind] if os.path.lexists(folder / name)]):
        return
    place = next(each for number in count(1) if not (each := folder / SET_ASIDE / f"{kind}-{number}").exists())
    place.mkdir(parents=True)
    for name in present:
        (folder / name).rename(place / Path(name).name)
    logger.warning("What this replaces is now in %s. `casekit clean` lists it.", place)


@contextmanager
def replacing(folder: Path, kind: str, names: Sequence[str] = ()) -> Iterator[Path]:
    """Yield a folder to write a result in, which takes the earlier one's place if the block ends without an error.

    The earlier one is set aside, unless only its record differs.
    """
    names, scratch = names or RESULTS[kind], scratch_beside(folder / kind)
    scratch.mkdir()
    try:
        yield scratch
        if (folder / names[0]).is_file() and _hashes(scratch, names[1:]) == _hashes(folder, names[1:]):
            names = names[:1]
        else:
            set_aside(folder, kind, names)
        _move(scratch, folder, names)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _move(source: Path, target: Path, names: Sequence[str]) -> None:
    for name in reversed(names):
        if os.path.lexists(source / name):
            (target / name).parent.mkdir(exist_ok=True)
            (source / name).replace(target / name)


def _hashes(folder: Path, names: Sequence[str]) -> dict[Path, str]:
    files = (file for name in names for file in (folder / name, *(folder / name).rglob("*")) if file.is_file())
    return {file.relative_to(folder): file_hash(file) for file in files}


def places_of_seed(trial: Trial, or_any: bool = False) -> Iterator[Path]:
    """Yield each folder of the run that may hold a `model/` or `eval/` of this seed, the trial's own first."""
    found = trial.run.glob(f"arms/*/{'seed-*' if or_any else trial.folder.name}")
    seeds = sorted(found, key=lambda each: (each != trial.folder, each.name != trial.folder.name, each))
    for folder in seeds:
        yield from (folder, *sorted(folder.glob(f"{SET_ASIDE}/model-*")))


def take_model(trial: Trial, place: Path) -> None:
    """Make the model in one of `places_of_seed` the trial's. Its own comes back whole, and another arm's is copied."""
    if place.parent.parent == trial.folder:
        message = "%s, seed %d, was trained with these settings before, so that model is restored."
        logger.info(message, trial.arm, trial.seed)
        set_aside(trial.folder, "model")
        _move(place, trial.folder, RESULTS["model"])
        with suppress(OSError):
            place.rmdir()
            place.parent.rmdir()
        return
    message = "%s, seed %d, has the same data and settings as %s, and shares that model."
    logger.info(message, trial.arm, trial.seed, place)
    with replacing(trial.folder, "model") as scratch:
        for name in filter(lambda name: (place / name).is_dir(), ("adapter", "model")):
            # Weights are linked where the disk allows it, and take no more room.
            shutil.copytree(place / name, scratch / name, symlinks=True, copy_function=_link_or_copy)
        if (place / trial.held_out.name).exists():
            shutil.copy(place / trial.held_out.name, scratch)


def _link_or_copy(source: str, target: str) -> None:
    if source.endswith(".safetensors"):
        with suppress(OSError):
            os.link(source, target)
            return
    shutil.copy2(source, target)
