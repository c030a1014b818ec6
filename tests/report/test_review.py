"""Reviewing in the page, and the label file that comes of it."""

import json
from collections import Counter

import pytest

from casekit.data.scored import content_key
from casekit.data.settings import DataSettings
from casekit.judge.labels import read_labels
from casekit.report.review import review_queue
from casekit.report.rows import RowView, StepView
from casekit.runs.files import read_table
from tests.cli.commanding import commands
from tests.report.runs import Run, sums
from tests.report.test_browser import show
from tests.support.conversations import blundering
from tests.support.scripted import scripted_judge

pytestmark = pytest.mark.slow

ROWS = sums(12)
SCORER = """
def score(question, steps):
    return [0.1 if "Owls" in step else 0.9 for step in steps]
"""


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    return Run(tmp_path_factory.mktemp("run")).curate("pruned", ROWS).curate("masked", ROWS, strategy="mask").report()


def download(page, path):
    with page.expect_download() as started:
        page.click("#download")
    started.value.save_as(path)
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def press(page, keys):
    for key in keys:
        page.keyboard.press(key)


def test_the_queue_alternates_doubtful_verdicts_of_many_rows_with_an_even_draw():
    scores = [0.99] * 397 + [0.52, 0.4, None]
    rows = [RowView(str(n), "kept", steps=[StepView("", {"a": score}) for score in scores]) for n in range(10)]
    queue = review_queue(rows, {"8", "9"}, {"a": 0.5})
    doubtful, drawn = queue[::2], queue[1::2]
    assert ({each.random for each in doubtful}, {each.random for each in drawn}) == ({False}, {True})
    assert [(each.row, each.step) for each in doubtful[:8]] == [(str(n), 397) for n in range(8)]
    assert Counter(each.row for each in drawn) == pytest.approx({"8": 50, "9": 50}, abs=15)
    assert sum(each.step < 200 for each in drawn) == pytest.approx(50, abs=15)
    assert len({(each.row, each.step) for each in queue if each.step != 399}) == 200


def test_the_random_verdicts_follow_the_pool_and_not_the_embedded_rows(tmp_path):
    rows = [{"question": f"Q{n}", "attempt": "Owls. [0.1 0.1]\n\n" * (n < 20) + "It is 4."} for n in range(400)]
    [arm] = Run(tmp_path).curate("arm", rows).report(traces=40).data["arms"]
    changed = {row["id"] for row in arm["rows"] if row["outcome"] == "steps removed"}
    drawn = {each["row"] for each in arm["queue"] if each["random"]}
    assert len(changed) >= 15
    assert len(drawn) >= 10
    assert len(drawn & changed) <= 3


def test_marks_survive_a_reload_and_decide_the_next_curation(page, tmp_path):
    show(page, "sum-0")
    press(page, "nd" + "jd" + "ja" + "ja" + "u" + "kta")
    page.reload()
    page.select_option("#arm", "masked")
    assert page.locator(".yours").all_text_contents() == [
        f"Your mark: {each}" for each in ("passes relevance", "fails relevance", "fails coherence", "passes relevance")
    ]
    assert "agree with: 2 of 4" in page.text_content("#progress")

    [row] = download(page, tmp_path / "labels.jsonl")
    assert (row["relevance"], row["coherence"]) == ([None, 1, 0, 1, None, None], [None, None, None, 0, None, None])
    run = Run(tmp_path).curate("arm", ROWS, labels=str(tmp_path / "labels.jsonl"))
    decisions = read_table(run.out / "arms/arm/decisions.parquet").to_pylist()
    assert [each["step"] for each in decisions if each["id"] == "sum-0"] == [2, 3]

    page.once("dialog", lambda dialog: dialog.accept())
    page.click("#clear")
    page.reload()
    assert page.is_disabled("#download")


def test_agreement_counts_the_random_marks_and_fit_takes_all(page, report, tmp_path, capsys, tiny_model):
    page.click("#start")
    press(page, "ad" * 10 + "da" * 10)
    rows = download(page, labels := tmp_path / "labels.jsonl")
    queue = report.data["arms"][0]["queue"][:40]
    assert sum(label is not None for row in rows for name in row["aspects"] for label in row[name]) == 40
    drawn = Counter(each["aspect"] for each in queue if each["random"])
    assert Counter(each["aspect"] for row in rows for each in row["drawn_at_random"]) == drawn

    casekit, words = commands(capsys), [f"data.path={labels}", f"judge.model={tiny_model()}", "--json"]
    measured = casekit("agreement", *words, f"output_dir={tmp_path / 'measured'}")["aspects"]
    assert {aspect: each["steps"] for aspect, each in measured.items()} == drawn
    assert [each["solution"] for each in measured.values()] == [{"solutions": 0}] * 2
    fitted = casekit("fit", *words, f"output_dir={tmp_path / 'fitted'}")["held_out"]
    assert sum(each["steps"] for sources in fitted.values() for each in sources.values()) == 40


def test_marks_on_a_functions_own_aspect_are_read_and_picked_ones_are_flagged(tmp_path, monkeypatch, capsys, caplog):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "own.py").write_text(SCORER)
    row = {"question": "Q", "steps": ["Owls.", "Two."], "aspects": ["score"], "score": [0, 1], "drawn_at_random": []}
    (tmp_path / "labels.jsonl").write_text(json.dumps(row))
    found = commands(capsys)(
        "agreement", "data.path=labels.jsonl", "judge.model=own.py:score", "--allow-code", "--json"
    )
    assert (found["aspects"]["score"]["steps"], found["aspects"]["score"]["accuracy"]) == (2, 1)
    assert "No label was drawn at random" in caplog.text


def test_marks_on_traces_that_a_new_report_lacks_are_counted(visit, tmp_path):
    run = Run(tmp_path).curate("arm", ROWS)
    page = visit(run.report())
    page.click("#start")
    page.click("#verdicts >> text=Disagree")
    run.curate("arm", [{**row, "question": "Another?"} for row in ROWS]).report()
    page.reload()
    assert "no longer holds: 1." in page.text_content("#progress")


def test_a_double_click_marks_one_verdict_and_u_undoes_it(page):
    page.click("#start")
    asked = page.text_content("#verdicts .claim"), page.text_content("#trace h3")
    page.get_by_role("button", name="Agree", exact=True).dblclick()
    assert page.text_content("#verdicts .done").startswith("1 of ")
    press(page, "u")
    assert (page.text_content("#verdicts .claim"), page.text_content("#trace h3")) == asked
    assert page.is_disabled("#download")


def test_a_verdict_that_the_reviewer_picks_is_not_drawn_at_random(page, report, tmp_path):
    query = next(each for each in report.data["arms"][0]["queue"] if each["random"])
    show(page, query["row"])
    page.locator(".step").nth(query["step"]).click()
    page.locator(".verdict", has_text=query["aspect"]).get_by_text("Disagree").click()
    assert [row["drawn_at_random"] for row in download(page, tmp_path / "labels.jsonl")] == [[]]


def test_a_mark_on_a_conversation_is_of_what_the_judge_read(visit, tmp_path):
    run = Run(tmp_path).curate("masked", [{"id": "agent", **blundering()}], strategy="mask")
    page = visit(run.report())
    page.locator(".row", has_text="agent").press("Enter")
    press(page, "ja")
    download(page, tmp_path / "labels.jsonl")
    [labelled] = read_labels(DataSettings(path=str(tmp_path / "labels.jsonl")), ())
    assert content_key(labelled.question, labelled.steps) in scripted_judge(run.out / "scores").store.pool_keys()
