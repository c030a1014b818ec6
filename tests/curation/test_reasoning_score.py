import json
import re

import pytest

from casekit.cli import main
from casekit.curation.models import ModelSettings
from casekit.engines.base import Prompt, Sampling
from casekit.engines.cached import CachedGenerator, Request
from casekit.engines.registry import open_engine
from casekit.judge.rubric import RUBRIC
from casekit.notes import note
from casekit.runs.executors import LaunchedExecutor
from casekit.runs.workers import Workers
from tests.support.scripted import write_rows

KEYS = {"strategy": "reasoning_score", "stored": True}


def rows_of(ratings):
    return [
        {"id": str(n), "question": f"q{n}", "thinking": f"Worth {each}.", "attempt": "So."}
        for n, each in enumerate(ratings)
    ]


@pytest.fixture
def rater(script):
    return script("scripted", lambda text: "\n".join(f"{name}: {re.search('Worth (.)', text)[1]}" for name in RUBRIC))


def test_the_best_rated_rows_are_chosen_and_none_is_rated_twice(curated, rater, tmp_path, caplog):
    rows = rows_of([2, 5, "?", 4, 1, 3])
    done = curated(rows, folder=tmp_path, size=2, **KEYS)
    assert [(row["id"], row["reasoning_score"]) for row in done.rows] == [("1", 100), ("3", 75)]
    assert (done.decisions[0]["id"], done.decisions[0]["reason"]) == ("2", "the judge gave it no rating")
    assert "1 of 6" in caplog.text
    assert [(each["role"], each["model"]) for each in done.record["settings"]["models"]] == [("rater", "scripted")]
    assert curated([*rows, *rows_of([5] * 7)[6:]], folder=tmp_path, size=9, **KEYS).ids == [
        "0",
        "1",
        "3",
        "4",
        "5",
        "6",
    ]
    assert (len(rater.prompts), done.judged) == (7, [])


def test_the_cards_recipe_pins_the_commit_that_rated(curated, rater):
    rater.identity = {"weights": "c" * 40}
    assert curated(rows_of([2, 5]), size=1, **KEYS).record["origin"]["recipe"]["judge"]["revision"] == "c" * 40


def test_rating_stops_once_nothing_can_win_and_chooses_the_rows_of_rating_all(curated, rater):
    rows = rows_of([3, 4, 5] * 70)
    lazy = curated(rows, size=5, **KEYS)
    assert len(rater.prompts) == 32
    assert lazy.rows == curated(rows, size=5, lazy=False, **KEYS).rows
    assert len(rater.prompts) == 32 + 210
    assert (
        set(lazy.ids) == set(curated(rows[::-1], size=5, **KEYS).ids) != set(curated(rows, size=5, seed=1, **KEYS).ids)
    )


def test_a_plan_counts_the_ratings_without_loading_the_judge(tiny_model, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("transformers.AutoModelForCausalLM.from_pretrained", lambda *_, **__: pytest.fail("loaded"))
    words = [f"data.path={write_rows(tmp_path / 'rows.jsonl', rows_of([1, 2, 3]))}", f"output_dir={tmp_path / 'out'}"]
    main(
        [
            "plan",
            *words,
            "curate.strategy=reasoning_score",
            f"judge.model={tiny_model()}",
            "judge.max_tokens=9",
            "--json",
        ]
    )
    [cost] = json.loads(capsys.readouterr().out)["arms"]["default"]["replies_to_write"]
    assert (cost["replies"], cost["most_reply_tokens"]) == (3, 27)
    assert cost["prompt_tokens"] > 3 * 300
    assert not (tmp_path / "out").exists()


def test_a_fitted_judge_is_refused(tmp_path, capsys):
    words = [f"data.path={write_rows(tmp_path / 'rows.jsonl', rows_of([1]))}", f"output_dir={tmp_path / 'out'}"]
    with pytest.raises(SystemExit):
        main(["curate", *words, "curate.strategy=reasoning_score", "judge.model=casekit-mini"])
    assert "cannot write" in capsys.readouterr().err


def test_an_executor_generates_what_the_engine_does(tiny_model):
    engine = open_engine(tiny_model(), ModelSettings(model=tiny_model()))
    prompts = [Prompt([{"role": "user", "content": text}], 3) for text in ("One?", "What is two and two?")]
    generator = CachedGenerator(engine, None, executor := LaunchedExecutor(Workers()))
    requests = [[Request(str(n), prompt)] for n, prompt in enumerate(prompts)]
    replies = executor.run_on_main(lambda: generator.replies(requests, Sampling(), "Writing"))
    assert "model" not in vars(engine)
    assert dict(enumerate(replies)) == dict(engine.generate(prompts, Sampling()))


def test_what_the_engine_said_of_stored_ratings_is_noted_by_a_later_curation(curated, script, tmp_path):
    def reply(text):
        note("Its replies end early.")
        return "\n".join(f"{name}: 3" for name in RUBRIC)

    script("scripted", reply)
    for size in (1, 2):
        assert "Its replies end early." in curated(rows_of([3, 3]), folder=tmp_path, size=size, **KEYS).record["notes"]
