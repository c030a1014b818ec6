import multiprocessing
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from casekit import CasekitError, grade
from casekit.benchmarks import time_limit
from casekit.benchmarks.equivalence import same_answer

RIGHT = [
    # Where the answer stands.
    ("Final Answer: **73**", "73"),
    ("**Final Answer:** 73", "73"),
    ("**Final Answer**\n\n73", "73"),
    ("### Final Answer:\n$$\n\\frac{3}{4}\n$$", "0.75"),
    (r"\dfrac{9}{7}", r"\frac{9}{7}"),
    (r"Final Answer: \dfrac{9}{7}", r"\frac97"),
    (r"So the probability is \dfrac{9}{17}.", "9/17"),
    ("Final Answer: The final answer is $x^2+1$. I hope it is correct.", "1+x^2"),
    ("The answer is 18 eggs a day for 3 days.", "18"),
    ("The answer is 3 + 4 = 7 apples.", "7"),
    ("The answer is 12. Let me check: 3 times 4 is 12, and 12 over 2 is 6.", "12"),
    ("The answer is 5.\n\nCheck: 5 * 2 = 10", "5"),
    ("Answer: 5\n\nExplanation: we took 2 from 7, as in step 1.", "5"),
    ("Answer: Let x be 3.\nThen y is twice that.\nSo y is 6.", "6"),
    ("Answer: 2 + 1 = 3\nThen we double it.\nSo she has 6.", "6"),
    ("Answer:\n1. Add 2 and 1.\n2. Double it, which gives 6.", "6"),
    ("**Answer:** After 3 weeks she has **42** apples in 2 baskets.", "42"),
    ("She pays $5 for the pen and $6 for the ink, so she pays $11.", "11"),
    ("She pays $5 and then $6.50, a total of $11.50 (in 2 shops).", "11.5"),
    ("The pen costs $5, the ink $6, and the total is $5 + $6 = $11.", "11"),
    ("3 + 4 = <<3+4=7>>7\n#### 7", "It is 3 + 4.\n#### 7"),
    ("#### 1. Add\n3 + 4 = 7\nSo she has 7.", "7"),
    ("3 + 4 = 7\nA: 7", "7"),
    ("<answer>42</answer> took 3 steps", "42"),
    ("The temperature is -5 degrees.", "-5"),
    ("He reads pages 3-5", "5"),
    ("So she has 7 apples. I hope this helps!", "7"),
    ("14 + 20 = 34. So she spends 34 hours in 4 weeks.", "34"),
    ("36 / 3 = 12. So he paints 3 walls in 12 hours.", "12"),
    ("Therefore $ x = 2\\sqrt{3} $.", r"\sqrt{12}"),
    ("The roots are:\n\\[\n1 + \\sqrt2, 1 - \\sqrt2.\n\\]", r"1 \pm \sqrt2"),
    ("So the point is (3, -4).", "(3,-4)"),
    ("The roots are $x = 1$ and $x = -2$.", "-2,1"),
    ("The answer is 2x + 3.", "3+2x"),
    ("The answer is 2 1/2.", "2.5"),
    ("The answer is x = 5.", "5"),
    ("The answer is: 1,000.", "1000"),
    ("答案是42。", "42"),
    ("Yes.", "yes"),
    ("Thus there are 5 ways.\n\nNote that step 2 is the key.", "5"),
    ("The answer is 5.\n\nQ: What is 2+2?\nA: 4", "5"),
    ("The answer is Evelyn.", r"\text{Evelyn}"),
    ("She ran 3 miles, so the fastest is **Evelyn**.", r"\text{Evelyn}"),
    ("It is 3 times 4, so the answer is no, it is not prime.", "No"),
    (r"First \boxed{3}, but that was wrong, so \boxed{4}", "4"),
    (r"\boxed{3}. Wait, that is wrong. Final answer: 4", "4"),
    (r"\boxed{4}. The final answer is in the box above, after 3 steps.", "4"),
    (r"\boxed{4}. Put the answer in \boxed{}.", "4"),
    (r"$\boxed 4$", "4"),
    (r"\fbox{4}", "4"),
    (r"\boxed{\boxed{4}}", "4"),
    (r"$\boxed{1}$ and $\boxed{-2}$", "-2,1"),
    ("$$\\boxed{1}$$\n$$\\boxed{-2}$$", "-2,1"),
    (r"One root is \boxed{1}, while the other root is \boxed{-2}.", "-2,1"),
    (r"\boxed{\frac12} or \boxed{0.5}", "0.5"),
    (r"\boxed{\{1,2\}}", "2,1"),
    ("<think>\\boxed{3}</think>\\boxed{4}", "4"),
    ("Maybe \\boxed{3}.\n</think>\nIt is 4.", "4"),
    ("<|im_start|>think\n\\boxed{3}\n<|im_start|>answer\nAnswer: 4", "4"),
    ("The answer is 4<|im_end|>", "4"),
]
SAME = [
    ("25", "025"),
    ("18.00", 18),
    ("145", 145.0),
    ("0.00001", 1e-5),
    ("0.5", Fraction(1, 2)),
    ("0", 0),
    (r"4.5 \times 10^{33}", "4.5e33"),
    ("10080", r"10,\!080"),
    ("10{,}000", "10000"),
    (r"\$1,234.50", "1234.5"),
    (r"1\,000\,000", "10^6"),
    (r"3 \text{ million}", "3000000"),
    ("90°", r"90^\circ"),
    (r"90^{\circ}", "90"),
    (r"25\%", "25"),
    (r"12.5\%", "12.5"),
    (r"25\%", "0.25"),
    (r"15\text{ cm}^2", r"15\mbox{ cm}^2"),
    (r"15 \, \mathrm{m}/\mathrm{s}", "15"),
    ("15 square feet", "15"),
    ("5 m", "5"),
    (r"12\pi \text{ units}", r"12 \pi"),
    (r"\text{12 apples}", "12"),
    (r"\textbf{(113)}", "113"),
    (r"\mathbf{113}", "113"),
    (r"5^{\text{th}}", "5"),
    ("three", "3"),
    ("2√3", r"\sqrt{12}"),
    ("sqrt(2)/2", r"\frac{1}{\sqrt2}"),
    ("−π/6", r"-\frac{\pi}{6}"),
    ("0.333333", r"\frac13"),
    (r"\frac{1}{3} \approx 0.33", r"\frac13"),
    (r"\frac{9}{5}", r"1\frac{4}{5}"),
    (r"\frac12 + \frac14", r"\frac34"),
    (r"3+2\sqrt2, 3-2\sqrt2", r"3 \pm 2\sqrt{2}"),
    (r"1 \text{ or } -2", "-2,1"),
    (r"x = 1, x = -2", "-2,1"),
    ("x > 5", r"(5,\infty)"),
    ("[-2, 7]", r"x \in [-2,7]"),
    ("2x+3", "y = 2x + 3"),
    ("-5x+7y-11z-4=0", "5x - 7y + 11z + 4 = 0"),
    (r"2\mathrm{i}+1", "1+2i"),
    ("52", "52_8"),
    ("52_{8}", "52_8"),
    (r"\text{East}", r"\text{east}"),
    (r"4:30 \text{ PM}", r"\text{4:30 p.m.}"),
    (r"\begin{bmatrix} \frac15 \\ -3.6 \end{bmatrix}", r"\begin{pmatrix} 1/5 \\ -18/5 \end{pmatrix}"),
    ("(-7, 16, 5)", r"\begin{pmatrix} -7 \\ 16 \\ 5 \end{pmatrix}"),
    (r"\left(3,\ \frac{\pi}{2}\right)", r"$(3, \pi/2)$"),
    ("a_1 + a_2", "a_2+a_1"),
    (r"x<2 \text{ or } x>3", r"(-\infty, 2) \cup (3, \infty)"),
    (r"-2 \le x \le 7", r"x \in [-2,7]"),
    (r"1.1\overline{6}", r"\frac76"),
    (r"\cos 60^\circ", "1/2"),
    (r"\text{The answer is } 5", "5"),
    (r"\textbf{(B)}\ 42", "42"),
    (r"\text{(B) ellipse}", r"\text{ellipse}"),
    (r"1.5 \text{ m/s}^2", "1.5"),
    (r"20^\circ \text{C}", "20"),
    (r"\emptyset", r"\varnothing"),
    (r"\frac{1}{2}mv^2", r"\frac{1}{2} mv^2"),
]
DIFFERENT = [
    ("5", "-5"),
    ("0.33", r"\frac13"),
    ("3.14", r"\pi"),
    ("0.0000001", "0.0000002"),
    (r"1 \times 10^{-9}", r"2.5 \times 10^{-9}"),
    ("0.0000001", "0"),
    ("2^{200}+1", "2^{200}"),
    ("2", "2t"),
    ("2ab", "2"),
    ("2 m", "2 k"),
    ("12", r"12\pi"),
    ("1, 2", "12"),
    ("1, 200", "1200"),
    ("(1,200)", "1200"),
    ("(2,1)", "(1,2)"),
    (r"[2,\infty)", r"(2,\infty)"),
    ("52_9", "52_8"),
    ("42", "52_8"),
    ("a_1", "a_2"),
    ("(-2,1)", "1,-2"),
    (r"\sin 30^\circ", r"\sin 30"),
    ("2 xy", "2 xz"),
    (r"2\mathbf{v}", "2"),
    ("2:15", "4:30"),
    (r"\text{seat}", r"\text{east}"),
    (r"\text{odd}", r"\text{even}"),
    (r"4:30 \text{ a.m.}", r"\text{4:30 p.m.}"),
    (r"3 \text{ or } 4", "4"),
    (r"3 \text{ or more}", "3"),
    ("x > 5", "5"),
    (r"3 \text{ million}", "3000"),
]
CHOSEN = [
    ("B", "B"),
    ("(b)", "B"),
    ("**B.** Paris", "B"),
    ("B) Paris\n\nIt has been the capital for long.", "B"),
    ("Answer: C", "C"),
    ("x = 4\nANSWER C", "C"),
    ("**Answer:** (C) 42", "C"),
    ("**Final Answer**\n\nC", "C"),
    ("The correct answer is:\n\n**D) a mall**", "D"),
    ("The answer is A because it is the only one.", "A"),
    ("The answer is (B). Vitamin C and plan D do not matter. I think", "B"),
    ("The answer is B, not C.", "B"),
    ("The answer is B, a library.", "B"),
    ("The answer is B and I am sure.", "B"),
    ("The answer to the question is option E.", "E"),
    ("The answer is 42 (option C).", "C"),
    ("The answer is A. No, wait. The answer is D.", "D"),
    ("The answer is not A.\nThe best option is C.", "C"),
    (r"\boxed{\text{(C)}}", "C"),
    (r"\boxed{\textbf{(C) } 42}", "C"),
    (r"\boxed{C) 5\sqrt3}", "C"),
    (r"The answer is $\boxed{b}$", "B"),
    (r"We get \boxed{42}, which is option D.", "D"),
    ("Option B is correct, while option C is too large.", "B"),
    ("I choose B. Option A is small and option C is large.", "B"),
    ("Answer: Option A suggests rain. Option B suggests sun. So option B fits.", "B"),
    ("Jawabannya adalah A karena ia lapar.", "A"),
    ("So I would choose (D).", "D"),
    ("A) too small\nB) fits\nC) too large\n\nB", "B"),
    ("The speed is 42, which corresponds to option C.", "C"),
    ("<think>Answer: A</think>Answer: B", "B"),
]
UNCHOSEN = [
    "",
    "I do not know.",
    "A car moves at 60 km/h.",
    "Answer: A car moves at 60 km/h.",
    "The answer is I think unclear.",
    "It is rich in vitamin C",
    "The triangle has vertices A, B and C.",
    "So we need P(A).",
    "The answer is A or B.",
    "The answer is (A) and (C).",
    "Answer: A, B",
    r"\boxed{A} or \boxed{B}",
    "The answer is not (A).",
    "We can rule out option A.",
    "A) 1\nB) 2\nC) 3\nD) 4",
    "Answer:\nA) too small\nB) too large",
    "The answer is D-glucose.",
    r"\boxed{42}",
    'End your response with "Answer: X"',
]


@pytest.mark.parametrize(("response", "gold"), RIGHT)
def test_the_stated_answer_is_found(response, gold):
    assert grade(response, gold).outcome == "right"
    assert not grade(response, "987").correct


@pytest.mark.parametrize(("answer", "gold"), SAME)
def test_one_value_in_two_notations(answer, gold):
    assert grade(rf"So it is $\boxed{{{answer}}}$.", gold).correct


@pytest.mark.parametrize(("answer", "gold"), DIFFERENT)
def test_values_that_only_look_alike(answer, gold):
    assert grade(rf"So it is $\boxed{{{answer}}}$.", gold).outcome == "wrong"


@pytest.mark.parametrize(
    "response",
    [r"\boxed{3} or \boxed{4}", "The answer is 3 or 4.", "It is either 3 or 4.", "The answer is not 4.", "3/4", "-4"],
)
def test_mentioning_the_gold_answer_is_not_giving_it(response):
    assert not grade(response, "4").correct


@pytest.mark.parametrize(("response", "letter"), CHOSEN)
def test_the_chosen_letter_is_found(response, letter):
    assert grade(response, letter).correct
    assert grade(response, "A" if letter != "A" else "B").outcome == "wrong"


@pytest.mark.parametrize("response", UNCHOSEN)
def test_no_choice_is_not_a_and_a_stray_capital_is_no_choice(response):
    assert {grade(response, letter).outcome for letter in "ABCD"} == {"unparseable"}


def test_an_option_may_be_named_by_its_text():
    choices = ["E. coli", "42", "B cells", "A"]
    named = {"Answer: E. coli": "A", r"\boxed{42}": "B", "The answer is B cells.": "C", "Answer: A": "A"}
    assert {response: grade(response, "A", choices=choices).answer for response in named} == named
    assert grade(r"\boxed{\frac{1}{2} \text{ km}}", "B", choices=["2 km", "0.5 km"]).correct
    assert grade("Answer: E", "A", choices=choices).outcome == "unparseable"


@pytest.mark.parametrize("opening", ["<think>\n", "<|im_start|>think\n", "<|begin_of_thought|>"])
def test_a_tentative_answer_in_unfinished_thinking_is_not_graded(opening):
    assert grade(opening + r"The answer is \boxed{4}. But wait", 4).outcome == "cut_off"


def test_an_answer_only_in_the_thinking_does_not_count():
    assert grade(r"<think>\boxed{4}</think>I cannot tell you that.", 4).outcome == "unparseable"


def test_a_response_that_ran_out_of_tokens_needs_a_marked_answer():
    assert grade("We add 1 and 3, which makes 4\nThen we", 4, cut_off=True).outcome == "cut_off"
    assert grade("The answer is 4", 4, cut_off=True).outcome == "cut_off"
    assert grade(r"\boxed{4", 4, cut_off=True).outcome == "cut_off"
    assert grade(r"\boxed{4}. Again and again and", 4, cut_off=True).outcome == "right"


def test_a_null_response_is_unparseable_and_a_null_gold_is_an_error():
    assert grade(None, 4).outcome == "unparseable"
    for gold in (None, " ", float("nan")):
        with pytest.raises(CasekitError, match="no gold answer"):
            grade("4", gold)


def test_a_hostile_expression_is_stopped_and_grading_goes_on(monkeypatch, caplog):
    monkeypatch.setattr(time_limit, "SECONDS", 0.5)
    assert grade(r"\boxed{9^{9^{9^{9}}}+x}", "x+1").outcome == "unparseable"
    assert "time limit" in caplog.text
    monkeypatch.undo()
    assert grade(r"\boxed{x+x+7}", "7+2x").correct


@pytest.mark.parametrize(
    "piece", ["\\boxed{", "{", "$", "\\(", "\\[", "1,", "9", " ", "\n", "answer is ", "**", "(A) ", "\\boxed{1} and "]
)
def test_a_degenerate_loop_gets_a_grade(piece):
    # A scan that took quadratic time would hang here.
    assert not grade(piece * 60_000, "77").correct
    assert not grade(piece * 60_000, "J").correct


@settings(max_examples=150)
@given(st.lists(st.sampled_from([*"{}$\\(),.:*\n A1-", "\\boxed{", "answer is", "####", "</think>", "\ud800"])))
def test_any_text_gets_a_grade(pieces):
    assert not grade("".join(pieces), "J").correct
    assert not grade("".join(pieces), "banana split").correct


@settings(max_examples=60)
@given(st.fractions(-50, 50, max_denominator=40), st.fractions(-2, 2, max_denominator=2), st.sampled_from([2, 7]))
def test_plain_numbers_are_compared_as_math_verify_does(value, offset, places):
    answer, other = f"{float(value):.{places}f}", value + offset
    gold = rf"\frac{{{other.numerator}}}{{{other.denominator}}}"
    assert same_answer(answer, gold) == time_limit.verify_in_time(answer, gold)


def test_threads_get_their_own_verdicts():
    cases = [(rf"\boxed{{x+{n}+y}}", f"y+x+{n - n % 2}") for n in range(24)]
    with ThreadPoolExecutor(2) as threads:
        assert list(threads.map(lambda case: grade(*case).correct, cases)) == [True, False] * 12


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_process_does_not_share_its_parents_verifier():
    assert grade(r"\boxed{z+z}", "2z").correct
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply(grade, (r"\boxed{z+z+z}", "3z")).correct
    assert not grade(r"\boxed{z+z}", "4z").correct


def test_a_script_needs_no_main_guard(tmp_path):
    script = tmp_path / "script.py"
    script.write_text("from casekit import grade\nprint(grade('The answer is $x+x$.', '2x').correct)\n")
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, check=True)
    assert (done.stdout, done.stderr) == ("True\n", "")


def test_a_closed_thinking_that_ends_on_its_answer_is_graded_as_in_an_evaluation():
    assert grade("<think>6*8.\n\nThe answer is 48.</think>", 48).correct


@pytest.mark.parametrize(
    ("inside", "gold"),
    [
        ("3个人每人6个苹果。所以一共有18个。", 18),
        ("18\nShe sells 9 at 2 each.", 18),
        ("No. It is not prime.", "No"),
        ("3/4\nThere are 3 red out of 4.", "3/4"),
        ("**18**\nShe sells 9 at $2.", 18),
        ("$x=9$\nSo she makes 18 dollars.", 18),
    ],
)
def test_answer_tags_mark_only_a_bare_answer(inside, gold):
    assert grade(f"<think>Hm.</think><answer>{inside}</answer>\n", gold).correct
