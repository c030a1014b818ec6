"""What one stage or arm knows of a run, the others know too."""

import shlex

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import casekit
from casekit.generation.settings import GenerateSettings
from casekit.runs.files import read_json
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
    run("curate", "arm=a")
    assert run("curate")["arms"]["b"]["rows_out"] == 5
    with pytest.raises(Refused, match="arm=a"):
        run("curate", "arms.a.data.limit=2")
    (run.folder / "judge.py").write_text(JUDGE.partition("score.version")[0])
    [unsettled] = run("curate", "arm=a")["arms"]["a"]["notes"]
    assert unsettled in casekit.load_run(run.out).arms["a"].notes
    with pytest.raises(Refused, match="arm=a"):
        run("curate")


def test_a_model_has_the_notes_of_another_runs_set(fresh):
    fresh.write("traces.jsonl", [*traces(40), {"question": "", "attempt": "So."}])
    [note] = fresh("curate", "arm=plain")["arms"]["plain"]["notes"]
    fresh.recipe = {"data": {"path": "out/arms/plain/dataset"}, "train": fresh.recipe["train"], "output_dir": "later"}
    fresh("train")
    assert note in casekit.load_run(fresh.folder / "later").arms["default"].notes
    [model] = fresh("push", "--dry-run")["repos"]
    assert note in model["card"] and note in model["warnings"]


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


def test_a_model_without_its_weights_is_trained_again(done):
    (done.out / "arms/plain/seed-0/model/model.safetensors").unlink()
    assert [entry[:2] for entry in stale(done("report"))] == [("plain", "train")]
    done("run")
    assert len(done.trained) == 1


def test_a_default_that_is_written_out_is_no_difference_between_arms(done):
    def confounded(key):
        return "train.weight_decay" in str(done("run", f"arms.pruned.train.{key}")["report"]["warnings"])

    assert not confounded("weight_decay=0.0") and not done.trained
    assert confounded("weight_decay=0.1")


def conversations():
    texts = [["Why?", "Hm.", "And?", "Cats purr. " * (1 + 40 * (n == 0)), f"So {n}?", "Yes."] for n in range(4)]
    roles = ["user", "assistant"] * 3
    return [{"messages": [{"role": r, "content": c} for r, c in zip(roles, each, strict=True)]} for each in texts]


def test_the_default_strategy_for_conversations_is_known_to_the_plan_and_to_controls(fresh):
    fresh.write("traces.jsonl", conversations())
    fresh.recipe = {key: fresh.recipe[key] for key in ("data", "judge", "train")} | {"curate": {"threshold": 0.5}}
    for words in (["plan"], ["run", "--smoke"]):
        with pytest.raises(Refused, match=r"train\.max_length"):
            fresh(*words, "train.max_length=200")
    fresh.recipe["arms"] = {"masked": {}, "control": {"curate": {"strategy": "random_mask", "threshold": 0.2}}}
    with pytest.raises(Refused, match=r"curate\.threshold"):
        fresh("curate")
    fresh.recipe["arms"]["control"]["curate"]["threshold"] = 0.5
    with pytest.raises(Refused, match="'named'"):
        fresh("curate", "arms.named.curate.strategy=mask", "arms.named.curate.threshold=0.2")


def test_the_report_shows_no_trace_from_a_store_that_other_runs_share(with_secret):
    with_secret("score", "judge.store=shared", "output_dir=other")
    with_secret("score", "judge.store=shared", "data.limit=2")
    with pytest.raises(Refused, match=r"judge\.store"):
        with_secret("report", on="out")
    with_secret("curate", "judge.store=shared", "data.limit=2")
    with_secret("report", on="out")
    assert "zorblax" not in (with_secret.out / "report.html").read_text()


def test_check_shows_the_judge_no_row_that_decontamination_removes(fresh):
    assert fresh("check")["traces"] == 4
    fresh.write("questions.jsonl", [{"question": traces()[0]["question"], "answer": 1}])
    assert fresh("check")["traces"] == 3


def test_check_asks_which_teachers_traces_are_meant(fresh, tiny_model):
    fresh.recipe["arms"] = {name: {"generate": {"model": tiny_model(name)}} for name in ("llama", "qwen3")}
    with pytest.raises(Refused, match="arm=NAME"):
        fresh("check")


def test_the_suggested_control_does_not_inherit_an_export_that_it_cannot_make(fresh):
    student = fresh.recipe["train"]["model"]
    fresh.recipe = {key: fresh.recipe[key] for key in ("data", "judge")}
    fresh("curate", "curate.export=stepwise")
    command = fresh("report", on="out")["next"].replace("=MODEL", f"={student}").replace("math500", "questions.jsonl")
    recipe, *words = shlex.split(command.rpartition("casekit run")[2])
    assert "uncurated" in fresh("plan", *words, "evaluate.case=false", on=recipe)["arms"]


def test_a_smaller_random_draw_does_not_stand_for_the_suggested_control(fresh):
    fresh.recipe = {key: fresh.recipe[key] for key in ("data", "judge")}
    fresh.recipe["arms"] = {"pruned": {"curate": {"strategy": "prune"}}, "drawn": {"curate": {"strategy": "random"}}}
    for size, is_needed in ((4, False), (2, True)):
        fresh("curate", f"arms.drawn.curate.size={size}")
        assert ("arms.uncurated" in fresh("report", on="out")["next"]) == is_needed


def test_a_teacher_does_not_replace_its_questions_nor_sign_rows_that_it_did_not_write(fresh):
    teacher = {"model": fresh.recipe["train"]["model"], "max_tokens": 2}
    fresh.recipe = {"data": fresh.recipe["data"], "generate": teacher}
    generated = fresh.folder / fresh("generate")["arms"]["default"]["dataset"]
    with pytest.raises(Refused, match="own source"):
        fresh("generate", f"data.path={generated}")

    def origin():
        fresh.recipe = {"data": {"path": str(generated)}, "curate": {"strategy": "none", "keep_cut_off": True}}
        fresh("curate", "output_dir=later")
        return read_json(fresh.folder / "later/arms/default/curation.json")["origin"]

    assert "generate" in origin()["recipe"] and origin()["notes"]
    [file] = generated.glob("*.parquet")
    pq.write_table(pa.Table.from_pylist(traces()), file)
    assert "generate" not in origin()["recipe"] and not origin()["notes"]


def test_a_card_that_names_other_files_puts_a_set_out_of_date(fresh):
    (fresh.folder / "pool").mkdir()
    fresh.write("pool/a.jsonl", traces(2))
    fresh.write("pool/b.jsonl", traces(3))
    fresh.recipe = {"data": {"path": "pool"}, "curate": {"strategy": "none"}}
    card = "---\nconfigs:\n- config_name: default\n  data_files: {}.jsonl\n---\n{}"
    (fresh.folder / "pool/README.md").write_text(card.format("a", ""))
    fresh("curate")
    for name, count in (("a", 0), ("b", 1)):
        (fresh.folder / "pool/README.md").write_text(card.format(name, "More words."))
        assert len(stale(fresh("report"))) == count


def test_an_argument_of_vllm_that_decides_only_speed_is_no_input_of_a_result():
    def deciding(**arguments):
        return GenerateSettings(model="teacher", engine="vllm", engine_args=arguments).deciding()

    assert deciding() == deciding(gpu_memory_utilization=0.5) != deciding(kv_cache_dtype="fp8")


def test_a_plan_passes_over_the_long_rows_that_curation_drops_as_cut_off(fresh):
    cut_off = {"question": "Why?", "attempt": "We go on. " * 99, "finish_reason": "length"}
    fresh.write("traces.jsonl", [*traces(), cut_off])
    fresh.recipe = {key: fresh.recipe[key] for key in ("data", "train")} | {"curate": {"strategy": "none"}}
    fresh("plan", "train.max_length=200")
    with pytest.raises(Refused, match=r"train\.max_length"):
        fresh("plan", "train.max_length=20")


def test_a_cards_recipe_keeps_a_default_that_overrules_a_plugins_own(fresh):
    code = "import casekit\n\ndef first(traces, size=1):\n    return map(casekit.Keep, list(traces)[:size])\n"
    (fresh.folder / "own.py").write_text(code + "\nfirst.version = 1\n")
    fresh.recipe = {"data": fresh.recipe["data"], "judge": fresh.recipe["judge"]}
    fresh.recipe["curate"] = {"strategy": "own.py:first", "size": 1000}
    assert fresh("curate")["arms"]["default"]["rows_out"] == 4
    assert read_json(fresh.out / "arms/default/curation.json")["origin"]["recipe"]["curate"]["size"] == 1000


def test_responses_from_files_stay_current_beside_a_set_that_does_not(fresh):
    fresh.write("made.jsonl", [{"question": "Two?", "answer": "2", "response": "It is \\boxed{2}."}])
    fresh.recipe = {"data": fresh.recipe["data"], "curate": {"strategy": "none"}}
    fresh("run", "evaluate.outputs=made.jsonl", "evaluate.case=false")
    fresh.write("traces.jsonl", traces(3))
    assert len(casekit.load_run(fresh.out).metrics)


def test_a_step_without_one_aspects_verdict_counts_for_the_others_in_an_evaluation(fresh):
    scores = '{"relevance": [1, 0, 1], "coherence": [None, 1, 1]}'
    (fresh.folder / "judge.py").write_text(f"def score(question, steps):\n    return {scores}\n")
    fresh.write("made.jsonl", [{"question": "Two?", "answer": "2", "response": "One.\n\nAnd one.\n\nIt is 2."}])
    judge = fresh.recipe["judge"] | {"aspects": ["relevance", "coherence"]}
    fresh.recipe = {"judge": judge, "evaluate": {"outputs": "made.jsonl"}}
    relevance = fresh("evaluate")["arms"]["default"]["benchmarks"]["made"]["aspects"]["relevance"]
    assert relevance["steps"]["value"] == pytest.approx(2 / 3)


def test_a_smoke_run_passes_over_a_long_row_that_decontamination_removes(fresh):
    question = "A farmer has seventeen sheep and all but nine run away over the hill; how many has he left?"
    copy = traces()[0] | {"question": question, "thinking": " ".join(map(str, range(400)))}
    fresh.write("traces.jsonl", [*traces(), copy])
    fresh.write("questions.jsonl", [{"question": question, "answer": "9"}])
    stages = fresh("run", "--smoke", "arm=plain", "train.max_length=200", "evaluate.max_tokens=4")["stages"]
    assert [each["stage"] for each in stages] == ["curate", "train", "evaluate"]
