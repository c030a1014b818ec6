import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from casekit import CasekitError
from casekit.curation.strategies.select import Select, SelectSettings
from casekit.data.scored import ScoredTrace, StepScores
from casekit.data.trace import Trace
from tests.support.scripted import scripted_judge

MARKS = ["[0.9 0.9]", "[0.7 1.0]", "[1.0 0.6]", "[0.8 0.8]", "[1.0 1.0]", "[0.6 0.9]", "[0.2 0.9]", "[-]"]


def rows_of(traces):
    return [
        {"id": str(n), "question": f"q{n}", "steps": [f"Step {mark}." for mark in marks]}
        for n, marks in enumerate(traces)
    ]


@given(
    traces=st.lists(st.lists(st.sampled_from(MARKS), min_size=1, max_size=7), min_size=1, max_size=25),
    size=st.integers(1, 6),
    order=st.sampled_from(["random", "longest", "strongest"]),
    batch_tokens=st.sampled_from([1, 40, 1000]),
    seed=st.integers(0, 3),
)
@settings(max_examples=60)
def test_lazy_selection_chooses_the_rows_of_judging_everything(curated, traces, size, order, batch_tokens, seed):
    keys = {"strategy": "select", "size": size, "order": order, "seed": seed, "sample": 1}
    passing = {str(n) for n, marks in enumerate(traces) if not {"[0.2 0.9]", "[-]"} & set(marks)}
    if not passing:
        with pytest.raises(CasekitError, match="keeps none"):
            curated(rows_of(traces), **keys)
        return
    lazy = curated(rows_of(traces), scripted_judge(batch_tokens=batch_tokens), **keys)
    eager = curated(rows_of(traces), lazy=False, **keys)
    assert lazy.rows == eager.rows
    assert len(set(lazy.judged)) == len(lazy.judged) <= len(eager.judged) == sum(map(len, traces))
    assert set(lazy.ids) <= passing
    assert len(lazy.ids) == min(size, len(passing))
    assert sorted(lazy.ids + [each["id"] for each in lazy.decisions]) == sorted(map(str, range(len(traces))))


@pytest.mark.parametrize(("order", "ids"), [("longest", ["0", "2"]), ("strongest", ["1", "2"])])
def test_the_orders(curated, order, ids):
    traces = [["[0.6 0.9]"] * 5, ["[0.9 0.9]"], ["[1.0 0.8]"] * 3, ["[0.7 1.0]"] * 2, ["[1.0 1.0]"] * 8 + ["[0.2 0.9]"]]
    assert curated(rows_of(traces), strategy="select", size=2, order=order).ids == ids


def test_too_few_passing_rows_are_reported_and_never_padded(curated, caplog):
    cases = {"passes": "Fine.", "fails": "Fine.\n\nBad [0.9 0.1].", "unknown": "Lost [-].", "empty": ""}
    rows = [{"id": name, "question": name, "thinking": text, "attempt": "x"} for name, text in cases.items()]
    done = curated(rows, part="thinking", strategy="select", size=3)
    assert done.ids == ["passes"]
    assert "Only 1 of 4 rows pass" in caplog.text
    assert [(each["id"], each["reason"], each["step"]) for each in done.decisions] == [
        ("fails", "a step fails", 1),
        ("unknown", "a step has no verdict", None),
        ("empty", "no step to judge", None),
    ]


@pytest.mark.parametrize(("order", "most"), [("random", 0.1), ("strongest", 0.5)])
def test_laziness_saves_most_of_the_judging_and_still_judges_a_sample_in_full(curated, order, most):
    draw = random.Random(0)
    traces = [[f"[{draw.random() ** 0.25:.3f} 1.0]" for _ in range(30)] for _ in range(295)]
    done = curated(rows_of(traces), strategy="select", size=5, order=order, sample=6)
    assert len(done.ids) == 5
    assert len(done.judged) < most * 295 * 30
    assert (done.summary["judged"]["traces"], done.summary["judged"]["steps"]) == (6, 180)
    assert sum(step == 29 for _, step in done.judged) >= 6


def test_drop_fraction_turns_laziness_off(curated):
    done = curated(
        rows_of([["[0.9 0.9]", f"[0.{n} 0.9]"] for n in range(1, 9)]), strategy="select", size=9, drop_fraction=0.25
    )
    assert (done.ids, len(done.judged)) == (["4", "5", "6", "7"], 16)


def test_the_draw_follows_the_seed_and_not_the_order_of_rows(curated):
    rows = rows_of([["[0.9 0.9]"]] * 30)
    first, turned, other = (
        set(curated(order, strategy="select", size=5, seed=seed).ids)
        for order, seed in ((rows, 0), (rows[::-1], 0), (rows, 1))
    )
    assert first == turned != other


def test_the_random_control_draws_anew_for_each_seed_without_a_judge(curated):
    rows = rows_of([["[0.1 0.1]"]] * 30)
    first, second = (curated(rows, strategy="random", size=5, trial_seed=seed) for seed in (0, 1))
    assert (len(first.ids), first.judged) == (5, [])
    assert first.ids != second.ids
    assert second.summary["dataset"].endswith("arms/arm/seed-1/dataset")


def test_the_estimate_reads_past_a_failing_closing_line_as_the_selection_does():
    row = ScoredTrace.of(Trace("a", "Why?", "Add them.\n\nThe answer is 5.", "The sum of two and three is five. " * 9))
    scores = StepScores(["relevance"])
    scores["relevance"] += [0.9, 0.1, 0.9]
    assert Select(SelectSettings(sample=0)).fraction_judged([row], [scores], {"relevance": 0.5}, 10) == 1
