"""Run folders made by the real curate and evaluate stages, under a scripted judge, and the reports of them."""

import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from unittest.mock import patch

import pyarrow as pa
from safetensors.numpy import save_file

from casekit.benchmarks.gated import GatedText
from casekit.curation.settings import CurateSettings
from casekit.curation.stage import Curation
from casekit.data.reading import TraceSource
from casekit.data.settings import DataSettings
from casekit.evaluation import judging, stage
from casekit.evaluation.settings import EvaluateSettings
from casekit.judge.rubric import RUBRIC
from casekit.report.page import write_report
from casekit.report.settings import ReportSettings
from casekit.runs.files import write_json, write_table
from casekit.runs.folder import TRAINING, Trial
from tests.support.scripted import scripted_judge, scripted_pool, write_rows
from tests.support.scripted_engine import ScriptedEngine

ASKED = "Is {} a number?"


def sums(count):
    """Every third has an irrelevant check in its thinking, and every fourth an incoherent step in its write-up."""
    return [
        {
            "id": f"sum-{n}",
            "question": f"What is ${n} + 1$?",
            "thinking": f"Start from {n}.\n\n" + "Let me verify that. [0.2 0.8]\n\n" * (n % 3 == 0) + "Add one.",
            "attempt": "Owls hoot. [0.7 0.1]\n\n" * (n % 4 == 0)
            + f"It is $\\frac{{{2 * n + 2}}}{{2}}$.\n\nSo {n + 1}.",
        }
        for n in range(count)
    ]


@dataclass
class Run:
    folder: Path
    seeds: tuple[int, ...] = (0,)
    datasets: dict[Trial, Path] = field(default_factory=dict)
    arms: dict[str, list[Trial]] = field(default_factory=dict)

    @property
    def out(self):
        return self.folder / "out"

    def trials(self, arm):
        return self.arms.setdefault(arm, [Trial(self.out, arm, seed) for seed in self.seeds])

    def pool(self, rows, part="both"):
        return scripted_pool(self.folder, rows, scripted_judge(self.out / "scores"), part=part)

    def curate(self, arm, rows, part="both", **keys):
        # The scripted scores are numbers in the text, which later steps would seem to use.
        given = {} if keys.keys() & {"drop_fraction", "token_fraction"} else {"threshold": 0.5}
        settings = CurateSettings(**{"max_unjudged_fraction": 1, "spare_used": False, **given, **keys})
        for trial in self.trials(arm):
            self.datasets[trial] = Curation(self.pool(rows, part), settings).run(trial).folder / "dataset"
        return self

    def train(self, arm, student="some/student", steps=30, **settings):
        """The record and no weights, which is all of a model that the report reads."""
        for trial in self.trials(arm):
            record = {
                "dataset_fingerprint": TraceSource(DataSettings(path=str(self.datasets[trial]))).version,
                "settings": {"model": student, **settings},
                "deciding": {"model": student, **settings},
                "seed": trial.seed,
                "fingerprint": str([student, steps, settings]),
                "tokens_key": None,
                "checkpoints": "none",
                "processes": 1,
                "check": {"trained_tokens": 1234, "unusable_rows": 0, "overlong_rows": 0, "max_length": 4096},
                "losses": [
                    {"step": n, "loss": 0.5 + (len(self.arms) + trial.seed) / (n + 5)} for n in range(1, steps + 1)
                ],
            }
            write_json(trial.model / TRAINING, record)
            save_file({}, trial.model / "model.safetensors")
        return self

    def evaluate(
        self, arm, right, benchmarks=("sums",), seeds=None, flawed=1, question=ASKED, cut_off=0, loops=0, **keys
    ):
        """Of 40 questions the first `right` are answered rightly, and one more under each further seed."""
        judge = scripted_judge(self.out / "scores")
        rater = ScriptedEngine(lambda p: "\n".join(f"{n}: {2 + len(p.messages[0]['content']) % 4}" for n in RUBRIC))
        for trial in self.trials(arm)[:seeds]:
            rows = [
                {
                    "question": question.format(n),
                    "answer": 1,
                    "response": "Hm. [0.1 0.9]\n\n" * flawed * (n % 4 == right % 4)
                    + "Let me go over it once more. " * 20 * (n < loops)
                    + f"\\boxed{{{int(n < right + trial.seed)}}}",
                    "token_logprobs": [-n / 10] * (4 if n < loops else 1),
                    "finish_reason": "length" if n >= 40 - cut_off else "stop",
                }
                for n in range(40)
            ]
            outputs = dict.fromkeys(benchmarks, write_rows(self.folder / "outputs.jsonl", rows))
            settings = EvaluateSettings.parse({"outputs": outputs, "judge": {"model": "scripted"}, **keys})
            with (
                patch.object(stage.Judge, "from_settings", return_value=judge),
                patch.object(judging, "open_engine", return_value=rater),
            ):
                stage.evaluate(settings, None, trial)
        return self

    def hold_out(self, arm, loss):
        for trial in self.trials(arm):
            losses = [loss + n / 100 + (n * (trial.seed + len(arm))) % 3 / 100 for n in range(30)]
            rows = [{"question": str(n), "loss": each, "trained_on": False} for n, each in enumerate(losses)]
            write_table(trial.held_out, pa.Table.from_pylist(rows))
        return self

    def report(self, **keys):
        trials = [trial for some in self.arms.values() for trial in some] or self.trials("default")
        return Report(write_report(self.out, trials, ReportSettings(**keys), GatedText(self.out)))


class Report:
    def __init__(self, result):
        self.result, self.path = result, Path(result["report"])
        self.html = self.path.read_text(encoding="utf-8")
        body = re.sub(r"<(script|style|nav)\b.*?</\1>", "", self.html, flags=re.DOTALL)
        self.text = " ".join(re.sub(r"<[^>]*>", " ", body).split())
        embedded = re.search(r'id="trace-data">(.*?)</script>', self.html, re.DOTALL)
        self.data = json.loads(embedded[1]) if embedded else None

    def rows(self, arm):
        """By id, with each step's text in place of its number."""
        [found] = [each for each in self.data["arms"] if each["name"] == arm]
        return {
            row["id"]: row | {"steps": [step | {"text": self.plain(step["text"])} for step in row["steps"]]}
            for row in found["rows"]
        }

    def plain(self, text):
        return "".join(part if isinstance(part, str) else self.data["latex"][part] for part in self.data["texts"][text])
