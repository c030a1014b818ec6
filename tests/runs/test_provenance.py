from casekit.runs.provenance import redact_paths


def test_only_paths_are_shortened(tmp_path):
    texts = {"delimiters": ["<plan>", "</plan>"], "system_prompt": "/no_think", "eos_token": "</s>"}
    given = {"path": str(tmp_path / "rows.jsonl"), "benchmarks": [f"mine={tmp_path}/b.csv"], "base_url": "http://x/v1"}
    assert redact_paths(given | texts) == {"path": "rows.jsonl", "benchmarks": ["mine=b.csv"], **texts}


def test_a_relative_path_is_known_from_another_folder():
    given = ["clients/acme/rows.jsonl", "clients/acme/j.py:score", "accounts/acme/models/r1", "Qwen/Qwen3-8B"]
    assert redact_paths(given) == ["rows.jsonl", "j.py:score", "accounts/acme/models/r1", "Qwen/Qwen3-8B"]


def test_a_deep_folder_is_hidden_and_a_served_models_name_is_not():
    served = {"engine": "openai", "model": "accounts/acme/models/r1"}
    given = {"data": {"path": "clients/acme/secret"}, "curate": {"student": "clients/acme/tiny"}, "judge": served}
    assert redact_paths(given) == {"data": {"path": "secret"}, "curate": {"student": "tiny"}, "judge": served}
