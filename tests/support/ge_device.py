"""A model of an Ascend device that runs a graph, merged or not. It shares no code with the pass.

A stream runs its nodes in order. A Recv blocks until the Send of its number has run. A kernel
starts only if its cores are free, and a `SuperKernel` keeps its own while its body runs in order.
"""

import networkx

_NO_TASK = {"Data", "Const", "Variable"}


def _inside(node):
    return next(iter(node.bodies.values())).nodes if node.op == "SuperKernel" else [node]


def _streams(graph):
    streams = {}
    for node in graph.nodes:
        if node.op not in _NO_TASK and node.stream >= 0:
            streams.setdefault(node.stream, []).append(node)
    return list(streams.values())


def _event(node):
    kind = node.op[4:]
    return kind, node.attrs["notify_id" if kind == "Notify" else "event_id"]


def _cores(node):
    if node.op == "SuperKernel":
        return tuple(map(max, zip(*map(_cores, _inside(node)), strict=True)))
    attrs = node.attrs
    blocks = attrs.get("tvm_blockdim") or attrs.get("hcom_block_dim", 0)
    shares = {"AIC": (1, 0), "AIV": (0, 1), "MIX": attrs.get("_task_ratio_cube_vector"), "": (0, 0)}
    cube, vector = (blocks * share for share in shares[attrs.get("_cube_vector_core_type", "")])
    return (
        min(cube, int(attrs.get("_op_aicore_num", cube))),
        min(vector, int(attrs.get("_op_vectorcore_num", vector))),
    )


def orderings(graph):
    """Every pair of ops, by name, of which the first has ended before the second starts."""
    order, sends, recvs = networkx.DiGraph(), {}, []
    for stream in _streams(graph):
        nodes = [inner for node in stream for inner in _inside(node)]
        networkx.add_path(order, nodes)
        sends |= {_event(node): node for node in nodes if node.op.startswith("Send")}
        recvs += [node for node in nodes if node.op.startswith("Recv")]
    order.add_edges_from((sends[_event(recv)], recv) for recv in recvs)
    ops = {node for node in order if not node.op.startswith(("Send", "Recv"))}
    return {(a.name, b.name) for a in ops for b in networkx.descendants(order, a) & ops}


def can_deadlock(graph, budget=(float("inf"),) * 2):
    """Whether some interleaving gets stuck. All of them are tried."""
    programs = []
    for stream in _streams(graph):
        program = []  # What each instruction is, and the cores that are held once it has run.
        for node in stream:
            if node.op == "SuperKernel":
                program.append(("start", _cores(node), _cores(node)))
                events = [n for n in _inside(node) if n.op.startswith(("Send", "Recv"))]
                assert all(n.op.endswith("Mem") for n in events), "a kernel sees only memory"
                program += [(n.op[:4], _event(n), _cores(node)) for n in events]
                program.append(("end", None, (0, 0)))
            elif node.op.startswith(("Send", "Recv")):
                program.append((node.op[:4], _event(node), (0, 0)))
            else:
                program.append(("start", _cores(node), (0, 0)))
        programs.append(program)
    sent_at = {
        what: (stream, at)
        for stream, program in enumerate(programs)
        for at, (verb, what, _) in enumerate(program)
        if verb == "Send"
    }

    def can_step(state, stream):
        if state[stream] == len(programs[stream]):
            return False
        verb, what, _ = programs[stream][state[stream]]
        if verb == "Recv":
            return state[sent_at[what][0]] > sent_at[what][1]
        held = [program[at - 1][2] for program, at in zip(programs, state, strict=True) if at]
        return verb != "start" or all(
            what[kind] + sum(cores[kind] for cores in held) <= budget[kind] for kind in (0, 1)
        )

    pending = [(0,) * len(programs)]
    seen = set(pending)
    while pending:
        state = pending.pop()
        movable = [stream for stream in range(len(programs)) if can_step(state, stream)]
        if not movable and state != tuple(map(len, programs)):
            return True
        for stream in movable:
            following = (*state[:stream], state[stream] + 1, *state[stream + 1 :])
            if following not in seen:
                seen.add(following)
                pending.append(following)
    return False
