"""`casekit curate`, for `python` or `accelerate launch`: curate/run.py RECIPE.yaml [section.key=value ...]"""

import sys

from casekit.cli import main

if __name__ == "__main__":
    main(["curate", *sys.argv[1:]])
