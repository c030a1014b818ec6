import re

import pytest

from tests.report.runs import Run, sums

ROWS = sums(12)


def experiment(folder, control, curated, seeds=(0, 1, 2), **training):
    """With so many of 40 questions right."""
    run = Run(folder, seeds)
    run.curate("plain", ROWS, strategy="none").train("plain").evaluate("plain", control)
    return run.curate("pruned", ROWS).train("pruned", **training).evaluate("pruned", curated)


@pytest.mark.parametrize(
    ("control", "curated", "seeds", "headline", "sentence"),
    [
        (10, 30, (0, 1, 2), "Yes.", "pruned is better than plain in accuracy on sums: +50.0 points"),
        (30, 10, (0, 1, 2), "No: it did harm.", "pruned is worse than plain in accuracy on sums: -50.0 points"),
        (20, 21, (0, 1, 2), "No detectable difference.", "between pruned and plain in accuracy on sums: +2.5 points"),
        (10, 30, (0,), "Perhaps.", "With one seed"),
        (30, 10, (0,), "It may have done harm.", "With one seed"),
    ],
)
def test_the_answer_comes_first(tmp_path, control, curated, seeds, headline, sentence):
    report = experiment(tmp_path, control, curated, seeds).report()
    first = report.text.partition("Comparisons")[0]
    assert report.result["answer"] == headline
    assert f"Did curation help? {headline}" in first
    assert sentence in first


@pytest.mark.parametrize(
    ("right", "loss", "headline"), [(30, 0.8, "Yes."), (10, 0.8, "In part."), (30, 1.2, "The evidence is mixed.")]
)
@pytest.mark.slow
def test_a_lower_held_out_loss_is_better(tmp_path, right, loss, headline):
    run = experiment(tmp_path, 10, right).hold_out("plain", 1.0).hold_out("pruned", loss)
    assert run.report().result["answer"] == headline


@pytest.mark.parametrize(
    ("right", "loops", "headline", "figures"),
    [
        (
            20,
            (20, 0),
            "In part.",
            ["as accurate within 6 points", "60% shorter", "0.0% loops (from 50.0%)"],
        ),
        (20, (0, 20), "It costs more.", ["as accurate within 6 points", "150% longer"]),
        (32, (0, 20), "Yes.", ["30.0 points more accurate", "150% longer"]),
        (8, (20, 0), "No: it did harm.", ["30.0 points less accurate", "60% shorter"]),
    ],
)
def test_the_headline_gives_the_trade_and_costs_decide_only_between_equals(tmp_path, right, loops, headline, figures):
    run = experiment(tmp_path, 20, right).evaluate("plain", 20, loops=loops[0])
    report = run.evaluate("pruned", right, loops=loops[1]).report()
    [shown] = re.findall(r'<p class="headline">(.*?)</p>', report.html)
    assert report.result["answer"] == headline
    assert all(figure in shown and figure in report.result["explanation"] for figure in figures), shown


def test_many_comparisons_get_a_sentence_for_each_pair(tmp_path):
    run = Run(tmp_path, (0, 1))
    for arm, strategy, right, loss in (
        ("plain", "none", 10, 1),
        ("chance", "random_prune", 30, 2),
        ("case", "prune", 30, 1),
    ):
        run.curate(arm, ROWS, strategy=strategy).train(arm).evaluate(arm, right, ("a", "b")).hold_out(arm, loss)
    text = run.report().text
    assert (
        "Of 6 comparisons with a control, curated data did better in 3 and showed no detectable difference in 3" in text
    )
    assert (
        "Against plain , case did better in a accuracy (+50.0 points) and b accuracy (+50.0 points); showed no" in text
    )


def test_a_gain_in_the_judges_own_aspects_is_not_the_answer(tmp_path):
    run = experiment(tmp_path, 20, 20)
    report = run.evaluate("pruned", 20, flawed=0).report()
    assert "pruned is better than plain in relevance" in report.text
    assert "also scored the result" in report.text
    assert report.result["answer"] == "No detectable difference."


def test_a_gain_is_not_put_down_to_curation_where_training_differs_too(tmp_path):
    report = experiment(tmp_path, 10, 30, learning_rate=0.1).report()
    assert report.result["answer"] == "Perhaps."
    assert "pruned and plain also differ in train.learning_rate" in report.text


def test_an_untrained_model_another_student_and_a_smaller_draw_are_no_controls(tmp_path):
    run = Run(tmp_path, (0, 1)).evaluate("untrained", 5)
    run.curate("other", ROWS, strategy="none").train("other", "another/student").evaluate("other", 5)
    run.curate("few", ROWS, strategy="random", size=3).train("few").evaluate("few", 5)
    report = run.curate("pruned", ROWS).train("pruned").evaluate("pruned", 35).report()
    assert report.text.count("pruned is better than") == 3
    assert report.result["answer"] == "This run cannot say."


def test_the_control_may_come_second(tmp_path):
    run = Run(tmp_path, (0, 1, 2))
    rows = [*ROWS, {**ROWS[0], "id": "again"}]
    run.curate("distinct", rows, strategy="none", deduplicate=True)
    run.train("distinct").evaluate("distinct", 30).curate("plain", rows, strategy="none").train("plain")
    report = run.evaluate("plain", 10).report()
    assert "plain is worse than distinct" in report.text
    assert report.result["answer"] == "Yes."


@pytest.mark.parametrize(("cut_off", "headline"), [(10, "Yes."), (30, "Perhaps.")])
def test_the_answer_says_how_many_questions_it_had_and_how_many_were_cut_off(tmp_path, cut_off, headline):
    report = experiment(tmp_path, 5, 35, (0, 1)).evaluate("plain", 5, cut_off=cut_off).report()
    first = report.text.partition("Comparisons")[0]
    assert "This rests on 40 questions of sums." in first
    assert ("more accurate" in first) == (headline == "Yes.")
    assert f"{2 * cut_off} of 80 responses of plain on sums did not finish" in first
    assert report.result["answer"] == headline


def test_a_lower_loss_is_no_firm_gain_where_no_response_finished(tmp_path):
    run = experiment(tmp_path, 30, 10).evaluate("pruned", 0, cut_off=40).hold_out("plain", 1).hold_out("pruned", 0.8)
    result = run.report().result
    assert result["answer"] == "Perhaps." and "120 of 120 responses of pruned" in result["explanation"]


def test_the_page_says_why_two_models_are_not_compared(tmp_path):
    text = Run(tmp_path).evaluate("a", 30).evaluate("b", 0, cut_off=40).report().text
    assert "40 of 40 responses of b" in text and "worse than a in accuracy" not in text


def test_results_from_before_the_set_was_curated_again_are_not_its_results(tmp_path):
    report = experiment(tmp_path, 10, 30).curate("pruned", ROWS, threshold=0.15).report()
    assert report.result["answer"] == "This run cannot say."
    assert "pruned (seeds 0, 1, 2) is out of date and is left out: the arm was curated again" in report.text
    assert "strategy prune out of date – 0 of 3 3 out of date" in report.text


def test_the_control_of_another_sources_arm_has_no_say_and_a_rival_source_has(tmp_path):
    run, others = experiment(tmp_path, 10, 20), sums(14)
    run.curate("rival", others, "attempt", strategy="none").train("rival").evaluate("rival", 30)
    assert run.report().result["answer"] == "The evidence is mixed."
    run.curate("rival-pruned", others, "attempt").train("rival-pruned").evaluate("rival-pruned", 38)
    assert run.report().result["answer"] == "Yes."
