import pytest

from casekit.data.settings import DataSettings
from casekit.errors import CasekitError
from casekit.judge.labels import read_labels
from tests.support.scripted import write_rows

BASE = {"question": "Why?", "steps": ["a", "b", "c"]}


def read(tmp_path, row, name="labels.jsonl", aspects=()):
    return read_labels(DataSettings(path=write_rows(tmp_path / name, [{**BASE, **row}])), aspects)[0]


@pytest.mark.parametrize(
    ("row", "labels"),
    [
        (
            {"relevance": [1, 0, None], "Coherence": [True, False, True]},
            {"relevance": [1, 0, None], "coherence": [1, 0, 1]},
        ),
        ({"coherence": [[1, 1, 0], [0, None, 0], [1, 0, None]]}, {"coherence": [1, 0, None]}),
        ({"relevance": [1.0, float("nan"), 0.0]}, {"relevance": [1, None, 0]}),
        ({"rating": [1, 0, 1]}, {"relevance": [1, 0, 1]}),
        ({"label": 1}, {"correctness": [1, 0, None]}),
        ({"label": 0}, {"correctness": [0, None, None]}),
        ({"label": -1}, {"correctness": [1, 1, 1]}),
        ({"model_output_solution_first_error_step": 1}, {"correctness": [0, None, None]}),
        ({"model_output_solution_first_error_step": "N/A"}, {"correctness": [1, 1, 1]}),
        ({"error_steps": [2], "classification": "step_contradiction"}, {"coherence": [1, 0, 1]}),
    ],
)
def test_each_form_gives_a_label_for_each_step(tmp_path, row, labels):
    assert read(tmp_path, row).labels == labels


def test_a_spreadsheet_gives_the_same_labels(tmp_path):
    file = tmp_path / "labels.csv"
    file.write_bytes(
        '\ufeffQuestion;Steps;Relevance;answer_correct\r\nWhy?;"[""a"", ""b""]";[1, None];TRUE\r\n'.encode()
    )
    [trace] = read_labels(DataSettings(path=str(file)), [])
    assert (trace.steps, trace.labels, trace.answer_correct) == (("a", "b"), {"relevance": [1, None]}, True)


def test_an_aspect_of_the_recipe_is_read_too(tmp_path):
    assert read(tmp_path, {"brevity": [1, 1, 0]}, aspects=["brevity"]).labels == {"brevity": [1, 1, 0]}


def test_a_planted_step_out_of_range_is_reported(tmp_path, caplog):
    assert read(tmp_path, {"error_steps": [1, 9]}, "x_redundancy.jsonl").labels == {"relevance": [0, 1, 1]}
    assert "step 9 of 3" in caplog.text


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"relevance": [1, 0]}, "2 labels for 3 steps"),
        ({"relevance": [1, -1, 0]}, "holds -1"),
        ({"label": 3}, "not among its 3 steps"),
        ({"label": True}, "not a step's number"),
        ({"error_steps": [1]}, "which aspect"),
        ({}, "no labels"),
        ({"steps": "a b c", "label": 0}, "list of `steps`"),
        ({"question": " ", "label": 0}, "need a `question`"),
        ({"steps": ["a"] * 20_001, "label": 0}, "steps, and the limit"),
    ],
)
def test_a_bad_row_is_named_with_its_cause(tmp_path, row, message):
    with pytest.raises(CasekitError, match=f"labels.jsonl, line 1: .*{message}"):
        read(tmp_path, row)


def test_a_question_is_one_group_however_it_is_typed(tmp_path):
    spellings = ["What is $2 + 2$?", " what is  \\(2+2\\) ? "]
    assert len({read(tmp_path, {"question": question, "label": -1}).group for question in spellings}) == 1


@pytest.mark.parametrize(
    ("name", "rows", "aspect", "failing", "knows_answers"),
    [
        ("mr_math_redundant.jsonl", 198, "relevance", 253, False),
        ("mr_math_invalid.jsonl", 159, "correctness", 83, True),
        ("roscoe_gsm8k.jsonl", 200, "coherence", 82, False),
        ("roscoe_cosmos.jsonl", 194, "relevance", 39, False),
        ("roscoe_esnli.jsonl", 151, "coherence", 18, False),
        ("mr_gsm8k.json", 1418, "correctness", 725, False),
        ("processbench_gsm8k.json", 400, "correctness", 207, True),
        ("processbench_math.json", 1000, "correctness", 594, True),
        ("processbench_olympiadbench.json", 1000, "correctness", 661, True),
        ("deltabench_examples.jsonl", 9, "correctness", 10, True),
        ("deltabench_examples.jsonl", 9, "relevance", 2, True),
        ("prmbench_redundancy.jsonl", 267, "relevance", 478, False),
        ("prmbench_contradiction.jsonl", 267, "coherence", 409, False),
    ],
)
def test_the_public_sets(real_data, name, rows, aspect, failing, knows_answers):
    traces = read_labels(DataSettings(path=str(real_data / "labelled" / name)), [])
    assert (len(traces), sum(trace.labels[aspect].count(0) for trace in traces)) == (rows, failing)
    assert {trace.answer_correct is not None for trace in traces} == {knows_answers}


def section(number, useful, wrong):
    return {"section_number": number, "reasoning_usefulness": useful, "reasoning_correctness": wrong}


def read_sections(tmp_path, info):
    row = {"question": "Why?", "sections": [{"content": text} for text in "abc"], "final_correct": 0}
    path = write_rows(tmp_path / "labels.jsonl", [{**row, "sections_labeled_info": info}])
    return read_labels(DataSettings(path=path), [])[0]


@pytest.mark.parametrize("written", [list, repr])
def test_deltabench_marks_useful_sections_but_wrong_ones(tmp_path, written):
    info = [section(1, "1", "0"), section(2, "0", "1"), section(3, "", ""), section(4, "", "")]
    trace = read_sections(tmp_path, written(info))
    assert (trace.steps, trace.answer_correct) == (("a", "b", "c"), False)
    assert trace.labels == {"relevance": [1, 0, None], "correctness": [1, 0, None]}


def test_a_label_of_a_section_that_is_not_there_is_refused(tmp_path):
    with pytest.raises(CasekitError, match="section 4, but the sections are 1 to 3"):
        read_sections(tmp_path, [section(4, "1", "0")])


def test_a_file_from_pandas_leaves_its_gaps_unlabelled(tmp_path):
    gaps = dict.fromkeys(["coherence", "label", "answer_correct"], float("nan"))
    trace = read(tmp_path, {"relevance": " [1.0, nan, 0.0]", **gaps})
    assert (trace.labels, trace.answer_correct) == ({"relevance": [1, None, 0]}, None)


@pytest.mark.parametrize("row", [{"Answer Correct": " True"}, {"model_output_answer_correctness": "Correct"}])
def test_a_right_answer_is_one_in_any_case(tmp_path, row):
    assert read(tmp_path, {"label": -1, **row}).answer_correct is True


def test_a_glob_may_join_sets_of_different_forms(tmp_path):
    write_rows(tmp_path / "a.jsonl", [BASE | {"relevance": [1, 1, 0]}])
    write_rows(tmp_path / "b.jsonl", [{"Problem": "How?", "model_output_step_format": [["a", 1]], "Relevance": [1]}])
    traces = read_labels(DataSettings(path=str(tmp_path / "*.jsonl")), [])
    assert [(trace.question, trace.steps[0], trace.labels["relevance"]) for trace in traces] == [
        ("Why?", "a", [1, 1, 0]),
        ("How?", "a\n1", [1]),
    ]


def test_columns_may_be_named(tmp_path):
    path = write_rows(tmp_path / "labels.jsonl", [{"Ask": "Why?", "steps": ["a"], "label": 0}])
    assert read_labels(DataSettings(path=path, columns={"question": "Ask"}), [])[0].question == "Why?"
    with pytest.raises(CasekitError, match=r"Ask, steps, label\. Name the right one with data\.columns\.question"):
        read_labels(DataSettings(path=path), [])
    with pytest.raises(CasekitError, match="no column 'Asks'"):
        read_labels(DataSettings(path=path, columns={"question": "Asks"}), [])


@pytest.mark.parametrize("number", [2, 2.0, "2"])
def test_a_sections_number_may_be_spelled_as_exports_spell_it(tmp_path, number):
    labelled = [{"section_number": number, "reasoning_usefulness": "0", "reasoning_correctness": "0"}]
    row = {
        "question": "Why?",
        "sections": [{"content": "One."}, {"content": "Two."}],
        "sections_labeled_info": labelled,
    }
    [trace] = read_labels(DataSettings(path=str(write_rows(tmp_path / "delta.jsonl", [row]))), [])
    assert trace.labels == {"relevance": [None, 0], "correctness": [None, 1]}


@pytest.mark.parametrize("other", [{"label": 1}, {"label": "good"}, {"label": True}, {"rating": 4}, {"rating": [4, 5]}])
def test_beside_the_plain_form_a_common_name_means_something_else(tmp_path, other):
    assert read(tmp_path, {"relevance": [1, 1, 1], **other}).labels == {"relevance": [1, 1, 1]}


def test_a_public_sets_labels_stay_beside_added_ones_in_any_order(tmp_path):
    rows = [BASE | {"coherence": [1, 1, 1], "rating": [1, 0, 1], "label": 1, "contexts": ["A passage."]}] * 300
    path = write_rows(tmp_path / "labels.jsonl", [*rows, rows[0] | {"label": -1}])
    assert read_labels(DataSettings(path=path), ())[0].labels.keys() == {"coherence", "relevance", "correctness"}


def test_raters_lists_count_beside_the_plain_form_and_a_question_is_read_whole(tmp_path):
    row = {"correctness": [1, 1, 1], "rating": [[1, 1, 0], "0", None], "choices": ["x", "y"], "answer_correct": "nan"}
    found = read(tmp_path, row)
    assert (found.labels["relevance"], found.question, found.answer_correct) == (
        [1, 0, None],
        "Why?\n\nA) x\nB) y",
        None,
    )
