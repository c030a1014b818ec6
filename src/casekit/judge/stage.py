"""The commands that test a judge against labels, and fit one to them."""

import logging
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from casekit.data.mixture import sources_of
from casekit.data.scored import ScoredTrace
from casekit.data.settings import DataSettings
from casekit.errors import CasekitError
from casekit.judge.aspects import ASPECTS, Aspect
from casekit.judge.fitted.config import FittedConfig, find_fitted, refuse_conversation
from casekit.judge.fitted.fitting import fit_judge
from casekit.judge.fitted.settings import FitSettings
from casekit.judge.judge import Judge
from casekit.judge.labels import LabelledTrace, read_labels
from casekit.judge.scorers.fitted import FittedScorer
from casekit.judge.scorers.registry import can_write, require_writing
from casekit.judge.settings import JudgeSettings
from casekit.judge.store import ScoreStore
from casekit.judge.validation.agreement import Judged, agreement, worst_disagreements
from casekit.judge.validation.outcomes import answer_tables
from casekit.judge.validation.settings import AgreementSettings
from casekit.notes import note
from casekit.runs.files import read_json
from casekit.runs.folder import JUDGE

logger = logging.getLogger(__name__)


def judge_and_labels(data: DataSettings, settings: JudgeSettings) -> tuple[Judge, list[LabelledTrace]]:
    """Make the judge that curation would use, with the aspects that it is to be measured on, and read their labels.

    A chat model is asked about correctness too where that is labelled, and a fitted judge about all that it has.
    """
    traces, _ = labelled_traces(data, settings, required=False)
    if settings.aspects is None and can_write(settings) and any("correctness" in trace.labels for trace in traces):
        settings = settings.model_copy(update={"aspects": dict.fromkeys(ASPECTS)})
    judge = Judge.from_settings(settings)
    if settings.aspects is None and isinstance(judge.scorer, FittedScorer):
        judge.scorer.aspects = judge.scorer.config.aspects
    judge.find_aspects(ScoredTrace.from_steps(trace.question, trace.steps) for trace in traces)
    if not find_scores(str(data.path)):
        traces = read_labels(data, judge.aspects)
    labelled = {aspect for trace in traces for aspect, labels in trace.labels.items() if set(labels) - {None}}
    if labelled.isdisjoint(judge.aspects):
        raise CasekitError(
            f"The data has labels for {', '.join(sorted(labelled)) or 'nothing'}, but the judge scores "
            f"{', '.join(judge.aspects)}. Set judge.aspects, or use other labels."
        )
    return judge, traces


def curating_judge(settings: JudgeSettings, judge: Judge, traces: Sequence[LabelledTrace]) -> Judge | None:
    """Return curation's own judge, if it has labels and `judge` is prompted otherwise, for an added aspect."""
    if not can_write(settings) or (own := Judge.from_settings(settings)).aspects == judge.aspects:
        return None
    return own if any(aspect in trace.labels for trace in traces for aspect in own.aspects) else None


def labelled_traces(
    data: DataSettings, judge: JudgeSettings, own: Sequence[Aspect] = (), required: bool = True
) -> tuple[list[LabelledTrace], list[Aspect]]:
    """Read labels, or another judge's scores, and the aspects that they are about. `own` are a fitted judge's."""
    if sources_of(data):
        raise CasekitError(
            "Labelled steps are not read from data.sources. Give data.path a file, or a glob of several."
        )
    if scores := find_scores(str(data.path)):
        traces, aspects = read_teacher(scores, data.limit)
    else:
        known = ASPECTS | {aspect.name: aspect for aspect in own}
        traces, aspects = read_labels(data, [*known, *(judge.aspects or ())], required), list(known.values())
    if judge.aspects:
        known = {aspect.name: aspect for aspect in aspects}
        return traces, [
            aspect if judge.aspects[aspect.name] else known.get(aspect.name, aspect) for aspect in judge.chosen_aspects
        ]
    return traces, [aspect for aspect in aspects if any(aspect.name in trace.labels for trace in traces)]


def find_scores(path: str) -> Path | None:
    """Find the folder of one judge's scores, given that, the store that holds it, or the run folder."""
    folder = Path(path)
    if (folder / JUDGE).is_file():
        return folder
    found = [*folder.glob(f"*/{JUDGE}"), *folder.glob(f"scores/*/{JUDGE}")]
    if len(found) > 1:
        judges = "; ".join(f"{file.parent} ({read_json(file)['model']})" for file in sorted(found))
        raise CasekitError(f"{path} holds the scores of several judges. Set data.path to one of: {judges}.")
    return found[0].parent if found else None


def read_teacher(folder: Path, limit: int | None) -> tuple[list[LabelledTrace], list[Aspect]]:
    """Read a judge's stored scores as labels, for fitting a small judge to a large one."""
    store = ScoreStore.open(folder)
    description = store.description
    # A store that only `Judge.score` has filled knows no ids, and is all the user's own.
    own, others = store.pool_keys(), {row["key"] for row in store.scan(["key"])}
    if own and (others := others - own):
        logger.info(
            "%d stored traces are left out: planted faults and benchmark responses are not used as labels.", len(others)
        )
    elif not own:
        note("No trace in %s came from `casekit score`, so they may be planted faults or responses.", folder)
    traces, unseen, model = list[LabelledTrace](), set(own), description["model"]
    for row in (row for row in store if not own or row.key in own):
        unseen.discard(row.key)
        if limit is None or len(traces) < limit:
            steps, scores = tuple(row.steps), dict(row.scores)
            traces.append(LabelledTrace(row.question, steps, scores, model, thresholds=description["thresholds"]))
    # The store holds a conversation without its tools and results, so its text no longer gives its key.
    if lost := len(unseen):
        if not traces:
            raise CasekitError(f"{folder} has the scores of conversations, which cannot serve as labels.")
        note("%d stored conversations are left out, as they cannot serve as labels.", lost)
    return traces, [Aspect(**aspect) for aspect in description["definitions"]]


def measure_agreement(
    traces: Sequence[LabelledTrace],
    judge: Judge,
    thresholds: dict[str, float],
    settings: AgreementSettings,
    curating: Judge | None = None,
) -> dict[str, Any]:
    """The verdicts of a `curating` judge stand for the aspects that it has."""
    labelled = {aspect for trace in traces for aspect in trace.labels}
    baseline = _best_of_n(judge, labelled & thresholds.keys()) if settings.best_of_n else None

    def judged_by(each: Judge) -> Judged:
        with each:
            return list(zip(traces, each.score_many((trace.question, trace.steps) for trace in traces), strict=True))

    judged = judged_by(judge)
    if curating:
        judged = [
            (trace, {**scores, **own}) for (trace, scores), (_, own) in zip(judged, judged_by(curating), strict=True)
        ]
    return {
        "judge": judge.settings.model,
        "method": judge.settings.method,
        "traces": len(traces),
        "aspects": agreement(judged, thresholds),
        "best_of_n": baseline and agreement(judged_by(baseline), baseline.thresholds),
        "disagreements": worst_disagreements(judged, thresholds, settings.disagreements),
        "answers": answer_tables(judged, thresholds),
    }


def _best_of_n(judge: Judge, aspects: Collection[str]) -> Judge:
    """Make the paper's baseline from the same model, for these of the judge's aspects."""
    require_writing(judge.settings, "agreement.best_of_n", "judge.model")
    definitions = judge.settings.aspects or dict.fromkeys(judge.aspects)
    asked = {name: text for name, text in definitions.items() if name in aspects}
    keys = {"method": "best_of_n", "aspects": asked, "samples": None, "prompt": None}
    return Judge.from_settings(judge.settings.model_copy(update=keys))


def fit(data: DataSettings, judge: JudgeSettings, settings: FitSettings, output: Path) -> dict[str, Any]:
    own = FittedConfig.read(base).aspects if (base := find_fitted(judge)) else ()
    traces, aspects = labelled_traces(data, judge, own)
    for trace in traces:
        refuse_conversation(trace.question)
    fitted = fit_judge(traces, aspects, judge, settings, output / "states")
    fitted.save(output / "judge")
    config = fitted.config
    return {"judge": str(output / "judge"), "layers": config.layers, "thresholds": config.thresholds, **config.fitting}
