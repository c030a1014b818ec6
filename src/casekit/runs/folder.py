"""Where a run keeps what."""

from dataclasses import dataclass
from pathlib import Path

from casekit.errors import CasekitError

_MARKER = ".casekit"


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
    def model(self) -> Path:
        return self.folder / "model"

    @property
    def evaluation(self) -> Path:
        return self.folder / "eval"

    @property
    def held_out(self) -> Path:
        """The model's loss on each held-out trace."""
        return self.folder / "held_out.parquet"


def claim(folder: Path, owned: tuple[str, ...]) -> None:
    """Mark a folder as ours, unless someone else's files there bear one of the names that we write."""
    if folder.exists() and not folder.is_dir():
        raise CasekitError(f"{folder} is a file, not a folder. Choose another output_dir.")
    taken = [name for name in owned if (folder / name).exists()]
    if taken and not (folder / _MARKER).exists():
        raise CasekitError(
            f"{folder} holds {taken[0]}, which casekit did not write and would overwrite. Choose another output_dir."
        )
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _MARKER).touch()
