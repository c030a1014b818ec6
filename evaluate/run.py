"""`casekit evaluate`, for `python` or `accelerate launch`: evaluate/run.py RECIPE.yaml [section.key=value ...]"""

import sys

from casekit.cli import main

if __name__ == "__main__":
    main(["evaluate", *sys.argv[1:]])
