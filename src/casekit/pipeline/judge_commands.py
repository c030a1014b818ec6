"""The verbs that test a judge or fit one, on a recipe's data."""

from collections.abc import Callable, Sequence

from casekit.curation.calibration import calibrate, calibrated, is_auto, sample_of
from casekit.curation.settings import CurateSettings
from casekit.data.mixture import open_traces
from casekit.errors import CasekitError
from casekit.judge import stage
from casekit.judge.faults import Solution
from casekit.judge.judge import Judge
from casekit.judge.planted import check_planted
from casekit.judge.pool import Pool
from casekit.judge.validation.agreement import without_picked_labels
from casekit.notes import collecting
from casekit.pipeline.generate import with_responses
from casekit.pipeline.workspace import Result
from casekit.recipe.loading import benchmarks_of
from casekit.recipe.model import Arm, Recipe
from casekit.runs.folder import claim


def _with_notes(verb: Callable[[Recipe], Result]) -> Callable[[Recipe], Result]:
    def noting(recipe: Recipe) -> Result:
        with collecting(notes := list[str]()):
            return verb(recipe) | {"notes": notes}

    return noting


@_with_notes
def agreement(recipe: Recipe) -> Result:
    arm = _one_arm(recipe)
    judge, traces = stage.judge_and_labels(arm.require_data(), arm.judge)
    settings, solutions = arm.curate_or_default, [(trace.question, trace.steps) for trace in traces]
    # `auto` takes the traces to be sound, which labelled ones are not, so here it has to be asked for.
    thresholds = _thresholds(settings, judge, solutions, settings.threshold == "auto")
    if (own := stage.curating_judge(arm.judge, judge, traces)) and settings.threshold == "auto":
        judge.close()
        if shared := [aspect for aspect in own.aspects if aspect in thresholds]:
            thresholds |= _thresholds(settings.model_copy(update={"aspects": shared}), own, solutions, True)
        own.close()
    return stage.measure_agreement(without_picked_labels(traces), judge, thresholds, arm.agreement, own)


@_with_notes
def check(recipe: Recipe) -> Result:
    arm = _one_arm(recipe)
    pool = Pool(open_traces(with_responses(recipe, arm).require_data()), Judge.from_settings(arm.judge))
    pool.judge.find_aspects(pool.usable(pool.indices))
    settings = arm.curate_or_default.evaluated_on(benchmarks_of(recipe.all_arms))
    auto, copies, seed = is_auto(settings, pool.judge), settings.open_decontamination(), arm.seeds[0]
    thresholds = _thresholds(settings, pool.judge, sample_of(pool, settings.seed, copies) if auto else [], auto)
    sample = sample_of(pool, seed, copies, arm.check.traces)
    return {"judge": arm.judge.model, **check_planted(pool, sample, arm.check, thresholds, seed)}


@_with_notes
def fit(recipe: Recipe) -> Result:
    arm = _one_arm(recipe)
    data = arm.require_data()
    claim(arm.output_dir, ("judge", "states"))
    return stage.fit(data, arm.judge, arm.fit, arm.output_dir)


def _thresholds(settings: CurateSettings, judge: Judge, traces: Sequence[Solution], auto: bool) -> dict[str, float]:
    return calibrated(settings, judge, calibrate(judge, traces, settings) if auto else {})


def _one_arm(recipe: Recipe) -> Arm:
    arms = [arm for arm in recipe.arms.values() if arm.data] or list(recipe.arms.values())
    if len({arm.judging for arm in arms}) > 1:
        raise CasekitError(f"The arms differ in data or judge. Choose one with arm=NAME: {', '.join(recipe.arms)}.")
    return arms[0]
