"""A recipe as a list of stages. `run`, each verb, `plan`, a smoke run and a launched process all walk this list."""

from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from casekit.benchmarks.catalog import name_files
from casekit.data.mixture import sources_of
from casekit.data.settings import DataSettings
from casekit.data.sources import data_files
from casekit.errors import CasekitError
from casekit.pipeline.curate import Curate, Score
from casekit.pipeline.generate import Generate
from casekit.pipeline.inputs import locations_of
from casekit.pipeline.stage import Stage
from casekit.pipeline.workspace import Workspace
from casekit.recipe.model import Arm
from casekit.runs.folder import Trial
from casekit.settings import Bound, is_local

_NOTHING_TO_DO = {
    "run": "There is nothing to run. Name a recipe with a generate, curate, train or evaluate section, as in "
    "`casekit run recipes/quickstart.yaml`. `casekit init` writes one to edit.",
    "generate": "There is nothing to generate. Set generate.model to the teacher that is to answer data's questions.",
    "train": "There is nothing to train. Set train.model to the model to fine-tune.",
    "evaluate": "There is nothing to evaluate. Set evaluate.benchmarks, and evaluate.model or train.model.",
}


def stages_of(workspace: Workspace, verb: str) -> list[Stage]:
    """List a verb's stages in the order in which they run."""
    arms = workspace.recipe.arms
    generations = {
        name: [Generate(workspace, arm.trials(name))]
        for name, arm in arms.items()
        if arm.generate and (arm.data or len(arms) == 1)
    }
    scored = _to_score(arms) if verb == "score" else []
    stages: list[Stage] = [Score(workspace, arms[name].trials(name), generations.get(name, ())) for name in scored]
    curations = [
        Curate(workspace, trials, generations.get(name, ()))
        for name in _to_curate(arms, verb)
        for trials in _sharing_a_set(name, arms[name])
    ]
    stages += curations
    # Each model is evaluated before the next is trained, so that the first results come early.
    for arm, trial in workspace.recipe.trials:
        made: list[Stage] = []
        if arm.train and verb in ("run", "train"):
            from casekit.pipeline.train import Train

            curated = [each for each in curations if trial in each.trials]
            made = [Train(workspace, [trial], curated or generations.get(trial.arm, ()))]
            stages += made
        if arm.evaluate and verb in ("run", "evaluate"):
            from casekit.pipeline.evaluate import Evaluate

            stages.append(Evaluate(workspace, [trial], made))
    read = {each for stage in stages for each in stage.inputs}
    stages = [*(each for [each] in generations.values() if each in read or verb in ("run", "generate")), *stages]
    if not stages:
        raise CasekitError(_NOTHING_TO_DO[verb])
    return stages


def refuse_replacing_sources(stages: Sequence[Stage], forced: Collection[Stage]) -> None:
    """Refuse to replace what a stage of the same command reads."""
    replaced = {stage: [each.resolve() for each in stage.replaced] for stage in stages}
    first_read: dict[tuple[str, str, Path], int] = {}
    for place, stage in enumerate(stages):
        for key, file in _sources(stage):
            # Rows are opened before any stage runs, and all else only by its own stage.
            first_read.setdefault(
                (stage.trial.arm, key, file), 0 if key in ("data.path", "evaluate.outputs") else place
            )
    for (name, key, file), place in first_read.items():
        for stage in (stage for stage in stages[place:] if any(map(file.is_relative_to, replaced[stage]))):
            if name == stage.trial.arm:
                raise CasekitError(
                    f"{key} is what `{stage.name}` writes, so it would overwrite its own source. "
                    "Choose another output_dir, or another name for the arm."
                )
            if stage in forced or stage.why_not_current():
                raise CasekitError(
                    f"{key} of arm {name!r} is a result of {stage.trial.arm!r}, which this command would replace. "
                    f"Run each by itself, first with arm={stage.trial.arm}."
                )


def _sources(stage: Stage) -> Iterator[tuple[str, Path]]:
    """Yield the local files and folders that it reads, each with the key that names it."""
    arm = stage.arm
    if stage.name == "evaluate" and arm.evaluate:
        outputs = (DataSettings(path=file) for file in name_files(arm.evaluate.outputs).values() if file)
        yield from (("evaluate.outputs", file) for each in outputs for file in _local_files(each))
    elif arm.data:
        yield from (("data.path", file) for file in _local_files(arm.data))
    judged = not (strategy := arm.curate_or_default.built_in) or strategy.uses_scores
    yield from ((key, Path(place).resolve()) for key, place in locations_of(arm, stage.name, judged).items())


def _local_files(source: DataSettings) -> Iterator[Path]:
    for mixed in sources_of(source).values():
        yield from _local_files(mixed)
    if source.path is not None and not isinstance(source.path, Bound) and is_local(str(source.path)):
        yield from (file.resolve() for file, _ in data_files(source))


def _to_score(arms: dict[str, Arm]) -> list[str]:
    with_data = {name: arm for name, arm in arms.items() if arm.data} or arms
    strategies = {name: arm.curate and arm.curate.built_in for name, arm in with_data.items()}
    judged = [name for name, strategy in strategies.items() if not strategy or strategy.uses_scores]
    # Arms that differ only in what they do with the scores are scored as one.
    distinct: dict[str, str] = {}
    for name in judged or with_data:
        distinct.setdefault(arms[name].judging, name)
    return list(distinct.values())


def _to_curate(arms: dict[str, Arm], verb: str) -> list[str]:
    if verb == "curate":
        with_data = [name for name, arm in arms.items() if arm.data]
        return [name for name in with_data if arms[name].curate] or with_data or list(arms)
    if verb == "train":
        return [name for name, arm in arms.items() if arm.curate and arm.train]
    # An arm that only evaluates may switch off its data and inherit the section.
    return [name for name, arm in arms.items() if verb == "run" and arm.curate and (arm.data or not arm.evaluate)]


def _sharing_a_set(name: str, arm: Arm) -> Iterator[list[Trial]]:
    trials = arm.trials(name)
    yield from ([trial] for trial in trials) if arm.draws_for_each_seed else [trials]
