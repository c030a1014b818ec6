"""A run's stages as W&B runs: training while it goes on, and everything else from its record."""

import logging
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

from casekit.benchmarks.gated import GatedText
from casekit.integrations.wandb.ledger import TrackedStage
from casekit.integrations.wandb.settings import WandbSettings
from casekit.integrations.wandb.tracker import Tracker, flatten_metrics, log_stored, needs_logging, tracked
from casekit.runs.current import ArmResults
from casekit.runs.files import read_rows
from casekit.runs.folder import Trial
from casekit.runs.keys import fingerprint
from casekit.runs.logger import STEP
from casekit.runs.provenance import notes_of, redact_paths, without_folders
from casekit.runs.reader import Row, read_curation, read_evaluation, read_training
from casekit.runs.records import StageRecord, TrainingRecord

logger = logging.getLogger(__name__)

_COMPARED = ("arm", "against", "benchmark", "measure", "sentence", "value", "low", "high", "detectable", "differs")
_RESPONSE = ["benchmark", "question_id", "question", "thinking", "attempt", "answer", "gold", "outcome"]


def log_curation(settings: WandbSettings | None, trial: Trial, gated_text: GatedText) -> None:
    if settings is None or not (curation := read_curation(trial)):
        return
    record, summary = curation.record, curation.summary.to_dict()
    seed = trial.seed if curation.folder == trial.folder else None
    stage = TrackedStage(trial.run, "curate", fingerprint([record.key, summary]), trial.arm, seed)
    if not needs_logging(settings, stage):
        return
    label = {"arm": trial.arm} if seed is None else {"arm": trial.arm, "seed": seed}
    files, source, gated = curation.dataset_files, record.source.to_dict(), gated_text.rows(curation.folder)
    # An artifact stands for the set that was trained on, so a part of it would mislead.
    uploads = settings.datasets and not gated
    if settings.datasets and gated:
        message = "The dataset of %s is not uploaded to W&B: %d of its rows are from a gated benchmark."
        logger.warning(message, trial.arm, len(gated))
    traces = (row for file in files for row in read_rows(file, ["id", "question", "thinking", "attempt", "gold"]))
    decisions = read_rows(curation.decisions_file, ["id", "action", "step", "aspect", "score", "text"])
    # Decisions on whole rows are left out, as their evidence may quote the benchmark question that a row repeats.
    steps = (row for row in decisions if row["action"].endswith("_step"))
    tables = {"curate/funnel": [label | row for row in summary["funnel"]], **_notes(record, label)}
    for name, rows in (("examples/traces", traces), ("examples/failing_steps", steps)):
        tables[name] = list(islice((label | row for row in rows if row["id"] not in gated), settings.examples))

    def log(tracker: Tracker) -> None:
        tracker.log(dict(flatten_metrics(summary, "curate")), tables)
        if uploads:
            tracker.log_dataset(files[0].parent, {**label, "strategy": record.summary.strategy, **redact_paths(source)})

    config = {**record.settings.to_dict(), "source": source, "thresholds": record.thresholds}
    log_stored(settings, stage, config, log, size=sum(file.stat().st_size for file in files) if uploads else 0)


@contextmanager
def live_training(settings: WandbSettings | None, trial: Trial, record: TrainingRecord) -> Iterator[Tracker]:
    with tracked(settings, *_training_run(trial, record)) as tracker:
        tracker.draw_against(STEP)
        yield tracker


def log_training(settings: WandbSettings | None, trial: Trial) -> None:
    """Log a model that was trained without W&B. Its record holds the losses, and no other curve."""
    if settings is None or not (record := read_training(trial)):
        return

    def log(tracker: Tracker) -> None:
        tracker.draw_against(STEP)
        for row in record.losses:
            tracker.log({STEP: row["step"], "train/loss": row["loss"]})

    stage, config = _training_run(trial, record)
    if needs_logging(settings, stage):
        log_stored(settings, stage, config, log)


def _training_run(trial: Trial, record: TrainingRecord) -> tuple[TrackedStage, dict[str, Any]]:
    config = {"train": record.settings, **record.model_dump(include={"dataset_fingerprint", "processes", "check"})}
    config["notes"] = _published_notes(record)
    return TrackedStage(trial.run, "train", record.fingerprint, trial.arm, trial.seed), config


def log_evaluation(settings: WandbSettings | None, trial: Trial, gated_text: GatedText) -> None:
    if settings is None or not (record := read_evaluation(trial)):
        return
    stage = TrackedStage(
        trial.run, "evaluate", fingerprint([record.setup, record.responses, record.benchmarks]), trial.arm, trial.seed
    )
    if not needs_logging(settings, stage):
        return
    # The examples are the first response to each benchmark's first questions, which are the same in every arm.
    examples, taken = [], Counter[str]()
    for row in read_rows(trial.samples, [*_RESPONSE, "number"]):
        if (
            row.pop("number") == 0
            and row["benchmark"] not in record.gated
            and taken[row["benchmark"]] < settings.examples
            and not gated_text.covers({"question": row["question"]})
        ):
            taken[row["benchmark"]] += 1
            examples.append({"arm": trial.arm, "seed": trial.seed, **row})
    tables = {"examples/responses": examples, **_notes(record, {"arm": trial.arm, "seed": trial.seed})}
    metrics, config = dict(flatten_metrics(record.benchmarks, "eval")), {"model": record.model, **record.settings}
    log_stored(settings, stage, config, lambda tracker: tracker.log(metrics, tables))


def _notes(record: StageRecord, label: Row) -> dict[str, list[Row]]:
    return {"notes": [label | {"note": text} for text in _published_notes(record)]}


def _published_notes(record: StageRecord) -> list[str]:
    """Those of the result's card, if it has one."""
    return list(map(without_folders, notes_of(record.origin or {}) or record.notes))


def stages_not_in_use(run: Path, arms: Sequence[ArmResults], summary: Mapping[str, Any]) -> Iterator[TrackedStage]:
    """Yield the stages that have no current result, so that the dashboard can hide their earlier runs."""
    if not comparison_tables(summary):
        yield TrackedStage(run, "compare", "")
    for arm in arms:
        used = {None if each.folder == arm.trials[0].arm_folder else seed for seed, each in arm.curations.items()}
        for job, current in (("curate", used), ("train", arm.training), ("evaluate", arm.results)):
            seeds = [trial.seed for trial in arm.trials]
            yield from (TrackedStage(run, job, "", arm.name, seed) for seed in (None, *seeds) if seed not in current)


def log_comparison(settings: WandbSettings, run: Path, summary: Mapping[str, Any]) -> None:
    """Log one run for the whole experiment, as its metrics pool seeds and span arms."""
    tables = comparison_tables(summary)
    stage = TrackedStage(run, "compare", fingerprint(tables))
    if tables and needs_logging(settings, stage):
        log_stored(settings, stage, {}, lambda tracker: tracker.log({}, tables))


def comparison_tables(summary: Mapping[str, Any]) -> dict[str, list[Row]]:
    differences = [
        {key: each[key] for key in (*_COMPARED, "questions")}
        | {"seeds": " and ".join(map(str, each["seeds"])), "warnings": " ".join(each["warnings"])}
        for each in summary.get("comparisons", ())
    ]
    accuracy = [
        {"benchmark": name, "arm": arm, "seeds": len(pooled["seeds"]), **metrics["accuracy"]}
        | {"is_lower_bound": metrics["accuracy_is_lower_bound"]}
        | {unit: metrics["length"].get(unit, {}).get("value") for unit in ("tokens", "characters")}
        | {share: metrics.get(share, {}).get("value") for share in ("unfinished", "loops")}
        for arm, pooled in summary.get("arms", {}).items()
        for name, metrics in pooled["benchmarks"].items()
    ]
    losses = [
        {"arm": arm, "seeds": len(loss["by_seed"]), **{key: loss[key] for key in ("value", "low", "high")}}
        for arm, pooled in summary.get("arms", {}).items()
        if (loss := pooled.get("held_out_loss"))
    ]
    notes = [{"note": note} for note in summary.get("notes", ())]
    told = ("arm", "stage", "sentence")
    stale = [{key: without_folders(each[key]) for key in told} for each in summary.get("out_of_date", ())]
    tables = {
        "out_of_date": stale,
        "trades": summary.get("trades", []),
        "differences": differences,
        "accuracy": accuracy,
    }
    tables |= {"held_out_loss": losses, "notes": notes}
    return {f"compare/{name}": rows for name, rows in tables.items() if rows}
