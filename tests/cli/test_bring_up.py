"""`explain --engine`, and the modules that the commands show."""

import json
import re
from pathlib import Path

import numpy as np
import onnx
import pytest

from tests.support.plans import parse_model

MODEL = """g (float[4] x) => (float[4] y) {
  [n0] a = Relu(x)  [n1] b = Gelu(a)  [n2] c = Relu(b)  [n3] d = Gelu(c)  [n4] e = Relu(d)
  [n5] f = Neg(e)  [n6] g = Relu(f)  [n7] h = Sin(g)  [n8] i = Sin(h)  [n9] y = Sin(i)
}"""


@pytest.fixture(autouse=True)
def files(gepass):
    model = parse_model(MODEL)
    for index, node in enumerate(model.graph.node):
        scopes = ["", "net", f"net.layers.{index // 2}.act", node.name]
        node.metadata_props.add(key="pkg.torch.onnx.name_scopes", value=repr(scopes))
    onnx.save(model, "net.onnx")
    Path("npu.csv").write_text("op\nRelu\nNeg\n")
    Path("table.ge").write_text(
        'engine npu { backend = "ort", memory = "npu", ops = "npu.csv" }\n'
        "rule slow { match n: Neg  forbid n on npu }\n"
    )


def rows(result):
    assert result.status == 0, result.err
    return [re.split(r"\s{2,}", line.strip()) for line in result.out.splitlines() if line]


def test_reasons_are_ranked_by_cuts_and_copies(gepass):
    found = rows(gepass("explain", "table.ge", "net.onnx", "--engine", "npu"))
    assert found[0] == ["Engine npu: 4 of 10 nodes in 4 kernels"]
    no_row = "npu.csv has no row whose `op` is "
    assert found[3:6] == [
        ["2", "4", "2", "Gelu", no_row + "Gelu", "net.layers.{0 to 1}.act"],
        ["1", "2", "1", "Neg", "forbidden by `slow`", "net.layers.2.act"],
        ["1", "1", "3", "Sin", no_row + "Sin", "net.layers.{3 to 4}.act"],
    ]
    assert found[6:] == []


@pytest.mark.parametrize(
    ("rows_of_table", "advice"),
    [
        ("Mul,\nDiv,\nAdd,\nErf,", "Could be expanded into other ops: Gelu"),
        (
            "Mul,half\nDiv,half\nAdd,half\nErf,half",
            "Could be expanded into other ops in float16: Gelu",
        ),
        ("Gelu,half\nMul,\nDiv,\nAdd,\nErf,", "Would be taken in float16: Gelu"),
        ("Gelu,int8", "Would be taken in int8, with --calibrate: Gelu"),
    ],
)
def test_what_is_suggested_helps(gepass, rows_of_table, advice):
    Path("npu.csv").write_text("op,dtypes\n" + rows_of_table)
    found = rows(gepass("explain", "table.ge", "net.onnx", "--engine", "npu"))
    at = found.index([advice])
    rules = (" ".join(cells) for cells in found[at + 1 :])
    Path("more.ge").write_text('import "table.ge"\n' + "\n".join(rules))
    np.savez("in.npz", x=np.float32([1, 2, -3, 4]))
    report = gepass("run", "more.ge", "net.onnx", "--calibrate", "in.npz", "--json").out
    gelus = [n for n in json.loads(report)["nodes"] if re.match(r"n[13]\b", n["name"])]
    conversions = ("Cast", "QuantizeLinear", "DequantizeLinear")
    assert {node["engine"] for node in gelus if node["op"] not in conversions} == {"npu"}


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        (["--engine", "host"], "npu costs less"),
        (["--engine", "aicore"], "it runs no ONNX nodes"),
        (["--engine", "npu", "--exclude-engine", "npu"], "it is excluded from this run"),
    ],
)
def test_other_reasons(gepass, arguments, reason):
    assert reason in gepass("explain", "table.ge", "net.onnx", *arguments).out


def test_an_unknown_engine_gets_a_hint(gepass):
    result = gepass("explain", "table.ge", "net.onnx", "--engine", "nup")
    assert result.status == 2
    assert "did you mean `npu`" in result.err


def test_the_commands_show_modules(gepass):
    def says(*arguments):
        return rows(gepass(arguments[0], "table.ge", "net.onnx", *arguments[1:]))

    assert ["module", "net.layers.1.act"] in says("explain", "--node", "n3")
    assert ["n5 in net.layers.2.act"] in says("explain", "--rule", "slow")
    assert says("query", "-e", "match n: Neg") == [["n", "n.module"], ["n5", "net.layers.2.act"]]
    assert says("query", "-e", 'node("n0").consumers') == [["[n1 (net.layers.0.act)]"]]
    assert "net.layers.{3 to 4}.act" in {row[-1] for row in says("run")}


def test_engines_lists_the_table(gepass):
    assert "2 ops in npu.csv" in gepass("engines", "table.ge").out
    assert "npu" not in gepass("engines", "table.ge", "--op", "Sin").out


def test_a_dimension_that_was_left_dynamic_is_named(gepass):
    onnx.save(parse_model("g (float[B, T] x) => (float[B, T] y) { y = Relu(x) }"), "open.onnx")
    Path("npu.csv").write_text("op,static\nRelu,yes\n")
    fixed = "--dim", "B=1", "--static"
    result = gepass("explain", "table.ge", "open.onnx", *fixed, "--engine", "npu")
    assert "(fix T with --dim and --static)" in result.out


def test_a_rewrite_that_the_table_cannot_take_says_what_it_lacks(gepass):
    onnx.save(parse_model("g (float[4] x) => (bool[4] y) { y = IsNaN(x) }"), "nan.onnx")
    rules = "table.ge", "gepass:rewrites/nan_guard.ge"
    *_, title, row = rows(gepass("explain", *rules, "nan.onnx", "--engine", "npu"))
    assert title == ["Rewrites that were dropped at nodes that it refuses"]
    assert row[1] == "1 IsNaN"
    assert "Equal" in row[2]
