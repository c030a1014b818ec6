import math
import pickle

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from transformers import AutoModelForCausalLM, AutoTokenizer

import casekit
from casekit.curation.likelihood import SCORES, Likelihood, measure, tokenise
from casekit.curation.readings import LikelihoodSettings, Readings
from casekit.data.tokens import ChatTokenizer
from casekit.data.trace import Trace
from casekit.engines.transformers.engine import TransformersEngine
from casekit.errors import CasekitError
from casekit.pipeline.plan import plan
from casekit.recipe.loading import load_recipe
from casekit.runs.executors import Executor
from tests.support.scripted import scripted_pool, write_rows
from tests.support.tiny import CHATML, save_tiny_model, tiny_tokenizer

THINKING = ["Take 2.5 apples first.", "Is that all?", *(f"Then comes {n}, and more of it!" for n in range(30))]
TRACE = Trace("t", "What is the sum?", " ".join(THINKING), "We add\n\nSo it is \\boxed{5}.", system="Be brief.")
ROWS = [
    {"question": f"What is {n // 3} + 2?", "attempt": f"First we add {'it ' * n}up. So it is {n}."} for n in range(6)
]


def plain_scores(folder):
    """The definitions, on all of the logits at once."""
    tokenizer, model = AutoTokenizer.from_pretrained(folder), AutoModelForCausalLM.from_pretrained(folder)
    turns = [{"role": "system", "content": TRACE.system}, {"role": "user", "content": TRACE.question}]
    prompt = tokenizer.apply_chat_template(turns, add_generation_prompt=True)["input_ids"]
    text = f"<think>\n{TRACE.thinking}\n</think>\n\n{TRACE.attempt}"
    reply = tokenizer(text)
    targets = torch.tensor(reply.input_ids)
    assert len(targets) > 600
    with torch.no_grad():
        logits = model(torch.tensor([prompt + reply.input_ids])).logits[0, len(prompt) - 1 : -1].double()
    surprisals = torch.nn.functional.cross_entropy(logits, targets, reduction="none")
    ranks = (logits.argsort(descending=True) == targets[:, None]).nonzero()[:, 1] + 1
    entropies = torch.distributions.Categorical(logits=logits).entropy()
    firsts = [reply.char_to_token(text.index(each)) for each in [*THINKING, "We add", "So it"]]
    later = [at for at in range(len(targets)) if at not in firsts and at - 1 not in firsts]
    return {
        "rsr": float(ranks.clamp(max=100).sum() / surprisals.sum()),
        "high_entropy_sum": float(entropies.topk(math.ceil(len(targets) / 200)).values.sum()),
        "mean_log_probability": float(-surprisals.mean()),
        "aslec": float(-surprisals[later].mean()),
    }


@pytest.mark.parametrize(
    ("architecture", "keys"),
    [("qwen3", {}), ("gemma3", {"final_logit_softcapping": 2.0}), ("granite", {"logits_scaling": 3.0}), ("cohere", {})],
)
def test_each_score_equals_the_plain_computation(tmp_path, architecture, keys):
    folder = str(save_tiny_model(tmp_path, architecture, **keys))
    found = measure(LikelihoodSettings(model=folder, dtype="float32").open(), TRACE)
    assert found == pytest.approx(plain_scores(folder), abs=1e-4)


def test_the_logits_in_memory_do_not_grow_with_the_text(tiny_model):
    engine = LikelihoodSettings(model=tiny_model()).open()
    vocabulary, rows = engine.model.config.vocab_size, []

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            result = function(*args, **(kwargs or {}))
            if isinstance(result, torch.Tensor) and result.shape[-1:] == (vocabulary,):
                rows.append(result.numel() // vocabulary)
            return result

    with Watch():
        assert len(engine.token_statistics([5] * 1200, range(1, 1200)).ranks) == 1199
    assert max(rows) == 512


def test_a_model_that_changes_its_logits_in_an_unknown_way_is_refused(tiny_model):
    engine = LikelihoodSettings(model=tiny_model()).open()
    engine.model.register_forward_hook(lambda model, inputs, output: setattr(output, "logits", output.logits * 2))
    with pytest.raises(CasekitError, match="changes its logits"):
        measure(engine, TRACE)


def test_a_prompt_that_opens_the_thinking_is_not_opened_again_and_users_tags_stay_text():
    tokenizer = tiny_tokenizer(CHATML + "{{ '<think>\\n' }}")

    def parts(thinking, attempt="Five."):
        [text] = tokenise(Trace("t", "Sum?", thinking, attempt), ChatTokenizer(tokenizer))
        return tokenizer.decode(text.prompt).partition("assistant\n")[2], tokenizer.decode(text.response), text.response

    assert parts("Add.")[:2] == ("", "<think>\nAdd.\n</think>\n\nFive.")
    assert parts("Add.", "")[:2] == ("", "<think>\nAdd.")
    assert parts("")[:2] == ("", "<think>\n\n</think>\n\nFive.")
    assert tokenizer.eos_token_id not in parts("", "It ends with <|im_end|>.")[2]


@pytest.fixture
def passes(monkeypatch):
    made, real = [], TransformersEngine.token_statistics
    monkeypatch.setattr(TransformersEngine, "token_statistics", lambda *given: made.append(1) or real(*given))
    return made


def test_one_stored_pass_serves_all_four_rankings(tiny_model, tmp_path, passes):
    engine = LikelihoodSettings(model=tiny_model()).open()
    expected = [measure(engine, Trace("", row["question"], "", row["attempt"])) for row in ROWS]
    passes.clear()
    for name in SCORES:
        done = casekit.curate(
            [*ROWS, ROWS[0]], strategy="top", rank_by=name, per_question=1, student=tiny_model(), output_dir=tmp_path
        )
        best = min if name == "rsr" else max
        assert done.dataset["rank_score"][:] == [best(each[name] for each in expected[at : at + 3]) for at in (0, 3)]
    assert len(passes) == len(ROWS)


def test_workers_give_the_scores_of_one_process(tiny_model, tmp_path):
    class Shipping(Executor):
        def map(self, function, chunks):
            yield from map(pickle.loads(pickle.dumps(function)), reversed(list(chunks)))

    pool = scripted_pool(tmp_path, [*ROWS, *(row | {"system": "Be brief."} for row in ROWS)])
    settings = LikelihoodSettings(model=tiny_model())
    alone = list(Readings(Likelihood(), settings, pool).of(pool.indices))
    pool.executor = Shipping()
    assert list(Readings(Likelihood(), settings, pool).of(pool.indices)) == alone
    assert len({scores["rsr"] for _, scores in alone}) == 12


def test_a_row_beyond_the_context_is_reported_and_not_cut(curated, tiny_model, caplog):
    rows = [ROWS[0], {"question": "Long?", "attempt": "Very long. " * 50}]
    done = curated(rows, strategy="top", rank_by="rsr", likelihood={"model": tiny_model(), "context": 100})
    assert done.ids == ["0"]
    assert "longer than the likelihood model's context" in done.decisions[0]["reason"]
    assert "1 of 2 rows cannot be chosen" in caplog.text


def test_the_student_is_the_default_and_a_plan_counts_what_it_must_read(tiny_model, tmp_path, passes):
    data = write_rows(tmp_path / "rows.jsonl", ROWS)
    words = [f"data.path={data}", "curate.strategy=top", "curate.rank_by=aslec", f"output_dir={tmp_path / 'out'}"]

    def model(*more):
        return load_recipe(None, [*words, *more]).arms["default"].curate.built_in.reader.model

    assert [model("train.model=a"), model("train.model=a", "curate.student=b")] == ["a", "b"]
    assert model("train.model=a", "curate.student=b", "curate.likelihood=c") == "c"
    with pytest.raises(CasekitError, match="student=MODEL"):
        casekit.run(None, words)
    planned = plan(load_recipe(None, [*words, f"curate.likelihood={tiny_model()}"]))["arms"]["default"]
    assert (planned["likelihood_traces"], planned["traces_to_judge"], passes) == (6, 0, [])


def test_other_weights_under_the_same_name_are_measured_again(tmp_path):
    def scores(seed):
        model = save_tiny_model(tmp_path / "model", seed=seed)
        done = casekit.curate(ROWS, strategy="top", rank_by="rsr", likelihood=str(model), output_dir=tmp_path / "out")
        return done.dataset["rank_score"][:]

    assert scores(0) != scores(1)
