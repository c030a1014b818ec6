import json
from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import save_file
from transformers import AutoConfig, AutoModel, AutoModelForTokenClassification

import casekit
from casekit import Judge
from casekit.errors import CasekitError
from tests.support.tiny import SHAPE, tiny_tokenizer

QUESTION, STEPS = "What is the sum of two and three?", ["First we add.", "Cats\npurr.", "The answer is 5."]


def save_classifier(folder, architecture="qwen2", bos=None, **overrides):
    tokenizer = tiny_tokenizer()
    tokenizer.bos_token = bos
    torch.manual_seed(0)
    config = AutoConfig.for_model(architecture, vocab_size=len(tokenizer), **SHAPE, **overrides)
    model = AutoModelForTokenClassification.from_config(config).eval()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return model, Judge(folder).scorer.engine.checkpoint.load_tokenizer()


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    save_classifier(folder := tmp_path_factory.mktemp("classifier"))
    return folder


@pytest.fixture(scope="module")
def qwen_prm(tmp_path_factory):
    """A checkpoint laid out as Qwen2.5-Math-PRM's, and a function that scores steps as its model card says to."""
    folder, tokenizer = tmp_path_factory.mktemp("prm"), tiny_tokenizer()
    tokenizer.add_tokens(["<extra_0>"], special_tokens=True)
    tokenizer.save_pretrained(folder)
    torch.manual_seed(0)
    config = AutoConfig.for_model("qwen2", vocab_size=len(tokenizer), **SHAPE)
    head = torch.nn.Sequential(torch.nn.Linear(32, 32), torch.nn.ReLU(), torch.nn.Linear(32, 2))
    parts = torch.nn.ModuleDict({"model": AutoModel.from_config(config), "score": head}).eval()
    save_file({**parts.state_dict(), "lm_head.weight": torch.zeros(2, 32)}, folder / "model.safetensors")
    code = {"AutoConfig": "configuration_qwen2_rm.Qwen2RMConfig", "AutoModel": "modeling_qwen2_rm.Absent"}
    described = {**config.to_dict(), "architectures": ["Qwen2ForProcessRewardModel"], "auto_map": code}
    (folder / "config.json").write_text(json.dumps(described))
    tokenizer = Judge(folder).scorer.engine.checkpoint.load_tokenizer()

    def reference(steps):
        system = "Please reason step by step, and put your final answer within \\boxed{}."
        turns = {"system": system, "user": QUESTION, "assistant": "".join(f"{step}<extra_0>" for step in steps)}
        ids = tokenizer.apply_chat_template([{"role": r, "content": c} for r, c in turns.items()], return_tensors="pt")
        good = head(parts["model"](**ids).last_hidden_state).softmax(-1)[..., 1]
        return good[ids["input_ids"] == tokenizer.convert_tokens_to_ids("<extra_0>")].tolist()

    return folder, reference


@pytest.mark.parametrize(("separator", "bos"), [(None, None), ("\n\n", "<|endoftext|>")])
def test_a_token_classifier_is_read_where_it_was_trained(tmp_path, separator, bos):
    model, tokenizer = save_classifier(tmp_path, bos=bos)
    ids, expected = [*([tokenizer.bos_token_id] if bos else []), *tokenizer.encode(QUESTION)], []
    for step in STEPS:
        ids += tokenizer.encode(step) + tokenizer.encode(separator or "\n")
        expected.append(model(torch.tensor([ids])).logits[0, -1].softmax(-1)[1].item())
    scores = Judge(tmp_path, step_separator=separator).score(QUESTION, STEPS)
    assert scores == {"correctness": pytest.approx(expected, abs=1e-5)}


def test_the_qwen_form_runs_without_its_own_code(qwen_prm):
    folder, reference = qwen_prm
    assert Judge(folder).score(QUESTION, STEPS) == {"correctness": pytest.approx(reference(STEPS), abs=1e-5)}


def test_a_separator_inside_a_step_stays_text(qwen_prm):
    scorer = Judge(qwen_prm[0]).scorer
    [tokens] = scorer.prepare(QUESTION, ["One <extra_0> two."]).steps
    assert tokens.count(tokens[-1]) == 1


def test_a_long_trace_is_read_through_windows(classifier):
    steps = [f"We add {number} to the sum." for number in range(12)]
    judge = Judge(classifier, context=80)
    scores = judge.score(QUESTION, [*steps, "x y " * 80, "So 5."])
    prepared = judge.scorer.prepare(QUESTION, [*steps, "x y " * 80, "So 5."])
    assert (11 in scores.windowed, list(scores.failed)) == (True, [12])
    assert judge.scorer.tokens(prepared) == judge.scorer.engine.tokens_computed
    alone = Judge(classifier).score(QUESTION, steps[prepared.starts[11] :])
    assert scores["correctness"][11] == pytest.approx(alone["correctness"][-1], abs=1e-5)


def test_a_reward_model_curates(classifier):
    scores = Judge(classifier).score(QUESTION, STEPS)["correctness"]
    rows = [{"question": QUESTION, "steps": STEPS}]
    result = casekit.curate(rows, classifier, threshold=(scores[0] + scores[1]) / 2)
    assert result.dataset["correctness"]
    assert result.summary["steps_out"] == 2


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"aspects": "relevance,coherence"}, "gives one score"),
        ({"method": "reasoning"}, "has no judge.method"),
        ({"prompt": "plain"}, "has no judge.prompt"),
        ({"engine": "vllm"}, "judge.engine=transformers"),
    ],
)
def test_keys_for_chat_models_are_refused(classifier, keys, message):
    with pytest.raises(CasekitError, match=message):
        Judge(classifier, **keys).score(QUESTION, STEPS)


def test_a_chat_model_has_no_separator(tiny_model):
    with pytest.raises(CasekitError, match="is for token classifiers"):
        Judge(tiny_model(), step_separator="\n").score(QUESTION, STEPS)


@pytest.mark.parametrize(("keys", "message"), [({"architecture": "bert"}, "encoder"), ({"num_labels": 3}, "3 classes")])
def test_other_token_classifiers_are_refused(tmp_path, keys, message):
    save_classifier(tmp_path, **keys)
    with pytest.raises(CasekitError, match=message):
        Judge(tmp_path).score(QUESTION, STEPS)


@pytest.mark.parametrize(("memory", "several"), [(2**30, False), (2**10, True)])
def test_the_qwen_form_is_sized_against_a_gpu(qwen_prm, monkeypatch, memory, several):
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(total_memory=memory))
    engine = Judge(qwen_prm[0]).scorer.engine
    assert engine._needs_several_gpus(engine.checkpoint.config, torch.bfloat16) == several
