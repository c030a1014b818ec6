"""The `curate` section of a recipe: the keys of every strategy and filter."""

from collections.abc import Collection
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, create_model, field_validator, model_validator
from pydantic_core import PydanticSerializationError, to_json

from casekit.curation.budget import LengthSettings
from casekit.curation.exports import ExportSettings
from casekit.curation.filters.chain import FilterSettings
from casekit.curation.plugins import PluginStrategy
from casekit.curation.strategies import built_in
from casekit.curation.strategy import Strategy, meaning_of
from casekit.curation.thresholds import ThresholdSettings
from casekit.plugins import PluginName, installed_plugins, is_plugin
from casekit.settings import Incidental, Settings, as_list, suggest

STRATEGIES = built_in()
FILTER_KEYS = {*FilterSettings.model_fields, "filters", "max_tokens"}


class _Choice(Settings):
    strategy: PluginName = Field(
        default="prune",
        description="; ".join(f"{name}: {meaning_of(each)}" for name, each in STRATEGIES.items())
        + "; or a plugin. For conversations, the default is mask.",
    )


# The section is flat, so that an arm can change the strategy and keep the other keys.
_own_keys: dict[str, Any] = {
    key: (field.annotation, field) for each in STRATEGIES.values() for key, field in each.Settings.model_fields.items()
}
_StrategyKeys: Any = create_model("_StrategyKeys", __base__=_Choice, **dict(sorted(_own_keys.items())))


class CurateSettings(ExportSettings, FilterSettings, LengthSettings, _StrategyKeys):
    filters: Annotated[tuple[PluginName, ...], BeforeValidator(lambda v: [v] if callable(v) else as_list(v))] = ()
    """Filter plugins. A row is kept only if all of them accept it."""
    plugin_args: dict[str, Any] = Field(default_factory=dict)
    """Keyword arguments for strategy and filter plugins. Each plugin receives those that it has a parameter for."""
    max_unjudged_fraction: Annotated[float, Field(ge=0, le=1), Incidental] = 0.05
    """Stop with an error if the judge gives no verdict on more than this fraction of the steps sent to it."""

    def open_strategy(self) -> Strategy[Any]:
        """Return the strategy with its keys. A plugin's code is loaded."""
        return self.built_in or PluginStrategy(self.strategy, self.plugin_arguments)

    @property
    def built_in(self) -> Strategy[Any] | None:
        return STRATEGIES[self.strategy].of(self) if self.strategy in STRATEGIES else None

    @property
    def possible_strategies(self) -> tuple[str, str]:
        """The strategy for single responses, and that for conversations."""
        return self.strategy, self.strategy if "strategy" in self.model_fields_set else "mask"

    @property
    def has_budget(self) -> bool:
        """Whether it counts the student's tokens."""
        return bool(self.max_tokens or ((strategy := self.built_in) and strategy.counts_tokens))

    @property
    def may_shorten_or_drop(self) -> bool:
        """Whether a row that is too long to train on may be gone, or shorter, in the dataset."""
        strategy = self.built_in
        return not strategy or bool(
            strategy.prunes or strategy.max_rows or strategy.columns or FILTER_KEYS & self.deciding().keys()
        )

    @property
    def plugin_arguments(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in self.model_fields_set} | self.plugin_args

    @property
    def restated(self) -> set[str]:
        """The keys that are set to their defaults, and yet overrule a plugin's own."""
        own = self.model_fields_set - {"strategy", "decontaminate"} if self.filters or not self.built_in else set()
        return own - super().given().keys()

    def given(self, unused: Collection[str] = ()) -> dict[str, Any]:
        return super().given(unused) | self.model_dump(mode="json", include=self.restated.difference(unused))

    @property
    def unused_keys(self) -> set[str]:
        """The keys that nothing reads under this strategy. A plugin may have a parameter for any."""
        if self.filters or not (strategy := self.built_in):
            return set()
        used = {*strategy.keys, *FilterSettings.model_fields, *LengthSettings.model_fields}
        if strategy.uses_scores:
            used |= set(ThresholdSettings.model_fields) if "stepwise" in self.export else {"aspects", "labels"}
        return _own_keys.keys() - used

    @field_validator("strategy")
    @classmethod
    def _check_strategy(cls, name: str) -> str:
        if name not in STRATEGIES and not is_plugin("strategies", name):
            known = {*STRATEGIES, *installed_plugins("strategies")}
            raise ValueError(f"unknown strategy {name!r}. {suggest(name, known)}")
        return name

    @field_validator("filters")
    @classmethod
    def _check_filters(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        if unknown := [name for name in names if not is_plugin("filters", name)]:
            raise ValueError(f"unknown filter {unknown[0]!r}. Name an installed plugin, or FILE.py:FUNCTION.")
        return names

    @field_validator("plugin_args")
    @classmethod
    def _check_storable(cls, arguments: dict[str, Any]) -> dict[str, Any]:
        try:
            to_json(arguments)
        except PydanticSerializationError as error:
            raise ValueError(f"they go in the record ({error}). Bind an object with functools.partial.") from None
        return arguments

    @model_validator(mode="after")
    def _check_strategys_keys(self) -> Self:
        if self.strategy in STRATEGIES:
            STRATEGIES[self.strategy].of(self)
        return self
