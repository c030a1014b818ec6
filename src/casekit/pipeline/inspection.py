"""`casekit inspect`: looks at every source of a recipe, writes the page, and says what would clean them."""

import re
import shlex
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

from casekit.benchmarks.overlap import BenchmarkFinder
from casekit.curation.answers import checking_identity
from casekit.curation.filters.contamination import DecontaminateSettings
from casekit.curation.filters.defects import DEFECTS
from casekit.curation.inspection import InspectedRow, Inspector, SourceRows
from casekit.data.reader import is_many
from casekit.data.settings import DataSettings
from casekit.defects.checks import VERSION
from casekit.notes import collecting
from casekit.pipeline.curate import student_tokens
from casekit.pipeline.generate import with_responses
from casekit.pipeline.migration import migrate
from casekit.pipeline.publishing import gated_text
from casekit.pipeline.stored_recipe import open_recipe
from casekit.pipeline.workspace import Result, Workspace
from casekit.recipe.loading import is_path, named_benchmarks
from casekit.recipe.model import Arm, Recipe
from casekit.report.inspection import PAGE, write_inspection
from casekit.runs.folder import claim
from casekit.runs.keys import fingerprint
from casekit.runs.provenance import redact_paths
from casekit.runs.rowwise import resumable

USUAL_LIMIT = 32768
"""The length that rows are held against where no student is named."""


@dataclass(frozen=True)
class Inspected:
    rows: list[InspectedRow]
    summary: Result


def inspect(recipe: Recipe) -> Result:
    return inspect_sources(recipe).summary


def inspect_sources(recipe: Recipe, writes: bool = True) -> Inspected:
    """Inspect the distinct sources of the chosen arms. Unless it `writes`, nothing is left on disk."""
    if writes:
        migrate(recipe.output_dir)
    workspace, notes = Workspace(recipe), list[str]()
    arms = list({arm.traces_key: arm for arm in recipe.arms.values() if arm.data}.values() or recipe.arms.values())
    answered = [with_responses(recipe, arm) for arm in arms]
    student = student_tokens(arms[0].curate_or_default, arms[0].train)
    limit = arms[0].curate_or_default.max_tokens or (student and student.limit) or USUAL_LIMIT
    sources: dict[str, SourceRows] = {}
    with collecting(notes):
        benchmarks, gated = _benchmarks(workspace), gated_text(recipe) if writes else None
        pools = [workspace.source(_all_of(arm)) for arm in answered]
        if writes:
            claim(recipe.output_dir, (PAGE,))
        identity = [VERSION, checking_identity(), student and student.identity, benchmarks and benchmarks.identity]
        key = fingerprint([*identity, [pool.version for pool in pools]])
        with resumable(recipe.output_dir, key) if writes else nullcontext():
            found = []
            for number, (arm, pool) in enumerate(zip(arms, pools, strict=True), 1):
                place = f" ({number})" if len(arms) > 1 else ""
                inspector = Inspector(
                    pool, redact_paths(pool.name) + place, student.row if student else None, benchmarks, gated
                )
                found.append(inspector.rows(workspace.executor(arm), f"Inspecting{place}"))
    for pool, rows in zip(pools, found, strict=True):
        own: dict[str, SourceRows] = {}
        for index, row in enumerate(rows):
            own.setdefault(row.source, SourceRows(pool, [])).rows.append((index, row))
        sources |= {f"{name} (again)" if name in sources else name: each for name, each in own.items()}
    tables = {name: each.summary(limit, benchmarks is not None) for name, each in sources.items()}
    summary: Result = {
        **{key: sum(each[key] for each in tables.values()) for key in ("rows", "unusable_rows", "flagged_rows")},
        "tokenizer": student and student.name,
        "token_limit": limit,
        "sources": tables,
        "defects": DEFECTS,
        "notes": notes,
    }
    summary["command"] = _cleaning(recipe, summary)
    if writes:
        summary["report"] = str(write_inspection(recipe.output_dir, summary, sources, arms[0].report))
    return Inspected([row for rows in found for row in rows], summary)


def recipe_of_words(words: Sequence[str], allow_code: bool) -> Recipe:
    """Load what the command line names: a recipe, or one source, or several, which are then a mixture."""
    paths = list(filter(is_path, words))
    overrides = [word for word in words if word not in paths]
    if len(paths) == 1 and paths[0].lower().endswith((".yaml", ".yml")):
        return replace(open_recipe(paths[0], overrides, allow_code), command=(*paths, *overrides))
    names = [re.sub(r"[^\w-]", "_", Path(path).name.partition(".")[0]) for path in paths]
    if len(set(names)) < len(names):
        names = [f"{name}-{number}" for number, name in enumerate(names, 1)]
    keys = ["data.path"] if len(paths) == 1 else [f"data.sources.{name}.path" for name in names]
    overrides = [*map("{}={}".format, keys, paths), *overrides]
    return replace(open_recipe(None, overrides, allow_code), command=tuple(overrides))


def _all_of(arm: Arm) -> DataSettings:
    """Return the arm's data without the limit on unusable rows, as showing those is the point here."""
    return arm.require_data().model_copy(update={"max_unusable_fraction": 1})


def _benchmarks(workspace: Workspace) -> BenchmarkFinder | None:
    """Load those that the recipe names, and no others: a local file is inspected without the network."""
    sections = (arm.curate.decontaminate for arm in workspace.recipe.arms.values() if arm.curate)
    given = [each for each in sections if isinstance(each, DecontaminateSettings)] or [DecontaminateSettings()]
    settings = given[0].including(named_benchmarks(workspace.recipe.all_arms))
    return settings.finder() if settings.benchmarks else None


def _cleaning(recipe: Recipe, summary: Result) -> str | None:
    """Return the command that leaves out all that was found, if anything was."""
    has_copies = any(each["benchmarks"] for each in summary["sources"].values())
    if not (recipe.command and (summary["flagged_rows"] or has_copies)):
        return None
    # A `curate` key would otherwise bring the default strategy, and its judge, to an arm that has none.
    is_file, words = is_path(recipe.command[0]), ["curate.drop_defects=true"]
    for name, arm in recipe.arms.items():
        if arm.data and not (arm.curate and (is_file or "strategy" in arm.curate.model_fields_set)):
            words.insert(0, f"{'' if name == 'default' else f'arms.{name}.'}curate.strategy=none")
    if has_copies and any(arm.curate and not arm.curate.decontaminate for arm in recipe.arms.values()):
        words.append("curate.decontaminate=auto")
    limit = min(arm.data.max_unusable_fraction for arm in recipe.arms.values() if arm.data)
    if is_many(summary["unusable_rows"], summary["rows"], limit):
        words.append("data.max_unusable_fraction=1")
    return shlex.join(["casekit", "curate", *recipe.command, *words])
