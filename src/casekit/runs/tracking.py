"""Weights & Biases runs, grouped by experiment, arm and seed."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from casekit.errors import CasekitError
from casekit.runs.folder import Trial
from casekit.runs.settings import WandbSettings

Log = Callable[[Mapping[str, Any]], None]


@contextmanager
def tracked(
    settings: WandbSettings | None,
    trial: Trial,
    stage: str,
    config: Mapping[str, Any],
    run_id: str | None = None,
    x_axis: str | None = None,
) -> Iterator[Log]:
    """Yields a function that logs figures to the run of a trial's stage, or nowhere if there are no settings.

    A `run_id` that was used before continues that run. `x_axis` names the figure that the others are drawn against.
    """
    if settings is None:
        yield lambda figures: None
        return

    import wandb

    experiment = settings.group or trial.run.resolve().name
    trial.run.mkdir(parents=True, exist_ok=True)
    try:
        run = wandb.init(
            project=settings.project,
            entity=settings.entity,
            group=experiment,
            job_type=stage,
            name=f"{trial.arm}/seed-{trial.seed}/{stage}",
            tags=settings.tags,
            config={"experiment": experiment, "arm": trial.arm, "seed": trial.seed, **config},
            id=run_id,
            resume="allow" if run_id else None,
            dir=trial.run,
            mode=settings.mode,
            reinit="create_new",
            # The console may show benchmark questions that must not be spread.
            settings=wandb.Settings(console="off"),
        )
    except wandb.Error as error:
        raise CasekitError(
            f"Weights & Biases cannot start a run: {error}\nRun `wandb login`, or set wandb.mode=offline or wandb=null."
        ) from error
    with run:
        if x_axis:
            run.define_metric("*", step_metric=x_axis)
        yield lambda figures: run.log(dict(figures))
