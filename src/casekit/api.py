"""The Python interface. It runs the same pipeline as the command line."""

import logging
import weakref
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pyarrow as pa

from casekit.curation.inspection import as_table
from casekit.data.memory import Data, as_location
from casekit.data.mixture import PoolSettings
from casekit.data.scored import ScoredTrace
from casekit.data.trace import Part
from casekit.errors import CasekitError
from casekit.judge.judge import Judge
from casekit.judge.store import ScoreStore
from casekit.pipeline import runner
from casekit.pipeline.generation_engine import pin_engine
from casekit.pipeline.inputs import RecipeExpectation
from casekit.pipeline.inspection import Inspected, inspect_sources
from casekit.pipeline.stored_recipe import open_recipe, recipe_of_run
from casekit.plugins import Plugin
from casekit.recipe.documents import Overrides
from casekit.recipe.loading import load_recipe
from casekit.recipe.model import Recipe
from casekit.runs.current import ArmResults, read_arms
from casekit.runs.files import read_table
from casekit.runs.reader import StoredCuration
from casekit.runs.set_aside import SET_ASIDE
from casekit.runs.workers import Workers

logger = logging.getLogger(__name__)


class CuratedSet:
    """A curated dataset, with what went and why."""

    def __init__(self, curation: StoredCuration) -> None:
        self._made, self._identity = curation, _identity(curation.decisions_file)
        self.summary: dict[str, Any] = curation.summary.to_dict()
        """The counts before and after, as `casekit curate --json` prints them."""
        self.notes = curation.record.notes
        """What the curation had to warn of."""

    def __repr__(self) -> str:
        counts = (
            f"{self.summary[f'{unit}_out']:,} of {self.summary[f'{unit}_in']:,} {unit}" for unit in ("rows", "steps")
        )
        return f"<CuratedSet by {self.summary['strategy']}: {', '.join(counts)}>"

    @property
    def _curation(self) -> StoredCuration:
        """Its files are read when they are asked for, and a later curation may have set them aside by then."""
        for folder in (self._made.folder, *self._made.folder.glob(f"{SET_ASIDE}/dataset-*")):
            if _identity((moved := replace(self._made, folder=folder)).decisions_file) == self._identity:
                return moved
        raise CasekitError(f"This set has been replaced, and deleted from {self._made.folder}. Curate it again.")

    @cached_property
    def dataset(self) -> Any:
        """The rows, as a `datasets.Dataset`."""
        return _as_dataset(self._curation.dataset_files)

    @cached_property
    def decisions(self) -> Any:
        """A `datasets.Dataset` with a row for each trace or step that was removed."""
        return _as_dataset([self._curation.decisions_file])

    @cached_property
    def traces(self) -> list[ScoredTrace]:
        """The kept traces as they were before pruning, with their scores and the removed steps marked."""
        curation = self._curation
        ids = [name for batch in curation.dataset(["id"]) for name in batch["id"].to_pylist()]
        traces = list(curation.traces(curation.decisions(ids)).values())
        stored = ScoreStore.open(curation.store).fetch({trace.key for trace in traces}) if curation.store else {}
        for trace in traces:
            trace.scores = stored.get(trace.key, trace).scores
        return traces

    @property
    def scores(self) -> Any:
        """A DataFrame with a row for each step of `traces`."""
        return _as_frame([row for trace in self.traces for row in trace.to_rows()])


class Arm:
    """What one arm of a run has finished."""

    def __init__(self, results: ArmResults) -> None:
        self.name = results.name
        self.curations = {seed: CuratedSet(curation) for seed, curation in results.curations.items()}
        """By seed. Only a random control's differ between seeds."""
        self.curation = next(iter(self.curations.values()), None)
        """That of the first seed, or None if the arm was not curated."""
        self.models = {trial.seed: trial.model for trial in results.trials if trial.seed in results.training}
        """Each seed's folder, for `from_pretrained`."""
        self.notes = results.notes
        """What its stages had to warn of."""
        self.out_of_date = {seed: stale.cause for seed, stale in results.out_of_date.items()}
        """For each seed whose dataset, model or results are left out of the above and of the metrics, the cause."""


class Run:
    """A run folder's results."""

    def __init__(self, recipe: Recipe) -> None:
        self.path, self._trials = recipe.output_dir, [trial for _, trial in recipe.whole.trials]
        self._expected = RecipeExpectation(recipe)
        arms = read_arms(self._trials, self._expected)
        self.arms = {results.name: Arm(results) for results in arms}
        for entry in (entry for arm in arms for entry in arm.left_out):
            logger.warning("%s", entry["sentence"])

    def __repr__(self) -> str:
        return f"<Run in {self.path}: {', '.join(self.arms)}>"

    @property
    def datasets(self) -> dict[str, Any]:
        """Each curated arm's `datasets.Dataset`."""
        return {name: arm.curation.dataset for name, arm in self.arms.items() if arm.curation}

    @property
    def scores(self) -> Any:
        """A DataFrame with a row for each step of each arm's kept traces."""
        curated = {name: arm.curation.traces for name, arm in self.arms.items() if arm.curation}
        return _as_frame([{"arm": name} | row for name in curated for each in curated[name] for row in each.to_rows()])

    @cached_property
    def summary(self) -> dict[str, Any]:
        """All metrics and comparisons, as `casekit evaluate --json` prints them."""
        from casekit.evaluation.summary import summarise

        return summarise(self._trials, self._expected)

    @property
    def metrics(self) -> Any:
        """A DataFrame with a row for each arm, benchmark and metric: its value and 95% interval, pooled over seeds."""
        rows = []
        for arm, pooled in self.summary["arms"].items():
            held_out = {"held-out": {"held_out_loss": pooled.get("held_out_loss")}}
            for benchmark, metrics in (pooled["benchmarks"] | held_out).items():
                rows += [{"arm": arm, "benchmark": benchmark} | row for row in _estimates(metrics, "")]
        return _as_frame(rows)

    @property
    def comparisons(self) -> Any:
        """A DataFrame with a row for each paired difference between two arms."""
        return _as_frame(self.summary["comparisons"])


class Inspection:
    """What is in some data, and what is wrong with it."""

    def __init__(self, inspected: Inspected) -> None:
        self._rows = inspected.rows
        self.summary = inspected.summary
        """The tables for each source, as `casekit inspect --json` prints them."""

    def __repr__(self) -> str:
        return f"<Inspection: {self.summary['flagged_rows']:,} of {self.summary['rows']:,} rows have a defect>"

    @cached_property
    def rows(self) -> Any:
        """A `datasets.Dataset` with a row for each of the source's, in order."""
        from datasets import Dataset

        return Dataset(as_table(self._rows))


def inspect(
    data: Data,
    *,
    student: str | Path | None = None,
    benchmarks: Sequence[str] | str = (),
    output_dir: str | Path | None = None,
    **data_keys: Any,
) -> Inspection:
    """Inspect a Dataset, DataFrame, list of dicts, path or Hub id. Other keywords are the recipe's `data` keys.

    `student` is the model whose tokens are counted. With an `output_dir`, the page is written there.
    """
    document = {
        "data": {"path": as_location(data), **data_keys},
        "curate": {"strategy": "none", "student": student, "decontaminate": benchmarks or "auto"},
        "output_dir": output_dir or "out",
    }
    return Inspection(inspect_sources(load_recipe(None, document), writes=output_dir is not None))


def curate(
    data: Data,
    judge: str | Path | Judge | Plugin | None = None,
    strategy: str | Plugin | None = None,
    *,
    part: Part = "both",
    output_dir: str | Path | None = None,
    **keys: Any,
) -> CuratedSet:
    """Curate a Dataset, DataFrame, list of dicts, path or Hub id. Other keywords are `curate` and `data` keys.

    `judge` is a model's name, a `Judge` or a scorer function. Scores are reused by a later call that has the same
    `Judge` object or the same `output_dir`; without that folder, nothing is left on disk. The strategy
    is by default `prune`, and for conversations `mask`.
    """
    reading = {key: keys.pop(key) for key in keys.keys() & PoolSettings.model_fields.keys()}
    own = judge if isinstance(judge, Judge) else None
    settings = {key: getattr(own.settings, key) for key in own.settings.model_fields_set} if own else {"model": judge}
    with ExitStack() as scratch:
        document = {
            "data": {"path": as_location(data), "part": part, **reading},
            "judge": {} if judge is None else settings,
            "curate": keys if strategy is None else {"strategy": strategy, **keys},
            "output_dir": output_dir or scratch.enter_context(TemporaryDirectory(prefix="casekit-")),
        }
        recipe = load_recipe(None, document)
        # The processes of a launch share no temporary folder, so each then curates for itself.
        runner.Runner(recipe, "curate", Workers.current() if output_dir else Workers(), own).run()
        result = Run(recipe).arms["default"].curation
        assert result
        weakref.finalize(result, scratch.pop_all().close)
    return result


def run(
    recipe: str | Path | None = None, overrides: Overrides = (), *, allow_code: bool = False, force: bool = False
) -> Run:
    """Do what `casekit run` does. `overrides` maps keys, nested or dotted, to values, or lists `key=value` words."""
    if isinstance(overrides, str):
        raise CasekitError(f"`overrides` is one text. Give a list, as in [{overrides!r}], or a mapping.")
    loaded = open_recipe(recipe, overrides, allow_code)
    runner.run(loaded, force)
    return Run(pin_engine(loaded))


def load_run(path: str | Path) -> Run:
    """Open a run folder, or the folder of a recipe. No plugin or model is run."""
    return Run(recipe_of_run(str(path), ()))


def _identity(file: Path) -> tuple[int, int] | None:
    """Return what stays the same when a file is moved within its disk."""
    return (file.stat().st_ino, file.stat().st_mtime_ns) if file.exists() else None


def _estimates(metrics: Mapping[str, Any], prefix: str) -> list[dict[str, Any]]:
    """Flatten the estimates among nested metrics, under dotted names."""
    if "value" in metrics:
        return [{"metric": prefix[1:], **{key: metrics[key] for key in ("value", "low", "high")}}]
    nested = {name: inner for name, inner in metrics.items() if isinstance(inner, Mapping)}
    return [row for name, inner in nested.items() for row in _estimates(inner, f"{prefix}.{name}")]


def _as_dataset(files: list[Path]) -> Any:
    from datasets import Dataset

    return Dataset(pa.concat_tables(map(read_table, files)).replace_schema_metadata())


def _as_frame(rows: list[dict[str, Any]]) -> Any:
    import pandas

    return pandas.DataFrame(rows)
