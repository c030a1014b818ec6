"""The layout of a run folder."""

import os
from dataclasses import dataclass
from pathlib import Path

from casekit.errors import CasekitError

CURATION = "curation.json"
"""Beside a curated dataset: its settings and counts."""
GENERATION, GENERATED = "generation.json", "generated"
"""In an arm's folder: the record of a teacher's responses, and their dataset."""
REPLIES = "generations"
"""In the run folder: the cache of teachers' replies, which all arms share."""
TRAINING = "training.json"
"""In a trained model's folder: what it was made from, and its losses."""

RECIPE = "recipe.yaml"
"""The last command's recipe, with every default written out."""
EXPORTS = "export"
"""Beside `dataset/`."""
DROPPED_SAMPLE = "dropped-sample.parquet"
JUDGE = "judge.json"
"""In the folder of a judge's scores: what made them."""
RATINGS = "ratings"
"""In a score store: the replies of the judges of FRS."""
_MARKER = ".casekit"
"""Lists the names in its folder that casekit may overwrite, one a line."""


@dataclass(frozen=True)
class Trial:
    """One arm under one seed."""

    run: Path
    arm: str
    seed: int

    @property
    def arm_folder(self) -> Path:
        return self.run / "arms" / self.arm

    @property
    def folder(self) -> Path:
        return self.arm_folder / f"seed-{self.seed}"

    @property
    def generated(self) -> Path:
        return self.arm_folder / GENERATED

    def curation_folder(self, per_seed: bool) -> Path:
        return self.folder if per_seed else self.arm_folder

    @property
    def curated(self) -> Path | None:
        """The folder of its curation: its own, if the set is drawn for each seed, and otherwise the arm's."""
        return next((folder for folder in (self.folder, self.arm_folder) if (folder / CURATION).exists()), None)

    @property
    def model(self) -> Path:
        return self.folder / "model"

    @property
    def adapter(self) -> Path:
        return self.folder / "adapter"

    @property
    def checkpoints(self) -> Path:
        """Holds a folder for each training, so that one with other data or settings neither finds nor harms them."""
        return self.folder / "checkpoints"

    @property
    def evaluation(self) -> Path:
        return self.folder / "eval"

    @property
    def results(self) -> Path:
        """The evaluation's record. It holds no benchmark text, so it can go anywhere, and it is written last."""
        return self.evaluation / "results.json"

    @property
    def samples(self) -> Path:
        return self.evaluation / "samples.parquet"

    @property
    def held_out(self) -> Path:
        """The model's loss on each held-out trace."""
        return self.folder / "held_out.parquet"


def lock_of(folder: Path, stage: str) -> Path:
    """Return the file that a job locks while it does this stage in this folder."""
    return folder / f".{stage.removesuffix('e')}ing"


def claimed(folder: Path) -> list[str]:
    """List the names in the folder that casekit wrote."""
    return (folder / _MARKER).read_text(encoding="utf-8").splitlines() if (folder / _MARKER).exists() else []


def claim(folder: Path, owned: tuple[str, ...]) -> None:
    """Take these names in the folder as ours to write, unless someone else's file or folder bears one."""
    if folder.exists() and not folder.is_dir():
        raise CasekitError(f"{folder} is a file, not a folder. Choose another output_dir.")
    # Before the marker is read: a command that runs beside this one lists a name first, and then writes to it.
    present = [name for name in owned if os.path.lexists(folder / name)]
    ours = claimed(folder)
    if foreign := [name for name in present if name not in ours]:
        raise CasekitError(
            f"{folder} holds {foreign[0]}, which casekit did not write and would overwrite. "
            "Move it, or choose another output_dir."
        )
    if new := [name for name in owned if name not in ours]:
        folder.mkdir(parents=True, exist_ok=True)
        # Appended, so that two commands at once lose neither's names.
        with (folder / _MARKER).open("a", encoding="utf-8") as names:
            names.write("".join(f"{name}\n" for name in new))
