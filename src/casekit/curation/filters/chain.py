"""An arm's filters, one after another."""

import logging
from array import array
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, field_validator

from casekit.curation.decision import Drop
from casekit.curation.filters.balance import Balance, BalanceSettings
from casekit.curation.filters.base import Filter, FilterContext, Removal, SeedSettings
from casekit.curation.filters.contamination import Decontaminate, DecontaminateSettings, Decontamination
from casekit.curation.filters.correctness import RightAnswers
from casekit.curation.filters.cut_off import CutOff
from casekit.curation.filters.defects import DEFECTS, DUPLICATES, DropDefects
from casekit.curation.models import ModelSettings
from casekit.errors import CasekitError
from casekit.judge.pool import Pool
from casekit.notes import collected, repeat
from casekit.runs.keys import fingerprint
from casekit.settings import as_list, section_or, suggest

logger = logging.getLogger(__name__)


class FilterSettings(SeedSettings):
    keep_cut_off: bool = False
    """Keep traces that end before their answer. By default they are dropped, as they teach a model never to stop."""
    decontaminate: Decontamination = "auto"
    """Remove rows that copy a question which any arm is evaluated on. Give more benchmarks, the keys below, or `false`
    to keep such rows."""
    deduplicate: bool = False
    """Of rows with the same or nearly the same prompt and response, keep the first without a defect."""
    drop_defects: bool | Annotated[tuple[str, ...], BeforeValidator(as_list)] = False
    """Remove the rows in which `casekit inspect` finds a defect. Give `true`, or some of loop, language_mix, cut_off,
    template_tokens, identity, answer_leak, duplicate, near_duplicate, unknown_tool, bad_arguments, missing_result and
    repeated_call."""
    answers: Literal["any", "right", "not_wrong"] = "any"
    """Filter by the final answer: `right` keeps correct rows, and `not_wrong` also keeps ungradable ones."""
    balance: Annotated[BalanceSettings | None, section_or("column")] = None
    """Keep equally many rows for each value of a column. Give the column's name, or the keys below."""
    grader: Annotated[ModelSettings | None, section_or("model")] = None
    """A model that grades the answers that rules cannot, such as proofs. Give its name, or the keys below."""

    @field_validator("drop_defects")
    @classmethod
    def _check_defects(cls, given: bool | tuple[str, ...]) -> bool | tuple[str, ...]:
        for name in () if isinstance(given, bool) else given:
            if name not in DEFECTS:
                raise ValueError(f"unknown defect {name!r}. {suggest(name, DEFECTS)}")
        return given

    def open_decontamination(self) -> Decontaminate | None:
        return Decontaminate(self.decontaminate) if isinstance(self.decontaminate, DecontaminateSettings) else None

    def evaluated_on(self, benchmarks: Sequence[str]) -> Self:
        """Return the settings with these benchmarks among those to decontaminate against, unless that is off."""
        if not (self.decontaminate and benchmarks):
            return self
        own = DecontaminateSettings() if self.decontaminate == "auto" else self.decontaminate
        return self.model_copy(update={"decontaminate": own.including(benchmarks)})


@dataclass(frozen=True)
class Filtered:
    left: Sequence[int]
    """Rows that hold no trace are among them, to be set aside later."""
    removed: dict[int, Removal]
    stages: list[dict[str, Any]]
    """For each filter: its `stage`, the count of rows `removed` for each reason, and what else it found."""
    notes: Sequence[str] = ()

    def drops(self, pool: Pool) -> Iterator[Drop]:
        for trace in pool.usable(sorted(self.removed)):
            yield Drop(trace, self.removed[trace.index].reason, text=self.removed[trace.index].text)

    def funnel(self, usable: int) -> list[dict[str, Any]]:
        return [{"stage": s["stage"], "rows": (usable := usable - sum(s["removed"].values()))} for s in self.stages]


class Filters:
    def __init__(self, context: FilterContext, settings: FilterSettings, more: Callable[[], Sequence[Filter]]) -> None:
        """`more` makes the user's and the strategy's own filters, which come last."""
        self.pool, self.models = context.pool, context.models
        defects = DEFECTS if settings.drop_defects is True else settings.drop_defects
        self.copies = settings.open_decontamination()
        wanted = [
            # First, so that no other filter stores a gated question or sends it to a model.
            self.copies,
            # Before cut-off rows go, as a loop is the cause of most, and is the more telling reason.
            defects and DropDefects(defects, "with no defect"),
            not settings.keep_cut_off and CutOff(),
            settings.deduplicate and DropDefects(DUPLICATES, "not a duplicate"),
            settings.answers != "any" and RightAnswers(context, keeps_ungradable=settings.answers == "not_wrong"),
            settings.balance and Balance(context, settings.balance, settings.seed),
        ]
        self.filters = [each for each in (*wanted, *more()) if isinstance(each, Filter)]

    @cached_property
    def identity(self) -> list[Any]:
        return [[each.stage, each.identity] for each in self.filters] + [each.fingerprint for each in self.models]

    @property
    def settled(self) -> bool:
        """Whether every model's reply so far has come."""
        return not any(model.met_failures or model.unasked for model in self.models)

    @property
    def reusable(self) -> bool:
        """Whether the result may serve again: every filter is versioned, and the models' replies are on disk."""
        return all(each.cacheable for each in self.filters) and not (self.models and not self.pool.judge.settings.store)

    def run(self, earlier: dict[str, Filtered]) -> Filtered:
        """Apply the filters. Seeds and most arms share them, so `earlier` keeps the latest result."""
        key = fingerprint([self.pool.source.version, self.pool.judge.settings.store, self.identity])
        if key in earlier:
            repeat(earlier[key].notes)
            return earlier[key]
        before = collected()
        filtered = replace(self._run(), notes=[text for text in collected() if text not in before])
        earlier.clear()
        if self.settled and self.reusable:
            earlier[key] = filtered
        return filtered

    def _run(self) -> Filtered:
        pool, stages = self.pool, []
        removed: dict[int, Removal] = {}
        for each in self.filters:
            if next(pool.traces(), None) is None:
                break
            found = dict(each.removals(pool))
            if not found and isinstance(each, CutOff):
                continue
            reasons = Counter(removal.reason for removal in found.values())
            told = ", ".join(f"{reason} ({count:,})" for reason, count in reasons.most_common())
            pool = pool.narrowed(array("q", (index for index in pool.indices if index not in found)))
            if next(pool.traces(), None) is None:
                raise CasekitError(f"A filter removed every remaining row: {told}. {each.remedy}")
            if told:
                logger.info("A filter removed rows for these reasons: %s.", told)
            removed |= found
            stages.append({"stage": each.stage, "removed": dict(reasons.most_common()), **each.metrics})
        return Filtered(pool.indices, removed, stages)
