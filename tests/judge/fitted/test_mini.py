import pytest

from casekit import CasekitError, Judge
from casekit.data.scored import ScoredTrace, StepScores
from casekit.judge.fitted.card import held_out_table
from casekit.judge.scorers.registry import find_fitted

QUESTION = "A baker makes 48 rolls and packs them in bags of 6. He sells each bag for $3. How much does he earn?"
STEPS = ["The baker has 48 / 6 = 8 bags.", "Each bag sells for $3, so he earns 8 * 3 = $24.", "The answer is $24."]


@pytest.fixture(scope="module")
def mini():
    return Judge("casekit-mini")


def test_it_passes_a_sound_solution_and_fails_a_repeated_step(mini):
    sound, faulty = mini.score_many([(QUESTION, STEPS), (QUESTION, [STEPS[0], STEPS[0]])])
    assert sound.passes({"relevance": mini.thresholds["relevance"]})
    assert faulty["relevance"][1] < mini.thresholds["relevance"]


def test_it_ranks_steps_from_elsewhere_below_the_sound_one(mini):
    foreign = [
        "The hypotenuse of the triangle is therefore 13 cm by the Pythagorean theorem.",
        "Cats purr when they are content.",
        "Janet has 16 - 3 - 4 = 9 eggs left.",
        "Since $x^2-5x+6=0$, the roots are 2 and 3.",
    ]
    scored = mini.score_many([(QUESTION, [STEPS[0], step]) for step in [STEPS[1], *foreign]])
    sound, *others = (each["relevance"][1] for each in scored)
    assert max(others) < sound


def test_it_passes_the_second_of_two_equations(mini):
    steps = ["Let the numbers be x and y.", "x + y = 10", "x - y = 4"]
    assert mini.score("Two numbers add to 10 and differ by 4. Find them.", steps).passes(mini.thresholds)


def test_coherence_is_judged_on_request_and_changes_no_other_score(mini):
    both = Judge("casekit-mini", aspects=["relevance", "coherence"]).score(QUESTION, STEPS)
    assert list(both) == ["relevance", "coherence"]
    assert both["relevance"] == pytest.approx(mini.score(QUESTION, STEPS)["relevance"], abs=0.03)


def test_it_says_what_it_has_seen_and_its_card_has_its_figures(mini):
    assert (mini.aspects, mini.seen_benchmarks) == (["relevance"], ["math500", "gsm8k"])
    assert held_out_table(mini.scorer.config) in (find_fitted(mini.settings) / "README.md").read_text()


@pytest.mark.parametrize(("version", "fingerprint"), [("v1", "005841bcab3f384f"), ("v2", "40ef38d44a0f50cf")])
def test_a_retired_judges_stored_scores_serve_and_it_judges_nothing_new(tmp_path, version, fingerprint):
    retired = Judge(f"casekit-mini-{version}", store=tmp_path)
    assert retired.fingerprint == fingerprint
    trace = ScoredTrace.from_steps(QUESTION, STEPS)
    trace.scores = StepScores()
    trace.scores.update({aspect: [0.75, 0.25, 0.5] for aspect in retired.aspects})
    retired.store.put(trace)
    retired.store.flush()
    assert Judge(f"casekit-mini-{version}", store=tmp_path).score(QUESTION, STEPS) == trace.scores
    with pytest.raises(CasekitError, match="model=casekit-mini"):
        retired.score(QUESTION, ["Something new."])
