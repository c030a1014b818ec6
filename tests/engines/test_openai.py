"""The openai engine against servers that misbehave."""

import json
import logging
import re
import threading
import time
from collections import Counter
from contextlib import closing

import pyarrow.parquet as pq
import pytest

from casekit import Judge
from casekit.cli import main
from casekit.engines.base import Failure, Prompt, Sampling
from casekit.engines.openai import server as server_module
from casekit.engines.openai.client import gets_credentials
from casekit.engines.openai.replies import Reply
from casekit.engines.registry import open_engine
from casekit.engines.responses import DecodingSettings
from casekit.engines.settings import EngineSettings
from casekit.errors import CasekitError
from casekit.notes import collecting
from casekit.settings import FromRecipeFile
from tests.support.fake_server import DROP, HANG, TRICKLE, FakeServer, Raw, asked, completion, sound

STEPS = ["One.\n\n", "Two.\n\n", "Three."]
THOUGHT = {"type": "thinking", "thinking": [{"type": "text", "text": "sum"}]}
KEY = "sk-test-0123456789"


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    monkeypatch.setattr(server_module, "RETRIES", 1)
    monkeypatch.setattr(server_module, "SECONDS_BETWEEN_PROBES", 0.02)
    fake_server = FakeServer()
    yield fake_server
    fake_server.close()


@pytest.fixture
def judge(server, tmp_path):
    """Each call makes a new one, as a new run would."""
    made = []

    def make(**keys):
        common = {"engine": "openai", "base_url": server.address, "context": 4096, "aspects": "relevance"}
        made.append(Judge("served", **{**common, "store": tmp_path / "scores", **keys}))
        return made[-1]

    yield make
    for each in made:
        each.close()


def about_step_two(fault):
    return lambda body: fault if "Two." in asked(body) and "Three." not in asked(body) else sound(body)


def command(verb, server, folder, *keys):
    rows = [{"question": f"Q{number}?", "attempt": "".join(STEPS)} for number in range(3)]
    (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    on_server = ["judge.engine=openai", "judge.model=served", f"judge.base_url={server.address}", "judge.context=4096"]
    main([verb, f"data.path={folder / 'rows.jsonl'}", f"output_dir={folder / 'out'}", *on_server, *keys, "--json"])


@pytest.mark.parametrize(
    ("top", "expected"),
    [
        ({"Yes": 0.3, " Yes": 0.2, "yes": 0.05, "**YES": 0.05, "▁No": 0.1, "no": 0.1, "Not": 0.1, "Eyes": 0.1}, 0.75),
        ({"Yes": 0.9, "The": 0.05, "It": 0.001}, 0.9 / 0.901),
        ({"No": 1.0}, 0.0),
        ({"The": 0.5, "Yes": 0.02, "It": 0.01}, "not far ahead"),
        ({"<think>": 0.99, "Okay": 0.01}, "method=reasoning"),
        ({"<think>": 0.9999999, "Yes": 1e-9, "No": 3e-9}, "method=reasoning"),
        ({"<think>": 0.999, "Yes": 1e-4, "No": 3e-4}, "method=reasoning"),
        ({"**": 0.96, "Yes": 0.01, "No": 0.03}, 0.25),
    ],
)
def test_spellings_add_up_and_a_missing_label_counts_only_where_it_cannot_matter(server, judge, top, expected):
    server.answer = lambda body: completion(top, content=None)
    scores = judge().score("Q?", STEPS[:1])
    if isinstance(expected, str):
        assert scores["relevance"] == [None] and expected in scores.failed[0]
    else:
        assert scores["relevance"] == [pytest.approx(expected, abs=1e-6)]


@pytest.mark.parametrize(("each", "expected"), [(1e-9, None), (1e-4, pytest.approx(0.25))])
def test_two_exact_tokens_need_some_probability_too(server, judge, tiny_model, each, expected):
    def answer(body):
        yes, no = (f"token_id:{token}" for token in body["logprob_token_ids"])
        return completion({"<think>": 1 - 4 * each, yes: each, no: 3 * each})

    server.answer = answer
    assert judge(tokenizer=tiny_model()).score("Q?", STEPS[:1])["relevance"] == [expected]


@pytest.mark.parametrize(
    ("name", "listed", "owner", "effort"),
    [
        ("qwen3", "qwen3:latest", "library", "none"),
        ("hf.co/unsloth/Qwen3:Q4", "hf.co/unsloth/Qwen3:Q4", "unsloth", "none"),
        ("Qwen/Qwen3", "Qwen/Qwen3", "vllm", None),
        ("Qwen/Qwen3", "Qwen/Qwen3", "Qwen", None),
    ],
)
def test_ollama_alone_is_told_not_to_think_by_reasoning_effort(server, name, listed, owner, effort):
    server.listing = {"data": [{"id": listed, "owned_by": owner}]}
    with Judge(name, engine="openai", base_url=server.address, context=4096) as judge:
        judge.score("Q?", STEPS[:1])
    assert {body.get("reasoning_effort") for body in server.bodies} == {effort}


def test_without_log_probabilities_the_error_names_the_method_that_works(server, judge):
    server.answer = lambda body: completion(content="Verdict: No", reasoning_content="Verdict: Yes?")
    with pytest.raises(CasekitError, match=r"judge\.method=reasoning"):
        judge().score("Q?", STEPS)
    assert judge(method="reasoning").score("Q?", STEPS)["relevance"] == [0, 0, 0]


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (completion(content=None), None),
        (completion(content="cut", finish="content_filter"), None),
        (completion(content=None, finish="length"), ""),
        (completion(content=None, finish="length", reasoning="so far"), "<think>so far"),
        (completion(content="5", reasoning_content="sum"), "<think>sum</think>5"),
        (completion(content=[{"type": "text", "text": "5"}, {"type": "text", "text": "1"}]), "51"),
        (completion(content=[THOUGHT, {"type": "text", "text": "5"}]), "<think>sum</think>5"),
        (completion(content=[THOUGHT], finish="length"), "<think>sum"),
    ],
)
def test_null_content_is_never_taken_for_an_answer(reply, expected):
    generation = Reply.model_validate(reply).generation(with_probabilities=False)
    assert (None if isinstance(generation, Failure) else generation.text) == expected


def test_half_a_character_in_a_reply_is_replaced_and_can_be_stored(server, judge):
    server.answer = lambda body: completion(content="\ud83d Fine.\nVerdict: Yes")
    assert judge(method="reasoning").score("Q?", STEPS[:1])["relevance"] == [1]
    engine = judge().scorer.engine
    [(_, reply)] = engine.generate([Prompt([{"role": "user", "content": "Q?"}], 9, 0)], Sampling(0, 1))
    assert reply.text == "\ufffd Fine.\nVerdict: Yes"


def test_a_limit_on_tokens_costs_no_verdict(server, judge, caplog):
    """Trivial requests pass such a limit, so they cannot tell it from a fault of the prompt."""
    refusals, lock = Counter(), threading.Lock()

    def limited(body):
        with lock:
            refusals[asked(body)] += 1
            return Raw(429) if "Step:" in asked(body) and refusals[asked(body)] < 12 else sound(body)

    server.answer = limited
    scores = judge().score_many([(f"Q{number}?", STEPS) for number in range(4)])
    assert [each["relevance"] for each in scores] == [[pytest.approx(0.75)] * 3] * 4
    assert caplog.text.count("Slowing down") == 1


def test_a_limit_that_does_not_lift_stops_the_run_and_keeps_its_verdicts(server, judge):
    server.answer = about_step_two(Raw(429, headers={"retry-after": "3600"}))
    with pytest.raises(CasekitError, match="rate limit"):
        judge().score("Q?", STEPS)
    server.answer = sound
    assert judge().score("Q?", STEPS).unjudged == []


def test_a_server_that_fails_every_real_prompt_is_an_error(server, tmp_path, capsys):
    server.answer = lambda body: Raw(500) if "Step:" in asked(body) else sound(body)
    with pytest.raises(SystemExit, match="2"):
        command("curate", server, tmp_path)
    assert "no verdict on 9 of 9 steps" in capsys.readouterr().err


def test_retry_after_is_obeyed(server, judge):
    arrivals = []

    def limited(body):
        arrivals.append(time.monotonic())
        return sound(body) if len(arrivals) > 1 else Raw(429, headers={"Retry-After": "1"})

    server.answer = limited
    assert judge().score("Q?", STEPS[:1])["relevance"] == [pytest.approx(0.75)]
    # Left to itself the client would wait half a second at most.
    assert arrivals[1] - arrivals[0] >= 0.9


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        (Raw(500), "answered 500"),
        (HANG, "in time"),
        (TRICKLE, "in time"),
        (DROP, "connection"),
        (Raw(200, b'{"choices": [{"mess'), "not a completion"),
        (Raw(200, {"choices": []}), "not a completion"),
        (Raw(400, {"error": {"message": "Filtered."}}), "Filtered."),
        (Raw(400, {"error": {"message": "This model's maximum context length is 9 tokens."}}), "lower `context`"),
    ],
)
def test_a_failed_step_has_no_verdict_and_alone_is_asked_again_by_the_next_run(server, judge, fault, reason):
    server.answer = about_step_two(fault)
    scores = judge(timeout=2 if fault in (HANG, TRICKLE) else 60).score("Q?", STEPS)
    assert scores["relevance"] == [pytest.approx(0.75), None, pytest.approx(0.75)]
    assert reason in scores.failed[1]
    assert not scores.passes({"relevance": 0})

    server.answer, server.bodies = sound, []
    scores = judge().score("Q?", STEPS)
    assert (scores.unjudged, scores.failed, len(server.bodies)) == ([], {}, 1)


def test_a_restart_costs_no_verdict(server, judge, caplog):
    def restart():
        server.stop()
        while "Waiting up to" not in caplog.text:
            time.sleep(0.01)
        server.answer = sound
        server.start()

    restarting, once = threading.Thread(target=restart, daemon=True), threading.Lock()

    def falling_over(body):
        if len(server.bodies) < 3:
            return sound(body)
        if once.acquire(blocking=False):
            restarting.start()
        return DROP

    server.answer = falling_over
    found = judge(concurrency=2).score_many([(f"Q{number}?", STEPS) for number in range(4)])
    restarting.join()
    assert [scores.unjudged for scores in found] == [[]] * 4


def test_a_server_that_stays_down_stops_the_run_and_its_verdicts_are_kept(server, judge):
    server.answer = lambda body: sound(body) if len(server.bodies) <= 4 else Raw(503)
    traces = [(f"Q{number}?", STEPS) for number in range(50)]
    with pytest.raises(CasekitError, match="Run again when it is back"):
        (same := judge(concurrency=1, timeout=1)).score_many(traces)
    assert len({asked(body) for body in server.bodies}) < 8
    server.answer, server.bodies = sound, []
    same.score_many(traces)
    assert len(server.bodies) == 150 - 4


def test_no_server_is_an_error_at_once(server, judge):
    server.stop()
    with pytest.raises(CasekitError, match="No server answers"):
        judge().score("Q?", STEPS)


def test_a_list_of_models_that_never_ends_times_out(server, judge):
    server.listing = TRICKLE
    with pytest.raises(CasekitError, match="No server answers"):
        judge(timeout=0.3).score("Q?", STEPS)


def test_requests_in_flight_reach_the_bound_and_keep_to_a_trace(server, judge):
    together = threading.Barrier(3, timeout=60)
    server.answer = lambda body: (together.wait(), sound(body))[1]
    judge(concurrency=3).score_many([(f"Q{number}?", STEPS) for number in range(4)])
    assert server.most_in_flight == 3
    assert [asked(body).partition("Question: Q")[2][0] for body in server.bodies] == list("000111222333")


def test_the_token_cap_is_never_passed_and_each_run_gets_further(server, judge):
    traces = [(f"Q{number}?", STEPS) for number in range(3)]
    capped = judge(token_cap=1200)
    with pytest.raises(CasekitError, match="token_cap=1200"):
        capped.score_many(traces)
    assert 800 < 151 * len(server.bodies) == capped.usage["prompt_tokens"] + capped.usage["completion_tokens"] <= 1200
    assert not any(scores.unjudged for scores in judge(token_cap=1200).score_many(traces))
    assert len(server.bodies) == 9


def test_token_use_is_reported(server, tmp_path, capsys):
    command("curate", server, tmp_path, "curate.threshold=0.5")
    printed = capsys.readouterr()
    usage = json.loads(printed.out)["arms"]["default"]["usage"]
    assert usage == {"requests": 18, "prompt_tokens": 2700, "completion_tokens": 18}
    assert "2700 prompt tokens" in printed.err


def test_a_failed_step_is_not_pruned_until_a_later_run_has_judged_it(server, tmp_path, capsys):
    counts = []
    for answer in (Raw(500), completion({"No": 0.9, "Yes": 0.1})):
        server.answer = about_step_two(answer)
        command("curate", server, tmp_path, "curate.max_unjudged_fraction=0.5")
        summary = json.loads(capsys.readouterr().out)["arms"]["default"]
        counts.append((summary["steps_out"], summary["steps_without_verdict"]))
    assert counts == [(9, 3), (6, 0)]


def test_a_key_that_the_server_quotes_back_reaches_no_file_or_log(server, tmp_path, capsys, caplog):
    caplog.set_level(logging.DEBUG, "casekit")
    server.answer = lambda body: Raw(401, {"error": {"message": f"Incorrect API key provided: {KEY}."}})
    with pytest.raises(SystemExit, match="2"):
        command("score", server, tmp_path)
    said = "".join(capsys.readouterr()) + caplog.text
    assert server.keys == {f"Bearer {KEY}"}
    assert "OPENAI_API_KEY" in said and KEY not in said
    [file] = tmp_path.glob("out/scores/*/*.parquet")
    assert "Incorrect API key" in (stored := str(pq.read_table(file).to_pylist())) and KEY not in stored
    assert not any(KEY.encode() in file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())


@pytest.fixture
def secrets(server, monkeypatch):
    """secrets(server) gives the credentials from the environment that a server has received."""
    monkeypatch.setenv("OPENAI_ORG_ID", "org-secret")
    monkeypatch.setenv("OPENAI_PROJECT_ID", "project-secret")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Gateway-Key: gateway-secret")
    return lambda asked: {value for value in asked.headers if "secret" in value or KEY in value}


@pytest.mark.parametrize("chosen_by", [None, "environment", "command line"])
def test_a_recipe_files_server_gets_credentials_only_once_the_user_chooses_it(
    server, secrets, tmp_path, monkeypatch, capsys, chosen_by
):
    (tmp_path / "rows.jsonl").write_text(json.dumps({"question": "Q?", "attempt": "So."}))
    judge = {"engine": "openai", "model": "served", "base_url": server.address, "context": 4096}
    recipe = {"data": {"path": str(tmp_path / "rows.jsonl")}, "judge": judge, "output_dir": str(tmp_path / "out")}
    (tmp_path / "recipe.yaml").write_text(json.dumps(recipe))
    if chosen_by == "environment":
        monkeypatch.setenv("OPENAI_BASE_URL", server.address)
    server.answer = lambda body: Raw(401)
    with pytest.raises(SystemExit, match="2"):
        main(
            [
                "score",
                str(tmp_path / "recipe.yaml"),
                *[f"judge.base_url={server.address}"] * (chosen_by == "command line"),
            ]
        )
    assert secrets(server) >= {f"Bearer {KEY}", "org-secret", "project-secret"} if chosen_by else not secrets(server)
    assert ("OPENAI_BASE_URL" in capsys.readouterr().err) == (chosen_by is None)


@pytest.mark.parametrize(
    ("address", "expected"),
    [
        ("https://API.openai.com:443/v1", True),
        ("http://api.openai.com/v1", False),
        ("https://api.openai.com.example.test/v1", False),
        ("https://example.test/api.openai.com", False),
        ("https://mine.test/other/v1", True),
        ("https://mine.test:8443/v1", False),
    ],
)
def test_a_server_is_known_by_scheme_host_and_port(monkeypatch, address, expected):
    monkeypatch.setenv("OPENAI_BASE_URL", "https://mine.test/v1")
    assert gets_credentials(FromRecipeFile(address)) == expected


def test_a_redirect_to_another_server_carries_no_credentials(server, secrets, judge):
    other = FakeServer()
    server.answer = lambda body: Raw(307, headers={"Location": f"{other.address}/chat/completions"})
    scores = judge().score("Q?", STEPS[:1])
    other.close()
    assert scores["relevance"] == [pytest.approx(0.75)]
    assert secrets(server) and not secrets(other)


def test_a_field_that_the_server_refuses_can_be_removed(server, judge):
    server.answer = lambda body: Raw(400, "unknown field") if "chat_template_kwargs" in body else sound(body)
    with pytest.raises(CasekitError, match=r"engine_args\.FIELD=null"):
        judge().score("Q?", STEPS)
    assert not judge(engine_args={"chat_template_kwargs": None}).score("Q?", STEPS).unjudged


def refusal(message):
    return Raw(400, {"error": {"message": message, "type": "invalid_request_error"}})


def reasoning_model(body):
    """Refuses what OpenAI's reasoning models do, in their words, and thinks for 100 tokens."""
    for name in body.keys() & {"max_tokens", "top_p", "logprobs"}:
        return refusal(f"Unsupported parameter: '{name}' is not supported with this model.")
    if body.get("temperature", 1) != 1:
        return refusal(f"Unsupported value: 'temperature' does not support {body['temperature']} with this model.")
    if "Forbidden" in asked(body):
        return refusal("Invalid prompt: your prompt was flagged as potentially violating our usage policy.")
    if body["max_completion_tokens"] < 100:
        return refusal("Could not finish the message because max_tokens or model output limit was reached.")
    return completion(content="Verdict: Yes")


def generate_on(server, texts, max_tokens=32768, **keys):
    settings = DecodingSettings(engine="openai", base_url=server.address, context=128000, **keys)
    prompts = [Prompt([{"role": "user", "content": text}], max_tokens) for text in texts]
    with closing(open_engine("served", settings)) as engine, collecting(notes := []):
        replies = dict(engine.generate(prompts, Sampling(settings.temperature, settings.top_p)))
        engine.raise_if_stopped()
    return [replies[index] for index in range(len(texts))], notes


def test_a_reasoning_model_works_with_the_defaults_and_a_refused_prompt_fails_alone(server, judge):
    server.answer = reasoning_model
    (refused, *others), [said] = generate_on(server, ["Forbidden?", "One?", "Two?"], concurrency=1)
    assert "flagged" in refused.reason and [each.text for each in others] == ["Verdict: Yes"] * 2
    assert "temperature" in said
    assert judge(method="reasoning").score("Q?", STEPS)["relevance"] == [1, 1, 1]
    with pytest.raises(CasekitError, match=r"judge\.method=reasoning"):
        judge().score("Q?", STEPS)


def test_the_commands_defaults_work_with_a_reasoning_model(server, tmp_path, capsys):
    server.answer = reasoning_model
    command("score", server, tmp_path, "judge.method=reasoning")
    first = json.loads(capsys.readouterr().out)["arms"]["default"]
    command("score", server, tmp_path, "judge.method=reasoning")
    again = json.loads(capsys.readouterr().out)["arms"]["default"]
    assert (first["judged_traces"], again["judged_traces"]) == (3, 0)
    assert "temperature" in str(first["notes"]) and set(again["notes"]) == set(first["notes"])
    teacher = ["generate.engine=openai", "generate.model=served", f"generate.base_url={server.address}"]
    command("generate", server, tmp_path, *teacher, "generate.context=4096")
    result = json.loads(capsys.readouterr().out)["arms"]["default"]
    assert result["responses"] == 3 and {"temperature", "top_p"} <= set(re.findall(r"\w+", str(result["notes"])))
    command("generate", server, tmp_path, *teacher, "generate.context=4096", "data.limit=2")
    assert set(result["notes"]) <= set(json.loads(capsys.readouterr().out)["arms"]["default"]["notes"])


def test_a_reply_that_was_still_thinking_is_cut_off(server):
    server.answer = reasoning_model
    [reply], notes = generate_on(server, ["Q?"], max_tokens=50, temperature=1)
    assert (reply.text, reply.finish, reply.tokens, notes) == ("", "length", 50, [])


@pytest.mark.parametrize("keys", [{"temperature": 0.6}, {"temperature": 0}, {"temperature": 1, "top_p": 0.9}])
def test_sampling_that_the_user_chose_is_never_left_out(server, keys):
    server.answer = reasoning_model
    with pytest.raises(CasekitError, match=[*keys][-1]):
        generate_on(server, ["Q?"], **keys)


@pytest.mark.parametrize(
    "message",
    [
        "max_tokens is too large: {}. This model supports at most 16384 completion tokens, whereas you provided {}.",
        "max_tokens: {} > 16384, which is the maximum allowed number of output tokens for model-3-20241022",
        "Invalid max_tokens value, the valid range of max_tokens is [1,16384]",
        "`max_tokens` must be less than or equal to `16,384`, which is less than the `context_window`",
    ],
)
def test_replies_end_at_the_models_own_limit(server, message):
    server.answer = lambda body: refusal(message.format(n, n)) if (n := body["max_tokens"]) > 16384 else sound(body)
    replies, [said] = generate_on(server, ["One?", "Two?"], concurrency=1)
    assert [each.text for each in replies] == ["Yes", "Yes"] and "16384" in said
    assert [body["max_tokens"] for body in server.bodies] == [32768, 16384, 16384]


def test_a_long_prompt_does_not_shorten_the_replies_to_others(server):
    too_long = refusal("input length and `max_tokens` exceed context limit: 9000 + 32768 > 40000")
    server.answer = lambda body: too_long if "Long" in asked(body) else sound(body)
    (long, _), notes = generate_on(server, ["Long?", "Short?"], concurrency=1)
    assert isinstance(long, Failure) and (server.bodies[-1]["max_tokens"], notes) == (32768, [])


def test_a_reply_of_an_unknown_form_stops_the_run_without_a_wait(server, caplog):
    server.answer = lambda body: completion(content={"words": "Yes"})
    with pytest.raises(CasekitError, match=r"message\.content"):
        generate_on(server, ["Q?"], timeout=1)
    assert "Waiting" not in caplog.text


def test_the_context_is_the_servers_and_is_never_guessed(server, judge):
    with pytest.raises(CasekitError, match="Set `context`"):
        judge(context=None).score("Q?", STEPS)
    server.listing = {"data": [{"id": "served", "max_model_len": 2048}]}
    assert judge(context=None).identity["context"] == 2048
    with pytest.raises(CasekitError, match="Set context=2048"):
        judge().score("Q?", STEPS)


def test_the_address_the_route_and_the_label_of_the_weights_make_another_judge(judge, tiny_model):
    others = [judge(), judge(tokenizer=tiny_model()), judge(revision="retrained"), judge(method="reasoning")]
    assert len({each.fingerprint for each in (*others, judge(base_url="http://127.0.0.1:1/v1"))}) == 5
    assert judge(concurrency=1, token_cap=9).fingerprint == others[0].fingerprint


def test_probabilities_that_may_not_be_raw_are_warned_of(server, caplog):
    engine = open_engine("served", EngineSettings(engine="openai", base_url=server.address, context=4096))
    prompts = [Prompt([{"role": "user", "content": "Q?"}], 1)]
    [(_, reply)] = engine.generate(prompts, Sampling(0.6, probabilities=True))
    engine.close()
    assert reply.probabilities == [pytest.approx(0.6)]
    assert "after temperature" in caplog.text


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"base_url": "http://127.0.0.1:1/v1"}, "`base_url` is for engine=openai"),
        ({"engine": "openai", "dtype": "float32"}, "`dtype` is for engine=transformers or vllm"),
        ({"engine": "vllm", "device": "cpu"}, "`device` is for engine=transformers"),
        ({"engine": "openai", "base_url": "127.0.0.1:1"}, "not an address"),
        ({"engine": "openai", "base_url": f"http://me:{KEY}@127.0.0.1:1/v1"}, "OPENAI_API_KEY"),
        ({"engine": "vllm", "engine_args": {"hf_token": KEY}}, "HF_TOKEN"),
        ({"engine": "openai"}, "Set `base_url`"),
        ({"engine": "openai", "model": "casekit-mini"}, "engine=transformers"),
    ],
)
def test_keys_that_would_be_ignored_or_would_leak_are_refused(server, keys, message):
    with pytest.raises(CasekitError, match=message) as raised:
        _ = Judge(**{"model": "served", **keys}).scorer
    assert KEY not in str(raised.value)


def test_a_prompt_that_the_server_refuses_leaves_no_verdict_to_come(server, judge):
    server.answer = reasoning_model
    with judge(method="reasoning") as judging:
        judging.score("Q?", STEPS)
        assert judging.score("Forbidden?", STEPS[:1]).failed and judging.met_failures and judging.is_settled
