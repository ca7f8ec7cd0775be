"""Each file past a limit is refused by name, in a process with capped memory and CPU time."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.language import ask, chain_graph, interpreter_of


def definitions(first, each, count):
    return first + "\n" + "\n".join(each.format(this=n + 1, last=n) for n in range(count))


def rule(condition):
    return f"\nrule r {{ match n  where {condition}  fuse n }}"


STEPS, NESTING = "steps of work", "100 levels of nesting"
CASES = {
    "size": ("#" * 2**20 + "\n", "size limit"),
    "lists": ("let a = " + "[" * 3000 + "]" * 3000, NESTING),
    "sums": ("let a = 1" + " + 1" * 3000, NESTING),
    "loops": ("let a = [1" + " for x in [1]" * 500 + "]", NESTING),
    "types": ("def f(a: " + "List[" * 2000 + "Int" + "]" * 2000 + ") = 1", "8 levels"),
    "lets": (definitions("let a0 = 1", "let a{last}x = 1 let a{this} = a{last}", 1200), NESTING),
    "shared lists": (definitions("let a0 = 1", "let a{this} = [a{last}, a{last}]", 30), "8 levels"),
    "imports": ('import "0.ge"', "32 levels"),
    "power": (rule("9 ** 9 ** 9 ** n.inputs[0].rank > 0"), "256 bits"),
    "squares": (
        definitions("def f0(x: Int) = x", "def f{this}(x: Int) = f{last}(x * x)", 40)
        + rule("f40(n.index + 2) > 0"),
        "256 bits",
    ),
    "repeat": (rule("len([n] * 10 ** 30) > 0"), STEPS),
    "doubling list": (
        definitions("def f0(x: List[Node]) = x", "def f{this}(x: List[Node]) = f{last}(x + x)", 60)
        + rule("len(f60([n])) > 0"),
        STEPS,
    ),
    "doubling string": (
        definitions("def f0(x: Str) = x", "def f{this}(x: Str) = f{last}(x + x)", 60)
        + rule("len(f60(n.name)) > 0"),
        STEPS,
    ),
    "calls": (
        definitions("def f0(x: Int) = x", "def f{this}(x: Int) = f{last}(x) + f{last}(x)", 40)
        + rule("f40(n.index) > 0"),
        STEPS,
    ),
    "shared items": (rule("str([[[n] * 9999] * 9999] * 9999) != ''"), STEPS),
    "shared maps": (
        definitions("let m0 = {a: 1}", "let m{this} = {{a: m{last}, b: m{last}}}", 30)
        + "\nrule r { match n  fuse n with {options: m30} }",
        STEPS,
    ),
    "backtracking": (rule('matches("a" * 60 + n.name, r"^(a|aa)+$")'), "1 s for a search"),
    "regex repeats": (rule('matches(n.name, r"((a{999}){999}){999}")'), "10,000 repeats"),
    "regex nesting": (rule(f'matches(n.name, "{"(" * 900}{")" * 900}")'), "nested too deeply"),
    "matches": ("rule r { match h -> a, h -> b, h -> c, h -> d  fuse h }", "matches"),
    "targets": ("rule r { match h -> a, h -> b  fuse graph.nodes }", "targets in all"),
    "names": (
        "rule r { match " + " -> ".join(f"n{n}" for n in range(40)) + " fuse n0 }",
        "32 names",
    ),
    "errors": ("".join(f"let a{n} = b{n}\n" for n in range(300)), "stopped after 100 errors"),
    "syntax errors": ("let = = \n" * 3000, "stopped after 20 syntax errors"),
}

CAPPED = """
import json, resource, sys
resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30))
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
from pathlib import Path
from gepass.support.diagnostics import InputError
from gepass.ir import Plan
from gepass.lang.eval.interpreter import Interpreter
from tests.support.rules import load_program
from tests.support.language import wired_graph

hub = wired_graph([("A", []), *[("B", [0])] * 200])
for path in sys.argv[1:]:
    try:
        program = load_program([Path(path)])
        for rule in program.rules:
            Interpreter(program, Plan(hub, program.engines), None).run(rule)
        print(json.dumps([]))
    except InputError as error:
        print(json.dumps([each.message for each in error.diagnostics]))
"""


@pytest.fixture(scope="module")
def refusals(tmp_path_factory):
    pytest.importorskip("resource")
    folder = tmp_path_factory.mktemp("limits")
    for number in range(40):
        (folder / f"{number}.ge").write_text(f'import "{number + 1}.ge"')
    for name, (text, _) in CASES.items():
        (folder / f"{name}.ge").write_text(text)
    command = [sys.executable, "-c", CAPPED, *(folder / f"{name}.ge" for name in CASES)]
    done = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[2])
    return dict(zip(CASES, map(json.loads, done.stdout.splitlines()), strict=False)), done.stderr


@pytest.mark.parametrize("name", CASES)
def test_refused_by_name(name, refusals):
    messages, stderr = refusals
    assert name in messages, stderr
    assert CASES[name][1] in messages[name][-1]


def test_what_is_just_within_the_limits_works():
    text = definitions("let a0 = graph.nodes[0].index", "let a{this} = a{last} + 1", 30)
    interpreter = interpreter_of(
        chain_graph(1), text + "\nlet deep = " + "-" * 93 + "len(graph.nodes)"
    )
    assert ask(interpreter, "[a30, deep]") == "[30, -1]"
    assert ask(interpreter, "(" * 2000 + " or ".join(["false"] * 2000) + ")" * 2000) == "false"
