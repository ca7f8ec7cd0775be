"""The HTML page, in real Chromium."""

import shutil

import pytest

from gepass.report.page import render_page
from tests.support.plans import compile_text, parse_model
from tests.support.policies import DIAMOND, NPU

pytestmark = pytest.mark.browser

RULES = (
    NPU
    + """rule no_abs { match n: Abs  forbid n on npu  stream n as "side" }  # </script>
    rule rest { match n  where n.engine == npu  scope n as "all" }"""
)


@pytest.fixture
def open_plan(tmp_path):
    from playwright.sync_api import sync_playwright

    problems, requests = [], []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(offline=True)
        page.on("pageerror", lambda error: problems.append(error))
        page.on("console", lambda message: problems.append(message.text))
        page.on("request", lambda request: requests.append(request.url))

        def show(model, rules):
            with compile_text(model, rules) as plan:
                text = render_page(plan._plan, plan._registry, "</title><i>model", None)
            (tmp_path / "plan.html").write_text(text, "utf-8")
            page.goto((tmp_path / "plan.html").as_uri())
            return page

        yield show
    assert (problems, len(requests)) == ([], 1)


def test_kernels_are_coloured_by_engine_in_a_lane_per_stream(open_plan):
    page = open_plan(DIAMOND, RULES)
    assert page.locator("#lanes div").all_inner_texts() == ["stream 0", "stream 1"]
    boxes = page.locator(".kernel rect").all()
    first, side, last = (box.bounding_box() | {"fill": box.get_attribute("fill")} for box in boxes)
    assert first["fill"] == last["fill"] != side["fill"]
    assert first["x"] == last["x"] < side["x"]
    assert first["y"] < side["y"] < last["y"]
    assert (page.locator(".edge").count(), page.locator(".edge.copy").count()) == (3, 2)


def test_a_click_shows_the_reasons_and_the_source_of_the_rule(open_plan):
    page = open_plan(DIAMOND, RULES)
    page.locator(".kernel", has_text="ort_0").click()
    details = page.inner_text("#details")
    assert "on npu it is forbidden by `no_abs`" in details
    assert "rule no_abs { match n: Abs  forbid n on npu" in details


def test_search_finds_a_node_whose_name_stays_text(open_plan):
    name = '</script><img src=x onerror="console.log(1)">${title}<!--'
    model = parse_model(DIAMOND)
    model.graph.node[1].name = name
    page = open_plan(model, RULES)
    page.fill("#search", "ONERROR")
    assert page.locator(".kernel.found").count() == 1
    page.get_by_role("button", name=name).click()
    assert f'Node "{name}" (Neg)' in page.inner_text("#details")
    assert page.locator("img, i").count() == 0


def test_it_stays_usable_with_a_kernel_for_every_node_of_piper(open_plan):
    from tests.support.models import real_model

    page = open_plan(real_model("piper"), "engine ort { composite = false }")
    assert page.locator(".kernel").count() > 3800
    page.fill("#search", "ConvTranspose")
    page.locator(".choice button").last.click()
    box = page.locator(".kernel.chosen").bounding_box()
    assert 0 < box["y"] < page.viewport_size["height"]
