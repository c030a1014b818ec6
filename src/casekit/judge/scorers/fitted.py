"""CaSE with a fitted judge."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from casekit.data.scored import Verdict
from casekit.engines.base import NOT_FINITE
from casekit.errors import CasekitError
from casekit.judge.fitted.config import refuse_conversation
from casekit.judge.fitted.heads import step_features, text_features
from casekit.judge.fitted.saved import SavedJudge
from casekit.judge.layout import Layout
from casekit.judge.scorers.base import ModelScorer, verdict_of
from casekit.judge.settings import JudgeSettings

Prepared = tuple[Layout, Any]


class FittedScorer(ModelScorer[Prepared]):
    def __init__(self, folder: Path, settings: JudgeSettings) -> None:
        if settings.method != "one_pass":
            raise CasekitError(f"{settings.model} is a fitted judge, which has no method={settings.method}. Unset it.")
        self.saved = SavedJudge(folder, settings)
        self.config, self.backbone = self.saved.config, self.saved.backbone
        own = {aspect.name: aspect for aspect in self.config.aspects}
        for name, definition in (settings.aspects or {}).items():
            if name not in own or definition not in (None, own[name].definition):
                raise CasekitError(
                    f"{settings.model} was fitted for {' and '.join(own)}, and cannot judge {name} as asked. "
                    "Unset judge.aspects, or use a chat model."
                )
        names = settings.aspects or self.config.default_aspects or own
        super().__init__(self.backbone.engine, [own[name] for name in names])
        self.thresholds, self.seen_benchmarks = self.config.thresholds, self.config.seen_benchmarks
        self.seen_questions = frozenset(self.config.seen_questions)

    @property
    def identity(self) -> dict[str, Any]:
        return {**self.backbone.identity, "heads": self.saved.heads_hash}

    def prepare(self, question: str, steps: Sequence[str]) -> Prepared:
        refuse_conversation(question)
        return self.backbone.planner.lay_out(question, steps), text_features(question, steps)

    def require_judging(self) -> None:
        self.saved.require_heads()

    def tokens(self, trace: Prepared) -> int:
        return trace[0].tokens

    def judge(self, requests: Sequence[tuple[Prepared, int, int]]) -> list[list[Verdict]]:
        heads = self.saved.require_heads()
        read = self.backbone.read([(layout, start, stop) for (layout, _), start, stop in requests])
        verdicts = []
        for ((layout, text), start, stop), states in zip(requests, read, strict=True):
            found = {}
            for step, state in states.items():
                features = step_features(state[None], text[step : step + 1])
                probabilities = [float(heads[aspect.name].predict(features)[0]) for aspect in self.aspects]
                checked = [p if 0 <= p <= 1 else NOT_FINITE for p in probabilities]
                found[step] = verdict_of(checked, windowed=bool(layout.starts[step]))
            verdicts.append([found.get(step) or self.too_long() for step in range(start, stop)])
        return verdicts
