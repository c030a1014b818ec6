"""Walks a verb's stages: checks them all, skips those that are current, and runs the others where they fit."""

import logging
import math
import time
from collections.abc import Sequence
from contextlib import ExitStack, nullcontext

from casekit.data.hub import asking_once
from casekit.errors import CasekitError
from casekit.integrations.wandb.connection import check_login
from casekit.judge.judge import Judge
from casekit.notes import collecting
from casekit.pipeline import publishing
from casekit.pipeline.generation_engine import remember_engine
from casekit.pipeline.inputs import RecipeExpectation
from casekit.pipeline.node import Node
from casekit.pipeline.stage import Stage
from casekit.pipeline.stages import refuse_replacing_sources, stages_of
from casekit.pipeline.workspace import Result, Workspace
from casekit.recipe.model import Recipe
from casekit.recipe.values import write_yaml
from casekit.runs.cache import written_after
from casekit.runs.current import PRODUCTS
from casekit.runs.files import atomic_write, exclusive, remove_leftovers
from casekit.runs.folder import RECIPE, REPLIES, claim, lock_of
from casekit.runs.workers import Workers

logger = logging.getLogger(__name__)


def run(recipe: Recipe, force: bool = False) -> Result:
    runner = Runner(recipe, "run")
    done, recipe = runner.run(force), runner.workspace.recipe
    is_main = runner.workspace.workers.is_main
    return {
        "output_dir": str(recipe.output_dir),
        "generate": {"arms": _by_arm(done, "generate")},
        "curate": {"arms": _curated(done)},
        "train": {"arms": _trained(done)},
        "evaluate": _pooled(recipe),
        "report": _report(recipe) if is_main and any(stage.name != "generate" for stage in done) else None,
        "push": publishing.push_after_run(recipe) if is_main else None,
    }


def generate(recipe: Recipe, force: bool = False) -> Result:
    return {"arms": _by_arm(Runner(recipe, "generate").run(force), "generate")}


def score(recipe: Recipe, force: bool = False) -> Result:
    arms = _by_arm(Runner(recipe, "score").run(force), "curate")
    totals = {key: sum(arm[key] for arm in arms.values()) for key in ("traces", "steps", "judged_traces")}
    return {**totals, "scores": next(iter(arms.values()))["scores"], "arms": arms}


def curate(recipe: Recipe, force: bool = False) -> Result:
    return {"output_dir": str(recipe.output_dir), "arms": _curated(Runner(recipe, "curate").run(force))}


def train(recipe: Recipe, force: bool = False) -> Result:
    return {"arms": _trained(Runner(recipe, "train").run(force))}


def evaluate(recipe: Recipe, force: bool = False) -> Result:
    runner = Runner(recipe, "evaluate")
    runner.run(force)
    return _pooled(runner.workspace.recipe, as_stored=True)


class Runner:
    def __init__(self, recipe: Recipe, verb: str, workers: Workers | None = None, judge: Judge | None = None) -> None:
        self.verb, self.node = verb, Node(recipe, may_launch=judge is None and workers is None)
        self.workspace = Workspace(self.node.recipe, workers, judge)
        self.stages = stages_of(self.workspace, verb)

    def check(self, forced: Sequence[Stage] = ()) -> None:
        """Raise now what would otherwise come after hours of judging or training."""
        recipe = self.workspace.recipe
        if self.workspace.workers.is_main:
            for settings in {arm.wandb.mode: arm.wandb for arm in recipe.arms.values() if arm.wandb}.values():
                check_login(settings)
            if self.verb == "run":
                publishing.check_push(recipe)
        _check(self.stages)
        refuse_replacing_sources(self.stages, forced)

    @asking_once()
    def run(self, force: bool = False) -> dict[Stage, Result]:
        """Bring every stage up to date. `force` does the verb's own stages again, and asks their models again."""
        workspace, done = self.workspace, dict[Stage, Result]()
        workspace.join()
        own = "curate" if self.verb == "score" else self.verb
        forced = [stage for stage in self.stages if force and own in ("run", stage.name)]
        with ExitStack() as stack:
            stack.callback(workspace.close_judges)
            # Training asks no model, and forcing it must not judge its data again.
            if force and own != "train":
                stack.callback(written_after.reset, written_after.set(workspace.workers.gather(time.time_ns())[0]))
            self.check(forced)
            self.node.require_fit(self.stages)
            self._claim_folder()
            unchecked = [each for each in self.stages if not each.is_ready or set(each.inputs) & set(forced)]
            for stage in self.stages:
                if stage in unchecked:
                    # A row that is too long for the last arm must not come to light after the others are trained.
                    ready = [each for each in unchecked if all(one in done for one in each.inputs)]
                    for each in ready:
                        each.reopen()
                    _check(ready)
                    unchecked = [each for each in unchecked if each not in ready]
                done[stage] = self._complete(stage, stage in forced)
        return done

    def _complete(self, stage: Stage, force: bool) -> Result:
        workers = self.workspace.workers
        lock = exclusive(lock_of(stage.folder, stage.name), f"at work in {stage.folder}")
        with lock if workers.is_main else nullcontext(), collecting(stage.notes):
            cause = workers.gather(stage.why_not_current() if workers.is_main else None)[0]
            if workers.is_main:
                # Under the lock, nobody is still writing these.
                remove_leftovers(stage.folder, PRODUCTS[stage.name], seconds=-math.inf)
            if cause and workers.is_main and stage.record:
                logger.info("%s, seed %d, has to %s again: %s.", stage.trial.arm, stage.trial.seed, stage.name, cause)
            told = self.node.call(run_stage, stage, self.verb, force) if cause or force else None
            if not workers.is_main:
                return workers.gather({})[0]
            notes = record.notes if (record := stage.record) else []
            for text in (text for text in notes if told is None and text not in stage.notes):
                logger.warning("%s", text)
            if record:
                self._save_recipe()
            stage.log()
            result = {**stage.summary(), "notes": notes, "skipped": told is None, **(told or {})}
            return workers.gather(result)[0]

    def _claim_folder(self) -> None:
        folder = self.workspace.recipe.output_dir
        if self.workspace.workers.is_main:
            generates = any(stage.name == "generate" for stage in self.stages)
            claim(folder, (RECIPE, "arms", *["report.html"] * (self.verb == "run"), *[REPLIES] * generates))
            remember_engine(folder, self.node.moved_to_vllm)
            # Readers hold results to the folder's recipe, so one that has made none yet must not replace it.
            if not any(folder.glob("arms/**/*.json")):
                self._save_recipe()
        self.workspace.workers.wait()

    def _save_recipe(self) -> None:
        recipe = self.workspace.recipe
        with atomic_write(recipe.output_dir / RECIPE) as scratch:
            scratch.write_text(write_yaml(recipe.resolved()), encoding="utf-8")


def run_stage(stage: Stage, force: bool) -> Result:
    return stage.run(force)


def _check(stages: Sequence[Stage]) -> None:
    for stage in stages:
        with collecting(stage.notes):
            stage.check()


def _by_arm(done: dict[Stage, Result], name: str) -> Result:
    return {stage.trial.arm: result for stage, result in done.items() if stage.name == name}


def _curated(done: dict[Stage, Result]) -> Result:
    arms: Result = {}
    for stage, result in done.items():
        if stage.name == "curate":
            arm = arms.setdefault(stage.trial.arm, dict(result))
            if stage.folder == stage.trial.folder:
                arm.setdefault("seeds", {})[str(stage.trial.seed)] = result
    return arms


def _trained(done: dict[Stage, Result]) -> Result:
    arms: Result = {}
    for stage, result in done.items():
        if stage.name == "train":
            arms.setdefault(stage.trial.arm, {"seeds": {}})["seeds"][str(stage.trial.seed)] = result
    return arms


def _pooled(recipe: Recipe, as_stored: bool = False) -> Result:
    if not (trials := [trial for arm, trial in recipe.trials if arm.train or arm.evaluate]):
        return {}
    from casekit.evaluation.summary import summarise

    return summarise(trials, RecipeExpectation(recipe), as_stored)


def _report(recipe: Recipe) -> Result | None:
    """Write the report. Another arm's damaged files, or a refused W&B key, do not fail the work that was done."""
    try:
        return publishing.report(recipe)
    except CasekitError as error:
        logger.warning("The report is not complete; `casekit report` makes it again. %s", error)
        return None
