"""How a model is decoded when the recipe does not say."""

from dataclasses import replace

import pyarrow.parquet as pq
import pytest
from transformers import GenerationConfig

from casekit.cli import main
from casekit.data.formats import FORMATS
from casekit.errors import CasekitError
from casekit.runs.reader import read_evaluation
from tests.support.tiny import CHATML, save_tiny_model, tiny_tokenizer

PLAIN = "{% for m in messages %}{{ m['content'] }}<|im_end|>{% endfor %}"
OPENS = PLAIN + "{% if add_generation_prompt %}<think>\n{% endif %}"


@pytest.mark.parametrize(
    ("template", "keys", "expected"),
    [
        (CHATML, {}, (0.6, 0.95)),
        (OPENS, {}, (0.6, 0.95)),
        (CHATML, {"top_p": 0.9}, (0.6, 0.9)),
        (CHATML, {"temperature": 0}, (0, 1)),
        (CHATML, {"thinking": False}, (0, 1)),
        (PLAIN, {}, (0, 1)),
        ("{# <seed:think> </seed:think> #}" + PLAIN, {}, (0.6, 0.95)),
        (FORMATS["seed"].note + PLAIN, {}, (0, 1)),
    ],
)
def test_a_thinking_model_is_sampled_as_its_checkpoint_advises(run, trial, tmp_path, template, keys, expected):
    model = str(save_tiny_model(tmp_path / "model", tokenizer=tiny_tokenizer(template)))
    GenerationConfig(do_sample=True, temperature=0.6, top_p=0.95).save_pretrained(model)
    texts = []
    for each in (trial, replace(trial, seed=1)):
        run(model, each, max_tokens=6, **keys)
        texts.append(pq.read_table(each.samples, columns=["thinking", "attempt"]).to_pylist())
    used = read_evaluation(trial).settings
    assert (used["temperature"], used["top_p"]) == expected
    assert (texts[0] != texts[1]) == bool(expected[0])


@pytest.mark.parametrize(("keys", "expected"), [([], 0.6), (["evaluate.temperature=0"], 0)])
def test_the_saved_recipe_decodes_as_the_command_did(sums, trial, tmp_path, keys, expected):
    model = save_tiny_model(tmp_path / "model")
    GenerationConfig(do_sample=True, temperature=0.6).save_pretrained(model)
    small = [f"evaluate.model={model}", f"evaluate.benchmarks={sums}", "evaluate.case=false", "evaluate.max_tokens=2"]
    main(["evaluate", *small, *keys, f"output_dir={trial.run}"])
    main(["evaluate", str(trial.run / "recipe.yaml")])
    assert read_evaluation(trial).settings["temperature"] == expected


def test_several_samples_are_refused_only_where_decoding_is_greedy(run, tmp_path):
    model = str(save_tiny_model(tmp_path / "model"))
    with pytest.raises(CasekitError, match="2 greedy samples"):
        run(model, samples=2, max_tokens=2)
    GenerationConfig(do_sample=True, temperature=0.6).save_pretrained(model)
    assert run(model, samples=2, max_tokens=2)["responses"] == 8
