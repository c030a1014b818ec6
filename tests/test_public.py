"""What other programs are written against. A name may be added here, but never taken away."""

import re
from pathlib import Path

import casekit
from casekit.cli.verbs import VERBS
from casekit.recipe.keys import keys_of
from casekit.recipe.model import Arm

ROOT = Path(__file__).parents[1]


def test_the_exports():
    assert casekit.__all__ == ["CasekitError", "Judge", "grade", "read_traces", "split_steps"]
    assert all(callable(getattr(casekit, name)) for name in casekit.__all__)


def test_the_verbs():
    assert set(VERBS) >= {"run", "plan", "score", "curate", "train", "evaluate", "agreement", "check", "fit", "init"}


def test_every_recipe_key_is_in_some_verbs_help():
    assert {section for verb in VERBS.values() for section in verb.reads} == {*Arm.model_fields, "arms"}


def test_the_docs_name_only_keys_that_exist():
    known = {key.name for key in keys_of(list(Arm.model_fields))}
    text = "".join(page.read_text() for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")])
    named = set(re.findall(r"(?<![\w./])((?:data|judge|curate|evaluate|fit|check|agreement|plan|ray)\.\w+)=", text))
    assert len(named) > 15
    assert named <= known
