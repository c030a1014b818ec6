"""Responses are judged as a pool's rows are, and pass by the same rule."""

from hypothesis import given
from hypothesis import strategies as st

from casekit.data.scored import Verdict
from casekit.data.steps import steps_of
from casekit.data.trace import Trace
from casekit.evaluation.judging import judge_steps
from casekit.evaluation.metrics import solutions_passing
from casekit.evaluation.samples import Sample
from casekit.runs.executors import LOCAL, Executor
from tests.support.scripted import scripted_judge


class Workers(Executor):
    """Runs in this process, and keeps the items that it would have sent to workers."""

    size = 2

    def __init__(self):
        self.sent = []

    def map(self, function, chunks):
        for chunk in chunks:
            self.sent += chunk
            yield function(chunk)


def sample(steps):
    return Sample("sums", 0, "q", 0, question="Why?", attempt="\n\n".join(steps))


def test_workers_get_no_response_whose_scores_are_stored(tmp_path):
    old, new = ["We add the two numbers. [0.9 0.1]"], ["We take one from the other. [0.1 0.9]"]
    judge_steps([sample(old)], scripted_judge(tmp_path), "both", LOCAL)
    samples, workers = [sample(old), sample(new)], Workers()
    judge_steps(samples, scripted_judge(tmp_path), "both", workers)
    assert [(each.question, each.steps) for each in workers.sent] == [("Why?", new)]
    assert [each.passing_steps["relevance"] for each in samples] == [1, 0]


@given(st.lists(st.sampled_from(["[0.9 0.9]", "[0.5 0.9]", "[0.4 0.9]", "[-]"]), max_size=4))
def test_a_response_passes_as_a_trace_does_that_has_no_exempt_step(marks):
    steps = [f"We work out part {number} of the sum. {mark}" for number, mark in enumerate(marks)]
    judge_steps([response := sample(steps)], judge := scripted_judge(), "both", LOCAL)
    passes = judge.score("Why?", steps).passes({"relevance": 0.5})
    assert (solutions_passing([response], "relevance") == [("q", True)]) == passes


def test_a_closing_line_that_fails_counts_against_a_response():
    response = sample(["We add the two numbers, and that gives \\boxed{5}.", "**Final Answer**\n\\boxed{5}"])
    judge = scripted_judge()
    judge.scorer.judge = lambda requests: [
        [Verdict((float("Final" not in step),) * 2) for step in steps[start:stop]]
        for (_, steps), start, stop in requests
    ]
    judge_steps([response], judge, "both", LOCAL)
    assert steps_of(Trace("", "Why?", "", response.attempt), "both").closing == (1,)
    assert solutions_passing([response], "relevance") == [("q", False)]
