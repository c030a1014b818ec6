import shutil
import subprocess
import sys

import pytest

from casekit import CasekitError
from casekit.benchmarks.gated import GatedText
from casekit.report.pools import scored_pool
from casekit.runs.files import read_table, write_table
from tests.report.runs import Run, sums
from tests.support.scripted import scripted_judge, scripted_pool, write_rows

ROWS = sums(12)
SECRET = "Which quokka enzyme folds at {} kelvin in the dark?"


@pytest.fixture
def run(tmp_path):
    return Run(tmp_path)


def test_a_run_that_was_only_curated(run):
    text = run.curate("pruned", [*ROWS, {"id": "bad", "question": "Unanswered?"}]).report().text
    for expected in (
        "What was done 12 of 13 rows kept, and 23.7% of their tokens pruned.",
        "Rows in the source 13 no usable trace −1 Rows with a usable trace 12 Rows in the set 12",
        "Their steps before 55 fails relevance −4 fails coherence −3 Steps that are trained on 48",
        "0.1 100.0% 100.0% 12 4.6 0.3 87.3%",
        "checking 4 100.0% 7.3% 0.0%",
        "All 13 rows are here.",
    ):
        assert expected in text


@pytest.mark.parametrize("part", ["both", "thinking", "attempt"])
@pytest.mark.parametrize("strategy", ["prune", "mask", "random_prune", "select", "length_matched", "random", "none"])
def test_kept_traces_are_shown_as_they_were_before_curation(run, strategy, part):
    size = {"size": 4} if strategy in ("select", "length_matched", "random") else {}
    shown = run.curate("arm", ROWS, part, strategy=strategy, **size).report().rows("arm")
    kept = [row for row in ROWS if shown[row["id"]]["outcome"] != "dropped"]
    assert (len(shown), len(kept)) == (12, size.get("size", 12))
    for row in kept:
        steps = shown[row["id"]]["steps"]
        write_up = [step.get("heading") for step in steps].index("Write-up")
        texts = ["".join(step["text"] for step in some) for some in (steps[:write_up], steps[write_up:])]
        assert texts == [row["thinking"], row["attempt"]]


def test_a_pruned_step_has_its_reason_and_all_its_scores(run):
    rows = [{"id": "a", "question": "Q", "thinking": "One. [-]\n\nTwo. [0.4999 0.6]", "attempt": "Three. [0.9 0.1]"}]
    steps = run.curate("arm", rows).report().rows("arm")["a"]["steps"]
    assert [(step.get("action"), step["scores"], step["notes"], step.get("heading")) for step in steps] == [
        (None, [None, None], ["no verdict: scripted"], "Thinking"),
        ("prune_step", [0.499, 0.6], ["fails relevance"], None),
        ("spare_step", [0.9, 0.1], ["fails coherence, but holds the final answer"], "Write-up"),
    ]


def test_a_dropped_row_shows_the_step_or_the_evidence_that_dropped_it(run):
    rows = [*ROWS, {**ROWS[1], "id": "again"}]
    report = run.curate("arm", rows, strategy="select", size=100, deduplicate=True).report()
    shown = report.rows("arm")
    assert [step.get("action") for step in shown["sum-3"]["steps"]] == [None, "drop_row", None, None, None]
    assert report.plain(shown["again"]["evidence"]).endswith("row sum-1")
    assert "defect: duplicate −1 Rows not a duplicate 12 a step fails −6 Rows in the set 6" in report.text


def test_rows_that_a_filter_dropped_have_their_text_and_their_own_stage(run):
    answers = {"right": "2", "wrong": "3", "goldless": None}
    rows = [{"id": name, "question": name, "attempt": "\\boxed{2}", "answer": gold} for name, gold in answers.items()]
    rows.append({"id": "cut", "question": "cut", "thinking": "One.\n\nTw", "attempt": "", "answer": "2"})
    report = run.curate("arm", rows, strategy="none", answers="right").report()
    assert (
        "it was cut off in its thinking −1 Rows not cut off 3 its final answer is wrong −1 "
        "ungradable: there is no gold answer −1 Rows with the right answer 1"
    ) in report.text
    shown = report.rows("arm")
    for row in rows:
        assert report.plain(shown[row["id"]]["question"]) == row["question"]
        assert "".join(step["text"] for step in shown[row["id"]]["steps"]) == row.get("thinking", "") + row["attempt"]


def test_a_small_selection_is_described_exactly(run):
    strong = {"thinking": "Add. [0.95 0.95]", "attempt": "Done. [0.95 0.95]"}
    weak = {"thinking": "Add. [0.6 0.6]", "attempt": "Sum. [0.6 0.6]\n\nThe answer is 1. [0.1 0.1]"}
    parts = [strong] * 2 + [weak] * 8 + [{"attempt": "Owls. [0.1 0.9]"}] * 2
    rows = [{"question": f"Q{n}", **each} for n, each in enumerate(parts)]
    text = run.curate("arm", rows, strategy="select", size=9).report().text
    table = text.partition("Steps in such a row")[2].split()
    assert "from all 12 rows" in text
    assert (table[table.index("0.9") + 3], table[table.index("run&#39;s)") + 3]) == ("2", "10"), (
        "closing lines are exempt"
    )


def test_a_thin_sample_gives_no_estimates(run):
    text = run.curate("arm", ROWS, strategy="select", size=100, sample=1).report().text
    assert "Of the 12 rows to choose from, 6 passed and 6 did not." in text
    assert "Only 1 of the pool's 12 rows was drawn to be judged in full. That is too few" in text
    assert "What each threshold would keep" not in text
    assert "Share before" not in text


def test_what_a_selection_knows_takes_the_place_of_an_estimate(run):
    text = run.curate("arm", sums(60), strategy="select", size=100).report().text
    assert "a random 20 of the 60 rows" in text
    assert text.partition("0.5 (this run&#39;s)")[2].split()[2:4] == ["30", "4.0"]


def test_the_sample_is_stated_and_holds_the_rare_outcomes(run):
    rows = [row for row in sums(600) if "[" not in str(row)] + ROWS[:1]
    report = run.curate("arm", rows).report(traces=10)
    assert len(report.rows("arm")) == 10
    assert "A sample of 10 of the 301 rows" in report.text
    assert "9 of 300 kept whole" in report.text
    assert "1 of 1 steps removed" in report.text
    assert "Add one" not in run.report(traces=0).html


def test_a_lazy_selection_is_described_by_its_fully_judged_sample(run):
    rows = [*sums(300), *({"id": f"cut-{n}", "question": f"Q{n}", "thinking": "Hm.", "attempt": ""} for n in range(30))]
    text = run.curate("arm", rows, "attempt", strategy="select", size=5, sample=110, keep_cut_off=True).report().text
    assert "from a random 110 of the 330 rows, judged in full. The store has no steps for" in text
    estimate, low, high = map(int, text.partition("0.5 (this run&#39;s)")[2].replace("to", "").split()[2:5])
    assert low < 225 < high, "300 have a write-up, and every fourth of those fails"
    assert low < estimate < high


def test_under_drop_fraction_steps_are_coloured_by_where_it_cut(run):
    report = run.curate("arm", ROWS, drop_fraction=7 / 55).report()
    assert report.data["arms"][0]["thresholds"] == pytest.approx({"relevance": 0.201, "coherence": 0.201})


def test_a_moved_run_needs_neither_its_source_nor_its_scores(run, tmp_path):
    before = run.curate("arm", ROWS).report()
    moved = Run(tmp_path / "moved")
    shutil.move(run.out, moved.out)
    (tmp_path / "traces.jsonl").unlink()
    moved.trials("arm")
    assert moved.report().html == before.html
    shutil.rmtree(moved.out / "scores")
    after = moved.report()
    assert "the score store no longer has them" in after.text
    assert after.rows("arm")["sum-0"]["steps"][1]["scores"] == [0.2, None]


def test_a_run_that_was_only_scored(run):
    pool = run.pool(ROWS)
    pool.judge_fully(range(12), pool.judge.thresholds)
    report = run.report()
    assert "scored 12 distinct traces" in report.text
    assert "0.3 87.3%" in report.text
    assert report.rows("scored by scripted")["sum-3"]["steps"][1]["scores"] == [0.2, 0.8]


def test_a_closing_line_fails_no_row_that_was_only_scored(run):
    pool = run.pool(
        [{"question": f"Q{n}", "attempt": "Sum. [0.6 0.6]\n\nThe answer is 1. [0.1 0.1]"} for n in range(3)]
    )
    pool.judge_fully(range(3), pool.judge.thresholds)
    assert [kept.rows.value for _, kept, in_use in scored_pool(pool.judge.store, 0).thresholds.table if in_use] == [1]


def test_the_half_judged_traces_of_a_stopped_selection_do_not_stand_for_the_pool(run):
    rows = [{**row, "attempt": "Go on.\n\n" * 30 + "Done."} for row in ROWS]
    shutil.rmtree(run.curate("arm", rows, strategy="select", sample=0).out / "arms")
    text = run.report().text
    assert "4 sampled traces are judged only in part, so the others would not stand for the pool" in text
    assert "What each threshold would keep" not in text


def test_a_run_that_was_only_evaluated_has_figures_and_no_benchmark_text(run):
    frs = {"judge": {"model": "rater"}, "curve": [30, 50]}
    report = run.evaluate("model", 10, ("gpqa",), question=SECRET, frs=frs).report()
    assert any(run.out.glob("scores/*/*.parquet")), "the judged responses are in the store"
    assert "gpqa, 40 questions model 25.0 13.9 to 40.7" in report.text
    assert "model 25.0 13.9 to 40.7 75.0 59.3 to 86.1 100.0" in report.text
    assert "most confident traces kept" in report.text
    assert "quokka" not in report.html


def test_a_half_finished_run_says_what_is_missing(tmp_path):
    run = Run(tmp_path, (0, 1, 2)).curate("plain", ROWS, strategy="none").train("plain").evaluate("plain", 9, seeds=1)
    run.curate("held", ROWS).train("held", steps=1000).hold_out("held", 1.0).trials("waiting")
    report = run.report()
    assert "plain has no results for seeds 1, 2. waiting has no results for seeds 0, 1, 2." in report.text
    assert "Held-out loss" in report.text
    assert report.html.partition('id="training"')[2].partition("</section>")[0].count("<polyline") == 6


def test_seeds_that_cannot_be_pooled_do_not_cost_the_rest(tmp_path):
    run = Run(tmp_path, (0, 1)).curate("arm", ROWS).evaluate("arm", 9).evaluate("arm", 9, seeds=1, limit=20)
    text = run.report().text
    assert "No results are shown. Seeds 0 and 1 of arm were evaluated with different settings" in text
    assert "From pool to set" in text


@pytest.mark.parametrize("known_by", ["evaluation", "decontamination", "column"])
def test_rows_from_a_gated_benchmark_are_withheld_in_every_arm(run, tmp_path, known_by):
    question = SECRET.format(7) + " Name the one that binds zinc, given that its lattice has nine free sites."
    copied = {"id": "copy", "question": f"Solve: {question}", "attempt": "The quokka one."}
    rows = [*ROWS, copied | ({"source_type": "Idavidrein/gpqa"} if known_by == "column" else {})]
    run.curate("plain", rows, strategy="none").curate("pruned", rows)
    assert ("quokka" in run.report().html) == (known_by != "column")
    if known_by == "evaluation":
        run.evaluate("plain", 10, ("gpqa",), question=SECRET)
    elif known_by == "decontamination":
        file = write_rows(tmp_path / "questions.jsonl", [{"question": question, "answer": "1"}])
        run.curate("clean", rows, strategy="none", decontaminate={"benchmarks": [f"gpqa_own={file}"]})
        assert not read_table(run.out / "arms/clean/dropped-sample.parquet").num_rows
    report = run.report()
    assert "quokka" not in report.html
    assert [name for name, row in report.rows("pruned").items() if row.get("withheld")] == ["copy"]


def test_a_dropped_row_that_names_a_gated_benchmark_is_withheld(run):
    copied = {"id": "copy", "question": SECRET, "attempt": "Quokka. [0.1 0.1]", "source_type": "Idavidrein/gpqa"}
    report = run.curate("arm", [*ROWS, copied], strategy="select").report()
    assert report.rows("arm")["copy"]["withheld"]
    assert "quokka" not in report.html.lower()
    assert "quokka" not in str(read_table(run.out / "arms/arm/dropped-sample.parquet").to_pylist()).lower()


@pytest.mark.parametrize("scored_before", [False, True])
def test_a_run_that_was_only_scored_withholds_the_rows_that_name_a_gated_benchmark(run, tmp_path, scored_before):
    copied = {"id": "copy", "question": SECRET, "attempt": "Quokka."}
    for label in [{}] * scored_before + [{"source_type": "Idavidrein/gpqa"}]:
        pool = scripted_pool(tmp_path, [*ROWS, copied | label], scripted_judge(run.out / "scores"))
        pool.judge_fully(pool.indices, pool.judge.thresholds)
        pool.judge.close()
    if scored_before:
        # A store from before there was such a column.
        first = min(run.out.glob("scores/*/*.parquet"))
        write_table(first, read_table(first).drop_columns("gated"))
    report = run.report()
    assert "quokka" not in report.html.lower()
    assert [name for name, row in report.rows("scored by scripted").items() if row.get("withheld")] == ["copy"]


def test_an_empty_folder_is_an_error_and_stays_empty(run):
    with pytest.raises(CasekitError, match=r"holds no scores.*casekit run"):
        run.report()
    assert not run.out.exists()


@pytest.mark.parametrize("damage", ["cut", "lost"])
def test_damaged_decisions_are_named(run, damage):
    run.curate("arm", ROWS)
    file = run.out / "arms" / "arm" / "decisions.parquet"
    file.unlink() if damage == "lost" else file.write_bytes(file.read_bytes()[:99])
    assert f"decisions.parquet is {'missing' if damage == 'lost' else 'damaged'}" in run.report().text


def test_the_report_does_not_import_torch():
    subprocess.run(
        [sys.executable, "-c", "import sys, casekit.report.page; sys.exit('torch' in sys.modules)"], check=True
    )


def test_the_page_holds_no_address_of_a_server_nor_a_local_folder(run):
    grader = {"model": "m", "engine": "openai", "base_url": "http://127.0.0.1:1/hidden"}
    html = run.curate("arm", ROWS, strategy="none", grader=grader).report().html
    assert "127.0.0.1" not in html and str(run.out.parent) not in html


def test_a_bad_rows_reason_names_no_folder(run):
    html = run.curate("arm", [*ROWS, {"id": "bad", "question": "Unanswered?"}], strategy="none").report().html
    assert "line 13" in html and str(run.folder) not in html


def test_a_gated_row_beyond_the_sample_shows_no_evidence(run):
    loop = "The quokka enzyme folds in the dark, so we must try it all again. " * 20
    gated = [{"question": f"Q{n}?", "thinking": loop, "attempt": "So.", "source": "gpqa"} for n in range(120)]
    assert "quokka" not in run.curate("arm", ROWS + gated, strategy="none", drop_defects="loop").report(traces=200).html


def test_a_gated_question_in_a_later_turn_gates_its_row(run):
    texts = ["Hi", "Hello", SECRET.format(300), "This one."]
    messages = [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(texts)]
    run.curate("arm", [{"id": "late", "messages": messages}], strategy="none")
    write_rows(run.folder / "gpqa.jsonl", [{"question": SECRET.format(300), "answer": "1"}])
    assert GatedText(run.out, [str(run.folder / "gpqa.jsonl")]).rows(run.out / "arms/arm") == {"late"}
