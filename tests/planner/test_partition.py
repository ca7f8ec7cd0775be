"""Pieces and events of random graphs, held against their definitions with networkx."""

import itertools
import random

import networkx as nx
import pytest

from gepass.ir import EngineSpec, Graph, Node, Origin, Plan, Tensor
from gepass.partition import reachability
from gepass.partition.contraction import Contraction
from gepass.partition.events import find_events
from gepass.partition.kernels import SplitRequests, adopt, make_kernel


def build(sources):
    graph = Graph("g", "onnx")
    for index, producers in enumerate(sources):
        node = Node(f"n{index}", "Op", graph, index)
        node.outputs = [Tensor(f"t{index}", graph, producer=node)]
        node.inputs = [graph.nodes[producer].outputs[0] for producer in producers]
        for tensor in node.inputs:
            tensor.consumers.append(node)
        graph.nodes.append(node)
    return graph


def random_graph(rng):
    reach = rng.choice([2, 4, 30])
    earlier = (range(max(0, index - reach), index) for index in range(rng.randint(2, 30)))
    return build(rng.sample(near, min(len(near), rng.choice([0, 1, 1, 2, 2]))) for near in earlier)


def is_legal(whole, pieces, apart):
    vertex = {node.name: piece[0].name for piece in pieces for node in piece}
    merged = nx.relabel_nodes(whole, vertex)
    merged.remove_edges_from(list(nx.selfloop_edges(merged)))
    shared = any(vertex.get(a, a) == vertex.get(b, b) for a, b in apart)
    return nx.is_directed_acyclic_graph(merged) and not shared


@pytest.mark.parametrize("far", [0, 1, 64])
def test_pieces_are_legal_and_no_two_could_be_joined(monkeypatch, far):
    monkeypatch.setattr(reachability, "_FAR", far + 1)
    for seed in range(150):
        rng = random.Random(seed)
        graph = random_graph(rng)
        whole = graph.to_networkx()
        splits = SplitRequests()
        for side in (splits.before, splits.after):
            side.update((node, Origin("r")) for node in graph.nodes if rng.random() < 0.03)
        apart = [(n.name, m) for n in splits.before for m in nx.ancestors(whole, n.name)]
        apart += [(n.name, m) for n in splits.after for m in nx.descendants(whole, n.name)]
        scopes, count = {}, rng.randint(1, 6)
        for node in graph.nodes:
            scopes.setdefault(rng.randrange(count + 1), []).append(node)
        scopes.pop(0, None)

        contraction, formed = Contraction(graph, splits), []
        for members in scopes.values():
            pieces = [piece.members for piece in contraction.merge(members)]
            assert sorted(node.index for p in pieces for node in p) == [n.index for n in members]
            assert is_legal(whole, formed + pieces, apart), seed
            for one, other in itertools.combinations(pieces, 2):
                rest = [piece for piece in pieces if piece is not one and piece is not other]
                assert not is_legal(whole, [*formed, *rest, one + other], apart), seed
            formed += pieces

        first = {node: piece[0] for piece in formed for node in piece}
        place = {node: place for place, node in enumerate(contraction.launch_order())}
        for node in graph.nodes:
            own = place[first.get(node, node)]
            assert all(place[first.get(p, p)] <= own for p in node.producers), seed


def test_positions_are_renumbered_when_floats_run_out():
    graph = build([[], [0], [1], [2], [3], [4]])
    contraction = Contraction(graph, SplitRequests())
    contraction._position = [2.0**52 + depth for depth in range(6)]
    nodes = graph.nodes
    assert len(contraction.merge([nodes[0], nodes[1], nodes[4]])) == 2
    assert len(contraction.merge([nodes[2], nodes[3], nodes[5]])) == 2


def test_events_are_the_cross_stream_edges_of_the_transitive_reduction():
    engine = EngineSpec("e", "host")
    for seed in range(200):
        rng = random.Random(seed)
        graph = random_graph(rng)
        stream = {node.name: rng.randrange(4) for node in graph.nodes}
        plan = Plan(graph, {"e": engine})
        adopt(plan, [make_kernel([node], engine, stream[node.name]) for node in graph.nodes])

        order = graph.to_networkx()
        for number in range(4):
            nx.add_path(order, [name for name in stream if stream[name] == number])
        needed = [(a, b) for a, b in nx.transitive_reduction(order).edges if stream[a] != stream[b]]
        assert sorted((e.after.name, e.before.name) for e in find_events(plan)) == sorted(needed)


def test_what_max_nodes_leaves_over_joins_the_earliest_piece_with_room():
    graph = build([[], [], [], [0], [3]])
    first, second, third, _, last = graph.nodes
    pieces = Contraction(graph, SplitRequests()).merge([first, second, third, last], max_nodes=2)
    assert [piece.members for piece in pieces] == [[first, second], [third, last]]
