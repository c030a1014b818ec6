"""The strategies by name."""

from collections.abc import Callable
from dataclasses import dataclass

from casekit.curate.decision import Outcome
from casekit.curate.settings import CurateSettings
from casekit.curate.strategies import rows, select, steps
from casekit.judge.pool import Pool


@dataclass(frozen=True)
class Strategy:
    decide: Callable[[Pool, CurateSettings, int], Outcome]
    judges: bool = True
    draws_for_each_seed: bool = False


STRATEGIES = {
    "prune": Strategy(steps.prune),
    "mask": Strategy(steps.mask),
    "select": Strategy(select.select),
    "random": Strategy(rows.draw_at_random, judges=False, draws_for_each_seed=True),
    "none": Strategy(rows.keep_all, judges=False),
}
