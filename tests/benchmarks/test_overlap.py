import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from casekit import read_traces
from casekit.benchmarks.catalog import load_benchmarks
from casekit.benchmarks.gated import GatedText
from casekit.benchmarks.overlap import Copies, SharedWords
from casekit.benchmarks.questions import Question
from casekit.data.labelled import is_labelled

STOCK = "The probability is $\\frac{m}{n}$, where $m$ and $n$ are relatively prime positive integers. Find $m+n$."
URN = (
    f"An urn holds 14 red and 9 green marbles, of which Tess draws 3 without looking and hopes for one colour. {STOCK}"
)
SHORT = "What is the remainder when $2^{61}$ is divided by 13?"
CHINESE = "一个长方形的周长是36厘米，长比宽多4厘米，求这个长方形的面积是多少平方厘米。"
QUESTIONS = [Question(text, "1") for text in (URN, SHORT, CHINESE, "Compute $17^2$.")]


@pytest.mark.parametrize(
    ("text", "number"),
    [
        (URN.upper().replace("$", " ").replace("\\FRAC{M}{N}", "m/n"), 0),
        (URN.replace("\\frac", "\\dfrac").replace(". The", ".\n[asy] draw((0,0)--(1,1)); [/asy] The"), 0),
        (f"Solve this contest problem, and box the result.\n\n{URN}\n\nThink it through first.", 0),
        (URN.replace("Tess", "Omar").replace("14", "15"), 0),
        (URN.replace(STOCK, "The probability is $\\frac{m}{n}$, where $m$ and $n$ are coprime. What is $mn$?"), 0),
        (f"Here are many problems for a long and rainy afternoon at home with nothing else to do. {SHORT}", 1),
        (CHINESE.replace("，", ", "), 2),
        ("compute \\(17^{2}\\)", 3),
        (f"Two dice are thrown, and we hope for a prime total. {STOCK}", None),
        (SHORT.replace("13", "7"), None),
        ("Compute $17^2 + 19^2 - 23^2$.", None),
        ("Return your answer in a box. Compute $17^2$. Be brief.", 3),
        ("", None),
    ],
)
def test_copies_are_found_however_they_are_set_and_stock_phrases_are_not(text, number):
    match = Copies(QUESTIONS).find(text)
    assert (match and QUESTIONS.index(match.question)) == number


def test_the_passage_is_the_part_that_matches():
    assert Copies(QUESTIONS).find(f"Warm up first\n{SHORT}\nThen rest.").passage == SHORT


def test_s1s_rule_is_any_eight_words():
    rule = SharedWords(QUESTIONS)
    assert rule.find(f"Two dice are thrown. {STOCK.upper()}".replace("FRAC", "frac")).question.text == URN
    assert [bool(rule.find(" ".join(URN.split()[3 : 3 + words]))) for words in (7, 8)] == [False, True]


def test_an_instruction_that_a_benchmark_repeats_neither_makes_nor_hides_a_match():
    preface = (
        "You sit an examination. Read with care, show all of your working, and state any theorem that you use. " * 3
    )
    story = "{0} walks {1} miles to market with {2} geese, sells {1} of them to {0}'s aunt and buys {2} hens for {0}."
    stories = [story.format(name, n, n + 20) for n, name in enumerate(["Al", "Bo", "Cy", "Di", "Ed"])]
    rule = Copies([Question(preface + each, "1") for each in stories])
    assert rule.find(preface + "Name the longest river.") is None
    assert rule.find(stories[2]).question.text == preface + stories[2]


def test_a_bare_stem_is_known_by_its_options():
    text = "Which is true?\n\nA) owls hunt by night\nB) moles see far\n\nEnd your response with a letter."
    rule = Copies([Question(text, "A", ("owls hunt by night", "moles see far"))])
    assert rule.find("Which is true? (A) Owls hunt by night (B) Moles see far")
    assert rule.find("which is true")
    assert not rule.find("Which is true?\nA) 2 > 3\nB) 3 > 2")


texts = st.lists(st.sampled_from(["a b c", "a", "b", "c d e f", "1", "2 3", "+"]), max_size=20).map(" ".join)


@given(st.lists(texts, min_size=1, max_size=8), texts, st.integers(0, 9))
@settings(max_examples=100)
def test_the_index_finds_what_comparing_with_every_question_does(known, other, cut):
    rule = Copies([Question(text, "1") for text in known])
    for text in (other, known[0][cut:] + other, known[0]):
        assert rule.find_all(text) == rule.find_plainly(text)


def test_s1ks_copies_of_math500(real_data):
    [benchmark] = load_benchmarks([str(real_data / "benchmarks/math500.jsonl")])
    rows = [json.loads(line) for line in (real_data / "traces/s1k_questions.jsonl").read_bytes().splitlines()]
    copies, eight_words = (
        {int(row["id"]) for row in rows if rule.find(row["question"])}
        for rule in (Copies(benchmark.questions), SharedWords(benchmark.questions))
    )
    # 498 is the contest's wording of a problem whose last sentence MATH-500 changed.
    assert copies == {81, 124, 181, 498}
    assert len(eight_words) >= 75


@pytest.mark.parametrize("rule", [Copies, SharedWords])
@pytest.mark.parametrize("form", ["{}. {}", "({}) {}", "{}) {}"])
def test_a_question_that_lists_its_own_options_is_matched_by_its_stem(rule, form):
    asked = "A train leaves the depot at noon and stops at every third station. How many stops does it make in all?"
    options = "".join(f"\n{form.format(letter, number)}" for number, letter in enumerate("ABCD", 1))
    finder = rule([Question.of(asked + options, "B")])
    assert finder.find(asked) and finder.find(asked + options)
    assert not finder.find("How many moons has Mars?" + options)


def test_a_gated_question_is_known_in_another_typesetting(tmp_path):
    (tmp_path / "gpqa.jsonl").write_text(json.dumps({"question": URN, "answer": "1"}))
    gated = GatedText(tmp_path, [str(tmp_path / "gpqa.jsonl")])
    assert gated.covers({"id": "1", "question": URN.replace("\\frac", "\\dfrac").replace("Find", "What is")})
    assert not gated.covers({"id": "2", "question": SHORT})


def test_a_file_whose_rows_name_gpqa_is_gated(tmp_path):
    for source in ("GPQA", "mine"):
        (tmp_path / "b.jsonl").write_text(json.dumps({"question": URN, "answer": "1", "source": source}))
        assert load_benchmarks([str(tmp_path / "b.jsonl")])[0].gated == (source == "GPQA")


def test_short_sums_differ_by_their_signs_and_every_copied_question_is_found():
    product, longer = Question("What is 10 * 25?", "1"), Question(f"{URN} Give it in lowest terms.", "1")
    copies = Copies([product, QUESTIONS[0], longer])
    assert copies.find("What is $10 \\times 25$?") and not copies.find("What is 10 / 25?")
    assert Copies([Question("Compute $17\\cdot23$.", "1")]).find("Compute $17 \\cdot 23$.")
    assert {match.question for match in copies.asked_in(longer.text)} == {QUESTIONS[0], longer}


@pytest.mark.parametrize("path", ["pile", "pile/*.jsonl", "pile/gpqa_diamond.jsonl"])
def test_only_the_rows_of_a_folders_gated_file_are_gated(tmp_path, path):
    (tmp_path / "pile").mkdir()
    for name in ("gpqa_diamond", "maths"):
        (tmp_path / f"pile/{name}.jsonl").write_text(json.dumps({"question": name[0], "response": "So."}))
    gated = {trace.question: is_labelled(trace.columns) for trace in read_traces(str(tmp_path / path))}
    assert gated["g"] and not gated.get("m")


def test_an_empty_column_of_gpqas_gates_no_row():
    assert [is_labelled({"Incorrect Answer 3": value}) for value in ("Helium", None)] == [True, False]


def test_a_short_question_is_found_with_its_options_in_another_order():
    copies = Copies([Question.of("Where do owls live?", "A", ["barn", "sea", "oven"])])
    assert copies.find("Where do owls live?\n\nA) oven\nB) barn\nC) sea")
