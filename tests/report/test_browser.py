"""The page in headless Chromium."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

from tests.report.runs import Run, sums

OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
MARKUP = "</script><script>window.ran = 1</script><img src=x onerror='window.ran = 1'><!-- <script> &amp; {{ 7 * 7 }}"
LATEX = (
    "$\\text{<img src=x onerror='window.ran = 1'>}$ $\\href{javascript:window.ran = 1}{x}$ $\\color{red}y$ $\\frac{1$"
)
HOSTILE = {
    "id": "<b id=mine>hostile</b>",
    "question": MARKUP,
    "thinking": f"{MARKUP} [0.1 0.9]\n\n{LATEX}\n\n{'x' * 500} $${' + '.join('z' * 99)}$$ or ${' + '.join('w' * 99)}$.",
    "attempt": "Done.",
    "answer": MARKUP,
}
ARM = "<i id=mine>pruned"


@pytest.fixture(scope="module")
def chromium():
    if not (path := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs Chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=OFFLINE)


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    run, rows = Run(tmp_path_factory.mktemp("run"), (0, 1)), [*sums(12), HOSTILE]
    frs = {"judge": {"model": "rater"}, "curve": [30, 50]}
    for arm, keys, right in (("plain", {"strategy": "none"}, 10), (ARM, {}, 30)):
        run.curate(arm, rows, **keys).train(arm).evaluate(arm, right, frs=frs).hold_out(arm, 1 - right / 100)
    return run.curate("chosen", rows, strategy="select").curate("masked", rows, strategy="mask").report()


@pytest.fixture(scope="module")
def tab(chromium):
    return chromium.new_page()


@pytest.fixture
def page(tab, report):
    """Whatever a test does, the page must ask for nothing and log nothing."""
    events = []
    listeners = {
        "request": lambda request: events.append(request.url),
        "console": lambda message: events.append(message.text),
        "pageerror": lambda error: events.append(str(error)),
    }
    for event, listener in listeners.items():
        tab.on(event, listener)
    tab.set_viewport_size({"width": 1280, "height": 900})
    tab.goto(report.path.as_uri())
    yield tab
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert events == [report.path.as_uri()]


def listed(page):
    return page.locator(".row code").all_text_contents()


def show(page, name):
    page.locator(".row", has=page.get_by_text(name, exact=True)).click()


def style(locator, name):
    return locator.evaluate("(element, name) => getComputedStyle(element)[name]", name)


def test_the_answer_is_on_the_first_screen(page):
    headline = page.locator(".headline")
    assert headline.inner_text() == "Yes."
    assert headline.bounding_box()["y"] < 250


def test_a_bar_is_as_long_as_its_figure(page):
    plain, pruned = (bar.bounding_box()["width"] for bar in page.locator("#accuracy rect").all())
    assert pruned / plain == pytest.approx(30.5 / 10.5, rel=0.01)


def test_markup_in_a_trace_stays_text(page):
    show(page, HOSTILE["id"])
    assert page.locator("#trace .text").first.text_content() == MARKUP
    assert page.locator(".step .text").first.text_content() == f"{MARKUP} [0.1 0.9]"
    assert page.locator("#arms td").nth(5).inner_text().strip() == ARM
    assert page.locator("img, #mine, #trace :is(a, script, [href], [mathcolor])").count() == 0
    assert page.evaluate("window.ran") is None


def test_latex_is_rendered_or_left_as_it_is(page):
    show(page, HOSTILE["id"])
    step = page.locator(".step .text").nth(1)
    assert step.locator("math").all_text_contents() == [
        "<img src=x onerror='window.ran = 1'>".replace(" ", "\xa0"),
        "y",
    ]
    assert "$\\href{javascript:window.ran = 1}{x}$" in step.text_content()
    assert step.text_content().endswith("$\\frac{1$")

    show(page, "sum-1")
    above, below = (each.bounding_box() for each in page.locator("#trace mfrac mn").all())
    assert above["y"] + above["height"] <= below["y"]
    page.check("#source")
    assert "It is $\\frac{4}{2}$." in page.locator("#trace").text_content()


def test_steps_are_coloured_struck_out_and_explained(page):
    show(page, "sum-0")
    steps = page.locator(".step").all()
    struck = [style(step.locator(".text"), "textDecorationLine") == "line-through" for step in steps]
    assert struck == [False, True, False, True, False, False]
    assert page.locator(".step .why").all_text_contents() == ["pruned: fails relevance", "pruned: fails coherence"]
    assert steps[1].locator(".score").all_text_contents() == ["relevance 0.200", "coherence 0.800"]
    passing, failing, passing_too, failing_worse = (style(step, "backgroundColor") for step in steps[:4])
    assert passing == passing_too
    assert len({passing, failing, failing_worse}) == 3

    page.select_option("#arm", "masked")
    masked = page.locator("[data-action=mask_step]").first
    assert masked.locator(".why").text_content() == "masked: fails relevance"
    assert style(masked.locator(".text"), "textDecorationLine") == "none"


def test_searching_filtering_and_ordering(page):
    assert len(listed(page)) == 13
    page.fill("#search", "OWLS  hoot. [")
    assert listed(page) == ["sum-0", "sum-4", "sum-8"]
    assert page.locator("#trace mark").all_text_contents() == ["Owls hoot. ["]
    page.fill("#search", "\\frac{12}")
    assert (listed(page), page.locator("#trace .hit").count()) == (["sum-5"], 1)
    page.fill("#search", "(nowhere")
    assert (listed(page), page.locator("#trace").text_content()) == ([], "No embedded row matches.")

    page.fill("#search", "")
    page.select_option("#order", "removed")
    assert listed(page)[0] == "sum-0"
    page.select_option("#outcome", "kept whole")
    assert listed(page) == ["sum-1", "sum-2", "sum-5", "sum-7", "sum-10", "sum-11"]
    show(page, "sum-2")
    page.keyboard.press("ArrowDown")
    assert page.locator("#trace h3 code").text_content() == "sum-5"

    page.select_option("#arm", "chosen")
    page.select_option("#outcome", "dropped: a step fails")
    show(page, "sum-4")
    assert page.locator(".step .why").all_text_contents() == ["drops the row: fails coherence"]


@pytest.mark.parametrize("width", [360, 768, 1280])
def test_nothing_runs_off_the_page(page, width):
    page.set_viewport_size({"width": width, "height": 800})
    show(page, HOSTILE["id"])
    for part in ("html", "#trace"):
        assert page.locator(part).evaluate("element => element.scrollWidth - element.clientWidth") == 0


def test_the_policy_stops_a_script_that_is_not_the_pages_own(chromium, report, tmp_path):
    (tmp_path / "altered.html").write_text(report.html + "<script>window.ran = 1</script>", encoding="utf-8")
    page = chromium.new_page()
    page.goto((tmp_path / "altered.html").as_uri())
    assert (page.evaluate("window.ran"), len(listed(page))) == (None, 13)
