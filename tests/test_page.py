"""The HTML report, in a browser."""

import re
import shutil
from dataclasses import replace

import pytest

from gradaudit import reports
from gradaudit.model import names
from gradaudit.model.result import Fault
from tests.test_reports import HOSTILE, NAMES, result, run

CHROMIUM = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="no Chromium")
playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect


def made(op, verdict, dtype="float32", mode="reverse", number=0, error=6.5e-12):
    plain = result(op, verdict, error=error)
    return plain.label(replace(plain.case, dtype=dtype, mode=mode, number=number))


MIXED = run(
    made("broken", "pass"),
    made("broken", "fail", number=1, error=0.5),
    made("lacking", "pass", mode="value"),
    made("lacking", "unsupported", error=None),
    *(made("sound_op_with_a_long_name_" * 2, "pass", dtype) for dtype in names.DTYPES),
)


@pytest.fixture(scope="module")
def browser():
    flags = "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-sync"
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=CHROMIUM, args=[*flags.split(), "--disable-component-update"])


@pytest.fixture
def opened(browser, tmp_path):
    context, errors = browser.new_context(permissions=["clipboard-read", "clipboard-write"]), []

    def show(content=MIXED, width=1200):
        reports.write(content, tmp_path / "page.html")
        page = context.new_page()
        page.on("pageerror", lambda error: errors.append(error))
        page.set_viewport_size({"width": width, "height": 800})
        page.goto((tmp_path / "page.html").as_uri())
        return page

    yield show
    context.close()
    assert not errors


def listed(page):
    return page.locator("#cases .name").all_inner_texts()


@pytest.mark.slow
def test_it_shows_a_failure_and_keeps_names_as_text(opened):
    page = opened(HOSTILE)
    assert page.title() == "gradaudit report"
    assert NAMES[1] in page.locator("#matrix th").all_inner_texts()
    for words in ("5 of 5 cases", "hint for =1+1", "difference, up to", "gradaudit replay =1+1"):
        assert words in page.inner_text("body")
    assert not re.search(r'src=|href="[^#]', page.content().partition('<script id="data"')[0])
    page.locator("#standings a", has_text="owned").click()
    assert [name.partition("/float32")[0] for name in listed(page)] == [NAMES[1]]


@pytest.mark.slow
def test_it_filters_fifty_thousand_results(opened):
    page = opened(run(*(result(f"op{i % 500}", "pass" if i % 100 else "fail", i) for i in range(50_000))))
    page.select_option("#status", "fail")
    assert (page.inner_text("#count"), page.locator(".badge.fail").count()) == ("500 of 50000 cases", 100)


def test_it_leads_with_ops_and_faults_and_no_filter_turns_an_op_green(opened):
    page = opened()
    assert page.locator("#standings dt").all_inner_texts() == ["Wrong", "No gradient checked", "Verified"]
    page.select_option("#status", "pass")
    assert [page.get_attribute(f'[id="cell {op} float32"]', "class") for op in ("broken", "lacking")] == [
        "fail",
        "unsupported",
    ]
    page.click("text=broken (x), nan")
    assert listed(page) == ["broken/float32/reverse/eager/0/1"]


@pytest.mark.parametrize("width", [390, 1200])
def test_every_number_is_in_view_and_beside_its_own_case(opened, width):
    page = opened(width=width)
    outside = """([part, whole]) => [...document.querySelectorAll(part)].filter((node) => {
        const [a, b] = [node, node.closest(whole)].map((each) => each.getBoundingClientRect());
        return a.left < b.left || a.right > Math.min(b.right, innerWidth) + 1 || a.bottom > b.bottom + 1;
    }).length"""
    assert page.locator("#matrix span", has_text="6.5e-12").count() == len(names.DTYPES)
    for pair in (["#matrix span", "button"], ["#matrix button", "table"], [".numbers", "summary"]):
        assert page.evaluate(outside, pair) == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= width


@pytest.mark.slow
def test_the_address_holds_the_state_through_back_and_reload(opened):
    page = opened()
    page.select_option("#status", "pass")
    page.locator("#search").press_sequentially("float32 BROKEN")
    page.reload()
    assert (page.input_value("#search"), listed(page)) == ("float32 BROKEN", ["broken/float32/reverse/eager/0/0"])
    page.go_back()
    expect(page.locator("#search")).to_have_value("")
    page.goto("about:blank")
    page.go_back()
    assert (page.input_value("#status"), len(listed(page))) == ("pass", 8)
    page.click("#clear")
    assert (page.input_value("#status"), len(listed(page))) == ("", 10)


def test_a_pattern_is_searched_and_a_replay_line_copied(opened):
    page = opened()
    page.fill("#search", "nan")
    assert listed(page) == ["broken/float32/reverse/eager/0/1"]
    page.fill("#search", "")
    page.select_option("#pattern", "nan")
    page.click("text=Copy")
    expect(page.locator(".copy")).to_have_text("Copied")
    assert page.evaluate("navigator.clipboard.readText()") == "gradaudit replay broken --dtype float32 --case 1"


def test_a_dot_leads_to_its_case(opened):
    page = opened()
    scale = page.eval_on_selector("#scatter", "canvas => canvas.clientWidth / canvas.width")
    dot = page.evaluate("dots.find((dot) => dot.r.status === 'fail')")
    page.click("#scatter", position={axis: dot[axis] * scale for axis in "xy"})
    assert listed(page) == ["broken/float32/reverse/eager/0/1"]
    assert "id=broken" in page.url


def test_the_keyboard_reaches_a_cell_and_a_case(opened):
    page = opened()
    for key in ["/", *"broken"]:
        page.keyboard.press(key)
    for _ in range(10):
        if not page.evaluate("document.activeElement.matches('#matrix button')"):
            page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.locator(":focus")).to_have_attribute("aria-pressed", "true")
    for key in ("/", "Enter", "Enter"):
        page.keyboard.press(key)
    assert (len(listed(page)), page.locator("#cases details[open]").count()) == (2, 0)


MANY = run(*(made(f"op{number}", "fail", error=0.5) for number in range(60)))


def is_in_view(page, selector):
    """And not under the bar of filters."""
    uncovered = """(node) => {
        const box = node.getBoundingClientRect();
        return node.contains(document.elementFromPoint(box.left + box.width / 2, box.top + 4));
    }"""
    return page.eval_on_selector(selector, uncovered)


@pytest.mark.parametrize("width", [390, 800])
def test_a_cell_and_a_link_bring_the_case_into_view(opened, width):
    page = opened(MANY, width)
    page.click('[id="cell op3 float32"]')
    assert listed(page) == ["op3/float32/reverse/eager/0/0"] and is_in_view(page, "#cases summary")
    link = page.eval_on_selector("#cases a", "link => link.href")
    page.goto("about:blank")
    page.goto(link)
    assert len(listed(page)) == 1 and is_in_view(page, "#cases summary")


def test_no_box_hides_rows_and_the_plot_has_a_legend(opened):
    hiding = "[...document.querySelectorAll('body *')].filter((n) => getComputedStyle(n).overflowY === 'auto').length"
    assert opened(MANY).evaluate(hiding) == 0
    assert opened().locator("#legend span").all_inner_texts() == ["pass", "fail"]


def test_a_case_with_two_faults_stands_under_both(opened):
    both = made("twice", "fail")
    both.diagnosis.faults = [Fault("x", ["nan"], "x is NaN"), Fault("w", ["sign"], "w is negated")]
    page = opened(run(both, made("other", "fail")))
    for title in ("twice (x), nan", "twice (w), sign"):
        page.click(f"text={title}")
        assert listed(page) == [both.id]


@pytest.mark.parametrize("words", ["hint for broken", "replay broken", "5.0e-1", "should be"])
def test_the_search_covers_all_that_a_case_shows(opened, words):
    page = opened()
    page.fill("#search", words)
    assert "broken/float32/reverse/eager/0/1" in listed(page) and len(listed(page)) < len(MIXED.results)


def test_an_empty_list_names_the_filter_that_emptied_it(opened):
    page = opened()
    page.select_option("#dtype", "float32")
    page.fill("#search", "absent")
    assert page.inner_text("#nothing") == 'No case matches the search "absent".'
    page.fill("#search", "lacking")
    page.select_option("#status", "fail")
    assert page.inner_text("#nothing") == 'No case matches the search "lacking" together with verdict "fail".'


def test_a_cells_max_error_is_the_largest(opened):
    page = opened(run(made("op", "fail", error=1e-6), made("op", "pass", number=1, error=0.25)))
    assert page.inner_text('[id="cell op float32"]') == "fail 2.5e-1"
