"""The command that takes a run folder further, for a run that has trained nothing yet."""

import json
import shlex
from collections.abc import Sequence

from casekit.curation.settings import FILTER_KEYS, CurateSettings
from casekit.recipe.model import Recipe
from casekit.runs.current import ArmResults
from casekit.runs.records import RANK

_CONTROL = "uncurated"
_FILTERS = {*FILTER_KEYS, "export"} - {"seed", "keep_cut_off", "decontaminate", "grader"}


def next_step(recipe: Recipe, stored: Sequence[ArmResults]) -> str | None:
    """Say what to run next. A result that is out of date comes with a remedy of its own."""
    if any(arm.training or arm.results or arm.out_of_date for arm in stored):
        return None
    words = list(recipe.command or [str(recipe.output_dir / "recipe.yaml")])
    strategies = {arm.name: arm.curation.summary.strategy for arm in stored if arm.curation}
    if not strategies:
        return f"To curate the traces, run:\n  casekit curate {shlex.join(words)}"
    if any(arm.curation and arm.curation.record.pairs for arm in stored):
        return "casekit does not train on preference pairs. Give the dataset to TRL's DPOTrainer."

    arms = recipe.all_arms
    has_student = any(arm.train for arm in arms.values())
    words += [] if has_student else ["train.model=MODEL"]
    words += [] if any(arm.evaluate for arm in arms.values()) else ["evaluate.benchmarks=math500"]
    # An arm that is not curated yet may be the control.
    has_control = any(one.can_control(other) for one in stored for other in stored if not RANK[one.role])
    needs_control = _CONTROL not in arms and any(RANK[arm.role] for arm in stored) and not has_control
    is_implied = not any(arm.curate for arm in arms.values())
    for name, strategy in strategies.items():
        # Only `casekit curate` implies a curate section, and a recipe has `default` only while it names no arm.
        if is_implied or (needs_control and name == "default" and arms[name].curate):
            words.append(f"arms.{name}.curate.strategy={strategy}")
    if needs_control:
        # The control would inherit the filters, and a set that was only cleaned would be compared with itself.
        given = {key for arm in arms.values() if arm.curate for key in arm.curate.model_dump(exclude_defaults=True)}
        defaults = CurateSettings().model_dump(mode="json", include=_FILTERS & given)
        unfiltered = [f"{key}={off if isinstance(off, str) else json.dumps(off)}" for key, off in defaults.items()]
        words += [f"arms.{_CONTROL}.curate.{setting}" for setting in ("strategy=none", *unfiltered)]
    aim = "fine-tune on the curated and the uncurated data, and compare" if needs_control else "fine-tune and evaluate"
    student = "" if has_student else ", with your model's Hub id or folder as MODEL"
    return f"To {aim} the models, run this{student}:\n  casekit run {shlex.join(words)}"
