import json

import pytest

from casekit import grade, read_traces
from casekit.curation.answers import Answered, _by_grader, check_answers, check_by_rule
from casekit.data.trace import Trace
from casekit.evaluation.settings import EvaluateSettings
from casekit.evaluation.stage import evaluate
from casekit.runs.folder import Trial
from tests.support.scripted import write_rows
from tests.support.scripted_engine import written


def outcome(answer, gold, question="Find it."):
    [(_, check)] = check_answers([(0, Answered(question, rf"So it is $\boxed{{{answer}}}$.", gold))], None)
    return check.outcome


@pytest.mark.parametrize(
    ("answer", "gold"),
    [
        ("1, 2, 3", r"Hence $\boxed{k < 4}$."),
        (r"k \le 3", "1, 2, 3"),
        ("3m", r"These are all $\boxed{k}$ such that $3 \mid k$."),
        ("(0,1), (1,0)", r"The pairs are \( \boxed{(0,1)} \) and \( (1,0) \)."),
        ("(0,1)", r"The pairs are $\boxed{(0,1)}$ or $(1,0)$."),
        ("(0,1), (1,0)", r"The pairs are $(0,1)$ and $\boxed{(1,0)}$."),
        ("2m+1", "2k-1"),
        (r"\emptyset", "no solutions"),
        ("2k", "all even numbers"),
        ("2k", r"n \equiv 0 \pmod 2"),
        ("1, 3, 5", r"1, 3, \ldots"),
        (r"\emptyset", "无解"),
        (r"\sqrt2", "1.41"),
        ("B", "12"),
        ("2.5", "2,5"),
        ("12", "#DIV/0!"),
        ("12", "n/a"),
        ("Acme Widgets", "Acme Widgets, Inc."),
        ("12", '{"value": "twelve"}'),
    ],
)
def test_a_gold_that_rules_cannot_fully_read_makes_no_answer_wrong(answer, gold):
    assert outcome(answer, gold) == "ungradable"


@pytest.mark.parametrize(
    ("right", "wrong", "gold"),
    [
        ("12", "13", r"There are $\boxed{12}$ ways to pick 3, and we are done."),
        ("12", r"\text{none}", "12"),
        ("1.41", "1.42", "1.41"),
        ("1.41", r"\sqrt3", "1.41"),
        (r"\sqrt8", r"\sqrt7", r"2\sqrt2"),
        ("(1,2)", "(2,1)", "(1,2)"),
        ("x > 3", "x > 4", "x > 3"),
        (r"(3,\infty)", r"(4,\infty)", "x > 3"),
        ("1+x^2", "x^2-1", "x^2+1"),
        ("y=2x", "y=3x", "y=2x"),
        (r"\text{Yes}", r"\text{No}", "yes"),
        ("B", "C", "B"),
        (r"\begin{pmatrix}1\\2\end{pmatrix}", r"\begin{pmatrix}1\\3\end{pmatrix}", r"\begin{pmatrix}1\\2\end{pmatrix}"),
    ],
)
def test_a_plain_gold_still_tells_right_from_wrong(right, wrong, gold):
    assert (outcome(right, gold), outcome(wrong, gold)) == ("right", "wrong")


def test_right_rows_of_s1s_pool_are_not_called_wrong(real_data):
    rows = [json.loads(line) for line in (real_data / "traces/s1_pool_sample.jsonl").read_text().splitlines()]
    cases = [(at, Answered(rows[at]["question"], rows[at]["attempt"], rows[at]["solution"])) for at in (17, 33, 42)]
    assert {check.outcome for _, check in check_answers(cases, None)} == {"ungradable"}


@pytest.mark.parametrize(
    ("trace", "outcome"),
    [
        (Trace("", "Capital of Italy?\nA) Oslo\nB) Rome", "", "The answer is Rome.", "B"), "right"),
        (Trace("", "Capital of Italy?\nA) Oslo\nB) Rome", "", "The answer is Oslo.", "B"), "wrong"),
        (Trace("", "What is 2 + 2?", "", "We have 2+2 = 4", "4", finish_reason="length"), "ungradable"),
    ],
)
def test_options_and_a_cut_count_as_in_evaluation(trace, outcome):
    assert check_by_rule(Answered.of(trace)).outcome == outcome


def test_a_conversation_is_graded_on_all_that_the_user_asked():
    texts = ["Hi", "Hello", "What is 2 + 2?", "4"]
    [trace] = read_traces(
        [{"messages": [{"role": ("user", "assistant")[n % 2], "content": t} for n, t in enumerate(texts)]}]
    )
    assert "What is 2 + 2?" in Answered.of(trace).question


def test_a_graders_draft_is_no_verdict():
    assert _by_grader(written("At first sight, Verdict: wrong. Wait,", "length")).outcome == "ungradable"


@pytest.mark.parametrize(
    ("row", "attempt"),
    [
        ({"choices": ["Oslo", "Rome"], "answer": "B"}, "The answer is Rome."),
        ({"choices": ["Oslo", "Rome"], "answer": "Rome"}, "The answer is B."),
        ({"question": "Capital?\nA) Oslo\nB) Rome", "answer": "b"}, "The answer is Rome."),
        ({"answer": "18"}, "<answer>18 dollars for 9 eggs</answer>"),
        ({"answer": "18"}, "<answer>9 eggs are left. She makes 18 dollars.</answer>"),
    ],
)
def test_a_row_gets_one_grade_wherever_it_is_graded(row, attempt, tmp_path):
    row = {"question": "Capital?", "response": f"<think>Hm.</think>{attempt}", **row}
    [trace] = read_traces([row])
    assert check_by_rule(Answered.of(trace)).outcome == "right"
    settings = EvaluateSettings.parse({"outputs": write_rows(tmp_path / "r.jsonl", [row]), "case": False})
    assert evaluate(settings, None, Trial(tmp_path, "arm", 0)).benchmarks["r"]["outcomes"]["right"] == 1
    assert grade(row["response"], row["answer"], choices=None if row["answer"] == "18" else ["Oslo", "Rome"])


@pytest.mark.parametrize(
    ("row", "outcome"),
    [
        ({"question": "France?\nA) Paris\nB) Rome", "choices": ["Rome", "Paris"], "answer": "Paris"}, "right"),
        ({"choices": ["1", "4", "2"], "answer": "1", "response": "\\boxed{1}"}, "ungradable"),
        ({"options": ["10", "12", "14"], "answer": "12", "response": "\\boxed{13}"}, "wrong"),
        ({"answer": "18", "response": "<answer>18\nShe sells 9 eggs at 2 each.</answer>"}, "right"),
        ({"answer": "4", "response": "<think>Hm.\n\nSo \\boxed{4}.</think>", "finish_reason": "stop"}, "right"),
    ],
)
def test_what_a_row_shows_decides_its_grade(row, outcome):
    [trace] = read_traces([{"question": "Which?", "response": "\\boxed{A}", **row}])
    assert check_by_rule(Answered.of(trace)).outcome == outcome


def test_a_source_of_thinking_alone_is_graded_on_its_last_words():
    rows = [{"question": "2 + 2?", "thinking": f"Hm.\n\nSo \\boxed{{{n}}}.", "gold": "4"} for n in (4, 5)]
    assert [check_by_rule(Answered.of(trace)).outcome for trace in read_traces(rows)] == ["right", "wrong"]
