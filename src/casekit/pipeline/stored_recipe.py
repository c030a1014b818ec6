"""The recipe of a finished run, for the commands that need no other than the one in its folder."""

import json
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from casekit.errors import CasekitError
from casekit.pipeline.generation_engine import pin_engine
from casekit.pipeline.migration import migrate
from casekit.recipe.documents import Overrides, parse_overrides
from casekit.recipe.loading import load_recipe
from casekit.recipe.model import Recipe
from casekit.runs.files import leftovers
from casekit.runs.folder import RECIPE, Trial, claimed


def open_recipe(
    path: str | Path | None, overrides: Overrides = (), allow_code: bool = False, opens_models: bool = True
) -> Recipe:
    """Load a recipe. If it is the one that a run folder keeps, that folder is brought to the current format first."""
    if path and (file := Path(path).expanduser()).name == RECIPE:
        path = migrate(file.parent, for_work=opens_models) / RECIPE
    return load_recipe(path, overrides, allow_code, opens_models)


def recipe_of_run(path: str | None, overrides: Sequence[str]) -> Recipe:
    """Load the recipe of a finished run, from a recipe's file or else from a run folder.

    A folder's recipe.yaml is only that of the last command, so the arms and seeds of earlier ones are added.
    """
    # What does not exist is taken for a recipe if it is named like one.
    if path and not (named := Path(path).expanduser()).is_dir() and (named.suffix or named.exists()):
        command = (path, *(word for word in overrides if not word.startswith("arm=")))
        recipe = open_recipe(path, overrides, opens_models=False)
        _require_folder(recipe.output_dir)
        if (folder := migrate(recipe.output_dir)) != recipe.output_dir:
            recipe = open_recipe(path, [*overrides, f"output_dir={folder}"], opens_models=False)
        return replace(pin_engine(recipe), command=command)
    given = parse_overrides(overrides)
    folder = Path(path or str(given.get("output_dir") or "out")).expanduser()
    if path and "output_dir" in given:
        raise CasekitError(f"Both {path} and output_dir name the run folder. Give one of them.")
    _require_folder(folder)
    folder = migrate(folder)
    # The folder may have been moved, or be named from elsewhere than where it was made.
    file, place = folder / "recipe.yaml", f"output_dir={os.path.join(os.curdir, folder)}"  # noqa: PTH118
    if not file.exists():
        return load_recipe(None, [*overrides, place], opens_models=False)
    last = load_recipe(file, [place], opens_models=False).all_arms
    arms: dict[str, dict[str, Any]] = {name: {} for name in last}
    for name in sorted(each.name for each in folder.glob("arms/*") if each.is_dir() and each.name not in last):
        arms[name] = dict.fromkeys(["curate", "train", "evaluate"])
    if "seeds" not in given:
        for name, own in arms.items():
            own["seeds"] = _seeds(folder, name, last[name].seeds if name in last else [])
    recipe = load_recipe(file, [f"arms={json.dumps(arms, ensure_ascii=False)}", *overrides, place], opens_models=False)
    seeds = sorted({seed for name in last for seed in recipe.all_arms[name].seeds})
    more = [] if all(recipe.all_arms[name].seeds == last[name].seeds for name in last) else [f"seeds={seeds}"]
    return replace(pin_engine(recipe), command=(str(file), f"output_dir={folder}", *more))


def _require_folder(folder: Path) -> None:
    # Neither `fit` nor a smoke run that was killed leaves a recipe.
    if not ((folder / RECIPE).is_file() or "judge" in claimed(folder) or leftovers(folder, "smoke")):
        raise CasekitError(
            f"{folder} holds no run of casekit. Name a run's output_dir or recipe, or first run `casekit curate`."
        )


def _seeds(run: Path, arm: str, last: list[int]) -> list[int]:
    """Return the last command's seeds, and the earlier ones that have a result."""
    names = (re.fullmatch(r"seed-(\d+)", each.name) for each in (run / "arms" / arm).glob("seed-*"))
    trials = (Trial(run, arm, int(each[1])) for each in names if each)
    done = (each.seed for each in trials if each.curated == each.folder or each.model.exists() or each.results.exists())
    return sorted({*last, *done}) or [0]
