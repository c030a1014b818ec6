"""What is made of a run's finished work: the report, W&B's runs and dashboard, and repositories on the Hub."""

import logging
from typing import Any

from casekit.benchmarks.gated import GatedText
from casekit.errors import CasekitError
from casekit.integrations.hub import push as hub
from casekit.integrations.hub.repos import Item
from casekit.integrations.hub.settings import HubSettings
from casekit.integrations.wandb.connection import check_login, mode_of
from casekit.integrations.wandb.dashboard import save_dashboard
from casekit.integrations.wandb.ledger import Ledger
from casekit.integrations.wandb.settings import WandbSettings
from casekit.integrations.wandb.stages import log_comparison, log_curation, log_evaluation, log_training
from casekit.pipeline.inputs import RecipeExpectation
from casekit.pipeline.next_step import next_step
from casekit.recipe.loading import named_benchmarks
from casekit.recipe.model import Arm, Recipe
from casekit.runs.current import Expectation, read_arms
from casekit.runs.folder import Trial, claim
from casekit.runs.workers import Workers

logger = logging.getLogger(__name__)


def report(recipe: Recipe) -> dict[str, Any]:
    """Write the report of every arm, even where the command is for one, and log to W&B what it lacks."""
    from casekit.report.page import write_report

    if not Workers.current().is_main:
        return {}
    run, trials = recipe.output_dir, [trial for _, trial in recipe.whole.trials]
    claim(run, ("report.html",))
    expected = RecipeExpectation(recipe)
    result = write_report(run, trials, recipe.all_arms[recipe.chosen[0]].report, gated_text(recipe), expected)
    logger.info("Wrote %s", result["report"])
    result["next"] = next_step(recipe, read_arms(trials, expected))
    return {**result, **_log_everything(recipe.whole, expected)}


def push(recipe: Recipe, dry_run: bool = False, only_due: bool = False) -> dict[str, Any]:
    """Push what the folder holds of the chosen arms that have a `hub` section, or of all if none has.

    `only_due` leaves out what the recipe does not make, such as an earlier command's model.
    """
    if not Workers.current().is_main:
        return {}
    found, gated, expected, left_out = list[Item](), gated_text(recipe), RecipeExpectation(recipe), list[str]()
    with_hub = [(arm, trial) for arm, trial in recipe.trials if arm.hub]
    for arm, trial in with_hub or recipe.trials:
        [current] = read_arms([trial], expected)
        for item, is_due in _items(arm, trial, gated):
            if only_due and not is_due:
                continue
            is_model = item.kind == "model"
            is_made = trial.model.exists() if is_model else trial.curated
            is_current = current.training or not current.out_of_date if is_model else current.curations
            if is_made and is_current:
                found.append(item)
            elif is_made and item.is_wanted:
                left_out += [entry["sentence"] for entry in current.left_out]
            elif is_due and item.is_wanted:
                logger.warning("%s is not finished, and is not pushed.", item.label.capitalize())
    items, left_out = _distinct(found), list(dict.fromkeys(left_out))
    if left_out and not items:
        raise CasekitError("\n".join(["Nothing is pushed.", *left_out]))
    for sentence in left_out:
        logger.warning("%s", sentence)
    if not items:
        raise CasekitError(
            f"{recipe.output_dir} holds no dataset or model to push. Run `casekit curate` or `casekit train` first, "
            "and check hub.dataset and hub.model."
        )
    return {"dry_run": dry_run, "repos": hub.preview(items) if dry_run else _pushed(items)}


def check_push(recipe: Recipe) -> None:
    if items := _made_by_run(recipe):
        hub.check_push(items)


def push_after_run(recipe: Recipe) -> dict[str, Any] | None:
    return push(recipe, only_due=True) if _made_by_run(recipe) else None


def gated_text(recipe: Recipe) -> GatedText:
    return GatedText(recipe.output_dir, named_benchmarks(recipe.all_arms))


def _items(arm: Arm, trial: Trial, gated: GatedText) -> list[tuple[Item, bool]]:
    """Return a trial's dataset and model, each with whether the recipe makes it."""
    settings, curates = arm.hub or HubSettings(), bool(arm.curate and arm.data)
    folder = arm.curated_folder(trial) if curates else trial.curated or trial.arm_folder
    dataset, model = (
        Item("dataset", trial, folder, settings, gated),
        Item("model", trial, trial.folder, settings, gated),
    )
    return [(dataset, curates), (model, bool(arm.train))]


def _made_by_run(recipe: Recipe) -> list[Item]:
    gated = gated_text(recipe)
    items = (each for arm, trial in recipe.trials if arm.hub for each in _items(arm, trial, gated))
    return _distinct([item for item, is_due in items if is_due])


def _distinct(items: list[Item]) -> list[Item]:
    """Return each wanted item once. Datasets come first: they are small, and models' cards point to them."""
    wanted = {(item.kind, item.folder): item for item in items if item.is_wanted}
    return sorted(wanted.values(), key=lambda item: item.kind)


def _pushed(items: list[Item]) -> list[dict[str, Any]]:
    try:
        return hub.push(items)
    except hub.HubFault as fault:
        raise CasekitError(
            f"{fault}\nAll work is kept in {items[0].trial.run}. To try again, repeat this command; "
            "what has arrived is not sent again."
        ) from fault


def _log_everything(recipe: Recipe, expected: Expectation) -> dict[str, list[str]]:
    """Log the stages that were done without W&B, then the comparison and the dashboard."""
    from casekit.evaluation.summary import summarise

    run, groups = recipe.output_dir, dict[Any, tuple[WandbSettings, list[Trial]]]()
    gated = gated_text(recipe)
    for arm, trial in recipe.trials:
        if not arm.wandb or mode_of(arm.wandb) == "disabled":
            continue
        if (folder := Ledger(arm.wandb, run).folder) not in groups:
            check_login(arm.wandb)
        groups.setdefault(folder, (arm.wandb, []))[1].append(trial)
        [stored] = read_arms([trial], expected)
        if stored.curations:
            log_curation(arm.wandb, trial, gated)
        if stored.training:
            log_training(arm.wandb, trial)
        if stored.results:
            log_evaluation(arm.wandb, trial, gated)

    dashboards, commands = [], []
    for settings, trials in groups.values():
        try:
            summary = summarise(trials, expected)
        except CasekitError as error:
            logger.warning("W&B gets no comparison of the arms. %s", error)
            summary = {}
        log_comparison(settings, run, summary)
        dashboards.append(save_dashboard(settings, run, summary, read_arms(trials, expected)))
        commands.append(Ledger(settings, run).sync_command())
    return {"dashboards": [url for url in dashboards if url], "sync": [each for each in commands if each]}
