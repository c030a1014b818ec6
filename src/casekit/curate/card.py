"""The README of a curated dataset, which also tells `load_dataset` where its rows are."""

import json
from collections.abc import Mapping
from typing import Any

DATA_FILE = "data/train-00000-of-00001.parquet"

_HEADER = f"""---
configs:
- config_name: default
  data_files:
  - split: train
    path: {DATA_FILE}
tags:
- casekit
- reasoning
---
"""


def dataset_card(arm: str, summary: Mapping[str, Any], settings: Mapping[str, Any]) -> str:
    return f"""{_HEADER}
# {arm}

Reasoning traces curated with casekit: {summary["rows_out"]:,} of {summary["rows_in"]:,} rows, with \
{summary["steps_out"]:,} of {summary["steps_in"]:,} steps. The source's licence applies.

`messages` holds each row as TRL reads it, and `thinking` and `attempt` the two parts of its response.

These settings made it:

```json
{json.dumps(settings, indent=2, ensure_ascii=False)}
```
"""
