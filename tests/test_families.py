"""Each model family as a judge and as a student. The manual's table is what these tests find."""

import gc
import json
import re
from datetime import datetime
from functools import cache
from itertools import product
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import pytest
import torch
from transformers import AutoConfig

import casekit
from casekit.data.trace import Trace
from casekit.engines.base import Prompt
from casekit.engines.reply_reader import ReplyReader
from casekit.engines.settings import EngineSettings
from casekit.engines.transformers.engine import TransformersEngine
from casekit.engines.tree import Branch, PromptTree, Span
from casekit.errors import CasekitError
from casekit.pipeline.plan import plan
from casekit.recipe.loading import load_recipe
from casekit.runs.files import read_table
from casekit.runs.folder import Trial
from casekit.training.examples import tokenise
from casekit.training.student import Student
from tests.conftest import ROOT
from tests.support.families import FAMILIES, PROCESSOR_FILES, quantise
from tests.support.tiny import save_tiny_model, tiny_tokenizer
from tests.support.training import losses, real_template, settings_for, write_rows

ROW = {"question": "What is two and three?", "thinking": "First we add.", "attempt": "The answer is 5.", "answer": "5"}
STEPS = ["First we add the numbers.\n\n", "Cats purr!\n\n", "So the final answer is 5."]

each_family = pytest.mark.parametrize("name", FAMILIES)


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    return cache(lambda name: str(FAMILIES[name].save(tmp_path_factory.mktemp("family"))))


@pytest.fixture(autouse=True)
def _quick_collections():
    """Each stage collects garbage, which over all the libraries' objects takes longer than the stage itself."""
    gc.freeze()
    yield
    gc.unfreeze()


def recipe(folder, **sections):
    data = write_rows(folder / "rows.jsonl", [ROW])
    return {"output_dir": str(folder / "out"), "data": {"path": data.path}, **sections}


def in_the_manual(name):
    page = (ROOT / "docs/models.md").read_text(encoding="utf-8")
    table = page.partition("## Families")[2].partition("\n## ")[0]
    heads, _, *rows = (line.strip("| ").split(" | ") for line in re.findall(r"(?m)^\|.+", table))
    assert [row[0] for row in rows] == list(FAMILIES)
    return next(
        {head: cell.strip("`") for head, cell in zip(heads, row, strict=True)} for row in rows if row[0] == name
    )


@pytest.mark.slow
@each_family
def test_a_family_is_planned_for_a_gpu(tmp_path, checkpoint, name):
    model = checkpoint(name)
    keys = recipe(tmp_path, judge={"model": model}, curate={"strategy": "prune"}, train={"model": model})
    keys |= {"evaluate": {"benchmarks": keys["data"]["path"], "case": False}, "plan": {"machine": "8x80"}}
    keys["curate"]["decontaminate"] = False
    hardware = plan(load_recipe(None, keys))["hardware"]
    assert [stage["stage"] for stage in hardware["stages"]] == ["curate", "train", "evaluate"]
    assert hardware["faults"] == []


@pytest.mark.slow
@each_family
def test_a_family_judges_in_one_pass_as_its_own_code_does(checkpoint, name):
    fast, reference = (casekit.Judge(checkpoint(name), method=method) for method in ("one_pass", "separate"))
    found, expected = (judge.score(ROW["question"], STEPS) for judge in (fast, reference))
    assert found == {aspect: pytest.approx(scores, abs=1e-4) for aspect, scores in expected.items()}
    assert max(expected["relevance"]) - min(expected["relevance"]) > 1e-3

    engine = fast.scorer.engine
    prompt = engine.chat.tokenizer.decode(fast.scorer.planner.prompts("Why?", ["So."], 0)[0])
    assert prompt.rstrip().endswith(FAMILIES[name].reply_starts + "Relevant:")
    passes = []
    with engine.model.get_input_embeddings().register_forward_hook(lambda *_: passes.append(1)):
        fast.score("Why?", STEPS)
    assert (len(passes), in_the_manual(name)["as a judge"]) == (1, "one pass")


@pytest.mark.slow
@each_family
def test_a_family_gives_likelihoods_and_states_as_its_own_code_does(checkpoint, name):
    engine, tokens = TransformersEngine(checkpoint(name), EngineSettings()), list(range(40, 80))
    with torch.inference_mode():
        own = engine.model(torch.tensor([tokens[:-1]]), output_hidden_states=True)
    expected = torch.nn.functional.cross_entropy(own.logits[0], torch.tensor(tokens[1:]), reduction="none")
    assert engine.token_statistics(tokens, [3, 30]).surprisals == pytest.approx(expected[[2, 29]].tolist(), abs=1e-4)
    assert engine.token_statistics(tokens, range(1, len(tokens))).surprisals == pytest.approx(
        expected.numpy(), abs=1e-4
    )
    [states] = engine.states([Span.whole(PromptTree(tokens[:30], [Branch(30, (), (tuple(tokens[30:-1]),))]))], [1])
    assert states.probes[0, 0, 0] == pytest.approx(own.hidden_states[1][0, -1].numpy(), abs=1e-3)


@pytest.mark.slow
@each_family
def test_a_trained_family_is_saved_whole_and_repeats_what_it_learnt(tmp_path, checkpoint, name):
    train = {"model": checkpoint(name), "global_batch_size": 1, "max_steps": 40, "learning_rate": 1e-2}
    keys = recipe(tmp_path, train=train | {"use_cpu": True, "activation_checkpointing": False})
    keys["evaluate"] = {"benchmarks": keys["data"]["path"], "case": False, "max_tokens": 40}
    casekit.run(overrides=keys | {"curate": {"strategy": "none", "decontaminate": False}})
    trial = Trial(tmp_path / "out", "default", 0)
    [sample] = read_table(trial.samples).to_pylist()
    assert (sample["thinking"], sample["attempt"], sample["outcome"]) == (ROW["thinking"], ROW["attempt"], "right")

    given, saved = (json.loads((Path(each) / "config.json").read_text()) for each in (train["model"], trial.model))
    assert "quantization_config" not in saved
    # vLLM builds a multimodal model's processor, even for text.
    processor = {file.name: file.read_text() for file in trial.model.glob("*processor*")}
    assert processor == (PROCESSOR_FILES if "vision_config" in saved else {})
    assert in_the_manual(name) == {
        "family": name,
        "checkpoint": given["model_type"],
        "quantised": given.get("quantization_config", {}).get("quant_method", "no"),
        "as a judge": "one pass",
        "thinking format": saved["casekit_text_format"],
        "saved as": saved["architectures"][0],
    }


@pytest.mark.slow
@each_family
def test_a_family_takes_lora_and_the_merged_model_has_the_adapters_loss(tmp_path, checkpoint, name):
    """The second step's loss is that of the adapter after one step, which is all that the other run takes."""

    def trained(folder, **keys):
        folder.mkdir()
        train = {"model": checkpoint(name), "lora": True, "global_batch_size": 1, "learning_rate": 1e-2, **keys}
        train |= {"use_cpu": True, "lr_scheduler_type": "constant", "router_aux_loss_coef": 0.0}
        casekit.run(overrides=recipe(folder, train=train))
        return Trial(folder / "out", "default", 0)

    before, after = losses(trained(tmp_path / "two", max_steps=2))
    merged = trained(tmp_path / "one", max_steps=1, held_out=str(tmp_path / "two/rows.jsonl"))
    assert abs(after - before) > 0.01
    assert read_table(merged.held_out)["loss"].to_pylist() == pytest.approx([after], abs=1e-3)


def refusal(folder, **sections):
    with pytest.raises(CasekitError) as refused:
        plan(load_recipe(None, recipe(folder, **sections)))
    [line] = str(refused.value).splitlines()
    return line


@pytest.mark.parametrize("kind", ["t5", "t5gemma2", "diffusion_gemma"])
@pytest.mark.parametrize("section", ["judge", "train", "evaluate", "generate"])
def test_plan_refuses_what_is_no_causal_language_model(tmp_path, kind, section):
    AutoConfig.for_model(kind).save_pretrained(tmp_path / "model")
    tiny_tokenizer().save_pretrained(tmp_path / "model")
    keys = {"benchmarks": str(tmp_path / "rows.jsonl"), "case": False} if section == "evaluate" else {}
    assert f"is a {kind} model" in refusal(tmp_path, **{section: {"model": str(tmp_path / "model"), **keys}})


@pytest.mark.parametrize("template", ["smolvlm", "llava_next"])
def test_plan_refuses_a_multimodal_model_that_would_not_see_the_question(tmp_path, template):
    AutoConfig.for_model("llava").save_pretrained(tmp_path / "model")
    tiny_tokenizer(real_template(template)).save_pretrained(tmp_path / "model")
    assert "plain text" in refusal(tmp_path, judge={"model": str(tmp_path / "model"), "method": "separate"})


@pytest.mark.parametrize(("method", "lora"), [("awq", True), ("gptq", False), ("bitsandbytes", False)])
def test_plan_refuses_a_student_whose_quantised_weights_cannot_be_trained(tmp_path, method, lora):
    quantise(model := save_tiny_model(tmp_path / "model"), {"quant_method": method})
    assert f"quantised with {method}" in refusal(tmp_path, train={"model": str(model), "lora": lora})


@pytest.mark.slow
def test_plan_refuses_to_pack_rows_that_recurrent_layers_would_join(tmp_path, checkpoint):
    train = {"model": checkpoint("Qwen3.5"), "packing": True, "max_length": 128, "use_cpu": True}
    assert "train.packing=false" in refusal(tmp_path, train=train)


def trained_tokens(student):
    [example] = tokenise([Trace("a", ROW["question"], ROW["thinking"], ROW["attempt"])], student)
    return example.tokens.tolist()


@pytest.mark.parametrize("name", ["Llama 3", "Mistral 3", "gpt-oss"])
def test_no_prompt_changes_with_the_date(checkpoint, monkeypatch, name):
    question = [{"role": "user", "content": "Why?"}]

    def on(*date):
        clock = SimpleNamespace(now=lambda: datetime(*date))
        monkeypatch.setattr("transformers.utils.chat_template_utils.datetime", clock)
        engine, student = (
            TransformersEngine(checkpoint(name), EngineSettings()),
            Student(settings_for(checkpoint(name))),
        )
        own, saved = (
            each.apply_chat_template(question, tokenize=False) for each in (engine.chat.tokenizer, student.tokenizer)
        )
        return own, saved, trained_tokens(student), engine.prompt_tokens(Prompt(question, 1))

    (own, *ours), (own_later, *ours_later) = on(2026, 3, 4), on(2027, 11, 30)
    assert own != own_later
    assert ours == ours_later


@pytest.mark.parametrize("padding", [0, 7])
def test_a_student_with_sinks_has_the_gradients_of_its_own_attention_without_its_memory(checkpoint, padding):
    tokens, mask = torch.arange(40, 140).view(2, 50), torch.ones(2, 50, dtype=torch.long)
    mask[1, 50 - padding :] = 0

    def gradients(**keys):
        model, kept = Student(settings_for(checkpoint("gpt-oss"))).load(torch.float32, **keys), []
        with torch.autograd.graph.saved_tensors_hooks(lambda each: kept.append(each.shape) or each, lambda each: each):
            model(tokens, attention_mask=mask, labels=tokens.masked_fill(mask == 0, -100)).loss.backward()
        keeps_scores = any(len(shape) == 4 and shape[1] > 1 and min(shape[2:]) >= 50 for shape in kept)
        return {name: weight.grad for name, weight in model.named_parameters()}, keeps_scores

    (found, keeps_scores), (expected, own_keeps_scores) = gradients(), gradients(attn_implementation="eager")
    assert expected["model.layers.1.self_attn.sinks"].abs().min() > 1e-4
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=1e-4)
    assert own_keeps_scores and not keeps_scores


def test_likelihoods_of_a_model_with_sinks_are_its_own_without_a_score_for_each_pair(checkpoint):
    engine, tokens = TransformersEngine(checkpoint("gpt-oss"), EngineSettings(dtype="float32")), list(range(40, 90))
    with patch("transformers.models.gpt_oss.modeling_gpt_oss.eager_attention_forward", side_effect=AssertionError):
        found = engine.token_statistics(tokens, range(1, 50)).surprisals.mean()
    whole = torch.tensor([tokens])
    assert engine.model.config._attn_implementation == "eager"
    assert found == pytest.approx(engine.model(whole, labels=whole, output_router_logits=False).loss.item(), abs=1e-4)


@pytest.mark.parametrize("template", ["mistral_medium_3_5", "deepseek_r1_distill", "qwen3_thinking_2507", "qwen3"])
def test_thinking_is_switched_alike_in_a_model_and_its_student(tmp_path, template):
    tokenizer = tiny_tokenizer(real_template(template))
    tokenizer.add_special_tokens({"bos_token": "<s>"})
    base = save_tiny_model(tmp_path / "base", tokenizer=tokenizer)
    student = save_tiny_model(tmp_path / "student", tokenizer=Student(settings_for(base)).tokenizer)
    prompts = {}
    for model, thinking in product((base, student), (True, False)):
        reader = ReplyReader(TransformersEngine(str(model), EngineSettings()), thinking)
        prompts[model, thinking] = reader.engine.prompt_tokens(reader.asking("Why?", 1))
        assert thinking or not reader.opens_thinking
    assert prompts[base, False] == prompts[student, False]
    assert all(prompts[model, True] != prompts[model, False] for model in (base, student))
