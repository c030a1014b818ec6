import pytest

from casekit.engines.base import Failure
from casekit.judge.rubric import RUBRIC, Case, read_ratings, reasoning_score, rubric_prompt
from tests.support.scripted_engine import written

FOUR = "Faithfulness: 4\nCoherence: 4\nUtility: 4\nFactuality: 3"


def test_the_reasoning_score_by_hand():
    ratings = [(4, 4, 4, 3), (2, 2, 3, 2), (1, 1, 1, 1), (5, 5, 5, 5)]
    assert list(map(reasoning_score, ratings)) == [68.75, 31.25, 0, 100]


@pytest.mark.parametrize(
    "reply",
    [
        FOUR,
        "**Factuality:** 3/5\n**Faithfulness**: 4/5\n- coherence: 4\n| Utility | 4 |",
        '{"faithfulness": 4, "coherence": "4", "utility": 4.0, "factuality": 3}',
        "Utility: 2 steps are idle.\n\n" + FOUR,
        "<think>Factuality: 1</think>" + FOUR,
    ],
)
def test_ratings_are_read(reply):
    assert read_ratings(written(reply, "end")) == [4, 4, 4, 3]


@pytest.mark.parametrize("last", ["", "0", "6", "35", "3.5", "3/10", "1-5", "N"])
def test_anything_but_a_level_is_a_failure(last):
    assert read_ratings(FOUR[:-1] + last).reason.endswith("factuality")


def test_ratings_in_unfinished_thinking_do_not_count():
    assert isinstance(read_ratings(written("<think>" + FOUR, "end")), Failure)
    # Where the prompt opens the thinking, only the token limit shows that it is one.
    assert isinstance(read_ratings(written(FOUR + "\nWait, I must lower", "length")), Failure)


def test_the_judge_sees_the_problem_the_trace_the_gold_and_every_level():
    prompt = rubric_prompt(Case("a {problem}", "a trace", "the gold"))
    assert all(text in prompt for text in ("a {problem}", "a trace", "the gold"))
    assert all(f"{n}: {levels[n]}" in prompt for levels in RUBRIC.values() for n in range(1, 6))
