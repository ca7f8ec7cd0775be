import json

import pytest

import gepass
from gepass.planner.pipeline import run_passes
from gepass.support.diagnostics import InputError, PlanError
from gepass.targets import read_graph
from tests.support.ge_graphs import Dump
from tests.support.plans import parse_model
from tests.support.rules import load_program

MODEL = """g (float[N, 4] x, float16[2, 2, 2] h, int64[2] i) => (float[N, 4] y) {
  [relu] a = Relu(x)
  [half] b = Relu(h)
  [rows] c = Softmax(a)
  [columns] y = Softmax<axis = 0>(c)
  [gather] d = Gather(h, i)
  [sizes] e = Add(i, i)
  [sum] f = Add(x, x)
  [cast] k = Cast<to = 1>(i)
  [tanh] t = Tanh(x)
}"""
CLEAN = """op,dtypes,max_rank,static,where
Relu,"float32,float16",2,,
Softmax,,,,"n.attrs.axis in [-1, 1]"
Gather,float16,,yes,
Add,float32,,yes,
Add,int64,1,,
Cast,float32,,,
"""
ANSWERS = {
    "relu": "",
    "half": "row 2, `max_rank`: 3 is above 2",
    "rows": "",
    "columns": "row 3, `where`: n.attrs.axis in [-1, 1] is false",
    "gather": "",
    "sizes": "",
    "sum": "row 5, `static`: a shape is dynamic (fix N with --dim and --static); "
    "row 6, `dtypes`: float32 is not int64",
    "cast": "row 7, `dtypes`: int64 is not float32",
    "tanh": "has no row whose `op` is Tanh",
}


@pytest.fixture
def program(tmp_path):
    def load(table, name="npu.csv", rules="", engine='npu { backend = "ort",'):
        (tmp_path / name).write_bytes(table.encode())
        (tmp_path / "npu.ge").write_text(f'engine {engine} ops = "{name}" }}\n{rules}')
        return load_program([tmp_path / "npu.ge"])

    return load


def refusals(program, model=MODEL, engine="npu"):
    graph = read_graph(parse_model(model) if isinstance(model, str) else model)
    plan, registry, _ = run_passes(graph, program, threads=1)
    answers = {n.name: registry.supports(plan.engines[engine], n) for n in plan.engine_of}
    registry.close()
    assert {n.name for n, e in plan.engine_of.items() if e.name == engine} == {
        name for name, answer in answers.items() if answer
    }
    return {name: answer.reason.partition(" ")[2] for name, answer in answers.items()}


def test_each_refusal_names_its_row_and_column(program):
    assert refusals(program(CLEAN)) == ANSWERS


SAVED = {
    "excel": "\ufeffsep=;\r\nNPU 算子表, v2;;;;\r\n;;;;\r\n"
    "Notes;OP ;DTypes;Max Rank;STATIC;Where\r\n"
    '"two\r\nlines";RELU;FP32, fp16;2,0;;\r\n;;;;;\r\n;softmax;;;No;n.attrs.axis in [-1, 1]\r\n'
    ";Gather;DT_FLOAT16;;TRUE\r\n# arithmetic\r\n;Add;tensor(float);;x;\r\n"
    ";Add;int64;1;;\r\n;Cast;float;;;;;\r\n\r\n",
    "tabs": CLEAN.replace(", 1", "@").replace(",", "\t").replace("@", ", 1"),
    "spaces": CLEAN.replace(',"', ', "').replace(",,", " , ,"),
}


@pytest.mark.parametrize("table", SAVED.values(), ids=SAVED)
def test_a_table_as_spreadsheets_save_it(program, table):
    loaded = program(table)
    assert loaded.warnings == []
    found = refusals(loaded)
    assert {n: r.partition("`")[2][:20] for n, r in found.items()} == {
        n: r.partition("`")[2][:20] for n, r in ANSWERS.items()
    }


def test_rows_are_numbered_as_the_spreadsheet_shows_them(program):
    assert refusals(program(SAVED["excel"]))["columns"].startswith("row 7,")


def test_json(program):
    rows = [{"op": "Relu", "dtypes": ["float16"], "static": True, "where": None}, "Tanh"]
    found = refusals(program(json.dumps(rows), "npu.json"))
    assert [name for name, reason in found.items() if not reason] == ["half", "tanh"]
    assert found["relu"] == "row 1, `dtypes`: float32 is not float16"


def test_indices_shapes_and_conditions_are_no_data(program):
    model = """g (float16[1, 1, 2, 2] x, int64[4] s, float[4] scales) => (float16[A, B, C, D] y) {
      a = Reshape(x, s)  b = Greater(x, x)  c = Where(b, x, x)  d = Shape(x)  e = ArgMax(x)
      f = Concat<axis = 0>(x, x, x)  y = Resize(x, "", scales)  [not] g = Not(b)
    }"""
    ops = ["Reshape", "Greater", "Where", "Shape", "ArgMax", "Concat", "Resize", "Not"]
    found = refusals(program("op,dtypes\n" + "".join(f"{op},half\n" for op in ops)), model)
    assert [name for name, reason in found.items() if reason] == ["not"]


def test_domains(program):
    model = """<ir_version: 10, opset_import: ["" : 21, "com.microsoft" : 1]>
    g (float[2] x) => (float[2] y) { [own] a = Gelu(x)  [other] y = com.microsoft.Gelu(a) }"""
    assert refusals(program("op\nGelu"), model) == {"own": "", "other": ""}
    assert not refusals(program("op,domain\nGelu,ai.onnx"), model)["own"]
    found = refusals(program("op\ncom.microsoft::Gelu"), model)
    assert found == {"own": "row 2, `domain`: ai.onnx is not com.microsoft", "other": ""}


def test_the_backend_must_run_what_the_table_lists(program):
    model = "g (string[2] x) => (string[2] y) { [copy] y = Identity(x) }"
    assert refusals(program("op\nIdentity", engine='npu { backend = "native",'), model)["copy"]


def test_where_sees_the_files_names_and_rules_see_the_table(program):
    rules = """param most = 4
    def fits(n: Node) = n.inputs[0].elements <= most
    rule r { match n  where not supports(npu, n) and n.op == "Relu"  pin n on host }"""
    found = refusals(program("op,where\nRelu,fits(n)\nAdd,fits(n)", rules=rules))
    assert (found["relu"], found["half"], found["sizes"]) == (
        "row 2, `where`: fits(n) is unknown",
        "row 2, `where`: fits(n) is false",
        "",
    )


def test_a_table_limits_an_ascend_engine(program, tmp_path):
    (tmp_path / "g.txt").write_text(str(Dump().op("a").op("b", "a").model))
    loaded = program('op,where\nRelu,n.name == "a"', engine="aicore {")
    found = refusals(loaded, tmp_path / "g.txt", "aicore")
    assert found == {"a": "", "b": 'row 2, `where`: n.name == "a" is false'}


def test_check_reports_every_mistake_by_line(program):
    table = """A title
op,dtypes,max_rank,static,where
Relu,flaot32,,,
Add,,four,perhaps,
,float32,,,
Mul,,,,n.rnk > 1
Sub,,,,n.engine == host
Div,,,,not asks(n)
Neg,float32,int8,,,true
Abs Exp,,,,
Log,,,,n.op ==
"""
    with pytest.raises(InputError) as caught:
        program(table, rules="def asks(n: Node) = supports(npu, n)")
    found = sorted((each.spans[0].line, each.message) for each in caught.value.diagnostics)
    expected = [
        (3, '"flaot32", which is no type'),
        (4, "`max_rank` must be a whole number"),
        (4, "`static` must be yes or no"),
        (5, "has no `op`"),
        (6, "no field `rnk`"),
        (7, "cannot read `.engine`"),
        (8, "cannot call `supports`"),
        (9, "more cells than the header"),
        (10, "the name of one op"),
        (11, "expected"),
    ]
    assert [line for line, _ in found] == [line for line, _ in expected]
    assert [m for (_, m), (_, part) in zip(found, expected, strict=True) if part not in m] == []


@pytest.mark.parametrize(
    ("name", "table", "message"),
    [
        ("npu.csv", "", "no header with a column `op`"),
        ("npu.csv", "op,OP\nRelu,Add", "two columns for `op`"),
        ("npu.csv", 'op,notes\nRelu,"open\nAdd,', "never closed"),
        ("npu.csv", "op\n" + "x" * 200_000, "not CSV"),
        ("npu.xlsx", "PK", "is a workbook"),
        ("npu.json", '[\n"Relu",\n{"op": "Add", "max_rank": -1}]', "npu.json:3"),
        ("npu.json", '["Relu",\n]', "npu.json:2: the op table is not JSON"),
        ("npu.json", '[{"note": "Relu"}]', "has no `op`"),
        ("npu.json", "[1]", "is an object"),
        ("npu.json", "{}", "a list of rows"),
        ("npu.json", "[" * 100_000, "nests too deeply"),
    ],
    ids=lambda value: value[:20],
)
def test_a_broken_table_is_a_clear_error(program, name, table, message):
    with pytest.raises(InputError, match=message):
        program(table, name)


def test_a_misspelt_column_is_named(program):
    with pytest.raises(InputError, match=r"(?s)`max_rnak`.*did you mean `max_rank`"):
        program("op,max_rnak,notes\nRelu,2,")
    [warning] = program("op,wehre\nRelu,n.index > 2").warnings
    assert "`where`" in warning.hint


def test_a_misspelt_op_is_a_warning(program):
    [warning] = program("op,domain\nSoftmx,\nrelu,\nFastGelu,\nMatMull,vendor").warnings
    assert (warning.message, warning.spans[0].line) == ("ONNX has no op Softmx", 2)
    assert "`Softmax`" in warning.hint


def test_a_condition_that_fails_names_the_node(program):
    with pytest.raises(PlanError, match=r'(?s)npu.csv:2.*n = "rows"'):
        refusals(program('op,where\nSoftmax,n.attrs.axis + "x" == "y"'))


def test_no_output_replaces_the_table(program, tmp_path):
    program("op\nRelu", "npu.onnx")
    with (
        gepass.compile(parse_model(MODEL), tmp_path / "npu.ge") as plan,
        pytest.raises(InputError, match="would replace the input"),
    ):
        plan.save(tmp_path / "npu.onnx")
