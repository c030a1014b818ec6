"""What `casekit run` would do and what it would cost, without doing it."""

from casekit.data.hub import asking_once
from casekit.hardware.machine import this_machine
from casekit.notes import collecting
from casekit.pipeline.curate import Curate
from casekit.pipeline.fit import fit
from casekit.pipeline.runner import Runner
from casekit.pipeline.stage import Stage
from casekit.pipeline.workspace import Result
from casekit.recipe.model import Recipe
from casekit.runs.current import NOT_DONE


@asking_once()
def plan(recipe: Recipe) -> Result:
    # With nothing but data and a judge, the question is what `casekit curate` would cost.
    has_stages = any(arm.generate or arm.curate or arm.train or arm.evaluate for arm in recipe.arms.values())
    runner = Runner(recipe, "run" if has_stages else "curate")
    runner.check()
    arms: Result = {name: {"actions": []} for name in recipe.arms}
    planned: dict[tuple[str, str], Result] = {}
    for stage in runner.stages:
        arm, place = arms[stage.trial.arm], (stage.trial.arm, stage.name)
        with collecting(stage.notes):
            if place not in planned:
                planned[place] = stage.plan()
                arm |= planned[place] if isinstance(stage, Curate) else {stage.name: planned[place]}
            arm["actions"] += [_action(stage)] if has_stages else []
    machine = recipe.arms[recipe.chosen[0]].plan.machine or this_machine(recipe.output_dir)
    hardware = fit(runner.stages, machine).to_dict() if machine.gpus else None
    notes = list(dict.fromkeys(text for stage in runner.stages for text in stage.notes))
    return {"output_dir": str(recipe.output_dir), "arms": arms, "hardware": hardware, "notes": notes}


def _action(stage: Stage) -> Result:
    cause = stage.why_not_current()
    reused = cause and stage.reuses()
    return {
        "stage": stage.name,
        "seed": stage.trial.seed if stage.folder == stage.trial.folder else None,
        "finished": bool(reused) or not cause,
        "cause": reused or (None if cause is NOT_DONE else cause),
    }
