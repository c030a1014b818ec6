"""`casekit train`, for `python` or `accelerate launch`: train/sft.py RECIPE.yaml [section.key=value ...]"""

import sys

from casekit.cli import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
