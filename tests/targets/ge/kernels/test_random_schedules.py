"""Random graphs on several streams, judged by a model of the device."""

import random
from copy import copy

import pytest

from gepass.targets.ge.kernels import form
from gepass.targets.ge.write import write_ge
from tests.support.ge_device import can_deadlock, orderings
from tests.support.ge_graphs import Dump, cores, outline, plan_of, program_of

BUDGET = (8, 12)
SEEDS = range(300)


def random_dump(seed):
    rng = random.Random(seed)
    streams = range(rng.randint(2, 4))
    dump = Dump().data("x")
    scope_on = [rng.choice(["s", "t", "u", None]) for _ in streams]
    names, unanswered = ["x"], []
    for number in range(rng.randint(8, 26)):
        stream = rng.choice(streams)
        roll = rng.random()
        if roll < 0.25:
            dump.send(number, stream)
            unanswered.append((number, stream))
        elif roll < 0.5 and (others := [e for e in unanswered if e[1] != stream]):
            unanswered.remove(event := rng.choice(others))
            dump.recv(event[0], stream)
        else:
            if rng.random() < 0.15:
                scope_on[stream] = rng.choice(["s", "t", "u", None])
            attrs = {
                "stream": stream,
                "tvm_blockdim": rng.randint(0, 5),
                "_cube_vector_core_type": rng.choice(["AIC", "AIC", "AIV", "MIX"]),
                "_task_ratio_cube_vector": [1, 2],
                "_hccl": rng.random() < 0.2,
                "supportSuperKernel": int(rng.random() < 0.95),
                "_super_kernel_scope": scope_on[stream] or "",
            }
            control = [f"{rng.choice(names)}:-1"] if rng.random() < 0.2 else []
            dump.op(f"n{number}", rng.choice(names), *control, **attrs)
            names.append(f"n{number}")
    dump.output(names[-1])
    if seed % 3 == 0:
        interleave_anew(dump.model.graph[0], rng)
    return dump


def interleave_anew(graph, rng):
    """Each stream keeps its order, so the file may now list a Recv before its Send."""
    turns = [op.stream_id for op in graph.op]
    rng.shuffle(turns)
    streams = {stream: [copy(op) for op in graph.op if op.stream_id == stream] for stream in turns}
    del graph.op[:]
    graph.op.extend(streams[stream].pop(0) for stream in turns)


@pytest.fixture(scope="module")
def program():
    return program_of(cores(*BUDGET))


@pytest.fixture(scope="module")
def plans(program):
    return [random_dump(seed).plan(program) for seed in SEEDS]


def test_every_ordering_survives_the_merge(plans):
    for seed, plan in enumerate(plans):
        assert orderings(plan.graph) <= orderings(plan.merged), seed


def test_every_edge_survives_the_merge(plans):
    def edges(graph):
        for node in (node for each in graph.graphs() for node in each.nodes):
            for tensor in node.inputs if node.op != "SuperKernel" else ():
                yield tensor.name, node.name
                assert (tensor.outer or tensor).producer.graph in (node.graph, graph)

    for seed, plan in enumerate(plans):
        assert sorted(edges(plan.graph)) == sorted(edges(plan.merged)), seed
        copies = {node.name: node for graph in plan.merged.graphs() for node in graph.nodes}
        for node in plan.graph.nodes:
            for source in node.control_inputs:
                before, after = copies[source.name], copies[node.name]
                if before.graph is not after.graph:
                    before, after = before.parent or before, after.parent or after
                assert before in after.control_inputs, seed


def test_no_final_plan_can_deadlock(plans):
    for seed, plan in enumerate(plans):
        assert not can_deadlock(plan.merged, BUDGET), seed


def test_plans_deadlock_if_they_are_left_unsplit(plans, program, monkeypatch):
    monkeypatch.setattr(form, "_split_deadlocks", lambda schedule, *_: schedule.steps)
    split = [seed for seed in SEEDS if any("deadlock" in s.reason for s in plans[seed].splits)]
    unsplit = [random_dump(seed).plan(program).merged for seed in split]
    circular = sum(can_deadlock(graph) for graph in unsplit)
    stuck = sum(can_deadlock(graph, BUDGET) for graph in unsplit)
    assert circular >= 5
    assert stuck - circular >= 5
    assert stuck >= 0.9 * len(split), "too many splits were not needed"


def test_a_written_file_gives_the_same_plan_with_no_rules(plans, tmp_path):
    no_rules = program_of("")
    for seed, plan in enumerate(plans):
        write_ge(plan, tmp_path / "out.air")
        again = plan_of(tmp_path / "out.air", no_rules)
        assert outline(again) == outline(plan), seed
        assert not any("needs" in s.reason and " core" in s.reason for s in again.splits), seed
