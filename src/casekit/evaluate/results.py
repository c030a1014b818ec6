"""The files that hold a trial's results, and their figures for W&B."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from casekit.runs.folder import Trial


def results_file(trial: Trial) -> Path:
    """Figures only, with no benchmark text, so that it can go anywhere. It is written last."""
    return trial.evaluation / "results.json"


def samples_file(trial: Trial) -> Path:
    return trial.evaluation / "samples.parquet"


def flat_figures(figures: Mapping[str, Any], prefix: str = "eval") -> Iterator[tuple[str, float]]:
    """An estimate gives NAME, NAME_low and NAME_high."""
    for name, figure in figures.items():
        if isinstance(figure, Mapping):
            yield from flat_figures(figure, f"{prefix}/{name}")
        elif figure is not None:
            yield prefix + {"value": "", "low": "_low", "high": "_high"}.get(name, f"/{name}"), figure
