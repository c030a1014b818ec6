import pytest
from datasets import load_dataset

from casekit import CasekitError, read_traces
from tests.support.scripted import scripted_judge

ROW = {
    "id": "a",
    "question": "Why?",
    "thinking": "Good  one.\r\n\r\nAside [0.1 0.9].\r\n\r\nUnjudged [-].",
    "attempt": "Leap [0.9 0.3].\n\nSound  step.\n\nSo \\boxed{5} [0.2 0.2].\n\nChatter [0.1 0.1].\n\nBye [0.1 0.1].",
    "answer": "5",
    "topic": "sums",
    "relevance": "theirs",
}


def test_pruning_keeps_the_rest_byte_for_byte_and_records_why(curated):
    done = curated([ROW])
    [row] = done.rows
    assert row["thinking"] == "Good  one.\r\n\r\nUnjudged [-]."
    assert row["attempt"] == "Sound  step.\n\nSo \\boxed{5} [0.2 0.2].\n\nBye [0.1 0.1]."
    assert row["relevance"] == [0.9, None, 0.9, 0.2, 0.1]
    assert sum(row["step_lengths"]) == len(row["thinking"] + row["attempt"])
    assert (row["gold"], row["topic"], row["source_relevance"]) == ("5", "sums", "theirs")
    assert row["messages"][1]["content"] == f"<think>\n{row['thinking']}\n</think>\n\n{row['attempt']}"
    assert [(each["action"], each["step"], each["aspect"], each["score"]) for each in done.decisions] == [
        ("prune_step", 1, "relevance", 0.1),
        ("prune_step", 3, "coherence", 0.3),
        ("prune_step", 6, "relevance", 0.1),
        ("spare_step", 5, "relevance", 0.2),
        ("spare_step", 7, "relevance", 0.1),
    ]
    assert done.decisions[0]["text"] == "Aside [0.1 0.9].\r\n\r\n"
    assert [done.summary[key] for key in ("steps_in", "steps_out", "steps_without_verdict")] == [8, 5, 1]


@pytest.mark.parametrize(
    ("response", "kept"),
    [
        ("Junk [0 0].\n\nThe answer is 4 [0 0].\n\nJunk [0 0].\n\nEnd.", "The answer is 4 [0 0].\n\nEnd."),
        ("Junk [0 0].\n\nDie Antwort ist 4 [0 0].\n\nEnde.", "Die Antwort ist 4 [0 0].\n\nEnde."),
        ("The answer is 5 [0 0].\n\nNo, the answer is 4 [0 0].\n\nEnd.", "No, the answer is 4 [0 0].\n\nEnd."),
        ("<think>Junk [0 0].\n\n\\boxed{4} [0 0].\n\nJunk [0 0].\n\nCut [0 0]", "\\boxed{4} [0 0].\n\nCut [0 0]"),
        ("<think>Maybe \\boxed{3} [0 0].</think>It is 4 [0 0].", "It is 4 [0 0]."),
        (
            "Junk [0 0].\n\nThe answer is 3 [0 0].\n\nQuestion: 3 + 4? [0 0]\n\nThe answer is 7 [0 0].",
            "The answer is 3 [0 0].\n\nQuestion: 3 + 4? [0 0]\n\n",
        ),
    ],
)
def test_the_final_answer_is_never_pruned(curated, response, kept):
    [row] = curated([{"question": "Why?", "response": response}], keep_cut_off=True).rows
    assert row["thinking"] + row["attempt"] == kept


def test_a_part_that_is_not_judged_is_untouched_and_the_shares_say_so(curated):
    row = {"question": "Why?", "thinking": "t" * 74 + " [0 0]", "attempt": "Bad [0 0].\n\n" + "a" * 18 + " 4"}
    done = curated([row], part="attempt")
    assert (done.rows[0]["thinking"], done.rows[0]["attempt"]) == (row["thinking"], "a" * 18 + " 4")
    assert done.summary["share_of_trained_tokens_judged"] == pytest.approx(20 / 100)
    assert done.summary["share_of_tokens_pruned"] == pytest.approx(12 / 112)


def test_masking_keeps_the_text_and_marks_the_failing_steps(curated):
    [row] = curated([ROW], strategy="mask").rows
    assert (row["thinking"], row["attempt"]) == (ROW["thinking"], ROW["attempt"])
    assert [row["thinking"][start:end] for start, end in row["masked_thinking"]] == ["Aside [0.1 0.9].\r\n\r\n"]
    assert [row["attempt"][start:end].split()[0] for start, end in row["masked_attempt"]] == ["Leap", "Chatter"]


@pytest.mark.parametrize(
    ("keys", "pruned"),
    [
        ({"threshold": 0.3}, [1, 6]),
        ({"threshold": 0}, []),
        ({"threshold": {"relevance": 0.05}}, [3, 6]),
        ({"aspects": "relevance"}, [1, 6]),
    ],
)
def test_thresholds_and_aspects(curated, keys, pruned):
    assert [each["step"] for each in curated([ROW], **keys).decisions if each["action"] == "prune_step"] == pruned


def test_a_threshold_for_an_aspect_that_is_not_judged_is_an_error(curated):
    with pytest.raises(CasekitError, match="'correctness', which is not being judged"):
        curated([ROW], threshold={"correctness": 0.5})


def test_drop_fraction_fails_that_share_whatever_the_ties_and_the_order_of_rows(curated, caplog):
    rows = [{"id": str(n), "question": f"q{n}", "steps": ["Low [0.9 0.8].", *["Tied."] * 9]} for n in range(10)]
    forwards, backwards = (
        {(each["id"], each["step"]) for each in curated(order, drop_fraction=0.25).decisions}
        for order in (rows, rows[::-1])
    )
    assert len(forwards) == 25
    assert forwards == backwards
    assert forwards >= {(str(n), 0) for n in range(10)}
    assert "passes nearly every step" in caplog.text


@pytest.mark.parametrize(("failing", "warned"), [(8, True), (4, False)])
def test_a_judge_that_fails_most_steps_is_warned_of(curated, caplog, failing, warned):
    curated([{"question": "q", "steps": ["[0.1 0.9]"] * failing + ["[0.9 0.9]"] * (10 - failing)}])
    assert ("fails most steps on relevance" in caplog.text) == warned


def test_a_judge_that_fails_everything_is_warned_of(curated, caplog):
    curated([{"question": "q", "steps": ["[0.1 0.9]"] * 10 + ["[0.1 0.1]"] * 5}])
    assert "fails nearly every step on relevance" in caplog.text
    assert "on coherence" not in caplog.text


def test_a_bad_row_is_set_aside_with_its_reason(curated, caplog):
    done = curated([ROW, {**ROW, "id": "b", "question": None}], strategy="none")
    assert (done.ids, done.summary["rows_in"], done.judged) == (["a"], 2, [])
    assert [(each["id"], each["action"]) for each in done.decisions] == [("b", "set_aside")]
    assert "line 2" in caplog.text


def test_the_dataset_opens_with_load_dataset_and_reads_back(curated, tmp_path):
    done = curated([ROW])
    assert load_dataset(done.summary["dataset"], split="train", cache_dir=tmp_path).to_list() == done.rows
    [trace] = read_traces(done.summary["dataset"])
    assert (trace.thinking, trace.attempt) == (done.rows[0]["thinking"], done.rows[0]["attempt"])


def test_load_dataset_never_serves_another_arms_rows_from_its_cache(curated, tmp_path):
    for keys in ({"threshold": 0}, {"threshold": 0.5}):
        done = curated([ROW], folder=tmp_path, **keys)
        assert load_dataset(done.summary["dataset"], split="train", cache_dir=tmp_path / "cache").to_list() == done.rows


def test_a_finished_arm_is_skipped_and_a_changed_one_judges_nothing_again(curated, tmp_path):
    rows = [{**ROW, "thinking": "Fine."}]

    def run(rows, **keys):
        return curated(rows, scripted_judge(tmp_path / "scores"), folder=tmp_path, **keys)

    first, same, stricter = run(rows), run(rows), run(rows, threshold=0.95)
    assert [each.summary["skipped"] for each in (first, same, stricter)] == [False, True, False]
    assert (stricter.judged, stricter.rows[0]["thinking"]) == ([], "")
    grown = run([*rows, {**ROW, "id": "b", "question": "New?"}], threshold=0.95)
    assert (grown.ids, {question for question, _ in grown.judged}) == (["a", "b"], {"New?"})
