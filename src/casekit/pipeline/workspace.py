"""What the stages of one command share: the recipe, the processes, and what has been opened."""

from typing import Any

from casekit.curation.filters.chain import Filtered
from casekit.curation.settings import CurateSettings
from casekit.data.mixture import open_traces
from casekit.data.reading import TraceSource
from casekit.data.settings import DataSettings
from casekit.data.shards import keep_parsed_copies
from casekit.errors import CasekitError
from casekit.judge.judge import Judge
from casekit.judge.pool import Pool
from casekit.notes import collected, repeat
from casekit.recipe.loading import benchmarks_of
from casekit.recipe.model import Arm, Recipe
from casekit.runs.executors import LOCAL, Executor, LaunchedExecutor
from casekit.runs.ray_executor import RayExecutor
from casekit.runs.workers import DDP_TIMEOUT, Workers

Result = dict[str, Any]
"""What a command prints with --json."""


class Workspace:
    def __init__(self, recipe: Recipe, workers: Workers | None = None, judge: Judge | None = None) -> None:
        """`judge` is a caller's own, which serves every arm and keeps its weights afterwards."""
        self.recipe, self.workers, self._given_judge = recipe, workers or Workers.current(), judge
        self.launch = LaunchedExecutor(self.workers) if self.workers.count > 1 else LOCAL
        self.benchmarks = benchmarks_of(recipe.all_arms)
        """Those that any arm is evaluated on."""
        self.filtered: dict[str, Filtered] = {}
        self.checked: set[str] = set()
        """The trainings whose rows have been checked, which seeds and arms often share."""
        self._judges: dict[str, Judge] = {}
        self._sources: dict[str, tuple[TraceSource, list[str]]] = {}
        self._parsed = keep_parsed_copies()

    def source(self, settings: DataSettings) -> TraceSource:
        """Open a recipe's source once, and give each stage that reads it the same notes."""
        if (key := _key(settings)) not in self._sources:
            before = collected()
            self._sources[key] = open_traces(settings), [text for text in collected() if text not in before]
        source, notes = self._sources[key]
        repeat(notes)
        return source

    def forget(self, settings: DataSettings) -> None:
        self._sources.pop(_key(settings), None)

    def judge(self, arm: Arm) -> Judge:
        return self._given_judge or self._judges.setdefault(arm.judge.instance_key, Judge.from_settings(arm.judge))

    def pool(self, arm: Arm) -> Pool:
        return Pool(self.source(arm.require_data()), self.judge(arm), self.executor(arm))

    def curate_settings(self, arm: Arm) -> CurateSettings:
        """Return the arm's keys as its curation takes them: with the strategy for its rows, and the benchmarks."""
        settings = arm.curate_or_default.evaluated_on(self.benchmarks)
        strategy = settings.possible_strategies[self.source(arm.require_data()).is_conversational]
        return settings if strategy == settings.strategy else settings.model_copy(update={"strategy": strategy})

    def close_judges(self, but: Judge | None = None) -> None:
        """Free the judges' weights, so that one model is in memory at a time."""
        for judge in self._judges.values():
            if judge is not but:
                judge.close()

    def executor(self, arm: Arm) -> Executor:
        if not arm.ray:
            return self.launch
        if self.launch is not LOCAL:
            raise CasekitError("ray.workers and `accelerate launch` both share the judging. Use one of them.")
        return RayExecutor(arm.ray)

    def join(self) -> None:
        timeouts = [arm.train.timeout for arm in self.recipe.arms.values() if arm.train]
        self.workers.join(max(timeouts, default=DDP_TIMEOUT))


def _key(settings: DataSettings) -> str:
    return repr((settings, id(getattr(settings.path, "value", None))))
