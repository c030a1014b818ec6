"""Benchmark files as people save them."""

import csv
import gzip
import json

import pytest

from casekit import CasekitError, grade
from casekit.benchmarks.catalog import load_benchmarks
from tests.support.scripted_engine import write_jsonl

ASK = {"question": "哪个城市?"}
CITIES = ["Oslo", "Rome", "Bern"]
GPQA = {"Question": "Half?", "Correct Answer": "1", **{f"Incorrect Answer {n}": f"{n}0" for n in (1, 2, 3)}}


@pytest.fixture(params=["jsonl", "csv"])
def load(request, tmp_path):
    def loaded(*rows):
        file = tmp_path / f"my questions.{request.param}"
        if request.param == "jsonl":
            write_jsonl(file, rows)
        else:
            with file.open("w", newline="", encoding="utf-8-sig") as sheet:
                csv.writer(sheet, delimiter=";").writerows([rows[0], *(row.values() for row in rows)])
        return load_benchmarks([str(file)])[0]

    return loaded


@pytest.mark.parametrize(
    "row",
    [
        {"choices": CITIES, "answer": "B"},
        {"Options": CITIES, "Answer": "b"},
        {"choices": [*CITIES, None], "answer": "(B)"},
        {"choices": CITIES, "Correct Answer": "Rome"},
        {"choices": {"C": "Bern", "a": "Oslo", "B": "Rome", "D": None}, "gt": "B"},
        {"choices": {"label": ["B", "A", "C"], "text": ["Rome", "Oslo", "Bern"]}, "answerKey": "B"},
        {"choices": [{"label": label, "text": text} for label, text in zip("ABC", CITIES, strict=True)], "gold": "B"},
        {"A": "Oslo", "B": "Rome", "C": "Bern", "D": None, "answer": "B"},
        {"a": "Oslo", "b": "Rome", "c": "Bern", "answer": "B"},
        {"Option A": "Oslo", "Option B": "Rome", "Option C": "Bern", "answer": "Rome"},
    ],
)
def test_every_way_of_giving_options_asks_the_same(load, row):
    [question] = load(ASK | row).questions
    assert (question.choices, question.gold) == (tuple(CITIES), "B")
    assert question.text.startswith("哪个城市?\n\nA) Oslo\nB) Rome\nC) Bern\n\n")


@pytest.mark.parametrize(
    ("row", "gold"),
    [
        ({"answer": "025"}, "025"),
        ({"answer": 0}, "0"),
        ({"Ground Truth": 7}, "7"),
        ({"answer": 7, "correct": True}, "7"),
        ({"answer": 7, "a": 3, "b": 7}, "7"),
        ({"answer": 7, "choices": None}, "7"),
        ({"solution": r"Add them up, to get \boxed{7}."}, "7"),
    ],
)
def test_the_gold_answer_is_the_right_column(load, row, gold):
    [question] = load(ASK | row).questions
    assert (question.text, question.gold, question.choices) == (ASK["question"], gold, None)


@pytest.mark.parametrize("row", [GPQA, {"Body": "Ann has two", "Question": "Half?", "Answer": 1}])
def test_a_hub_benchmarks_columns_in_another_case_lose_nothing(load, row):
    assert load({name.lower().replace(" ", "_"): value for name, value in row.items()}) == load(row)


def test_a_packed_array_from_pandas_under_a_name_like_an_assignment(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = [ASK | {"answer": 25.0, "choices": float("nan")}, {"question": "Next?", "answer": [1e-5]}]
    (tmp_path / "n=2.jsonl.gz").write_bytes(gzip.compress(json.dumps(rows, indent=1).encode("utf-8-sig")))
    assert [question.gold for question in load_benchmarks(["n=2.jsonl.gz"])[0].questions] == ["25", "0.00001"]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"A": "Oslo", "B": None, "C": "Bern", "answer": "C"}, "option 2 is empty"),
        ({"choices": {"A": "Oslo", "C": "Bern"}, "answer": "C"}, "option 2 is empty"),
        ({"choices": "Oslo, Rome", "answer": "A"}, "not a list of texts"),
        ({"choices": [["Oslo"], ["Rome"]], "answer": "A"}, "not a list of texts"),
        ({"choices": ["Oslo"], "answer": "A"}, "it has 1 options"),
        ({"choices": CITIES, "answer": 1}, "Give its letter"),
        ({"answer": json.loads('"\\frac{1}{2}"')}, "double each backslash"),
        ({"answer": "#DIV/0!"}, "mark for none"),
        ({"answer": "NaN"}, "mark for none"),
        ({"answer": ""}, "no gold answer"),
        ({"question": "x" * 2_000_001, "answer": 1}, "the limit is 2,000,000"),
    ],
)
def test_what_would_be_misread_is_refused_with_its_row(load, row, message):
    with pytest.raises(CasekitError, match=rf"my questions\.\w+, (line 1|row 2): .*{message}"):
        load(ASK | row)


def test_gold_answers_that_nothing_can_match_are_counted(load, caplog):
    load(ASK | {"answer": r"\begin{pmatrix}" + r"\frac12 & " * 40 + r"\end{pmatrix}"})
    assert "prose" not in caplog.text
    load(ASK | {"answer": "We argue by induction on the size. " * 6}, {"question": "Next?", "answer": "east"})
    assert "1 of 2 gold answers are prose" in caplog.text


@pytest.mark.parametrize("cell", ["-1234.50", "-1.2345E+03", "−1234.5", "-1,234.5", "-1\u00a0234.5", "－１２３４．５"])
def test_a_number_as_a_spreadsheet_writes_it_keeps_its_value(load, cell):
    [question] = load(ASK | {"answer": cell}).questions
    assert [grade(f"答案是 {value}。", question.gold).correct for value in (-1234.5, 1234.5)] == [True, False]


def test_decimal_commas_in_a_spreadsheet_are_refused(tmp_path):
    (tmp_path / "fragen.csv").write_text("question;answer\nA?;12,000\nB?;0,125\nC?;1234,5\nD?;1, 2\n")
    with pytest.raises(CasekitError, match="2 gold answers, such as 0,125"):
        load_benchmarks([str(tmp_path / "fragen.csv")])


@pytest.mark.parametrize("gold", ["B", "(b)", "B.", "$B$", "\\textbf{(B)}"])
@pytest.mark.parametrize(
    "asked", [{"question": "Which?\nA) Oslo\nB) Rome"}, {"question": "Which?", "A": "Oslo", "B": "Rome"}]
)
def test_a_gold_letter_is_spelt_alike_wherever_the_options_are(tmp_path, asked, gold):
    (file := tmp_path / "cities.jsonl").write_text(json.dumps(asked | {"answer": gold}))
    [question] = load_benchmarks([str(file)])[0].questions
    assert (question.gold, question.choices) == ("B", ("Oslo", "Rome"))


def test_a_question_about_an_image_is_refused(tmp_path):
    row = {"question": "<image> How many sides?", "images": ["shape.png"], "answer": "3"}
    (file := tmp_path / "shapes.jsonl").write_text(json.dumps(row))
    with pytest.raises(CasekitError, match="only text is read"):
        load_benchmarks([str(file)])
