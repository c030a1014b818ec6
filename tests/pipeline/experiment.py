"""A two-arm experiment in a scratch folder. A tiny student is really trained; its judge and responses are scripted."""

import json
import logging
import shutil
import zlib
from contextlib import ExitStack, chdir, redirect_stderr, redirect_stdout
from io import StringIO
from pathlib import Path
from unittest.mock import patch

from casekit.cli import main
from casekit.engines.checkpoint import Checkpoint
from casekit.evaluation import responses
from casekit.runs.keys import file_hash
from casekit.training import fitting
from tests.support.scripted_engine import ScriptedEngine

JUDGE = """
def score(question, steps):
    return [0.1 if "Cats" in step else 0.6 if "Hm" in step else 0.9 for step in steps]


score.version = "1"
"""


def traces(count=4, note="a"):
    return [
        {
            "question": f"What is {n} + 2?",
            "thinking": "We add.\n\n" + "Cats purr.\n\n" * (n % 2) + "Hm, yes.\n\n" * (n == 2) + f"It is {n + 2}.",
            "attempt": f"So \\boxed{{{n + 2}}}.",
            "note": note,
        }
        for n in range(count)
    ]


def questions(wrong=0):
    return [{"question": f"Is {n} a number?", "answer": str(int(n >= wrong))} for n in range(8)]


def stale(result):
    return [(each["arm"], each["stage"], each["cause"]) for each in result["out_of_date"]]


class Refused(Exception):
    """A command ended with an error, which is its argument."""


class Experiment:
    """Records each training, by its weights, and each prompt that was sent to a model."""

    def __init__(self, folder, student):
        self.folder, self.out = Path(folder), Path(folder, "out")
        self.trained, self.generated, self.messages = [], [], ""
        self.recipe = {
            "data": {"path": "traces.jsonl"},
            "judge": {"model": "judge.py:score"},
            "train": {"model": str(student), "max_steps": 1, "global_batch_size": 4, "learning_rate": 0.01},
            "evaluate": {"benchmarks": ["questions.jsonl"], "case": False},
            "arms": {"plain": {"curate": {"strategy": "none"}}, "pruned": {"curate": {"strategy": "prune"}}},
        }
        self.folder.mkdir(parents=True, exist_ok=True)
        (self.folder / "judge.py").write_text(JUDGE)
        self.write("traces.jsonl", traces())
        self.write("questions.jsonl", questions())

    def copy(self, folder):
        """Copy it with its run folder, and with nothing recorded."""
        other = Experiment(folder, self.recipe["train"]["model"])
        shutil.copytree(self.folder, folder, dirs_exist_ok=True, copy_function=shutil.copyfile)
        other.recipe = json.loads(json.dumps(self.recipe))
        return other

    def write(self, name, rows):
        (self.folder / name).write_text("".join(json.dumps(row) + "\n" for row in rows))

    def save_recipe(self):
        (self.folder / "r.yaml").write_text(json.dumps(self.recipe))

    def __call__(self, verb, *words, on="r.yaml", as_json=True):
        self.save_recipe()
        out, err = StringIO(), StringIO()
        with ExitStack() as stack:
            for each in (chdir(self.folder), redirect_stdout(out), redirect_stderr(err)):
                stack.enter_context(each)
            stack.enter_context(patch.object(responses, "open_engine", self._engine))
            stack.enter_context(patch.object(fitting, "save", self._save))
            stack.callback(logging.getLogger("casekit").setLevel, logging.NOTSET)
            try:
                main([verb, on, *words, "--allow-code", *["--json"] * as_json])
            except SystemExit:
                raise Refused(err.getvalue().rpartition("error: ")[2]) from None
            finally:
                self.messages = err.getvalue()
        return json.loads(out.getvalue()) if as_json else out.getvalue()

    def weights(self, pattern="**"):
        """The hashes of the finished models that the run folder holds."""
        files = self.out.glob(f"arms/{pattern}/model/model.safetensors")
        return {file_hash(file) for file in files if ".tmp" not in str(file)}

    def _save(self, trainer, student, trial, *others, save=fitting.save):
        save(trainer, student, trial, *others)
        self.trained.append(file_hash(trial.model / "model.safetensors"))

    def _engine(self, model, settings):
        def reply(prompt):
            weights, question = file_hash(Path(model, "model.safetensors")), prompt.messages[-1]["content"]
            self.generated.append((weights, question, prompt.seed))
            return f"\\boxed{{{min(1, zlib.crc32((weights + question).encode()) * 7 // 2**31 % 4)}}}"

        engine = ScriptedEngine(reply)
        engine.identity = {"weights": Checkpoint(model).version}
        return engine
