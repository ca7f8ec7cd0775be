import subprocess
import sys

import pytest

from gepass.lang.tools.expectations import judge
from gepass.support.diagnostics import Diagnostic, InputError
from gepass.support.shipped import RULES_FOLDER
from tests.support.language import ask, chain_graph, interpreter_of, program_of
from tests.support.rules import load_program

PARAMS = """
param i = 1  param f = 0.5  param b = false  param s = "a"  param e = ort
param ops: List[Str] = []  param sizes = [i * 2]
"""


def write(folder, **texts):
    folder.mkdir(exist_ok=True)
    for name, text in texts.items():
        (folder / f"{name}.ge").write_text(text, encoding="utf-8")
    return [folder / f"{name}.ge" for name in texts]


def test_files_load_once_if_they_and_their_imports_are_the_same(tmp_path):
    main = 'import "lib.ge"  rule r { warn text }'
    copies = [
        write(tmp_path / name, main=main, lib=f'let text = "{text}"')[0]
        for name, text in zip("abc", "xxy", strict=True)
    ]
    assert len(load_program(copies[:2] * 2).rules) == 1
    assert len(load_program(copies).rules) == 2


def test_an_import_switches_rules_on_and_own_names_shadow_its():
    shipped = load_program([RULES_FOLDER / "host_shapes.ge"])
    program = program_of('import "gepass:host_shapes.ge"  def is_small() = 1  let x = is_small()')
    assert [rule.name for rule in program.rules] == [rule.name for rule in shipped.rules] != []


def test_the_order_of_files_does_not_show(tmp_path):
    paths = write(tmp_path, a='rule z { warn "1" } rule y { warn "2" }', b='rule y { warn "3" }')
    orders = [
        [str(rule.span) for rule in load_program(each).rules] for each in (paths, paths[::-1])
    ]
    assert orders[0] == orders[1]


def test_engines_are_shared_and_merged(tmp_path):
    paths = write(
        tmp_path / "sub",
        a='param c = 2  engine npu { backend = "ort", cost = c, bins = [4, 8] }',
        b='engine npu { cost = 3 }  engine aicore { options = {ops_info: "ops.json"} }',
        c="rule r { match n  place n on npu }",
    )
    engines = load_program(paths, {"c": 3}).engines
    assert (engines["npu"].cost, engines["npu"].bins, engines["npu"].composite) == (3, (4, 8), True)
    assert engines["aicore"].options["ops_info"] == str(tmp_path / "sub" / "ops.json")


@pytest.mark.parametrize(
    ("name", "text", "value", "expected"),
    [
        ("i", "-16", -16, "-16"),
        ("f", "2", 2, "2.0"),
        ("b", "True", True, "true"),
        ("s", "12", "12", '"12"'),
        ("e", "host", "host", "host"),
        ("ops", "Add, Mul", ("Add", "Mul"), '["Add", "Mul"]'),
        ("ops", '["a,b"]', ["a,b"], '["a,b"]'),
        ("sizes", "", [], "[]"),
    ],
)
def test_params_are_read_by_their_types(name, text, value, expected):
    for given in ({"param_texts": {name: text}}, {"params": {name: value}}):
        assert ask(interpreter_of(chain_graph(1), PARAMS, **given), name) == expected


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"param_texts": {"i": "1.5"}}, 'is an Int, and cannot be "1.5"'),
        ({"params": {"i": True}}, "is an Int, and cannot be true"),
        ({"param_texts": {"b": "yes"}}, "is a Bool"),
        ({"param_texts": {"e": "hots"}}, "did you mean `host`"),
        ({"param_texts": {"sizes": "[1,"}}, r"is a List\[Int\]"),
        ({"params": {"size": 1}}, "no param `size`\nhint: did you mean `sizes`"),
        ({"disabled": ["nosy"]}, "no rule `nosy`\nhint: did you mean `noisy`"),
    ],
)
def test_what_is_given_from_outside_is_checked(given, message):
    with pytest.raises(InputError, match=message):
        program_of(PARAMS + 'rule noisy { warn "x" }', **given)


def test_other_tools_spellings_of_dtypes_get_a_warning():
    program = program_of('def f(t: Tensor) = t.dtype in ["float", "int64", "DT_INT8"]')
    assert [each.hint.split()[-1] for each in program.warnings] == ['"float32"', '"int8"']


def test_a_rule_can_be_disabled():
    program = program_of('rule a { warn "x" } rule b { warn "x" }', disabled=["a"])
    assert [rule.name for rule in program.rules] == ["b"]


def test_a_file_as_windows_saves_it(tmp_path):
    path = tmp_path / "规则 1.GE"
    path.write_bytes('\ufeff# 注释\r\nrule r "说明" {\r\n\twarn "x"\r\n}'.encode())
    [rule] = load_program([path]).rules
    assert (rule.description, rule.span.line) == ("说明", 2)
    assert rule.text == 'rule r "说明" {\n\twarn "x"\n}'


def test_expectations_see_their_tests_params_and_show_values():
    text = """param most = 1
    test "t" { graph "g.onnx" with {most: 2}
      expect most == 2  expect len(graph.nodes) <= most  expect node("x").index == 0
      expect warn "slow"  expect warn "late" }"""
    [test] = program_of(text).tests
    interpreter = interpreter_of(chain_graph(3), text, params=test.params)
    failed = judge(test, interpreter, [Diagnostic("warning", "too slow")])
    assert [(each.message, *each.notes) for each in failed] == [
        ('the run gave no warning with "late"', "it gave: too slow"),
        ("this expectation is false", "len(graph.nodes) is 3", "most is 2"),
        ("this expectation is unknown", 'node("x").index is ?', 'node("x") is ?'),
    ]


def test_a_failed_run_passes_only_a_test_that_expects_its_error():
    text = 'test "a" { graph "g" expect error "boom" }  test "b" { graph "g" expect true }'
    expecting, other = program_of(text).tests
    boom = [Diagnostic("error", "boom!")]
    assert judge(expecting, None, boom) == []
    assert judge(expecting, None, [Diagnostic("error", "bang")]) != []
    assert judge(other, None, boom)[1:] == boom


def test_the_cookbook_passes_its_own_tests():
    paths = sorted(RULES_FOLDER.glob("examples/*.ge"))
    assert len(paths) >= 13 and all(load_program([path]).tests for path in paths)
    done = subprocess.run(
        [sys.executable, "-m", "gepass", "test", *paths], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
