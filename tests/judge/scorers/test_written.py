import random

import pytest
from scipy.special import expit

from casekit import Judge
from casekit.engines.base import Failure, Generation
from casekit.engines.tree import Labels
from casekit.judge.scorers.best_of_n import BestOfN, read_lines
from casekit.judge.scorers.reasoning import read_verdict
from tests.support.scripted_engine import written
from tests.support.tiny import CHATML

STEPS = ["ALPHA comes first.", "BETA follows.", "GAMMA ends."]


def reply(text, finish="end"):
    return Generation(text, finish, 1)


def answering(judge, write):
    """The real engine counts tokens, and `write` gives its replies."""
    asked = []

    def generate(prompts, sampling):
        asked.extend(prompts)
        return [(index, reply(write(prompt, index))) for index, prompt in enumerate(prompts)][::-1]

    judge.scorer.engine.generate = generate
    return asked


@pytest.mark.parametrize(
    ("text", "verdict"),
    [
        ("It adds nothing.\nVerdict: No", False),
        ("No doubt about it.\n\n**Verdict:** **Yes**.", True),
        ("Verdict: No. On reflection, my verdict is yes", True),
        ("<think>Verdict: Yes?</think>\nVerdict: No", False),
        ("Because of this.\n\nYes.", True),
        ("<think>Verdict: No</think>I cannot say.", None),
        ("<think>Verdict: No", None),
        ("No step is given here, so I cannot tell.", None),
        ('End with "Verdict: Yes" or "Verdict: No".', None),
        ("Verdict: Yes/No", None),
        ("Verdict: Not sure", None),
        ("Verdict: No significant issues found.", None),
        ("Verdict: right/wrong", None),
        ("Verdict: No\nI believe this verdict is **right**.", False),
        ("Verdict: wrong\nWait. So my final verdict is: right", True),
        ("Verdict: No\n\nOn rechecking, that verdict is right.", False),
        ("<think>Hm.</think><answer>\nIt follows.\nVerdict: Yes\n</answer>", True),
        ("Verdict: Yes no errors", True),
        ("Verdict: No errors found, so yes.", None),
        ("", None),
    ],
)
def test_a_reply_without_a_verdict_is_a_failure_and_never_a_no(text, verdict):
    found = read_verdict(written(text))
    assert isinstance(found, Failure) if verdict is None else found is verdict


def test_a_reply_that_was_cut_off_has_no_verdict():
    assert "max_tokens" in read_verdict(written("Verdict: Yes, unless", "length")).reason


def test_the_reasoning_judge_sees_no_later_step_and_counts_failures(tiny_model):
    judge = Judge(tiny_model(), method="reasoning", max_tokens=50)

    def write(prompt, _):
        text = prompt.messages[0]["content"]
        return (
            "Hmm." if "GAMMA" in text else "Verdict: No" if "BETA" in text and '"Coherent"' in text else "Verdict: Yes"
        )

    asked = answering(judge, write)
    scores = judge.score("Why?", STEPS)
    assert scores == {"relevance": [1.0, 1.0, None], "coherence": [1.0, 0.0, None]}
    assert list(scores.failed) == [2]
    assert [sum(step in prompt.messages[0]["content"] for step in STEPS) for prompt in asked] == [1, 1, 2, 2, 3, 3]


def test_best_of_eight_sees_the_whole_trace_and_votes_on_each_step(tiny_model):
    judge = Judge(tiny_model(), method="best_of_n", aspects="relevance")
    judge.scorer = BestOfN(judge.scorer.engine, judge.scorer.aspects, judge.settings)
    asked = answering(
        judge,
        lambda _, index: "Step 1: Yes\nStep 2: No" if index < 3 else "Step 1: No\nStep 2: Yes" if index < 4 else "?",
    )
    scores = judge.score("Why?", STEPS)
    assert (scores["relevance"], list(scores.failed)) == ([0.75, 0.25, None], [2])
    assert len({prompt.seed for prompt in asked}) == 8
    assert all("GAMMA" in prompt.messages[0]["content"] for prompt in asked)


def test_lines_are_matched_to_steps_by_their_numbers():
    lines = read_lines(written("- **Step 3**: no\n1. Yes, it is\nStep 2: Note that\nStep 9: Yes"), 3)
    assert (lines[0], type(lines[1]), lines[2]) == (True, Failure, False)


@pytest.mark.parametrize("temperature", [0, 1.5])
def test_lists_held_to_form_are_those_of_sampling_a_line_at_a_time(tiny_model, temperature):
    method = Judge(tiny_model(), method="best_of_n", aspects="relevance", temperature=temperature).scorer
    [message] = method.prepare("Why?", STEPS * 2).messages
    chat, expected = method.engine.chat, []
    labels = Labels(*(chat.encode(label)[0] for label in (" Yes", " No")))
    for sample in method.sampled(message, 0):
        text, draw, votes = chat.asking(message, thinking=False), random.Random(sample.seed), []
        for number in range(1, 7):
            text += f"Step {number}:"
            [odds] = method.engine.prompt_log_odds([chat.encode(text)], labels)
            votes.append(draw.random() < expit(odds / temperature) if temperature else odds > 0)
            text += " Yes\n" if votes[-1] else " No\n"
        expected.append(votes)
    assert method.vote([(message, 6)]) == [expected]
    assert len({tuple(votes) for votes in expected}) == 1 if not temperature else len(set(map(tuple, expected))) > 2


def test_a_real_model_that_writes_noise_passes_and_fails_nothing(tiny_model):
    scores = Judge(tiny_model(), method="reasoning", max_tokens=6, samples=2).score("Why?", STEPS)
    assert scores.unjudged == list(scores.failed) == [0, 1, 2]


def test_a_trace_too_long_for_the_whole_trace_judge_is_not_cut(tiny_model):
    scores = Judge(tiny_model(), method="best_of_n", context=600).score("Why?", ["x" * 300] * 3)
    assert scores.unjudged == [0, 1, 2] and "context" in scores.failed[0]


def test_the_drafts_in_a_reply_that_was_cut_off_are_no_votes():
    assert all(
        isinstance(vote, Failure) for vote in read_lines(written("Step 1: Yes\nStep 2: Yes\nWait,", "length"), 2)
    )


def test_no_verdict_is_read_from_a_thinking_that_the_template_opened():
    opens = CHATML + "{% if add_generation_prompt %}<think>\n{% endif %}"
    assert isinstance(read_verdict(written("Verdict: Yes. But wait", chat_template=opens)), Failure)
    assert read_verdict(written("Verdict: Yes?</think>Verdict: No", chat_template=opens)) is False
