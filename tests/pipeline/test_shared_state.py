"""What one stage or arm knows of a run, the others know too."""

import pytest

import casekit
from casekit.generation.settings import GenerateSettings
from casekit.stats import bootstrap_metrics
from tests.pipeline.experiment import JUDGE, Refused, stale, traces

SECRET = "A zorblax of mass seventeen decays into three glimmer quanta in a cavity; what is the parity of the system?"


@pytest.fixture
def with_secret(fresh):
    fresh.write("gpqa.jsonl", [{"question": SECRET, "answer": "1"}])
    copy = traces()[0] | {"question": SECRET, "attempt": "I am ChatGPT, made by OpenAI. It is odd."}
    fresh.write("traces.jsonl", [*traces(), copy])
    fresh.recipe = {key: fresh.recipe[key] for key in ("data", "judge")}
    return fresh


def test_a_gated_benchmark_that_is_only_decontaminated_against_is_withheld_everywhere(with_secret):
    run = with_secret
    clean = {"data": {"limit": 2}, "curate": {"strategy": "none", "decontaminate": "gpqa.jsonl"}}
    run.recipe["arms"] = {"raw": {"curate": {"strategy": "prune"}}, "clean": clean}
    run("run")
    assert casekit.load_run(run.out).arms["raw"].curation.dataset["question"][-1] == SECRET
    assert "zorblax" not in (run.out / "report.html").read_text()
    run("inspect", "output_dir=out", on="traces.jsonl")
    assert "zorblax" not in (run.out / "inspection.html").read_text()
    run("inspect", "output_dir=other", on="traces.jsonl")
    assert "zorblax" in (run.folder / "other/inspection.html").read_text()


def test_calibration_shows_the_judge_no_row_that_decontamination_removes(tmp_path, with_secret):
    asked, rows = [], [*traces(30), traces()[0] | {"question": SECRET}]
    sound = {(row["question"], step) for row in rows for step in (*row["thinking"].split("\n\n"), row["attempt"])}

    def judge(question, steps):
        asked.append(question)
        return [
            0.9 if (question, step.strip()) in sound and step not in steps[:at] else 0.1
            for at, step in enumerate(steps)
        ]

    done = casekit.curate(rows, judge=judge, threshold="auto", decontaminate=str(with_secret.folder / "gpqa.jsonl"))
    assert done.summary["calibration"] and SECRET not in asked


def test_a_filter_that_every_arm_has_leaves_the_control_a_control(fresh):
    fresh.write("traces.jsonl", [*traces(), traces()[0]])
    fresh.recipe["curate"] = {"deduplicate": True}
    fresh.recipe["arms"]["pruned"] = {"curate": {"strategy": "top", "rank_by": "length", "size": 2}}
    assert fresh("run")["report"]["answer"] != "This run cannot say."


def test_a_default_for_sampling_that_was_written_out_counts_as_chosen(done):
    assert GenerateSettings(model="m", temperature=0.6).given() == {"model": "m", "temperature": 0.6}
    assert not stale(done("report", "evaluate.temperature=0")), "that is what the results were made with"
    done("evaluate", "evaluate.temperature=0", "--force")
    assert {each[1] for each in stale(done("report"))} == {"evaluate"}


def test_a_set_that_needed_no_section_goes_out_of_date_with_its_source(with_secret):
    with_secret("curate")
    with_secret.write("other.jsonl", traces(6))
    assert not stale(with_secret("report"))
    assert stale(with_secret("report", "data.path=other.jsonl")) == [("default", "curate", "data.path has changed")]


def test_a_set_for_each_seed_and_one_for_the_arm_replace_each_other(with_secret):
    run, arm = with_secret, with_secret.out / "arms/default"
    run("curate", "curate.strategy=none")
    run("curate", "curate.strategy=random", "curate.size=3")
    assert not (arm / "dataset").exists() and (arm / "set-aside/dataset-1/dataset").exists()
    with pytest.raises(Refused, match="own source"):
        run("curate", "curate.strategy=none", "data.path=out/arms/default/seed-0/dataset")


def test_an_arm_is_not_made_from_a_set_that_the_command_replaces(with_secret):
    run = with_secret
    run.recipe |= {"curate": {"strategy": "none"}, "arms": {"a": {}, "b": {"data": {"path": "out/arms/a/dataset"}}}}
    run.recipe["arms"]["a"] = {"curate": {"strategy": "mask"}}
    (run.folder / "judge.py").write_text(JUDGE.partition("score.version")[0])
    run("curate", "arm=a")
    assert run("curate")["arms"]["b"]["rows_out"] == 5
    with pytest.raises(Refused, match="arm=a"):
        run("curate", "arms.a.data.limit=2")


def test_a_model_has_the_notes_of_another_runs_set(fresh):
    fresh.write("traces.jsonl", [*traces(40), {"question": "", "attempt": "So."}])
    [note] = fresh("curate", "arm=plain")["arms"]["plain"]["notes"]
    fresh.recipe = {"data": {"path": "out/arms/plain/dataset"}, "train": fresh.recipe["train"], "output_dir": "later"}
    fresh("train")
    assert note in casekit.load_run(fresh.folder / "later").arms["default"].notes


def test_five_of_five_is_no_certainty():
    low, high = bootstrap_metrics(lambda rows: {"rate": 1.0}, range(5))["intervals"]["rate"]
    assert 0.2 < low < 0.6 and high == 1


def test_a_filter_whose_settings_differ_between_arms_is_their_curation(fresh):
    fresh.write("traces.jsonl", [*traces(), traces()[0], traces(6)[5] | {"attempt": "I am ChatGPT, made by OpenAI."}])
    for arm, names in (("plain", ["loop"]), ("pruned", True)):
        fresh.recipe["arms"][arm] = {"curate": {"strategy": "none", "drop_defects": names}}
    assert fresh("run")["report"]["answer"] != "This run cannot say."


def test_an_inspection_withholds_what_the_eight_word_rule_finds(with_secret):
    asked = f"{' '.join(SECRET.split()[:11])} and a long tale of quite other things, which goes on for a while?"
    with_secret.write("traces.jsonl", [{"question": asked, "attempt": "I am ChatGPT, made by OpenAI."}])
    with_secret.recipe["curate"] = {"decontaminate": {"rule": "s1", "benchmarks": "gpqa.jsonl"}}
    assert with_secret("inspect")["flagged_rows"] == 1
    assert "zorblax" not in (with_secret.out / "inspection.html").read_text()
