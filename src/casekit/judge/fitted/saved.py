"""A saved fitted judge, opened to score with or to carry on from."""

from pathlib import Path

from casekit.engines.registry import open_engine
from casekit.errors import CasekitError
from casekit.judge.fitted.config import HEADS, FittedConfig
from casekit.judge.fitted.heads import Head, load_heads
from casekit.judge.fitted.states import Backbone
from casekit.judge.settings import JudgeSettings
from casekit.runs.keys import file_hash


class SavedJudge:
    """The configuration, the heads and the backbone that they were fitted on. Opening one loads no weights."""

    def __init__(self, folder: Path, settings: JudgeSettings) -> None:
        stored = FittedConfig.read(folder)
        self.config = config = stored.model_copy(update={"backbone": stored.find_backbone(folder)})
        self._name, names = settings.model, [aspect.name for aspect in config.aspects]
        self._heads = None if config.retired_heads else load_heads(folder / HEADS, names)
        self.heads_hash = config.retired_heads or file_hash(folder / HEADS)
        engine = open_engine(config.backbone, settings.model_copy(update={"revision": config.revision}))
        self.backbone = Backbone(engine, config.aspects, config.layers)
        found = self.backbone.identity
        if (found["weights"], found["prompt"]) != (config.weights, config.prompt):
            raise CasekitError(
                f"{config.backbone} has other weights or prompts than {settings.model} was fitted on. "
                "Restore that version, or run `casekit fit` again."
            )

    def require_heads(self) -> dict[str, Head]:
        if self._heads is None:
            raise CasekitError(
                f"{self._name} no longer comes with casekit. Its stored scores still serve, but it cannot judge more "
                "steps, as new responses, `check` and threshold=auto ask. Set judge.model=casekit-mini, or see the "
                "changelog for where to get the old one."
            )
        return self._heads
