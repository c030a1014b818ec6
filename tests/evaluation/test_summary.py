import json
from dataclasses import replace

import pytest
from rich.console import Console
from scipy.stats import spearmanr

from casekit import CasekitError
from casekit.cli.evaluation_tables import evaluate as tables
from casekit.curation.settings import CurateSettings
from casekit.curation.stage import Curation
from casekit.evaluation.summary import summarise
from casekit.judge.rubric import RUBRIC
from casekit.runs.files import read_json, write_json
from tests.support.scripted import scripted_pool
from tests.support.scripted_engine import write_jsonl
from tests.support.stages import in_accuracy

RATER = {"model": "rater", "fingerprint": "0"}


@pytest.fixture
def evaluated(run, trial, tmp_path, script):
    """Evaluates 30 responses to each benchmark, of which the first `right` are right and all get one rating."""
    script("rater", lambda p: "\n".join(f"{n}: {p.messages[0]['content'].split('Level ')[1][0]}" for n in RUBRIC))

    def of(arm, right, seed=0, ratings=(3,), **keys):
        files = {}
        for name, rating in zip(("first", "second"), ratings, strict=False):
            responses = [f"Level {rating}. \\boxed{{{int(n < right)}}}" for n in range(30)]
            rows = [
                {"question": f"Q{n}", "answer": 1, "response": response, "token_logprobs": [-n]}
                for n, response in enumerate(responses)
            ]
            files[name] = write_jsonl(tmp_path / f"{name}.jsonl", rows)
        run(on=(on := replace(trial, arm=arm, seed=seed)), outputs=files, **keys)
        return on

    return of


def shown(summary):
    console = Console(width=120)
    with console.capture() as capture:
        console.print(*tables(summary))
    return capture.get()


def test_single_runs_on_thirty_questions_do_not_tell_arms_apart(evaluated):
    summary = summarise([evaluated("s1k", 14), evaluated("case", 17)])
    [gap] = in_accuracy(summary)
    assert (gap["arm"], gap["against"], gap["differs"]) == ("case", "s1k", False)
    assert gap["low"] < 0 < gap["value"] == pytest.approx(0.1)
    assert "+10.0 [-" in shown(summary)


def test_seeds_are_pooled_by_question_and_shown_apart(evaluated, trial):
    trials = [evaluated("[b]arm", right, seed) for seed, right in enumerate([14, 18, 16])]
    summary = summarise([*trials, replace(trial, arm="not run")])
    assert json.loads(json.dumps(summary, allow_nan=False)) == summary
    (arm,) = summary["arms"].values()
    metrics = arm["benchmarks"]["first"]
    assert (arm["seeds"], metrics["questions"], metrics["responses"]) == ([0, 1, 2], 30, 90)
    assert metrics["accuracy"]["value"] == pytest.approx(16 / 30)
    assert metrics["accuracy"]["high"] - metrics["accuracy"]["low"] > 0.3, "30 questions, not 90"
    assert "46.7 60.0 53.3" in shown(summary)
    assert "[b]arm" in shown(summary)


def test_seeds_of_different_settings_are_not_pooled(evaluated):
    with pytest.raises(CasekitError, match="different settings"):
        summarise([evaluated("arm", 3), evaluated("arm", 3, seed=1, limit=10)])


def test_ranks_by_accuracy_stand_beside_ranks_by_frs(evaluated):
    frs = {"judge": {"model": "rater"}, "curve": 50}
    models = {"a": (28, (2, 1)), "b": (20, (5, 4)), "c": (12, (3, 5)), "d": (4, (1, 1))}
    summary = summarise([evaluated(arm, right, ratings=levels, frs=frs) for arm, (right, levels) in models.items()])
    overall = summary["rankings"]["overall"]
    ranks = {arm: (each["accuracy_rank"], each["frs_rank"]) for arm, each in overall["arms"].items()}
    assert ranks == {"a": (1, 3), "b": (2, 1), "c": (3, 2), "d": (4, 4)}
    assert overall["correlation"]["value"] == pytest.approx(1 - 6 * 6 / (4 * 15))
    (between,) = summary["rankings"]["frs_between_benchmarks"]
    assert between["correlation"]["value"] == pytest.approx(spearmanr([2, 5, 3, 1], [1, 4, 5, 1]).statistic)
    assert "rank by FRS" in shown(summary)


def test_no_results_give_no_tables(trial):
    assert tables(summarise([trial])) == []


@pytest.mark.parametrize("made_by", [{"judge": RATER}, {"judge": None, "models": [RATER | {"role": "rater"}]}])
def test_the_curating_judge_is_known_from_the_run_folder(evaluated, made_by, tmp_path):
    keys = {"ratings": (3,), "frs": {"judge": {"model": "rater"}}}
    trials = [evaluated(arm, 10, **keys) for arm in ("case", "plain", "control")]
    pool = scripted_pool(tmp_path, [{"question": "Why?", "attempt": "So."}])
    for trial, strategy in ((trials[0], "none"), (trials[2], "random")):
        Curation(pool, CurateSettings(strategy=strategy)).run(trial)
        record = read_json(file := trial.curated / "curation.json")
        write_json(file, record | {"settings": record["settings"] | made_by})
    summary = summarise(trials)
    assert [(each["arm"], each["against"]) for each in in_accuracy(summary)] == [
        ("case", "plain"),
        ("case", "control"),
    ]
    [note] = summary["notes"]
    assert "case" in note and "evaluate.frs.judge.model" in note
    assert tables(summary)[-1] == f"Note: {note}"


def test_an_arm_that_another_judge_rated_is_not_ranked(evaluated, script):
    script("other", lambda prompt: "Faithfulness: 5 Coherence: 5 Utility: 5 Factuality: 5").identity = {
        "weights": "other"
    }
    raters = {"a": "rater", "b": "rater", "c": "other"}
    summary = summarise(
        [evaluated(arm, 20, ratings=(3, 3), frs={"judge": {"model": by}}) for arm, by in raters.items()]
    )
    assert list(summary["rankings"]["overall"]["arms"]) == ["a", "b"]
    assert any(note.startswith("c is not ranked") for note in summary["notes"])


@pytest.mark.parametrize(
    "keys", [{"limit": 10}, {"frs": {"judge": {"model": "rater", "max_tokens": 99}}}], ids=["questions", "judge"]
)
def test_arms_are_ranked_only_on_the_same_questions_by_the_same_judge(evaluated, keys):
    usual = {"frs": {"judge": {"model": "rater"}}}
    summary = summarise([evaluated("a", 20, **usual), evaluated("b", 10, **usual), evaluated("c", 9, **usual | keys)])
    assert list(summary["rankings"]["overall"]["arms"]) == ["a", "b"]
