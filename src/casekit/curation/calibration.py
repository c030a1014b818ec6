"""`curate.threshold=auto`: thresholds from the user's labels, or else from faults injected into their traces."""

import logging
import random
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from casekit.curation.filters.contamination import Decontaminate
from casekit.curation.settings import CurateSettings
from casekit.curation.thresholds import thresholds_of
from casekit.data.scored import StepScores
from casekit.data.settings import DataSettings
from casekit.errors import CasekitError
from casekit.judge.aspects import ASPECTS, Aspect
from casekit.judge.faults import FAULTS, Solution, faulty_copy
from casekit.judge.judge import Judge
from casekit.judge.labels import LabelledTrace, group_of, read_labels
from casekit.judge.pool import Pool
from casekit.judge.scorers.base import GenerativeScorer
from casekit.judge.scorers.next_token import OnePassScorer
from casekit.judge.validation.metrics import Flags, Scores, best_threshold, detection, held_out_verdicts, macro_f1
from casekit.notes import note
from casekit.stats import Rows, bootstrap_metrics, shown

logger = logging.getLogger(__name__)

SAMPLE = 64
"""The most traces that faults are injected into, and the most faults for an aspect."""

_MIN_STEPS = 10

ScoreMany = Callable[[Sequence[Solution]], list[StepScores]]


class Observation(NamedTuple):
    question: str
    passes: bool
    score: float | None


def sample_of(pool: Pool, seed: int, copies: Decontaminate | None, size: int = SAMPLE) -> list[Solution]:
    """Draw traces to plant faults in. None is one that decontamination removes, which no model may be shown."""
    return pool.sample(size, seed, but=copies.removal if copies else None)


def calibrate(
    judge: Judge, traces: Sequence[Solution], settings: CurateSettings, score_many: ScoreMany | None = None
) -> dict[str, dict[str, Any]]:
    """Choose each aspect's threshold, and measure what it catches at what rate of false alarms.

    An aspect with too few labels and no fault that suits it keeps the judge's own threshold. No step fails one on
    which the judge is at chance.
    """
    score_many = score_many or judge.score_many
    labelled = read_labels(DataSettings(path=settings.labels), judge.aspects) if settings.labels else []
    drawn = [trace.drawn_only() for trace in labelled]
    traces = [trace for trace in traces if len(trace[1]) > 1]
    traces = random.Random(settings.seed).sample(traces, min(len(traces), SAMPLE))
    aspects = {aspect.name: aspect for aspect in judge.scorer.aspects}
    choose_for_faults = partial(separating_threshold, max_false_alarms=settings.max_false_alarms)

    logger.info("Choosing thresholds from labelled steps, or else from copies of your traces with injected faults.")
    found = {}
    for name, own in thresholds_of(settings, judge).items():
        if settings.has_threshold(name):
            continue
        # As in `agreement`, labels that were picked as hard or mistaken count only where too few were drawn.
        samples = (_usable(_labelled_steps(each, name, score_many)) for each in (drawn, labelled))
        if seen := next(filter(None, samples), None):
            found[name] = {"source": "labels", **fit_threshold(seen, best_threshold)}
        elif seen := _usable(_injected_steps(traces, aspects[name], settings.seed, score_many)):
            found[name] = {"source": "injected faults", **fit_threshold(seen, choose_for_faults)}
        else:
            found[name] = {"source": "judge", "threshold": own}
        _log(name, found[name])
        if _is_at_chance(found[name]):
            message = "On %s the judge does not clearly beat chance (AUC %s), so no step fails that aspect."
            note(message, name, shown(found[name], "auc"))
            found[name] |= {"threshold": 0.0, "caught": 0.0, "false_alarms": 0.0}
    return found


def calibrated(settings: CurateSettings, judge: Judge, found: Mapping[str, Mapping[str, Any]]) -> dict[str, float]:
    """Return each aspect's threshold: the one that `calibrate` found, or else the user's or the judge's."""
    return thresholds_of(settings, judge) | {aspect: each["threshold"] for aspect, each in found.items()}


def is_auto(settings: CurateSettings, judge: Judge) -> bool:
    """Whether thresholds that the user did not give are calibrated, as they are for a chat model by default."""
    is_open = not all(map(settings.has_threshold, thresholds_of(settings, judge)))
    return settings.threshold == "auto" or (is_open and _is_chat_model(judge))


def _is_chat_model(judge: Judge) -> bool:
    """Whether the scores are a chat model's Yes and No, which no threshold was ever fitted to."""
    return isinstance(judge.scorer, OnePassScorer | GenerativeScorer)


def refuse_blind(found: dict[str, dict[str, Any]], judge: Judge, aspects: int) -> None:
    """Raise if the judge is at chance on all the `aspects`."""
    blind = [name for name, each in found.items() if _is_at_chance(each)]
    if len(blind) == aspects:
        evidence = "; ".join(f"AUC {shown(found[name], 'auc')} on {name}" for name in blind)
        raise CasekitError(
            f"{judge.settings.model} cannot tell faulty steps from sound ones in this data ({evidence}), so its "
            "choices would be as good as random. Use a stronger judge, and compare judges with `casekit check`. To "
            "curate with this one all the same, set curate.threshold to a number, or set curate.drop_fraction."
        )


def _is_at_chance(found: Mapping[str, Any]) -> bool:
    return found["source"] != "judge" and (found["intervals"]["auc"][0] <= 0.5 or not found["threshold"])


def separating_threshold(passes: Flags, scores: Scores, max_false_alarms: float) -> float:
    """Return the threshold at which the faults caught most exceed the false alarms, within the limit on those.

    It lies midway between two scores, and is 0, which fails nothing, where no threshold does better than chance.
    """
    values = np.unique(scores)
    candidates = np.concatenate([[0], (values[:-1] + values[1:]) / 2])
    caught, alarms = (np.sort(part).searchsorted(candidates) / len(part) for part in (scores[~passes], scores[passes]))
    return float(candidates[np.where(alarms <= max_false_alarms, caught - alarms, -1).argmax()])


def fit_threshold(seen: Sequence[Observation], choose: Callable[[Flags, Scores], float]) -> dict[str, Any]:
    """Choose a threshold on all steps. For the metrics, each question gets one that was chosen without its fold."""
    questions, passes, scores = (np.array(column) for column in zip(*seen, strict=True))
    groups = np.unique(questions, return_inverse=True)[1]
    verdicts = held_out_verdicts(questions.tolist(), passes, scores, choose)

    def metrics(rows: Rows) -> dict[str, float | None]:
        good, failed = passes[rows], ~verdicts[rows]
        return detection(good, failed, scores[rows]) | {"macro_f1": macro_f1(good, ~failed)}

    counts = {"steps": len(seen), "faults": int((~passes).sum())}
    return {"threshold": choose(passes, scores), **counts, **bootstrap_metrics(metrics, groups.tolist())}


def _usable(observations: Iterable[Observation]) -> list[Observation]:
    """Return those that have a score, or none if they are too few to choose a threshold from."""
    seen = [each for each in observations if each.score is not None]
    passing = sum(each.passes for each in seen)
    enough = min(passing, len(seen) - passing) >= _MIN_STEPS and len({each.question for each in seen}) > 1
    return seen if enough else []


def _labelled_steps(labelled: Sequence[LabelledTrace], aspect: str, score_many: ScoreMany) -> Iterable[Observation]:
    traces = [trace for trace in labelled if set(trace.labels.get(aspect, ())) - {None}]
    if not traces:
        return
    for trace, scores in zip(traces, score_many([(trace.question, trace.steps) for trace in traces]), strict=True):
        for step, score in enumerate(scores[aspect]):
            if (passes := trace.passes(aspect, step)) is not None:
                yield Observation(trace.group, passes, score)


def _injected_steps(
    traces: Sequence[Solution], aspect: Aspect, seed: int, score_many: ScoreMany
) -> Iterable[Observation]:
    """Yield the traces' own steps as passing, but for the first, where no fault is planted, and the faults."""
    if not (copies := list(islice(_faulty_copies(traces, aspect, seed), SAMPLE))):
        return
    scored = score_many([*traces, *copies])
    for (question, _), scores in zip(traces, scored, strict=False):
        yield from (Observation(group_of(question), True, score) for score in scores[aspect.name][1:])
    for (question, _), scores in zip(copies, scored[len(traces) :], strict=True):
        yield Observation(group_of(question), False, scores[aspect.name][-1])


def _faulty_copies(traces: Sequence[Solution], aspect: Aspect, seed: int) -> Iterable[Solution]:
    """Yield copies that end in one faulty step, going round the traces and the kinds of fault that suit the aspect."""
    # Nothing says what breaks an aspect that the user defined, while a function's unexplained score is tried on all.
    kinds = [name for name, fault in FAULTS.items() if aspect.name in fault.aspects]
    if aspect.name not in ASPECTS and not aspect.definition:
        kinds = list(FAULTS)
    for turn in range(len(kinds)):
        for number, trace in enumerate(traces):
            kind = kinds[(number + turn) % len(kinds)]
            # A like problem's step, which `check` plants, might be sound, and would push the threshold up.
            if FAULTS[kind].width == 1 and (copy := faulty_copy(kind, trace, traces, seed, alike=False)):
                yield copy


def _log(aspect: str, found: Mapping[str, Any]) -> None:
    if found["source"] == "judge":
        message = (
            "curate.threshold=auto has too few labels or faults for %s, which keeps its threshold of %.3g. "
            "Label at least %d passing and as many failing steps, of two or more questions, in curate.labels."
        )
        note(message, aspect, found["threshold"], _MIN_STEPS)
        return
    logger.info(
        "The threshold for %s is %.4g, from %s: it catches %.0f%% of %d faults, and fails %.0f%% of %d other steps.",
        *(aspect, found["threshold"], found["source"], 100 * found["caught"], found["faults"]),
        *(100 * found["false_alarms"], found["steps"] - found["faults"]),
    )
