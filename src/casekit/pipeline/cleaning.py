"""`casekit clean`: lists or deletes what a run folder has set aside."""

import logging
import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, get_args

from filelock import FileLock, Timeout

from casekit.errors import CasekitError
from casekit.recipe.model import Recipe
from casekit.runs.files import leftovers
from casekit.runs.folder import TRAINING, Trial, claimed, lock_of
from casekit.runs.records import StageName, TrainingRecord
from casekit.runs.set_aside import SET_ASIDE
from casekit.runs.workers import Workers

logger = logging.getLogger(__name__)


def clean(recipe: Recipe, delete: bool = False) -> dict[str, Any]:
    if not Workers.current().is_main:
        return {}
    judges = sorted(recipe.output_dir.glob(f"{SET_ASIDE}/judge-*")) if "judge" in claimed(recipe.output_dir) else []
    entries = [_entry(None, place, delete) for place in judges]
    for scratch in leftovers(recipe.output_dir, "smoke"):
        with _idle(scratch):
            entries.append(_entry(None, scratch, delete))
    for name in recipe.arms:
        arm_folder = Trial(recipe.output_dir, name, 0).arm_folder
        for folder in (arm_folder, *sorted(arm_folder.glob("seed-*"))) if arm_folder.is_dir() else ():
            with _idle(folder):
                entries += [_entry(name, place, delete) for place in (*_unused(folder), *leftovers(folder))]
    return {"deleted": delete, "entries": entries, "bytes": sum(entry["bytes"] for entry in entries)}


@contextmanager
def _idle(folder: Path) -> Iterator[None]:
    try:
        with ExitStack() as locks:
            for stage in get_args(StageName):
                locks.enter_context(FileLock(lock_of(folder, stage), blocking=False))
            yield
    except Timeout:
        raise CasekitError(f"A job is at work in {folder}. Run this again when it has ended.") from None


def _unused(folder: Path) -> list[Path]:
    """List what was set aside, and the kept checkpoints of the models among it."""
    places = sorted(folder.glob(f"{SET_ASIDE}/*"))
    own, finished = _checkpoints_of(folder), {_checkpoints_of(place) for place in places}
    checkpoints = sorted(each for each in folder.glob("checkpoints/*") if each.is_dir() and each.name != own)
    for each in checkpoints:
        if each.name not in finished:
            logger.info(
                "%s is kept, as unfinished training resumes from it. Delete it yourself if you will not resume.", each
            )
    return places + [each for each in checkpoints if each.name in finished]


def _checkpoints_of(place: Path) -> str | None:
    with suppress(CasekitError):
        if record := TrainingRecord.read(place / "model" / TRAINING):
            return record.checkpoints
    return None


def _entry(arm: str | None, place: Path, delete: bool) -> dict[str, Any]:
    kinds = {SET_ASIDE: place.name.partition("-")[0], "checkpoints": "checkpoints of a model that was replaced"}
    what = kinds.get(place.parent.name, "what a killed job was writing")
    with suppress(CasekitError):
        if record := TrainingRecord.read(place / "model" / TRAINING):
            what = f"{record.settings['model']}, {record.steps:,} steps on {record.check['rows']:,} rows"
    entry = {
        "arm": arm,
        "path": str(place),
        "what": what,
        "since": time.strftime("%Y-%m-%d %H:%M", time.localtime(place.stat().st_mtime)),
        "bytes": sum(file.lstat().st_size for file in place.rglob("*") if file.is_file()),
    }
    if delete:
        shutil.rmtree(place) if place.is_dir() else place.unlink()
    return entry
