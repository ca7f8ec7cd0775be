"""Random graphs and rules. A rule is both text, for gepass, and Python, for the reference model."""

from dataclasses import dataclass, field
from itertools import product
from math import prod

ENGINES = """
engine npu { backend = "ort", cost = 1, memory = "npu" }
engine dsp { backend = "ort", cost = 3, composite = false }
"""
ENGINE_NAMES = ["npu", "dsp", "ort", "native", "host"]
ARITY = {"Relu": 1, "Neg": 1, "LeakyRelu": 1, "Add": 2, "Mul": 2, "MatMul": 2}
WEIGHTS = {"large": (4, 4), "other": (4, 4), "row": (4,), "scale": (1,)}
CHAINS = [("Relu",), ("Neg",), *product(("Relu", "Neg"), repeat=2)]
FUNCTIONS = {
    "_".join((form, *chain)): [*padding, *chain]
    for chain in CHAINS
    for form, padding in (("same", ()), ("padded", ("Neg", "Neg")))
}
"""Chains of ops, two of which compute each of `CHAINS`."""


@dataclass(eq=False)
class Op:
    index: int
    op: str
    sources: list
    """Ops, and None for the graph's input."""
    name: str
    weight: str | None = None
    """Read in the place of its last source."""

    @property
    def operands(self):
        names = [f"t{source.index}" if source else "x" for source in self.sources]
        return [*names[:-1], self.weight or names[-1]]


@dataclass
class Limits:
    """An engine's `capacity`, and its op table: each op with the least index that a row admits."""

    engine: str
    capacity: int | None
    rows: list | None

    def lists(self, op):
        return self.rows is None or any(op.op == kind and op.index >= at for kind, at in self.rows)

    def table(self):
        return "op,where\n" + "".join(f"{kind},n.index >= {at}\n" for kind, at in self.rows or ())

    def __str__(self):
        settings = [] if self.capacity is None else [f"capacity = {self.capacity}"]
        settings += [] if self.rows is None else [f'ops = "{self.engine}.csv"']
        return f"engine {self.engine} {{ {', '.join(settings)} }}"


@dataclass
class Deed:
    verb: str
    names: tuple
    argument: object = None
    max_nodes: int | None = None

    def __str__(self):
        targets = ", ".join(self.names)
        options = f" with {{max_nodes: {self.max_nodes}}}" if self.max_nodes else ""
        if self.verb == "set":
            return f"set {targets}.attrs.alpha = {self.argument}"
        if self.verb == "replace":
            return f"replace {targets} by {self.argument}(a.inputs[0])"
        if self.verb == "split":
            return f"split {self.argument} {targets}"
        if self.verb in ("pin", "forbid", "place"):
            return f"{self.verb} {targets} on {self.argument}"
        label = f' as "{self.argument}"' if self.argument else ""
        return f"{self.verb} {targets}{label}{options}"


@dataclass
class Policy:
    name: str
    priority: int
    pattern: dict = field(default_factory=dict)
    """Each name's op types, or None for a rule about kernels."""
    edges: list = field(default_factory=list)
    conditions: list = field(default_factory=list)
    """Text, with a function of the state and the names that gives True, False or None."""
    deeds: list = field(default_factory=list)

    def __str__(self):
        typed = {n: f"{n}: {' | '.join(ops)}" if ops else n for n, ops in self.pattern.items()}
        chains = [f"{typed.pop(a, a)} -> {typed.pop(b, b)}" for a, b in self.edges]
        match = "kernel k" if "k" in self.pattern else ", ".join(chains or typed.values())
        lines = [f"priority {self.priority}", f"match {match}"]
        lines += [f"where {text}" for text, _ in self.conditions] + [*map(str, self.deeds)]
        return f"rule {self.name} {{\n  " + "\n  ".join(lines) + "\n}\n"


def random_graph(random, kinds=tuple(ARITY)):
    ops = []
    for index in range(random.randint(3, 10)):
        op = random.choice(kinds)
        ops.append(Op(index, op, random.choices([None, *ops][-4:], k=ARITY[op]), f"n{index}"))
    return ops


def graph_text(ops):
    read = {source for op in ops for source in op.sources}
    outputs = ", ".join(f"float[4, 4] t{op.index}" for op in ops if op not in read)
    lines = [f'["{op.name}"] t{op.index} = {op.op}({", ".join(op.operands)})' for op in ops]
    header = f'<ir_version: 10, opset_import: ["" : 21]>\ng (float[4, 4] x) => ({outputs})'
    if weights := dict.fromkeys(op.weight for op in ops if op.weight):
        header += f" <{', '.join(map(_weight_text, weights))}>"
    return header + " {\n  " + "\n  ".join(lines) + "\n}"


def _weight_text(name):
    return f"float{list(WEIGHTS[name])} {name} = {{{', '.join('1' * prod(WEIGHTS[name]))}}}"


def add_weights(ops, random):
    for op in ops:
        if len(op.sources) == 2 and random.random() < 0.8:
            op.weight = random.choice(list(WEIGHTS)[: 2 if op.op == "MatMul" else None])
            op.sources[1] = None


def random_limits(engine, random):
    rows = [(random.choice(list(ARITY)), random.choice([0, 0, 3])) for _ in range(12)]
    capacity = random.choice([None, 0, 16, 20, 64, 70, 84, 128])
    return Limits(engine, capacity, random.choice([None, rows]))


def random_policies(random):
    verbs = ["set", "pin", "forbid", "forbid", "together", "stream", "split", "evict", "dissolve"]
    verbs += ["place"] * 6 + ["mark", "scope", "fuse", "evict"] * 2
    count = random.randint(2, 10)
    return [_policy(f"r{number}", random.choice(verbs), random) for number in range(count)]


def random_precisions(random):
    return [_policy(f"p{number}", "precision", random) for number in range(random.randint(1, 4))]


def function_texts():
    for name, chain in FUNCTIONS.items():
        steps = " ".join(f"t{at + 1} = {op}(t{at})" for at, op in enumerate(chain))
        yield f'function {name} """(t0) => (t{len(chain)}) {{ {steps} }}"""'


def random_rewrites(random):
    return [_rewrite(f"w{number}", random) for number in range(random.randint(1, 6))]


def _rewrite(name, random):
    policy = Policy(name, random.choice([0, 0, 1, -1]))
    if random.random() < 0.6:
        chain = random.choice(CHAINS)
        policy.pattern = {name: [op] for name, op in zip("ab", chain, strict=False)}
        function = "_".join((random.choice(["same", "padded"]), *chain))
        policy.deeds = [Deed("replace", tuple(policy.pattern), function)]
    else:
        policy.pattern = {name: [] for name in random.choice(["a", "a", "ab"])}
        policy.deeds = [_deed("expand", list(policy.pattern), random)]
    names = list(policy.pattern)
    policy.edges = ["ab"] * (len(names) - 1)
    if random.random() < 0.4:
        policy.conditions.append(_condition(names, False, random))
    if random.random() < 0.3:
        policy.deeds.append(_deed(random.choice(["mark", "fuse", "split"]), names, random))
    return policy


def _policy(name, verb, random):
    policy = Policy(name, random.choice([0, 0, 1, -1]))
    if verb in ("evict", "dissolve"):
        size, engine = random.randint(2, 4), random.choice(ENGINE_NAMES[:3])
        policy.pattern, policy.deeds = {"k": None}, [Deed(verb, ("k",))]
        choices = [
            (f"len(k.nodes) < {size}", lambda _, k: len(k.nodes) < size),
            (f"k.engine == {engine}", lambda _, k: k.engine == engine),
            (
                'not any(n.op == "Add" for n in k.nodes)',
                lambda _, k: all(n.op != "Add" for n in k.nodes),
            ),
        ]
        policy.conditions = random.sample(choices, random.randint(1, 2))
        return policy
    shapes = [[], [], ["ab"], ["ab"], ["ab"], ["ab", "bc"], ["ac", "bc"], ["ab", "ac", "bc"]]
    policy.edges = random.choice(shapes)
    names = sorted({name for edge in policy.edges for name in edge}) or ["a"]
    for each in names:
        policy.pattern[each] = random.sample(list(ARITY), random.choice([0, 0, 2, 3]))
    if verb == "set":
        policy.pattern["a"] = ["LeakyRelu"]
    sees_engines = verb not in ("set", "pin", "forbid", "together", "precision")
    for _ in range(random.choice([0, 1, 1, 2])):
        policy.conditions.append(_condition(names, sees_engines, random))
    policy.deeds = [_deed(verb, names, random)]
    if verb in ("together", "place", "mark") and random.random() < 0.4:
        later = random.choice([each for each in ("mark", "fuse", "scope", "split") if each != verb])
        policy.deeds.append(_deed(later, names, random))
    return policy


def _deed(verb, names, random):
    targets = tuple(random.sample(names, random.randint(1, len(names))))
    arguments = {
        **dict.fromkeys(("pin", "forbid", "place"), ENGINE_NAMES),
        **dict.fromkeys(("mark", "scope", "stream"), ("p", "q")),
        "precision": ["float16", "float16", "float32", "w8"],
        "set": [0.25, 0.5],
        "split": ["before", "after", "around"],
    }
    argument = random.choice(arguments.get(verb, [None]))
    deed = Deed(verb, ("a",) if verb == "set" else targets, argument)
    if verb in ("scope", "fuse"):
        deed.max_nodes = random.choice([None, None, None, 2, 3])
    return deed


def _condition(names, sees_engines, random):
    n, engine = random.choice(names), random.choice(ENGINE_NAMES[:1] + ENGINE_NAMES)
    label, number = random.choice("pq"), random.randint(2, 4)

    def producers_engine(state, **bound):
        source = bound[n].sources[0]
        return None if source is None else state.engine[source] == engine

    def alpha_is_large(state, **bound):
        return state.alpha[bound[n]] > 0.3 if bound[n] in state.alpha else None

    choices = [
        (f"{n}.index % {number} == 0", lambda _, **bound: bound[n].index % number == 0),
        (f"{n}.attrs.alpha > 0.3", alpha_is_large),
        (f"len({n}.inputs) == 2", lambda _, **bound: len(bound[n].sources) == 2),
    ]
    if sees_engines:
        choices += 2 * [
            (f"{n}.engine == {engine}", lambda state, **bound: state.engine[bound[n]] == engine),
            (f"{n}.inputs[0].producer.engine == {engine}", producers_engine),
            (f'"{label}" in {n}.marks', lambda state, **bound: (bound[n], label) in state.marks),
            (
                f"sum(x.engine == npu for x in graph.nodes) > {number}",
                lambda state, **_: list(state.engine.values()).count("npu") > number,
            ),
        ]
    text, holds = random.choice(choices)
    if random.random() < 0.7:
        return text, holds
    return f"not ({text})", lambda *a, **k: None if (v := holds(*a, **k)) is None else not v
