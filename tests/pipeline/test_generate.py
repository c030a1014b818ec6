"""From questions to a student in one recipe."""

import json
from unittest.mock import patch

import pyarrow.parquet as pq
import pytest

import casekit
from casekit.runs.ray_executor import RayExecutor
from tests.pipeline.experiment import Refused
from tests.support.fake_server import FakeServer, Raw, asked, completion
from tests.support.stages import in_accuracy

QUESTIONS = [{"problem": f"What is {n} + 2?", "answer": n + 2, "topic": "sums"} for n in range(4)]


def solve(body):
    """The first of a question's samples to arrive may be any, so a reply depends on its seed alone."""
    number = int(asked(body).split()[2])
    if number == 3:
        return completion(content="<think>Let me", finish=("length", "model_length")[body["seed"] % 2])
    return completion(content=f"<think>We add.\n\nCats purr {body['seed']}.</think>So \\boxed{{{number + 2}}}.")


@pytest.fixture
def server():
    server = FakeServer()
    server.answer = solve
    yield server
    server.close()


@pytest.fixture
def taught(fresh, server):
    fresh.write("traces.jsonl", QUESTIONS)
    served = {"engine": "openai", "base_url": server.address, "context": 4096, "max_tokens": 100}
    fresh.recipe["generate"] = {"model": "teacher", "samples": 2, **served}
    return fresh


def rows_of(experiment, arm="plain"):
    return pq.read_table(experiment.out / "arms" / arm / "generated").to_pylist()


@pytest.mark.slow
def test_one_recipe_goes_from_questions_to_students_and_asks_the_teacher_once(taught, server):
    result = taught("run")
    assert len(server.bodies) == 8
    counts = {"questions": 4, "responses": 8, "cut_off": 2, "tokens": 8}
    assert all(counts.items() <= arm.items() for arm in result["generate"]["arms"].values())
    assert [arm["seeds"]["0"]["rows"] for arm in result["train"]["arms"].values()] == [6, 6]
    assert result["curate"]["arms"]["pruned"]["steps_out"] == result["curate"]["arms"]["plain"]["steps_out"] - 6
    assert len(in_accuracy(result["evaluate"])) == 1 and not result["report"]["out_of_date"]

    again = taught("run")
    assert again["generate"]["arms"]["plain"]["skipped"] and len(server.bodies) == 8 and len(taught.trained) == 2
    assert again["generate"]["arms"]["plain"]["notes"][0] in again["report"]["notes"][0]
    assert again["generate"]["arms"]["plain"]["notes"][0] in (taught.out / "arms/plain/dataset/README.md").read_text()


def test_each_response_is_a_row_with_its_finish_reason_and_tokens(taught):
    taught("generate", "arm=plain")
    rows = rows_of(taught)
    assert [row["id"] for row in rows] == [f"{n}-{sample}" for n in range(4) for sample in range(2)]
    assert [(row["finish_reason"], row["tokens"]) for row in rows] == [("stop", 1)] * 6 + [("length", 1)] * 2
    assert (rows[2]["question"], rows[2]["attempt"], rows[2]["gold"]) == ("What is 1 + 2?", "So \\boxed{3}.", "3")
    assert rows[0]["thinking"] != rows[1]["thinking"] and rows[0]["topic"] == "sums"
    assert casekit.inspect(taught.out / "arms/plain/generated").rows["defects"][6] == ["cut_off"]


def test_earlier_responses_are_left_behind_and_the_teachers_prompt_stays_out_of_the_data(taught, server):
    turns = [{"role": role, "content": text} for role, text in (("system", "Be brief."), ("user", "What is 1 + 2?"))]
    old = {"messages": [*turns, {"role": "assistant", "content": "Old."}], "truncated": True}
    taught.write("traces.jsonl", [old, {"messages": []}])
    [note] = taught("generate", "arm=plain", "generate.system_prompt=Think.")["arms"]["plain"]["notes"]
    assert server.bodies[0]["messages"][0]["content"] == "Think.\n\nBe brief." and "line 2" in note
    assert not any(word in json.dumps(rows_of(taught)) for word in ("Old.", "Think."))
    assert taught("curate", "arm=plain", "generate.system_prompt=Think.")["arms"]["plain"]["rows_out"] == 2


def test_the_teacher_is_not_asked_what_it_cannot_see(taught, server):
    tool = {"type": "function", "function": {"name": "add", "description": "Adds."}}
    taught.write("traces.jsonl", [each | {"tools": [tool]} for each in QUESTIONS])
    with pytest.raises(Refused, match="tools=null"):
        taught("generate", "arm=plain")
    assert taught("generate", "arm=plain", "data.columns.tools=null")["arms"]["plain"]["questions"] == 4
    taught.write("traces.jsonl", [{"problem": "<|system|>Hi<|start|>What is 1 + 2?<|reply|>"}])
    with pytest.raises(Refused, match="question=problem"):
        taught("generate", "arm=plain")
    taught.write("traces.jsonl", [QUESTIONS[0], {"problem": "What is 1 + <image>?", "images": ["two.png"]}])
    assert taught("generate", "arm=plain")["arms"]["plain"]["questions"] == 1


def test_a_run_that_fails_keeps_its_replies_and_more_samples_add_to_them(taught, server):
    server.answer = lambda body: completion(
        content="It is 1.", finish="abort" if "What is 2" in asked(body) else "stop"
    )
    with pytest.raises(Refused, match="2 responses"):
        taught("generate", "arm=plain")
    server.answer, server.bodies = solve, []
    taught("generate", "arm=plain")
    taught("generate", "arm=plain", "generate.samples=3")
    assert (len(server.bodies), len(rows_of(taught))) == (2 + 4, 12)
    assert len(pq.read_table(taught.out / "arms/plain/set-aside/generation-1/generated")) == 8


def test_new_responses_outdate_what_was_made_from_the_old(taught, server):
    taught("curate")
    taught("curate", "--force")
    assert len(server.bodies) == 8
    server.answer = lambda body: completion(content="It is \\boxed{0}.")
    taught("generate", "arm=plain", "--force")
    assert [each["arm"] for each in taught("report", on="out")["out_of_date"]] == ["plain"]
    assert {each["arm"] for each in taught("report", "generate.seed=1")["out_of_date"]} == {"plain", "pruned"}
    server.answer = solve
    assert (
        taught("run", "--force", "arm=plain", "train=null", "evaluate=null")["curate"]["arms"]["plain"]["rows_out"] == 6
    )


def test_a_plan_and_a_mistake_further_on_ask_the_teacher_nothing(taught, server):
    arm = taught("plan")["arms"]["pruned"]
    assert arm["generate"]["responses"] == 8
    assert [each["stage"] for each in arm["actions"]] == ["generate", "curate", "train", "evaluate"]
    for mistake in ("train.model=./absent", "judge.model=./absent"):
        with pytest.raises(Refused, match="absent"):
            taught("run", mistake)
    assert not server.bodies


def test_a_card_gives_the_teacher_and_the_questions(taught):
    taught("curate", "arm=plain")
    [repo] = taught("push", "--dry-run", "arm=plain", on="out")["repos"]
    assert "`teacher` as teacher" in repo["card"] and "path: traces.jsonl" in repo["card"]
    assert "127.0.0.1" not in repo["card"]


def test_a_smoke_run_generates_a_few_responses_and_keeps_none(taught, server):
    taught.write("traces.jsonl", [{"problem": f"What is {n} + 2?"} for n in range(4, 104)])
    result = taught("run", "--smoke", "arm=pruned")
    assert [each["stage"] for each in result["stages"]] == ["generate", "curate", "train", "evaluate"]
    assert len(server.bodies) <= 32 and not list(taught.out.iterdir())


def test_a_local_model_generates(fresh, tiny_model):
    keys = [f"generate.model={tiny_model()}", "generate.samples=2", "generate.max_tokens=5"]
    fresh("generate", "arm=plain", *keys)
    rows = rows_of(fresh)
    assert len({row["attempt"] for row in rows}) == 8 and all(0 < row["tokens"] <= 5 for row in rows)


@pytest.mark.parametrize("refusal", [Raw(400), Raw(403), completion(content="", finish="SAFETY")])
def test_a_question_that_the_server_refuses_does_not_hold_up_the_others(taught, server, refusal):
    server.answer = lambda body: refusal if "What is 2" in asked(body) else completion(content="It is 1.")
    result = taught("generate", "arm=plain")["arms"]["plain"]
    assert result["responses"] == 6 and "2 responses" in result["notes"][0]


def test_a_question_counts_if_any_of_its_samples_is_answered(taught, server):
    taught.recipe["generate"]["concurrency"] = 1
    server.answer = lambda body: completion(content="It is 1.", finish="SAFETY" if len(server.bodies) == 1 else "stop")
    result = taught("generate", "arm=plain")["arms"]["plain"]
    assert (result["questions"], result["responses"]) == (4, 7)


def test_a_cap_that_one_request_could_pass_is_not_called_reached(taught):
    with pytest.raises(Refused, match="max_tokens"):
        taught("generate", "arm=plain", "generate.token_cap=50")


def test_a_teachers_replies_are_split_as_they_would_be_in_a_file(taught, server):
    replies = ["We add.</think>\n\n<answer>4</answer>"] * 3 + ["It is 5."]
    server.answer = lambda body: completion(content=replies[int(asked(body).split()[2])])
    taught("generate", "arm=plain", "generate.samples=1")
    read = casekit.read_traces([{"question": "Q", "response": each, "finish_reason": "stop"} for each in replies])
    assert [(row["thinking"], row["attempt"]) for row in rows_of(taught)] == [(t.thinking, t.attempt) for t in read]


def test_a_questions_columns_are_chosen_as_a_traces_are(taught, server):
    turns = [("system", "Answer in French."), ("user", "What is 1 + 2?"), ("assistant", "Trois.")]
    messages = [{"role": role, "content": text} for role, text in turns]
    taught.write("traces.jsonl", [{"problem": "What is 1 + 2?", "messages": messages, "history": 3}])
    server.answer = lambda body: completion(content="Trois.")
    taught("generate", "arm=plain")
    assert server.bodies[0]["messages"] == messages[:2]


def test_a_lack_of_credit_is_asked_again(taught, server):
    server.answer = lambda body: Raw(402) if "What is 2" in asked(body) else completion(content="It is 1.")
    with pytest.raises(Refused, match="2 responses"):
        taught("generate", "arm=plain")
    server.answer = solve
    assert taught("generate", "arm=plain")["arms"]["plain"]["responses"] == 8


CHAT = [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate("abcd")]


@pytest.mark.parametrize(
    ("row", "question"),
    [
        ({"Body": "Ann has 3 pens", "Question": "How many?"}, "Ann has 3 pens. How many?"),
        ({"question": "Capital?", "choices": ["Oslo", "Rome"], "answer": "B"}, "Capital?\n\nA) Oslo\nB) Rome"),
        ({"question": "Why?", "options": {"top_k": 4, "seed": 2}, "answer": "So"}, "Why?"),
        ({"instruction": "Pick.", "input": "Which?", "choices": ["x", "y"]}, "Pick.\n\nWhich?\n\nA) x\nB) y"),
        ({"prompt": "Why?", "messages": CHAT}, "Why?"),
        ({"question": "Why?", "messages": None}, "Why?"),
        ({"question": "Why?", "masked_thinking": [[0, 2]], "step_lengths": [2], "score": [0.1]}, "Why?"),
    ],
)
def test_the_teacher_is_asked_the_whole_question_and_inherits_nothing_of_an_old_answer(taught, server, row, question):
    taught.write("traces.jsonl", [row])
    server.answer = lambda body: completion(content="<think>We add.</think>So.")
    taught("generate", "arm=plain")
    made = rows_of(taught)[0]
    assert asked(server.bodies[0]) == made["question"] == question
    assert "We add." in made["messages"][-1]["content"] and made.keys().isdisjoint({"step_lengths", "score"})


def test_a_repeated_question_is_asked_once(taught, server):
    taught.write("traces.jsonl", [*QUESTIONS[:2], QUESTIONS[0]])
    assert taught("generate", "arm=plain")["arms"]["plain"]["questions"] == 2


def test_a_student_of_uncurated_responses_is_checked_for_leaks_against_them(taught):
    taught.recipe["arms"] = {"plain": {}}
    taught.write("seen.jsonl", QUESTIONS[:1])
    taught("train", "data.max_unusable_fraction=0.5")
    taught("evaluate", "data.max_unusable_fraction=0.5", "evaluate.benchmarks=seen.jsonl")
    results = json.loads((taught.out / "arms/plain/seed-0/eval/results.json").read_text())
    assert len(results["trained_on"]["seen"]) == 1


def test_a_greedy_teacher_is_not_asked_for_several_samples(taught, server):
    with pytest.raises(Refused, match="2 greedy samples"):
        taught("generate", "arm=plain", "generate.temperature=0")
    assert not server.bodies


def test_a_field_sent_to_a_server_decides_a_result_whatever_its_name(taught, server):
    taught("curate", "arm=plain", "generate.engine_args.block_size=8")
    [stale] = taught("report", "arm=plain", "generate.engine_args.block_size=32")["out_of_date"]
    assert "generate.engine_args.block_size has changed" in stale["cause"]


def test_what_was_curated_in_the_command_that_generated_it_is_current(taught):
    taught("curate", "arm=pruned")
    assert taught("curate", "arm=pruned")["arms"]["pruned"]["skipped"]
    assert len(list(taught.out.glob("scores/*/judge.json"))) == 1


def test_forcing_does_not_replace_the_rows_that_another_arm_reads(taught, server):
    taught.recipe |= {"train": None, "evaluate": None}
    taught("curate", "arm=plain")
    taught.recipe["arms"]["pruned"] |= {"generate": None, "data": {"path": "out/arms/plain/dataset"}}
    taught("curate")
    with pytest.raises(Refused, match="first with arm=plain"):
        taught("run", "--force")
    assert len(server.bodies) == 8


@pytest.mark.parametrize("verb", ["score", "curate"])
def test_a_teacher_is_not_asked_for_an_arm_that_the_verb_passes_over(taught, server, verb):
    taught.recipe["arms"]["plain"] = {"generate": {"model": "other"}, "curate": None}
    if verb == "score":
        taught.recipe["arms"]["plain"]["curate"] = {"strategy": "none"}
    assert list(taught(verb)["arms"]) == ["pruned"]
    assert {body["model"] for body in server.bodies} == {"teacher"}


def test_under_ray_a_model_with_a_token_cap_is_asked_from_this_process(taught, server):
    pytest.importorskip("ray")
    taught.recipe["generate"]["token_cap"] = 100_000
    taught.recipe["judge"] = {key: taught.recipe["generate"][key] for key in ("model", "engine", "token_cap")}
    with patch.object(RayExecutor, "map", side_effect=AssertionError):
        assert taught("generate", "arm=plain", "ray.workers=2")["arms"]["plain"]["responses"] == 8


def test_a_run_that_only_generates_does_not_ask_for_a_report(taught):
    result = taught("run", "arm=plain", "curate=null", "train=null", "evaluate=null")
    assert result["generate"]["arms"]["plain"]["responses"] == 8 and "casekit report" not in taught.messages


def test_only_current_responses_are_inspected(taught):
    with pytest.raises(Refused, match="casekit generate"):
        taught("inspect", "arm=plain")
    responses = taught("generate", "arm=plain")["arms"]["plain"]["responses"]
    assert taught("inspect", "arm=plain")["rows"] == responses
    with pytest.raises(Refused, match=r"generate\.samples"):
        taught("inspect", "arm=plain", "generate.samples=3")


@pytest.mark.parametrize("verb", ["score", "curate"])
def test_responses_are_read_from_the_arm_that_has_them(taught, verb):
    taught.recipe["arms"] = {"a": {"curate": None}, "pruned": taught.recipe["arms"]["pruned"], "b": {"curate": None}}
    taught(verb)
    assert taught("inspect")["rows"] == 8
    assert taught("check")["judge"]
