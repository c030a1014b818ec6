"""No command overwrites what it did not make."""

from pathlib import Path

import pytest

from casekit.cli import main
from casekit.errors import CasekitError
from casekit.runs.folder import claim
from tests.conftest import ROOT

DATA = [f"data.path={ROOT / 'recipes/data/quickstart_traces.jsonl'}", "data.limit=2"]
CURATE = ["curate", *DATA, "curate.strategy=none"]


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def plant(name):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text("theirs")
    return Path(name)


def test_names_once_claimed_stay_ours_and_others_are_still_checked():
    claim(Path("out"), ("arms",))
    plant("out/arms/a")
    plant("out/judge")
    claim(Path("out"), ("states", "arms"))
    for _ in range(2):
        with pytest.raises(CasekitError, match="holds judge, which casekit did not write"):
            claim(Path("out"), ("arms", "judge"))


def test_a_link_that_leads_nowhere_is_someones_too():
    Path("arms").symlink_to("unmounted")
    with pytest.raises(CasekitError, match="holds arms"):
        claim(Path(), ("arms",))


@pytest.mark.parametrize("used_before", [False, True])
@pytest.mark.parametrize(
    ("words", "name"),
    [
        (CURATE, "arms/default/dataset/notes.txt"),
        (CURATE, "recipe.yaml"),
        (["run", *CURATE[1:]], "report.html"),
        (["fit", *DATA], "judge/notes.txt"),
        (["fit", *DATA], "states/notes.txt"),
    ],
)
def test_a_strangers_file_stops_the_command_and_is_kept(capsys, words, name, used_before):
    if used_before:
        claim(Path("out"), ("another",))
    theirs = plant(f"out/{name}")
    with pytest.raises(SystemExit):
        main(words)
    assert "which casekit did not write" in capsys.readouterr().err
    assert theirs.read_text() == "theirs"


def test_a_report_does_not_replace_a_strangers_page_in_a_run_folder(capsys):
    theirs = plant("out/report.html")
    main(CURATE)
    with pytest.raises(SystemExit):
        main(["report", "out"])
    assert "holds report.html" in capsys.readouterr().err
    assert theirs.read_text() == "theirs"


def test_a_store_only_adds_a_folder_of_its_own(tiny_model, capsys):
    theirs = [plant(f"theirs/{name}") for name in ("judge.json", "scores.parquet", ".draft.0123abcd.tmp")]
    score = ["score", *DATA, f"judge.model={tiny_model()}"]
    main([*score, "judge.store=theirs"])
    assert [file.read_text() for file in theirs] == ["theirs"] * 3
    [added] = set(Path("theirs").iterdir()) - set(theirs)
    assert (added / "judge.json").is_file()
    with pytest.raises(SystemExit):
        main([*score, "judge.store=theirs/scores.parquet"])
    assert "Set judge.store to a folder" in capsys.readouterr().err
