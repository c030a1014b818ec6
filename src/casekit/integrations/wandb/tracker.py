"""Weights & Biases runs, grouped by experiment, arm and seed. No fault of W&B's stops the work that is logged."""

import logging
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal

from casekit.integrations.wandb import connection
from casekit.integrations.wandb.ledger import Ledger, LoggedRun, TrackedStage, sync_command
from casekit.integrations.wandb.settings import WandbSettings
from casekit.runs.logger import MetricsLogger
from casekit.runs.provenance import redact_paths

logger = logging.getLogger(__name__)

# The end of a run waits this long for W&B, and for its files as long as they would take at this speed.
FINISH_SECONDS = 60
_BYTES_PER_SECOND = 2**19


class Tracker(MetricsLogger):
    """Logs to a W&B run, or nowhere if there is none."""

    def __init__(self, run: Any = None, is_new: bool = True) -> None:
        self.is_new = is_new
        self.failure: Exception | None = None
        self._run = run
        self._artifacts: list[Any] = []

    def log(self, metrics: Mapping[str, Any], tables: Mapping[str, Sequence[Mapping[str, Any]]] | None = None) -> None:
        """Log metrics and tables. A table is given as its rows, and is left out if it has none."""
        self._try(
            lambda run: run.log({**metrics, **{key: _table(rows) for key, rows in (tables or {}).items() if rows}})
        )

    def draw_against(self, x_axis: str) -> None:
        self._try(lambda run: run.define_metric("*", step_metric=x_axis))

    def log_dataset(self, folder: Path, metadata: Mapping[str, Any]) -> None:
        def upload(run: Any) -> None:
            import wandb

            name = re.sub(r"[^A-Za-z0-9_.-]", "-", f"{run.group}-{run.name.rpartition('/')[0]}")[-128:]
            artifact = wandb.Artifact(name, type="dataset", metadata=dict(metadata))
            # W&B keeps a copy until it is uploaded, so the folder may be curated anew before a `wandb sync`.
            artifact.add_dir(str(folder), skip_cache=True)
            self._artifacts.append(run.log_artifact(artifact))

        self._try(upload)

    def finish(self, ended_well: bool, may_wait_on_disk: bool) -> bool:
        """End the run, and return whether the client has dealt with all that was logged."""
        name, is_offline = self._run.name, self._run.offline
        try:
            self._run.finish(exit_code=0 if ended_well and not self.failure else 1)
            # An upload that W&B refuses, as for want of space, is raised nowhere else.
            for artifact in () if is_offline else self._artifacts:
                artifact.wait(connection.TIMEOUT_SECONDS)
        except TimeoutError:
            connection.note_outage(f"{name} was not uploaded in time")
            self.failure = self.failure or (None if may_wait_on_disk else TimeoutError())
            return False
        except Exception as error:
            self.failure = error
            logger.warning("The W&B run %s did not end well, and is to be logged again. (%s)", name, error)
            _restart_client()
            return False
        return True

    def _try(self, action: Callable[[Any], object]) -> None:
        if self._run is None or self.failure:
            return
        try:
            action(self._run)
        except Exception as error:
            self.failure = error
            logger.warning("Logging to Weights & Biases failed, and the work goes on without it. (%s)", error)


def needs_logging(settings: WandbSettings, stage: TrackedStage) -> bool:
    return connection.mode_of(settings) != "disabled" and not Ledger(settings, stage.run).has_finished(stage)


@contextmanager
def tracked(
    settings: WandbSettings | None, stage: TrackedStage, config: Mapping[str, Any], live: bool = True, size: int = 0
) -> Iterator[Tracker]:
    """Open a W&B run, which counts as logged only if the block ends well. It will upload `size` bytes of files.

    A `live` run is of work in progress: it goes on where an interrupted one ended, and what an outage keeps from W&B
    waits for `wandb sync`. Any other fails in an outage, since `wandb sync` recovers no artifact of an online run.
    """
    if settings is None or connection.mode_of(settings) == "disabled":
        yield Tracker()
        return
    ledger = Ledger(settings, stage.run)
    entry, is_new = ledger.entry(stage, resume=live)
    config = {"experiment": ledger.group, "arm": stage.arm, "seed": stage.seed, **redact_paths(config)}
    run = _start(settings, stage, ledger.group, entry, config, size)
    if run is None:
        yield Tracker()
        return
    folder, is_offline = Path(run.settings.sync_dir), run.offline
    if live or is_offline:
        # The folder counts as unsent until it is known to have arrived, which a killed process never learns.
        entry.unsent.append(folder.name)
    ledger.write(stage, entry)
    tracker, ended_well = Tracker(run, is_new), False
    try:
        yield tracker
        ended_well = True
    finally:
        arrived = tracker.finish(ended_well, may_wait_on_disk=live) and not is_offline
        entry.unsent = [name for name in entry.unsent if not (arrived and name == folder.name)]
        entry.finished = ended_well and not tracker.failure
        ledger.write(stage, entry)
        if entry.finished and not arrived and connection.mode_of(settings) == "online":
            logger.warning("The W&B run %s is kept on disk. To upload it: %s", stage.name, sync_command([folder]))


def log_stored(
    settings: WandbSettings,
    stage: TrackedStage,
    config: Mapping[str, Any],
    log: Callable[[Tracker], None],
    size: int = 0,
) -> None:
    """Log finished work, and again offline if W&B goes away meanwhile."""
    for _ in range(2):
        was_online = connection.is_online(settings)
        with tracked(settings, stage, config, live=False, size=size) as tracker:
            log(tracker)
        if not (tracker.failure and was_online):
            return
        connection.note_outage(tracker.failure)


def flatten_metrics(metrics: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, float]]:
    """Yield the numbers alone, so that no text comes along. An estimate gives NAME, NAME_low and NAME_high."""
    for name, figure in metrics.items():
        if isinstance(figure, Mapping):
            yield from flatten_metrics(figure, f"{prefix}/{name}")
        elif isinstance(figure, int | float):
            yield prefix + {"value": "", "low": "_low", "high": "_high"}.get(name, f"/{name}"), figure


def _start(
    settings: WandbSettings, stage: TrackedStage, group: str, entry: LoggedRun, config: dict[str, Any], size: int
) -> Any:
    import wandb

    def start(mode: Literal["online", "offline"]) -> Any:
        stage.run.mkdir(parents=True, exist_ok=True)
        return wandb.init(
            project=settings.project,
            entity=settings.entity,
            group=group,
            job_type=stage.job,
            name=stage.name,
            tags=settings.tags,
            config=config,
            id=entry.id,
            resume="allow",
            dir=stage.run,
            mode=mode,
            reinit="create_new",
            settings=wandb.Settings(
                # The console may show benchmark questions that must not be spread.
                console="off",
                # The command line, which is among the metadata, may name a server or a local folder.
                x_disable_meta=True,
                quiet=True,
                init_timeout=connection.TIMEOUT_SECONDS,
                # By default the end of a run waits for W&B for ever.
                finish_timeout=FINISH_SECONDS + size / _BYTES_PER_SECOND if mode == "online" else 0,
                finish_timeout_raises=True,
            ),
        )

    if connection.is_online(settings):
        try:
            return start("online")
        except Exception as error:
            connection.note_outage(error)
            _restart_client()
    try:
        return start("offline")
    except Exception as error:
        logger.warning("Weights & Biases cannot start %s; `casekit report` will log it. (%s)", stage.name, error)
        _restart_client()
        return None


def _restart_client() -> None:
    """Restart W&B's background process, which holds on to a failed run's id and is not replaced if it dies."""
    import wandb

    with suppress(Exception, SystemExit):
        wandb.teardown()


def _table(rows: Sequence[Mapping[str, Any]]) -> Any:
    import wandb

    columns = list(dict.fromkeys(name for row in rows for name in row))
    return wandb.Table(columns=columns, data=[[row.get(name) for name in columns] for row in rows])
