"""A slow, obvious model of docs/language.md, for graphs without bodies. It uses none of gepass."""

from dataclasses import dataclass, field
from itertools import permutations

import networkx

PHASES = {"expand": 0, "replace": 0, "precision": 0.5}
PHASES |= {"set": 1, "pin": 2, "forbid": 2, "together": 2, "place": 4, "mark": 4}
PHASES |= {"stream": 5, "scope": 5, "fuse": 5, "split": 5, "evict": 6, "dissolve": 6}


class Refused(Exception):
    """The rules fail on this graph."""


@dataclass(eq=False)
class Launch:
    nodes: list
    engine: str
    scope: object


@dataclass(eq=False)
class Said:
    """One action of one match."""

    deed: object
    priority: int
    targets: list


@dataclass
class Reference:
    ops: list
    policies: list
    specs: dict
    supports: object
    can_fuse: object
    capacities: dict = field(default_factory=dict)
    weight_bytes: dict = field(default_factory=dict)
    alpha: dict = field(default_factory=dict)
    engine: dict = field(default_factory=dict)
    marks: set = field(default_factory=set)
    stream: dict = field(default_factory=dict)
    kernels: list = field(default_factory=list)

    def run(self, early=()):
        """`early` is what rewriting rules said besides."""
        self.edges = networkx.DiGraph((s, op) for op in self.ops for s in op.sources if s)
        self.edges.add_nodes_from(self.ops)
        self.alpha = {op: 0.01 for op in self.ops if op.op == "LeakyRelu"}
        early = [*early, *self.sayings(1)]
        self.alpha |= winners(only(early, "set"))
        early += self.sayings(2)
        self.constrain(early)
        self.dissolved = set()
        while True:
            self.place()
            said = early + self.reassign(early)
            if any([self.overflows(name) for name in self.capacities]):  # noqa: C419
                continue
            self.group(said + self.sayings(5))
            if not self.review():
                return self

    def matches(self, phase, priority=None):
        for policy in self.policies:
            first = min(PHASES[deed.verb] for deed in policy.deeds)
            if first != phase or priority not in (None, policy.priority):
                continue
            for chosen in permutations(
                self.kernels if phase == 6 else self.ops, len(policy.pattern)
            ):
                bound = dict(zip(policy.pattern, chosen, strict=True))
                if (
                    all(not ops or bound[name].op in ops for name, ops in policy.pattern.items())
                    and all(bound[a] in bound[b].sources for a, b in policy.edges)
                    and all(holds(self, **bound) for _, holds in policy.conditions)
                ):
                    yield [
                        Said(d, policy.priority, [bound[n] for n in d.names]) for d in policy.deeds
                    ]

    def sayings(self, phase):
        return [said for match in self.matches(phase) for said in match]

    def constrain(self, said):
        self.team = {op: {op} for op in self.ops}
        for team in joined(each.targets for each in only(said, "together")):
            self.team |= dict.fromkeys(team, team)
        self.forbidden = {(op, s.deed.argument) for s in only(said, "forbid") for op in s.targets}
        self.pins = {(op, s.deed.argument) for s in only(said, "pin") for op in s.targets}

    def allowed(self, op):
        team = self.team[op]
        return [
            name
            for name in sorted(self.specs, key=lambda name: (self.specs[name].cost, name))
            if all(
                self.supports(name, each) and (each, name) not in self.forbidden for each in team
            )
            and all(pinned == name for each, pinned in self.pins if each in team)
        ]

    def place(self):
        if not all(map(self.allowed, self.ops)):
            raise Refused("a node has no engine")
        self.engine, self.marks = {op: self.allowed(op)[0] for op in self.ops}, set()

    def reassign(self, early):
        settled, kept = {}, []
        for priority in sorted({policy.priority for policy in self.policies}, reverse=True):
            given = [[each] for each in only(early, "mark") if each.priority == priority]
            standing = []
            while True:
                holding = [
                    match
                    for match in [*given, *self.matches(4, priority)]
                    if all(
                        name in self.allowed(op) and settled.get(op, name) == name
                        for op, name in self.places(match)
                    )
                ]
                changing = [match for match in holding if self.changes(match)]
                standing += changing or holding
                claims = {claim for match in standing for claim in self.places(match)}
                if len(claims) > len(dict(claims)):
                    raise Refused("two matches place a node differently")
                self.engine |= claims
                self.marks |= {mark for match in standing for mark in marks_of(match)}
                if not changing:
                    break
            settled |= claims
            kept += [said for match in standing for said in match]
        return kept

    def places(self, match):
        return {
            (each, said.deed.argument)
            for said in only(match, "place")
            for op in said.targets
            for each in self.team[op]
        }

    def changes(self, match):
        moves = any(self.engine[op] != name for op, name in self.places(match))
        return moves or not marks_of(match) <= self.marks

    def overflows(self, name):
        """Fill the engine, pins first, and forbid it what is too large or comes too late."""

        def fit(ops):
            weights = {op.weight for op in ops if op.weight}
            return sum(self.weight_bytes[each] for each in weights) <= self.capacities[name]

        placed = [op for op in self.ops if self.engine[op] == name]
        held = {each for op, pinned in self.pins if pinned == name for each in self.team[op]}
        if not fit(held):
            raise Refused("the pins are over the capacity")
        for op in placed:
            team = self.team[op]
            if fit(held | team):
                held |= team
            elif fit(team):
                self.forbidden |= {
                    (each, name) for each in self.ops[op.index :] if each not in held
                }
                break
            else:
                self.forbidden |= {(each, name) for each in team}
        return held != set(placed)

    def group(self, said):
        labels = winners(only(said, "stream"))
        numbers = [None, *sorted(set(labels.values()))]
        self.stream = {op: numbers.index(labels.get(op)) for op in self.ops}
        self.splits = {
            (op, each.deed.argument) for each in only(said, "split") for op in each.targets
        }
        alone = {op for op, side in self.splits if side == "around"}
        scope_of, limits = self.scopes(said)
        scope_of = {op: s for op, s in scope_of.items() if op not in alone | self.dissolved}

        self.kernels = [Launch([op], self.engine[op], None) for op in self.ops]
        for scope in dict.fromkeys(scope_of[op] for op in self.ops if op in scope_of):
            members = [op for op in self.ops if scope_of.get(op) == scope]
            fusable = [op for op in members if self.can_fuse(self.engine[op], op)]
            for alike in self.by_engine_and_stream(fusable):
                self.merge(alike, scope, limits.get(scope))
        loose = [k.nodes[0] for k in self.kernels if k.scope is None and k.nodes[0] not in alone]
        for alike in self.by_engine_and_stream(loose):
            if self.specs[self.engine[alike[0]]].composite:
                self.merge(alike, None, None)

    def by_engine_and_stream(self, ops):
        groups = {}
        for op in ops:
            groups.setdefault((self.engine[op], self.stream[op]), []).append(op)
        return groups.values()

    def scopes(self, said):
        """Each node's scope, which is a name or the set of nodes fused, and each scope's limit."""
        fuses, named = only(said, "fuse"), only(said, "scope")
        top = {
            op: max((s.priority for s in fuses if op in s.targets), default=-9) for op in self.ops
        }
        scope_of = winners(
            Said(s.deed, s.priority, [op for op in s.targets if s.priority >= top[op]])
            for s in named
        )
        wishes = [(each.deed.argument, each) for each in named]
        for fused in joined(each.targets for each in fuses):
            scope_of = dict.fromkeys(fused, fused) | scope_of
            wishes += [(fused, each) for each in fuses if each.targets[0] in fused]
        limits = winners(
            (
                Said(each.deed, each.priority, [scope])
                for scope, each in wishes
                if each.deed.max_nodes and scope in scope_of.values()
            ),
            "max_nodes",
        )
        return scope_of, limits

    def merge(self, members, scope, limit):
        """In file order, producers first, each member joins the earliest piece that it can."""
        pieces, holder = [], {op: kernel for kernel in self.kernels for op in kernel.nodes}
        merged = self.merged(holder)
        ordered = []
        while rest := [op for op in members if op not in ordered]:
            waiting = {holder[op] for op in rest}
            ready = (op for op in rest if not networkx.ancestors(merged, holder[op]) & waiting)
            ordered.append(next(ready))
        for op in ordered:
            own = next(kernel for kernel in self.kernels if op in kernel.nodes)
            own.scope = scope
            piece = next((each for each in pieces if self.may_join(op, each, limit)), None)
            if piece:
                piece.nodes = sorted([*piece.nodes, op], key=lambda op: op.index)
                self.kernels.remove(own)
            else:
                pieces.append(own)

    def merged(self, holder):
        graph = networkx.DiGraph((holder[a], holder[b]) for a, b in self.edges.edges)
        graph.remove_edges_from(list(networkx.selfloop_edges(graph)))
        graph.add_nodes_from(holder.values())
        return graph

    def may_join(self, op, piece, limit):
        for other in piece.nodes:
            split = {(op, "before"), (other, "after")} & self.splits
            if split and networkx.has_path(self.edges, other, op):
                return False
        holder = {each: kernel for kernel in self.kernels for each in kernel.nodes} | {op: piece}
        return len(piece.nodes) != limit and networkx.is_directed_acyclic_graph(self.merged(holder))

    def review(self):
        said = self.sayings(6)
        for priority in sorted({each.priority for each in said}, reverse=True):
            now = [each for each in said if each.priority == priority]
            evicted = {
                (op, kernel.engine)
                for each in only(now, "evict")
                for kernel in each.targets
                for op in kernel.nodes
                if len(self.allowed(op)) > 1
            }
            kernels = [kernel for each in only(now, "dissolve") for kernel in each.targets]
            dissolved = {op for kernel in kernels if kernel.scope for op in kernel.nodes}
            if evicted:
                self.forbidden |= evicted
                return True
            if dissolved:
                self.dissolved |= dissolved
                return True
        return False


def only(said, verb):
    return [each for each in said if each.deed.verb == verb]


def marks_of(match):
    return {(op, said.deed.argument) for said in only(match, "mark") for op in said.targets}


def joined(groups):
    graph = networkx.Graph()
    for group in groups:
        networkx.add_path(graph, group)
    return list(map(frozenset, networkx.connected_components(graph)))


def winners(said, what="argument"):
    """For each target, what the highest priority that speaks about it says."""
    said, result = list(said), {}
    for target in {target for each in said for target in each.targets}:
        about = [each for each in said if target in each.targets]
        top = max(each.priority for each in about)
        answers = {getattr(each.deed, what) for each in about if each.priority == top}
        if len(answers) > 1:
            raise Refused(f"two matches disagree: {answers}")
        result[target] = answers.pop()
    return result
