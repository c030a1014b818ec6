"""Takes the README's picture of a report: its answer and its trace browser.

casekit run recipes/quickstart.yaml
python scripts/screenshot_report.py out/quickstart/report.html docs/report.png
"""

import argparse
import shutil
from pathlib import Path

from playwright.sync_api import sync_playwright

_OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("report", type=Path)
    parser.add_argument("picture", type=Path)
    parser.add_argument("--width", type=int, default=1200)
    parser.add_argument("--row", help="the id of the row to show")
    parser.add_argument("--whole", action="store_true", help="the whole page")
    arguments = parser.parse_args()
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=_OFFLINE)
        page = browser.new_page(viewport={"width": arguments.width, "height": 640})
        page.goto(arguments.report.resolve().as_uri())
        if arguments.row:
            page.locator(".row", has=page.get_by_text(arguments.row, exact=True)).click()
        if not arguments.whole:
            page.locator("section:not(#traces), footer").evaluate_all("parts => parts.forEach(part => part.remove())")
        page.evaluate("scrollTo(0, 0)")
        page.screenshot(path=arguments.picture, full_page=True)


if __name__ == "__main__":
    main()
