import json
from collections import Counter

import pyarrow.parquet as pq
import pytest

from casekit import CasekitError
from casekit.benchmarks import catalog
from casekit.curation.answers import short_gold
from casekit.curation.estimate import estimate_curation
from casekit.curation.settings import STRATEGIES, CurateSettings
from casekit.curation.stage import Curation
from casekit.data.rows import load_rows
from casekit.engines.base import Failure, prompt_too_long
from tests.support.scripted import scripted_judge, scripted_pool, write_rows

LEAKED = "A ferry crosses the strait in 47 minutes and waits 13 minutes at each shore. How many crossings fit in a day?"
RATINGS = "Faithfulness: 4\nCoherence: 4\nUtility: 4\nFactuality: 4"


def row(name, said="4", **keys):
    attempt = f"Aside [0.1 0.9].\n\nSo \\boxed{{{said}}}." if name.endswith("!") else f"So \\boxed{{{said}}}."
    return {"id": name, "question": f"Question {name}?", "attempt": attempt, "gold": "4", "topic": "sums", **keys}


PROOF = row("proof", question="Prove that it is even.", gold="Twice a number is even, so it is \\boxed{2k}.")
POOL = [
    row("leaked", question=f"Think first. {LEAKED}"),
    row("first"),
    {**row("first"), "id": "again"},
    row("bad", question=None),
    row("wrong", said="5"),
    PROOF,
    *(row(name, topic="shapes") for name in ("x", "y!")),
    *(row(f"sum{n}") for n in range(4)),
]


@pytest.fixture
def filters(tmp_path):
    benchmark = write_rows(tmp_path / "ferries.jsonl", [{"question": LEAKED, "answer": "24"}])
    return {"decontaminate": benchmark, "deduplicate": True, "answers": "right", "balance": "topic"}


# Pairs need several responses to a question, and have a test of their own.
@pytest.mark.parametrize("strategy", [name for name in STRATEGIES if name != "pairs"])
def test_filters_combine_with_every_strategy_and_no_filtered_row_is_judged(
    curated, script, filters, strategy, tiny_model
):
    rater = script("scripted", lambda text: RATINGS)
    left = curated(POOL, strategy="none", **filters).rows
    assert Counter(each["topic"] for each in left) == {"sums": 2, "shapes": 2}
    own = {"surprisal": {"model": tiny_model()}} if strategy == "surprisal" else {}
    done = curated(POOL, stored=True, strategy=strategy, s1={"subject": "topic", "solved": []}, **own, **filters)
    assert done.ids
    assert set(done.ids) <= {each["id"] for each in left}
    assert {question for question, _ in done.judged} <= {each["question"] for each in left}
    assert len(rater.prompts) == (4 if strategy == "reasoning_score" else 0)
    funnel = [stage["rows"] for stage in done.summary["funnel"]]
    assert (funnel[:6], funnel[-1]) == ([12, 11, 10, 9, 7, 4], len(done.ids))
    gone = [each["id"] for each in done.decisions if each["action"] in ("drop_row", "set_aside")]
    assert sorted(done.ids + gone) == sorted(each["id"] for each in POOL)


def test_each_removal_is_recorded_with_its_evidence(curated, filters):
    found = {each["id"]: (each["reason"], each["text"]) for each in curated(POOL, **filters).decisions}
    assert found["leaked"][0] == "copies a question of ferries"
    assert found["leaked"][1].count(LEAKED) == 2
    assert found["again"] == ("defect: duplicate", "duplicate: it is the same as row first")
    assert found["wrong"] == ("its final answer is wrong", "5 (the gold is 4)")
    assert found["proof"] == ("ungradable: the gold is a proof, or not one plain answer", None)


@pytest.mark.parametrize("rule", ["copies", "s1"])
def test_a_gated_question_is_stored_nowhere(curated, script, filters, tmp_path, rule):
    wrong = {f"Incorrect Answer {n}": str(n) for n in (1, 2, 3)}
    gated = write_rows(tmp_path / "science.jsonl", [{"Question": LEAKED, "Correct Answer": "24", **wrong}])
    grader = script("grader", lambda text: "Verdict: right")
    rows = [{**PROOF, "id": name, "question": f"Prove it. {LEAKED}"} for name in "ab"] + [PROOF]
    keys = {**filters, "decontaminate": {"benchmarks": [filters["decontaminate"], gated], "rule": rule}}
    done = curated(rows, folder=tmp_path, stored=True, grader="grader", **keys)
    assert done.ids == ["proof"]
    assert [each["reason"].split()[-1] for each in done.decisions] == ["science"] * 2
    files = [file for name in ("out", "scores") for file in (tmp_path / name).rglob("*.*") if file.is_file()]
    stored = [str(pq.read_table(file).to_pylist() if file.suffix == ".parquet" else file.read_text()) for file in files]
    assert len(stored) > 5
    assert "strait" not in str([stored, grader.prompts])


def test_copies_and_near_copies_go_and_other_responses_stay(curated):
    base = {"question": "A baker has 7 trays of 6 buns. How many is that?", "attempt": "Seven sixes are 42."}
    changes = [
        {},
        {"question": base["question"].replace(" ", "  ")},
        {"question": base["question"].lower()},
        {"attempt": "6 x 7 = 42."},
        {"question": "How many days have six weeks?"},
    ]
    assert curated([base | change for change in changes], strategy="none", deduplicate=True).ids == ["0", "3", "4"]


ANSWERS = [
    row("bare"),
    row("worked", gold="Two and two are put together, and that makes $\\boxed{4}$."),
    row("wrong", said="5"),
    row("unfinished", thinking="It is \\boxed{4}, unless", attempt=None),
    row("missing", gold=None),
    row("prose", gold="Count the apples and then the pears, and there are four in all."),
    PROOF,
]


def test_a_solution_with_several_results_is_no_plain_answer():
    assert short_gold("Why?", "So \\boxed{1}. In part (b) we get \\boxed{2}.") is None
    assert short_gold("Why?", "So \\boxed{1} or \\boxed{2}.") == "1, 2"


@pytest.mark.parametrize(("answers", "kept"), [("right", []), ("not_wrong", ["missing", "prose", "proof"])])
def test_proofs_and_missing_golds_are_counted_as_ungradable(curated, caplog, answers, kept):
    done = curated(ANSWERS, strategy="none", answers=answers, keep_cut_off=True)
    assert done.ids == ["bare", "worked", *kept]
    assert [done.summary["filters"][0][key] for key in ("right", "wrong", "ungradable")] == [2, 2, 3]
    assert "3 of 7 answers cannot be graded" in caplog.text


def test_a_grader_sees_only_what_rules_cannot_settle_and_sees_it_once(curated, script, tmp_path):
    grader = script("grader", lambda text: "It is right.\n**Verdict:** " + ("Right" if "Prove" in text else "wrong"))
    keys = {"folder": tmp_path, "stored": True, "strategy": "none", "grader": "grader"}
    assert curated(ANSWERS, answers="right", **keys).ids == ["bare", "worked", "proof"]
    assert curated(ANSWERS, answers="not_wrong", **keys).ids == ["bare", "worked", "missing", "proof"]
    assert (len(grader.prompts), grader.loaded) == (2, False)


@pytest.mark.parametrize(
    ("reply", "asked"),
    [
        (Failure("the server is down"), 2),
        (prompt_too_long(9, 8), 1),
        ("?", 1),
    ],
)
def test_only_a_failure_that_may_pass_is_asked_again(curated, script, tmp_path, reply, asked):
    grader = script("grader", lambda text: reply)
    keys = {"folder": tmp_path, "stored": True, "strategy": "none", "answers": "right", "grader": "grader"}
    first, second = curated([row("a"), PROOF], **keys), curated([row("a"), PROOF], **keys)
    assert first.decisions[0]["reason"].startswith("ungradable: the grader")
    assert (len(grader.prompts), second.summary["skipped"]) == (asked, asked == 1)


def test_replies_outlast_an_interruption(curated, script, tmp_path):
    def reply(text):
        if len(grader.prompts) == 3:
            raise KeyboardInterrupt
        return "Verdict: right"

    grader = script("grader", reply)
    rows = [{**PROOF, "id": str(n), "question": f"Prove {n}."} for n in range(4)]
    keys = {"folder": tmp_path, "stored": True, "strategy": "none", "answers": "right", "grader": "grader"}
    with pytest.raises(KeyboardInterrupt):
        curated(rows, **keys)
    assert (len(curated(rows, **keys).ids), len(grader.prompts)) == (4, 5)


def test_balance_goes_by_content_and_seed_and_takes_a_cap(curated):
    rows = [row(str(n), topic=topic) for n, topic in enumerate(["a"] * 20 + ["b"] * 3 + [None])]
    first, turned, other = (
        curated(order, strategy="none", balance="topic", seed=seed)
        for order, seed in ((rows, 0), (rows[::-1], 0), (rows, 1))
    )
    assert Counter(each["topic"] for each in first.rows) == {"a": 3, "b": 3, None: 1}
    assert set(first.ids) == set(turned.ids) != set(other.ids)
    capped = curated(rows, strategy="none", balance={"column": "topic", "rows": 5})
    assert Counter(each["topic"] for each in capped.rows) == {"a": 5, "b": 3, None: 1}


def test_lazy_selection_among_filtered_rows_is_lazy_and_equals_eager(curated):
    rows = [row(f"{n}{'!' * (n % 3 == 0)}", said=str(3 + n % 2)) for n in range(400)]
    lazy, eager = (curated(rows, strategy="select", size=5, answers="right", lazy=each) for each in (True, False))
    assert lazy.rows == eager.rows
    assert len(lazy.judged) < len(eager.judged) / 3
    assert (lazy.summary["judged"]["traces"], eager.summary["judged"]["traces"]) == (20, 200)


def test_a_changed_benchmark_or_grader_is_not_skipped(curated, script, filters, tmp_path):
    def skipped():
        return curated(POOL, folder=tmp_path, stored=True, grader="grader", **filters).summary["skipped"]

    grader = script("grader", lambda text: "Verdict: right")
    assert [skipped(), skipped()] == [False, True]
    write_rows(tmp_path / "ferries.jsonl", [{"question": "Question x?", "answer": "4"}])
    assert [skipped(), skipped()] == [False, True]
    grader.identity = {"weights": "newer"}
    assert not skipped()


def test_the_plan_counts_what_the_run_then_does_and_asks_no_model(curated, script, filters, tmp_path):
    def planned(**keys):
        pool = scripted_pool(tmp_path, POOL, scripted_judge(tmp_path / "scores"))
        return estimate_curation(Curation(pool, CurateSettings.parse(filters | keys), dry_run=True), 0)

    grader = script("grader", lambda text: "Verdict: wrong")
    plan, waiting = planned(), planned(grader="grader", balance=None)
    assert (waiting["rows_after_filters"], waiting["judge_tokens_exact"], grader.prompts) == (8, False, [])
    assert [(cost["role"], cost["replies"]) for cost in waiting["replies_to_write"]] == [("grader", 1)]
    done = curated(POOL, folder=tmp_path, stored=True, **filters)
    assert (plan["traces_to_judge"], plan["judge_tokens"]) == (len(done.ids), len(done.judged))
    assert plan["funnel"] == done.summary["funnel"][2:-1]
    curated(POOL, folder=tmp_path, stored=True, grader="grader", **filters)
    after = planned(grader="grader", balance=None)
    assert (after["rows_after_filters"], after["replies_to_write"]) == (7, [])


@pytest.mark.parametrize(
    ("rows", "keys", "message"),
    [
        (POOL, {"balance": "topics"}, "no column 'topics'. Did you mean 'topic'"),
        (POOL, {"balance": "gold"}, "read as the trace's gold"),
        ([row("a", topic=["x"])], {"balance": "topic"}, "holds lists"),
        (POOL, {"decontaminate": True}, "has no benchmarks"),
        (POOL, {"decontaminate": "math50"}, "Did you mean 'math500'"),
        ([{"question": "Why?", "attempt": "So."}], {"answers": "right"}, "data.columns.gold=NAME"),
        ([row("a", said="5")], {"answers": "right"}, r"removed every remaining row: .*is wrong \(1\)"),
        ([row("a", question=None)], {"balance": "topic", "strategy": "none"}, "No row holds a usable trace"),
    ],
)
def test_a_mistake_is_named_with_its_remedy(curated, rows, keys, message):
    with pytest.raises(CasekitError, match=message):
        curated(rows, **keys)


def test_offline_the_advice_for_a_benchmark_works(curated, filters, monkeypatch):
    def offline(source):
        if source.path == catalog.BENCHMARKS["math500"].path:
            raise CasekitError("the Hub is out of reach")
        return load_rows(source)

    monkeypatch.setattr(catalog, "load_rows", offline)
    with pytest.raises(CasekitError, match=r"write curate\.decontaminate=math500=FILE"):
        curated(POOL, strategy="none", decontaminate="math500")
    done = curated(POOL, strategy="none", decontaminate=f"math500={filters['decontaminate']}")
    assert "copies a question of math500" in {each["reason"] for each in done.decisions}


def test_a_benchmarks_own_rows_are_copies_though_their_story_is_apart(curated, real_data):
    file = real_data / "benchmarks/svamp.jsonl"
    rows = [json.loads(line) | {"response": "So."} for line in file.read_text().splitlines()[:50]]
    own = rows[0] | {"ID": "own", "Body": "Owls hoot at night in the old barn", "Question": "Why do they?"}
    assert curated([*rows, own], strategy="none", decontaminate=str(file)).ids == ["own"]
