"""The report: one HTML file that needs nothing else."""

import base64
import hashlib
import json
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from casekit.benchmarks.gated import GatedText
from casekit.errors import CasekitError
from casekit.evaluation.summary import summarise
from casekit.judge.store import ScoreStore
from casekit.report import evidence, formatting
from casekit.report.answer import answer, what_was_done
from casekit.report.browser import TraceSample, page_data
from casekit.report.funnel import commonest
from casekit.report.pools import CuratedPool, ScoredPool, curated_pool, scored_pool
from casekit.report.settings import ReportSettings
from casekit.runs.current import ArmResults, Expectation, read_arms
from casekit.runs.files import atomic_write
from casekit.runs.folder import JUDGE, Trial
from casekit.runs.provenance import without_folders

# They are joined in this order into one script, and share its scope.
_SCRIPTS = ("text.js", "scores.js", "trace.js", "marks.js", "review.js", "browser.js")


def write_report(
    run: Path,
    trials: Sequence[Trial],
    settings: ReportSettings,
    gated_text: GatedText,
    expected: Expectation | None = None,
) -> dict[str, Any]:
    """Write the report of what is finished and current among `trials`, which are all of a recipe's arms and seeds."""
    arms = read_arms(trials, expected)
    left_out = [entry for arm in arms for entry in arm.left_out]
    curated = [curated_pool(arm, arm.curation, settings.traces) for arm in arms if arm.curation]
    scored = [] if curated or left_out else _scored_pools(run, settings.traces)
    summary, problems = _summary(trials, expected)
    if not (curated or scored or left_out or summary["arms"] or any(arm.training or arm.results for arm in arms)):
        raise CasekitError(
            f"{run} holds no scores, curated set, model or results of {', '.join(arm.name for arm in arms)}. "
            "Check output_dir, or run `casekit run` first. A judge.store elsewhere shows after `casekit curate`."
        )

    samples = [*(pool.embedded for pool in curated), *(pool.embedded for pool in scored)]
    found = answer(arms, summary)
    has_models = bool(summary["arms"]) or any(arm.training or arm.results for arm in arms)
    notes = [f"{arm.name}: " * (len(arms) > 1) + without_folders(text) for arm in arms for text in arm.notes]
    traces = page_data([sample for sample in samples if sample.rows], _withheld(curated, samples, gated_text))
    path = write_page(
        run / "report.html",
        "page.html",
        _SCRIPTS,
        name=run.resolve().name,
        arms=arms,
        answer=found,
        has_models=has_models,
        left_out=[{key: without_folders(each[key]) for key in ("sentence", "remedy")} for each in left_out],
        problems=[*problems, *_unfinished(arms, summary), *notes],
        summary=summary,
        curated=curated,
        scored=scored,
        samples=[sample for sample in samples if sample.rows],
        # With no `<` in it, no text can end the element that holds the data.
        data=json.dumps(traces, ensure_ascii=False, separators=(",", ":")).replace("<", "\\u003c"),
        **_evidence(arms, summary),
    )
    return {
        "report": str(path),
        "answer": found.headline,
        "explanation": f"{found.trade} {found.explanation} {found.basis}".strip(),
        "warnings": list(dict.fromkeys(warning for each in found.comparisons for warning in each["warnings"])),
        "notes": notes,
        "curated": {arm.name: what_was_done(arm.curation) for arm in arms if arm.curation},
        "has_models": has_models,
        "out_of_date": left_out,
    }


def _withheld(curated: Sequence[CuratedPool], samples: Sequence[TraceSample], gated_text: GatedText) -> set[str]:
    """Return the ids of the rows whose text is gated. What one arm has found out about a row holds for every arm."""
    distinct = {pool.curation.record.source.version: pool.curation.record.source for pool in curated}
    ids = {name for source in distinct.values() for name in gated_text.removed_from(source)}
    sources = {pool.arm.name: pool.curation.record.settings.data for pool in curated}
    for sample in samples:
        for row in sample.rows:
            question, columns = (row.trace.trace.flat.question, row.trace.trace.columns) if row.trace else ("", {})
            shown = {**columns, "id": row.id, "question": f"{question} {row.evidence or ''}"}
            if row.gated or gated_text.covers(shown, sources.get(sample.name)):
                ids.add(row.id)
    return ids


def _scored_pools(run: Path, embedded: int) -> list[ScoredPool]:
    """Read the run's own store. One elsewhere may hold other runs' traces, which this page must not show."""
    stores = sorted(file.parent for file in run.glob(f"scores/*/{JUDGE}"))
    return [pool for store in stores if (pool := scored_pool(ScoreStore.open(store), embedded))]


def _summary(trials: Sequence[Trial], expected: Expectation | None) -> tuple[dict[str, Any], list[str]]:
    """Summarise the results. If they cannot be pooled, the reason is shown and the rest of the report stands."""
    try:
        return summarise(trials, expected), []
    except CasekitError as error:
        return {"arms": {}, "comparisons": [], "trades": [], "notes": []}, [f"No results are shown. {error}"]


def _unfinished(arms: Sequence[ArmResults], summary: Mapping[str, Any]) -> list[str]:
    found = []
    for arm in arms:
        evaluated = summary["arms"].get(arm.name, {}).get("seeds", ())
        waiting = [trial.seed for trial in arm.trials if trial.seed not in (*evaluated, *arm.out_of_date)]
        if summary["arms"] and waiting:
            found.append(f"{arm.name} has no results for {formatting.seeds(waiting)}.")
    return found


def _evidence(arms: Sequence[ArmResults], summary: Mapping[str, Any]) -> dict[str, Any]:
    colours = {arm.name: arm.place for arm in arms}
    pairs: dict[tuple[str, str], list[Mapping[str, Any]]] = {}
    for comparison in summary["comparisons"]:
        pairs.setdefault((comparison["arm"], comparison["against"]), []).append(comparison)
    return {
        "colours": colours,
        "pairs": [
            (*pair, some, evidence.comparison_charts(some, summary["comparisons"], colours))
            for pair, some in pairs.items()
        ],
        "benchmarks": evidence.by_benchmark(summary),
        "accuracy": evidence.accuracy_charts(summary, colours),
        "lengths": evidence.length_plots(summary, colours),
        "held_out": evidence.held_out_chart(summary, colours),
        "frs": evidence.frs_plots(summary, colours),
        "training": evidence.training_plot(arms),
        "most_points": evidence.MAX_POINTS,
    }


def write_page(path: Path, template: str, scripts: Sequence[str] = (), **context: Any) -> Path:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
    )
    environment.filters |= {**formatting.FILTERS, "what_was_done": what_was_done, "commonest": commonest}
    style, script = _asset("page.css"), "\n".join(map(_asset, scripts))
    policy = (
        f"default-src 'none'; style-src {_digest(style)}; script-src {_digest(script)}; img-src data:; "
        "base-uri 'none'; form-action 'none'"
    )
    context |= {"style": style, "script": script, "policy": policy, "version": version("casekit")}
    with atomic_write(path) as scratch:
        scratch.write_text(environment.get_template(template).render(context), encoding="utf-8")
    return path


def _asset(name: str) -> str:
    return files(__package__).joinpath("templates", name).read_text(encoding="utf-8")


def _digest(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
