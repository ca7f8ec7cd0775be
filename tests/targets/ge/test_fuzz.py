"""Damaged files: only a `GepassError` may come out. GEPASS_FUZZ_ROUNDS makes the run longer."""

import contextlib
import os
import random
import re

import pytest

from gepass.lowering import lower
from gepass.planner.pipeline import run_passes
from gepass.support.diagnostics import GepassError
from gepass.support.shipped import RULES_FOLDER
from gepass.targets.ge.attributes import encode
from gepass.targets.ge.read import read_ge
from gepass.targets.ge.write import write_ge
from tests.support.ge_graphs import CASES, Dump, cores, outline, plan_of
from tests.support.rules import load_program

ROUNDS = int(os.environ.get("GEPASS_FUZZ_ROUNDS", "120"))
TOKENS = [
    "{",
    "}",
    '"',
    ":",
    "-1",
    "1e99",
    "9" * 30,
    "\\",
    '"\\xff"',
    "名",
    "op",
    "[",
    "<",
    "\0",
    "#",
]
OPS = (
    "Data Const Variable NetOutput End Send Recv SendMem RecvNotify Shape NextIteration SuperKernel"
)
NAMES = """event_id notify_id _hccl supportSuperKernel _super_kernel_scope _super_kernel_options
    tvm_blockdim _cube_vector_core_type _task_ratio_cube_vector _parent_node_index _host_tensor
    _specified_engine_name _specified_kernel_lib_name _graph_unknown_flag shape_range value"""
VALUES = [0, 1, -1, 100, 2**62, True, 0.5, "", "s", "MIX", "DNN_HCCL", [], [1, 2], [[1], [-5, 2]]]


@pytest.fixture(scope="module")
def seeds(tmp_path_factory):
    dump = Dump().data("x").member("a", "x").op("if", "a", bodies=["then"]).output("if")
    dump.graph("then").data("p", _parent_node_index=0).member("b", "p").output("b")
    nested = dump.save(tmp_path_factory.mktemp("seed") / "nested.txt")
    return [nested] * 4 + sorted([*CASES.glob("*.txt"), *RULES_FOLDER.glob("graphs/ascend_*.txt")])


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    budget = tmp_path_factory.mktemp("rules") / "budget.ge"
    budget.write_text(cores(2, 2))
    return load_program([budget, *sorted(RULES_FOLDER.glob("ascend_*.ge"))])


def damage_text(rng, seed, path):
    tokens = re.findall(r'"[^"]*"|\w+|\s+|.', seed.read_text())
    for _ in range(rng.randint(1, 3)):
        tokens[rng.randrange(len(tokens))] = rng.choice(
            [rng.choice(TOKENS), rng.choice(tokens), ""]
        )
    text = "".join(tokens)
    path.write_bytes(text[: rng.choice([None, None, rng.randrange(len(text))])].encode())


def damage_bytes(rng, seed, path):
    data = bytearray(read_ge(seed).source.SerializeToString(deterministic=True))
    for _ in range(rng.randint(1, 3)):
        data[rng.randrange(len(data))] = rng.choice([0, 1, 0x7F, rng.randrange(256)])
    path.write_bytes(data)


def damage_meaning(rng, seed, path):
    model = read_ge(seed).source
    for _ in range(rng.randint(1, 4)):
        graph = rng.choice(model.graph)
        op, other = rng.choice(graph.op), rng.choice(graph.op)
        match rng.randrange(7):
            case 0:
                op.type = rng.choice(OPS.split())
            case 1:
                op.stream_id = rng.choice([-1, 0, 1, 2, 2**40])
            case 2:
                op.input.append(f"{other.name}:{rng.choice([-1, 0, 0, 1])}")
            case 3:
                op.ClearField(rng.choice(["input", "output_desc", "attr", "subgraph_name"]))
            case 4:
                op.output_desc.add(dtype=rng.randrange(50)).shape.dim.extend(
                    rng.choices([-2, -1, 0, 3, 2**62], k=2)
                )
            case _:
                holder = rng.choice([op, op, op, graph, *op.output_desc])
                encode(rng.choice(VALUES), holder.attr[rng.choice(NAMES.split())])
    path.write_bytes(model.SerializeToString(deterministic=True))


@pytest.mark.parametrize(
    ("damage", "name"),
    [(damage_text, "in.txt"), (damage_bytes, "in.air"), (damage_meaning, "in.air")],
)
def test_a_damaged_file_is_refused_or_planned_in_full(damage, name, seeds, program, tmp_path):
    planned = 0
    for number in range(ROUNDS):
        rng = random.Random(number)
        damage(rng, rng.choice(seeds), tmp_path / name)
        plan = None
        with contextlib.suppress(GepassError):
            plan, registry, _ = run_passes(read_ge(tmp_path / name), program)
        if plan is not None:
            planned += 1
            lower(plan, registry)
            write_ge(plan, tmp_path / "out.air")
            assert outline(plan_of(tmp_path / "out.air")) == outline(plan), number
    assert 0 < planned < ROUNDS
