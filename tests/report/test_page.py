"""The HTML page, in real Chromium."""

import base64
import gzip
import json
import re

import pytest

from tests.support.ge_graphs import unpack
from tests.support.ladder import ladder
from tests.support.models import real_model
from tests.support.plans import parse_model
from tests.support.policies import DIAMOND, NPU

pytestmark = pytest.mark.browser
expect = pytest.importorskip("playwright.sync_api").expect

LONG_CONDITION = " and ".join(f'n.name != "a_long_name_of_no_node_{n}"' for n in range(8))
RULES = (
    NPU
    + f"""rule no_abs {{  # </script>
      match n: Abs  where {LONG_CONDITION}  forbid n on npu  stream n as "side"
    }}
    rule rest {{ match n  where n.engine == npu  scope n as "all" }}"""
)
EACH_ALONE = "engine ort { composite = false }"
NO_SOFTMAX = NPU + "rule no_softmax { match n: Softmax  forbid n on npu }"


def box(page, text):
    return page.locator("a.box:not(.outside)", has_text=text)


def headings(page):
    return sorted(page.locator(".box .heading").all_text_contents())


def link(page, text):
    return page.locator("#details").get_by_role("link", name=text, exact=True).first


def titled(page, text):
    expect(page.locator("#details h2")).to_contain_text(text)


def go(page, address, title):
    page.evaluate("address => location.hash = address", address)
    titled(page, title)


def first_column(page):
    return page.locator("#details tbody td:first-child").all_inner_texts()


def colour_of(element):
    """Red, green and blue, from 0 to 255."""
    return element.locator(".fill").evaluate("""rect => {
      const pixel = new OffscreenCanvas(1, 1).getContext("2d");
      pixel.fillStyle = getComputedStyle(rect).fill;
      pixel.fillRect(0, 0, 1, 1);
      return [...pixel.getImageData(0, 0, 1, 1).data].slice(0, 3);
    }""")


def test_kernels_are_drawn_in_order_and_coloured_by_engine_or_stream(open_plan):
    page = open_plan(DIAMOND, RULES)
    first, side, last = (box(page, name) for name in ("npu_0", "ort_0", "npu_1"))
    assert first.bounding_box()["y"] < side.bounding_box()["y"] < last.bounding_box()["y"]
    assert colour_of(first) == colour_of(last) != colour_of(side)
    assert page.locator("#legend .swatch").all_inner_texts() == ["npu", "ort"]
    page.select_option("#colouring", "stream")
    assert page.locator("#legend .swatch").all_inner_texts() == ["stream 0", "stream 1"]


def test_a_kernel_opens_into_its_ops_with_types_and_modules(open_plan):
    model = parse_model(DIAMOND)
    model.graph.node[0].name = "/stem/act/Relu"
    page = open_plan(model, RULES)
    box(page, "npu_0").click()
    titled(page, "Kernel npu_0")
    box(page, "npu_0").click()
    expect(page.locator("#trail")).to_contain_text("npu_0")
    assert headings(page) == ["Neg", "Relu"]
    expect(box(page, "Relu")).to_contain_text("stem.act")
    assert "float32[N]" in page.locator(".edge text").all_text_contents()


def test_the_address_is_the_selection_and_back_is_the_one_before(open_plan):
    page = open_plan(DIAMOND, RULES)
    box(page, "npu_0").click()
    link(page, "b").click()
    titled(page, 'Node "b" (Neg)')
    page.reload()
    titled(page, 'Node "b" (Neg)')
    expect(page.locator(".box.chosen")).to_contain_text("Neg")
    page.get_by_role("button", name="back").click()
    titled(page, "Kernel npu_0")
    page.go_back()
    titled(page, "The plan")
    go(page, "node=gone", 'This plan has no node "gone"')


@pytest.mark.parametrize("width", [1280, 700, 380])
def test_a_node_shows_its_reasons_and_the_whole_of_its_rule(open_plan, width):
    page = open_plan(DIAMOND, RULES)
    page.set_viewport_size({"width": width, "height": 800})
    box(page, "ort_0").click()
    expect(page.locator("#details")).to_contain_text("on npu it is forbidden by `no_abs`")
    expect(page.locator("#details pre", has_text="no_abs")).to_contain_text(LONG_CONDITION)
    for selector in ("#details pre", "#details", "html"):
        assert page.locator(selector).first.evaluate("e => e.scrollWidth <= e.clientWidth")


def test_names_in_reasons_are_links(open_plan):
    page = open_plan(DIAMOND, RULES)
    go(page, "node=c", 'Node "c"')
    for name, title in [("`no_abs`", "Rule no_abs"), ("npu", "Engine npu"), ("ta", 'Tensor "ta"')]:
        link(page, name).click()
        titled(page, title)
        page.go_back()
        titled(page, 'Node "c"')


@pytest.mark.parametrize(
    ("tab", "first", "title", "says"),
    [
        ("Scopes", "all", 'Scope "all": 3 nodes', "a path leaves the scope"),
        ("Events", "event 1", "Event 1", "awaited before"),
        ("Copies", "ta", 'Tensor "ta"', "npu → host"),
        ("Fallbacks", "Abs", "1 node on ort", "forbidden by `no_abs`"),
    ],
)
def test_each_kind_of_decision_has_a_view(open_plan, tab, first, title, says):
    page = open_plan(DIAMOND, RULES)
    page.locator("#tabs a", has_text=tab).click()
    titled(page, tab)
    link(page, first).click()
    titled(page, title)
    expect(page.locator("#details")).to_contain_text(says)


def test_a_rewrite_shows_what_was_and_what_it_became(open_plan):
    model = "g (float[N] x) => (float[N] y) { [soft] y = Softsign(x) }"
    page = open_plan(model, "rule lower { match n: Softsign  expand n }")
    go(page, "list=rewrites", "Rewrites")
    link(page, "soft").click()
    titled(page, "Expanded")
    expect(page.locator("#details")).to_contain_text('"soft" (Softsign)')
    assert {"Abs", "Div"} <= set(page.locator(".box.chosen .heading").all_text_contents())


def test_each_of_unets_23_events_has_both_ends_and_a_mark(open_plan, shared, tmp_path):
    page = open_plan(unpack(shared, "unet_events", tmp_path), "")
    go(page, "list=events", "Events")
    assert len(first_column(page)) == 23
    for number in range(1, 24):
        go(page, f"event=event+{number}", f"Event {number}")
        assert page.locator("#details td:last-child").all_inner_texts() == ["stream 1", "stream 0"]
        assert page.locator(".box.chosen").count() == 2
        expect(page.locator(".edge.event.chosen")).to_contain_text("⚑")


def test_it_works_by_keyboard(open_plan):
    page = open_plan(DIAMOND, RULES)
    focused = page.locator(":focus")
    box(page, "npu_0").focus()
    page.keyboard.press("Tab")
    expect(box(page, "npu_0")).not_to_be_focused()
    box(page, "ort_0").focus()
    page.keyboard.press("ArrowUp")
    expect(focused).to_contain_text("npu_0")
    page.keyboard.press("Enter")
    titled(page, "Kernel npu_0")
    page.keyboard.press("Enter")
    expect(focused).to_contain_text("Relu")
    page.keyboard.press("Escape")
    expect(page.locator(".box.chosen")).to_contain_text("npu_0")
    page.keyboard.type("/neg\n")
    titled(page, 'Node "b"')


def test_search_takes_several_words_and_a_name_stays_text(open_plan):
    name = '</script><img src=x onerror="console.log(1)">${title}<!--'
    model = parse_model(DIAMOND)
    model.graph.node[1].name = name
    page = open_plan(model, RULES)
    page.fill("#search", "npu abs")
    assert "Nodes" not in page.inner_text("#details")
    page.fill("#search", "npu ONERROR neg")
    assert page.locator(".box.found").count() == 1
    link(page, name).click()
    titled(page, f'Node "{name}" (Neg)')
    assert page.locator("img").count() == 0


def test_it_is_titled_by_the_model_and_holds_no_folder(open_plan, tmp_path):
    page = open_plan(DIAMOND, RULES)
    assert page.title() == page.inner_text("h1") == "m.onnx"
    data = gzip.decompress(base64.b64decode(page.text_content("#plan"))).decode()
    assert "rules.ge" in data
    assert tmp_path.name not in data


def test_a_profile_shows_as_colour(open_plan, tmp_path):
    seconds = {"a": 0.001, "b": 0.001, "c": 0.007, "d": 0.001}
    profile = {"nodes": [{"name": name, "seconds": each} for name, each in seconds.items()]}
    (tmp_path / "profile.json").write_text(json.dumps(profile))
    page = open_plan(DIAMOND, RULES, "--profile", tmp_path / "profile.json")
    blues = [colour_of(box(page, name))[2] for name in ("ort_0", "npu_0", "npu_1")]
    assert blues[0] < blues[1] < blues[2]
    box(page, "ort_0").click()
    expect(page.locator("#details")).to_contain_text("7 ms, 70.0% of the profile")


def test_dark_mode_has_light_text_on_dark_boxes(open_plan):
    page = open_plan(DIAMOND, RULES)
    assert min(colour_of(box(page, "npu_0"))) > 160
    page.emulate_media(color_scheme="dark")
    assert max(colour_of(box(page, "npu_0"))) < 100
    ink = page.locator(".heading").first.evaluate("text => getComputedStyle(text).fill")
    assert min(map(int, re.findall(r"\d+", ink))) > 200


def test_kernels_are_sorted_and_filtered(open_plan):
    page = open_plan(DIAMOND, RULES)
    go(page, "list=kernels", "Kernels")
    for wanted in (["npu_0", "npu_1", "ort_0"], ["ort_0", "npu_1", "npu_0"]):
        page.get_by_role("button", name="kernel").click()
        assert first_column(page) == wanted
    page.get_by_label("Filter").fill("npu")
    page.reload()
    titled(page, "Kernels")
    assert first_column(page) == ["npu_1", "npu_0"]


def test_the_rest_of_a_long_list_can_be_reached(open_plan):
    page = open_plan(ladder(330), EACH_ALONE)
    go(page, "list=nodes", "Nodes")
    page.get_by_role("button", name="and 280 more").click()
    assert len(set(first_column(page))) == 330


def test_no_sentence_counts_names_that_it_leaves_out(open_plan):
    page = open_plan(real_model("minilm"), NO_SOFTMAX + "rule r { match n: Add  forbid n on npu }")
    for address, title in [("kernel=npu_0", "npu_0"), ("engine=ort", "Engine ort")]:
        go(page, address, title)
        cells = page.locator("#details td:not(:has(button))").all_inner_texts()
        assert not [cell for cell in cells if re.search(r"\d more", cell)]


def test_zooming_keeps_the_selection_in_view(open_plan):
    page = open_plan(real_model("minilm"), NO_SOFTMAX)
    go(page, "kernel=ort_4", "Kernel ort_4")
    for button in ["#zoom-in"] * 5 + ["#zoom-out"] * 8:
        page.click(button)
        expect(page.locator(".box.chosen")).to_be_in_viewport(ratio=0.9)


def test_repeated_layers_fold(open_plan):
    page = open_plan(real_model("minilm"), EACH_ALONE)
    assert page.locator(".box").count() < 50
    box(page, "encoder.layer \N{MULTIPLICATION SIGN} 6").click()
    titled(page, "encoder.layer")
    assert {f"encoder.layer.{layer}" for layer in range(6)} <= set(headings(page))


@pytest.mark.parametrize("name", ["piper", "kokoro"])
def test_a_node_is_found_among_thousands_of_kernels(open_plan, name):
    page = open_plan(real_model(name), EACH_ALONE)
    assert page.locator(".box").count() < 60
    page.fill("#search", "ConvTranspose")
    page.locator("#details td a", has_text="ConvTranspose").first.click()
    expect(page.locator(".box.chosen")).to_contain_text("ConvTranspose")
    expect(page.locator(".box.chosen")).to_be_in_viewport()


def test_a_plan_of_100_000_nodes_is_small_and_opens_folded(open_plan, tmp_path):
    page = open_plan(ladder(100_000), "")
    assert (tmp_path / "plan.html").stat().st_size < 4_000_000
    assert page.locator(".box").count() < 130
    go(page, f"node={ladder(100_000).graph.node[77_777].name}", "Node")
    expect(page.locator(".box.chosen")).to_be_in_viewport()
