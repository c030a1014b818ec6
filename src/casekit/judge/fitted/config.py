"""A fitted judge's configuration, and how its folder is found."""

import os
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any

from pydantic import ConfigDict, Field

from casekit.data.hub import model_file
from casekit.data.turn_steps import InContext
from casekit.errors import CasekitError
from casekit.judge.aspects import Aspect
from casekit.judge.settings import MINI, MINI_VERSIONS, JudgeSettings
from casekit.runs.files import read_json
from casekit.settings import Settings

CONFIG = "fitted_judge.json"
HEADS = "heads.safetensors"


class FittedConfig(Settings):
    model_config = ConfigDict(extra="ignore")

    backbone: str
    relative_backbone: str | None = None
    """A local backbone's path from the judge's folder, by which it is found after the two are moved together."""
    revision: str | None
    weights: str
    """The version of the backbone that the heads were fitted on."""
    prompt: str
    """A fingerprint of the prompts that they were fitted with."""
    layers: list[int]
    aspects: list[Aspect]
    default_aspects: list[str] | None = None
    """The aspects that are judged unless `judge.aspects` names others. By default, all."""
    thresholds: dict[str, float]
    seen_benchmarks: list[str]
    seen_questions: list[str] = Field(default_factory=list)
    """A hash of each question that it was fitted on."""
    fitting: dict[str, Any]
    """The size of the data, the hyperparameters and the held-out metrics."""
    retired_heads: Annotated[str | None, Field(exclude=True)] = None
    """The hash of heads that are no longer shipped."""

    @classmethod
    def read(cls, folder: Path) -> "FittedConfig":
        return cls.parse(read_json(folder / CONFIG), str(folder / CONFIG))

    def saved_in(self, folder: Path) -> "FittedConfig":
        """Return the configuration to write into this folder."""
        relative = Path(os.path.relpath(self.backbone, folder.resolve())).as_posix() if self.revision is None else None
        return self.model_copy(update={"relative_backbone": relative})

    def find_backbone(self, folder: Path) -> str:
        """Return the backbone's Hub id, or its folder: beside the judge's as it was, or else where it was."""
        if self.revision is not None:
            return self.backbone
        places = [folder.resolve() / self.relative_backbone] if self.relative_backbone else []
        if found := next((place for place in (*places, Path(self.backbone)) if place.is_dir()), None):
            return str(found.resolve())
        raise CasekitError(
            f"The judge in {folder} was fitted on the model in {self.backbone}, which is no longer there. "
            f"Set `backbone` in {folder / CONFIG} to that model's folder."
        )


def find_fitted(settings: JudgeSettings) -> Path | None:
    """Return the local folder of the fitted judge that `judge.model` names, or None if it names a chat model."""
    if settings.model in MINI_VERSIONS:
        return Path(__file__).parent / settings.model
    folder = Path(settings.model)
    if folder.is_dir():
        # The output folder of `casekit fit` stands for the judge in it.
        return next((found for found in (folder, folder / "judge") if (found / CONFIG).exists()), None)
    if settings.engine != "transformers":
        return None
    if "/" not in settings.model and (meant := get_close_matches(settings.model.lower(), [MINI], n=1, cutoff=0.8)):
        raise CasekitError(f"There is no judge {settings.model!r}. Did you mean {meant[0]!r}?")
    config = model_file(settings.model, CONFIG, settings.revision)
    # The cache names a snapshot's folder after its commit.
    return config.parent if config and model_file(settings.model, HEADS, config.parent.name) else None


def refuse_conversation(question: str) -> None:
    if isinstance(question, InContext):
        raise CasekitError(
            "A fitted judge, such as casekit-mini, is for the steps of one response, and this data has conversations "
            "with tools or several turns. Set judge.model to a chat model or a function, and use it as it is."
        )
