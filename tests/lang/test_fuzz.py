"""Whatever the text, only a GepassError may come out. GEPASS_FUZZ_CASES sets how long to try."""

import os
from contextlib import suppress
from pathlib import Path
from random import Random

import pytest

from gepass.lang.eval.matches import Failure
from gepass.lang.library.fields import FIELDS
from gepass.lang.library.functions import FUNCTIONS
from gepass.lang.library.operators import OPERATORS
from gepass.lang.syntax.parser import file_tokens
from gepass.lang.tools.formatter import format_source
from gepass.support.diagnostics import GepassError, Source
from gepass.targets.onnx.reader import read_onnx_text
from tests.support.language import ask, interpreter_of

CASES = int(os.environ.get("GEPASS_FUZZ_CASES", "150"))
SEEDS = sorted(Path(__file__).parent.glob("*/*.ge"))
MODEL = """<ir_version: 10, opset_import: ["" : 21]>
g (float[N, 8] x) => (float[8, N] y) <float top = {6}> {
  [a] a = Clip(x, "", top)  [b] y = Transpose <perm = [1, 0]> (a)
}"""
ATOMS = """0 -1 2 2**255 0.5 1e999 (1e999-1e999) true "" "a" "(" [] [1] [[1],[]] ["a"] 1//0
n host graph n.inputs n.inputs[0] n.inputs[0].shape n.attrs n.attrs.perm n.attrs.mixed
n.attrs.s n.attrs.f n.attrs.nested n.meta {k:[1]} {k:1}.k [][0]
[n.attrs.s] [n.attrs.perm] [true] [n]""".split()  # noqa: SIM905
SIGNS = [sign for sign in OPERATORS if sign not in ("[]", "[:]", "not")] + ["??", "and", "or"]
FORMS = ["{}[{}]", "{}[{}:{}]", "{}[::{}]", "[{}, {}]", "-{}", "not {}", "{} if {} else {}"]
FORMS += ["[{} for n in {}]", "[v for v in {} if {}]", "any({} for v in {} for w in {})"]
USES = ["where {} fuse n", "set n.attrs.a = {}", "warn {}", "fuse {}", "forbid n on {}"]
USES += ["mark n as {}", "fuse n with {{options: {}}}", "fuse n with {{max_nodes: {}}}"]


@pytest.fixture(scope="module")
def graph():
    graph = read_onnx_text(MODEL)
    odd = {"mixed": [1, "a", [2]], "s": "text", "f": 0.5, "nested": [[1, 2], [3]], "perm": [1, 0]}
    graph.nodes[0].attrs = odd
    return graph


def run_all(graph, text):
    interpreter = interpreter_of(graph, text)
    interpreter.keep_as_read()
    for rule in interpreter.program.rules:
        for outcome in interpreter.run(rule):
            if isinstance(outcome, Failure):
                interpreter.describe(outcome)


def test_damaged_files(graph):
    texts = [path.read_text("utf-8") for path in SEEDS]
    words = [
        *file_tokens(
            Path(__file__).with_name("pass").joinpath("every_action.ge").read_text("utf-8")
        )
    ]
    words += ['"', '"""', "\n", "\\", "\u3000", "\u2028", "\x0c", "\u00b2", "(", "]"]
    for seed in range(CASES):
        random = Random(seed)
        text = random.choice(texts)
        for _ in range(random.randint(1, 3)):
            at = random.randint(0, len(text))
            word = random.choice(["", f" {random.choice(words)} ", random.choice(words)])
            text = text[:at] + word + text[at + random.choice([0, 1, 5, 40]) :]
        try:
            once = format_source(Source("x.ge", text))
            assert format_source(Source("x.ge", once)) == once, text
        except GepassError:
            pass
        try:
            run_all(graph, text)
        except GepassError as error:
            assert str(error).startswith("error: "), text


def test_random_expressions(graph):
    """Expressions that have a value are kept, and grow into larger ones."""
    random, pool = Random(CASES), list(ATOMS)
    interpreter = interpreter_of(graph, "let n = graph.nodes[0]")
    fields = sorted({name for each in FIELDS.values() for name in each})
    for _ in range(CASES * 10):
        parts = [f"({random.choice(random.choice([pool, ATOMS]))})" for _ in range(3)]
        function = random.choice(sorted(FUNCTIONS))
        forms = [f"{{}} {random.choice(SIGNS)} {{}}"] * 3 + [f"{{}}.{random.choice(fields)}"]
        forms += [f"{function}({{}})", f"{function}({{}}, {{}})", *random.sample(FORMS, 2)]
        expression = random.choice(forms).format(*parts)
        with suppress(GepassError):
            if ask(interpreter, expression) != "?" and len(expression) < 100:
                pool.append(expression)
            run_all(graph, f"rule r {{ match n {random.choice(USES).format(expression)} }}")
    assert len(pool) > len(ATOMS) + CASES // 2
