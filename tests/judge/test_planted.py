import random
import re

import pytest

from casekit.data.scored import Verdict
from casekit.errors import CasekitError
from casekit.judge.faults import FAULTS, faulty_copy, planted_copies
from casekit.judge.labels import LabelledTrace
from casekit.judge.planted import check_planted
from casekit.judge.rewording import reword
from casekit.judge.validation.settings import CheckSettings
from casekit.runs.keys import fingerprint
from tests.support.scripted import scripted_pool

STEPS = ["We start with 12 pears.", "Then half of the 12 go.", "That leaves us with 6.", "So the answer is 6."]
THRESHOLDS = {"relevance": 0.5, "coherence": 0.5}


@pytest.mark.parametrize(
    ("fault", "faulty"),
    [("off_topic", ["foreign"]), ("repeated", STEPS[:1]), ("swapped", [STEPS[2], STEPS[1]]), ("missing", STEPS[3:])],
)
def test_each_fault(fault, faulty):
    assert FAULTS[fault].plant(STEPS, 1, "foreign", random.Random(0)) == faulty


def test_a_changed_number_is_one_that_an_earlier_step_gave():
    change = FAULTS["changed_number"].plant
    [changed] = change(STEPS, 1, "", random.Random(0))
    assert changed != STEPS[1]
    assert changed.startswith("Then half of the 1")
    assert change(STEPS, 2, "", random.Random(0)) is None


def test_a_reworded_repeat_has_other_words_and_no_new_number():
    step = "2. **Next**, we need to find $x = 12 / 4 = 3$, since \\sqrt{9} gives 3."
    for seed in range(20):
        [repeat] = FAULTS["reworded"].plant([step, "Done."], 1, "", random.Random(seed))
        assert "have to determine" in repeat and "because \\sqrt{9}" in repeat
        assert "$x = 3$" in repeat or "$3 = x$" in repeat
        assert set(re.findall(r"\d+", repeat)) == {"3", "9"}


def test_a_seed_keeps_its_faults_so_that_thresholds_do_not_move():
    traces = [(f"q{n}", [f"{step} {n}" for step in STEPS]) for n in range(5)]
    copies = [faulty_copy(kind, trace, traces, seed=0) for kind in FAULTS for trace in traces]
    assert fingerprint(copies)[:8] == "8869267f"


def test_the_settings_offer_every_fault():
    assert list(CheckSettings().faults) == list(FAULTS)


def test_planted_copies_label_what_they_put_in():
    traces = [
        LabelledTrace(f"q{n}", tuple(f"{step} {n}" for step in STEPS), {"relevance": [1.0] * 4}) for n in range(5)
    ]
    copies = planted_copies(traces, seed=0)
    for trace, copy in zip(traces, copies, strict=True):
        failing = sorted(copy.planted[step] for step, label in enumerate(copy.labels["relevance"]) if label == 0)
        assert copy.group == trace.group
        assert failing in (["off_topic", "repeated"], ["off_topic", "reworded"])
        assert all(
            step in trace.steps for step, label in zip(copy.steps, copy.labels["relevance"], strict=True) if label
        )


def test_a_judge_that_notices_only_topics_catches_only_off_topic_steps(tmp_path):
    rows = [{"question": f"topic{n}", "steps": [f"{step} topic{n}" for step in STEPS]} for n in range(6)]
    pool = scripted_pool(tmp_path, rows)
    pool.judge.scorer.judge = lambda requests: [
        [Verdict((0.9 if question in step else 0.1, 0.9)) for step in steps[start:stop]]
        for (question, steps), start, stop in requests
    ]
    found = check_planted(pool, pool.sample(CheckSettings().traces, 0), CheckSettings(), THRESHOLDS, seed=0)["faults"]
    metrics = {
        name: (each["planted"], each["caught"], each["false_alarms"], each["auc"]) for name, each in found.items()
    }
    assert metrics == {**dict.fromkeys(FAULTS, (6, 0, 0, 0.5)), "off_topic": (6, 1, 0, 1)}


@pytest.mark.parametrize("questions", [["q"], ["How many pears?", "how many  pears ?"]])
def test_one_question_is_too_few(tmp_path, questions):
    rows = [{"question": question, "steps": STEPS} for question in questions]
    with pytest.raises(CasekitError, match="two questions"):
        check_planted(pool := scripted_pool(tmp_path, rows), pool.sample(9, 0), CheckSettings(), THRESHOLDS, 0)


def test_a_dotless_i_is_not_taken_for_a_known_word():
    assert "fınd" in reword("We fınd x. ", random.Random(0))
