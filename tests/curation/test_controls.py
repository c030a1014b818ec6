import random
from collections import Counter
from statistics import fmean

import pytest

from casekit.judge.rubric import RUBRIC
from tests.support.scripted import scripted_judge


def noisy_rows(count):
    """A tenth of the steps fail, so the rows that pass are short."""
    draw = random.Random(0)

    def step():
        return "x" * draw.randint(5, 60) + (" [0.1 0.9]." if draw.random() < 0.1 else " [0.9 0.9].")

    return [
        {"id": str(n), "question": f"q{n}", "steps": [*(step() for _ in range(draw.randint(1, 40))), "\\boxed{1}"]}
        for n in range(count)
    ]


def mean_length(done):
    return fmean(len(row["attempt"]) for row in done.rows)


def test_length_matched_has_selects_size_and_lengths_but_not_its_verdicts(curated):
    rows, judge = noisy_rows(600), scripted_judge()
    selected = curated(rows, judge, strategy="select", size=40)
    first, second = (curated(rows, judge, strategy="length_matched", size=40, trial_seed=seed) for seed in (0, 1))
    assert len(set(judge.scorer.judged)) == len(judge.scorer.judged) < sum(len(row["steps"]) for row in rows) / 3
    assert mean_length(curated(rows, strategy="random", size=40)) > 1.8 * mean_length(selected)
    assert first.ids != second.ids
    for control in (first, second):
        assert len(control.ids) == 40
        assert mean_length(control) == pytest.approx(mean_length(selected), rel=0.05)
        assert sum("[0.1" in row["attempt"] for row in control.rows) > 10
        assert "relevance" not in control.rows[0]
        assert control.summary["matched"] == {
            "unit": "mean characters",
            "target": mean_length(selected),
            "reached": mean_length(control),
            "share_in_common": len(set(control.ids) & set(selected.ids)) / 40,
        }


@pytest.mark.parametrize("passing", [1, 3, 9])
def test_length_matched_is_as_small_as_the_selection_and_says_when_it_is_the_same(curated, caplog, passing):
    rows = [{"question": f"q{n}", "steps": [f"[0.{9 if n < passing else 1} 0.9]"]} for n in range(9)]
    assert len(curated(rows, strategy="length_matched", size=20).ids) == passing
    assert ("100% of the control's random choices are also the judge's" in caplog.text) == (passing == 9)


def removed(done):
    return {(each["id"], each["step"]): each["text"] for each in done.decisions if each["action"] == "prune_step"}


@pytest.mark.parametrize("keys", [{}, {"drop_fraction": 0.3}])
def test_random_prune_removes_as_many_tokens_from_the_same_rows(curated, keys):
    rows, judge = noisy_rows(50), scripted_judge(batch_tokens=4096)
    theirs = removed(curated(rows, judge, **keys))
    controls = [curated(rows, judge, strategy="random_prune", trial_seed=seed, **keys) for seed in (0, 1)]
    assert removed(controls[0]) != removed(controls[1])
    longest = max(len(step) for row in rows for step in row["steps"]) + 2
    for control in controls:
        ours, matched = removed(control), control.summary["matched"]
        # The scripted judge has a token for each character.
        assert (matched["target"], matched["reached"]) == tuple(sum(map(len, each.values())) for each in (theirs, ours))
        assert abs(matched["target"] - matched["reached"]) <= longest / 2
        gaps = Counter()
        for sign, steps in ((1, ours), (-1, theirs)):
            for (name, _), text in steps.items():
                gaps[name] += sign * len(text)
        assert gaps.keys() == {name for name, _ in theirs}
        assert fmean(map(abs, gaps.values())) < longest / 2
        assert all(row["attempt"].endswith("\\boxed{1}") for row in control.rows)
        assert {each["reason"] for each in control.decisions} == {"drawn at random"}


@pytest.mark.parametrize("bad", ["[0 0]", "x" * 30 + " [0 0]", "x" * 300 + " [0 0]"])
def test_random_prune_does_not_find_the_failing_steps_by_their_length(curated, bad):
    rows = [{"question": f"q{n}", "steps": [bad, *["y" * (30 + k) for k in range(19)], "End."]} for n in range(100)]
    control = curated(rows, strategy="random_prune")
    ours = removed(control)
    hit = sum(step == 0 for _, step in ours)
    assert hit <= 10 + 2 * len(ours) / 20
    assert control.summary["matched"]["share_in_common"] == hit * len(bad + "\n\n") / sum(map(len, ours.values()))


@pytest.mark.parametrize(
    "keys",
    [
        {"strategy": "random", "size": 50},
        {"strategy": "top", "rank_by": "random", "size": 50},
        {"strategy": "none", "balance": {"column": "topic", "rows": 50}},
        {"strategy": "reasoning_score", "size": 50},
    ],
)
def test_every_random_draw_takes_its_share_of_a_rows_copies(curated, script, keys):
    script("scripted", lambda text: "\n".join(f"{name}: 5" for name in RUBRIC))
    questions = [*["Again?"] * 100, *(f"q{n}" for n in range(100))]
    rows = [{"id": str(n), "question": each, "attempt": "So.", "topic": "a"} for n, each in enumerate(questions)]
    assert 15 <= sum(row["question"] == "Again?" for row in curated(rows, **keys).rows) <= 35
