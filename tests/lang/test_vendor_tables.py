"""Op tables in the forms that vendors publish."""

import json

import pytest

from gepass.support.diagnostics import InputError
from tests.lang.test_op_tables import refusals
from tests.support.rules import load_program

MODEL = """g (float[1, 2, 4, 4] x) => (float[1, 2, 4, 4] y) <float[2, 2, 1, 1] w = {1, 2, 3, 4}> {
  [Conv] c = Conv(x, w)  [Relu] r = Relu(c)  [Softmax] s = Softmax(r)  [Erf] y = Erf(s)
}"""
MARKDOWN = """# Operators

Some prose | with a bar.

## Supported operators

### Convolutions

| Name | Input types | Notes |
|:--|:-:|---|
| [`Conv`](conv.md) | FP32<br>FP16 | a \\| b |

### Activations

Operator | FP32
--- | ---
**Relu** | ✅
Erf | ❌

## Not supported

### Others

| Operator |
|---|
| Softmax |
"""
TABLES = {
    "yes and no": "Operator,Supported\nConv,Yes\nRelu,yes\nSoftmax,No\nErf,\nTotal,2",
    "ticks": "#,ONNX Op,NPU support,Link\n1,Conv,✔️,a\n2,Relu,✓,b\n3,Softmax,✗,c\n4,Erf,x,d",
    "crosses": "Layer,Supported\nConv,x\nRelu,X\nSoftmax,\nErf,",
    "status": "Operation,Status\nConv,Supported\nRelu,supported\nSoftmax,Not supported",
    "negated": "op,Unsupported\nConv,\nRelu,no\nSoftmax,yes",
    "Chinese": "序号,算子名称,是否支持,数据类型,备注\n1,Conv,是,FP32、FP16,好\n"
    "2,Relu,支持,,\n3,Erf,否,-,",
    "a column a type": "Operator,FP32,FP16,INT8\nConv,Y,Y,Y\nRelu,Y,Y,Y\nSoftmax,N,Y,N\nErf,,Y,",
    "data type": 'Operator,Data Type\nConv,"FP32, FP16"\nRelu,All\nSoftmax,FP16\nErf,INT8',
    "ranks": "Op Name,Rank\nConv,4D\nRelu,1-4\nSoftmax,<=3\nErf,5-6",
    "operator sets": "op,Opset\nConv,7-21\nRelu,6+\nSoftmax,1-12\nErf,>=22",
    "since": "op,Since version\nConv,1\nRelu,14\nSoftmax,23",
    "domains": "op\nai.onnx.Conv\nai.onnx:Relu\ncom.microsoft.Softmax\ncom.vendor:Erf",
    "short domains": "op,domain\nonnx.Conv,\nRelu,default\nErf,vendor",
    "versions": "Operator,Note\nConv-11,\nRelu-14,",
    "sections": "Operator\nSupported\nConv\nRelu\n\nUnsupported\nSoftmax\nErf",
    "a title": "Operators\nUnsupported ops:\nop,note\nErf,\nSoftmax,\nSupported ops,\nConv,\nRelu,",
    "an exception": "op,dtypes,supported\nConv,,yes\nRelu,,yes\nErf,,yes\nErf,fp32,no",
    "markdown": MARKDOWN,
    "json key": [
        {"name": "Conv"},
        {"op": "Relu", "supported": True},
        {"op": "Erf", "supported": 0},
    ],
    "json by op": {"Conv": ["fp32"], "Relu": True, "Softmax": False, "Erf": {"dtypes": "int8"}},
    "json lists": {"chip": "A1", "supported": ["Conv", "Relu"], "unsupported": ["Softmax"]},
}


@pytest.fixture
def taken(tmp_path):
    def by(table, settings="", model=MODEL):
        path = tmp_path / ("npu.csv" if isinstance(table, str) else "npu.json")
        path.write_text(table if isinstance(table, str) else json.dumps(table), "utf-8")
        rules = f'engine npu {{ backend = "ort", ops = "{path.name}", {settings} }}'
        (tmp_path / "npu.ge").write_text(rules, "utf-8")
        program = load_program([tmp_path / "npu.ge"])
        assert program.warnings == []
        return " ".join(name for name, reason in refusals(program, model).items() if not reason)

    return by


@pytest.mark.parametrize("name", TABLES)
def test_each_form_gives_the_same_ops(taken, name):
    assert taken(TABLES[name]) == "Conv Relu"


def test_the_shared_cases(taken, shared):
    tables = [path for path in (shared / "cases/tables").iterdir() if path.suffix != ".onnxtxt"]
    assert {taken(path.read_text("utf-8")) for path in tables} == {"Conv Relu"}


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("op,CPU fallback\nConv,no\nErf,yes", "`CPU fallback` holds yes and no"),
        ("op,Weights\nConv,int8\nErf,", "`Weights` holds types"),
        ("op,Kernel size\nConv,7\nErf,-", "`Kernel size` holds small numbers"),
        ("op,A1 support,A2 support\nConv,yes,no", "`A1 support` holds yes and no"),
        ("op,Supported\nConv,Partial", 'must be yes or no, not "Partial"'),
        ("op,Opset\nConv,11", "min_opset, max_opset or ignore"),
        ("op\nConv\nExperimental\nErf", "`Experimental` looks like a heading"),
        ("op\nConv\nPartly supported\nErf", "the name of one op"),
        ("op\nConv\n# Unsupported\nErf", "reads as a heading"),
        ("op,supported\nConv,yes\nConv,no", "both that Conv is supported and that it is not"),
        ([{"op": "Conv", "quantized": True}], "`quantized` holds yes and no"),
        ("Kernel,Notes\nConv,", "columns = "),
    ],
    ids=lambda value: str(value)[:24],
)
def test_what_may_change_a_row_is_never_passed_over(taken, table, message):
    with pytest.raises(InputError, match=message):
        taken(table)


def test_the_engine_maps_or_ignores_columns(taken):
    table = "Kernel,A1,A2,Half\nConv,yes,no,yes\nRelu,yes,yes,no\nErf,no,yes,yes"
    columns = 'columns = {Kernel: "op", A1: "supported", A2: "ignore", Half: "%s"}'
    assert taken(table, columns % "ignore") == "Conv Relu"
    assert taken(table, columns % "fp32") == "Conv"
    with pytest.raises(InputError, match='no column "halves"'):
        taken(table, columns % "halves")


UNITS = """g (float[2, 2] x) => (float[2, 2] y) <float s = {1}, int8 z = {0}, int8[2, 2] w = {1, 2, 3, 4}> {
  [enter] a = QuantizeLinear(x, s, z)  [da] b = DequantizeLinear(a, s, z)  [dw] v = DequantizeLinear(w, s, z)
  [matmul] c = MatMul(b, v)  [clamp] r = Relu(c)  [qc] d = QuantizeLinear(r, s, z)
  [dd] e = DequantizeLinear(d, s, z)  [softmax] f = Softmax(e)  [qf] g = QuantizeLinear(f, s, z)
  [leave] h = DequantizeLinear(g, s, z)  [tanh] y = Tanh(h)
}"""  # noqa: E501


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ("MatMul,int8\nSoftmax,float16\nTanh,int8", "da dw matmul clamp qc"),
        ("MatMul,int8\nSoftmax,int8", "da dw matmul clamp qc dd softmax qf"),
        ("MatMul,uint8", ""),
        ("MatMul,", "matmul"),
    ],
)
def test_an_int8_row_admits_a_quantised_unit(taken, rows, expected):
    assert taken("op,dtypes\n" + rows, model=UNITS) == expected
