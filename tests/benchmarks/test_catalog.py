from collections import Counter

import pytest

from casekit import CasekitError
from casekit.benchmarks import catalog
from casekit.benchmarks.catalog import BENCHMARKS, load_benchmarks, name_files
from tests.support.scripted_engine import write_jsonl

GPQA = {"Correct Answer": "truth", **{f"Incorrect Answer {n}": f"decoy {n}" for n in (1, 2, 3)}}
# A made-up row in each Hub data set's columns, and its gold answer.
HUB_ROWS = {
    "math500": ({"problem": "Half?", "solution": r"\boxed{2}", "answer": r"\frac12", "level": 1}, r"\frac12"),
    "aime24": ({"problem": "Half?", "answer": "025"}, "025"),
    "aime25": ({"problem": "Half?", "answer": 70}, "70"),
    "gsm8k": ({"question": "Half?", "answer": "2 / 2 = <<2/2=1>>1\n#### 1,000"}, "1,000"),
    "svamp": ({"Body": "Ann has two", "Question": "Half?", "Answer": 1.0}, "1"),
    "aqua": ({"question": "Half?", "options": ["A)2", "B)1"], "rationale": "", "correct": "B"}, "B"),
    "commonsenseqa": (
        {"question": "Half?", "choices": {"label": ["A", "B"], "text": ["two", "one"]}, "answerKey": "B"},
        "B",
    ),
    "gpqa": ({"Question": "Half?", **GPQA}, "B"),
}


@pytest.fixture
def load(tmp_path):
    return lambda *rows: load_benchmarks([write_jsonl(tmp_path / "mine.jsonl", rows)])[0].questions


@pytest.mark.parametrize("name", BENCHMARKS)
def test_each_benchmark_is_read_in_its_hub_columns(name, tmp_path, monkeypatch):
    row, gold = HUB_ROWS[name]
    file, asked, load_rows = write_jsonl(tmp_path / "hub.jsonl", [row]), [], catalog.load_rows

    def from_hub(source):
        asked.append(source.path)
        return load_rows(type(source)(path=file))

    monkeypatch.setattr(catalog, "load_rows", from_hub)
    (benchmark,) = load_benchmarks([name])
    (question,) = benchmark.questions
    assert set(asked) == {BENCHMARKS[name].path}
    assert "Half?" in question.text
    assert (question.gold, benchmark.gated) == (gold, name == "gpqa")


def test_the_gate_says_how_to_pass_it(monkeypatch):
    def refuse(source):
        raise CasekitError("401: run `hf auth login`")

    monkeypatch.setattr(catalog, "load_rows", refuse)
    with pytest.raises(CasekitError, match=r"(?s)hf auth login.*gpqa=FILE"):
        load_benchmarks(["gpqa"])


def test_gpqa_golds_are_spread_over_the_letters_and_follow_from_the_question(load):
    rows = [{"Question": f"Question {n}?", **GPQA} for n in range(200)]
    questions = load(*rows)
    assert all(30 < count < 70 for count in Counter(question.gold for question in questions).values())
    assert all(f"{question.gold}) truth" in question.text for question in questions)
    assert load(*rows[::-1]) == questions[::-1]


def test_brackets_in_choices_are_kept(load):
    texts = ["[1,1'-biphenyl]-4-ol", "bicyclo[2.2.1]heptane", "[title] (a)", "A) 3"]
    (question,) = load({"Question": "Which [2+2]?", **dict(zip(GPQA, texts, strict=True))})
    assert sorted(question.choices) == sorted(texts)
    assert all(text in question.text for text in [*texts, "[2+2]"])
    (question,) = load({"question": "Which?", "options": ["A)(a + b)(a - b)", "B)B) [0, 1]"], "correct": "A"})
    assert question.choices == ("(a + b)(a - b)", "B) [0, 1]")


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([{"text": "Half?", "answer": 1}], "needs a `question` and an `answer` column"),
        ([{"question": "A?", "answer": 1}, {"question": "B?", "answer": None}], "line 2.*no gold answer"),
        ([{"question": " ", "answer": 1}], "line 1.*the question is empty"),
        ([{"question": "A?", "answer": 1}, {"question": "A?", "answer": 2}], "line 2.*another answer"),
        ([{"question": "A?", "choices": ["1", "0"], "answer": 1}], "Give its letter, A to B"),
    ],
)
def test_a_bad_file_names_its_fault(load, rows, message):
    with pytest.raises(CasekitError, match=message):
        load(*rows)


def test_entries_name_a_benchmark_a_file_or_both(tmp_path):
    file = write_jsonl(tmp_path / "mine.jsonl", [])
    named = name_files(["aime24", "openai/gsm8k", file, f"math500={file}"])
    assert named == {"aime24": None, "gsm8k": None, "mine": file, "math500": file}
    with pytest.raises(CasekitError, match="Did you mean 'math500'"):
        name_files(["MATH-500"])
    with pytest.raises(CasekitError, match="Two benchmarks are named 'mine'"):
        name_files([file, f"mine={file}"])


def test_every_real_file_loads_whole(real_data):
    loaded = load_benchmarks(sorted(map(str, (real_data / "benchmarks").glob("*.jsonl"))))
    assert [len(benchmark.questions) for benchmark in loaded] == [30, 30, 254, 1221, 1319, 500, 1000]
