"""The real `huggingface_hub` client pushes to a stand-in, from which `datasets` and `transformers` load."""

import json
import re
import shutil
from io import BytesIO
from pathlib import Path

import pyarrow.parquet as pq
import pytest
import torch
from datasets import load_dataset
from huggingface_hub import DatasetCard, ModelCard
from rich.filesize import decimal
from transformers import AutoModelForCausalLM, AutoTokenizer

from tests.cli.commanding import TRACES
from tests.integrations.hub.fake_server import Repo
from tests.support.scripted import write_rows

COPY = [f"data.path={TRACES}", "data.limit=5", "curate.strategy=none"]
DATASET = ("dataset", "someone/out")


def card_of(repo):
    return repo.files["README.md"].decode()


def recipe_in(card):
    return re.search(r"```yaml\n(.*?)```", card, re.DOTALL)[1]


def rows_in(folder):
    return pq.read_table(Path(folder, "data")).to_pylist()


def writes(hub):
    return [path for _, path in hub.requests if re.search("create|commit|large|settings", path)]


@pytest.fixture
def source(hub):
    repo = Repo(files={"train.jsonl": TRACES.read_bytes()}, card_data={"license": "cc-by-4.0"})
    hub.repos["dataset", "maker/traces"] = repo
    return repo


def test_the_same_rows_load_again_and_the_cards_recipe_rebuilds_them(casekit, hub, source, tiny_model):
    shutil.copytree(tiny_model("qwen3"), "models/judge")
    judge = [
        "judge.model=models/judge",
        "judge.dtype=float32",
        "judge.aspects=[relevance, {tone: it has no ``` in it}]",
    ]
    words = ["data.path=maker/traces", "data.limit=6", *judge, "curate.drop_fraction=0.3"]
    made = casekit("curate", *words, "--json")["arms"]["default"]
    # The last command's recipe says nothing of how the set was made.
    casekit("score", f"data.path={TRACES}", "data.limit=1", judge[0])
    [pushed] = casekit("push", "out", "--json")["repos"]

    assert load_dataset("someone/out", split="train").to_list() == rows_in(made["dataset"])
    repo = hub.repos[DATASET]
    assert (repo.private, pushed["commit"], pushed["url"]) == (True, repo.sha, f"{hub.url}/datasets/someone/out")
    card = DatasetCard(card_of(repo))
    assert (card.data.license, card.data.source_datasets) == ("cc-by-4.0", ["maker/traces"])
    facts = [f"**Revision:** `{source.sha}`", "`prune`", f"{made['steps_out']} of the {made['steps_in']}", "`judge`"]
    assert all(fact in card.text for fact in facts)
    assert re.search(
        r"````\nYou are checking a solution.*Tone: it has no ``` in it.*Step: B\n````", card.text, re.DOTALL
    )

    Path("again.yaml").write_text(re.search(r"````yaml\n(.*)````", card.text, re.DOTALL)[1])
    assert f"revision: {source.sha}" in Path("again.yaml").read_text()
    again = casekit("curate", "again.yaml", "judge.model=models/judge", "output_dir=again", "--json")["arms"]["default"]
    assert rows_in(again["dataset"]) == rows_in(made["dataset"])


@pytest.mark.slow
def test_run_pushes_models_that_load_and_nothing_of_this_machine(casekit, hub, tiny_model, tmp_path):
    rows = [{"id": "secret-row", "question": "Long?", "attempt": "So. " * 300}]
    rows += [{"id": f"r{n}", "question": f"What is {n}?", "attempt": f"It is {n}."} for n in range(3)]
    Path("private-folder").mkdir()
    data = write_rows(Path("private-folder/rows.jsonl"), rows)
    train = [f"train.model={tiny_model()}", "train.max_steps=1", "train.max_length=64", "train.overlong=drop"]
    arms = "arms={raw: {}, kept: {curate: {strategy: none}}}"
    result = casekit("run", f"data.path={data}", *train, "arms.raw.train.lora=true", arms, "hub.owner=lab", "--json")
    names = [("dataset", "lab/out-kept"), ("model", "lab/out-raw-seed-0"), ("model", "lab/out-kept-seed-0")]
    assert [(each["type"], each["repo"]) for each in result["push"]["repos"]] == list(hub.repos) == names
    assert Path(result["report"]["report"]).exists()

    for name in ("raw", "kept"):
        pushed, local = f"lab/out-{name}-seed-0", f"out/arms/{name}/seed-0/model"
        theirs, ours = (AutoModelForCausalLM.from_pretrained(each).state_dict() for each in (pushed, local))
        torch.testing.assert_close(theirs, ours, rtol=0, atol=0)
        assert AutoTokenizer.from_pretrained(pushed).chat_template == AutoTokenizer.from_pretrained(local).chat_template
        assert "secret-row" in Path(local, "training.json").read_text()
        assert not any(b"secret-row" in content for content in hub.repos["model", pushed].files.values())
    sent = b"".join(content for repo in hub.repos.values() for content in repo.files.values())
    assert not any(str(each).encode() in sent for each in (tmp_path.parent, "private-folder", "hf_write"))
    assert ModelCard(card_of(hub.repos[names[2]])).data.datasets == ["lab/out-kept"]
    assert "without curation" in card_of(hub.repos[names[1]])

    casekit("curate", f"data.path={data}", "data.limit=2", "arms.kept.curate.strategy=none")
    pushed = casekit("push", "out", "arm=kept", "hub.owner=lab", "--json")["repos"]
    assert [repo["type"] for repo in pushed] == ["dataset"], "the model is of a set that is no longer there"


def test_a_student_of_the_hub_is_pinned_and_gives_its_licence(casekit, hub, tiny_model):
    files = {file.name: file.read_bytes() for file in Path(tiny_model()).iterdir()}
    student = hub.repos["model", "maker/student"] = Repo(files=files, card_data={"license": "mit"})
    casekit("train", *COPY, "train.model=maker/student", "train.max_steps=1")
    casekit("push", "hub.dataset=no", "hub.model=lab/mine")
    card = ModelCard(card_of(hub.repos["model", "lab/mine"]))
    assert (card.data.base_model, card.data.license, len(hub.repos)) == ("maker/student", "mit", 2)
    assert f"revision: {student.sha}" in recipe_in(card.text)
    assert not any(b"snapshots" in content for content in hub.repos["model", "lab/mine"].files.values())


def test_a_new_readme_of_the_student_trains_nothing_again(casekit, hub, tiny_model):
    files = {file.name: file.read_bytes() for file in Path(tiny_model()).iterdir()}
    skipped = []
    for change in ({}, {"README.md": b"Better."}, {"config.json": files["config.json"] + b" "}):
        hub.repos["model", "maker/student"] = Repo(files=files | change)
        result = casekit("train", *COPY, "train.model=maker/student", "train.max_steps=1", "--json")
        skipped.append(result["arms"]["default"]["seeds"]["0"]["skipped"])
    assert skipped == [False, True, False]


def test_a_dry_run_needs_no_token_and_no_network_and_shows_what_then_goes(casekit, hub, source, monkeypatch):
    casekit("curate", "data.path=maker/traces", "curate.strategy=random", "curate.size=2", "seeds=0,1")
    hub.requests.clear()
    with monkeypatch.context() as patch:
        patch.delenv("HF_TOKEN")
        text, shown = casekit("push", "--dry-run", "out"), casekit("push", "out", "--dry-run", "--json")["repos"]
    assert hub.requests == []
    assert "Would push the private dataset YOUR-ACCOUNT/out-seed-1" in text and "# out-seed-1" in text
    assert f"nothing was sent of these {decimal(sum(sum(each['files'].values()) for each in shown))}" in text
    casekit("push", "out")
    for seed, each in enumerate(shown):
        repo = hub.repos["dataset", f"someone/out-seed-{seed}"]
        assert set(repo.files) == {*each["files"], ".gitattributes", ".casekit.json"}
        assert f"seeds:\n- {seed}" in recipe_in(card_of(repo)) == recipe_in(each["card"])


def test_the_run_folders_card_is_the_pushed_one_but_for_its_licence(casekit):
    folder = Path(casekit("curate", *COPY, "--json")["arms"]["default"]["dataset"])
    [repo] = casekit("push", "out", "hub.license=mit", "--dry-run", "--json")["repos"]
    local, pushed = DatasetCard.load(folder / "README.md"), DatasetCard(repo["card"])
    assert local.data.to_dict() | {"license": "mit"} == pushed.data.to_dict()
    assert recipe_in(local.text) == recipe_in(pushed.text)
    assert load_dataset(str(folder), split="train").to_list() == rows_in(folder)


def test_a_later_push_replaces_its_own_files_and_no_others(casekit, hub, caplog):
    casekit("curate", *COPY)
    casekit("push", "out")
    repo = hub.repos[DATASET]
    assert "Up to date" in casekit("push", "out") and repo.commits == 1
    [old] = (name for name in repo.files if name.startswith("data/"))
    repo.files |= {"LICENSE": b"mine", "README.md": repo.files["README.md"] + b"Cite us."}
    edited = repo.sha

    made = casekit("curate", *COPY, "data.limit=3", "--json")["arms"]["default"]
    assert casekit("push", "out", "--json")["repos"][0]["removed"] == [old]
    assert (old in repo.files, repo.files["LICENSE"], repo.commits) == (False, b"mine", 2)
    assert f"Commit {edited} keeps the edited one" in caplog.text
    assert load_dataset("someone/out", split="train").to_list() == rows_in(made["dataset"])


def test_only_what_is_asked_for_is_public(casekit, refused, hub):
    casekit("curate", *COPY)
    hub.repos[DATASET] = Repo(private=False)
    assert "is public" in refused("push", "out")
    assert writes(hub) == []
    hub.repos[DATASET].private = True
    casekit("push", "out")
    assert hub.repos[DATASET].private
    assert "PUBLIC" in casekit("push", "out", "hub.private=false")
    assert not hub.repos[DATASET].private
    assert "is public" in refused("push", "out"), "one command's key does not stay on"


def test_no_repository_is_written_to_if_one_is_someone_elses_work(casekit, refused, hub):
    casekit("curate", *COPY, "arms={a: {}, b: {}}")
    hub.repos["dataset", "someone/out-b"] = Repo(private=True, files={"README.md": b"Mine."})
    assert "holds README.md, which casekit did not push" in refused("push", "out")
    assert writes(hub) == []


@pytest.mark.parametrize(
    ("token", "keys", "message"),
    [
        (None, [], "no token"),
        ("hf_expired", [], "does not accept the token"),
        ("hf_read", [], "read-only"),
        ("hf_lab_only", [], "may not write to someone/out"),
        ("hf_write", ["hub.owner=library"], "may not write to the repositories of library"),
        ("hf_write", ["hub.dataset=stranger/set"], "may not write to the repositories of stranger"),
        ("hf_write", ["hub.license=MIT License"], "knows no licence"),
        ("hf_write", ["hub.dataset=my set"], "cannot name a repository"),
        ("hf_write", ["hub.dataset=same", "arms={a: {}, b: {}}"], "Put {arm} and {seed} in hub.dataset"),
    ],
)
def test_what_would_stop_the_push_stops_run_before_any_work(refused, hub, monkeypatch, token, keys, message):
    monkeypatch.setenv("HF_TOKEN", token) if token else monkeypatch.delenv("HF_TOKEN")
    assert message in refused("run", *COPY, "hub=true", *keys)
    assert (Path("out").exists(), writes(hub)) == (False, [])


def test_names_take_the_arm_and_the_seed(casekit, hub, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_lab_only")
    arms = "arms={all + more: {}, drawn: {curate: {strategy: random, size: 2}}, mine: {hub: null}}"
    casekit("run", *COPY[:2], arms, "curate.size=2", "seeds=3,4", "hub.dataset=lab/S-{arm}-seed-{seed}", "judge=null",
            "arms.all + more.curate.strategy=none", "arms.mine.curate.strategy=none")  # fmt: skip
    assert [name for _, name in hub.repos] == ["lab/S-all-more", "lab/S-drawn-seed-3", "lab/S-drawn-seed-4"]


@pytest.mark.parametrize("failing", [".", "/large/", "/commit/"])
def test_a_failed_upload_loses_nothing(casekit, refused, hub, failing):
    hub.refused = failing
    assert "All work is kept in out" in refused("run", *COPY, "hub=true")
    assert Path("out/report.html").exists()
    assert all(list(repo.files) == [".gitattributes"] for repo in hub.repos.values())
    hub.refused = None
    assert casekit("run", *COPY, "hub=true", "--json")["curate"]["arms"]["default"]["skipped"]
    assert load_dataset("someone/out", split="train").to_list() == rows_in("out/arms/default/dataset")


def test_a_licence_is_never_guessed(casekit, refused, hub, source, caplog):
    def pushed(*keys):
        casekit("push", "out", *keys)
        return DatasetCard(card_of(hub.repos[DATASET]))

    casekit("curate", *COPY)
    assert (pushed().data.license, pushed("hub.license=mit").data.license) == ("unknown", "mit")
    assert "set hub.license" in caplog.text
    casekit("curate", "data.path=maker/traces", "curate.strategy=none")
    source.card_data = {}
    assert "**Licence:** unknown, as its card states none" in pushed().text
    source.card_data, source.gated = {"license": "other", "license_name": "own", "license_link": "TERMS"}, True
    assert pushed("hub.private=false").data.to_dict()["license_link"].endswith(f"maker/traces/blob/{source.sha}/TERMS")
    assert "The source is gated" in caplog.text
    hub.refused = "maker/traces"
    assert "Nothing was pushed" in refused("push", "out", "hub.private=false")


def public_questions(casekit, hub):
    casekit("push", "out", "hub.private=false")
    [rows] = (content for name, content in hub.repos[DATASET].files.items() if name.startswith("data/"))
    return pq.read_table(BytesIO(rows))["question"].to_pylist()


@pytest.mark.parametrize(
    "label",
    [
        {"source_type": "Idavidrein/gpqa"},
        {"id": "gpqa_diamond_7"},
        {"tags": ["physics", "GPQA"]},
        {"metadata": {"origin": "gpqa_main"}},
        {"metadata": json.dumps({"notes": "long " * 30, "source": "gpqa"})},
    ],
)
def test_a_public_set_lacks_its_gated_rows_and_its_card_says_so(casekit, hub, label):
    rows = [{"id": "a", "question": "Secret?", "attempt": "So.", **label}]
    rows += [{"id": "b", "question": "Is GPQA hard?", "attempt": "GPQA is.", "source_type": "m-a-p/SuperGPQA"}]
    casekit("curate", f"data.path={write_rows(Path('s1k_no_gpqa.jsonl'), rows)}", "curate.strategy=none")
    assert public_questions(casekit, hub) == ["Is GPQA hard?"]
    assert load_dataset("someone/out", split="train").to_list() == rows_in("out/arms/default/dataset")[1:]
    card = card_of(hub.repos[DATASET])
    assert "\n1 reasoning traces" in card and "Of its 2 rows, 1 are from a gated benchmark" in card
    assert not casekit("push", "out", "hub.private=false", "--json")["repos"][0]["changed"]


@pytest.mark.parametrize("known_by", ["recipe", "evaluation", "another arm"])
def test_a_gated_benchmarks_questions_are_not_made_public(casekit, hub, tiny_model, known_by):
    question = "Which secret is it that the nine free sites of this lattice keep?"
    wrong = {f"Incorrect Answer {n}": f"decoy {n}" for n in (1, 2, 3)}
    quiz = write_rows(Path("quiz.jsonl"), [{"Question": question, "Correct Answer": "this", **wrong}])
    rows = [{"question": "Other?", "attempt": "So."}, {"question": f"{question.upper()}\nA) this", "attempt": "A."}]
    curate = ["curate", f"data.path={write_rows(Path('rows.jsonl'), rows)}", "curate.strategy=none"]
    curate.append("curate.decontaminate=false")
    if known_by == "another arm":
        casekit(*curate, f"arms.clean.curate.decontaminate.benchmarks={quiz}")
    casekit(*curate, *([f"evaluate.benchmarks={quiz}"] if known_by == "recipe" else []))
    assert len(rows_in("out/arms/default/dataset")) == 2
    if known_by == "evaluation":
        evaluate = [f"evaluate.model={tiny_model()}", f"evaluate.benchmarks={quiz}", "evaluate.max_tokens=2"]
        casekit("evaluate", *evaluate, "evaluate.case=false")
    assert public_questions(casekit, hub) == ["Other?"]


def test_a_source_that_is_named_after_a_gated_benchmark_is_not_made_public(casekit, refused, hub):
    gated = write_rows(Path("r1_gpqa_diamond.jsonl"), [{"question": "Secret?", "attempt": "So."}])
    other = write_rows(Path("web.jsonl"), [{"question": "Open?", "attempt": "So."}])
    casekit("curate", f"data.path={gated}", "curate.strategy=none")
    assert "none may be public" in refused("push", "out", "hub.private=false")
    assert writes(hub) == []
    casekit("curate", f"data.sources.a.path={gated}", f"data.sources.b.path={other}", "curate.strategy=none")
    assert public_questions(casekit, hub) == ["Open?"]


def test_a_private_set_is_whole_and_its_history_never_becomes_public(casekit, refused, hub):
    rows = [{"question": f"{source}?", "attempt": "So.", "source_type": source} for source in ("web", "gpqa")]
    curate = ["curate", f"data.path={write_rows(Path('rows.jsonl'), rows)}", "curate.strategy=none"]
    casekit(*curate)
    casekit("push", "out")
    assert len(load_dataset("someone/out", split="train")) == 2
    assert "earlier commits" in refused("push", "out", "hub.private=false")
    casekit(*curate, "data.limit=1")
    casekit("push", "out")
    assert "earlier commits" in refused("push", "out", "hub.private=false")
    assert hub.repos[DATASET].private


def test_the_card_counts_the_labels_that_overrode_the_judge(casekit):
    Path("scorer.py").write_text("def score(question, steps):\n    return dict(relevance=[0.9] * len(steps))\n")
    data = write_rows(Path("rows.jsonl"), [{"question": "Sum?", "attempt": "Cats.\n\nSo the sum of the two is 4."}])
    labels = write_rows(Path("l.jsonl"), [{"question": "Sum?", "steps": ["Cats."], "relevance": [0]}])
    casekit("curate", f"data.path={data}", "judge.model=scorer.py:score", f"curate.labels={labels}", "--allow-code")
    [repo] = casekit("push", "out", "--dry-run", "--json")["repos"]
    assert "overridden by a label file:** 1\n" in repo["card"]


def test_run_pushes_no_model_that_its_recipe_does_not_make(casekit, hub, tiny_model):
    casekit("run", *COPY, f"train.model={tiny_model()}", "train.max_steps=1")
    casekit("run", *COPY, "hub=true")
    assert list(hub.repos) == [DATASET] and Path("out/arms/default/seed-0/model").exists()
