"""The `judge` section of a recipe."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeFloat, PositiveInt, field_validator

from casekit.engines.settings import EngineSettings
from casekit.judge.aspects import ASPECTS, Aspect
from casekit.judge.prompts import PromptName
from casekit.plugins import PluginName
from casekit.settings import Bound, Incidental, LocalPath, as_list, suggest

# An aspect's scores are a column beside these in the store.
_TAKEN = {"key", "id", "question", "steps", "windowed", "failures", "gated", "closing"}

MINI = "casekit-mini"
MINI_VERSIONS = ("casekit-mini-v1", "casekit-mini-v2", "casekit-mini-v3")
"""Only the last comes with its heads. The others are known, so that their stored scores can be used."""


def check_aspect_name(name: str) -> str:
    if name in _TAKEN or not re.fullmatch(r"[a-z][a-z0-9_]*", name):
        raise ValueError(f"{name!r} cannot name an aspect. Use another lower-case word.")
    return name


class JudgeSettings(EngineSettings):
    model: PluginName = "Qwen/Qwen3-8B"
    """A Hub id or folder of a chat model, a reward model or a fitted judge, casekit-mini, or a scorer plugin."""
    aspects: dict[str, str | None] | None = None
    """Any of relevance, coherence, correctness and `NAME: what holds of a passing step`; by default the first two."""
    method: Literal["one_pass", "separate", "reasoning", "best_of_n"] = "one_pass"
    """one_pass reads a trace once; separate, each step apart; reasoning writes reasons; best_of_n is a baseline."""
    prompt: PromptName | None = None
    """What the judge reads first: worked examples (the default), or the plain definitions."""
    step_separator: str | None = Field(default=None, min_length=1)
    """What followed each step when a token classifier was trained as a reward model; by default a newline."""
    samples: PositiveInt | None = None
    """Written judgements that vote on a step: by default 1 for reasoning and 8 for best_of_n."""
    temperature: NonNegativeFloat = 0.7
    """The sampling temperature of reasoning and best_of_n."""
    max_tokens: PositiveInt = 2048
    """The most tokens in a written judgement."""
    store: Annotated[LocalPath | None, Incidental] = None
    """The folder of stored scores, which recipes may share; by default OUT/scores."""

    @property
    def instance_key(self) -> str:
        """Equal for settings that one `Judge` can serve. Two functions may have one name, so theirs is not enough."""
        return repr((self, isinstance(self.model, Bound) and id(self.model.value)))

    def cache_folder(self, kind: str, fingerprint: str) -> Path | None:
        """Return where a model's results of another kind than scores are kept."""
        return self.store and self.store / kind / fingerprint

    @property
    def chosen_aspects(self) -> list[Aspect]:
        chosen = self.aspects or dict.fromkeys(["relevance", "coherence"])
        return [Aspect.define(name, definition) if definition else ASPECTS[name] for name, definition in chosen.items()]

    @field_validator("model")
    @classmethod
    def _name_version(cls, model: str) -> str:
        """Give casekit-mini its version, so that all that is stored says which one made it."""
        return MINI_VERSIONS[-1] if model == MINI else model

    @field_validator("aspects", mode="before")
    @classmethod
    def _read_list(cls, value: Any) -> Any:
        if not isinstance(value := as_list(value), list | tuple):
            return value
        entries = [entry if isinstance(entry, Mapping) else {str(entry): None} for entry in value]
        return {name: definition for entry in entries for name, definition in entry.items()}

    @field_validator("aspects")
    @classmethod
    def _check_aspects(cls, aspects: dict[str, str | None] | None) -> dict[str, str | None] | None:
        if aspects == {}:
            raise ValueError("there is nothing to judge. Name at least one aspect.")
        for name, definition in (aspects or {}).items():
            if not definition and name not in ASPECTS:
                raise ValueError(f"unknown aspect {name!r}. {suggest(name, ASPECTS)} Define your own as `NAME: text`.")
            check_aspect_name(name)
        return aspects
