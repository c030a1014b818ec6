import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from unittest.mock import Mock

import pytest
from tokenizers import processors

from casekit import CasekitError, Judge, split_steps
from casekit.benchmarks.gated import GatedText
from casekit.engines.base import Failure, Generation
from casekit.evaluation import stage
from casekit.evaluation.responses import GUIDANCE
from casekit.evaluation.stage import check_evaluation, evaluate
from casekit.integrations.wandb.settings import WandbSettings
from casekit.integrations.wandb.stages import log_evaluation
from casekit.pipeline import runner
from casekit.recipe.loading import load_recipe
from casekit.runs.files import read_json, read_table
from tests.integrations.wandb.fake_wandb_server import wandb_at_fake_server
from tests.integrations.wandb.wandb_logs import logged_runs
from tests.support.scripted_engine import write_jsonl
from tests.support.stages import is_evaluated
from tests.support.tiny import CHATML, save_tiny_model, tiny_tokenizer

OPENS_THINKING = CHATML + "{% if add_generation_prompt %}<think>\n{% endif %}"
SAMPLED = {"samples": 2, "temperature": 1.0, "max_tokens": 6}


def number_in(prompt):
    return int(prompt.messages[-1]["content"].split()[2])


def solve(prompt):
    return f"We add one.\n\nSo it is \\boxed{{{number_in(prompt) + 1}}}."


def rows_of(trial):
    return read_table(trial.samples).to_pylist()


def test_the_record_names_how_the_model_was_run_so_that_arms_are_compared_by_it(script, run, trial):
    script("model", solve)
    run("model", **(keys := {"engine": "vllm", "context": 64, "dtype": "float16"}))
    assert read_json(trial.results)["settings"].items() >= keys.items()


def test_the_four_outcomes_are_counted_apart(script, run, capsys):
    replies = ["It is 1.", "It is 7.", "So far 3 and on " * 9, "I cannot say what it is."]
    script("model", lambda prompt: replies[number_in(prompt)])
    metrics = run("model", max_tokens=10)
    assert metrics["outcomes"] == {"right": 1, "wrong": 1, "cut_off": 1, "unparseable": 1}
    assert metrics["accuracy"]["low"] < metrics["accuracy"]["value"] == 0.25 < metrics["accuracy"]["high"]
    assert capsys.readouterr().out == ""


def test_thinking_that_the_template_opened_and_nothing_closed_is_not_graded(script, run):
    script(
        "model",
        lambda prompt: solve(prompt) + "\n\nLet me check." + "</think>" * (number_in(prompt) < 1) + " 1",
        chat_template=OPENS_THINKING,
    )
    assert run("model")["outcomes"] == {"right": 1, "wrong": 0, "cut_off": 3, "unparseable": 0}


def test_the_prompt_is_that_of_training_with_one_bos(script, run):
    engine = script("model", solve, chat_template="<|endoftext|>" + CHATML)
    tokenizer = tiny_tokenizer("<|endoftext|>" + CHATML)
    tokenizer.backend_tokenizer.post_processor = processors.TemplateProcessing(
        single="<|endoftext|> $A", special_tokens=[("<|endoftext|>", 0)]
    )
    engine.chat = type(engine.chat)(tokenizer)
    run("model", limit=1)
    turns = [{"role": "user", "content": "What is 0 + 1?"}, {"role": "assistant", "content": "One."}]
    trained, asked = tokenizer.apply_chat_template(turns)["input_ids"], engine.prompt_tokens(engine.prompts[0])
    assert asked == trained[: len(asked)]
    assert asked.count(0) == 1


def test_guidance_changes_the_system_prompt_and_nothing_else(script, run):
    engine = script("model", solve)
    for guidance in GUIDANCE:
        run("model", limit=1, guidance=guidance, system_prompt="Be brief.")
    baseline, multi_aspect, correctness = systems = [prompt.messages[0]["content"] for prompt in engine.prompts]
    assert all(system.startswith(baseline) and system.startswith("Be brief.") for system in systems)
    assert "Relevance" in multi_aspect and "Coherence" in multi_aspect and "Relevance" not in correctness
    first, *others = (replace(prompt, messages=prompt.messages[1:]) for prompt in engine.prompts)
    assert others == [first, first]


def test_only_what_is_missing_is_generated(script, run):
    engine = script("model", solve)
    run("model", limit=2, **SAMPLED)
    assert run("model", limit=2, **SAMPLED)["responses"] == len(engine.prompts) == 4
    assert run("model", **SAMPLED | {"samples": 3})["responses"] == len(engine.prompts) == 12
    assert len({prompt.seed for prompt in engine.prompts}) == 12


def test_an_interrupted_run_keeps_what_it_had_and_the_old_figures_do_not_pass_for_it(script, run, settings_with, trial):
    def reply(prompt):
        if len(engine.prompts) == 8:
            raise KeyboardInterrupt
        return solve(prompt)

    engine = script("model", reply)
    run("model", max_tokens=50)
    with pytest.raises(KeyboardInterrupt):
        run("model")
    assert not is_evaluated(settings_with(), "model", trial)
    assert run("model")["accuracy"]["value"] == 1
    assert [number_in(prompt) for prompt in engine.prompts[4:]] == [0, 1, 2, 3, 3]


def test_a_question_that_a_server_will_never_answer_counts_as_wrong_with_a_note(script, run, caplog):
    engine = script("model", lambda prompt: solve(prompt) if number_in(prompt) else Failure("filtered", permanent=True))
    for _ in range(2):
        caplog.clear()
        assert run("model")["outcomes"] == {"right": 3, "wrong": 0, "cut_off": 1, "unparseable": 0}
        assert "filtered" in caplog.text and len(engine.prompts) == 4


def test_a_server_that_refuses_every_question_gives_no_accuracy(script, run, trial, caplog):
    script("model", lambda prompt: Failure("system messages are not supported", permanent=True))
    with pytest.raises(CasekitError, match="No question got a response"):
        run("model", system_prompt="Be brief.")
    assert "not supported" in caplog.text and not trial.results.exists()


def test_one_refusal_does_not_cost_a_benchmark_its_length_in_tokens(script, run):
    script("model", lambda prompt: "It is 2." if number_in(prompt) else Failure("filtered", permanent=True))
    assert {unit: each["value"] for unit, each in run("model")["length"].items()} == {"characters": 6, "tokens": 2.25}


def test_a_filtered_reply_counts_alike_from_a_server_and_from_its_log(script, run, tmp_path):
    script("model", lambda prompt: "It is 2." if number_in(prompt) else Failure("filtered", permanent=True))
    rows = [
        {"question": f"What is {n} + 1?", "answer": n + 1, "response": "It is 2.", "finish_reason": "stop"}
        for n in range(4)
    ]
    rows[0] |= {"response": "", "finish_reason": "content_filter"}
    asked, logged = run("model"), run(outputs=write_jsonl(tmp_path / "log.jsonl", rows))
    for key in ("outcomes", "truncated", "at_token_limit", "thinking_unclosed"):
        assert asked[key] == logged[key]


def test_a_failed_generation_is_not_a_wrong_answer(script, run):
    engine = script(
        "model", lambda prompt: Failure("the server is down") if len(engine.prompts) == 2 else solve(prompt)
    )
    with pytest.raises(CasekitError, match=r"1 responses could not be generated.*the server is down"):
        run("model")
    assert run("model")["accuracy"]["value"] == 1
    assert len(engine.prompts) == 5


@pytest.mark.parametrize(
    "change", [{"temperature": 0.5}, {"top_p": 0.5}, {"max_tokens": 7}, {"thinking": False}, {"guidance": "baseline"}]
)
def test_other_sampling_settings_reuse_nothing(script, run, settings_with, trial, change):
    engine = script("model", solve)
    run("model", **SAMPLED)
    assert is_evaluated(settings_with(**SAMPLED, batch_size=1), "model", trial)
    assert not is_evaluated(settings_with(**SAMPLED | change), "model", trial)
    run("model", **SAMPLED | change)
    assert len(engine.prompts) == 16


def test_new_weights_under_an_old_name_reuse_nothing(run, settings_with, trial):
    model = str(save_tiny_model(trial.model))
    run(model, max_tokens=6)
    before = rows_of(trial)
    assert is_evaluated(settings_with(max_tokens=6), model, trial)
    save_tiny_model(trial.model, seed=1)
    assert not is_evaluated(settings_with(max_tokens=6), model, trial)
    run(model, max_tokens=6)
    assert all(old["attempt"] != new["attempt"] for old, new in zip(before, rows_of(trial), strict=True))


def test_a_mended_gold_answer_is_graded_again_without_generating(script, run, settings_with, trial, tmp_path):
    engine = script("model", solve)
    run("model")
    write_jsonl(tmp_path / "sums.jsonl", [{"question": f"What is {n} + 1?", "answer": 1} for n in range(4)])
    assert not is_evaluated(settings_with(), "model", trial)
    assert run("model")["accuracy"]["value"] == 0.25
    assert len(engine.prompts) == 4


def test_stored_choices_are_graded_against_the_order_that_was_shown(script, run, trial, tmp_path):
    wrong = {f"Incorrect Answer {n}": f"decoy {n}" for n in (1, 2, 3)}
    rows = [{"Question": f"Secret {n}?", "Correct Answer": "truth", **wrong} for n in range(12)]
    engine = script("model", lambda prompt: "Answer: " + prompt.messages[-1]["content"].partition(") truth")[0][-1])
    for order in (rows, rows[::-1]):
        metrics = run("model", benchmarks=write_jsonl(tmp_path / "mine.jsonl", order))
        assert (metrics["accuracy"]["value"], len(engine.prompts)) == (1, 12)
    stored = [row for file in trial.evaluation.glob("generations/*/*") for row in read_table(file).to_pylist()]
    assert all(row["choices"]["ABCD".index(row["gold"])] == "truth" for row in stored + rows_of(trial))
    assert read_json(trial.results)["gated"] == ["mine"]
    assert "Secret" not in trial.results.read_text()


def test_the_budget_must_leave_room_for_the_prompt(tiny_model, run, settings_with, caplog):
    with pytest.raises(CasekitError, match=r"Question 1 of sums takes .* no room"):
        check_evaluation(settings_with(context=8), tiny_model())
    metrics = run(tiny_model(), context=32, max_tokens=32)
    assert 0 < metrics["length"]["tokens"]["value"] < 32
    assert "leaves as few as" in caplog.text


def test_case_figures_follow_the_judges_scores(tiny_model, script, run, trial, monkeypatch):
    def reply(prompt):
        return "<think>On and on" if number_in(prompt) == 3 else f"<think>Hm.</think>{solve(prompt)}"

    engine, judge = script("model", reply), Judge(tiny_model(), dtype="float32")
    scored = [
        judge.score(f"What is {n} + 1?", split_steps(f"We add one.\n\nSo it is \\boxed{{{n + 1}}}.")) for n in range(3)
    ]
    # Between the weakest steps of two solutions, so that one solution fails and two pass.
    threshold = sum(sorted(min(scores["relevance"]) for scores in scored)[:2]) / 2
    monkeypatch.setattr(Judge, "thresholds", {"relevance": threshold, "coherence": 0.0})
    monkeypatch.setattr(stage, "judge_steps", lambda *a, real=stage.judge_steps: engine.loaded or real(*a))

    keys = {"model": tiny_model(), "dtype": "float32", "store": trial.run / "scores"}
    metrics = run("model", case=True, part="attempt", judge=keys)
    steps = sum(score >= threshold for scores in scored for score in scores["relevance"]) / 6
    assert metrics["aspects"]["relevance"]["solutions"]["value"] == 2 / 4
    assert metrics["aspects"]["relevance"]["steps"]["value"] == pytest.approx(steps)
    assert metrics["aspects"]["coherence"]["solutions"]["value"] == 3 / 4, "no steps is no pass"
    assert (metrics["responses_without_steps"], metrics["length"]["steps"]["value"]) == (1, 1.5)


def test_a_plan_loads_no_weights_and_finds_a_wrong_judge(tiny_model, settings_with, tmp_path):
    weightless = shutil.copytree(tiny_model(), tmp_path / "model", ignore=shutil.ignore_patterns("*.safetensors"))
    judge = {"model": weightless}
    plan = check_evaluation(settings_with(**SAMPLED, case=True, judge=judge, frs={"judge": judge}), str(weightless))
    assert (plan["benchmarks"], plan["responses"], plan["most_generated_tokens"]) == ({"sums": 4}, 8, 48)
    (tmp_path / "empty").mkdir()
    with pytest.raises(CasekitError, match="Cannot load the model"):
        check_evaluation(settings_with(case=True, judge={"model": tmp_path / "empty"}), str(weightless))
    with pytest.raises(CasekitError, match="nothing to evaluate"):
        check_evaluation(settings_with(), None)


def test_a_judge_that_was_fitted_on_the_benchmark_is_named(tiny_model, settings_with, sums, monkeypatch, caplog):
    monkeypatch.setattr(Judge, "seen_benchmarks", ["gsm8k"])
    check_evaluation(settings_with(benchmarks={"gsm8k": sums}, case=True, judge={"model": tiny_model()}), tiny_model())
    assert "fitted on solutions to questions of gsm8k" in caplog.text


def test_a_server_without_probabilities_says_so(script, run):
    script("model", lambda prompt: Generation("It is 1.", "end", 3))
    script("rater", lambda prompt: "")
    with pytest.raises(CasekitError, match=r"no token probabilities.*self_consistency"):
        run("model", frs={"judge": {"model": "rater"}})


def test_wandb_gets_the_figures_and_responses_but_no_gated_text(
    script, settings_with, trial, sums, tmp_path, monkeypatch
):
    wrong = {f"Incorrect Answer {n}": f"decoy {n}" for n in (1, 2, 3)}
    quiz = write_jsonl(tmp_path / "quiz.jsonl", [{"Question": "Secret number 5 ?", "Correct Answer": "truth", **wrong}])
    script("model", lambda prompt: f"{prompt.messages[-1]['content']} {solve(prompt)}")
    with wandb_at_fake_server(monkeypatch, tmp_path / "home", mode="offline"):
        results = evaluate(settings_with(benchmarks=[quiz, sums]), "model", trial).to_dict()
        log_evaluation(WandbSettings(examples=3), trial, GatedText(trial.run))
        [logged] = logged_runs(trial.run)
    for name in ("sums", "quiz"):
        assert logged.history[0][f"eval/{name}/accuracy_low"] == results["benchmarks"][name]["accuracy"]["low"]
    shown = [(row["question"], row["outcome"]) for row in logged.table("examples/responses")]
    assert shown == [(f"What is {n} + 1?", "right") for n in range(3)]
    files = [
        file for folder in (trial.run / "wandb", tmp_path / "home") for file in folder.rglob("*") if file.is_file()
    ]
    assert not any(word in file.read_bytes() for file in files for word in (b"Secret", b"decoy"))


def test_the_results_are_stored_before_wandb_is_tried(script, settings_with, trial, monkeypatch):
    script("model", solve)
    keys = {"model": "model", "benchmarks": list(settings_with().benchmarks), "case": False}
    recipe = load_recipe(None, {"evaluate": keys, "wandb.mode": "offline", "output_dir": trial.run})
    monkeypatch.setattr("wandb.init", Mock(side_effect=KeyboardInterrupt))
    with pytest.raises(KeyboardInterrupt):
        runner.evaluate(recipe)
    assert is_evaluated(settings_with(), "model", trial)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"waits": 1}, "Set `thinking_budget`"),
        ({"thinking_budget": 9, "max_tokens": 9}, "no tokens for the answer"),
        ({"frs": {"confidence": "self_consistency"}}, "compare samples"),
        ({"benchmarks": []}, "nothing to evaluate on"),
    ],
)
def test_settings_that_contradict_each_other(settings_with, keys, message):
    with pytest.raises(CasekitError, match=message):
        settings_with(**keys)


@pytest.mark.slow
def test_two_processes_give_what_one_gives(tiny_model, settings_with, trial, tmp_path):
    judge = {"model": tiny_model(), "dtype": "float32"}
    keys = {**SAMPLED, "case": True, "frs": {"judge": judge, "max_tokens": 2, "curve": 50}}
    shared = settings_with(**keys, judge=judge | {"store": tmp_path / "two" / "scores"})
    program = tmp_path / "program.py"
    program.write_text(
        "from pathlib import Path\n"
        "from casekit.evaluation.stage import EvaluateSettings, Trial, evaluate\n"
        f"settings = EvaluateSettings.parse({json.loads(shared.model_dump_json())!r})\n"
        "from casekit.runs.executors import LaunchedExecutor, Workers\n"
        "executor = LaunchedExecutor(Workers.current())\n"
        f"trial = Trial(Path({str(tmp_path / 'two')!r}), 'default', 0)\n"
        f"executor.run_on_main(lambda: evaluate(settings, {tiny_model()!r}, trial, executor))\n"
    )
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    local = ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    subprocess.run([*launch, *local, program], check=True, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"}, timeout=300)

    two = replace(trial, run=tmp_path / "two")
    alone = evaluate(settings_with(**keys, judge=judge), tiny_model(), trial).to_dict()
    assert read_json(two.results) | {"finished": alone["finished"]} == alone
    for one, other in zip(rows_of(trial), rows_of(two), strict=True):
        assert one == other | {"confidence": pytest.approx(other["confidence"], rel=1e-3)}
    assert sum(len(read_table(file)) for file in two.evaluation.glob("generations/*/*")) == 8
