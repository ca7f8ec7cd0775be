"""Seeded random models with nested control flow, and random policies for them."""

import json
import random

import numpy as np

from tests.support.plans import parse_model

_UNARY = ["Neg", "Abs", "Relu", "Tanh", "Sigmoid", "Erf", "Softmax", "Identity", "Dropout"]
_BINARY = ["Add", "Sub", "Mul", "Max", "Min"]
_VALUE = "float[N, 4]"
_AXES = ["flat", "first"]
_ENGINES = """
engine npu { backend = "ort"  memory = "npu"  cost = 6 }
engine dsp { backend = "native"  memory = "dsp"  cost = 9  bins = "pow2" }
engine single { backend = "ort"  memory = "npu"  cost = 7  composite = false }
"""


class RandomModel:
    """Each value in a `scope` has the shape [N, 4], so that any of them can feed any op."""

    def __init__(self, seed):
        self._draw = random.Random(seed)
        self.nodes = []
        lines, scope = self._block(["x", "z"], self._draw.randint(2, 12), depth=0)
        outputs = dict.fromkeys([scope[-1], *self._draw.choices(scope, k=2)])
        matrix = ", ".join(f"{self._draw.uniform(-0.5, 0.5):.3f}" for _ in range(16))
        self.text = f"""
            g ({_VALUE} x, {_VALUE} z, bool flag, int64 trips)
              => ({", ".join(f"{_VALUE} {name}" for name in outputs)})
            <float[4, 4] matrix = {{{matrix}}}, float[4] bias = {{0.1, -0.2, 0.3, 0.4}},
             int64[1] flat = {{-1}}, int64[1] first = {{0}}, int64 one = {{1}}> {{ {lines} }}"""
        self.model = parse_model(self.text)

    def feeds(self):
        numbers = np.random.default_rng(self._draw.getrandbits(32))
        x, z = numbers.uniform(-1, 1, (2, self._draw.choice([1, 2, 5, 2500]), 4)).astype("f")
        if "Scan" in self.text:
            x, z = x[:3], z[:3]
        flag, trips = self._draw.random() < 0.5, self._draw.randrange(3)
        return {"x": x, "z": z, "flag": np.array(flag), "trips": np.array(trips)}

    def policy(self):
        draw, actions = self._draw, {}
        engines = draw.sample(["ort", "host", "native", "npu", "dsp", "single"], draw.randint(1, 4))
        menus = [
            [f"place n on {engine}" for engine in engines],
            [f'stream n as "{label}"' for label in "abc"[: draw.randint(1, 3)]],
            ['scope n as "p"', 'scope n as "q" with {max_nodes: 3}', "fuse n.consumers"],
            ["split before n", "split after n", "split around n"],
        ]
        for menu in menus:
            share = draw.choice([0, 0.2, 0.6, 1])
            for node in self.nodes:
                if draw.random() < share:
                    actions.setdefault(draw.choice(menu), []).append(node)
        return _ENGINES + "".join(
            f"rule r{number} {{\n match n\n where n.name in {json.dumps(nodes)}\n {action}\n}}\n"
            for number, (action, nodes) in enumerate(actions.items())
        )

    def _name(self):
        self.nodes.append(f"n{len(self.nodes)}")
        return self.nodes[-1]

    def _node(self, lines, call, outputs=1):
        name = self._name()
        made = [f"{name}_{position}" for position in range(outputs)]
        lines.append(f"[{name}] {', '.join(made)} = {call}")
        return made if outputs > 1 else made[0]

    def _block(self, scope, size, depth):
        lines, scope = [], [*scope]
        for _ in range(size):
            a, b = self._draw.choice(scope[-3:]), self._draw.choice(scope)
            if depth < 3 and self._draw.random() < 0.15:
                kind = self._draw.choice([self._if, self._loop, self._scan])
                scope += kind(lines, scope, a, b, depth + 1)
            else:
                scope.append(self._plain(lines, a, b))
        return "\n".join(lines), scope

    def _plain(self, lines, a, b):
        draw = self._draw

        def node(call, outputs=1):
            return self._node(lines, call, outputs)

        match draw.randrange(12):
            case 0:
                return node(f"MatMul({a}, matrix)")
            case 1:
                return node(f"Add({a}, {node('Tanh(' + node('Neg(bias)') + ')')})")
            case 2:
                return node(f"Reshape({node(f'Reshape({a}, flat)')}, {node(f'Shape({b})')})")
            case 3:
                return node(f"Sub({a}, {node(f'ReduceMean({b}, {draw.choice(_AXES)})')})")
            case 4:
                left, right = node(f"Split<axis = 1, num_outputs = 2>({a})", 2)
                return node(f"Concat<axis = 1>({right}, {draw.choice([left, right])})")
            case 5:
                return node(f"SequenceAt({node(f'SequenceConstruct({a}, {b})')}, one)")
            case 6:
                return node(f"Transpose({node('Neg(' + node(f'Transpose({a})') + ')')})")
            case 7 | 8:
                return node(f"{draw.choice(_UNARY)}({a})")
        return node(f"{draw.choice(_BINARY)}({a}, {b})")

    def _body(self, scope, depth):
        """Its nodes, and two results that it makes itself."""
        lines, inner = self._block(scope, self._draw.randint(1, 4), depth)
        tail = []
        other = self._node(tail, f"Identity({self._draw.choice(inner)})")
        return f"{lines}\n{tail[0]}\n", f"{_VALUE} {inner[-1]}, {_VALUE} {other}"

    def _if(self, lines, scope, a, b, depth):
        branches = []
        for label in ("then_branch", "else_branch"):
            body, results = self._body(scope, depth)
            branches.append(f"{label} = body () => ({results}) {{ {body} }}")
        return self._node(lines, f"If(flag) <{', '.join(branches)}>", 2)

    def _loop(self, lines, scope, a, b, depth):
        own = self._name()
        body, results = self._body([*scope, f"{own}_u", f"{own}_v"], depth)
        inputs = f"int64 {own}_i, bool {own}_c, {_VALUE} {own}_u, {_VALUE} {own}_v"
        body += f"[{own}] {own}_go = LessOrEqual({own}_i, one)"
        graph = f"body ({inputs}) => (bool {own}_go, {results}) {{ {body} }}"
        return self._node(lines, f'Loop(trips, "", {a}, {b}) <body = {graph}>', 2)

    def _scan(self, lines, scope, a, b, depth):
        own = self._name()
        body, results = self._body([*scope, f"{own}_u", f"{own}_v"], depth)
        inputs = f"{_VALUE} {own}_u, {_VALUE} {own}_v, float[4] {own}_e"
        body += f"[{own}] {own}_o = Tanh({own}_e)"
        graph = f"body ({inputs}) => ({results}, float[4] {own}_o) {{ {body} }}"
        settings = f"num_scan_inputs = 1, scan_input_directions = [{self._draw.randrange(2)}]"
        return self._node(lines, f"Scan({a}, {b}, {a}) <{settings}, body = {graph}>", 3)
