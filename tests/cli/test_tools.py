"""explain, query, test, fmt, check and engines."""

import json
from pathlib import Path

import pytest
from rich.cells import cell_len

from gepass.cli.terminal import _lines
from gepass.report.sections import Section
from gepass.support.shipped import RULES_FOLDER
from tests.support.plans import HEADER
from tests.support.policies import DIAMOND
from tests.support.stock import VERSION

ON_MODEL = ("npu.ge", "model.onnx")


def squeezed(text):
    return " ".join(text.split())


def test_explain_a_node(gepass):
    Path("more.ge").write_text("rule wish { match n: Abs  place n on npu }")
    text = squeezed(gepass("explain", *ON_MODEL, "more.ge", "--node", "c").out)
    assert "engine ort: the next choice, as on npu it is forbidden by `ban`" in text
    assert "npu cost 1 yes ort cost 5 yes native cost 8 yes host cost 10 yes" in text
    assert "ban priority 0 forbid on npu applied npu.ge:3:" in text
    assert 'wish priority 0 place on npu dropped: npu refuses "c": forbidden by `ban`' in text
    assert 'Why it ends where it does reads "a" on npu feeds "d" on npu' in text


def test_explain_a_rule(gepass):
    Path("more.ge").write_text(
        "rule wish { match n  where n.inputs[0].producer.index < 1  place n on npu }"
    )
    text = squeezed(gepass("explain", *ON_MODEL, "more.ge", "--rule", "wish").out)
    assert 'Applied: 1 b Dropped: 1 c npu refuses "c"' in text
    assert "Unknown: 1 a line 1: n.inputs[0].producer.index < 1" in text
    assert 'it came nearest at "d", where this is false' in text
    assert "n.inputs[0].producer.index is 1" in text


def test_explain_a_scope(gepass):
    text = squeezed(gepass("explain", *ON_MODEL, "--scope", "all").out)
    assert "npu_0 stream 0 2 nodes a, b npu_1 stream 0 1 node d" in text
    assert "by way of a -> c -> d" in text


@pytest.mark.parametrize(
    ("option", "name", "hint"),
    [
        ("--node", "C", "did you mean `c`?"),
        ("--node", "tb", "that is a tensor, made by `b`"),
        ("--rule", "bam", "did you mean `ban`?"),
        ("--scope", "al", "did you mean `all`?"),
    ],
)
def test_an_unknown_name_gets_the_nearest(gepass, option, name, hint):
    result = gepass("explain", *ON_MODEL, option, name)
    assert (result.status, hint in result.err) == (2, True)


def test_query_prints_a_value_bare_and_matches_as_a_table(gepass):
    assert gepass("query", *ON_MODEL, "-e", "len(graph.kernels)").out == "3\n"
    assert gepass("query", *ON_MODEL, "-e", "banned").out == "Abs\n"
    result = gepass("query", *ON_MODEL, "-e", "match p -> n: Add  let engine = p.engine")
    assert (result.out, result.err) == ("p  n  engine\nb  d  npu\nc  d  ort\n", "2 matches\n")


def test_test_shows_the_values_behind_a_failure_and_the_rules_never_fired(gepass):
    graph = f'graph """{HEADER}{DIAMOND}"""'
    Path("mine.ge").write_text(
        f"""rule unused {{ optional  match n: Conv  fuse n }}
        rule used {{ match n: Abs  place n on host }}
        test "good" {{ {graph}  expect node("c").engine == host }}
        test "bad" {{ graph "model.onnx"  expect node("b").engine == host }}"""
    )
    result = gepass("test", "mine.ge")
    assert result.status == 1
    assert squeezed(result.out) == (
        "ok mine.ge: good FAILED mine.ge: bad "
        "Rules that no test fired: unused (mine.ge:1:6) 1 passed, 1 failed"
    )
    assert 'node("b").engine is ort' in result.err


def test_a_rule_whose_failure_a_test_expects_has_fired(gepass):
    Path("mine.ge").write_text(
        """rule clash { match n  pin n on ort  forbid n on ort }
        test "fails" { graph "model.onnx"  expect error "is pinned on ort" }"""
    )
    assert squeezed(gepass("test", "mine.ge").out) == "ok mine.ge: fails 1 passed, 0 failed"


# These need a profile, or a second engine that a default file must not declare.
# The tests of profiles, of regrouping, of the library and of the shipped cuts fire them.
FIRED_ELSEWHERE = {
    "erf_by_tanh": ["gelu_by_tanh"],
    "host_shapes": ["shapes_go_to_their_readers"],
    "scopes_from_a_profile": ["gaps_must_pay", "short_ops"],
    "kernels_earn_their_copies": ["kernels_earn_their_copies"],
    "quantised_units": ["quantised_op_follows_its_unit", "shared_dequantise_follows"],
    "weights_follow": ["weights_follow_their_reader"],
}


@pytest.mark.parametrize("file", sorted(RULES_FOLDER.rglob("*.ge")), ids=lambda path: path.stem)
def test_every_shipped_file_has_tests_that_pass_and_fire_its_rules(gepass, file):
    if file.stem == "normalisation" and VERSION < (1, 30):
        pytest.skip("an older ONNX Runtime rounds LayerNormalization's float32 mean to float16")
    if file.stem == "erf_by_tanh" and VERSION < (1, 32):
        pytest.skip("an older ONNX Runtime gives 1 for the Erf of NaN")
    result = gepass("test", file)
    assert result.status == 0, result.err
    assert result.out.startswith("ok")
    unfired = result.out.partition("no test fired:\n")[2].partition("\n\n")[0].splitlines()
    assert [line.split()[0] for line in unfired] == FIRED_ELSEWHERE.get(file.stem, [])


def test_fmt(gepass):
    file = Path("mine.ge")
    file.write_text("rule r{match n # each\nfuse n}")
    assert gepass("fmt", "--check", file).status == 1
    assert gepass("fmt", file).out == "reformatted mine.ge\n"
    assert file.read_text() == "rule r {\n  match n  # each\n  fuse n\n}\n"
    assert gepass("fmt", "--check", file) == (0, "", "")


def test_check_reports_every_mistake_at_once(gepass):
    Path("mine.ge").write_text("rule r { match n  where n.opp == 1  place n on hots }")
    result = gepass("check", "mine.ge")
    assert (result.status, result.err.count("error:")) == (2, 2)
    assert gepass("check", "npu.ge").out == "no mistakes in 2 rules, from 1 file\n"


def test_engines(gepass):
    assert "npu ort 1 npu composite" in squeezed(gepass("engines", "npu.ge").out)
    takers = gepass("engines", "--op", "Erf").out
    assert all(word in takers for word in ("ort", "native", "host", "float32"))
    assert "`Softmax`" in gepass("engines", "--op", "Sofmax").err


def test_bench_sets_a_param_in_each_policy_that_declares_it(gepass):
    arguments = "none.ge model.onnx --against npu.ge --rounds 2 --json --set"

    def kernels(setting):
        sides = json.loads(gepass("bench", *arguments.split(), setting).out)["graphs"][0]["sides"]
        return len(sides[2]["kernels"])

    assert kernels("banned=Abs") > kernels("banned=Conv") == 1
    assert "there is no param `baned`" in gepass("bench", *arguments.split(), "baned=Abs").err


def test_bench_passes_over_a_rule_that_the_policy_cannot_do_without(gepass):
    Path("held.ge").write_text("""rule put { match n: Relu  place n on host }
        rule hold { match n: Relu  where n.engine != host  error "it moved" }""")
    result = gepass("bench", "held.ge", "model.onnx", "--each-rule", "--rounds", "2")
    assert (result.status, "without `put` there is no plan: it moved" in result.err) == (0, True)


def test_a_test_with_a_missing_graph_fails_and_the_rest_run(gepass):
    Path("tested.ge").write_text("""param price = 0.0
        test "lost" { graph "lost.onnx"  expect true }
        test "costs" { graph "model.onnx" with {price: ort.cost}  expect price == 5 }""")
    result = gepass("test", "tested.ge")
    assert (result.status, result.out.splitlines()[-1]) == (1, "1 passed, 1 failed")
    assert "cannot read lost.onnx" in result.err


def test_rules_of_one_name_in_two_files_are_two_rules(gepass):
    for engine in ("host", "native"):
        Path(f"{engine}.ge").write_text(f"rule r {{ match n: Relu  place n on {engine} }}")
    assert "two rules of priority 0" in gepass("run", "host.ge", "native.ge", "model.onnx").err


def test_a_table_is_folded_only_where_it_does_not_fit():
    section = Section("", [("\u540d", "5 nodes", "one two"), ("a", "12 nodes", "x")])
    assert [*_lines(section, 21)] == ["\u540d   5 nodes  one two", "a   12 nodes  x      "]
    folded = [*_lines(section, 18)]
    assert len(folded) > 2
    assert max(map(cell_len, folded)) <= 18


@pytest.mark.parametrize("command", ["run model.onnx", "check", "test", "engines"])
def test_shipped_files_have_the_names_that_import_gives_them(gepass, command):
    shipped = "host_shapes.ge"
    by_name = gepass(*command.split(), f"gepass:{shipped}")
    assert by_name == gepass(*command.split(), RULES_FOLDER / shipped)
    assert by_name.status == 0
    missing = gepass(*command.split(), "gepass:host_shape.ge")
    assert (missing.status, "did you mean `gepass:host_shapes.ge`" in missing.err) == (2, True)
