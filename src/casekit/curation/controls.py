"""Checks of a matched control: that it has the keys of its arm, and that it came close without being the same."""

import logging
from collections.abc import Mapping
from typing import Any

from casekit.curation.settings import CurateSettings
from casekit.errors import CasekitError
from casekit.notes import note

logger = logging.getLogger(__name__)

Sections = Mapping[str, Mapping[str, Any]]
"""An arm's `data`, `generate`, `judge` and `curate`."""


def check_controls(arms: Mapping[str, tuple[CurateSettings, Sections]]) -> None:
    for name, (settings, sections) in arms.items():
        if not ((control := settings.built_in) and (strategy := control.matches)):
            continue
        possible = {other: keys.possible_strategies for other, (keys, _) in arms.items()}
        # An arm that names no strategy masks only if its rows are conversations, which is not known yet.
        matched = [other for other in arms if strategy.name == possible[other][0]]
        matched = matched or [other for other in arms if strategy.name in possible[other]]
        ignored = {"strategy", "export", *settings.unused_keys}
        gaps = {other: _differences(sections, arms[other][1], ignored) for other in matched}
        if not gaps and len(arms) > 1:
            logger.warning("Arm %r is a control for %s, which no arm of this recipe uses.", name, strategy.name)
        if gaps and all(gaps.values()):
            nearest = min(gaps, key=lambda other: len(gaps[other]))
            raise CasekitError(
                f"Arm {name!r} would not match {nearest!r}, as it works out what {strategy.name} does from its own "
                f"keys, and these differ: {'; '.join(gaps[nearest])}. Give both the same, or set them at the top."
            )


def note_match(matched: Mapping[str, Any]) -> None:
    target, reached, common = matched["target"], matched["reached"], matched["share_in_common"]
    sizes = f"The random control has {reached:.0f} {matched['unit']}, against {target:.0f} in the curated data."
    if abs(reached - target) > target / 10:
        note("%s There are too few rows for a close match.", sizes)
    else:
        logger.info("%s", sizes)
    if common > 0.5:
        note("%.0f%% of the control's random choices are also the judge's, so the two differ little.", 100 * common)


def _differences(control: Sections, arm: Sections, ignored: set[str]) -> list[str]:
    return [
        f"{section}.{key} is {value}, against {other}"
        for section, keys in control.items()
        for key, value in (keys or {}).items()
        if (section != "curate" or key not in ignored) and value != (other := (arm[section] or {}).get(key))
    ]
