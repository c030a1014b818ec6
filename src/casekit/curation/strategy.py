"""What a strategy is: a small class with its own settings, from rows to decisions."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar, Generic, Self, TypeVar

import pyarrow as pa

from casekit.curation.candidates import Candidates
from casekit.curation.decision import Decision
from casekit.curation.filters.base import Filter, FilterContext
from casekit.curation.likelihood import Likelihood
from casekit.curation.readings import LikelihoodSettings, Reading
from casekit.data.scored import ScoredTrace, StepScores
from casekit.settings import Settings

Keys = TypeVar("Keys", bound=Settings)


class Strategy(ABC, Generic[Keys]):
    """A subclass in `strategies/` that sets `name` is a value of `curate.strategy`. Its docstring is its help.

    The fields of `Settings` become keys of the recipe's `curate` section. A trait below that depends on them is set in
    `__init__`, which raises `ValueError` for keys that contradict each other. Strategies that name one key share it.
    """

    name: ClassVar[str]
    Settings: ClassVar[type[Any]] = Settings

    uses_scores = False
    """Whether it needs the judge. Every row is then judged before `decide`, unless it is `lazy` and asks for rows."""
    lazy = False
    uses_thresholds = False
    """Whether a threshold says which steps fail."""
    prunes = False
    masks = False
    for_conversations: str | None = None
    """If it cannot work on a conversation, the strategy to use in its place."""
    counts_tokens = False
    """Whether it works to a budget in the student's tokens."""
    per_seed = False
    """Whether it is a random draw, made anew for each of the recipe's seeds."""
    max_rows: int | None = None
    columns: Mapping[str, pa.DataType] = {}
    """The types of `Keep.columns`."""
    reader: LikelihoodSettings | None = None
    """A model besides the judge that reads the traces."""
    reading: Reading = Likelihood()
    """What that model finds in them."""
    matches: "Strategy[Any] | None" = None
    """Of a control: the strategy whose result it matches at random."""
    identity: Any = None
    """All beyond the settings and the models that decides its result, such as the version of its rules."""

    def __init__(self, settings: Keys) -> None:
        self.settings = settings

    @classmethod
    def of(cls, section: Any) -> Self:
        """Make the strategy from its own keys of a `curate` section."""
        return cls(cls.Settings.model_construct(**{key: getattr(section, key) for key in cls.Settings.model_fields}))

    @abstractmethod
    def decide(self, traces: Candidates) -> Iterable[Decision]:
        """Yield a `Keep` or a `Drop` for each row. One that gets neither is dropped, and recorded so."""

    def prepare(self, context: FilterContext) -> Sequence[Filter]:
        """Raise if the settings do not suit the source. Return any filters of its own, to run after the recipe's."""
        return ()

    def fraction_judged(
        self, rows: Sequence[ScoredTrace], scores: Sequence[StepScores], thresholds: Mapping[str, float], pool: int
    ) -> float:
        """Estimate the fraction of tokens that a `lazy` strategy has judged, if `pool` rows fail where these do."""
        return 1.0

    @property
    def keys(self) -> set[str]:
        """The keys that it reads."""
        return set(self.Settings.model_fields)

    @property
    def meaning(self) -> str:
        return meaning_of(self)

    @property
    def makes_pairs(self) -> bool:
        return "chosen" in self.columns


def meaning_of(described: object) -> str:
    """Return the first line of a docstring as a phrase."""
    line = (described.__doc__ or "A plugin").strip().partition("\n")[0].rstrip(".")
    return line[:1].lower() + line[1:]
