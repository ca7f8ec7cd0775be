"""The slow model's phase 0, for the graphs and rules of random_rules.py. It uses none of gepass."""

from collections import Counter

from tests.support.random_rules import FUNCTIONS, Op
from tests.support.reference import Reference, Refused, Said

X = "x"
BODIES = {
    "Relu": [("Max", [X, None])],
    "LeakyRelu": [("Less", [X, None]), ("Mul", [None, X]), ("Where", [0, 1, X])],
}
"""ONNX's definitions. An operand is the node's input, a constant (None) or an earlier step."""


def rewritten(ops, policies):
    """The last graph, and what the rewriting rules say besides, about its nodes."""
    ops = _renumbered(ops)
    offered, later = None, []
    while True:
        state = Reference(ops, policies, {}, None, None)
        state.alpha = {op: 0.01 for op in ops if op.op == "LeakyRelu"}
        chosen, applied = _choose(list(state.matches(0)), offered)
        later += [said for match in applied for said in match[1:]]
        if not chosen:
            return ops, later
        ops, became = _apply(ops, chosen)
        offered = [new for group in chosen for new in became[group[-1]]]
        later = [
            Said(s.deed, s.priority, list(dict.fromkeys(n for t in s.targets for n in became[t])))
            for s in later
        ]


def _choose(matches, offered):
    """Each winning group of nodes with its function, or None to expand; the matches that count."""
    chosen, applied = {}, []

    def taken(group):
        return any(set(group) & set(other) for other in chosen)

    for priority in sorted({match[0].priority for match in matches}, reverse=True):
        peers = [match for match in matches if match[0].priority == priority]
        wishes = []
        for match in sorted(peers, key=lambda match: sorted(op.index for op in match[0].targets)):
            deed, group = match[0].deed, tuple(match[0].targets)
            if deed.verb != "replace" or offered is not None or not _is_closed(group):
                continue
            if chosen.get(group) == deed.argument:
                applied.append(match)
            elif not taken(group):
                own = [g for m, g in wishes if m[0].deed is deed and set(g) & set(group)]
                wishes += [(match, group)] if own in ([], [group]) else []
        for match, group in wishes:
            if taken(group) and chosen.get(group) != match[0].deed.argument:
                raise Refused("two replacements of one node")
            chosen[group] = match[0].deed.argument
            applied.append(match)
        for match in (match for match in peers if match[0].deed.verb == "expand"):
            targets = [op for op in match[0].targets if offered is None or op in offered]
            free = [(op,) for op in targets if op.op in BODIES and not taken([op])]
            chosen |= dict.fromkeys(free)
            if any(chosen.get((op,), "") is None for op in targets):
                applied.append(match)
    return chosen, applied


def _is_closed(group):
    return all(set(inner.readers) <= set(group) for inner in group[:-1])


def _apply(ops, chosen):
    result, became = [], {None: [None]}
    for op in ops:
        group = next((group for group in chosen if op in group), None)
        if group is None:
            became[op] = [Op(0, op.op, [became[source][-1] for source in op.sources], op.name)]
        elif op is group[-1]:
            chain = FUNCTIONS.get(chosen[group], [])
            steps = [(kind, [at - 1 if at else X]) for at, kind in enumerate(chain)]
            made, seen = [], Counter()
            for kind, operands in steps or BODIES[op.op]:
                known = {X: became[group[0].sources[0]][-1], None: None, **dict(enumerate(made))}
                name = f"{op.name}.{kind}" + (f"_{seen[kind]}" if seen[kind] else "")
                made.append(Op(0, kind, [known[operand] for operand in operands], name))
                seen[kind] += 1
            became |= dict.fromkeys(group, made)
        else:
            continue
        result += became[op]
    return _renumbered(result), became


def _renumbered(ops):
    for index, op in enumerate(ops):
        op.index, op.readers = index, [other for other in ops if op in other.sources]
    return ops
