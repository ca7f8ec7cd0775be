"""The HTML page, in real Chromium and Firefox."""

import base64
import gzip
import json
import re

import numpy as np
import pytest

from tests.support.ge_graphs import unpack
from tests.support.ladder import ladder
from tests.support.models import real_model
from tests.support.plans import parse_model
from tests.support.policies import BRANCH, DIAMOND, NPU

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


def test_dark_mode_has_light_text_on_dark_boxes(open_plan, browser):
    if browser.browser_type.name != "chromium":
        pytest.skip("Firefox cannot be put into dark mode from here")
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


def test_a_plan_of_100_000_nodes_is_small_and_opens_folded(open_plan, browser, tmp_path):
    if browser.browser_type.name != "chromium":
        pytest.skip("it takes long, so one browser does")
    page = open_plan(ladder(100_000), "")
    assert (tmp_path / "plan.html").stat().st_size < 4_000_000
    assert page.locator(".box").count() < 130
    go(page, f"node={ladder(100_000).graph.node[77_777].name}", "Node")
    expect(page.locator(".box.chosen")).to_be_in_viewport()


def test_the_kernels_of_bodies_are_framed_and_listed(open_plan):
    page = open_plan(BRANCH, NPU + "rule r { match n: Abs  forbid n on npu }")
    assert sorted(page.locator(".frame text").all_text_contents()) == ["else_branch", "then_branch"]
    inner = box(page, "in the then_branch of branch")
    frame = page.locator(".frame", has_text="then_branch").locator("rect").bounding_box()
    assert inner.count() == 2
    for each in (each.bounding_box() for each in inner.all()):
        assert frame["x"] <= each["x"] and each["x"] + each["width"] <= frame["x"] + frame["width"]
        assert (
            frame["y"] <= each["y"] and each["y"] + each["height"] <= frame["y"] + frame["height"]
        )
    assert page.locator(".box.outside").last.bounding_box()["y"] > frame["y"] + frame["height"]
    box(page, "If").click()
    expect(page.locator("#details td", has_text="in the then_branch of branch")).to_have_count(2)


def test_a_decoders_layers_are_one_stack_and_stay_narrow(open_plan):
    page = open_plan(real_model("smollm2"), NO_SOFTMAX)
    stack = box(page, "layers \N{MULTIPLICATION SIGN} 30")
    assert page.locator(".box").count() < 15
    stack.click()
    titled(page, "layers")
    assert page.locator("#graph").evaluate("svg => svg.viewBox.baseVal.width") < 1500


def test_search_takes_numbers_whole_and_a_name_first(open_plan):
    page = open_plan(real_model("minilm"), NO_SOFTMAX)
    for query, title in [
        ("query matmul layer 3", "/layer.3/attention/self/query/MatMul"),
        ("npu_1", "Kernel npu_1"),
    ]:
        page.fill("#search", query)
        expect(page.locator("#details th", has_text="module").first).to_be_visible()
        page.press("#search", "Enter")
        titled(page, title)


def test_a_missing_time_is_unknown_and_an_owner_has_its_bodies_time(open_plan, tmp_path):
    seconds = {"branch": 0, "b": 0.004, "c": 0.004, "d": 0.001}
    profile = {"nodes": [{"name": name, "seconds": each} for name, each in seconds.items()]}
    (tmp_path / "profile.json").write_text(json.dumps(profile))
    page = open_plan(BRANCH, EACH_ALONE, "--profile", tmp_path / "profile.json")
    expect(box(page, "Relu")).to_contain_text("unknown")
    go(page, "node=a", 'Node "a"')
    expect(page.locator("#details")).to_contain_text("has no time for 1 of the 5 nodes")
    go(page, "node=branch", 'Node "branch"')
    expect(page.locator("#details")).to_contain_text("9 ms, 100.0% of the profile")


def test_sizes_on_edges_can_be_told_apart(open_plan):
    model = (
        "g (float[s77, s27, 8] x) => (float[s27, s77, 8] y) { y = Transpose<perm = [1, 0, 2]>(x) }"
    )
    labels = open_plan(model, "").locator(".edge text").all_text_contents()
    assert [label[8:].replace("\N{MULTIPLICATION SIGN}", " ") for label in labels] == [
        "s77 s27 8]",
        "s27 s77 8]",
    ]


def test_back_returns_to_the_same_row_and_a_fold_keeps_the_zoom(open_plan):
    page = open_plan(real_model("minilm"), EACH_ALONE)
    go(page, "list=nodes", "Nodes")
    page.get_by_role("button", name="more").click()
    row = page.locator("#details tbody tr").nth(300)
    row.locator("a").first.click()
    titled(page, "Node")
    page.evaluate("history.back()")
    titled(page, "Nodes")
    expect(row).to_be_in_viewport()

    def scale():
        return page.locator("#graph").evaluate(
            "svg => svg.width.baseVal.value / svg.viewBox.baseVal.width"
        )

    go(page, "fold=", "The plan")
    for _ in range(3):
        page.click("#zoom-in")
    chosen = scale()
    box(page, "encoder.layer \N{MULTIPLICATION SIGN} 6").click()
    titled(page, "encoder.layer")
    assert scale() == pytest.approx(chosen, abs=0.01)


def test_layers_that_meet_only_outside_their_fold_are_drawn_in_order(open_plan):
    steps = "".join(
        f'["/net/layers.{n}/a{k}/Relu"] t{n}_{k + 1} = Relu(t{n}_{k}) '
        + f'["/net/join/Add_{n}"] t{n + 1}_0 = Add(t{n}_4, t{n}_3) ' * (k == 3)
        for n in range(11)
        for k in range(4)
    )
    page = open_plan(f"g (float[N] t0_0) => (float[N] t11_0) {{ {steps} }}", "")
    page.locator(".edge a", has_text="tensors").first.click()
    titled(page, "tensors on this edge")
    box(page, "layers \N{MULTIPLICATION SIGN} 11").click()
    titled(page, "net.layers")
    layers = [page.locator("a.box.fold").nth(n) for n in range(11)]
    assert [each.locator(".heading").text_content() for each in layers] == [
        f"net.layers.{n}" for n in range(11)
    ]
    assert len({round(each.bounding_box()["y"]) for each in layers}) == 11


def test_a_long_trail_leaves_the_graph_its_room(open_plan):
    page = open_plan(real_model("kokoro"), "")
    page.set_viewport_size({"width": 700, "height": 800})
    page.fill("#search", "generator resblocks conv")
    page.press("#search", "Enter")
    expect(page.locator("#trail a").nth(3)).to_be_attached()
    assert page.locator("#canvas").bounding_box()["height"] > 250


def test_a_rules_page_shows_what_it_made_or_what_was_meant(open_plan):
    model = "g (float[N] x) => (float[N] y) { [soft] s = Softsign(x)  y = Neg(s) }"
    page = open_plan(
        model, "rule lower { match n: Softsign  expand n }  rule typo { match n: Negg  fuse n }"
    )
    go(page, "rule=lower", "Rule lower")
    expect(page.locator("#details")).to_contain_text("What it made")
    assert {"Abs", "Div"} <= set(page.locator(".box.found .heading").all_text_contents())
    go(page, "rule=typo", "Rule typo")
    expect(page.locator("#details")).to_contain_text("did you mean `Neg`")


def test_a_node_that_was_placed_on_purpose_is_no_fallback(open_plan):
    page = open_plan(real_model("minilm"), "", "--with-defaults", "--set", "any_cpu=true")
    expect(page.locator("#details")).to_contain_text("native")
    assert page.locator("#tabs a", has_text="Fallbacks").count() == 0


def test_precision_and_measured_error_show(open_plan, tmp_path):
    np.savez(tmp_path / "in.npz", x=np.random.default_rng(0).standard_normal(64, np.float32))
    rules = 'rule r { match n: Relu  precision n as "int8" }'
    inputs = "--inputs", tmp_path / "in.npz", "--calibrate", tmp_path / "in.npz"
    page = open_plan(DIAMOND, rules, *inputs, command="accuracy")
    expect(box(page, "Relu")).to_contain_text(re.compile(r"int8 · \d+\.\d dB"))
    assert colour_of(box(page, "Relu"))[2] < colour_of(box(page, "Neg"))[2]
    page.select_option("#colouring", "precision")
    assert page.locator("#legend .swatch").all_inner_texts() == ["float32", "int8"]
