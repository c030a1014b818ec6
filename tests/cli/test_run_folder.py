"""`report` and `push` on a folder that several commands with different keys have worked in."""

import shutil
from pathlib import Path

import pytest

from casekit import CasekitError
from casekit.pipeline import smoke
from casekit.pipeline.cleaning import clean
from casekit.pipeline.stored_recipe import recipe_of_run
from casekit.runs.folder import Trial, claim
from casekit.runs.set_aside import set_aside
from tests.cli.commanding import TRACES, commands, refusal

DATA = [f"data.path={TRACES}", "data.limit=6"]
DRAW = [*DATA, "curate.strategy=random", "curate.size=2"]


@pytest.fixture
def casekit(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return commands(capsys)


def trials(path, *overrides):
    return [(trial.arm, trial.seed) for _, trial in recipe_of_run(path, overrides).trials]


def test_a_folder_is_named_in_any_of_four_ways_and_may_have_moved(casekit):
    casekit("curate", *DRAW)
    recipe = Path("out/recipe.yaml").read_text()
    for words in ([], ["out"], ["output_dir=out"], ["out/recipe.yaml", "report.traces=1"]):
        Path("out/report.html").unlink(missing_ok=True)
        assert Path(casekit("report", *words, "--json")["report"]).samefile("out/report.html")
    assert Path("out/recipe.yaml").read_text() == recipe
    for name in ("lr=1e-5", "2024"):
        shutil.copytree("out", name)
        assert Path(casekit("report", name, "--json")["report"]) == Path(name, "report.html")


def test_arms_and_seeds_of_earlier_commands_count(casekit):
    casekit("curate", *DATA, "arms={v1.0: {curate: {strategy: none}}}")
    casekit("curate", *DRAW, "seeds=5", "curate.size=3")
    for seed in (0, 1):
        casekit("curate", *DRAW, f"seeds={seed}")
    assert trials("out") == [("default", 0), ("default", 1), ("default", 5), ("v1.0", 0)]
    assert [each["seeds"] for each in casekit("report", "out", "--json")["out_of_date"]] == [[5]]
    assert (trials("out", "arm=v1.0"), trials("out", "seeds=5", "arm=default")) == ([("v1.0", 0)], [("default", 5)])
    assert trials("out/recipe.yaml") == [("default", 1)], "a recipe means what it says"
    pushed = [each["repo"].partition("/")[2] for each in casekit("push", "out", "--dry-run", "--json")["repos"]]
    assert pushed == ["out-seed-0", "out-seed-1", "out-v1.0"]


def test_the_last_curation_counts_even_if_it_was_skipped(casekit):
    trial = Trial(Path("out"), "default", 1)
    whole = [*(word for word in DRAW if not word.startswith("curate.")), "curate.strategy=none"]
    for keys, folder in [(whole, trial.arm_folder), (DRAW, trial.folder)] * 2:
        casekit("curate", *keys, "seeds=0,1")
        assert trial.curated == folder


def test_a_narrowed_run_reports_every_arm(casekit):
    words = [*DRAW, "arms={first-arm: {}, second-arm: {}}"]
    casekit("run", *words, "arm=first-arm")
    assert "Open the report in a browser: out/report.html" in casekit("run", *words, "arm=second-arm")
    assert all(name in Path("out/report.html").read_text() for name in ("first-arm", "second-arm"))


def test_someone_elses_report_is_not_overwritten(casekit, capsys):
    casekit("curate", *DRAW)
    Path("out/report.html").write_text("mine")
    assert all("did not write" in refusal(capsys, *words) for words in (["report"], ["run", *DRAW]))
    assert Path("out/report.html").read_text() == "mine"


def test_only_the_main_process_reports_and_pushes(casekit, monkeypatch):
    casekit("curate", *DRAW)
    monkeypatch.setenv("RANK", "1")
    assert (casekit("report"), casekit("push", "--dry-run"), Path("out/report.html").exists()) == ("", "", False)


def test_clean_lists_and_deletes_a_fitted_judge_that_was_replaced(tmp_path, capsys):
    claim(tmp_path, ("judge",))
    for name in ("judge", "set-aside/mine"):
        (tmp_path / name).mkdir(parents=True)
    set_aside(tmp_path, "judge", ["judge"])
    [entry] = commands(capsys)("clean", tmp_path, "--delete", "--json")["entries"]
    assert entry["what"] == "judge" and [each.name for each in tmp_path.glob("set-aside/*")] == ["mine"]


def test_clean_takes_a_smoke_runs_folder_only_once_it_is_dead(tmp_path, capsys):
    with smoke._scratch(tmp_path) as scratch, pytest.raises(CasekitError, match="at work"):
        clean(recipe_of_run(str(tmp_path), []), delete=True)
    (scratch / "model").mkdir(parents=True)
    assert len(commands(capsys)("clean", tmp_path, "--delete", "--json")["entries"]) == 1
    assert list(tmp_path.iterdir()) == []


def test_the_seeds_of_an_arm_that_the_last_recipe_lacks_are_held_to_each_other(casekit):
    for seed, size in ((0, 3), (1, 2), (2, 2)):
        casekit("curate", *DRAW, f"seeds={seed}", f"curate.size={size}")
    casekit("curate", *DATA, "arms={later: {curate: {strategy: none}}}")
    assert [each["seeds"] for each in casekit("report", "out", "--json")["out_of_date"]] == [[0]]
